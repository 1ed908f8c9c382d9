"""`fl.Source`: the programs that users write first, and sources that are wrong."""

import gc
import io
import multiprocessing
import pickle
import sqlite3
import threading
from functools import cached_property
from itertools import islice
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
from support import check_resume, elements, everywhere

import feedline as fl
from feedline.integrations.workers import share_of
from feedline.plan.node import plan_of

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")  # Nobody closes a connection.


@pytest.fixture(scope="module", autouse=True)
def collect_connections():
    yield
    gc.collect()


class Numbered(fl.Source):
    """Row r of partition p has n = 1000 * p + r."""

    calls: ClassVar = []  # A list in the object itself would be copied for each pass.

    def __init__(self, sizes=(7, 0, 12, 1), width=1):
        self.sizes, self.width, self.version = dict(enumerate(sizes)), width, 1
        self.calls.clear()

    def partitions(self):
        return self.sizes

    def read(self, name, start, stop):
        self.calls.append((name, start, stop))
        n = 1000 * name + np.arange(start, stop)
        return {"n": n, "x": np.zeros((len(n), self.width))}

    def fingerprint(self):
        return self.version

    def numbers(self):
        return [1000 * name + row for name, rows in self.sizes.items() for row in range(rows)]

    def rows_read(self):
        calls, self.calls[:] = list(self.calls), []
        return sum(stop - start for _, start, stop in calls)


class Table(fl.Source):
    def __init__(self, path):
        self.db, self.scale = sqlite3.connect(path), 1

    def partitions(self):
        return {"t": self.db.execute("SELECT count(*) FROM t").fetchone()[0]}

    def read(self, name, start, stop):
        query = "SELECT n * ?, word FROM t ORDER BY n LIMIT ? OFFSET ?"
        rows = self.db.execute(query, (self.scale, stop - start, start))
        return dict(zip(["n", "word"], zip(*rows)))


class LazyTable(Table):
    def __init__(self, path):
        self.path, self.scale = path, 1

    @cached_property
    def db(self):
        return sqlite3.connect(self.path)


class Capturing(Table):
    def __init__(self, path):
        db, self.scale = sqlite3.connect(path), 1
        self.db = SimpleNamespace(execute=lambda *arguments: db.execute(*arguments))


@pytest.fixture
def database(tmp_path):
    with sqlite3.connect(path := tmp_path / "a.db") as db:
        db.execute("CREATE TABLE t (n INTEGER PRIMARY KEY, word TEXT)")
        db.executemany("INSERT INTO t VALUES (?, ?)", [(n, f"w{n}") for n in range(100)])
    return path


def giving(read, rows=4):
    methods = {"partitions": lambda _: {"p": rows}, "read": lambda _, name, a, b: read(a, b)}
    return type("Mine", (fl.Source,), methods)()


def numbers(batches):
    return [int(n) for batch in batches for n in np.ravel(batch["n"])]


def test_rows_come_in_order_with_their_origins_and_resume():
    rows = check_resume(lambda: fl.from_source(Numbered()))
    assert [row["n"] for _, row in rows] == Numbered().numbers()
    assert all(row["n"] == 1000 * int(origin["file"]) + origin["row"] for origin, row in rows)
    assert len(fl.from_source(Numbered())) == 20


def test_its_fields_are_known():
    dataset = fl.from_source(Numbered([2]))
    assert elements(dataset.shuffle(1).select("n")) == [{"n": 0}, {"n": 1}]
    with pytest.raises((KeyError, ValueError), match="'m'"):
        dataset.select("m")


def test_seeking_reads_nothing_before_the_row():
    dataset = fl.from_source(source := Numbered([900, 10**9]))
    source.rows_read()
    assert numbers(dataset.skip(10**8 + 900).take(2)) == [10**8 + 1000, 10**8 + 1001]
    assert source.rows_read() < 50_000


@pytest.mark.parametrize("shuffled", [False, True])
def test_ranks_read_their_own_rows(shuffled):
    dataset = fl.from_source(source := Numbered([300, 0, 500, 160], width=512))
    dataset = dataset.shuffle() if shuffled else dataset
    whole = [batch["n"].tolist() for batch in fl.Loader(dataset.batch(48), rank=0, world_size=1)]
    assert sorted(np.ravel(whole).tolist()) == source.numbers()
    assert (np.ravel(whole).tolist() != source.numbers()) == shuffled
    shares = []
    for rank in 0, 1:
        source.rows_read()
        loader = fl.Loader(dataset.batch(48), rank=rank, world_size=2)
        assert numbers(loader) == [n for batch in whole for n in batch[24 * rank :][:24]]
        assert source.rows_read() == 480
        shares += numbers(dataset.distribute(rank, 2).iterator(0))
        assert source.rows_read() == 480
        numbers(fl.Dataset(share_of(plan_of(fl.from_source(source).batch(48)), rank, 2)))
        assert source.rows_read() < 800  # The sample is among them.
    assert sorted(shares) == source.numbers()
    origins = fl.Loader(dataset.batch(48), rank=1, world_size=2).origins(3)
    assert (1000 * origins["file"].astype(int) + origins["row"]).tolist() == whole[3]


def test_a_split_keeps_its_rows_when_partitions_are_added():
    def held_out(sizes):
        return numbers(fl.from_source(Numbered(sizes)).split([0.7, 0.3])[1])

    assert 10 < len(held_out([100])) < 50
    assert held_out([100]) == [n for n in held_out([100, 50]) if n < 1000]


def test_a_loader_goes_on_with_new_partitions():
    def loader(source):
        batches = fl.from_source(source).shuffle().batch(8)
        return fl.Loader(batches, rank=0, world_size=1, remainder="keep")

    seen = numbers(islice(first := loader(Numbered([60, 70])), 9))
    second = loader(source := Numbered([60, 70, 30], width=9))
    with pytest.raises(ValueError, match=r"partitions\['2'\]"):
        second.load_state_dict(first.state_dict())
    second.load_state_dict(first.state_dict(), strict=False)
    assert sorted(seen + numbers(second)) == source.numbers()


@pytest.mark.parametrize("kind", [Table, LazyTable, Capturing])
def test_a_connection_needs_no_care(kind, database):
    source = kind(database)
    source.scale = 2
    dataset = fl.from_source(source)
    expected = [{"n": 2 * n, "word": f"w{n}"} for n in range(100)]
    assert (
        everywhere(dataset.prefetch()) == elements(pickle.loads(pickle.dumps(dataset))) == expected
    )
    assert elements(fl.zip(dataset, dataset.prefetch())) == list(zip(expected, expected))
    loader = fl.Loader(dataset.shuffle().batch(4), rank=0, world_size=1)
    assert sorted(numbers(loader)) == list(range(0, 200, 2))
    assert source.partitions() == {"t": 100}


def test_a_copy_that_differs_from_the_source_is_refused(database):
    source = Table(database)
    source.db.text_factory = lambda text: text.decode().upper()
    with pytest.raises(fl.DataError, match="another first row.*in __init__"):
        elements(fl.from_source(source))


def test_a_connection_that_was_passed_in_is_explained(database):
    class Given(Table):
        def __init__(self, db):
            self.db, self.scale = db, 1

    with pytest.raises(sqlite3.ProgrammingError, match="connect in __init__"):
        elements(fl.from_source(Given(sqlite3.connect(database))))


def test_a_file_that_was_passed_in_is_refused():
    class Given(Numbered):
        def __init__(self, file):
            super().__init__()
            self.file = file

    with pytest.raises(TypeError, match="give it the path"):
        fl.from_source(Given(file=io.BytesIO()))


@pytest.mark.parametrize("empty", [[0] * 5, np.zeros(5, int)])
def test_passes_do_not_share_a_buffer(empty):
    class Buffered(fl.Source):
        def __init__(self):
            self.loaded, self.held = None, SimpleNamespace(rows=empty.copy(), of=lambda n: 5 * n)
            self.large = np.broadcast_to(0, 1 << 40)  # It is too large to copy.

        def partitions(self):
            return dict.fromkeys(range(3), 5)

        def read(self, name, start, stop):
            if self.loaded != name:
                self.loaded, self.held.rows[:] = name, np.arange(5) + self.held.of(name)
            return {"n": self.held.rows[start:stop]}

    dataset = fl.from_source(Buffered())
    for _ in range(2):
        assert [row["n"] for row in dataset] == list(range(15))


def test_passes_and_forks_do_not_share_a_file_position(tmp_path):
    np.arange(600).tofile(path := tmp_path / "a.bin")
    opened = []

    class Raw(fl.Source):
        def __init__(self):
            self.file = open(path, "rb", buffering=0)  # noqa: SIM115
            opened.append(self.file)

        def partitions(self):
            return {path: 600}

        def read(self, name, start, stop):
            self.file.seek(8 * start)
            for _ in range(start, stop):
                yield {"n": np.frombuffer(self.file.read(8), np.int64)}

    dataset, results = fl.from_source(Raw()), multiprocessing.get_context("fork").SimpleQueue()

    def read():
        with fl.options(block_rows=50):
            results.put(numbers(dataset))

    child = multiprocessing.get_context("fork").Process(target=read)
    readers = [child, threading.Thread(target=read), threading.Thread(target=read)]
    for reader in readers:
        reader.start()
    assert [results.get() for _ in readers] == [list(range(600))] * 3
    for reader in readers:
        reader.join()
    assert len(opened) == 3


ROWS = [{"n": n or None, "ids": [n] * (n % 3), "at": {"x": n / 2}} for n in (1, 0, 0, 5)]


@pytest.mark.parametrize(
    "read",
    [
        lambda a, b: pa.Table.from_pylist(ROWS[a:b], pa.Table.from_pylist(ROWS).schema),
        lambda a, b: pa.Table.from_pylist(ROWS).slice(a, b - a).to_reader(1),
        lambda a, b: (pa.RecordBatch.from_pylist([row]) for row in ROWS[a:b]),
    ],
)
def test_tables_may_hold_nulls(read):
    assert everywhere(fl.from_source(giving(read))) == ROWS
    assert numbers(fl.from_source(giving(read), defaults={"n": -1})) == [1, -1, -1, 5]


def test_lists_may_be_empty_or_differ_in_length():
    ids = [[], [1, 2], [3, 4], []]
    dataset = fl.from_source(giving(lambda a, b: {"ids": ids[a:b]}))
    assert everywhere(dataset.ragged_batch(4)) == [{"ids": ids}]


def later(wrong):
    """A `read` that is right for the first rows."""
    return lambda a, b: {"n": np.arange(a, b)} if not a else wrong(np.arange(a, b))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda n: {"n": n[1:]}, "gave 1 of 2 rows"),
        (lambda n: iter([]), "gave 0 of 2 rows"),
        (lambda n: {"n": np.append(n, 0)}, "more than 2 rows"),
        (lambda n: iter(lambda: {"n": n}, None), "more than 2 rows"),
        (lambda n: {"m": n}, r"fields \['m'\], and the first rows had \['n'\]"),
        (lambda n: {"n": n / 2}, "'n' as float64.*had int64"),
        (lambda n: {"n": n, "m": n[1:]}, "different lengths"),
        (lambda n: {"n": [1, None]}, "return an Arrow table"),
        (lambda n: [{"n": 2}, {"n": 3}], "an array or a list of rows"),
        (lambda n: None, "a dict of arrays or a table, not None"),
    ],
)
def test_wrong_rows_are_an_error_after_the_good_ones(wrong, message):
    dataset, seen = fl.from_source(giving(later(wrong))), []
    with fl.options(block_rows=2), pytest.raises(fl.DataError, match=message) as caught:
        seen.extend(dataset)
    assert numbers(seen) == [0, 1]
    assert "p, record 2: Mine.read('p', 2, 4)" in str(caught.value)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([3], "must return a dict"), ({"a": 1.5}, "integer"), ({"a": -1}, "at least 0"),
     ({("a",): 1}, "must be a string"), ({1: 1, "1": 1}, "must differ"), ({"a": 0}, "no rows")],
)  # fmt: skip
def test_wrong_partitions_are_refused(sizes, message):
    source = Numbered()
    source.sizes = sizes
    with pytest.raises((TypeError, ValueError), match=message):
        fl.from_source(source)


def test_changed_data_is_noticed(database, tmp_path):
    dataset = fl.from_source(Table(database))
    state = dataset.iterator().state_dict()
    with sqlite3.connect(database) as db:
        db.execute("INSERT INTO t VALUES (-1, 'first')")
    with pytest.raises(fl.DataError, match="'t' had 100 rows and now has 101"):
        elements(dataset)
    with pytest.raises(ValueError, match="'100 rows' and now has '101 rows'"):
        fl.from_source(Table(database)).iterator().load_state_dict(state)

    state = fl.from_source(source := Numbered()).iterator().state_dict()
    source.version = 2
    with pytest.raises(ValueError, match="fingerprint"):
        fl.from_source(source).iterator().load_state_dict(state)


def test_a_file_cache_goes_by_the_source(database, tmp_path):
    def cached(scale):
        source = Table(database)
        source.scale = scale
        return numbers(fl.from_source(source).cache(tmp_path / "cache"))

    assert cached(1) == list(range(100))
    with sqlite3.connect(database) as db:
        db.execute("UPDATE t SET n = 500 WHERE n = 99")
    assert cached(1) == list(range(100))  # Without a fingerprint, nothing tells of that change.
    assert cached(2) == [*range(0, 198, 2), 1000]
