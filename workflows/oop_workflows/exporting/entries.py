"""The images of an export, each under the data set's own id."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from oop_dist.output import Output, Shard, tables
from oop_dist.storage import urls
from oop_kernels.errors import OopError, UsageError
from oop_kernels.proposals import Proposals
from oop_workflows.selection import Best
from oop_workflows.truth import GroundTruth, pair_some, read_truth
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.coco import add_images, parse_coco
from oop_workflows.truth.names import normalise, stem_of

_log = logging.getLogger("oop_workflows")


class Entry(NamedTuple):
    image_id: str
    dataset_id: int | str | None
    folder: str  # the name of the one that holds the image
    size: tuple[int, int]
    proposals: Proposals


class Dataset(NamedTuple):
    """The images that the consumer will ask for."""

    images: GroundTruth
    ids: list[int | str]
    category: int | str  # one that the data set has, since COCO's evaluator passes over any other


def read_dataset(url: str, output: Output, **options: Any) -> Dataset:
    """A COCO JSON, with or without annotations; or other labels, whose ids are their images' stems."""
    if not url.lower().endswith(".json"):
        truth = read_truth(url, **options)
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
    """Reads the run a shard at a time, on each pass. With a data set it holds exactly that data set's images."""

    def __init__(
        self, output: Output, shards: list[Shard], best: Best, dataset: Dataset | None, ids: str | None
    ) -> None:
        self._output, self._shards, self._best, self._naming = output, shards, best, ids
        self._dataset_ids: dict[str, int | str] | None = None
        self._absent: list[Entry] = []
        self.category = dataset.category if dataset else 1
        self.has_ids = bool(dataset or ids)
        self.images = self.proposals = 0
        if dataset:
            self._pair_with(dataset)

    def __iter__(self) -> Iterator[Entry]:
        self.images, self.proposals = len(self._absent), 0
        for shard in self._shards:
            for row, found in self._output.by_image(shard):
                if self._dataset_ids is None or row.image_id in self._dataset_ids:
                    entry = self._entry(row, self._best.of(found))
                    self.images += 1
                    self.proposals += len(entry.proposals)
                    yield entry
        yield from self._absent

    def without_proposals(self) -> Iterator[Entry]:
        """The same entries, much sooner."""
        for row in self._rows():
            if self._dataset_ids is None or row.image_id in self._dataset_ids:
                yield self._entry(row, _NOTHING)
        yield from self._absent

    def _rows(self) -> Iterator[tables.ImageRow]:
        return (row for shard in self._shards for row in tables.image_rows(self._output.images(shard)))

    def _entry(self, row: tables.ImageRow, proposals: Proposals) -> Entry:
        dataset_id = None if self._dataset_ids is None else self._dataset_ids[row.image_id]
        if self._naming:
            dataset_id = stem_of(row.image_id) if self._naming == "stem" else row.image_id
        return Entry(row.image_id, dataset_id, _folder(row), (row.width, row.height), proposals)

    def _pair_with(self, dataset: Dataset) -> None:
        rows, names = list(self._rows()), dataset.images.names
        pairing = pair_some(dataset.images, [row.image_id for row in rows], [row.source for row in rows])
        found = [rows[image] for image in pairing.images]
        self._dataset_ids = {row.image_id: dataset.ids[label] for row, label in zip(found, pairing.labels, strict=True)}
        extension = urls.name(found[0].image_id).removeprefix(stem_of(found[0].image_id))
        for label in pairing.absent:
            name = normalise(names[label])
            name += extension if stem_of(name) == urls.name(name) else ""
            folder = urls.name(urls.parent(name)) or _folder(found[0])
            self._absent.append(Entry(name, dataset.ids[label], folder, (0, 0), _NOTHING))
        if self._absent:
            _log.warning(
                f"{len(self._absent):,} of the data set's images, such as {self._absent[0].image_id}, are not in the "
                "run, and get no boxes."
            )
        if len(strays := pairing.unlabelled):
            _log.warning(
                f"{len(strays):,} of the run's images, such as {rows[strays[0]].image_id}, are not in the data set, "
                "and are left out."
            )
        try:
            dataset.images.select(pairing.labels).sized(np.array([(row.width, row.height) for row in found]))
        except OopError as error:
            _log.warning(f"{error} Boxes are in the image's own pixels.")


_NOTHING = Proposals.empty()


def _folder(row: tables.ImageRow) -> str:
    return urls.name(urls.parent(row.image_id) or urls.parent(row.source))
