"""How well a few labels find a user's own objects: AP at IoU 0.5 on other images, after suppression at 0.3.

    python -m benchmarks.fitting DATA [--examples 5 | --images 20]

DATA holds the development sets, as for `benchmarks.recall`; any folder in it with `images` and `labelTxt` will do.
With complete labels, the first images of a shuffle are fitted on and the others measured, whatever their class.
With examples, some objects of each class that has 20 or more are marked at random among the first 40 images, or in
each image of `dota`. The others of that class are to be found, and the marked ones count neither way.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from oop_dist.executors.worker_settings import configure_worker
from oop_kernels import Proposals, Proposer, Settings
from oop_kernels.boxes.nms import nms
from oop_kernels.metrics.matching import pair_scored
from oop_kernels.metrics.precision import PrecisionStats
from oop_workflows import fit, read_truth
from oop_workflows.selection import OBJECTS_NMS, OBJECTS_SCORE

COMPLETE_SETS = ("book_spines", "bccd", "hit_uav", "msra_td500")
EXAMPLE_SETS = ("dota", "bccd", "hit_uav", "book_spines")
_IMAGES_FOR_EXAMPLES, _LEAST_OF_A_CLASS = 40, 20


class Labelled(NamedTuple):
    path: Path
    boxes: np.ndarray
    classes: np.ndarray

    def only(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.path, self.boxes[rows], self.classes[rows])


class Detector(NamedTuple):
    find: Callable[[np.ndarray], Proposals]
    threshold: float
    seconds: float = 0  # of CPU time, to make it


Learner = Callable[[Sequence[Labelled], Sequence[Labelled], bool], Detector]


def load(folder: Path, seed: int) -> list[Labelled]:
    """The images with objects, shuffled."""
    truth = read_truth(folder / ("xml" if (folder / "xml").exists() else "labelTxt"))
    objects = {Path(name).name: own for name, own in zip(truth.names, truth.per_image(), strict=True) if len(own)}
    paths = np.random.default_rng(seed).permutation(sorted((folder / "images").iterdir()))
    pairs = ((path, objects.get(path.stem) or objects.get(path.name)) for path in paths)
    return [Labelled(path, own.boxes, own.classes) for path, own in pairs if own]


def write_labels(marked: Sequence[Labelled], folder: Path) -> Path:
    with (folder / "labels.csv").open("w", newline="") as file:
        rows = ([one.path.name, name, *box] for one in marked for name, box in zip(one.classes, one.boxes, strict=True))
        csv.writer(file).writerows([["image_id", "class", "cx", "cy", "w", "h", "angle"], *rows])
    return folder / "labels.csv"


def unfitted(marked: Sequence[Labelled], images: Sequence[Labelled], examples: bool) -> Detector:
    return Detector(Proposer(Settings()), OBJECTS_SCORE)


def fitted(marked: Sequence[Labelled], images: Sequence[Labelled], examples: bool) -> Detector:
    with tempfile.TemporaryDirectory() as scratch:
        labels, start = write_labels(marked, Path(scratch)), time.process_time()
        result = fit([one.path for one in images], labels, examples=examples, trust_labels=True, executor="inline")
    seconds = time.process_time() - start
    return Detector(Proposer(Settings(weights=result.fit.to_bytes())), result.fit.detector["threshold"], seconds)


def owl(marked: Sequence[Labelled], images: Sequence[Labelled], examples: bool) -> Detector:
    from benchmarks.owl import Owl

    return Detector(Owl().like([(str(one.path), one.boxes) for one in marked if len(one.boxes)]), 0)


LEARNERS: dict[str, Learner] = {"none": unfitted, "fit": fitted, "owl": owl}


def measure(detector: Detector, images: Sequence[Labelled], marked: Sequence[np.ndarray] | None = None) -> list[float]:
    """AP, the best F1, F1 and corrections an object at the detector's threshold, right classes, and seconds."""
    stats, is_right, misnamed = PrecisionStats.empty(), [], []
    for number, image in enumerate(images):
        found = detector.find(np.ascontiguousarray(cv2.imread(str(image.path))[..., ::-1]))
        found = found[nms(found.boxes, OBJECTS_NMS, 3000 if marked else max(100, 3 * len(image.boxes)))]
        spans = [0, len(image.boxes)], [0, len(found)]
        hits = pair_scored(image.boxes, spans[0], found.boxes, spans[1], found.scores, [max(len(found), 1)])[1]
        given = marked[number] if marked else []
        found, hits = found[~np.isin(hits, given)], hits[~np.isin(hits, given)]
        stats += PrecisionStats.of(len(image.boxes) - len(given), found.scores, hits >= 0)
        if found.classes is not None:
            right = found.classes[hits >= 0] == image.classes[hits[hits >= 0]]
            is_right += right.tolist()
            misnamed += found.scores[hits >= 0][~right].tolist()
    edits, best = stats.corrections(detector.threshold, misnamed), stats.operating_point()
    found_objects = stats.objects - edits.additions
    f1 = 2 * found_objects / (stats.objects + found_objects + edits.deletions)
    right_share = np.mean(is_right) if is_right else np.nan
    figures = stats.average_precision(), best.f1 if best else 0, f1, edits.total / stats.objects
    return [*figures, right_share, detector.seconds]


def complete_tasks(learn: Learner, folder: Path, count: int, splits: int, most: int) -> Iterator[list[float]]:
    for seed in range(splits):
        images = load(folder, seed)
        yield measure(learn(images[:count], images[:count], False), images[count:][:most])


def example_tasks(learn: Learner, folder: Path, count: int, splits: int, most: int) -> Iterator[list[float]]:
    images = load(folder, 0)[: min(_IMAGES_FOR_EXAMPLES, most)]
    for group in [[image] for image in images] if folder.name == "dota" else [images]:
        names, numbers = np.unique(np.concatenate([image.classes for image in group]), return_counts=True)
        for name in names[numbers >= _LEAST_OF_A_CLASS]:
            own = [image.only(image.classes == name) for image in group]
            places = np.array([(number, row) for number, image in enumerate(own) for row in range(len(image.boxes))])
            for seed in range(splits):
                drawn = places[np.random.default_rng(seed).choice(len(places), count, replace=False)]
                marked = [drawn[drawn[:, 0] == number, 1] for number in range(len(own))]
                yield measure(learn(list(map(Labelled.only, own, marked)), own, True), own, marked)


def print_cost(folder: Path) -> None:
    """The CPU time of one view with each kind of head, against one without. Each view's quickest of three counts."""
    images = load(folder, 0)[:20]
    detectors = [unfitted([], [], False), fitted(images[:5], images[:5], False), fitted(images[:1], images[:1], True)]
    proposers = [Proposer(replace(detector.find.settings, zoom=False)) for detector in detectors]
    seconds = np.empty((3, len(images), len(proposers)))
    for place in np.ndindex(seconds.shape):
        rgb, start = cv2.imread(str(images[place[1]].path))[..., ::-1].copy(), time.process_time()
        proposers[place[2]](rgb)
        seconds[place] = time.process_time() - start
    plain, *others = seconds.min(0).mean(0)
    print(f"A view of {folder.name} takes {1000 * plain:.1f} ms. With a head from complete labels it takes", end=" ")
    print("{:.2f} times as long, and with one from examples {:.2f} times.".format(*others / plain))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=LEARNERS, default=["none", "fit"], help="owl is OWL-ViT")
    parser.add_argument("--images", type=int, default=20, help="the number of completely labelled images")
    parser.add_argument("--examples", type=int, help="mark so many examples instead")
    parser.add_argument("--splits", type=int, default=3, help="the number of shuffles, or of draws of examples")
    parser.add_argument("--limit", type=int, default=1000, help="measure on at most so many images")
    parser.add_argument("--cost", action="store_true", help="time a view with and without a head instead")
    arguments = parser.parse_args()
    configure_worker()
    if arguments.cost:
        for name in arguments.sets or COMPLETE_SETS[:2]:
            print_cost(arguments.data / name)
        return
    print("| Set | Method | AP | Its range | Best F1 | F1 | Corrections an object | Right class | CPU s |")
    print("|---|---|--:|---|--:|--:|--:|--:|--:|")
    tasks, count = (example_tasks, arguments.examples) if arguments.examples else (complete_tasks, arguments.images)
    for name in arguments.sets or (EXAMPLE_SETS if arguments.examples else COMPLETE_SETS):
        for method in arguments.methods:
            rows = np.array(
                list(tasks(LEARNERS[method], arguments.data / name, count, arguments.splits, arguments.limit))
            )
            ap, *others, seconds = rows.mean(0)
            spread = f"{rows[:, 0].min():.2f} to {rows[:, 0].max():.2f}"
            cells = " | ".join("" if np.isnan(figure) else f"{figure:.2f}" for figure in others)
            print(f"| `{name}` | {method} | {ap:.3f} | {spread} | {cells} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
