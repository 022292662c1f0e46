"""Grouping a run's pending shards into tasks."""

import math
from typing import NamedTuple

from oop_dist.output import Output, Shard, State
from oop_dist.runs.plan.files import Assignment
from oop_dist.storage import urls

_IMAGES_PER_LOCAL_TASK, IMAGES_PER_REMOTE_TASK = 192, 384


class Work(NamedTuple):
    """A pending shard, whether it already has files in the output, and which of its images the command names."""

    shard: Shard
    has_files: bool
    assignment: Assignment


Batch = list[Work]


def pending_work(output: Output, state: State, assignments: dict[int, Assignment]) -> list[Work]:
    """The command's pending shards, without those that have neither an image to read nor a file to bring up to date."""
    works = (
        Work(shard, output.layout.images(shard.number) in state.files, assignments[shard.number])
        for shard in state.pending
        if shard.number in assignments
    )
    return [work for work in works if work.has_files or size([work]) > 0]


def batches(output: Output, state: State, pending: list[Work], slots: int) -> list[Batch]:
    """Group shards into tasks, so that storage waits overlap the search. Tiled shards are slow enough to go singly."""
    if output.settings["tile"]:
        return [[entry] for entry in pending]
    if all(map(urls.is_local, (output.url, *state.manifest.roots))):
        return _tapered(pending, slots)
    count = min(len(pending), slots * math.ceil(size(pending) / IMAGES_PER_REMOTE_TASK / slots) or 1)
    return [pending[len(pending) * part // count : len(pending) * (part + 1) // count] for part in range(count)]


def _tapered(pending: Batch, slots: int) -> list[Batch]:
    """Batches that shrink to single shards, so that the workers finish together."""
    tapered: list[Batch] = []
    left, room = size(pending), 0.0
    for entry in pending:
        if (count := size([entry])) >= room:
            tapered.append([])
            room = min(_IMAGES_PER_LOCAL_TASK + 1, left / (2 * slots))
        tapered[-1].append(entry)
        left, room = left - count, room - count
    return tapered


def size(batch: Batch) -> int:
    """How many of the batch's images the command names, without those that are gone or excluded."""
    return sum(shard.present - len(assignment.others) for shard, _, assignment in batch)
