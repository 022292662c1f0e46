"""Choosing a format, and refusing what its consumer would fail on later."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

from oop_dist.errors import IncompleteError
from oop_dist.output import Output
from oop_dist.output.totals import unfinished
from oop_dist.storage import Storage, urls
from oop_kernels.errors import OopError, UsageError
from oop_workflows.destinations import require_folder, streamed, target_url, write_files
from oop_workflows.exporting import pickles, texts
from oop_workflows.exporting.entries import Entries, Entry, read_dataset
from oop_workflows.selection import Best


@dataclass(frozen=True)
class _Format:
    write: Callable[[BinaryIO, Entries, Any], None] | None  # None for a file an image
    key: Callable[[Entry], str] | None  # what the consumer knows an image by
    oriented: bool | None  # by default; None for both kinds
    start: bytes  # a pattern for how its files begin, which tells an earlier export from labels named by mistake
    needs_ids: bool = False


def _dataset_id(entry: Entry) -> str:
    return str(entry.dataset_id)


_FORMATS = {
    "detectron2": _Format(pickles.write_detectron2, _dataset_id, False, pickles.START, needs_ids=True),
    "mmdet": _Format(pickles.write_mmdet, pickles.mmdet_key, False, pickles.START),
    "coco": _Format(texts.write_coco, _dataset_id, False, texts.COCO_START, needs_ids=True),
    "dota": _Format(texts.write_dota, texts.dota_name, True, texts.DOTA_START),
    "yolo-obb": _Format(None, texts.yolo_path, True, b""),
    "csv": _Format(texts.write_csv, None, None, texts.CSV_START),
}


@dataclass(frozen=True)
class Exported:
    url: str
    images: int
    proposals: int

    def __str__(self) -> str:
        return f"Wrote {self.proposals:,} proposals of {self.images:,} images to {self.url}"


def export(
    output: urls.Location,
    target: urls.Location,
    format: str,
    *,
    gt: urls.Location | None = None,
    ids: str | None = None,
    top_k: int | None = None,
    min_score: float | None = None,
    nms: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    boxes: str | None = None,
    gt_format: str | None = None,
    image_list: urls.Location | None = None,
    angle: str | None = None,
    partial: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Exported:
    """Write a run's proposals for another program, a shard at a time.

    Args:
        output: the output of `run`.
        target: a file; for `dota` and `yolo-obb`, a folder.
        format: `detectron2`, `mmdet`, `coco`, `dota`, `yolo-obb` or `csv`.
        gt: the data set, whose images and ids the export then has: a COCO JSON, annotated or not, or other labels.
        ids: `stem` or `path`, to take ids from the images' names.
        boxes: `upright` or `oriented`; by default, what the format's consumer works with.
        partial: export the finished part of an unfinished run.
        overwrite: replace a file that is not an earlier export; for `yolo-obb`, write into a folder that holds files.
    """
    best, storage = Best(top_k, min_score, nms, min_size, max_size), Storage(storage_options)
    if not (chosen := _FORMATS.get(format)):
        raise UsageError(f"There is no format {format!r}; choose from {', '.join(_FORMATS)}.")
    if boxes not in (None, "upright", "oriented"):
        raise UsageError(f"boxes must be upright or oriented, not {boxes!r}.")
    if ids not in (None, "stem", "path") or (ids and gt):
        raise UsageError("ids must be stem or path, and takes the place of --gt.")
    if chosen.needs_ids and not (gt or ids):
        raise UsageError(
            f"The {format} format needs the data set's image ids: give its COCO JSON with --gt, "
            "or --ids stem if the ids are the file names without their extensions."
        )
    opened = Output.open(output, storage)
    url, state = target_url(target, opened), opened.state()
    if gt and urls.absolute(gt) == url:
        raise UsageError(f"{url} is the data set's own; write the export elsewhere.")
    if lack := unfinished(opened, state):
        if not partial:
            raise IncompleteError(f"{lack} Repeat `oop run`, or export the finished images with --partial.")
        logging.getLogger("oop_workflows").warning(lack)
    reading = {"format": gt_format, "image_list": image_list, "angle": angle, "storage_options": storage_options}
    dataset = read_dataset(urls.absolute(gt), opened, **reading) if gt else None
    entries = Entries(opened, state.finished, best, dataset, ids)
    if chosen.key:
        _require_usable_keys(entries, chosen.key, format)
    oriented = chosen.oriented if boxes is None else boxes == "oriented"
    is_dota_folder = format == "dota" and not url.endswith(".txt")
    if is_dota_folder or chosen.write is None:
        require_folder(storage, url)
    if chosen.write is None:
        _write_yolo(storage, url, entries, bool(oriented), overwrite)
    else:
        file_url = f"{url}/Task1_object.txt" if is_dota_folder else url
        if not overwrite:
            _require_replaceable(storage, file_url, format)
        with streamed(storage, file_url) as file:
            chosen.write(file, entries, oriented)
        if is_dota_folder:
            # Task 1 has no line for an image without boxes; the DOTA kit takes such a list beside it.
            with streamed(storage, f"{url}/images.lst") as file:
                file.writelines(f"{texts.dota_name(entry)}\n".encode() for entry in entries.without_proposals())
    return Exported(url, entries.images, entries.proposals)


def _require_usable_keys(entries: Entries, key_of: Callable[[Entry], str], format: str) -> None:
    seen: dict[str, str] = {}
    for entry in entries.without_proposals():
        key = key_of(entry)
        if key in seen:
            raise OopError(f"The {format} format would call both {seen[key]} and {entry.image_id} {key!r}.")
        if format == "dota" and key.split() != [key]:
            raise OopError(f"The dota format separates fields by spaces, so it cannot name {entry.image_id!r}.")
        seen[key] = entry.image_id


def _require_replaceable(storage: Storage, url: str, format: str) -> None:
    existing = storage.stat(url)
    if existing and existing.size and not re.match(_FORMATS[format].start, storage.read(url, 0, 4096), re.DOTALL):
        raise UsageError(f"{url} is not an earlier {format} export; choose another name, or use --overwrite.")


def _write_yolo(storage: Storage, url: str, entries: Entries, oriented: bool, overwrite: bool) -> None:
    if not overwrite and next(storage.walk(url), None):
        raise UsageError(f"{url} already holds files, which may be labels; choose another folder, or use --overwrite.")
    write_files(storage, ((f"{url}/{texts.yolo_path(entry)}", texts.yolo_labels(entry, oriented)) for entry in entries))
