"""A CSV file in the run's own columns."""

import codecs
import itertools
import re
from typing import BinaryIO

from oop_dist.output.tables import CLASS_NAME, ORIENTED, UPRIGHT
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.exporting.lines import Part, joined, lines, picker
from oop_workflows.truth.names import NOT_TEXT


def write_csv(file: BinaryIO, entries: Entries, options: Options) -> None:
    """Write a header and a row for each proposal. An image with no proposals has one row, of its id alone."""
    # Excel needs a byte order mark to read UTF-8. It can trouble other readers, so only non-ASCII names get one.
    if not all(map(str.isascii, itertools.chain(options.classes, map(_names, entries.without_proposals())))):
        file.write(codecs.BOM_UTF8)
    columns = [*(ORIENTED if options.oriented is not False else ()), *(() if options.oriented else UPRIGHT)]
    ids = ["image_id", "dataset_id"] if entries.dataset or entries.naming else ["image_id"]
    header = [*ids, "proposal_rank", "score", *columns, *[CLASS_NAME] * options.has_classes]
    file.write(",".join(header).encode() + b"\n")
    class_cells = picker(map(_cell, options.classes))
    for entry in entries:
        found = entry.proposals
        values = dict(zip(ORIENTED + UPRIGHT, [*found.boxes.T, *found.upright.T], strict=True))
        fields: list[Part] = [_names(entry), entry.ranks, found.scores, *(values[column] for column in columns)]
        if options.has_classes:
            fields.append(class_cells(entry.classes))
        file.writelines(lines(*joined(",", fields), "\n"))
        if not len(found):
            file.write(f"{fields[0]}{',' * (len(fields) - 1)}\n".encode())


def _names(entry: Entry) -> str:
    return ",".join(_cell(name) for name in (entry.image_id, entry.dataset_id) if name is not None)


def _cell(name: int | str) -> str:
    if not isinstance(name, str):
        return str(name)
    text = f"'{name}" if re.match(NOT_TEXT, name, re.IGNORECASE) else name
    return '"' + text.replace('"', '""') + '"'
