"""The network that makes the maps and seeds."""

import functools

import cv2
import numpy as np

from oop_kernels.learned import layout, shapes
from oop_kernels.learned.lanes import aligned_copy
from oop_kernels.learned.runtime import Graph

# The textures and the context come straight from convolutions, so widening them to float32 would add nothing.
_RANKER_MAPS = range(1, 5)


class MapNetwork:
    def __init__(self, content: bytes, bfloat16: bool, with_inner: bool = False) -> None:
        inner = layout.INNER_TENSORS.values() if with_inner else ()
        self.graph = Graph(content, bfloat16, reduced=_RANKER_MAPS, inner=inner)
        self.predicts_density = "density" in self.graph.output_names

    def __call__(self, rgb: np.ndarray) -> list[np.ndarray]:
        """The outputs for an image."""
        width, height = shapes.padded_size(rgb.shape[1], rgb.shape[0])
        with self.graph.request({"rgb": (1, height, width, 3)}, fixed=(width, height) in shapes.FIXED) as request:
            pad(rgb, request.inputs["rgb"][0])
            return [aligned_copy(output[0]) for output in request.run()]


def pad(rgb: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """An image as the network takes it: filled up to its shape, on the right and below."""
    width, height = shapes.padded_size(rgb.shape[1], rgb.shape[0])
    below, right = height - rgb.shape[0], width - rgb.shape[1]
    return cv2.copyMakeBorder(rgb, 0, below, 0, right, cv2.BORDER_CONSTANT, out, layout.PADDING_COLOUR)


@functools.lru_cache(maxsize=4)
def open_network(content: bytes, bfloat16: bool, with_inner: bool) -> MapNetwork:
    """A network that is shared by every proposer with the same model, so that it is compiled once."""
    return MapNetwork(content, bfloat16, with_inner)
