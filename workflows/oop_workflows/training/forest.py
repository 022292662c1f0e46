"""Train the structured edge forest of the `paper` preset on BSDS500.

    python -m oop_workflows.training.forest BSDS500/data -o oop_kernels/models/forest.npz

It follows Dollár and Zitnick (2013). A sample's label is a patch of a person's segmentation. At each node the labels
are mapped to "are these two pixels in one segment?" for random pairs of pixels, and cut in two along the first
principal component; the node takes the test that best separates the two classes. A leaf keeps its mean edge patch.
"""

import itertools
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from rich.progress import track
from scipy.io import loadmat

from oop_kernels.jit import compiled
from oop_kernels.paper.channels import MARGIN, NEUTRAL, PLANES, SHARP_PLANES, STRIDE, channels, to_cells
from oop_kernels.paper.forest import LEVELS, MAX_LEAVES, MAX_TREES, PATCH, Forest, Tree, probe_offsets

TRAINED_ON = "BSDS500 (Martin et al., 2001; Arbeláez et al., 2011)"
FEATURES_A_TREE = 1200
FEATURES_A_NODE = 300
PIXEL_PAIRS = 128
MAX_DEPTH = 16  # each level adds to the time that every patch takes
MIN_SHARE = 0.1  # of a node's samples in each child, so that no level is spent on a few outliers


@dataclass(frozen=True)
class Example:
    rgb: np.ndarray  # (H, W, 3), sides even
    segments: np.ndarray  # (people, H, W)
    boundaries: np.ndarray  # (H, W), the share of people who drew one there, half on each side of it

    @classmethod
    def from_segments(cls, rgb: np.ndarray, segments: np.ndarray) -> "Example":
        # The data set's own boundary maps lie half a pixel up and to the left, which mirroring would turn into blur.
        cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
        drawn = [cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, cross) > 0 for labels in segments]
        return cls(rgb, segments, np.array(drawn, np.float32).mean(axis=0) / 2)

    def turned(self, way: int) -> "Example":
        """Mirrored if `way` is odd, and transposed if it is 2 or 3 modulo 4."""
        rgb, segments, boundaries = self.rgb, self.segments, self.boundaries
        if way & 1:
            rgb, segments, boundaries = rgb[:, ::-1], segments[:, :, ::-1], boundaries[:, ::-1]
        if way & 2:
            rgb, segments, boundaries = rgb.swapaxes(0, 1), segments.swapaxes(1, 2), boundaries.T
        return Example(*(np.ascontiguousarray(values) for values in (rgb, segments, boundaries)))


@dataclass(frozen=True)
class Samples:
    features: np.ndarray  # (N, features) uint8
    together: np.ndarray  # (N, PIXEL_PAIRS) bool: whether a pair of pixels shares a segment
    edges: np.ndarray  # (N, PATCH, PATCH) float32


def read_bsds(folder: Path) -> list[Example]:
    """Every labelled photo under the data set's `data` folder."""
    examples = []
    for path in sorted(folder.glob("groundTruth/*/*.mat")):
        rgb = np.asarray(Image.open(folder / "images" / path.parent.name / f"{path.stem}.jpg").convert("RGB"))
        even = np.s_[: rgb.shape[0] // STRIDE * STRIDE, : rgb.shape[1] // STRIDE * STRIDE]
        people = [person[0, 0] for person in loadmat(path)["groundTruth"][0]]
        segments = np.array([person["Segmentation"][even] for person in people], np.uint8)
        examples.append(Example.from_segments(rgb[even], segments))
    return examples


def feature_pool() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probes, and two (N, 2) lists of pairs of them: plain look-ups, and differences within a smoothed plane."""
    near, far = range(-6, 6), (-9, -6, -3, 0, 2, 5, 8)
    sharp = list(itertools.product(range(SHARP_PLANES), near, near))
    smooth = list(itertools.product(range(SHARP_PLANES, 2 * SHARP_PLANES), far, far))
    probes = np.array([(PLANES - 1, 0, 0), *sharp, *smooth], np.int8)
    lookups = np.array([(probe, 0) for probe in range(1, len(probes))])
    by_plane = np.arange(1 + len(sharp), len(probes)).reshape(SHARP_PLANES, -1)
    differences = np.array([pair for plane in by_plane for pair in itertools.combinations(plane, 2)])
    return probes, lookups, differences


def draw_samples(
    examples: list[Example], probes: np.ndarray, features: np.ndarray, count: int, rng: np.random.Generator
) -> Samples:
    """About `count` patches, half of them near a boundary, from photos that are each turned a random way."""
    side, each = PATCH * STRIDE, max(count // len(examples) // 2, 1)
    pair_rows, pair_columns = rng.integers(side, size=(2, 2, PIXEL_PAIRS))
    parts = []
    for original in examples:
        example = original.turned(int(rng.integers(4)))
        planes = channels(example.rgb, cv2.cvtColor(to_cells(example.rgb), cv2.COLOR_RGB2Lab))
        # A boundary crosses a cell in about STRIDE pixels, so one that everybody drew gets the value 1.
        edges = sliding_window_view(np.minimum(to_cells(example.boundaries) * STRIDE, 1), (PATCH, PATCH))
        boundary_density = cv2.blur(to_cells(example.boundaries), (PATCH, PATCH), anchor=(0, 0))[
            : len(edges), : edges.shape[1]
        ]
        near = boundary_density.ravel().astype(np.float64).clip(0) + 1e-9
        corners = np.concatenate(
            [rng.choice(boundary_density.size, each, p=near / near.sum()), rng.choice(boundary_density.size, each)]
        )
        top, left = np.unravel_index(np.sort(corners), boundary_density.shape)
        centres = (top + MARGIN + PATCH // 2) * planes.shape[2] + left + MARGIN + PATCH // 2
        values = _read_features(planes.ravel(), centres, probe_offsets(probes, planes.shape)[features])
        person = rng.integers(len(example.segments), size=(len(top), 1, 1))
        ends = example.segments[
            person, top[:, None, None] * STRIDE + pair_rows, left[:, None, None] * STRIDE + pair_columns
        ]
        parts.append((values, ends[:, 0] == ends[:, 1], edges[top, left]))
    return Samples(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def two_classes(together: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which side of the first principal component each structured label is on."""
    some = together[rng.choice(len(together), min(len(together), 500), replace=False)].astype(np.float32)
    mean = some.mean(axis=0)
    some -= mean
    axis = rng.standard_normal(size=(some.shape[1],), dtype=np.float32)
    for _ in range(8):  # power iteration: a full decomposition at every node would dominate training
        axis = (some @ axis) @ some
        axis /= np.linalg.norm(axis) + 1e-12
    return together @ axis > mean @ axis


def grow_tree(samples: Samples, features: np.ndarray, min_leaf: int, rng: np.random.Generator) -> Tree:
    is_split, leaves = [], []
    tests: list[tuple[int, ...]] = []
    queue = deque([(np.arange(len(samples.features)), 0)])
    while queue:
        rows, depth = queue.popleft()
        column = -1
        if len(rows) >= 2 * min_leaf and depth < MAX_DEPTH and len(tests) + 1 < MAX_LEAVES:
            classes = two_classes(samples.together[rows], rng)
            columns = np.sort(rng.choice(len(features), FEATURES_A_NODE, replace=False))
            fewest = max(min_leaf, int(MIN_SHARE * len(rows)))
            column, threshold = _best_split(samples.features, rows, classes, columns, fewest)
        is_split.append(column >= 0)
        if column >= 0:
            tests.append((*features[column], threshold))
            right = samples.features[rows, column] > threshold
            queue.extend([(rows[~right], depth + 1), (rows[right], depth + 1)])
        else:
            leaves.append(np.rint(samples.edges[rows].mean(axis=0) * LEVELS))
    return Tree(np.array(is_split), np.array(tests, np.uint16).reshape(-1, 3), np.array(leaves, np.uint8))


def train(examples: list[Example], *, trees: int, samples: int, min_leaf: int, seed: int) -> Forest:
    probes, lookups, differences = feature_pool()
    rng = np.random.default_rng(seed)
    grown = []
    for _ in track(range(trees), description="Growing trees"):
        features = np.vstack([rng.choice(pool, FEATURES_A_TREE // 2, replace=False) for pool in (lookups, differences)])
        grown.append(grow_tree(draw_samples(examples, probes, features, samples, rng), features, min_leaf, rng))
    return Forest(probes, grown)


@compiled
def _read_features(planes: np.ndarray, centres: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    values = np.empty((len(centres), len(offsets)), np.uint8)
    for row, centre in enumerate(centres):
        for column in range(len(offsets)):
            first, second = planes[centre + offsets[column, 0]], planes[centre + offsets[column, 1]]
            value = np.int64(first) - np.int64(second) + NEUTRAL
            values[row, column] = 0 if value < 0 else 255 if value > 255 else value
    return values


@compiled
def _best_split(
    features: np.ndarray, rows: np.ndarray, classes: np.ndarray, columns: np.ndarray, min_leaf: int
) -> tuple[int, int]:
    """The column and threshold that lower the Gini impurity most, or a column of -1 if none does."""
    counts = np.zeros((len(columns), 256, 2), np.int32)
    for index, row in enumerate(rows):
        label = np.uint8(classes[index])
        for tried in range(len(columns)):
            counts[tried, features[row, np.uint64(columns[tried])], label] += 1
    total, positives = len(rows), classes.sum()
    best, best_purity = (-1, 0), positives * positives / total + 1e-6
    for tried in range(len(columns)):
        left = left_positives = 0
        for threshold in range(255):
            here = counts[tried, threshold, 0] + counts[tried, threshold, 1]
            left += here
            left_positives += counts[tried, threshold, 1]
            if total - left < min_leaf:
                break
            if here and left >= min_leaf:
                purity = left_positives**2 / left + (positives - left_positives) ** 2 / (total - left)
                if purity > best_purity:
                    best, best_purity = (columns[tried], threshold), purity
    return best


def main(
    data: Annotated[Path, typer.Argument(help="BSDS500's data folder, which holds images and groundTruth.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz file to write.")],
    trees: Annotated[
        int, typer.Option(min=2, max=MAX_TREES, help="Each patch asks half of them, so give an even number.")
    ] = 8,
    samples: Annotated[int, typer.Option(min=1, help="Patches for each tree.")] = 600_000,
    min_leaf: Annotated[int, typer.Option(min=1, help="The fewest patches in a leaf.")] = 20,
    seed: int = 0,
) -> None:
    """Train the structured edge forest on BSDS500."""
    if trees % 2:
        raise typer.BadParameter("Give an even number.", param_hint="--trees")
    if not output.parent.is_dir():
        raise typer.BadParameter(f"There is no folder {output.parent}.", param_hint="--output")
    examples = read_bsds(data)
    if not examples:
        raise typer.BadParameter(f"{data} holds no groundTruth/*/*.mat files.", param_hint="DATA")
    forest = train(examples, trees=trees, samples=samples, min_leaf=min_leaf, seed=seed)
    size = output.write_bytes(forest.to_bytes(TRAINED_ON))
    print(f"Wrote {output}: {trees} trees from {len(examples)} photos, {size / 1e6:.1f} MB.")


if __name__ == "__main__":
    typer.run(main)
