"""One of our runs, read shard by shard."""

from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from oop_dist.decoding import Picture
from oop_dist.errors import IncompleteError
from oop_dist.output import Output, Shard
from oop_dist.output.tables import image_rows, split
from oop_dist.output.totals import unfinished
from oop_dist.sources.loading import load_image
from oop_workflows.evaluation.candidates import Candidates, choose
from oop_workflows.evaluation.measuring import Batch, runs_of
from oop_workflows.labelled.coverage import Counted, Coverage
from oop_workflows.selection import Best
from oop_workflows.truth import Geometry, GroundTruth, pair
from oop_workflows.truth.label_files import read_each
from oop_workflows.truth.names import stem_of
from oop_workflows.truth.table import COLUMNS

# Small shards are measured together, up to about this many proposals.
_BATCH_PROPOSALS = 250_000


class LabelledRun:
    """A run whose images are paired with their labels. Only images that may have labels are held in memory."""

    def __init__(self, output: Output, truth: GroundTruth) -> None:
        self.output, state = output, output.state()
        if not state.finished:
            raise IncompleteError(f"{output.url} has no finished shard yet.")
        self.remarks = (lack,) if (lack := unfinished(output, state)) else ()

        stems = {stem_of(name) for name in (*truth.names.tolist(), *truth.aliases.tolist()) if name}
        names: list[tuple[str, str]] = []
        numbers, unlabelled, shard_rows = [], Counted(), []
        for position, rows in enumerate(map(image_rows, read_each(output.url, output.images, state.finished))):
            ends = list(accumulate(row.n_proposals for row in rows))
            kept, others = [], []
            for row, end in zip(rows, ends, strict=True):
                if stem_of(row.image_id) in stems:
                    names.append((row.image_id, row.source))
                    kept.append((position, end - row.n_proposals, end, row.status != "ok", row.width, row.height))
                else:
                    others.append(row.image_id)
            numbers.append(np.array(kept, np.int64).reshape(-1, 6))
            unlabelled += Counted.of(others)
            shard_rows.append(max(ends, default=0))

        image_ids, sources = np.array(names, object).reshape(-1, 2).T
        pairing = pair(truth, image_ids.tolist(), sources.tolist())
        unlabelled += Counted.of(image_ids[pairing.unlabelled].tolist())
        positions, self._spans, failed, sizes = np.split(np.concatenate(numbers)[pairing.images], [1, 3, 4], axis=1)
        self.image_ids, self.labels = image_ids[pairing.images], pairing.labels
        failures = Counted.of(self.image_ids[failed[:, 0] > 0].tolist())
        self.coverage = Coverage.of(truth, pairing, failures, unlabelled, output.url)
        self.truth = truth.select(pairing.labels).sized(sizes)
        needed, self._owners = np.unique(positions[:, 0], return_inverse=True)
        self._shards, self._shard_rows = [state.finished[at] for at in needed], np.array(shard_rows)[needed]

    def batches(self, form: Geometry, best: Best) -> list[Batch]:
        starts = np.cumsum(self._shard_rows) - self._shard_rows
        batches = []
        for images in runs_of(starts[self._owners] // _BATCH_PROPOSALS):
            owners = self._owners[images]
            spans = self._spans[images] + (starts[owners] - starts[owners[0]])[:, None]
            load = partial(_load, self.output, self._shards[owners[0] : owners[-1] + 1], form, best, spans)
            batches.append(Batch(self.image_ids[images].tolist(), self.truth.select(images), load))
        return batches

    def picture(self, label: int) -> Picture | None:
        """The pixels of a labelled image, or None if the run lacks it."""
        for image in np.flatnonzero(self.labels == label):
            items = self.output.searched_items(self._shards[self._owners[image]])
            [item] = (item for item in items if item.image_id == self.image_ids[image])
            return load_image(self.output.storage, item, scene_side=0, **self.output.decoding)
        return None


def _load(output: Output, shards: list[Shard], form: Geometry, best: Best, spans: np.ndarray) -> Candidates:
    is_plain = not best.limits() and "detector" not in output.settings
    columns = ["score", *COLUMNS[form]] if is_plain else None
    table = pa.concat_tables(read_each(output.url, partial(output.proposals, columns=columns), shards))
    if not is_plain:
        return choose(best, next(split(table, [len(table)])), spans, form)
    scores, *sides = (np.from_dlpack(column.combine_chunks()) for column in table.columns)
    return Candidates(np.column_stack(sides), scores, spans, None)
