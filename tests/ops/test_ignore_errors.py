import numpy as np
import pytest
from support import check_resume, elements, everywhere

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore:skipped")
BAD = (0, 4, 5, 11)
GOOD = [n for n in range(12) if n not in BAD]


def checked(x):
    if np.isin(x, BAD).any():
        raise KeyError("bad")
    return x


STEPS = {
    "map": lambda ds: ds.map(checked),
    "threads": lambda ds: ds.map(checked, 2),
    "map_batches": lambda ds: ds.map_batches(checked),
    "batches on threads": lambda ds: ds.map_batches(checked, 2),
    "filter": lambda ds: ds.filter(lambda x: checked(x) >= 0),
    "filter_batches": lambda ds: ds.filter_batches(lambda x: checked(x) >= 0),
    "take_while": lambda ds: ds.take_while(lambda x: checked(x) >= 0),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_failed_rows_are_left_out_counted_and_placed(step):
    iterator = iter(step(fl.range(12)).ignore_errors())
    with pytest.warns(fl.FeedlineWarning) as warned:
        assert list(iterator) == GOOD
    assert str(warned[0].message) == "skipped <range>, record 0: KeyError: 'bad'"
    assert iterator.skipped.count == 4
    assert tuple(error.record for error in iterator.skipped.errors) == BAD
    assert [x for _, x in check_resume(lambda: step(fl.range(12)).ignore_errors())] == GOOD


def test_rows_are_dropped_before_later_steps_and_only_from_earlier_ones():
    ds = fl.range(12).map(checked).map(lambda x: 1 // int(x - 7) * 0 + x).batch(4).ignore_errors()
    assert everywhere(ds.ignore_errors()) == [[1, 2, 3, 6], [8, 9, 10]]
    with pytest.raises(ZeroDivisionError):
        list(ds.map(lambda x: 1 // 0))


@pytest.mark.parametrize("method", ["map", "map_batches"])
def test_many_failures_cost_a_few_calls_on_each_row(method):
    rows = []

    def fails_often(x):
        rows.append(np.size(x))
        assert np.all(x % 10)
        return x

    assert getattr(fl.range(3000), method)(fails_often).ignore_errors().count() == 2700
    assert sum(rows) == 3000 if method == "map" else sum(rows) < 30 * 3000


def only_small_batches(x):
    if len(x) > 2:
        raise RuntimeError("too many at once")
    return x


@pytest.mark.parametrize(
    ("ds", "message"),
    [
        (fl.range(9).map(lambda x: x if x < 3 else "text"), "one structure and type"),
        (fl.range(9).map(lambda x: None), "`return` missing"),
        (fl.range(9).map_batches(lambda x: x[1:]), "one result for each"),
        (fl.range(9).map_batches(only_small_batches), "too many at once"),
    ],
)
def test_faults_that_are_no_rows_still_raise(ds, message):
    with pytest.raises(Exception, match=message):
        list(ds.ignore_errors())


def test_it_refuses_to_shift_a_zip_or_to_change_a_cache():
    failing = fl.range(12).map(checked)
    with pytest.raises(ValueError, match="zip first"):
        fl.zip(failing, fl.range(12)).ignore_errors()
    with pytest.raises(ValueError, match="before cache"):
        failing.cache().ignore_errors()
    assert elements(failing.ignore_errors().cache().map(checked).ignore_errors()) == GOOD


def test_it_warns_if_nothing_can_fail():
    with pytest.warns(fl.FeedlineWarning, match="on_error='skip'"):
        assert elements(fl.range(2).ignore_errors()) == [0, 1]


def test_ranks_may_not_end_up_with_different_lengths():
    share = fl.range(12).distribute(0, 2).map(checked)
    with pytest.raises(ValueError, match="different numbers of batches"):
        share.batch(2).ignore_errors()
    assert elements(share.repeat().ignore_errors().take(4)) == [1, 2, 3, 1]
