"""The image sets that a model is trained on, and the TOML file that names several."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from oop_dist.decoding.band_choice import parse_bands
from oop_dist.errors import NotFoundError
from oop_dist.storage import Storage, urls
from oop_dist.storage.urls import Location
from oop_kernels.errors import UsageError
from oop_workflows.truth.label_files import decode_text


class Labels(StrEnum):
    """What the labels of a set cover."""

    WANTED = "wanted"  # every object of the kinds that should rank first
    COMPLETE = "complete"  # every object of any kind
    EXTRA = "extra"  # some true objects, of kinds that need not rank first


@dataclass(frozen=True)
class ImageSet:
    """One set of images. Each field but `name` is a key of the sets file, which docs/training.md describes."""

    name: str
    images: Sequence[Location]
    gt: Location | None = None
    share: float | None = None
    gt_format: str | None = None
    angle: str | None = None
    image_list: Location | None = None
    holdout: float = 0.1
    holdout_list: Location | None = None
    ignore_exif: bool = False
    bands: Sequence[int] | None = None
    labels: str = Labels.WANTED
    search: float = 1
    exact_boxes: bool = False
    add_confident_boxes: bool = False
    zoom_to_objects: bool | None = None

    @property
    def decoding(self) -> dict[str, Any]:
        """The keywords with which to decode the set's images."""
        return {"ignore_exif": self.ignore_exif, "bands": parse_bands(self.bands)}


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_band_list(value: Any) -> bool:
    return isinstance(value, list) and 1 <= len(value) <= 3 and all(type(band) is int and band > 0 for band in value)


_TEXT = _is_text, "text in quotes"
_FLAG = lambda value: isinstance(value, bool), "true or false"
# For each key: a test of its value, and what the error message asks for.
_KEYS = {
    "images": (lambda value: value and all(map(_is_text, _as_list(value))), "a path in quotes, or a list of paths"),
    "gt": _TEXT,
    "share": (lambda value: _is_number(value) and value > 0, "a number above 0"),
    "gt_format": _TEXT,
    "angle": _TEXT,
    "image_list": _TEXT,
    "holdout": (lambda value: _is_number(value) and 0 <= value < 1, "a number of at least 0 and below 1"),
    "holdout_list": _TEXT,
    "ignore_exif": _FLAG,
    "bands": (_is_band_list, "a list of one to three band numbers, counted from 1"),
    "labels": (lambda value: value in list(Labels), " or ".join(f'"{labels}"' for labels in Labels)),
    "search": (lambda value: _is_number(value) and 0 <= value <= 1, "a number from 0 to 1"),
    "exact_boxes": _FLAG,
    "add_confident_boxes": _FLAG,
    "zoom_to_objects": _FLAG,
}
_KEYS_WITHOUT_GT = ("images", "share", "ignore_exif", "bands", "search")


def read_sets(location: Location, storage: Storage, **defaults: Any) -> list[ImageSet]:
    """Read a sets file: one TOML table for each set, with paths relative to the file.

    Args:
        defaults: Values for the keys that a set leaves out.

    Raises:
        UsageError: If the file is missing or malformed, naming the set and key at fault.
    """
    url = urls.absolute(location)
    try:
        tables = tomllib.loads(decode_text(url, storage.read(url)))
    except NotFoundError:
        raise UsageError(f"The sets file {url} does not exist.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"The sets file {url} is not valid TOML: {error}.") from None
    sets = [ImageSet(name, **defaults | _checked(url, name, table)) for name, table in tables.items()]
    if not any(one.gt for one in sets):
        raise UsageError(f"{url} names no labelled set. Give at least one a [name], `images` and `gt`.")
    without_share = [one.name for one in sets if one.share is None]
    if 0 < len(without_share) < len(sets):
        raise UsageError(f"In {url}, [{without_share[0]}] has no `share`. Give one to every set, or to none.")
    return sets


def _checked(url: str, name: str, table: Any) -> dict[str, Any]:
    """Check one set's table, and return it with absolute paths."""
    if not isinstance(table, dict):
        raise UsageError(f"In {url}, `{name}` is not a set. Start each set with its name in brackets, as in [ships].")
    where = f"In {url}, [{name}]"
    for key, value in table.items():
        if key not in _KEYS:
            raise UsageError(f"{where} has the unknown key `{key}`. The keys are {', '.join(_KEYS)}.")
        is_valid, wanted = _KEYS[key]
        if not is_valid(value):
            raise UsageError(f"{where} has `{key}` = {value!r}, which must be {wanted}.")
        if "gt" not in table and key not in _KEYS_WITHOUT_GT:
            raise UsageError(f"{where} has `{key}`, which needs `gt`.")
    if "images" not in table:
        raise UsageError(f"{where} has no `images`.")
    if "gt" not in table and table.get("search") == 0:
        raise UsageError(f"{where} has neither labels nor a `search` above 0, so it would teach nothing.")
    paths = {key: urls.resolve(table[key], url) for key in ("gt", "image_list", "holdout_list") if key in table}
    return table | paths | {"images": [urls.resolve(path, url) for path in _as_list(table["images"])]}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
