"""The exact hashes by which files are recognised: a run's from its shards, and new files' from workers."""

import functools
from collections.abc import Iterable

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output
from oop_dist.runs.plan.places import Absent
from oop_dist.sources import checksums
from oop_dist.sources.fetching import fetch
from oop_dist.sources.items import MISSING, UNKNOWN, Item
from oop_dist.storage import File, Storage

_FILES_PER_TASK = 256


class FileHashes:
    """Exact hashes by URL, of the images that have one. Sidecars are left to the worker, which may search again."""

    def __init__(self, output: Output, workers: Workers) -> None:
        self._output, self._workers = output, workers

    def stored(self, absent: Iterable[Absent]) -> dict[str, str]:
        of_shard = functools.lru_cache(64)(self._output.checksums)
        recorded = ((item.url, of_shard(shard).get(item.image_id, "")) for item, shard, _ in absent if shard)
        hashes = ((url, checksums.without_sidecars(checksum)) for url, checksum in recorded)
        return {url: value for url, value in hashes if checksums.is_exact(value)}

    def current(self, files: Iterable[File]) -> dict[str, str]:
        described = (file for file in files if file.version not in (MISSING, UNKNOWN))
        wanted = [file for file in described if not checksums.is_sampled(file.url, file.size)]
        tasks = [wanted[start : start + _FILES_PER_TASK] for start in range(0, len(wanted), _FILES_PER_TASK)]
        results = self._workers.map(_hash, tasks, self._output.storage, label="Comparing", size=len)
        return {url: value for _, hashes in results for url, value in hashes.items()}


def _hash(storage: Storage, files: list[File]) -> dict[str, str]:
    contents = fetch(storage, [Item("", *file) for file in files])
    return {item.url: checksums.checksum_of(content) for item, content in contents if isinstance(content, bytes)}
