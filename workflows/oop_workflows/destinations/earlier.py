"""The one rule for where commands write: never inside a run, and never over a file that we did not write.

Most files are recognised as ours by their content. Pictures, folders of files, and exports that people correct by hand
get a hidden record of their checksums. It reveals later edits, and keeps the files from being listed as inputs.
"""

import collections
import contextlib
import functools
import hashlib
import re
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from oop_dist.output.paths import require_outside_runs
from oop_dist.sources import file_kinds, own_files
from oop_dist.sources.own_files import Written
from oop_dist.storage import Storage, urls
from oop_dist.storage.backend import is_temporary
from oop_kernels.errors import UsageError

_FORBIDDEN = re.compile(r"[\x00-\x1f\\/]")
_LONGEST_NAME = 230  # bytes, which leaves room for a suffix and for a temporary's prefix
# Files that people correct by hand. `write_file` records their checksums, so that an edited one is not overwritten.
_EDITABLE = (".csv", ".geojson", ".json", ".xml")
_WRITERS = 16
_START_BYTES, _LARGEST_PARSED = 2**12, 2**26

Content = bytes | Path  # A local file is copied.


def file_destination(
    storage: Storage,
    target: urls.Location,
    kind: str,
    recognise: bytes | Callable[[bytes], object] | None = None,
    *,
    overwrite: bool | None = None,
) -> str:
    """Check that `target` is a file that may be written, and return its URL. Call it before the work starts.

    Args:
        kind: what is written, such as "gallery", for messages.
        recognise: identifies an earlier file of this kind: a pattern for its first bytes, or a parser that raises
            `UsageError` for anything else. Without it, only a file that `write_file` recorded is replaced.
        overwrite: the command's `--overwrite`, which replaces any file; None if it has no such option.

    Raises:
        UsageError: for a folder, a place inside a run, or somebody else's file.
    """
    require_outside_runs(storage, url := urls.absolute(target))
    if storage.is_folder(url):
        raise UsageError(f"{url} is a folder; name the {kind} file to write.")
    if overwrite or not (file := storage.stat(url)) or not file.size:
        return url
    advice = "choose another name" if overwrite is None else "choose another name, or use --overwrite"
    recorded = Written.load(storage, own_files.file_record(url)).files.get(urls.name(url))
    if not (_is_recognised(storage, url, recognise) if recognise else recorded):
        raise UsageError(f"{url} exists and is not an earlier {kind}; {advice}.")
    if recorded and recorded != (file.size, _crc(storage.open(url, file.size))):
        raise UsageError(f"{url} has been edited or replaced, and is not an earlier {kind} any more; {advice}.")
    return url


def write_file(storage: Storage, url: str, content: Content) -> None:
    """Write a single file. One that may be edited, or that a listing would take for an input, is recorded."""
    _write(storage, url, content, durable=True)
    if file_kinds.is_image(url) or file_kinds.archive_format(url) or url.lower().endswith(_EDITABLE):
        Written(False, {urls.name(url): _signature(content)}).save(storage, own_files.file_record(url))


def folder_destination(storage: Storage, target: urls.Location) -> str:
    """The URL of a folder that may be written into. Raises `UsageError` for a file, or a place inside a run."""
    require_outside_runs(storage, url := urls.absolute(target))
    if url != urls.origin(url) and storage.stat(url):
        raise UsageError(f"{url} is a file; name a folder.")
    return url


def write_folder(
    storage: Storage, url: str, files: Iterable[tuple[str, Content]], *, shared: bool = False, overwrite: bool = False
) -> None:
    """Write files, given by relative path, into a folder, and record them as ours.

    Args:
        shared: allow other files in the folder. By default it must hold only ours, unedited, and those
            that are not written again are removed.
        overwrite: allow anything in the folder, and replace it.

    Raises:
        UsageError: rather than replace a file that we did not write, or that has been edited since.
    """
    record = own_files.folder_record(url)
    earlier = Written.load(storage, record)
    paths = (file.url[len(url) + 1 :] for file in storage.walk(url) if not is_temporary(file.url))
    present = {path for path in paths if not file_kinds.is_clutter(path)}

    def require_ours(path: str, replacement: tuple[int, int] | None = None) -> None:
        if _signature(storage.read(f"{url}/{path}")) not in (replacement, earlier.files.get(path)):
            fault = "has been edited" if path in earlier.files else "was not written by this command"
            raise UsageError(f"{url} already holds {path}, which {fault}; choose another folder, or use --overwrite.")

    if not (shared or overwrite):
        with ThreadPoolExecutor(_WRITERS) as threads:
            # A killed command leaves files that it had no time to record. They are compared as they are written.
            list(threads.map(require_ours, sorted(present & earlier.files.keys() if earlier.whole_folder else present)))
    written = Written(earlier.whole_folder or not present, dict(earlier.files))
    outdated = set() if shared else present & earlier.files.keys()

    def checked() -> Iterator[tuple[str, Content]]:
        for number, (path, content) in enumerate(files):
            signature = _signature(content)
            if path in present and not overwrite:
                require_ours(path, signature)
            if not number:
                written.save(storage, record)
            written.files[path] = signature
            outdated.discard(path)
            yield f"{url}/{path}", content

    try:
        write_files(storage, checked())
        for path in outdated:
            if written.files.pop(path) == _signature(storage.read(f"{url}/{path}")):
                storage.remove(f"{url}/{path}")
    finally:
        if written.files != earlier.files:
            written.save(storage, record)


def _signature(content: Content) -> tuple[int, int]:
    """The size and CRC-32."""
    if isinstance(content, bytes):
        return len(content), zlib.crc32(content)
    return content.stat().st_size, _crc(content.open("rb"))


def _crc(file: BinaryIO) -> int:
    """Reads the file to its end, and closes it."""
    with file:
        return functools.reduce(lambda crc, block: zlib.crc32(block, crc), iter(lambda: file.read(2**20), b""), 0)


def _write(storage: Storage, url: str, content: Content, durable: bool) -> None:
    if isinstance(content, bytes):
        storage.write(url, content, durable=durable)
    else:
        storage.publish(url, content)


def _is_recognised(storage: Storage, url: str, recognise: bytes | Callable[[bytes], object]) -> bool:
    if isinstance(recognise, bytes):
        return bool(re.match(recognise, storage.read(url, 0, _START_BYTES), re.DOTALL))
    try:
        recognise(storage.read(url, 0, _LARGEST_PARSED))
    except UsageError:
        return False
    return True


def safe_path(image_id: str) -> str:
    """An image id as a relative path that cannot leave its folder. Ordinary ids are unchanged, and none collide."""
    return "/".join(map(safe_name, image_id.split("/")))


def safe_name(name: str) -> str:
    """A name as one part of a path: unchanged if it is safe, or else cleaned and prefixed with its hash."""
    encoded = name.encode(errors="replace")
    if name.strip(". ") and not _FORBIDDEN.search(name) and len(encoded) <= _LONGEST_NAME:
        return name
    plain = _FORBIDDEN.sub("_", encoded[-100:].decode(errors="ignore")).strip(". ")
    return f"{hashlib.sha256(encoded).hexdigest()[:10]}~{plain}"


@contextlib.contextmanager
def streamed(storage: Storage, url: str) -> Iterator[BinaryIO]:
    """A file to write bit by bit, which appears at `url` whole or not at all."""
    if storage.is_folder(url):
        raise UsageError(f"{url} is a folder; name a file.")
    with tempfile.TemporaryDirectory(prefix="oop-") as folder:
        with open(path := Path(folder, "content"), "wb") as file:
            yield file
        storage.publish(url, path)


def write_files(storage: Storage, files: Iterable[tuple[str, Content]], *, durable: bool = False) -> None:
    """Write many small files on several threads, so that producing the next ones overlaps with writing."""
    writing: collections.deque[Future[None]] = collections.deque()
    with ThreadPoolExecutor(_WRITERS) as threads:
        for url, content in files:
            writing.append(threads.submit(_write, storage, url, content, durable))
            if len(writing) > 2 * _WRITERS:
                writing.popleft().result()
        for write in writing:
            write.result()
