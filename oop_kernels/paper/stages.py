"""The parts of the `paper` preset, in the order that the pipeline calls them."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from oop_kernels import search
from oop_kernels.boxes.nms import PAPER_OVERLAP
from oop_kernels.paper.channels import STRIDE, to_cells
from oop_kernels.paper.colours import Palette, background_prior, quantise
from oop_kernels.paper.contours import MIN_EDGE, find_contours
from oop_kernels.paper.edges import gradient_magnitude, structured_edges, thin
from oop_kernels.paper.forest import Forest
from oop_kernels.paper.locality import colour_field
from oop_kernels.paper.ranking import rank
from oop_kernels.paper.seeds import grid_seeds
from oop_kernels.proposals import Proposals
from oop_kernels.settings import Settings
from oop_kernels.weights import Fit
from oop_kernels.zoom.closer import Hints
from oop_kernels.zoom.views import Size, View

PAPER_WEIGHTS = (0.46, 0.33, 0.21)
SCHEDULE = search.Schedule(rounds=12, points=48, tolerance=0.05, keep=(1, 3, 6), novelty=0.2)
# A box's score is multiplied by this at each IoU with a better box; 0 is the paper's suppression.
OVERLAP_DISCOUNTS = ((0.5, 1.0), (0.7, 0.55), (PAPER_OVERLAP - 0.01, 0.4), (PAPER_OVERLAP, 0.0))
RANKED_A_PROPOSAL, MIN_RANKED = 3, 3000
# An image's long side is brought into this range.
_SMALLEST_SIDE, _WORKING_SIDE = 200, 500


@dataclass(frozen=True)
class PaperMaps:
    cues: np.ndarray  # (3, h, w)
    likelihood: np.ndarray  # (h, w)
    palette: Palette
    size: tuple[int, int]  # the working image's width and height
    stride: int = STRIDE

    @property
    def edges(self) -> np.ndarray:
        return self.cues[1]


class PaperStages:
    cue_names = ("background", "edges", "gradient")
    discounts = OVERLAP_DISCOUNTS
    least_score = 0.03
    favours_crowds = True

    def __init__(self, settings: Settings, fit: Fit | None = None) -> None:
        self.weights = fit.weights if fit else PAPER_WEIGHTS
        self._forest = Forest.from_bytes(settings.model_bytes())
        self._schedule = replace(SCHEDULE, upright=settings.upright)
        self._ranked = max(RANKED_A_PROPOSAL * int(settings.top_k or 0), MIN_RANKED)

    def whole_zoom(self, size: Size) -> float:
        return min(max(*size, _SMALLEST_SIDE), _WORKING_SIDE) / max(size)

    def maps(self, rgb: np.ndarray) -> PaperMaps:
        cells = to_cells(rgb)
        lab = cv2.cvtColor(cells, cv2.COLOR_RGB2Lab)
        palette = quantise(cells)
        gradient = gradient_magnitude(lab)
        cues = np.stack([background_prior(palette), structured_edges(self._forest, rgb, lab, gradient), gradient])
        likelihood = np.tensordot(np.array(self.weights, np.float32), cues, 1)  # Eq. 4
        return PaperMaps(cues, likelihood, palette, (rgb.shape[1], rgb.shape[0]))

    def seeds(self, maps: PaperMaps, closer: bool = False) -> np.ndarray:
        return grid_seeds(*maps.size)

    def search(self, maps: PaperMaps, seeds: np.ndarray) -> np.ndarray:
        return search.search(colour_field(maps.likelihood, maps.palette), seeds, self._schedule).kernels

    def zoom_limits(self, size: Size) -> tuple[float, float]:
        return 0, math.inf

    def paths(self, maps: PaperMaps, seeds: np.ndarray) -> np.ndarray:
        return search.paths(colour_field(maps.likelihood, maps.palette), seeds, self._schedule)

    def rank(self, maps: PaperMaps, candidates: np.ndarray, view: View) -> Proposals:
        contours = find_contours(*thin(maps.edges, floor=MIN_EDGE))
        return rank(contours, candidates, self._ranked, upright=self._schedule.upright)

    def widen(self, candidates: Proposals) -> Proposals:
        return candidates

    def calibrate(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def hints(self, maps: PaperMaps) -> Hints:
        """The cues cannot tell objects from texture."""
        return Hints(coverage=1, density=None)
