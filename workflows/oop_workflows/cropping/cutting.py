"""The tasks that remove a batch's outdated crops, and that cut, encode and commit the missing ones."""

import contextlib
import functools
import io
import json
import math
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from oop_dist.decoding import Picture, ScenePicture
from oop_dist.errors import ImageError, NotFoundError, OneFileError
from oop_dist.executors.isolation import Isolated
from oop_dist.executors.watchdog import exit_after, time_allowed
from oop_dist.output import tables
from oop_dist.processing import TIMEOUT, ImageProcessor
from oop_kernels import geometry
from oop_kernels.boxes.cropping import Cropper, Framing
from oop_kernels.errors import OopError
from oop_workflows.cropping.crop_batches import Batch, Boxes, Subject
from oop_workflows.cropping.crop_folder import PARTIAL, CropFolder, Index, Row
from oop_workflows.destinations import streamed

ENCODINGS = {"jpg": [cv2.IMWRITE_JPEG_QUALITY, 95], "png": [], "webp": [cv2.IMWRITE_WEBP_QUALITY, 90]}

_Crop = tuple[Row, bytes | None]  # None for a file that is already there


class Job(NamedTuple):
    folder: CropFolder
    framing: Framing
    extension: str
    tar: bool
    decoding: dict[str, Any]


class Unit(NamedTuple):
    batch: Batch
    indexes: list[str]  # the URLs of the batch's earlier indexes


@dataclass
class Cut:
    """The counts and failures of cutting one or more batches."""

    crops: int = 0
    kept: int = 0  # images whose earlier crops still stand
    unreadable: list[str] = field(default_factory=list)  # images that the run knows are gone, or that do not decode
    problems: dict[str, str] = field(default_factory=dict)  # why each other image could not be read


def trim_batch(job: Job, unit: Unit) -> None:
    """Remove the crops of images that have changed, or have left the batch."""
    folder, subjects, earlier = job.folder, unit.batch.subjects(), job.folder.read_index(unit.indexes)
    kept = earlier.only(
        {name for name, subject in subjects.items() if not subject or earlier.keys.get(name) in ("", subject.key)}
    )
    folder.commit(folder.index(unit.batch.number, PARTIAL), kept, unit.indexes)
    if not job.tar:
        folder.remove_crops(earlier.files - kept.files)


def cut_batch(job: Job, unit: Unit) -> Cut:
    """Cut the images of a trimmed batch that have no crops yet."""
    folder, batch, cut, index = job.folder, unit.batch, Cut(), Index({}, {})
    earlier, subjects, tar_name = folder.read_index(unit.indexes), batch.subjects(), folder.tar_name(batch.number)
    kept = _TarCrops(folder, tar_name) if job.tar else None
    earlier = earlier.only({name for name in earlier.keys if not kept or name not in earlier.rows or kept.holds(name)})
    wanted = {name: s for name, s in subjects.items() if s and earlier.keys.get(name) != s.key}
    processor = ImageProcessor(folder.storage, lambda: _Decoding(job.framing), scene_side=0, **job.decoding)
    pictures = processor([subject.item for subject in wanted.values()], [subject.boxes for subject in wanted.values()])
    is_whole = batch.is_whole

    def crops_of(image_id: str) -> Iterator[_Crop]:
        nonlocal is_whole
        picture = next(pictures) if (subject := wanted.get(image_id)) else None
        if subject and isinstance(picture, Picture):
            index.keys[image_id] = subject.key
            try:
                for crop in _encoded_crops(job, subject, picture):
                    cut.crops += 1
                    yield crop
            except ImageError:  # A scene's pixels are first read while it is cropped.
                cut.unreadable.append(image_id)
        elif image_id in earlier.keys:
            index.keys[image_id] = earlier.keys[image_id]
            cut.kept += subjects[image_id] is not None
            yield from kept.crops(image_id) if kept else ((row, None) for row in earlier.rows.get(image_id, ()))
        elif subject and isinstance(picture, ImageError):
            index.keys[image_id] = subject.key
            cut.unreadable.append(image_id)
        elif subject and isinstance(picture, OneFileError):
            is_whole = False
            if subject.item.gone:
                cut.unreadable.append(image_id)
            else:
                cut.problems[image_id] = str(picture)

    def indexed() -> Iterator[tuple[Row, bytes]]:
        crops = (crop for image_id in subjects for crop in crops_of(image_id))
        for position, (row, content) in enumerate(crops):
            if job.tar:
                # WebDataset splits a name at its first dot, so a key cannot hold the image's id.
                row |= {"file": tar_name, "key": f"{batch.number:06d}{position:07d}"}
            elif content is not None:
                row["file"] = folder.file_name(row["image_id"], row["number"], row["class"], job.extension)
            index.rows.setdefault(row["image_id"], []).append(row)
            if content is not None:
                yield row, content

    if job.tar:
        _write_tar(job, f"{folder.url}/{tar_name}", indexed())
    else:
        folder.write_crops((row["file"], content) for row, content in indexed())
    folder.commit(folder.index(batch.number, batch.digest if is_whole else PARTIAL), index, unit.indexes)
    if not job.tar:
        folder.remove_crops(earlier.files - index.files)
    return cut


class _Decoding:
    """The work for `ImageProcessor`, which just returns the decoded picture.

    Crops are cut outside it, one at a time, because all of an image's crops together may not fit in memory.
    """

    def __init__(self, framing: Framing) -> None:
        self._framing = framing

    def working_size(self, boxes: Callable[[tuple[int, int]], Boxes], width: int, height: int) -> tuple[int, int]:
        """Small crops of big photos need only a reduced decode."""
        detail = 1.0
        # An error here would be taken for a fault of the image. It is raised again when the boxes are cut.
        with contextlib.suppress(OopError):
            if self._framing.size is not None:
                detail = self._framing.detail(self._framing.frames(boxes((width, height)).boxes))
        return math.ceil(width * detail), math.ceil(height * detail)

    def __call__(self, boxes: object, picture: Picture) -> Picture:
        return picture


def _encoded_crops(job: Job, subject: Subject, picture: Picture) -> Iterator[_Crop]:
    image_id, (boxes, numbers, scores, classes) = subject.item.image_id, subject.boxes(picture.size)
    cropper: Callable[[np.ndarray], np.ndarray]
    if isinstance(picture, ScenePicture):
        cropper = Isolated(lambda: functools.partial(_crop_of_scene, picture, job.framing))
    else:
        cropper = Cropper(cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2BGR), job.framing, picture.size)
    for at, (frame, box) in enumerate(zip(job.framing.frames(boxes), boxes.tolist(), strict=True)):
        row = {"image_id": image_id, "class": classes[at], "number": numbers[at], "score": scores[at]}
        row |= zip((*tables.ORIENTED, "turn"), (*box, float(frame[4])), strict=True)
        is_encoded, content = cv2.imencode(f".{job.extension}", cropper(frame), ENCODINGS[job.extension])
        if not is_encoded:
            raise OopError(f"A crop of {image_id} is too large for {job.extension}; give a --size.")
        yield row, content.tobytes()


def _crop_of_scene(picture: Picture, framing: Framing, frame: np.ndarray) -> np.ndarray:
    """A crop in BGR, from a window that just holds it."""
    reduction = 2 ** int(math.log2(max(min(frame[2:4] / framing.crop_size(*frame[2:4].tolist())), 1)))
    corners = geometry.corners(frame)[0] / reduction
    start = np.clip((np.floor(corners.min(axis=0)) - 2) * reduction, 0, np.subtract(picture.size, 1)).astype(int)
    end = np.clip((np.ceil(corners.max(axis=0)) + 2) * reduction, start + 1, picture.size).astype(int)
    (x, y), (width, height) = start.tolist(), (end - start).tolist()
    with exit_after(time_allowed(TIMEOUT, width * height)):
        rgb = picture.window(x, y, width, height, (math.ceil(width / reduction), math.ceil(height / reduction)))
    return Cropper(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), framing, (width, height))(frame - (x, y, 0, 0, 0))


class _TarCrops:
    """The crops in a batch's earlier tar, if there is one."""

    def __init__(self, folder: CropFolder, name: str) -> None:
        self._entries: dict[str, list[tuple[Row, tarfile.TarInfo]]] = {}
        with contextlib.suppress(NotFoundError, tarfile.TarError, ValueError):
            self._file = folder.storage.open(f"{folder.url}/{name}")
            members = iter(tarfile.TarFile(fileobj=self._file))
            found = [(json.loads(self._read(about)), crop) for crop, about in zip(members, members, strict=True)]
            for row, crop in found:
                self._entries.setdefault(row["image_id"], []).append((row, crop))

    def holds(self, image_id: str) -> bool:
        return image_id in self._entries

    def crops(self, image_id: str) -> Iterator[_Crop]:
        return ((row, self._read(member)) for row, member in self._entries.get(image_id, ()))

    def _read(self, member: tarfile.TarInfo) -> bytes:
        self._file.seek(member.offset_data)
        return self._file.read(member.size)


def _write_tar(job: Job, url: str, crops: Iterable[tuple[Row, bytes]]) -> None:
    with streamed(job.folder.storage, url) as file, tarfile.TarFile(None, "w", file, tarfile.USTAR_FORMAT) as tar:
        for row, content in crops:
            for extension, data in (job.extension, content), ("json", json.dumps(row).encode()):
                member = tarfile.TarInfo(f"{row['key']}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
