"""Where images lie on the map, for `read_truth`.

These are generators, so nothing is read unless the labels turn out to be in map coordinates.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress

from oop_dist.decoding import open_image
from oop_dist.errors import ImageError
from oop_dist.output import Output
from oop_dist.output.tables import image_rows
from oop_dist.sources.items import Item
from oop_dist.sources.loading import fetch_images
from oop_dist.storage import Storage
from oop_workflows.truth import GeoImage


def geo_images_of_runs(outputs: Iterable[Output]) -> Iterator[GeoImage]:
    """The georeferenced images of these runs, each once, as the runs recorded them."""
    found = {
        row.image_id: GeoImage(row.image_id, (row.width, row.height), row.crs, tuple(row.transform))
        for output in outputs
        for shard in output.state().finished
        for row in image_rows(output.images(shard))
        if row.transform
    }
    yield from found.values()


def geo_images_of_items(items: Sequence[Item], storage: Storage, ignore_exif: bool) -> Iterator[GeoImage]:
    """The georeferenced images among these, from their headers."""
    for item, content in fetch_images(storage, items):
        if not isinstance(content, Exception):
            with suppress(ImageError), closing(open_image(content, ignore_exif=ignore_exif)) as image:
                if image.facts.transform:
                    yield GeoImage(item.image_id, image.size, image.facts.crs, image.facts.transform)
