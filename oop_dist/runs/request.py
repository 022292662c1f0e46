"""What one `oop run` command asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from oop_dist.runs.method import Method
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError

MAX_SHARD_SIZE = 100_000


@dataclass(frozen=True)
class Request:
    inputs: Sequence[urls.Location]
    output: str
    method: Method
    storage: Storage = field(default_factory=Storage)
    selection: Selection = field(default_factory=Selection)
    shard_size: int | None = None
    overwrite: bool = False
    retry_failed: bool = False
    prune: bool = False
    moved_from: Sequence[urls.Location] = ()
    not_moved: bool = False
    sample: int | None = None

    def __post_init__(self) -> None:
        if not self.inputs:
            raise UsageError("Name at least one input.")
        if self.shard_size is not None and not 1 <= self.shard_size <= MAX_SHARD_SIZE:
            raise UsageError(f"The shard size must be from 1 to {MAX_SHARD_SIZE:,}.")
        if self.sample is not None and self.sample < 1:
            raise UsageError("A sample needs at least one image.")
        if self.sample and (self.prune or self.retry_failed or self.moved_from):
            raise UsageError("A sample is never revised, so it takes no --prune, --retry-failed or --moved-from.")
