"""`fit`: learn the user's objects from labelled images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oop_dist.executors.jobs import Execution, Workers
from oop_dist.sources import list_images
from oop_dist.sources.items import Item
from oop_dist.storage import Storage
from oop_dist.storage.urls import Location, several
from oop_kernels.errors import UsageError
from oop_kernels.pipeline import build_stages
from oop_kernels.settings import Settings
from oop_workflows.destinations import Destination, Inputs
from oop_workflows.fitting.cue_weights import MOST_IMAGES, CueFitter
from oop_workflows.fitting.fit_result import CueResult, FitResult, HeadResult
from oop_workflows.labelled.coverage import Counted, Coverage
from oop_workflows.labelled.examples import Examples, pair_examples, split
from oop_workflows.labelled.georeference import geo_images_of_items
from oop_workflows.labelled.label_match import require_matching_labels
from oop_workflows.labelled.recall_tables import budgets_for
from oop_workflows.search_settings import decoding_options, load_settings, plain_fit
from oop_workflows.teaching.course import Course, is_upright
from oop_workflows.teaching.teach import teach
from oop_workflows.truth import Geometry, read_truth
from oop_workflows.truth.label_formats import choose

# So few boxes are more often examples than all the objects, and would teach that the others are background.
_MOST_LIKELY_EXAMPLES = 10
# Beside the examples, so many other images show what boxes usually look like.
_UNLABELLED_IMAGES = 12


def fit(
    inputs: Location | Sequence[Location],
    gt: Location,
    output: Location | None = None,
    *,
    examples: bool = False,
    preset: str = "learned",
    scale: float | None = None,
    tile: int | None = None,
    zoom: bool = True,
    upright: bool = False,
    model: Location | None = None,
    holdout: float = 0.2,
    boxes: str | None = None,
    gt_format: str | None = None,
    image_list: Location | None = None,
    angle: str | None = None,
    ignore_exif: bool = False,
    bands: str | int | Sequence[int] | None = None,
    trust_labels: bool = False,
    overwrite: bool = False,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> FitResult:
    """Learn to find and name the labelled objects, and write the JSON file that `run` takes as `weights`.

    The `paper` preset learns only its cue weights.

    Args:
        inputs: The images, as for `run`.
        gt: The labels; see `read_truth`, which also takes `gt_format`, `image_list` and `angle`.
        output: Where to write the fit.
        examples: The labels mark only some of the objects, so what is unmarked is not background.
        scale: Fit at this scale and record it, which switches zoom off. `zoom=False` records a scale of 1.
        tile: Fit for runs with this `tile`.
        preset, upright, model, ignore_exif, bands: As for `run`, which must be given the same.
        holdout: For `paper`, the share of the images with objects that only judge the fit; at most 500 images.
        boxes: Learn and judge `upright` or `oriented` boxes; by default the kind that the labels have.
        trust_labels: Go on even if the labels are very few, or do not seem to fit the images.
        overwrite: Replace `output` even if it is not an unchanged file of an earlier fit.

    Raises:
        UsageError: For wrong arguments, or too few labels.
        OopError: If the labels do not fit the images, or no image can be decoded.
    """
    storage, execution = Storage(storage_options), Execution(executor, workers, address, progress)
    read = Inputs(storage, images=several(inputs), labels=[gt], gt_format=gt_format, files=[image_list, model])
    target = None if output is None else Destination.of_file(output, "fit", read, overwrite).check()
    settings = load_settings(storage, preset=preset, upright=upright, scale=scale, tile=tile, zoom=zoom, model=model)
    decoding, asked = decoding_options(None, ignore_exif, bands), choose(Geometry, boxes, "--boxes")
    is_paper = settings.preset == "paper"
    if examples and is_paper:
        raise UsageError("--examples needs the learned preset.")
    reading: dict[str, Any] = {"format": gt_format, "image_list": image_list, "angle": angle, "outlines": is_paper}
    items = list_images(several(inputs), storage)
    places = geo_images_of_items(items, storage, ignore_exif)
    truth = read_truth(gt, **reading, geo_images=places, storage_options=storage_options)
    labelled, coverage = pair_examples(items, truth)
    count = len(labelled.truth.objects)
    if count <= _MOST_LIKELY_EXAMPLES and not (is_paper or examples or trust_labels):
        raise UsageError(
            f"The labels hold only {count} {'box' if count == 1 else 'boxes'}, and whatever is unmarked would be "
            "learned as background. If they mark only some of the objects, add --examples; if all, add --trust-labels."
        )

    common: dict[str, Any] = {"output": target and target.url, "tile": tile}
    with Workers(execution.suited_to(*(item.url for item in labelled.items))) as pool:
        if not trust_labels:
            require_matching_labels(labelled, settings, storage, workers=pool, **decoding)
        result: FitResult
        if is_paper:
            fitter = CueFitter(pool, storage, decoding, settings)
            result = _fit_cues(fitter, settings, labelled, holdout, asked or truth.geometry, coverage, common)
        else:
            others = _unlabelled_sample(items, labelled) if examples else []
            form = upright or is_upright(labelled.truth, asked)
            course = Course(labelled, settings, form, pool, storage, decoding, others)
            teaching = teach(course, plain_fit(settings, course.stages.weights), examples)
            coverage = replace(coverage, failed=Counted.of(sorted(course.failed)))
            result = HeadResult(teaching=teaching, coverage=coverage, **common)
    if target:
        target.write_file(result.fit.to_bytes())
    return result


def _unlabelled_sample(items: list[Item], labelled: Examples) -> list[Item]:
    known = {item.image_id for item in labelled.items}
    others = [item for item in items if item.image_id not in known]
    return [others[row] for row in np.linspace(0, len(others) - 1, min(len(others), _UNLABELLED_IMAGES), dtype=int)]


def _fit_cues(
    fitter: CueFitter,
    settings: Settings,
    labelled: Examples,
    holdout: float,
    form: Geometry,
    coverage: Coverage,
    common: dict[str, Any],
) -> CueResult:
    stages = build_stages(settings)
    training, held_out = split(labelled, holdout)
    training, defaults = training.sample(MOST_IMAGES), plain_fit(settings, stages.weights)
    learned = fitter.learn(training, defaults)
    return CueResult(
        learned=learned,
        defaults=defaults,
        cue_names=stages.cue_names,
        boxes=form,
        before=fitter.recall(held_out, defaults, form, "Recall before"),
        after=fitter.recall(held_out, learned, form, "Recall after"),
        budgets=budgets_for(settings),
        held_out=tuple(item.image_id for item in held_out.items),
        training_images=len(training),
        coverage=replace(coverage, failed=Counted.of(sorted(fitter.failed))),
        **common,
    )
