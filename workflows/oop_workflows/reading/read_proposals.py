"""Reading a run's proposals from Python: one image at a time, or all of them in a stream."""

from __future__ import annotations

import bisect
import copy
import os
import warnings
import zlib
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from oop_dist.output import Output, Shard, State, tables
from oop_dist.output.totals import unfinished
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError
from oop_kernels.proposals import Proposals
from oop_workflows.selection import Best

if TYPE_CHECKING:
    import pandas as pd

# If a shard's range of ids overlaps more ranges than this, its ids are indexed when the run is opened, so that a
# look-up need not read all those shards.
_MOST_OVERLAPS = 4
_PLACES = 2**30  # An index key is a checksum times this, plus a shard's position.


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
        storage_options: fsspec's options for the storage.

    Raises:
        UsageError: if `output` holds no run, or a limit is out of range.
        KeyError: if `images` names an id that the run lacks.

    Warns:
        UnfinishedRunWarning: if images are still pending; the finished ones can be read.
    """
    best, opened = Best(top_k, min_score, nms, min_size, max_size), Output.open(output, Storage(storage_options))
    state = opened.state()
    if lack := unfinished(opened, state):
        warnings.warn(lack, UnfinishedRunWarning, stacklevel=2)
    return ProposalReader(opened, state, best, [images] if isinstance(images, str) else images)


class ProposalReader(Mapping[str, Proposals]):
    """A run's proposals by image id; a failed image has none. It holds no open file, so data loaders can share it."""

    def __init__(self, output: Output, state: State, best: Best, images: Iterable[str] | None = None) -> None:
        self._opened, self._process, self._shards, self._best = output, os.getpid(), state.finished, best
        self._count = state.done_or_failed
        self._chosen = None if images is None else set(images)
        if self._chosen is not None:
            self._narrow_to(self._chosen)
        self._finder = _ShardFinder(self._shards, self._ids)

    def __getitem__(self, image_id: str) -> Proposals:
        try:
            return self._best.of(self._output.find(image_id, self._candidates(image_id))[2])
        except UsageError:
            raise self._missing(image_id) from None

    def __contains__(self, image_id: object) -> bool:
        return any(image_id in self._ids(shard) for shard in self._candidates(image_id))

    def __iter__(self) -> Iterator[str]:
        return (image_id for shard in self._shards for image_id in self._ids(shard) if self._is_chosen(image_id))

    def __len__(self) -> int:
        return self._count if self._chosen is None else len(self._chosen)

    def __repr__(self) -> str:
        return f"<proposals of {len(self):,} images at {self._output.url}>"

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
        return pa.concat_tables([tables.PROPOSALS.empty_table(), *self.tables()]).to_pandas()

    @property
    def _output(self) -> Output:
        """The opened run. It is copied after a fork, because a remote store's connections do not survive one."""
        if self._process != os.getpid():
            self._opened, self._process = copy.deepcopy(self._opened), os.getpid()
        return self._opened

    def _stream(self) -> Iterator[tuple[str, Proposals]]:
        for shard in self._shards:
            for row, proposals in self._output.by_image(shard):
                if self._is_chosen(row.image_id):
                    yield row.image_id, self._best.of(proposals)

    def _ids(self, shard: Shard) -> list[str]:
        return self._output.images(shard)["image_id"].to_pylist()

    def _is_chosen(self, image_id: str) -> bool:
        return self._chosen is None or image_id in self._chosen

    def _candidates(self, image_id: object) -> list[Shard]:
        return self._finder(image_id) if isinstance(image_id, str) and self._is_chosen(image_id) else []

    def _narrow_to(self, chosen: set[str]) -> None:
        if not all(isinstance(image_id, str) for image_id in chosen):
            raise UsageError("Image ids are text, such as '000005.jpg'.")
        ordered, missing, holding = sorted(chosen), set(chosen), []
        for shard in self._shards:
            in_range = bisect.bisect_left(ordered, shard.first) < bisect.bisect_right(ordered, shard.last)
            if in_range and (found := missing.intersection(self._ids(shard))):
                missing -= found
                holding.append(shard)
        if missing:
            raise self._missing(min(missing))
        self._shards = holding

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


class _ShardFinder:
    """The few shards that may hold an id.

    A shard's first and last id usually tell. Where many shards' ranges overlap, as when an archive's members come in no
    order, their ids' checksums are indexed instead; a chance match costs only a needless read.
    """

    def __init__(self, shards: list[Shard], ids_of: Callable[[Shard], list[str]]) -> None:
        firsts, lasts = sorted(shard.first for shard in shards), sorted(shard.last for shard in shards)
        self._apart, self._crowded = list[Shard](), list[Shard]()
        for shard in shards:
            overlaps = bisect.bisect_right(firsts, shard.last) - bisect.bisect_left(lasts, shard.first)
            (self._crowded if overlaps > _MOST_OVERLAPS else self._apart).append(shard)
        keys = (_key(image_id) | place for place, shard in enumerate(self._crowded) for image_id in ids_of(shard))
        self._keys = np.sort(np.fromiter(keys, np.int64))

    def __call__(self, image_id: str) -> list[Shard]:
        start, stop = self._keys.searchsorted([key := _key(image_id), key + _PLACES])
        indexed = [self._crowded[place] for place in self._keys[start:stop] % _PLACES]
        return indexed + [shard for shard in self._apart if shard.first <= image_id <= shard.last]


def _key(image_id: str) -> int:
    """An id's CRC-32, shifted left so that the low bits can hold a shard's position."""
    return zlib.crc32(image_id.encode(errors="replace")) * _PLACES
