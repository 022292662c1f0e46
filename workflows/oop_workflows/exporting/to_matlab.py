"""The MATLAB proposal file of Fast R-CNN and of weakly supervised detectors such as WSDDN."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from oop_kernels.errors import UsageError
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.truth.names import stem_of

_DESCRIPTION = b"MATLAB 5.0 MAT-file, Oriented Object Proposals"
_DESCRIPTION_BYTES = 116
_MOST_PROPOSALS = 100_000_000  # The format holds 2 GB in a variable.


def write_proposals(file: BinaryIO, entries: Entries, options: Options) -> None:
    """Readers pair the cells with their images by position, so they are in the data set's order, or else by id."""
    from scipy.io import savemat

    images = []
    for entry in entries:
        images.append(entry)
        if entries.proposals + entries.labels > _MOST_PROPOSALS:
            raise UsageError(f"A MATLAB file holds at most {_MOST_PROPOSALS:,} proposals; keep fewer with --top-k.")
    images.sort(key=lambda entry: (entry.position, image_name(entry)))
    variables: dict[str, Any] = {
        "images": _cells(map(image_name, images)),
        "boxes": _cells(_inclusive(entry.proposals.upright) for entry in images),
        "boxScores": _cells(entry.proposals.scores[:, None] for entry in images),
    }
    if entries.classes == [entries.common_class]:
        variables["className"] = entries.common_class
    else:
        variables["classNames"] = _cells(options.classes)
        variables["boxClasses"] = _cells(entry.classes[:, None].astype(np.int32) + 1 for entry in images)
    if options.oriented is not False:
        variables["orientedBoxes"] = _cells(entry.proposals.boxes for entry in images)
    savemat(file, variables)
    file.seek(0)
    file.write(_DESCRIPTION.ljust(_DESCRIPTION_BYTES))


def image_name(entry: Entry) -> str:
    return entry.dataset_id if isinstance(entry.dataset_id, str) else stem_of(entry.image_id)


def _inclusive(upright: np.ndarray) -> np.ndarray:
    """`y1 x1 y2 x2`: the first and last pixel, counted from 1. Readers assert that the first is not past the last."""
    last = np.maximum(upright[:, [3, 2]], 1)
    return np.hstack([np.minimum(upright[:, [1, 0]] + 1, last), last])


def _cells(values: Iterable[Any]) -> np.ndarray:
    """A 1×N cell array."""
    return np.fromiter(values, object)[None]
