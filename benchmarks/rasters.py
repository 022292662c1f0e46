"""Deep pixels and large scenes.

python -m benchmarks.rasters depth VOC      recall on deep copies of photos, against the 8-bit originals
python -m benchmarks.rasters scene DOTA     a mosaic of aerial images on one and two workers, against the images apart
python -m benchmarks.rasters growth DOTA    time and memory as a sparse scene grows
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import rasterio

from benchmarks import datasets
from benchmarks.datasets import Sample
from oop_kernels import propose
from oop_kernels.metrics.matching import match
from oop_workflows import read_proposals

LAYOUTS: dict[str, dict[str, Any]] = {"tiled": {"tiled": True}, "striped": {}, "overviews": {"tiled": True}}

Placed = tuple[int, int, int]  # a sample's index, and its left and top in the scene


def depth(options: argparse.Namespace) -> None:
    random = np.random.default_rng(0)

    def spoilt(rgb: np.ndarray, share: float, value: float) -> np.ndarray:
        deep, side = rgb * 11.0 + 200, max(1, round((share * rgb[..., 0].size) ** 0.5))
        deep[:side, :side] = value
        return deep

    forms: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "8 bits": lambda rgb: rgb,
        "12 bits": lambda rgb: (rgb * 11.0 + 200).astype(np.uint16),
        "a narrow range, with noise": lambda rgb: rgb * 0.01 + 290 + random.normal(0, 0.005, rgb.shape),
        "one hot pixel": lambda rgb: spoilt(rgb, 0, 65535),
        "a glint on 0.5% of the pixels": lambda rgb: spoilt(rgb, 0.005, 65535),
        "NaN on 0.5% of the pixels": lambda rgb: spoilt(rgb, 0.005, np.nan),
    }
    samples = datasets.voc(options.root, limit=options.limit)
    print(f"| {len(samples)} photos as | AR@100 |\n|---|---|")
    for name, form in forms.items():
        stats, _ = datasets.measure(samples, lambda rgb, form=form: propose(form(rgb), top_k=100))
        print(f"| {name} | {stats.ar(100):.3f} |", flush=True)


def scene(options: argparse.Namespace) -> None:
    samples, side = datasets.dota(options.root), options.sides[0]
    placed = list(_mosaic(samples, side))
    with tempfile.TemporaryDirectory() as scratch:
        path = _write(Path(scratch, "scene.tif"), side, samples, placed, options.layout)
        runs = {workers: _run(path, Path(scratch, f"out{workers}"), workers) for workers in (1, 2)}
    truth = np.concatenate([samples[index].truth + np.float32([x, y, 0, 0, 0]) for index, x, y in placed])
    alone = {index: propose(samples[index].rgb).boxes for index in {index for index, _, _ in placed}}
    apart = np.concatenate([_overlaps(samples[index].truth, alone[index]) for index, _, _ in placed])
    print(f"{side:,}² pixels, {options.layout}: {len(placed)} images with {len(truth):,} objects\n")
    print(
        "| Searched | Seconds | Peak MB | Views | Proposals | Recall at IoU 0.5 | AR |\n|---|---|---|---|---|---|---|"
    )
    for workers, run in runs.items():
        print(f"| as a scene, {workers} worker{'s' * (workers > 1)} | {run} | {_recall(_overlaps(truth, run.boxes))} |")
    print(f"| as separate images | | | | {sum(len(alone[index]) for index, _, _ in placed):,} | {_recall(apart)} |")
    same = "the same" if np.array_equal(runs[1].boxes, runs[2].boxes) else "DIFFERENT"
    print(f"\nTwo workers are {runs[1].seconds / runs[2].seconds:.2f} times as fast as one, with {same} proposals.")


def growth(options: argparse.Namespace) -> None:
    """The same image in each square of 7,500 pixels, and no-data between."""
    samples = [min(datasets.dota(options.root), key=lambda sample: abs(sample.rgb.size - 10_000_000))]
    print("| Side | Seconds a gigapixel | Seconds | Peak MB | Views | Proposals |\n|---|---|---|---|---|---|")
    for side in options.sides:
        placed = [(0, x, y) for x, y in itertools.product(range(1000, side - 3000, 7500), repeat=2)]
        with tempfile.TemporaryDirectory() as scratch:
            path = _write(Path(scratch, "scene.tif"), side, samples, placed, options.layout, nodata=0)
            run = _run(path, Path(scratch, "out"), 2)
        print(f"| {side:,} | {run.seconds / side**2 * 1e9:.0f} | {run} |", flush=True)


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process
    views: int
    boxes: np.ndarray

    def __str__(self) -> str:
        return f"{self.seconds:.1f} | {self.megabytes:.0f} | {self.views:,} | {len(self.boxes):,}"


def _run(path: Path, output: Path, workers: int) -> Run:
    """Through the command. It is started by a small process, since a child inherits its parent's peak of memory."""
    propose(np.eye(64))  # compiles the search
    launcher = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    launcher += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = ["-m", "oop_workflows.cli", "run", path, "-o", output, "--executor", "local", "--workers", str(workers)]
    began = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-c", launcher, sys.executable, *map(os.fspath, command)])
    seconds, views = time.perf_counter() - began, pd.read_parquet(output / "_images").n_views[0]
    return Run(seconds, int(kilobytes) * 1024 / 1e6, views, read_proposals(output)[path.name].boxes)


def _mosaic(samples: list[Sample], side: int) -> Iterator[Placed]:
    """Fills a square with whole images: each free rectangle gets the least used image that fits it."""
    sizes, uses, free = [sample.rgb.shape[1::-1] for sample in samples], [0] * len(samples), [(0, 0, side, side)]
    while free:
        x, y, width, height = free.pop()
        if fitting := [index for index, size in enumerate(sizes) if size[0] <= width and size[1] <= height]:
            index = min(fitting, key=lambda index: (uses[index], -sizes[index][1]))
            uses[index] += 1
            yield index, x, y
            across, down = sizes[index]
            free += [(x, y + down, width, height - down), (x + across, y, width - across, down)]


def _write(path: Path, side: int, samples: list[Sample], placed: Iterable[Placed], layout: str, **options: Any) -> Path:
    options |= {"crs": "EPSG:32633", "transform": rasterio.Affine(0.3, 0, 500_000, 0, -0.3, 4_000_000)}
    options |= {"compress": "deflate", "zlevel": 1, "bigtiff": "yes", "sparse_ok": True, **LAYOUTS[layout]}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **options) as file:
        for index, x, y in placed:
            height, width, _ = (rgb := samples[index].rgb).shape
            file.write(rgb.transpose(2, 0, 1), window=((y, y + height), (x, x + width)))
        if layout == "overviews":
            file.build_overviews([2, 4, 8, 16, 32], rasterio.enums.Resampling.average)
    return path


def _overlaps(truth: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Each object's IoU with the proposal that is matched to it, among all that were returned."""
    return match(truth, boxes, budgets=[max(len(boxes), 1)]).matched[:, 0]


def _recall(overlaps: np.ndarray) -> str:
    return f"{(overlaps >= 0.5).mean():.3f} | {(2 * overlaps - 1).clip(0).mean():.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["depth", "scene", "growth"])
    parser.add_argument("root", help="the data set's folder")
    parser.add_argument(
        "--sides", type=int, nargs="+", help="of the scenes; by default 20,000, and for growth up to 60,000"
    )
    parser.add_argument("--layout", choices=LAYOUTS, default="tiled", help="of the scene's file")
    parser.add_argument("--limit", type=int, help="photos, for depth")
    options = parser.parse_args()
    options.sides = options.sides or ([20_000] if options.benchmark == "scene" else [15_000, 30_000, 60_000])
    {"depth": depth, "scene": scene, "growth": growth}[options.benchmark](options)


if __name__ == "__main__":
    main()
