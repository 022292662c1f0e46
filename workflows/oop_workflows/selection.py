"""Which of an image's proposals a command works on."""

import logging
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.proposals import Proposals

OBJECTS_NMS = 0.3
OBJECTS_SCORE = 0.2  # for a run without a fit


@dataclass(frozen=True)
class Best:
    """Limits that choose among an image's proposals; None sets no limit.

    They apply in this order: score and sizes, suppression, classes, `top_k`.

    Attributes:
        top_k: Keep the best this many of those that pass the other limits.
        min_score: Drop lower scores.
        nms: Drop a box whose exact rotated IoU with a better, kept box is above this.
        min_size: Drop oriented boxes whose short side has fewer pixels.
        max_size: Drop oriented boxes whose long side has more pixels.
        classes: Keep only this class, or these.
        objects: Keep one box on each object. `for_run` turns it into `nms` and `min_score`, unless those are given.
    """

    top_k: int | None = None
    min_score: float | None = None
    nms: float | None = None
    min_size: float | None = None
    max_size: float | None = None
    classes: str | Sequence[str] | None = None
    objects: bool = False

    def __post_init__(self) -> None:
        if self.classes is not None:
            names = [self.classes] if isinstance(self.classes, str) else sorted(set(self.classes))
            object.__setattr__(self, "classes", tuple(names) or None)
        if self.top_k is not None and (not isinstance(self.top_k, Integral) or self.top_k < 1):
            raise UsageError(f"top-k must be a whole number of at least 1, not {self.top_k!r}.")
        if self.min_score is not None and math.isnan(self.min_score):
            raise UsageError("min-score must be a number.")
        if self.nms is not None and not 0 <= self.nms <= 1:
            raise UsageError(f"nms must be an IoU from 0 to 1, not {self.nms:g}.")
        for name, size in ("min-size", self.min_size), ("max-size", self.max_size):
            if size is not None and not size >= 0:
                raise UsageError(f"{name} must be 0 or more pixels, not {size:g}.")
        if self.max_size is not None and (self.min_size or 0) > self.max_size:
            raise UsageError("min-size is above max-size, so no box could pass both.")

    def for_run(self, settings: Mapping[str, Any]) -> Self:
        """These limits with `objects` spelt out, for proposals that were searched with these settings.

        Raises:
            UsageError: if `classes` names one that the proposals cannot have.
        """
        known = class_names(settings)
        if self.classes and not known:
            raise UsageError("--class needs proposals with classes: search with the --weights that `oop fit` writes.")
        if unknown := set(self.classes or ()) - set(known):
            raise UsageError(f"There is no class {min(unknown)!r}; choose from {', '.join(map(repr, known))}.")
        if not self.objects:
            return self
        min_score = settings.get("detector", {}).get("threshold") if self.min_score is None else self.min_score
        if min_score is None:
            min_score = OBJECTS_SCORE
            logging.getLogger("oop_workflows").warning(
                f"No fit has chosen a threshold, so --objects uses the default, --min-score {min_score}. "
                "`oop fit` finds the one for your objects."
            )
        return replace(self, objects=False, min_score=min_score, nms=OBJECTS_NMS if self.nms is None else self.nms)

    def ranks(self, proposals: Proposals) -> np.ndarray:
        """The positions of the chosen proposals, in increasing order. `proposals` must be sorted best first."""
        assert not self.objects, "Call for_run first."
        is_kept = np.ones(len(proposals), bool)
        if self.min_score is not None:
            is_kept &= proposals.scores >= np.float32(self.min_score)
        if self.min_size is not None:
            is_kept &= proposals.boxes[:, 3] >= np.float32(self.min_size)
        if self.max_size is not None:
            is_kept &= proposals.boxes[:, 2] <= np.float32(self.max_size)
        ranks = np.flatnonzero(is_kept)
        if self.nms is not None:
            from oop_kernels.boxes.nms import nms  # Numba is slow to import.

            ranks = ranks[nms(proposals.boxes[ranks], self.nms, None if self.classes else self.top_k)]
        if self.classes and len(ranks):
            assert proposals.classes is not None
            ranks = ranks[np.isin(proposals.classes[ranks], self.classes)]
        return ranks[: self.top_k]

    def of(self, proposals: Proposals) -> Proposals:
        """The chosen proposals, copied so that keeping them does not keep their whole shard in memory."""
        return proposals[self.ranks(proposals)]

    def rows(self, images: list[Proposals]) -> np.ndarray:
        """The positions of the chosen proposals in a table that holds these images' proposals in turn."""
        starts = np.cumsum([0, *map(len, images)])
        chosen = (start + self.ranks(found) for start, found in zip(starts, images, strict=False))
        return np.concatenate([np.empty(0, np.int64), *chosen])

    def limits(self) -> dict[str, Any]:
        """The limits that are set, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None and value is not False}

    def flags(self) -> str:
        """The limits as a shell's words, such as `--min-score 0.4 --class car`."""
        numbers = replace(self, classes=None, objects=False).limits()
        words = [f"--{name.replace('_', '-')} {value:.12g}" for name, value in numbers.items()]
        words += [f"--class {shlex.quote(name)}" for name in self.classes or ()]
        return " ".join(["--objects", *words] if self.objects else words)


def class_names(settings: Mapping[str, Any]) -> list[str]:
    """The classes of the proposals that are searched with these settings; none without a fit."""
    return settings.get("detector", {}).get("classes", [])


def is_fitted_upright(settings: Mapping[str, Any]) -> bool:
    """Whether the fit's labels were upright, so that the upright boxes are those that its user wants."""
    return settings.get("detector", {}).get("upright", False)
