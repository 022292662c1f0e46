"""The name of every file under an output."""

import re
from typing import NamedTuple

from oop_dist.storage.backend import is_temporary

FORMAT = 1

_SHARD_FILE = re.compile(r"shard=(\d{6,})/proposals\.parquet|_images/shard=(\d{6,})/images\.parquet")
_RUN_FILE = re.compile(r"_run/(run\.json|progress\.json|manifests/\d+\.json|lists/[0-9a-f]+\.jsonl\.gz)")


class Layout(NamedTuple):
    url: str

    @property
    def record(self) -> str:
        return f"{self.url}/_run/run.json"

    @property
    def progress(self) -> str:
        return f"{self.url}/_run/progress.json"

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
