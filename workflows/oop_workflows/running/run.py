"""The main job: images in, proposals in Parquet out."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oop_dist.decoding.options import parse_bands
from oop_dist.errors import IncompleteError
from oop_dist.executors.jobs import Execution
from oop_dist.executors.progress import duration
from oop_dist.output.totals import Status
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError
from oop_workflows.settings import load_settings

_MAX_TIMEOUT = 86_400


@dataclass(frozen=True)
class Summary(Status):
    """The output's status after a run.

    Attributes:
        processed: images that this run itself searched.
        seconds: how long it took.
        unsupported: images among the inputs that were left out for their format, such as `{"HEIC": 12}`.
    """

    processed: int
    seconds: float
    unsupported: dict[str, int]

    def _lines(self) -> list[tuple[str, str]]:
        skipped = [("skipped", f"{count:,} {kind} (not supported)") for kind, count in self.unsupported.items()]
        work = f"{self.processed:,} processed in {duration(self.seconds)}" if self.processed else "nothing processed"
        return [*super()._lines(), *skipped, ("this run", work)]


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
    top_k: int = 1000,
    upright: bool = False,
    weights: urls.Location | None = None,
    model: urls.Location | None = None,
    scale: float | None = None,
    tile: int | None = None,
    ignore_exif: bool = False,
    bands: str | Sequence[int] | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    shard_size: int | None = None,
    overwrite: bool = False,
    retry_failed: bool = False,
    max_failed: float = 0.5,
    image_timeout: float = 60,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Summary:
    """Write proposals for every image in `inputs` to `output`, doing only what is missing there.

    The options are those of `oop run`.

    Raises:
        UsageError: for a wrong option, no images, or an output that holds something else.
        RunError: if work is left over, or more than the share `max_failed` of the images failed.
        OopError: if storage or the cluster cannot be reached.
    """
    began = time.monotonic()
    if not 0 <= max_failed <= 1:
        raise UsageError("max-failed is a share, from 0 to 1.")
    if not 0 < image_timeout <= _MAX_TIMEOUT:
        raise UsageError(f"image-timeout must be above 0 and at most {_MAX_TIMEOUT:,} seconds.")
    inputs, output = _several(inputs), urls.absolute(output)
    if executor == "auto" and any(urls.protocol(os.fspath(url)) == "memory" for url in (*inputs, output)):
        executor = "inline"  # no other process can see these files
    storage, execution = Storage(storage_options), Execution(executor, workers, address, progress)
    settings = load_settings(
        storage, preset=preset, top_k=top_k, upright=upright, scale=scale, tile=tile, weights=weights, model=model
    )
    request = driver.Request(
        inputs=inputs,
        output=output,
        method=Method(settings, ignore_exif, image_timeout, bands=parse_bands(bands)),
        storage=storage,
        selection=Selection(_several(include), _several(exclude)),
        shard_size=shard_size,
        overwrite=overwrite,
        retry_failed=retry_failed,
    )
    outcome = driver.run(request, execution)
    status, seconds = Status.of(outcome.output, outcome.state), time.monotonic() - began
    summary = Summary(**vars(status), processed=outcome.computed, seconds=seconds, unsupported=outcome.unsupported)
    if complaint := _complaint(summary, outcome.problem, max_failed):
        raise RunError(complaint, summary)
    return summary


def _several(values: Any) -> tuple[Any, ...]:
    return (values,) if isinstance(values, str | os.PathLike) else tuple(values)


def _complaint(summary: Summary, problem: str, max_failed: float) -> str | None:
    if summary.shards_done < summary.shards or summary.planning:
        return f"{problem or 'The output changed during the run.'} Repeat the command to finish the run."
    if damaged := list(summary.damaged_archives):
        which = f"{damaged[0]} is" if len(damaged) == 1 else f"{len(damaged):,} archives are"
        return f"The run is incomplete because {which} cut off or damaged; replace or remove, then repeat the command."
    if summary.failed > max_failed * summary.total:
        return f"{summary.failed:,} of {summary.total:,} images failed, more than --max-failed {max_failed:g} allows."
    return None
