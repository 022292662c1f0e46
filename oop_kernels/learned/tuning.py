"""How many boxes each stage takes, and how they are scored. A model file holds the values that suit it."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Tuning:
    """The defaults are those of newly trained models. A model's calibration holds only for its own tuning."""

    seeds_a_proposal: float = 0.6
    cells_a_seed: int = 2  # the seeds are chosen among so many times their number of the best cells
    rounds: int = 5
    tightened_again: float = 0.12  # as a share of the candidates
    unlabelled: float = 0.4  # the weight of "any object" in a box's raw score, against "a labelled kind of object"
    seed_unlabelled: float = 0.4
    alternatives: int = 60  # the objects that get further boxes
    bfloat16: bool = True  # on CPUs that have it
    # Pairs of an overlap with a higher box and the share of its raw score that a box keeps.
    discounts: tuple[tuple[float, float], ...] = (
        (0.3, 1), (0.5, 0.5), (0.7, 0.27), (0.8, 0.19), (0.87, 0.08), (0.93, 0.008), (0.98, 0)
    )  # fmt: skip

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Tuning":
        return replace(cls(**fields), discounts=tuple(map(tuple, fields["discounts"])))


# Files of format 1 record no tuning, as all had this one.
FORMAT_1_TUNING = Tuning(
    seeds_a_proposal=0.6,
    cells_a_seed=3,
    rounds=5,
    tightened_again=0.12,
    unlabelled=0.27,
    seed_unlabelled=0.4,
    alternatives=0,
    bfloat16=False,
    discounts=((0.3, 1), (0.5, 0.55), (0.7, 0.25), (0.85, 0.05), (0.93, 0.002), (0.98, 0)),
)
