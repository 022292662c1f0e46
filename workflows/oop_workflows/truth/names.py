"""Splits and normalises image paths, so that those in labels can be compared with those in runs."""

import unicodedata
from typing import NamedTuple

from oop_dist.sources.file_kinds import is_image

# Folders that say what kind of file is inside, and so differ between a label's path and its image's.
_KIND_FOLDERS = frozenset(
    {"", ".", "..", "allimages", "annfiles", "annotations", "images", "jpegimages", "labels", "labeltxt"}
    | {"segmentationobject", "xml"}
)
# Matches names that a spreadsheet would take for a formula, number, date or truth value. In a CSV they get a leading '.
NOT_TEXT = r"['\t\r]|\s*[=+\-@＝＋－＠]|[\d\s.,:/%$()eE+-]+$|(?:true|false)$"


class Name(NamedTuple):
    folders: tuple[str, ...]
    stem: str
    extension: str


def without_extension(name: str) -> str:
    """Removes only an image extension, since a stem such as `P0125_png.rf.9e04` may hold dots."""
    return name.rpartition(".")[0] if is_image(name) else name


def normalise(path: str) -> str:
    """The path with forward slashes and composed accents, whether it was written on Windows or macOS."""
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def split_name(path: str) -> Name:
    *folders, name = normalise(path).split("/")
    stem = without_extension(name)
    return Name(tuple(part for part in folders if part.lower() not in _KIND_FOLDERS), stem, name[len(stem) :].lower())


def stem_of(path: str) -> str:
    return without_extension(normalise(path).rpartition("/")[2])
