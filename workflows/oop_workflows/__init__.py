"""The command line's commands as functions, and `read_proposals`.

Names load on first use, so that each costs only its own imports.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oop_workflows.cropping import crops
    from oop_workflows.evaluation import evaluate
    from oop_workflows.exporting import export
    from oop_workflows.fitting import fit
    from oop_workflows.reading import ProposalReader, UnfinishedRunWarning, read_proposals
    from oop_workflows.reporting import status
    from oop_workflows.running import run
    from oop_workflows.showing import show
    from oop_workflows.training.workflow import train
    from oop_workflows.truth import read_truth

_MODULES = {
    "ProposalReader": "reading",
    "UnfinishedRunWarning": "reading",
    "crops": "cropping",
    "evaluate": "evaluation",
    "export": "exporting",
    "fit": "fitting",
    "read_proposals": "reading",
    "read_truth": "truth",
    "run": "running",
    "show": "showing",
    "status": "reporting",
    "train": "training.workflow",
}

__all__ = [
    "ProposalReader",
    "UnfinishedRunWarning",
    "crops",
    "evaluate",
    "export",
    "fit",
    "read_proposals",
    "read_truth",
    "run",
    "show",
    "status",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
