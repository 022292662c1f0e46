"""The parts of the `learned` preset."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from oop_kernels import geometry
from oop_kernels.diversify import Discounts, diversify
from oop_kernels.learned import layout
from oop_kernels.learned.alternatives import with_alternatives
from oop_kernels.learned.features import box_features
from oop_kernels.learned.fit_extras import FitExtras
from oop_kernels.learned.locality import embedding_field
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.model import ModelFile
from oop_kernels.learned.runtime import open_graph
from oop_kernels.learned.seeds import choose_seeds, raw_score
from oop_kernels.proposals import Proposals
from oop_kernels.search import Schedule, paths, search
from oop_kernels.settings import USUAL_TOP_K, Settings
from oop_kernels.weights import Fit
from oop_kernels.zoom import Hints

_MOST_SEEDS, _SEEDS_IN_A_CLOSER_VIEW, _SEEDS_ON_A_SLIVER = 10_000, 300, 16
# The padded working images of photos of 4:3, 3:2, 16:9 and 1:1, which get code of their own.
_COMMON_SHAPES = {(352, 448), (448, 352), (320, 448), (448, 320), (256, 448), (448, 448)}
# The ranker is compiled for these numbers of boxes, and a batch is filled up with copies.
_RANKER_BATCHES = (144, 600, 1200)


class Ranked(NamedTuple):
    boxes: np.ndarray
    upright: np.ndarray
    logits: np.ndarray
    hidden: np.ndarray


class LearnedStages:
    working_side = smallest_side = layout.WORKING_SIDE
    cue_names = layout.CUE_NAMES
    least_score = 0.08

    def __init__(self, settings: Settings, fit: Fit | None) -> None:
        model = ModelFile.from_bytes(settings.model_bytes())
        self.weights = fit.weights if fit else layout.CUE_WEIGHTS
        self.tuning = model.tuning
        self.extras = FitExtras.of(fit, settings.effective_scale)
        self.head = self.extras.adjust_head(model.head)
        self.calibration = model.calibration if self.extras.calibration is None else self.extras.calibration
        self._upright = settings.upright
        # Shorter lists are the start of the usual one; longer ones get more seeds.
        self._longest_list = max(settings.top_k or 0, USUAL_TOP_K)
        self._network, self._ranker = (open_graph(one, self.tuning.bfloat16) for one in (model.network, model.ranker))
        self.predicts_density = "density" in self._network.output_names

    def maps(self, rgb: np.ndarray) -> LearnedMaps:
        height, width = rgb.shape[:2]
        below, right = -height % layout.SIZE_MULTIPLE, -width % layout.SIZE_MULTIPLE
        padded = cv2.copyMakeBorder(rgb, 0, below, 0, right, cv2.BORDER_CONSTANT, value=layout.PADDING_COLOUR)
        batch = self._network.run({"rgb": padded[None]}, fixed_shape=padded.shape[:2] in _COMMON_SHAPES)
        outputs = [output[0] for output in batch]
        density = outputs.pop() if self.predicts_density else None
        fine, *textures, context, seeds = outputs
        return LearnedMaps(fine, tuple(textures), context, seeds, density, (width, height), self.weights)

    def seeds(self, maps: LearnedMaps, closer: bool = False) -> np.ndarray:
        tuning = self.tuning
        count = min(round(tuning.seeds_a_proposal * self._longest_list), _MOST_SEEDS)
        if closer:
            count = _SEEDS_IN_A_CLOSER_VIEW
        if min(maps.size) < layout.SIZE_MULTIPLE:
            count = _SEEDS_ON_A_SLIVER
        return choose_seeds(maps, count, tuning.seed_unlabelled, self.extras.seed_sides)

    def search(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        """Each seed and the kernel that it climbs to; a row is the kernel, followed by its seed's row."""
        found = search(embedding_field(maps.fine, self.weights), seeds, self._schedule)
        return np.concatenate([found.kernels, seeds[found.seed]], axis=1)

    def rank(self, maps: LearnedMaps, candidates: np.ndarray) -> Proposals:
        ranked = self.judge(maps, candidates)
        return Proposals(geometry.le90(ranked.boxes), ranked.upright, raw_score(ranked.logits, self.tuning.unlabelled))

    def judge(self, maps: LearnedMaps, candidates: np.ndarray) -> Ranked:
        """Tighten and score every candidate, and then the most promising ones again from where they now lie."""
        seeds, tuning = candidates[:, 5:], self.tuning
        ranked = self._tighten(maps, geometry.boxes_from_kernels(candidates[:, :5]), seeds, again=False)
        count = round(tuning.tightened_again * len(candidates))
        best, _ = diversify(ranked.boxes, raw_score(ranked.logits, tuning.unlabelled), count, tuning.discounts)
        if not len(best):
            return ranked
        second = self._tighten(maps, ranked.boxes[best], seeds[best], again=True)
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

    def paths(self, maps: LearnedMaps, seeds: np.ndarray) -> np.ndarray:
        return paths(embedding_field(maps.fine, self.weights), seeds, self._schedule)

    @property
    def _schedule(self) -> Schedule:
        return Schedule(self.tuning.rounds, layout.POINTS, tolerance=0, keep=(0,), upright=self._upright)

    def _tighten(self, maps: LearnedMaps, frames: np.ndarray, seeds: np.ndarray, again: bool) -> Ranked:
        size = next((size for size in _RANKER_BATCHES if size >= len(frames)), _RANKER_BATCHES[-1])
        batches = []
        for start in range(0, len(frames), size):
            rows = np.arange(start, start + size).clip(max=len(frames) - 1)
            some_frames, some_seeds = frames.take(rows, axis=0), seeds.take(rows, axis=0)
            features = box_features(maps, some_frames, some_seeds[:, layout.QUERY])
            # Each box is moved to the origin, as bfloat16 is too coarse for positions in an image.
            some_seeds[:, :2] -= some_frames[:, :2]
            some_frames[:, :2] = 0
            inputs = {
                "features": features,
                "frames": some_frames,
                "seeds": np.ascontiguousarray(some_seeds[:, : layout.LOGITS.stop]),
                "again": np.full((size, 1), again, np.float32),
                "head": self.head,
            }
            batches.append(self._ranker.run(inputs, fixed_shape=True))
        columns = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
        boxes, upright, logits, hidden = (column[: len(frames)] for column in columns)
        boxes[:, :2] += frames[:, :2]
        upright += frames[:, [0, 1, 0, 1]]
        return Ranked(geometry.from_upright(upright) if self._upright else boxes, upright, logits, hidden)
