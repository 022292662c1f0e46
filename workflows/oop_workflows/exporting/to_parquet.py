"""The compact table: a row for each image, and a file for each input archive or shard of plain files.

A file's footer holds a digest of what it was made from, so a repeated command writes only the files that are missing
or out of date.
"""

import collections
import io
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from oop_dist.errors import IncompleteError
from oop_dist.executors import Execution
from oop_dist.executors.jobs import run_job
from oop_dist.output import Output, Shard, State, manifest, tables
from oop_workflows.destinations import Destination, Inputs, folder_destination, safe_path
from oop_workflows.exporting.entries import NO_CLASS, Entries, Entry
from oop_workflows.selection import Best

FORMAT = 1
_COMMAND = "export --format parquet"
_DIGEST = "oop.export"
_IMAGE_COLUMNS = ("image_id", "sample_key", "status", "width", "height")
_IMAGES_PER_GROUP = 1024


class Job(NamedTuple):
    output: Output
    best: Best
    class_name: str | None
    oriented: bool | None
    folder: str
    inputs: Inputs
    overwrite: bool

    def destination(self, path: str) -> Destination:
        return Destination.at(f"{self.folder}/{path}", _COMMAND, self.inputs, self.overwrite)


class _Table(NamedTuple):
    path: str
    shards: list[Shard]
    images: int
    digest: str


def write_tables(job: Job, state: State, execution: Execution) -> dict[str, int]:
    """Bring the folder up to date, and return the counts of `Exported`."""
    storage, planned = job.output.storage, _plan(job, state)
    folder_destination(storage, job.folder)
    present = {file.url[len(job.folder) + 1 :] for file in storage.walk(job.folder) if file.url.endswith(".parquet")}
    job = job._replace(inputs=job.inputs.among(f"{job.folder}/{path}" for path in present))
    counts = {"images": 0, "proposals": 0, "images_done_before": 0}
    results = run_job(_write, planned, job, execution, label="Exporting", size=lambda table: table.images)
    try:
        for table, proposals in results:
            counts["images_done_before" if proposals is None else "images"] += table.images
            counts["proposals"] += proposals or 0
    except IncompleteError as error:
        raise IncompleteError(f"{error} Repeat this command for the rest.") from None
    for path in present - {table.path for table in planned}:
        job.destination(path).remove_all_but(set())
    return counts


def _plan(job: Job, state: State) -> list[_Table]:
    shards = collections.defaultdict(list)
    for shard in state.finished:
        name = state.manifest.archives[shard.archive].archive_id if shard.archive else f"shard-{shard.number:06d}"
        shards[f"{safe_path(name)}.parquet"].append(shard)
    settings = [FORMAT, job.output.run_id, job.best.limits(), job.class_name, job.oriented]
    planned = []
    for path, own in shards.items():
        contents = [(shard.digest, state.rows(shard)) for shard in own]
        planned.append(_Table(path, own, sum(rows for _, rows in contents), manifest.digest([settings, contents])))
    return planned


def _write(job: Job, table: _Table) -> int | None:
    """Write one file, and return its number of proposals; None if it was up to date."""
    storage, destination = job.output.storage, job.destination(table.path)
    is_ours = destination.recorded and destination.is_unchanged()
    if is_ours and tables.footer(storage.open(destination.url)).get(_DIGEST) == table.digest:
        return None
    entries = Entries(job.output, table.shards, job.best, job.class_name)
    # A place starts with the member's position in its archive. Plain files have none, and stay in the order of ids.
    places = {item.image_id: item.place for _, items in job.output.lists(table.shards) for item in items}
    images = sorted(entries, key=lambda entry: places[entry.image_id])
    content = pa.table(_columns(images, entries.classes, job.oriented), metadata={_DIGEST: table.digest})
    pq.write_table(content, encoded := io.BytesIO(), compression="zstd", row_group_size=_IMAGES_PER_GROUP)
    destination.write_file(encoded.getvalue())
    return entries.proposals


def _columns(images: list[Entry], classes: list[str], oriented: bool | None) -> dict[str, pa.Array]:
    offsets = pa.array(np.cumsum([0, *(len(entry.ranks) for entry in images)]), pa.int32())

    def lists(name: str) -> pa.Array:
        values = np.concatenate([getattr(entry.proposals, name) for entry in images])
        flat = pa.array(values.ravel())
        boxes = flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
        return pa.ListArray.from_arrays(offsets, boxes)

    columns = {}
    for name in _IMAGE_COLUMNS:
        columns[name] = pa.array([getattr(entry.row, name) for entry in images], tables.IMAGES.field(name).type)
    if oriented is not False:
        columns["boxes"] = lists("boxes")
    if not oriented:
        columns["upright"] = lists("upright")
    columns["scores"] = lists("scores")
    if classes != [NO_CLASS]:
        names = pa.array(classes).take(np.concatenate([entry.classes for entry in images]))
        columns["classes"] = pa.ListArray.from_arrays(offsets, names)
    return columns
