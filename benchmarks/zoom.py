"""Whether automatic zoom keeps its recall when an image is shrunk, enlarged or cropped.

    python -m benchmarks.zoom DATA

DATA holds the development sets. Each changed image is compared with the original, on the objects that both hold.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.datasets import Sample, shaped_like
from benchmarks.recall import SETS, Ours, at_budgets
from oop_dist.executors.worker_settings import configure_worker
from oop_kernels import Settings, geometry
from oop_kernels.metrics.matching import ALL, Overlaps, RecallStats, match

# With fewer objects found in the original, chance alone can halve an image's recall.
_LEAST_FOUND = 10

Changed = tuple[Sample, np.ndarray]  # and which of the original's objects it holds


def resized(sample: Sample, factor: float) -> Changed:
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    rgb, truth = cv2.resize(sample.rgb, None, fx=factor, fy=factor, interpolation=interpolation), sample.truth.copy()
    truth[:, :4] *= factor
    return Sample(rgb, truth), np.ones(len(truth), bool)


def cropped(sample: Sample, share: float) -> Changed:
    """The top left part, with this share of each side."""
    width, height = (round(share * side) for side in sample.rgb.shape[1::-1])
    upright = geometry.hull(sample.truth) if sample.truth.shape[1] == 5 else sample.truth
    is_inside = (upright[:, 2] <= width) & (upright[:, 3] <= height)
    return Sample(sample.rgb[:height, :width].copy(), sample.truth[is_inside]), is_inside


CHANGES: dict[str, Callable[[Sample], Changed]] = {
    "shrunk to 0.6": partial(resized, factor=0.6),
    "shrunk to 0.8": partial(resized, factor=0.8),
    "enlarged to 1.25": partial(resized, factor=1.25),
    "cropped to 0.8": partial(cropped, share=0.8),
    "cropped to 0.6": partial(cropped, share=0.6),
}


def overlaps_of(method: Ours, sample: Sample) -> Overlaps:
    return match(sample.truth, shaped_like(sample.truth, method(sample.rgb)))


def row(samples: list[Sample], originals: list[Overlaps], change: Callable[[Sample], Changed]) -> str:
    method, before, after, shares = Ours(Settings()), RecallStats.empty(), RecallStats.empty(), []
    for sample, original in zip(samples, originals, strict=True):
        changed, is_held = change(sample)
        was, now = RecallStats.of(original.select(is_held)), RecallStats.of(overlaps_of(method, changed))
        before, after = before + was, after + now
        if was.recall(ALL) * was.objects >= _LEAST_FOUND:
            shares.append(now.recall(ALL) / was.recall(ALL))
    recalls = f"{before.recall(ALL):.3f}, {after.recall(ALL):.3f}"
    return f"{at_budgets(after.ar)} | {recalls} | {min(shares, default=np.nan):.2f} | {method.views / len(samples):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["dota", "hit_uav"])
    parser.add_argument("--limit", type=int, help="use only the first N images of each set")
    arguments = parser.parse_args()
    configure_worker()
    print("| Set | Change | AR at 10 / 100 / 1000 | Recall at 0.5 before, after | Least share an image keeps | Views |")
    print("|---|---|---|---|--:|--:|")
    for name in arguments.sets:
        samples = SETS[name](arguments.data, arguments.limit)
        originals = [overlaps_of(Ours(Settings()), sample) for sample in samples]
        for title, change in CHANGES.items():
            print(f"| {name} | {title} | {row(samples, originals, change)} |", flush=True)


if __name__ == "__main__":
    main()
