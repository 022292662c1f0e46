"""Which images were measured, and which were not: nothing is dropped without being counted."""

from collections.abc import Sequence
from dataclasses import dataclass

from oop_kernels.errors import OopError
from oop_workflows.truth import GroundTruth, Pairing

EXAMPLES = 10
# With fewer held-out objects, a figure's standard error can pass .05.
FEW_OBJECTS = 100


@dataclass(frozen=True)
class Counted:
    """How many images, and the names of the first few."""

    count: int = 0
    examples: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: Sequence[str]) -> "Counted":
        return cls(len(names), tuple(names[:EXAMPLES]))

    def __add__(self, other: "Counted") -> "Counted":
        return Counted(self.count + other.count, (self.examples + other.examples)[:EXAMPLES])

    def describe(self, one: str, many: str) -> str:
        shown = ", ".join(self.examples[:3]) + (", …" if self.count > 3 else "")
        return f"{self.count:,} {one if self.count == 1 else many} ({shown})."


@dataclass(frozen=True)
class Coverage:
    """The counts of the images that were measured, and of those that were not.

    Attributes:
        evaluated: Images with both labels and a result, failed ones included.
        failed: Those of them that could not be searched; their objects count as missed.
        absent: Labelled images with no result; their `absent_objects` are left out of recall.
        unlabelled: Images with a result but no labels.
    """

    evaluated: int
    failed: Counted
    absent: Counted
    absent_objects: int
    unlabelled: Counted

    @classmethod
    def of(cls, truth: GroundTruth, pairing: Pairing, failed: Counted, unlabelled: Counted, where: str) -> "Coverage":
        """Count the images of a pairing. Raises `OopError` if there is nothing to measure."""
        if not len(pairing.labels):
            labels, images = truth.names[:1].tolist(), unlabelled.examples[:1]
            raise OopError(
                f"None of the {len(truth):,} labelled images{''.join(f' (such as {name})' for name in labels)} is "
                f"among the {unlabelled.count:,} images of {where}{''.join(f' (such as {name})' for name in images)}."
                f" They were read as {truth.format}."
            )
        if not truth.counts[pairing.labels].any():
            raise OopError(f"The labels of the {len(pairing.labels):,} images of {where} hold no objects.")
        absent = Counted.of(truth.names[pairing.absent].tolist())
        return cls(len(pairing.labels), failed, absent, int(truth.counts[pairing.absent].sum()), unlabelled)

    def notes(self) -> list[str]:
        left_out = f"not among the images, so {self.absent_objects:,} objects are left out"
        kinds = [
            (
                self.failed,
                "image failed, and its objects count as missed",
                "images failed, and their objects count as missed",
            ),
            (self.absent, f"labelled image is {left_out}", f"labelled images are {left_out}"),
            (self.unlabelled, "image has no labels", "images have no labels"),
        ]
        return [counted.describe(one, many) for counted, one, many in kinds if counted.count]
