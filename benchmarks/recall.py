"""Recall and time of every preset, each of the paper's cues alone, Edge Boxes and Selective Search.

    python -m benchmarks.recall DATA --full

DATA holds the development sets as `voc2007` and `coco`. Without `--full`, only the first 20 images of each are used,
as the whole takes about 20 minutes on one core, mostly in Selective Search.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import datasets, peers
from benchmarks.datasets import Method, Sample
from oop_kernels import Proposer, Settings
from oop_kernels.paper import PaperStages
from oop_kernels.weights import Fit

BUDGETS = (10, 100, 1000)
SETS: dict[str, tuple[str, Callable[[Path, int | None], list[Sample]]]] = {
    "voc": ("VOC, upright", lambda data, limit: datasets.voc(data / "voc2007", limit=limit)),
    "masks": ("VOC masks, oriented", lambda data, limit: datasets.voc_masks(data / "voc2007", limit=limit)),
    "turned": (
        "Turned VOC masks, oriented",
        lambda data, limit: datasets.voc_masks(data / "voc2007", limit=limit, turned=True),
    ),
    "coco": ("COCO classes that VOC lacks, upright", lambda data, limit: datasets.coco_unseen(data / "coco", limit)),
}
METHODS = ("learned", "paper", "cues", "edge-boxes", "selective-search")


def methods(chosen: list[str], oriented: bool, baseline: Path | None) -> dict[str, Method]:
    """The rows of one table. As in the paper, the cues search with orientation ignored where the truth is upright."""
    rows: dict[str, Method] = {}
    for preset in ("learned", "paper"):
        if preset in chosen:
            rows[f"`{preset}`"] = proposer = Proposer(Settings(preset))
            if oriented:
                rows[f"`{preset}`, upright columns"] = partial(_upright_columns, proposer)
            else:
                rows[f"`{preset} --upright`"] = Proposer(Settings(preset, upright=True))
    if "cues" in chosen:
        for cue, alone in zip(PaperStages.cue_names, np.eye(len(PaperStages.cue_names)), strict=True):
            settings = Settings("paper", upright=not oriented, weights=Fit(weights=tuple(alone)).to_bytes())
            rows[f"`paper{'' if oriented else ' --upright'}`, {cue} alone"] = Proposer(settings)
    if "edge-boxes" in chosen:
        rows["Edge Boxes (box stage timed)"] = peers.edge_boxes(baseline)
    if "selective-search" in chosen:
        rows["Selective Search, fast"] = peers.selective_search()
    return rows


def _upright_columns(proposer: Proposer, rgb: np.ndarray) -> np.ndarray:
    return proposer(rgb).upright


def at_budgets(measure: Callable[[int], float]) -> str:
    return " / ".join(f"{measure(budget):.3f}".lstrip("0") for budget in BUDGETS)


def row(name: str, method: Method, samples: list[Sample]) -> str:
    if not isinstance(method, peers.Peer):
        method(samples[0].rgb)  # Loads the compiled kernels.
    stats, seconds = datasets.measure(samples, method)
    if isinstance(method, peers.Peer):
        seconds = method.seconds / method.calls
    measures = (stats.ar, *(partial(stats.recall, iou=iou) for iou in (0.5, 0.7, 0.8)))
    cells = map(at_budgets, measures)
    return f"| {name} | {' | '.join(cells)} | {1000 * seconds:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--limit", type=int, default=20, help="use only the first N images of each set")
    parser.add_argument("--full", dest="limit", action="store_const", const=None, help="use every image")
    parser.add_argument("--baseline", type=Path, help="a script that defines edge_boxes(bgr), in place of ours")
    arguments = parser.parse_args()
    for title, load in map(SETS.__getitem__, arguments.sets):
        samples = load(arguments.data, arguments.limit)
        objects = sum(len(sample.truth) for sample in samples)
        print(f"\n{title}: {len(samples)} images, {objects:,} objects, at 10 / 100 / 1000 proposals\n")
        print("| Method | AR | Recall at 0.5 | Recall at 0.7 | Recall at 0.8 | CPU ms an image |")
        print("|---|---|---|---|---|--:|")
        for name, method in methods(arguments.methods, samples[0].truth.shape[1] == 5, arguments.baseline).items():
            print(row(name, method, samples), flush=True)


if __name__ == "__main__":
    main()
