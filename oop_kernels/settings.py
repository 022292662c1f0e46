"""Everything that decides an image's proposals, as one checked value."""

import functools
import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from oop_kernels.errors import UsageError
from oop_kernels.shipped_models import DAMAGED_MODEL, MODEL_NAMES, MODELS_OF_PRESET, name_of_model, shipped_model
from oop_kernels.weights import Fit

# Raise it when the same settings come to give other proposals, so that a resumed run never mixes the two.
ALGORITHM_VERSION = 4
PRESETS = tuple(MODELS_OF_PRESET)
MIN_SCALE, MAX_SCALE = 0.05, 16.0
MIN_TILE = 32
USUAL_TOP_K = 1000
MAX_WORKING_SIDE = 4096


@dataclass(frozen=True)
class Settings:
    """How to search an image.

    Attributes:
        preset: `learned` or `paper`.
        top_k: the most proposals for an image, or for each tile and the whole image when tiling. None gives 1,000,
            and a zoomed image as many more as its content needs.
        upright: search with orientation ignored.
        scale: enlarge the working image by this factor; None takes the weights file's, or 1.
        tile: also search overlapping tiles with this side, in the image's own pixels.
        weights: the content of a file from `oop fit`. None takes the model's own, which `oop train` may put in it.
        model: a shipped model's name, or the content of a model file. None takes the shipped model that `weights`
            were fitted with, or else the preset's default.
        zoom: look closer wherever objects are too small to be found. `scale`, `tile` and a fitted scale switch it off.
    """

    preset: str = "learned"
    top_k: int | None = None
    upright: bool = False
    scale: float | None = None
    tile: int | None = None
    weights: bytes | None = field(default=None, repr=False)
    model: bytes | str | None = field(default=None, repr=False)
    zoom: bool = True

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise UsageError(f"There is no preset {self.preset!r}; choose {' or '.join(PRESETS)}.")
        if self.top_k is not None and (not isinstance(self.top_k, Integral) or self.top_k < 1):
            raise UsageError(f"top-k must be a whole number of at least 1, not {self.top_k!r}.")
        if self.tile is not None and (not isinstance(self.tile, Integral) or self.tile < MIN_TILE):
            raise UsageError(f"tile must be a whole number of at least {MIN_TILE} pixels, not {self.tile!r}.")
        if not isinstance(self.weights, bytes | None):
            raise UsageError("Settings takes the content of the weights file, as bytes.")
        if not isinstance(self.model, bytes | None) and self.model not in MODEL_NAMES:
            raise UsageError(f"Settings takes a model file's content, as bytes, or one of {', '.join(MODEL_NAMES)}.")
        fit = self.fit
        for scale in (self.scale, fit and fit.scale):
            if scale is not None and not (isinstance(scale, Real) and MIN_SCALE <= float(scale) <= MAX_SCALE):
                raise UsageError(f"scale must be a number from {MIN_SCALE:g} to {MAX_SCALE:g}, not {scale!r}.")
        if self.tile and self.tile * self.effective_scale > MAX_WORKING_SIDE:
            raise UsageError(f"tile times scale may be at most {MAX_WORKING_SIDE} pixels; choose a smaller tile.")
        if self.model is not None and (made_for := self.model_about().get("preset")) != self.preset:
            raise UsageError(f"The model file is for the {made_for} preset, not for {self.preset}.")
        if fit and fit.preset not in (None, self.preset):
            raise UsageError(f"The weights were fitted for the {fit.preset} preset, not for {self.preset}.")
        if fit and fit.model_hash and fit.model_hash != self.model_hash():
            raise UsageError("The weights were fitted with another model; pass that model, or run `oop fit` again.")

    @property
    def fit(self) -> Fit | None:
        """The given weights, or else the model's own. No shipped model has any."""
        if self.weights is not None:
            return Fit.from_bytes(self.weights)
        own = _read_model(self.model)[1] if isinstance(self.model, bytes) else b""
        return Fit.from_bytes(own) if own else None

    @property
    def effective_scale(self) -> float:
        fit = self.fit
        return float(self.scale or (fit and fit.scale) or 1)

    @property
    def zooms(self) -> bool:
        """Whether automatic zoom is on, which any fixed scale or tile prevents."""
        fit = self.fit
        return bool(self.zoom) and not (self.scale or self.tile or (fit and fit.scale))

    def model_bytes(self) -> bytes:
        """The content of the model file that these settings use."""
        if isinstance(self.model, bytes):
            return self.model
        fit = self.fit
        return shipped_model(self.model or (fit and name_of_model(fit.model_hash)) or MODELS_OF_PRESET[self.preset][0])

    def model_hash(self) -> str:
        return hashlib.sha256(self.model_bytes()).hexdigest()

    def model_about(self) -> dict[str, Any]:
        """The model's record of itself: `format`, `preset` and `trained_on`."""
        return dict(_read_model(self.model_bytes())[0])

    def describe(self) -> dict[str, Any]:
        """A JSON-ready record; settings with equal records give equal proposals."""
        fit = self.fit
        record = {
            "algorithm": ALGORITHM_VERSION,
            "preset": self.preset,
            "top_k": int(self.top_k) if self.top_k else None if self.zooms else USUAL_TOP_K,
            "upright": bool(self.upright),
            "scale": self.effective_scale,
            "tile": self.tile and int(self.tile),
            "zoom": self.zooms,
            "weights": self.weights and hashlib.sha256(self.weights).hexdigest(),
            "model": self.model_hash(),
            "trained_on": self.model_about().get("trained_on"),
        }
        return record | {"detector": fit.detector} if fit and fit.detector else record


@functools.lru_cache(maxsize=4)
def _read_model(content: bytes) -> tuple[dict[str, Any], bytes]:
    """A model file's record of itself, and its own weights file, which is empty if it has none."""
    import numpy as np

    try:
        entries = np.load(io.BytesIO(content))
        return dict(json.loads(entries["about"].item())), entries["fit"].tobytes() if "fit" in entries.files else b""
    except (ValueError, LookupError, TypeError, EOFError, OSError, zipfile.BadZipFile, zlib.error):
        raise UsageError(DAMAGED_MODEL) from None
