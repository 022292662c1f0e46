"""The user's choices about decoding. Cheap to import, for a driver that decodes nothing."""

from collections.abc import Iterable

from oop_kernels.errors import UsageError

Bands = tuple[int, ...]  # numbered from 1, in the order red, green, blue


def parse_bands(bands: object) -> Bands | None:
    """The band numbers in a text such as "4,3,2", a sequence or one number. Raises `UsageError` for anything else."""
    if bands is None:
        return None
    parts = bands if isinstance(bands, Iterable) and not isinstance(bands, str) else [bands]
    words = [word for part in parts for word in str(part).replace(",", " ").split()]
    if not 1 <= len(words) <= 3 or not all(word.isdecimal() and int(word) > 0 for word in words):
        raise UsageError(f"--bands takes one to three band numbers, counted from 1, such as 4,3,2; not {bands!r}.")
    return tuple(map(int, words))
