"""Label Studio's tasks, with the boxes as predictions, and the labelling configuration that shows them."""

import logging
from collections.abc import Iterator
from typing import BinaryIO
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from oop_dist.sources import file_kinds
from oop_dist.sources.items import Item
from oop_dist.storage import urls
from oop_workflows.exporting.entries import Entries, Entry, Options, precise_corners
from oop_workflows.exporting.lines import Part, as_json, lines, picker, write_json_list

_CONFIGURATION = """\
<View>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <RectangleLabels name="label" toName="image" canRotate="true">
{labels}  </RectangleLabels>
</View>
"""
# Label Studio serves local files by their path below its document root, which is / by default.
_LOCAL_FILES = "/data/local-files/?d="
_log = logging.getLogger("oop_workflows")


def write_configuration(file: BinaryIO, entries: Entries, options: Options) -> None:
    labels = "".join(f"    <Label value={quoteattr(name)}/>\n" for name in options.classes)
    file.write(_CONFIGURATION.format(labels=labels).encode())


def write_tasks(file: BinaryIO, entries: Entries, options: Options) -> None:
    """Kept labels are annotations, which mark their tasks as done; proposals are predictions."""
    moved, quoted = 0, picker(map(as_json, options.classes))

    def regions(entry: Entry) -> Iterator[bytes]:
        nonlocal moved
        for block in entry.blocks():
            values = _percentages(block.rectangles(bool(options.oriented)), entry.size)
            moved += int((values[:, :2] > 100).any(axis=1).sum())
            values[:, :2] = values[:, :2].clip(max=100)
            yield from lines(*_region_fields(block, values, quoted(block.classes)))

    file.write(b"[")
    for number, entry in enumerate(entries):
        data = as_json({"image": _address(entry, options), "image_id": entry.image_id})
        kind = '"annotations":[{' if entry.is_kept else '"predictions":[{"model_version":"oop",'
        file.write(f'{"," * bool(number)}\n{{"data":{data},{kind}"result":'.encode())
        write_json_list(file, regions(entry))
        file.write(b"}]}")
    file.write(b"\n]\n")
    if moved:
        _log.warning(
            f"{moved:,} of the boxes were moved, as Label Studio refuses any whose every corner is right of or below "
            "its image."
        )
    has_addresses = options.images_url or options.image_prefix is not None
    if not has_addresses and any(any(map(_cannot_be_shown, entries.output.items(shard))) for shard in entries.shards):
        _log.warning(
            "Label Studio cannot show TIFF, JPEG 2000 or HEIC files, images inside archives, or those whose URLs had a "
            "user part or query; export to a folder, which gets the images too."
        )


def _cannot_be_shown(item: Item) -> bool:
    is_heic = item.url.lower().endswith((".heic", ".heif", ".hif"))
    return bool(item.place) or urls.is_stripped(item.url) or file_kinds.is_raster(item.url) or is_heic


def _address(entry: Entry, options: Options) -> str:
    if options.image_prefix is not None:
        return options.image_prefix + quote(options.file_of(entry))
    assert entry.row
    url = f"{options.images_url}/{options.file_of(entry)}" if options.images_url else entry.row.source
    return _LOCAL_FILES + quote(url.lstrip("/")) if urls.is_local(url) else url


def _region_fields(entry: Entry, values: np.ndarray, classes: Part) -> list[Part]:
    width, height = entry.size
    start = '","type":"rectanglelabels","from_name":"label","to_name":"image","image_rotation":0'
    start += f',"original_width":{width},"original_height":{height},"score":'
    fields: list[Part] = [',\n{"id":"rank-', entry.ranks, start, entry.proposals.scores]
    fields += [',"value":{"rectanglelabels":[', classes, "]"]
    for name, column in zip(("x", "y", "width", "height", "rotation"), values.T, strict=True):
        fields += [f',"{name}":', column]
    return [*fields, "}}"]


def _percentages(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(N, 5) `x y width height rotation`: a corner and the sides in percent, and clockwise degrees about that corner.

    Label Studio refuses percentages above 100. A box can be described from any of its corners, so the first corner
    within that limit is used, or else the one nearest to it. Sides that are too long for the image are written as
    negative numbers, which Label Studio accepts.
    """
    corners, forms = precise_corners(boxes), []
    for corner in range(4):
        sides = boxes[:, [3, 2] if corner % 2 else [2, 3]]
        shares = 100 * np.hstack([corners[:, corner], sides]) / np.tile(size, 2)
        forms.append(np.column_stack([shares, np.degrees(boxes[:, 4]) + 90 * corner]))
    forms += [form * [1, 1, -1, -1, 1] + [0, 0, 0, 0, 180] for form in forms]
    candidates = np.stack(forms, axis=1).round(6)
    pixels_outside = ((candidates[:, :, :2] - 100).clip(0) * size).sum(axis=2)
    costs = np.where((candidates[:, :, 2:4] <= 100).all(axis=2), pixels_outside, np.inf)
    chosen = candidates[np.arange(len(boxes)), costs.argmin(axis=1)]
    return np.column_stack([chosen[:, :4], (chosen[:, 4] % 360).round(6)]) + 0
