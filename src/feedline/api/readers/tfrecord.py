"""Reading TFRecord files."""

from collections.abc import Mapping
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.readers.common import OnError, file_dataset, options_in, reader
from feedline.formats.tfrecord.examples import Examples
from feedline.formats.tfrecord.features import Feature
from feedline.formats.tfrecord.records import Records
from feedline.storage.listing import Files, Path
from feedline.storage.names import TFRECORD
from feedline.storage.store import StorageOptions


@reader
def read_records(
    files: Files,
    *,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The raw payloads of TFRecord files, with both checksums checked. They may be zlib streams."""
    return file_dataset(files, options_in(locals()), lambda _: Records(), extensions=TFRECORD)


@reader
def read_tfrecord(
    files: Files,
    features: Mapping[str, Feature] | None = None,
    *,
    defaults: Any = None,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Dict rows from TFRecord files of Examples or SequenceExamples.

    Args:
        files: A path, folder, glob, URL or shard prefix, or a list of these.
        features: An `fl.FixedLen` or `fl.VarLen` for each feature to read. By default all are
            read, as the first 10,000 records or 1 MiB show them: with a fixed shape if the length
            never varies there, and strings as `bytes`.
        defaults: The value of an absent `FixedLen` feature: a dict by name, or one value for all
            the features that it suits.
    """
    return file_dataset(
        files,
        options_in(locals()),
        Examples,
        extensions=TFRECORD,
        features=features,
        defaults=defaults,
        recover=on_error == "skip",
    )
