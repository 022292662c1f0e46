"""Items to pixels, for tasks that need the images themselves."""

from collections.abc import Iterator, Sequence

from oop_dist.decoding import Encoded, Picture, WorkingSize
from oop_dist.errors import ImageError
from oop_dist.executors import budget
from oop_dist.sources.fetching import fetch
from oop_dist.sources.items import Item
from oop_dist.storage import Storage


def load_images(
    storage: Storage, items: Sequence[Item], working_size: WorkingSize | None = None, *, ignore_exif: bool = False
) -> Iterator[tuple[Item, Picture | ImageError]]:
    """Each item with its pixels or its fault, in order. A picture's memory is reserved until the next is asked for."""
    for item, content in fetch(storage, items):
        try:
            if isinstance(content, ImageError):
                raise content
            encoded = Encoded(content, working_size, ignore_exif=ignore_exif)
            with budget.PIXELS.reserve(encoded.memory):
                yield item, encoded.decode()
        except ImageError as error:
            yield item, error


def load_image(
    storage: Storage, item: Item, working_size: WorkingSize | None = None, *, ignore_exif: bool = False
) -> Picture:
    ((_, picture),) = load_images(storage, [item], working_size, ignore_exif=ignore_exif)
    if isinstance(picture, ImageError):
        raise ImageError(picture.cause, f"{item.image_id}: {picture.detail}")
    return picture
