"""The page decoder gives what PyArrow gives, or leaves the pages to it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats.parquet import row_groups
from feedline.formats.parquet.footer import Footer
from feedline.formats.parquet.pages import decoded_batches
from feedline.formats.parquet.sizes import Field
from feedline.formats.parquet.types import leaf_types

DTYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


def numbers_of(path):
    footer, fields, first = Footer._parse(path.read_bytes(), "us"), [], 0
    for field in footer.schema:
        leaves = range(first, first := first + len(list(leaf_types(field.type))))
        if pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
            fields.append(Field(field.name, leaves, True))
    return footer, fields


def bits(array):
    """So that NaNs and the two zeros compare by their bits."""
    return array.view(pa.type_for_alias(f"uint{array.type.bit_width}"))


def compare(path, footer, fields, step):
    """Checks each batch that the decoder gives, and says whether it gave all."""
    rows, leaves = 0, [field.leaves.start for field in fields]
    with pa.OSFile(str(path)) as stream:
        for group in np.flatnonzero(np.diff(footer.starts)).tolist():
            truth = None
            for batch in decoded_batches(stream, footer, group, fields, step, step % 2 == 1):
                if truth is None:
                    reader = pq.ParquetFile(path, page_checksum_verification=True).reader
                    truth = reader.iter_batches(step, [group], leaves, use_threads=False)
                expected = next(truth)
                batch.validate(full=True)
                assert batch.schema.equals(expected.schema)
                assert all(bits(a).equals(bits(b)) for a, b in zip(batch, expected)), path
                rows += len(batch)
    return rows == footer.starts[-1]


def random_table(random, rows):
    columns = {}
    for dtype in map(np.dtype, DTYPES):
        distinct = random.choice([1, 2, 5, 300, rows])
        pool = np.frombuffer(random.bytes(distinct * dtype.itemsize), dtype)
        if random.random() < 0.3:
            pool = np.arange(distinct).astype(dtype)  # These compress.
        values = random.choice(pool, rows).repeat(random.choice([1, 1, 20]))[:rows]
        nulls = random.random(rows) < random.choice([0, 0, 0.001, 0.5, 0.99, 1])
        nulls = nulls.repeat(random.choice([1, 50]))[:rows]
        columns[dtype.name] = pa.array(values, mask=nulls)
    required = {name for name, a in columns.items() if not a.null_count and random.random() < 0.5}
    schema = pa.schema(pa.field(name, a.type, name not in required) for name, a in columns.items())
    return pa.table(columns, schema)


def by_pyarrow(table, path, codec, random):
    pq.write_table(
        table,
        path,
        row_group_size=int(random.choice([len(table), len(table) // 3 + 1])),
        compression={"uncompressed": "none"}.get(codec, codec),
        use_dictionary=bool(random.random() < 0.7),
        data_page_version=str(random.choice(["1.0", "2.0"])),
        data_page_size=int(random.choice([200, 5000, 1 << 20])),
        dictionary_pagesize_limit=int(random.choice([500, 1 << 20])),
        write_batch_size=int(random.choice([77, 1024])),
        write_page_checksum=bool(random.random() < 0.5),
    )


def by_polars(table, path, codec, random):
    frame = pytest.importorskip("polars").from_arrow(table)
    frame.write_parquet(path, compression=codec, data_page_size=int(random.choice([999, 1 << 20])))


def by_duckdb(table, path, codec, random):
    with pytest.importorskip("duckdb").connect() as connection:
        connection.from_arrow(table).write_parquet(str(path), compression=codec)


@pytest.mark.parametrize("codec", ["uncompressed", "snappy", "zstd"])
@pytest.mark.parametrize("write", [by_pyarrow, by_polars, by_duckdb])
def test_random_files_give_pyarrows_values(tmp_path, write, codec):
    random, path = np.random.default_rng(list(codec.encode())), tmp_path / "a.parquet"
    for rows in [1, 7, 64, 70_000, *random.integers(2, 5000, 12).tolist()]:
        write(random_table(random, rows), path, codec, random)
        for step in rows, int(random.integers(rows // 20, rows)) + 1:
            assert compare(path, *numbers_of(path), step)


def test_parquet_testing_gives_pyarrows_values(shared_data):
    served = 0
    for path in sorted((shared_data / "parquet/parquet-testing").rglob("*.parquet")):
        try:
            footer, fields = numbers_of(path)
        except (pa.ArrowException, OSError, ValueError):
            continue
        served += sum(compare(path, footer, [f], step) for f in fields for step in (999, 1 << 20))
    assert served > 100


def outcome(path):
    try:
        batches = fl.read_parquet(path).batch(1 << 20)
        return [{name: column.tobytes() for name, column in batch.items()} for batch in batches]
    except fl.DataError as error:
        return str(error)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_damaged_pages_give_no_batch_that_pyarrow_would_not(tmp_path, codec, version):
    random, path = np.random.default_rng(0), tmp_path / "a.parquet"
    values = pa.array(random.integers(0, 11, 300), mask=random.random(300) < 0.2)
    pq.write_table(
        pa.table({"a": values, "b": values, "c": np.arange(300.0) // 20}),
        path,
        compression=codec,
        use_dictionary=["a", "c"],
        data_page_version=version,
        data_page_size=50,
        write_batch_size=100,
    )
    sound, (footer, fields), served = path.read_bytes(), numbers_of(path), set()
    for place in random.integers(4, footer.chunks["compressed"].sum(), 250):
        damaged = bytearray(sound)
        damaged[place] ^= random.choice([1 << random.integers(8), random.integers(1, 256)])
        path.write_bytes(damaged)
        served.add(compare(path, footer, fields, 130))
    assert served == {False, True}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_a_checksum_covers_every_byte_of_its_page(tmp_path, codec, version):
    path, values = tmp_path / "a.parquet", pa.array([1.5, None, 2.5, 1.5] * 20)
    settings = {"compression": codec, "data_page_version": version, "write_statistics": False}
    pq.write_table(pa.table({"a": values}), path, write_page_checksum=True, **settings)
    sound, (footer, fields) = path.read_bytes(), numbers_of(path)
    assert compare(path, footer, fields, 80)
    for place in range(4, 4 + footer.chunks["compressed"].sum()):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        compare(path, footer, fields, 80)  # PyArrow raises if it is asked for a damaged page.


@pytest.mark.parametrize("batches", [0, 1, 2])
def test_pyarrow_goes_on_where_the_decoder_stops(tmp_path, monkeypatch, batches):
    path, values, given = tmp_path / "a.parquet", np.arange(200_000), []
    pq.write_table(pa.table({"a": values}), path)

    def stopping(*arguments):
        for _, batch in zip(range(batches), decoded_batches(*arguments)):
            given.append(len(batch))
            yield batch

    monkeypatch.setattr(row_groups, "decoded_batches", stopping)
    with fl.options(memory_limit=4 << 20):
        assert outcome(path) == [{"a": values.tobytes()}]
    assert len(given) == batches and sum(given) < len(values)


@pytest.mark.parametrize("checksums", [False, True])
def test_damage_gives_the_error_that_pyarrow_alone_gives(tmp_path, monkeypatch, checksums):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": np.arange(200_000)}), path, write_page_checksum=checksums)
    data = bytearray(path.read_bytes())
    data[len(data) * 9 // 10 : len(data) * 9 // 10 + 50_000] = b"\xff" * 50_000
    path.write_bytes(data)
    with fl.options(memory_limit=4 << 20):
        error = outcome(path)
        monkeypatch.setattr(row_groups, "decoded_batches", lambda *_: ())
        assert "damaged" in error and error == outcome(path)
