"""A disk cache of graphs that OpenVINO has compiled. Loading one takes a third of the time that compiling does."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

from oop_kernels.cache_files import cache_folder, keep

# A shape of the network takes 13 MB, and a model has about ten files.
_MOST_FILES = 32


def cached_code(key: str, compile_code: Callable[[], bytes]) -> bytes:
    """The code that was kept under this key; or if it is missing or damaged, fresh code, which is then kept."""
    folder = cache_folder(Path(__file__).parent)
    if folder is None:
        return compile_code()
    for file in folder.glob(f"{key}.*.graph"):
        with contextlib.suppress(OSError):
            code = file.read_bytes()
            # OpenVINO would not notice damage to the weights.
            if file.name == _name(key, code):
                return code
    code = compile_code()
    with contextlib.suppress(OSError):
        newest_first = sorted(folder.glob("*.graph"), key=lambda file: -file.stat().st_mtime)
        for file in newest_first[_MOST_FILES - 1 :]:
            file.unlink()
    keep(folder / _name(key, code), code)
    return code


def _name(key: str, code: bytes) -> str:
    return f"{key}.{zlib.crc32(code):08x}.graph"
