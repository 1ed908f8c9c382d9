"""What all readers share: their options, and finding their files."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal, ParamSpec, TypeAlias, TypedDict, cast

from feedline.api.dataset import Dataset
from feedline.api.migration import explains_arguments, no_such_argument
from feedline.data.columns import Column
from feedline.errors import name_list, one_of, whole
from feedline.formats.base import Format
from feedline.plan.node import EpochCounter
from feedline.sources.files import ListFiles, ReadFiles
from feedline.storage.listing import Files, Listing, Path
from feedline.storage.names import JSON
from feedline.storage.splits import ALL
from feedline.storage.store import StorageOptions

Arguments = ParamSpec("Arguments")
OnError: TypeAlias = Literal["raise", "skip"]
Where: TypeAlias = Callable[[dict[str, Any]], Any]


class ReadOptions(TypedDict, total=False):
    """The keyword arguments that every `read_*` function takes.

    Their `files` is a path, folder, glob, URL, shard prefix, `name@20` or `name-{00..19}.tar`, or a
    list of these. Each entry's matches are sorted, `day-2` before `day-10`, and matching nothing is
    an error. Compression (gzip, zstd, bz2, xz, or a zip of one file) is recognised by content.

    Attributes:
        split: The split to read, such as "train", of a folder that holds several; "all" reads them
            as one set. Left out, such a folder is an error that lists them.
        cycle_length: How many files to take rows from in turn. Default: 1.
        block_length: How many rows each gives in its turn. Default: 1.
        shuffle_files: Whether each epoch takes the files in another order. Default: false.
        seed: Chooses that order. Default: 0.
        on_error: "raise" (the default), or "skip" to warn of bad rows and go on.
        root: The folder that a file's identity is relative to, and with it its rows' seeds and
            parts in `split`. Default: the deepest folder that holds all the files.
        storage_options: Passed to fsspec for URLs.
    """

    split: str | None
    cycle_length: int
    block_length: int
    shuffle_files: bool
    seed: int
    on_error: OnError
    root: Path | None
    storage_options: StorageOptions


SHARED_HELP = "\n\n" + (inspect.getdoc(ReadOptions) or "").replace("Attributes:", "Keyword Args:")


def reader(function: Callable[Arguments, Dataset]) -> Callable[Arguments, Dataset]:
    """Completes the help of a function that takes the `ReadOptions`.

    Each such function spells them out, since editors read a signature from its source.
    """
    function.__doc__ = (inspect.getdoc(function) or "") + SHARED_HELP
    return explains_arguments(function)


def options_in(arguments: Mapping[str, Any]) -> ReadOptions:
    """Those among a reader's `locals()`."""
    return cast(ReadOptions, {name: arguments[name] for name in ReadOptions.__annotations__})


def file_dataset(
    files: Files,
    given: ReadOptions,
    make_format: Callable[..., Format],
    *,
    extensions: Collection[str] = (),
    partitions: bool | None = False,
    where: Where | None = None,
    **arguments: Any,
) -> Dataset:
    """Lists the files, and reads them with `make_format(found, **arguments)`.

    `extensions` are the format's own, as `Listing` takes them. `arguments` must hold all that
    decides the rows' values, since a cache goes by them.
    """
    if unknown := set(given) - set(ReadOptions.__annotations__):
        raise no_such_argument("the reader", min(unknown))
    on_error, shuffled = given.get("on_error", "raise"), bool(given.get("shuffle_files"))
    one_of("on_error", on_error, "raise", "skip")
    one_of("partitions", partitions, None, True, False)
    listing = Listing(
        files,
        given.get("storage_options"),
        given.get("root"),
        extensions=extensions,
        by_extension=False,
        split=given.get("split"),
        by_number=not shuffled,
    )
    chosen = None
    if where is not None:
        from feedline.api.readers.where import chosen_files

        chosen = chosen_files(listing, where, arguments)
    found = listing.files(chosen)
    appended: dict[str, Column] = {}
    if tables := [table for entry in listing.entries for table in entry.tables]:
        from feedline.formats.parquet.table_reader import TableParquet

        arguments |= {"tables": tables, "partitions": partitions is not False}
        format: Format = TableParquet(found, **arguments)
    elif partitions is not False and any("=" in path for path in listing.paths()):
        from feedline.api.readers.hive import with_partitions

        format, appended = with_partitions(
            listing,
            bool(partitions),
            partial(make_format, found),
            arguments,
            sparse=extensions == JSON,
        )
        if chosen is not None:
            appended = {name: column.take(chosen) for name, column in appended.items()}
    else:
        format = make_format(found, **arguments)
    unasked: tuple[str, ...] = ()
    if partitions is None and arguments.get("columns") is None:
        unasked = tables[0].partition_columns if tables else tuple(appended)
    source = ReadFiles(
        found,
        shuffled,
        whole("seed", given.get("seed", 0)),
        EpochCounter() if shuffled else None,
        format,
        whole("cycle_length", given.get("cycle_length", 1), 1),
        whole("block_length", given.get("block_length", 1), 1),
        on_error,
        arguments,
        appended,
        unasked_fields=unasked,
        entries=tuple(listing.local_entries),
    )
    if appended and (columns := arguments.get("columns")) is not None:
        # The format has resolved the other entries, which may be positions, in the same order.
        own = format.field_names() or ()
        resolved, asked = iter(own), dict.fromkeys(name_list(columns))
        order = [name if name in appended else next(resolved, None) for name in asked]
        if order != [*own, *appended]:
            return Dataset(source).select(*(name for name in order if name is not None))
    return Dataset(source)


@explains_arguments
def list_files(
    pattern: Files,
    shuffle: bool = False,
    seed: int | None = 0,
    *,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The paths that match, sorted. With `shuffle`, each epoch has them in another order."""
    listing = Listing(
        pattern, storage_options, by_extension=False, split=ALL, by_number=not shuffle
    )
    order = bool(shuffle), whole("seed", seed or 0), EpochCounter() if shuffle else None
    return Dataset(ListFiles(listing.files(), *order, entries=tuple(listing.local_entries)))
