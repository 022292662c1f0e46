"""Structured-forest edges (Dollár and Zitnick, 2013): each tree maps a patch of channels to a patch of edges."""

import io
import json
import zipfile
import zlib
from typing import NamedTuple, Self

import numpy as np
from numba import int64 as i64
from numba import uint64 as u64

from oop_kernels.errors import UsageError
from oop_kernels.jit import compiled
from oop_kernels.paper.channels import MARGIN, NEUTRAL, PLANES

FORMAT = 1
PATCH = 8  # side of a leaf's patch of edges, in cells; a row of it is one 64-bit word
SPACING = 2  # cells between the patches that are predicted
LEVELS = 15  # a leaf's greatest value
MAX_TREES = 2 * (255 // LEVELS)  # the votes of half the trees add up in one byte
MAX_LEAVES = 2**15  # nodes are numbered in 16 bits
MAX_REACH = MARGIN - PATCH // 2  # of a probe from its patch's centre

_LEAF = 2**9  # a threshold that no difference exceeds
_LOW_BITS = 0x0F0F0F0F0F0F0F0F
_BATCH = 1024  # patches whose planes stay in the cache while they go down a tree


class Tree(NamedTuple):
    """Nodes in breadth-first order, so that the children of the k-th split are nodes 2k + 1 and 2k + 2."""

    is_split: np.ndarray  # (nodes,) bool
    tests: np.ndarray  # (splits, 3) uint16: go right if probe [0] - probe [1] + NEUTRAL exceeds [2]
    leaves: np.ndarray  # (leaves, PATCH, PATCH) uint8, up to LEVELS


class Forest:
    """An edge detector with an even number of trees.

    Each of the (N, 3) `probes` is a place that splits read: a plane, and a row and column from the patch's centre.
    """

    def __init__(self, probes: np.ndarray, trees: list[Tree]) -> None:
        self.probes, self.trees = probes, trees
        if len(trees) not in range(2, MAX_TREES + 1, 2) or not _are_inside(probes):
            raise ValueError("The trees or probes are out of range.")
        self._compiled = [_compile(tree, len(probes)) for tree in trees]

    def edges(self, planes: np.ndarray) -> np.ndarray:
        """The (h, w) strength of edges, 0 to 1, from the planes of `channels`."""
        _, height, width = planes.shape
        # Patches are centred up to half a patch outside the image, so that every cell gets the same number of votes.
        rows, columns = (np.arange(MARGIN - SPACING, side - MARGIN + PATCH // 2, SPACING) for side in (height, width))
        centres = rows[:, None] * width + columns
        # Neighbouring patches use different halves of the forest: half the cost, nearly all the accuracy.
        parity = np.add.outer(np.arange(len(rows)), np.arange(len(columns))) % 2
        offsets, at = probe_offsets(self.probes, planes.shape), np.empty(_BATCH, np.uint32)
        votes = np.zeros((height, width), np.uint16)
        for half in (0, 1):
            asking = centres[parity == half]
            patches = np.zeros((len(asking), PATCH), np.uint64)
            for nodes, leaves, depth in self._compiled[half::2]:
                _add_leaves(planes.ravel(), offsets, nodes, leaves, depth, asking, at, patches.ravel())
            _lay_patches(patches.view(np.uint8).ravel(), asking - PATCH // 2 * (width + 1), width, votes.ravel())
        unanimous = (PATCH // SPACING) ** 2 * len(self.trees) // 2 * LEVELS
        return votes[MARGIN:-MARGIN, MARGIN:-MARGIN] * np.float32(1 / unanimous)

    def to_bytes(self, trained_on: str) -> bytes:
        about = {"format": FORMAT, "preset": "paper", "trained_on": trained_on, "trees": len(self.trees)}
        arrays = {"about": np.array(json.dumps(about)), "probes": self.probes}
        for index, tree in enumerate(self.trees):
            arrays |= {f"{name}{index}": values for name, values in tree._asdict().items()}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Load a forest from the content of its `.npz` file. Raises `UsageError` if it is damaged or too new."""
        try:
            with np.load(io.BytesIO(content)) as arrays:
                about = json.loads(arrays["about"].item())
                if about["format"] == FORMAT:
                    trees = [Tree(*(arrays[f"{name}{i}"] for name in Tree._fields)) for i in range(about["trees"])]
                    return cls(arrays["probes"], trees)
        except (ValueError, LookupError, TypeError, EOFError, OSError, zipfile.BadZipFile, zlib.error):
            raise UsageError("The model file is damaged, or does not hold an edge forest.") from None
        raise UsageError(f"The edge forest has format {about['format']!r}, and this release reads {FORMAT}.")


def probe_offsets(probes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Where each probe lies from a patch's centre, in flattened planes of this shape."""
    _, height, width = shape
    return probes.astype(np.int64) @ np.array([height * width, width, 1])


def _are_inside(probes: np.ndarray) -> bool:
    return bool(((probes >= (0, -MAX_REACH, -MAX_REACH)) & (probes <= (PLANES - 1, MAX_REACH, MAX_REACH))).all())


def _compile(tree: Tree, probes: int) -> tuple[np.ndarray, np.ndarray, int]:
    """A tree's nodes and leaves as 64-bit words, and its depth. Compiled code checks no bounds, so this does."""
    splits, ends = np.flatnonzero(tree.is_split), np.flatnonzero(~tree.is_split)
    tests, children = tree.tests.astype(np.uint16).reshape(-1, 3), 2 * np.arange(len(splits)) + 1
    is_whole = len(ends) == len(splits) + 1 <= MAX_LEAVES and (children > splits).all()
    if not is_whole or (tests >= (probes, probes, _LEAF)).any():
        raise ValueError("A tree is malformed.")
    nodes = np.zeros((len(tree.is_split), 4), "<u2")
    nodes[splits] = np.column_stack([tests, children])
    # A leaf is its own left child, and its threshold says where its patch is.
    nodes[ends, 2:] = np.column_stack([_LEAF + np.arange(len(ends)), ends])
    depth, node = 0, len(nodes) - 1
    while node:
        depth, node = depth + 1, splits[(node - 1) // 2]
    # Waiting for leaves to come from memory is much of the cost, so two rows share a word, four bits to a cell.
    rows = np.ascontiguousarray(tree.leaves, np.uint8).reshape(len(ends), PATCH * PATCH).view(np.uint64).ravel()
    return nodes.view("<u8").ravel(), rows[::2] | rows[1::2] << 4, depth


@compiled(_nrt=False)
def _add_leaves(
    planes: np.ndarray,
    offsets: np.ndarray,
    nodes: np.ndarray,
    leaves: np.ndarray,
    depth: int,
    centres: np.ndarray,
    at: np.ndarray,
    patches: np.ndarray,
) -> None:
    """Add the leaf that each centre reaches to its patch, eight cells to an addition. `at` is room for one batch."""
    for first in range(0, len(centres), len(at)):
        batch = centres[first : first + len(at)]
        at[:] = 0
        # A batch goes down one level at a time, without branches, so that the processor overlaps its memory reads.
        for _ in range(depth):
            for i in range(len(batch)):
                node = nodes[at[i]]
                first_value = i64(planes[u64(batch[i] + offsets[_part(node, 0)])])
                second_value = i64(planes[u64(batch[i] + offsets[_part(node, 1)])])
                at[i] = _part(node, 3) + u64(first_value - second_value + NEUTRAL > i64(_part(node, 2)))
        for i in range(len(batch)):
            leaf = i64(_part(nodes[at[i]], 2)) - _LEAF
            for pair in range(PATCH // 2):
                word, row = leaves[u64(leaf * (PATCH // 2) + pair)], (first + i) * PATCH + 2 * pair
                patches[u64(row)] += word & u64(_LOW_BITS)
                patches[u64(row + 1)] += (word >> u64(4)) & u64(_LOW_BITS)


@compiled(forceinline=True)
def _part(node: np.uint64, index: int) -> np.uint64:
    """A node's first probe, second probe, threshold or left child."""
    return (node >> u64(16 * index)) & u64(0xFFFF)


@compiled(_nrt=False)
def _lay_patches(patches: np.ndarray, corners: np.ndarray, width: int, votes: np.ndarray) -> None:
    for patch in range(len(corners)):
        corner = corners[patch]
        for row in range(PATCH):
            for column in range(PATCH):
                votes[u64(corner + row * width + column)] += patches[u64((patch * PATCH + row) * PATCH + column)]
