"""A run taken as a detector: what its best threshold finds of each class, and what is left to correct."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

from oop_kernels.metrics.precision import Corrections
from oop_workflows.evaluation.tally import Tally
from oop_workflows.labelled.text_tables import Table

_CONFUSIONS_SHOWN = 10


class ClassFigures(NamedTuple):
    """One labelled class at the threshold with the best F1. An object found under a wrong class counts as found."""

    objects: int
    recall: float
    missed: int
    wrong_class: int
    ap50: float | None  # Over all thresholds; None if classes are not measured.


class Confusion(NamedTuple):
    labelled: str
    given: str
    objects: int


@dataclass(frozen=True)
class Detections:
    """One run's figures by class, and its corrections.

    Attributes:
        classes: Each labelled class, lowest recall first.
        confusions: At the threshold with the best F1, commonest first.
        mean_ap: The mean of the classes' AP at IoU 0.5. None if no box has one of the labels' classes.
        corrections: At the thresholds "fewest" and "best_f1", and for "all" the boxes that were measured.
    """

    classes: dict[str, ClassFigures]
    confusions: list[Confusion]
    mean_ap: float | None
    corrections: dict[str, Corrections]

    @classmethod
    def of(cls, tally: Tally) -> "Detections":
        objects = {name: stats.objects for name, stats in tally.splits["class"].items()}
        hits, aps = tally.classes.hits(), {}
        if tally.classes.given.isdisjoint(objects):
            hits = hits._replace(given=hits.labelled)
        else:
            # A batch without proposals has no histograms, but its objects count.
            for name, stats in tally.classes.precision.items():
                aps[name] = replace(stats, objects=objects[name]).average_precision()

        best = tally.precision.operating_point()
        found, wrong, confusions = Counter[str](), Counter[str](), []
        for (labelled, given), count in hits.pairs(best.min_score if best else math.inf).items():
            found[labelled] += count
            if given != labelled:
                wrong[labelled] += count
                confusions.append(Confusion(labelled, given, count))
        confusions.sort(key=lambda one: (-one.objects, one))
        classes = {}
        for name in sorted(objects, key=lambda name: (found[name] / objects[name], -objects[name], name)):
            total = objects[name]
            classes[name] = ClassFigures(total, found[name] / total, total - found[name], wrong[name], aps.get(name))

        precision, misnamed = tally.precision, hits.misnamed()
        corrections = {"fewest": precision.fewest_corrections(misnamed)}
        if best:
            corrections["best_f1"] = precision.corrections(best.min_score, misnamed)
            corrections["all"] = precision.corrections(float(precision.thresholds[-1]), misnamed)
        return cls(classes, confusions, fmean(aps.values()) if aps else None, corrections)

    def to_dict(self) -> dict[str, Any]:
        return {
            "mean_ap50": self.mean_ap,
            "classes": {name: figures._asdict() for name, figures in self.classes.items()},
            "confusions": [confusion._asdict() for confusion in self.confusions],
            "corrections": {name: {**one._asdict(), "total": one.total} for name, one in self.corrections.items()},
        }

    def class_tables(self, run: str) -> list[Table]:
        """The classes, and those most confused, under the name of the run."""
        if "best_f1" not in self.corrections:
            return []
        where = f"{run} at --min-score {self.corrections['best_f1'].min_score:g}"
        header = ["Class", "Objects", "Recall", "Missed", "Wrong class", "AP at 0.5"]
        rows = [
            [name, f"{objects:,}", f"{recall:.3f}", f"{missed:,}", f"{wrong:,}", f"{ap or 0:.3f}"]
            for name, (objects, recall, missed, wrong, ap) in self.classes.items()
        ]
        columns = 4 if self.mean_ap is None else 6
        title = f"Classes of {where}, worst first"
        tables = [Table(title, header[:columns], [row[:columns] for row in rows], is_titled=True)]
        if shown := self.confusions[:_CONFUSIONS_SHOWN]:
            part = f" ({len(shown)} of {len(self.confusions):,} pairs)" if shown != self.confusions else ""
            rows = [[labelled, given, f"{count:,}"] for labelled, given, count in shown]
            title = f"Confused classes of {where}{part}"
            tables.append(Table(title, ["Labelled", "Taken for", "Objects"], rows, 2, is_titled=True))
        return tables


def corrections_table(runs: dict[str, Detections], thresholds: dict[str, str]) -> Table:
    """`thresholds` gives the words for each key of `Detections.corrections` that is to be shown."""
    rows = []
    for name, run in runs.items():
        objects = sum(figures.objects for figures in run.classes.values())
        for key, words in thresholds.items():
            if one := run.corrections.get(key):
                score = "no boxes" if one.min_score is None else f"{one.min_score:g}"
                wrong = "" if run.mean_ap is None else f"{one.wrong_classes:,}"
                counts = [f"{one.deletions:,}", f"{one.additions:,}", wrong, f"{one.total:,}", f"{objects:,}"]
                rows.append([name, words, score, *counts])
    header = ["Run", "Threshold", "Min score", "Deletions", "Additions", "Wrong classes", "Corrections", "Objects"]
    return Table("Corrections", header, rows, text_columns=2)
