"""How many corrections do the boxes need, after a fit on 20 labelled images?

    python -m benchmarks.pre_annotation DATA

DATA holds `bccd` and `book_spines`, each with `images/` and DOTA's `labelTxt/`. For each random split, the labels of 20
images alone make the fit and its threshold. The other images are searched, and their boxes chosen as by `--objects`.
A correction is a deletion, an addition or a change of class, at IoU 0.5; drawing everything takes one for each object.
Neither set labels every object, so some of the deletions are of right boxes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from oop_workflows import evaluate, fit, run

SETS = {"bccd": "upright", "book_spines": "oriented"}


def corrections(root: Path, boxes: str, labelled: int, split: int) -> list[int]:
    """The objects of the other images; and the deletions, additions and wrong classes that their boxes need."""
    shuffled, labels = np.random.default_rng(split).permutation(sorted((root / "images").iterdir())), root / "labelTxt"
    with tempfile.TemporaryDirectory() as scratch:
        weights, output = Path(scratch, "weights.json"), Path(scratch, "out")
        fit(list(shuffled[:labelled]), labels, weights, boxes=boxes, executor="inline")
        run(list(shuffled[labelled:]), output, weights=weights, executor="inline")
        measured = evaluate(output, labels, boxes=boxes, objects=True).runs[0]
    edits = measured.detections.corrections["all"]
    return [measured.precision.objects, edits.deletions, edits.additions, edits.wrong_classes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--labelled", type=int, default=20, help="the number of images that are fitted on")
    parser.add_argument("--splits", type=int, default=3, help="the number of random splits to average")
    arguments = parser.parse_args()
    print("| Set | Objects | Deletions | Additions | Wrong classes | Corrections an object | Their range |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for name in arguments.sets:
        root, splits = arguments.data / name, range(arguments.splits)
        counts = np.array([corrections(root, SETS[name], arguments.labelled, split) for split in splits])
        shares = counts[:, 1:].sum(1) / counts[:, 0]
        cells = " | ".join(f"{mean:.0f}" for mean in counts.mean(0))
        print(f"| `{name}` | {cells} | {shares.mean():.2f} | {shares.min():.2f} to {shares.max():.2f} |", flush=True)


if __name__ == "__main__":
    main()
