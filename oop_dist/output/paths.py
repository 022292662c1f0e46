"""The name of every file under an output."""

import contextlib
import re
from typing import NamedTuple

from oop_dist.errors import StorageError
from oop_dist.sources.own_files import RUN_RECORD
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import UsageError

FORMAT = 3
READABLE_FORMATS = (1, 2, 3)

_SHARD_FILE = re.compile(r"shard=(\d{6,})/proposals\.parquet|_images/shard=(\d{6,})/images\.parquet")
_RUN_FILE = re.compile(
    r"_run/(scenes/\w+/[\w-]+\.npz|catalogue\.json\.gz)|"
    r"_run/((run|progress|snapshot|driver-\w+|manifests/\d+)\.json|lists/\w+\.jsonl\.gz|indexing/[\w-]+\.json\.gz)"
)


class Layout(NamedTuple):
    url: str

    @property
    def record(self) -> str:
        return f"{self.url}/{RUN_RECORD}"

    @property
    def progress(self) -> str:
        return f"{self.url}/_run/progress.json"

    @property
    def snapshot(self) -> str:
        return f"{self.url}/_run/snapshot.json"

    @property
    def catalogue(self) -> str:
        return f"{self.url}/_run/catalogue.json.gz"

    @property
    def heartbeats(self) -> str:
        """The URL prefix of the drivers' heartbeat files."""
        return f"{self.url}/_run/driver-"

    @property
    def tar_parts(self) -> str:
        """The folder that holds the partial indexes of long tars."""
        return f"{self.url}/_run/indexing"

    @property
    def scenes(self) -> str:
        """The URL prefix of the saved parts of unfinished scenes."""
        return f"{self.url}/_run/scenes/"

    def manifest(self, generation: int) -> str:
        return f"{self.url}/_run/manifests/{generation:06d}.json"

    def item_list(self, name: str) -> str:
        return f"{self.url}/_run/lists/{name}.jsonl.gz"

    def proposals(self, shard: int) -> str:
        return f"{self.url}/shard={shard:06d}/proposals.parquet"

    def images(self, shard: int) -> str:
        return f"{self.url}/_images/shard={shard:06d}/images.parquet"

    def shard_of(self, url: str) -> int | None:
        match = _SHARD_FILE.fullmatch(url, len(self.url) + 1)
        return int(match[1] or match[2]) if match else None

    def is_ours(self, url: str) -> bool:
        return self.shard_of(url) is not None or is_temporary(url) or bool(_RUN_FILE.fullmatch(url, len(self.url) + 1))


def require_outside_runs(storage: Storage, url: str) -> None:
    """Refuse a place inside a run's output, where a stray file would break Parquet readers."""
    folder = url
    while folder != urls.origin(url):
        # Credentials may be limited to the folder that is written.
        with contextlib.suppress(StorageError):
            if storage.impatient().stat(Layout(folder).record):
                raise UsageError(
                    f"{url} is inside the run {folder}, where a stray file breaks Parquet readers; write it elsewhere."
                )
        folder = urls.parent(folder)
