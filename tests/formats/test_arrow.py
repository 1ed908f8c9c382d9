"""`read_arrow`, against what PyArrow wrote."""

import json
import os
import random

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from support import check_resume, elements, everywhere, until_error

import feedline as fl
from feedline.cli import app
from feedline.config import current_options
from feedline.storage.store import File


def table(start=0, stop=30):
    rows = range(start, stop)
    return pa.table(
        {
            "n": pa.array(rows, pa.int32()),
            "text": [f"é{n}" for n in rows],
            "ids": pa.array([[n] * (n % 3) for n in rows], pa.list_(pa.int64())),
            "at": [{"x": n / 2} for n in rows],
            "kind": pa.array([f"k{n % 4}" for n in rows]).dictionary_encode(),
        }
    )


def write(path, data, form="stream", rows=7, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    new = pa.ipc.new_stream if form == "stream" else pa.ipc.new_file
    with new(path, data.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(data, rows)
    return path


FORMS = [("file", None), ("file", "lz4"), ("stream", None), ("stream", "zstd")]


@pytest.mark.parametrize(("form", "compression"), FORMS)
def test_the_rows_are_those_that_were_written(form, compression, tmp_path):
    write(tmp_path / "a.arrow", table(0, 20), form, compression=compression)
    write(tmp_path / "b.feather", table().slice(0, 0), form, compression=compression)
    write(
        tmp_path / "c.arrow", table(20, 30).select([4, 3, 2, 1, 0]), form, compression=compression
    )
    dataset = fl.read_arrow(tmp_path)
    assert everywhere(dataset) == table().to_pylist() and len(dataset) == 30
    wanted = table().select(["kind", "n"]).to_pylist()
    assert elements(fl.read_arrow(tmp_path, columns=["kind", "n"])) == wanted
    assert elements(dataset.select("kind", "n")) == wanted


@pytest.mark.parametrize(("form", "compression"), FORMS[1:3])
def test_any_position_resumes(form, compression, tmp_path):
    path = write(tmp_path / "a.arrow", table(0, 9), form, 4, compression=compression)
    assert [origin["row"] for origin, _ in check_resume(lambda: fl.read_arrow(path))] == [*range(9)]


@pytest.mark.parametrize(("compression", "rows"), [(None, 10**6), (None, 100), ("lz4", 300)])
def test_ranks_share_and_seek(compression, rows, tmp_path):
    path = write(tmp_path / "a.arrow", table(0, 6000), "file", rows, compression=compression)
    dataset = fl.read_arrow(path)
    assert len(dataset._plan.partitions()) >= 20
    assert elements(dataset.skip(5432).take(2)) == table(5432, 5434).to_pylist()
    batches = dataset.shuffle().ragged_batch(60)
    [whole], halves = (
        [[b["n"] for b in fl.Loader(batches, rank=n, world_size=world)] for n in range(world)]
        for world in (1, 2)
    )
    assert np.array_equal(np.hstack(halves), whole)
    assert sorted(np.ravel(whole)) == [*range(6000)] != np.ravel(whole).tolist()


@pytest.mark.parametrize("deltas", [False, True])
def test_a_stream_may_change_its_dictionaries(deltas, tmp_path):
    words = [f"w{n}" for n in range(12)]
    parts = [
        pa.DictionaryArray.from_arrays([n, n + 1], words[: n + 2])
        if deltas
        else pa.DictionaryArray.from_arrays([0, 1], words[n : n + 2])
        for n in range(0, 12, 2)
    ]
    data = pa.table({"word": pa.chunked_array(parts), "again": pa.chunked_array(parts)})
    path = write(tmp_path / "a.arrows", data, emit_dictionary_deltas=deltas)
    assert everywhere(fl.read_arrow(path, columns=["again"])) == [{"again": w} for w in words]


def test_nulls_and_types_are_as_in_parquet(tmp_path):
    path = write(tmp_path / "a.arrow", pa.table({"n": [1, None], "x": [0.5, 2.0]}))
    assert elements(fl.read_arrow(path)) == [{"n": 1, "x": 0.5}, {"n": None, "x": 2}]
    [batch] = fl.read_arrow(path, defaults={"n": 7}, dtype={"x": "float32"}).batch(2)
    assert batch["n"].tolist() == [1, 7] and batch["x"].dtype == np.float32
    write(tmp_path / "b.arrow", pa.table({"n": ["a"], "x": [1.0]}))
    with pytest.raises(fl.DataError, match="'n' is string here"):
        elements(fl.read_arrow(tmp_path))


def test_partition_columns_and_a_column_that_older_files_lack(tmp_path):
    write(tmp_path / "day=1" / "a.arrow", pa.table({"n": [1]}))
    write(tmp_path / "day=2" / "a.arrow", pa.table({"new": ["x"], "n": [2]}))
    write(tmp_path / "day=3" / "a.arrow", pa.table({"other": [3]}))
    rows = fl.read_arrow(tmp_path, defaults={"new": "-"}, where=lambda part: part["day"] < 3)
    assert elements(rows) == [{"n": 1, "new": "-", "day": 1}, {"n": 2, "new": "x", "day": 2}]
    assert elements(rows.select("new")) == [{"new": "-"}, {"new": "x"}]
    with pytest.raises(fl.DataError, match="not in every file"):
        elements(fl.read_arrow(tmp_path))


@pytest.mark.parametrize("form", ["file", "stream"])
def test_a_remote_file(form, tmp_path, monkeypatch):
    content = write(tmp_path / "a.arrow", table(), form).read_bytes()
    fsspec.filesystem("memory").pipe(url := f"memory://{tmp_path.name}/a.arrow", content)
    assert everywhere(fl.read_arrow(url)) == table().to_pylist()
    assert elements(fl.read_arrow(url).distribute(1, 2)) == table(15, 30).to_pylist()

    def unreachable(*_):
        raise ConnectionError

    dataset = fl.read_arrow(url, on_error="skip")
    monkeypatch.setattr(File, "peek", unreachable)
    with pytest.raises(ConnectionError):  # It is no damage, and so is never skipped.
        elements(dataset)


@pytest.mark.parametrize("form", ["file", "stream"])
def test_a_cut_file_is_an_error_wherever_it_ends(form, tmp_path):
    content = write(path := tmp_path / "a.arrow", table(0, 4), form, 2).read_bytes()
    for size in [*range(0, len(content), 24), len(content) - 8, 3, len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(fl.DataError, match=r"a\.arrow.*cut short"):
            fl.read_arrow(path)


def test_two_streams_in_one_file_are_refused(tmp_path):
    path = write(tmp_path / "a.arrow", table())
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(fl.DataError, match="a file of its own"):
        fl.read_arrow(path)


def test_damage_costs_one_batch(tmp_path):
    path = write(tmp_path / "a.arrow", table())
    path.write_bytes(path.read_bytes().replace("é15".encode(), b"\xff\xff15"))
    rows, error = until_error(fl.read_arrow(path))
    assert rows == table(0, 14).to_pylist() and "record 14: the Arrow data is damaged" in str(error)
    with pytest.warns(fl.FeedlineWarning):
        kept = [row["n"] for row in fl.read_arrow(path, on_error="skip")]
    assert kept == [*range(14), *range(21, 30)]


@pytest.mark.parametrize(("form", "compression"), FORMS)
def test_a_changed_byte_loses_no_row_in_silence(form, compression, tmp_path):
    """The format has no checksums, so a value may change."""
    path = write(tmp_path / "a.arrow", table(0, 9), form, 4, compression=compression)
    content, choose, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(30):
        changed = bytearray(content)
        changed[choose.randrange(len(content))] ^= 1 << choose.randrange(8)
        path.write_bytes(changed)
        try:
            assert len(list(fl.read_arrow(path))) == 9
        except fl.DataError:
            refused += 1
    assert refused > 3


def test_rows_outlast_their_file(tmp_path):
    path = write(tmp_path / "a.arrow", table(0, 5000), rows=5000)
    with fl.read_arrow(path).iterator() as rows:
        next(rows)
        path.write_bytes(b"")
        assert [row["text"] for row in rows] == table(1, 5000)["text"].to_pylist()


def saved(folder, **splits):
    """As `DatasetDict.save_to_disk` and a later `map` leave it."""
    for name, data in splits.items():
        write(folder / name / "data-00000-of-00001.arrow", data)
        write(folder / name / "cache-0123456789abcdef.arrow", data)
        state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
        (folder / name / "state.json").write_text(json.dumps(state))
        (folder / name / "dataset_info.json").write_text("{}")
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": list(splits)}))
    return folder


def test_a_saved_dataset_gives_the_files_that_it_lists(tmp_path):
    saved(tmp_path, seen=table(0, 5), held=table(5, 8))
    for files in tmp_path, tmp_path / "*" / "*.arrow":
        assert elements(fl.read_arrow(files, split="held")) == table(5, 8).to_pylist()
        assert len(fl.read_arrow(files, split="all")) == 8
        with pytest.raises(ValueError, match=r"splits \['seen', 'held'\]"):
            fl.read_arrow(files)
    assert len(fl.read_arrow(tmp_path / "seen")) == 5
    assert len(fl.read_arrow(tmp_path / "seen" / "cache-*")) == 5
    with pytest.raises(ValueError, match="no split 'test'.*'held'"):
        fl.read_arrow(tmp_path, split="test")
    (tmp_path / "seen" / "data-00000-of-00001.arrow").unlink()
    with pytest.raises(fl.DataError, match="it is missing"):
        fl.read_arrow(tmp_path / "seen")


@pytest.mark.parametrize("form", ["file", "stream"])
@pytest.mark.parametrize("read", [fl.read_csv, fl.read_jsonl, fl.read_parquet, fl.read_tfrecord])
def test_other_readers_point_to_it(read, form, tmp_path):
    with pytest.raises(fl.DataError, match=r"fl\.read_arrow"):
        elements(read(write(tmp_path / "rows", table(), form)))


def test_other_files_are_named(tmp_path):
    [path] = fl.range(3).map_batches(lambda n: {"n": n}).write_parquet(tmp_path / "a")
    with pytest.raises(fl.DataError, match=r"fl\.read_parquet"):
        fl.read_arrow(path)
    (tmp_path / "b.arrow").write_text("a,b\n")
    with pytest.raises(fl.DataError, match="not an Arrow file"):
        fl.read_arrow(tmp_path / "b.arrow")


def test_the_commands_recognise_it(tmp_path, capsys):
    def run(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    folder = saved(tmp_path / "saved", train=table(0, 5), test=table(5, 8))
    assert "é6" in run("head", folder, "--split", "test")
    assert "é1" in run("head", write(tmp_path / "rows", table()))
    assert "fl.read_arrow(" in run("inspect", folder / "train")
    run("convert", folder, tmp_path / "out.parquet", "--split", "train", "--nested")
    assert elements(fl.read_parquet(tmp_path / "out*")) == table(0, 5).to_pylist()


def test_rows_that_were_read_outlast_a_rewritten_file(tmp_path):
    words = [f"a word of more than twelve bytes, {n}" for n in range(9)]
    views = pa.array(words, pa.string_view())
    columns = {
        "views": views,
        "coded": pa.array(words).dictionary_encode(),
        "nested": pa.StructArray.from_arrays([views], ["word"]),
    }
    with pa.ipc.new_file(path := tmp_path / "a.arrow", pa.table(columns).schema) as writer:
        writer.write(pa.table(columns))
    plan = fl.read_arrow(path)._plan
    chunk = next(plan.format.chunks(plan.files[0], options := current_options()))
    (loaded,) = plan.format.load(chunk, options)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    nested = [{"word": word} for word in words]
    assert loaded.data.to_pydict() == {"views": words, "coded": words, "nested": nested}


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_file_that_is_cut_short_during_a_copy_is_an_error(tmp_path, monkeypatch, on_error):
    rows = pa.table({"n": np.arange(1, 100_000)})
    with pa.ipc.new_file(path := tmp_path / "a.arrow", rows.schema) as writer:
        writer.write(rows)
    dataset, join = fl.read_arrow(path, on_error=on_error), pa.concat_batches

    def cut_and_join(batches):
        os.truncate(path, 0)
        return join(batches)

    monkeypatch.setattr(pa, "concat_batches", cut_and_join)
    with pytest.raises(fl.DataError, match="changed after it was listed"):
        next(iter(dataset))
