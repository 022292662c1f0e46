"""Which of an image's proposals a command works on."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.proposals import Proposals


@dataclass(frozen=True)
class Best:
    """Limits that choose among an image's proposals; None sets no limit. `top_k` applies last.

    Attributes:
        top_k: Keep the best this many of those that pass the other limits.
        min_score: Drop lower scores.
        nms: Drop a box whose exact rotated IoU with a better, kept box is above this.
        min_size: Drop oriented boxes whose short side has fewer pixels.
        max_size: Drop oriented boxes whose long side has more pixels.
    """

    top_k: int | None = None
    min_score: float | None = None
    nms: float | None = None
    min_size: float | None = None
    max_size: float | None = None

    def __post_init__(self) -> None:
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

    def ranks(self, proposals: Proposals) -> np.ndarray:
        """The positions of the chosen proposals, in increasing order. `proposals` must be sorted best first."""
        is_kept = np.ones(len(proposals), bool)
        if self.min_score is not None:
            is_kept &= proposals.scores >= np.float32(self.min_score)
        if self.min_size is not None:
            is_kept &= proposals.boxes[:, 3] >= np.float32(self.min_size)
        if self.max_size is not None:
            is_kept &= proposals.boxes[:, 2] <= np.float32(self.max_size)
        ranks = np.flatnonzero(is_kept)
        if self.nms is None:
            return ranks[: self.top_k]
        from oop_kernels.boxes.nms import nms  # Numba is slow to import.

        return ranks[nms(proposals.boxes[ranks], self.nms, self.top_k)]

    def of(self, proposals: Proposals) -> Proposals:
        """The chosen proposals, copied so that keeping them does not keep their whole shard in memory."""
        return proposals[self.ranks(proposals)]

    def rows(self, images: list[Proposals]) -> np.ndarray:
        """The positions of the chosen proposals in a table that holds these images' proposals in turn."""
        starts = np.cumsum([0, *map(len, images)])
        chosen = (start + self.ranks(found) for start, found in zip(starts, images, strict=False))
        return np.concatenate([np.empty(0, np.int64), *chosen])

    def limits(self) -> dict[str, float]:
        """The limits that are set, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}
