"""A pytest plugin that runs tests under settings that must not change any result.

    pytest --hostile tests/engine tests/ops          each test under all three settings at once
    pytest --hostile-only restores tests/formats     or under one of them

Without an option, the tests in `QUICK` run twice: as usual, and under all three.
"""

import itertools
import json
from contextlib import ExitStack
from fnmatch import fnmatch

import pytest

import feedline as fl
from feedline import _native
from feedline.data.block import Block
from feedline.engine.iterator import DatasetIterator
from feedline.state import format

SETTINGS = NO_REWRITES, ONE_ROW, RESTORES = "no-rewrites", "one-row", "restores"
QUICK = ["test_engine.py"]
# A restore may cost as much as a pass, so later ones come only after 128, 256, ... elements.
ALWAYS_RESTORED = 100
# A test that makes more blocks of one row is skipped. `--hostile-only` runs it under the others.
MOST_BLOCKS = 50_000

# Tests that a setting is right to upset, since they look at how the work is done.
EXEMPT = {
    NO_REWRITES: [],
    ONE_ROW: [],
    RESTORES: [
        # A state holds no data, so a restored pass knows no earlier element's type.
        "test_results_must_keep_one_type",
        # A generator that can be read only once cannot be resumed.
        "test_repr_uses_up_no_generator",
        # Each restore starts new processes, or calls a function again.
        "test_processes_keep_the_order_and_report_failures",
        "test_choosing_by_position_calls_a_cached_function_once_for_each_row",
    ],
}


def pytest_addoption(parser):
    parser.addoption("--hostile", action="store_true", help=f"run under {', '.join(SETTINGS)}")
    parser.addoption("--hostile-only", choices=SETTINGS, help="run under one hostile setting")


def pytest_generate_tests(metafunc):
    option, test = metafunc.config.option, metafunc.definition
    if option.hostile or option.hostile_only:
        settings = [option.hostile_only] if option.hostile_only else SETTINGS
        metafunc.parametrize("hostile", [settings], ids=["hostile"], indirect=True)
    elif test.path.name in QUICK and not test.get_closest_marker("slow"):
        metafunc.parametrize("hostile", [(), SETTINGS], ids=["usual", "hostile"], indirect=True)


@pytest.fixture(autouse=True)
def hostile(request):
    settings = [
        setting
        for setting in getattr(request, "param", ())
        if not any(fnmatch(request.node.originalname, name) for name in EXEMPT[setting])
    ]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        if NO_REWRITES in settings:
            patch.setattr("feedline.plan.rewrite._optimized", lambda node: node)
        if ONE_ROW in settings:
            stack.enter_context(fl.options(block_rows=1))
            patch.setattr(Block, "__init__", limited(Block.__init__))
        if RESTORES in settings:
            patch.setattr(DatasetIterator, "__next__", restore_and_next, raising=False)
        yield settings


def limited(make_block):
    made = itertools.count()

    def make(*arguments, **keywords):
        if next(made) > MOST_BLOCKS:
            pytest.skip("too many rows for blocks of one")
        make_block(*arguments, **keywords)

    return make


def restore_and_next(iterator):
    """Drops the run, and goes on from the state's JSON. `load_state_dict` would also set epochs."""
    given = vars(iterator).get("given", 0)
    if iterator._run and (given <= ALWAYS_RESTORED or given.bit_count() == 1):
        state = json.loads(json.dumps(iterator.state_dict()))
        _, iterator._epochs, cursor = format.load(state, iterator._plan)
        iterator._seek(cursor)
    iterator.given = given + 1
    return _native.CountingIterator.__next__(iterator)
