"""Recall at a few budgets of proposals, as a table, as JSON and as one figure."""

from typing import Any

import numpy as np

from oop_kernels.metrics.matching import ALL, RecallStats, match
from oop_kernels.proposals import Proposals
from oop_kernels.settings import Settings
from oop_workflows.labelled.text_tables import Table
from oop_workflows.truth import Geometry, Objects

HEADLINE = (10, 100, 1000)


def recall_of(found: Proposals, objects: Objects, form: Geometry) -> RecallStats:
    return RecallStats.of(match(objects.shaped(form), found.boxes if form == Geometry.ORIENTED else found.upright))


def recall_table(runs: dict[str, RecallStats], budgets: tuple[int, ...], title: str = "Recall") -> Table:
    rows = [
        [
            budget_name(budget),
            name,
            f"{stats.ar(budget):.3f}",
            *(f"{stats.recall(budget, iou):.3f}" for iou in (0.5, 0.7, 0.8)),
            f"{stats.mean_best_overlap(budget):.3f}",
        ]
        for budget in budgets
        for name, stats in runs.items()
    ]
    return Table(title, ["Proposals", "Run", "AR", "IoU 0.5", "IoU 0.7", "IoU 0.8", "Mean best overlap"], rows, 2)


def figures(stats: RecallStats, budgets: tuple[int, ...], ious: tuple[float, ...] = (0.5, 0.7, 0.8)) -> dict[str, Any]:
    """Recall statistics at these budgets and IoUs, ready for JSON."""
    named = {budget_name(budget): budget for budget in budgets}
    return {
        "objects": stats.objects,
        "ar": {name: round(stats.ar(budget), 6) for name, budget in named.items()},
        "mean_best_overlap": {name: round(stats.mean_best_overlap(budget), 6) for name, budget in named.items()},
        "recall": {
            f"{iou:g}": {name: round(stats.recall(budget, iou), 6) for name, budget in named.items()} for iou in ious
        },
    }


def budget_name(budget: int) -> str:
    return "all" if budget == ALL else str(budget)


def mean_ar(stats: RecallStats, budgets: tuple[int, ...]) -> float:
    """Average recall, averaged over the budgets: the one figure by which a fit is judged."""
    return float(np.mean([stats.ar(budget) for budget in budgets]))


def budgets_for(settings: Settings) -> tuple[int, ...]:
    """The usual numbers of proposals, and the whole list where it can be longer than those."""
    return (*HEADLINE, ALL) if settings.tile or settings.zooms else HEADLINE
