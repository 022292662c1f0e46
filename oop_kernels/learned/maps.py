"""What the network sees in a working image."""

from dataclasses import dataclass

import numpy as np

from oop_kernels.learned import layout


@dataclass(frozen=True, eq=False)
class LearnedMaps:
    """The network's outputs. Maps are (rows, columns, channels), with a border of zeros one cell wide.

    The textures and the context may be bfloat16, held as uint16.
    """

    fine: np.ndarray
    textures: tuple[np.ndarray, ...]
    context: np.ndarray
    seeds: np.ndarray
    density: np.ndarray | None  # (rows, columns) with no border; None if the model never learned it
    size: tuple[int, int]  # the image's width and height, without its padding
    weights: tuple[float, ...]
    inner: tuple[np.ndarray, ...] = ()  # one for each of `layout.INNER_TENSORS`, if a head needs them
    stride: float = layout.FINE_STRIDE

    @property
    def cues(self) -> np.ndarray:
        columns, rows = (-(-side // layout.FINE_STRIDE) for side in self.size)
        return self.fine[1 : rows + 1, 1 : columns + 1, : len(self.weights)].transpose(2, 0, 1)

    @property
    def likelihood(self) -> np.ndarray:
        return np.tensordot(np.array(self.weights, np.float32), self.cues, 1)

    def seed_gains(self) -> np.ndarray | float:
        """What each seed's logits gain while seeds are chosen. The ranker still gets the network's own."""
        return 0
