"""The JSON file that `oop fit` writes and `--weights` reads."""

from __future__ import annotations

import difflib
import functools
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

from oop_kernels.errors import UsageError

# From version 2, a fit without a scale leaves automatic zoom on. From version 3, a fit may have a head.
FORMAT_VERSION = 3
_LARGEST = 1_000_000  # Only ratios matter, and sums over a map must stay finite in float32.


@dataclass(frozen=True, kw_only=True)
class Fit:
    """What was fitted to a domain.

    Attributes:
        preset: whose cues are weighed; None in a file written by hand for whichever preset is run.
        weights: one number for each cue, none negative.
        scale: the scale to search at unless the user names one; None leaves automatic zoom on.
        model_hash: SHA-256 of the model that made the cues.
        extras: what else the preset reads; see `learned.fit_extras`.
        head: for `learned`, what finds and names the user's own objects; see `heads.head`.
    """

    version: int = FORMAT_VERSION
    preset: str | None = None
    weights: tuple[float, ...]
    scale: float | None = None
    model_hash: str | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    head: dict[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        weights = tuple(self.weights) if isinstance(self.weights, Iterable) else ()
        if not (all(map(_is_weight, weights)) and any(weights)):
            raise UsageError(f'"weights" must be a list of numbers from 0 to {_LARGEST:,}, one a cue and not all zero.')
        if not isinstance(self.extras, dict):
            raise UsageError('"extras" in a weights file must be a JSON object.')
        if self.head is not None and not (self.preset == "learned" and _is_detector(self.head)):
            raise UsageError('The "head" in the weights file is damaged; run `oop fit` again.')
        object.__setattr__(self, "weights", tuple(map(float, weights)))

    @property
    def detector(self) -> dict[str, Any] | None:
        """What readers of a run need to know of the head."""
        return self.head and {name: self.head[name] for name in ("classes", "threshold", "upright")}

    def to_bytes(self) -> bytes:
        return (json.dumps(asdict(self), indent=2) + "\n").encode()

    @classmethod
    @functools.lru_cache(maxsize=4)
    def from_bytes(cls, content: bytes) -> Fit:
        """Read a file of any format version so far. Raises `UsageError`, naming the fault, if it is malformed."""
        try:
            fields = json.loads(content)
        except ValueError as error:
            raise UsageError(f"The weights file is not JSON ({error}).") from None
        if not isinstance(fields, dict) or "weights" not in fields:
            raise UsageError('The weights file has no "weights" list; `oop fit` writes such files.')
        version = fields.get("version", FORMAT_VERSION)
        if version not in range(1, FORMAT_VERSION + 1):
            raise UsageError(
                f"The weights file has format version {version!r}, and this release reads up to {FORMAT_VERSION}."
            )
        if version == 1 and fields.get("model_hash") and fields.get("scale") is None:
            fields["scale"] = 1.0  # It was fitted and measured at this scale, before there was zoom.
        known = list(cls.__dataclass_fields__)
        for name in (name for name in fields if name not in known):
            # Other entries are notes, but a misspelt setting would be passed over unnoticed.
            for meant in difflib.get_close_matches(name.lower(), known, 1, cutoff=0.8):
                raise UsageError(f'The weights file has the entry "{name}"; did you mean "{meant}"?')
        return cls(**{name: value for name, value in fields.items() if name in known})


def _is_weight(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= value <= _LARGEST  # type: ignore[operator]


def _is_detector(head: Any) -> bool:
    match head:
        case {"classes": [_, *_] as classes, "threshold": int() | float(), "upright": bool()}:
            return all(isinstance(name, str) for name in classes)
    return False
