"""Recall, views and time on every development set, for our presets and their peers.

    python -m benchmarks.recall DATA

DATA holds the development sets, each in the folder that the manual's benchmark page names.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import datasets, peers
from benchmarks.datasets import Method, Sample
from oop_dist.executors.worker_settings import configure_worker
from oop_kernels import Proposals, Proposer, Settings
from oop_kernels.learned.model import in_float32
from oop_kernels.metrics.matching import ALL
from oop_kernels.zoom.views import ArraySource

BUDGETS = (10, 100, 1000)
SETS: dict[str, Callable[..., list[Sample]]] = {
    "voc": lambda data, limit: datasets.voc(data / "voc2007", limit=limit),
    "turned": lambda data, limit: datasets.voc_masks(data / "voc2007", limit=limit, turned=True),
    "coco": lambda data, limit: datasets.coco_unseen(data / "coco", limit),
    "dota": lambda data, limit: datasets.dota(data / "dota", limit),
    "hrsc": lambda data, limit: datasets.dota(data / "hrsc", limit),
    "hit_uav": lambda data, limit: datasets.hit_uav(data / "hit_uav", "", limit),
    "msra_td500": lambda data, limit: datasets.dota(data / "msra_td500", limit),
    "book_spines": lambda data, limit: datasets.dota(data / "book_spines", limit),
    "bccd": lambda data, limit: datasets.dota(data / "bccd", limit, upright=True),
}


class Ours:
    """A proposer that counts its views."""

    def __init__(self, settings: Settings) -> None:
        self.proposer, self.views = Proposer(settings), 0

    def __call__(self, rgb: np.ndarray) -> Proposals:
        found, views = self.proposer.search_image(ArraySource(rgb, (rgb.shape[1], rgb.shape[0])))
        self.views += views
        return found


def _sam(oriented: bool) -> Method:
    from benchmarks.sam import AutomaticMasks

    return AutomaticMasks(oriented)


# Each takes whether the truth is oriented.
METHODS: dict[str, Callable[[bool], Method]] = {
    "default": lambda _: Ours(Settings()),
    "float32": lambda _: Ours(Settings(model=in_float32(Settings().model_bytes()))),
    "no-zoom": lambda _: Ours(Settings(zoom=False)),
    "voc": lambda _: Ours(Settings(model="voc")),
    "voc-no-zoom": lambda _: Ours(Settings(model="voc", zoom=False)),
    "paper": lambda _: Ours(Settings("paper")),
    "paper-upright": lambda _: Ours(Settings("paper", upright=True)),
    "edge-boxes": lambda _: peers.EdgeBoxes(),
    "selective-search": lambda _: peers.SelectiveSearch(),
    "sam": _sam,
}


def at_budgets(measure: Callable[[int], float]) -> str:
    return " / ".join(f"{measure(budget):.3f}".lstrip("0") for budget in BUDGETS)


def row(method: Method, samples: list[Sample]) -> str:
    views = ""
    if isinstance(method, Ours):
        method.proposer(samples[0].rgb)  # Loads the compiled code.
    stats, seconds = datasets.measure(samples, method)
    if isinstance(method, peers.Peer):
        seconds = method.seconds / method.calls
    elif isinstance(method, Ours):
        megapixels = sum(sample.rgb[..., 0].size for sample in samples) / 1e6
        views = f"{method.views / len(samples):.2f}, {method.views / megapixels:.1f}"
    recalls = f"{at_budgets(partial(stats.recall, iou=0.5))} | {stats.recall(ALL):.3f}"
    return f"{at_budgets(stats.ar)} | {recalls} | {views} | {1000 * seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=["default"],
        help="the peers are slow on large images, and sam takes minutes an image without a GPU",
    )
    parser.add_argument("--limit", type=int, help="use only the first N images of each set")
    arguments = parser.parse_args()
    configure_worker()
    print(
        "| Set | Method | AR at 10 / 100 / 1000 | Recall at 0.5 | Whole list | Views an image, a MP | CPU ms an image |"
    )
    print("|---|---|---|---|---|---|--:|")
    for name in arguments.sets:
        samples = SETS[name](arguments.data, arguments.limit)
        for method in arguments.methods:
            print(
                f"| {name} | {method} | {row(METHODS[method](samples[0].truth.shape[1] == 5), samples)} |", flush=True
            )


if __name__ == "__main__":
    main()
