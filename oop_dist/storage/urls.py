"""Locations are plain strings: an absolute local path, or `protocol://...`."""

import os
import posixpath
import re
from collections.abc import Iterable

from oop_kernels.errors import UsageError

Location = str | os.PathLike[str]

_PROTOCOL = re.compile(r"([A-Za-z][\w+.-]+)://")
_CHAINED = re.compile(r"[\w+.-]+(://.*)?::.*://")
# A password may hold slashes, as half of AWS's secret keys do; a port before a path is none.
_SECRET = re.compile(
    r"^[^/]*//[^/@[]*:(?:[^/@]*|(?!\d+/)[^@]*)@|^https?:.*[?&][\w-]*(sig|signature|token|key)=", re.IGNORECASE
)


def absolute(location: Location) -> str:
    """The one spelling of a path or URL that is stored and compared."""
    text = os.fspath(location)
    if _SECRET.search(text) and not is_local(text):
        raise UsageError("URLs are recorded in the output, so give passwords and tokens with --storage-option.")
    if _CHAINED.match(text):
        raise UsageError("Chained URLs (with '::') are not supported; name the folder or the archive itself.")
    if not text:
        raise UsageError("A path is empty.")
    text = text.removeprefix("file://").removeprefix("local://")
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def protocol(url: str) -> str:
    match = _PROTOCOL.match(url)
    return match[1] if match else "file"


def is_local(url: str) -> bool:
    return not _PROTOCOL.match(url)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def origin(url: str) -> str:
    """`s3://bucket` or `https://host`; empty for a local path."""
    return "" if is_local(url) else "/".join(url.split("/", 3)[:3])


def parent(url: str) -> str:
    """The enclosing folder, with no trailing slash: the local root is the empty string."""
    return url if url == origin(url) else url.rpartition("/")[0]


def name(url: str) -> str:
    return url.rpartition("/")[2]


def resolve(reference: str, folder: str) -> str:
    """The absolute form of a path or URL that is written in a file in `folder`."""
    if not is_local(reference) or reference.startswith(("/", "~/")):
        return absolute(reference)
    start = origin(folder)
    return start + posixpath.normpath(f"{folder[len(start) :]}/{reference}")


def common_folder(folders: Iterable[str]) -> str:
    """The deepest folder that holds all of these, which share an origin."""
    return "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071 (whole parts)


def printable(text: str) -> str:
    """Valid Unicode for a file name: bytes that are not UTF-8 become `\\xNN`."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")
