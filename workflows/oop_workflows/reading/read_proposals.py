"""Reading a run's proposals from Python: one image at a time, or all of them in a stream."""

from __future__ import annotations

import bisect
import copy
import functools
import itertools
import os
import warnings
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from oop_dist.output import Output, catalogue, tables
from oop_dist.output.catalogue import Entry
from oop_dist.output.shard_index import ChangedShardError, ShardIndex
from oop_dist.output.totals import unfinished
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError
from oop_kernels.proposals import Proposals
from oop_workflows.reading.shard_finder import ShardFinder
from oop_workflows.selection import Best

if TYPE_CHECKING:
    import pandas as pd

_MOST_INDEXES = 4096  # shards whose index is kept: two million images in 0.3 GB


class UnfinishedRunWarning(UserWarning):
    """Only part of a run can be read."""


class MissingImageError(UsageError, KeyError):
    """An image id that the run does not have."""

    __str__ = Exception.__str__


def read_proposals(
    output: urls.Location,
    images: str | Iterable[str] | None = None,
    *,
    top_k: int | None = None,
    min_score: float | None = None,
    nms: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    classes: str | Sequence[str] | None = None,
    objects: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> ProposalReader:
    """Open a run as a mapping from image id to `Proposals`. No proposal is read until it is asked for.

    Args:
        output: the output of `run`, local or at any fsspec URL.
        images: keep only these image ids.
        top_k: keep each image's best this many, after the other limits.
        min_score: keep only scores of at least this.
        nms: drop a box whose rotated IoU with a better, kept box is above this.
        min_size: drop oriented boxes whose short side has fewer pixels.
        max_size: drop oriented boxes whose long side has more pixels.
        classes: keep only this class, or these. The run must have been searched with weights that have classes.
        objects: keep one box on each object, by `nms=0.3` and the `min_score` that the run's fit chose.
        storage_options: fsspec's options for the storage.

    Raises:
        UsageError: if `output` holds no run, a limit is out of range, or a class is unknown.
        KeyError: if `images` names an id that the run lacks.

    Warns:
        UnfinishedRunWarning: if images are still pending; the finished ones can be read.
    """
    best = Best(top_k, min_score, nms, min_size, max_size, classes, objects)
    opened = Output.open(output, Storage(storage_options))
    best = best.for_run(opened.settings)
    if (shards := catalogue.load(opened)) is None:
        state = opened.state()
        shards = catalogue.entries(state)
        if lack := unfinished(opened, state):
            warnings.warn(lack, UnfinishedRunWarning, stacklevel=2)
    reader = ProposalReader(opened, shards, best)
    return reader if images is None else reader._only({images} if isinstance(images, str) else set(images))


class ProposalReader(Mapping[str, Proposals]):
    """A run's proposals by image id; a failed image has none. It holds no open file, so data loaders can share it."""

    def __init__(self, output: Output, shards: list[Entry], best: Best, chosen: set[str] | None = None) -> None:
        self._opened = output
        self._process = os.getpid()
        self._shards = shards
        self._best = best
        self._chosen = chosen
        self._count = sum(shard.rows for shard in shards)

    def __getitem__(self, image_id: str) -> Proposals:
        try:
            return self._look_up(image_id)
        except ChangedShardError:  # A run may have rewritten the shard since its index was read.
            self._index_of.cache_clear()
            return self._look_up(image_id)

    def __contains__(self, image_id: object) -> bool:
        return self._index_holding(image_id) is not None

    def __iter__(self) -> Iterator[str]:
        return (image_id for shard in self._shards for image_id in self._ids(shard) if self._is_chosen(image_id))

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index_of"}

    def __repr__(self) -> str:
        return f"<proposals of {len(self):,} images at {self._output.url}>"

    def split(self, index: int, count: int) -> ProposalReader:
        """One of `count` readers, numbered from 0, that share this one's shards and together hold each image once.

        Each has an equal share of the images, to within one shard. It can be split again: by rank, then by worker.
        """
        if not 0 <= index < count:
            raise UsageError(f"The index must be at least 0 and below the count, not {index} of {count}.")
        starts = itertools.accumulate((shard.rows for shard in self._shards), initial=0)
        shards = [shard for shard in self._shards if next(starts) * count // len(self) == index]
        return ProposalReader(self._output, shards, self._best, self._chosen)

    def items(self) -> ItemsView[str, Proposals]:
        """Each image's id and proposals, read a shard at a time, which is much quicker than looking each up."""
        return _Items(self)

    def values(self) -> ValuesView[Proposals]:
        """Each image's proposals, read a shard at a time."""
        return _Values(self)

    def tables(self) -> Iterator[pa.Table]:
        """The chosen rows, with the run's own columns, in an Arrow table for each shard."""
        import pyarrow.compute as pc

        for shard in self._shards:
            table = self._output.proposals(shard)
            if self._best.limits():
                counts = self._output.images(shard)["n_proposals"].to_pylist()
                table = table.take(self._best.rows(list(tables.split(table, counts))))
            if self._chosen is not None:
                here = pa.array(self._chosen.intersection(self._ids(shard)), pa.string())
                table = table.filter(pc.is_in(table["image_id"], here))
            yield table

    def to_pandas(self) -> pd.DataFrame:
        """All the chosen proposals in one data frame, a row for each, with the run's own columns."""
        empty = tables.proposals_schema(self._output.settings).empty_table()
        return pa.concat_tables([empty, *self.tables()]).to_pandas()

    @property
    def _output(self) -> Output:
        """The opened run. It is copied after a fork, because a remote store's connections do not survive one."""
        if self._process != os.getpid():
            self._opened, self._process = copy.deepcopy(self._opened), os.getpid()
        return self._opened

    @functools.cached_property
    def _finder(self) -> ShardFinder:
        return ShardFinder(self._shards)

    @functools.cached_property
    def _index_of(self) -> functools._lru_cache_wrapper[ShardIndex]:
        return functools.lru_cache(_MOST_INDEXES)(self._read_index)

    def _read_index(self, shard: Entry) -> ShardIndex:
        index = ShardIndex(self._output, shard)
        self._finder.note(shard, index.ids)
        return index

    def _index_holding(self, image_id: object) -> ShardIndex | None:
        if not (isinstance(image_id, str) and self._is_chosen(image_id)):
            return None
        indexes = map(self._index_of, self._finder.candidates(image_id))
        return next((index for index in indexes if image_id in index.ids), None)

    def _look_up(self, image_id: str) -> Proposals:
        if not (index := self._index_holding(image_id)):
            raise self._missing(image_id)
        return self._best.of(index.read(self._output.storage, image_id))

    def _stream(self) -> Iterator[tuple[str, Proposals]]:
        for shard in self._shards:
            for row, proposals in self._output.by_image(shard):
                if self._is_chosen(row.image_id):
                    yield row.image_id, self._best.of(proposals)

    def _ids(self, shard: Entry) -> list[str]:
        ids = self._output.images(shard)["image_id"].to_pylist()
        self._finder.note(shard, ids)
        return ids

    def _is_chosen(self, image_id: str) -> bool:
        return self._chosen is None or image_id in self._chosen

    def _only(self, chosen: set[str]) -> ProposalReader:
        if not all(isinstance(image_id, str) for image_id in chosen):
            raise UsageError("Image ids are text, such as '000005.jpg'.")
        ordered, missing, holding = sorted(chosen), set(chosen), []
        for shard in self._shards:
            in_range = bisect.bisect_left(ordered, shard.first) < bisect.bisect_right(ordered, shard.last)
            if in_range and (found := missing.intersection(self._ids(shard))):
                missing -= found
                holding.append(shard._replace(rows=len(found)))
        if missing:
            raise self._missing(min(missing))
        return ProposalReader(self._output, holding, self._best, chosen)

    def _missing(self, image_id: object) -> MissingImageError:
        example = f"; ids look like {self._shards[0].first!r}" if self._shards else ""
        return MissingImageError(f"{image_id!r} is not among the images read from {self._output.url}{example}.")


class _Items(ItemsView[str, Proposals]):
    _mapping: ProposalReader

    def __iter__(self) -> Iterator[tuple[str, Proposals]]:
        return self._mapping._stream()


class _Values(ValuesView[Proposals]):
    _mapping: ProposalReader

    def __iter__(self) -> Iterator[Proposals]:
        return (proposals for _, proposals in self._mapping._stream())
