"""Files at http(s) URLs."""

from typing import Any

from oop_dist.errors import OneFileError
from oop_dist.storage import urls
from oop_dist.storage.backend import Page
from oop_dist.storage.remote import FsspecBackend


class WebBackend(FsspecBackend):
    """http(s). The client's own errors quote the URL, so only their status or kind is passed on."""

    def read(self, url: str, start: int | None, end: int | None) -> bytes:
        try:
            content = self.fs.cat_file(_address(url), start=start, end=end)
        except (FileNotFoundError, OneFileError):
            raise
        except Exception as error:
            raise _web_error(error) from None
        ignored_range = end is not None and len(content) > end - (start or 0)
        return content[start:end] if ignored_range else content

    # A URL with a user part or query names one file. Listing it, or a path below it, would ask for it without them.

    def is_folder(self, url: str) -> bool:
        return url == urls.bare(url) and super().is_folder(url)

    def page(self, url: str, cursor: str) -> Page:
        return super().page(url, cursor) if url == urls.bare(url) else Page([], [])

    def _info(self, url: str) -> dict[str, Any]:
        try:
            return self.fs.info(_address(url))
        except FileNotFoundError as error:
            # The HTTP filesystem says "not found" for an outage too, and keeps the reason as the cause.
            if getattr(error.__cause__, "status", 0) in (404, 410):
                return {}
            raise _web_error(error.__cause__ or error) from None


def _address(url: str) -> str:
    if urls.is_stripped(url):
        raise OneFileError(f"Cannot read {url}: its URL had a user part or query, which is not stored; name it again.")
    return urls.address(url)


def _web_error(error: BaseException) -> OSError:
    if status := getattr(error, "status", None):
        return (PermissionError if 400 <= status < 500 and status not in (408, 429) else OSError)(f"HTTP {status}")
    return OSError(getattr(error, "strerror", None) or type(error).__name__)
