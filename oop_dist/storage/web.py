"""Files at http(s) URLs."""

import asyncio
import re
import tempfile
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import quote

import aiohttp
import yarl
from fsspec import asyn

from oop_dist.errors import OneFileError
from oop_dist.storage import urls
from oop_dist.storage.backend import Page
from oop_dist.storage.remote import FsspecBackend

# Obey the proxy variables, and leave the signature in a redirect's URL as it is.
_CLIENT = {"trust_env": True, "requote_redirect_url": False}
# A download may take any time, as long as it goes on.
_RANGE_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)
_UNCOMPRESSED = {"Accept-Encoding": "identity"}  # else a range may count the bytes of a compressed reply
_MOST_COPIES = 4
_AUTHORITY_AND_REST = re.compile(r"([^/]*//[^/?]*)(.*)", re.DOTALL)
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


class WebBackend(FsspecBackend):
    """http(s). The client's own errors quote the URL, so only their status or kind is passed on.

    A server that ignores `Range` sends the whole file. That is kept in a temporary file, which serves later ranges.
    """

    def __init__(self, origin: str, options: dict[str, Any]) -> None:
        super().__init__(origin, options | {"client_kwargs": _CLIENT | options.get("client_kwargs", {})})
        self.fs.encode_url = _as_written
        # Only the filesystem's event loop uses these.
        self._copies: dict[str, IO[bytes]] = {}
        self._downloading = asyncio.Lock()

    def read(self, url: str, start: int | None, end: int | None) -> bytes:
        address = _address(url)
        try:
            if start is None and end is None:
                return self.fs.cat_file(address)
            return asyn.sync(self.fs.loop, self._read_range, address, start or 0, end)
        except FileNotFoundError:
            raise
        except Exception as error:
            raise _web_error(error) from None

    async def _read_range(self, address: str, start: int, end: int | None) -> bytes:
        if start == end:
            return b""
        if address not in self._copies:
            session, options = await self.fs.set_session(), {"timeout": _RANGE_TIMEOUT} | self.fs.kwargs
            last = "" if end is None else end - 1
            options["headers"] = options.get("headers", {}) | {"Range": f"bytes={start}-{last}", **_UNCOMPRESSED}
            async with session.get(_as_written(address), **options) as reply:
                if reply.status == HTTPStatus.NOT_FOUND:
                    raise FileNotFoundError
                reply.raise_for_status()
                asked_for_all = start == 0 and (end is None or (reply.content_length or end + 1) <= end)
                if reply.status == HTTPStatus.PARTIAL_CONTENT or asked_for_all:
                    return await reply.read()
                await self._keep_copy(address, reply)
        copy = self._copies[address]
        copy.seek(start)
        return copy.read(-1 if end is None else end - start)

    async def _keep_copy(self, address: str, reply: aiohttp.ClientResponse) -> None:
        async with self._downloading:
            if address in self._copies:  # Another thread asked for it at the same time.
                return
            copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts until newer copies replace it)
            async for chunk in reply.content.iter_any():
                copy.write(chunk)
            self._copies[address] = copy
            if len(self._copies) > _MOST_COPIES:
                self._copies.pop(next(iter(self._copies))).close()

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


def _as_written(address: str) -> yarl.URL:
    """The URL with its path and query unchanged, as a signature needs; only what no URL may hold is escaped."""
    authority, rest = _AUTHORITY_AND_REST.findall(address)[0]
    escaped = quote(_LONE_PERCENT.sub("%25", rest), safe="!$%&'()*+,/:;=?@[]~", errors="surrogateescape")
    return yarl.URL(str(yarl.URL(authority)).rstrip("/") + escaped, encoded=True)


def _web_error(error: BaseException) -> OSError:
    if status := getattr(error, "status", None):
        return (PermissionError if 400 <= status < 500 and status not in (408, 429) else OSError)(f"HTTP {status}")
    return OSError(getattr(error, "strerror", None) or type(error).__name__)
