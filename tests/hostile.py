"""A pytest plugin that runs tests under settings that must not change any result.

    pytest --hostile tests/engine tests/ops          each test under all three settings at once
    pytest --hostile-only restores tests/formats     or under one of them

Without an option, the tests in `QUICK` run twice: as usual, and under all three.
"""

import itertools
import json
from contextlib import ExitStack

import pytest

import feedline as fl
from feedline import _native
from feedline.engine.iterator import DatasetIterator
from feedline.engine.run import Run
from feedline.state import format

SETTINGS = NO_REWRITES, ONE_ROW, RESTORES = "no-rewrites", "one-row", "restores"
QUICK = ["test_engine.py"]
# A restore may cost as much as a pass. After so many in one test, an iterator is restored only
# after its elements 1, 2, 4, 8, ...
MOST_RESTORES = 200
# A test in which a step gives more blocks is skipped. `--hostile-only` runs it under the others.
MOST_BLOCKS = 1000

# Tests that a setting is right to upset. They still run under the other settings.
EXEMPT = {
    NO_REWRITES: [
        # These count the rows that the optimiser saves from being fetched or decoded.
        "test_an_image_folder_is_balanced_without_reading_it",
        "test_ranks_decode_only_their_own_rows_with_no_counting",
        "test_from_indexable_fetches_only_the_rows_that_are_due",
        "test_a_reader_does_not_decode_what_is_dropped",
    ],
    ONE_ROW: [
        # These look at the size of a function's batches.
        "test_batches_with_large_results_stay_small_from_the_first_call",
        "test_faults_that_are_no_rows_still_raise",
        # A series that comes back is noticed when its block is read, after earlier windows.
        "test_rows_in_the_order_of_time_are_refused_before_any_scrap",
    ],
    RESTORES: [
        # A state holds no data, so a restored pass knows no earlier element's type.
        "test_results_must_keep_one_type",
        "test_faults_that_are_no_rows_still_raise",
        # Nor does it know the values that a narrowing has merged, or which series have ended.
        "test_the_error_comes_at_one_row_for_any_block_size",
        "test_the_remedies_for_rows_that_are_not_grouped_work",
        # A generator that can be read only once cannot be resumed.
        "test_repr_uses_up_no_generator",
        "test_a_generator_that_is_used_up_is_an_error",
        # Only a pass that is read from its start fills a cache.
        "test_only_a_complete_pass_is_served",
        "test_a_stale_file_is_never_served",
        "test_a_damaged_file",
        "test_a_function_inside_an_object_counts_by_its_code",
        "test_the_draft_of_a_killed_builder_is_removed",
        "test_threads_fetch_a_files_blocks_in_any_order",
        "test_long_work_reports_when_asked_and_a_log_is_otherwise_left_alone",
        "test_a_cache_shows_a_bar_only_to_a_loop_that_waits",
        # Restoring is for one thread at a time.
        "test_a_shared_iterator_gives_each_row_once_or_refuses",
        # These count processes, calls or skipped rows. A restore repeats what was read ahead.
        "test_processes_keep_the_order_and_report_failures",
        "test_a_batch_function_runs_in_order_on_the_callers_thread_and_owns_its_arrays",
        "test_calls_after_an_error_get_unchanged_text",
        "test_an_image_folder_is_balanced_without_reading_it",
        "test_choosing_by_position_calls_a_cached_function_once_for_each_row",
        "test_one_pool_serves_all_steps_and_epochs_until_the_dataset_goes",
        "test_ranks_decode_only_their_own_rows_with_no_counting",
        "test_from_indexable_fetches_only_the_rows_that_are_due",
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
    name = request.node.originalname
    settings = [each for each in getattr(request, "param", ()) if name not in EXEMPT[each]]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        if NO_REWRITES in settings:
            patch.setattr("feedline.plan.rewrite._optimized", lambda node: node)
        if ONE_ROW in settings:
            stack.enter_context(fl.options(block_rows=1))
            patch.setattr(Run, "guard", limited(Run.guard))
        if RESTORES in settings:
            patch.setattr(DatasetIterator, "__next__", restoring(), raising=False)
        yield


def limited(guard):
    def limited_guard(run, blocks):
        for count, block in enumerate(guard(run, blocks)):
            if count > MOST_BLOCKS:
                pytest.skip("too many rows for blocks of one")
            yield block

    return limited_guard


def restoring():
    """A `__next__` that first drops the run, and goes on from the JSON of its state."""
    restores = itertools.count()

    def restore_and_next(iterator):
        given = vars(iterator).get("given", 0)
        if iterator._run and (next(restores) < MOST_RESTORES or given.bit_count() == 1):
            state = json.loads(json.dumps(iterator.state_dict()))
            # `load_state_dict` does this, and also sets the epoch of the dataset's next pass.
            _, iterator._epochs, cursor = format.load(state, iterator._plan)
            iterator._seek(cursor)
        iterator.given = given + 1
        return _native.CountingIterator.__next__(iterator)

    return restore_and_next
