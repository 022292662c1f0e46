"""Works out which files under a path are labels, and in what format."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from oop_dist.sources.file_kinds import is_clutter
from oop_dist.storage import Storage
from oop_dist.storage.urls import name as base_name
from oop_dist.storage.urls import parent
from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.box_table import has_box_columns, parquet_schema
from oop_workflows.truth.formats.text_labels import text_format
from oop_workflows.truth.label_files import LabelFiles, suffix
from oop_workflows.truth.label_formats import Format

_SUFFIXES = {
    Format.XML: ("xml",),
    Format.VOC_MASKS: ("png",),
    Format.COCO: ("json",),
    Format.DOTA: ("txt",),
    Format.YOLO: ("txt",),
    Format.TABLE: ("csv", "tsv", "parquet", "pq"),
    Format.CVAT: ("xml",),
    Format.LABELME: ("json",),
    Format.LABEL_STUDIO: ("json",),
    Format.MAT: ("mat",),
    Format.GEOJSON: ("geojson", "json"),
    Format.GEOPARQUET: ("geoparquet", "parquet", "pq"),
    Format.GEOPACKAGE: ("gpkg",),
    Format.SHAPEFILE: ("shp",),
}
# What the start of a file holds. Where formats share an extension, the first that matches is taken.
_SIGNATURES = {
    Format.CVAT: rb"<annotations[\s/>]",
    Format.XML: rb"<(\w+:)?(annotation|HRSC_Image)[\s/>]",
    Format.GEOJSON: rb'"type"\s*:\s*"Feature(Collection)?"',
    Format.LABELME: rb'"shapes"\s*:\s*\[|"imageData"\s*:',
    Format.LABEL_STUDIO: rb'"(result|predictions|drafts)"\s*:\s*\[|"annotator":[^{}]*"annotation_id"|"format": "rle"',
    Format.COCO: rb'"(images|annotations)"\s*:\s*\[',
    Format.VOC_MASKS: rb"(?s)\A\x89PNG.{21}\x03",  # Indexed colour, which photos seldom have.
    Format.MAT: rb"\AMATLAB",
    Format.GEOPACKAGE: rb"\ASQLite",
    Format.SHAPEFILE: rb"\A\0\0\x27\x0a",
}
_FILE_FOR_EACH_IMAGE = (Format.XML, Format.VOC_MASKS, Format.DOTA, Format.YOLO, Format.LABELME)
# Such files often lie beside labels of another format, and are then read only when asked for.
_SECONDARY = (Format.MAT, Format.VOC_MASKS, Format.SHAPEFILE, Format.GEOPACKAGE, Format.GEOPARQUET, Format.GEOJSON)
# Text files that data sets keep beside their labels.
_SIDE_TEXT = re.compile(
    r"(readme.*|licen[cs]e.*|notes?|classes|predefined_classes|labels|labelmap|requirements"
    r"|train|val|valid|trainval|test|test-dev)(20\d\d)?\.txt",
    re.IGNORECASE,
)
_SIDE_FOLDERS = re.compile(r"/(ImageSets|SegmentationClass|_run|shard=\d+)/")  # The last two are a run's output.
_SNIFFED_FILES, _SNIFFED_BYTES = 5, 1 << 18


@dataclass(frozen=True)
class Found:
    """Label files and their format. `others` are YAML files met beside them."""

    format: Format
    files: LabelFiles
    image_list: str | None = None
    others: list[str] = field(default_factory=list)

    @property
    def has_file_for_each_image(self) -> bool:
        return self.format in _FILE_FOR_EACH_IMAGE and not base_name(self.files.urls[0]).startswith("Task1_")


def discover(storage: Storage, url: str, named: Format | None) -> Found:
    if storage.stat(url) is None:
        return _in_folder(storage, url, named)
    if suffix(url) in ("pkl", "pickle"):
        raise UsageError(f"{url} is a pickle, which is never read, since loading one can run any code.")
    if suffix(url) in ("yaml", "yml"):
        found = _in_folder(storage, parent(url), Format.YOLO)
        return Found(found.format, found.files, others=[url])
    root, is_list, below = url.rpartition("/ImageSets/")
    if is_list:
        masks = named == Format.VOC_MASKS or (named is None and below.startswith("Segmentation/"))
        folder, kind = ("SegmentationObject", Format.VOC_MASKS) if masks else ("Annotations", Format.XML)
        return Found(kind, _in_folder(storage, f"{root}/{folder}", kind).files, image_list=url)
    files = LabelFiles(storage, parent(url), [url])
    kinds = [kind for kind, suffixes in _SUFFIXES.items() if suffix(url) in suffixes]
    if named is None and not kinds:
        raise UsageError(f"Cannot tell the format of {url} from its extension; name it with --gt-format.")
    if named is None and suffix(url) == "txt":
        return Found(_dota_or_yolo(files), files)
    recognised = (kind for kind in kinds if _looks_like(kind, storage, url))
    return Found(named or next(recognised, kinds[0]), files)


def _in_folder(storage: Storage, folder: str, named: Format | None) -> Found:
    # A VOC root's photos are not listed, as there may be millions.
    usual = f"{folder}/{'SegmentationObject' if named == Format.VOC_MASKS else 'Annotations'}"
    if named in (None, Format.XML, Format.VOC_MASKS) and storage.is_folder(f"{folder}/JPEGImages"):
        folder = usual if storage.is_folder(usual) else folder
    by_suffix = defaultdict(list)
    for file in storage.walk(folder):
        below = file.url[len(folder) :]
        if not (is_clutter(below) or _SIDE_FOLDERS.search(below) or _is_side_text(storage, file.url)):
            by_suffix[suffix(file.url)].append(file.url)
    if not by_suffix and not storage.is_folder(folder):
        raise UsageError(f"There is no ground truth at {folder}: no such file or folder.")
    candidates = {
        kind: LabelFiles(storage, folder, urls)
        for kind in ([named] if named else [kind for kind in Format if kind != Format.YOLO])
        if (urls := _likeliest(kind, folder, sorted(url for ending in _SUFFIXES[kind] for url in by_suffix[ending])))
    }
    if named is None:
        candidates = _recognised(candidates)
    if not candidates:
        raise UsageError(f"Found no {named or 'label'} files in {folder}; --gt-format takes {', '.join(Format)}.")
    if len(candidates) > 1:
        examples = ", ".join(files.urls[0] for files in candidates.values())
        raise UsageError(f"{folder} holds labels in several formats ({examples}); give one, or use --gt-format.")
    [(kind, files)] = candidates.items()
    if kind == Format.DOTA and named is None:
        kind = _dota_or_yolo(files)
    is_dataset = kind == Format.TABLE and all(suffix(url) == "parquet" for url in files.urls)
    if kind in (Format.COCO, Format.TABLE) and len(files.urls) > 1 and not is_dataset:
        raise UsageError(f"{folder} holds several label files, such as {files.urls[0]} and {files.urls[1]}; give one.")
    return Found(kind, files, others=sorted(by_suffix["yaml"] + by_suffix["yml"]))


def _is_side_text(storage: Storage, url: str) -> bool:
    """Whether this is a list or a note, by its name and content. `test.txt` may hold the labels of `test.jpg`."""
    try:
        return bool(_SIDE_TEXT.fullmatch(base_name(url))) and text_format(url, storage.read(url, 0, 4096)) is None
    except OopError:
        return True


def _likeliest(kind: Format, folder: str, urls: list[str]) -> list[str]:
    """The files in the format's usual folder, if there are any; otherwise all of them."""
    usual = {Format.VOC_MASKS: ("/SegmentationObject/",), Format.DOTA: ("/labels/", "/labelTxt/", "/annfiles/")}
    markers = usual.get(Format.DOTA if kind == Format.YOLO else kind, ())
    return [url for url in urls if any(marker in url[len(folder) :] for marker in markers)] or urls


def _recognised(candidates: dict[Format, LabelFiles]) -> dict[Format, LabelFiles]:
    """The candidates whose files hold labels of that format.

    If none does, the first that is not `_SECONDARY` is returned, so that its reader reports what is wrong.
    """
    found = {
        kind: files
        for kind, files in candidates.items()
        if any(_looks_like(kind, files.storage, url) for url in files.urls[:_SNIFFED_FILES])
    }
    for kind in _SECONDARY:
        if len(found) > 1:
            found.pop(kind, None)
    return found or dict([(kind, files) for kind, files in candidates.items() if kind not in _SECONDARY][:1])


def _looks_like(kind: Format, storage: Storage, url: str) -> bool:
    try:
        if kind == Format.TABLE:
            return has_box_columns(storage, url)
        if kind == Format.GEOPARQUET:
            return b"geo" in (parquet_schema(storage, url).metadata or {})
        if kind == Format.DOTA:
            text_format(url, storage.read(url))  # Raises for any other text.
            return True
    except OopError:
        return False
    return (kind == Format.VOC_MASKS and "/SegmentationObject/" in url) or _format_by_signature(storage, url) == kind


def _format_by_signature(storage: Storage, url: str) -> Format | None:
    kinds = [kind for kind in _SIGNATURES if suffix(url) in _SUFFIXES[kind]]
    head = storage.read(url, 0, _SNIFFED_BYTES)
    return next((kind for kind in kinds if re.search(_SIGNATURES[kind], head)), None)


def _dota_or_yolo(files: LabelFiles) -> Format:
    """Tell DOTA from YOLO by the first file with an object. If all are empty, both readers give the same labels."""
    return next(filter(None, (text_format(url, files.storage.read(url)) for url in files.urls)), Format.DOTA)
