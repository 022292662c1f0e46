"""Another method's boxes, from CSV or Parquet in our columns, with rows in any order.

One pass sorts the rows into temporary files by image, so that memory does not grow with the table.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_kernels.proposals import Proposals
from oop_workflows.evaluation.candidates import Candidates, choose
from oop_workflows.evaluation.measuring import Batch, runs_of
from oop_workflows.labelled.coverage import Counted, Coverage
from oop_workflows.selection import Best
from oop_workflows.truth import AngleConvention, Geometry, GroundTruth, pair
from oop_workflows.truth.box_table import BoxRows, read_box_rows
from oop_workflows.truth.columns import Layout
from oop_workflows.truth.label_files import suffix
from oop_workflows.truth.table import COLUMNS

_IMAGES_A_FILE = 256


class LabelledTable:
    """A table of boxes whose images are paired with their labels.

    `sizes` holds the real width and height of each labelled image, or 0 where unknown.
    """

    def __init__(
        self,
        storage: Storage,
        url: str,
        truth: GroundTruth,
        sizes: np.ndarray,
        form: Geometry,
        scratch: Path,
    ) -> None:
        self._url, self._scratch, self._form, self._has_scores = url, scratch, form, True
        self._numbers: dict[str, int] = {}
        self._classes: dict[str, int] = {}
        self._remarks: dict[str, None] = {}
        for part in _parts(storage, url):
            for rows in read_box_rows(storage, part, AngleConvention.RADIANS_CW, partial(_needed, part, form)):
                self._spill(part, rows)
        image_ids = np.array(list(self._numbers), object)
        pairing = pair(truth, image_ids.tolist())
        unlabelled = Counted.of([name for name in image_ids[pairing.unlabelled] if name])
        self.coverage = Coverage.of(truth, pairing, Counted(), unlabelled, url)
        if not self._has_scores:
            self._remarks["Precision is not measured, as it needs a score for every box."] = None
        self.remarks = tuple(self._remarks)
        self.image_ids, self.labels, self._images = image_ids[pairing.images], pairing.labels, pairing.images
        if truth.relative and not sizes[pairing.labels].any():
            raise UsageError(
                f"The labels are fractions of image sizes that {url} does not hold; evaluate it together with a run "
                "of the same images."
            )
        self.truth = truth.select(pairing.labels).sized(sizes[pairing.labels])

    @property
    def settings(self) -> dict[str, Any]:
        """What `Best.for_run` needs to know of a run's settings."""
        return {"detector": {"classes": sorted(filter(None, self._classes))}}

    def batches(self, form: Geometry, best: Best) -> list[Batch]:
        if best.min_score is not None and not self._has_scores:
            raise UsageError(f"--min-score needs a score for every box, which {self._url} does not have.")
        classes = np.array(list(self._classes), object) if any(self._classes) else None
        batches = []
        for rows in runs_of(self._images // _IMAGES_A_FILE):
            images = self._images[rows]
            load = partial(_load, self._file(images), form, best, images, self._has_scores, classes)
            batches.append(Batch(self.image_ids[rows].tolist(), self.truth.select(rows), load))
        return batches

    def _file(self, images: np.ndarray) -> Path:
        return self._scratch / str(images[0] // _IMAGES_A_FILE)

    def _spill(self, url: str, rows: BoxRows) -> None:
        """Append the rows to the temporary files of their images."""
        if rows.boxes is not None and (np.abs(rows.boxes[:, 4]) > np.pi + 0.01).any():
            raise OopError(f"{url} has angles past π; proposals' angles must be radians, clockwise on screen.")
        records = np.empty(len(rows.names), _record(self._form))
        records["image"] = _numbered(rows.names, self._numbers)
        records["class"] = _numbered(pa.array([""]) if rows.classes is None else rows.classes, self._classes)
        records["box"] = self._boxes(rows)
        if "rank" in rows.extras or "score" in rows.extras:
            records["order"] = rows.extras["rank"] if "rank" in rows.extras else -rows.extras["score"]
        else:
            records["order"] = 0
            self._remarks["There is no proposal_rank or score column, so boxes rank in the order of their rows."] = None
        records["score"] = rows.extras.get("score", np.nan)
        records = records[~np.isnan(records["box"][:, 0])]
        self._has_scores &= bool(np.isfinite(records["score"]).all())
        if np.isnan(records["order"]).any():
            raise OopError(f"Some boxes in {url} have no rank or score.")
        records = records[np.argsort(records["image"] // _IMAGES_A_FILE, kind="stable")]
        for run in runs_of(records["image"] // _IMAGES_A_FILE):
            part = records[run[0] : run[-1] + 1]
            with open(self._file(part["image"]), "ab") as file:
                part.tofile(file)

    def _boxes(self, rows: BoxRows) -> np.ndarray:
        oriented = self._form == Geometry.ORIENTED
        wanted, other = (rows.boxes, rows.upright) if oriented else (rows.upright, rows.boxes)
        if wanted is not None:
            return wanted
        assert other is not None
        if oriented:
            return geometry.from_upright(other)
        self._remarks["There are no x1 y1 x2 y2 columns, so each oriented box is measured by its upright hull."] = None
        return geometry.hull(other)


def _numbered(names: pa.Array, numbers: dict[str, int]) -> np.ndarray:
    """Each name's entry in `numbers`, to which new names are added."""
    encoded = names.dictionary_encode()
    distinct = [numbers.setdefault(name, len(numbers)) for name in encoded.dictionary.to_pylist()]
    return np.array(distinct, np.int32)[encoded.indices.to_numpy()]


def _needed(url: str, form: Geometry, layout: Layout) -> Layout:
    """Narrow a layout to the columns that are needed: the box, the class, the rank and the score."""
    wanted = "rotated" if form == Geometry.ORIENTED else "xyxy"
    shapes = {wanted: layout.shapes[wanted]} if wanted in layout.shapes else layout.shapes
    if "rotated" in shapes and (angle := shapes["rotated"][4]).strip().lower() != "angle":
        raise OopError(f"{url} has the column {angle!r}; proposals need one called angle, in radians clockwise.")
    extras = {role: column for role, column in layout.extras.items() if role in ("rank", "score")}
    return replace(layout, shapes=shapes, extras=extras)


def _parts(storage: Storage, url: str) -> list[str]:
    if storage.stat(url):
        return [url]
    files = (file.url for file in storage.walk(url) if suffix(file.url) == "parquet")
    parts = sorted(file for file in files if "/_" not in file[len(url) :] and "/." not in file[len(url) :])
    if not parts:
        raise UsageError(f"{url} is neither the output of `oop run` nor a CSV or Parquet table of boxes.")
    return parts


def _record(form: Geometry) -> np.dtype:
    box = ("box", np.float32, len(COLUMNS[form]))
    return np.dtype([("image", np.int32), ("class", np.int32), ("order", np.float64), ("score", np.float32), box])


def _load(
    path: Path, form: Geometry, best: Best, images: np.ndarray, has_scores: bool, names: np.ndarray | None
) -> Candidates:
    records = np.fromfile(path, _record(form)) if path.exists() else np.empty(0, _record(form))
    order = np.lexsort((records["order"], records["image"]))
    owners = records["image"][order]
    spans = np.column_stack([np.searchsorted(owners, images, side) for side in ("left", "right")])
    boxes, scores = records["box"][order], records["score"][order]
    classes = None if names is None else names[records["class"][order]]
    found = Candidates(boxes, scores, spans, classes)
    if best.limits():
        is_oriented = form == Geometry.ORIENTED
        shapes = (geometry.le90(boxes), geometry.hull(boxes)) if is_oriented else (geometry.from_upright(boxes), boxes)
        found = choose(best, Proposals(*shapes, scores, classes), spans, form)
    return found if has_scores else found._replace(scores=None)
