"""The task that cuts, encodes and commits one batch."""

import io
import json
import math
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.errors import ImageError
from oop_dist.output import tables
from oop_dist.sources.loading import load_images
from oop_kernels.cropping import Cropper, Framing
from oop_kernels.errors import OopError
from oop_workflows.cropping.crop_batches import Batch
from oop_workflows.cropping.crop_folder import CropFolder
from oop_workflows.destinations import streamed, write_files

ENCODINGS = {"jpg": [cv2.IMWRITE_JPEG_QUALITY, 95], "png": [], "webp": [cv2.IMWRITE_WEBP_QUALITY, 90]}

Row = dict[str, Any]


class Job(NamedTuple):
    folder: CropFolder
    framing: Framing
    extension: str
    tar: bool
    ignore_exif: bool


class Cut(NamedTuple):
    crops: int
    unreadable: list[str]


def cut_batch(job: Job, batch: Batch) -> Cut:
    folder, rows, unreadable = job.folder, list[Row](), list[str]()

    def indexed() -> Iterator[tuple[Row, bytes]]:
        for row, content in _encoded_crops(job, batch, unreadable):
            if job.tar:
                # WebDataset splits a name at its first dot, so a key cannot hold the image's id.
                row |= {"file": folder.tar_name(batch.number), "key": f"{batch.number:06d}{len(rows):07d}"}
            else:
                row["file"] = folder.file_name(row["image_id"], row["number"], row["class"], job.extension)
            rows.append(row)
            yield row, content

    if job.tar:
        _write_tar(job, f"{folder.url}/{folder.tar_name(batch.number)}", indexed())
    else:
        files = ((f"{folder.url}/{row['file']}", content) for row, content in indexed())
        write_files(folder.storage, files, durable=True)  # The index will vouch for them.
    folder.storage.write(folder.index(batch.number, batch.digest), _encode_index(rows))
    return Cut(len(rows), unreadable)


def _encoded_crops(job: Job, batch: Batch, unreadable: list[str]) -> Iterator[tuple[Row, bytes]]:
    items = batch.items()
    unreadable += [item.image_id for item in items if item.gone]
    items = [item for item in items if not item.gone]
    position = 0

    def needed_size(width: int, height: int) -> tuple[int, int]:
        """Small crops of big photos need only a reduced decode."""
        if job.framing.size is None:
            return width, height
        try:
            detail = job.framing.detail(job.framing.frames(batch.boxes(items[position], (width, height)).boxes))
        except OopError:  # Raised again below, where it is not taken for a fault of the image.
            detail = 1
        return math.ceil(width * detail), math.ceil(height * detail)

    for item, picture in load_images(job.folder.storage, items, needed_size, ignore_exif=job.ignore_exif):
        position += 1
        if isinstance(picture, ImageError):
            unreadable.append(item.image_id)
            continue
        boxes, scores, classes = batch.boxes(item, picture.size)
        cropper = Cropper(cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2BGR), job.framing, picture.size)
        for number, (frame, box) in enumerate(zip(job.framing.frames(boxes), boxes.tolist(), strict=True)):
            row = {"image_id": item.image_id, "class": classes[number], "number": number, "score": scores[number]}
            row |= zip((*tables.ORIENTED, "turn"), (*box, float(frame[4])), strict=True)
            is_encoded, content = cv2.imencode(f".{job.extension}", cropper(frame), ENCODINGS[job.extension])
            if not is_encoded:
                raise OopError(f"A crop of {item.image_id} is too large for {job.extension}; give a --size.")
            yield row, content.tobytes()


def _write_tar(job: Job, url: str, crops: Iterable[tuple[Row, bytes]]) -> None:
    with streamed(job.folder.storage, url) as file, tarfile.TarFile(None, "w", file, tarfile.USTAR_FORMAT) as tar:
        for row, content in crops:
            for extension, data in (job.extension, content), ("json", json.dumps(row).encode()):
                member = tarfile.TarInfo(f"{row['key']}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


def _encode_index(rows: list[Row]) -> bytes:
    """A label has no score, which is stored as NaN."""
    columns = {
        name: tables.string_array([row.get(name) for row in rows]) for name in ("file", "key", "image_id", "class")
    }
    for name in ("number", "score", *tables.ORIENTED, "turn"):
        columns[name] = tables.number_array(np.array([row[name] for row in rows], "i4" if name == "number" else "f4"))
    pq.write_table(
        pa.Table.from_arrays(list(columns.values()), list(columns)), content := io.BytesIO(), compression="zstd"
    )
    return content.getvalue()
