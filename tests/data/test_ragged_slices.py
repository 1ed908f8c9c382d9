import itertools

import numpy as np
import pytest

import feedline as fl

ROWS = [["a", "b", "c", "d"], [], ["e"], ["f", "g"]]


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_slices_within_rows_are_pythons(step):
    words = fl.strings.split([" ".join(row) for row in ROWS])
    for start, stop in itertools.product([None, -9, -2, 0, 1, 3, 9], repeat=2):
        part = slice(start, stop, step)
        assert words[:, part].to_list() == [row[part] for row in ROWS]
        assert words[::-2, part].to_list() == [row[part] for row in ROWS[::-2]]


def test_integers_and_deeper_axes():
    words = fl.strings.split([" ".join(row) for row in ROWS])
    assert words[words.lengths > 0, -1].tolist() == ["d", "e", "g"]
    assert (words[0, 1], words[3, ::-1].tolist()) == ("b", ["g", "f"])
    with pytest.raises(IndexError, match="row 1 has 0 items"):
        words[:, 0]
    boxes = fl.Ragged(np.arange(12).reshape(3, 4), [0, 2, 3])
    assert boxes[..., :2].to_list() == [[[0, 1], [4, 5]], [[8, 9]]]
    assert boxes[:, 0, -1].tolist() == [3, 11]
    letters = fl.strings.chars(fl.strings.split(["abc de", "f"]))
    assert letters[..., :2].to_list() == [[["a", "b"], ["d", "e"]], [["f"]]]
    assert letters[:, :, 0].to_list() == [["a", "d"], ["f"]]
