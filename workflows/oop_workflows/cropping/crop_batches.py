"""What one task cuts: a shard's proposals, or some images' labelled boxes."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oop_dist.output import Output, Shard, manifest
from oop_dist.runs.locating import located
from oop_dist.sources.items import Item
from oop_dist.storage import File
from oop_kernels.errors import OopError
from oop_workflows.selection import Best

if TYPE_CHECKING:
    from oop_workflows.truth import GroundTruth

_LABEL_BATCH_SIZE = 128  # images in each new batch


class Boxes(NamedTuple):
    boxes: np.ndarray  # (N, 5)
    numbers: list[int]  # a proposal's rank in the run, or a label's position
    scores: list[float] | list[None]
    classes: list[str] | list[None]


class Subject(NamedTuple):
    """An image to cut."""

    item: Item
    boxes: Callable[[tuple[int, int]], Boxes]  # given the image's size


# A batch's images by id. None stands for one that cannot be cut just now, whose earlier crops are kept.
Subjects = dict[str, Subject | None]


@dataclass
class ProposalBatch:
    """One shard of a run, with the proposals to cut.

    Attributes:
        size: how many of the shard's images have a result.
        places: the files that `--input` found, by the URL that the run has for each.
    """

    output: Output
    shard: Shard
    size: int
    best: Best
    places: dict[str, File]

    def __post_init__(self) -> None:
        self.number, self.digest = self.shard.number, self.shard.digest
        self.is_whole = self.size == self.shard.size

    def subjects(self) -> Subjects:
        found = {row.image_id: (row, all_) for row, all_ in self.output.by_image(self.shard)} if self.size else {}
        subjects: Subjects = {}
        for item in self.output.searched_items(self.shard):
            if item.image_id not in found:
                subjects[item.image_id] = None
                continue
            row, proposals = found[item.image_id]
            ranks = self.best.ranks(proposals)
            if len(chosen := proposals[ranks]):
                classes = [None] * len(chosen) if chosen.classes is None else chosen.classes.tolist()
                boxes = Boxes(chosen.boxes, ranks.tolist(), chosen.scores.tolist(), classes)
                of_size = functools.partial(_searched_boxes, boxes, item.image_id, (row.width, row.height))
                subjects[item.image_id] = Subject(located(item, self.places), of_size)
        return subjects


class LabelBatch:
    """Labelled images to cut.

    Image i has the labels at position i in `truth`. `absent` names images that are missing now, whose earlier crops are
    kept.
    """

    is_whole = True

    def __init__(self, number: int, items: list[Item], truth: GroundTruth, absent: list[str]) -> None:
        self.number, self.size, self._items, self._truth, self._absent = number, len(items), items, truth, absent
        self.digest = manifest.digest([[item.image_id, self._key(row)] for row, item in enumerate(items)] + [absent])

    def subjects(self) -> Subjects:
        subjects: Subjects = {
            item.image_id: Subject(item, functools.partial(_labelled_boxes, self._truth, row))
            for row, item in enumerate(self._items)
        }
        return subjects | dict.fromkeys(self._absent)

    def _key(self, row: int) -> str:
        objects, rows = self._truth.objects, slice(*self._truth.offsets[row : row + 2])
        names = ascii([self._items[row].version, *objects.classes[rows]]).encode()
        return hashlib.sha256(names + objects.boxes[rows].tobytes()).hexdigest()[:16]


Batch = ProposalBatch | LabelBatch


def label_batches(
    items: list[Item], truth: GroundTruth, earlier: dict[str, int], is_absent: Callable[[str], bool]
) -> Iterator[LabelBatch]:
    """Batches of images, each of which has the labels at its own position in `truth`.

    Args:
        earlier: the batch number of each image that has crops. It keeps that batch, so that finished batches stay done.
        is_absent: whether such an image, if not among `items`, is only missing and keeps its crops.
    """
    rows, new = dict[int, list[int]](), list[int]()
    for row in np.flatnonzero(truth.counts).tolist():
        number = earlier.get(items[row].image_id)
        (new if number is None else rows.setdefault(number, [])).append(row)
    absent: dict[int, list[str]] = {}
    for image_id in sorted(filter(is_absent, earlier.keys() - {item.image_id for item in items})):
        absent.setdefault(earlier[image_id], []).append(image_id)
    for number, start in enumerate(range(0, len(new), _LABEL_BATCH_SIZE), max(earlier.values(), default=-1) + 1):
        rows[number] = new[start : start + _LABEL_BATCH_SIZE]
    for number in sorted(rows.keys() | absent.keys()):
        chosen = rows.get(number, [])
        labels = truth.select(np.array(chosen, np.int64))
        yield LabelBatch(number, [items[row] for row in chosen], labels, absent.get(number, []))


def _searched_boxes(boxes: Boxes, image_id: str, searched_size: tuple[int, int], size: tuple[int, int]) -> Boxes:
    """Return `boxes`, after checking that the image still has the size at which it was searched."""
    if size != searched_size:
        raise OopError(f"{image_id} now decodes at another size than in the run; search it again with --overwrite.")
    return boxes


def _labelled_boxes(truth: GroundTruth, row: int, size: tuple[int, int]) -> Boxes:
    objects = truth.objects_of(row, size)
    return Boxes(objects.boxes, list(range(len(objects))), [None] * len(objects), objects.classes.tolist())
