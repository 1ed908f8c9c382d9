import json
import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from support import check_resume, elements, mostly_slow, plain

import feedline as fl


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    for name, rows in ("a", range(9)), ("b", range(100, 102)), ("c", ()), ("d", range(200, 206)):
        (folder / f"{name}.csv").write_text("n,t\n" + "".join(f'{i},"x\n{i}"\n' for i in rows))
        (folder / f"{name}.jsonl").write_text("".join(f'{{"n": {i}}}\n\n' for i in rows))
    (folder / "bad.tsv").write_text(
        "n\tv\n" + "".join(f"{i}\t1\n" if i % 4 else "x\n" for i in range(1, 14))
    )
    rows = fl.read_csv(folder / "*.csv")
    rows.write_tfrecord(folder / "plain", 3)
    rows.write_tfrecord(folder / "packed", 2, "gzip")
    rows.write_parquet(folder / "table", 2)
    return folder


def numbers(count=17):
    return fl.range(count)


def sequences():
    return numbers().map(lambda i: np.arange(i * 7 % 6) + i)


def jitter(x, seed):
    return x, seed


PIPELINES = {
    "range": lambda _: fl.range(30, 3, -2),
    "from_tensor_slices": lambda _: fl.from_tensor_slices(({"a": list("abcde")}, np.eye(5))),
    "from_generator": lambda _: fl.from_generator(lambda: ({"n": i} for i in range(9))),
    "from_arrow": lambda _: fl.from_arrow(pa.table({"n": [1, None, 3], "l": [[1], [], [2, 3]]})),
    "list_files": lambda d: fl.list_files(d / "*.csv", shuffle=True),
    "read_text": lambda d: fl.read_text(d / "*.jsonl"),
    "read_csv": lambda d: fl.read_csv(d / "*.csv", cycle_length=3, block_length=2),
    "shuffle_files": lambda d: fl.read_csv(d / "*.csv", cycle_length=2, shuffle_files=True),
    "skipping": lambda d: fl.read_csv(d / "bad.tsv", on_error="skip"),
    "read_jsonl": lambda d: fl.read_jsonl(d / "*.jsonl"),
    "read_parquet": lambda d: fl.read_parquet(d / "table", cycle_length=2),
    "read_records": lambda d: fl.read_records(d / "plain"),
    "read_tfrecord": lambda d: fl.read_tfrecord(d / "packed", cycle_length=2),
    "map": lambda _: numbers().map(lambda x: (x, str(x))),
    "map parallel": lambda _: numbers().map(lambda x: x * 2, num_parallel_calls=3),
    "map seeded": lambda _: numbers(5).repeat(2).shuffle(4).map(jitter, seed=1),
    "map_batches": lambda _: numbers().batch(4).unbatch().map_batches(jitter, seed=0),
    "filter": lambda _: numbers().filter(lambda x: x % 3),
    "filter_batches": lambda _: numbers().filter_batches(lambda x: x % 5 < 2),
    "take_while": lambda _: numbers().take_while(lambda x: x < 8),
    "drop": lambda d: fl.read_csv(d / "*.csv").shuffle(5).drop("t"),
    "select": lambda d: fl.read_csv(d / "*.csv").select("t", x=["n", "n"]).as_tuple("x", "t"),
    "flat_map": lambda _: numbers(6).flat_map(lambda n: fl.range(n).shuffle(3)),
    "interleave": lambda d: fl.list_files(d / "*.csv").interleave(
        lambda f: fl.read_text(f).skip(9), 2, 2
    ),
    "interleave shuffled": lambda _: numbers(7).shuffle(2).interleave(fl.range, 3),
    "shuffle": lambda _: numbers(40).shuffle(8).prefetch(),
    "shuffle large buffer": lambda _: numbers(40).shuffle(100).prefetch(),
    "global shuffle": lambda d: fl.read_csv(d / "*.csv").shuffle(),
    "repeat": lambda _: numbers(5).shuffle(2).repeat(3),
    "endless": lambda _: numbers(4).repeat().take(11),
    "batch": lambda _: numbers(36).shuffle(2).batch(4).batch(2),
    "batch dropping": lambda _: numbers().batch(5, drop_remainder=True),
    "rebatch": lambda _: numbers().batch(5).rebatch(3),
    "padded_batch": lambda _: sequences().padded_batch(3, mask=True),
    "ragged_batch": lambda _: sequences().ragged_batch(3).unbatch().ragged_batch(2),
    "buckets": lambda _: sequences().repeat(2).bucket_by_sequence_length(len, [2, 5], [3, 2, 4]),
    "batch_by_tokens": lambda _: sequences().batch_by_tokens(12),
    "pack": lambda _: sequences().pack(7),
    "pack splitting": lambda _: sequences().pack(3, split=True),
    "window": lambda _: numbers().window(3, 2, 2),
    "window with gaps": lambda _: numbers(30).window(2, 9),
    "skip take shard": lambda _: numbers(40).skip(5).shard(3, 1).take(9).enumerate(4),
    "split": lambda _: numbers(30).shuffle(4).split([0.5, 0.5])[1],
    "concatenate": lambda _: numbers(4).shuffle(4).concatenate(numbers(0)).concatenate(numbers(5)),
    "zip": lambda _: fl.zip({"a": numbers().shuffle(3), "b": (sequences(), numbers(12))}),
    "sample": lambda _: fl.sample_from_datasets([numbers(4), fl.range(50, 62)], [0.6, 0.4]),
    "cache": lambda _: numbers(7).shuffle(3).cache().repeat(2),
    "disk cache": lambda d: sequences().map(lambda s: (s, "é")).cache(d / "kept"),
    "distribute": lambda d: (
        fl.read_tfrecord(d / "plain").shuffle(2).repeat(2).distribute(1, 2).batch(2)
    ),
}


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("name", PIPELINES)
def test_every_position_resumes(name, folder):
    assert check_resume(lambda: PIPELINES[name](folder))


STEPS = [
    lambda ds, r: ds.shuffle(r.randint(1, 6), seed=r.randint(0, 9)),
    lambda ds, r: ds.shuffle(),
    lambda ds, r: ds.filter(lambda n: n % 7 != 3),
    lambda ds, r: ds.repeat(2),
    lambda ds, r: ds.skip(r.randint(0, 3)),
    lambda ds, r: ds.shard(2, r.randint(0, 1)),
    lambda ds, r: ds.batch(r.randint(1, 5)).shuffle(2).unbatch(),
    lambda ds, r: ds.interleave(lambda n: fl.from_tensor_slices([n] * (n % 3)), r.randint(1, 3), 2),
    lambda ds, r: ds.map_batches(lambda n: n + 0, num_parallel_calls=2),
    lambda ds, r: ds.prefetch(),
    lambda ds, r: ds.cache(),
    lambda ds, r: ds.concatenate(ds.take(4)),
    lambda ds, r: fl.sample_from_datasets(ds.split([0.3, 0.7]), seed=r.randint(0, 9)),
    lambda ds, r: fl.zip(ds, fl.range(20)).map(lambda n, _: n),
]


@pytest.mark.parametrize("seed", mostly_slow(range(20), 2))
def test_random_pipelines_resume_and_keep_origins(seed, folder):
    def build():
        draw = random.Random(seed)
        rows = fl.read_csv(folder / "*.csv", cycle_length=draw.randint(1, 3))
        dataset = rows.map(lambda row: row["n"])
        for step in draw.choices(STEPS, k=4):
            dataset = step(dataset, draw)
        return dataset.take(14)

    for origin, value in check_resume(build):
        assert value == {"a": 0, "b": 100, "d": 200}[origin["file"][-5]] + origin["row"]


def state_after(dataset, count):
    with dataset.iterator() as iterator:
        for _ in range(count):
            next(iterator)
        return iterator.state_dict()


def test_another_process_resumes_with_the_folder_moved(folder, tmp_path):
    dataset = fl.read_csv(folder / "*.csv", cycle_length=2).shuffle(3).filter(lambda r: r["n"] != 4)
    state = state_after(dataset, 5)
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy)
    program = f"""
import feedline as fl
ds = fl.read_csv({str(moved / "*.csv")!r}, cycle_length=2).shuffle(3).filter(lambda r: r["n"] != 4)
it = ds.iterator()
it.load_state_dict({state!r})
print([int(row["n"]) for row in it])"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert json.loads(output) == [row["n"] for row in elements(dataset)[5:]]


def test_a_restore_continues_the_count_of_epochs():
    first, second = numbers().shuffle(9), numbers().shuffle(9)
    list(first), list(first)
    second.iterator().load_state_dict(state_after(first, 3))
    assert plain(list(second)) == elements(first, 3)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: numbers().filter(lambda x: x > 1).batch(3), "batch_size = 2 and now has 3"),
        (lambda: numbers(18).filter(lambda x: x > 1).batch(2), "stop = 17"),
        (lambda: numbers().filter(lambda x: x > 2).batch(2), r"\(filter\) had code"),
        (lambda: numbers().filter(lambda x: x > 1), "was batch and is now absent"),
    ],
)
def test_a_state_from_another_pipeline_is_refused(other, message):
    state = state_after(numbers().filter(lambda x: x > 1).batch(2), 1)
    with pytest.raises(ValueError, match=message):
        other().iterator().load_state_dict(state)


@pytest.mark.parametrize("changed", ["n\n1\n2\n3\n4\n", "n\n1\n7\n3\n"])
def test_a_state_from_changed_files_is_refused(save, changed):
    state = state_after(fl.read_csv(save("n\n1\n2\n3\n")), 1)
    with pytest.raises(ValueError, match=r"files\['data.csv'\]"):
        fl.read_csv(save(changed)).iterator().load_state_dict(state)


def test_what_is_not_a_state_is_refused():
    state = state_after(numbers(), 1)
    with pytest.raises(ValueError, match="upgrade Feedline"):
        numbers().iterator().load_state_dict(state | {"version": 4})
    with pytest.raises(ValueError, match="state_dict"):
        numbers().iterator().load_state_dict({"step": 3})


def test_a_late_restore_reads_at_most_two_windows(tmp_path, bytes_read):
    rows, buffer = 1_000_000, 20_000
    paths = fl.range(rows).write_tfrecord(tmp_path / "n", 4, names="n")
    dataset = fl.read_tfrecord(paths, cycle_length=2).shuffle(buffer).batch(1024)
    with fl.options(threads=2, memory_limit=16 << 20):
        state = state_after(dataset, 900)
    expected = elements(dataset.skip(900).take(1))[0]
    assert len(json.dumps(state)) < 2000

    with fl.options(threads=2, memory_limit=16 << 20), dataset.iterator() as iterator:
        iterator.load_state_dict(state)
        bytes_read.clear()
        assert plain(next(iterator)) == expected
    window_bytes = 3.5 * buffer * sum(map(os.path.getsize, paths)) / rows
    assert 0 < sum(bytes_read) <= 2 * window_bytes
