"""What a whole run would take, going by a finished sample."""

import itertools
import math
import time

from oop_dist.output import Output, State, shard_files, tables
from oop_dist.runs.plan import sharding
from oop_dist.runs.sampling import Sample
from oop_dist.runs.search.batching import IMAGES_PER_REMOTE_TASK
from oop_dist.sources import checksums, file_kinds
from oop_dist.sources.items import Item
from oop_dist.storage import REMOTE_BLOCK, urls

_MOST_ENCODED = 256  # images
_ROW_AS_PROPOSALS = 10  # An image's own row takes about as many bytes as so many proposals.
_PLAN_BYTES_PER_SHARD = 400  # in the manifest and the progress file
_FILES_PER_LISTING = 1000
_REQUESTS_PER_RUN = 20  # to claim the output, plan, and read the result back
_REQUESTS_PER_SHARD = 5  # its list, two checks of the plan, and its two files


def estimate(sample: Sample, output: Output, state: State) -> dict[str, float]:
    """`images`, `core_hours`, `output_bytes` and `requests`."""
    weights = {item.image_id: weight for item, weight in sample.weights.items()}
    rows = [row for shard in state.finished for row in tables.image_rows(output.images(shard))]
    images, shards = sum(weights.values()), _count_shards(sample, bool(output.settings["tile"]))
    proposals = sum(weights[row.image_id] * (row.n_proposals + _ROW_AS_PROPOSALS) for row in rows)
    empty_bytes, bytes_each, seconds_each = _cost_of_writing(output, state, images / shards)
    list_bytes = images * sum(shard.end - shard.start for shard in state.finished) / len(rows)
    searching = sum(weights[row.image_id] * row.seconds for row in rows)
    indexing = sum(one.weight * one.seconds / one.contents.share for one in sample.opened)
    requests = _input_requests(sample)
    if not urls.is_local(output.url):
        requests += _REQUESTS_PER_RUN + _REQUESTS_PER_SHARD * shards + len(sample.listing.archives)
    return {
        "images": round(images),
        "core_hours": (searching + indexing + proposals * seconds_each) / 3600,
        "output_bytes": round(shards * (empty_bytes + _PLAN_BYTES_PER_SHARD) + proposals * bytes_each + list_bytes),
        "requests": round(requests),
    }


def _count_shards(sample: Sample, tiled: bool) -> float:
    def count(images: float, size: float, in_dataset: float) -> int:
        if asked := sample.request.shard_size:
            return math.ceil(images / asked)
        usual = sharding.default_shard_size(round(in_dataset), tiled)
        return math.ceil(max(images / usual, min(images, size / sharding.SHARD_BYTES)))

    files = sample.listing.images.values()
    shards: float = count(len(files), sum(file.size for file in files), len(files))
    for file, index, _, weight in sample.opened:
        members = len(index.items) / index.share
        shards += weight * count(members, file.size, members * len(sample.listing.archives))
    return shards


def _cost_of_writing(output: Output, state: State, shard_size: float) -> tuple[int, float, float]:
    """The bytes of an empty shard, and the bytes and seconds for each proposal, in a shard like the whole run's."""
    spread_shards = state.finished[:: max(1, state.total // _MOST_ENCODED)]
    results = (entry for shard in spread_shards for entry in shard_files.earlier_results(output, shard).items())
    found = dict(itertools.islice(results, min(math.ceil(shard_size), _MOST_ENCODED)))
    empty = shard_files.encode(output, output.fingerprint, {}, {}, 0, 0)
    began = time.perf_counter()
    full = shard_files.encode(output, output.fingerprint, found, {}, 0, 0)
    seconds = time.perf_counter() - began
    proposals = full.record.proposals + _ROW_AS_PROPOSALS * len(found)
    empty_bytes = len(empty.proposals) + len(empty.images)
    return empty_bytes, (len(full.proposals) + len(full.images) - empty_bytes) / proposals, seconds / proposals


def _input_requests(sample: Sample) -> float:
    listing = sample.listing
    remote_files = (item for item in sample.weights if not (item.place or urls.is_local(item.url)))
    requests = sum(sample.weights[item] * _file_requests(item) for item in remote_files)
    for file, index, _, weight in sample.opened:
        if not urls.is_local(file.url):
            blocks = math.ceil(file.size / REMOTE_BLOCK)
            to_index = 2 if file_kinds.archive_format(file.url) == "zip" else blocks
            # Each task that has a part of the archive asks for its size and reads its start.
            tasks = 1 + len(index.items) / index.share / IMAGES_PER_REMOTE_TASK
            requests += weight * (to_index + blocks - 1 + 2 * tasks)
    if requests:
        listed = len(listing.images) + len(listing.archives) + listing.skipped.total()
        requests += 3 * len(sample.request.inputs) + listed / _FILES_PER_LISTING
    return requests


def _file_requests(item: Item) -> float:
    to_describe = urls.is_web(item.url)
    to_read = checksums.SAMPLES + item.size / 2**20 if checksums.is_sampled(item.url, item.size) else 1
    return to_describe + to_read + 2 * len(item.sidecars or ())
