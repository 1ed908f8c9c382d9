"""Delta and Iceberg tables, whose folders keep the Parquet files of earlier versions too."""

import re
from contextlib import suppress

from feedline.errors import DataError
from feedline.storage.locations import split_location
from feedline.storage.snapshot import Table
from feedline.storage.store import Store

LOG_FOLDERS = ("_delta_log", "metadata")

_PARTITIONS = re.compile(r"(?:(?<![^/\\])[^/\\=]+=[^/\\]*[/\\])+$")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_METADATA = re.compile(r"v?(\d+).*\.metadata\.json")


def live_files(
    store: Store, folder: str, names: list[str], logs: list[str]
) -> tuple[list[str], list[Table]]:
    """Of the files found in `folder`, those that no table has replaced or left uncommitted, and
    the tables. `logs` are the folders named as in `LOG_FOLDERS` that the search came across."""
    tables = []
    for log in dict.fromkeys([*logs, *_logs_above(store, folder, names[0] if names else "")]):
        root = split_location(log)[0]
        if names and not any((folder + name).startswith(root) for name in names):
            continue
        if table := _table(store, log):
            tables.append(table)
            live = set(table.files)
            names = [n for n in names if not (folder + n).startswith(root) or folder + n in live]
            if gone := _absent(store, live.difference(folder + name for name in names), folder):
                reason = f"the {table.kind} table's log names this file, which is missing"
                raise DataError(reason, gone)
    return names, tables


def _table(store: Store, log: str) -> Table | None:
    root, name = split_location(log)
    if name == "_delta_log":
        from feedline.storage.delta import delta_table

        return delta_table(store, root)
    found = filter(None, map(_METADATA.fullmatch, store.names(log + store.separator)))
    if not (versions := {match[0]: int(match[1]) for match in found}):
        return None
    from feedline.storage.iceberg import iceberg_table

    last = max(versions.values())
    latest = [log + store.separator + name for name in versions if versions[name] == last]
    return iceberg_table(store, root, latest)


def _logs_above(store: Store, folder: str, name: str) -> list[str]:
    """The log of the table that `folder` is a partition of, or is the `data` folder of."""
    table = _PARTITIONS.sub("", folder)
    parent, last = split_location(table[:-1])
    logs = [] if table == folder else [table + "_delta_log"]
    # Most folders called `data` are no table's. Iceberg's writers put a UUID in each file's name.
    if last == "data" and (store.is_local or _UUID.search(name)):
        logs.append(parent + "metadata")
    with suppress(PermissionError):  # Access may end at the folder that was named.
        return [log for log in logs if store.is_folder(log)]
    return []


def _absent(store: Store, unmatched: set[str], folder: str) -> str | None:
    """One of the live files in `folder` that the search did not match because it is not there."""
    listed: dict[str, set[str]] = {}
    for location in sorted(path for path in unmatched if path.startswith(folder)):
        parent, name = split_location(location)
        if parent not in listed:
            listed[parent] = set(store.names(parent))
        if name not in listed[parent]:
            return store.display(location)
    return None
