"""The outcome of an evaluation, as objects, JSON and text."""

from dataclasses import asdict, dataclass
from typing import Any

from oop_kernels.matching import ALL, BUDGETS, THRESHOLDS, RecallStats
from oop_workflows.evaluation.tally import SIZES, SPLITS, TILTS, UNKNOWN, Tally
from oop_workflows.labelled.coverage import Coverage
from oop_workflows.labelled.recall_tables import HEADLINE, budget_name, figures, recall_table
from oop_workflows.labelled.text_tables import Table, render
from oop_workflows.truth import Geometry

FORMAT_VERSION = 1
_SPLIT_ORDER = {"size": [*SIZES, UNKNOWN], "tilt": [*TILTS, UNKNOWN]}


@dataclass(frozen=True)
class RunResult:
    """One run's recall: `stats.ar(100)`, `stats.recall(100, iou=0.5)`, `split("class")["dog"].ar(100)`."""

    name: str
    source: str
    coverage: Coverage
    tally: Tally
    remarks: tuple[str, ...] = ()

    @property
    def stats(self) -> RecallStats:
        return self.tally.overall

    def split(self, by: str) -> dict[str, RecallStats]:
        """By "class", "size" or "tilt"."""
        groups = self.tally.splits[by]
        return {name: groups[name] for name in _ordered(by, set(groups))}

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "source": self.source,
            "images": asdict(self.coverage),
            "proposals": self.tally.proposals,
            **figures(self.stats, BUDGETS, THRESHOLDS),
            **{
                f"by_{by}": {name: figures(stats, (*HEADLINE, ALL)) for name, stats in self.split(by).items()}
                for by in SPLITS
            },
        }


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The recall of one or more runs on the same labels. Print it for the tables."""

    truth_source: str
    truth_format: str
    boxes: Geometry
    runs: tuple[RunResult, ...]
    remarks: tuple[str, ...] = ()

    @property
    def stats(self) -> RecallStats:
        """Of the first run."""
        return self.runs[0].stats

    @property
    def ar(self) -> dict[int, float]:
        """The first run's average recall at 10, 100 and 1000 proposals."""
        return {budget: self.stats.ar(budget) for budget in HEADLINE}

    @property
    def budgets(self) -> tuple[int, ...]:
        """Those worth a column."""
        return (*HEADLINE, ALL) if any(run.tally.most_proposals > HEADLINE[-1] for run in self.runs) else HEADLINE

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: the first run's figures, and every run's under "runs"."""
        runs = [run.to_dict() for run in self.runs]
        truth = {"source": self.truth_source, "format": self.truth_format}
        return {
            "version": FORMAT_VERSION,
            "boxes": str(self.boxes),
            "ground_truth": truth,
            "notes": self.notes(),
            **runs[0],
            "runs": runs,
        }

    def headline(self) -> str:
        iou = "exact rotated IoU" if self.boxes == Geometry.ORIENTED else "upright IoU"
        return f"Recall of {self.boxes} boxes ({iou}) against {self.truth_format} at {self.truth_source}"

    def notes(self) -> list[str]:
        own = [f"{run.name}: {note}" for run in self.runs for note in (*run.remarks, *run.coverage.notes())]
        return [*self.remarks, *own]

    def tables(self) -> list[Table]:
        counts = [
            [run.name, f"{run.coverage.evaluated:,}", f"{run.stats.objects:,}", f"{per_image:,.0f}"]
            for run in self.runs
            for per_image in [run.tally.proposals / run.coverage.evaluated]
        ]
        recall = recall_table({run.name: run.stats for run in self.runs}, self.budgets)
        splits = [table for by in ("size", "tilt", "class") if (table := self._split_table(by))]
        return [Table("Measured", ["Run", "Images", "Objects", "Proposals an image"], counts), recall, *splits]

    def __str__(self) -> str:
        return render(self.headline(), self.tables(), self.notes())

    __repr__ = __str__

    def _split_table(self, by: str) -> Table | None:
        names = _ordered(by, {name for run in self.runs for name in run.tally.splits[by]})
        if by == "tilt" and names == [UNKNOWN]:
            return None
        compared, last = len(self.runs) > 1, self.budgets[-1]
        rows = [
            [
                name,
                *[run.name] * compared,
                f"{stats.objects:,}",
                *(f"{stats.ar(budget):.3f}" for budget in self.budgets),
                f"{stats.recall(100):.3f}",
                f"{stats.recall(last):.3f}",
            ]
            for name in names
            for run in self.runs
            if (stats := run.tally.splits[by].get(name))
        ]
        ars = [f"AR@{budget_name(budget)}" for budget in self.budgets]
        header = [by.title(), *["Run"] * compared, "Objects", *ars, "R.5@100", f"R.5@{budget_name(last)}"]
        return Table(f"By {by}", header, rows, text_columns=1 + compared)


def _ordered(by: str, names: set[str]) -> list[str]:
    return [name for name in _SPLIT_ORDER[by] if name in names] if by in _SPLIT_ORDER else sorted(names)
