"""Telling an object that storage will not deliver from an outage of the storage itself."""

from collections.abc import Callable
from typing import TypeVar

from oop_dist.errors import OneFileError, RefusedError, StorageError
from oop_dist.storage import Storage, urls

T = TypeVar("T")


class ObjectReads:
    """Runs reads of inputs. A failure is a `OneFileError` if the store still answers, and else a `StorageError`.

    Once a read has failed despite its retries, later reads from that host or bucket get only one quick retry, until one
    succeeds. That way many bad objects cost one wait, not one each.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._failing: set[str] = set()

    def __call__(self, url: str, read: Callable[[Storage], T]) -> T:
        origin = urls.origin(url)
        try:
            result = read(self._storage.impatient() if origin in self._failing else self._storage)
        except OneFileError:
            raise
        except StorageError as error:
            self._failing.add(origin)
            # A list may name any number of web hosts, so a dead one says nothing about the rest.
            if isinstance(error, RefusedError) or urls.is_web(url) or self._store_answers(url):
                raise OneFileError(str(error)) from None
            raise
        self._failing.discard(origin)
        return result

    def _store_answers(self, url: str) -> bool:
        try:
            self._storage.impatient().is_folder(urls.parent(url))
        except StorageError as error:
            return isinstance(error, RefusedError)
        return True


def cause_of(error: StorageError, url: str) -> str:
    """Why a file cannot be read, without its name, so that files can be counted by cause."""
    return urls.printable(str(error).replace(f"Cannot read {url}: ", "").replace(url, "the file").rstrip("."))
