"""Results for Task 1 of DOTA's development kit."""

import functools
from collections.abc import Iterator
from typing import BinaryIO

from oop_kernels.errors import OopError, UsageError
from oop_workflows.destinations import Content
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.exporting.lines import joined, lines
from oop_workflows.truth.names import stem_of


def write_results(file: BinaryIO, entries: Entries, options: Options) -> None:
    if len(options.classes) > 1:
        raise UsageError("The dota format has a file for each class; name a folder, or choose one with --class.")
    _write_class(entries, options, 0, file)


def folder_files(entries: Entries, options: Options) -> Iterator[tuple[str, Content]]:
    """A file for each class, and the names of all images, since the results leave out images without boxes."""
    for number, name in enumerate(options.classes):
        yield f"Task1_{name}.txt", functools.partial(_write_class, entries, options, number)
    yield "images.lst", "".join(f"{image_name(entry)}\n" for entry in entries.without_proposals()).encode()


def _write_class(entries: Entries, options: Options, number: int, file: BinaryIO) -> None:
    for entry in entries:
        rows = entry.classes == number
        corners = entry.corners(bool(options.oriented))[rows].round(3).reshape(-1, 8)
        file.writelines(lines(*joined(" ", [image_name(entry), entry.proposals.scores[rows], *corners.T]), "\n"))


def image_name(entry: Entry) -> str:
    name = stem_of(entry.image_id)
    if name.split() != [name]:
        raise OopError(f"The dota format separates fields by spaces, so it cannot name {entry.image_id!r}.")
    return name
