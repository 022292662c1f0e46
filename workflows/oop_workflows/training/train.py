"""`train`: gather the photos, descend, calibrate on held-out images and write the model file."""

import hashlib
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oop_dist.decoding import Picture
from oop_dist.errors import ImageError
from oop_dist.executors.progress import Progress
from oop_dist.sources import list_images
from oop_dist.sources.items import Item
from oop_dist.sources.loading import load_images
from oop_dist.storage import Storage
from oop_dist.storage.urls import Location, absolute
from oop_kernels.errors import OopError, UsageError
from oop_kernels.learned.adapting import label_overlaps
from oop_kernels.learned.model import ModelFile
from oop_kernels.matching import RecallStats
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings
from oop_workflows.destinations import replaceable
from oop_workflows.labelled.coverage import Counted, Coverage
from oop_workflows.labelled.examples import Examples, find_examples, split
from oop_workflows.labelled.recall_tables import HEADLINE, mean_ar, recall_of, recall_table
from oop_workflows.labelled.text_tables import render
from oop_workflows.settings import load_settings
from oop_workflows.training.calibration import calibrate, first_covers
from oop_workflows.training.photos import photos_of, remembering, self_labeller, viewer
from oop_workflows.training.recipe import Recipe
from oop_workflows.truth import GroundTruth, Objects, read_truth

_LEAST_CALIBRATION_HITS = 100


@dataclass(frozen=True, repr=False)
class TrainResult:
    """Recall on the held-out images, of the model that a run would have used `before` and of the new one."""

    output: str
    before: RecallStats
    after: RecallStats
    coverage: Coverage

    def __repr__(self) -> str:
        table = recall_table({"before": self.before, "after": self.after}, HEADLINE)
        notes = [*self.coverage.notes(), f"Wrote {self.output}, for `oop run --model`."]
        if mean_ar(self.after, tile=None) < mean_ar(self.before, tile=None):
            notes.append("The new model is worse than the one before it on these images.")
        return render(f"Recall of {self.after.objects:,} held-out objects", [table], notes)


def train(
    inputs: Location | Sequence[Location],
    gt: Location,
    output: Location,
    *,
    model: Location | None = None,
    from_backbone: bool = False,
    teacher: bool = False,
    unlabelled: Sequence[Location] = (),
    steps: int = 1000,
    batch_size: int = 8,
    learning_rate: float = 3e-4,
    seed: int = 0,
    scale: float | None = None,
    tile: int | None = None,
    holdout: float = 0.1,
    holdout_list: Location | None = None,
    checkpoints: Location = "oop-checkpoints",
    data_name: str = "the user's own labels",
    gt_format: str | None = None,
    image_list: Location | None = None,
    angle: str | None = None,
    ignore_exif: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> TrainResult:
    """Train the `learned` preset on labelled images, and write the file that `run` takes as `model`.

    Args:
        model: The model to go on from; by default the shipped one.
        from_backbone: Start from the ImageNet backbone instead.
        teacher: Have a segmentation model outline the labelled boxes and the objects that nobody labelled.
        unlabelled: More images, without ground truth, for the teacher to label.
        holdout: The share of the images that only calibrate and judge the model, unless `holdout_list` names them.
        checkpoints: A local folder. The same call goes on from what it finds there.
        data_name: What the model, and every run that uses it, records as its training data.
    """
    if not all(map(importlib.util.find_spec, ("torch", "timm", "onnx", "transformers"))):
        raise OopError('Training needs the train extra: run `pip install ".[train]"` in the project\'s folder.')
    if from_backbone and model:
        raise UsageError("Start from either --model or --from-backbone, not both.")
    if (unlabelled or from_backbone) and not teacher:
        raise UsageError("--unlabelled and --from-backbone need --teacher, to find the objects that nobody labelled.")
    recipe, storage = Recipe(steps, batch_size, learning_rate, seed), Storage(storage_options)
    target = replaceable(storage, absolute(output), ModelFile.from_bytes, "model")
    folder = Path(checkpoints).expanduser().absolute()
    settings = load_settings(storage, model=model, scale=scale, tile=tile)
    start = ModelFile.from_bytes(settings.model_bytes())
    truth_of = partial(read_truth, gt, format=gt_format, angle=angle, outlines=True, storage_options=storage_options)
    examples, coverage = find_examples(inputs, truth_of(image_list=image_list), storage)
    if holdout_list:
        held_out, _ = find_examples(inputs, truth_of(image_list=holdout_list), storage)
        kept_back = {item.image_id for item in held_out.items}
        training = examples.select(np.flatnonzero([item.image_id not in kept_back for item in examples.items]))
    else:
        training, held_out = split(examples, holdout)

    # Torch takes seconds to load, so wrong usage is refused first.
    from oop_workflows.training import descent, packing

    if teacher:
        from oop_workflows.training.teacher import Teacher

        label = remembering(Teacher(descent.best_device()), folder / "outlines")
    else:
        label = self_labeller(settings)
    reader, views = _Reader(storage, ignore_exif, progress), viewer(settings)
    sources = [(training.items, training.truth), (list_images(unlabelled, storage) if unlabelled else [], None)]
    photos = [
        photo
        for items, truth in sources
        for picture, objects in reader.read(items, truth, views, "Preparing")
        for photo in photos_of(views, picture, objects, label)
    ]
    if not any(photo.has_labels for photo in photos):
        raise OopError("No labelled image is left to train on: all are held out or cannot be decoded.")

    # A checkpoint is named for all that decides it, so a changed command never goes on from another's work.
    digest = hashlib.sha256(repr((recipe, from_backbone or settings.model_hash())).encode())
    for photo in photos:
        digest.update(b"".join([photo.encoded, *(ring.tobytes() for one in photo.outlines for ring in one.rings)]))
    network = descent.fresh_model(seed) if from_backbone else packing.unpack(start)
    descent.descend(network, photos, recipe, folder / f"{digest.hexdigest()[:16]}.pt", progress)

    trained = packing.pack(network, data_name if from_backbone else f"{start.trained_on}; then {data_name}")
    before, _, _ = _judge(reader, held_out, settings)
    after, merits, hits = _judge(reader, held_out, replace(settings, model=trained.to_bytes()))
    calibration = calibrate(merits, hits) if hits.sum() >= _LEAST_CALIBRATION_HITS else start.calibration
    storage.write(target, replace(trained, calibration=calibration).to_bytes())
    return TrainResult(target, before, after, replace(coverage, failed=Counted.of(sorted(reader.failed))))


class _Reader:
    """Decodes images with their objects, and remembers those that cannot be decoded."""

    def __init__(self, storage: Storage, ignore_exif: bool, progress: bool) -> None:
        self._load, self._progress = partial(load_images, storage, ignore_exif=ignore_exif), progress
        self.failed: set[str] = set()

    def read(
        self, items: list[Item], truth: GroundTruth | None, proposer: Proposer, label: str
    ) -> Iterator[tuple[Picture, Objects | None]]:
        with Progress(label, len(items), self._progress) as bar:
            for row, (item, picture) in enumerate(self._load(items, proposer.working_size)):
                if isinstance(picture, ImageError):
                    self.failed.add(item.image_id)
                else:
                    yield picture, None if truth is None else truth.objects_of(row, picture.size)
                bar.advance()


def _judge(reader: _Reader, held_out: Examples, settings: Settings) -> tuple[RecallStats, np.ndarray, np.ndarray]:
    """Recall, every proposal's score, and whether each was the first to cover an object."""
    proposer, form = Proposer(settings), held_out.truth.geometry
    stats, scores, hits = RecallStats.empty(), [np.empty(0)], [np.empty(0, bool)]
    for picture, objects in reader.read(held_out.items, held_out.truth, proposer, "Measuring"):
        assert objects is not None
        found = proposer(picture.rgb, picture.size)
        stats += recall_of(found, objects, form)
        scores.append(found.scores)
        hits.append(first_covers(label_overlaps(found, objects.boxes, objects.upright, objects.oriented)))
    return stats, np.concatenate(scores), np.concatenate(hits)
