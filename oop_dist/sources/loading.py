"""Items to pixels, for tasks that need the images themselves."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from oop_dist.decoding import Content, Picture, RasterFile, WorkingSize, open_image
from oop_dist.errors import ImageError, OneFileError
from oop_dist.executors import budget
from oop_dist.sources import checksums, file_kinds
from oop_dist.sources.fetching import fetch
from oop_dist.sources.items import Item
from oop_dist.storage import Storage


def fetch_images(
    storage: Storage, items: Sequence[Item]
) -> Generator[tuple[Item, Content | ImageError | OneFileError], None, None]:
    """Like `fetch`, but a raster file, or a photo with sidecars, comes as a `RasterFile`. A large raster is not read.

    An item that carries a checksum must have that content.
    """

    def is_fetched(item: Item) -> bool:
        return bool(item.place) or not checksums.is_sampled(item.url, item.size)

    with contextlib.closing(fetch(storage, list(filter(is_fetched, items)))) as contents:
        for item in items:
            content = next(contents)[1] if is_fetched(item) else None
            if isinstance(content, Exception):
                yield item, content
            elif content is not None and (item.place or not (item.sidecars or file_kinds.is_raster(item.url))):
                yield item, _verified(item, content)
            else:
                size = item.size if content is None else len(content)
                yield item, _verified(item, RasterFile(storage, item.url, size, content, item.sidecars))
        next(contents, None)  # `fetch` keeps its archive open for the next call only if it runs to its end


def _verified(item: Item, content: Content) -> Content | OneFileError:
    try:
        if item.checksum and not checksums.verifies(item.checksum, content):
            raise OneFileError(f"{item.url} has changed since the run.")
    except OneFileError as error:
        return error
    return content


def load_images(
    storage: Storage, items: Sequence[Item], working_size: WorkingSize | None = None, **decoding: Any
) -> Iterator[tuple[Item, Picture | ImageError]]:
    """Each item with its pixels or its fault, in order. A picture's memory is reserved until the next is asked for.

    `decoding` takes the keywords of `open_image`.
    """
    for item, content in fetch_images(storage, items):
        try:
            if isinstance(content, Exception):
                raise content
            image = open_image(content, working_size, **{**decoding, **(item.decoding or {})})
            with budget.PIXELS.reserve(image.memory):
                with contextlib.closing(image):
                    picture = image.decode()
                yield item, picture
        except ImageError as error:
            yield item, error


def load_image(storage: Storage, item: Item, **decoding: Any) -> Picture:
    """One item's pixels. Raises an `ImageError` that names it."""
    ((_, picture),) = load_images(storage, [item], **decoding)
    if isinstance(picture, ImageError):
        raise ImageError(picture.cause, f"{item.image_id}: {picture.detail}")
    return picture
