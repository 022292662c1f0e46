"""The table of export formats. The steps to add one are under "Common changes" in docs/architecture.md."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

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


@dataclass(frozen=True)
class Format:
    """How a format is written, and what its readers need.

    Attributes:
        write: Writes the file of boxes; None for YOLO, which has a file for each image.
        start: A regular expression for that file's first bytes, also when it has no boxes. An existing file that does
            not match is someone else's, and is replaced only with `--overwrite`.
        key: Gives an image's name in the format. The export is refused if two images get the same.
        oriented: The boxes written without `--boxes`: True for oriented, False for upright, None for both.
        needs_ids: Whether it needs the data set's own image ids, from `--gt` or `--ids`.
        file_name: The name of the file of boxes, if the target can be a folder.
        images: For a data set: the subfolder of its images, if the target is a folder.
        side_file: The name of a small file that goes beside the boxes, and the function that makes its content.
    """

    write: Callable[[BinaryIO, Entries, Options], None] | None
    start: bytes | None = None
    key: Callable[[Entry], str] | None = None
    oriented: bool | None = True
    needs_ids: bool = False
    file_name: str | None = None
    images: str | None = None
    side_file: tuple[str, Callable[[Entries, Options], bytes]] | None = None


def _dataset_id(entry: Entry) -> str:
    return str(entry.dataset_id)


def _path_stem(entry: Entry) -> str:
    return without_extension(entry.image_id)


FORMATS = {
    "cvat": Format(to_cvat.write_annotations, to_cvat.START, _path_stem, file_name="annotations.xml", images="images"),
    "label-studio": Format(
        to_label_studio.write_tasks,
        to_label_studio.START,
        file_name="tasks.json",
        images="images",
        side_file=("label_config.xml", to_label_studio.configuration),
    ),
    "coco-dataset": Format(to_coco.write_dataset, to_coco.DATASET_START, file_name="labels.json", images="data"),
    "ultralytics": Format(None, key=_path_stem, images="images", side_file=("data.yaml", to_yolo.data_yaml)),
    "geoparquet": Format(to_maps.write_geoparquet),
    "geojson": Format(to_maps.write_geojson, to_maps.GEOJSON_START),
    "detectron2": Format(to_pickles.write_detectron2, to_pickles.START, _dataset_id, oriented=False, needs_ids=True),
    "mmdet": Format(to_pickles.write_mmdet, to_pickles.START, to_pickles.mmdet_key, oriented=False),
    "mat": Format(to_matlab.write_proposals, to_matlab.START, to_matlab.image_name, oriented=None),
    "coco": Format(to_coco.write_results, to_coco.RESULTS_START, _dataset_id, oriented=False, needs_ids=True),
    "dota": Format(
        to_dota.write_results,
        to_dota.START,
        to_dota.image_name,
        file_name="Task1_{class_name}.txt",
        side_file=("images.lst", to_dota.image_list),
    ),
    "yolo-obb": Format(None, key=_path_stem),
    "csv": Format(to_csv.write_csv, to_csv.START, oriented=None),
}
