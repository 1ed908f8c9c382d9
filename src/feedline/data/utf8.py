"""Finding and showing bytes that are not UTF-8."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

NOT_UTF8 = "the text is not UTF-8; pass the file's encoding=, such as 'cp1252', 'gbk' or 'utf-16'"


def is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw


def invalid_utf8(strings: pa.Array) -> list[int]:
    """The positions in an Arrow string array that do not hold UTF-8."""
    _, offsets, data = strings.buffers()
    if data is not None and len(strings) > 1000 and strings.type == pa.large_string():
        bounds = np.frombuffer(offsets, np.int64)[strings.offset :]
        if np.frombuffer(data, np.uint8)[bounds[0] : bounds[len(strings)]].max(initial=0) < 0x80:
            return []  # ASCII, which is far quicker to see in all the strings at once
    with suppress(pa.ArrowInvalid):
        strings.validate(full=True)
        return []
    values = strings.view(pa.large_binary()).to_pylist()
    return [i for i, raw in enumerate(values) if raw and not is_utf8(raw)]


def text_at(strings: pa.Array, index: int) -> str:
    """One cell, fit for a message whatever it holds."""
    return str(strings[index].as_buffer().to_pybytes().decode(errors="replace"))
