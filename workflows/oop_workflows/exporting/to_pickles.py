"""Detectron2's and MMDetection's proposal files.

They are written as a stream, and name only built-in types and `numpy.ndarray`, so that NumPy 1 reads them.
"""

import pickle
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from oop_dist.storage import urls
from oop_workflows.exporting.entries import Entries, Entry, Options

_XYXY_ABS, _XYWHA_ABS = 0, 4  # Detectron2's BoxMode


class _Recipe:
    """A stand-in that unpickles as another object. Its arguments are the tuple that `__reduce__` returns."""

    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def write_detectron2(file: BinaryIO, entries: Entries, options: Options) -> None:
    boxes = (entry.proposals.to_detectron2() if options.oriented else entry.proposals.upright for entry in entries)
    content = {
        "ids": _list(entry.dataset_id for entry in entries.without_proposals()),
        "boxes": _list(map(_array, boxes)),
        "objectness_logits": _list(_array(_strictly_falling(entry.proposals.scores)) for entry in entries),
        "bbox_mode": _XYWHA_ABS if options.oriented else _XYXY_ABS,
    }
    if options.has_classes:
        content["class_names"] = _list(map(options.class_names, entries))
    _dump(content, file)


def write_mmdet(file: BinaryIO, entries: Entries, options: Options) -> None:
    def record(entry: Entry) -> tuple[str, dict[str, Any]]:
        arrays = {"bboxes": _array(entry.proposals.upright), "scores": _array(entry.proposals.scores)}
        classes = {"class_names": options.class_names(entry)} if options.has_classes else {}
        return mmdet_key(entry), {**arrays, **classes}

    _dump(_Recipe(dict, (), None, None, map(record, entries)), file)


def mmdet_key(entry: Entry) -> str:
    return f"{entry.folder}/{urls.name(entry.image_id)}"


def _strictly_falling(scores: np.ndarray) -> np.ndarray:
    """Break ties between sorted scores by float32's smallest step, as Detectron2 sorts again and would shuffle them."""
    bits = scores.view(np.int32).astype(np.int64)
    ranks = np.arange(len(scores))
    # Floats order as these integers do.
    steps = np.minimum.accumulate(np.where(bits < 0, -(bits & 0x7FFFFFFF), bits) + ranks) - ranks
    return np.where(steps < 0, -steps | 0x80000000, steps).astype(np.uint32).view(np.float32)


def _list(items: Iterator[Any]) -> _Recipe:
    return _Recipe(list, (), None, items)


def _array(values: np.ndarray) -> _Recipe:
    return _Recipe(np.ndarray, (values.shape, "<f4", bytearray(values.astype("<f4").tobytes())))


def _dump(content: Any, file: BinaryIO) -> None:
    pickler = pickle.Pickler(file, protocol=4)
    pickler.fast = True  # Its memo would keep every array alive.
    pickler.dump(content)
