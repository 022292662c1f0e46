"""Sharing the reading of a long, plain tar among all workers. Finished parts are stored, so a kill loses little."""

import contextlib
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from oop_dist.errors import OneFileError
from oop_dist.output import Output, manifest, writer
from oop_dist.sources.archives import tars
from oop_dist.sources.archives.member import Member
from oop_dist.sources.bad_objects import ObjectReads
from oop_dist.storage import File, urls

PART_BYTES = 2**28


class TarPart(NamedTuple):
    file: File
    start: int
    stop: int
    url: str  # of its stored entries


def missing(output: Output, archives: Iterable[File]) -> dict[str, list[TarPart]]:
    """The parts that are not stored yet, by the URL of each long tar that has any."""
    parts = [part for file in archives for part in _parts(output, file)]
    stored = {file.url for file in output.storage.walk(output.layout.tar_parts)} if parts else set()
    by_tar: dict[str, list[TarPart]] = {}
    for part in parts:
        if part.url not in stored:
            by_tar.setdefault(part.file.url, []).append(part)
    return by_tar


def stored_entries(output: Output, file: File) -> Iterator[tars.Entry]:
    for part in _parts(output, file):
        # What a missing or damaged part holds is read from the tar itself.
        with contextlib.suppress(gzip.BadGzipFile, EOFError, zlib.error, ValueError):
            content = gzip.decompress(output.storage.read_if_present(part.url) or b"")
            for start, end, fields in json.loads(content):
                member = fields and Member(*fields)
                yield tars.Entry(start, end, member and member._replace(place=tuple(member.place)))


def _parts(output: Output, file: File) -> list[TarPart]:
    if file.size < 2 * PART_BYTES or not urls.bare(file.url).lower().endswith(".tar"):
        return []
    prefix, starts = f"{output.layout.tar_parts}/{manifest.digest(file)}", range(0, file.size, PART_BYTES)
    return [TarPart(file, start, start + PART_BYTES, f"{prefix}-{start}-{PART_BYTES}.json.gz") for start in starts]


def read_part(output: Output, reads: ObjectReads, part: TarPart) -> None:
    url, size, _ = part.file
    with contextlib.suppress(OneFileError):  # The task that indexes the whole archive meets it too, and reports it.
        entries = reads(url, lambda storage: tars.entries_between(storage.open(url, size), part.start, part.stop))
        writer.add_part(output, part.url, gzip.compress(json.dumps(entries).encode(), 1))
