"""The ranker: a small network that reads the maps in a box's own frame, tightens the box and scores it."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from oop_kernels.learned import layout
from oop_kernels.learned.features import BoxFeatures
from oop_kernels.learned.maps import LearnedMaps
from oop_kernels.learned.runtime import Graph

# The graph is compiled for these numbers of boxes. Rows that a batch leaves over are computed and ignored.
_BATCH_SIZES = (600, 200, 72)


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
        features = BoxFeatures(maps, frames, seeds[:, layout.QUERY])
        # Each box is moved to the origin, as bfloat16 is too coarse for positions in an image.
        moved = {"frames": frames.copy(), "seeds": seeds[:, : layout.LOGITS.stop].copy()}
        for rows, axis in itertools.product(moved.values(), range(2)):
            rows[:, axis] -= frames[:, axis]
        size = next((size for size in _BATCH_SIZES if -len(frames) % size <= len(frames) / 8), _BATCH_SIZES[-1])
        shapes = {name: (size, width) for name, width in layout.RANKER_INPUTS.items()} | {"head": self.head.shape}
        outputs, batches = None if with_hidden else Ranked._fields.index("hidden"), []
        with self.graph.request(shapes, fixed=True, outputs=outputs) as request:
            request.inputs["again"][:], request.inputs["head"][:] = again, self.head
            for first in range(0, len(frames), size):
                count = min(len(frames) - first, size)
                features.fill(request.inputs["features"][:count], first)
                for name, rows in moved.items():
                    request.inputs[name][:count] = rows[first : first + count]
                batches.append([output[:count].copy() for output in request.run()])
        ranked = Ranked(*map(np.concatenate, zip(*batches, strict=True)))
        for axis in range(2):
            for column in (ranked.boxes[:, axis], ranked.upright[:, axis], ranked.upright[:, 2 + axis]):
                column += frames[:, axis]
        return ranked


@functools.lru_cache(maxsize=4)
def open_ranker_graph(content: bytes, bfloat16: bool) -> Graph:
    """A graph that is shared by every proposer with the same model, so that it is compiled once."""
    return Graph(content, bfloat16, reduced=["features"])
