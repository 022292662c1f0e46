"""The network that makes the maps and seeds. Shapes of image that come often get code of their own."""

import collections
import functools

import cv2
import numpy as np

from oop_kernels.learned import layout
from oop_kernels.learned.lanes import aligned_copy
from oop_kernels.learned.runtime import Graph

Shape = tuple[int, int]  # a padded image's height and width

# Code for one shape saves a quarter of each run, but takes 35 MB, and as long to compile as 40 runs. So the first shape
# must have come this often, the second twice as often, and so on; a short job then compiles nothing more.
RUNS_BEFORE_SPECIALISING, _MOST_SPECIALISED = 12, 6
# The textures and the context come straight from convolutions, so widening them to float32 would add nothing.
_RANKER_MAPS = range(1, 5)


class MapNetwork:
    def __init__(self, content: bytes, bfloat16: bool, with_inner: bool = False) -> None:
        inner = layout.INNER_TENSORS.values() if with_inner else ()
        self.graph = Graph(content, bfloat16, reduced=_RANKER_MAPS, fused=False, inner=inner)
        self.predicts_density = "density" in self.graph.output_names
        self._runs: collections.Counter[Shape] = collections.Counter()
        self._specialised: dict[Shape, bool] = {}  # whether the code that was compiled for a shape may be used

    def __call__(self, rgb: np.ndarray) -> list[np.ndarray]:
        """The outputs for an image, which is first padded to a multiple of the network's stride."""
        height, width = (side + -side % layout.SIZE_MULTIPLE for side in rgb.shape[:2])
        shape, tried = (height, width), len(self._specialised)
        self._runs[shape] += 1
        is_due = tried < _MOST_SPECIALISED and self._runs[shape] > RUNS_BEFORE_SPECIALISING * (tried + 1)
        if is_due and shape not in self._specialised:
            self._specialised[shape] = self._is_same_when_specialised(shape)
        return self._run(rgb, shape, fixed=self._specialised.get(shape, False))

    def _is_same_when_specialised(self, shape: Shape) -> bool:
        """Results must not depend on earlier images, and OpenVINO does not promise that both codes round alike."""
        noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        return all(map(np.array_equal, self._run(noise, shape, fixed=False), self._run(noise, shape, fixed=True)))

    def _run(self, rgb: np.ndarray, shape: Shape, *, fixed: bool) -> list[np.ndarray]:
        below, right = shape[0] - rgb.shape[0], shape[1] - rgb.shape[1]
        padded = cv2.copyMakeBorder(rgb, 0, below, 0, right, cv2.BORDER_CONSTANT, value=layout.PADDING_COLOUR)
        with self.graph.request({"rgb": (1, *shape, 3)}, fixed=fixed) as request:
            np.copyto(request.inputs["rgb"][0], padded)
            return [aligned_copy(output[0]) for output in request.run()]


@functools.lru_cache(maxsize=4)
def open_network(content: bytes, bfloat16: bool, with_inner: bool) -> MapNetwork:
    """A network that is shared by every proposer with the same model, so that it is compiled once."""
    return MapNetwork(content, bfloat16, with_inner)
