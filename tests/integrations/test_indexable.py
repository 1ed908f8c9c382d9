"""`from_indexable` fetches in blocks, and gives what indexing each row would give."""

import datasets
import h5py
import numpy as np
import pytest
import scipy.sparse
import torch
from support import elements
from torch.utils import data as torch_data

import feedline as fl
from feedline.sources import blockwise
from feedline.testing.values import comparable

ROWS = 120


@pytest.fixture
def singly(monkeypatch):
    """The rows that were fetched one at a time."""
    rows, call = [], fl.sources.indexable.Item.__call__
    monkeypatch.setattr(
        fl.sources.indexable.Item, "__call__", lambda item, n: rows.append(n) or call(item, n)
    )
    return rows


def check_like_indexing(data, get=None):
    """Values, types and shapes, in order and shuffled, with repeats, as rows and as batches."""
    get = get or data.__getitem__
    ours, theirs = fl.from_indexable(data), fl.range(ROWS).map(lambda n: get(int(n)))
    for build in lambda ds: ds.ragged_batch(50), lambda ds: ds.repeat(2).shuffle().take(150):
        assert comparable(list(build(ours))) == comparable(list(build(theirs)))


@pytest.fixture
def hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(ROWS * 6, dtype=">f8").reshape(ROWS, 2, 3)
        file["flag"] = np.arange(ROWS) % 3 > 0
        file.create_dataset("more/y", data=np.arange(ROWS, dtype="u1"), compression="gzip")
        file["name"] = [f"n{n}" for n in range(ROWS)]
        file["code"] = np.array([f"c{n}" for n in range(ROWS)], "S")
        ids = file.create_dataset("ids", (ROWS,), h5py.vlen_dtype("i2"))
        for n in range(ROWS):
            ids[n] = np.arange(n % 4)
        yield file


@pytest.mark.parametrize("gap", [0, 1 << 14])
def test_hdf5(hdf5, gap, singly, monkeypatch):
    monkeypatch.setattr(blockwise, "_SHORT_GAP", gap)
    monkeypatch.setattr(blockwise, "_MOST_HDF5_ROWS", 16)
    monkeypatch.setattr(blockwise, "_LONGEST_SPAN", 1000)
    arrays = {name: hdf5[name] for name in hdf5 if name != "more"}
    more = hdf5["more/y"]
    check_like_indexing(hdf5["x"])
    check_like_indexing(
        hdf5, lambda n: {name: a[n] for name, a in arrays.items()} | {"more": {"y": more[n]}}
    )
    check_like_indexing(hdf5["name"].asstr())
    assert not singly
    hdf5["version"] = 1
    with pytest.raises(TypeError, match="field 'version' needs rows"):
        fl.from_indexable(hdf5)


def test_a_dict_may_mix_arrays_and_lists(singly):
    x, words = np.eye(ROWS, 3), [[f"w{n}"] * (n % 3) for n in range(ROWS)]
    fields = {"x": x, "sparse": scipy.sparse.csr_matrix(x), "words": words, "f": [0.1] * ROWS}
    check_like_indexing(fields, lambda n: {"x": x[n], "sparse": x[n], "words": words[n], "f": 0.1})
    assert not singly
    with pytest.raises(ValueError, match="one length.*'x': 120, 'y': 2"):
        fl.from_indexable({"x": x, "y": [1, 2]})
    with pytest.raises(ValueError, match="field 'time' would merge"):
        list(fl.from_indexable({"time": [1.7e9 + n for n in range(ROWS)]}))


def test_a_shape_alone_does_not_promise_numpy_indexing():
    class Scaled:
        shape, dtype = (ROWS, 2), np.dtype(float)

        def __getitem__(self, index):
            row = np.arange(1.0, 2 * ROWS + 1).reshape(self.shape)[index]
            return row / row.max()

    check_like_indexing(Scaled())


def test_tensors_and_subsets(singly):
    tensors = torch_data.TensorDataset(torch.rand(200, 3), torch.arange(200))
    check_like_indexing(torch_data.random_split(tensors, [ROWS, 80])[0])
    assert not singly


class Batched:
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return {"n": index, "inverse": 1 / (index - 50.5)}

    def __getitems__(self, indices):
        return [Batched.__getitem__(self, index) for index in indices]


def test_getitems(singly):
    class Overriding(Batched):
        def __getitem__(self, index):
            return -index

    class Collating(Batched):
        def __getitems__(self, indices):
            return [np.array(indices), np.array(indices)]

    check_like_indexing(Batched())
    assert len(singly) < 40
    check_like_indexing(Overriding())
    check_like_indexing(Collating())


@pytest.mark.filterwarnings("ignore:skipped")
def test_a_failure_in_a_block_costs_one_row():
    class Failing(Batched):
        def __getitem__(self, index):
            return index + 0 // (index - 50)

        def __getitems__(self, indices):
            return [self[index] for index in indices]

    rows, seen = fl.from_indexable(Failing()), []
    with pytest.raises(ZeroDivisionError, match="row 50"):
        seen.extend(rows)
    assert seen == [*range(50)]
    assert elements(rows.ignore_errors()) == [*range(50), *range(51, ROWS)]


def hub(**more):
    value, numbers = datasets.Value, range(ROWS)
    columns = {
        "n": (value("int16"), list(numbers)),
        "x": (value("float64"), [n / 7 for n in numbers]),
        "flag": (value("bool"), [n % 2 > 0 for n in numbers]),
        "text": (value("string"), [f"é{n}" for n in numbers]),
        "label": (datasets.ClassLabel(names=["a", "b"]), [n % 2 for n in numbers]),
        "ids": (datasets.List(value("int32")), [[n] * (n % 5) for n in numbers]),
        "pair": (datasets.List(value("float64"), length=2), [[n, 0.1] for n in numbers]),
        **more,
    }
    features = datasets.Features({name: feature for name, (feature, _) in columns.items()})
    return datasets.Dataset.from_dict({name: rows for name, (_, rows) in columns.items()}, features)


@pytest.mark.parametrize(
    "format",
    [
        {},
        {"type": "numpy"},
        {"type": "torch", "columns": ["x", "ids"]},
        {"type": "numpy", "columns": ["x", "n"], "output_all_columns": True},
    ],
)
def test_hugging_face_formats(format, singly):
    check_like_indexing(hub().shuffle(0).with_format(**format))
    assert len(singly) < 5


@pytest.mark.parametrize("type", [None, "numpy"])
def test_hugging_face_columns_that_are_not_plain(type):
    grid = datasets.Array2D((2, 2), "int8"), [[[n, 1], [2, 3]] for n in range(ROWS)]
    at = {"row": datasets.Value("int8")}, [{"row": n} for n in range(ROWS)]
    check_like_indexing(hub(grid=grid, at=at).with_format(type))


def test_a_transform_gets_one_row_at_a_time():
    def padded(batch):
        longest = max(map(len, batch["ids"]))
        return {"ids": [ids + [0] * (longest - len(ids)) for ids in batch["ids"]]}

    data = hub().with_transform(padded)
    check_like_indexing(data)
    check_like_indexing(torch_data.Subset(data, range(ROWS)))


def test_hugging_face_errors_are_those_of_single_rows():
    times = datasets.Value("float64"), [1.7e9 + n for n in range(ROWS)]
    with pytest.raises(ValueError, match="field 'time' would merge"):
        list(fl.from_indexable(hub(time=times)))
    gaps, seen = (datasets.Value("int64"), [None if n == 70 else n for n in range(ROWS)]), []
    with pytest.raises(TypeError, match="row 70"):
        seen.extend(fl.from_indexable(hub(gaps=gaps)))
    assert len(seen) == 70
    with pytest.raises(TypeError, match="pass one of them"):
        fl.from_indexable(datasets.DatasetDict(train=hub()))


def test_read_arrow_takes_what_save_to_disk_wrote(tmp_path):
    splits = datasets.DatasetDict(train=hub(), extra=hub().select([3, 1]))
    splits.save_to_disk(tmp_path)
    splits.save_to_disk(tmp_path, num_shards={"train": 3, "extra": 1})
    datasets.load_from_disk(tmp_path).shuffle(0).map(lambda row: {"n": 0})
    for name, split in splits.items():
        assert elements(fl.read_arrow(tmp_path, split=name)) == split.to_list()
