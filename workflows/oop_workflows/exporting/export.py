"""`export`: check the request, refuse what the format's reader would fail on, and write the files."""

import logging
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oop_dist.errors import IncompleteError
from oop_dist.executors import Execution
from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.output.totals import unfinished
from oop_dist.runs.locating import locate
from oop_dist.sources.file_kinds import is_image
from oop_dist.storage import Storage, urls
from oop_kernels.errors import OopError, UsageError
from oop_workflows.destinations import Content, Destination, Inputs, safe_path
from oop_workflows.exporting import to_parquet
from oop_workflows.exporting.entries import Entries, Entry, Options, read_dataset
from oop_workflows.exporting.export_formats import ENDINGS, FORMATS, Format, files_from
from oop_workflows.exporting.kept_labels import KeptLabels
from oop_workflows.labelled.georeference import geo_images_of_runs
from oop_workflows.selection import Best, is_fitted_upright
from oop_workflows.truth import read_truth
from oop_workflows.truth.names import without_extension

_TOO_MANY_TO_CORRECT = 500  # Boxes an image, when the user has set no limit.
_log = logging.getLogger("oop_workflows")


@dataclass(frozen=True)
class Exported:
    """Where an export went, and how many images, proposals and kept labels it holds."""

    url: str
    images: int
    proposals: int
    labels: int = 0
    images_done_before: int = 0

    def __str__(self) -> str:
        kept = f"{self.labels:,} kept labels and " if self.labels else ""
        before = f"; {self.images_done_before:,} images were done before" if self.images_done_before else ""
        return f"Wrote {kept}{self.proposals:,} proposals of {self.images:,} images to {self.url}{before}"


def export(
    output: urls.Location,
    target: urls.Location,
    format: str,
    *,
    inputs: urls.Location | Sequence[urls.Location] = (),
    images: str | Iterable[str] | None = None,
    class_name: str | None = None,
    keep_labels: urls.Location | None = None,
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
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Exported:
    """Write a run's proposals for another program, a shard at a time.

    Args:
        output: the output of `run`.
        target: a file; for `ultralytics`, `yolo-obb`, `dota` and `parquet`, a folder. `cvat`, `label-studio` and
            `coco-dataset` take either a `.xml` or `.json` file, or a folder, which gets the images too.
        format: `cvat`, `label-studio`, `coco-dataset`, `ultralytics`, `geoparquet`, `geojson`, `geopackage`,
            `detectron2`, `mmdet`, `mat`, `coco`, `dota`, `yolo-obb`, `csv` or `parquet`.
        inputs: for a folder that gets the images: the run's inputs again, if they have moved, or are web URLs with a
            user part or query.
        images: the ids of the images to export; by default all.
        class_name: the class of every proposal; by default those of the run's fit, or else `object`.
        keep_labels: labels that take the place of the proposals in the images that have them.
        gt: the data set, whose images and ids the export then has: a COCO JSON, annotated or not, or other labels.
        ids: `stem` or `path`, to take ids from the images' names.
        objects, classes, top_k, min_score, nms, min_size, max_size: choose among the proposals, as in `read_proposals`.
        boxes: `upright` or `oriented`; by default, upright after a fit on upright labels, or else what the
            format's readers expect.
        image_url: for `label-studio`, what comes before an image's path in its address.
        image_list: the images whose labels are kept; without `keep_labels`, the images of `gt`.
        partial: export the finished part of an unfinished run.
        overwrite: replace files that this command did not write, or that have been edited since.
        executor, workers, address: for `parquet`; as for `run`.

    Raises:
        UsageError: for options that do not go together, or a target that holds something else.
        IncompleteError: if the run is unfinished.
        OopError: if the format cannot tell two images apart, or an image to be written cannot be read or has changed.
    """
    storage, inputs = Storage(storage_options), urls.several(inputs)
    chosen = _choose_format(format, boxes, ids, bool(gt), image_url)
    if image_list and not (gt or keep_labels):
        raise UsageError("--image-list chooses among the images of --keep-labels or --gt, so it needs one of them.")
    opened, url = Output.open(output, storage), urls.absolute(target)
    best = Best(top_k, min_score, nms, min_size, max_size, classes, objects).for_run(opened.settings)
    is_folder = _is_folder(storage, url, format)
    if inputs and not (is_folder and chosen.images):
        raise UsageError("--input applies only where the images are exported too: a data set written to a folder.")
    if class_name is not None:
        _require_usable_classes([class_name], format)
    state = _state_of(opened, partial)
    read = Inputs(storage, [opened], inputs, [gt, keep_labels], gt_format, [image_list])
    oriented = chosen.oriented if boxes is None else boxes == "oriented"

    if format == "parquet":
        if gt or ids or keep_labels or images:
            raise UsageError("The parquet format has a row for each image of the run, and takes no labels or ids.")
        execution = Execution(executor, workers, address, progress).suited_to(output, target)
        job = to_parquet.Job(opened, best, class_name, oriented, url, read, overwrite)
        return Exported(url, **to_parquet.write_tables(job, state, execution))
    if workers or address:
        raise UsageError("--workers and --address apply only to the parquet format.")

    destination_at = Destination.of_folder if is_folder else Destination.of_file
    destination = destination_at(url, f"export --format {format}", read, overwrite)
    entries = Entries(opened, state.finished, best, class_name)
    entries.naming = ids
    reading: dict[str, Any] = {"format": gt_format, "angle": angle, "storage_options": storage_options}
    if images:
        entries.only(urls.several(images))
    if gt:
        listed = None if keep_labels else image_list
        entries.pair_with(read_dataset(urls.absolute(gt), opened, image_list=listed, **reading))
    if keep_labels:
        on_map = geo_images_of_runs([opened])
        truth = read_truth(keep_labels, image_list=image_list, outlines=True, geo_images=on_map, **reading)
        entries.keep(KeptLabels(truth, list(entries.rows())))
    if oriented and not boxes and is_fitted_upright(opened.settings):
        oriented = entries.straightens = bool(entries.kept and entries.kept.is_oriented)
    _require_usable_classes(entries.classes, format)
    if chosen.images:
        unread = [entry.image_id for entry in entries.without_proposals() if not all(entry.size)]
        entries.leave_out(unread, "they failed or are not in the run")
    if chosen.key:
        _require_distinct_keys(entries, chosen.key, format)

    images_url = f"{url}/{chosen.images}" if is_folder and chosen.images else None
    options = Options(oriented, entries.classes, images_url, {}, image_url)
    if is_folder:
        written = destination.write(_folder_files(format, entries, options, state, inputs, progress))
        if not chosen.accumulates:
            destination.remove_all_but(written)
    else:
        assert chosen.write
        beside = {posixpath.splitext(urls.name(url))[0] + ending: write for ending, write in chosen.beside.items()}
        destination.write(files_from({urls.name(url): chosen.write, **beside})(entries, options))
    if chosen.images and not best.limits() and entries.proposals > _TOO_MANY_TO_CORRECT * entries.images:
        _log.warning("These are all the proposals. For one box on each object, add --objects.")
    return Exported(url, entries.images, entries.proposals, entries.labels)


def _choose_format(format: str, boxes: str | None, ids: str | None, has_dataset: bool, image_url: str | None) -> Format:
    if not (chosen := FORMATS.get(format)):
        raise UsageError(f"There is no format {format!r}; choose from {', '.join(FORMATS)}.")
    if boxes not in (None, "upright", "oriented"):
        raise UsageError(f"boxes must be upright or oriented, not {boxes!r}.")
    if chosen.not_oriented and boxes == "oriented":
        raise UsageError(f"{chosen.not_oriented}; for oriented boxes, use the dota, detectron2 or csv format.")
    if ids not in (None, "stem", "path") or (ids and has_dataset):
        raise UsageError("ids must be stem or path, and takes the place of --gt.")
    if chosen.needs_ids and not (has_dataset or ids):
        raise UsageError(
            f"The {format} format needs the data set's image ids: give its COCO JSON with --gt, "
            "or --ids stem if the ids are the file names without their extensions."
        )
    if image_url is not None and not chosen.takes_image_url:
        raise UsageError(f"--image-url does not apply to the {format} format.")
    return chosen


def _is_folder(storage: Storage, url: str, format: str) -> bool:
    """Whether the export is a folder. Raises `UsageError` if its name's ending promises another kind of file."""
    chosen = FORMATS[format]
    takes_folder = bool(chosen.files) or not chosen.write
    if url.lower().endswith(chosen.endings):
        return not chosen.write
    if (url.lower().endswith(ENDINGS) or is_image(url)) and not storage.is_folder(url):
        forms = [f"a {ending} file" for ending in chosen.endings[:1] if chosen.write] + ["a folder"] * takes_folder
        raise UsageError(f"The name {urls.name(url)} contradicts --format {format}, which is {' or '.join(forms)}.")
    return takes_folder


def _state_of(output: Output, partial: bool) -> State:
    state = output.state()
    if lack := unfinished(output, state):
        if not partial:
            raise IncompleteError(f"{lack} Repeat `oop run`, or export the finished images with --partial.")
        _log.warning(lack)
    return state


def _require_usable_classes(names: Iterable[str], format: str) -> None:
    for name in names:
        if not name or name != name.strip() or not name.isprintable():
            raise UsageError(f"A class name must be printable text with no space at either end, not {name!r}.")
        if unusable := set(name) & set(FORMATS[format].not_in_classes):
            raise UsageError(
                f"The {format} format cannot have {min(unusable)!r} in a class name, as in {name!r}; rename the class, "
                "or give the proposals another with --class-name."
            )


def _require_distinct_keys(entries: Entries, key_of: Callable[[Entry], str], format: str) -> None:
    seen: dict[str, str] = {}
    for entry in entries.without_proposals():
        key = key_of(entry)
        if key in seen:
            raise OopError(f"The {format} format would call both {seen[key]} and {entry.image_id} {key!r}.")
        seen[key] = entry.image_id


def _folder_files(
    format: str, entries: Entries, options: Options, state: State, inputs: Sequence[urls.Location], progress: bool
) -> Iterator[tuple[str, Content]]:
    """Yield the path and content of each file of a folder. Images come first, as the labels need their names."""
    chosen = FORMATS[format]
    assert chosen.files
    if chosen.images:
        from oop_workflows.exporting.image_files import image_files  # The decoders are slow to import.

        with Workers(Execution("inline")) as workers:
            places = locate(entries.output, state, inputs, workers) if inputs else {}
        image_ids = [entry.image_id for entry in entries.without_proposals()]
        paths = chosen.image_stems([safe_path(without_extension(image_id)) for image_id in image_ids])
        stems = dict(zip(image_ids, paths, strict=True))
        _require_distinct_keys(entries, lambda entry: stems[entry.image_id], format)
        for path, content in image_files(entries, stems, places, options.image_files, progress):
            yield f"{chosen.images}/{path}", content
    yield from chosen.files(entries, options)
