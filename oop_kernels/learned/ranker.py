"""The ranker: a small network that reads the maps in a box's own frame, tightens the box and scores it."""

from typing import NamedTuple

import numpy as np

from oop_kernels.learned import layout
from oop_kernels.learned.features import fill_features
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.runtime import Graph, Request

# The graph is compiled for these numbers of boxes. Rows that a batch leaves over are computed and ignored.
_BATCH_SIZES = (144, 600, 1200)


class Ranked(NamedTuple):
    boxes: np.ndarray
    upright: np.ndarray
    logits: np.ndarray
    hidden: np.ndarray = np.empty((0, layout.HIDDEN))  # the inputs of the last layer, if they were asked for


class Ranker(NamedTuple):
    graph: Graph
    head: np.ndarray  # the last layer

    def tighten(
        self, maps: LearnedMaps, frames: np.ndarray, seeds: np.ndarray, *, again: bool, with_hidden: bool
    ) -> Ranked:
        """Judge (N, 5) boxes, each with its seed's row. `again` says that they were tightened before."""
        size = next((size for size in _BATCH_SIZES if size >= len(frames)), _BATCH_SIZES[-1])
        shapes = {name: (size, width) for name, width in layout.RANKER_INPUTS.items()} | {"head": self.head.shape}
        outputs = None if with_hidden else Ranked._fields.index("hidden")
        with self.graph.request(shapes, fixed=True, outputs=outputs, reduced="features") as request:
            request.inputs["again"][:], request.inputs["head"][:] = again, self.head
            starts = range(0, len(frames), size)
            batches = [_run(request, maps, frames[at : at + size], seeds[at : at + size]) for at in starts]
        ranked = Ranked(*(batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))))
        for axis in range(2):
            for column in (ranked.boxes[:, axis], ranked.upright[:, axis], ranked.upright[:, 2 + axis]):
                column += frames[:, axis]
        return ranked


def _run(request: Request, maps: LearnedMaps, frames: np.ndarray, seeds: np.ndarray) -> list[np.ndarray]:
    """One batch's outputs. Each box is moved to the origin, as bfloat16 is too coarse for positions in an image."""
    inputs = {name: request.inputs[name][: len(frames)] for name in layout.RANKER_INPUTS}
    fill_features(inputs["features"], maps, frames, seeds[:, layout.QUERY])
    inputs["frames"][:], inputs["seeds"][:] = frames, seeds[:, : layout.LOGITS.stop]
    for axis in range(2):
        inputs["seeds"][:, axis] -= frames[:, axis]
        inputs["frames"][:, axis] = 0
    return [output[: len(frames)].copy() for output in request.run()]
