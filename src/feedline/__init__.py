"""Feedline turns files into training batches for any framework."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from feedline.api.constructors import choose_from_datasets, counter, from_tensors
from feedline.api.dataset import Dataset
from feedline.api.migration import no_such_name as _no_such_name
from feedline.api.mixtures import sample_from_datasets
from feedline.api.readers.arrow import read_arrow
from feedline.api.readers.common import list_files
from feedline.api.readers.csv import read_csv
from feedline.api.readers.json import read_jsonl
from feedline.api.readers.media import (
    image_classes,
    read_files,
    read_fixed_length,
    read_image_folder,
    read_npy,
    read_webdataset,
)
from feedline.api.readers.parquet import read_parquet
from feedline.api.readers.text import read_conll, read_text
from feedline.api.readers.tfrecord import read_records, read_tfrecord
from feedline.api.sources import (
    from_arrow,
    from_generator,
    from_indexable,
    from_source,
    from_tensor_slices,
    range,
    zip,
)
from feedline.config import options
from feedline.data.ragged import Ragged
from feedline.engine.iterator import DatasetIterator
from feedline.errors import DataError, FeedlineWarning
from feedline.formats.csv.decode_csv import decode_csv
from feedline.formats.tfrecord.examples import parse_example
from feedline.formats.tfrecord.features import FixedLen, VarLen
from feedline.formats.tfrecord.tensors import decode_raw, parse_tensor, serialize_tensor
from feedline.ops.call import AUTOTUNE
from feedline.sources.custom import Source
from feedline.writing.record_writer import TFRecordWriter
from feedline.writing.tfrecord import serialize_example

# Imported on first use, which keeps `import feedline` quick.
_LATER = {
    "Estimator": "training.estimator",
    "Loader": "sharing.loader",
    "RowRandom": "row_random",
    "TableEncoder": "features.table_encoder",
    "Statistics": "features.statistics",
    "Variable": "training.variable",
    "Vocabulary": "features.vocabulary",
    "image_grid": "media.grid",
    "read_tokens": "api.readers.tokens",
    "from_ray": "integrations.ray",
}

if TYPE_CHECKING:
    from feedline import strings, testing
    from feedline.api.readers.tokens import read_tokens
    from feedline.features.statistics import Statistics
    from feedline.features.table_encoder import TableEncoder
    from feedline.features.vocabulary import Vocabulary
    from feedline.integrations.ray import from_ray
    from feedline.media.grid import image_grid
    from feedline.row_random import RowRandom
    from feedline.sharing.loader import Loader
    from feedline.training.estimator import Estimator
    from feedline.training.variable import Variable
else:

    def __getattr__(name: str) -> object:
        if name in ("strings", "testing"):
            return import_module(f"feedline.{name}")
        if name not in _LATER:
            raise _no_such_name(name)
        globals()[name] = getattr(import_module(f"feedline.{_LATER[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


for _package in {"lightning.pytorch", "pytorch_lightning"} & sys.modules.keys():
    import_module("feedline.integrations.lightning").add_to_earlier_trainers(_package)

__version__ = "0.2.0"

__all__ = [
    "AUTOTUNE",
    "DataError",
    "Dataset",
    "DatasetIterator",
    "Estimator",
    "FeedlineWarning",
    "FixedLen",
    "Loader",
    "Ragged",
    "RowRandom",
    "Source",
    "Statistics",
    "TFRecordWriter",
    "TableEncoder",
    "VarLen",
    "Variable",
    "Vocabulary",
    "choose_from_datasets",
    "counter",
    "decode_csv",
    "decode_raw",
    "from_arrow",
    "from_generator",
    "from_indexable",
    "from_ray",
    "from_source",
    "from_tensor_slices",
    "from_tensors",
    "image_classes",
    "image_grid",
    "list_files",
    "options",
    "parse_example",
    "parse_tensor",
    "range",
    "read_arrow",
    "read_conll",
    "read_csv",
    "read_files",
    "read_fixed_length",
    "read_image_folder",
    "read_jsonl",
    "read_npy",
    "read_parquet",
    "read_records",
    "read_text",
    "read_tfrecord",
    "read_tokens",
    "read_webdataset",
    "sample_from_datasets",
    "serialize_example",
    "serialize_tensor",
    "strings",
    "testing",
    "zip",
]
