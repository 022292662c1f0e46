"""Training hyperparameters."""

import math
from dataclasses import dataclass

from oop_kernels.errors import UsageError

# By default, each photo is shown in so many views, within these bounds on them all.
_VIEWS_A_PHOTO, _LEAST_VIEWS, _MOST_VIEWS = 32, 600, 40_000


@dataclass(frozen=True)
class Hyperparameters:
    """A training run's length, batch size, peak learning rate and seed, and whether it trains every layer."""

    steps: int | None
    batch_size: int
    learning_rate: float
    seed: int
    train_backbone: bool = False

    def __post_init__(self) -> None:
        is_empty = self.batch_size < 1 or (self.steps is not None and self.steps < 1)
        if is_empty or not 0 < self.learning_rate < 1 or self.seed < 0:
            raise UsageError(
                "--steps and --batch-size must be at least 1, --learning-rate between 0 and 1, and --seed at least 0."
            )

    def steps_for(self, photos: int) -> int:
        """The steps that were asked for, or else those that suit this many photos."""
        views = min(max(_VIEWS_A_PHOTO * photos, _LEAST_VIEWS), _MOST_VIEWS)
        return self.steps or math.ceil(views / self.batch_size)
