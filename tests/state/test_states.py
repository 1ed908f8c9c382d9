"""What a state holds, what it refuses, and what it does not depend on."""

import ast
import functools
import json
import os
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import released
from support import elements

import feedline as fl
from feedline.data.cursor import Cursor, to_json
from feedline.plan.node import Node


def state_of(dataset, steps=3):
    with dataset.iterator() as iterator:
        list(islice(iterator, steps))
        return iterator.state_dict()


def test_cursors_have_named_fields():
    state = state_of(fl.range(100).shuffle(2).repeat().batch(4), 2)
    assert [step["kind"] for step in state["pipeline"]] == ["range", "shuffle", "repeat", "batch"]
    window = {"window": 0, "input": {"row": 0, "skip": 0}, "skip": 0}
    assert state["cursor"] == {"input": {"passes": 0, "input": window, "skip": 0}, "skip": 2}


@pytest.mark.parametrize(
    "edit",
    [
        lambda state: state["cursor"].update(skip=1),
        lambda state: state["cursor"].update(input="x"),
        lambda state: state.update(epochs=[]),
        lambda state: state.update(version=1),
        lambda state: state.pop("cursor"),
        lambda state: state.pop("checksum"),
    ],
)
def test_an_edited_state_is_refused(edit):
    dataset = fl.range(50).shuffle(3).batch(2)
    edit(state := state_of(dataset))
    with pytest.raises(ValueError, match="damaged or edited"):
        dataset.iterator().load_state_dict(state)


@pytest.mark.parametrize(
    "damage", [{"cursor": [None, -1]}, {"cursor": "x"}, {"epochs": [1] * 9}, {"pipeline": [3]}]
)
def test_a_damaged_state_of_version_1_is_refused(damage):
    state = json.loads((released.FOLDER / "pipelines.jsonl").read_text().partition("\n")[0])[
        "state"
    ]
    with pytest.raises(ValueError, match="damaged"):
        released.pipeline(0).iterator().load_state_dict(state | damage)


def test_a_state_survives_what_json_tools_do_to_it():
    dataset = fl.range(20).split([0.5, 0.5])[0]
    text = json.dumps(state_of(dataset), sort_keys=True, indent=2).replace("0.0,", "0,")
    (iterator := dataset.iterator()).load_state_dict(json.loads(text))
    assert list(iterator) == elements(dataset)[3:]


def even(n, by=2):
    return n % by == 0


def odd(n, by=2):
    return n % by != 0


class Holder:
    def __init__(self, *steps):
        self.steps = steps

    def __call__(self, n):
        return self.steps[0](n)


def decorated(fn):
    return functools.wraps(fn)(lambda n: fn(n))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda fn: functools.partial(fn, by=2),
        lambda fn: functools.partial(Holder(fn)),
        Holder,
        np.vectorize,
        functools.cache,
        decorated,
        lambda fn: type("Test", (), {"__call__": staticmethod(fn)})(),
    ],
)
def test_a_filters_code_is_compared_through_wrappers(wrap, monkeypatch):
    monkeypatch.setattr(odd, "__name__", "even")
    state = state_of(fl.range(20).filter(wrap(even)))
    (same := fl.range(20).filter(wrap(even)).iterator()).load_state_dict(state)
    assert next(same) == 6
    with pytest.raises(ValueError, match="had code"):
        fl.range(20).filter(wrap(odd)).iterator().load_state_dict(state)


def test_a_map_and_a_librarys_code_are_compared_by_name():
    state = state_of(fl.range(9).map(lambda n: n + 1).filter(np.isreal).flat_map(fl.range))
    assert not [name for step in state["pipeline"] for name in step if name.startswith("code")]


def test_files_inside_flat_map_are_compared(save, tmp_path):
    dataset = fl.from_tensor_slices([save("a\nb\nc\nd\n", "t.txt")]).flat_map(fl.read_text)
    state = state_of(dataset)
    save("w\nx\ny\nz\n", "t.txt")
    (iterator := dataset.iterator()).load_state_dict(state)
    with pytest.raises(ValueError, match="files that flat_map opens"):
        next(iterator)


def subclasses(kind):
    return {kind}.union(*map(subclasses, kind.__subclasses__()))


def rename_nodes(package):
    """Gives every node class, and every field that only nodes have, another name."""
    nodes = {kind for kind in subclasses(Node) if kind.__module__.startswith("feedline")}
    classes = {kind.__name__ for kind in nodes}
    renamed_fields = set()
    for path in package.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        own = set()  # the settings that this file declares
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and node.name in classes:
                declared = (s for s in node.body if isinstance(s, ast.AnnAssign))
                own |= {s.target.id for s in declared if "= setting(" in ast.unparse(s)}
                own -= SHARED_FIELDS
                for part in ast.walk(node):
                    if isinstance(part, ast.AnnAssign) and getattr(part.target, "id", 0) in own:
                        part.target.id += "_renamed"
                    elif isinstance(part, ast.Attribute) and part.attr in own:
                        part.attr += "_renamed" * (getattr(part.value, "id", None) == "self")
        renamed_fields |= own
        for node in ast.walk(tree):
            for attribute in "id", "name", "attr":
                if getattr(node, attribute, None) in classes:
                    setattr(node, attribute, f"Renamed{getattr(node, attribute)}")
        path.write_text(ast.unparse(tree), "utf-8")
    return classes, renamed_fields


# Other classes than their own use these by name, which the simple renaming above does not follow.
SHARED_FIELDS = {"fn", "seed", "rank", "world_size", "remainder", "fields", "each_epoch"}
SHARED_FIELDS |= {"cycle_length", "buffer_size", "shuffle_files", "length"}
CHECK = """
import json, sys, warnings, released, feedline
warnings.simplefilter("ignore")
assert "Renamed" in type(released.pipeline(0)._plan).__name__
for number, state, rest in json.load(sys.stdin):
    iterator = released.pipeline(number).iterator()
    iterator.load_state_dict(state)
    assert released.digest(iterator) == rest, number
"""


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.slow
def test_stored_states_load_after_classes_and_fields_are_renamed(tmp_path):
    package = shutil.copytree(Path(fl.__file__).parent, tmp_path / "feedline")
    shutil.copy(fl._native.__file__, package)
    classes, fields = rename_nodes(package)
    assert len(classes) > 30 and len(fields) > 20

    cases = []
    lines = (released.FOLDER / "pipelines.jsonl").read_text().splitlines()
    for number, recorded in enumerate(map(json.loads, lines[: 2 * len(released.STEPS)])):
        cursor, rest = recorded["stops"][0]
        (iterator := released.pipeline(number).iterator()).load_state_dict(
            old := recorded["state"] | {"cursor": cursor}
        )
        cases += [(number, old, rest), (number, iterator.state_dict(), rest)]
    # -S leaves out the hook by which an editable install would import the original.
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1]), *sys.path])
    command, environment = [sys.executable, "-S", "-c", CHECK], os.environ | {"PYTHONPATH": path}
    done = subprocess.run(
        command,
        input=json.dumps(cases),
        env=environment,
        text=True,
        capture_output=True,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr


def test_a_restart_point_holds_only_json():
    assert to_json(Cursor({"total": np.int64(3)}, 1)) == {"total": 3, "skip": 1}
    with pytest.raises(TypeError, match="JSON values and cursors"):
        to_json(Cursor({"row": b"x"}))
