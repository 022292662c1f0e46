"""Training hyperparameters."""

from dataclasses import dataclass

from oop_kernels.errors import UsageError


@dataclass(frozen=True)
class Hyperparameters:
    """A training run's length, batch size, peak learning rate and seed, and whether it trains every layer."""

    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    train_backbone: bool = False

    def __post_init__(self) -> None:
        if self.steps < 1 or self.batch_size < 1 or not 0 < self.learning_rate < 1 or self.seed < 0:
            raise UsageError(
                "--steps and --batch-size must be at least 1, --learning-rate between 0 and 1, and --seed at least 0."
            )
