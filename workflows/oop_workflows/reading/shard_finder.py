"""Which shards may hold an image."""

import bisect
import zlib
from collections.abc import Iterable

import numpy as np

from oop_dist.output.catalogue import Entry


class ShardFinder:
    """Finds the few shards that may hold an id, in a time that does not grow with the run.

    A shard's first and last id usually tell. Where ranges overlap, as when an archive's members come in no order, the
    checksums of the ids that have been seen decide; a chance match costs only a needless read.
    """

    def __init__(self, shards: list[Entry]) -> None:
        self._shards = sorted(shards, key=lambda shard: shard.first)
        self._firsts = [shard.first for shard in self._shards]
        lasts = [shard.last for shard in self._shards]
        self._sorted_lasts = sorted(lasts)
        # NumPy compares each last id by its place among them all.
        self._last_places = np.argsort(sorted(range(len(lasts)), key=lasts.__getitem__))
        self._furthest_so_far = np.maximum.accumulate(self._last_places)
        self._checksums: dict[int, bytes] = {}  # of a shard's ids, joined; by its number

    def note(self, shard: Entry, ids: Iterable[str]) -> None:
        """Remember which ids a shard holds, in four bytes for each."""
        self._checksums[shard.number] = b"".join(map(_checksum, ids))

    def candidates(self, image_id: str) -> list[Entry]:
        """The shards that may hold the id, the likeliest first."""
        least_place = bisect.bisect_left(self._sorted_lasts, image_id)
        start = self._furthest_so_far.searchsorted(least_place)
        stop = bisect.bisect_right(self._firsts, image_id)
        in_range = [self._shards[at] for at in start + np.flatnonzero(self._last_places[start:stop] >= least_place)]
        checksum = _checksum(image_id)
        matching = [shard for shard in in_range if checksum in self._checksums.get(shard.number, b"")]
        return matching + [shard for shard in in_range if shard.number not in self._checksums]


def _checksum(image_id: str) -> bytes:
    return zlib.crc32(image_id.encode(errors="replace")).to_bytes(4)
