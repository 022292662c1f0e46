"""Which files beside an image are its sidecars, going by their names alone. Cheap to import."""

from collections.abc import Iterable

from oop_dist.storage import File, urls

Sidecars = tuple[tuple[str, int], ...]  # the name and size of each, in the image's own folder

OVERVIEWS, MASK = ".ovr", ".msk"
_AFTER_NAME = (".aux.xml", MASK, OVERVIEWS, MASK + OVERVIEWS)
_IMAGES = ("tif", "tiff", "jp2", "j2k", "png", "jpg", "jpeg", "gif", "bmp", "webp")


def _endings(image_ending: str) -> tuple[str, ...]:
    """What follows the stem in the names of an image's sidecars. A world file's ending derives from the image's."""
    short = f".{image_ending[:1]}{image_ending[-1:]}w"
    return *(f".{image_ending}{ending}" for ending in _AFTER_NAME), short, f".{image_ending}w", ".wld"


_ALL_ENDINGS = (*_AFTER_NAME, *{ending for image in _IMAGES for ending in _endings(image)[len(_AFTER_NAME) :]})


def is_sidecar(name: str) -> bool:
    """Whether a file of this name or URL may be some image's sidecar."""
    return name.lower().endswith(_ALL_ENDINGS)


def sidecar_urls(image: str) -> list[str]:
    """The URLs at which to ask for an image's sidecars, where its folder cannot be listed."""
    if urls.is_web(image) and "?" in urls.address(image):
        return []  # A query selects or signs this file alone.
    stem, _, ending = urls.name(image).rpartition(".")
    names = [f"{stem}.{ending}{after}" for after in _AFTER_NAME]
    names += [stem + (world.upper() if ending.isupper() else world) for world in _endings(ending)[len(_AFTER_NAME) :]]
    return [urls.resolve(f"./{name}", image) for name in names] if stem else []


class SidecarIndex:
    """The sidecars among the files of a listing. Like GDAL, it ignores the letter case of file names."""

    def __init__(self, files: Iterable[File] = ()) -> None:
        self._files: dict[str, dict[str, File]] = {}  # by folder, then by name in lower case
        for file in files:
            self.add(file)

    def add(self, file: File) -> None:
        """Remember a file if it may be a sidecar."""
        if is_sidecar(urls.bare(file.url)):
            self._files.setdefault(urls.parent(file.url), {})[urls.name(file.url).lower()] = file

    def of(self, image: str) -> list[File]:
        """The sidecars of the image at this URL, in a fixed order."""
        beside = self._files and self._files.get(urls.parent(image))
        if not beside:
            return []
        stem, _, ending = urls.name(image).lower().rpartition(".")
        return [beside[stem + own] for own in _endings(ending) if stem + own in beside]
