"""Each name and argument of tf.data either exists here or answers with what to write instead."""

import inspect
import re

import pytest

import feedline as fl
from feedline.api import migration


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def lacking(ours, names):
    """The names that give a bare AttributeError."""
    bare = []
    for name in names:
        try:
            getattr(ours, name)
        except AttributeError as error:
            bare += [] if re.search(r"; \w+.* \S", str(error)) else [name]
    return bare


def test_each_method_exists_or_names_its_replacement(tf):
    names = public(tf.data.Dataset)
    assert len(names) > 40 and lacking(fl.Dataset, [*names, "made_up"]) == ["made_up"]
    assert lacking(fl.range(3), names) == []


def test_each_name_in_the_module_exists_or_names_its_replacement(tf):
    assert lacking(fl, [*public(tf.data), "made_up"]) == ["made_up"]
    assert lacking(fl, public(tf.data.experimental)) == []


def test_each_argument_is_taken_or_names_its_replacement(tf, save):
    rows, path = fl.range(3), save("1\n")
    pairs = [
        (getattr(tf.data.Dataset, name), getattr(rows, name, None) or getattr(fl, name, None))
        for name in public(tf.data.Dataset)
    ]
    readers = {
        tf.data.TextLineDataset: (fl.read_text, path),
        tf.data.TFRecordDataset: (fl.read_records, path),
        tf.data.FixedLengthRecordDataset: (fl.read_fixed_length, path, 1),
        tf.data.experimental.CsvDataset: (fl.read_csv, path),
        tf.data.experimental.make_csv_dataset: (fl.read_csv, path),
    }
    calls = [(theirs, ours) for theirs, ours in pairs if callable(ours)]
    calls += [(theirs, *call) for theirs, call in readers.items()]
    explained, bare = 0, []
    for theirs, ours, *given in calls:
        for name, parameter in inspect.signature(theirs).parameters.items():
            starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if starred or name == "self" or name in inspect.signature(ours).parameters:
                continue
            with pytest.raises(TypeError) as caught:
                ours(*given, **{name: None})
            explained += 1
            bare += [] if f"{name!r}; " in str(caught.value) else [f"{theirs.__name__}({name}=)"]
    assert explained > 60 and bare == []


def test_the_advice_names_only_what_exists():
    tables = migration._METHODS, migration._NAMES, migration._ARGUMENTS
    advice = " ".join(text for table in tables for text in table.values())
    for prefix, owner in ("fl", fl), ("ds", fl.Dataset):
        names = set(re.findall(rf"\b{prefix}\.(\w+)", advice))
        assert len(names) > 20 and [name for name in names if not hasattr(owner, name)] == []
