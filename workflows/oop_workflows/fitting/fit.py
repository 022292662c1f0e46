"""`fit`: hold some images out, learn from the rest, and compare recall before and after."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from oop_dist.executors.jobs import Execution, Workers
from oop_dist.storage import Storage
from oop_dist.storage.urls import Location
from oop_kernels.pipeline import build_stages
from oop_kernels.weights import Fit
from oop_workflows.destinations import file_destination
from oop_workflows.fitting import measures
from oop_workflows.fitting.fit_result import FitResult
from oop_workflows.fitting.learning import Learner, default_fit, with_fit
from oop_workflows.fitting.passes import Passes
from oop_workflows.labelled.coverage import Counted
from oop_workflows.labelled.examples import find_examples, split
from oop_workflows.labelled.georeference import geo_images_of_inputs
from oop_workflows.labelled.label_match import require_matching_labels
from oop_workflows.labelled.recall_tables import budgets_for
from oop_workflows.search_settings import decoding_options, load_settings
from oop_workflows.truth import Geometry, read_truth
from oop_workflows.truth.label_formats import choose


def fit(
    inputs: Location | Sequence[Location],
    gt: Location,
    output: Location | None = None,
    *,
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
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> FitResult:
    """Fit a preset to labelled images, and write the JSON file that `run` takes as `weights`.

    Args:
        inputs: The images, as for `run`.
        gt: The labels; see `read_truth`, which also takes `gt_format`, `image_list` and `angle`.
        output: Where to write the fit. Unless it beats the defaults, weights equal to the defaults are written.
        scale: Fit at this scale and record it. By default a scale is recorded only if it beats automatic zoom.
        tile: Fit for runs with this `tile`.
        zoom: With False, choose among fixed scales only, and compare with a search without zoom.
        preset, upright, model, ignore_exif, bands: As for `run`, which must be given the same.
        holdout: The share of the images with objects that only judge the fit; at least 1 and at most 500 images.
        boxes: Judge by `upright` or `oriented` recall; by default the labels' own geometry.
        trust_labels: Go on even if the labels do not seem to fit the images, which is otherwise an error.

    Returns:
        The fit, with recall and cost on the held-out images before and after.

    Raises:
        UsageError: For wrong arguments, or fewer than two images with objects.
        OopError: If the labels do not fit the images, or no image can be decoded.
    """
    storage, execution = Storage(storage_options), Execution(executor, workers, address, progress)
    target = None if output is None else file_destination(storage, output, "fit", Fit.from_bytes)
    settings = load_settings(storage, preset=preset, upright=upright, scale=scale, tile=tile, zoom=zoom, model=model)
    decoding = decoding_options(None, ignore_exif, bands)
    stages, asked = build_stages(settings), choose(Geometry, boxes, "--boxes")
    reading: dict[str, Any] = {"format": gt_format, "image_list": image_list, "angle": angle, "outlines": True}
    places = geo_images_of_inputs(inputs, storage, ignore_exif)
    truth = read_truth(gt, **reading, geo_images=places, storage_options=storage_options)
    examples, coverage = find_examples(inputs, truth, storage)
    training, held_out = split(examples, holdout)

    with Workers(execution) as pool:
        if not trust_labels:
            require_matching_labels(examples, settings, storage, workers=pool, **decoding)
        passes, form = Passes(pool, storage, decoding), asked or truth.geometry
        learner = Learner(passes, training, form, settings)
        learned = learner.learn()
        before, after = (
            passes.add_up(partial(measures.recall, form), held_out, compared, label, warm_up=True)
            for compared, label in ((settings, "Recall before"), (with_fit(settings, learned), "Recall after"))
        )
    result = FitResult(
        learned=learned,
        defaults=default_fit(settings),
        cue_names=stages.cue_names,
        output=target,
        boxes=form,
        before=before["recall"],
        after=after["recall"],
        cost_before=before["cost"],
        cost_after=after["cost"],
        budgets=budgets_for(settings),
        held_out=tuple(item.image_id for item in held_out.items),
        training_images=len(learner.images),
        coverage=replace(coverage, failed=Counted.of(sorted(passes.failed))),
        notes=tuple(learner.notes),
        tile=tile,
    )
    if target:
        storage.write(target, result.fit.to_bytes())
    return result
