import numpy as np
import pytest
from support import elements, everywhere, plain, until_error

import feedline as fl

ROWS = [[1, 2, 3], [], [4], [5, 6, 7, 8], [9, 10]]


def tagged():
    return fl.from_tensor_slices({"ids": ROWS, "tags": [[str(n) for n in row] for row in ROWS]})


def test_ragged():
    ragged = next(iter(fl.from_tensor_slices(ROWS).ragged_batch(9)))
    assert (ragged.to_list(), ragged.offsets.tolist(), len(ragged)) == (
        ROWS,
        [0, 3, 3, 4, 8, 10],
        5,
    )
    assert (plain(ragged[-1]), ragged[[3, 1]].to_list(), ragged[:1].to_list()) == (
        [9, 10],
        [ROWS[3], []],
        ROWS[:1],
    )
    assert ragged.to_dense(-1)[:2].tolist() == [[1, 2, 3, -1], [-1] * 4]
    assert fl.Ragged(fl.Ragged(["a", "b"], [0, 2, 2]), [0, 2]).to_dense().tolist() == [
        [["a", "b"], ["", ""]]
    ]
    for misuse in (
        lambda: fl.Ragged([1], [0, 2]),
        lambda: ragged.to_dense(0.5),
        lambda: np.asarray(ragged),
    ):
        with pytest.raises((ValueError, TypeError)):
            misuse()


def test_ragged_batches_are_ragged_whatever_the_lengths():
    dataset = fl.range(4).map(lambda n: np.full(2, n)).ragged_batch(2)
    assert all(isinstance(batch, fl.Ragged) for batch in dataset)
    doubled = dataset.map(lambda batch: fl.Ragged(batch.values * 2, batch.offsets))
    assert everywhere(doubled.unbatch().batch(4)) == [[[0, 0], [2, 2], [4, 4], [6, 6]]]


def test_masks_and_fills():
    batch = everywhere(tagged().padded_batch(2, padding_values={"tags": "O"}, mask=True))[0]
    assert batch == {
        "ids": [[1, 2, 3], [0, 0, 0]],
        "ids_mask": [[True] * 3, [False] * 3],
        "tags": [["1", "2", "3"], ["O"] * 3],
        "tags_mask": [[True] * 3, [False] * 3],
    }
    rows, error = until_error(tagged().padded_batch(2, 3))
    assert (len(rows), error.record) == (1, 3) and "length 4" in str(error)


def test_a_padded_width_is_not_reported_as_fixed():
    rows = fl.range(600).map(lambda n: np.arange(1 + n // 500))
    assert rows.padded_batch(2).element_spec.shape == (None, None)
    assert rows.padded_batch(2, 5).element_spec.shape == (None, 5)


def test_a_token_budget():
    batches = everywhere(tagged().batch_by_tokens(8))
    assert [batch["ids"] for batch in batches] == [
        [[1, 2, 3], [0, 0, 0]],
        [[4, 0, 0, 0], [5, 6, 7, 8]],
        [[9, 10]],
    ]
    rows, error = until_error(tagged().batch_by_tokens(3))
    assert (len(rows), error.record) == (2, 3)


def test_packing():
    packs = everywhere(tagged().pack(5))
    assert [pack["ids"] for pack in packs] == [[1, 2, 3, 4, 0], [5, 6, 7, 8, 0], [9, 10, 0, 0, 0]]
    assert packs[0] == {
        "ids": [1, 2, 3, 4, 0],
        "tags": ["1", "2", "3", "4", ""],
        "segment_ids": [1, 1, 1, 2, 0],
        "positions": [0, 1, 2, 0, 0],
    }
    assert everywhere(fl.from_tensor_slices(ROWS).pack(3, split=True, padding_values=-1))[1:] == [
        ([4, 5, 6], [1, 2, 2], [0, 0, 1]),
        ([7, 8, 9], [1, 1, 2], [0, 1, 0]),
        ([10, -1, -1], [1, 0, 0], [0, 0, 0]),
    ]
    rows, error = until_error(tagged().pack(3))
    assert (len(rows), error.record) == (2, 3) and "split=True" in str(error)
    assert "one length" in str(
        until_error(fl.from_tensor_slices(([[1], [2]], [[1], [2, 3]])).pack(9))[1]
    )
    assert elements(fl.from_tensor_slices([[], []]).pack(2)) == []


def test_results_that_happen_to_be_equally_long_are_still_sequences():
    lengths = fl.from_tensor_slices([2, 2, 1, 1])
    for rows in (
        lengths.map_batches(lambda sizes: [[7] * size for size in sizes]),
        lengths.map(lambda size: [7] * size).map_batches(lambda rows: rows),
    ):
        values, mask = everywhere(rows.padded_batch(2, 3, mask=True))[1]
        assert (values, mask) == ([[7, 0, 0]] * 2, [[True, False, False]] * 2)


def test_select_may_leave_out_the_field_that_ragged_batch_names(tmp_path):
    paths = fl.from_tensor_slices({"a": [1, 2], "b": [[1], [2, 3]]}).write_parquet(tmp_path / "x")
    batches = fl.read_parquet(paths).ragged_batch(2, fields="b").select("a")
    assert batches.get_single_element()["a"].tolist() == [1, 2]
