"""Ground truth from a CSV or Parquet table with a row for each object."""

import numpy as np
import pyarrow as pa

from oop_kernels.errors import OopError
from oop_workflows.truth.box_table import BoxRows, read_box_rows
from oop_workflows.truth.builder import assemble, complete
from oop_workflows.truth.label_files import LabelFiles
from oop_workflows.truth.label_formats import AngleConvention, Geometry
from oop_workflows.truth.table import GroundTruth


def read_table(files: LabelFiles, angle: AngleConvention | None) -> GroundTruth:
    """Read the table's rows. A row with an image and no box labels that image as empty."""
    url = files.urls[0] if len(files.urls) == 1 else files.folder
    batches = [rows for part in files.urls for rows in read_box_rows(files.storage, part, angle)]
    if not batches:
        raise OopError(f"{url} has a header but no rows.")
    names, owners = _encode([rows.names for rows in batches])
    classes, kinds = _encode([rows.classes or pa.repeat("", len(rows.names)) for rows in batches])
    boxes = np.concatenate([_or_empty(rows, rows.boxes, 5) for rows in batches])
    upright = np.concatenate([_or_empty(rows, rows.upright, 4) for rows in batches])
    width, height, crowd = (
        np.nan_to_num(np.concatenate([rows.extras.get(role, np.zeros(len(rows.names))) for rows in batches]))
        for role in ("width", "height", "crowd")
    )
    has_box, has_upright = ~np.isnan(boxes[:, 0]), ~np.isnan(upright[:, 0])
    is_object = (has_box | has_upright) & (crowd == 0)
    classes[classes == ""] = "object"
    areas, outlines = np.full(len(owners), np.nan), np.full(len(owners), None)
    objects = complete(boxes, upright, has_box, has_upright, classes[kinds], areas, outlines)[is_object]

    sizes = np.zeros((len(names), 2))
    stated = np.column_stack([width, height])
    # Beside corners, `width` and `height` are the image's in some tables and the box's own in others.
    box_sides = objects.upright[:, 2:] - objects.upright[:, :2]
    if not (len(objects) and np.allclose(stated[is_object], box_sides, atol=1.01)):
        sizes[owners] = stated
    own = Geometry.ORIENTED if has_box.any() else Geometry.UPRIGHT
    angles = f", angles in {angle or AngleConvention.RADIANS_CW}" if any(rows.has_angles for rows in batches) else ""
    texts = [names, np.full(len(names), "", object), np.full(len(names), url, object)]
    description, crowds = f"a table of boxes{angles}", int(crowd.sum())
    truth = assemble(description, own, texts, sizes, owners[is_object], objects, boxes[is_object, 4], ignored=crowds)
    return truth.select(np.flatnonzero(names != ""))


def _encode(columns: list[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct texts in order of appearance, and each row's position among them."""
    encoded = pa.concat_arrays([column.cast(pa.large_string()) for column in columns]).dictionary_encode()
    return encoded.dictionary.to_numpy(zero_copy_only=False), encoded.indices.to_numpy().astype(np.int64)


def _or_empty(rows: BoxRows, values: np.ndarray | None, columns: int) -> np.ndarray:
    return np.full((len(rows.names), columns), np.nan) if values is None else values
