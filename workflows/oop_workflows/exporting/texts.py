"""COCO results, DOTA Task 1, YOLO-OBB and CSV."""

import codecs
import json
import re
from typing import BinaryIO

import numpy as np

from oop_dist.output.tables import ORIENTED, UPRIGHT
from oop_kernels import geometry
from oop_workflows.destinations import safe_path
from oop_workflows.exporting.entries import Entries, Entry
from oop_workflows.exporting.lines import lines
from oop_workflows.truth.names import NOT_TEXT, stem_of, without_extension

COCO_START = rb'\[\n(\{"image_id":|\])'
DOTA_START = rb"\S+( [-+\d.e]+){9}\n"
CSV_START = rb"(\xef\xbb\xbf)?image_id,(dataset_id,)?proposal_rank,score,"


def write_coco(file: BinaryIO, entries: Entries, oriented: bool) -> None:
    """COCO has no tilted box, so an oriented one is its polygon, with its hull as `bbox`."""
    file.write(b"[")
    is_first = True
    for entry in entries:
        found = entry.proposals
        x1, y1, x2, y2 = (geometry.hull(found.boxes) if oriented else found.upright).T
        start = f',\n{{"image_id":{json.dumps(entry.dataset_id)},"category_id":{json.dumps(entries.category)},"bbox":['
        polygon = ['],"segmentation":[[', *_joined(",", _corners(entry, oriented).T), "]"] if oriented else []
        text = lines(start, *_joined(",", [x1, y1, x2 - x1, y2 - y1]), *polygon, '],"score":', found.scores, "}")
        file.write(text[is_first:])
        is_first = is_first and not text
    file.write(b"\n]\n")


def write_dota(file: BinaryIO, entries: Entries, oriented: bool) -> None:
    for entry in entries:
        file.write(lines(*_joined(" ", [dota_name(entry), entry.proposals.scores, *_corners(entry, oriented).T]), "\n"))


def dota_name(entry: Entry) -> str:
    return stem_of(entry.image_id)


def yolo_labels(entry: Entry, oriented: bool) -> bytes:
    """Corners past the image's edge are moved onto it, since YOLO discards an image that has any."""
    fractions = _corners(entry, oriented) / np.array(entry.size * 4, np.float32).clip(1)
    return lines("0 ", *_joined(" ", (fractions.clip(0, 1) + 0).round(6).T), "\n")


def yolo_path(entry: Entry) -> str:
    return f"{safe_path(without_extension(entry.image_id))}.txt"


def write_csv(file: BinaryIO, entries: Entries, oriented: bool | None) -> None:
    """An image with no proposals has one row, of its id alone."""
    # Excel needs the mark to read UTF-8; other readers are spared it unless a name needs it.
    if not all(_names(entry).isascii() for entry in entries.without_proposals()):
        file.write(codecs.BOM_UTF8)
    columns = [*(ORIENTED if oriented is not False else ()), *(() if oriented else UPRIGHT)]
    ids = ["image_id", "dataset_id"] if entries.has_ids else ["image_id"]
    file.write(",".join([*ids, "proposal_rank", "score", *columns]).encode() + b"\n")
    for entry in entries:
        found = entry.proposals
        values = dict(zip(ORIENTED + UPRIGHT, [*found.boxes.T, *found.upright.T], strict=True))
        fields = [_names(entry), np.arange(len(found)), found.scores, *(values[column] for column in columns)]
        file.write(lines(*_joined(",", fields), "\n") or f"{fields[0]}{',' * (len(fields) - 1)}\n".encode())


def _names(entry: Entry) -> str:
    return ",".join(_cell(name) for name in (entry.image_id, entry.dataset_id) if name is not None)


def _cell(name: int | str) -> str:
    if not isinstance(name, str):
        return str(name)
    text = f"'{name}" if re.match(NOT_TEXT, name, re.IGNORECASE) else name
    return '"' + text.replace('"', '""') + '"'


def _corners(entry: Entry, oriented: bool) -> np.ndarray:
    """(N, 8), clockwise on screen."""
    found = entry.proposals
    corners = found.corners().round(3) if oriented else found.upright[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    return corners.reshape(-1, 8)


def _joined(separator: str, fields: list | np.ndarray) -> list[str | np.ndarray]:
    return [part for field in fields for part in (separator, field)][1:]
