"""Which files beside an image are its sidecars, going by their names alone. Cheap to import."""

from collections.abc import Iterable

from oop_dist.storage import File, urls

Sidecars = tuple[tuple[str, int], ...]  # the name and size of each, in the image's own folder

# The kinds of sidecar. All but the world file are named by adding this to the image's whole name.
METADATA, MASK, MASK_OVERVIEWS, OVERVIEWS, WORLD_FILE = ".aux.xml", ".msk", ".msk.ovr", ".ovr", "world file"
_AFTER_NAME = (METADATA, MASK, MASK_OVERVIEWS, OVERVIEWS)
_WORLD_ENDINGS = {
    **dict.fromkeys(("tif", "tiff", "btf", "tf8", "gtiff", "geotiff"), (".tfw", ".tifw", ".tiffw")),
    **dict.fromkeys(("jp2", "j2k"), (".j2w", ".jp2w", ".jkw")),
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif"), (".jgw", ".jpgw", ".jpegw", ".jpw")),
    "png": (".pgw", ".pngw"),
    "gif": (".gfw", ".gifw"),
    "bmp": (".bpw", ".bmpw"),
    "webp": (".wpw", ".webpw"),
}
_ALL_ENDINGS = (*_AFTER_NAME, ".wld", *{ending for endings in _WORLD_ENDINGS.values() for ending in endings})


def is_sidecar(name: str) -> bool:
    """Whether a file of this name or URL may be some image's sidecar."""
    return name.lower().endswith(_ALL_ENDINGS)


def kind_of(sidecar: str) -> str:
    """The kind of the sidecar with this name."""
    return next(filter(sidecar.lower().endswith, _AFTER_NAME), WORLD_FILE)


def sidecar_urls(image: str) -> list[str]:
    """The URLs at which to ask for an image's sidecars, where its folder cannot be listed."""
    if urls.is_web(image) and "?" in urls.address(image):
        return []  # A query selects or signs this file alone.
    return [url_beside(image, name) for name in _sidecar_names(urls.name(image))]


def url_beside(image: str, name: str) -> str:
    """The URL of a file in the image's folder. On the web it shares the image's user part."""
    return urls.resolve(f"./{name}", image) if urls.is_web(image) else f"{urls.parent(image)}/{name}"


def _sidecar_names(image: str) -> list[str]:
    """World files come in order of preference."""
    stem, dot, ending = image.rpartition(".")
    worlds = (*_WORLD_ENDINGS.get(ending.lower(), ()), ".wld") if dot else ()
    names = [image + after for after in _AFTER_NAME]
    return names + [stem + (world.upper() if ending.isupper() else world) for world in worlds]


class SidecarIndex:
    """The sidecars among the files of a listing. Like GDAL, it ignores the letter case of file names."""

    def __init__(self, files: Iterable[File]) -> None:
        self._files: dict[str, dict[str, File]] = {}  # by folder, then by name, as it is and in lower case
        for file in files:
            beside, name = self._files.setdefault(urls.parent(file.url), {}), urls.name(file.url)
            beside[name] = file
            beside.setdefault(name.lower(), file)

    def of(self, image: str) -> list[File]:
        """The sidecars of the image at this URL, in a fixed order."""
        if not (beside := self._files.get(urls.parent(image))):
            return []
        found = (beside.get(name) or beside.get(name.lower()) for name in _sidecar_names(urls.name(image)))
        return list(filter(None, found))
