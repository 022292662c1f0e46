"""One image of a dataset, and where its bytes are."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from oop_dist.decoding.sidecars import Sidecars

MISSING = "missing"  # the version of a file that a list names but storage lacks
UNKNOWN = "unknown"  # the version of one that storage would not describe
UNSUPPORTED = "unsupported: "  # starts the version of a member that cannot be read, and is followed by the reason


class Item(NamedTuple):
    """An image's id, and the file or archive member that holds it."""

    image_id: str
    url: str  # the file, or the archive that holds it
    size: int
    version: str  # changes whenever the content does; a `|` may add the version of its sidecars or its archive
    sample_key: str | None = None
    place: tuple[Any, ...] = ()  # where in the archive, in its format's own terms; empty for a plain file
    gone: bool = False  # it was absent when its input was last listed
    attempt: int = 0  # incremented to have a failed image tried again
    excluded: bool = False  # a member that --include or --exclude dropped when its archive was last indexed
    list_id: str = ""  # identifies the list file that named it, if any
    checksum: str = ""  # if set, other content is refused when the image is fetched
    sidecars: Sidecars | None = ()  # None if nobody has looked for them
    decoding: Mapping[str, Any] | None = None  # the bands and stretch that a run recorded

    @property
    def revision(self) -> str:
        """The version and the attempt. A stored result is valid for as long as this is unchanged."""
        return f"{self.version}+{self.attempt}" if self.attempt else self.version
