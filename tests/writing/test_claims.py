"""Ranks that write their shares never replace one another's rows."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import Recorder

import feedline as fl

READERS = {
    "write_parquet": fl.read_parquet,
    "write_csv": fl.read_csv,
    "write_tfrecord": fl.read_tfrecord,
    "write_tokens": fl.read_tokens,
}
REFUSAL = "would replace each other's rows.*a prefix of its own"


def share(rank, world=2, first=0):
    ids = np.arange(first, first + 12).reshape(12, 1)
    return fl.from_tensor_slices({"input_ids": ids}).distribute(rank, world, "keep")


def on_disk(folder, writer="write_parquet"):
    return sorted(np.ravel(*row.values()).item() for row in READERS[writer](folder))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("writer", READERS)
def test_a_second_rank_is_refused_and_changes_nothing(tmp_path, writer, overwrite):
    getattr(share(1), writer)(tmp_path / "scores", overwrite=overwrite)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(FileExistsError, match=f"ranks 1 and 0 {REFUSAL}"):
        getattr(share(0), writer)(tmp_path / "scores", overwrite=overwrite)
    assert sorted(tmp_path.iterdir()) == before
    assert on_disk(tmp_path, writer) == list(range(6, 12))


@pytest.mark.parametrize("writer", READERS)
def test_ranks_with_their_own_prefixes_can_write_again(tmp_path, writer):
    for first in 0, 100:
        for rank in 0, 1:
            getattr(share(rank, first=first), writer)(tmp_path / f"part-{rank}", overwrite=True)
        assert on_disk(tmp_path, writer) == list(range(first, first + 12))


@pytest.mark.parametrize("names", [("a.csv.gz", "a.csv.gz"), ("a", "a.csv.gz")])
def test_other_spellings_of_the_output(tmp_path, names):
    share(0).write_csv(tmp_path / names[0], compression="gzip")
    with pytest.raises(FileExistsError, match=REFUSAL):
        share(1).write_csv(tmp_path / names[1], compression="gzip", overwrite=True)


def test_an_object_store(tmp_path):
    prefix = f"memory://{tmp_path.name}/scores"
    share(0).write_csv(prefix)
    with pytest.raises(FileExistsError, match=REFUSAL):
        share(1).write_csv(prefix, overwrite=True)
    assert on_disk(prefix, "write_csv") == list(range(6))


def test_of_ranks_that_start_together_at_most_one_writes(tmp_path):
    start = threading.Barrier(4)

    def write(prefix, rank):
        rows = share(rank, 4)
        start.wait(30)
        rows.write_csv(prefix, overwrite=True)

    with ThreadPoolExecutor(4) as pool:
        for trial in range(20):
            writes = [pool.submit(write, tmp_path / str(trial) / "a", rank) for rank in range(4)]
            errors = [str(write.exception()) for write in writes if write.exception()]
            assert len(errors) >= 3 and all("would replace" in error for error in errors)


def test_a_claim_goes_with_its_data(tmp_path):
    with pytest.raises(ZeroDivisionError):
        share(0).map(lambda _: 1 // 0).write_parquet(tmp_path / "a")
    assert not list(tmp_path.iterdir())
    for rank, world in (1, 2), (2, 3), (0, 2):
        share(rank, world).write_parquet(tmp_path / "a", overwrite=True)
    with pytest.raises(FileExistsError, match="pass overwrite=True"):
        share(0).write_parquet(tmp_path / "a")
    assert [path.name for path in tmp_path.glob(".*rank*")] == [".a.parquet.rank-0-of-2"]


def test_the_predictions_for_a_loader_are_a_share(tmp_path):
    def write(rank):
        loader = fl.Loader(fl.range(8).batch(4), rank=rank, world_size=2)
        fl.Estimator(Recorder).predict(loader).write_csv(tmp_path / "a.csv", overwrite=True)

    write(0)
    with pytest.raises(FileExistsError, match=REFUSAL):
        write(1)
