"""Reading the raw records of TFRecord files."""

from typing import Any

from feedline import _native
from feedline._native import Damage
from feedline.data.columns import Strings
from feedline.data.structure import Nest
from feedline.formats.base import Chunk, Faults
from feedline.formats.scanned import Frames, Scanned
from feedline.storage.signatures import TFRECORD

_REMEDY = "restore the file, or pass on_error='skip' to read the undamaged records"
_DAMAGE = {
    Damage.TRUNCATED: "the file ends inside a record",
    Damage.LENGTH_CRC: "the header's checksum is wrong, so this is damaged or not a TFRecord file",
    Damage.PAYLOAD_CRC: "the record's checksum is wrong",
}


class Records(Scanned):
    name = "records"
    header_size = 12
    limit = "max_record_bytes"
    holds = TFRECORD

    def __init__(self) -> None:
        super().__init__(encoding=None)

    def framing(self) -> str:
        return "tfrecord"

    def scan(self, data: memoryview, scan: _native.Scan, details: Any) -> Frames:
        return _native.scan_records(data, scan)

    def explain(self, damage: Damage) -> str:
        return f"{_DAMAGE[damage]}; {_REMEDY}"

    def decode(self, chunk: Chunk) -> tuple[Nest, Faults]:
        return Strings.from_buffers(_native.pack(*chunk.spans), text=False), {}
