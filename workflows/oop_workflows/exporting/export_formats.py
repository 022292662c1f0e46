"""The table of export formats. The steps to add one are under "Common changes" in docs/architecture.md."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

from oop_workflows.destinations import Content
from oop_workflows.exporting import (
    to_coco,
    to_csv,
    to_cvat,
    to_dota,
    to_label_studio,
    to_maps,
    to_matlab,
    to_pickles,
    to_yolo,
)
from oop_workflows.exporting.entries import Entries, Entry, Options
from oop_workflows.truth.names import without_extension

Writer = Callable[[BinaryIO, Entries, Options], None]
Files = Callable[[Entries, Options], Iterator[tuple[str, Content]]]


@dataclass(frozen=True)
class Format:
    """How a format is written, and what its readers need.

    Attributes:
        write: Writes the export as one file; None if the target must be a folder.
        endings: What its name may end in.
        beside: Writers of files that go beside it, by the ending that takes the place of its own.
        files: Gives the files of a folder, but for the images; None if the target must be a file.
        images: For a data set: the subfolder of its images, if the target is a folder.
        image_stems: Changes the paths that the images get there.
        accumulates: Whether a folder keeps what earlier exports of the run wrote.
        key: Gives an image's name in the format. The export is refused if two images get the same.
        oriented: The boxes written without `--boxes`: True for oriented, False for upright, None for both.
        not_oriented: Why it cannot have oriented boxes, if so.
        needs_ids: Whether it needs the data set's own image ids, from `--gt` or `--ids`.
        takes_image_url: Whether `--image-url` applies.
        not_in_classes: Characters that a class name cannot have.
    """

    write: Writer | None = None
    endings: tuple[str, ...] = ()
    beside: Mapping[str, Writer] = field(default_factory=dict)
    files: Files | None = None
    images: str | None = None
    image_stems: Callable[[list[str]], list[str]] = list
    accumulates: bool = False
    key: Callable[[Entry], str] | None = None
    oriented: bool | None = True
    not_oriented: str = ""
    needs_ids: bool = False
    takes_image_url: bool = False
    not_in_classes: str = ""


def files_from(writers: Mapping[str, Writer]) -> Files:
    """A file from each writer, at its path."""

    def files(entries: Entries, options: Options) -> Iterator[tuple[str, Content]]:
        for path, write in writers.items():
            yield path, lambda file: write(file, entries, options)  # noqa: B023 (it is called at once)

    return files


def _dataset_id(entry: Entry) -> str:
    return str(entry.dataset_id)


def _path_stem(entry: Entry) -> str:
    return without_extension(entry.image_id)


_PICKLE = (".pkl", ".pickle")
FORMATS = {
    "cvat": Format(
        to_cvat.write_annotations,
        (".xml",),
        files=files_from({"annotations.xml": to_cvat.write_annotations}),
        images="images",
        key=_path_stem,
    ),
    "label-studio": Format(
        to_label_studio.write_tasks,
        (".json",),
        beside={".label_config.xml": to_label_studio.write_configuration},  # as Label Studio's converter names it
        files=files_from(
            {"tasks.json": to_label_studio.write_tasks, "label_config.xml": to_label_studio.write_configuration}
        ),
        images="images",
        takes_image_url=True,
        not_in_classes="$",  # It would start a variable.
    ),
    "coco-dataset": Format(
        to_coco.write_dataset, (".json",), files=files_from({"labels.json": to_coco.write_dataset}), images="data"
    ),
    "ultralytics": Format(
        files=to_yolo.dataset_files, images="images", image_stems=to_yolo.dataset_stems, key=_path_stem
    ),
    "geoparquet": Format(to_maps.write_geoparquet, (".parquet", ".geoparquet", ".pq")),
    "geojson": Format(to_maps.write_geojson, (".geojson", ".json")),
    "geopackage": Format(to_maps.write_geopackage, (".gpkg",)),
    "detectron2": Format(to_pickles.write_detectron2, _PICKLE, key=_dataset_id, oriented=False, needs_ids=True),
    "mmdet": Format(
        to_pickles.write_mmdet,
        _PICKLE,
        key=to_pickles.mmdet_key,
        oriented=False,
        not_oriented="MMDetection reads only upright proposals, and MMRotate has no reader for any",
    ),
    "mat": Format(to_matlab.write_proposals, (".mat",), key=to_matlab.image_name, oriented=None),
    "coco": Format(to_coco.write_results, (".json",), key=_dataset_id, oriented=False, needs_ids=True),
    "dota": Format(
        to_dota.write_results,
        (".txt",),
        files=to_dota.folder_files,
        accumulates=True,  # Each class may come from a command of its own.
        key=to_dota.image_name,
        not_in_classes=" /\\",  # It is part of a file's name, and stands between spaces in the labels.
    ),
    "yolo-obb": Format(files=to_yolo.label_folder, key=_path_stem),
    "csv": Format(to_csv.write_csv, (".csv", ".txt"), oriented=None),
    "parquet": Format(endings=(".parquet",), oriented=None),  # Workers write its files; see to_parquet.py.
}
# A name with one of these endings promises a kind of file, so it is not taken for a folder or another format.
ENDINGS = (
    *(ending for format in FORMATS.values() for ending in format.endings),
    *(".zip", ".tar", ".yaml", ".yml", ".shp", ".kml", ".tsv", ".xlsx", ".html", ".npy", ".npz", ".gz"),
)
