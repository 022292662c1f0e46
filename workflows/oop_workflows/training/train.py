"""`train`: prepare the photos, train the network and its head, judge them on held-out images and write the file."""

import importlib.util
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from oop_dist.executors.jobs import Execution, Workers
from oop_dist.storage import Storage
from oop_dist.storage.urls import Location, several
from oop_kernels.errors import OopError, UsageError
from oop_kernels.learned.model import ModelFile
from oop_kernels.settings import Settings
from oop_workflows.destinations import Destination, Inputs
from oop_workflows.labelled.calibration import LEAST_HITS, calibrate
from oop_workflows.labelled.examples import Examples
from oop_workflows.search_settings import decoding_options, load_settings, plain_fit
from oop_workflows.teaching.course import MOST_CLASSES, Course, is_upright
from oop_workflows.teaching.teach import teach
from oop_workflows.training.held_out import compare, total
from oop_workflows.training.hyperparameters import Hyperparameters
from oop_workflows.training.image_sets import ImageSet, read_sets
from oop_workflows.training.labelling import Labeller, PhotoLabeller, cached
from oop_workflows.training.photo_store import PhotoStore
from oop_workflows.training.set_loading import LoadedSet, load_set, total_coverage
from oop_workflows.training.train_result import TrainResult

_FINE_TUNING_RATE, _BACKBONE_RATE = 2e-3, 3e-4


def train(
    inputs: Location | Sequence[Location] = (),
    gt: Location | None = None,
    output: Location | None = None,
    *,
    sets: Location | None = None,
    model: Location | None = None,
    from_backbone: bool = False,
    train_backbone: bool = False,
    teacher: bool = False,
    unlabelled: Sequence[Location] = (),
    steps: int | None = None,
    batch_size: int = 4,
    learning_rate: float | None = None,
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
    trust_labels: bool = False,
    overwrite: bool = False,
    ignore_exif: bool = False,
    bands: str | int | Sequence[int] | None = None,
    workers: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> TrainResult:
    """Train the `learned` preset on labelled images, and write a model file for `run` and `propose`.

    The model finds and names the labelled classes. With `sets`, `unlabelled` or `from_backbone` it is a general one,
    which gives no classes.

    Args:
        inputs: The images, as for `run`.
        gt: Their labels. `gt_format`, `image_list` and `angle` are as for `read_truth`.
        output: The `.npz` file to write.
        sets: A TOML file that names several image sets and their shares, in place of `inputs` and `gt`.
        model: The model to start from: `broad` (the default), `voc` or a file.
        from_backbone: Start from the ImageNet backbone instead, and train all of it.
        train_backbone: Train the whole network. This suits large, varied data; the density must be learned anew.
        teacher: Have SAM 2.1 outline the labelled boxes, and find the objects that nobody labelled.
        unlabelled: More images, without labels, for the teacher.
        steps, batch_size, seed: The optimiser's steps, which by default grow with the images; the views in a step.
        learning_rate: The peak rate. By default 0.002, or 0.0003 if the backbone is trained.
        scale, tile: Train for runs with these options, and not for automatic zoom.
        holdout: The share of the images that only judge the model, unless `holdout_list` names them.
        checkpoints: A local folder for checkpoints and scratch data. The same call resumes from it.
        data_name: What the model, and every run that uses it, records as its training data.
        trust_labels: Train even if the labels do not seem to belong to the images.
        overwrite: Replace `output` even if it is not an unchanged file of an earlier training.
        ignore_exif, bands: How to read the images, as for `run`.
        workers: Processes that decode and search images; by default one for each core.

    Returns:
        Recall and precision on the held-out images, before and after.

    Raises:
        UsageError: For wrong or conflicting arguments, before any work.
        OopError: If the train extra is missing, the labels do not fit the images, or training diverges.
    """
    if not all(map(importlib.util.find_spec, ("torch", "timm", "onnx", "transformers"))):
        raise OopError('Training needs the train extra: run `pip install ".[train]"` in the project\'s folder.')
    if output is None:
        raise UsageError("Name the model file to write, with `output`.")
    if from_backbone and model:
        raise UsageError("Start from either --model or --from-backbone, not both.")
    train_backbone = train_backbone or from_backbone
    if learning_rate is None:
        learning_rate = _BACKBONE_RATE if train_backbone else _FINE_TUNING_RATE
    plan = Hyperparameters(steps, batch_size, learning_rate, seed, train_backbone)
    storage, execution = Storage(storage_options), Execution("local", workers, progress=progress)
    labelling = {"gt_format": gt_format, "image_list": image_list, "angle": angle, "holdout_list": holdout_list}
    decoding = decoding_options(None, ignore_exif, bands)
    image_sets = _image_sets(sets, inputs, gt, unlabelled, labelling, storage, holdout, decoding)
    if not teacher and (from_backbone or any(one.gt is None for one in image_sets)):
        raise UsageError("Unlabelled images and --from-backbone need --teacher, to find the objects without labels.")
    # Each set has its own format of labels, so the output is checked against one set at a time.
    for image_set in image_sets:
        files = model, sets, image_set.image_list, image_set.holdout_list
        read = Inputs(
            storage, images=image_set.images, labels=[image_set.gt], gt_format=image_set.gt_format, files=files
        )
        target = Destination.of_file(output, "train", read, overwrite).check()
    settings = load_settings(storage, model=model, scale=scale, tile=tile)
    start = replace(ModelFile.from_bytes(settings.model_bytes()), fit=b"")
    loaded = [load_set(one, storage, storage_options) for one in image_sets]
    if not any(one.held_out for one in loaded):
        raise UsageError("No set holds out any images, and the model needs some to be judged.")
    execution = execution.suited_to(*(image for one in image_sets for image in one.images))
    folder = Path(checkpoints).expanduser().absolute()
    with _scratch_file(folder) as file:
        with Workers(execution) as pool:
            for one in () if trust_labels else loaded:
                one.check_labels(settings, pool)
            plain = replace(settings, model=start.to_bytes())
            stores, shares = _prepare(loaded, plain, _teacher(folder) if teacher else None, file, pool)
        # PyTorch takes seconds to load, so wrong usage is refused first.
        from oop_workflows.training.model_training import train_model

        trained, density = train_model(
            None if from_backbone else start,
            stores,
            shares,
            plan,
            trained_on=data_name if from_backbone else f"{start.trained_on}; then {data_name}",
            checkpoints=folder,
            progress=progress,
        )
    with Workers(execution) as pool:
        if not (sets or unlabelled or from_backbone):
            trained = _with_head(replace(trained, calibration=start.calibration), loaded[0], settings, pool)
        new = replace(settings, model=trained.to_bytes())
        by_set = compare(loaded, settings, new, pool)
    before, after = total(by_set.values())
    if not trained.fit:
        is_enough = after.hits.sum() >= LEAST_HITS
        trained = replace(trained, calibration=calibrate(after.scores, after.hits) if is_enough else start.calibration)
    target.write_file(trained.to_bytes())
    return TrainResult(
        output=target.url,
        before=before.recall,
        after=after.recall,
        detection=(before.figures(settings), after.figures(new)),
        classes=tuple(new.describe().get("detector", {}).get("classes", ())),
        by_set={name: (old.recall, one.recall) for name, (old, one) in by_set.items()},
        density=density,
        coverage=total_coverage(loaded),
    )


def _with_head(trained: ModelFile, one: LoadedSet, settings: Settings, workers: Workers) -> ModelFile:
    """The model with the weights that `fit` would give it, unless the labels have too many classes for a head.

    The head's cross-validated figures are dropped. The network has learned from every fold, so they flatter it.
    """
    labelled = one.training
    assert isinstance(labelled, Examples)
    if len(set(labelled.truth.objects.classes)) > MOST_CLASSES:
        return trained
    settings = replace(settings, model=trained.to_bytes())
    course = Course(labelled, settings, is_upright(labelled.truth, None), workers, one.storage, one.options.decoding)
    plain = replace(plain_fit(settings, course.stages.weights), model_hash=None)  # A file cannot hold its own hash.
    return replace(trained, fit=teach(course, plain, examples=False).fit.to_bytes())


def _image_sets(
    sets: Location | None,
    inputs: Location | Sequence[Location],
    gt: Location | None,
    unlabelled: Sequence[Location],
    labelling: dict[str, Any],
    storage: Storage,
    holdout: float,
    decoding: dict[str, Any],
) -> list[ImageSet]:
    """Return the sets in the sets file, or else those that the other arguments describe."""
    if not 0 < holdout < 1:
        raise UsageError(f"--holdout must be a share between 0 and 1, not {holdout:g}.")
    if sets:
        if inputs or gt or unlabelled or any(labelling.values()):
            raise UsageError("With --sets, name each set's images, labels, lists, format and angle in that file.")
        return read_sets(sets, storage, holdout=holdout, **decoding)
    if not (inputs and gt):
        raise UsageError("Name the images and their labels (--gt), or a file of several sets (--sets).")
    images = several(inputs)
    labelled = ImageSet("labelled images", images, gt, holdout=holdout, **decoding, **labelling)
    return [labelled, ImageSet("unlabelled images", several(unlabelled), **decoding)] if unlabelled else [labelled]


def _scratch_file(folder: Path) -> IO[bytes]:
    """Open a file without a name, so that no copy of the user's images outlives the process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=folder)
    except OSError as error:
        raise UsageError(f"Cannot write to the checkpoints folder {folder}: {error.strerror}.") from None


def _teacher(checkpoints: Path) -> Labeller:
    from oop_workflows.training.teacher import Teacher
    from oop_workflows.training.training_loop import best_device

    return cached(Teacher(best_device()), checkpoints / "outlines")


def _prepare(
    sets: Iterable[LoadedSet], settings: Settings, teacher: Labeller | None, file: IO[bytes], workers: Workers
) -> tuple[list[PhotoStore], list[float]]:
    """Cut and label each set's photos into `file`. Return them with the sets' shares."""
    label, stores, shares = PhotoLabeller(settings, teacher), [], []
    for one in sets:
        store = PhotoStore(file)
        for photos in one.photos(workers, settings.scale, settings.tile):
            for photo in photos:
                store.append(label(photo, one.options))
        if not store:
            raise OopError(f"No image to train on can be decoded ({one.options.name}, such as {one.failed[0]}).")
        stores.append(store)
        shares.append(one.options.share or len(store))
    return stores, shares
