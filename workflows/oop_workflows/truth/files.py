"""Label files on any storage, as bytes, text and numbers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from oop_dist.storage import Storage
from oop_dist.urls import is_local
from oop_dist.urls import name as base_name
from oop_kernels.errors import OopError

_REMOTE_READS_AT_ONCE = 32
_REMOTE_BATCH = 1024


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
        if is_local(self.folder):
            yield from zip(self.urls, map(self.storage.read, self.urls), strict=True)
            return
        with ThreadPoolExecutor(_REMOTE_READS_AT_ONCE) as pool:
            for start in range(0, len(self.urls), _REMOTE_BATCH):
                batch = self.urls[start : start + _REMOTE_BATCH]
                yield from zip(batch, pool.map(self.storage.read, batch), strict=True)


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


def number(text: str) -> float:
    """A number as a program wrote it. Programs follow the locale's decimal comma but never group thousands."""
    return float(text.replace(",", "."))
