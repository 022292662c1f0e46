"""What a head's teaching gives, and what the user is told of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from oop_kernels.weights import Fit
from oop_workflows.labelled.text_tables import Table


class Figures(NamedTuple):
    """How well boxes find held-out objects, at IoU 0.5 after suppression. `right_class` is a share of those found."""

    ap: float
    f1: float
    right_class: float | None
    threshold: float | None


def figures_table(title: str, before: Figures, after: Figures) -> Table:
    rows = [
        [name, *("-" if figure is None else f"{figure:.3f}" for figure in figures)]
        for name, figures in (("before", before), ("after", after))
    ]
    return Table(title, [title, "AP at 0.5", "F1", "Right class", "Threshold"], rows)


@dataclass(frozen=True)
class Teaching:
    """A fit with a head.

    Attributes:
        images: the number of images with objects that it learned from.
        objects: the number of those objects, by class.
        before, after: cross-validated figures without and with the head; None for examples, or for one object.
    """

    fit: Fit
    images: int
    objects: dict[str, int]
    before: Figures | None
    after: Figures | None
    notes: tuple[str, ...]

    def headline(self) -> str:
        form = "upright" if self.fit.head and self.fit.head["upright"] else "oriented"
        count = sum(self.objects.values())
        boxes = f"{count:,} {form} {'box' if count == 1 else 'boxes'}"
        return f"Learned from {boxes} in {self.images:,} {'image' if self.images == 1 else 'images'}"

    def tables(self) -> list[Table]:
        tables = [
            Table("Classes", ["Class", "Objects"], [[name, f"{count:,}"] for name, count in self.objects.items()])
        ]
        if self.before and self.after:
            tables.append(figures_table("Cross-validated", self.before, self.after))
        return tables

    def to_dict(self) -> dict[str, Any]:
        figures = self.before and self.after and {"before": self.before._asdict(), "after": self.after._asdict()}
        return {
            "detector": self.fit.detector,
            "objects": self.objects,
            "cross_validated": figures,
            "notes": list(self.notes),
        }
