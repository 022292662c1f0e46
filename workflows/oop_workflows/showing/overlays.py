"""Images with their proposals and labels, from a run or searched on the spot."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oop_dist.decoding import Picture, WorkingSize
from oop_dist.errors import ImageError, OneFileError
from oop_dist.output import Output, Shard
from oop_dist.runs.locating import located
from oop_dist.sources.items import Item
from oop_dist.sources.loading import load_images
from oop_dist.storage import File, Storage, urls
from oop_kernels.errors import OopError
from oop_kernels.proposals import Proposals

if TYPE_CHECKING:
    from oop_kernels.proposer import Proposer


class Labels(NamedTuple):
    boxes: np.ndarray
    classes: list[str]


NO_LABELS = Labels(np.empty((0, 5), np.float32), [])


class Overlay(NamedTuple):
    image_id: str
    picture: Picture | None
    proposals: Proposals
    problem: str = ""  # why there is no picture
    labels: Labels = NO_LABELS


def stored_overlays(
    output: Output, shard: Shard, chosen: set[str], places: dict[str, File], needed: WorkingSize, scene_side: int
) -> Iterator[Overlay]:
    """The chosen images of a shard."""
    found = {row.image_id: (row, proposals) for row, proposals in output.by_image(shard) if row.image_id in chosen}
    items = [located(item, places) for item in output.searched_items(shard) if item.image_id in found]
    for item, picture in _pictures(output.storage, items, needed, output.decoding | {"scene_side": scene_side}):
        row, proposals = found[item.image_id]
        if row.error or isinstance(picture, OopError):
            yield Overlay(item.image_id, None, proposals, row.error or str(picture))
        elif picture.size != (row.width, row.height):
            yield Overlay(item.image_id, None, proposals, "it has changed since the run")
        else:
            yield Overlay(item.image_id, picture, proposals)


def searched_overlays(
    storage: Storage, items: list[Item], proposer: "Proposer", needed: WorkingSize, decoding: dict[str, Any]
) -> Iterator[Overlay]:
    for item, picture in _pictures(storage, items, needed, decoding):
        if isinstance(picture, OopError):
            yield Overlay(item.image_id, None, Proposals.empty(), str(picture))
        else:
            yield Overlay(item.image_id, picture, proposer.search_image(picture.source)[0])


def labeller(gt: urls.Location, images: Iterable[tuple[str, str]], **reading: Any) -> Callable[[Overlay], Overlay]:
    """Return a function that adds labels to an overlay.

    `images` holds the id and source of every image, not only those drawn, so that pairing notices an ambiguous name.
    """
    from oop_workflows.truth import pair_some, read_truth

    image_ids, sources = zip(*images, strict=True)
    truth = read_truth(gt, **reading)
    pairing = pair_some(truth, image_ids, sources)
    rows = {image_ids[image]: label for image, label in zip(pairing.images, pairing.labels, strict=True)}

    def labelled(overlay: Overlay) -> Overlay:
        if overlay.picture is None or overlay.image_id not in rows:
            return overlay
        objects = truth.objects_of(rows[overlay.image_id], overlay.picture.size)
        return overlay._replace(labels=Labels(objects.boxes, objects.classes.tolist()))

    return labelled


def _pictures(
    storage: Storage, items: list[Item], needed: WorkingSize, decoding: dict[str, Any]
) -> Iterator[tuple[Item, Picture | ImageError | OneFileError]]:
    """Yield each item with its picture or its error, so that a moved or deleted image does not stop the others."""
    done = 0
    while done < len(items):
        try:
            for loaded in load_images(storage, items[done:], needed, **decoding):
                done += 1
                yield loaded
        except OneFileError as error:
            yield items[done], error
            done += 1
