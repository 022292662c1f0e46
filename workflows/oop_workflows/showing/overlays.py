"""Images with their proposals and labels."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oop_dist.decoding import Picture, WorkingSize
from oop_dist.errors import ImageError, OneFileError
from oop_dist.sources.items import Item
from oop_dist.sources.loading import load_images
from oop_dist.storage import Storage, urls
from oop_kernels.proposals import Proposals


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


def pictures(
    storage: Storage, items: list[Item], needed: WorkingSize, **decoding: Any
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
