"""The stages of the `learned` preset, with a head after the ranker."""

from typing import Any

import numpy as np

from oop_kernels import geometry
from oop_kernels.errors import UsageError
from oop_kernels.heads.head import Candidates, Head
from oop_kernels.heads.likeness import LikenessHead
from oop_kernels.heads.sizes import Sizes
from oop_kernels.heads.trained import TrainedHead
from oop_kernels.learned import LearnedStages
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.seeds import raw_score
from oop_kernels.proposals import Proposals
from oop_kernels.settings import Settings
from oop_kernels.weights import Fit
from oop_kernels.zoom.views import Size, View

_KINDS: dict[str, type[Head]] = {kind.kind: kind for kind in (TrainedHead, LikenessHead)}


class CandidateStages(LearnedStages):
    """The stages up to what a head reads. A fit learns from these."""

    reads_inner_maps = True
    allows_int8 = False  # A head that is fitted on int8 features is less accurate. Running one on them costs little.

    def __init__(self, settings: Settings, fit: Fit | None, sizes: Sizes, upright: bool) -> None:
        super().__init__(settings, fit)
        self.sizes, self.upright = sizes, upright

    def candidates(self, maps: LearnedMaps, kernels: np.ndarray, view: View) -> Candidates:
        ranked = self.judge(maps, kernels, with_hidden=True)
        tight = geometry.le90(ranked.boxes)
        boxes = geometry.from_upright(ranked.upright) if self.upright else tight
        found = Proposals(boxes, ranked.upright, raw_score(ranked.logits, self.tuning.unlabelled))
        return Candidates(found, tight, ranked.logits, ranked.hidden, self.sizes.relative_sides(boxes, view))

    def widen(self, candidates: Proposals) -> Proposals:
        """Other margins and joined lines are guesses at what people label, which a head has learned."""
        return candidates

    def zoom_limits(self, size: Size) -> tuple[float, float]:
        return self.sizes.zoom_limits(size)


class FittedStages(CandidateStages):
    allows_int8 = True

    def __init__(self, settings: Settings, fit: Fit) -> None:
        self.head = _read_head(fit.head or {})
        super().__init__(settings, fit, self.head.sizes, self.head.upright or settings.upright)
        self.most_unmoved = self.head.most_unmoved
        self.favours_crowds = isinstance(self.head, TrainedHead) and not self.head.trust

    def maps(self, rgb: np.ndarray) -> LearnedMaps:
        return self.head.prepare(super().maps(rgb))

    def rank(self, maps: LearnedMaps, candidates: np.ndarray, view: View) -> Proposals:
        judged = self.candidates(maps, candidates, view)
        verdicts = self.head.judge(self.head.describe(maps, judged), judged.proposals)
        if self.upright:
            verdicts.corrections[:, 4] = 0
        return self.head.apply(verdicts, judged.proposals)


def _read_head(entries: dict[str, Any]) -> Head:
    try:
        return _KINDS[entries["kind"]].from_json(entries)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f'The "head" in the weights file is damaged ({error}); run `oop fit` again.') from None
