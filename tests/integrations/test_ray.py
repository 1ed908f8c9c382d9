"""Ray Data, `map` and conversion on a real cluster of two nodes, all on loopback."""

import importlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from servers import new_bucket
from support import elements, plain

import feedline as fl
from benchmarks import ray_local
from feedline.plan.node import plan_of
from feedline.writing.csv import CsvEncoder
from feedline.writing.json import JsonLinesEncoder
from feedline.writing.parquet import ParquetEncoder
from feedline.writing.shards import Writer
from feedline.writing.tfrecord import ExampleEncoder


@pytest.fixture(scope="module", autouse=True)
def cluster():
    before = dict(os.environ)
    cluster = ray_local.start(nodes=2, cpus=1)
    import ray

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    yield cluster
    ray.shutdown()
    cluster.shutdown()
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def ray():
    return importlib.import_module("ray")


@pytest.fixture
def uneven(save):
    """1,000 rows in files of 700, 0, 1 and 299."""
    lines = [f'{i},{i / 4},"line\n{i}"\n' for i in range(1000)]
    for number, (start, stop) in enumerate(itertools.pairwise([0, 700, 700, 701, 1000])):
        path = save("id,x,text\n" + "".join(lines[start:stop]), f"in/{number}.csv")
    return os.path.dirname(path)


def convert(dataset, prefix, shards, encoder=None, **settings):
    from feedline.integrations.ray.shards import write_on_ray

    return write_on_ray(
        Writer(encoder or ExampleEncoder(), prefix, shards, **settings), plan_of(dataset)
    )


def die_once(marker):
    if not os.path.exists(marker):
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)


def visible(folder):
    return sorted(name for name in os.listdir(folder) if not name.endswith(".index.json"))


# To and from Ray Data


def test_files_are_read_by_workers_on_both_nodes(ray, tmp_path, monkeypatch):
    def tag(row):
        time.sleep(0.1)  # Long enough for the second node to be given a task.
        return row | {"node": ray.get_runtime_context().get_node_id()}

    monkeypatch.chdir(tmp_path)  # Workers have another working directory.
    fl.from_tensor_slices({"id": np.arange(24), "x": np.eye(24)}).write_tfrecord("data", 8)
    source = fl.read_tfrecord("data").filter(lambda row: row["id"] % 3)
    rows = source.map(tag).to_ray().take_all()
    assert plain([(row["id"], row["x"]) for row in rows]) == elements(source.as_tuple("id", "x"))
    assert {row["node"] for row in rows} == {node["NodeID"] for node in ray.nodes()}


def test_one_large_file_is_shared_out(ray, tmp_path):
    table = {"id": np.arange(70_000), "x": np.ones((70_000, 128), np.float32)}
    fl.from_tensor_slices(table).write_tfrecord(tmp_path / "one")
    rows = fl.read_tfrecord(tmp_path / "one").select("id").with_origin()
    rows = rows.map_batches(lambda o, r: r | {"row": o["row"], "pid": o["row"] * 0 + os.getpid()})
    found = next(iter(fl.from_ray(rows.to_ray()).batch(10**6)))
    assert found["id"].tolist() == found["row"].tolist() == list(range(70_000))
    assert found["pid"][0] != found["pid"][-1]


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Like a user's, this source closes nothing.
def test_workers_open_a_source_themselves(tmp_path):
    class Lines(fl.Source):
        def __init__(self, path):
            self.file = open(path, "rb")  # noqa: SIM115

        def partitions(self):
            return {"low": 30, "high": 20}

        def read(self, name, start, stop):
            self.file.seek(8 * (start + 30 * (name == "high")))
            ids = np.frombuffer(self.file.read(8 * (stop - start)), np.int64)
            pids = np.where(ids, os.getpid(), 0)  # Every copy must give the same first row.
            return {"id": ids, "pid": pids}

    np.arange(50).tofile(tmp_path / "ids")
    rows = fl.from_source(Lines(tmp_path / "ids")).to_ray().take_all()
    assert [row["id"] for row in rows] == list(range(50))
    assert os.getpid() not in {row["pid"] for row in rows}


def test_every_kind_of_field_survives_the_round_trip():
    data = {
        "int": np.array([1, 2**62 + 1, -3]),
        "float": np.array([0.1, np.nan, 3], np.float32),
        "flag": [True, False, True],
        "text": ["é", "", "c"],
        "raw": [b"\0", b"", b"a\0"],
        "image": np.arange(36, dtype=np.uint8).reshape(3, 2, 2, 3),
        "ids": [[1, 2], [], [3]],
        "words": [["a"], ["b", "c"], []],
    }
    source = fl.from_tensor_slices(data).shuffle(seed=1)
    back = fl.from_ray(source.ragged_batch(2).to_ray().materialize())
    assert elements(back) == elements(source)
    assert back.element_spec == source.element_spec


def test_arrays_of_varying_shape_survive_the_round_trip():
    source = fl.range(1, 9).map(lambda n: np.full((n, 2), n))
    assert elements(fl.from_ray(source.to_ray())) == [{"item": row} for row in elements(source)]


def test_to_ray_refuses_what_ray_cannot_hold():
    with pytest.raises(ValueError, match="before repeat"):
        fl.range(3).repeat().to_ray()
    with pytest.raises(Exception, match=r"select\(x=0, y=1\)"):
        fl.range(3).enumerate().to_ray().take_all()


def test_from_ray_keeps_order_and_resumes(ray):
    def slow_start(batch):
        time.sleep(0.3 * (batch["id"][0] == 0))
        return batch

    numbers = ray.data.range(100, override_num_blocks=4).map_batches(slow_start)
    numbers.context.execution_options.preserve_order = False
    with fl.from_ray(numbers).batch(30).iterator() as first:
        head, state = next(first), first.state_dict()
    rest = fl.from_ray(numbers).batch(30).iterator()
    rest.load_state_dict(state)
    assert np.concatenate([b["id"] for b in (head, *rest)]).tolist() == list(range(100))
    assert not numbers.context.execution_options.preserve_order


def test_from_ray_with_missing_values(ray, tmp_path):
    gapped = ray.data.from_arrow([pa.table({"n": [2**60 + 1, None]}), pa.table({"n": [None]})])
    with pytest.raises(fl.DataError, match="record 1.*defaults="):
        list(fl.from_ray(gapped))
    expected = [{"n": 2**60 + 1}, {"n": -1}, {"n": -1}]
    assert elements(fl.from_ray(gapped, defaults=-1)) == expected
    paths = fl.from_ray(gapped).write_tfrecord(tmp_path / "out")
    assert elements(fl.read_tfrecord(paths, {"n": fl.FixedLen([], "int64", -1)})) == expected
    with pytest.raises(TypeError, match="ray.data.Dataset"):
        fl.from_ray([1])


# map


def test_map_keeps_order_seeds_and_position():
    def build(backend):
        def noisy(n, seed):
            return n, np.random.default_rng(seed).random(2), str(n)

        return fl.range(300).shuffle(50).map(noisy, 5, seed=1, backend=backend).batch(7)

    with build("ray").iterator(3) as first:
        head, state = list(itertools.islice(first, 4)), first.state_dict()
    rest = build("ray").iterator()
    rest.load_state_dict(state)
    assert plain([*head, *rest]) == elements(build("threads"), 3)


def test_arrays_are_writable_on_both_sides():
    def double(x):
        x *= 2
        return x, os.getpid()

    (x, pid), _ = fl.from_tensor_slices(np.ones((2, 3))).map(double, backend="ray")
    x += 1
    assert x.tolist() == [3, 3, 3] and pid != os.getpid()


def test_an_error_in_map_comes_at_its_row():
    rows = []
    with pytest.raises(ZeroDivisionError) as raised:
        rows.extend(fl.range(9).map(lambda n: 12 // (4 - int(n)), backend="ray"))
    assert rows == [3, 4, 6, 12]
    assert "row 4 of <range>" in raised.value.__notes__[-1]


def test_a_killed_map_worker_is_retried(tmp_path):
    def fragile(n):
        if n == 20:
            die_once(tmp_path / "died")
        return n

    assert elements(fl.range(50).map(fragile, backend="ray")) == list(range(50))
    assert (tmp_path / "died").exists()


def test_a_map_that_always_kills_its_worker_is_an_error():
    with pytest.raises(ChildProcessError, match="lost 4 times"):
        list(fl.range(1).map(lambda n: os.kill(os.getpid(), signal.SIGKILL), backend="ray"))


def test_closing_does_not_wait_for_a_stuck_map(ray):
    def stuck(n):
        while n:
            time.sleep(0.01)
        return n

    with fl.range(9).map(stuck, 1, backend="ray").iterator() as rows:
        assert next(rows) == 0
    assert elements(fl.range(1).map(stuck, backend="ray")) == [0]
    # This needs every core, so it waits for ever if the stuck call still has one.
    cores = ray.util.placement_group([{"CPU": 1}] * 2)
    assert cores.wait(30)
    ray.util.remove_placement_group(cores)


# Conversion


def test_the_command_gives_the_local_rows_in_order(ray, uneven, tmp_path):
    address = ray.get_runtime_context().gcs_address
    command = [sys.executable, "-c", "from feedline.cli import main; main()", "convert", "in"]
    for flags in ["local/t"], ["ray/t", "--ray", address, "--shards", "3"]:
        done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout.startswith("Wrote 1,000 rows"), done.stderr
    shards = [(tmp_path / "ray" / name).read_bytes() for name in visible(tmp_path / "ray")]
    assert b"".join(shards) == (tmp_path / "local/t-00000-of-00001.tfrecord").read_bytes()
    assert len(shards) == 3


@pytest.mark.parametrize(
    ("encoder", "reader", "compression"),
    [
        (ExampleEncoder, fl.read_tfrecord, "gzip"),
        (CsvEncoder, fl.read_csv, None),
        (JsonLinesEncoder, fl.read_jsonl, "gzip"),
        (ParquetEncoder, fl.read_parquet, "zstd"),
    ],
)
def test_each_format_as_output_and_input(uneven, tmp_path, encoder, reader, compression):
    source = fl.read_csv(uneven).select("id", "x")
    with fl.options(block_rows=64):
        paths = convert(source, tmp_path / "a", 3, encoder(), compression=compression)
        again = convert(reader(paths), tmp_path / "b", 7, encoder())
    assert elements(reader(paths)) == elements(reader(again)) == elements(source)
    assert [len(elements(reader(path))) for path in paths] == [333, 333, 334]
    assert len(list(tmp_path.glob(".*.index.json"))) == (0 if encoder is ParquetEncoder else 2)
    ranks = [elements(reader(again).distribute(rank, 2, "keep")) for rank in range(2)]
    assert sorted(row["id"] for row in ranks[0] + ranks[1]) == list(range(1000))


def test_conversion_within_an_object_store(uneven):
    url, options = new_bucket()
    source, given = fl.read_csv(uneven).select("id", "x"), {"storage_options": options}
    stored = fl.read_csv(source.write_csv(f"{url}/in", **given), **given)
    paths = convert(stored, f"{url}/out", 3, **given)
    assert elements(fl.read_tfrecord(paths, **given)) == elements(source)


def test_shards_without_rows_have_the_header(save, tmp_path):
    paths = convert(fl.read_csv(save("a,b\n1,2\n")), tmp_path / "out", 2, CsvEncoder())
    assert [Path(path).read_text() for path in paths] == ['"a","b"\n', '"a","b"\n1,2\n']


def test_a_worker_killed_midway_changes_no_byte(tmp_path):
    def fragile(rows):
        drafts = (tmp_path / "out").glob(".t-00001-*.new")
        if rows["id"][0] > 4000 and any(draft.stat().st_size for draft in drafts):
            die_once(tmp_path / "died")
        return rows

    fl.from_tensor_slices({"id": np.arange(6000)}).write_csv(tmp_path / "in.csv")
    source = fl.read_csv(tmp_path / "in.csv")
    calm = convert(source, tmp_path / "calm/t", 2)
    with fl.options(memory_limit=1 << 16):  # Small blocks, so a draft is partly written.
        paths = convert(source.map_batches(fragile), tmp_path / "out/t", 2)
    assert (tmp_path / "died").exists()
    assert [Path(p).read_bytes() for p in paths] == [Path(p).read_bytes() for p in calm]
    assert elements(fl.read_tfrecord(paths)) == elements(source)
    assert visible(tmp_path / "out") == visible(tmp_path / "calm")


def test_a_bad_row_leaves_the_old_shards_and_names_its_line(save, tmp_path):
    lines = ["oops" if i in (150, 280) else str(i) for i in range(300)]
    path, out = save("n\n" + "\n".join(lines)), tmp_path / "out"
    old = fl.from_tensor_slices({"n": [7]}).write_tfrecord(out / "t")
    with pytest.raises(fl.DataError, match="line 152"):
        convert(fl.read_csv(path, dtype="int64"), out / "t", 3, overwrite=True)
    assert [str(out / name) for name in visible(out)] == old
    assert elements(fl.read_tfrecord(old)) == [{"n": 7}]


def test_skipped_rows_are_reported_once(save, tmp_path):
    lines = ["oops" if i % 50 == 0 else str(i) for i in range(300)]
    source = fl.read_csv(save("n\n" + "\n".join(lines)), dtype="int64", on_error="skip")
    with pytest.warns(fl.FeedlineWarning) as local:
        expected = elements(source)
    with pytest.warns(fl.FeedlineWarning) as remote:
        paths = convert(source, tmp_path / "out", 4)
    assert elements(fl.read_tfrecord(paths)) == expected
    assert [str(w.message) for w in remote] == [str(w.message) for w in local]


def test_a_workers_warning_reaches_the_caller(save, tmp_path):
    def careless(row):
        fl.range(3).shuffle()
        return row

    with pytest.warns(fl.FeedlineWarning, match="returns a new dataset"):
        convert(fl.read_csv(save("x\n1.5\n2\n")).map(careless), tmp_path / "out", 2)


def test_conversion_refuses_an_order_that_it_cannot_keep(uneven, tmp_path):
    with pytest.raises(ValueError, match="--cycle-length"):
        convert(fl.read_csv(uneven, cycle_length=2), tmp_path / "out", 2)


# Vocabularies


def test_counts_are_those_of_a_local_run(save):
    from feedline.features.word_counts import count_plan
    from feedline.integrations.ray.word_counts import count_on_ray

    numbers = np.random.default_rng(0).zipf(1.5, (5, 200, 8))
    for number, lines in enumerate([*numbers, []]):
        path = save("\n".join(" ".join(f"w{n}" for n in line) for line in lines), f"{number}.txt")
    plan = plan_of(fl.read_text(os.path.dirname(path)).map_batches(fl.strings.split))
    ours, local = count_on_ray(plan).ranked(), count_plan(plan).ranked()
    assert ours.words.stacked().tolist() == local.words.stacked().tolist()
    assert ours.counts.tolist() == local.counts.tolist()
    assert ours.counts.sum() == numbers.size


# Ranks and token files


def test_ranks_are_found_under_train_and_a_trial_of_tune_is_alone(ray, tmp_path):
    from ray import train, tune
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def note(name):
        first = next(iter(fl.Loader(fl.range(4).batch(4))))
        (tmp_path / f"{name}-{first.tolist()}").touch()

    DataParallelTrainer(
        lambda: note("train"),
        scaling_config=train.ScalingConfig(num_workers=2),
        run_config=train.RunConfig(storage_path=str(tmp_path / "runs")),
    ).fit()
    settings = tune.RunConfig(storage_path=str(tmp_path / "runs"), verbose=0)
    assert not tune.Tuner(lambda _: note("tune"), run_config=settings).fit().errors
    assert visible(tmp_path) == ["runs", "train-[0, 1]", "train-[2, 3]", "tune-[0, 1, 2, 3]"]


def test_the_cluster_writes_the_local_token_files(ray, uneven, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"line": 1000} | {str(n): n for n in range(1000)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "words.json"))
    command = [sys.executable, "-c", "from feedline.cli import main; main()", "tokenize", "in"]
    flags = ["--tokenizer", "words.json", "--eos", "none"]
    flags += ["--ray", ray.get_runtime_context().gcs_address]
    done = subprocess.run([*command, "t", *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("Wrote 2,000 tokens of 1,000 documents"), done.stderr
    assert elements(fl.read_tokens(tmp_path / "t")) == [
        {"input_ids": [1000, n]} for n in range(1000)
    ]


# Losing a node


def test_a_node_that_dies_midway_changes_no_row(ray, cluster, tmp_path):
    """It comes last, since it leaves the cluster with one node."""
    (node,) = cluster.worker_nodes

    def held_up(rows):
        if list(tmp_path.glob(".t-*.new")):
            if ray.get_runtime_context().get_node_id() == doomed:
                (tmp_path / "busy").touch()
                time.sleep(60)
            wait_until_busy()  # Or the other node could finish all the work first.
        return rows

    def wait_until_busy():
        while not (tmp_path / "busy").exists():
            time.sleep(0.05)

    def kill():
        wait_until_busy()
        cluster.remove_node(node)

    doomed = node.node_id
    fl.from_tensor_slices({"id": np.arange(800)}).write_csv(tmp_path / "in.csv")
    source = fl.read_csv(tmp_path / "in.csv")
    (killer := threading.Thread(target=kill, daemon=True)).start()
    paths = convert(source.map_batches(held_up), tmp_path / "t", 8)
    killer.join(30)
    assert not cluster.worker_nodes
    assert elements(fl.read_tfrecord(paths)) == elements(source)
    assert not list(tmp_path.glob(".*.new"))
