"""The task of a run: fetch, search and publish some shards. Pixels and proposals never leave the worker."""

import contextlib
import functools
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from oop_dist.decoding import Content, RasterFile
from oop_dist.errors import ImageError, OneFileError
from oop_dist.executors.isolation import Isolated
from oop_dist.executors.task import is_after_loss
from oop_dist.output import Output, shard_files, writer
from oop_dist.output.commits import IN_PARTS, Commit
from oop_dist.output.image_rows import ImageRow
from oop_dist.output.shard_files import Stored
from oop_dist.output.tables import Result
from oop_dist.runs.method import Method
from oop_dist.runs.scenes.parts import finished_scene
from oop_dist.runs.scenes.scene import Scene
from oop_dist.runs.search.batching import Batch, Work
from oop_dist.runs.search.searching import Searcher
from oop_dist.sources import checksums
from oop_dist.sources.absence import Absence
from oop_dist.sources.bad_objects import cause_of
from oop_dist.sources.items import Item
from oop_dist.sources.loading import fetch_images
from oop_dist.storage import urls
from oop_kernels.errors import UsageError
from oop_kernels.proposals import Proposals

_BRIEF = 1.0  # seconds


class _Draft:
    """A shard's next files: the earlier results that are still valid, and the images that must be read."""

    def __init__(self, output: Output, work: Work, has_files: bool) -> None:
        self.shard, self.computed = work.shard, 0
        self.found: dict[str, Stored] = {}
        self.pending: dict[str, str] = {}
        self.scenes: list[Scene] = []
        self.to_read: list[Item] = []
        earlier = shard_files.earlier_results(output, work.shard) if has_files else {}
        private = {url: url for url in work.assignment.private_urls}
        for item in output.items(work.shard):
            absence = Absence.GONE if item.gone else Absence.EXCLUDED if item.excluded else None
            if stored := earlier.pop(item.image_id, None):
                self.found[item.image_id] = stored
            # A version says that a file is unchanged only at the same place.
            if stored and stored.revision == item.revision and (absence or stored.result[0].source == _source(item)):
                self.found[item.image_id] = _carried_over(stored, item)
            elif cause := absence or work.assignment.passed_over.get(item.image_id):
                self.pending[item.image_id] = str(cause)
            else:
                self.to_read.append(item._replace(url=private[item.url]) if item.url in private else item)
        # What is left belongs to ids that the shard no longer has.
        self._renamed = {stored.checksum: stored for stored in earlier.values()}

    def reusable(self, item: Item, checksum: str) -> Stored | None:
        """An earlier result for the same bytes and sidecars, if the file was only touched, moved or renamed."""
        own = self.found.get(item.image_id)
        stored = own if own and own.checksum == checksum else self._renamed.get(checksum)
        if not stored or not checksums.is_exact(checksum):
            return None
        is_retry = stored.result[0].error and item.attempt and not stored.revision.endswith(f"+{item.attempt}")
        return None if is_retry else stored


class ShardWorker:
    """A worker's state for a run: it fetches, searches and publishes batches of shards."""

    def __init__(self, output: Output, method: Method, generation: int, started: float) -> None:
        self._output, self._generation, self._started = output, generation, started
        # Built when the first image needs it, so that the compiled functions load while the next ones are on their way.
        self._search = Isolated(functools.partial(Searcher, method))
        self._is_warm = False

    def __call__(self, batch: Batch) -> tuple[dict[int, Commit], dict[Scene, int]]:
        """Search and publish a batch. Returns the commits by shard number, and the shard number of each scene found.

        One stream of reads runs ahead through the whole batch, and writes follow behind.
        """
        scenes: dict[Scene, int] = {}
        is_retry, writes = is_after_loss(), {}  # The lost worker may have published some of the batch.
        with ThreadPoolExecutor(8) as threads:
            drafts = list(threads.map(lambda work: _Draft(self._output, work, work.has_files or is_retry), batch))
            wanted = [item for draft in drafts for item in draft.to_read]
            with contextlib.closing(fetch_images(self._output.storage, wanted)) as contents:
                while drafts:
                    draft = drafts.pop(0)
                    for item, content in itertools.islice(contents, len(draft.to_read)):
                        try:
                            draft.found[item.image_id] = self._process_image(draft, item, content)
                        except OneFileError as error:
                            draft.pending[item.image_id] = cause_of(error, item.url)
                    scenes |= dict.fromkeys(draft.scenes, draft.shard.number)
                    writes[draft.shard.number] = threads.submit(self._publish, draft)
                next(contents, None)  # `fetch` keeps its archive open for the next task only if it runs to its end
        return {number: write.result() for number, write in writes.items()}, scenes

    def _process_image(self, draft: _Draft, item: Item, content: Content | ImageError | OneFileError) -> Stored:
        """Reuse an earlier result, or else search the image. Raises `OneFileError` if it must stay pending."""
        if isinstance(content, OneFileError):
            raise content
        checksum = ""
        if not isinstance(content, ImageError):
            checksum = checksums.checksum_of(content)
            if stored := draft.reusable(item, checksum):
                return _carried_over(stored, item)
        result = self._result(draft, item, content)
        draft.computed += 1
        return Stored(item.revision, checksum, result)

    def _result(self, draft: _Draft, item: Item, content: Content | ImageError) -> Result:
        began, names = time.perf_counter(), (item.image_id, _source(item), item.sample_key)
        try:
            if isinstance(content, ImageError):
                raise content
            found = self._search(content)
            # A sample's times are scaled up, so they must not include loading code, or compiling it for a new shape.
            if "sample" in self._output.settings and (not self._is_warm or time.perf_counter() < began + _BRIEF):
                self._is_warm, began = True, time.perf_counter()
                found = self._search(content)
            if not found:
                assert isinstance(content, RasterFile)
                draft.scenes.append(scene := Scene.of(self._output, item, content.size))
                if not (finished := finished_scene(self._output, scene)):
                    raise OneFileError(IN_PARTS)
                found, began = finished[0], began - finished[1]
        except (ImageError, UsageError) as error:
            fault = error if isinstance(error, ImageError) else ImageError("unsupported", str(error))
            row = ImageRow(*names, "failed", urls.printable(str(fault)), 0, 0, 0, time.perf_counter() - began)
            return row, Proposals.empty()
        counts = found.width, found.height, len(found.proposals)
        row = ImageRow(*names, "ok", None, *counts, time.perf_counter() - began, found.n_views, **found.facts._asdict())
        return row, found.proposals

    def _publish(self, draft: _Draft) -> Commit:
        output, shard = self._output, draft.shard
        files = shard_files.encode(output, shard.digest, draft.found, draft.pending, draft.computed, self._started)
        return writer.publish(output, self._generation, shard, files)


def _source(item: Item) -> str:
    return urls.printable(urls.bare(item.url))


def _carried_over(stored: Stored, item: Item) -> Stored:
    row, proposals = stored.result
    row = row._replace(image_id=item.image_id, source=_source(item), sample_key=item.sample_key)
    return Stored(item.revision, stored.checksum, (row, proposals))
