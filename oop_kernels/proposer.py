"""From an image of any size to its ranked proposals."""

import functools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oop_kernels.boxes.diversify import diversify
from oop_kernels.errors import UsageError
from oop_kernels.geometry import clip_upright
from oop_kernels.imaging.pixels import as_visible_rgb
from oop_kernels.pipeline import Profile, build_stages, find_candidates, suppress, timed
from oop_kernels.proposals import Proposals
from oop_kernels.settings import MAX_WORKING_SIDE, USUAL_TOP_K, Settings
from oop_kernels.shipped_models import MODEL_NAMES
from oop_kernels.zoom import closer as zooming
from oop_kernels.zoom.merging import likely_objects, merge_levels
from oop_kernels.zoom.tiling import count_tiles, merge_tiles, tile_regions
from oop_kernels.zoom.views import ArraySource, ImageSource, Size, View, ViewPlan, zoomed_size

File = bytes | str | os.PathLike[str]

# Work is counted in views of this many pixels, which take about 20 ms. A smaller view saves little.
_USUAL_VIEW_PIXELS = 250_000
# Tiles may cost this much work for any image, or the second figure for each of its megapixels.
_MOST_WORK, _MOST_WORK_A_MEGAPIXEL = 20_000, 40
_BYTES_A_WORKING_PIXEL = 200


class ViewResult(NamedTuple):
    """What one view found. It is small, and can be pickled.

    Attributes:
        proposals: in full-size pixels. Their scores mean something only to `Proposer.merge`.
        counts: see `closer.count_objects`; None if the view is blank, or its proposals are final.
    """

    plan: ViewPlan
    proposals: Proposals
    counts: np.ndarray | None = None


class Cost(NamedTuple):
    """Upper bounds on what searching an image takes."""

    work: float  # in views of the usual size
    memory: int  # bytes, for its largest view


def propose(
    rgb: ArrayLike,
    preset: str = "learned",
    top_k: int | None = None,
    *,
    upright: bool = False,
    scale: float | None = None,
    tile: int | None = None,
    weights: File | None = None,
    model: File | None = None,
    zoom: bool = True,
) -> Proposals:
    """Propose oriented boxes for one image, best first, in its own pixels.

    Args:
        rgb: (H, W, 3) uint8. Grey, RGBA, deeper or masked arrays and Pillow images are converted.
        preset: `learned` or `paper`.
        top_k: the most proposals for the image, or for each tile and the whole image when tiling. By default 1,000,
            and for a zoomed image as many more as its content needs.
        upright: search with orientation ignored.
        scale: enlarge the working image by this factor, to find smaller objects.
        tile: also search overlapping tiles of this many pixels, each at `scale` times its size.
        weights: a file from `oop fit`, as a path or its content.
        model: `broad` or `voc`; or a file from `oop train`, as a path or its content.
        zoom: look closer wherever objects are too small to be found. `scale`, `tile` and a fitted scale switch it off.

    Raises:
        UsageError: for a wrong argument, or an array that is not an image.

    Example:
        >>> import skimage.data
        >>> propose(skimage.data.coffee(), top_k=10).boxes.shape
        (10, 5)
    """
    chosen = model if model in MODEL_NAMES else _content(model)
    return _proposer_for(preset, top_k, upright, scale, tile, _content(weights), chosen, zoom)(rgb)


class Proposer:
    """A preset loaded once, to call on many images.

    An image is searched level by level, in steps that keep no state: `plan` names the next views, `search` does one,
    and `merge` makes the list. So the views of a large scene can be shared among workers, with the same result.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.stages = build_stages(settings)
        self._scale, self._zooms = settings.effective_scale, settings.zooms
        self._top_k = int(settings.top_k or USUAL_TOP_K)

    def __call__(
        self,
        rgb: ArrayLike,
        size: Size | None = None,
        visible: np.ndarray | None = None,
        profile: Profile | None = None,
    ) -> Proposals:
        """The proposals of an image, in any form that `propose` takes.

        `size` is its full width and height, if `rgb` was decoded reduced, and `visible` masks where boxes may lie.
        """
        return self.search_image(_as_source(rgb, size, visible), profile)[0]

    def search_image(self, source: ImageSource, profile: Profile | None = None) -> tuple[Proposals, int]:
        """An image's proposals, and the number of views that were searched."""
        results: list[ViewResult] = []
        while plans := self.plan(source.size, results):
            results += [self.search(source, plan, profile) for plan in plans]
        return timed(profile, "merge", self.merge, results), len(results)

    def plan(self, size: Size, results: Sequence[ViewResult]) -> list[ViewPlan]:
        """The next views, given all results so far in the order in which they were planned; none at the end."""
        if not results:
            self.cost(size)
            whole = ViewPlan((0, 0, *size), self._whole_zoom(size))
            tiles = tile_regions(*size, self.settings.tile) if self.settings.tile else []
            if len(tiles) == 1 and math.isclose(whole.zoom, self._scale):
                return [whole]
            return [whole, *(ViewPlan(region, self._scale, 1) for region in tiles)]
        if not self._zooms:
            return []
        searched, counts = [one.plan for one in results], [one.counts for one in results]
        return zooming.plan_closer_views(size, searched, counts, self.stages.zoom_limits(size))

    def search(self, source: ImageSource, plan: ViewPlan, profile: Profile | None = None) -> ViewResult:
        """Read one view and search it."""
        view = timed(profile, "resize", source.view, plan.region, plan.zoom)
        if view.is_empty:
            return ViewResult(plan, Proposals.empty())
        candidates, maps = find_candidates(self.stages, view, profile, closer=self._zooms and plan.level > 0)
        if self._zooms:
            hints = self.stages.hints(maps)
            if plan.level or zooming.leaves_doubt(view, plan.zoom, hints, self.stages.zoom_limits(view.size)):
                return timed(profile, "zoom", self._prepare_to_merge, plan, view, hints, candidates)
        best = timed(profile, "suppress", suppress, self.stages, candidates, self._top_k)
        return ViewResult(plan, view.to_full_size(best))

    def merge(self, results: Sequence[ViewResult]) -> Proposals:
        """The image's ranked list, from all its results in the order in which they were planned."""
        parts = [one.proposals for one in results]
        if not any(one.counts is not None for one in results):
            return parts[0] if len(parts) == 1 else merge_tiles(parts)
        if len(results) <= 2:  # at most a probe, which found no reason to zoom
            best = suppress(self.stages, parts[0], self._top_k)
        else:
            plans = [one.plan for one in results]
            best = self._suppress_zoomed(merge_levels(plans, parts, self.stages.favours_crowds))
        # Suppression adds boxes with wider margins, which may reach past the image.
        return replace(best, upright=clip_upright(best.upright, *results[0].plan.region[2:]))

    def cost(self, size: Size) -> Cost:
        """Bounds for an image of this size. Raises `UsageError` if the settings mean absurd work for it."""
        pixels = math.prod(zoomed_size(*size, self._whole_zoom(size)))
        work = max(pixels / _USUAL_VIEW_PIXELS, 1)
        if self._zooms:
            work, pixels = zooming.most_views(size), _USUAL_VIEW_PIXELS
        elif tile := self.settings.tile:
            tiles = count_tiles(*size, tile)
            tile_pixels = math.prod(zoomed_size(min(tile, size[0]), min(tile, size[1]), self._scale))
            work, pixels = work + tiles * max(tile_pixels / _USUAL_VIEW_PIXELS, 1), max(pixels, tile_pixels)
            if work > max(_MOST_WORK, _MOST_WORK_A_MEGAPIXEL * math.prod(size) / 1e6):
                raise UsageError(
                    f"Tiles of {tile} pixels at scale {self._scale:g} mean {tiles:,} views of an image of "
                    f"{size[0]:,} x {size[1]:,}; choose a larger tile or a smaller scale, or leave both to zoom."
                )
        return Cost(work, _BYTES_A_WORKING_PIXEL * pixels)

    def first_size(self, width: int, height: int) -> Size:
        """The least size at which an image may be decoded for the views of the first `plan`."""
        zoom = max(self._whole_zoom((width, height)), self._scale if self.settings.tile else 0)
        least_width, least_height = zoomed_size(width, height, zoom)
        return min(least_width, width), min(least_height, height)

    def working_size(self, width: int, height: int) -> Size:
        """The least size at which an image may be decoded once, without loss to any view."""
        return (width, height) if self._zooms else self.first_size(width, height)

    def views(self, rgb: ArrayLike, size: Size | None = None) -> Iterator[View]:
        """The views that need no search to be planned: the whole image, then any fixed tiles."""
        source = _as_source(rgb, size, None)
        return (source.view(plan.region, plan.zoom) for plan in self.plan(source.size, []))

    def _prepare_to_merge(self, plan: ViewPlan, view: View, hints: zooming.Hints, candidates: Proposals) -> ViewResult:
        counts = zooming.count_objects(view, hints, likely_objects(candidates))
        if plan.level and zooming.is_huge(view.size):
            # A huge image has thousands of views, so each passes on only what may reach the list.
            discounts, least = self.stages.discounts, self.stages.least_score
            taken, _ = diversify(candidates.boxes, candidates.scores, len(candidates), discounts, least)
            candidates = candidates[taken]
        return ViewResult(plan, view.to_full_size(candidates), counts)

    def _suppress_zoomed(self, candidates: Proposals) -> Proposals:
        top_k, least = self.settings.top_k, self.stages.least_score
        if not top_k and (is_likely := candidates.scores > least).sum() > USUAL_TOP_K:
            # Stopping at the least score saves most of the time and memory that a scene's merge would take.
            worthwhile = suppress(self.stages, candidates[is_likely], len(candidates), least)
            if len(worthwhile) >= USUAL_TOP_K:
                return worthwhile
        return suppress(self.stages, candidates, top_k or USUAL_TOP_K)

    def _whole_zoom(self, size: Size) -> float:
        return min(self.stages.whole_zoom(size) * self._scale, MAX_WORKING_SIDE / max(size))


def _as_source(rgb: ArrayLike, size: Size | None, visible: np.ndarray | None) -> ArraySource:
    pixels, opaque = as_visible_rgb(rgb)
    return ArraySource(pixels, size or (pixels.shape[1], pixels.shape[0]), opaque if visible is None else visible)


@functools.lru_cache(maxsize=8, typed=True)
def _proposer_for(*fields: Any) -> Proposer:
    """Keyed by the fields, because checking `Settings` can mean hashing a model."""
    return Proposer(Settings(*fields))


def _content(file: File | None) -> bytes | None:
    if file is None or isinstance(file, bytes):
        return file
    try:
        path = Path(file).expanduser()
        found = path.stat()
        # A small file is always read afresh, as it can be rewritten within one tick of the file system's clock.
        return path.read_bytes() if found.st_size < 2**16 else _read(path.absolute(), found.st_ctime_ns, found.st_size)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


@functools.lru_cache(maxsize=2)
def _read(path: Path, changed: int, size: int) -> bytes:
    """Reading and hashing a model on every call would cost as much as the search."""
    return path.read_bytes()
