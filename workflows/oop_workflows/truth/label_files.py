"""Reads label files from any storage, and parses their text, JSON, XML and numbers."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar
from xml.etree import ElementTree

from oop_dist.storage import Storage
from oop_dist.storage.urls import is_local
from oop_dist.storage.urls import name as base_name
from oop_kernels.errors import OopError

# What a missing field, or a value of the wrong type, raises in a reader.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)

_REMOTE_READS_AT_ONCE = 32
_REMOTE_BATCH = 256

_Key = TypeVar("_Key")
_Content = TypeVar("_Content")


@dataclass(frozen=True)
class LabelFiles:
    """Files of one format under `folder`."""

    storage: Storage
    folder: str
    urls: Sequence[str]

    def name(self, url: str) -> str:
        """The path below the folder, without its extension."""
        return url[len(self.folder) :].lstrip("/").rpartition(".")[0]

    def contents(self) -> Iterator[tuple[str, bytes]]:
        return zip(self.urls, read_each(self.folder, self.storage.read, self.urls), strict=True)


def read_each(where: str, read: Callable[[_Key], _Content], keys: Sequence[_Key]) -> Iterator[_Content]:
    """Call `read` on each key, in order. If `where` is remote, several reads run at once."""
    if is_local(where):
        yield from map(read, keys)
        return
    with ThreadPoolExecutor(_REMOTE_READS_AT_ONCE) as pool:
        for start in range(0, len(keys), _REMOTE_BATCH):
            yield from pool.map(read, keys[start : start + _REMOTE_BATCH])


def suffix(url: str) -> str:
    """The extension in lower case, without its dot."""
    _, dot, extension = base_name(url).rpartition(".")
    return extension.lower() if dot else ""


def not_utf8(url: str) -> OopError:
    return OopError(f"{url} is not UTF-8 text; save it again with that encoding.")


def decode_text(url: str, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(url) from None


def parse_json(url: str, data: bytes) -> Any:
    try:
        return json.loads(data)
    except UnicodeDecodeError:
        raise not_utf8(url) from None
    except (ValueError, RecursionError) as error:
        raise OopError(f"{url} is not valid JSON: {error}.") from None


def parse_xml(url: str, data: bytes) -> ElementTree.Element:
    """The root element, with namespaces removed from the tags."""
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise OopError(f"{url} is not well-formed XML in UTF-8 or the encoding that it declares: {error}.") from None
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root


def unreadable(url: str, part: str, error: Exception) -> OopError:
    """The message for one of the `MALFORMED` errors, met in `part` of a file."""
    reason = f'it has no "{error.args[0]}"' if isinstance(error, KeyError) else str(error)[:200].rstrip(".")
    return OopError(f"Cannot read {part} of {url}: {reason}.")


def number(text: str) -> float:
    """Parse a number with a decimal point or comma. Labelling tools never write thousands separators."""
    return float(text.replace(",", "."))
