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
from oop_workflows.fitting.learning import Learner, with_fit
from oop_workflows.fitting.passes import Passes
from oop_workflows.labelled.coverage import Counted
from oop_workflows.labelled.examples import find_examples, split
from oop_workflows.labelled.georeference import geo_images_of_inputs
from oop_workflows.labelled.label_match import require_matching_labels
from oop_workflows.settings import load_settings
from oop_workflows.truth import Geometry, read_truth
from oop_workflows.truth.formats import choose


def fit(
    inputs: Location | Sequence[Location],
    gt: Location,
    output: Location | None = None,
    *,
    preset: str = "learned",
    scale: float | None = None,
    tile: int | None = None,
    upright: bool = False,
    model: Location | None = None,
    holdout: float = 0.2,
    boxes: str | None = None,
    gt_format: str | None = None,
    image_list: Location | None = None,
    angle: str | None = None,
    ignore_exif: bool = False,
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
        output: Where to write the fit. It is written even if it is worse; see `FitResult.is_worse`.
        holdout: The share of the images with objects that only judge the fit; at least 1 and at most 500 images.
        boxes: Judge by `upright` or `oriented` recall; by default the labels' own geometry.
        trust_labels: Go on even if the labels do not seem to fit the images, which is otherwise an error.
    """
    storage, execution = Storage(storage_options), Execution(executor, workers, address, progress)
    target = None if output is None else file_destination(storage, output, "fit", Fit.from_bytes)
    settings = load_settings(
        storage, preset=preset, top_k=1000, upright=upright, scale=scale, tile=tile, weights=None, model=model
    )
    stages, asked = build_stages(settings), choose(Geometry, boxes, "--boxes")
    reading: dict[str, Any] = {"format": gt_format, "image_list": image_list, "angle": angle, "outlines": True}
    places = geo_images_of_inputs(inputs, storage, ignore_exif)
    truth = read_truth(gt, **reading, geo_images=places, storage_options=storage_options)
    examples, coverage = find_examples(inputs, truth, storage)
    training, held_out = split(examples, holdout)

    with Workers(execution) as pool:
        if not trust_labels:
            require_matching_labels(examples, settings, storage, ignore_exif=ignore_exif, workers=pool)
        passes, form = Passes(pool, storage, ignore_exif), asked or truth.geometry
        learnt = Learner(passes, training, form).learn(settings)
        before, after = (
            passes.add_up(partial(measures.recall, form), held_out, compared, label)["recall"]
            for compared, label in ((settings, "Recall before"), (with_fit(settings, learnt), "Recall after"))
        )
    if target:
        storage.write(target, learnt.to_bytes())
    coverage = replace(coverage, failed=Counted.of(sorted(passes.failed)))
    held_out_ids = tuple(item.image_id for item in held_out.items)
    defaults = dict(zip(stages.cue_names, stages.weights, strict=True))
    return FitResult(learnt, target, defaults, form, before, after, held_out_ids, coverage, tile)
