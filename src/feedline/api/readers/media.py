"""Reading whole files, folders of images, tar shards and arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from feedline.api.dataset import Dataset
from feedline.api.migration import explains_arguments
from feedline.api.readers.common import ReadOptions, file_dataset
from feedline.errors import name_list, whole
from feedline.storage.listing import Files, Listing, Path
from feedline.storage.store import StorageOptions


@explains_arguments
def read_files(
    files: Files, *, root: Path | None = None, storage_options: StorageOptions = None
) -> Dataset:
    """`{"path": str, "bytes": bytes}` for each file, in sorted order.

    A shuffle moves only the names, and each file is read when its turn comes. The arguments are
    those of the other readers, but `root` defaults to the folder that `files` names.
    """
    from feedline.sources.loose_files import FileNames

    return Dataset(FileNames(Listing(files, storage_options, root)).fetched())


@explains_arguments
def read_image_folder(
    root: Path, classes: Sequence[str] | None = None, *, storage_options: StorageOptions = None
) -> Dataset:
    """`{"image": bytes, "label": int}` for each image in a folder with a subfolder for each class.

    Rows come class by class, so `shuffle()` them all; that moves only their names.

    Args:
        root: The folder, or its URL.
        classes: The subfolders to read. A label is a place in this list. Default: all, sorted.
        storage_options: Passed to fsspec for a URL.
    """
    from feedline.sources.loose_files import IMAGES, image_folder

    names = None if classes is None else list(map(str, name_list(classes)))
    if names and len(set(names)) < len(names):
        raise ValueError("classes must name each subfolder only once")
    listing = Listing([root], storage_options, extensions=IMAGES)
    return Dataset(image_folder(listing, names).fetched())


def read_webdataset(
    files: Files,
    *,
    columns: Sequence[str] | None = None,
    dtype: Any | Mapping[str, Any] = None,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """A dict for each sample of plain or compressed tar shards.

    A sample is the neighbouring files whose names agree up to the first dot. That part is its
    `__key__`, and each file's extension is a field. `.cls` gives an integer, `.txt` a `str`,
    `.json` what `json.loads` gives, and any other file its bytes.

    Args:
        files: See `ReadOptions`.
        columns: The extensions to read. "jpg;png" takes either, as the field "jpg". By default
            every sample must have the extensions of the first ones.
        dtype: `bytes`, `str`, `int` or "json", for all fields or by field.
        options: See `ReadOptions`.
    """
    from feedline.formats.webdataset import WebDataset

    names = None if columns is None else name_list(columns)
    return file_dataset(files, options, WebDataset, extensions=("tar",), columns=names, dtype=dtype)


def read_npy(
    files: Files, *, root: Path | None = None, storage_options: StorageOptions = None
) -> Dataset:
    """The rows, along the first axis, of arrays that `np.save` wrote. Structured rows are dicts.

    Files are memory-mapped, and a shuffle moves only row numbers. The arguments are those of
    `read_files`.
    """
    from feedline.sources.npy import npy_rows

    listing = Listing(files, storage_options, root, extensions=("npy",), by_number=True)
    return Dataset(npy_rows(listing))


def read_fixed_length(
    files: Files,
    record_bytes: int,
    header_bytes: int = 0,
    *,
    dtype: Any = None,
    **options: Unpack[ReadOptions],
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
        options,
        lambda *_, **__: FixedLength(size, header, kind),
        record_bytes=size,
        header_bytes=header,
        dtype=None if kind is None else kind.str,
    )
