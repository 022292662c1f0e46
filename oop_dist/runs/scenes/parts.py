"""The finished parts of a scene's search, kept under the output until the scene's shard is done."""

import io
import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from oop_dist.decoding import Facts
from oop_dist.errors import ImageError, NotFoundError
from oop_dist.output import Output, writer
from oop_dist.runs.scenes.scene import Scene
from oop_dist.runs.search.searching import Found
from oop_kernels.proposals import Proposals

Arrays = dict[str, np.ndarray]

SURVEY, RESULT = "survey", "result"


class SceneParts:
    """Each part is one file of arrays, with a note in JSON. It is written whole or not at all, and never changed."""

    def __init__(self, output: Output, key: str) -> None:
        self._output, self._storage = output, output.storage
        self._folder = f"{output.layout.scenes}{key}"

    def names(self) -> set[str]:
        urls = (file.url for file in self._storage.walk(self._folder))
        return {url[len(self._folder) + 1 : -len(".npz")] for url in urls if url.endswith(".npz")}

    def save(self, name: str, note: Any, arrays: Arrays | None = None) -> None:
        np.savez(buffer := io.BytesIO(), note=np.array(json.dumps(note)), **arrays or {})  # type: ignore[arg-type]
        writer.add_part(self._output, self.url(name), buffer.getvalue())

    def load(self, name: str) -> tuple[Any, Arrays]:
        """Raises `NotFoundError` if there is no such part."""
        return _parse(self._storage.read(self.url(name)))

    def load_all(self, names: Iterable[str]) -> list[tuple[Any, Arrays]]:
        with ThreadPoolExecutor(8) as threads:
            files = list(threads.map(self._storage.read, map(self.url, names)))
        return [_parse(files.pop()) for _ in range(len(files))][::-1]

    def remove_all_but(self, name: str) -> None:
        writer.remove(self._output, map(self.url, self.names() - {name}))

    def save_failure(self, error: ImageError) -> None:
        self.save(RESULT, {"error": [error.cause, error.detail]})

    def url(self, name: str) -> str:
        return f"{self._folder}/{name}.npz"


def finished_scene(output: Output, scene: Scene) -> tuple[Found, float] | None:
    """A scene's result and the seconds that its parts took, or None if it is unfinished. Raises its `ImageError`."""
    try:
        note, arrays = SceneParts(output, scene.key).load(RESULT)
    except NotFoundError:
        return None
    if "error" in note:
        raise ImageError(*note["error"])
    width, height = note["size"]
    return Found(width, height, unpack(arrays)[0], Facts(*note["facts"]), note["views"]), note["seconds"]


def _parse(file: bytes) -> tuple[Any, Arrays]:
    arrays = dict(np.load(io.BytesIO(file)))
    return json.loads(arrays.pop("note").item()), arrays


def pack(proposals: Sequence[Proposals]) -> Arrays:
    joined = Proposals.concatenate(proposals)
    ends = np.cumsum([len(one) for one in proposals])
    arrays = {"boxes": joined.boxes, "upright": joined.upright, "scores": joined.scores, "ends": ends}
    if joined.classes is not None:
        names, arrays["classes"] = np.unique(joined.classes, return_inverse=True)
        arrays["class_names"] = names.astype(str)
    return arrays


def unpack(arrays: Arrays) -> list[Proposals]:
    classes = arrays["class_names"].astype(object)[arrays["classes"]] if "classes" in arrays else None
    joined = Proposals(arrays["boxes"], arrays["upright"], arrays["scores"], classes)
    ends = arrays["ends"].tolist()
    return [joined[start:end] for start, end in zip([0, *ends], ends, strict=False)]
