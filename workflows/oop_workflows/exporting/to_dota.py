"""Results for Task 1 of DOTA's development kit."""

from typing import BinaryIO

from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.exporting.lines import joined, lines
from oop_workflows.truth.names import stem_of

START = rb"\S+( [-+\d.e]+){9}\n"


def write_results(file: BinaryIO, entries: Entries, options: Options) -> None:
    for entry in entries:
        corners = entry.corners(bool(options.oriented)).round(3).reshape(-1, 8)
        file.writelines(lines(*joined(" ", [image_name(entry), entry.proposals.scores, *corners.T]), "\n"))


def image_list(entries: Entries, options: Options) -> bytes:
    """The names of all images, one a line. The kit needs them, as the results leave out images without boxes."""
    return "".join(f"{image_name(entry)}\n" for entry in entries.without_proposals()).encode()


def image_name(entry: Entry) -> str:
    return stem_of(entry.image_id)
