import pickle
import struct

import numpy as np
import pytest
from support import check_resume, elements, everywhere, until_error

import feedline as fl

DOCUMENTS = [[1, 2, 3], [], [4], [5, 6, 7, 70_000], [8, 9]]


def megatron(save, name, documents, dtype="<u2", code=8, modes=False):
    """Files laid out as Megatron's readme describes them. A document is a list of sequences."""
    sequences = [sequence for document in documents for sequence in document]
    lengths = [len(sequence) for sequence in sequences]
    pointers = np.cumsum([0, *lengths])[:-1] * np.dtype(dtype).itemsize
    firsts = np.cumsum([0, *map(len, documents)])
    count = len(sequences)
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, count, len(firsts))
    index += struct.pack(f"<{count}i{count}q{len(firsts)}q", *lengths, *pointers, *firsts)
    save(index + bytes(count * modes), f"{name}.idx")
    return save(np.array([n for ids in sequences for n in ids], dtype).tobytes(), f"{name}.bin")


def ids(dataset):
    return [row["input_ids"] for row in everywhere(dataset)]


def test_the_written_layout_is_megatrons(save, tmp_path):
    megatron(save, "theirs", [[ids] for ids in DOCUMENTS], "<i4", 4)
    rows = fl.from_tensor_slices({"input_ids": DOCUMENTS})
    for number, dataset in enumerate(
        [rows, rows.ragged_batch(2), fl.from_tensor_slices(DOCUMENTS)]
    ):
        paths = dataset.write_tokens(tmp_path / f"ours{number}")
        assert paths == [str(tmp_path / f"ours{number}.{end}") for end in ("bin", "idx")]
        for end in "bin", "idx":
            ours, theirs = (tmp_path / f"{name}.{end}" for name in (f"ours{number}", "theirs"))
            assert ours.read_bytes() == theirs.read_bytes()
    for name in "theirs", "theirs.bin", "theirs.idx", "theirs.*":
        assert ids(fl.read_tokens(tmp_path / name)) == DOCUMENTS


@pytest.mark.parametrize("modes", [False, True])
def test_a_document_joins_its_sequences(save, modes):
    path = megatron(save, "a", [[[1, 2], [3]], [], [[4], [], [5]], []], modes=modes)
    assert ids(fl.read_tokens(path)) == [[1, 2, 3], [], [4, 5], []]
    assert ids(fl.read_tokens(path, length=2)) == [[1, 2], [3, 4]]


def test_several_files_shuffle_and_resume(save, tmp_path):
    megatron(save, "a", [[[1, 2, 3]], [[4, 5]]])
    megatron(save, "b", [])
    megatron(save, "c", [[[6]], [[7, 8, 9, 10]]], "<i8", 5)
    origins = ["a0", "a1", "c0", "c1"]
    for length in None, 2:
        rows = fl.read_tokens(tmp_path, length=length)
        assert len(rows) == 4 and next(iter(rows))["input_ids"].dtype == np.int32
        ordered = check_resume(lambda rows=rows: pickle.loads(pickle.dumps(rows)))
        assert [f"{origin['file'][-5]}{origin['row']}" for origin, _ in ordered] == origins
        shuffled = check_resume(lambda rows=rows: rows.shuffle(seed=3))
        assert shuffled != ordered and sorted(map(repr, shuffled)) == sorted(map(repr, ordered))
    assert [row["input_ids"] for _, row in ordered] == [[1, 2], [3, 4], [6, 7], [8, 9]]


def test_bare_files(save):
    tokens = np.arange(7, dtype="<u2").tobytes()
    path = save(tokens, "train.bin")
    assert ids(fl.read_tokens(path, dtype="uint16", length=3)) == [[0, 1, 2], [3, 4, 5]]
    headed = save(struct.pack("<3i", 20240520, 1, 7).ljust(1024, b"\0") + tokens, "llmc.bin")
    assert ids(fl.read_tokens(headed, dtype="uint16", length=7)) == [list(range(7))]
    for arguments, remedy in [
        ({"length": 3}, "dtype="),
        ({"dtype": "uint16"}, "length="),
        ({"dtype": "uint32", "length": 1}, "14 bytes"),
    ]:
        with pytest.raises(fl.DataError, match=remedy):
            fl.read_tokens(path, **arguments)
    wide = save(np.array([1, 2, 2**31], "<u4").tobytes(), "wide.bin")
    rows, error = until_error(fl.read_tokens(wide, dtype="uint32", length=1))
    assert (len(rows), error.record) == (2, 2)


def test_damaged_and_changed_files(save, tmp_path):
    path = megatron(save, "a", [[[1, 2]], [[3]], [[4]]])
    index, data = (tmp_path / "a.idx").read_bytes(), (tmp_path / "a.bin").read_bytes()
    with pytest.raises(fl.DataError, match="uint16, not int32"):
        fl.read_tokens(path, dtype="int32")
    for size in range(len(index)):
        save(index[:size], "a.idx")
        with pytest.raises(fl.DataError, match=r"a\.idx"):
            fl.read_tokens(path)
    save(index[:54] + struct.pack("<q", 1 << 40) + index[62:], "a.idx")  # the second pointer
    rows, error = until_error(listed := fl.read_tokens(path))
    assert (len(rows), error.record) == (1, 1)
    save(data[:-2], "a.bin")
    with pytest.raises(fl.DataError, match="changed"):
        elements(listed)
    with pytest.raises(fl.DataError, match="6 bytes, and its index says 8"):
        fl.read_tokens(path)


def test_writing_is_all_or_nothing(tmp_path):
    rows, prefix = fl.from_tensor_slices({"input_ids": DOCUMENTS}), tmp_path / "out"
    rows.take(1).write_tokens(prefix)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        rows.write_tokens(prefix)
    with pytest.raises(fl.DataError, match=r"record 3: the id 70000 .* dtype='int32'"):
        rows.write_tokens(prefix, dtype="uint16", overwrite=True)
    labelled = rows.map(lambda row: row | {"labels": row["input_ids"]})
    for unfit, cause in [
        (labelled, "labels"),
        (rows.pack(4), "packs"),
        (rows.padded_batch(2), "padding"),
        (rows.repeat(), "endless"),
    ]:
        with pytest.raises(ValueError, match=cause):
            unfit.write_tokens(prefix, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.bin", "out.idx"]
    assert ids(fl.read_tokens(prefix)) == DOCUMENTS[:1]
    rows.take(0).write_tokens(prefix, overwrite=True)
    assert ids(fl.read_tokens(prefix)) == []


def test_a_loader_shares_and_seeks_windows(save):
    path = save(np.arange(4096, dtype="<u2").tobytes(), "train.bin")
    batches = fl.read_tokens(path, dtype="uint16", length=4).shuffle().batch(8).for_causal_lm()
    whole = [batch["input_ids"] for batch in fl.Loader(batches)]
    assert np.array_equal(np.sort(whole, axis=None), np.arange(4096))
    loader = fl.Loader(batches, rank=1, world_size=2)
    loader.seek(100)
    assert np.array_equal(next(iter(loader))["input_ids"], whole[100][4:])
    assert np.array_equal(loader.origins(100)["row"], whole[100][:, 0] // 4)
