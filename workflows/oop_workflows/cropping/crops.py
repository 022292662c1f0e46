"""Planning the crops that are missing, and running them on an executor."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from oop_dist.errors import IncompleteError
from oop_dist.executors.jobs import Execution, run_job
from oop_dist.output import Output
from oop_dist.output.totals import unfinished
from oop_dist.sources import list_images
from oop_dist.sources.items import Item
from oop_dist.storage import Storage, urls
from oop_kernels.cropping import Align, Framing
from oop_kernels.errors import UsageError
from oop_workflows.cropping.crop_batches import Batch, ProposalBatch, label_batches
from oop_workflows.cropping.crop_folder import CropFolder
from oop_workflows.cropping.cutting import ENCODINGS, Job, cut_batch
from oop_workflows.destinations import folder_destination
from oop_workflows.selection import Best
from oop_workflows.settings import ignores_exif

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
    gt: urls.Location | None = None,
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
        gt: cut these labels' boxes instead of the proposals.
        top_k, min_score, nms, min_size, max_size: choose among the proposals, as in `read_proposals`.
        format: `jpg`, `png` or `webp`.
        tar: write a WebDataset tar for each shard instead of a file for each crop.
        overwrite: replace crops that were cut with other settings.
    """
    best, framing = Best(top_k, min_score, nms, min_size, max_size), Framing(align, padding, size)
    storage, execution = Storage(storage_options), Execution(executor, workers, address, progress)
    if format not in ENCODINGS:
        raise UsageError(f"The format must be jpg, png or webp, not {format!r}; add --tar for WebDataset.")
    if gt and best != Best():
        raise UsageError("With --gt every label is cut; top-k, min-score, nms and the sizes choose among proposals.")
    output = Output.open_if_present(urls.absolute(source), storage) if gt else Output.open(source, storage)
    folder = CropFolder(folder_destination(storage, target), storage)
    batches: Sequence[Batch] = []
    if gt:
        items = _items_of(output) if output else list_images([source], storage)
        items = [item for item in items if not item.url.startswith(f"{folder.url}/")]
        batches = _labelled(
            items, gt, format=gt_format, image_list=image_list, angle=angle, storage_options=storage_options
        )
    elif output:
        if lack := unfinished(output, state := output.state()):
            _log.warning(f"{lack} Repeat this command once it is finished.")
        batches = [ProposalBatch(output, shard, best) for shard in state.finished]

    ignore_exif = ignores_exif(output, ignore_exif)
    named = {"source": output.url if output else source, "gt": gt, "image_list": image_list}
    origin = {name: urls.absolute(location) if location else None for name, location in named.items()}
    cut_with = {
        "top_k": None,
        "min_score": None,
        **best.limits(),
        **asdict(framing),
        "padding": float(padding),
        "format": format,
        "tar": tar,
    }
    folder.claim({**origin, **cut_with, "ignore_exif": ignore_exif}, overwrite)
    pending = _pending(folder, batches, tar)
    if len(pending) == 1 and executor == "auto" and execution.kind == "local":
        execution = Execution("inline", progress=progress)  # A worker would only add its start.
    job, count, unreadable = Job(folder, framing, format, tar, ignore_exif), 0, []
    try:
        for _, cut in run_job(cut_batch, pending, job, execution, label="Cropping", size=lambda batch: batch.size):
            count += cut.crops
            unreadable += cut.unreadable
    except IncompleteError as error:
        first = " (after `oop run`, if its images have changed)" if output else ""
        raise IncompleteError(f"{error} Wrote {count:,} crops; repeat this command for the rest{first}.") from None
    if unreadable:
        _log.warning(
            f"{len(unreadable):,} images, such as {min(unreadable)}, are gone or unreadable, and have no crops."
        )
    images = sum(batch.size for batch in pending)
    return Cropped(folder.url, count, images, sum(batch.size for batch in batches) - images, sorted(unreadable))


def _items_of(output: Output) -> list[Item]:
    return [item for _, shard in sorted(output.state().manifest.shards.items()) for item in output.items(shard)]


def _labelled(items: list[Item], gt: urls.Location, **reading: Any) -> Sequence[Batch]:
    from oop_workflows.truth import pair_some, read_truth

    truth = read_truth(gt, **reading)
    pairing = pair_some(truth, [item.image_id for item in items], [item.url for item in items])
    if len(absent := pairing.absent):
        _log.warning(f"{len(absent):,} labelled images, such as {truth.names[absent[0]]}, are not among the images.")
    return list(label_batches([items[image] for image in pairing.images], truth.select(pairing.labels)))


def _pending(folder: CropFolder, batches: Sequence[Batch], tar: bool) -> list[Batch]:
    """The batches still to cut. Out-of-date crops go first, so that none is removed after being cut again."""
    present, wanted = folder.indexes(), {folder.index(batch.number, batch.digest): batch for batch in batches}
    folder.discard(present - wanted.keys())
    tars = {urls.name(file.url) for file in folder.storage.walk(folder.url)} if tar else set()
    return [
        batch
        for index, batch in wanted.items()
        if index not in present or (tar and folder.tar_name(batch.number) not in tars)
    ]
