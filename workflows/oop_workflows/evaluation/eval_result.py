"""The outcome of an evaluation, as objects, JSON and text."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from oop_kernels.metrics.matching import ALL, BUDGETS, THRESHOLDS, RecallStats
from oop_kernels.metrics.precision import OperatingPoint, PrecisionStats
from oop_workflows.evaluation.detections import Detections, corrections_table
from oop_workflows.evaluation.tally import SIZES, SPLITS, TILTS, UNKNOWN, Tally
from oop_workflows.labelled.coverage import Counted, Coverage
from oop_workflows.labelled.label_match import mismatch_notes
from oop_workflows.labelled.recall_tables import HEADLINE, budget_name, figures, recall_table
from oop_workflows.labelled.text_tables import Table, render
from oop_workflows.selection import Best
from oop_workflows.truth import Geometry

FORMAT_VERSION = 1
_JSON_POINTS, _TABLE_POINTS = 100, 5  # Of the precision-recall curve.
_SPLIT_ORDER = {"size": [*SIZES, UNKNOWN], "tilt": [*TILTS, UNKNOWN]}


@dataclass(frozen=True)
class RunResult:
    """One run's figures: `stats.ar(100)`, `stats.recall(100, iou=0.5)`, `split("class")["dog"].ar(100)`."""

    name: str
    source: str
    coverage: Coverage
    tally: Tally
    remarks: tuple[str, ...] = ()
    selection: Best = field(default_factory=Best)  # With `--objects` spelt out.

    @property
    def stats(self) -> RecallStats:
        """Recall over all objects."""
        return self.tally.overall

    @property
    def precision(self) -> PrecisionStats:
        """Precision and recall against the score, at IoU 0.5."""
        return self.tally.precision

    @property
    def has_scores(self) -> bool:
        """False for a table of boxes without scores, whose precision is not measured."""
        return self.precision.objects > 0

    @property
    def operating_point(self) -> OperatingPoint | None:
        """The score threshold with the best F1 at IoU 0.5; None if there are no scores or no matches."""
        return self.precision.operating_point()

    @cached_property
    def detections(self) -> Detections | None:
        """Figures by class, confusions and corrections; None if there are no scores."""
        return Detections.of(self.tally) if self.has_scores else None

    def notes(self) -> list[str]:
        notes = [*self.remarks, *self.coverage.notes()]
        given, labelled = self.tally.classes.given, self.tally.splits["class"].keys()
        if unknown := sorted(given - labelled):
            notes.append(
                Counted.of(unknown).describe("class of the boxes has no labels", "classes of the boxes have no labels")
                + (" So classes are not compared." if given.isdisjoint(labelled) else "")
            )
        return notes

    def split(self, by: str) -> dict[str, RecallStats]:
        """Recall statistics for each group of objects, by "class", "size" or "tilt"."""
        groups = self.tally.splits[by]
        return {name: groups[name] for name in _ordered(by, set(groups))}

    def to_dict(self) -> dict[str, Any]:
        """This run's figures, ready for JSON."""
        best = self.operating_point
        return {
            "name": self.name,
            "source": self.source,
            "images": asdict(self.coverage),
            "proposals": self.tally.proposals,
            "ap50": round(self.precision.average_precision(), 6) if self.has_scores else None,
            "operating_point": _point_figures(best) if best else None,
            "precision_recall": list(map(_point_figures, self.precision.points(_JSON_POINTS))),
            **(self.detections.to_dict() if self.detections else {}),
            **figures(self.stats, BUDGETS, THRESHOLDS),
            **{
                f"by_{by}": {name: figures(stats, (*HEADLINE, ALL)) for name, stats in self.split(by).items()}
                for by in SPLITS
            },
        }


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The recall and precision of one or more runs on the same labels. Print it for the tables."""

    truth_source: str
    truth_format: str
    boxes: Geometry
    runs: tuple[RunResult, ...]
    remarks: tuple[str, ...] = ()
    selection: Best = field(default_factory=Best)

    @property
    def stats(self) -> RecallStats:
        """The first run's recall statistics."""
        return self.runs[0].stats

    @property
    def ar(self) -> dict[int, float]:
        """The first run's average recall at 10, 100 and 1000 proposals."""
        return {budget: self.stats.ar(budget) for budget in HEADLINE}

    @property
    def operating_point(self) -> OperatingPoint | None:
        """The first run's score threshold with the best F1."""
        return self.runs[0].operating_point

    @property
    def budgets(self) -> tuple[int, ...]:
        """The numbers of proposals that the tables show."""
        return (*HEADLINE, ALL) if any(run.tally.most_proposals > HEADLINE[-1] for run in self.runs) else HEADLINE

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: the first run's figures, and every run's under "runs"."""
        runs = [run.to_dict() for run in self.runs]
        truth = {"source": self.truth_source, "format": self.truth_format}
        return {
            "version": FORMAT_VERSION,
            "boxes": str(self.boxes),
            "ground_truth": truth,
            "selection": self.selection.limits(),
            "notes": self.notes(),
            **runs[0],
            "runs": runs,
        }

    def headline(self) -> str:
        iou = "exact rotated IoU" if self.boxes == Geometry.ORIENTED else "upright IoU"
        chosen = f", chosen with {flags}" if (flags := self.selection.flags()) else ""
        return f"Recall of {self.boxes} boxes ({iou}) against {self.truth_format} at {self.truth_source}{chosen}"

    def advice(self) -> list[str]:
        """How to use the best thresholds, and how to read precision."""
        sentences = []
        for run in self.runs:
            if not (run.operating_point and run.detections):
                continue
            flags = replace(run.selection, min_score=run.operating_point.min_score).flags()
            sentences.append(f"{run.name}: the best F1 is at {flags}")
            fewest = run.detections.corrections["fewest"]
            if fewest.min_score is None:
                sentences.append(f"{run.name}: correcting the boxes is no less work than drawing every object.")
            else:
                flags = replace(run.selection, min_score=fewest.min_score).flags()
                counts = f"{fewest.total:,} for {run.stats.objects:,} objects"
                sentences.append(f"{run.name}: the fewest corrections, {counts}, are at {flags}")
        if sentences and self.runs[0].selection.nms is None:
            sentences.append("A second box on an object counts against precision; try --nms 0.3.")
        if any(run.has_scores for run in self.runs):
            sentences.append("Boxes on unlabelled objects count against precision.")
        return sentences

    def notes(self) -> list[str]:
        own = [f"{run.name}: {note}" for run in self.runs for note in run.notes()]
        return [*self.remarks, *own, *mismatch_notes(run.stats for run in self.runs)]

    def tables(self) -> list[Table]:
        return [*self.recall_tables(), *self.split_tables(), *self.precision_tables()]

    def recall_tables(self) -> list[Table]:
        counts = [
            [run.name, f"{run.coverage.evaluated:,}", f"{run.stats.objects:,}", f"{per_image:,.0f}"]
            for run in self.runs
            for per_image in [run.tally.proposals / run.coverage.evaluated]
        ]
        recall = recall_table({run.name: run.stats for run in self.runs}, self.budgets)
        return [Table("Measured", ["Run", "Images", "Objects", "Proposals an image"], counts), recall]

    def split_tables(self) -> list[Table]:
        return [table for by in ("size", "tilt", "class") if (table := self._split_table(by))]

    def precision_tables(self) -> list[Table]:
        header = ["Min score", "Precision", "Recall", "F1"]
        curves = [
            [run.name, *_point_cells(point)] for run in self.runs for point in run.precision.points(_TABLE_POINTS)
        ]
        scored = {run.name: run.detections for run in self.runs if run.detections}
        means = {name: f"{one.mean_ap:.3f}" for name, one in scored.items() if one.mean_ap is not None}
        best = []
        for run in self.runs:
            if run.has_scores:
                mean = [means.get(run.name, "")] if means else []
                ap = f"{run.precision.average_precision():.3f}"
                best.append([run.name, ap, *mean, *_point_cells(run.operating_point)])
        aps = ["AP at 0.5", "Mean AP of classes"] if means else ["AP at 0.5"]
        thresholds = {"fewest": "fewest corrections", "best_f1": "best F1"}
        if self.runs[0].selection.min_score is not None:
            thresholds["all"] = "as chosen"
        tables = [
            Table("Precision against the score, at IoU 0.5", ["Run", *header], curves),
            Table("Best threshold", ["Run", *aps, "Best min score", *header[1:]], best),
            corrections_table(scored, thresholds),
            *(table for name, one in scored.items() for table in one.class_tables(name)),
        ]
        return [table for table in tables if table.rows]

    def __str__(self) -> str:
        return render(self.headline(), self.tables(), [*self.advice(), *self.notes()])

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


def _point_figures(point: OperatingPoint) -> dict[str, float]:
    return {"min_score": point.min_score, "precision": round(point.precision, 6), "recall": round(point.recall, 6)}


def _point_cells(point: OperatingPoint | None) -> list[str]:
    if point is None:
        return ["none"] * 4
    return [f"{point.min_score:g}", *(f"{share:.3f}" for share in (point.precision, point.recall, point.f1))]


def _ordered(by: str, names: set[str]) -> list[str]:
    return [name for name in _SPLIT_ORDER[by] if name in names] if by in _SPLIT_ORDER else sorted(names)
