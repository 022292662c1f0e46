"""The models that come with the package, by the names that `--model` takes."""

import functools
import hashlib
from importlib import resources

from oop_kernels.errors import OopError

# Each preset's models; the first is its default.
MODELS_OF_PRESET = {"learned": ("broad", "voc"), "paper": ("forest",)}
MODEL_NAMES = tuple(name for names in MODELS_OF_PRESET.values() for name in names)
# The same model as `broad`, in int8. It stands in for it where it is faster, and is never asked for by name.
INT8_TWIN = "broad-int8"
DAMAGED_MODEL = "The model file is damaged, or was not written by `oop train`."


@functools.cache
def shipped_model(name: str) -> bytes:
    """The content of a shipped model's file."""
    try:
        return (resources.files("oop_kernels") / "models" / f"{name}.npz").read_bytes()
    except FileNotFoundError:
        raise OopError(f"The {name} model is missing from this install; reinstall the package.") from None


def name_of_model(sha256: str | None) -> str | None:
    """The name of the shipped model with this hash, if there is one."""
    return next((name for name in MODEL_NAMES if hashlib.sha256(shipped_model(name)).hexdigest() == sha256), None)
