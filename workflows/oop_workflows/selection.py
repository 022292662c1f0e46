"""Which of an image's proposals a command works on."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.proposals import Proposals


@dataclass(frozen=True)
class Best:
    """The ranks below `top_k` that score at least `min_score`; None sets no limit."""

    top_k: int | None = None
    min_score: float | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None and (not isinstance(self.top_k, Integral) or self.top_k < 1):
            raise UsageError(f"top-k must be a whole number of at least 1, not {self.top_k!r}.")
        if self.min_score is not None and math.isnan(self.min_score):
            raise UsageError("min-score must be a number.")

    def of(self, proposals: Proposals) -> Proposals:
        """A copy, so that keeping it does not keep its whole shard in memory."""
        scores = proposals.scores[: self.top_k]
        count = len(scores) if self.min_score is None else np.count_nonzero(scores >= self.min_score)
        return proposals[np.arange(count)]
