"""A disk cache of graphs that OpenVINO has compiled. Loading one takes a third of the time that compiling does."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from oop_kernels.cache_files import cache_folder, keep

# A shape of the network takes up to 13 MB, and about half of a model's dozen files are such.
_MOST_FILES = 48


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What was kept under this key; or if that is missing or damaged, what `make` gives, which is then kept."""
    folder = cache_folder(Path(__file__).parent)
    if folder is None:
        return make()
    for file in folder.glob(f"{key}.*.graph"):
        with contextlib.suppress(OSError):
            content = file.read_bytes()
            # OpenVINO would not notice damage to the weights.
            if file.name == _name(key, content):
                return content
    content = make()
    with contextlib.suppress(OSError):
        newest_first = sorted(folder.glob("*.graph"), key=lambda file: -file.stat().st_mtime)
        for file in newest_first[_MOST_FILES - 1 :]:
            file.unlink()
    keep(folder / _name(key, content), content)
    return content


def _name(key: str, content: bytes) -> str:
    return f"{key}.{zlib.crc32(content):08x}.graph"
