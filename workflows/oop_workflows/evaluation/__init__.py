"""How good are these proposals? Recall against ground truth, on screen, as JSON and as a report."""

from oop_workflows.evaluation.evaluating import evaluate
from oop_workflows.evaluation.results import Evaluation, RunResult

__all__ = ["Evaluation", "RunResult", "evaluate"]
