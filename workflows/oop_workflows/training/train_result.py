"""What `train` returns and prints."""

from dataclasses import dataclass, replace
from enum import StrEnum

from oop_kernels.metrics.matching import RecallStats
from oop_workflows.labelled.coverage import FEW_OBJECTS, Counted, Coverage
from oop_workflows.labelled.recall_tables import HEADLINE, mean_ar, recall_table
from oop_workflows.labelled.text_tables import Table, render
from oop_workflows.teaching.report import Figures, figures_table

# The least data from which a density is learned anew. The shipped model's was trained on about a million views.
LEAST_VIEWS, LEAST_SMALL_OBJECTS = 500_000, 1000


class Density(StrEnum):
    """Where a trained model's density of too-small objects comes from."""

    KEPT = "kept"  # from the starting model
    LEARNED = "learned"  # from the labels
    NONE = "none"


@dataclass(frozen=True, repr=False)
class TrainResult:
    """How the starting model and the new one do on the held-out images. Print it for a summary.

    Attributes:
        output: The model file's URL.
        before: Recall of the starting model, or with `from_backbone` of the default one.
        after: Recall of the new model.
        detection: AP at IoU 0.5, F1 at the model's threshold and the share of right classes, before and after.
        classes: The names that the model gives; none for a general model.
        by_set: Recall before and after, for each set that has held-out images.
        density: Whether the model `kept` its density, `learned` one, or has `none`.
        coverage: The images that could not be read, and the images and labels that could not be paired.
    """

    output: str
    before: RecallStats
    after: RecallStats
    detection: tuple[Figures, Figures]
    classes: tuple[str, ...]
    by_set: dict[str, tuple[RecallStats, RecallStats]]
    density: Density
    coverage: Coverage

    @property
    def is_worse(self) -> bool:
        """A detector is judged by its AP, and a general model by its recall."""
        if self.classes:
            return self.detection[1].ap < self.detection[0].ap
        return mean_ar(self.after, HEADLINE) < mean_ar(self.before, HEADLINE)

    def __repr__(self) -> str:
        tables = [recall_table({"before": self.before, "after": self.after}, HEADLINE)]
        if self.classes:
            tables.append(figures_table("Model", *self.detection))
        if len(self.by_set) > 1:
            rows = [
                [name, f"{after.objects:,}", f"{before.ar(100):.3f}", f"{after.ar(100):.3f}"]
                for name, (before, after) in self.by_set.items()
            ]
            tables.append(Table("Sets", ["Set", "Objects", "AR at 100 before", "after"], rows))
        notes = replace(self.coverage, failed=Counted()).notes()
        if self.coverage.failed.count:
            notes.append(self.coverage.failed.describe("image could not be read", "images could not be read"))
        if self.after.objects < FEW_OBJECTS:
            notes.append("So few held-out objects make these figures noisy.")
        gives = f"the classes {', '.join(self.classes)}" if self.classes else "no classes"
        notes.append(f"Wrote {self.output}, for `oop run --model`. It gives {gives}.")
        if self.density == Density.NONE:
            notes.append(
                "It does not predict where objects are too small, so runs zoom by a simpler rule. Learning that takes "
                f"{LEAST_VIEWS:,} views (steps × batch size) and {LEAST_SMALL_OBJECTS:,} labelled objects that small."
            )
        if self.is_worse:
            notes.append("The new model is worse than the one before it on these images.")
        return render(f"Measured on {self.after.objects:,} held-out objects", tables, notes)
