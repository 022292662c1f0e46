"""Works out which files under a path are labels, and in what format."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from oop_dist.sources.file_kinds import is_clutter
from oop_dist.storage import Storage
from oop_dist.storage.urls import name as base_name
from oop_dist.storage.urls import parent
from oop_kernels.errors import OopError, UsageError
from oop_workflows.truth.box_table import has_box_columns
from oop_workflows.truth.files import LabelFiles, suffix
from oop_workflows.truth.formats import Format
from oop_workflows.truth.text_labels import text_format
from oop_workflows.truth.voc_masks import has_palette

_SUFFIXES = {
    Format.XML: ("xml",),
    Format.VOC_MASKS: ("png",),
    Format.COCO: ("json",),
    Format.DOTA: ("txt",),
    Format.YOLO: ("txt",),
    Format.TABLE: ("csv", "tsv", "parquet", "pq"),
}
# Text files that data sets keep beside their labels.
_SIDE_TEXT = re.compile(
    r"(readme.*|licen[cs]e.*|notes?|classes|predefined_classes|labels|labelmap|requirements"
    r"|train|val|valid|trainval|test|test-dev)(20\d\d)?\.txt",
    re.IGNORECASE,
)
_SIDE_FOLDERS = re.compile(r"/(ImageSets|SegmentationClass|_run|shard=\d+)/")  # The last two are a run's output.
_SNIFFED_FILES = 5


@dataclass(frozen=True)
class Found:
    format: Format
    files: LabelFiles
    image_list: str | None = None
    others: list[str] = field(default_factory=list)


def discover(storage: Storage, url: str, named: Format | None) -> Found:
    if storage.stat(url) is None:
        return _in_folder(storage, url, named)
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
    return Found(named or (kinds[0] if len(kinds) == 1 else _dota_or_yolo(files)), files)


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
    if named is None and (len(candidates) > 1 or Format.VOC_MASKS in candidates):
        candidates = {kind: files for kind, files in candidates.items() if _look_like_labels(kind, files)}
    if len(candidates) > 1 and Format.VOC_MASKS in candidates:
        del candidates[Format.VOC_MASKS]  # Masks come beside VOC's XML, and are read only when asked for.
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
    """By name, unless it holds labels: an image may be called `test.jpg`."""
    try:
        return bool(_SIDE_TEXT.fullmatch(base_name(url))) and text_format(url, storage.read(url, 0, 4096)) is None
    except OopError:
        return True


def _likeliest(kind: Format, folder: str, urls: list[str]) -> list[str]:
    """Where a format has a usual folder and it is there, files elsewhere are something else."""
    usual = {Format.VOC_MASKS: ("/SegmentationObject/",), Format.DOTA: ("/labels/", "/labelTxt/", "/annfiles/")}
    markers = usual.get(Format.DOTA if kind == Format.YOLO else kind, ())
    return [url for url in urls if any(marker in url[len(folder) :] for marker in markers)] or urls


def _look_like_labels(kind: Format, files: LabelFiles) -> bool:
    for url in files.urls[:_SNIFFED_FILES]:
        try:
            if _looks_like(kind, files.storage, url):
                return True
        except OopError:
            continue
    return False


def _looks_like(kind: Format, storage: Storage, url: str) -> bool:
    if kind == Format.TABLE:
        return has_box_columns(storage, url)
    if kind == Format.VOC_MASKS:
        return "/SegmentationObject/" in url or has_palette(storage.read(url, 0, 32))
    data = storage.read(url)
    if kind == Format.XML:
        return b"<annotation" in data or b"<HRSC_Image" in data
    if kind == Format.COCO:
        return b'"images"' in data and b'"annotations"' in data
    text_format(url, data)  # Raises for any other text.
    return True


def _dota_or_yolo(files: LabelFiles) -> Format:
    """By the first file with an object; when all are empty, either gives the same."""
    return next(filter(None, (text_format(url, files.storage.read(url)) for url in files.urls)), Format.DOTA)
