"""What a reader needs to know of a run's shards, stored in one small file for a large, complete run.

Reading such a run's state takes hundreds of listings. The file is only a cache: a complete run changes only by a new
generation of its manifest, and a reader checks each shard's digest when it reads it.
"""

import contextlib
import gzip
import json
import zlib
from typing import NamedTuple

from oop_dist.errors import StorageError
from oop_dist.output.commits import State
from oop_dist.output.reader import Output

_LEAST_SHARDS = 1000  # A smaller run is listed in two or three requests.


class Entry(NamedTuple):
    """A shard that holds results. The first four fields are those of its `Shard`."""

    number: int
    digest: str
    first: str
    last: str
    rows: int  # images with a result


def entries(state: State) -> list[Entry]:
    return [Entry(shard.number, shard.digest, shard.first, shard.last, state.rows(shard)) for shard in state.finished]


def save(output: Output, state: State) -> None:
    """Bring the stored catalogue up to date, if the run is large enough to have one."""
    if len(state.manifest.shards) < _LEAST_SHARDS:
        return
    storage, url = output.storage.impatient(), output.layout.catalogue
    with contextlib.suppress(StorageError):
        if not state.complete:
            storage.remove(url)
            return
        # By column, which is quicker to parse and compresses better.
        columns = list(zip(*entries(state), strict=True))
        record = {"run_id": output.run_id, "generation": state.manifest.generation, "columns": columns}
        storage.write(url, gzip.compress(json.dumps(record).encode(), compresslevel=3, mtime=0))


def load(output: Output) -> list[Entry] | None:
    """The shards of a complete run; None if no catalogue is stored, or it is damaged or out of date."""
    storage, layout = output.storage, output.layout
    with contextlib.suppress(gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError):
        record = json.loads(gzip.decompress(storage.read_if_present(layout.catalogue) or b""))
        is_superseded = storage.read_if_present(layout.manifest(record["generation"] + 1)) is not None
        if record["run_id"] == output.run_id and not is_superseded:
            return list(map(Entry._make, zip(*record["columns"], strict=True)))
    return None
