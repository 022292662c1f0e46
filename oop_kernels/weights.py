"""The JSON file that `oop fit` writes and `--weights` reads."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from oop_kernels.errors import UsageError

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Fit:
    """Cue weights fitted to a domain.

    Attributes:
        preset: whose cues are weighed; None in a file written by hand for whichever preset is run.
        weights: one number for each cue.
        scale: the scale to search at unless the user names one.
        model_hash: SHA-256 of the model that made the cues.
        extras: whatever else the preset or the fit records.
    """

    version: int = FORMAT_VERSION
    preset: str | None = None
    weights: tuple[float, ...]
    scale: float | None = None
    model_hash: str | None = None
    extras: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            weights = tuple(float(weight) for weight in self.weights)
        except (TypeError, ValueError):
            weights = ()
        if isinstance(self.weights, str) or not any(weights) or not all(map(math.isfinite, weights)):
            raise UsageError('"weights" must be a list of finite numbers, one for each cue and not all zero.')
        if not isinstance(self.extras, dict):
            raise UsageError('"extras" in a weights file must be a JSON object.')
        object.__setattr__(self, "weights", weights)

    def to_bytes(self) -> bytes:
        return (json.dumps(asdict(self), indent=2) + "\n").encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Fit:
        try:
            fields = json.loads(content)
        except ValueError as error:
            raise UsageError(f"The weights file is not JSON ({error}).") from None
        if not isinstance(fields, dict) or "weights" not in fields:
            raise UsageError('The weights file has no "weights" list; `oop fit` writes such files.')
        if fields.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise UsageError(
                f"The weights file has format version {fields['version']!r}, and this release reads {FORMAT_VERSION}."
            )
        return cls(**{name: value for name, value in fields.items() if name in cls.__dataclass_fields__})
