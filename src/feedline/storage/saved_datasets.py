"""The folders that Hugging Face's `save_to_disk` writes, which list their own data files."""

import json
from functools import cache
from typing import Any

from feedline.errors import DataError, excerpt, printable
from feedline.storage.names import ARROW, extension
from feedline.storage.splits import ALL
from feedline.storage.store import Store


def saved_files(
    store: Store, root: str, names: list[str], split: str | None, where: str
) -> list[str]:
    """The names, without the Arrow files in such a folder that its `state.json` does not list.

    `map` and `shuffle` leave their results there, and a second save may leave older shards. A saved
    dict of datasets holds several splits whatever their names are, so one must be chosen.
    """

    @cache
    def listed(folder: str) -> list[str] | None:
        entries = _entry(store, f"{root}{folder}state.json", "_data_files")
        if not all(isinstance(entry, dict) for entry in entries or ()):
            return None
        return entries and [folder + str(entry.get("filename")) for entry in entries]

    def folder_of(name: str) -> str:
        return "".join(name.rpartition(store.separator)[:2])

    def is_data(name: str) -> bool:
        own = listed(folder_of(name)) if extension(name) in ARROW else None
        return own is None or name in own

    found = set(names)
    for folder in {folder_of(name) for name in names if name.endswith("state.json")}:
        if lost := [name for name in listed(folder) or () if name not in found]:
            reason = "the state.json beside this file lists it, but it is missing"
            raise DataError(f"{reason}; save the dataset again", store.display(root + lost[0]))
    names = list(filter(is_data, names))
    tops = {name.partition(store.separator)[0] for name in names if store.separator in name}
    if len(tops) > 1 and (splits := _entry(store, f"{root}dataset_dict.json", "splits")):
        if split not in (None, ALL, *splits):
            raise ValueError(
                f"{printable(where)} has no split {split!r}; its splits are {excerpt(splits, 300)}"
            )
        if split is None and len(splits) > 1:
            raise ValueError(
                f"{printable(where)} holds the splits {excerpt(splits, 300)}; pass "
                f"split={excerpt(splits[0])} to read one, or split={ALL!r} to read them as one set"
            )
        chosen = splits if split in (None, ALL) else [split]
        names = [name for name in names if name.partition(store.separator)[0] in chosen]
    return names


def _entry(store: Store, location: str, key: str) -> list[Any] | None:
    """None if there is no such file, or if it is another program's."""
    if not (file := store.find(location)):
        return None
    try:
        document = json.loads(file.content())
    except ValueError as error:
        raise DataError(f"this is not JSON ({error}); save the dataset again", file.path) from None
    entry = document.get(key) if isinstance(document, dict) else None
    return entry if isinstance(entry, list) else None
