"""What one task cuts: a shard's proposals, or some images' labelled boxes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oop_dist.output import Output, Shard, manifest
from oop_dist.sources.items import Item
from oop_kernels.errors import OopError
from oop_workflows.selection import Best

if TYPE_CHECKING:
    from oop_workflows.truth import GroundTruth

# In a batch. It is fixed, so that images added at the end leave the earlier batches done.
_LABELLED_IMAGES = 128


class Boxes(NamedTuple):
    boxes: np.ndarray
    scores: list[float] | list[None]
    classes: list[str] | list[None]


@dataclass
class ProposalBatch:
    output: Output
    shard: Shard
    best: Best

    def __post_init__(self) -> None:
        self.number, self.size, self.digest = self.shard.number, self.shard.size, self.shard.digest

    def items(self) -> list[Item]:
        """The images that have boxes to cut. Call it before `boxes`."""
        self._found = {row.image_id: (row, self.best.of(found)) for row, found in self.output.by_image(self.shard)}
        return [item for item in self.output.items(self.shard) if len(self._found[item.image_id][1])]

    def boxes(self, item: Item, size: tuple[int, int]) -> Boxes:
        row, found = self._found[item.image_id]
        if size != (row.width, row.height):
            raise OopError(f"{item.image_id} has changed since the run; repeat `oop run` first.")
        return Boxes(found.boxes, found.scores.tolist(), [None] * len(found))


class LabelBatch:
    def __init__(self, number: int, items: list[Item], truth: GroundTruth) -> None:
        self.number, self.size, self._items, self._truth = number, len(items), items, truth
        self._rows = {item.image_id: row for row, item in enumerate(items)}
        images = [(item.image_id, item.version, item.gone) for item in items]
        boxes = hashlib.sha256(truth.objects.boxes.tobytes()).hexdigest()
        self.digest = manifest.digest([images, boxes, truth.offsets.tolist(), truth.objects.classes.tolist()])

    def items(self) -> list[Item]:
        return [item for item, count in zip(self._items, self._truth.counts, strict=True) if count]

    def boxes(self, item: Item, size: tuple[int, int]) -> Boxes:
        objects = self._truth.objects_of(self._rows[item.image_id], size)
        return Boxes(objects.boxes, [None] * len(objects), objects.classes.tolist())


Batch = ProposalBatch | LabelBatch


def label_batches(items: list[Item], truth: GroundTruth) -> Iterator[LabelBatch]:
    """Batches of images, each of which has the labels at its own position in `truth`."""
    for number, start in enumerate(range(0, len(items), _LABELLED_IMAGES)):
        run = items[start : start + _LABELLED_IMAGES]
        yield LabelBatch(number, run, truth.select(np.arange(start, start + len(run))))
