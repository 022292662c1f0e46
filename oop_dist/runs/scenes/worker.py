"""A worker's share in the search of a scene: a raster so large that all workers search it together.

The steps are a survey that fixes the stretch, a reduced copy if the file has no overviews, the views of each zoom
level, and the merge. Each is cut into parts that do not depend on the number of workers. `_advance` finds the missing
parts from the saved ones alone, so a run that was killed goes on where it stopped.
"""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oop_dist.decoding import RasterFile, open_image
from oop_dist.decoding.rasters import Raster
from oop_dist.decoding.windows import PREVIEW_LEVEL, Place, Rendering, Windows
from oop_dist.errors import ImageError, NotFoundError, OneFileError
from oop_dist.executors import budget
from oop_dist.executors.isolation import Isolated
from oop_dist.executors.watchdog import exit_after, time_allowed
from oop_dist.output import Output
from oop_dist.output.rounding import rounded
from oop_dist.runs.method import Method
from oop_dist.runs.scenes.parts import RESULT, SURVEY, SceneParts, pack, unpack
from oop_dist.runs.scenes.scene import Scene, ScenePart
from oop_kernels.errors import UsageError
from oop_kernels.imaging.stretch import Stretch
from oop_kernels.proposals import Proposals
from oop_kernels.proposer import ViewResult
from oop_kernels.zoom.views import ViewPlan

_MOST_VIEWS, _LEAST_PARTS = 36, 12  # views in a part; parts in a zoom level that has enough views


class SceneWorker:
    """Runs the parts of scenes. A part that crashes, hangs or meets damaged data fails only its own scene."""

    def __init__(self, output: Output, method: Method) -> None:
        self._output = output
        self._do = Isolated(functools.partial(_Steps, output, method))

    def __call__(self, part: ScenePart) -> list[ScenePart]:
        """Run a part, and return the parts to run next."""
        saved = SceneParts(self._output, part.scene.key)
        if self._output.storage.stat(saved.url(RESULT)):
            return []
        try:
            return self._do(part)
        except UsageError as error:
            fault = ImageError("unsupported", str(error))
        except ImageError as error:
            fault = error
        saved.save_failure(fault)
        return []


class _Steps:
    def __init__(self, output: Output, method: Method) -> None:
        self._output, self._method, self._proposer = output, method, method.build()

    def __call__(self, part: ScenePart) -> list[ScenePart]:
        saved = SceneParts(self._output, part.scene.key)
        try:
            if not part.name:
                return self._advance(part.scene, saved)
            (self._search if part.views else self._reduce)(part, saved)
        except NotFoundError:
            # Unless the scene itself is gone, another run has finished it and removed its parts.
            if not self._output.storage.stat(part.scene.url):
                raise
        return []

    def _advance(self, scene: Scene, saved: SceneParts) -> list[ScenePart]:
        """The missing parts of the first unfinished step. When there are none, saves the result."""
        if SURVEY not in (names := saved.names()):
            self._survey(scene, saved)
        survey, _ = saved.load(SURVEY)
        size = tuple(survey["size"])
        previews = [ScenePart(scene, _preview_name(place), place=tuple(place)) for place in survey["preview"]]
        if missing := [part for part in previews if part.name not in names]:
            return missing

        # Planning needs no boxes, and they are most of the bytes.
        results: list[ViewResult] = []
        positions: dict[str, list[int]] = {}
        while plans := self._proposer.plan(size, results):
            groups = {f"views-{len(results) + group[0]}": group for group in _group(plans, survey["is_striped"])}
            if missing := [
                ScenePart(scene, name, tuple(plans[i] for i in groups[name])) for name in groups if name not in names
            ]:
                return missing
            level = [ViewResult(plan, Proposals.empty()) for plan in plans]
            for name, (_, counts) in zip(groups, saved.load_all(groups), strict=True):
                positions[name] = [len(results) + index for index in groups[name]]
                for number, index in enumerate(groups[name]):
                    level[index] = level[index]._replace(counts=counts.get(str(number)))
            results += level

        seconds = survey["seconds"]
        for name, (spent, boxes) in zip(positions, saved.load_all(f"{name}-boxes" for name in positions), strict=True):
            seconds += spent
            for position, proposals in zip(positions[name], unpack(boxes), strict=True):
                results[position] = results[position]._replace(proposals=proposals)
        with exit_after(time_allowed(self._method.timeout, views=len(results))):
            merged = rounded(self._proposer.merge(results), *size)
        note = {"size": size, "facts": survey["facts"], "views": len(results), "seconds": seconds}
        saved.save(RESULT, note, pack([merged]))
        saved.remove_all_but(RESULT)
        return []

    def _survey(self, scene: Scene, saved: SceneParts) -> None:
        began = time.perf_counter()
        with self._open(scene) as raster, exit_after(time_allowed(self._method.timeout, math.prod(raster.size))):
            rendering = raster.survey()
            note = {"size": raster.size, "is_striped": raster.is_striped, "facts": raster.facts}
            note |= {"rendering": rendering, "preview": Windows(raster, rendering).preview_places()}
        saved.save(SURVEY, note | {"seconds": time.perf_counter() - began})

    def _reduce(self, part: ScenePart, saved: SceneParts) -> None:
        """Compute and save one block of the scene's reduced copy."""
        rendering = _rendering(saved.load(SURVEY)[0])
        with self._open(part.scene) as raster, exit_after(time_allowed(self._method.timeout, 2**26)):
            pixels = Windows(raster, rendering).block(PREVIEW_LEVEL, part.place)
        # A block of one colour is stored as a single pixel.
        is_flat = (pixels == pixels[0, 0]).all()
        saved.save(part.name, pixels.shape, {"pixels": pixels[:1, :1] if is_flat else pixels})

    def _search(self, part: ScenePart, saved: SceneParts) -> None:
        def preview(place: Place) -> np.ndarray:
            shape, arrays = saved.load(_preview_name(place))
            return np.ascontiguousarray(np.broadcast_to(arrays["pixels"], shape))

        began, (survey, _), results = time.perf_counter(), saved.load(SURVEY), []
        with self._open(part.scene) as raster:
            windows = Windows(raster, _rendering(survey), preview if survey["preview"] else None)
            for plan in part.views:
                x1, y1, x2, y2 = plan.region
                with exit_after(time_allowed(self._method.timeout, (x2 - x1) * (y2 - y1))):
                    results.append(self._proposer.search(windows, plan))
        saved.save(f"{part.name}-boxes", time.perf_counter() - began, pack([result.proposals for result in results]))
        # Written last, because it marks the part as finished.
        counts = {str(number): one.counts for number, one in enumerate(results) if one.counts is not None}
        saved.save(part.name, None, counts)

    @contextlib.contextmanager
    def _open(self, scene: Scene) -> Iterator[Raster]:
        file, method = RasterFile(self._output.storage, scene.url, scene.size, sidecars=scene.sidecars), self._method
        with exit_after(method.timeout):
            raster = open_image(file, ignore_exif=method.ignore_exif, bands=method.bands)
        with contextlib.closing(raster):
            if not isinstance(raster, Raster):
                raise OneFileError(f"{scene.url} changed during the run.")
            with budget.PIXELS.reserve(raster.memory + self._proposer.cost(raster.size).memory):
                yield raster


def _rendering(survey: dict[str, Any]) -> Rendering:
    stretch, opaque = survey["rendering"]
    return Rendering(Stretch(*stretch), opaque)


def _preview_name(place: Sequence[int]) -> str:
    return f"preview-{place[0]}-{place[1]}"


def _group(plans: Sequence[ViewPlan], is_striped: bool) -> list[list[int]]:
    """Group views into parts, by index. Views that read the same blocks go together: squares, or rows for strips."""
    side = max(1, math.isqrt(min(_MOST_VIEWS, len(plans) // _LEAST_PARTS)))
    columns, rows = (np.unique([plan.region[axis] for plan in plans], return_inverse=True)[1] for axis in (0, 1))
    groups = collections.defaultdict(list)
    for index, (plan, row, column) in enumerate(zip(plans, rows, columns, strict=True)):
        groups[plan.level, *((row, 0) if is_striped else (row // side, column // side))].append(index)
    return list(groups.values())
