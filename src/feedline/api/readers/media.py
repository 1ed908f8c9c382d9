"""Reading whole files, folders of images, tar shards and arrays."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.api.dataset import Dataset
from feedline.api.migration import explains_arguments
from feedline.api.readers.common import OnError, file_dataset, options_in, reader
from feedline.api.readers.csv import read_csv
from feedline.api.readers.json import read_jsonl
from feedline.errors import name_list, whole
from feedline.plan.node import Node, plan_of
from feedline.storage.listing import Files, Listing, Path
from feedline.storage.splits import ALL
from feedline.storage.store import File, StorageOptions

if TYPE_CHECKING:
    from feedline.sources.class_folders import Layout


@explains_arguments
def read_files(
    files: Files,
    *,
    root: Path | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """`{"path": str, "bytes": bytes}` for each file, in sorted order.

    A shuffle moves only the names, and each file is read when its turn comes. The arguments are
    those of the other readers, but `root` defaults to the folder that `files` names.
    """
    from feedline.sources.loose_files import FileNames

    listing = Listing(files, storage_options, root, split=split, by_number=True)
    return Dataset(FileNames(listing).fetched())


@explains_arguments
def read_image_folder(
    root: Path,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    *,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """`{"image": bytes, "label": int}` for each image in a folder with a subfolder for each class.

    A `metadata.csv` or `metadata.jsonl` beside the images gives its columns too. Its `file_name`
    says which image a row describes, and its `label` comes before the subfolders'.

    Rows come class by class, so `shuffle()` them all; that moves only their names.

    Args:
        root: The folder, or its URL.
        classes: The classes to read. A label is a place in this list, or a value of this dict.
            Default: those of `image_classes`.
        split: One of the folder's splits, such as "train", or "all" for all of them.
        storage_options: Passed to fsspec for a URL.
    """
    from feedline.sources.image_folder import image_folder

    layout = image_layout(root, split, storage_options)
    return Dataset(image_folder(layout, None if classes is None else _classes(classes)).fetched())


def image_classes(
    root: Path, *, split: str | None = None, storage_options: StorageOptions = None
) -> list[str]:
    """The names that `read_image_folder` numbers: label `i` stands for name `i`.

    They are the sorted subfolders, or the sorted text labels of a metadata file. A split has those
    of the training split beside it, so that a class which it lacks renumbers nothing.
    """
    layout = image_layout(root, split or ALL, storage_options)
    if split is None and layout.training_split:
        layout = image_layout(root, layout.training_split, storage_options)
    return layout.classes()


def image_layout(root: Path, split: str | None, storage_options: StorageOptions = None) -> "Layout":
    from feedline.sources.class_folders import Layout
    from feedline.sources.loose_files import IMAGES

    def read_table(file: File) -> Node:
        read = read_csv if file.path.endswith(".csv") else read_jsonl
        return plan_of(read(file.anchor, partitions=False, storage_options=storage_options))

    return Layout(Listing([root], storage_options, extensions=IMAGES, split=split), read_table)


def _classes(given: Sequence[str] | Mapping[str, int]) -> list[str] | dict[str, int]:
    if isinstance(given, set | frozenset):
        raise TypeError("classes is a set, whose order changes between runs; pass sorted(classes)")
    if not isinstance(given, Mapping):
        names = list(map(str, name_list(given)))
        if len(set(names)) < len(names):
            raise ValueError("classes must name each subfolder only once")
        return names
    if not all(isinstance(label, int | np.integer) for label in given.values()):
        raise TypeError(
            "classes must map names to integers, as label2id does; turn id2label round with "
            "{name: int(label) for label, name in id2label.items()}"
        )
    return {str(name): int(label) for name, label in given.items()}


@reader
def read_webdataset(
    files: Files,
    *,
    columns: Sequence[str] | None = None,
    dtype: Any | Mapping[str, Any] = None,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """A dict for each sample of plain or compressed tar shards.

    A sample is the neighbouring files whose names agree up to the first dot. That part is its
    `__key__`, and each file's extension is a field. `.cls` gives an integer, `.txt` a `str`,
    `.json` what `json.loads` gives, and any other file its bytes.

    Args:
        files: A path, folder, glob, URL or shard prefix, or a list of these.
        columns: The extensions to read. "jpg;png" takes either, as the field "jpg". By default
            every sample must have the extensions of the first ones.
        dtype: `bytes`, `str`, `int` or "json", for all fields or by field.
    """
    from feedline.formats.webdataset import WebDataset

    names = None if columns is None else name_list(columns)
    return file_dataset(
        files, options_in(locals()), WebDataset, extensions=("tar",), columns=names, dtype=dtype
    )


def read_npy(
    files: Files,
    *,
    root: Path | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows, along the first axis, of arrays that `np.save` wrote. Structured rows are dicts.

    Files are memory-mapped, and a shuffle moves only row numbers. The arguments are those of
    `read_files`.
    """
    from feedline.sources.npy import npy_rows

    listing = Listing(
        files, storage_options, root, extensions=("npy",), split=split, by_number=True
    )
    return Dataset(npy_rows(listing))


@reader
def read_fixed_length(
    files: Files,
    record_bytes: int,
    header_bytes: int = 0,
    *,
    dtype: Any = None,
    split: str | None = None,
    cycle_length: int = 1,
    block_length: int = 1,
    shuffle_files: bool = False,
    seed: int = 0,
    on_error: OnError = "raise",
    root: Path | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The records of `record_bytes` each that follow each file's header.

    A record is `bytes`, or with a `dtype` such as "uint8" or ">f4", an array of such numbers.
    """
    from feedline.formats.fixed_length import FixedLength

    size, header = whole("record_bytes", record_bytes, 1), whole("header_bytes", header_bytes, 0)
    kind = None if dtype in (None, bytes) else np.dtype(dtype)
    if kind is not None and (kind.kind not in "iuf" or size % kind.itemsize):
        raise ValueError(f"dtype must be a number type that fills {size} bytes, not {dtype!r}")
    return file_dataset(
        files,
        options_in(locals()),
        lambda *_, **__: FixedLength(size, header, kind),
        record_bytes=size,
        header_bytes=header,
        dtype=None if kind is None else kind.str,
    )
