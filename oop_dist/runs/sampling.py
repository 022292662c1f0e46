"""`--sample`: choosing a few images that stand for all, from a listing and the starts of a few archives."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State, manifest
from oop_dist.output.lists import ListWriter
from oop_dist.output.manifest import Archive, Generation
from oop_dist.runs.plan import sharding
from oop_dist.runs.plan.archives import stamped
from oop_dist.runs.plan.files import Assignment
from oop_dist.runs.planning import Changes, Plan, Store
from oop_dist.runs.request import Request
from oop_dist.sources import archives, ids
from oop_dist.sources.file_kinds import Selection
from oop_dist.sources.items import Item
from oop_dist.sources.listing import Listing, list_inputs, no_images
from oop_dist.storage import File, Storage
from oop_kernels.errors import UsageError

_LEAST_ARCHIVES = 8
_BYTES_IN_ALL, _LEAST_BYTES_EACH = 2**30, 2**26  # to read of the archives


class Opened(NamedTuple):
    """An archive, as far as it was read."""

    file: File
    contents: archives.Index
    seconds: float
    weight: float = 1  # how many archives it stands for


@dataclass(frozen=True)
class Sample:
    request: Request
    listing: Listing
    opened: list[Opened]
    roots: tuple[str, ...]
    weights: dict[Item, float]  # the chosen images in order, and how many each stands for

    def describe(self) -> dict[str, Any]:
        """Its part of the settings, by which no other sample and no whole run is added to its output."""
        chosen = [(item.image_id, item.url, item.version) for item in self.weights]
        return {"images": self.request.sample, "chosen": manifest.digest(chosen)}

    def plan(self, output: Output, state: State, store: Store) -> Plan:
        """Store the sample's shards, unless the command is only being repeated."""
        if not state.manifest.planned:
            lists, numbers, tiled = ListWriter(output), itertools.count(), bool(output.settings["tile"])
            for _, items in itertools.groupby(self.weights, lambda item: item.url if item.place else ""):
                for members in sharding.cut(items, self.request.shard_size, len(self.weights), tiled):
                    lists.add(members, next(numbers))
            opened = {
                file.url: Archive("sampled", file.size, column=index.column, file_version=file.version)
                for file, index, *_ in self.opened
            }
            store(generation := Generation(True, self.roots, lists.finish(), dict(opened), {}, ()))
            state.manifest.apply(generation)
        by_id = {item.image_id: item for item in self.weights}
        assignments = {number: Assignment() for number in state.manifest.shards}
        for shard, stored in output.lists(state.manifest.shards.values()):
            for item in stored:
                assignments[shard.number].note(self.listing, by_id[item.image_id])
        return Plan(output, state, assignments, Changes(), dict(self.listing.skipped), {})


def draw(request: Request, workers: Workers, count: int) -> Sample:
    """The same inputs give the same sample."""
    listing = list_inputs(request.inputs, request.storage, request.selection, request.output)
    if links := listing.scope.unfollowed:
        raise UsageError(f"The link {links[0]} leads nowhere and may hide images; mount its disk, or --exclude it.")
    roots = ids.extend_roots((), listing.folders)
    id_of = ids.first_ids([*listing.images, *listing.archives], roots)
    opened = _open_archives(request, workers, listing, {url: id_of(url) for url in listing.archives}, count)
    images: list[File | Item] = [*sorted(listing.images.values())]
    weights = [1.0] * len(images)
    for file, index, _, weight in opened:
        images += stamped(index, file)
        weights += [weight / index.share] * len(index.items)
    if not images:
        raise no_images(request.inputs, listing)
    chosen = {}
    for position, weight in spread([image.size for image in images], weights, count).items():
        image = images[position]
        chosen[image if isinstance(image, Item) else listing.item(id_of(image.url), image)] = weight
    return Sample(request, listing, opened, roots, chosen)


def spread(sizes: Sequence[int], weights: Sequence[float], count: int) -> dict[int, float]:
    """Choose `count` files, evenly among those of each size. Returns their positions, and the weight of each.

    Half of the choices go by number and half by bytes, since a few large images can be most of the work. The weights
    make up for that, and add up to those given.
    """
    if count >= len(sizes):
        return dict(enumerate(weights))
    size, weight = np.array(sizes, float) + 1, np.array(weights)
    shares = weight / weight.sum() + weight * size / (weight @ size)
    chances = np.zeros(len(sizes))
    while True:
        is_open = chances < 1
        chances[is_open] = shares[is_open] * (count - (~is_open).sum()) / shares[is_open].sum()
        if chances.max() <= 1:
            break
        chances = np.minimum(chances, 1)
    order = np.argsort(np.log2(size).round(), kind="stable")
    picked = np.sort(order[np.diff(np.floor(chances[order].cumsum() + 0.5), prepend=0) > 0])
    stands_for = weight[picked] / chances[picked]
    is_drawn = chances[picked] < 1
    stands_for[is_drawn] *= weight[chances < 1].sum() / stands_for[is_drawn].sum()
    return dict(zip(picked.tolist(), stands_for.tolist(), strict=True))


def _open_archives(
    request: Request, workers: Workers, listing: Listing, archive_ids: dict[str, str], images: int
) -> list[Opened]:
    """Read the starts of some archives, and of more while they hold fewer than so many images."""
    files, read = sorted(listing.archives.values()), dict[str, Opened]()
    count = min(len(files), max(_LEAST_ARCHIVES, math.isqrt(images)))
    while True:
        weights = {files[n]: w for n, w in spread([file.size for file in files], [1] * len(files), count).items()}
        tasks = [(f, archive_ids[f.url], listing.archive_paths[f.url]) for f in weights if f.url not in read]
        shared = request.storage, request.selection, max(_LEAST_BYTES_EACH, _BYTES_IN_ALL / max(count, 1))
        for (file, *_), result in workers.map(_open, tasks, shared, label="Sampling archives"):
            read[file.url] = result
        opened = [read[file.url]._replace(weight=weight) for file, weight in weights.items()]
        if count >= len(files) or sum(len(one.contents.items) for one in opened) >= images:
            return opened
        count *= 2


def _open(shared: tuple[Storage, Selection, float], task: tuple[File, str, str]) -> Opened:
    (storage, selection, most_bytes), (file, archive_id, path) = shared, task
    # A worker's first connection and imports are no part of the work.
    storage.stat(file.url)
    archives.module_for(file.url)
    began = time.perf_counter()
    index = archives.index(storage, file, archive_id, selection, path, most_bytes=most_bytes)
    return Opened(file, index, time.perf_counter() - began)
