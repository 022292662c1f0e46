"""The paper's rotation experiment (its Tables 2 and 3), on side-view VOC objects with a HOG and linear SVM detector.

    python -m benchmarks.rotation VOC2007 [--test OTHER_VOC --split val --turns 1] [--preset learned]

Test photos are turned by seeded random angles. The same detectors then score three feeds of crops: our oriented boxes
turned to the nearest axis, our upright boxes, and Edge Boxes. A detection is right if its upright box has an IoU of 0.5
with the upright box of the turned label's inscribed ellipse, so that all feeds are judged alike.

Unlike the paper, which used a set of rotated motorbikes and DPM, this turns whole photos, averages over four classes,
and uses one rigid template for each orientation, with no parts and no mining of hard negatives.

The learned preset was trained on VOC 2007 trainval; give it a `--test` list of photos that it has not seen.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks import datasets, peers
from oop_kernels import Proposals, crop, geometry, propose
from oop_kernels.boxes.nms import survivors
from oop_kernels.settings import PRESETS

CLASSES = ("motorbike", "bicycle", "car", "horse")
REALIGNED, UPRIGHT, EDGE_BOXES = FEEDS = ("Ours, realigned", "Ours, upright", "Edge Boxes")
TRAININGS = ("1 orientation", "4 orientations", "16 orientations", "Arbitrary")
WINDOW = (48, 48)
HOG = cv2.HOGDescriptor(WINDOW, (16, 16), (8, 8), (8, 8), 9)
PADDING = 0.1
ORIENTATIONS = 16
ARBITRARY_TEMPLATES = 4
NEGATIVE_PHOTOS, NEGATIVES_A_FEED = 60, 20


class Photo(NamedTuple):
    rgb: np.ndarray
    boxes: np.ndarray  # (N, 5), of the objects in CLASSES
    angle: float  # how far the photo has been turned
    classes: np.ndarray
    counted: np.ndarray  # whole, easy and seen from the side; the others are neither hits nor false alarms

    def turned(self, angle: float) -> "Photo":
        canvas, matrix = datasets.turn(self.rgb, angle)
        turn = float(np.arctan2(matrix[1, 0], matrix[0, 0]))
        centres = self.boxes[:, :2] @ matrix[:, :2].T + matrix[:, 2]
        boxes = geometry.le90(np.column_stack([centres, self.boxes[:, 2:4], self.boxes[:, 4] + turn]))
        return self._replace(rgb=canvas, boxes=boxes, angle=turn)

    @property
    def upright(self) -> np.ndarray:
        return geometry.upright_from_kernels(geometry.kernels_from_boxes(self.boxes))


class Feed(NamedTuple):
    upright: np.ndarray
    features: np.ndarray


Templates = np.ndarray  # (templates, features + 1): weights, then the bias
Proposer = Callable[[np.ndarray], tuple[Proposals, np.ndarray]]  # ours, and Edge Boxes'


def side_view_photos(root: Path, split: str) -> Iterator[Photo]:
    for name in (root / "ImageSets/Main" / f"{split}.txt").read_text().split():
        labels = ElementTree.parse(root / "Annotations" / f"{name}.xml").findall("object")
        labels = [label for label in labels if label.findtext("name") in CLASSES]
        counted = [
            label.findtext("pose") in ("Left", "Right")
            and label.findtext("difficult") == label.findtext("truncated") == "0"
            for label in labels
        ]
        if any(counted):
            ends = [[label.findtext(f"bndbox/{end}") for end in ("xmin", "ymin", "xmax", "ymax")] for label in labels]
            rgb = np.array(Image.open(root / "JPEGImages" / f"{name}.jpg").convert("RGB"))
            boxes = geometry.from_upright(np.array(ends, float) - (1, 1, 0, 0))
            yield Photo(rgb, boxes, 0.0, np.array([label.findtext("name") for label in labels]), np.array(counted))


def describe(rgb: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """HOG of each box, turned to the nearest axis."""
    features = [HOG.compute(piece) for piece in crop(rgb, boxes, padding=PADDING, size=WINDOW)]
    return np.array(features, np.float32).reshape(len(boxes), HOG.getDescriptorSize())


def feeds(rgb: np.ndarray, ours: Proposals, edge_boxes: np.ndarray) -> dict[str, Feed]:
    return {
        REALIGNED: Feed(ours.upright, describe(rgb, ours.boxes)),
        UPRIGHT: Feed(ours.upright, describe(rgb, geometry.from_upright(ours.upright))),
        EDGE_BOXES: Feed(edge_boxes, describe(rgb, geometry.from_upright(edge_boxes))),
    }


def positives(photos: list[Photo], random: np.random.Generator) -> dict[tuple[str, int | str], list[np.ndarray]]:
    """Features by class and by orientation's number, or by class and feed for arbitrary turns. Mirrored too."""
    found = defaultdict(list)
    for photo in photos:
        flipped = photo.boxes * (-1, 1, 1, 1, -1) + (photo.rgb.shape[1], 0, 0, 0, 0)
        for version in photo, photo._replace(rgb=photo.rgb[:, ::-1].copy(), boxes=flipped):
            cuts = [(step, 2 * np.pi * step / ORIENTATIONS) for step in range(ORIENTATIONS)]
            cuts += [(UPRIGHT, angle) for angle in random.uniform(0, 2 * np.pi, ARBITRARY_TEMPLATES)]
            for group, angle in cuts:
                turned = version.turned(angle)
                framings = {group: geometry.from_upright(turned.upright)}
                if group == UPRIGHT:
                    framings[REALIGNED] = turned.boxes
                for key, boxes in framings.items():
                    features = describe(turned.rgb, boxes[photo.counted])
                    for name, row in zip(photo.classes[photo.counted], features, strict=True):
                        found[name, key].append(row)
    return found


def negatives(photos: list[Photo], proposer: Proposer, random: np.random.Generator) -> np.ndarray:
    """Features of proposals that miss every labelled object, equally many from each feed."""
    found = []
    for index in random.permutation(len(photos))[:NEGATIVE_PHOTOS]:
        photo = photos[index].turned(random.uniform(0, 2 * np.pi))
        for feed in feeds(photo.rgb, *proposer(photo.rgb)).values():
            misses = geometry.upright_iou_matrix(feed.upright, photo.upright).max(axis=1) < 0.3
            found.append(random.permutation(feed.features[misses])[:NEGATIVES_A_FEED])
    return np.concatenate(found)


def train(examples: dict, background: np.ndarray, name: str) -> dict[tuple[str, str], Templates]:
    """One class's templates for each training and feed."""

    def template(rows: np.ndarray) -> np.ndarray:
        svm = LinearSVC(C=0.01, class_weight="balanced", dual=True, tol=0.01, random_state=0)
        svm.fit(np.concatenate([rows, background]), np.arange(len(rows) + len(background)) < len(rows))
        return np.append(svm.coef_[0], svm.intercept_)

    def mixture(rows: np.ndarray) -> Templates:
        # Orientations are unknown here, so examples are grouped by their looks.
        groups = KMeans(ARBITRARY_TEMPLATES, n_init=3, random_state=0).fit_predict(rows)
        return np.array([template(rows[groups == group]) for group in np.unique(groups)])

    fixed = np.array([template(np.array(examples[name, step])) for step in range(ORIENTATIONS)])
    arbitrary = {feed: mixture(np.array(examples[name, feed])) for feed in (REALIGNED, UPRIGHT)}
    return {
        (training, feed): templates
        for feed in FEEDS
        for training, templates in zip(
            TRAININGS, (fixed[:1], fixed[::4], fixed, arbitrary.get(feed, arbitrary[UPRIGHT])), strict=True
        )
    }


def detect(templates: Templates, feed: Feed, photo: Photo, name: str) -> Iterator[tuple[float, bool]]:
    """Each detection's score and whether it is a hit, by VOC's rule."""
    scores = (feed.features @ templates[:, :-1].T + templates[:, -1]).max(axis=1)
    ious = geometry.upright_iou_matrix(feed.upright, photo.upright) * (photo.classes == name)
    taken = set()
    for row in survivors(geometry.from_upright(feed.upright), scores, 0.3):
        label = ious[row].argmax()
        if ious[row, label] < 0.5:
            yield scores[row], False
        elif photo.counted[label]:
            yield scores[row], label not in taken
            taken.add(label)


def average_precision(detections: list[tuple[float, bool]], objects: int) -> float:
    """The area under the interpolated precision curve; objects never proposed count as missed."""
    hits = np.array([hit for _, hit in sorted(detections, key=lambda detection: -detection[0])], bool)
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / objects)


def angle_errors(ours: Proposals, photo: Photo) -> Iterator[float]:
    """Degrees left after realigning each object's first match; the match is upright, so it cannot favour an angle."""
    for ious in geometry.upright_iou_matrix(photo.upright[photo.counted], ours.upright):
        if (ious >= 0.5).any():
            yield abs((np.degrees(ours.boxes[(ious >= 0.5).argmax(), 4] - photo.angle) + 45) % 90 - 45)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("voc", type=Path, help="a VOC folder; detectors learn from its train list")
    parser.add_argument("--test", type=Path, help="the VOC folder to test on, if it is another")
    parser.add_argument("--split", default="val", help="the list to test on")
    parser.add_argument("--turns", type=int, default=1, help="random angles for each test photo")
    parser.add_argument("--preset", choices=PRESETS, default="learned")
    parser.add_argument("--top-k", type=int, default=300)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)
    random = np.random.default_rng(0)
    edge_boxes = peers.EdgeBoxes()

    def proposer(rgb: np.ndarray) -> tuple[Proposals, np.ndarray]:
        return propose(rgb, options.preset, options.top_k), edge_boxes(rgb)[: options.top_k]

    training_photos = list(side_view_photos(options.voc, "train"))
    examples, background = positives(training_photos, random), negatives(training_photos, proposer, random)
    detectors = {name: train(examples, background, name) for name in CLASSES}

    detections, objects, errors = defaultdict(list), dict.fromkeys(CLASSES, 0), []
    test_photos = list(side_view_photos(options.test or options.voc, options.split))
    for original in test_photos * options.turns:
        photo = original.turned(random.uniform(0, 2 * np.pi))
        ours, theirs = proposer(photo.rgb)
        errors += angle_errors(ours, photo)
        crops = feeds(photo.rgb, ours, theirs)
        for name in CLASSES:
            objects[name] += int((photo.counted & (photo.classes == name)).sum())
            for (training, feed), templates in detectors[name].items():
                detections[training, feed, name] += detect(templates, crops[feed], photo, name)

    total, present = sum(objects.values()), [name for name in CLASSES if objects[name]]
    print(
        f"Mean average precision (%) over {', '.join(present)}: {total // options.turns} objects in "
        f"{len(test_photos)} photos, turned {options.turns}×; {options.top_k} proposals, `{options.preset}` preset.\n"
    )
    print(f"| Trained at | {' | '.join(FEEDS)} |\n|---|---|---|---|")
    for training in TRAININGS:
        means = [
            np.mean([average_precision(detections[training, feed, name], objects[name]) for name in present])
            for feed in FEEDS
        ]
        print(f"| {training} | {' | '.join(f'{100 * mean:.1f}' for mean in means)} |")
    print(
        f"\nAngle error on the {len(errors)} of {total} turned objects that were proposed: "
        f"median {np.median(errors):.1f}°, mean {np.mean(errors):.1f}°, {np.mean(np.less(errors, 10)):.0%} within 10°. "
        "Chance is 22.5° and 22%."
    )


if __name__ == "__main__":
    main()
