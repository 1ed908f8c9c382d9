"""What a file's first bytes say that it is."""

import re

from feedline import _native
from feedline.errors import DataError

HEAD = 512  # the bytes that it takes to tell
TAR, TFRECORD, PARQUET = "a tar archive", "a TFRecord file", "a Parquet file"
ARROW = "an Arrow file"

_COMPRESSION = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<zip>PK\x03\x04|PK\x05\x06)"
)
_UNPACK, _IMAGES = "unpack it first", "read it with fl.read_image_folder or fl.read_files"
_CONVERT = "convert it to Parquet or CSV first"
# Each kind's first bytes, and what to do with it. No line of ordinary text starts like these.
_KINDS = {
    "a Git LFS pointer, not the data itself": (
        rb"version https://git-lfs\.github\.com/spec/v1\r?\noid ",
        "run `git lfs pull`, or download the file itself",
    ),
    TAR: (rb".{257}ustar(?:\0|  \0)", "unpack it, or read it with fl.read_webdataset"),
    "a 7z archive": (rb"7z\xbc\xaf\x27\x1c", _UNPACK),
    "a RAR archive": (rb"Rar!\x1a\x07", _UNPACK),
    "compressed with LZ4": (rb"\x04\x22\x4d\x18", _UNPACK),
    "compressed with Snappy": (rb"\xff\x06\0\0sNaPpY", _UNPACK),
    "compressed with Unix compress": (rb"\x1f\x9d[\x89-\x90]", _UNPACK),
    "a JPEG image": (rb"\xff\xd8\xff[\xc0-\xfe]", _IMAGES),
    "a PNG image": (rb"\x89PNG\r\n\x1a\n", _IMAGES),
    "a GIF image": (rb"GIF8[79]a.{0,6}[\0-\x08]", _IMAGES),
    "a WebP image": (rb"RIFF....WEBPVP8", _IMAGES),
    "a TIFF image": (rb"II\*\0|MM\0\*", _IMAGES),
    "a BMP image": (rb"BM....\0\0\0\0", _IMAGES),
    "an audio file": (
        rb"RIFF....WAVE|fLaC[\0\x80]|OggS\0|ID3[\2-\4]\0",
        "read it with fl.read_files",
    ),
    "a PDF document": (rb"%PDF-\d\.\d[\r\n]", "read it with fl.read_files"),
    PARQUET: (rb"PAR1\x15", "read it with fl.read_parquet"),
    "a NumPy array": (rb"\x93NUMPY", "read it with fl.read_npy"),
    ARROW: (rb"ARROW1\0\0|\xff{4}...\0[\x04-\x20]\0\0\0", "read it with fl.read_arrow"),
    "an HDF5 file": (rb"\x89HDF\r\n\x1a\n", "open it with h5py, and use fl.from_indexable"),
    "an Avro file": (rb"Obj\x01", _CONVERT),
    "an SQLite database": (rb"SQLite format 3\0", "read it through a fl.Source of your own"),
    "an Excel or Word file": (rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "save it as CSV or text"),
}
_KIND = re.compile(b"|".join(b"(%s)" % start for start, _ in _KINDS.values()), re.DOTALL)


class WrongKind(DataError):
    """A whole file is not what its reader reads."""


def compression_in(head: bytes, records: bool) -> str | None:
    """Only TFRecord files, which `records` says that this should be, may be zlib streams."""
    if records and _native.starts_with_record(head):
        return None
    if match := _COMPRESSION.match(head):
        return match.lastgroup
    # A plain file whose first header is damaged still has the zeros of a 64-bit length.
    zlib = len(head) > 5 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if records and zlib and (any(head[4:8]) or len(head) < 12) else None


def kind_in(head: bytes) -> tuple[str, str] | None:
    """What a file is, and how to read it; None for text and for what is not known here."""
    if _native.starts_with_record(head):
        return TFRECORD, "read it with fl.read_tfrecord"
    if match := _KIND.match(head):
        kind = list(_KINDS)[(match.lastindex or 1) - 1]
        return kind, _KINDS[kind][1]
    if compression := compression_in(head, records=False):
        return f"compressed with {compression}", _UNPACK
    return None


def check_kind(path: str, head: bytes, expected: str, compression: str | None = None) -> None:
    """Raises if the first bytes, after any `compression`, are of a kind other than `expected`."""
    if (found := kind_in(head)) and found[0] != expected:
        subject = f"what this {compression} file holds" if compression else "this"
        raise WrongKind(f"{subject} is {found[0]}; {found[1]}", path)
