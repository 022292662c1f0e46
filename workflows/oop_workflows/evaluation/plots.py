"""The report's plots: the four of the paper's Figure 3, and two of precision."""

import io
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oop_kernels.metrics.matching import BUDGETS, THRESHOLDS, RecallStats
from oop_kernels.metrics.precision import PrecisionStats

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c")
_CURVE_POINTS = 200


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def recall_plots(runs: list[RecallStats], most_proposals: int) -> dict[str, bytes]:
    """The recall plots as SVG, by title.

    Runs are told apart by `colour` alone, because Matplotlib could read a run's name as markup.
    """
    last = next((budget for budget in BUDGETS[:-1] if budget >= max(most_proposals, 1000)), BUDGETS[-2])
    budgets = [budget for budget in BUDGETS if budget <= last]
    plots = {}
    for iou in (0.5, 0.8):
        axes = _draw(budgets, [[stats.recall(budget, iou) for budget in budgets] for stats in runs])
        axes.set(xscale="log", xlim=(1, last), xlabel="Proposals")
        axes.xaxis.set_major_formatter("{x:g}")
        plots[f"Recall at IoU {iou}"] = _svg(axes)
    for budget in (100, 1000):
        axes = _draw(list(THRESHOLDS), [[stats.recall(budget, iou) for iou in THRESHOLDS] for stats in runs])
        axes.set(xlim=(0.5, 1), xlabel="IoU threshold")
        plots[f"Recall with {budget} proposals"] = _svg(axes)
    return plots


def precision_plots(runs: list[PrecisionStats]) -> dict[str, bytes]:
    """SVG by title, with a dot at each run's best threshold; empty if no run has one."""
    if not any(stats.operating_point() for stats in runs):
        return {}
    by_score, by_recall = _axes(xlabel="Min score"), _axes(xlabel="Recall", ylabel="Precision", xlim=(0, 1))
    for position, stats in enumerate(runs):
        if best := stats.operating_point():
            style: dict[str, Any] = {"color": colour(position), "linewidth": 2, "clip_on": False}
            scores, precisions, recalls = zip(*stats.points(_CURVE_POINTS), strict=True)
            by_score.plot(scores, precisions, "-", scores, recalls, ":", best.min_score, best.precision, "o", **style)
            by_recall.plot(recalls, precisions, "-", best.recall, best.precision, "o", **style)
    lowest, highest = by_score.dataLim.intervalx
    if 0 < lowest < highest / 100:
        by_score.set_xscale("log")
        by_score.xaxis.set_major_formatter("{x:g}")
    return {"Precision and recall (dotted)": _svg(by_score), "Precision against recall": _svg(by_recall)}


def _draw(xs: list[float] | list[int], curves: list[list[float]]) -> Axes:
    axes = _axes(ylabel="Recall")
    for position, curve in enumerate(curves):
        dashes = "-" if position < len(COLOURS) else "--"
        axes.plot(xs, curve, dashes, color=colour(position), linewidth=2, clip_on=False)
    return axes


def _axes(**properties: Any) -> Axes:
    axes = Figure(figsize=(3.8, 3)).add_axes((0.15, 0.16, 0.79, 0.81), ylim=(0, 1), **properties)
    axes.grid(color="#e3e3e3")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "oop"}):
        axes.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return buffer.getvalue()
