"""What an evaluation keeps of a batch of images. Tallies add up, and do not grow with the proposals."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from oop_kernels.metrics.matching import Overlaps, RecallStats, pair_scored
from oop_kernels.metrics.precision import PrecisionStats
from oop_workflows.evaluation.candidates import Candidates
from oop_workflows.evaluation.class_tally import ClassTally, tally_classes
from oop_workflows.truth import Geometry, GroundTruth, Objects

MISSES_KEPT = 12
_LARGE_PIXELS, _MISSES_A_LARGE_IMAGE = 16_000_000, 4
# COCO's bounds, on the mask's area where there is one.
SIZES = {"small": 0, "medium": 32**2, "large": 96**2}
TILTS = {"0-5°": 0, "5-15°": 5, "15-30°": 15, "30-45°": 30}
UNKNOWN = "unknown"
SPLITS = ("class", "size", "tilt")


class Miss(NamedTuple):
    """A badly covered object, and the proposal nearest to it.

    Misses sort by `turn`, so that images take turns in the report, and then by lowest IoU and largest area.
    """

    turn: int  # 0 for an image's worst miss, 1 for its next, and so on; a large image has several in each turn
    iou: float
    negative_area: float
    image_id: str
    label: str
    truth: list[float]
    rank: int
    proposal: list[float] | None


@dataclass
class Tally:
    overall: RecallStats = field(default_factory=RecallStats.empty)
    splits: dict[str, dict[str, RecallStats]] = field(default_factory=lambda: {split: {} for split in SPLITS})
    misses: list[Miss] = field(default_factory=list)
    proposals: int = 0
    most_proposals: int = 0
    precision: PrecisionStats = field(default_factory=PrecisionStats.empty)
    classes: ClassTally = field(default_factory=ClassTally)

    def add(self, other: "Tally") -> None:
        self.overall += other.overall
        self.precision += other.precision
        self.classes.add(other.classes)
        for split, groups in other.splits.items():
            own = self.splits[split]
            own |= {name: own[name] + stats if name in own else stats for name, stats in groups.items()}
        self.misses = sorted(self.misses + other.misses)[:MISSES_KEPT]
        self.proposals += other.proposals
        self.most_proposals = max(self.most_proposals, other.most_proposals)


def tally(
    truth: GroundTruth, form: Geometry, image_ids: list[str], candidates: Candidates, classes: list[str]
) -> Tally:
    """Match a batch's proposals with its labels, which are of the same images in the same order.

    `classes` holds the labelled classes of all batches.
    """
    proposals, scores, spans, _ = candidates
    objects, counts = truth.objects, candidates.counts
    rows = np.column_stack([truth.offsets[:-1], truth.offsets[1:]])
    overlaps, taken = pair_scored(objects.shaped(form), rows, proposals, spans, scores)
    precision, by_class = PrecisionStats.empty(), ClassTally()
    if scores is not None:
        labelled = candidates.rows()
        precision = PrecisionStats.of(len(objects), scores[labelled], taken[labelled] >= 0)
        by_class = tally_classes(truth, form, candidates, taken, classes)
    splits = {
        split: {
            name: stats
            for name, stats in zip(names, RecallStats.by_group(overlaps, groups, len(names)), strict=True)
            if stats.objects
        }
        for split, (names, groups) in zip(SPLITS, (_classes(objects), _sizes(truth), _tilts(objects)), strict=True)
    }
    overall = sum(splits["size"].values(), RecallStats.empty())
    misses = _worst_misses(truth, form, image_ids, proposals, spans, overlaps)
    return Tally(overall, splits, misses, int(counts.sum()), int(counts.max(initial=0)), precision, by_class)


def _classes(objects: Objects) -> tuple[list[str], np.ndarray]:
    positions: dict[str, int] = {}
    groups = [positions.setdefault(name, len(positions)) for name in objects.classes.tolist()]
    return list(positions), np.array(groups, np.int64)


def _sizes(truth: GroundTruth) -> tuple[list[str], np.ndarray]:
    areas = truth.objects.areas
    # Labels given as fractions have no size in pixels if their image could not be decoded.
    unknown = (areas == 0) & np.repeat(truth.sizes[:, 0] == 0, truth.counts)
    return [*SIZES, UNKNOWN], np.where(unknown, len(SIZES), np.digitize(areas, list(SIZES.values())[1:]))


def _tilts(objects: Objects) -> tuple[list[str], np.ndarray]:
    """The names of the tilt groups, and each object's group, by its angle to the nearest axis."""
    degrees = np.degrees(np.abs(objects.boxes[:, 4]))
    groups = np.digitize(np.minimum(degrees, 90 - degrees).round(3), list(TILTS.values())[1:])
    return [*TILTS, UNKNOWN], np.where(objects.oriented, groups, len(TILTS))


def _worst_misses(
    truth: GroundTruth,
    form: Geometry,
    image_ids: list[str],
    proposals: np.ndarray,
    spans: np.ndarray,
    overlaps: Overlaps,
) -> list[Miss]:
    """The worst of the objects that no proposal covers at IoU 0.5. Images without proposals are left out."""
    objects, best = truth.objects, overlaps.best[:, -1]
    owners = np.repeat(np.arange(len(truth)), truth.counts)
    missed = np.flatnonzero((best < 0.5) & (objects.areas > 0) & (spans[:, 1] > spans[:, 0])[owners])
    missed = missed[np.lexsort((-objects.areas[missed], best[missed]))]
    by_image = np.argsort(owners[missed], kind="stable")
    grouped, turns = owners[missed][by_image], np.empty(len(missed), int)
    per_turn = np.where(truth.sizes.prod(axis=1, dtype=float) > _LARGE_PIXELS, _MISSES_A_LARGE_IMAGE, 1)
    turns[by_image] = (np.arange(len(missed)) - np.searchsorted(grouped, grouped)) // per_turn[grouped]
    kept = np.argsort(turns, kind="stable")[:MISSES_KEPT]
    return [
        Miss(
            int(turn),
            float(best[row]),
            -float(objects.areas[row]),
            image_ids[owners[row]],
            objects.classes[row],
            objects.shaped(form)[row].tolist(),
            rank := int(overlaps.nearest[row]),
            proposals[spans[owners[row], 0] + rank].tolist() if rank >= 0 else None,
        )
        for row, turn in zip(missed[kept], turns[kept], strict=True)
    ]
