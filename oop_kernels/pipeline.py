"""The one pipeline that serves every preset: maps, seeds, search, rank, suppress."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from oop_kernels.boxes.diversify import Discounts, diversify
from oop_kernels.errors import UsageError
from oop_kernels.proposals import Proposals
from oop_kernels.settings import Settings
from oop_kernels.zoom.closer import Hints
from oop_kernels.zoom.views import Size, View

Kernels = np.ndarray  # (N, 5) cx cy cxx cxy cyy in working pixels; a preset may add columns of its own
Profile = dict[str, float]  # CPU seconds by stage, added up over calls
Result = TypeVar("Result")


class Maps(Protocol):
    """What a preset sees in a working image; it may hold more for its own stages."""

    @property
    def cues(self) -> np.ndarray:
        """(K, h, w), each from 0 to 1."""

    @property
    def likelihood(self) -> np.ndarray:
        """(h, w): the weighted cues."""

    @property
    def stride(self) -> float:
        """Working pixels for each cell of a map."""


class Stages(Protocol):
    """A preset's parts. Most methods take what `maps` returned."""

    @property
    def cue_names(self) -> tuple[str, ...]: ...

    @property
    def weights(self) -> tuple[float, ...]: ...

    @property
    def discounts(self) -> Discounts:
        """How a box is marked down for overlapping a better one."""

    @property
    def least_score(self) -> float:
        """The marked-down raw score at which the list of a zoomed image ends."""

    @property
    def favours_crowds(self) -> bool:
        """Whether a zoomed image's boxes gain for being like many others. A head knows better what is wanted."""

    def whole_zoom(self, size: Size, /) -> float:
        """Working pixels for each pixel of a whole image, before `scale` applies."""

    def maps(self, rgb: np.ndarray, /) -> Maps: ...

    def seeds(self, maps: Any, closer: bool = False, /) -> Kernels:
        """A `closer` view of a zoomed image adds only its best boxes to the list, so it may take fewer seeds."""

    def search(self, maps: Any, seeds: Kernels, /) -> Kernels: ...

    def rank(self, maps: Any, candidates: Kernels, view: View, /) -> Proposals: ...

    def widen(self, candidates: Proposals, /) -> Proposals:
        """The candidates, and any further boxes that follow from them without a look at the image."""

    def calibrate(self, scores: np.ndarray, /) -> np.ndarray:
        """Final scores, in the same order, from raw ones that have been marked down for overlap."""

    def hints(self, maps: Any, /) -> Hints: ...

    def zoom_limits(self, size: Size, /) -> tuple[float, float]:
        """What a fit knows of its objects' size in an image of this size, as two zooms.

        A level below the first is followed by a closer one of the whole image. A level that reaches the second is the
        last. In between, the views decide.
        """

    def paths(self, maps: Any, seeds: Kernels, /) -> np.ndarray:
        """(N, rounds + 1, 5): each seed, then its kernel after every round, for pictures."""


def build_stages(settings: Settings) -> Stages:
    """The stages of the chosen preset; the other preset is never imported."""
    stages: Stages
    fit = settings.fit
    if settings.preset == "paper":
        from oop_kernels.paper import PaperStages

        stages = PaperStages(settings, fit)
    elif fit and fit.head:
        from oop_kernels.heads.stages import FittedStages

        stages = FittedStages(settings, fit)
    else:
        from oop_kernels.learned import LearnedStages

        stages = LearnedStages(settings, fit)
    if fit and len(fit.weights) != len(stages.cue_names):
        raise UsageError(
            f"The weights file holds {len(fit.weights)} weights, but the {settings.preset} preset has "
            f"{len(stages.cue_names)} cues ({', '.join(stages.cue_names)})."
        )
    return stages


def find_candidates(
    stages: Stages, view: View, profile: Profile | None = None, *, closer: bool = False
) -> tuple[Proposals, Maps]:
    """Every box that a view admits, in working pixels, unsorted and with its raw score; and the view's maps."""
    maps = timed(profile, "maps", stages.maps, view.rgb)
    seeds = timed(profile, "seeds", stages.seeds, maps, closer)
    candidates = timed(profile, "search", stages.search, maps, seeds)
    if not len(candidates):
        return Proposals.empty(), maps
    scored = timed(profile, "rank", stages.rank, maps, candidates, view)
    admitted = view.admits(scored)
    return scored if admitted.all() else scored[admitted], maps


def suppress(stages: Stages, candidates: Proposals, top_k: int, least: float = 0) -> Proposals:
    """The best and most varied boxes whose raw scores stay above `least`, best first, with their final scores."""
    candidates = stages.widen(candidates)
    taken, scores = diversify(candidates.boxes, candidates.scores, top_k, stages.discounts, least)
    return replace(candidates[taken], scores=stages.calibrate(scores))


def timed(profile: Profile | None, stage: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function, and add its CPU time to the profile if there is one."""
    if profile is None:
        return function(*arguments)
    start = time.process_time()
    result = function(*arguments)
    profile[stage] = profile.get(stage, 0.0) + time.process_time() - start
    return result
