"""Where a folder of images keeps its classes: in subfolders or a metadata file, within splits."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import product

from feedline.errors import DataError, excerpt, printable
from feedline.plan.node import Node
from feedline.sources.image_metadata import Metadata, find_tables, read_tables, text_labels
from feedline.storage.listing import Listing
from feedline.storage.locations import split_location
from feedline.storage.names import KNOWN, MARKER, extension
from feedline.storage.splits import ALL, in_split, split_folder
from feedline.storage.stems import paired_stems
from feedline.storage.store import File

# Folders that are named for the role of their files. "with_mask" and "without_mask" are classes.
_PHOTOGRAPHS = re.compile(r"im(age|g)|photo|picture|frame|rgb|input|original|^raw", re.I)
_MASKS = re.compile(
    r"mask|label|annot|segm|trimap|target|ground.?truth|(?<![a-z])(ann|gt|seg)(?![a-z])|gtfine",
    re.I,
)


class Layout:
    """`read_table` gives the plan that reads a metadata file."""

    def __init__(self, listing: Listing, read_table: Callable[[File], Node]) -> None:
        self.listing, self._read_table = listing, read_table
        self._store, self._root = listing.entries[0].store, listing.entries[0].folder
        self.shown = printable(self._store.display(self._root))
        place = os.path.abspath(self._store.anchored(self._root)) if self._store.is_local else None
        self._parent, self._name = split_location(place or self._root.rstrip("/"))

    @cached_property
    def _splits(self) -> list[str]:
        """The root's subfolders with images, if those are splits and not classes."""
        tops = sorted({key.partition("/")[0] for key in self.listing.keys if "/" in key})
        named = list(filter(_is_split, tops))
        if named == tops:
            plain = all(name.isalpha() for name in named)
            deep = all(key.count("/") != 1 for key in self.listing.keys)
            if not (plain or _training_split(tops)):  # such as test_positive and test_negative
                return []
            return tops if deep or (plain and len(tops) > 1) else []
        # Further splits can have any name, and then show themselves by their classes.
        inner = [set(self._subfolders(self._within(name))) for name in named[:2]]
        return tops if len(inner) == 2 and len(inner[0] & inner[1]) > 1 else []

    @property
    def training_split(self) -> str | None:
        return _training_split(self._splits)

    def _within(self, name: str) -> str:
        return self._root + name + self._store.separator

    @cached_property
    def folders(self) -> list[str]:
        """The class folder of each image, or "" for an image that is in none."""
        depth = 1 if self._splits else 0
        parts = (key.split("/", depth + 1) for key in self.listing.keys)
        return [part[depth] if len(part) > depth + 1 else "" for part in parts]

    @cached_property
    def metadata(self) -> Metadata | None:
        """The tables lie at one depth: above a split's folder, in the root, or further down."""
        keys, store = self.listing.keys, self._store
        for depth in range(keys[0].count("/") + 1):
            if find_tables(store, self._root, [_folder_at(keys[0], depth)]):
                folders = sorted({_folder_at(key, depth) for key in keys})
                return self._matched(find_tables(store, self._root, folders), "")
        if _is_split(self._name):
            with suppress(PermissionError):
                return self._matched(find_tables(store, self._parent, [""]), f"{self._name}/")
        return None

    def _matched(self, tables: dict[str, File], prefix: str) -> Metadata | None:
        table = read_tables(tables, self._read_table)
        if tables and table is None and len(set(self.folders) - {""}) < 2:
            raise DataError(
                "there is no column file_name to say which image a row describes; name it so, or "
                "read this table and pass root= to decode_image",
                next(iter(tables.values())).path,
            )
        return table and table.of_images(self.listing.keys, prefix)

    def classes(self) -> list[str]:
        """The names to number, if the user gives none."""
        if self.metadata and "label" in self.metadata.columns:
            if (own := self.metadata.classes) is None:
                raise ValueError(f"the labels in {self.metadata.path} are not names of classes")
            trained = self._training_labels()
        else:
            own, trained = self.own_folders(), self.training_folders()
            self._check_one_class(own)
        if trained is None:
            return own
        if extra := sorted(set(own) - set(trained)):
            raise ValueError(
                f"{self.shown} has the class {extra[0]!r}, which the training split lacks, so "
                "their labels would disagree; pass one list as classes= for all splits, or "
                f"classes={excerpt(own, 200)} to number these by themselves"
            )
        return trained

    def own_folders(self) -> list[str]:
        """A folder with no images is a class too."""
        roots = map(self._within, self._splits) if self._splits else [self._root]
        return sorted({name for root in roots for name in self._subfolders(root)})

    def _subfolders(self, folder: str) -> list[str]:
        folders = self._store.list_folder(folder)[folder].folders
        return sorted(name for name in folders if not _is_hidden(name))

    def photographs_and_masks(self) -> tuple[str, str] | None:
        """Two folders that are named so, and whose files pair up. Names of files alone show
        nothing, since many sets number the files of each class from 0."""
        names = sorted(set(self.folders))
        masks = list(filter(_MASKS.search, names))
        photographs = [name for name in names if _PHOTOGRAPHS.search(name) and name not in masks]
        if 2 * (len(masks) + len(photographs)) <= len(names):  # Most folders are other classes.
            return None
        for pair in product(photographs, masks):
            if paired_stems(*map(self._file_names, pair)):
                return pair
        return None

    def _file_names(self, folder: str) -> list[str]:
        keys = zip(self.listing.keys, self.folders)
        return [key.rpartition("/")[2] for key, own in keys if own == folder]

    def links_to_nothing(self) -> list[str]:
        """Those that may have been class folders. Only a local disk has links."""
        if not self._store.is_local:
            return []
        roots = [self._root, *map(self._within, self._splits), *filter(None, [self._training])]
        return [
            root + name
            for root in roots
            for name in self._store.list_folder(root)[root].files
            if extension(name) not in KNOWN and not _is_hidden(name)
            if not os.path.exists(self._store.anchored(root + name))
        ]

    def _check_one_class(self, own: list[str]) -> None:
        if len(own) != 1 or self._splits or self.training_folders():
            return
        if len(inner := self._subfolders(self._within(own[0]))) > 1:
            raise ValueError(
                f"{self.shown} has the one subfolder {own[0]!r}, so all labels would be 0; name "
                f"that folder if its subfolders {excerpt(inner, 200)} are the classes, or else "
                f"pass classes={own}"
            )

    @cached_property
    def _training(self) -> str | None:
        """The folder of the training split, if the root holds it or lies beside it."""
        if self._splits:
            return self.training_split and self._within(self.training_split)
        if _is_split(self._name) and not _training_split([self._name]):
            with suppress(PermissionError):
                kin = [name for name in self._subfolders(self._parent) if _kin(name, self._name)]
                if name := _training_split(kin):
                    return self._parent + name + self._store.separator
        return None

    def training_folders(self) -> list[str] | None:
        return (self._subfolders(self._training) or None) if self._training else None

    def _training_labels(self) -> list[str] | None:
        tables = find_tables(self._store, self._training, [""]) if self._training else {}
        table = read_tables(tables, self._read_table)
        return text_labels(table.columns) if table else None


def _folder_at(key: str, depth: int) -> str:
    return "".join(f"{part}/" for part in key.split("/")[:-1][:depth])


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__")) or bool(MARKER.fullmatch(name))


def _is_split(name: str) -> bool:
    return bool(split_folder([f"{name}/"], ALL, "/"))


def _training_split(names: list[str]) -> str | None:
    with suppress(ValueError):  # There is none, or there are several.
        return in_split([f"{name}/" for name in names], "train", "/", "")[0].rstrip("/")
    return None


def _kin(training: str, other: str) -> bool:
    """Whether names differ in one word, as `seg_train` and `seg_test` do."""
    before, _, after = training.lower().replace("training", "train").partition("train")
    other = other.lower()
    word = other.removeprefix(before).removesuffix(after)
    return other == before + word + after and word.isalpha()
