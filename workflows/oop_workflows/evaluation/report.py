"""One HTML file that needs nothing else: tables, plots, and the worst misses on their images."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import jinja2
import numpy as np

from oop_dist.decoding import Picture
from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_workflows.evaluation.eval_result import Evaluation
from oop_workflows.evaluation.labelled_run import LabelledRun
from oop_workflows.evaluation.other_methods import LabelledTable
from oop_workflows.evaluation.plots import colour, precision_plots, recall_plots
from oop_workflows.evaluation.tally import Miss

_SIDE = 400
# A picture shows this many times the object's size, so that a small object in a large image can be seen.
_CONTEXT, _LEAST_CONTEXT = 4, 160


class _Drawing(NamedTuple):
    miss: Miss
    window: tuple[int, int, int, int]  # x y width height
    jpeg: bytes | None
    truth: np.ndarray  # (4, 2)
    proposal: np.ndarray | None


def render_report(evaluation: Evaluation, sources: Sequence[LabelledRun | LabelledTable]) -> str:
    runs = [source for source in sources if isinstance(source, LabelledRun)]
    drawings = [
        _drawings(result.tally.misses, source, runs) for result, source in zip(evaluation.runs, sources, strict=True)
    ]
    most = max(result.tally.most_proposals for result in evaluation.runs)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["points"] = lambda corners: " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    return environment.get_template("report.html.jinja").render(
        evaluation=evaluation,
        plots=recall_plots([result.stats for result in evaluation.runs], most),
        precision_plots=precision_plots([result.precision for result in evaluation.runs]),
        drawings=drawings,
        colour=colour,
    )


def _drawings(misses: list[Miss], source: LabelledRun | LabelledTable, runs: list[LabelledRun]) -> list[_Drawing]:
    """Draw each miss, in order. Each image is read once, and only one is held at a time."""
    drawn: dict[int, _Drawing] = {}
    for image_id in dict.fromkeys(miss.image_id for miss in misses):
        picture = _picture(source, image_id, runs)
        drawn |= {place: _draw(miss, picture) for place, miss in enumerate(misses) if miss.image_id == image_id}
    return [drawn[place] for place in sorted(drawn)]


def _picture(source: LabelledRun | LabelledTable, image_id: str, runs: list[LabelledRun]) -> Picture | None:
    """An image's pixels, from the first run that can read them. A table of boxes has none of its own."""
    [label] = source.labels[source.image_ids == image_id]
    for run in runs:
        try:
            if picture := run.picture(label):
                return picture
        except OopError:  # The photos have moved since the run; the boxes are still worth drawing.
            continue
    return None


def _draw(miss: Miss, picture: Picture | None) -> _Drawing:
    truth = _corners(miss.truth)
    centre, extent = truth.mean(axis=0), np.ptp(truth, axis=0).max()
    size = np.array(picture.size if picture else centre + _CONTEXT * extent + _LEAST_CONTEXT, int)
    sides = np.minimum(int(max(_CONTEXT * extent, _LEAST_CONTEXT)), size)
    x, y = np.clip(centre - sides / 2, 0, size - sides).astype(int).tolist()
    (width, height), jpeg = sides.tolist(), None
    if picture:
        shrink = min(_SIDE / max(width, height), 1)
        shown = picture.window(x, y, width, height, (max(round(width * shrink), 1), max(round(height * shrink), 1)))
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(shown, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
    return _Drawing(miss, (x, y, width, height), jpeg, truth, _corners(miss.proposal) if miss.proposal else None)


def _corners(box: list[float]) -> np.ndarray:
    return geometry.corners(geometry.from_upright(box) if len(box) == 4 else box)[0]
