"""A scene, and the parts into which its search is cut."""

from typing import Any, NamedTuple, Self

from oop_dist.decoding.sidecars import Sidecars
from oop_dist.output import Output, manifest
from oop_dist.sources.items import Item
from oop_dist.storage import urls


class Scene(NamedTuple):
    key: str  # names the folder of its parts, and changes with the run, the settings and the file
    url: str
    size: int  # bytes
    sidecars: Sidecars | None

    @classmethod
    def of(cls, output: Output, item: Item, size: int) -> Self:
        key = manifest.digest([output.run_id, output.fingerprint, item.image_id, urls.bare(item.url), item.revision])
        return cls(key, item.url, size, item.sidecars)


class ScenePart(NamedTuple):
    """A task: some views to search, or else a block of the reduced copy. One without a name finds the next parts."""

    scene: Scene
    name: str = ""
    views: tuple[Any, ...] = ()
    place: tuple[int, int] = (0, 0)
