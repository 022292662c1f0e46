"""Bringing an output that an earlier version wrote up to date, before anything is added to it."""

import io
from dataclasses import replace

from oop_dist.executors.jobs import Workers
from oop_dist.output import Output, State
from oop_dist.output.image_rows import ImageRow
from oop_dist.output.paths import FORMAT

_FILES_PER_TASK = 64


def raise_format(output: Output) -> None:
    """Mark a run as format 2, so that older releases refuse it. Format 1 is a subset, so nothing is converted."""
    if output.format < FORMAT:
        output.storage.write(output.layout.record, replace(output, format=FORMAT).record)


def add_image_columns(output: Output, state: State, workers: Workers) -> None:
    """Give every `_images` file today's columns: pandas takes them from the first file, and Polars needs all alike."""
    if set(ImageRow._fields) <= set(output.image_columns):
        return
    raise_format(output)
    files = [url for url in map(output.layout.images, state.manifest.shards) if url in state.files]
    tasks = [files[start : start + _FILES_PER_TASK] for start in range(0, len(files), _FILES_PER_TASK)]
    list(workers.map(_rewrite, tasks, output, label="Adding columns", size=len))
    output.storage.write(output.layout.record, replace(output, format=FORMAT, image_columns=ImageRow._fields).record)


def _rewrite(output: Output, files: list[str]) -> None:
    from oop_dist.output import tables

    for url in files:
        file = io.BytesIO(output.storage.read_if_present(url) or b"")
        try:
            content = tables.encode_images(tables.image_rows(tables.read_images(file)), tables.footer(file))
        except tables.UNREADABLE:
            continue  # Its shard is pending, and will be written anew.
        output.storage.write(url, content)
