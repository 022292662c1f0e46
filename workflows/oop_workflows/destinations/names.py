"""Names from archives and labels, as paths that stay inside a folder."""

import hashlib
import re

_FORBIDDEN = re.compile(r"[\x00-\x1f\\/]")
_LONGEST_NAME = 230  # bytes, which leaves room for a suffix and for a temporary's prefix


def safe_path(image_id: str) -> str:
    """An image id as a relative path that cannot leave its folder. Ordinary ids are unchanged, and none collide."""
    return "/".join(map(safe_name, image_id.split("/")))


def safe_name(name: str) -> str:
    """A name as one part of a path: unchanged if it is safe, or else cleaned and prefixed with its hash."""
    encoded = name.encode(errors="replace")
    if name.strip(". ") and not _FORBIDDEN.search(name) and len(encoded) <= _LONGEST_NAME:
        return name
    plain = _FORBIDDEN.sub("_", encoded[-100:].decode(errors="ignore")).strip(". ")
    return f"{hashlib.sha256(encoded).hexdigest()[:10]}~{plain}"
