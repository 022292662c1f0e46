"""Checksums of images. Any kind shows that an image has changed, but only an exact one lets a result be reused."""

from __future__ import annotations

import hashlib
import zlib
from typing import TYPE_CHECKING

from oop_dist.decoding import sidecars
from oop_dist.sources import file_kinds
from oop_dist.sources.archives import version_of

if TYPE_CHECKING:
    from oop_dist.decoding import Content, RasterFile

MOST_HASHED = 2**24  # bytes; a larger raster or sidecar is never fetched whole
_DIGITS = 32
# What marks the kinds that are not exact: samples of a large file, and the size and CRC-32 that format 1 stored.
_SAMPLED, _CRC = "~", "-"
_SIDECARS = "+"
SAMPLES, _SAMPLE_BYTES = 32, 2**16


def checksum_of(content: Content) -> str:
    """128 bits of the image's SHA-256, and as many of its sidecars' if it has any."""
    if isinstance(content, bytes) or not content.sidecars:
        return _of_image(content)
    if any(size > MOST_HASHED for _, size in content.sidecars):
        return _of_image(content) + _SIDECARS + _SAMPLED
    kinds = sorted({sidecars.kind_of(name) for name, _ in content.sidecars})
    hashes = [(kind, _sha256(file.read(0, file.size))) for kind in kinds if (file := content.sidecar(kind))]
    return _of_image(content) + _SIDECARS + _sha256(repr(hashes).encode())


def is_sampled(url: str, size: int) -> bool:
    """Whether a file is a raster that is only ever read in parts, and so has no exact checksum."""
    return size > MOST_HASHED and file_kinds.is_raster(url)


def is_exact(checksum: str) -> bool:
    """Whether the checksum is a hash of every byte that decides the image's result."""
    return bool(checksum) and _SAMPLED not in checksum and _CRC not in checksum


def without_sidecars(checksum: str) -> str:
    return checksum.partition(_SIDECARS)[0]


def verifies(checksum: str, content: Content) -> bool:
    """Whether an image is the one that had this checksum, whatever has become of its sidecars."""
    return without_sidecars(checksum) == (_crc(content) if _CRC in checksum else _of_image(content))


def _of_image(content: Content) -> str:
    if isinstance(content, bytes):
        return _sha256(content)
    return _sampled(content) if content.content is None else _sha256(content.content)


def _sampled(file: RasterFile) -> str:
    """A hash of the size and of evenly spaced pieces."""
    starts = (max(0, file.size - _SAMPLE_BYTES) * piece // (SAMPLES - 1) for piece in range(SAMPLES))
    return _SAMPLED + _sha256(b"%d" % file.size + b"".join(file.read(at, at + _SAMPLE_BYTES) for at in starts))


def _crc(content: Content) -> str:
    if isinstance(content, bytes):
        return version_of(len(content), zlib.crc32(content))
    crc = 0
    for start in range(0, content.size, MOST_HASHED):
        crc = zlib.crc32(content.read(start, start + MOST_HASHED), crc)
    return version_of(content.size, crc)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]
