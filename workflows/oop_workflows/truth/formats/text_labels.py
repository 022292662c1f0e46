"""Text with a file for each image and a line for each object: DOTA, YOLO, YOLO-OBB and YOLO's polygons."""

import re
from collections.abc import Iterator
from contextlib import suppress

from oop_dist.storage.urls import name as base_name
from oop_kernels.errors import OopError
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.label_files import LabelFiles, decode_text, number
from oop_workflows.truth.label_formats import Format
from oop_workflows.truth.outlines import Polygons
from oop_workflows.truth.plausibility import LEAST_FRACTION, MOST_FRACTION
from oop_workflows.truth.table import GroundTruth

_DOTA_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_DOTA_RESULTS = re.compile(r"Task1_(.+)\.txt", re.IGNORECASE)


def text_format(url: str, data: bytes) -> Format | None:
    """DOTA or YOLO, by the first object; None for a file with no objects."""
    text = decode_text(url, data)
    if _DOTA_HEADER.match(text.lstrip()):
        return Format.DOTA
    for line, words in _rows(text):
        values = _leading_numbers(words)
        if _is_result(url, words):
            return Format.DOTA
        if len(values) == len(words) >= 5 and all(LEAST_FRACTION <= value <= MOST_FRACTION for value in values[1:5]):
            return Format.YOLO
        if (len(values) == 8 and len(words) > 8) or len(values) == len(words) == 10:
            return Format.DOTA
        raise OopError(
            f"Line {line} of {url} is neither DOTA (8 coordinates, then a class name) nor YOLO (a class number, then "
            f"fractions of the image's size): {' '.join(words)[:60]!r}; name the format with --gt-format."
        )
    return None


def read_dota(files: LabelFiles, builder: TruthBuilder) -> GroundTruth:
    """Labels with a file for each image, or Task 1 results, with a file for each class."""
    named: dict[str, int] = {}
    for url, data in files.contents():
        rows, results = list(_rows(decode_text(url, data))), _DOTA_RESULTS.fullmatch(base_name(url))
        is_results = _is_result(url, rows[0][1]) if rows else bool(results)
        image = -1 if is_results else builder.add_image(files.name(url), url)
        for line, words in rows:
            values, rest = _leading_numbers(words[2:] if is_results else words[:8]), words[8:]
            if len(values) != 8:
                wanted = "an image, a score and 8 coordinates" if is_results else "8 coordinates and a class"
                raise OopError(f"Line {line} of {url} is not {wanted}: {' '.join(words)[:60]!r}.")
            if is_results:
                if words[0] not in named:
                    named[words[0]] = builder.add_image(words[0], url)
                image, rest = named[words[0]], [results[1]] if results else []
            name = " ".join(rest[:-1] if len(rest) > 1 and rest[-1].isdigit() else rest)
            builder.add_object(image, name or "object", outline=Polygons.of(values))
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
                builder.add_object(image, name, outline=Polygons.of(values[1:]))
            kinds.add({5: "YOLO", 9: "YOLO-OBB"}.get(len(values), "YOLO polygons"))
    return builder.build(" and ".join(sorted(kinds)) or "YOLO", folder=files.folder, relative=True)


def _is_result(url: str, words: list[str]) -> bool:
    """Whether a line is `image score x1 y1 … y4`. If the image's name is a number, only the file's name tells."""
    if len(words) != 10 or len(_leading_numbers(words[1:])) != 9:
        return False
    return not _leading_numbers(words[:1]) or bool(_DOTA_RESULTS.fullmatch(base_name(url)))


def _yolo_problem(words: list[str], values: list[float]) -> str | None:
    if len(values) < len(words):
        return f"{words[len(values)][:40]!r} is not a number"
    if len(values) < 5 or len(values) % 2 == 0:
        extra = "; the others may be pose keypoints, a track id, a score or an angle" if len(values) > 5 else ""
        return f"it has {len(values)} numbers, not a class and then a box or pairs of coordinates{extra}"
    if values[0] < 0 or not values[0].is_integer():
        return f"{words[0]} is not a class number"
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
