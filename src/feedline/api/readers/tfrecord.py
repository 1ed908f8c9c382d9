"""Reading TFRecord files."""

from collections.abc import Mapping
from typing import Any, Unpack

from feedline.api.dataset import Dataset
from feedline.api.readers.common import ReadOptions, file_dataset
from feedline.formats.tfrecord.examples import Examples
from feedline.formats.tfrecord.features import Feature
from feedline.formats.tfrecord.records import Records
from feedline.storage.listing import Files
from feedline.storage.names import TFRECORD


def read_records(files: Files, **options: Unpack[ReadOptions]) -> Dataset:
    """The raw payloads of TFRecord files, with both checksums checked. They may be zlib streams."""
    return file_dataset(files, options, lambda _: Records(), extensions=TFRECORD)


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
        defaults: The value of an absent `FixedLen` feature: a dict by name, or one value for all
            the features that it suits.
    """
    recover = options.get("on_error") == "skip"
    return file_dataset(
        files,
        options,
        Examples,
        extensions=TFRECORD,
        features=features,
        defaults=defaults,
        recover=recover,
    )
