"""The tasks that remove a batch's outdated crops, and that cut, encode and commit the new ones."""

import contextlib
import functools
import io
import itertools
import json
import math
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np

from oop_dist.decoding import Picture, ScenePicture
from oop_dist.errors import ImageError, NotFoundError, OneFileError
from oop_dist.executors.isolation import Isolated
from oop_dist.executors.watchdog import exit_after, time_allowed
from oop_dist.output import tables
from oop_dist.processing import TIMEOUT, ImageProcessor
from oop_dist.storage import urls
from oop_dist.storage.disk import flush
from oop_kernels import geometry
from oop_kernels.boxes.cropping import Cropper, Framing
from oop_kernels.errors import OopError
from oop_workflows.cropping.crop_batches import Batch, Boxes, Subject
from oop_workflows.cropping.crop_folder import UNFINISHED, CropFolder, Index, Row, files_of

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
    unreadable: list[str] = field(default_factory=list)  # images that the run knows are gone, or that do not decode
    problems: dict[str, str] = field(default_factory=dict)  # why each other image could not be read


def trim_batch(job: Job, unit: Unit) -> None:
    """Mark a batch as unfinished, and remove the crops of images that have left it."""
    folder, number, subjects = job.folder, unit.batch.number, unit.batch.subjects()
    earlier = folder.read_index(unit.indexes)
    staying = {image_id: rows for image_id, rows in earlier.items() if image_id in subjects}
    if not job.tar:
        folder.destination(number).remove(files_of(earlier) - files_of(staying))
    folder.commit(folder.index(number, UNFINISHED), staying, unit.indexes)


def cut_batch(job: Job, unit: Unit) -> Cut:
    """Cut all of a batch. An image that cannot be read keeps its earlier crops."""
    folder, batch, cut = job.folder, unit.batch, Cut()
    subjects, tar_name = batch.subjects(), folder.tar_name(batch.number)
    earlier, index = folder.read_index(unit.indexes), Index()
    earlier_tar = functools.cache(lambda: _TarCrops(folder, tar_name))
    wanted = [subject for subject in subjects.values() if subject]
    processor = ImageProcessor(folder.storage, lambda: _Decoding(job.framing), scene_side=0, **job.decoding)
    pictures = processor([subject.item for subject in wanted], [subject.boxes for subject in wanted])
    is_whole = batch.is_whole

    def earlier_crops(image_id: str) -> list[_Crop]:
        if job.tar and image_id in earlier:
            return list(earlier_tar().crops(image_id))
        return [(row, None) for row in earlier.get(image_id, ()) if row["file"] in (folder.present or ())]

    def crops_of(image_id: str, subject: Subject | None) -> Iterator[_Crop]:
        nonlocal is_whole
        picture = next(pictures) if subject else None
        if subject and isinstance(picture, Picture):
            try:
                for crop in _encoded_crops(job, subject, picture):
                    cut.crops += 1
                    yield crop
            except ImageError:  # A scene's pixels are first read while it is cropped.
                cut.unreadable.append(image_id)
            return
        yield from (kept := earlier_crops(image_id))
        if subject and isinstance(picture, OneFileError) and not subject.item.gone:
            cut.problems[image_id] = str(picture)
            is_whole = False
        elif subject and not kept:
            cut.unreadable.append(image_id)
            is_whole &= isinstance(picture, ImageError)  # A file that is gone may come back.

    def indexed() -> Iterator[tuple[Row, bytes]]:
        positions = itertools.count()
        for image_id, subject in subjects.items():
            index[image_id] = []
            for row, content in crops_of(image_id, subject):
                index[image_id].append(row)
                if content is None:
                    continue
                if job.tar:
                    # WebDataset splits a name at its first dot, so a key cannot hold the image's id.
                    row |= {"file": tar_name, "key": f"{batch.number:06d}{next(positions):07d}"}
                else:
                    row["file"] = folder.file_name(row, job.extension)
                yield row, content

    destination = folder.destination(batch.number)
    if job.tar:
        destination.write([(tar_name, functools.partial(_write_tar, job.extension, indexed()))])
    else:
        destination.write((row["file"], content) for row, content in indexed())
        destination.remove((files_of(earlier) | destination.recorded.keys()) - files_of(index))
        if urls.is_local(folder.url):
            flush(folder.url)  # An index may list only what survives power loss.
    folder.commit(folder.index(batch.number, batch.digest if is_whole else UNFINISHED), index, unit.indexes)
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

    def crops(self, image_id: str) -> Iterator[_Crop]:
        return ((row, self._read(member)) for row, member in self._entries.get(image_id, ()))

    def _read(self, member: tarfile.TarInfo) -> bytes:
        self._file.seek(member.offset_data)
        return self._file.read(member.size)


def _write_tar(encoding: str, crops: Iterable[tuple[Row, bytes]], file: BinaryIO) -> None:
    with tarfile.TarFile(None, "w", file, tarfile.USTAR_FORMAT) as tar:
        for row, content in crops:
            for extension, data in (encoding, content), ("json", json.dumps(row).encode()):
                member = tarfile.TarInfo(f"{row['key']}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
