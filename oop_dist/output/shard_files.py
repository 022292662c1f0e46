"""A shard's results as the content of its two files, and back."""

import collections
import io
import json
import time
from typing import NamedTuple

from oop_dist.output import commits, tables
from oop_dist.output.commits import CommitRecord
from oop_dist.output.manifest import Shard
from oop_dist.output.reader import Output
from oop_dist.output.writer import ShardFiles


class Stored(NamedTuple):
    """A result, and what it was made from."""

    revision: str
    checksum: str  # of the content; empty if there was none to read
    result: tables.Result


def earlier_results(output: Output, shard: Shard) -> dict[str, Stored]:
    """What the shard's files hold, by image id.

    A crash may have left one file newer than the other, so an image counts only where the two agree about it.
    """
    urls = output.layout.proposals(shard.number), output.layout.images(shard.number)
    proposals, images = (io.BytesIO(output.storage.read_if_present(url) or b"") for url in urls)
    if not (commits.read_record(proposals) and commits.read_record(images)):
        return {}
    try:
        newer, older = (json.loads(tables.footer(file)[commits.CONTENTS_KEY]) for file in (proposals, images))
        if not newer["fingerprint"] == older["fingerprint"] == output.fingerprint:
            return {}
        counts = (count for _, _, count in newer["images"].values())
        boxes = dict(zip(newer["images"], tables.split(tables.read(proposals), counts), strict=True))
        rows = {row.image_id: row for row in tables.image_rows(tables.read_images(images))}
    except tables.UNREADABLE:
        return {}
    return {
        image_id: Stored(entry[0], entry[1], (rows[image_id], boxes[image_id]))
        for image_id, entry in older["images"].items()
        if entry == newer["images"].get(image_id)
    }


def encode(
    output: Output, digest: str, found: dict[str, Stored], pending: dict[str, str], computed: int, started: float
) -> ShardFiles:
    """The files of the shard with this digest.

    Args:
        pending: the cause for each image without a current result. An older one in `found` is kept but not counted,
            since it is valid again if the content turns out to be the same.
    """
    ordered = [found[image_id] for image_id in sorted(found)]
    rows = [row for _, _, (row, _) in ordered]
    current = [row for row in rows if row.image_id not in pending]
    causes = collections.Counter(row.error.partition(":")[0] for row in current if row.error)
    by_cause: dict[str, list[str]] = {}
    for image_id, cause in sorted(pending.items()):
        by_cause.setdefault(cause, []).append(image_id)
    record = CommitRecord(
        digest=digest,
        ok=len(current) - causes.total(),
        failed=dict(causes),
        proposals=sum(row.n_proposals for row in current),
        computed=computed,
        started=started,
        finished=time.time(),
        pending=by_cause,
        unread_pages=sum(row.unread_pages or 0 for row in current),
        zoomed=sum((row.n_views or 0) > 2 for row in current),
    )
    contents = {row.image_id: (revision, checksum, row.n_proposals) for revision, checksum, (row, _) in ordered}
    metadata = {
        commits.CONTENTS_KEY: json.dumps({"fingerprint": output.fingerprint, "images": contents}),
        commits.RECORD_KEY: json.dumps(record),
    }
    schema = tables.proposals_schema(output.settings)
    proposals = tables.encode_proposals([result for _, _, result in ordered], schema, metadata)
    return ShardFiles(record, proposals, tables.encode_images(rows, metadata))
