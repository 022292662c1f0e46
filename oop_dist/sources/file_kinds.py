"""What a file is, going by its name."""

import functools
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from oop_dist.storage import urls

RASTER_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".gtiff", ".geotiff", ".jp2", ".j2k")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".avif", ".heic", ".heif", ".hif"),
    *RASTER_SUFFIXES,
)
LIST_SUFFIXES = (".txt", ".lst", ".list")
_ARCHIVES = {
    "tar": (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz"),
    "zip": (".zip",),
    "parquet": (".parquet",),
}
_ARCHIVE_SUFFIXES = tuple(suffix for suffixes in _ARCHIVES.values() for suffix in suffixes)
# Hidden files and folders, and what macOS, Synology and Windows leave on a disk.
_CLUTTER = re.compile(r"(^|/)(\.(?!\.?/)|__MACOSX/|@eaDir/|\$RECYCLE\.BIN/|System Volume Information/)")


def is_image(name: str) -> bool:
    return urls.bare(name).lower().endswith(IMAGE_SUFFIXES)


def is_raster(name: str) -> bool:
    return urls.bare(name).lower().endswith(RASTER_SUFFIXES)


def archive_format(name: str) -> str | None:
    name = urls.bare(name).lower()
    if not name.endswith(_ARCHIVE_SUFFIXES):
        return None
    return next(kind for kind, suffixes in _ARCHIVES.items() if name.endswith(suffixes))


def ending(name: str) -> str:
    """The ending under which a file that is no image is counted."""
    name = name.rpartition("/")[2].lower()
    return f".{name.rpartition('.')[2][:16]}" if "." in name else "no ending"


def is_clutter(relative_path: str) -> bool:
    """Whether a path is hidden, or lies in a hidden or system folder such as `__MACOSX`."""
    folder, _, name = relative_path.rpartition("/")
    return name.startswith(".") or _is_clutter_folder(folder)


@functools.lru_cache(256)
def _is_clutter_folder(folder: str) -> bool:
    return bool(_CLUTTER.search(f"{folder}/"))


@dataclass(frozen=True)
class Selection:
    """Which images of the inputs are taken.

    Attributes:
        include, exclude: globs on the end of an image's path, in any letter case. `*` crosses folders. An archive
            counts as a folder, and a glob that matches the archive matches all that it holds.
        column: the column of Parquet files that holds the images; by default it is recognised.
        key_column: the one that holds their keys; by default it is recognised.
    """

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    column: str | None = None
    key_column: str | None = None

    def admits(self, path: str) -> bool:
        """Whether an image file is taken, or an archive is opened."""
        if self.exclude and _matches(path, self.exclude):
            return False
        return not self.include or _matches(path, self.include) or bool(archive_format(path))

    def excludes_link(self, path: str) -> bool:
        """Whether a link is excluded, as a file or as a folder."""
        return _matches(path, self.exclude) or _matches(f"{path}/", self.exclude)

    def admits_member(self, archive: str, name: str) -> bool:
        if not (self.include or self.exclude):
            return True
        path, include = f"{archive}/{name}", self.include
        if archive_format(archive) == "parquet":  # Rows have no ending that a glob like *.jpg could match.
            include = tuple(pattern for pattern in include if not is_image(pattern))
        is_included = not include or _matches(archive, include) or _matches(path, include)
        return is_included and not _matches(path, self.exclude)

    def names_member(self, archive: str, name: str) -> bool:
        """Whether `include` asks for this member itself, and not just for its archive."""
        if _matches(archive, self.include):
            return _matches(name, self.include)
        return _matches(f"{archive}/{name}", self.include)


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(f"/{path}".lower(), f"*/{pattern}".lower()) for pattern in patterns)
