"""Writing a shard's two files, and recovering from an older pair whatever still stands."""

import collections
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from oop_dist.errors import IncompleteError
from oop_dist.output import Output, commits, tables
from oop_dist.output.commits import Commit, Receipt
from oop_dist.output.manifest import Manifest, Shard

_CONTENTS_KEY = "oop.contents"


class Revised(NamedTuple):
    """A result, and what it was made from."""

    revision: str
    checksum: str  # of the content, which a new download keeps; empty if the image failed
    result: tables.Result


def earlier_results(output: Output, shard: Shard) -> dict[str, Revised]:
    """What the shard's files hold, by image id.

    A crash may have left one file newer than the other, so an image counts only where the two agree about it.
    """
    urls = output.layout.proposals(shard.number), output.layout.images(shard.number)
    proposals, images = (io.BytesIO(output.storage.read_if_present(url) or b"") for url in urls)
    if not (commits.read_receipt(proposals) and commits.read_receipt(images)):
        return {}
    try:
        newer, older = (json.loads(tables.footer_entry(file, _CONTENTS_KEY)) for file in (proposals, images))
        if not newer["fingerprint"] == older["fingerprint"] == output.fingerprint:
            return {}
        counts = (count for _, _, count in newer["images"].values())
        boxes = dict(zip(newer["images"], tables.split(tables.read(proposals), counts), strict=True))
        rows = {row.image_id: row for row in tables.image_rows(tables.read_images(images))}
    except tables.UNREADABLE:
        return {}
    return {
        image_id: Revised(entry[0], entry[1], (rows[image_id], boxes[image_id]))
        for image_id, entry in older["images"].items()
        if entry == newer["images"].get(image_id)
    }


def publish(
    output: Output, generation: int, shard: Shard, found: dict[str, Revised], computed: int, started: float
) -> Commit:
    ordered = [found[image_id] for image_id in sorted(found)]
    rows = [row for _, _, (row, _) in ordered]
    causes = collections.Counter(row.error.partition(":")[0] for row in rows if row.error)
    proposals = sum(row.n_proposals for row in rows)
    receipt = Receipt(shard.digest, len(rows) - causes.total(), dict(causes), proposals, computed, started, time.time())
    contents = {row.image_id: (revision, checksum, row.n_proposals) for revision, checksum, (row, _) in ordered}
    metadata = {
        _CONTENTS_KEY: json.dumps({"fingerprint": output.fingerprint, "images": contents}),
        commits.RECEIPT_KEY: json.dumps(receipt),
    }
    encoded = tables.encode_proposals([result for _, _, result in ordered], metadata)
    _require_still_wanted(output, generation, shard)
    first = output.storage.write(output.layout.proposals(shard.number), encoded)
    second = output.storage.write(output.layout.images(shard.number), tables.encode_images(rows, metadata))
    return Commit(receipt, (first, second))


def _require_still_wanted(output: Output, generation: int, shard: Shard) -> None:
    """Keeps a run that has been overtaken from writing over its successor's results."""
    with ThreadPoolExecutor(1) as thread:
        later = thread.submit(Manifest(generation).catch_up, output.storage, output.layout)
        present = Output.open_if_present(output.url, output.storage)
    if not present:
        raise IncompleteError(f"A worker finds no run at {output.url}: it was removed, or is not shared by all nodes.")
    if present.run_id != output.run_id or later.result().shards.get(shard.number, shard).digest != shard.digest:
        raise IncompleteError(f"A newer run has taken over {output.url}.")
