"""Numbers as spreadsheets write them, where a comma or a point may mark decimals or thousands."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oop_kernels.errors import OopError

_GROUPED = {",": r"^-?[1-9]\d{0,2},\d{3}$", ".": r"^-?[1-9]\d?\.\d{3}$"}
_BOTH_MARKS = {",": r"^-?\d{1,3}(\.\d{3})+,\d+$", ".": r"^-?\d{1,3}(,\d{3})+\.\d+$"}
_MISSING = ["", "NA", "N/A", "n/a", "null", "NULL", "None", "#N/A"]
_WORDS = {"true": "1", "false": "0"}
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)$"


class NumberParser:
    """Parses one file's cells, taking either mark for decimals, and at `finish` checks that this was right.

    A value such as `1,234` is a decimal only if some other value in the file shows that its comma is.
    """

    def __init__(self, url: str, points_may_group: bool) -> None:
        self.url = url
        self._proven: set[str] = set() if points_may_group else {"."}
        self._doubtful: dict[str, str] = {}

    def parse(self, cells: pa.Array, column: str, first_row: int, *, may_group: bool = True) -> np.ndarray:
        """NaN for empty cells. `may_group` is False for columns that never reach a thousand, such as angles."""
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if may_group:
            self._note_marks(cells, ".", column, first_row)
        try:
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return self._parse_untidy(cells, column, first_row, may_group)

    def finish(self) -> None:
        """Raise `OopError` if a mark could mean decimals or thousands, and no value in the file settled which."""
        for mark, where in self._doubtful.items():
            if mark not in self._proven:
                raise OopError(
                    f"{where} of {self.url}, where {mark!r} could mark decimals or thousands; "
                    "save the file without thousands separators and with one more or one fewer decimal place."
                )

    def _parse_untidy(self, original: pa.Array, column: str, first_row: int, may_group: bool) -> np.ndarray:
        cells = pc.replace_substring(pc.utf8_trim(original, " \t\u00a0\"'"), "−", "-")
        cells = pc.replace_substring_regex(cells, "(\\d)[ \u00a0\u202f'](\\d{3})", r"\1\2")
        for decimal, thousands in (",.", ".,"):
            both = pc.match_substring_regex(cells, _BOTH_MARKS[decimal])
            if pc.any(both).as_py():
                self._proven.add(decimal)
                cells = pc.if_else(both, pc.replace_substring(cells, thousands, ""), cells)
        if may_group:
            self._note_marks(cells, ",", column, first_row)
        cells = pc.if_else(pc.is_in(cells, pa.array(_MISSING)), "nan", pc.replace_substring(cells, ",", "."))
        for word, value in _WORDS.items():
            cells = pc.if_else(pc.equal(pc.ascii_lower(cells), word), value, cells)
        if (row := pc.index(pc.match_substring_regex(cells, _NUMBER), False).as_py()) >= 0:
            raise OopError(f"{_place(original, row, column, first_row)} of {self.url}, which is not a number.")
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def _note_marks(self, cells: pa.Array, mark: str, column: str, first_row: int) -> None:
        """Record whether these cells prove that `mark` is a decimal mark, or else the first that is ambiguous."""
        if mark in self._proven:
            return
        grouped = pc.match_substring_regex(cells, _GROUPED[mark])
        other = pc.match_substring(cells, "," if mark == "." else ".")
        if pc.any(pc.and_not(pc.match_substring(cells, mark), pc.or_(grouped, other))).as_py():
            self._proven.add(mark)
        elif (row := pc.index(grouped, True).as_py()) >= 0:
            self._doubtful.setdefault(mark, _place(cells, row, column, first_row))


def _place(cells: pa.Array, row: int, column: str, first_row: int) -> str:
    return f"{cells[row].as_py()[:40]!r} is in column {column!r}, row {first_row + row}"
