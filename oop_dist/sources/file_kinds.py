"""What a file is, going by its name."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

RASTER_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".gtiff", ".geotiff", ".jp2", ".j2k")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".avif", ".heic", ".heif", ".hif"),
    *RASTER_SUFFIXES,
)
UNSUPPORTED_SUFFIXES = (".jxl", ".ppm", ".pgm", ".dng", ".cr2", ".nef", ".arw")
LIST_SUFFIXES = (".txt", ".lst", ".list")
_ARCHIVES = {
    "tar": (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz"),
    "zip": (".zip",),
    "parquet": (".parquet",),
}
# Hidden files and folders, and what macOS, Synology and Windows leave on a disk.
_CLUTTER = re.compile(r"(^|/)(\.(?!\.?/)|__MACOSX/|@eaDir/|\$RECYCLE\.BIN/|System Volume Information/)")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_raster(name: str) -> bool:
    return name.lower().endswith(RASTER_SUFFIXES)


def archive_format(name: str) -> str | None:
    name = name.lower()
    for kind, suffixes in _ARCHIVES.items():
        if name.endswith(suffixes):
            return kind
    return None


def is_clutter(relative_path: str) -> bool:
    return bool(_CLUTTER.search(relative_path))


@dataclass(frozen=True)
class Selection:
    """Globs, in any letter case, on an image's path below its input or inside its archive. `*` crosses folders."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def admits(self, relative_path: str) -> bool:
        return (not self.include or _matches(relative_path, self.include)) and not _matches(relative_path, self.exclude)


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(f"/{path}".lower(), f"*/{pattern}".lower()) for pattern in patterns)
