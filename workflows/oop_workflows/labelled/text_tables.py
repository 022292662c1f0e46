"""Tables as plain text, the same on a terminal and in a log."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # The rest hold numbers.
    is_titled: bool = False  # Whether plain text needs the title too, as the header alone would not do.


def render(headline: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [_visible(headline), *map(_render_table, tables), "\n".join(map(_visible, notes))]
    return "\n\n".join(filter(None, blocks))


def _render_table(table: Table) -> str:
    rows = [list(map(_visible, row)) for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(cell: str, column: int) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < table.text_columns else gap + cell

    lines = ["  ".join(map(pad, row, range(len(row)))) for row in rows]
    title = [_visible(table.title)] if table.is_titled else []
    return "\n".join([*title, lines[0], "  ".join("-" * width for width in widths), *lines[1:]])


def _visible(text: str) -> str:
    """Escapes control characters, which a terminal would obey, and letters that standard output cannot encode."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding).replace("\\xb0", " deg")
