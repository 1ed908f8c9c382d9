"""Every option of a reader shows in `help`, and in the source that an editor reads."""

import ast
import inspect
import pydoc

import pytest

import feedline as fl
from feedline.api.readers.common import ReadOptions

READERS = [getattr(fl, name) for name in fl.__all__ if name.startswith("read_")]
WITH_OPTIONS = [reader for reader in READERS if "on_error" in inspect.signature(reader).parameters]
DEFAULTS = {
    "split": None,
    "cycle_length": 1,
    "block_length": 1,
    "shuffle_files": False,
    "seed": 0,
    "on_error": "raise",
    "root": None,
    "storage_options": None,
}


@pytest.mark.parametrize("reader", READERS)
def test_no_reader_hides_its_arguments(reader):
    (definition,) = ast.parse(inspect.getsource(reader)).body
    assert definition.args.kwarg is None
    written = [argument.arg for argument in definition.args.args + definition.args.kwonlyargs]
    assert written == list(inspect.signature(reader).parameters)


@pytest.mark.parametrize("reader", WITH_OPTIONS)
def test_the_shared_options_are_alike_and_explained_in_help(reader):
    parameters, shown = inspect.signature(reader).parameters, pydoc.render_doc(reader)
    assert {name: parameters[name].default for name in ReadOptions.__annotations__} == DEFAULTS
    assert all(f"\n        {name}: " in shown for name in DEFAULTS)


def test_the_table_readers_take_the_shared_options():
    assert {fl.read_csv, fl.read_parquet, fl.read_jsonl, fl.read_tfrecord} <= set(WITH_OPTIONS)
    with pytest.raises(TypeError, match=r"read_csv\(\) got .* 'field_delim'; write delimiter="):
        fl.read_csv("a.csv", field_delim=";")
