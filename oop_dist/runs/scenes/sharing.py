"""The driver's side of searching scenes: it only hands out parts."""

import collections
import operator
from collections.abc import Sequence
from typing import Any

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State, writer
from oop_dist.runs.method import Method
from oop_dist.runs.scenes.scene import Scene, ScenePart


def search_scenes(workers: Workers, output: Output, method: Method, scenes: Sequence[Scene]) -> None:
    """Leave each scene's result, or its fault, among its parts. Raises `IncompleteError` as `Workers.map` does."""
    unfinished: collections.Counter[Scene] = collections.Counter()

    def follow(part: ScenePart, following: list[ScenePart]) -> list[ScenePart]:
        """Queue a step's parts; when the last of them is finished, queue the task that finds the next step's."""
        if not part.name:
            unfinished[part.scene] = len(following)
            return following
        unfinished[part.scene] -= 1
        return [] if unfinished[part.scene] else [ScenePart(part.scene)]

    first = [ScenePart(scene) for scene in scenes]
    options: dict[str, Any] = {"setup": _start_worker, "follow": follow, "label": "Views of scenes", "size": _size}
    collections.deque(workers.map(operator.call, first, (output, method), **options), maxlen=0)


def remove_parts(output: Output, state: State, shard_numbers: dict[Scene, int]) -> None:
    """Remove the parts of scenes that are now in their shards; and all parts, once nothing is pending."""
    pending = {shard.number for shard in state.pending}
    folders = tuple(f"{output.layout.scenes}{scene.key}/" for scene, n in shard_numbers.items() if n not in pending)
    done = [url for url in state.files if url.startswith(folders if pending else output.layout.scenes)]
    writer.remove(output, filter(output.layout.is_ours, done))


def _size(part: ScenePart) -> int:
    return len(part.views) or bool(part.name)


def _start_worker(shared: tuple[Output, Method]) -> Any:
    from oop_dist.runs.scenes.worker import SceneWorker

    return SceneWorker(*shared)
