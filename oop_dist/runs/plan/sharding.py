"""Assigning images to shards. An image never changes its shard."""

import math
from collections.abc import Iterable, Iterator

from oop_dist.sources.items import Item

SHARD_BYTES = 2**28


def default_shard_size(images: int, tiled: bool) -> int:
    """Choose a shard size. Small shards share the work evenly and lose little in a crash; large ones save requests."""
    size = min(512, max(4, min(32, images // 16), 2 ** (images // 96).bit_length()))
    return math.ceil(size / 16) if tiled else size


def cut(items: Iterable[Item], shard_size: int | None, images: int, tiled: bool) -> Iterator[list[Item]]:
    """Cut items into shards of `shard_size`. By default it suits a dataset of `images`, and shrinks for large files."""
    size = shard_size or default_shard_size(images, tiled)
    shard, weight = list[Item](), 0
    for item in items:
        shard.append(item)
        weight += item.size
        if len(shard) == size or (not shard_size and weight >= SHARD_BYTES):
            yield shard
            shard, weight = [], 0
    if shard:
        yield shard
