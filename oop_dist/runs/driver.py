"""A run from start to finish: claim the output, plan, and have workers do whatever is pending."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oop_dist.errors import IncompleteError, StorageError
from oop_dist.executors.jobs import Execution, Workers, run_job
from oop_dist.output import Output, commits
from oop_dist.output.commits import Commit, State
from oop_dist.output.manifest import Batch
from oop_dist.runs import claiming
from oop_dist.runs.method import Method
from oop_dist.runs.planning import LostRaceError, Planner
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.listing import list_inputs, no_images
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import UsageError

MAX_SHARD_SIZE = 100_000
_IMAGES_PER_LOCAL_TASK, _IMAGES_PER_REMOTE_TASK = 192, 384


@dataclass(frozen=True)
class Request:
    inputs: Sequence[urls.Location]
    output: str
    method: Method
    storage: Storage = field(default_factory=Storage)
    selection: Selection = field(default_factory=Selection)
    shard_size: int | None = None
    overwrite: bool = False
    retry_failed: bool = False

    def __post_init__(self) -> None:
        if not self.inputs:
            raise UsageError("Name at least one input.")
        if self.shard_size is not None and not 1 <= self.shard_size <= MAX_SHARD_SIZE:
            raise UsageError(f"The shard size must be from 1 to {MAX_SHARD_SIZE:,}.")


class Outcome(NamedTuple):
    output: Output
    state: State  # read back from storage at the end
    computed: int  # images searched this time
    problem: str  # why shards are still pending
    unsupported: dict[str, int]  # images that were left out, by format


def run(request: Request, execution: Execution) -> Outcome:
    with Workers(execution) as workers:
        output, state, unsupported = plan(request, workers)
        progress = commits.ProgressFile(output.storage, output.layout, state.commits)
        computed, problem = 0, ""
        if state.pending:
            if execution.kind in ("ray", "dask") and not execution.joins_cluster and not request.method.proposer:
                _compile_aloud(request.method)
            shared = output, request.method, state.manifest.generation, time.time()
            batches = _batches(output, state, workers.slots())
            options: dict[str, Any] = {"setup": _start_worker, "label": "Images", "size": _size}
            try:
                for _, done in workers.map(_process, batches, shared, **options):
                    progress.add(done)
                    computed += sum(commit.receipt.computed for commit in done.values())
            except IncompleteError as error:
                problem = str(error)
            state = _read_back(output, progress.commits, problem)
    if not state.cache_is_current:
        commits.ProgressFile(output.storage, output.layout, state.commits).save()
    return Outcome(output, state, computed, problem, unsupported)


def plan(request: Request, workers: Workers) -> tuple[Output, State, dict[str, int]]:
    """Claim the output and bring its manifest up to date. Also counts the images in unsupported formats."""
    url, storage, settings = request.output, request.storage, request.method.describe()
    output = claiming.inspect(url, storage, settings, request.overwrite)
    while True:
        # Before anything is erased or created, so that a mistyped input costs nothing.
        listing = list_inputs(request.inputs, storage, request.selection, url)
        if not output:
            if request.overwrite:
                claiming.erase(url, storage)
            output = claiming.claim(url, storage, settings)
        state = output.state()
        planner = Planner(output, state, workers)
        try:
            planner.plan(listing, request.selection, request.shard_size)
            if request.retry_failed:
                planner.retry_failed()
        except LostRaceError:
            continue
        except UsageError:
            _abandon_if_empty(output, state)
            raise
        break
    if all(shard.gone == shard.size for shard in state.manifest.shards.values()) and not state.damaged_archives:
        _abandon_if_empty(output, state)
        raise no_images(request.inputs, listing)
    _remove_leftovers(output, state)
    return output, state, dict(listing.unsupported)


def _abandon_if_empty(output: Output, state: State) -> None:
    if not state.manifest.shards:
        claiming.erase(output.url, output.storage)


def _remove_leftovers(output: Output, state: State) -> None:
    """Temporary files of dead runs (a live one just writes its file again), and shards that no manifest names."""
    shards, layout = state.manifest.shards, output.layout
    unplanned = (url for url in state.files if (number := layout.shard_of(url)) is not None and number not in shards)
    claiming.remove(output.storage, layout, [*filter(is_temporary, state.files), *unplanned])


def _batches(output: Output, state: State, slots: int) -> list[Batch]:
    """Several shards to a task, which hides the waits for storage at the start and end of each.

    Tiled images take so long that there is nothing to hide.
    """
    pending = [(shard, output.layout.images(shard.number) in state.files) for shard in state.pending]
    if output.settings["tile"]:
        return [[entry] for entry in pending]
    if all(map(urls.is_local, (output.url, *state.manifest.roots))):
        return _tapered(pending, slots)
    count = min(len(pending), slots * math.ceil(_size(pending) / _IMAGES_PER_REMOTE_TASK / slots) or 1)
    return [pending[len(pending) * part // count : len(pending) * (part + 1) // count] for part in range(count)]


def _tapered(pending: Batch, slots: int) -> list[Batch]:
    """Batches that shrink to single shards, so that the workers finish together."""
    batches: list[Batch] = []
    left, room = _size(pending), 0.0
    for entry in pending:
        if (size := _size([entry])) >= room:
            batches.append([])
            room = min(_IMAGES_PER_LOCAL_TASK + 1, left / (2 * slots))
        batches[-1].append(entry)
        left, room = left - size, room - size
    return batches


def _size(batch: Batch) -> int:
    return sum(shard.size - shard.gone for shard, _ in batch)


def _read_back(output: Output, known: dict[int, Commit], problem: str) -> State:
    """What the workers reported is not taken on trust."""
    storage = output.storage.impatient() if problem else output.storage
    try:
        present = Output.open_if_present(output.url, storage)
        state = commits.read_state(storage, output.layout, known)
    except StorageError:
        if problem:
            raise IncompleteError(f"{problem} Repeat the command to finish the run.") from None
        raise
    if not present or present.run_id != output.run_id:
        raise IncompleteError(problem or f"A newer run has taken over {output.url}.")
    return state


def _compile_aloud(method: Method) -> None:
    """Ray's and Dask's workers have no terminal on which to say why a first start is slow."""
    list(run_job(_build, [method], None, Execution("local", workers=1)))


def _build(_: None, method: Method) -> None:
    method.build()


# The worker's modules are imported in the worker alone: Arrow and Pillow would slow the driver's start.


def _start_worker(shared: tuple[Output, Method, int, float]) -> Any:
    from oop_dist.runs.worker import ShardWorker

    return ShardWorker(*shared)


def _process(worker: Any, batch: Batch) -> dict[int, Commit]:
    return worker.process(batch)
