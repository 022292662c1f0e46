"""The outcome of a fit: a head for `learned`, or cue weights for `paper`."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any

from oop_kernels.metrics.matching import RecallStats
from oop_kernels.weights import Fit
from oop_workflows.labelled.coverage import FEW_OBJECTS, Coverage
from oop_workflows.labelled.recall_tables import figures, mean_ar, recall_table
from oop_workflows.labelled.text_tables import Table, render
from oop_workflows.teaching.report import Teaching
from oop_workflows.truth import Geometry

# A smaller change in mean AR may not show in three decimals.
_NO_CHANGE = 0.001


@dataclass(frozen=True, repr=False, kw_only=True)
class FitResult(ABC):
    """What `fit` learned. Print it for a summary."""

    output: str | None
    coverage: Coverage
    tile: int | None

    @property
    @abstractmethod
    def fit(self) -> Fit:
        """The content of the weights file."""

    @property
    def weights(self) -> tuple[float, ...]:
        return self.fit.weights

    def to_dict(self) -> dict[str, Any]:
        """What `oop fit --json` prints: the weights file without the head's numbers, and what was measured."""
        written = json.loads(replace(self.fit, head=None).to_bytes())
        del written["head"]
        return written | {"images": asdict(self.coverage)}

    def __repr__(self) -> str:
        return str(self)

    def _notes(self, *own: str) -> list[str]:
        tile = f" --tile {self.tile}" if self.tile else ""
        wrote = [f"Wrote {self.output}, for `oop run --preset {self.fit.preset}{tile} --weights`."]
        return [*self.coverage.notes(), *own, *(wrote if self.output else [])]


@dataclass(frozen=True, repr=False, kw_only=True)
class HeadResult(FitResult):
    teaching: Teaching

    @property
    def fit(self) -> Fit:
        return self.teaching.fit

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | self.teaching.to_dict()

    def __str__(self) -> str:
        return render(self.teaching.headline(), self.teaching.tables(), self._notes(*self.teaching.notes))


@dataclass(frozen=True, repr=False, kw_only=True)
class CueResult(FitResult):
    """Regressed cue weights, compared with the defaults on held-out images.

    Attributes:
        learned: What was learned, whether or not it helps.
        defaults: The fit that changes nothing.
        before, after: Recall with `defaults` and with `learned`.
        budgets: The numbers of proposals at which AR is compared.
        held_out: The ids of the images on which recall was measured.
        training_images: The number of images learned from.
    """

    learned: Fit
    defaults: Fit
    cue_names: tuple[str, ...]
    boxes: Geometry
    before: RecallStats
    after: RecallStats
    budgets: tuple[int, ...]
    held_out: tuple[str, ...]
    training_images: int

    @property
    def fit(self) -> Fit:
        """What was learned if that is better, or else the defaults."""
        return self.learned if self.is_better else self.defaults

    @property
    def is_better(self) -> bool:
        return mean_ar(self.after, self.budgets) >= mean_ar(self.before, self.budgets) + _NO_CHANGE

    @property
    def is_worse(self) -> bool:
        return mean_ar(self.after, self.budgets) <= mean_ar(self.before, self.budgets) - _NO_CHANGE

    def verdict(self) -> str:
        before, after = mean_ar(self.before, self.budgets), mean_ar(self.after, self.budgets)
        change = f"mean AR on the held-out images went from {before:.3f} to {after:.3f}"
        if self.is_better:
            return f"The fit is better than the defaults: {change}."
        return (
            f"The fit is {'worse' if self.is_worse else 'no better'} than the defaults: {change}. "
            "It is dropped, and the weights written are equal to the defaults."
        )

    def to_dict(self) -> dict[str, Any]:
        held_out = {name: figures(stats, self.budgets) for name, stats in self._recalls().items()}
        return super().to_dict() | {
            "cues": list(self.cue_names),
            "held_out": {"image_ids": list(self.held_out), "boxes": str(self.boxes), **held_out},
            "worse": self.is_worse,
            "equals_defaults": not self.is_better,
            "verdict": self.verdict(),
        }

    def __str__(self) -> str:
        headline = (
            f"Fitted the {self.fit.preset} preset on {self.training_images:,} images, and measured "
            f"{self.boxes} recall on {len(self.held_out):,} others with {self.before.objects:,} objects"
        )
        weights = [
            [cue, f"{default:.3f}", f"{fitted:.3f}"]
            for cue, default, fitted in zip(self.cue_names, self.defaults.weights, self.learned.weights, strict=True)
        ]
        tables = [Table("Weights", ["Cue", "Default", "Fitted"], weights), recall_table(self._recalls(), self.budgets)]
        noisy = ["So few held-out objects make the comparison noisy."] if self.before.objects < FEW_OBJECTS else []
        return render(headline, tables, [*self._notes(*noisy), self.verdict()])

    def _recalls(self) -> dict[str, RecallStats]:
        return {"before": self.before, "after": self.after}
