"""`head`, `at`, `to_arrow` and `repr`."""

import base64
import io
import re
from collections import namedtuple
from collections.abc import Mapping, Sequence
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import encoded, picture
from PIL import Image
from support import elements, plain

import feedline as fl


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def cells(head):
    return [re.split(r"  +", line) for line in repr(head).splitlines()]


class Page(HTMLParser):
    def __init__(self, head):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], []
        self.feed(head._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            content = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.images.append(np.asarray(Image.open(io.BytesIO(content)).convert("RGB")))

    def handle_data(self, text):
        self.texts.append(text)


# head


def test_head_is_a_list_of_the_first_elements_and_shows_a_table(save):
    rows = fl.read_csv(save("name,age,score\n" + "ann,31,0.1\n" + "bob,7,\n" * 9))
    assert [plain(row) for row in rows.head()] == elements(rows)[:5]
    assert repr(rows.head(2)).splitlines() == [
        "name  age    score",
        "str   int64  float64",
        "ann   31     0.1",
        "bob   7      nan",
    ]
    assert Page(rows.head(2)).texts == [text for line in cells(rows.head(2)) for text in line]
    assert len(rows.head(99)) == 10 and rows.head(0) == []
    assert repr(rows.take(0).head()) == "There are no elements."


Pair = namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (fl.counter(), [["value"], ["int64"], ["0"], ["1"]]),
        (
            fl.range(9).batch(6),
            [["value"], ["int64[None]"], ["[0, 1, 2, 3, ... 6 in all]"], ["[6, 7, 8]"]],
        ),
        (
            fl.from_tensors(({"a": 1, "b": {"c": "x"}}, True)),
            [["0/a", "0/b/c", "1"], ["int64", "str", "bool"], ["1", "x", "True"]],
        ),
        (
            fl.from_tensors(Pair(b"\xff", np.eye(2, dtype="i1"))),
            [["x", "y"], ["bytes", "int8[2, 2]"], [r"b'\xff'", "[[1, 0], [0, 1]]"]],
        ),
        (
            fl.from_tensor_slices([[1], [2, 3]]).ragged_batch(2),
            [["value"], ["int64[2, None]"], ["[[1], [2, 3]]"]],
        ),
        (fl.range(2).collate(lambda rows: {"n": rows}, 2), [["n"], ["list"], ["[0, 1]"]]),
    ],
)
def test_head_shows_any_element(dataset, expected):
    assert cells(dataset.head(2)) == expected


def test_json_values_that_differ_stay_in_one_column(save):
    rows = fl.read_jsonl(save('{"j": {"a": 1}}\n{"j": [2]}\n', "a.jsonl"), dtype={"j": "json"})
    assert cells(rows.head()) == [["j"], ["dict | list"], ['{"a": 1}'], ["[2]"]]


def test_a_wide_table_and_long_values_fit_the_terminal():
    row = {f"c{n}": n for n in range(500)} | {"text": "word\n" * 999, "x": np.ones((99, 99))}
    for dataset in fl.from_tensors(row), fl.from_tensors(row).repeat().batch(32):
        lines = repr(dataset.head(1)).splitlines()
        assert max(map(len, lines)) <= 100 and len(lines) < 90
        assert lines[-1] == "462 more in the middle are not shown."
        assert r"word\nword" in "".join(lines)


def test_text_stays_text():
    text = "<b>[red]\x1b[2J$1 $2"
    head = fl.from_tensors({text: text, "list": [text]}).head()
    shown = text.replace("\x1b", r"\x1b")
    assert "\x1b" not in repr(head) and repr(head).count(shown) == 3
    assert "b" not in Page(head).tags and "".join(Page(head).texts).count(shown) == 3


def test_a_notebook_shows_images():
    images = [picture(40, 60, seed) for seed in range(3)]
    files = fl.from_tensor_slices({"image": [encoded(image, "PNG") for image in images]})
    pixels = files.decode_image("image")
    for dataset in files, pixels, pixels.batch(3):
        assert np.array_equal(Page(dataset.head()).images, list(map(np.asarray, images)))
    assert cells(pixels.head(1))[1:] == [["uint8[40, 60, 3]"], ["<image, 40 high and 60 wide>"]]
    cut = fl.from_tensors(encoded(images[0])[:300]).head()
    assert not Page(cut).images and Page(cut).texts[-1].startswith(r"b'\xff\xd8")


def test_looking_uses_no_epoch():
    def build():
        return fl.range(100).shuffle().distribute(0, 2).map(lambda n, seed: seed, seed=0)

    for looked_at, untouched in (
        (build(), build()),
        (fl.range(99).shuffle(), fl.range(99).shuffle()),
    ):
        first = elements(untouched)
        for _ in range(2):
            assert looked_at.head(20) == first[:20] and looked_at.at(30) == first[30]
            assert looked_at.to_arrow(names="n")["n"].to_pylist() == first
            assert list(looked_at) == list(untouched)


# at


@pytest.mark.parametrize(
    "steps",
    [
        lambda rows: rows,
        lambda rows: rows.shuffle().map(lambda row, seed: seed, seed=1),
        lambda rows: rows.shuffle(100).batch(7),
        lambda rows: rows.filter_batches(lambda rows: rows["n"] % 3 == 0).repeat(2),
        lambda rows: rows.concatenate(rows).skip(5).window(3).cache(),
    ],
)
def test_at_gives_what_a_loop_gives_there(save, steps):
    files = [
        save("n\n" + "".join(f"{n}\n" for n in range(k, k + 1300)), f"{k}.csv") for k in (0, 7)
    ]
    expected = elements(steps(fl.read_csv(files)))
    last = len(expected) - 1
    for index in 0, 1, last // 2, last, -1, -last - 1:
        assert plain(steps(fl.read_csv(files)).at(index)) == expected[index]
    for index in last + 1, last + 5000, -last - 2:
        with pytest.raises(IndexError, match=f"index {index} is outside"):
            steps(fl.read_csv(files)).at(index)


def test_at_seeks(tmp_path, bytes_read):
    seen = []
    noted = fl.counter().map(lambda n: seen.append(n) or n)
    assert noted.batch(4).at(10**12).tolist() == [4 * 10**12 + n for n in range(4)]
    assert min(seen) == 4 * 10**12
    with pytest.raises(IndexError, match="endless"):
        noted.at(-1)

    values = np.random.default_rng(0).random(400_000)
    pq.write_table(pa.table({"x": values}), path := tmp_path / "a.parquet", row_group_size=5000)
    rows = fl.read_parquet(path, dtype="float64")
    bytes_read.clear()
    assert rows.at(398_765)["x"] == values[398_765]
    assert 0 < sum(bytes_read) < path.stat().st_size / 10


def test_indexing_says_to_call_at_and_is_no_sign_of_random_access():
    rows = fl.range(3)
    with pytest.raises(TypeError, match=r"ds\.at\(index\)"):
        rows[0]
    assert not hasattr(rows, "__getitem__") and not hasattr(fl.Dataset, "__getitem__")
    assert not isinstance(rows, Sequence | Mapping)
    with pytest.raises(TypeError, match="not an array"):
        np.asarray(rows)


# to_arrow


def test_to_arrow_keeps_values_nulls_and_structs(tmp_path):
    columns = {
        "n": [1, None, 2**60],
        "text": ["a", None, ""],
        "list": [[], None, [1, 2]],
        "struct": [{"x": 0.5, "y": b"\xff"}] * 3,
        "day": pa.array([1, 2, None], pa.date32()),
    }
    pq.write_table(table := pa.table(columns), tmp_path / "a.parquet")
    rows = fl.read_parquet(tmp_path / "a.parquet")
    for block_rows in 1, 100:
        with fl.options(block_rows=block_rows):
            assert rows.to_arrow().to_pylist() == table.to_pylist()
            assert rows.ragged_batch(2).to_arrow().to_pylist() == table.to_pylist()


def test_to_arrow_of_tuples_nothing_and_no_end():
    pairs = fl.from_tensor_slices((np.eye(2), [3, 4]))
    table = pairs.to_arrow(names=["x", "y"])
    assert table.to_pydict() == {"x": [[1, 0], [0, 1]], "y": [3, 4]}
    assert pa.types.is_fixed_size_list(table["x"].type)
    assert pairs.take(0).to_arrow(names=["x", "y"]).num_rows == 0
    with pytest.raises(ValueError, match="pass as many names="):
        pairs.to_arrow()
    with pytest.raises(ValueError, match="endless"):
        pairs.repeat().to_arrow()


# repr


def test_a_wide_dataset_has_a_short_repr():
    names = [f"c{n}" for n in range(2000)]
    rows = fl.from_tensors(dict.fromkeys(names, 1))
    for dataset in rows, rows.select(*names), rows.as_tuple(), rows.enumerate():
        assert len(repr(dataset)) < 450 and "... 1,992 more" in repr(dataset)
    assert "'c0': int64[]" in repr(rows) and "'c1999': int64[]" in repr(rows)
