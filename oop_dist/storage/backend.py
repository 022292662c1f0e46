"""What each kind of storage provides. `Storage` adds retries and messages."""

import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from oop_dist.storage import urls


class File(NamedTuple):
    """A file in a listing."""

    url: str
    size: int
    version: str  # changes whenever the content does


class Page(NamedTuple):
    """Part of a listing, small enough to hold in memory and to request again after a failure."""

    files: list[File]
    following: list[str]  # cursors of further pages
    dangling: Sequence[str] = ()  # links that lead nowhere


class Backend(Protocol):
    """The operations on one kind of storage, without retries."""

    def read(self, url: str, start: int | None, end: int | None) -> bytes: ...
    def write(self, url: str, data: bytes | Path, durable: bool = True) -> str: ...
    def create(self, url: str, data: bytes) -> None: ...
    def stat(self, url: str) -> File | None: ...
    def is_folder(self, url: str) -> bool: ...
    def page(self, url: str, cursor: str) -> Page: ...
    def pick(self, folder: str, prefix: str, is_wanted: Callable[[str], bool], most: int) -> Page: ...
    def remove(self, url: str) -> None: ...


def temporary_beside(url: str) -> str:
    """A new temporary URL in the same folder, with a hidden name that Parquet readers ignore."""
    return f"{urls.parent(url)}/.oop-{secrets.token_hex(8)}.tmp"


def is_temporary(url: str) -> bool:
    return bool(re.fullmatch(r"\.oop-[0-9a-f]{16}\.tmp", urls.name(url)))
