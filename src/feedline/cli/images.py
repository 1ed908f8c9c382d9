"""How the commands read image files."""

from feedline.api.dataset import Dataset
from feedline.ops.shuffle import Shuffle
from feedline.storage.listing import Listing
from feedline.storage.locations import store_for


def read_images(files: list[str], *, on_error: str = "raise") -> Dataset:
    """Each image with its path and, in a folder of class folders, its label and class.

    They come in a fixed random order, so that neither shards nor thumbnails are of one class.
    """
    from feedline.media.check import CheckImages
    from feedline.sources.fetch import Fetch
    from feedline.sources.loose_files import IMAGES, FileNames, image_folder

    listing, (store, location) = Listing(files, extensions=IMAGES), store_for(files[0])
    if len(files) == 1 and store.is_folder(location) and any("/" in key for key in listing.keys):
        source: FileNames = image_folder(listing, None, described=True)
    else:
        source = FileNames(listing)
    mixed = Fetch(Shuffle(source, None, 0, False), source)
    dataset = Dataset(CheckImages(mixed, source.field))
    return dataset.ignore_errors() if on_error == "skip" else dataset
