"""The file that a fit or a training writes."""

from collections.abc import Callable

from oop_dist.storage import Storage
from oop_kernels.errors import UsageError

_LARGEST = 1 << 26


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
