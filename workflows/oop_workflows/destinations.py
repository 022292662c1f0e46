"""Where exports, crops and pictures are written: never inside a run, and never outside the folder named."""

import collections
import hashlib
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from oop_dist.output import Output
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError

_FORBIDDEN = re.compile(r"[\x00-\x1f\\/]")
_LONGEST_NAME = 230  # bytes, which leaves room for a suffix and for a temporary's prefix
_WRITERS = 16
_LARGEST = 1 << 26


def target_url(target: urls.Location, output: Output | None) -> str:
    url = urls.absolute(target)
    if output and f"{url}/".startswith(f"{output.url}/"):
        raise UsageError(f"{url} is inside the run, where a stray file breaks Parquet readers; write it elsewhere.")
    return url


def require_folder(storage: Storage, url: str) -> None:
    if storage.stat(url):
        raise UsageError(f"{url} is a file; name a folder.")


def safe_path(image_id: str) -> str:
    """A relative path that stays below its folder. Ordinary ids are kept, and distinct ids stay so."""
    return "/".join(map(safe_name, image_id.split("/")))


def safe_name(name: str) -> str:
    """One part of a path."""
    encoded = name.encode(errors="replace")
    if name.strip(". ") and not _FORBIDDEN.search(name) and len(encoded) <= _LONGEST_NAME:
        return name
    plain = _FORBIDDEN.sub("_", encoded[-100:].decode(errors="ignore")).strip(". ")
    return f"{hashlib.sha256(encoded).hexdigest()[:10]}~{plain}"


@contextmanager
def streamed(storage: Storage, url: str) -> Iterator[BinaryIO]:
    """A file to write bit by bit, which appears at `url` whole or not at all."""
    if storage.is_folder(url):
        raise UsageError(f"{url} is a folder; name a file.")
    with tempfile.TemporaryDirectory(prefix="oop-") as folder:
        with open(path := Path(folder, "content"), "wb") as file:
            yield file
        storage.publish(url, path)


def write_files(storage: Storage, files: Iterable[tuple[str, bytes]], *, durable: bool = False) -> None:
    """Write many small files, a few at a time, so that making the next overlaps the wait for the last."""
    writing: collections.deque[Future[str]] = collections.deque()
    with ThreadPoolExecutor(_WRITERS) as threads:
        for url, content in files:
            writing.append(threads.submit(storage.write, url, content, durable=durable))
            if len(writing) > 2 * _WRITERS:
                writing.popleft().result()
        for write in writing:
            write.result()


def replaceable(storage: Storage, url: str, parse: Callable[[bytes], object], what: str) -> str:
    """The URL, if it is free or holds an earlier `what`: never the labels or anything else named by mistake."""
    if storage.is_folder(url):
        raise UsageError(f"{url} is a folder; name the {what} file to write.")
    if (existing := storage.stat(url)) and existing.size:
        try:
            parse(storage.read(url, 0, _LARGEST))
        except UsageError:
            raise UsageError(f"{url} exists and is not an earlier {what}; choose another name.") from None
    return url
