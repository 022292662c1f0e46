"""`evaluate`: read the labels, pair them with each run's images, and add up the tallies."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from oop_dist.executors.jobs import Execution, Workers
from oop_dist.output import Output
from oop_dist.storage import Storage
from oop_dist.storage.urls import Location, absolute, common_folder, parent, several
from oop_kernels.errors import UsageError
from oop_workflows.destinations import Destination, Inputs
from oop_workflows.evaluation.eval_result import Evaluation, RunResult
from oop_workflows.evaluation.labelled_run import LabelledRun
from oop_workflows.evaluation.measuring import measure
from oop_workflows.evaluation.other_methods import LabelledTable
from oop_workflows.labelled.georeference import geo_images_of_runs
from oop_workflows.selection import Best
from oop_workflows.truth import Geometry, GroundTruth, read_truth
from oop_workflows.truth.label_files import suffix
from oop_workflows.truth.label_formats import choose

# Fewer images than this are measured in less time than a worker takes to start.
_WORTH_WORKERS = 10_000


def evaluate(
    output: Location | Sequence[Location],
    gt: Location,
    *,
    boxes: str | None = None,
    report: Location | None = None,
    objects: bool = False,
    classes: str | Sequence[str] | None = None,
    top_k: int | None = None,
    min_score: float | None = None,
    nms: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    gt_format: str | None = None,
    image_list: Location | None = None,
    angle: str | None = None,
    overwrite: bool = False,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Evaluation:
    """Measure recall and precision against labels, and find the thresholds with the best F1 and fewest corrections.

    Args:
        output: A run, a CSV or Parquet table of another method's boxes, or several of these to compare.
        gt: The labels; see `read_truth`, which also takes `gt_format`, `image_list` and `angle`.
        boxes: `upright` or `oriented`; by default the labels' own geometry.
        report: Where to write a self-contained HTML report.
        objects, classes, top_k, min_score, nms, min_size, max_size: Measure only the proposals that pass these; see
            `read_proposals`. `classes` limits the labels too.
        overwrite: Replace a report that `evaluate` did not write, or that has been edited.
        executor, workers, address, storage_options, progress: As for `run`.

    Returns:
        The figures of each run. Print it for the tables.

    Raises:
        UsageError: For a wrong option, or if a run or the labels cannot be found.
        OopError: If the labels are malformed, or cannot be paired with the images.
    """
    urls = [absolute(one) for one in several(output)]
    if not urls:
        raise UsageError("Name at least one run to evaluate.")
    if report is not None and suffix(absolute(report)) not in ("html", "htm"):
        raise UsageError(f"The report's name must end in .html, and {report} does not.")
    storage, execution = Storage(storage_options), Execution(executor, workers, address, progress)
    asked = choose(Geometry, boxes, "--boxes")
    best = Best(top_k, min_score, nms, min_size, max_size, classes, objects)
    outputs = {url: opened for url in urls if (opened := Output.open_if_present(url, storage))}
    limits = {url: best.for_run(opened.settings) for url, opened in outputs.items()}
    read = Inputs(storage, list(outputs.values()), labels=[gt], gt_format=gt_format, files=[image_list, *urls])
    target = None if report is None else Destination.of_file(report, "eval", read, overwrite)
    reading: dict[str, Any] = {"format": gt_format, "image_list": image_list, "angle": angle}
    truth = read_truth(gt, **reading, geo_images=geo_images_of_runs(outputs.values()), storage_options=storage_options)
    if best.classes:
        truth = truth.of_classes(best.classes)
    form = asked or truth.geometry
    runs = {url: LabelledRun(opened, truth) for url, opened in outputs.items()}

    with ExitStack() as stack:
        sizes = _real_sizes(truth, list(runs.values()))
        sources = [runs.get(url) or LabelledTable(storage, url, truth, sizes, form, _scratch(stack)) for url in urls]
        images = sum(source.coverage.evaluated for source in sources)
        execution = execution.suited_to(*outputs, is_brief=images < _WORTH_WORKERS)
        pool = stack.enter_context(Workers(execution))
        # A table's temporary files are out of a cluster's reach.
        local_pool = stack.enter_context(Workers(execution.suited_to(is_on_this_machine=True)))
        results = []
        for name, url, source in zip(_short_names(urls), urls, sources, strict=True):
            chosen = best.for_run(source.settings) if isinstance(source, LabelledTable) else limits[url]
            tally = measure(source.batches(form, chosen), form, pool if url in runs else local_pool)
            results.append(RunResult(name, url, source.coverage, tally, source.remarks, chosen))
    evaluation = Evaluation(absolute(gt), truth.format, form, tuple(results), _remarks(truth, form, sources), best)
    if target:
        from oop_workflows.evaluation.report import render_report  # Matplotlib is slow to import.

        target.write_file(render_report(evaluation, sources).encode(errors="backslashreplace"))
    return evaluation


def _scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="oop-eval-")))


def _real_sizes(truth: GroundTruth, runs: list[LabelledRun]) -> np.ndarray:
    """The width and height that the runs give each labelled image; 0 where unknown."""
    sizes = np.zeros_like(truth.sizes)
    for run in runs:
        sizes[run.labels] = np.maximum(sizes[run.labels], run.truth.sizes)
    return sizes


def _short_names(urls: list[str]) -> list[str]:
    """A name for each run: its URL without the folder that all share, numbered if it repeats."""
    shared = common_folder(map(parent, urls))
    names = [url[len(shared) :].lstrip("/") for url in urls]
    return [f"{name} ({position + 1})" if names.count(name) > 1 else name for position, name in enumerate(names)]


def _remarks(truth: GroundTruth, form: Geometry, sources: list[LabelledRun | LabelledTable]) -> tuple[str, ...]:
    remarks = []
    if form == Geometry.ORIENTED and (upright := int((~truth.objects.oriented).sum())):
        hint = " For VOC's masks, use --gt-format voc-masks." if truth.format == "VOC XML" else ""
        remarks.append(f"{upright:,} of {len(truth.objects):,} labels are upright, and taken as having no tilt.{hint}")
    if truth.ignored:
        remarks.append(f"Crowd regions are ignored: {truth.ignored:,} in these labels.")
    if len({np.sort(source.labels).tobytes() for source in sources}) > 1:
        remarks.append("These runs cover different images, so their figures do not compare; use --image-list.")
    return tuple(remarks)
