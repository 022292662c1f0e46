"""Results for Task 1 of DOTA's development kit."""

import contextlib
import functools
import shutil
from collections.abc import Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO

import numpy as np

from oop_kernels.errors import OopError, UsageError
from oop_workflows.destinations import Content
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.exporting.lines import joined, lines
from oop_workflows.truth.names import stem_of


def write_results(file: BinaryIO, entries: Entries, options: Options) -> None:
    if len(options.classes) > 1:
        raise UsageError("The dota format has a file for each class; name a folder, or choose one with --class.")
    _write_classes([file], entries, options)


def folder_files(entries: Entries, options: Options) -> Iterator[tuple[str, Content]]:
    """A file for each class, and the names of all images, since the results leave out images without boxes."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(SpooledTemporaryFile(2**20)) for _ in options.classes]
        _write_classes(files, entries, options)
        for name, file in zip(options.classes, files, strict=True):
            file.seek(0)
            yield f"Task1_{name}.txt", functools.partial(shutil.copyfileobj, file)
    yield "images.lst", "".join(f"{image_name(entry)}\n" for entry in entries.without_proposals()).encode()


def _write_classes(files: Sequence[IO[bytes]], entries: Entries, options: Options) -> None:
    for entry in entries:
        corners = entry.corners(bool(options.oriented)).round(3).reshape(-1, 8)
        for number in np.unique(entry.classes):
            rows = entry.classes == number
            fields = joined(" ", [image_name(entry), entry.proposals.scores[rows], *corners[rows].T])
            files[number].writelines(lines(*fields, "\n"))


def image_name(entry: Entry) -> str:
    name = stem_of(entry.image_id)
    if name.split() != [name]:
        raise OopError(f"The dota format separates fields by spaces, so it cannot name {entry.image_id!r}.")
    return name
