"""Text with a file for each image and a line for each object: DOTA, YOLO, YOLO-OBB and YOLO's polygons."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.files import LabelFiles, decode_text, number
from oop_workflows.truth.formats import Format
from oop_workflows.truth.outlines import Polygons
from oop_workflows.truth.table import GroundTruth

_DOTA_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
# Corners of a tilted box run a little outside the image; pixel coordinates run far outside this.
_LEAST_FRACTION, _MOST_FRACTION = -1.0, 2.0


def text_format(url: str, data: bytes) -> Format | None:
    """DOTA or YOLO, by the first object; None for a file with no objects."""
    text = decode_text(url, data)
    if _DOTA_HEADER.match(text.lstrip()):
        return Format.DOTA
    for line, words in _rows(text):
        values = _leading_numbers(words)
        if len(values) == len(words) >= 5 and _are_fractions(values[1:]):
            return Format.YOLO
        if (len(values) == 8 and len(words) > 8) or len(values) == len(words) == 10:
            return Format.DOTA
        raise OopError(
            f"Line {line} of {url} is neither DOTA (8 coordinates, then a class name) nor YOLO (a class number, then "
            f"fractions of the image's size): {' '.join(words)[:60]!r}; name the format with --gt-format."
        )
    return None


def read_dota(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    for url, data in files.contents():
        image = builder.add_image(files.name(url), url)
        for line, words in _rows(decode_text(url, data)):
            values, rest = _leading_numbers(words[:8]), words[8:]
            if len(values) < 8 or (len(rest) == 1 and _are_fractions(values) and _leading_numbers(rest)):
                raise OopError(f"Line {line} of {url} is not 8 coordinates and a class: {' '.join(words)[:60]!r}.")
            name = " ".join(rest[:-1] if len(rest) > 1 and rest[-1].isdigit() else rest)
            builder.add_object(image, name or "object", outline=_polygon(values))
    return builder.build("DOTA", folder=files.folder)


def read_yolo(files: LabelFiles, builder: TruthBuilder, classes: dict[int, str]) -> GroundTruth:
    builder.keep_outlines = True  # Rectangles are fitted once the image's size is known.
    kinds = set()
    for url, data in files.contents():
        image = builder.add_image(files.name(url), url)
        for line, words in _rows(decode_text(url, data)):
            values = _leading_numbers(words)
            if problem := _yolo_problem(words, values):
                raise OopError(f"Line {line} of {url} is not a YOLO label: {problem}.")
            name = classes.get(int(values[0])) or str(int(values[0]))
            if len(values) == 5:
                _, cx, cy, w, h = values
                builder.add_object(image, name, upright=(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2))
            else:
                builder.add_object(image, name, outline=_polygon(values[1:]))
            kinds.add({5: "YOLO", 9: "YOLO-OBB"}.get(len(values), "YOLO polygons"))
    return builder.build(" and ".join(sorted(kinds)) or "YOLO", folder=files.folder, relative=True)


def _yolo_problem(words: list[str], values: list[float]) -> str | None:
    if len(values) < len(words):
        return f"{words[len(values)][:40]!r} is not a number"
    if len(values) == 6:
        return "its sixth number could be a score or an angle of unknown unit"
    if len(values) < 5 or len(values) % 2 == 0:
        return f"it has {len(values)} numbers, not a class and then a box or pairs of coordinates"
    if values[0] < 0 or not values[0].is_integer():
        return f"{words[0]} is not a class number"
    if not _are_fractions(values[1:]):
        return "its coordinates are not fractions of the image's size"
    return None


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for line, content in enumerate(text.splitlines(), start=1):
        words = content.replace(";", " ").replace(", ", " ").split()
        if len(words) == 1:
            words = words[0].split(",")
        if any(words) and not words[0].startswith("#") and not _DOTA_HEADER.match(content.lstrip()):
            yield line, words


def _leading_numbers(words: list[str]) -> list[float]:
    values: list[float] = []
    with suppress(ValueError):
        values.extend(map(number, words))
    return values


def _are_fractions(values: list[float]) -> bool:
    return min(values) >= _LEAST_FRACTION and max(values) <= _MOST_FRACTION


def _polygon(values: list[float]) -> Polygons:
    return Polygons((np.array(values, np.float32).reshape(-1, 2),))
