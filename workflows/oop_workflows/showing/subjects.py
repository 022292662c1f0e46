"""The images to draw: some of a run's, or images that are searched now."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from oop_dist.decoding import WorkingSize
from oop_dist.executors.jobs import Execution, Workers
from oop_dist.output import Output, Shard, tables
from oop_dist.output.totals import unfinished
from oop_dist.runs.locating import locate, located
from oop_dist.sources import list_images
from oop_dist.storage import Storage, urls
from oop_kernels.errors import OopError, UsageError
from oop_kernels.proposals import Proposals
from oop_kernels.settings import Settings
from oop_kernels.shipped_models import name_of_model
from oop_workflows.labelled.georeference import geo_images_of_items, geo_images_of_runs
from oop_workflows.search_settings import load_settings
from oop_workflows.showing.overlays import Overlay, pictures

if TYPE_CHECKING:
    from oop_kernels.proposer import Proposer
    from oop_workflows.truth import GeoImage

_log = logging.getLogger("oop_workflows")


class RunImages:
    """The `named` images of a run, or else its first `limit`. `files` holds the `weights` and `model` for its maps."""

    def __init__(
        self, output: Output, named: set[str], limit: int, inputs: Sequence[urls.Location], files: dict[str, Any]
    ) -> None:
        self.output, self.settings, self._files = output, output.settings, files
        self._state = state = output.state()
        self.total = state.done_or_failed
        self.lack = unfinished(output, state)
        if self.lack and not self.total:
            raise OopError(self.lack)
        if self.lack:
            _log.warning(self.lack)
        self._chosen = self._choose(named, len(named) or limit or self.total)
        self.count = sum(len(ids) for _, ids in self._chosen)
        with Workers(Execution("inline")) as workers:
            self._places = locate(output, state, inputs, workers) if inputs else {}

    def overlays(self, needed: WorkingSize, scene_side: int) -> Iterator[Overlay]:
        output = self.output
        for shard, ids in self._chosen:
            found = {row.image_id: (row, boxes) for row, boxes in output.by_image(shard) if row.image_id in ids}
            items = [located(item, self._places) for item in output.searched_items(shard) if item.image_id in found]
            for item, picture in pictures(output.storage, items, needed, scene_side=scene_side, **output.decoding):
                row, proposals = found[item.image_id]
                if row.error or isinstance(picture, OopError):
                    yield Overlay(item.image_id, None, proposals, row.error or str(picture))
                elif picture.size != (row.width, row.height):
                    yield Overlay(item.image_id, None, proposals, "it has changed since the run")
                else:
                    yield Overlay(item.image_id, picture, proposals)

    def everything(self) -> Iterable[tuple[str, str]]:
        """The id and source of each image, drawn or not."""
        return (row[:2] for shard in self._state.finished for row in tables.image_rows(self.output.images(shard)))

    def geo_images(self) -> Iterable[GeoImage]:
        return geo_images_of_runs([self.output])

    def proposer(self) -> Proposer | None:
        """The run's own proposer, for its maps. A run records only the hashes of its weights and model."""
        from oop_kernels.proposer import Proposer

        fields = {name: self.settings[name] for name in ("preset", "top_k", "upright", "scale", "tile")}
        if zoom := self.settings.get("zoom", False):
            fields["scale"] = None  # It is recorded as 1, and any scale would switch zoom off.
        files = self._files | {"model": self._files["model"] or name_of_model(self.settings["model"])}
        settings = load_settings(self.output.storage, **fields, **files, zoom=zoom)
        if other := [name for name in files if settings.describe()[name] != self.settings[name]]:
            _log.warning(f"The maps are left out; to see them, give the run's own --{' and --'.join(other)}.")
            return None
        return Proposer(settings)

    def _choose(self, named: set[str], wanted: int) -> list[tuple[Shard, set[str]]]:
        chosen, shards = [], self._state.finished
        for shard in shards:
            if wanted and (not named or any(shard.first <= image_id <= shard.last for image_id in named)):
                held = self.output.images(shard)["image_id"].to_pylist()
                if ids := named.intersection(held) if named else set(held[:wanted]):
                    chosen.append((shard, ids))
                    wanted -= len(ids)
        if missing := named.difference(*(ids for _, ids in chosen)):
            raise UsageError(f"The run has no image {min(missing)!r}; its ids look like {shards[0].first!r}.")
        return chosen


class LooseImages:
    """The `named` images of an input, or else its first `limit`, which are searched as they are drawn."""

    def __init__(
        self,
        storage: Storage,
        source: urls.Location,
        named: set[str],
        limit: int,
        settings: Settings,
        decoding: dict[str, Any],
    ) -> None:
        from oop_kernels.proposer import Proposer

        self._every = every = list_images([source], storage)
        if missing := named - {item.image_id for item in every}:
            raise UsageError(f"There is no image {min(missing)!r}; ids look like {every[0].image_id!r}.")
        self._items = [item for item in every if item.image_id in named] if named else every[: limit or None]
        self._storage, self._decoding, self._proposer = storage, decoding, Proposer(settings)
        self.settings, self.count, self.total = settings.describe(), len(self._items), len(every)

    def overlays(self, needed: WorkingSize, scene_side: int) -> Iterator[Overlay]:
        for item, picture in pictures(self._storage, self._items, needed, scene_side=scene_side, **self._decoding):
            if isinstance(picture, OopError):
                yield Overlay(item.image_id, None, Proposals.empty(), str(picture))
            else:
                yield Overlay(item.image_id, picture, self._proposer.search_image(picture.source)[0])

    def everything(self) -> Iterable[tuple[str, str]]:
        return (item[:2] for item in self._every)

    def geo_images(self) -> Iterable[GeoImage]:
        return geo_images_of_items(self._every, self._storage, self._decoding["ignore_exif"])

    def proposer(self) -> Proposer:
        return self._proposer


Subject = RunImages | LooseImages
