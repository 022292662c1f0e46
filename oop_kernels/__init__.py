"""One image in, ranked oriented boxes out.

Names load on first use, so that importing the package waits for neither Numba nor OpenCV.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oop_kernels.cropping import crop
    from oop_kernels.errors import OopError, UsageError
    from oop_kernels.proposals import Proposals
    from oop_kernels.proposer import Proposer, propose
    from oop_kernels.settings import Settings

__all__ = ["OopError", "Proposals", "Proposer", "Settings", "UsageError", "crop", "propose"]

_MODULES = {
    "OopError": "errors",
    "Proposals": "proposals",
    "Proposer": "proposer",
    "Settings": "settings",
    "UsageError": "errors",
    "crop": "cropping",
    "propose": "proposer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
