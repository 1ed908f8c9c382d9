"""The public sources that read files. A format that needs more of PyArrow is imported on use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from feedline.core.errors import one_of, whole
from feedline.core.plan import EpochCounter
from feedline.dataset import Dataset
from feedline.formats.files import Files, find_files
from feedline.formats.lines import Lines
from feedline.formats.scanning import Format
from feedline.formats.source import ListFiles, ReadFiles
from feedline.formats.store import File, StorageOptions
from feedline.formats.tfrecord.features import Feature
from feedline.formats.tfrecord.parsing import Examples
from feedline.formats.tfrecord.records import Records


class ReadOptions(TypedDict, total=False):
    """The keyword arguments that every `read_*` function takes.

    Their `files` is a path, folder, glob, URL, shard prefix or `name@20`, or a list of these. Each
    entry's matches are sorted, and matching nothing is an error. Gzip is recognised by content.

    Attributes:
        cycle_length: How many files to take rows from in turn. Default: 1.
        block_length: How many rows each gives in its turn. Default: 1.
        shuffle_files: Whether each epoch takes the files in another order. Default: false.
        seed: Chooses that order. Default: 0.
        on_error: "raise" (the default), or "skip" to warn of bad rows and go on.
        storage_options: Passed to fsspec for URLs.
    """

    cycle_length: int
    block_length: int
    shuffle_files: bool
    seed: int
    on_error: Literal["raise", "skip"]
    storage_options: StorageOptions


def read_files(
    files: Files, make_format: Callable[[tuple[File, ...]], Format], given: ReadOptions
) -> Dataset:
    if unknown := set(given) - set(ReadOptions.__annotations__):
        raise TypeError(f"the reader got an unexpected keyword argument {unknown.pop()!r}")
    on_error, shuffled = given.get("on_error", "raise"), bool(given.get("shuffle_files"))
    one_of("on_error", on_error, "raise", "skip")
    found = find_files(files, given.get("storage_options"))
    return Dataset(
        ReadFiles(
            found,
            shuffled,
            whole("seed", given.get("seed", 0)),
            EpochCounter() if shuffled else None,
            make_format(found),
            whole("cycle_length", given.get("cycle_length", 1), 1),
            whole("block_length", given.get("block_length", 1), 1),
            on_error,
        )
    )


def list_files(
    pattern: Files,
    shuffle: bool = False,
    seed: int | None = 0,
    *,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The paths that match, sorted. With `shuffle`, each epoch has them in another order."""
    files, counter = find_files(pattern, storage_options), EpochCounter() if shuffle else None
    return Dataset(ListFiles(files, bool(shuffle), whole("seed", seed or 0), counter))


def read_text(files: Files, *, encoding: str = "utf-8", **options: Unpack[ReadOptions]) -> Dataset:
    """Each line as a `str`, empty ones too, without its line end or a byte-order mark."""
    return read_files(files, lambda _: Lines(encoding), options)


def read_csv(
    files: Files,
    *,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    dtype: Any = None,
    defaults: Any = None,
    na_values: Any = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Dict rows from CSV or TSV files. Later files are matched to the first by column name.

    Args:
        files: See `ReadOptions`.
        header: Whether the first row names the columns. By default it does, unless `names` is
            given, and a first row that looks otherwise is an error.
        names: The columns' names. Without these or a header they are `c0`, `c1`, ….
        columns: The names or positions to read; by default all.
        dtype: One type, or a dict by column. The rest are inferred from the first 10,000 rows or
            1 MiB as int64, float64, bool or text.
        defaults: The value of missing cells: a dict by column, or one for all columns it fits.
        na_values: More spellings of a missing cell, for all columns or as a dict by column.
        delimiter: By default whichever of comma, semicolon, tab and bar fits the first rows.
        decimal: The decimal mark. By default a point, or a comma where a file with semicolons
            plainly has one.
        thousands: The mark that groups digits, if numbers have one.
        encoding: Any that Python knows.
        skip_rows: Lines to pass over at the top of each file, such as a title.
    """
    from feedline.formats.csv.reading import Csv, Shape

    shape = Shape(header, None if names is None else tuple(names), delimiter, skip_rows)
    cells = dtype, defaults, na_values, decimal, thousands
    return read_files(files, lambda found: Csv(found, shape, encoding, columns, *cells), options)


def read_conll(
    files: Files,
    columns: Sequence[str | None] = ("tokens", "tags"),
    *,
    encoding: str = "utf-8",
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Sentences from files with a token on each line and a blank line after each sentence.

    Each element is a dict with an array of text for each of `columns`; None leaves a column out.
    """
    from feedline.formats.conll import Conll

    return read_files(files, lambda _: Conll(columns, encoding), options)


def read_records(files: Files, **options: Unpack[ReadOptions]) -> Dataset:
    """The raw payloads of TFRecord files (plain, gzip or zlib), with both checksums checked."""
    return read_files(files, lambda _: Records(), options)


def read_tfrecord(
    files: Files,
    features: Mapping[str, Feature] | None = None,
    *,
    defaults: Any = None,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Dict rows from TFRecord files of Examples or SequenceExamples.

    Args:
        files: See `ReadOptions`.
        features: An `fl.FixedLen` or `fl.VarLen` for each feature to read. By default all are
            read, as the first 10,000 records or 1 MiB show them: with a fixed shape if the length
            never varies there, and strings as `bytes`.
        defaults: As for `read_csv`.
    """
    recover = options.get("on_error") == "skip"
    return read_files(files, lambda found: Examples(found, features, defaults, recover), options)


def read_jsonl(
    files: Files,
    *,
    columns: Sequence[str] | None = None,
    dtype: Mapping[str, Any] | None = None,
    defaults: Any = None,
    encoding: str = "utf-8",
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Dict rows from files with a JSON object on each line. An absent key or a null is missing.

    The arguments are those of `read_csv`; `dtype` is a dict by key, and gives a list's item type.
    """
    from feedline.formats.jsonl import JsonLines

    return read_files(
        files, lambda found: JsonLines(found, encoding, columns, dtype, defaults), options
    )


def read_parquet(
    files: Files,
    *,
    columns: Sequence[str] | None = None,
    defaults: Any = None,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Dict rows from Parquet files. The arguments are those of `read_csv`."""
    from feedline.formats.parquet import Parquet

    recover = options.get("on_error") == "skip"
    return read_files(files, lambda found: Parquet(found, columns, defaults, recover), options)
