"""Which of an image's proposals, and which of a run's shards, a command works on."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from oop_dist.output import Output, State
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


def unfinished(output: Output, state: State) -> str | None:
    """A sentence on what the run lacks, or None if it is complete."""
    if state.complete:
        return None
    pending = sum(shard.size for shard in state.pending)
    lack = f"{pending:,} of {pending + state.done:,} images are pending" if pending else "not all its inputs were read"
    return f"The run at {output.url} is unfinished: {lack}."


def ignores_exif(output: Output | None, asked: bool) -> bool:
    """Whether to take pixels as stored. A run's images are read as the run read them."""
    if output and asked and not output.settings["ignore_exif"]:
        raise UsageError(f"The run at {output.url} applied EXIF orientation; --ignore-exif needs a run made with it.")
    return bool(output.settings["ignore_exif"]) if output else asked
