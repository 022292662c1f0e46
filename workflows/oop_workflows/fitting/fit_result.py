"""The outcome of a fit, and the plain verdict on it."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from oop_kernels.matching import RecallStats
from oop_kernels.weights import Fit
from oop_workflows.labelled.coverage import Coverage
from oop_workflows.labelled.recall_tables import budgets_for, figures, mean_ar, recall_table
from oop_workflows.labelled.text_tables import Table, render
from oop_workflows.truth import Geometry

# A smaller change in mean AR does not show in three decimals.
_NO_CHANGE = 0.0005
# With fewer held-out objects, recall's standard error can pass .05.
_FEW_OBJECTS = 100


@dataclass(frozen=True, repr=False)
class FitResult:
    """A fit, with recall `before` and `after` it on the `held_out` images that it never saw. Print it for a summary."""

    fit: Fit
    output: str | None
    default_weights: dict[str, float]
    boxes: Geometry
    before: RecallStats
    after: RecallStats
    held_out: tuple[str, ...]
    coverage: Coverage
    tile: int | None = None

    @property
    def weights(self) -> tuple[float, ...]:
        return self.fit.weights

    @property
    def is_worse(self) -> bool:
        return mean_ar(self.after, self.tile) <= mean_ar(self.before, self.tile) - _NO_CHANGE

    def verdict(self) -> str:
        before, after = mean_ar(self.before, self.tile), mean_ar(self.after, self.tile)
        change = f"mean AR on the held-out images went from {before:.3f} to {after:.3f}"
        if self.is_worse:
            return f"The fit is worse than the defaults: {change}. Run without --weights."
        if after < before + _NO_CHANGE:
            return f"The fit is no better than the defaults: {change}."
        return f"The fit is better than the defaults: {change}."

    def to_dict(self) -> dict[str, Any]:
        held_out = {name: figures(stats, budgets_for(self.tile)) for name, stats in self._compared().items()}
        return {
            **json.loads(self.fit.to_bytes()),
            "cues": list(self.default_weights),
            "images": asdict(self.coverage),
            "held_out": {"image_ids": list(self.held_out), "boxes": str(self.boxes), **held_out},
            "worse": self.is_worse,
            "verdict": self.verdict(),
        }

    def __str__(self) -> str:
        training = self.coverage.evaluated - len(self.held_out)
        headline = (
            f"Fitted the {self.fit.preset} preset on {training:,} images, and measured "
            f"{self.boxes} recall on {len(self.held_out):,} others with {self.before.objects:,} objects"
        )
        rows = [
            [cue, f"{default:.3f}", f"{fitted:.3f}"]
            for (cue, default), fitted in zip(self.default_weights.items(), self.weights, strict=True)
        ]
        recall = recall_table(self._compared(), budgets_for(self.tile))
        notes = self.coverage.notes()
        if self.weights == tuple(self.default_weights.values()):
            notes.append("The default weights are kept, as regressed ones found less in the training images.")
        if self.fit.extras:
            notes.append("Seed sizes and the ranker's last layer are fitted too.")
        if self.fit.scale:
            notes.append(f"The fit searches at scale {self.fit.scale:g}.")
        if self.before.objects < _FEW_OBJECTS:
            notes.append("So few held-out objects make the comparison noisy.")
        if self.output:
            tile = f" --tile {self.tile}" if self.tile else ""
            notes.append(f"Wrote {self.output}, for `oop run --preset {self.fit.preset}{tile} --weights`.")
        return render(
            headline, [Table("Weights", ["Cue", "Default", "Fitted"], rows), recall], [*notes, self.verdict()]
        )

    __repr__ = __str__

    def _compared(self) -> dict[str, RecallStats]:
        return {"before": self.before, "after": self.after}
