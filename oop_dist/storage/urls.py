"""Locations are plain strings: an absolute local path, or `protocol://...`."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from oop_kernels.errors import UsageError

Location = str | os.PathLike[str]

_PROTOCOL = re.compile(r"([A-Za-z][\w+.-]+)://")
_CHAINED = re.compile(r"[\w+.-]+(://[^?]*)?::[^?]*://")
# A password may hold slashes, as half of AWS's secret keys do. But in `host:9000/a@b`, 9000 is a port.
_PASSWORD = re.compile(r"^[^/]*//[^/@[]*:(?:[^/@]*|(?!\d+/)[^@]*)@")
_WEB = re.compile(r"(https?://)([^/?#]*@)?([^?#]*)(?:\?([^#]*))?", re.IGNORECASE)


class PrivateUrl(str):
    """An http(s) URL whose user part or query may be secret.

    As text it is the URL without them, followed by `#` and a hash of the query, and that is all that can be printed or
    stored. Only `Storage` reads `address`, the whole URL, which pickling carries to the workers.
    """

    address: str


def absolute(location: Location) -> str:
    """The canonical form of a path or URL, in which it is stored and compared."""
    if isinstance(location, PrivateUrl):
        return location
    text = os.fspath(location)
    if web := _WEB.match(text):
        text = web[1].lower() + web[3]
    if _PASSWORD.search(text) and not is_local(text):
        raise UsageError("URLs are recorded in the output, so give passwords and tokens with --storage-option.")
    if _CHAINED.match(text):
        raise UsageError("Chained URLs (with '::') are not supported; name the folder or the archive itself.")
    if not text:
        raise UsageError("A path is empty.")
    if web and (web[2] or web[4]):
        tag = hashlib.sha256(f"{text}?{web[4] or ''}".encode(errors="replace")).hexdigest()[:12]
        private = PrivateUrl(f"{text.rstrip('/')}#{tag}")
        private.address = web[1].lower() + web[0][len(web[1]) :]
        return private
    text = text.removeprefix("file://").removeprefix("local://")
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def several(values: Any) -> tuple[Any, ...]:
    """One location or pattern, or any number of them, as a tuple."""
    return (values,) if isinstance(values, str | os.PathLike) else tuple(values)


def address(url: str) -> str:
    """The whole URL, secrets included. Never print or store it."""
    return url.address if isinstance(url, PrivateUrl) else url


def bare(url: str) -> str:
    """A URL without the hash that stands for its query."""
    return url.partition("#")[0] if "#" in url and is_web(url) else url


def is_stripped(url: str) -> bool:
    """Whether this is the stored text of a `PrivateUrl`, which cannot be fetched."""
    return is_web(url) and "#" in url and not isinstance(url, PrivateUrl)


def without_secrets(text: str) -> str:
    """Remove the user part and query from every http(s) URL in a message."""
    return re.sub(r"(https?://)(?:[^/?#\s]*@)?([^?\s]*)(?:\?\S*)?", r"\1\2", text, flags=re.IGNORECASE)


def protocol(url: str) -> str:
    match = _PROTOCOL.match(url)
    return match[1] if match else "file"


def is_local(url: str) -> bool:
    return not _PROTOCOL.match(url)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def origin(url: str) -> str:
    """`s3://bucket` or `https://host`; empty for a local path."""
    return "" if is_local(url) else "/".join(bare(url).split("/", 3)[:3])


def parent(url: str) -> str:
    """The enclosing folder, with no trailing slash: the local root is the empty string."""
    return origin(url) if bare(url) == origin(url) else url.rpartition("/")[0]


def lineage(url: str) -> Iterator[str]:
    """A URL and each of its ancestors, up to its origin."""
    yield url
    while url != (url := parent(url)):
        yield url


def is_within(url: str, folder: str) -> bool:
    """Whether a URL is this folder, or lies below it."""
    return f"{url}/".startswith(f"{folder}/")


def name(url: str) -> str:
    return bare(url).rpartition("/")[2]


def resolve(reference: str, file: str) -> str:
    """The absolute form of a path or URL that is written in `file`. A relative one shares the file's user part."""
    if not is_local(reference) or reference.startswith(("/", "~/")):
        return absolute(reference)
    start = origin(file)
    path = posixpath.normpath(f"{parent(file)[len(start) :]}/{reference}")
    return (
        absolute(f"{web[1]}{web[2] or ''}{name(start)}{path}") if (web := _WEB.match(address(file))) else start + path
    )


def common_folder(folders: Iterable[str]) -> str:
    """The deepest folder that holds all of these, which share an origin."""
    return "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))  # noqa: RUF071 (whole parts)


def printable(text: str) -> str:
    """Valid Unicode for a file name: bytes that are not UTF-8 become `\\xNN`."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")
