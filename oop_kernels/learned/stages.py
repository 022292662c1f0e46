"""The parts of the `learned` preset."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from oop_kernels import geometry
from oop_kernels.diversify import diversify
from oop_kernels.learned import layout
from oop_kernels.learned.adaptation import Adaptation
from oop_kernels.learned.features import box_features
from oop_kernels.learned.locality import embedding_field
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.model import ModelFile, open_graph
from oop_kernels.learned.seeds import choose_seeds, merit
from oop_kernels.proposals import Proposals
from oop_kernels.search import Schedule, paths, search
from oop_kernels.settings import Settings
from oop_kernels.weights import Fit
from oop_kernels.zoom import Hints

# Shorter lists are the start of the list of this length; longer ones get more seeds.
_USUAL_TOP_K = 1000
_MOST_SEEDS, _SEEDS_ON_A_SLIVER = 10_000, 16
# Pairs of an overlap with a higher box and the share of its merit that a box keeps.
_DISCOUNTS = ((0.3, 1), (0.5, 0.55), (0.7, 0.25), (0.85, 0.05), (0.93, 0.002), (0.98, 0))


@dataclass(frozen=True)
class Tuning:
    """Choices made on held-out training photos. The ablation benchmark varies them."""

    seeds_a_proposal: float = 0.6
    rounds: int = 5
    tightened_again: float = 0.12  # as a share of the candidates
    unlabelled: float = 0.27  # the share of a box's merit that any object earns
    seed_unlabelled: float = 0.4


class Ranked(NamedTuple):
    boxes: np.ndarray
    upright: np.ndarray
    logits: np.ndarray
    hidden: np.ndarray


class LearnedStages:
    working_side = smallest_side = layout.WORKING_SIDE
    cue_names = layout.CUE_NAMES

    def __init__(self, settings: Settings, fit: Fit | None) -> None:
        model = ModelFile.from_bytes(settings.model_bytes())
        self.weights = fit.weights if fit else layout.CUE_WEIGHTS
        self.tuning = Tuning()
        self.adaptation = Adaptation.of(fit, settings.effective_scale)
        self.head, self.calibration = self.adaptation.applied_to(model.head), model.calibration
        self._upright, self._top_k = settings.upright, settings.top_k
        self._network, self._ranker = open_graph(model.network), open_graph(model.ranker)
        self.predicts_density = self._network.get_outputs()[-1].name == "density"

    def maps(self, rgb: np.ndarray) -> LearnedMaps:
        height, width = rgb.shape[:2]
        below, right = -height % layout.SIZE_MULTIPLE, -width % layout.SIZE_MULTIPLE
        padded = cv2.copyMakeBorder(rgb, 0, below, 0, right, cv2.BORDER_CONSTANT, value=layout.PADDING_COLOUR)
        outputs = [output[0] for output in self._network.run(None, {"rgb": padded[None]})]
        density = outputs.pop() if self.predicts_density else None
        fine, *textures, context, seeds = outputs
        return LearnedMaps(fine, tuple(textures), context, seeds, density, (width, height), self.weights)

    def seeds(self, maps: LearnedMaps) -> np.ndarray:
        tuning = self.tuning
        count = min(round(tuning.seeds_a_proposal * max(self._top_k or 0, _USUAL_TOP_K)), _MOST_SEEDS)
        if min(maps.size) < layout.SIZE_MULTIPLE:
            count = _SEEDS_ON_A_SLIVER
        return choose_seeds(maps, count, tuning.seed_unlabelled, self.adaptation.seed_sides)

    def search(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        """Each seed and the kernel that it climbs to; a row is the kernel, followed by its seed's row."""
        found = search(embedding_field(maps.fine, self.weights), seeds, self._schedule)
        return np.concatenate([found.kernels, seeds[found.seed]], axis=1)

    def rank(self, maps: LearnedMaps, candidates: np.ndarray) -> Proposals:
        ranked = self.judge(maps, candidates)
        return Proposals(geometry.le90(ranked.boxes), ranked.upright, merit(ranked.logits, self.tuning.unlabelled))

    def judge(self, maps: LearnedMaps, candidates: np.ndarray) -> Ranked:
        """Tighten and score every candidate, and then the most promising ones again from where they now lie."""
        seeds, tuning = candidates[:, 5:], self.tuning
        ranked = self._tighten(maps, geometry.boxes_from_kernels(candidates[:, :5]), seeds, again=False)
        count = round(tuning.tightened_again * len(candidates))
        best, _ = diversify(ranked.boxes, merit(ranked.logits, tuning.unlabelled), count, _DISCOUNTS)
        if not len(best):
            return ranked
        second = self._tighten(maps, ranked.boxes[best], seeds[best], again=True)
        return Ranked(*map(np.concatenate, zip(ranked, second, strict=True)))

    def suppress(self, proposals: Proposals, top_k: int) -> Proposals:
        taken, merits = diversify(proposals.boxes, proposals.scores, top_k, _DISCOUNTS)
        return Proposals(proposals.boxes[taken], proposals.upright[taken], np.interp(merits, *self.calibration))

    def hints(self, maps: LearnedMaps, candidates: Proposals) -> Hints:
        columns, rows = (-(-side // layout.FINE_STRIDE) for side in maps.size)
        subjects = candidates.scores[geometry.mean_sides(candidates.boxes) > 40]
        return Hints(None if maps.density is None else maps.density[:rows, :columns], subjects.max(initial=0) > 0.3)

    def paths(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        return paths(embedding_field(maps.fine, self.weights), seeds, self._schedule)

    @property
    def _schedule(self) -> Schedule:
        return Schedule(self.tuning.rounds, layout.POINTS, tolerance=0, keep=(0,), upright=self._upright)

    def _tighten(self, maps: LearnedMaps, frames: np.ndarray, seeds: np.ndarray, again: bool) -> Ranked:
        inputs = {
            "features": box_features(maps, frames, seeds[:, layout.QUERY]),
            "frames": frames,
            "seeds": seeds[:, : layout.LOGITS.stop],
            "again": np.full((len(frames), 1), again, np.float32),
            "head": self.head,
        }
        ranked = Ranked(*self._ranker.run(None, inputs))
        return ranked._replace(boxes=geometry.from_upright(ranked.upright)) if self._upright else ranked
