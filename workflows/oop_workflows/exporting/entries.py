"""The images of an export, with their chosen boxes and the data set's own ids."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from oop_dist.output import Output, Shard, tables
from oop_dist.storage import urls
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_kernels.proposals import Proposals
from oop_workflows.labelled.georeference import geo_images_of_runs
from oop_workflows.selection import Best
from oop_workflows.truth import GroundTruth, pair_some, read_truth
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.formats.coco import add_images, parse_coco
from oop_workflows.truth.names import normalise, stem_of

_BLOCK_ROWS = 2**15
_log = logging.getLogger("oop_workflows")


@dataclass(frozen=True)
class Entry:
    """One image of an export.

    Attributes:
        dataset_id: Its id in the data set, or from its name, if either was asked for.
        folder: The name of the folder that holds it.
        row: What the run recorded; None for an image of the data set that the run lacks.
        position: Its place in the data set's order, or 0 without a data set.
        ranks: The rank that each of the chosen `proposals` has in the run.
    """

    image_id: str
    dataset_id: int | str | None
    folder: str
    row: tables.ImageRow | None = None
    position: int = 0
    proposals: Proposals = field(default_factory=Proposals.empty)
    ranks: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def size(self) -> tuple[int, int]:
        """Width and height; 0 if the image failed or is not in the run."""
        return (self.row.width, self.row.height) if self.row else (0, 0)

    def blocks(self) -> Iterator["Entry"]:
        """The same image with a part of its boxes at a time, so that a scene's millions need little more memory."""
        for start in range(0, len(self.ranks), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            yield replace(self, proposals=self.proposals[rows], ranks=self.ranks[rows])

    def rectangles(self, oriented: bool) -> np.ndarray:
        """(N, 5) float64 `cx cy w h angle`, as a person would draw them: turned by at most 45° from upright."""
        if not oriented:
            first, second = np.split(self.proposals.upright.astype(np.float64), 2, axis=1)
            return np.column_stack([(first + second) / 2, second - first, np.zeros(len(first))])
        cx, cy, w, h, angle = self.proposals.boxes.T.astype(np.float64)
        turns = np.rint(angle / (np.pi / 2))
        return np.column_stack([cx, cy, np.where(turns, h, w), np.where(turns, w, h), angle - turns * np.pi / 2])

    def corners(self, oriented: bool) -> np.ndarray:
        """(N, 4, 2) float64, clockwise on screen."""
        if oriented:
            return precise_corners(self.proposals.boxes)
        return self.proposals.upright[:, [[0, 1], [2, 1], [2, 3], [0, 3]]].astype(np.float64)


def precise_corners(boxes: np.ndarray) -> np.ndarray:
    """`geometry.corners` in float64: far into a scene, float32 is coarse for a small box."""
    return boxes[:, None, :2].astype(np.float64) + geometry.corners(boxes * [0, 0, 1, 1, 1])


class Options(NamedTuple):
    """What a writer needs to know besides the entries.

    Attributes:
        oriented: Whether to write the oriented or the upright boxes; None for both.
        images_url: The folder to which the images were exported, if they were.
        image_files: The path of each image below that folder, by image id.
        image_prefix: What precedes an image's path in its address for Label Studio, if the user chose it.
    """

    oriented: bool | None
    class_name: str
    images_url: str | None
    image_files: dict[str, str]
    image_prefix: str | None

    def file_of(self, entry: Entry) -> str:
        """The image's path below the exported images, or else below the run's input."""
        return self.image_files.get(entry.image_id, entry.image_id)


class Dataset(NamedTuple):
    """The data set of `--gt`: the images and ids that the program reading the export expects."""

    images: GroundTruth
    ids: list[int | str]
    category: int | str  # a category id that the data set has, since COCO's evaluator ignores any other


def read_dataset(url: str, output: Output, **options: Any) -> Dataset:
    """Read a data set's images and ids from a COCO JSON, annotated or not. With other labels, the ids are the stems."""
    if not url.lower().endswith(".json") or options["format"] not in (None, "coco"):
        truth = read_truth(url, **options, geo_images=geo_images_of_runs([output]))
        return Dataset(truth, list(map(stem_of, truth.names)), 1)
    if options["image_list"]:
        raise UsageError("A COCO JSON lists its own images, so --image-list does not apply.")
    document, builder = parse_coco(url, output.storage.read(url)), TruthBuilder()
    add_images(url, document, builder)
    kinds = document.get("categories")
    categories = [kind.get("id") for kind in kinds if isinstance(kind, Mapping)] if isinstance(kinds, list) else []
    category = 1 if 1 in categories else next((found for found in categories if found is not None), 1)
    return Dataset(builder.build("COCO JSON"), [image["id"] for image in document["images"]], category)


class Entries:
    """An export's images: iterate for an `Entry` each. With a data set it holds exactly that data set's images.

    Each pass reads the run again, a shard at a time.
    """

    def __init__(
        self, output: Output, shards: list[Shard], best: Best, dataset: Dataset | None, ids: str | None
    ) -> None:
        self.output, self.shards, self._best, self._naming, self._dataset = output, shards, best, ids, dataset
        self._positions: dict[str, int] = {}
        self._absent: list[Entry] = []
        self._left_out: set[str] = set()
        self.category = dataset.category if dataset else 1
        self.has_ids = bool(dataset or ids)
        self.images = self.proposals = 0  # Counted by the latest pass.
        if dataset:
            self._pair_with(dataset)

    def __iter__(self) -> Iterator[Entry]:
        self.images, self.proposals = len(self._absent), 0
        for shard in self.shards:
            for row, found in self.output.by_image(shard):
                if self._includes(row):
                    ranks = self._best.ranks(found)
                    self.images += 1
                    self.proposals += len(ranks)
                    yield replace(self._entry(row), proposals=found[ranks], ranks=ranks)
        yield from self._absent

    def without_proposals(self) -> Iterator[Entry]:
        """Every entry, with its `proposals` left empty. This is quick, as it reads only the small `_images` table."""
        yield from map(self._entry, filter(self._includes, self._rows()))
        yield from self._absent

    def leave_out(self, image_ids: list[str], reason: str) -> None:
        """Drop these images from later passes, with a warning that gives the reason."""
        if image_ids:
            _log.warning(f"{len(image_ids):,} of the images, such as {image_ids[0]}, are left out: {reason}.")
            self._left_out.update(image_ids)
            self._absent = [entry for entry in self._absent if entry.image_id not in self._left_out]

    def _rows(self) -> Iterator[tables.ImageRow]:
        return (row for shard in self.shards for row in tables.image_rows(self.output.images(shard)))

    def _includes(self, row: tables.ImageRow) -> bool:
        return (not self._dataset or row.image_id in self._positions) and row.image_id not in self._left_out

    def _entry(self, row: tables.ImageRow) -> Entry:
        position = self._positions.get(row.image_id, 0)
        dataset_id = self._dataset.ids[position] if self._dataset else None
        if self._naming:
            dataset_id = stem_of(row.image_id) if self._naming == "stem" else row.image_id
        return Entry(row.image_id, dataset_id, _folder(row), row, position)

    def _pair_with(self, dataset: Dataset) -> None:
        rows, names = list(self._rows()), dataset.images.names
        pairing = pair_some(dataset.images, [row.image_id for row in rows], [row.source for row in rows])
        found = [rows[image] for image in pairing.images]
        self._positions = {row.image_id: label for row, label in zip(found, pairing.labels.tolist(), strict=True)}
        extension = urls.name(found[0].image_id).removeprefix(stem_of(found[0].image_id))
        for label in pairing.absent:
            name = normalise(names[label])
            name += extension if stem_of(name) == urls.name(name) else ""
            folder = urls.name(urls.parent(name)) or _folder(found[0])
            self._absent.append(Entry(name, dataset.ids[label], folder, position=label))
        if self._absent:
            _log.warning(
                f"{len(self._absent):,} of the data set's images, such as {self._absent[0].image_id}, are not in the "
                "run, and get no boxes."
            )
        if len(extra := pairing.unlabelled):
            _log.warning(
                f"{len(extra):,} of the run's images, such as {rows[extra[0]].image_id}, are not in the data set, "
                "and are left out."
            )
        try:
            dataset.images.select(pairing.labels).sized(np.array([(row.width, row.height) for row in found]))
        except OopError as error:
            _log.warning(f"{error} Boxes are in the image's own pixels.")


def _folder(row: tables.ImageRow) -> str:
    return urls.name(urls.parent(row.image_id) or urls.parent(row.source))
