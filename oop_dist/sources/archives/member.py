"""What each archive format provides."""

from typing import Any, NamedTuple, Protocol


class Member(NamedTuple):
    """A file inside an archive, and its place there."""

    name: str
    size: int
    checksum: int  # CRC-32 of the content
    place: tuple[Any, ...]  # empty for a file that is no image, which is only counted
    sample_key: str | None = None
    target: str | None = None  # for a link, the name that it points to
    fault: str = ""  # why it cannot be read


class DamagedError(Exception):
    """The archive cannot be read past this point."""


class Reader(Protocol):
    def read(self, place: tuple[Any, ...], size: int) -> bytes:
        """A member's content. Reading members in their order is the fast way."""
