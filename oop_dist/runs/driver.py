"""A run from start to finish: claim the output, plan, and have workers do whatever is pending."""

import operator
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from oop_dist.errors import IncompleteError, StorageError
from oop_dist.executors.jobs import Execution, Workers, run_job
from oop_dist.output import Output, commits, heartbeat, writer
from oop_dist.output.commits import IN_PARTS, Commit, State
from oop_dist.output.manifest import Generation, Manifest
from oop_dist.output.paths import Layout
from oop_dist.runs import claiming
from oop_dist.runs.method import Method
from oop_dist.runs.planning import Plan, Planner, Store
from oop_dist.runs.request import Request
from oop_dist.runs.scenes import sharing
from oop_dist.runs.scenes.scene import Scene
from oop_dist.runs.search import batching
from oop_dist.runs.search.batching import Work
from oop_dist.sources.listing import list_inputs
from oop_kernels.errors import OopError, UsageError

if TYPE_CHECKING:
    from oop_dist.runs.sampling import Sample

_MakePlan = Callable[[Output, State, Store], Plan]


class Outcome(NamedTuple):
    output: Output
    state: State  # read back from storage at the end
    computed: int  # images searched this time
    problem: str  # why the workers stopped early
    plan: Plan
    is_left_to_others: bool  # the command's own inputs are done, and live runs are working on all the rest
    sample: "Sample | None"


def run(request: Request, execution: Execution) -> Outcome:
    """Plan the run, search its pending shards and scenes, and return what storage then holds."""
    layout = Layout(request.output)
    with Workers(execution) as workers, heartbeat.Heartbeat(request.storage, layout, workers.count) as beating:
        sample = _draw_sample(request, workers)
        planned = plan(request, workers, beating.start, sample)
        output, state = planned.output, planned.state
        pending = batching.pending_work(output, state, planned.assignments)
        beating.work_on(work.shard.number for work in pending)
        if pending and execution.kind in ("ray", "dask") and not execution.joins_cluster:
            _compile_aloud(request.method)
        search = _Search(planned, request.method, workers)
        if pending:
            search.run(pending)
            state = _read_back(output, search.progress.commits, search.problem)
    is_left_to_others = False
    if not (state.complete or search.problem or planned.faults):
        # A run that ends while the state is being read is still among these, or all that it did is in the new state.
        others = heartbeat.live_drivers(output.storage, layout, state.files)
        state = _read_back(output, state.commits, "")
        others += heartbeat.live_drivers(output.storage, layout, state.files)
        is_left_to_others = _is_left_to(others, state, planned)
    sharing.remove_parts(output, state, search.scenes)
    writer.save_caches(output, state)
    return Outcome(output, state, search.computed, search.problem, planned, is_left_to_others, sample)


def plan(
    request: Request, workers: Workers, on_claim: Callable[[], object] = lambda: None, sample: "Sample | None" = None
) -> Plan:
    """Claim the output and bring its manifest up to date. If the command is refused, no stored result is lost.

    Args:
        on_claim: called, perhaps more than once, as soon as the output is known to hold a run.
        sample: planned in the place of the whole inputs.
    """
    url, storage = request.output, request.storage
    settings = request.method.describe() | ({"sample": sample.describe()} if sample else {})
    output = claiming.inspect(url, storage, settings, request.overwrite)
    is_replacing = request.overwrite and bool(storage.stat(Layout(url).record))
    if output or is_replacing:
        on_claim()
    while True:
        make_plan = (
            sample.plan if sample else _from_listing(request, workers, may_be_absent=request.prune and bool(output))
        )
        try:
            if is_replacing:
                is_replacing, output = False, claiming.new_output(url, storage, settings)
                planned = _plan_replacement(output, make_plan, request.method, workers)
            else:
                output = output or claiming.claim(url, storage, settings)
                on_claim()
                planned = _plan_addition(output, make_plan)
        except writer.LostRaceError:
            continue
        writer.remove_leftovers(output, planned.state)
        return planned


def _draw_sample(request: Request, workers: Workers) -> "Sample | None":
    if not request.sample:
        return None
    from oop_dist.runs.sampling import draw  # NumPy would slow the driver's start.

    return draw(request, workers, request.sample)


def _from_listing(request: Request, workers: Workers, *, may_be_absent: bool) -> _MakePlan:
    listing = list_inputs(
        request.inputs, request.storage, request.selection, request.output, may_be_absent=may_be_absent
    )
    return lambda output, state, store: Planner(request, listing, workers, output, state, store).plan()


def _plan_addition(output: Output, make_plan: _MakePlan) -> Plan:
    state = output.state()

    def store(changes: Generation) -> None:
        writer.add_generation(output, state.manifest.generation + 1, changes)

    try:
        return make_plan(output, state, store)
    except UsageError:
        if not output.state().manifest.shards:  # Read again, since another run may have started meanwhile.
            writer.abandon(output)
        raise


def _plan_replacement(output: Output, make_plan: _MakePlan, method: Method, workers: Workers) -> Plan:
    """Plan the new run beside the old one, which is erased only once a worker is ready to search an image."""
    state, generations = State(Manifest(), {}, {}), list[Generation]()
    planned = make_plan(output, state, generations.append)
    pending = batching.pending_work(output, state, planned.assignments)
    if not any(work.shard.present > len(work.assignment.passed_over) for work in pending):
        name, fault = next(iter((planned.faults or pending[0].assignment.passed_over).items()))
        raise OopError(f"No image can be read ({name}: {fault}), so the run at {output.url} was left as it is.")
    list(workers.map(_build, [method], None, label="Starting"))
    writer.replace(output, generations)
    return planned


class _Search:
    """Has workers search and publish shards.

    Attributes:
        scenes: those that were met, each with the number of its shard.
        problem: why the workers stopped early, if they did.
    """

    def __init__(self, planned: Plan, method: Method, workers: Workers) -> None:
        self._output, self._state, self._method, self._workers = planned.output, planned.state, method, workers
        self._started, self._waited_before = time.time(), workers.waited
        self.progress = writer.ProgressFile(planned.output, planned.state.commits)
        self.scenes: dict[Scene, int] = {}
        self.computed = 0
        self.problem = ""

    def run(self, pending: list[Work]) -> None:
        try:
            self._process(pending)
            self._finish_scenes(pending)
        except IncompleteError as error:
            self.problem = str(error)

    def _process(self, pending: list[Work]) -> None:
        workers = self._workers
        batches = batching.batches(self._output, self._state, pending, workers.slots())
        shared = self._output, self._method, self._state.manifest.generation, self._started
        results = workers.map(operator.call, batches, shared, setup=_start_worker, label="Images", size=batching.size)
        for _, (done, scenes) in results:
            waited = workers.waited - self._waited_before
            self.progress.add({n: Commit(one.record._replace(waited=waited), one.versions) for n, one in done.items()})
            self.scenes |= scenes
            self.computed += sum(commit.record.computed for commit in done.values())

    def _finish_scenes(self, pending: list[Work]) -> None:
        """A scene stays pending in its shard until all workers have searched it together."""
        records = {scene: self.progress.commits[number].record for scene, number in self.scenes.items()}
        waiting = [scene for scene, record in records.items() if IN_PARTS in (record.pending or ())]
        if not waiting:
            return
        self.progress.save()
        try:
            sharing.search_scenes(self._workers, self._output, self._method, waiting)
        except IncompleteError as error:  # The scenes that were finished are still published.
            self.problem = str(error)
        numbers = {self.scenes[scene] for scene in waiting}
        self._process([work._replace(has_files=True) for work in pending if work.shard.number in numbers])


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


def _is_left_to(others: list[heartbeat.Driver], state: State, planned: Plan) -> bool:
    for shard in state.pending:
        if not any(other.may_finish(shard.number) for other in others):
            return False
        if own := planned.assignments.get(shard.number):
            record = state.record(shard)
            if not record or not record.pending_ids <= own.others:
                return False
    return bool(others)


def _compile_aloud(method: Method) -> None:
    """Compile in a local worker first: Ray's and Dask's workers have no terminal to say why a first start is slow."""
    list(run_job(_build, [method], None, Execution("local", workers=1)))


def _build(_: None, method: Method) -> None:
    method.build()


def _start_worker(shared: tuple[Output, Method, int, float]) -> Any:
    from oop_dist.runs.search.worker import ShardWorker  # Arrow and Pillow would slow the driver's start.

    return ShardWorker(*shared)
