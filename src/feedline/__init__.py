"""Feedline turns CSV, text and TFRecord files into training batches for any framework."""

from feedline.core.errors import DataError, FeedlineWarning
from feedline.core.iterator import DatasetIterator
from feedline.core.options import options
from feedline.core.ragged import Ragged
from feedline.dataset import Dataset
from feedline.formats.csv.decoding import decode_csv
from feedline.formats.tfrecord.encoding import serialize_example
from feedline.formats.tfrecord.features import FixedLen, VarLen
from feedline.formats.tfrecord.parsing import parse_example
from feedline.formats.tfrecord.records import TFRecordWriter
from feedline.ops.calls import AUTOTUNE
from feedline.readers import (
    list_files,
    read_csv,
    read_jsonl,
    read_parquet,
    read_records,
    read_text,
    read_tfrecord,
)
from feedline.sources import (
    from_arrow,
    from_generator,
    from_tensor_slices,
    range,
    sample_from_datasets,
    zip,
)

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "DataError",
    "Dataset",
    "DatasetIterator",
    "FeedlineWarning",
    "FixedLen",
    "Ragged",
    "TFRecordWriter",
    "VarLen",
    "decode_csv",
    "from_arrow",
    "from_generator",
    "from_tensor_slices",
    "list_files",
    "options",
    "parse_example",
    "range",
    "read_csv",
    "read_jsonl",
    "read_parquet",
    "read_records",
    "read_text",
    "read_tfrecord",
    "sample_from_datasets",
    "serialize_example",
    "zip",
]
