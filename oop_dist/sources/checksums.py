"""Checksums of images' content, to recognise a file that was renamed and to notice one that has changed."""

from __future__ import annotations

import hashlib
import zlib
from typing import TYPE_CHECKING

from oop_dist.sources.archives import version_of

if TYPE_CHECKING:
    from oop_dist.decoding import Content

WEAK = "-"  # only weak checksums contain it, so `like=WEAK` asks for a weak one
_DIGITS = 32
_SAMPLED = "~"
_SAMPLES, _SAMPLE_BYTES = 32, 2**16
_CHUNK = 2**24


def checksum_of(content: Content, like: str = "") -> str:
    """128 bits of the content's SHA-256, or a checksum of the same kind as `like`.

    For a raster that is too large to be fetched whole, it covers the size and 32 evenly spaced pieces.
    """
    whole = content if isinstance(content, bytes) else content.content
    if whole is not None:
        return version_of(len(whole), zlib.crc32(whole)) if is_weak(like) else _sha256(whole)
    assert not isinstance(content, bytes)
    if is_weak(like):
        crc = 0
        for start in range(0, content.size, _CHUNK):
            crc = zlib.crc32(content.read(start, start + _CHUNK), crc)
        return version_of(content.size, crc)
    starts = (max(0, content.size - _SAMPLE_BYTES) * piece // (_SAMPLES - 1) for piece in range(_SAMPLES))
    return _SAMPLED + _sha256(b"%d" % content.size + b"".join(content.read(at, at + _SAMPLE_BYTES) for at in starts))


def is_weak(checksum: str) -> bool:
    """Whether this is the size and CRC-32 that format 1 stored. Among a million files, many of these collide."""
    return WEAK in checksum


def is_sampled(checksum: str) -> bool:
    return checksum.startswith(_SAMPLED)


def identity(checksum: str, name: str) -> tuple[str, str]:
    """What two files must share to be one image: a weak checksum counts only together with the file's own name."""
    return checksum, name.rpartition("/")[2] if is_weak(checksum) else ""


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]
