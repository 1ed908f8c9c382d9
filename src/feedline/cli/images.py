"""How the commands read image files."""

from feedline.api.dataset import Dataset
from feedline.api.readers.media import image_layout
from feedline.ops.shuffle import Shuffle
from feedline.storage.listing import Listing
from feedline.storage.locations import store_for


def read_images(files: list[str], *, split: str | None = None, on_error: str = "raise") -> Dataset:
    """Each image with its path and, in a folder of class folders, its label and class.

    They come in a fixed random order, so that neither shards nor thumbnails are of one class.
    """
    from feedline.media.check import CheckImages
    from feedline.sources.fetch import Fetch
    from feedline.sources.image_folder import image_folder
    from feedline.sources.loose_files import IMAGES, FileNames

    store, location = store_for(files[0])
    one_folder = len(files) == 1 and store.is_folder(location)
    layout = image_layout(files[0], split) if one_folder else None
    if layout and (layout.metadata or any(layout.folders)):
        source: FileNames = image_folder(layout, None, described=True)
    else:
        source = FileNames(
            layout.listing if layout else Listing(files, extensions=IMAGES, split=split)
        )
    mixed = Fetch(Shuffle(source, None, 0, False), source)
    dataset = Dataset(CheckImages(mixed, source.field))
    return dataset.ignore_errors() if on_error == "skip" else dataset
