"""Images paired with their labels, for learning from."""

import hashlib
from dataclasses import dataclass

import numpy as np

from oop_dist.sources.items import Item
from oop_kernels.errors import UsageError
from oop_workflows.labelled.coverage import Counted, Coverage
from oop_workflows.truth import GroundTruth, pair

# Searching costs far more than fitting, and this many images settle recall to about .01.
_MOST_HELD_OUT = 500


@dataclass(frozen=True)
class Examples:
    """Images and their labels, in the same order."""

    items: list[Item]
    truth: GroundTruth

    def __len__(self) -> int:
        return len(self.items)

    def select(self, rows: np.ndarray) -> "Examples":
        return Examples([self.items[row] for row in rows], self.truth.select(rows))

    def sample(self, most: int) -> "Examples":
        """Up to `most` images with objects, spread evenly."""
        rows = np.flatnonzero(self.truth.counts)
        return self.select(rows[np.linspace(0, len(rows) - 1, min(len(rows), most), dtype=int)])


def pair_examples(items: list[Item], truth: GroundTruth) -> tuple[Examples, Coverage]:
    """The labelled images among these, and counts of the images and labels that could not be paired."""
    pairing = pair(truth, [item.image_id for item in items], [item.url for item in items])
    unlabelled = Counted.of([items[image].image_id for image in pairing.unlabelled])
    coverage = Coverage.of(truth, pairing, Counted(), unlabelled, "the input")
    return Examples([items[image] for image in pairing.images], truth.select(pairing.labels)), coverage


def split(examples: Examples, holdout: float) -> tuple[Examples, Examples]:
    """Split into training and held-out images. A hash of each image's id decides, so the split is repeatable."""
    if not 0 < holdout < 1:
        raise UsageError(f"--holdout must be a share between 0 and 1, not {holdout:g}.")
    digests = [hashlib.sha256(item.image_id.encode(errors="replace")).digest() for item in examples.items]
    shuffled = np.array(sorted(range(len(examples)), key=digests.__getitem__))
    candidates = shuffled[examples.truth.counts[shuffled] > 0]
    if len(candidates) < 2:
        raise UsageError("Learning needs at least two images with objects: one to learn from and one to judge by.")
    count = int(np.clip(round(holdout * len(candidates)), 1, min(len(candidates) - 1, _MOST_HELD_OUT)))
    # In the order of the input, as an archive is read fastest from front to back.
    held_out = np.sort(candidates[:count])
    return examples.select(np.setdiff1d(shuffled, held_out)), examples.select(held_out)
