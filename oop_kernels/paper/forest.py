"""Structured-forest edges (Dollár and Zitnick, 2013): each tree maps a patch of channels to a patch of edges."""

import io
import json
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

import numpy as np
from numba import uint32 as u32

from oop_kernels.errors import UsageError
from oop_kernels.jit import kernel
from oop_kernels.paper.channels import MARGIN, NEUTRAL

FORMAT = 1
PATCH = 8  # side of a leaf's patch of edges, in cells
SPACING = 2  # cells between the patches that are predicted
LEVELS = 15  # a leaf's greatest value
GAIN = 1.0


@dataclass(frozen=True)
class Tree:
    """Nodes in breadth-first order, so that the children of the k-th split are nodes 2k + 1 and 2k + 2."""

    is_split: np.ndarray  # (nodes,) bool
    tests: np.ndarray  # (splits, 3): go right if probe[0] - probe[1] + NEUTRAL exceeds [2]
    leaves: np.ndarray  # (leaves, PATCH, PATCH) uint8, up to LEVELS


class Forest:
    """Trees, and the (N, 3) ``probes`` that they read: plane, row and column from a patch's centre."""

    def __init__(self, probes: np.ndarray, trees: list[Tree]):
        self.probes, self.trees = probes, trees
        self._nodes = np.zeros((len(trees), max(len(tree.is_split) for tree in trees), 4), np.uint16)
        self._leaves = np.zeros((len(trees), max(len(tree.leaves) for tree in trees), PATCH * PATCH), np.uint8)
        for tree, nodes, leaves in zip(trees, self._nodes, self._leaves, strict=True):
            splits, ends = np.flatnonzero(tree.is_split), np.flatnonzero(~tree.is_split)
            nodes[splits, :3] = tree.tests
            nodes[splits, 3] = 2 * np.arange(len(splits)) + 1
            nodes[ends, 2] = np.arange(len(ends))  # a node without children holds its leaf's row instead of a test
            leaves[: len(ends)] = tree.leaves.reshape(len(ends), -1)

    def edges(self, planes: np.ndarray) -> np.ndarray:
        """The (h, w) strength of edges, 0 to 1, from the planes of :func:`channels`."""
        _, height, width = planes.shape
        votes = np.zeros((height, width), np.uint16)
        queue = np.empty((3, height * width // SPACING**2), np.uint32)
        offsets = probe_offsets(self.probes, planes.shape)
        # Patches are centred up to half a patch outside the image, so that every cell gets the same number of votes.
        rows, columns = (np.arange(MARGIN - SPACING, side - MARGIN + PATCH // 2, SPACING) for side in (height, width))
        centres = (rows[:, None] * width + columns).astype(np.uint32)
        # Neighbouring patches ask different halves of the forest: half the cost, nearly all the accuracy.
        is_black = np.add.outer(np.arange(len(rows)), np.arange(len(columns))) % 2 == 1
        halves = centres[is_black], centres[~is_black]
        for index, (nodes, leaves) in enumerate(zip(self._nodes, self._leaves, strict=True)):
            _vote(planes.ravel(), offsets, nodes, leaves, halves[index % 2], width, *queue, votes.ravel())
        voters = (PATCH // SPACING) ** 2 * len(self.trees) / 2
        return np.minimum(votes[MARGIN:-MARGIN, MARGIN:-MARGIN] * np.float32(GAIN / (LEVELS * voters)), 1)

    def to_bytes(self, trained_on: str) -> bytes:
        about = {"format": FORMAT, "preset": "paper", "trained_on": trained_on, "trees": len(self.trees)}
        arrays = {"about": np.array(json.dumps(about)), "probes": self.probes}
        for index, tree in enumerate(self.trees):
            arrays |= {f"{name}{index}": values for name, values in vars(tree).items()}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Forest":
        with np.load(io.BytesIO(data)) as arrays:
            about = json.loads(str(arrays["about"]))
            trees = [Tree(*(arrays[f"{name}{index}"] for name in ("is_split", "tests", "leaves"))) for index in range(about["trees"])]
            return cls(arrays["probes"], trees)


def probe_offsets(probes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Where each probe lies from a patch's centre, in flattened planes of this shape."""
    _, height, width = shape
    return probes.astype(np.int64) @ np.array([height * width, width, 1])


@kernel(_nrt=False)
def _vote(
    planes: np.ndarray,
    offsets: np.ndarray,
    nodes: np.ndarray,
    leaves: np.ndarray,
    centres: np.ndarray,
    width: int,
    waiting: np.ndarray,
    at: np.ndarray,
    reached: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Add one tree's patches at ``centres`` to ``votes``."""
    # All patches descend one level at a time, without branches, so the processor overlaps their memory reads.
    count = len(centres)
    for i in range(count):
        waiting[i], at[i] = i, 0
    while count:
        remaining = u32(0)
        for i in range(count):
            patch, node = waiting[i], at[i]
            centre, child = np.int64(centres[patch]), nodes[node, 3]
            first = np.int64(planes[np.uint64(centre + offsets[nodes[node, 0]])])
            second = np.int64(planes[np.uint64(centre + offsets[nodes[node, 1]])])
            reached[patch] = nodes[node, 2]
            waiting[remaining] = patch
            at[remaining] = child + (first - second + NEUTRAL > np.int64(nodes[node, 2]))
            remaining = u32(remaining + u32(child != 0))
        count = remaining
    for patch in range(len(centres)):
        corner = np.int64(centres[patch]) - PATCH // 2 * (width + 1)
        leaf = reached[patch]
        for row in range(PATCH):
            start = np.uint64(corner + row * width)
            for column in range(PATCH):
                votes[start + np.uint64(column)] += leaves[leaf, row * PATCH + column]
