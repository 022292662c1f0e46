"""The images of an export, with their chosen boxes and the data set's own ids."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from oop_dist.output import Output, Shard, tables
from oop_dist.storage import urls
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_kernels.proposals import Proposals
from oop_workflows.exporting.kept_labels import KeptLabels
from oop_workflows.labelled.georeference import geo_images_of_runs
from oop_workflows.selection import Best, class_names
from oop_workflows.truth import GroundTruth, pair_some, read_truth
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.formats.coco import add_images, parse_coco
from oop_workflows.truth.names import normalise, stem_of

NO_CLASS = "object"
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
        classes: The position of each one's class in the export's classes.
        is_kept: Whether the boxes are the user's own labels. They score 1, and are ranked in their own order.
    """

    image_id: str
    dataset_id: int | str | None
    folder: str
    row: tables.ImageRow | None = None
    position: int = 0
    proposals: Proposals = field(default_factory=Proposals.empty)
    ranks: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    is_kept: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """Width and height; 0 if the image failed or is not in the run."""
        return (self.row.width, self.row.height) if self.row else (0, 0)

    def blocks(self) -> Iterator["Entry"]:
        """The same image with a part of its boxes at a time, so that a scene's millions need little more memory."""
        for start in range(0, len(self.ranks), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            yield replace(self, proposals=self.proposals[rows], ranks=self.ranks[rows], classes=self.classes[rows])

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
        classes: The names of the export's classes.
        images_url: The folder to which the images were exported, if they were.
        image_files: The path of each image below that folder, by image id.
        image_prefix: What precedes an image's path in its address for Label Studio, if the user chose it.
    """

    oriented: bool | None
    classes: list[str]
    images_url: str | None
    image_files: dict[str, str]
    image_prefix: str | None

    @property
    def has_classes(self) -> bool:
        """False if the boxes are just objects. Formats that need no class then have none."""
        return self.classes != [NO_CLASS]

    def class_names(self, entry: Entry) -> list[str]:
        return [self.classes[number] for number in entry.classes.tolist()]

    def file_of(self, entry: Entry) -> str:
        """The image's path below the exported images, or else below the run's input."""
        return self.image_files.get(entry.image_id, entry.image_id)


class Dataset(NamedTuple):
    """The data set of `--gt`: the images and ids that the program reading the export expects."""

    images: GroundTruth
    ids: list[int | str]
    categories: dict[str, int | str]  # a COCO JSON's ids, by name


def read_dataset(url: str, output: Output, **options: Any) -> Dataset:
    """Read a data set's images and ids from a COCO JSON, annotated or not. With other labels, the ids are the stems."""
    if not url.lower().endswith(".json") or options["format"] not in (None, "coco"):
        truth = read_truth(url, **options, geo_images=geo_images_of_runs([output]))
        return Dataset(truth, list(map(stem_of, truth.names)), {})
    if options["image_list"]:
        raise UsageError("A COCO JSON lists its own images, so --image-list does not apply.")
    document, builder = parse_coco(url, output.storage.read(url)), TruthBuilder()
    add_images(url, document, builder)
    kinds = document.get("categories")
    described = [kind for kind in kinds if isinstance(kind, Mapping)] if isinstance(kinds, list) else []
    categories = {str(kind.get("name", kind["id"])): kind["id"] for kind in described if kind.get("id") is not None}
    return Dataset(builder.build("COCO JSON"), [image["id"] for image in document["images"]], categories)


class Entries:
    """An export's images: iterate for an `Entry` each. With a data set it holds exactly that data set's images.

    Each pass reads the run again, a shard at a time.

    Args:
        class_name: The class of every proposal, in place of the run's own.
    """

    def __init__(self, output: Output, shards: list[Shard], best: Best, class_name: str | None) -> None:
        self.output, self.shards, self._best = output, shards, best
        fitted = [name for name in class_names(output.settings) if not best.classes or name in best.classes]
        self.common_class = class_name or (None if fitted else NO_CLASS)
        self.classes = [self.common_class] if self.common_class else fitted
        self.naming: str | None = None  # `stem` or `path`, if ids are taken from the images' names
        self.dataset: Dataset | None = None
        self.kept: KeptLabels | None = None
        self.straightens = False  # whether proposals are upright, though the format gets oriented boxes
        self._positions: dict[str, int] = {}
        self._absent: list[Entry] = []
        self._named: Collection[str] = ()
        self._left_out: set[str] = set()
        self.images = self.proposals = self.labels = 0  # Counted by the latest pass.

    def __iter__(self) -> Iterator[Entry]:
        self.images, self.proposals, self.labels = len(self._absent), 0, 0
        numbers = {name: number for number, name in enumerate(self.classes)}
        for shard in self.shards:
            for row, found in self.output.by_image(shard):
                if not self._includes(row):
                    continue
                entry = self._entry(row)
                if self.kept and entry.is_kept:
                    boxes = self.kept.of(row.image_id)
                    ranks = np.arange(len(boxes))
                    self.labels += len(boxes)
                else:
                    ranks = self._best.ranks(found)
                    boxes = found[ranks]
                    if self.straightens:
                        boxes = replace(boxes, boxes=geometry.from_upright(boxes.upright))
                    self.proposals += len(boxes)
                if boxes.classes is None or (self.common_class and not entry.is_kept):
                    classes = np.zeros(len(boxes), np.int64)
                else:
                    classes = np.fromiter(map(numbers.__getitem__, boxes.classes), np.int64)
                self.images += 1
                yield replace(entry, proposals=boxes, ranks=ranks, classes=classes)
        yield from self._absent

    def only(self, image_ids: Collection[str]) -> None:
        """Limit the export to these images. Raises `UsageError` for one that the run lacks."""
        self._named = set(image_ids)
        if missing := self._named.difference(row.image_id for row in self.rows()):
            raise UsageError(f"The run has no image {min(missing)!r}.")

    def keep(self, labels: KeptLabels) -> None:
        """Give these labels to the images that have them. Their classes follow those of the proposals."""
        self.kept = labels
        if all(entry.is_kept for entry in self.without_proposals() if all(entry.size)):
            self.classes = [name for name in self.classes if name in labels.classes] or labels.classes or self.classes
        self.classes = list(dict.fromkeys([*self.classes, *labels.classes]))

    def without_proposals(self) -> Iterator[Entry]:
        """Every entry, with its `proposals` left empty. This is quick, as it reads only the small `_images` table."""
        yield from map(self._entry, filter(self._includes, self.rows()))
        yield from self._absent

    def leave_out(self, image_ids: list[str], reason: str) -> None:
        """Drop these images from later passes, with a warning that gives the reason."""
        if image_ids:
            _log.warning(f"{len(image_ids):,} of the images, such as {image_ids[0]}, are left out: {reason}.")
            self._left_out.update(image_ids)
            self._absent = [entry for entry in self._absent if entry.image_id not in self._left_out]

    def rows(self) -> Iterator[tables.ImageRow]:
        """What the run recorded of each of its images, also of those that the export leaves out."""
        return (row for shard in self.shards for row in tables.image_rows(self.output.images(shard)))

    def _includes(self, row: tables.ImageRow) -> bool:
        if self._named and row.image_id not in self._named:
            return False
        return (not self.dataset or row.image_id in self._positions) and row.image_id not in self._left_out

    def _entry(self, row: tables.ImageRow) -> Entry:
        position = self._positions.get(row.image_id, 0)
        dataset_id = self.dataset.ids[position] if self.dataset else None
        if self.naming:
            dataset_id = stem_of(row.image_id) if self.naming == "stem" else row.image_id
        is_kept = self.kept is not None and row.image_id in self.kept
        return Entry(row.image_id, dataset_id, _folder(row), row, position, is_kept=is_kept)

    def pair_with(self, dataset: Dataset) -> None:
        """Hold exactly this data set's images, under its ids."""
        self.dataset = dataset
        rows, names = list(self.rows()), dataset.images.names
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
