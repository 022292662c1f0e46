"""The one rule for what a command may replace or delete.

A hidden record beside the files says who wrote each, and holds its checksum. A file is replaced only if the same
command wrote it and it is unchanged, and deleted only if it also came from the same run or inputs. `--overwrite`
replaces any file that is being written, except an input of the command.
"""

import collections
import hashlib
import io
import json
import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Container, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from oop_dist.output.paths import require_outside_runs
from oop_dist.sources.own_files import RECORD_PREFIX
from oop_dist.storage import Storage, urls
from oop_kernels.errors import UsageError
from oop_workflows.destinations.inputs import Inputs

_RECORD_FORMAT = 2
_THREADS = 16

Content = bytes | Callable[[BinaryIO], object]  # The function writes content that may not fit in memory.


class _Written(NamedTuple):
    """A file's entry in a record."""

    size: int
    checksum: str
    command: str = ""  # Format 1 has no command, so its entries prove nothing.
    origins: Sequence[str] = ()


@dataclass
class Destination:
    """The files that one command writes below a folder, by their relative paths.

    Attributes:
        url: the file or folder that the user named.
        command: as it is typed after `oop`, such as "show". With options, as in "export --format csv", it
            replaces what the command wrote with others, but deletes only its own files.
        present: the paths that may exist, if that is known. It saves a request for each of the others.
        is_new: whether the folder was new or empty when the record began. Only then does a listing of that very
            folder take our files for inputs.
    """

    url: str
    folder: str
    record: str
    command: str
    inputs: Inputs
    overwrite: bool
    present: Container[str] | None = None
    is_new: bool = False

    def __post_init__(self) -> None:
        self.recorded = self._load()

    @classmethod
    def of_file(cls, target: urls.Location, command: str, inputs: Inputs, overwrite: bool) -> Self:
        """A file, and any that go beside it. Each has its own record, so commands can write into one folder at once."""
        url = _outside_runs(inputs.storage, target)
        if inputs.storage.is_folder(url):
            raise UsageError(f"{url} is a folder; name the file to write.")
        return cls.at(url, command, inputs, overwrite)

    @classmethod
    def at(cls, url: str, command: str, inputs: Inputs, overwrite: bool) -> Self:
        """As `of_file`, in a folder that `folder_destination` has passed."""
        folder = urls.parent(url)
        return cls(url, folder, f"{folder}/{RECORD_PREFIX}.{urls.name(url)[-200:]}.json", command, inputs, overwrite)

    @classmethod
    def of_folder(cls, target: urls.Location, command: str, inputs: Inputs, overwrite: bool) -> Self:
        """A folder, which may hold other files too."""
        url = folder_destination(inputs.storage, target)
        present = None if urls.is_local(url) else {file.url[len(url) + 1 :] for file in inputs.storage.walk(url)}
        is_new = not any(inputs.storage.walk(url) if present is None else present)
        return cls(url, url, f"{url}/{RECORD_PREFIX}.json", command, inputs, overwrite, present, is_new)

    def _load(self) -> dict[str, _Written]:
        """The record's entries. One that is absent or damaged has none."""
        try:
            record = json.loads(self.inputs.storage.read_if_present(self.record) or b"")
            self.is_new = record["whole_folder"]
            return {path: _Written(*fields) for path, fields in record["files"].items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            return {}

    def check(self) -> Self:
        """Refuse now, before long work, a file that `write_file` would replace only with identical bytes."""
        if checksum := self._checksum_in_the_way(path := urls.name(self.url)):
            self._require_replaceable(path, checksum)
        return self

    def is_unchanged(self) -> bool:
        """Whether every recorded file is there, as this command wrote it."""
        return all(self._is_ours(path, self._checksum(path)) for path in self.recorded)

    def write_file(self, content: Content) -> None:
        """Write the file that the user named. It survives power loss."""
        self.write([(urls.name(self.url), content if callable(content) else lambda file: file.write(content))])

    def write(self, files: Iterable[tuple[str, Content]]) -> set[str]:
        """Write all these files, or none. Returns their paths.

        Raises:
            UsageError: if one of them may not be replaced.
        """
        storage, origins = self.inputs.storage, self.inputs.origins
        written: dict[str, _Written] = {}
        created: list[str] = []
        replacements: dict[str, Path] = {}

        def place(path: str, content: bytes | Path) -> None:
            url = f"{self.folder}/{path}"
            entry = _Written(*_size_and_checksum(content), self.command, origins)
            if written.setdefault(path, entry) is not entry:
                raise UsageError(f"Two of the files to write would both be {url}.")
            if not (checksum := self._checksum_in_the_way(path)):
                created.append(url)
                _publish(storage, url, content)
            elif checksum != entry.checksum:
                self._require_replaceable(path, checksum)
                replacements[path] = content if isinstance(content, Path) else _staged(scratch, content)
            elif not self._is_ours(path, checksum):
                # Somebody else may have put the identical file there, so it gets no origin and is never deleted.
                written[path] = entry._replace(origins=())

        with tempfile.TemporaryDirectory(prefix="oop-") as scratch:
            ready = ((path, _staged(scratch, content) if callable(content) else content) for path, content in files)
            try:
                self._call_each(place, ready)
            except BaseException:
                storage.remove_all(created, self.folder)
                raise
            staged = ((storage, f"{self.folder}/{path}", file) for path, file in replacements.items())
            self._call_each(_publish, staged)
        self._save(self.recorded | written)
        return set(written)

    def remove(self, paths: Iterable[str]) -> list[str]:
        """Delete those of these files that the rule allows. Returns the others that are still there."""
        storage = self.inputs.storage
        removed, left = set[str](), list[str]()

        def sort(path: str) -> None:
            checksum = self._checksum(path)
            is_outdated = self._is_ours(path, checksum) and set(self.recorded[path].origins) & set(self.inputs.origins)
            if not checksum or (is_outdated and f"{self.folder}/{path}" not in self.inputs):
                removed.add(path)
            else:
                left.append(path)

        self._call_each(sort, ((path,) for path in paths if ".." not in path.split("/")))
        storage.remove_all((f"{self.folder}/{path}" for path in removed), self.folder)
        self._save({path: entry for path, entry in self.recorded.items() if path not in removed})
        return sorted(left)

    def remove_all_but(self, written: set[str]) -> None:
        """Delete this command's other files where the rule allows, and warn of the rest."""
        earlier = {path for path, entry in self.recorded.items() if entry.command == self.command}
        warn_of_leftovers(self.folder, self.remove(earlier - written))

    def _call_each(self, function: Callable[..., None], calls: Iterable[tuple]) -> None:
        """Remote storage gets several requests at once. For small local files, threads cost more than they save."""
        if urls.is_local(self.folder):
            for arguments in calls:
                function(*arguments)
            return
        running: collections.deque[Future[None]] = collections.deque()
        with ThreadPoolExecutor(_THREADS) as threads:
            for arguments in calls:
                running.append(threads.submit(function, *arguments))
                if len(running) > 2 * _THREADS:
                    running.popleft().result()
            for call in running:
                call.result()

    def _save(self, entries: dict[str, _Written]) -> None:
        if entries == self.recorded:
            return
        self.recorded = entries
        if entries:
            record = {"format": _RECORD_FORMAT, "whole_folder": self.is_new, "files": entries}
            self.inputs.storage.write(self.record, json.dumps(record, sort_keys=True).encode())
        else:
            self.inputs.storage.remove(self.record)

    def _checksum(self, path: str) -> str | None:
        """The checksum of the file that is there now, if any."""
        if not (file := self.inputs.storage.stat(f"{self.folder}/{path}")):
            return None
        with self.inputs.storage.open(file.url, file.size) as opened:
            return _checksum_of(opened)

    def _checksum_in_the_way(self, path: str) -> str | None:
        if self.present is not None and path not in self.present and path not in self.recorded:
            return None
        if (checksum := self._checksum(path)) and (url := f"{self.folder}/{path}") in self.inputs:
            raise UsageError(f"{url} is an input of this command; write elsewhere.")
        return checksum

    def _is_ours(self, path: str, checksum: str | None) -> bool:
        entry = self.recorded.get(path)
        return entry is not None and (entry.command, entry.checksum) == (self.command, checksum)

    def _require_replaceable(self, path: str, checksum: str) -> None:
        name, entry = self.command.partition(" ")[0], self.recorded.get(path)
        if self.overwrite:
            return
        if not entry or entry.command.partition(" ")[0] != name:
            fault = "exists, and no record shows that"
        elif entry.checksum != checksum:
            fault = "has been edited since"
        else:
            return
        raise UsageError(f"{self.folder}/{path} {fault} `oop {name}` wrote it; write elsewhere, or use --overwrite.")


def folder_destination(storage: Storage, target: urls.Location) -> str:
    """The URL of a folder that may be written into. Raises `UsageError` for a file, or a place inside a run."""
    url = _outside_runs(storage, target)
    if url != urls.origin(url) and storage.stat(url):
        raise UsageError(f"{url} is a file; name a folder.")
    return url


def warn_of_leftovers(folder: str, paths: Sequence[str]) -> None:
    """Tell the user of files that may not be deleted, as a reader of the folder may take them in."""
    if paths:
        logging.getLogger("oop_workflows").warning(
            f"{len(paths):,} earlier files, such as {folder}/{min(paths)}, are not part of this result. They are kept, "
            "since they were edited, or no record shows that they came from the same run or inputs."
        )


def _outside_runs(storage: Storage, target: urls.Location) -> str:
    url = urls.absolute(target)
    require_outside_runs(storage, os.path.realpath(url) if urls.is_local(url) else url)
    return url


def _checksum_of(file: BinaryIO) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


def _size_and_checksum(content: bytes | Path) -> tuple[int, str]:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        checksum = _checksum_of(file)
        return file.seek(0, os.SEEK_END), checksum


def _staged(scratch: str, content: Content) -> Path:
    path = Path(scratch, secrets.token_hex(8))
    with path.open("wb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            content(file)
    return path


def _publish(storage: Storage, url: str, content: bytes | Path) -> None:
    if isinstance(content, Path):
        storage.publish(url, content)
        content.unlink()
    else:
        storage.write(url, content, durable=False)
