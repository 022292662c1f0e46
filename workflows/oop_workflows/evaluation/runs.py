"""The recall of one of our runs, shard by shard."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from oop_dist.decoding import Picture
from oop_dist.errors import IncompleteError
from oop_dist.images import load_image
from oop_dist.jobs import Workers
from oop_dist.output import Output, Shard
from oop_dist.urls import is_local
from oop_workflows.evaluation.coverage import Counted, Coverage
from oop_workflows.evaluation.tally import Tally, tally
from oop_workflows.truth import Geometry, GroundTruth, pair
from oop_workflows.truth.names import stem_of
from oop_workflows.truth.table import COLUMNS

_REMOTE_READS_AT_ONCE = 16
_SHARDS_AT_ONCE = 256


class _Unit(NamedTuple):
    shard: Shard
    image_ids: list[str]
    truth: GroundTruth  # Of these images, in their pixels.


class LabelledRun:
    """A run whose images have found their labels. Only images that may have labels are held in memory."""

    def __init__(self, output: Output, truth: GroundTruth) -> None:
        self.output, state = output, output.state()
        if not state.finished:
            raise IncompleteError(f"{output.url} has no finished shard yet.")
        pending = sum(shard.size for shard in state.pending)
        self.remarks = (f"The run is unfinished: {pending:,} images are pending.",) if pending else ()

        stems = set(map(stem_of, truth.names.tolist())) | set(map(stem_of, filter(None, truth.aliases.tolist())))
        rows: list[tuple[int, str, str, bool, int, int]] = []
        unlabelled = Counted()
        for position, table in enumerate(self._image_tables(state.finished)):
            found = list(
                zip(*(table[name] for name in ("image_id", "source", "status", "width", "height")), strict=True)
            )
            wanted = [stem_of(image_id) in stems for image_id in table["image_id"]]
            unlabelled += Counted.of([row[0] for row, keep in zip(found, wanted, strict=True) if not keep])
            rows += [
                (position, image_id, source, status != "ok", width or 0, height or 0)
                for (image_id, source, status, width, height), keep in zip(found, wanted, strict=True)
                if keep
            ]
        positions, image_ids, sources, failed, *sizes = np.array(rows, object).reshape(-1, 6).T
        pairing = pair(truth, image_ids.tolist(), sources.tolist())
        unlabelled += Counted.of(image_ids[pairing.unlabelled].tolist())
        self.image_ids, self.labels = image_ids[pairing.images], pairing.labels
        failures = Counted.of(self.image_ids[failed[pairing.images].astype(bool)].tolist())
        self.coverage = Coverage.of(truth, pairing, failures, unlabelled, output.url)
        self.truth = truth.select(pairing.labels).sized(np.column_stack(sizes).astype(np.int64)[pairing.images])
        self._shards, self._positions = state.finished, positions[pairing.images].astype(np.int64)

    def measure(self, form: Geometry, workers: Workers) -> Tally:
        positions, starts = np.unique(self._positions, return_index=True)
        units = [
            _Unit(self._shards[position], self.image_ids[images].tolist(), self.truth.select(images))
            for position, images in zip(positions, np.split(np.arange(len(self.truth)), starts[1:]), strict=True)
        ]
        total, state = Tally(), (self.output, form)
        for _, part in workers.map(_measure, units, state, label="Evaluating", size=lambda unit: len(unit.truth)):
            total.add(part)
        return total

    def picture(self, label: int) -> Picture | None:
        """The pixels of a labelled image, or None if the run lacks it."""
        for image_id in self.image_ids[self.labels == label]:
            item, _, _ = self.output.find(image_id)
            return load_image(self.output.storage, item, ignore_exif=self.output.settings["ignore_exif"])
        return None

    def _image_tables(self, shards: list[Shard]) -> Iterator[dict[str, list]]:
        with ThreadPoolExecutor(1 if is_local(self.output.url) else _REMOTE_READS_AT_ONCE) as pool:
            for start in range(0, len(shards), _SHARDS_AT_ONCE):
                for table in pool.map(self.output.images, shards[start : start + _SHARDS_AT_ONCE]):
                    yield table.select(["image_id", "source", "status", "width", "height"]).to_pydict()


def _measure(state: tuple[Output, Geometry], unit: _Unit) -> Tally:
    output, form = state
    images, proposals = output.images(unit.shard), output.proposals(unit.shard, list(COLUMNS[form]))
    ends = np.cumsum(counts := images["n_proposals"].fill_null(0).to_numpy())
    if ends[-1] != proposals.num_rows:
        raise IncompleteError(f"Shard {unit.shard.number} of {output.url} changed while it was read; try again.")
    rows = {image_id: row for row, image_id in enumerate(images["image_id"].to_pylist())}
    spans = np.column_stack([ends - counts, ends])[[rows[image_id] for image_id in unit.image_ids]]
    boxes = np.stack([column.to_numpy() for column in proposals.columns]).T
    return tally(unit.truth, form, unit.image_ids, boxes, spans)
