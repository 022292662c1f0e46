"""Planning the crops that are missing, and running them on an executor."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from oop_dist.errors import IncompleteError
from oop_dist.executors.jobs import Execution, Workers
from oop_dist.output import Output, State
from oop_dist.output.totals import unfinished
from oop_dist.runs.locating import locate, located
from oop_dist.sources import list_images
from oop_dist.sources.items import Item
from oop_dist.storage import File, Storage, urls
from oop_kernels.boxes.cropping import Align, Framing
from oop_kernels.errors import UsageError
from oop_workflows.cropping.crop_batches import Batch, ProposalBatch, label_batches
from oop_workflows.cropping.crop_folder import UNFINISHED, CropFolder
from oop_workflows.cropping.cutting import ENCODINGS, Cut, Job, Unit, cut_batch, trim_batch
from oop_workflows.destinations import Inputs, folder_destination, warn_of_leftovers
from oop_workflows.labelled.georeference import geo_images_of_items
from oop_workflows.search_settings import decoding_options
from oop_workflows.selection import Best

_log = logging.getLogger("oop_workflows")


@dataclass(frozen=True)
class Cropped:
    """What one call did. `unreadable` lists images that are gone or cannot be decoded."""

    url: str
    crops: int
    images: int
    images_done_before: int
    unreadable: list[str]

    def __str__(self) -> str:
        before = f"; {self.images_done_before:,} images were done before" if self.images_done_before else ""
        return f"Wrote {self.crops:,} crops of {self.images:,} images to {self.url}{before}"


def crops(
    source: urls.Location,
    target: urls.Location,
    *,
    inputs: urls.Location | Sequence[urls.Location] = (),
    gt: urls.Location | None = None,
    objects: bool = False,
    classes: str | Sequence[str] | None = None,
    top_k: int | None = None,
    min_score: float | None = None,
    nms: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    align: Align = "nearest",
    padding: float = 0.0,
    size: int | tuple[int, int] | None = None,
    format: str = "jpg",
    tar: bool = False,
    gt_format: str | None = None,
    image_list: urls.Location | None = None,
    angle: str | None = None,
    ignore_exif: bool = False,
    bands: str | Sequence[int] | None = None,
    overwrite: bool = False,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Cropped:
    """Cut out each box and turn it straight, doing only what `target` lacks.

    `align`, `padding` and `size` are those of `oop_kernels.crop`, which does the same for one image in memory.

    Args:
        source: the output of `run`; with `gt`, also any input that `run` takes.
        target: a folder.
        inputs: the run's inputs again, if they have moved, or are web URLs with a user part or query.
        gt: cut these labels' boxes instead of the proposals.
        objects, classes, top_k, min_score, nms, min_size, max_size: choose among the proposals, as in `read_proposals`.
        format: `jpg`, `png` or `webp`.
        tar: write a WebDataset tar for each shard instead of a file for each crop.
        overwrite: replace crops that were cut with other settings, or have been edited.
        executor, workers, address, storage_options, progress: as for `run`.

    Returns:
        The counts of crops and images.

    Raises:
        UsageError: for a wrong option, or a target that holds something else.
        OopError: after cutting the others, if some images cannot be read or have changed since the run.
    """
    best, framing = Best(top_k, min_score, nms, min_size, max_size, classes, objects), Framing(align, padding, size)
    storage, inputs = Storage(storage_options), urls.several(inputs)
    execution = Execution(executor, workers, address, progress)
    if format not in ENCODINGS:
        raise UsageError(f"The format must be jpg, png or webp, not {format!r}; add --tar for WebDataset.")
    if gt and best != Best():
        raise UsageError("With --gt every label is cut; the limits, such as --top-k, choose among proposals.")
    output = Output.open_if_present(urls.absolute(source), storage) if gt else Output.open(source, storage)
    read = Inputs(
        storage,
        runs=[output] if output else [],
        images=inputs if output else [source],
        labels=[gt],
        gt_format=gt_format,
        files=[image_list],
    )
    folder = CropFolder(folder_destination(storage, target), read, overwrite)
    if inputs and not output:
        raise UsageError("--input says where a run's images are, so it needs a run as the source.")
    decoding = decoding_options(output, ignore_exif, bands)
    named = {"source": output.url if output else source, "gt": gt, "image_list": image_list}
    origin = {name: urls.bare(urls.absolute(location)) if location else None for name, location in named.items()}
    cut_with = {
        "top_k": None,
        "min_score": None,
        **best.limits(),
        **asdict(framing),
        "padding": float(padding),
        "format": format,
        "tar": tar,
    }
    best = best.for_run(output.settings if output else {})
    state = output.state() if output else None
    with Workers(execution.suited_to(source, target, *inputs, *(state.manifest.roots if state else ()))) as pool:
        places = locate(output, state, inputs, pool) if output and state and inputs else {}
        if gt:
            items = _items_of(output, places) if output else list_images([source], storage)
            items = [item for item in items if not item.url.startswith(f"{folder.url}/")]
            on_map = geo_images_of_items(items, storage, ignore_exif)
            reading = {"format": gt_format, "image_list": image_list, "angle": angle, "geo_images": on_map}
            batches_for = _labelled(items, gt, storage_options=storage_options, **reading)
        chosen_bands = {"bands": list(decoding["bands"])} if decoding["bands"] else {}
        folder.claim({**origin, **cut_with, "ignore_exif": decoding["ignore_exif"], **chosen_bands})
        indexes = folder.indexes()
        if gt:
            batches = batches_for({name: n for n, files in indexes.items() for name in folder.read_index(files)})
        else:
            assert output and state
            batches = _proposal_batches(output, state, best, places)
        units, present = _outdated(folder, batches, indexes)
        for_workers = CropFolder(folder.url, read.among(f"{folder.url}/{path}" for path in present), overwrite, present)
        job = Job(for_workers, framing, format, tar, decoding)
        if state and not gt and top_k is None:
            _warn_of_count(state, units, job, is_exact=best == Best())
        cut = _cut(pool, job, units, is_run=bool(output))
    if present:
        warn_of_leftovers(folder.url, folder.unindexed())
    images = sum(unit.batch.size for unit in units)
    return Cropped(folder.url, cut.crops, images, sum(batch.size for batch in batches) - images, sorted(cut.unreadable))


def _items_of(output: Output, places: dict[str, File]) -> list[Item]:
    shards = sorted(output.state().manifest.shards.values())
    return [located(item, places) for shard in shards for item in output.items(shard)]


def _proposal_batches(output: Output, state: State, best: Best, places: dict[str, File]) -> Sequence[Batch]:
    if lack := unfinished(output, state):
        _log.warning(f"{lack} Repeat this command once it is finished.")
    batches = []
    for shard in sorted(state.manifest.shards.values()):
        own = {item.url: places[item.url] for item in output.items(shard) if item.url in places} if places else {}
        batches.append(ProposalBatch(output, shard, state.rows(shard), best, own))
    return batches


def _labelled(items: list[Item], gt: urls.Location, **reading: Any) -> Callable[[dict[str, int]], Sequence[Batch]]:
    """Read the labels and pair them with the images.

    Returns a function that makes the batches, given the batch number of each image that already has crops.
    """
    from oop_workflows.truth import pair_some, read_truth
    from oop_workflows.truth.names import stem_of

    truth = read_truth(gt, **reading)
    pairing = pair_some(truth, [item.image_id for item in items], [urls.bare(item.url) for item in items])
    if len(absent := pairing.absent):
        _log.warning(f"{len(absent):,} labelled images, such as {truth.names[absent[0]]}, are not among the images.")
    paired, stems = [items[image] for image in pairing.images], set(map(stem_of, truth.names[absent].tolist()))
    labels = truth.select(pairing.labels)
    return lambda earlier: list(label_batches(paired, labels, earlier, lambda name: stem_of(name) in stems))


def _outdated(
    folder: CropFolder, batches: Sequence[Batch], indexes: dict[int, list[str]]
) -> tuple[list[Unit], set[str]]:
    """The batches to cut, and the folder's files but for those of the finished batches.

    The crops of batches that no longer exist are removed.
    """
    numbers = {batch.number for batch in batches}
    folder.discard({number: files for number, files in indexes.items() if number not in numbers})
    present = folder.files()

    def files_if_done(batch: Batch) -> set[str] | None:
        url = folder.index(batch.number, batch.digest)
        files = folder.listed_files(url) if indexes.get(batch.number) == [url] else None
        if files is None or not files <= present:
            return None
        return None if folder.overwrite and not folder.destination(batch.number).is_unchanged() else files

    units = []
    with ThreadPoolExecutor(16) as threads:
        for batch, files in zip(batches, threads.map(files_if_done, batches), strict=True):
            if files is None:
                units.append(Unit(batch, indexes.get(batch.number, [])))
            else:
                present -= files
    return units, present


def _warn_of_count(state: State, units: list[Unit], job: Job, *, is_exact: bool) -> None:
    """Warn how many crops are coming, since every proposal of every image is seldom what is wanted."""
    records = [record for unit in units if (record := state.record(state.manifest.shards[unit.batch.number]))]
    if count := sum(record.proposals for record in records):
        bound = "" if is_exact else "up to "
        _log.warning(
            f"About to write {bound}{count:,} {'crops into tars' if job.tar else 'files'} for "
            f"{sum(record.ok for record in records):,} images; --top-k N cuts only each image's best N."
        )


def _cut(pool: Workers, job: Job, units: list[Unit], *, is_run: bool) -> Cut:
    total, folder = Cut(), job.folder
    trimmed = [Unit(batch, indexes and [folder.index(batch.number, UNFINISHED)]) for batch, indexes in units]
    to_cut = [unit for unit in trimmed if unit.batch.size]
    try:
        # Every batch is trimmed before any is cut, so that no crop is removed after another batch has taken its name.
        list(pool.map(trim_batch, [unit for unit in units if unit.indexes], job, label="Comparing"))
        for _, cut in pool.map(cut_batch, to_cut, job, label="Cropping", size=lambda unit: unit.batch.size):
            total.crops += cut.crops
            total.unreadable += cut.unreadable
            total.problems |= cut.problems
    except IncompleteError as error:
        raise IncompleteError(f"{error} Wrote {total.crops:,} crops; repeat this command for the rest.") from None
    if unreadable := total.unreadable:
        _log.warning(
            f"{len(unreadable):,} images, such as {min(unreadable)}, are gone or unreadable, and have no crops."
        )
    if total.problems:
        advice = ": after `oop run` if they have changed, or with --input if they have moved" if is_run else ""
        raise IncompleteError(
            f"{total.problems[min(total.problems)]} Wrote {total.crops:,} crops, but none for "
            f"{len(total.problems):,} of the images; repeat this command for those{advice}."
        )
    return total
