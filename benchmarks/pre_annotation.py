"""How much do 20 labelled images raise F1 on the others?

    python -m benchmarks.pre_annotation DATA

DATA holds `bccd` and `book_spines`, each with `images/` and DOTA's `labelTxt/`. For each random split, the labels of 20
images stand in for a user's corrections. They alone fit the weights and choose the thresholds. F1 is then measured
on the other images, at IoU 0.5. Neither set labels every object, so precision is too low, before and after.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from oop_workflows import evaluate, fit, run

SETS = {"bccd": "upright", "book_spines": "oriented"}


def measure(output: Path, labels: Path, lists: dict[str, Path], boxes: str, nms: float) -> list[float]:
    """Precision, recall and F1 on the other images at the labelled images' best threshold; and their AP."""
    common = {"boxes": boxes, "nms": nms}
    chosen = evaluate(output, labels, image_list=lists["labelled"], **common).operating_point
    stats = evaluate(output, labels, image_list=lists["others"], **common).runs[0].precision
    kept = stats.thresholds >= (chosen.min_score if chosen else np.inf)
    hits, proposals = stats.hits[kept].sum(), stats.proposals[kept].sum()
    f1 = 2 * hits / (proposals + stats.objects)
    return [hits / max(proposals, 1), hits / stats.objects, f1, stats.average_precision()]


def compare(root: Path, boxes: str, scratch: Path, labelled: int, splits: int, nms: float) -> np.ndarray:
    """(splits, before and after, 4): the figures of `measure`."""
    images, labels = root / "images", root / "labelTxt"
    names, figures = sorted(path.name for path in images.iterdir()), []
    run(images, scratch / "before")
    for split in range(splits):
        shuffled = np.random.default_rng(split).permutation(names).tolist()
        lists = {part: scratch / f"{part}-{split}.txt" for part in ("labelled", "others")}
        lists["labelled"].write_text("\n".join(shuffled[:labelled]))
        lists["others"].write_text("\n".join(shuffled[labelled:]))
        weights, after = scratch / f"weights-{split}.json", scratch / f"after-{split}"
        fit(images, labels, weights, image_list=lists["labelled"], boxes=boxes)
        run(images, after, weights=weights)
        figures.append([measure(output, labels, lists, boxes, nms) for output in (scratch / "before", after)])
    return np.array(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--labelled", type=int, default=20, help="the number of images that are fitted on")
    parser.add_argument("--splits", type=int, default=3, help="the number of random splits to average")
    parser.add_argument("--nms", type=float, default=0.3)
    arguments = parser.parse_args()
    print("| Set | Weights | Precision | Recall | F1 | F1's range over the splits | AP at 0.5 |")
    print("|---|---|--:|--:|--:|---|--:|")
    for name in arguments.sets:
        with tempfile.TemporaryDirectory() as scratch:
            options = arguments.labelled, arguments.splits, arguments.nms
            figures = compare(arguments.data / name, SETS[name], Path(scratch), *options)
        for weights, rows in zip(("default", "fitted"), figures.transpose(1, 0, 2), strict=True):
            precision, recall, f1, ap = (f"{mean:.2f}" for mean in rows.mean(axis=0))
            spread = f"{rows[:, 2].min():.2f} to {rows[:, 2].max():.2f}"
            print(f"| `{name}` | {weights} | {precision} | {recall} | {f1} | {spread} | {ap} |", flush=True)


if __name__ == "__main__":
    main()
