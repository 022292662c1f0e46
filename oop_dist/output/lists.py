"""Storing the lists of shards' images."""

import hashlib

from oop_dist.output import manifest, writer
from oop_dist.output.manifest import Shard
from oop_dist.output.reader import Output
from oop_dist.sources.items import Item
from oop_dist.storage import urls

UNNUMBERED = -1
_LIST_BYTES = 2**19


class ListWriter:
    """Stores shards' lists, many to a file, and gives back the records that point at them."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self._written: list[Shard] = []
        self._waiting: list[Shard] = []
        self._content = bytearray()

    def add(self, items: list[Item], number: int = UNNUMBERED) -> None:
        ids = [item.image_id for item in items]
        start = len(self._content)
        self._content += manifest.pack_items(items)
        self._waiting.append(
            Shard(
                number=number,
                size=len(items),
                gone=sum(item.gone for item in items),
                digest=self._digest(items),
                first=min(ids, default=""),
                last=max(ids, default=""),
                archive=items[0].url if items and items[0].place else "",
                list_name="",
                start=start,
                end=len(self._content),
                excluded=sum(item.excluded for item in items),
            )
        )
        if len(self._content) > _LIST_BYTES:
            self._flush()

    def revise(self, shard: Shard, old: list[Item], new: list[Item]) -> None:
        if new != old:
            self.add(new, shard.number)

    def finish(self) -> list[Shard]:
        self._flush()
        return self._written

    def _digest(self, items: list[Item]) -> str:
        """It leaves out whether images are gone or excluded, since that changes no result."""
        rows = [f"{item.image_id}\0{item.revision}\0{urls.bare(item.url)}\0{item.sample_key}" for item in items]
        work = "\0".join([self._output.fingerprint, *rows])
        return hashlib.sha256(work.encode(errors="surrogatepass")).hexdigest()[:24]

    def _flush(self) -> None:
        if self._waiting:
            name = writer.add_lists(self._output, bytes(self._content))
            self._written += [shard._replace(list_name=name) for shard in self._waiting]
            self._waiting, self._content = [], bytearray()
