"""The task of a run: fetch, search and publish some shards. Pixels and proposals never leave the worker."""

import collections
import contextlib
import functools
import itertools
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from oop_dist.decoding import Content, RasterFile
from oop_dist.errors import ImageError, OneFileError
from oop_dist.executors.isolation import Isolated
from oop_dist.executors.task import is_after_loss
from oop_dist.output import Output
from oop_dist.output.commits import Commit
from oop_dist.output.manifest import Batch, Shard
from oop_dist.output.tables import ImageRow, Result
from oop_dist.runs import publishing
from oop_dist.runs.method import Method
from oop_dist.runs.searching import Found, Searcher
from oop_dist.sources.archives import version_of
from oop_dist.sources.items import Item
from oop_dist.sources.loading import fetch_images
from oop_dist.storage import urls
from oop_kernels.proposals import Proposals

_Search = Callable[[Content], Found]
_Prepared = tuple[Shard, dict[str, publishing.Revised], list[Item]]  # earlier results, and images to read


class ShardWorker:
    def __init__(self, output: Output, method: Method, generation: int, started: float) -> None:
        self._output, self._method, self._generation, self._started = output, method, generation, started
        self._searcher = Isolated(functools.partial(Searcher, method))

    def process(self, batch: Batch) -> dict[int, Commit]:
        return self._process(
            [(shard, has_files or is_after_loss()) for shard, has_files in batch], lambda: self._searcher
        )

    def _process(self, batch: Batch, searcher: Callable[[], _Search]) -> dict[int, Commit]:
        """One stream of reads runs ahead through the whole batch, and writes follow behind."""
        writes: dict[int, Future[Commit]] = {}
        fault = None
        with ThreadPoolExecutor(8) as threads:
            waiting = collections.deque(threads.map(self._prepare, *zip(*batch, strict=True)))
            while waiting:
                try:
                    for shard, found, computed in self._search(waiting, searcher):
                        arguments = self._output, self._generation, shard, found, computed, self._started
                        writes[shard.number] = threads.submit(publishing.publish, *arguments)
                except OneFileError as error:
                    fault = error  # it holds up its own shard only
        done = {number: write.result() for number, write in writes.items()}
        if fault:
            raise fault
        return done

    def _search(
        self, waiting: collections.deque[_Prepared], searcher: Callable[[], _Search]
    ) -> Iterator[tuple[Shard, dict[str, publishing.Revised], int]]:
        wanted = [item for _, _, todo in waiting for item in todo]
        with contextlib.closing(fetch_images(self._output.storage, wanted)) as contents:
            while waiting:
                shard, found, todo = waiting.popleft()
                computed = 0
                for item, content in itertools.islice(contents, len(todo)):
                    data = content.content if isinstance(content, RasterFile) else content
                    checksum = version_of(len(data), zlib.crc32(data)) if isinstance(data, bytes) else None
                    # A dataset that was downloaded again has new file times, and must not cost its search again.
                    if (earlier := found.get(item.image_id)) and earlier.checksum == checksum:
                        found[item.image_id] = earlier._replace(revision=item.revision)
                        continue
                    result = _result(item, content, searcher())
                    checksum = checksum if checksum and not result[0].error else ""
                    found[item.image_id] = publishing.Revised(item.revision, checksum, result)
                    computed += 1
                yield shard, found, computed
            next(contents, None)  # lets it keep its place in an archive

    def _prepare(self, shard: Shard, has_files: bool) -> _Prepared:
        items = self._output.items(shard)
        earlier = publishing.earlier_results(self._output, shard) if has_files else {}
        found = {item.image_id: earlier[item.image_id] for item in items if item.image_id in earlier}
        standing = {(image_id, entry.revision) for image_id, entry in found.items()}
        return (
            shard,
            found,
            [item for item in items if not item.gone and (item.image_id, item.revision) not in standing],
        )


def _result(item: Item, content: Content | ImageError, search: _Search) -> Result:
    began, fault = time.perf_counter(), None
    try:
        if isinstance(content, ImageError):
            raise content
        width, height, proposals, _ = search(content)
    except ImageError as error:
        width, height, proposals, fault = 0, 0, Proposals.empty(), urls.printable(str(error))
    names = item.image_id, urls.printable(item.url), item.sample_key, "failed" if fault else "ok", fault
    return ImageRow(*names, width, height, len(proposals), time.perf_counter() - began), proposals
