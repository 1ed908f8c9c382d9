"""`decode_csv`: tf.io.decode_csv for lines that a program already holds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import _native
from feedline.data.columns import Strings, resolve_dtype
from feedline.data.values import to_column
from feedline.errors import DataError, excerpt


class _Field(NamedTuple):
    dtype: np.dtype[Any]
    default: Any  # None if the field is required


def decode_csv(
    lines: Any,
    record_defaults: Sequence[Any],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
) -> list[Any]:
    """Parses one CSV line, or an array of them, as `tf.io.decode_csv` does. `read_csv` is faster.

    Unlike TensorFlow, it refuses hexadecimal floats and numbers that overflow, and it keeps a quote
    inside an unquoted field.

    Args:
        lines: A string, or a list or array of strings.
        record_defaults: For each column, the value of an empty field, which also sets the type:
            `0.0` or `[0.0]` is float32, `0` int32 and `""` text. An empty array or a dtype makes
            the field required.
        field_delim: The character between fields.
        use_quote_delim: If false, quotes are ordinary characters.
        na_value: Another spelling of an empty field.
        select_cols: The positions of the columns to read, in rising order.

    Returns:
        A list with each column's value, or its array for many lines.
    """
    if select_cols is None and not na_value and (use_quote_delim or _has_no_quote(lines)):
        plain = _native.decode_plain_line(lines, list(record_defaults), field_delim)
        if plain is not None:
            return plain
    fields, single = list(map(_field, record_defaults)), isinstance(lines, str | bytes)
    dialect = field_delim, False, '"' if use_quote_delim else None, None
    column = to_column([lines] if single else lines)
    if not isinstance(column, Strings):
        if len(column):
            raise TypeError(f"decode_csv takes strings, not {excerpt(lines)}")
        column = Strings.from_objects([])
    columns = _decode(column, fields, dialect, na_value, select_cols)
    return [values[0] for values in columns] if single else columns


def _decode(
    lines: Strings,
    fields: Sequence[_Field],
    dialect: Any,
    na_value: str,
    chosen: Sequence[int] | None,
) -> list[Any]:
    # These import Arrow's compute module, which is slow.
    from feedline.formats.csv.cells import CellType
    from feedline.formats.csv.kernel import Decoder, column_of

    positions = np.array(range(len(fields)) if chosen is None else chosen, np.int64)
    if len(positions) != len(fields) or (np.diff(positions, prepend=-1) <= 0).any():
        raise ValueError("select_cols must rise, and have one entry for each of record_defaults")
    missing = (na_value,) if na_value else ()
    types = [CellType(field.dtype, na_values=missing, markers=()) for field in fields]
    decoder = Decoder(
        [
            column_of(t if f.default is None else t.with_default(f.default))
            for t, f in zip(types, fields)
        ]
    )
    (data, offsets), rows, width = lines.buffers(), lines.size, int(positions[-1]) + 1
    columns, uneven, bad, *_ = decoder.decode(
        (data, offsets[:-1], offsets[1:]), dialect, width, positions
    )
    for number, values in enumerate(columns):
        if values.valid is not None and not values.valid.all():
            row = int(values.valid.argmin())
            if row not in bad or number < bad[row][0]:
                bad[row] = number, "is empty and has no default"
    faults = {row: f"field {positions[number]} {why}" for row, (number, why) in bad.items()}
    uneven |= dict.fromkeys(np.flatnonzero(np.diff(offsets) == 0)[:1].tolist(), 0)
    for row, count in uneven.items():
        if count < 0:
            faults[row] = "a quote is misplaced"
        elif count < width or chosen is None:
            faults[row] = f"expected {width} fields and found {count}"
    if faults:
        line = lines.reshape(rows, ()).slice(min(faults), min(faults) + 1).stacked()[0]
        raise DataError(
            f"{faults[min(faults)]}, in {excerpt(line)}; check record_defaults and skip any header"
        )
    return [values.reshape(len(lines), lines.shape).stacked() for values in columns]


def _has_no_quote(line: Any) -> bool:
    return isinstance(line, str) and '"' not in line


def _field(given: Any) -> _Field:
    if type(given) is list and len(given) <= 1:
        given = given[0] if given else np.float32
    if isinstance(given, np.ndarray):
        given = given.ravel()[0] if given.size else given.dtype
    if isinstance(given, type | np.dtype):
        return _Field(resolve_dtype(given), None)
    dtype = resolve_dtype({float: np.float32, int: np.int32}.get(type(given), type(given)))
    return _Field(dtype, given if dtype.kind in "TO" else dtype.type(given))
