"""`export`: check the request, refuse what the format's reader would fail on, and write the files."""

import logging
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oop_dist.errors import IncompleteError
from oop_dist.executors import Execution
from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.output.totals import unfinished
from oop_dist.runs.locating import locate
from oop_dist.storage import File, Storage, urls
from oop_kernels.errors import OopError, UsageError
from oop_workflows import destinations
from oop_workflows.destinations import Content, file_destination, folder_destination, safe_path
from oop_workflows.exporting import to_label_studio, to_yolo
from oop_workflows.exporting.entries import Entries, Entry, Options, read_dataset
from oop_workflows.exporting.export_formats import FORMATS, Format
from oop_workflows.selection import Best
from oop_workflows.truth.names import without_extension

_TOO_MANY_TO_CORRECT = 500  # Boxes an image, when the user has set no limit.
_log = logging.getLogger("oop_workflows")


@dataclass(frozen=True)
class Exported:
    """Where an export went, and how many images and proposals it holds."""

    url: str
    images: int
    proposals: int

    def __str__(self) -> str:
        return f"Wrote {self.proposals:,} proposals of {self.images:,} images to {self.url}"


def export(
    output: urls.Location,
    target: urls.Location,
    format: str,
    *,
    inputs: urls.Location | Sequence[urls.Location] = (),
    class_name: str = "object",
    gt: urls.Location | None = None,
    ids: str | None = None,
    objects: bool = False,
    classes: str | Sequence[str] | None = None,
    top_k: int | None = None,
    min_score: float | None = None,
    nms: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    boxes: str | None = None,
    image_url: str | None = None,
    gt_format: str | None = None,
    image_list: urls.Location | None = None,
    angle: str | None = None,
    partial: bool = False,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Exported:
    """Write a run's proposals for another program, a shard at a time.

    Args:
        output: the output of `run`.
        target: a file; for `ultralytics`, `yolo-obb` and `dota`, a folder. `cvat`, `label-studio` and `coco-dataset`
            take either a `.xml` or `.json` file, or a folder, which gets the images too.
        format: `cvat`, `label-studio`, `coco-dataset`, `ultralytics`, `geoparquet`, `geojson`, `detectron2`, `mmdet`,
            `mat`, `coco`, `dota`, `yolo-obb` or `csv`.
        inputs: for a folder that gets the images: the run's inputs again, if they have moved, or are web URLs with a
            user part or query.
        class_name: the class of every box, in formats that name it.
        gt: the data set, whose images and ids the export then has: a COCO JSON, annotated or not, or other labels.
        ids: `stem` or `path`, to take ids from the images' names.
        objects, classes, top_k, min_score, nms, min_size, max_size: choose among the proposals, as in `read_proposals`.
        boxes: `upright` or `oriented`; by default, what the format's readers expect.
        image_url: for `label-studio`, what comes before an image's path in its address.
        partial: export the finished part of an unfinished run.
        overwrite: replace files that are not an earlier export, or have been edited since.

    Raises:
        UsageError: for options that do not go together, or a target that holds something else.
        IncompleteError: if the run is unfinished.
        OopError: if the format cannot tell two images apart, or an image to be written cannot be read or has changed.
    """
    best, storage = Best(top_k, min_score, nms, min_size, max_size, classes, objects), Storage(storage_options)
    chosen = _choose_format(format, class_name, boxes, ids, bool(gt), image_url)
    if image_list and not gt:
        raise UsageError("--image-list chooses among the images of --gt, so it needs that too.")
    opened, url = Output.open(output, storage), urls.absolute(target)
    best = best.for_run(opened.settings)
    if gt and urls.absolute(gt) == url:
        raise UsageError(f"{url} is the data set's own; write the export elsewhere.")
    extension = posixpath.splitext(chosen.file_name or "")[1]
    is_folder = chosen.write is None or not url.lower().endswith(extension)
    if inputs and not (is_folder and chosen.images):
        raise UsageError("--input applies only where the images are exported too: a data set written to a folder.")
    if is_folder:
        _require_folder_name(storage, folder_destination(storage, url), format, extension)
    else:
        file_destination(storage, url, f"{format} export", chosen.start, overwrite=overwrite)
    if lack := unfinished(opened, state := opened.state()):
        if not partial:
            raise IncompleteError(f"{lack} Repeat `oop run`, or export the finished images with --partial.")
        _log.warning(lack)

    reading = {"format": gt_format, "image_list": image_list, "angle": angle, "storage_options": storage_options}
    dataset = read_dataset(urls.absolute(gt), opened, **reading) if gt else None
    entries = Entries(opened, state.finished, best, dataset, ids)
    if chosen.images:
        unread = [entry.image_id for entry in entries.without_proposals() if not all(entry.size)]
        entries.leave_out(unread, "they failed or are not in the run")
    if chosen.key:
        _require_usable_keys(entries, chosen.key, format)
    oriented = chosen.oriented if boxes is None else boxes == "oriented"
    images_url = f"{url}/{chosen.images}" if is_folder and chosen.images else None
    options = Options(oriented, class_name, images_url, {}, image_url)

    with tempfile.TemporaryDirectory(prefix="oop-") as scratch:

        def boxes_file() -> Path:
            assert chosen.write
            with open(path := Path(scratch, "boxes"), "wb") as file:
                chosen.write(file, entries, options)
            return path

        if not is_folder:
            side_files = (
                _label_studio_config(storage, url, entries, options, overwrite) if format == "label-studio" else {}
            )
            for file_url, content in {url: boxes_file(), **side_files}.items():
                destinations.write_file(storage, file_url, content)
        elif format == "dota":  # Its kit reads a folder that holds a file for each class.
            assert chosen.file_name
            file_url = f"{url}/{chosen.file_name.format(class_name=class_name)}"
            file_destination(storage, file_url, "dota export", chosen.start, overwrite=overwrite)
            listing = _side_files(chosen, entries, options)
            destinations.write_folder(storage, url, listing, shared=True, overwrite=overwrite)
            destinations.write_file(storage, file_url, boxes_file())
        else:
            places = _find_images(opened, state, urls.several(inputs)) if inputs else {}
            stems = _image_stems(entries, places, url, format) if chosen.images else {}
            files = _folder_files(chosen, entries, options, stems, places, boxes_file, progress)
            destinations.write_folder(storage, url, files, overwrite=overwrite)
    if chosen.images and not best.limits() and entries.proposals > _TOO_MANY_TO_CORRECT * entries.images:
        _log.warning("These are all the proposals. For a few good ones, add --nms 0.3 and a --min-score or --top-k.")
    return Exported(url, entries.images, entries.proposals)


def _choose_format(
    format: str, class_name: str, boxes: str | None, ids: str | None, has_dataset: bool, image_url: str | None
) -> Format:
    if not (chosen := FORMATS.get(format)):
        raise UsageError(f"There is no format {format!r}; choose from {', '.join(FORMATS)}.")
    if boxes not in (None, "upright", "oriented"):
        raise UsageError(f"boxes must be upright or oriented, not {boxes!r}.")
    if format == "mmdet" and boxes == "oriented":
        raise UsageError(
            "MMDetection reads only upright proposals, and MMRotate has no reader for any; for oriented boxes, use "
            "the dota, detectron2 or csv format."
        )
    if ids not in (None, "stem", "path") or (ids and has_dataset):
        raise UsageError("ids must be stem or path, and takes the place of --gt.")
    if chosen.needs_ids and not (has_dataset or ids):
        raise UsageError(
            f"The {format} format needs the data set's image ids: give its COCO JSON with --gt, "
            "or --ids stem if the ids are the file names without their extensions."
        )
    if not class_name or class_name != class_name.strip() or not class_name.isprintable():
        raise UsageError(f"The class name must be printable text with no space at either end, not {class_name!r}.")
    # DOTA puts the class into file names and between spaces; Label Studio takes $name for a variable.
    if unusable := set(class_name) & set({"dota": " /\\", "label-studio": "$"}.get(format, "")):
        raise UsageError(f"The {format} format cannot have {min(unusable)!r} in a class name.")
    if image_url is not None and format != "label-studio":
        raise UsageError("--image-url applies only to the label-studio format.")
    return chosen


def _require_folder_name(storage: Storage, url: str, format: str, extension: str) -> None:
    if url.lower().endswith((".xml", ".json", ".zip", ".yaml")) and not storage.is_folder(url):
        raise UsageError(f"The {format} format is written to a folder{f' or a {extension} file' * bool(extension)}.")


def _require_usable_keys(entries: Entries, key_of: Callable[[Entry], str], format: str) -> dict[str, str]:
    """Return each image's key by image id. Raise if two images share a key, or the format cannot hold one."""
    seen: dict[str, str] = {}
    for entry in entries.without_proposals():
        key = key_of(entry)
        if key in seen:
            raise OopError(f"The {format} format would call both {seen[key]} and {entry.image_id} {key!r}.")
        if format == "dota" and key.split() != [key]:
            raise OopError(f"The dota format separates fields by spaces, so it cannot name {entry.image_id!r}.")
        seen[key] = entry.image_id
    return {image_id: key for key, image_id in seen.items()}


def _label_studio_config(
    storage: Storage, url: str, entries: Entries, options: Options, overwrite: bool
) -> dict[str, Content]:
    """The labelling configuration by its URL: beside the tasks, named as Label Studio's own converter names it."""
    url, start = f"{posixpath.splitext(url)[0]}.label_config.xml", to_label_studio.CONFIGURATION_START
    file_destination(storage, url, "labelling configuration", start, overwrite=overwrite)
    return {url: to_label_studio.configuration(entries, options)}


def _find_images(output: Output, state: State, inputs: Sequence[urls.Location]) -> dict[str, File]:
    with Workers(Execution("inline")) as workers:
        return locate(output, state, inputs, workers)


def _image_stems(entries: Entries, places: dict[str, File], url: str, format: str) -> dict[str, str]:
    """The path that each image gets in a data set's folder, without its extension, by image id."""
    stems, sources = {}, {file.url for file in places.values()}
    for entry in entries.without_proposals():
        stems[entry.image_id] = safe_path(without_extension(entry.image_id))
        if entry.row:
            sources.add(entry.row.source)
    if any(source.startswith(f"{url}/") for source in sources):
        raise UsageError(f"{url} holds the run's own images; write the data set elsewhere.")
    if format == "ultralytics":
        stems = dict(zip(stems, to_yolo.dataset_stems(list(stems.values())), strict=True))
    return _require_usable_keys(entries, lambda entry: stems[entry.image_id], format)


def _folder_files(
    chosen: Format,
    entries: Entries,
    options: Options,
    stems: dict[str, str],
    places: dict[str, File],
    boxes_file: Callable[[], Path],
    progress: bool,
) -> Iterator[tuple[str, Content]]:
    """Yield the path and content of each file of a folder. Images come first, as the labels need their names."""
    if chosen.images:
        from oop_workflows.exporting.image_files import image_files  # The decoders are slow to import.

        for path, content in image_files(entries, stems, places, options.image_files, progress):
            yield f"{chosen.images}/{path}", content
    if chosen.file_name:
        yield chosen.file_name, boxes_file()
    else:
        for path, content in to_yolo.label_files(entries, options):
            yield f"labels/{path}" if chosen.images else path, content
    yield from _side_files(chosen, entries, options)


def _side_files(chosen: Format, entries: Entries, options: Options) -> Iterator[tuple[str, bytes]]:
    if chosen.side_file:
        name, make = chosen.side_file
        yield name, make(entries, options)
