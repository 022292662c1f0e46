"""From an image of any size to its ranked proposals."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from oop_kernels.errors import UsageError
from oop_kernels.pipeline import Profile, build_stages, run_stages, timed
from oop_kernels.pixels import as_rgb, is_blank
from oop_kernels.proposals import Proposals
from oop_kernels.settings import MAX_WORKING_SIDE, Settings
from oop_kernels.shipped_models import MODEL_NAMES
from oop_kernels.tiling import View, merge_views, tile_regions, zoomed_size

File = bytes | str | os.PathLike[str]


def propose(
    rgb: ArrayLike,
    preset: str = "learned",
    top_k: int = 1000,
    *,
    upright: bool = False,
    scale: float | None = None,
    tile: int | None = None,
    weights: File | None = None,
    model: File | None = None,
) -> Proposals:
    """Propose oriented boxes for one image, best first, in its own pixels.

    Args:
        rgb: (H, W, 3) uint8. Grey, RGBA, 16-bit, floats from 0 to 1 and Pillow images are converted.
        preset: `learned` or `paper`.
        top_k: the most proposals for the image, or for each tile and the whole image when tiling.
        upright: search with orientation ignored.
        scale: enlarge the working image by this factor, to find smaller objects.
        tile: also search overlapping tiles of this many pixels, each at `scale` times its size.
        weights: a file from `oop fit`, as a path or its content.
        model: a file from `oop train`, as a path or its content.

    Example:
        >>> import skimage.data
        >>> propose(skimage.data.coffee(), top_k=10).boxes.shape
        (10, 5)
    """
    chosen = model if model in MODEL_NAMES else _content(model)
    return _proposer_for(preset, top_k, upright, scale, tile, _content(weights), chosen)(rgb)


class Proposer:
    """A preset loaded once, to call on many images. A call uses one thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.stages = build_stages(settings)
        self._scale = settings.effective_scale
        self._thread_pools = ThreadpoolController()

    def __call__(
        self, rgb: ArrayLike, size: tuple[int, int] | None = None, profile: Profile | None = None
    ) -> Proposals:
        """The image's proposals. `size` is its full width and height, if `rgb` was decoded reduced."""
        regions, parts = [], []
        with self._one_thread():
            views = self.views(rgb, size)
            while view := timed(profile, "resize", next, views, None):
                regions.append(view.region)
                parts.append(self._search(view, profile))
            return parts[0] if len(parts) == 1 else timed(profile, "merge", merge_views, regions, parts)

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        """The least size at which an image may be decoded without loss to the search."""
        zoom = max(self._whole_zoom(width, height), self._scale if self.settings.tile else 0)
        least_width, least_height = zoomed_size(width, height, zoom)
        return min(least_width, width), min(least_height, height)

    def views(self, rgb: ArrayLike, size: tuple[int, int] | None = None) -> Iterator[View]:
        """The working images: the whole image first, then any tiles."""
        rgb = as_rgb(rgb)
        width, height = size = size or (rgb.shape[1], rgb.shape[0])
        zoom = self._whole_zoom(width, height)
        yield View.cut(rgb, size, (0, 0, width, height), zoom)
        tiles = tile_regions(width, height, self.settings.tile) if self.settings.tile else []
        if len(tiles) > 1 or not math.isclose(zoom, self._scale):
            for region in tiles:
                yield View.cut(rgb, size, region, self._scale)

    def _whole_zoom(self, width: int, height: int) -> float:
        long_side = max(width, height)
        working_side = min(max(long_side, self.stages.smallest_side), self.stages.working_side)
        return min(working_side * self._scale, MAX_WORKING_SIDE) / long_side

    def _search(self, view: View, profile: Profile | None) -> Proposals:
        if is_blank(view.rgb):
            return Proposals.empty()
        return view.to_full_size(run_stages(self.stages, view.rgb, int(self.settings.top_k), view.admits, profile))

    @contextmanager
    def _one_thread(self) -> Iterator[None]:
        """Arrays this small gain nothing from threads; the caller's own choice is put back afterwards."""
        threads = cv2.getNumThreads()
        cv2.setNumThreads(1)
        try:
            with self._thread_pools.limit(limits=1):
                yield
        finally:
            cv2.setNumThreads(threads)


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
