"""Anything that fsspec reaches. Only its literal calls are used: the others expand `* ? [` in names."""

import contextlib
import secrets
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import fsspec
from fsspec import asyn

from oop_dist.storage import urls
from oop_dist.storage.backend import File, Page, temporary_beside
from oop_kernels.errors import UsageError

_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "memory"}  # uploads are atomic
_UPLOAD_STREAMS = 10
_CONTENT_TAGS = ("ETag", "etag", "md5Hash", "sha256", "blob_id")
_TIMES = ("mtime", "modify", "last_modified", "Last-Modified", "LastModified", "created")
_KEYS_PER_PAGE = 1000


class FsspecBackend:
    def __init__(self, origin: str, options: dict[str, Any]) -> None:
        protocol = urls.protocol(origin)
        # After a fork, older versions of fsspec would wait for ever on the event loop of the parent process.
        if (thread := asyn.iothread[0]) and not thread.is_alive():
            asyn.loop[0] = None
        try:
            self.fs, _ = fsspec.url_to_fs(origin + "/", **{"use_listings_cache": False} | options)
        except (ImportError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot use {protocol}:// storage: {error}") from None
        self._uploads_whole = protocol in _OBJECT_STORES

    def read(self, url: str, start: int | None, end: int | None) -> bytes:
        return self.fs.cat_file(url, start=start, end=end)

    def write(self, url: str, data: bytes | Path, durable: bool = True) -> str:
        target = url if self._uploads_whole else temporary_beside(url)
        self._make_parent(url)
        if isinstance(data, Path):
            self.fs.put_file(str(data), target)
        else:
            self.fs.pipe_file(target, data)
        if target != url:
            self.fs.mv(target, url)
        return _file(url, self.fs.info(url)).version

    def create(self, url: str, data: bytes) -> None:
        # Some servers ignore `mode="create"` and overwrite, so check first too.
        if self.stat(url):
            raise FileExistsError(url)
        if self._uploads_whole:
            self.fs.pipe_file(url, data, mode="create")
        else:
            self.write(url, data)

    def stat(self, url: str) -> File | None:
        info = self._info(url)
        return _file(url, info) if info.get("type") == "file" else None

    def is_folder(self, url: str) -> bool:
        return self._info(url).get("type") == "directory"

    def page(self, url: str, cursor: str) -> Page:
        """One folder; the cursor is its URL."""
        folder, page = cursor or url, Page([], [])
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            own_path = self.fs._strip_protocol(folder).strip("/")
            for info in self.fs.ls(folder, detail=True):
                if (path := info["name"].strip("/")) == own_path:
                    continue
                child = f"{folder}/{urls.name(path)}"
                if info["type"] == "directory":
                    page.following.append(child)
                else:
                    page.files.append(_file(child, info))
        return page

    def pick(self, folder: str, prefix: str, is_wanted: Callable[[str], bool], most: int) -> Page:
        return Page([file for file in self.page(folder, "").files if is_wanted(file.url)], [])

    def remove(self, url: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(url)

    def _info(self, url: str) -> dict[str, Any]:
        try:
            return self.fs.info(url)
        except FileNotFoundError:
            return {}

    def _make_parent(self, url: str) -> None:
        if not self._uploads_whole:
            self.fs.makedirs(urls.parent(url), exist_ok=True)


class S3Backend(FsspecBackend):
    """Saves a request on each read and write, and lists a page at a time so that memory stays small."""

    def __init__(self, origin: str, options: dict[str, Any]) -> None:
        # `Storage` does the retrying; three nested layers of it would take minutes to report an outage.
        config = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 32} | options.get("config_kwargs", {})
        # With more than one stream, s3fs asks for a file's size before each read.
        super().__init__(origin, options | {"config_kwargs": config, "max_concurrency": 1})
        self.fs.retries = 1
        self._origin = origin
        self._bucket = urls.name(origin)

    def read(self, url: str, start: int | None, end: int | None) -> bytes:
        try:
            return self.fs.cat_file(url, start=start, end=end)
        except PermissionError:
            if self._is_absent(url):
                raise FileNotFoundError(url) from None
            raise

    def write(self, url: str, data: bytes | Path, durable: bool = True) -> str:
        if isinstance(data, Path):
            self.fs.put_file(str(data), url, max_concurrency=_UPLOAD_STREAMS)
            return _file(url, self.fs.info(url)).version
        reply = self.fs.pipe_file(url, data, max_concurrency=_UPLOAD_STREAMS)  # None for a multipart upload
        return _file(url, (reply or self.fs.info(url)) | {"size": len(data)}).version

    def stat(self, url: str) -> File | None:
        try:
            file = super().stat(url)
        except PermissionError:
            if self._is_absent(url):
                return None
            raise
        # Some tools mark a folder with an empty key of its name.
        with contextlib.suppress(PermissionError):
            if file and not file.size and self.is_folder(url):
                return None
        return file

    def _is_absent(self, url: str) -> bool:
        """Whether a refused key does not exist. Under a policy for one prefix, AWS reports a missing key as denied."""
        key = url[len(self._origin) + 1 :]
        with contextlib.suppress(PermissionError):
            return all(entry["Key"] != key for entry in self._list_keys(key, MaxKeys=1).get("Contents", []))
        # A policy for `photos/*` denies every request for the key `photos`. If `photos/` can be listed, it is a folder.
        with contextlib.suppress(PermissionError):
            self._list(url, MaxKeys=1)
            return True
        return False

    def is_folder(self, url: str) -> bool:
        return url == self._origin or bool(self._list(url, MaxKeys=1).get("Contents"))

    def page(self, url: str, cursor: str) -> Page:
        return self._page(f"{url}/", cursor)

    def pick(self, folder: str, prefix: str, is_wanted: Callable[[str], bool], most: int) -> Page:
        files, following = list[File](), [""]
        for _ in range(0, most, _KEYS_PER_PAGE):
            if following:
                page = self._page(f"{folder}/{prefix}", following[0], Delimiter="/")
                files += (file for file in page.files if is_wanted(file.url))
                following = page.following
        return Page(files, following)

    def _page(self, start: str, cursor: str, **arguments: Any) -> Page:
        """A page of the files whose URLs have this start."""
        if cursor:
            arguments["ContinuationToken"] = cursor
        reply = self._list_keys(start[len(self._origin) + 1 :], **arguments)
        files = [
            _file(f"{self._origin}/{entry['Key']}", entry | {"size": entry["Size"]})
            for entry in reply.get("Contents", [])
            if not entry["Key"].endswith("/")
        ]
        if not reply["IsTruncated"]:
            return Page(files, [])
        if (following := reply.get("NextContinuationToken") or cursor) == cursor:
            raise OSError("the listing breaks off")
        return Page(files, [following])

    def _list(self, url: str, **arguments: Any) -> dict[str, Any]:
        return self._list_keys(f"{url}/"[len(self._origin) + 1 :], **arguments)

    def _list_keys(self, prefix: str, **arguments: Any) -> dict[str, Any]:
        arguments |= {"Bucket": self._bucket, "Prefix": prefix, **self.fs.req_kw}
        try:
            reply = self.fs.call_s3("list_objects_v2", **arguments)
        except FileNotFoundError:
            raise UsageError(f"The bucket {self._origin} does not exist.") from None
        # The client takes an empty reply, or a proxy's web page, for a listing without files.
        if "IsTruncated" not in reply:
            raise OSError("the server's reply is not a listing")
        return reply


def _file(url: str, info: dict[str, Any]) -> File:
    size = int(info.get("size") or 0)
    if tag := next(filter(None, map(info.get, _CONTENT_TAGS)), None):
        stamp = str(tag).strip('"')
    elif time := next(filter(None, map(info.get, _TIMES)), None):
        # A listing and a single look-up may give the same time in different types.
        stamp = str(time.timestamp() if isinstance(time, datetime) else time)
        stamp += url[len(urls.bare(url)) :]  # With another query, the same time says nothing about the content.
    else:
        stamp = secrets.token_hex(8)  # Nothing shows whether it has changed, so it always counts as changed.
    return File(url, size, f"{size:x}-{stamp}")
