"""A run from start to finish: claim the output, plan, and have workers do whatever is pending."""

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oop_dist.errors import IncompleteError, StorageError
from oop_dist.executors.jobs import Execution, Workers, run_job
from oop_dist.output import Output, commits, heartbeat
from oop_dist.output.commits import IN_PARTS, Commit, State
from oop_dist.output.manifest import Generation, Manifest
from oop_dist.output.paths import Layout
from oop_dist.runs import batching, claiming, scenes, upgrading
from oop_dist.runs.batching import Batch, Work
from oop_dist.runs.indexing import Rules
from oop_dist.runs.method import Method
from oop_dist.runs.planning import Changes, Part, Planner
from oop_dist.runs.scenes import Scene
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.listing import Listing, list_inputs, no_images
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import OopError, UsageError

MAX_SHARD_SIZE = 100_000


@dataclass(frozen=True)
class Request:
    """What one `oop run` command asks for."""

    inputs: Sequence[urls.Location]
    output: str
    method: Method
    storage: Storage = field(default_factory=Storage)
    selection: Selection = field(default_factory=Selection)
    shard_size: int | None = None
    overwrite: bool = False
    retry_failed: bool = False
    prune: bool = False

    def __post_init__(self) -> None:
        if not self.inputs:
            raise UsageError("Name at least one input.")
        if self.shard_size is not None and not 1 <= self.shard_size <= MAX_SHARD_SIZE:
            raise UsageError(f"The shard size must be from 1 to {MAX_SHARD_SIZE:,}.")


class Plan(NamedTuple):
    output: Output
    state: State
    parts: dict[int, Part]  # by the number of each shard that holds any of the command's images
    changes: Changes
    skipped: dict[str, int]  # files in the inputs that are no images, by ending


class Outcome(NamedTuple):
    output: Output
    state: State  # read back from storage at the end
    computed: int  # images searched this time
    problem: str  # why the workers stopped early
    plan: Plan


class _LostRaceError(Exception):
    """Another run added a generation first; plan again from there."""


def run(request: Request, execution: Execution) -> Outcome:
    """Plan the run, search its pending shards and scenes, and return what storage then holds."""
    with contextlib.ExitStack() as stack, Workers(execution) as workers:
        layout = Layout(request.output)
        start_heartbeat = functools.cache(lambda: stack.enter_context(heartbeat.beating(request.storage, layout)))
        planned = plan(request, workers, start_heartbeat)
        output, state, computed, problem = planned.output, planned.state, 0, ""
        met_scenes: dict[Scene, int] = {}
        if pending := batching.pending_work(output, state, planned.parts):
            if execution.kind in ("ray", "dask") and not execution.joins_cluster and not request.method.proposer:
                _compile_aloud(request.method)
            progress = commits.ProgressFile(output.storage, output.layout, state.commits)
            shared = output, request.method, state.manifest.generation, time.time()
            options: dict[str, Any] = {"setup": _start_worker, "label": "Images", "size": batching.size}

            def process(shards: list[Work]) -> None:
                nonlocal computed
                batches = batching.batches(output, state, shards, workers.slots())
                for _, (done, met) in workers.map(_process, batches, shared, **options):
                    progress.add(done)
                    met_scenes.update(met)
                    computed += sum(commit.record.computed for commit in done.values())

            try:
                upgrading.add_image_columns(output, state, workers)
                process(pending)
                # A scene stays pending in its shard until all workers have searched it together.
                if waiting := {
                    scene: n
                    for scene, n in met_scenes.items()
                    if IN_PARTS in (progress.commits[n].record.pending or ())
                }:
                    progress.save()
                    try:
                        scenes.search_scenes(workers, output, request.method, list(waiting))
                    except IncompleteError as error:  # The scenes that were finished are still published.
                        problem = str(error)
                    numbers = set(waiting.values())
                    process([work._replace(has_files=True) for work in pending if work.shard.number in numbers])
            except IncompleteError as error:
                problem = str(error)
            state = _read_back(output, progress.commits, problem)
    scenes.remove_parts(output, state, met_scenes)
    if not state.cache_is_current:
        commits.ProgressFile(output.storage, output.layout, state.commits).save()
    state.manifest.save_snapshot(output.storage, output.layout, output.run_id)
    return Outcome(output, state, computed, problem, planned)


def plan(request: Request, workers: Workers, on_claim: Callable[[], object] = lambda: None) -> Plan:
    """Claim the output and bring its manifest up to date. If the command is refused, no stored result is lost.

    Args:
        on_claim: called, perhaps more than once, as soon as the output is known to hold a run.
    """
    url, storage, settings = request.output, request.storage, request.method.describe()
    output = claiming.inspect(url, storage, settings, request.overwrite)
    is_replacing = request.overwrite and bool(storage.stat(Layout(url).record))
    if output or is_replacing:
        on_claim()
    while True:
        listing = list_inputs(
            request.inputs, storage, request.selection, url, may_be_absent=request.prune and bool(output)
        )
        try:
            if is_replacing:
                is_replacing, output = False, claiming.new_output(url, storage, settings)
                planned = _plan_replacement(request, output, listing, workers)
            else:
                output = output or claiming.claim(url, storage, settings)
                on_claim()
                planned = _plan_addition(request, output, listing, workers)
        except _LostRaceError:
            continue
        _remove_leftovers(output, planned.state)
        return planned


def _plan_addition(request: Request, output: Output, listing: Listing, workers: Workers) -> Plan:
    state, layout = output.state(), output.layout
    raise_format = functools.cache(lambda: upgrading.raise_format(output))

    def store(changes: Generation) -> None:
        raise_format()
        # Remove an emptied shard's files first: once the manifest drops it, nothing shows that they are still there.
        emptied = [shard.number for shard in changes.shards if not shard.size]
        output.storage.remove_all([name(n) for n in emptied for name in (layout.images, layout.proposals)], layout.url)
        _append(output, state.manifest.generation + 1, changes)

    try:
        return _plan(request, output, state, listing, workers, store)
    except UsageError:
        if not state.manifest.shards:
            claiming.abandon(output.url, output.storage)
        raise


def _plan_replacement(request: Request, output: Output, listing: Listing, workers: Workers) -> Plan:
    """Plan the new run beside the old one, which is erased only once a worker is ready to search an image."""
    state, generations = State(Manifest(), {}, {}), list[Generation]()
    planned = _plan(request, output, state, listing, workers, generations.append)
    readable = (
        batching.size([work]) - len(work.part.held) for work in batching.pending_work(output, state, planned.parts)
    )
    if not any(readable):
        faults = state.damaged_archives | state.unread_archives | listing.unreadable
        url, fault = next(iter(faults.items()))
        raise OopError(f"No image can be read ({url}: {fault}), so the run at {output.url} was left as it is.")
    list(workers.map(_build, [request.method], None, label="Starting"))
    claiming.replace(output, keep={output.layout.item_list(s.list_name) for s in state.manifest.shards.values()})
    for number, changes in enumerate(generations, 1):
        _append(output, number, changes)
    return planned


def _plan(
    request: Request,
    output: Output,
    state: State,
    listing: Listing,
    workers: Workers,
    store: Callable[[Generation], None],
) -> Plan:
    rules = Rules(output, request.selection, request.shard_size, len(listing.archives), request.prune)
    planner = Planner(rules, state, listing, workers, store)
    planner.plan()
    if request.retry_failed:
        planner.retry_failed()
    shards = (shard for number, shard in state.manifest.shards.items() if number in planner.parts)
    has_images = any(shard.present for shard in shards)
    has_faults = listing.archives.keys() & (state.damaged_archives | state.unread_archives)
    if not (has_images or has_faults or (request.prune and state.manifest.shards)):
        raise no_images(request.inputs, listing)
    return Plan(output, state, planner.parts, planner.changes, dict(listing.skipped))


def _append(output: Output, number: int, changes: Generation) -> None:
    if not output.storage.create(output.layout.manifest(number), changes.encode()):
        raise _LostRaceError


def _remove_leftovers(output: Output, state: State) -> None:
    """Remove the temporary files of dead runs (a live one writes its own again), and shards that no manifest names."""
    storage, shards, layout = output.storage, state.manifest.shards, output.layout
    unplanned = [url for url in state.files if (number := layout.shard_of(url)) is not None and number not in shards]
    dead = [url for url, is_alive in heartbeat.drivers(storage, layout, state.files).items() if not is_alive]
    is_indexed = state.manifest.archives and not state.unread_archives
    tar_parts = [file.url for file in storage.walk(layout.tar_parts)] if is_indexed else []
    storage.remove_all([*filter(is_temporary, state.files), *unplanned, *dead, *tar_parts], layout.url)


def _read_back(output: Output, known: dict[int, Commit], problem: str) -> State:
    """Read the run's state from storage, to verify what the workers reported."""
    storage = output.storage.impatient() if problem else output.storage
    try:
        present = Output.open_if_present(output.url, storage)
        state = commits.read_state(storage, output.layout, output.run_id, known)
    except StorageError:
        if problem:
            raise IncompleteError(f"{problem} Repeat the command to finish the run.") from None
        raise
    if not present or present.run_id != output.run_id:
        raise IncompleteError(problem or f"A newer run has taken over {output.url}.")
    return state


def _compile_aloud(method: Method) -> None:
    """Compile in a local worker first: Ray's and Dask's workers have no terminal to say why a first start is slow."""
    list(run_job(_build, [method], None, Execution("local", workers=1)))


def _build(_: None, method: Method) -> None:
    method.build()


# The worker's modules are imported in the worker alone: Arrow and Pillow would slow the driver's start.


def _start_worker(shared: tuple[Output, Method, int, float]) -> Any:
    from oop_dist.runs.worker import ShardWorker

    return ShardWorker(*shared)


def _process(worker: Any, batch: Batch) -> tuple[dict[int, Commit], dict[Scene, int]]:
    return worker.process(batch)
