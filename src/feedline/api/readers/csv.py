"""Reading CSV and TSV files."""

from collections.abc import Sequence
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.readers.common import OnError, Where, file_dataset, options_in, reader
from feedline.storage.listing import Files, Path
from feedline.storage.names import CSV
from feedline.storage.store import StorageOptions


@reader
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
    quote: str | None = "auto",
    escape: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    skip_footer: int | None = None,
    partitions: bool | None = None,
    where: Where | None = None,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Dict rows from CSV or TSV files. Later files are matched to the first by column name.

    Args:
        files: A path, folder, glob, URL or shard prefix, or a list of these.
        header: Whether the first row names the columns. By default it does, unless `names` is
            given, and a first row that looks otherwise is an error.
        names: The columns' names. Without these or a header they are `c0`, `c1`, ….
        columns: The names or positions to read; by default all.
        dtype: One type, or a dict by column. The rest are inferred from the first 10,000 rows or
            1 MiB as int64, float64, bool or text. ISO 8601 dates and times are read on request,
            as `"datetime64[D]"` or `"datetime64[us]"`.
        defaults: The value of missing cells: a dict by column, a list with an entry for each
            column that is read, or one value for all columns that it fits. A column that the dict
            names may be absent from some files, even the first. Unlike TensorFlow's
            `record_defaults`, a list does not set the types. Its entry `[]` means no default.
        na_values: More spellings of a missing cell, for all columns or as a dict by column.
        delimiter: One or more characters. By default the one in a first line such as `sep=;`, or
            whichever of comma, semicolon, tab and bar fits the first rows.
        quote: The character around cells that hold a delimiter or line end. None makes quotes
            plain text, as they are in many TSV files. `"auto"` is `'"'`, except that a quoted cell
            is an error if it joins lines that each look like a row.
        escape: A character, usually a backslash, that makes a following quote, delimiter, line
            end or escape plain. Before any other character it is kept, as in a Windows path.
        decimal: The decimal mark. By default a point, or a comma where the file plainly has one.
        thousands: The mark that groups digits. By default the one that a column plainly has.
        encoding: Any that Python knows.
        skip_rows: Lines to pass over at the top of each file. A plain title needs none.
        skip_footer: Rows to leave out at the end of each file, such as totals or notes. By
            default none, and a last row of totals is an error; 0 reads it as data.
        partitions: Whether to append a column for each `key=value` folder in the files' paths.
        where: Chooses the files to read by those columns, as in `read_parquet`.
    """
    from feedline.formats.csv.layout import TableOptions
    from feedline.formats.csv.reader import Csv

    given_names = None if names is None else tuple(names)
    mark = '"' if quote == "auto" else quote
    return file_dataset(
        files,
        options_in(locals()),
        Csv,
        extensions=CSV,
        table=TableOptions(header, given_names, delimiter, skip_rows, mark, escape, skip_footer),
        doubt_quotes=quote == "auto",
        encoding=encoding,
        columns=columns,
        dtype=dtype,
        defaults=defaults,
        na_values=na_values,
        decimal=decimal,
        thousands=thousands,
        partitions=partitions,
        where=where,
    )
