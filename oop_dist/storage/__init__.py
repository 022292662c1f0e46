"""Files on any fsspec URL: literal names, atomic writes, retries with backoff, and no secret in any message."""

import contextlib
import copy
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from oop_dist.errors import NotFoundError, OneFileError, RefusedError, StorageError
from oop_dist.storage import credentials, urls
from oop_dist.storage.backend import Backend, File, Page
from oop_dist.storage.disk import LocalBackend
from oop_dist.storage.ranges import RangeFile
from oop_kernels.errors import OopError, UsageError

__all__ = ["REMOTE_BLOCK", "File", "Storage"]

T = TypeVar("T")

REMOTE_BLOCK = 2**23  # bytes that an open file asks for at a time


class Storage:
    """Reads, writes and lists files. It is picklable, so tasks can carry it. Every failure is a `StorageError`.

    Args:
        options: fsspec storage options, for every protocol or nested under one: `{"s3": {"anon": True}}`.
        patience: seconds for which one operation is retried; by default `OOP_STORAGE_PATIENCE`, else 30.
    """

    def __init__(self, options: Mapping[str, Any] | None = None, patience: float | None = None) -> None:
        self._options = dict(options or {})
        self._patience = _default_patience() if patience is None else patience
        self._backends: dict[str, Backend] = {"": LocalBackend()}

    def __reduce__(self) -> tuple[Any, ...]:
        has_been_remote = len(self._backends) > 1
        options = credentials.with_environment(self._options) if has_been_remote else self._options
        return type(self), (options, self._patience)

    def impatient(self, share: float = 0) -> "Storage":
        """A copy that retries for only this fraction of the usual time. At 0, it still makes one quick retry."""
        other = copy.copy(self)
        other._patience, other._backends = self._patience * share, self._backends
        return other

    def read(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        return self._do("read", url, lambda backend: backend.read(url, start, end))

    def read_if_present(self, url: str) -> bytes | None:
        try:
            return self.read(url)
        except NotFoundError:
            return None

    def open(self, url: str, size: int | None = None, block: int | None = None) -> BinaryIO:
        """A seekable file that is read `block` bytes at a time. Giving its size saves a request."""
        if size is None:
            if not (file := self.stat(url)):
                raise NotFoundError(f"{url} does not exist.")
            size = file.size

        def read_exactly(start: int, end: int) -> bytes:
            if len(data := self.read(url, start, end)) != end - start:
                raise OneFileError(f"{url} changed while it was being read.")
            return data

        return io.BufferedReader(
            RangeFile(read_exactly, size), block or (2**18 if urls.is_local(url) else REMOTE_BLOCK)
        )

    def write(self, url: str, data: bytes, *, durable: bool = True) -> str:
        """Replace the file whole or not at all, and return its new version. A durable write survives power loss."""
        return self._do("write", url, lambda backend: backend.write(url, data, durable))

    def publish(self, url: str, local_file: Path) -> None:
        """Like `write`, for content too large to hold in memory."""
        self._do("write", url, lambda backend: backend.write(url, Path(local_file)))

    def create(self, url: str, data: bytes) -> bool:
        """Write the file unless it exists, and say whether it now holds `data`."""

        def create(backend: Backend) -> bool:
            try:
                backend.create(url, data)
            except OSError:
                # Servers word their refusal differently, and our own first try may have landed with its reply lost.
                if not backend.stat(url):
                    raise
                return backend.read(url, None, None) == data
            return True

        return self._do("write", url, create)

    def stat(self, url: str) -> File | None:
        return self._do("read", url, lambda backend: backend.stat(url))

    def is_folder(self, url: str) -> bool:
        return self._do("list", url, lambda backend: backend.is_folder(url))

    def walk(
        self,
        url: str,
        skip: Callable[[str], bool] | None = None,
        on_dangling: Callable[[Sequence[str]], object] = lambda links: None,
    ) -> Iterator[File]:
        """Every file below a folder, in any order. A listing that breaks off raises, and never just ends.

        Args:
            skip: picks subfolders that are not to be entered. On S3 they are listed all the same.
            on_dangling: is given the links that lead nowhere.
        """
        cursors = [""]
        while cursors:
            page = self._do("list", url, lambda backend: backend.page(url, cursors[-1]))
            yield from page.files
            on_dangling(page.dangling)
            below = len(url.rstrip("/")) + 1
            cursors[-1:] = [c for c in page.following if not (skip and c.startswith(url) and skip(f"{c[below:]}/"))]

    def pick(self, folder: str, prefix: str, is_wanted: Callable[[str], bool], most: int) -> Page:
        """The files directly in a folder whose URLs are wanted.

        On S3, only names with this prefix are looked at, and only about `most`. If there are more, `following` says so.
        """
        return self._do("list", folder, lambda backend: backend.pick(folder, prefix, is_wanted, most))

    def remove(self, url: str) -> None:
        self._do("remove", url, lambda backend: backend.remove(url))

    def remove_all(self, files: Iterable[str], root: str) -> None:
        """Remove files, and the local folders below `root` that this leaves empty."""
        files = list(files)
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(self.remove, files))
        for folder in filter(urls.is_local, set(map(urls.parent, files))):
            with contextlib.suppress(OSError):
                while folder != root:
                    os.rmdir(folder)
                    folder = urls.parent(folder)

    def _backend(self, url: str, afresh: bool = False) -> Backend:
        origin = urls.origin(url)
        if afresh or origin not in self._backends:
            from oop_dist.storage import remote, web

            protocol = urls.protocol(url)
            kinds = {"s3": remote.S3Backend, "s3a": remote.S3Backend, "http": web.WebBackend, "https": web.WebBackend}
            kind = kinds.get(protocol, remote.FsspecBackend)
            options = credentials.options_for(protocol, self._options)
            self._backends[origin] = kind(origin, options | {"skip_instance_cache": True} if afresh else options)
        return self._backends[origin]

    def _do(self, verb: str, url: str, operation: Callable[[Backend], T]) -> T:
        """Run an operation with retries, and turn its failure into a `StorageError` that holds no secret."""

        def is_missing(error: BaseException) -> bool:
            return verb == "read" and isinstance(error, FileNotFoundError | NotADirectoryError)

        def is_refusal(error: BaseException) -> bool:
            return urls.is_local(url) or isinstance(error, PermissionError) or _lacks_credentials(error)

        def is_retryable(error: BaseException) -> bool:
            lasting = OopError | TypeError | NotImplementedError | IsADirectoryError | NotADirectoryError
            return isinstance(error, Exception) and not isinstance(error, lasting) and not is_missing(error)

        def attempt() -> T:
            try:
                return operation(self._backend(url))
            except Exception as error:
                if _lacks_credentials(error):
                    self._backend(url, afresh=True)  # A client that found no credentials never looks again.
                raise

        try:
            try:
                return attempt()
            except Exception as error:
                if not is_retryable(error):
                    raise
                # A refusal is seldom temporary, and the user should hear of it soon.
                patience = self._patience / (10 if is_refusal(error) else 1)
            return _retrying(patience, is_retryable)(attempt)
        except OopError:
            raise
        except Exception as error:
            if is_missing(error):
                raise NotFoundError(f"{url} does not exist.") from None
            reason = credentials.redact(getattr(error, "strerror", None) or str(error), self._options)
            # Not chained: the cause may quote a signed request.
            kind = RefusedError if is_refusal(error) else StorageError
            raise kind(f"Cannot {verb} {url}: {reason.rstrip('.') or type(error).__name__}.") from None


def _lacks_credentials(error: BaseException) -> bool:
    return "Credential" in type(error).__name__


def _retrying(patience: float, is_retryable: Callable[[BaseException], bool]) -> Any:
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_retryable),
        wait=tenacity.wait_random_exponential(multiplier=patience / 100, max=patience / 3),
        stop=tenacity.stop_after_delay(patience),
        reraise=True,
    )


def _default_patience() -> float:
    try:
        return float(os.getenv("OOP_STORAGE_PATIENCE", "30"))
    except ValueError:
        raise UsageError("OOP_STORAGE_PATIENCE must be a number of seconds.") from None
