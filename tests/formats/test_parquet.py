"""Reading and writing Parquet, and Arrow tables."""

import ast
import datetime
import decimal
import json
import pickle
import re
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import check_resume, elements, everywhere, plain, until_error

import feedline as fl
from feedline import _native
from feedline.config import MIB, Options
from feedline.formats.base import Position, Projection
from feedline.formats.parquet import footer
from feedline.formats.parquet.columns import Stack
from feedline.formats.parquet.reader import Parquet
from feedline.storage.listing import find_files
from feedline.storage.store import Store

TABLE = pa.table(
    {
        "i": pa.array([1, None, 3], pa.int32()),
        "s": pa.array(["a", None, "é"]).dictionary_encode(),
        "raw": [b"\0", b"", b"\xff"],
        "l": [[1.5], None, [2.0, None]],
        "v": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.uint8(), 2)),
        "p": [{"x": True}, {"x": False}, {"x": True}],
        "day": [datetime.date(2024, 2, 29)] * 3,
        "money": [decimal.Decimal("0.10")] * 3,
    }
)
LAST = {
    "i": 3,
    "s": "é",
    "raw": b"\xff",
    "l": [2.0, None],
    "v": [5, 6],
    "p": {"x": True},
    "day": datetime.date(2024, 2, 29),
    "money": "0.10",
}
SMALL = Options(threads=3, memory_limit=MIB)  # A row group of a few MB is then several chunks.


@pytest.fixture
def shards(tmp_path):
    """Writes a file for each table, or for each array as the column "c"."""

    def write(*tables, **settings):
        paths = [str(tmp_path / f"{number}.parquet") for number in range(len(tables))]
        for path, table in zip(paths, tables):
            table = table if isinstance(table, pa.Table | dict) else {"c": table}
            pq.write_table(pa.table(table), path, **settings)
        return paths

    return write


def values(dataset, name="c"):
    return [row[name] for row in everywhere(dataset)]


def whole(dataset):
    (batch,) = dataset.batch(10**7)
    return batch


def advice(error):
    """The keyword argument that a message tells the user to pass."""
    name, value = re.search(r"pass (\w+)=(\{.*?\})", str(error)).groups()
    return {name: ast.literal_eval(value)}


def large_table(rows=120_000):
    numbers = np.random.default_rng(0).integers(0, 2**40, (4, rows))
    return pa.table({"n": np.arange(rows), **dict(zip("abcd", numbers))})


def format_of(paths, **given):
    files = find_files(paths)
    return Parquet(files, **{"columns": None, "defaults": None, "recover": False} | given), files


# Values and types


def test_from_arrow():
    rows = everywhere(fl.from_arrow(TABLE))
    assert rows[2] == LAST and (rows[1]["i"], rows[1]["s"], rows[1]["l"]) == (None, "", [])
    assert everywhere(fl.from_arrow(TABLE.slice(2))) == [LAST]
    assert elements(fl.from_arrow(pa.concat_tables([TABLE.slice(0, 0), TABLE, TABLE]))) == rows * 2
    assert fl.from_arrow(TABLE, defaults={"i": 0}).element_spec["i"].dtype == np.int32


def test_a_dictionary_of_string_views():
    towns = pa.array(["Oslo", "Lima"], pa.string_view())
    column = pa.DictionaryArray.from_arrays(pa.array([1, None, 0], pa.uint32()), towns)
    assert values(fl.from_arrow(pa.table({"c": column}))) == ["Lima", "", "Oslo"]


def test_round_trip(tmp_path, shards):
    rows = fl.read_parquet(shards(TABLE, row_group_size=2))
    assert everywhere(rows) == elements(fl.from_arrow(TABLE))
    flat = rows.select("i", "s", "raw", "l", "v", "day")
    paths = flat.batch(1).write_parquet(tmp_path / "out", 2, "zstd")
    assert pq.read_table(paths[1]).select(["i", "s"]).to_pylist() == [{"i": None, "s": None}]
    assert everywhere(fl.read_parquet(paths, cycle_length=2)) == elements(flat)


def expected_value(value, kind):
    """PyArrow's value, in the form that Feedline delivers with `defaults=0`."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_map(kind):
        entries = [{kind.key_field.name: k, kind.item_field.name: v} for k, v in value or []]
        return expected_value(entries, pa.list_(pa.struct([kind.key_field, kind.item_field])))
    if pa.types.is_struct(kind):
        return {f.name: expected_value((value or {}).get(f.name), f.type) for f in kind}
    if pa.types.is_list(kind):

        def by_field(items, like):
            if not isinstance(like, dict):
                return items
            return {key: by_field([item[key] for item in items], like[key]) for key in like}

        items = [expected_value(item, kind.value_type) for item in value or []]
        return by_field(items, expected_value(None, kind.value_type))
    if pa.types.is_decimal(kind):
        return "" if value is None else str(value)
    if value is None:
        empty = {"string": "", "null": "", "binary": b"", "fixed_size_binary": b""}
        return empty.get(str(kind).partition("[")[0], 0)
    return plain(value)


def without_times(kind):
    """Python's datetime cannot hold all timestamps, so they are compared as integers."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_times(field.type)) for field in kind])
    return pa.int64() if pa.types.is_timestamp(kind) else kind


def test_the_files_of_the_parquet_project(shared_data):
    def comparable(value):
        if isinstance(value, dict):
            return {key: comparable(part) for key, part in value.items()}
        if isinstance(value, np.datetime64):
            return 0 if np.isnat(value) else int(value.astype(np.int64))
        return plain(value)

    paths = sorted((shared_data / "parquet/parquet-testing").glob("*.parquet"))
    assert len(paths) == 60
    for path in paths:
        table = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        table = table.cast(pa.schema(without_times(pa.struct(table.schema))))
        kind, step = pa.struct(table.schema), 1 + len(table) // 200
        rows = list(fl.read_parquet(path, defaults=0))
        assert len(rows) == len(table), path
        for number in range(0, len(rows), step):
            (expected,) = table.slice(number, 1).to_pylist()
            assert comparable(rows[number]) == expected_value(expected, kind), (path, number)


def test_int96_reaches_far_dates_and_nanoseconds(shards):
    legacy = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    days = [datetime.datetime(9999, 12, 31, 0, 0, 0, 1), datetime.datetime(1500, 1, 1)]
    assert values(fl.read_parquet(shards(pa.array(days), **legacy))) == days
    paths = shards(pa.array([1001], pa.timestamp("ns")), **legacy)
    assert values(fl.read_parquet(paths, dtype={"c": "datetime64[ns]"})) == [1001]


@pytest.mark.parametrize("permutation", [None, [1, 2, 0]])
def test_tensors_keep_their_shape(tmp_path, shards, permutation):
    stored = np.arange(48.0).reshape(2, 2, 3, 4)
    tensors = stored.transpose(0, 2, 3, 1) if permutation else stored
    kind = pa.fixed_shape_tensor(pa.float64(), [2, 3, 4], permutation=permutation)
    flat = pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    table = pa.table({"c": pa.ExtensionArray.from_storage(kind, flat)})
    rows = fl.read_parquet(shards(table))
    written = fl.read_parquet(rows.map(lambda row: row).write_parquet(tmp_path / "out"))
    assert values(rows) == values(fl.from_arrow(table)) == tensors.tolist()
    assert whole(rows)["c"].shape == tensors.shape
    assert next(iter(written))["c"].shape == tensors.shape[1:]
    assert whole(fl.read_parquet(shards(table), dtype="int8"))["c"].dtype == np.int8


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1], pa.array([2], pa.int8()), [1, 2]),
        (pa.array([1], pa.int8()), [2.0], [1, 2]),
        ([1.0], np.array([np.nan], "f"), [1, None]),
        ([None], ["x"], ["", "x"]),
        ([None], [7], [None, 7]),
        (["x"], pa.array([None], pa.float64()), ["x", ""]),
        ([[]], [[1]], [[], [1]]),
        ([None], [["a"]], [[], ["a"]]),
        (pa.array(["a"]).dictionary_encode(), ["b"], ["a", "b"]),
        (["a"], pa.array(["b"], pa.large_string()).dictionary_encode(), ["a", "b"]),
        ([["a"]], pa.array([["b"]], pa.large_list(pa.large_string())), [["a"], ["b"]]),
        (pa.array([[1]], pa.list_(pa.int64(), 1)), [[2]], [[1], [2]]),
        ([{"a": 1, "b": None}], [{"b": "x", "a": 2}], [{"a": 1, "b": ""}, {"a": 2, "b": "x"}]),
        ([{"a": 1, "b": "x"}], [{"a": 2}], [{"a": 1, "b": "x"}, {"a": 2, "b": ""}]),
        (pa.array([1], pa.timestamp("ns")), pa.array([1], pa.timestamp("us", "UTC")), [1, 1000]),
    ],
)
def test_types_that_differ_harmlessly(shards, first, second, expected):
    assert values(fl.read_parquet(shards(first, second))) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1], [2.5], [1, 2.5]),
        (pa.array([1], pa.int8()), [300], [1, 300]),
        (np.array([1], "f"), [0.1], [1, 0.1]),
        ([-1], pa.array([2**63 + 1], pa.uint64()), ["-1", str(2**63 + 1)]),
        ([1], ["03"], ["1", "03"]),
        (["a"], [b"\xff"], [b"a", b"\xff"]),
        ([[1]], [[2.5]], [[1], [2.5]]),
        ([{"a": 1}], [{"a": 2, "b": "x"}], [{"a": 1}, {"a": 2, "b": "x"}]),
        ([1], [[2]], [1, [2]]),
        (pa.array([[1]], pa.list_(pa.int64(), 1)), [[2, 3]], [[1], [2, 3]]),
        (pa.array([1], pa.timestamp("us")), pa.array([1], pa.timestamp("ns")), [1000, 1]),
    ],
)
def test_types_that_differ_name_the_dtype_that_reads_both(shards, first, second, expected):
    paths = shards(first, second)
    with pytest.raises(fl.DataError, match="1.parquet: column 'c' is") as caught:
        list(fl.read_parquet(paths, on_error="skip"))
    assert values(fl.read_parquet(paths, **advice(caught.value))) == expected


@pytest.mark.parametrize(
    ("column", "dtype", "message", "kept", "advised"),
    [
        (pa.array([b"a", b"\xff", b"c"]).view(pa.string()), None, "UTF-8", ["a", "c"], b"\xff"),
        ([[b"a"], [b"", b"\xff"], []], "str", "UTF-8", [["a"], []], [b"", b"\xff"]),
        ([1, 300, 3], "int8", "does not fit", [1, 3], 300),
        ([1.0, 1e300, np.inf], "float32", "does not fit", [1, np.inf], 1e300),
        ([1, 2, 0], "bool", "does not fit", [True, False], 2),
        (["1", "x", "3"], "int64", "does not fit", [1, 3], "x"),
        (["[1]", "{", "null"], "json", "not JSON", [[1], None], "{"),
    ],
)
def test_a_bad_value(shards, column, dtype, message, kept, advised):
    paths = shards(column)
    rows, error = until_error(fl.read_parquet(paths, dtype=dtype))
    assert (len(rows), error.record) == (1, 1) and message in error.reason
    with warnings.catch_warnings(action="ignore"):
        assert values(fl.read_parquet(paths, dtype=dtype, on_error="skip")) == kept
    assert values(fl.read_parquet(paths, **advice(error)))[1] == advised


def test_columns_and_defaults_mend_what_their_errors_say(shards):
    paths = shards({"a": [[1, None]], "b": [1]}, {"a": [[2]]})
    with pytest.raises(fl.DataError, match=r"or defaults=\{'a': value\}"):
        list(fl.read_parquet(paths, columns=["a"]))
    with pytest.raises(fl.DataError, match="'b' is not in every file; pass columns="):
        list(fl.read_parquet(paths, defaults=0))
    assert values(fl.read_parquet(paths, columns=["a"], defaults={"a": 0}), "a") == [[1, 0], [2]]
    for argument in {"columns": ["z"]}, {"dtype": {"z": "int8"}}:
        with pytest.raises(fl.DataError, match=f"{next(iter(argument))} names 'z'"):
            fl.read_parquet(paths, **argument)


def test_dtype_reaches_into_structs_and_names_may_hold_dots(shards):
    paths = shards({"m": [{"n": 1, "t": "[2]"}], "m.n": [3]})
    (row,) = fl.read_parquet(paths, dtype={"m/n": "float32", "m/t": "json"})
    assert row == {"m": {"n": 1, "t": [2]}, "m.n": 3} and row["m"]["n"].dtype == np.float32
    assert elements(fl.read_parquet(paths, columns=["m.n"])) == [{"m.n": 3}]
    assert elements(fl.read_parquet(paths, columns=[])) == [{}]


def test_nested_columns_as_json(shards):
    turns = [[{"role": "user", "n": None}, None], None, [{"role": "tool", "n": 2**62}]]
    pairs = pa.array([[("k", datetime.date(2024, 2, 29))], [], None], pa.map_("string", "date32"))
    rows = fl.read_parquet(shards({"turns": turns, "pairs": pairs}), dtype="json")
    assert values(rows, "turns") == turns
    assert values(rows, "pairs") == [{"k": "2024-02-29"}, {}, None]
    assert elements(pickle.loads(pickle.dumps(rows))) == elements(rows)


@pytest.mark.parametrize("statistics", [True, False])
def test_only_nulls_in_the_first_rows_make_integers_float(shards, statistics):
    early, late = [1] * 9_999 + [None, 1], [1] * 10_000 + [None]
    table = pa.table({"early": early, "late": late})
    paths = shards(table.slice(0, 5000), table.slice(5000), write_statistics=statistics)
    row = next(iter(fl.read_parquet(paths)))
    assert (row["early"].dtype, row["late"].dtype) == (np.float64, np.int64)


def test_a_file_of_another_kind_is_named(save):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0a' * 32}\nsize 1234\n"
    with pytest.raises(fl.DataError, match="LFS"):
        fl.read_parquet(save(pointer, "a.parquet"))


# Row groups


def test_resume(shards):
    paths = shards(np.arange(7), pa.array([], pa.int64()), np.arange(5), row_group_size=3)
    assert len(check_resume(lambda: fl.read_parquet(paths, cycle_length=2))) == 12


def test_resume_inside_a_large_row_group(shards):
    dataset = fl.read_parquet(shards(large_table(), row_group_size=100_000)).batch(45_000)
    with fl.options(memory_limit=MIB):
        first, second = dataset.iterator(), dataset.iterator()
    next(first)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert np.array_equal(np.concatenate([b["n"] for b in second]), np.arange(45_000, 120_000))


def test_chunks_may_be_loaded_in_any_order_or_dropped(shards):
    table = large_table()
    parquet, (file,) = format_of(shards(table, row_group_size=100_000))
    chunks = list(parquet.chunks(file, SMALL, start=Position(0, 30_001), stop=1))
    assert len(chunks) > 2 and sum(map(len, chunks)) == 69_999
    del chunks[1]
    with ThreadPoolExecutor(3) as pool:
        for (chunk,) in pool.map(lambda chunk: parquet.load(chunk, SMALL), chunks[::-1]):
            assert chunk.data.equals(table.slice(chunk.position.row, len(chunk)).to_batches()[0])


def test_damage_costs_the_same_rows_under_all_options(shards, save):
    table = large_table()
    settings = {"data_page_size": 20_000, "use_dictionary": False, "compression": None}
    (path,) = shards(table, row_group_size=100_000, write_page_checksum=True, **settings)
    page = pq.read_metadata(path).row_group(0).column(3)
    data = bytearray(Path(path).read_bytes())
    data[page.data_page_offset + page.total_compressed_size * 2 // 3] ^= 1
    files = [save(bytes(data), "a.parquet"), save(b"not parquet", "b.parquet")]
    outcomes = set()
    for limit in MIB, 256 * MIB, 4096 * MIB:
        with fl.options(memory_limit=limit, threads=2), warnings.catch_warnings(action="ignore"):
            with pytest.raises(fl.DataError, match="a.parquet, record .*damaged") as caught:
                list(fl.read_parquet(files).batch(9999))
            rows = fl.read_parquet(files, on_error="skip").select("n")
            iterator = rows.batch(10**6).with_origin().iterator()
            ((origin, batch),) = iterator
        first = caught.value.record
        assert (
            batch["n"].tolist() == origin["row"].tolist() == [*range(first), *range(10**5, 120_000)]
        )
        assert iterator.skipped.count == 100_001 - first
        outcomes.add(first)
    assert len(outcomes) == 1 and 40_000 < outcomes.pop() < 66_667


def test_the_footer_is_read_as_pyarrow_reads_it(shards):
    (path,) = shards(TABLE, row_group_size=2)
    parsed = footer.Footer.read(find_files(path)[0], "us")
    assert parsed.chunks.shape == (2, 8) and parsed.chunks["string_bytes"][:, 1].tolist() == [1, 2]
    for (group, leaf), ours in np.ndenumerate(parsed.chunks):
        theirs = parsed.metadata.row_group(group).column(leaf)
        assert ours[["values", "nulls", "compressed", "uncompressed", "data_page"]].item() == (
            theirs.num_values,
            theirs.statistics.null_count,
            theirs.total_compressed_size,
            theirs.total_uncompressed_size,
            theirs.data_page_offset,
        )


def test_a_damaged_footer_is_a_data_error_and_never_a_crash(shards, save):
    """PyArrow aborts the process if Python asks it about a column chunk that is inconsistent."""
    (path,) = shards([[1], None, [2, 3]], store_schema=False)
    data, refused = Path(path).read_bytes(), 0
    for place in range(len(data) - pq.read_metadata(path).serialized_size - 8, len(data)):
        damaged = save(data[:place] + bytes([data[place] ^ 0x12]) + data[place + 1 :], "a.parquet")
        try:
            list(fl.read_parquet(damaged, defaults=0))
        except fl.DataError:
            refused += 1
    assert refused > 50


def test_a_file_that_changes_is_noticed(shards):
    dataset = fl.read_parquet(shards([1, 2]))
    shards([3, 4, 5])
    with pytest.raises(fl.DataError, match="changed"):
        list(dataset)


@pytest.mark.parametrize("statistics", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_a_repeated_long_string_is_expanded_a_block_at_a_time(shards, nested, statistics):
    indices = pa.array(np.arange(3000, dtype="int32") % 3)
    column = pa.DictionaryArray.from_arrays(indices, ["a", "x" * 30_000, "z"])
    if nested:
        structs = pa.StructArray.from_arrays([column], ["text"])
        column = pa.ListArray.from_arrays(np.arange(0, 3001, 3, dtype="int32"), structs)
    parquet, (file,) = format_of(shards(column, store_schema=False, write_statistics=statistics))
    options = replace(SMALL, memory_limit=64 * MIB)
    loaded = [
        part for chunk in parquet.chunks(file, options) for part in parquet.load(chunk, options)
    ]
    columns = (parquet.decode(chunk)[0]["c"] for chunk in loaded)
    sizes = [(column["text"] if nested else column).nbytes for column in columns]
    assert sum(sizes) > 30_000_000 and max(sizes) < 4 * MIB


def test_reads_through_a_store_are_few_and_take_only_what_is_asked(shards, monkeypatch):
    numbers = np.random.default_rng(0).random((50, 20_000))
    paths = shards({f"c{i}": column for i, column in enumerate(numbers)}, row_group_size=2000)
    reads, read = [], Store.read

    def counted(store, file, start, stop, step):
        reads.append(stop - start)
        return read(store, file, start, stop, step)

    parquet, (file,) = format_of(paths)
    monkeypatch.setattr(Store, "is_local", False)
    monkeypatch.setattr(Store, "read", counted)
    assert parquet.marks(file)[0].tolist() == list(range(0, 20_001, 2000)) and not reads
    (chunk,) = parquet.chunks(file, Options(), start=Position(3, 6000), stop=4)
    (loaded,) = parquet.load(chunk, SMALL)
    assert np.array_equal(parquet.decode(loaded)[0]["c49"].values, numbers[49, 6000:8000])
    assert len(reads) == 1 and reads[0] < file.size / 9
    assert np.array_equal(whole(fl.read_parquet(paths))["c7"], numbers[7]) and len(reads) < 15


def test_the_footer_cache_is_bounded(shards, monkeypatch):
    monkeypatch.setattr(footer, "_CACHED_COLUMN_CHUNKS", 30)
    assert len(elements(fl.read_parquet(shards(*[[1]] * 10)))) == 10
    assert len(footer.footers._footers) == 3


def test_projection_gives_the_matrices_that_select_makes(shards):
    table = {
        "f": np.array([0.5, np.nan], "f"),
        "g": [0.1, 2.0],
        "i": np.array([1, 255], "u1"),
        "j": np.array([-1, 2], "i1"),
        "gap": [1, None],
        "text": ["a", "b"],
    }
    paths = shards(table)
    parquet, (file,) = format_of(paths)
    stacks = ("f", "g"), ("j", "i"), ("j", "gap")
    projected = parquet.project(Projection(("f", "g", "i", "j", "gap"), stacks, frozenset("f")))
    (chunk,) = projected.load(next(projected.chunks(file, SMALL)), SMALL)
    data, _ = projected.decode(chunk)
    assert set(data) == {"f", "j", "gap", ("f", "g"), ("j", "i")}
    for names in stacks:
        expected = whole(fl.from_arrow(pa.table(table)).select(x=list(names)))["x"]
        selected = whole(fl.read_parquet(paths).select(x=list(names)))["x"]
        np.testing.assert_array_equal(selected, expected, strict=True)


# Writing


@pytest.mark.parametrize("value", [[1, 2], ["007"]])
def test_an_empty_first_list_does_not_decide_a_type(tmp_path, value):
    rows = [{"v": []}, {"v": value}, {"v": []}]
    paths = fl.from_generator(lambda: rows).write_parquet(tmp_path / "p", 2)
    assert repr(elements(fl.read_parquet(paths, cycle_length=2))) == repr(rows)


def test_an_axis_may_begin_to_vary(tmp_path):
    parts = [fl.from_tensor_slices({"c": np.ones((2, width, 3), "f")}) for width in (1, 2)]
    rows = parts[0].concatenate(parts[1])
    paths = rows.write_parquet(tmp_path / "p", 2)
    assert values(fl.read_parquet(paths, cycle_length=2)) == values(rows)
    assert pq.read_schema(paths[0]).field("c").type == pa.large_list(pa.list_(pa.float32(), 3))


def test_nested_and_json_fields_are_written_as_they_are(tmp_path, shards):
    documents = [{"a": [1, {"b": None}]}, None, "text"]
    table = {"m": [{"n": i, "j": json.dumps(d)} for i, d in enumerate(documents)]}
    rows = fl.read_parquet(shards(table), dtype={"m/j": "json"})
    flat = fl.read_parquet(rows.write_parquet(tmp_path / "flat"))
    assert values(flat, "m/j") == documents
    paths = rows.write_parquet(tmp_path / "nested", 2, nested=True)
    assert everywhere(fl.read_parquet(paths, cycle_length=2)) == elements(rows)
    stored = {column.name: column.logical_type.type for column in pq.read_metadata(paths[0]).schema}
    assert stored["j"] == "JSON"
    pairs = fl.zip(fl.range(1), fl.zip(fl.range(1), fl.range(1)))
    paths = pairs.write_parquet(tmp_path / "pairs", names=["x", "y"], nested=True)
    assert elements(fl.read_parquet(paths)) == [{"x": 0, "y": {"0": 0, "1": 0}}]


def test_shards_beyond_the_memory_limit_keep_full_row_groups(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    spilled = []
    rows = fl.range(210_000).map_batches(lambda n: spilled.extend(temporary.glob("*/*")) or n)
    with fl.options(memory_limit=MIB):
        paths = rows.write_parquet(tmp_path / "p", 3, names="n")
    assert spilled and not list(temporary.iterdir())
    assert np.array_equal(whole(fl.read_parquet(paths, cycle_length=3))["n"], np.arange(210_000))
    assert pq.read_metadata(paths[0]).row_group(0).num_rows == 65_536

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with fl.options(memory_limit=MIB), pytest.raises(OSError, match="TMPDIR.*memory_limit"):
        fl.range(210_000).write_parquet(tmp_path / "q", 3, names="n")
    assert not list(tmp_path.glob("*q-*"))


# The stacking kernel


@pytest.mark.parametrize("seed", range(4))
def test_stacking_agrees_with_numpy(seed):
    random = np.random.default_rng(seed)
    kinds = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
    for _ in range(30):
        rows, skipped = random.integers(1, 300), random.integers(3)
        chosen = random.choice(kinds, random.integers(1, 4)).repeat(random.choice([1, 4, 9]))
        columns = [
            random.integers(0 if kind[0] == "u" else -100, 100, rows + skipped).astype(kind)
            for kind in chosen
        ]
        batch = pa.record_batch(columns, list(map(str, range(len(columns))))).slice(skipped)
        stack = Stack.of(range(len(columns)), batch.schema.types)
        expected = np.stack(columns, 1)[skipped:]
        assert np.array_equal(stack.matrix(batch).values, expected)


@pytest.mark.parametrize("column", [[1e300], [2**24 + 1], [None, 1.0]])
def test_stacking_leaves_changed_or_missing_values_to_select(column):
    batch = pa.record_batch({"a": column, "b": np.zeros(len(column), "f")})
    assert Stack.of([0, 1], batch.schema.types).matrix(batch) is None


@pytest.mark.parametrize(("kind", "value"), [("f8", -1e300), ("i4", 2**24 + 1), ("u8", 2**63)])
def test_stacking_notices_a_changed_value_in_any_place(kind, value):
    for row, column in product([0, 3, 127, 128, 298], range(6)):
        values = np.zeros((6, 299), kind)
        values[column, row] = value
        batch = pa.record_batch([*values, np.zeros(299, "f")], list("abcdefg"))
        assert Stack.of(range(7), batch.schema.types).matrix(batch) is None


def test_stacking_keeps_large_values_that_float32_holds():
    values = np.tile([np.nan, np.inf, -np.inf, 2.0**100, 0.5], (4, 1))
    batch = pa.record_batch(list(values), list("abcd"))
    stacked = Stack.of(range(4), batch.schema.types).matrix(batch)
    np.testing.assert_array_equal(stacked.values, values.T)


@pytest.fixture
def numbers(tmp_path):
    """Files of unequal lengths. Only the last has a null, so it is stacked in another way."""
    first = 0
    for number, count in enumerate([900, 1, 1400, 300]):
        n = np.arange(first, first := first + count)
        gaps = pa.array(-n.astype("f"), mask=n == 2600)
        columns = [n, (n % 100).astype("i1"), n.astype("f"), gaps, n / 4]
        table = pa.table(columns, ["n", "small", "f", "gaps", "double"])
        pq.write_table(table, tmp_path / f"{number}.parquet", row_group_size=500)
    return tmp_path


@pytest.mark.parametrize(("cycle", "share"), [(1, 1), (3, 1), (2, 7)])
@pytest.mark.parametrize("buffer", [1, 40, 300, None])
def test_a_shuffle_stacks_each_row_into_its_place(numbers, monkeypatch, cycle, share, buffer):
    rows = fl.read_parquet(numbers, cycle_length=cycle, block_length=share).select(
        "n", i=["small", "n"], again=["small", "n"], f=["f", "gaps", "small"], d="double"
    )
    listed, order = elements(rows.with_origin()), elements(fl.range(2601).shuffle(buffer))
    kernel, calls = _native.gather_stacking, []
    monkeypatch.setattr(_native, "gather_stacking", lambda *given: calls.append(kernel(*given)))
    for settings in {}, {"block_rows": 333}, {"memory_limit": 200_000}:
        with fl.options(**settings):
            assert elements(rows.shuffle(buffer).with_origin()) == [listed[n] for n in order]
        assert calls or buffer is None


@pytest.mark.parametrize("buffer", [40, None])
def test_a_shuffle_keeps_rows_whole_where_a_matrix_is_narrowed(numbers, buffer):
    rows = fl.read_parquet(numbers, cycle_length=1).select(i=["small", "n"], d=["double", "f"])
    order = elements(fl.range(2601).shuffle(buffer))
    assert elements(rows.shuffle(buffer)) == [{"i": [n % 100, n], "d": [n / 4, n]} for n in order]


def test_large_windows_resume_and_never_reuse_the_memory_of_a_batch_that_is_kept(tmp_path):
    values = np.arange(200_000 * 64).reshape(-1, 64)
    names = list(map(str, range(64)))
    pq.write_table(pa.table(list(values.T), names), tmp_path / "a.parquet", row_group_size=45_000)
    expected = [values[rows] for rows in fl.range(len(values)).shuffle(16_000).batch(5000)]

    def batches():
        return iter(fl.read_parquet(tmp_path).select(x=names).shuffle(16_000).batch(5000))

    kept = [batch["x"] for batch in islice(batches(), 0, None, 25)]
    for step in 5, 6, 11:  # A window of 56,000 rows is given in two halves.
        iterator, resumed = batches(), batches()
        given = list(islice(iterator, step))
        resumed.load_state_dict(iterator.state_dict())
        assert np.array_equal([batch["x"] for batch in [*given, *resumed]], expected)
    assert np.array_equal(kept, expected[::25]) and kept[0].flags.writeable


def test_a_shuffle_that_stacks_resumes_and_gives_batches_of_their_own(numbers):
    rows = fl.read_parquet(numbers, cycle_length=2).select(x=["n", "small"], y=["n", "small"])
    batches = rows.shuffle(50).batch(1000)
    assert len(check_resume(lambda: rows.shuffle(50).batch(8).take(3))) == 3
    batch = next(iter(batches))
    batch["x"] += 1
    assert (batch["x"] - 1 == batch["y"]).all() and (
        batch["y"][:, 0] % 100 == batch["y"][:, 1]
    ).all()
    steps = np.concatenate([batch["x"] for batch in fl.Loader(batches, remainder="keep")])
    assert sorted(steps.tolist()) == [[n, n % 100] for n in range(2601)]


def test_the_dtype_of_a_json_field_asks_for_json(tmp_path):
    pq.write_table(pa.table({"m": ['{"a": 1}']}), path := tmp_path / "a.parquet")
    dtype = fl.read_parquet(path, dtype="json").element_spec["m"].dtype
    assert list(fl.read_parquet(path, dtype={"m": dtype})) == [{"m": {"a": 1}}]


@pytest.mark.parametrize("empty", ["a", "c"])
def test_an_empty_dataset_can_be_read_alone_and_among_others(tmp_path, empty):
    rows = fl.range(3).map_batches(lambda n: {"n": n})
    nothing = rows.filter(lambda row: False).write_parquet(tmp_path / empty)
    rows.write_parquet(tmp_path / "b")
    assert list(fl.read_parquet(nothing)) == []
    assert [row["n"] for row in fl.read_parquet(tmp_path)] == [0, 1, 2]
    assert fl.read_parquet(tmp_path).count() == 3
