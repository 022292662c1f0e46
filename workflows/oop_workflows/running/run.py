"""The main job: images in, proposals in Parquet out."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oop_dist.decoding.band_choice import parse_bands
from oop_dist.errors import IncompleteError
from oop_dist.executors.jobs import Execution
from oop_dist.executors.progress import duration
from oop_dist.output.totals import Status, failed_shares, first_few, is_blocking
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.sources.absence import Absence
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError
from oop_workflows.search_settings import load_settings

_MAX_TIMEOUT = 86_400


@dataclass(frozen=True)
class Summary(Status):
    """The output's status after a run.

    Attributes:
        processed: images that this run itself searched.
        seconds: how long it took.
        moved: files and archives that have a new place and keep their ids.
        renamed: images that it recognised under new names, which are now their ids.
        pruned: images that `prune` dropped.
        pruned_ids: the ids of the first 1,000 of them.
        estimate: after a sample, what the whole run would take: its `images`; `core_hours`, the workers' busy time
            without their start; `output_bytes`; and `requests` to remote storage. Otherwise None.
    """

    processed: int
    seconds: float
    moved: int
    renamed: int
    pruned: int
    pruned_ids: list[str]
    estimate: dict[str, float] | None

    def _lines(self) -> list[tuple[str, str]]:
        lines = super()._lines()
        if self.moved:
            lines.append(("moved", f"{self.moved:,} files, which keep their ids"))
        if self.renamed:
            lines.append(("renamed", f"{self.renamed:,} files, whose results now have their new ids"))
        if self.pruned:
            lines += [("pruned", f"{self.pruned:,} images:"), *first_few("", self.pruned_ids)]
        work = f"{self.processed:,} processed in {duration(self.seconds)}" if self.processed else "nothing processed"
        retry = "; --retry-failed tries the failed images again" if self.failed else ""
        lines.append(("this run", work + retry))
        if whole := self.estimate:
            hours = whole["core_hours"]
            lines.append(("the whole", f"about {whole['images']:,} images, by this sample"))
            lines.append(("", f"{hours:,.1f} core-hours" if hours >= 1 else f"{duration(hours * 3600)} of one core"))
            lines.append(("", f"{whole['output_bytes'] / 1e6:,.1f} MB of output"))
            lines.append(("", f"{whole['requests']:,} requests to remote storage"))
        return lines


class RunError(IncompleteError):
    """The run is incomplete, or too many of its images failed. What was finished is kept, and is in `summary`."""

    def __init__(self, message: str, summary: Summary) -> None:
        super().__init__(message, summary)
        self.summary = summary

    def __str__(self) -> str:
        return self.args[0]


def run(
    inputs: urls.Location | Sequence[urls.Location],
    output: urls.Location,
    *,
    preset: str = "learned",
    top_k: int | None = None,
    upright: bool = False,
    weights: urls.Location | None = None,
    model: urls.Location | None = None,
    scale: float | None = None,
    tile: int | None = None,
    zoom: bool = True,
    ignore_exif: bool = False,
    bands: str | Sequence[int] | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    column: str | None = None,
    key_column: str | None = None,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    shard_size: int | None = None,
    overwrite: bool = False,
    retry_failed: bool = False,
    prune: bool = False,
    moved_from: urls.Location | Sequence[urls.Location] = (),
    not_moved: bool = False,
    sample: int | None = None,
    max_failed: float = 0.5,
    image_timeout: float = 60,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Summary:
    """Write proposals for every image in `inputs` to `output`, doing only what is missing there.

    Args:
        inputs: folders, globs, images, list files, tars, zips or Parquet files, local or at any fsspec URL.
        output: the folder for the Parquet tables. If it holds a run with the same settings, that run is resumed.
        preset, top_k, upright, weights, model, scale, tile, zoom: how to search; see `oop_kernels.propose`.
        ignore_exif: do not turn images by their EXIF orientation.
        bands: the bands to use as red, green and blue, counted from 1, such as `(4, 3, 2)`; or one band.
        include, exclude: globs that choose images by the end of their path.
        column: the column of Parquet files that holds the images; by default it is recognised.
        key_column: the one that gives their `sample_key`; by default it is recognised.
        executor: `auto`, `local`, `ray`, `dask`, or `inline` for the calling process.
        workers: the number of worker processes; by default one for each core.
        address: a Ray or Dask cluster to join.
        shard_size: the number of images in each new shard; by default up to 512.
        overwrite: replace the run at `output`.
        retry_failed: search the failed images again.
        prune: drop the images that are gone from `inputs`, with their results.
        moved_from: where an input was before it was moved or copied. Its images keep their ids and results.
        not_moved: take the inputs as new, although they have most of the names of an earlier one that is gone.
        sample: search only about so many images, spread over the inputs, and estimate what the whole would take.
        max_failed: the share of images, from 0 to 1, that may fail without a `RunError`.
        image_timeout: seconds after which an image fails; large and zoomed images get more.
        storage_options: fsspec's options for the storage, such as `{"anon": True}`.
        progress: show progress on standard error.

    Returns:
        The counts of the whole output, and what this call did.

    Raises:
        UsageError: for a wrong option, no images, an output that holds something else, or an input that may have moved.
        RunError: if work is left over that no other live run is doing, or more than the share `max_failed` failed of
            the images that `inputs` hold, or of the newest batch among them.
        OopError: if storage or the cluster cannot be reached.
    """
    began = time.monotonic()
    if not 0 <= max_failed <= 1:
        raise UsageError("max-failed is a share, from 0 to 1.")
    if not 0 < image_timeout <= _MAX_TIMEOUT:
        raise UsageError(f"image-timeout must be above 0 and at most {_MAX_TIMEOUT:,} seconds.")
    inputs, output = urls.several(inputs), urls.absolute(output)
    storage, execution = (
        Storage(storage_options),
        Execution(executor, workers, address, progress).suited_to(*inputs, output),
    )
    settings = load_settings(
        storage,
        preset=preset,
        top_k=top_k,
        upright=upright,
        scale=scale,
        tile=tile,
        zoom=zoom,
        weights=weights,
        model=model,
    )
    request = driver.Request(
        inputs=inputs,
        output=output,
        method=Method(settings, ignore_exif, image_timeout, bands=parse_bands(bands)),
        storage=storage,
        selection=Selection(urls.several(include), urls.several(exclude), column, key_column),
        shard_size=shard_size,
        overwrite=overwrite,
        retry_failed=retry_failed,
        prune=prune,
        moved_from=urls.several(moved_from or ()),
        not_moved=not_moved,
        sample=sample,
    )
    outcome = driver.run(request, execution)
    status = vars(Status.of(outcome.output, outcome.state))
    status["skipped"] = dict((Counter(status["skipped"]) + Counter(outcome.plan.skipped)).most_common())
    summary = Summary(
        **status,
        **vars(outcome.plan.changes),
        processed=outcome.computed,
        estimate=_estimate(outcome),
        seconds=time.monotonic() - began,
    )
    if complaint := _what_is_left(summary, outcome) or _too_many_failed(outcome, max_failed):
        raise RunError(complaint, summary)
    return summary


def _estimate(outcome: driver.Outcome) -> dict[str, float] | None:
    if not (outcome.sample and outcome.state.complete):
        return None
    from oop_dist.runs.estimating import estimate  # Arrow is slow to import.

    return estimate(outcome.sample, outcome.output, outcome.state)


def _what_is_left(summary: Summary, outcome: driver.Outcome) -> str | None:
    """Why the run is incomplete, and how to go on."""
    if outcome.state.complete or outcome.is_left_to_others:
        return None
    if outcome.problem:
        return f"{outcome.problem} Repeat the command to finish the run."
    causes, reasons = summary.pending_by_cause, []
    if summary.blocked:
        count = sum(count for cause, count in causes.items() if is_blocking(cause))
        image_id, cause = next(iter(summary.blocked.items()))
        reasons.append(
            f"{count:,} of its images cannot be read, such as {image_id} ({cause}); repeat the command when they can, "
            "or give them up with --exclude and --prune"
        )
    if Absence.GONE in causes:
        reasons.append(
            f"{causes[Absence.GONE]:,} of its images were never searched and are no longer there; "
            "bring them back and repeat the command, or add --prune to drop them"
        )
    others = [shard for shard in outcome.state.pending if shard.number not in outcome.plan.assignments]
    explained = sum(count for cause, count in causes.items() if cause not in (Absence.UNNAMED, Absence.EXCLUDED))
    if others or summary.pending > explained:
        example = f", such as {others[0].last}" if others else ""
        reasons.append(
            f"it has pending images that this command did not name{example}; run it on their inputs too, "
            "with --prune if they are gone or excluded"
        )
    if summary.unread_archives:
        url, cause = next(iter(summary.unread_archives.items()))
        reasons.append(
            f"{len(summary.unread_archives):,} of its archives are unread, such as {url} ({cause}); "
            "run it on them when they can be read, or with --prune if they are gone or excluded"
        )
    if links := outcome.state.manifest.dangling:
        which = f"the link {links[0]} leads" if len(links) == 1 else f"{len(links):,} links, such as {links[0]}, lead"
        reasons.append(
            f"{which} nowhere, so images may be missing and nothing is pruned; repeat the command when the disk is "
            f"back, or give it up with --exclude {urls.name(links[0])}"
        )
    if damaged := list(summary.damaged_archives):
        which = f"{damaged[0]} is" if len(damaged) == 1 else f"{len(damaged):,} archives are"
        reasons.append(f"{which} cut off or damaged; replace or remove, then repeat the command")
    return f"The run is incomplete: {'. Also, '.join(reasons) or 'the output changed meanwhile; repeat the command'}."


def _too_many_failed(outcome: driver.Outcome, max_failed: float) -> str | None:
    others = {number: assignment.others for number, assignment in outcome.plan.assignments.items()}
    shares = failed_shares(outcome.output, outcome.state, others)
    for (failed, images), which in zip(shares, ("", " in the newest batch"), strict=True):
        if failed > max_failed * images:
            return (
                f"{failed:,} of {images:,} images failed{which}, more than --max-failed {max_failed:g} allows; "
                "mend or remove them, or use --retry-failed."
            )
    return None
