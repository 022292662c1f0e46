"""The outcome of a fit: recall and cost against the defaults, and which of the two was written."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from oop_kernels.metrics.matching import RecallStats
from oop_kernels.weights import Fit
from oop_workflows.fitting.measures import SearchCost
from oop_workflows.labelled.coverage import Coverage
from oop_workflows.labelled.recall_tables import figures, mean_ar, recall_table
from oop_workflows.labelled.text_tables import Table, render
from oop_workflows.truth import Geometry

# A smaller change in mean AR may not show in three decimals.
_NO_CHANGE = 0.001
# With fewer held-out objects, recall's standard error can pass .05.
_FEW_OBJECTS = 100


@dataclass(frozen=True, repr=False, kw_only=True)
class FitResult:
    """What `fit` learned, compared with the defaults on held-out images. Print it for a summary.

    Attributes:
        learned: What was learned, whether or not it helps. The property `fit` is what was written.
        defaults: The fit that changes nothing.
        before, after: Recall with `defaults` and with `learned`.
        cost_before, cost_after: The views and CPU time of those two searches.
        budgets: The numbers of proposals at which AR is compared.
        held_out: The ids of the images on which recall and cost were measured.
        training_images: The number of images learned from.
        notes: Sentences on the choices that were made.
    """

    learned: Fit
    defaults: Fit
    cue_names: tuple[str, ...]
    output: str | None
    boxes: Geometry
    before: RecallStats
    after: RecallStats
    cost_before: SearchCost
    cost_after: SearchCost
    budgets: tuple[int, ...]
    held_out: tuple[str, ...]
    training_images: int
    coverage: Coverage
    notes: tuple[str, ...] = ()
    tile: int | None = None

    @property
    def fit(self) -> Fit:
        """The content of the weights file: what was learned if that is better, or else the defaults."""
        return self.learned if self.is_better else self.defaults

    @property
    def weights(self) -> tuple[float, ...]:
        return self.fit.weights

    @property
    def default_weights(self) -> dict[str, float]:
        return dict(zip(self.cue_names, self.defaults.weights, strict=True))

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
        """What `oop fit --json` prints."""
        held_out = {name: figures(stats, self.budgets) for name, stats in self._recalls().items()}
        return {
            **json.loads(self.fit.to_bytes()),
            "cues": list(self.cue_names),
            "images": asdict(self.coverage),
            "held_out": {"image_ids": list(self.held_out), "boxes": str(self.boxes), **held_out},
            "cost": {
                name: {"views_per_image": round(cost.views_per_image, 2), "ms_per_image": round(cost.ms_per_image, 1)}
                for name, cost in self._costs().items()
            },
            "worse": self.is_worse,
            "equals_defaults": not self.is_better,
            "notes": list(self.notes),
            "verdict": self.verdict(),
        }

    def __str__(self) -> str:
        headline = (
            f"Fitted the {self.fit.preset} preset on {self.training_images:,} images, and measured "
            f"{self.boxes} recall on {len(self.held_out):,} others with {self.before.objects:,} objects"
        )
        weights = [
            [cue, f"{default:.3f}", f"{fitted:.3f}"]
            for (cue, default), fitted in zip(self.default_weights.items(), self.learned.weights, strict=True)
        ]
        costs = [
            [name, self._search_name(fit), f"{cost.views_per_image:,.1f}", f"{cost.ms_per_image:,.0f}"]
            for (name, cost), fit in zip(self._costs().items(), (self.defaults, self.learned), strict=True)
        ]
        tables = [
            Table("Weights", ["Cue", "Default", "Fitted"], weights),
            recall_table(self._recalls(), self.budgets),
            Table("Cost", ["Run", "Search", "Views an image", "CPU ms an image"], costs, 2),
        ]
        notes = [*self.coverage.notes(), *self.notes]
        if self.is_better and self.cost_before.seconds:
            notes.append(
                f"The fit searches with {self._search_name(self.fit)}, which takes "
                f"{self.cost_after.seconds / self.cost_before.seconds:.1f} times the CPU time of the defaults."
            )
        if self.before.objects < _FEW_OBJECTS:
            notes.append("So few held-out objects make the comparison noisy.")
        if self.output:
            tile = f" --tile {self.tile}" if self.tile else ""
            notes.append(f"Wrote {self.output}, for `oop run --preset {self.fit.preset}{tile} --weights`.")
        return render(headline, tables, [*notes, self.verdict()])

    __repr__ = __str__

    def _search_name(self, fit: Fit) -> str:
        if self.tile:
            return f"tiles at scale {fit.scale or 1:g}"
        return f"scale {fit.scale:g}" if fit.scale else "automatic zoom"

    def _recalls(self) -> dict[str, RecallStats]:
        return {"before": self.before, "after": self.after}

    def _costs(self) -> dict[str, SearchCost]:
        return {"before": self.cost_before, "after": self.cost_after}
