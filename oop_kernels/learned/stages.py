"""The parts of the `learned` preset."""

import math
from dataclasses import replace

import numpy as np

from oop_kernels import geometry
from oop_kernels.boxes.diversify import Discounts, diversify
from oop_kernels.learned import layout, shapes
from oop_kernels.learned.alternatives import with_alternatives
from oop_kernels.learned.fit_extras import FitExtras
from oop_kernels.learned.locality import embedding_field
from oop_kernels.learned.map_network import open_network
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.model import ModelFile
from oop_kernels.learned.ranker import Ranked, Ranker, open_ranker_graph
from oop_kernels.learned.runtime import prefers_int8
from oop_kernels.learned.seeds import choose_seeds, raw_score
from oop_kernels.proposals import Proposals
from oop_kernels.search import Schedule, paths, search
from oop_kernels.settings import USUAL_TOP_K, Settings
from oop_kernels.shipped_models import INT8_TWIN, shipped_model
from oop_kernels.weights import Fit
from oop_kernels.zoom.closer import Hints
from oop_kernels.zoom.views import Size, View

_MOST_SEEDS = 10_000
_SEEDS_ON_A_SLIVER = 16
_SEEDS_IN_A_CLOSER_VIEW = 300
_CELLS_A_SEED_IN_A_CLOSER_VIEW = 3  # With fewer, the faint objects of a crowd get no seed.
# A list of up to this many boxes gets fewer seeds, and only the best of those are also ranked where they began.
_SHORT_LIST = 100
_SEEDS_FOR_A_SHORT_LIST, _UNMOVED_IN_A_SHORT_LIST = 300, 100


class LearnedStages:
    cue_names = layout.CUE_NAMES
    least_score = 0.08
    most_unmoved = _MOST_SEEDS  # the seeds that are also ranked where they began
    reads_inner_maps = False
    favours_crowds = True
    allows_int8 = True

    def __init__(self, settings: Settings, fit: Fit | None) -> None:
        content = settings.model_bytes()
        if self.allows_int8 and prefers_int8() and content == shipped_model("broad"):
            content = shipped_model(INT8_TWIN)
        model = ModelFile.from_bytes(content)
        self.weights = fit.weights if fit else layout.CUE_WEIGHTS
        self.tuning = model.tuning
        self.extras = FitExtras.of(fit, settings.effective_scale)
        self.calibration = model.calibration if self.extras.calibration is None else self.extras.calibration
        self._upright = settings.upright
        self._top_k = settings.top_k or USUAL_TOP_K
        self._network = open_network(model.network, self.tuning.bfloat16, self.reads_inner_maps)
        head = self.extras.adjust_head(model.head)
        self._ranker = Ranker(open_ranker_graph(model.ranker, self.tuning.bfloat16), head)

    def whole_zoom(self, size: Size) -> float:
        return shapes.whole_zoom(size)

    def maps(self, rgb: np.ndarray) -> LearnedMaps:
        (height, width), outputs = rgb.shape[:2], self._network(rgb)
        fine, *textures, context, seeds = outputs[:6]
        inner = outputs[6:]
        density = inner.pop(0) if self._network.predicts_density else None
        return LearnedMaps(fine, tuple(textures), context, seeds, density, (width, height), self.weights, tuple(inner))

    def seeds(self, maps: LearnedMaps, closer: bool = False) -> np.ndarray:
        tuning = self.tuning
        if min(maps.size) < layout.SIZE_MULTIPLE:
            count = _SEEDS_ON_A_SLIVER
        elif closer:
            count = _SEEDS_IN_A_CLOSER_VIEW
        elif self._top_k <= _SHORT_LIST:
            count = _SEEDS_FOR_A_SHORT_LIST
        else:
            count = min(round(tuning.seeds_a_proposal * max(self._top_k, USUAL_TOP_K)), _MOST_SEEDS)
        cells = count * (_CELLS_A_SEED_IN_A_CLOSER_VIEW if closer else tuning.cells_a_seed)
        return choose_seeds(maps, count, cells, tuning.seed_unlabelled, self.extras.seed_sides)

    def search(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        """Each seed and the kernel that it climbs to; a row is the kernel, followed by its seed's row."""
        found = search(embedding_field(maps.fine, self.weights), seeds, self._schedule)
        unmoved = _UNMOVED_IN_A_SHORT_LIST if self._top_k <= _SHORT_LIST else self.most_unmoved
        kept = np.flatnonzero((found.round > 0) | (found.seed < unmoved))
        return np.concatenate([found.kernels.take(kept, 0), seeds.take(found.seed[kept], 0)], axis=1)

    def rank(self, maps: LearnedMaps, candidates: np.ndarray, view: View) -> Proposals:
        ranked = self.judge(maps, candidates)
        return Proposals(geometry.le90(ranked.boxes), ranked.upright, raw_score(ranked.logits, self.tuning.unlabelled))

    def judge(self, maps: LearnedMaps, candidates: np.ndarray, with_hidden: bool = False) -> Ranked:
        """Tighten and score every candidate, and then the most promising ones again from where they now lie."""
        seeds, tuning = candidates[:, 5:], self.tuning
        frames = geometry.boxes_from_kernels(candidates[:, :5])
        ranked = self._tighten(maps, frames, seeds, again=False, with_hidden=with_hidden)
        count = round(tuning.tightened_again * len(candidates))
        best, _ = diversify(ranked.boxes, raw_score(ranked.logits, tuning.unlabelled), count, tuning.discounts)
        if not len(best):
            return ranked
        second = self._tighten(maps, ranked.boxes[best], seeds[best], again=True, with_hidden=with_hidden)
        return Ranked(*map(np.concatenate, zip(ranked, second, strict=True)))

    def widen(self, candidates: Proposals) -> Proposals:
        if not self.tuning.alternatives or not len(candidates):
            return candidates
        found = with_alternatives(candidates, self.tuning.alternatives)
        return replace(found, boxes=geometry.from_upright(found.upright)) if self._upright else found

    @property
    def discounts(self) -> Discounts:
        return self.tuning.discounts

    def calibrate(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, *self.calibration)

    def hints(self, maps: LearnedMaps) -> Hints:
        objects = maps.cues[layout.OBJECT]
        density = None if maps.density is None else maps.density[: objects.shape[0], : objects.shape[1]]
        return Hints(float(objects.mean()), density)

    def zoom_limits(self, size: Size) -> tuple[float, float]:
        return 0, math.inf

    def paths(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        return paths(embedding_field(maps.fine, self.weights), seeds, self._schedule)

    @property
    def _schedule(self) -> Schedule:
        return Schedule(self.tuning.rounds, layout.POINTS, tolerance=0, keep=(0,), upright=self._upright)

    def _tighten(self, maps: LearnedMaps, frames: np.ndarray, seeds: np.ndarray, **options: bool) -> Ranked:
        ranked = self._ranker.tighten(maps, frames, seeds, **options)
        return ranked._replace(boxes=geometry.from_upright(ranked.upright)) if self._upright else ranked
