"""The source of `read_image_folder`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline.data.block import Block
from feedline.data.columns import Index, Numbers
from feedline.data.structure import Nest, map_leaves
from feedline.engine.run import Run
from feedline.errors import DataError, excerpt, printable
from feedline.plan.node import argument, setting
from feedline.sources.class_folders import Layout
from feedline.sources.loose_files import FileNames, as_text

Given = list[str] | dict[str, int] | None


@dataclass(frozen=True, eq=False)
class ImageFolder(FileNames):
    kind = "read_image_folder"
    field = "image"

    given_classes: Given = setting("classes")
    listed: Index = argument()  # each row's number in the listing
    values: dict[str, Nest] = argument()  # each row's other fields

    def field_names(self) -> Sequence[str]:
        return "image", *self.values

    def local_paths(self) -> Sequence[str]:
        return [f"{root.rstrip('/')}/**" for root in self.listing.local_entries]

    @property
    def length(self) -> int:
        return len(self.listed)

    def rows_at(self, run: Run, rows: Index) -> Block:
        files, values = self.listed[rows], map_leaves(lambda column: column.take(rows), self.values)
        return self.block_of(run, files).with_data({"image": Numbers(files), **values})


def image_folder(layout: Layout, given: Given, described: bool = False) -> ImageFolder:
    """With `described`, rows also have their class's name and their path."""
    listing, values = layout.listing, dict(layout.metadata.columns if layout.metadata else {})
    files = np.arange(len(listing))
    if names := _class_names(layout, given):
        labels = given if isinstance(given, dict) else _numbered(given or layout.classes())
        files = np.flatnonzero([name in labels for name in names])
        if not len(files):
            raise FileNotFoundError(f"{layout.shown} has no image of the classes {excerpt(given)}")
        values = map_leaves(lambda column: column.take(files), values)
        kept = [names[file] for file in files.tolist()]
        values["label"] = Numbers(np.array([labels[name] for name in kept], np.int64))
        if described:
            values["class"] = as_text(kept)
    if described:
        values["path"] = as_text(listing.keys[file] for file in files.tolist())
    return ImageFolder(listing, given, files, values)


def _numbered(classes: list[str]) -> dict[str, int]:
    return {name: label for label, name in enumerate(classes)}


def _class_names(layout: Layout, given: Given) -> list[str] | None:
    """Each image's class; None if the metadata's columns are all that there is to give."""
    metadata = layout.metadata
    if metadata and metadata.classes is not None:
        names: list[str] = metadata.columns["label"].stacked().tolist()
        if given is None and "" in names:
            reason = f"{metadata.files[names.index('')]!r} has no label; give it one, or pass "
            raise DataError(f"{reason}classes= to leave such images out", metadata.path)
        _check_spelling(layout, given, metadata.classes, metadata.classes)
        return names
    if metadata and given is None:
        in_classes = all(layout.folders) and len(set(layout.folders)) > 1
        if "label" in metadata.columns or not in_classes:
            return None
    _check_folders(layout, given)
    return layout.folders


def _check_folders(layout: Layout, given: Given) -> None:
    if not any(layout.folders):
        wanted = "a subfolder for each class" if given is None else f"subfolders {excerpt(given)}"
        raise FileNotFoundError(
            f"read_image_folder needs images in {wanted}, and {layout.shown} has none; "
            "fl.read_files reads images that have no classes"
        )
    if given is None and (pair := layout.photographs_and_masks()):
        raise ValueError(
            f"{layout.shown} seems to hold photographs in {pair[0]!r} and their masks in "
            f"{pair[1]!r}, and no classes; list the paths of each pair in one row for "
            "decode_image(masks=..., root=...), as in the manual's Segmentation recipe, or name "
            "one of those folders to look at it alone. If they are classes, pass "
            "classes=fl.image_classes(folder) to read_image_folder"
        )
    if given is None and not all(layout.folders):
        raise ValueError(
            f"{layout.shown} has images in no class folder, such as "
            f"{layout.listing.keys[layout.folders.index('')]!r}; move them, or pass "
            "classes=fl.image_classes(folder) to leave them out"
        )
    for link in layout.links_to_nothing():
        if given is None or link.endswith(tuple(given)):
            raise FileNotFoundError(
                f"{printable(link)} is a link to nothing, and may have been a class; restore or "
                "remove it"
            )
    own = layout.own_folders()
    _check_spelling(layout, given, own, own + (layout.training_folders() or []))


def _check_spelling(layout: Layout, given: Given, own: list[str], known: list[str]) -> None:
    if given and (absent := set(given) - set(known)) and (unused := set(own) - set(given)):
        raise ValueError(
            f"{layout.shown} has no class {min(absent)!r}, and its class {min(unused)!r} is not "
            f"among classes=; check the spelling, or pass a dict of labels without {min(absent)!r}"
        )
