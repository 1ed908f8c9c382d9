"""Our own decoder, for flat columns of numbers in local files.

It reports no damage. At anything that is unsound or unusual it stops, and PyArrow takes over.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import cramjam
import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from feedline import _native
from feedline.data.spare_memory import allocate
from feedline.formats.parquet.footer import ColumnChunk, Footer
from feedline.formats.parquet.sizes import Field


def _from_snappy(compressed: memoryview, size: int) -> pa.Buffer:
    """cramjam is nearly twice as fast as PyArrow on pages that compress."""
    made = pa.allocate_buffer(size)
    return made[: cramjam.snappy.decompress_raw_into(compressed, made)]


# The numbers of codecs, physical types and encodings follow parquet.thrift.
_CODECS = {0: None, 1: _from_snappy, 6: partial(pa.decompress, codec="zstd")}
_ENCODINGS = 1 << 0 | 1 << 2 | 1 << 3 | 1 << 4 | 1 << 8  # plain, dictionaries, and those of levels
# By the id of an Arrow type: its physical type, and the Arrow type that is laid out as that is.
_STORED = {
    **{kind.id: (1, pa.int32()) for kind in (pa.int8(), pa.uint8(), pa.int16(), pa.uint16())},
    **{kind.id: (1, kind) for kind in (pa.int32(), pa.uint32())},
    **{kind.id: (2, kind) for kind in (pa.int64(), pa.uint64())},
    pa.float32().id: (4, pa.float32()),
    pa.float64().id: (5, pa.float64()),
}


def knows_codecs(footer: Footer) -> bool:
    return bool(np.isin(footer.chunks["codec"], list(_CODECS)).all())


def decoded_batches(
    stream: pa.OSFile,
    footer: Footer,
    group: int,
    fields: Sequence[Field],
    rows: int,
    one_buffer: bool = False,
) -> Iterator[pa.RecordBatch]:
    """The first batches of a row group that the decoder can give: all, some or none.

    With `one_buffer`, any column of a batch keeps the memory of all alive.
    """
    if not (fields and all(field.is_number for field in fields)):
        return
    left, size = int(footer.starts[group + 1] - footer.starts[group]), stream.size()
    chunks = footer.chunks[group].take([field.leaves.start for field in fields])
    if (codec := int(chunks["codec"][0])) not in _CODECS:
        return
    described, columns, layouts = [], [], []
    for field, values in zip(fields, chunks.tolist()):
        chunk = ColumnChunk(*values)
        if (place := footer.schema.get_field_index(field.name)) < 0:
            return
        described.append(stored := footer.schema.field(place))
        physical, layout = _STORED.get(stored.type.id, (None, None))
        if layout is None or (chunk.type, chunk.codec, chunk.values) != (physical, codec, left):
            return
        first = chunk.dictionary_page
        start = first if 0 < first < chunk.data_page else chunk.data_page
        if chunk.encodings & ~_ENCODINGS or not 0 < start < start + chunk.compressed <= size:
            return
        columns.append((start, start + chunk.compressed, layout.byte_width, stored.nullable))
        layouts.append(layout)

    schema, decoder = pa.schema(described), _native.PageDecoder(columns, codec, left)
    while count := min(rows, left):
        sizes = [count * layout.byte_width for layout in layouts]
        buffers = _parts_of_one(sizes) if one_buffer else list(map(pa.allocate_buffer, sizes))
        try:
            bitmaps = decoder.read(stream.fileno(), count, buffers, _CODECS[codec], crc32)
        except (cramjam.DecompressionError, pa.ArrowException, OSError):
            return
        if bitmaps is None:
            return
        arrays = []
        for stored, layout, bitmap, buffer in zip(described, layouts, bitmaps, buffers):
            valid = None if bitmap is None else pa.py_buffer(bitmap)
            array = pa.Array.from_buffers(layout, count, [valid, buffer])
            arrays.append(
                array if layout.id == stored.type.id else array.cast(stored.type, safe=False)
            )
        left -= count
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _parts_of_one(sizes: Sequence[int]) -> list[pa.Buffer]:
    """Each part begins at a multiple of 8 bytes."""
    *starts, end = accumulate((size + size % 8 for size in sizes), initial=0)
    return list(map(allocate(end).slice, starts, sizes))
