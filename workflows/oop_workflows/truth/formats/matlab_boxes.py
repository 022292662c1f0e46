"""MATLAB proposal files: the cell arrays `images` and `boxes`, with rows of `y1 x1 y2 x2` counted from 1."""

import io
import zlib

import numpy as np

from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.label_files import MALFORMED, LabelFiles, unreadable
from oop_workflows.truth.table import GroundTruth

_VARIABLES = ("images", "boxes", "orientedBoxes", "className", "classNames", "boxClasses")


def read_mat(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    from scipy.io import matlab  # Slow to import.

    for url, data in files.contents():
        try:
            _add_images(builder, url, matlab.loadmat(io.BytesIO(data), variable_names=_VARIABLES))
        except (*MALFORMED, OSError, NotImplementedError, zlib.error, matlab.MatReadError) as error:
            raise unreadable(url, "the MATLAB boxes", error) from None
    return builder.build("MATLAB boxes")


def _add_images(builder: TruthBuilder, url: str, cells: dict[str, np.ndarray]) -> None:
    """`oop export` adds the classes, and `orientedBoxes` in the columns `cx cy w h angle`."""
    kind = str(cells["className"].item()) if "className" in cells else "object"
    for position, (name, rows) in enumerate(zip(cells["images"].ravel(), cells["boxes"].ravel(), strict=True)):
        image, kinds = builder.add_image(str(name.item()).strip(), url), [kind] * len(rows)
        if "boxClasses" in cells:
            kinds = [cells["classNames"].flat[number - 1].item() for number in cells["boxClasses"].flat[position].flat]
        oriented = cells["orientedBoxes"].flat[position].tolist() if "orientedBoxes" in cells else [None] * len(rows)
        for (y1, x1, y2, x2), box, label in zip(rows.tolist(), oriented, kinds, strict=True):
            builder.add_object(image, label, upright=(x1 - 1, y1 - 1, x2, y2), box=box)
