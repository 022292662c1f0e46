"""Choosing the images, and writing their pictures."""

from __future__ import annotations

import functools
import itertools
import logging
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oop_dist.decoding import WorkingSize
from oop_dist.executors.jobs import Execution, Workers
from oop_dist.executors.progress import Progress
from oop_dist.output import Output, tables
from oop_dist.output.totals import unfinished
from oop_dist.runs.locating import locate
from oop_dist.sources import list_images
from oop_dist.sources.file_kinds import is_image
from oop_dist.storage import Storage, urls
from oop_kernels.errors import OopError, UsageError
from oop_kernels.settings import USUAL_TOP_K
from oop_kernels.shipped_models import name_of_model
from oop_workflows.destinations import file_destination, folder_destination, safe_path, write_file, write_folder
from oop_workflows.labelled.georeference import geo_images_of_inputs, geo_images_of_runs
from oop_workflows.search_settings import decoding_options, load_settings
from oop_workflows.selection import Best
from oop_workflows.showing.drawing import Canvas, encode, shown_size
from oop_workflows.showing.overlays import Overlay, labeller, searched_overlays, stored_overlays

if TYPE_CHECKING:
    from oop_kernels.proposer import Proposer

_PNG_SIDE, _GALLERY_SIDE, _PANEL_SIDE = 1600, 1000, 640
_MAX_SIDE = 16384
_log = logging.getLogger("oop_workflows")


@dataclass(frozen=True)
class Shown:
    """The files written. A notebook displays a single picture."""

    url: str
    files: list[str]
    images: int
    png: bytes | None = None

    def __str__(self) -> str:
        return f"Drew {self.images:,} image{'s' * (self.images != 1)} in {self.url}"

    __repr__ = __str__

    def _repr_png_(self) -> bytes | None:
        return self.png


class _Subject(NamedTuple):
    """What to draw, whether it comes from a run or from images that are searched now."""

    image_ids: list[str]  # those to draw
    overlays: Callable[[WorkingSize, int], Iterator[Overlay]]
    everything: Callable[[], Iterable[tuple[str, str]]]  # each image's id and source
    total: int
    proposer: Callable[[], Proposer | None]


def show(
    source: urls.Location,
    target: urls.Location,
    *,
    inputs: urls.Location | Sequence[urls.Location] = (),
    images: str | Iterable[str] | None = None,
    top_k: int = 10,
    min_score: float | None = None,
    nms: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    limit: int = 100,
    size: int | None = None,
    maps: bool = True,
    gt: urls.Location | None = None,
    gt_format: str | None = None,
    image_list: urls.Location | None = None,
    angle: str | None = None,
    ignore_exif: bool = False,
    bands: str | Sequence[int] | None = None,
    preset: str | None = None,
    upright: bool = False,
    scale: float | None = None,
    tile: int | None = None,
    zoom: bool = True,
    weights: urls.Location | None = None,
    model: urls.Location | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Shown:
    """Draw the best proposals, and the labels if given.

    Args:
        source: the output of `run`; or images, which are searched now with `preset` and the options after it.
        target: a folder, which gets a PNG for each image; a `.html` gallery, or a `.png` for a single image.
        inputs: the run's inputs again, if they have moved, or are web URLs with a user part or query.
        images: the ids to draw; by default the first `limit`, or all if that is 0.
        top_k, min_score, nms, min_size, max_size: choose among the proposals, as in `read_proposals`.
        size: the longest side of a picture, in pixels.
        maps: for a single image, add the cue maps, the likelihood and the paths of a few Gaussian kernels.
        gt: labels to draw too; see `read_truth`, which also takes `gt_format`, `image_list` and `angle`.
        overwrite: replace files that `show` did not write.

    Returns:
        The files written.

    Raises:
        UsageError: for a wrong option, an unknown image id, or a target that holds something else.
        OopError: if none of the images can be read.
    """
    best, storage = Best(top_k, min_score, nms, min_size, max_size), Storage(storage_options)
    if limit < 0 or not 16 <= (_PNG_SIDE if size is None else size) <= _MAX_SIDE:
        raise UsageError(f"limit must be 0 (for all images) or more, and size from 16 to {_MAX_SIDE} pixels.")
    named = [images] if isinstance(images, str) else list(dict.fromkeys(() if images is None else images))
    output = Output.open_if_present(urls.absolute(source), storage)
    url, files = urls.absolute(target), {"weights": weights, "model": model}
    decoding = decoding_options(output, ignore_exif, bands)
    if output and (preset or upright or scale or tile or not zoom):
        raise UsageError(
            "A run is drawn as it was searched, so preset, upright, scale, tile and zoom apply only to images."
        )
    if inputs and not output:
        raise UsageError("--input says where a run's images are, so it needs a run as the source.")
    if output:
        subject = _of_run(output, named, limit, best, files, urls.several(inputs))
    else:
        options = {
            "preset": preset or "learned",
            "upright": upright,
            "scale": scale,
            "tile": tile,
            "zoom": zoom,
            **files,
        }
        subject = _of_images(source, storage, decoding, named, limit, best, options)
    if storage.stat(url) and any(url == photo for _, photo in subject.everything()):
        raise UsageError(f"{url} is one of the images; write the picture elsewhere.")
    count, extension = len(subject.image_ids), posixpath.splitext(url)[1][1:].lower()
    is_gallery, is_picture = extension in ("html", "htm"), extension in ("png", "jpg", "jpeg")
    if not (is_gallery or is_picture):
        if (is_image(url) or extension in ("pdf", "svg")) and not storage.is_folder(url):
            raise UsageError(f"Cannot draw a .{extension} file; name a .png, a .jpg, a .html or a folder.")
        folder_destination(storage, url)
    elif is_picture:
        file_destination(storage, url, "picture", overwrite=overwrite)
    if is_picture and count != 1:
        raise UsageError(f"{url} can hold one image; choose it with --image, or name a folder or a .html file.")
    if not named and count < subject.total:
        _log.warning(f"Drawing the first {count:,} of {subject.total:,} images; --limit 0 draws them all.")
    long_side = size or (_GALLERY_SIDE if is_gallery else _PNG_SIDE)
    proposer = subject.proposer() if (maps and count == 1) or not output else None

    def needed_size(width: int, height: int) -> tuple[int, int]:
        if is_gallery and max(width, height) > 2 * long_side:  # for the detail around its boxes
            return width, height
        return max(shown_size(width, height, long_side), proposer.working_size(width, height) if proposer else (0, 0))

    def steps_figure(overlay: Overlay) -> np.ndarray | None:
        if not (maps and count == 1 and proposer and overlay.picture):
            return None
        from oop_workflows.showing.figure import figure

        return figure(overlay.picture, overlay.proposals, overlay.labels, proposer, size or _PANEL_SIDE)

    def draw(overlay: Overlay) -> np.ndarray:
        assert overlay.picture is not None
        if (sheet := steps_figure(overlay)) is not None:
            return sheet
        return Canvas(overlay.picture, shown_size(*overlay.picture.size, long_side)).boxes(
            overlay.proposals, overlay.labels
        )

    undrawn: list[str] = []
    advice = "; if the images have moved, name their new place with --input" if output else ""
    overlays = _require_a_picture(
        _counted(subject.overlays(needed_size, max(long_side, _PNG_SIDE)), count, progress, undrawn), advice
    )
    if gt:
        reading = {"format": gt_format, "image_list": image_list, "angle": angle, "storage_options": storage_options}
        image_ids, sources = map(list, zip(*subject.everything(), strict=True))
        places = geo_images_of_runs([output]) if output else geo_images_of_inputs(source, storage, ignore_exif)
        overlays = map(labeller(gt, image_ids, sources, **reading, geo_images=places), overlays)
    if is_gallery:
        from oop_workflows.showing.gallery import write_gallery

        summary = f"{count:,} of {subject.total:,} images"
        heading = {"title": urls.name(urls.absolute(source)), "summary": summary, "top_k": top_k, "labelled": bool(gt)}
        written = write_gallery(storage, url, overlays, count, long_side, steps_figure, overwrite, **heading)
    elif is_picture:
        (content,) = (encode(draw(overlay), "png" if extension == "png" else "jpg") for overlay in overlays)
        write_file(storage, url, content)
        return Shown(url, [url], 1, content if extension == "png" else None)
    else:
        written = _write_pngs(storage, url, overlays, draw, overwrite)
    if undrawn:
        _log.warning(f"{len(undrawn):,} of the images cannot be drawn, such as {undrawn[0]}.")
    return Shown(url, written, count - len(undrawn))


def _write_pngs(
    storage: Storage, url: str, overlays: Iterable[Overlay], draw: Callable[[Overlay], np.ndarray], overwrite: bool
) -> list[str]:
    written = []

    def pictures() -> Iterator[tuple[str, bytes]]:
        for overlay in overlays:
            if overlay.picture is not None:
                # The image's own extension stays, so that no picture takes the place of a photo.
                path = f"{safe_path(overlay.image_id)}.png"
                written.append(f"{url}/{path}")
                yield path, encode(draw(overlay), "png")

    write_folder(storage, url, pictures(), shared=True, overwrite=overwrite)
    return written


def _of_run(
    output: Output, named: list[str], limit: int, best: Best, files: dict[str, Any], inputs: Sequence[urls.Location]
) -> _Subject:
    state = output.state()
    if lack := unfinished(output, state):
        if not state.done_or_failed:
            raise OopError(lack)
        _log.warning(lack)
    chosen, shards, missing = list[str](), [], set(named)
    for shard in state.finished:
        if named and not any(shard.first <= image_id <= shard.last for image_id in missing):
            continue
        if not named and limit and len(chosen) >= limit:
            break
        ids = output.images(shard)["image_id"].to_pylist()
        if here := list(missing.intersection(ids)) if named else ids[: limit - len(chosen) if limit else None]:
            chosen += here
            missing.difference_update(here)
            shards.append(shard)
    if missing:
        raise UsageError(f"The run has no image {min(missing)!r}; its ids look like {state.finished[0].first!r}.")

    def everything() -> Iterator[tuple[str, str]]:
        return (row[:2] for shard in state.finished for row in tables.image_rows(output.images(shard)))

    with Workers(Execution("inline")) as workers:
        places = locate(output, state, inputs, workers) if inputs else {}
    overlays = functools.partial(stored_overlays, output, shards, set(chosen), best, places)
    return _Subject(chosen, overlays, everything, state.done_or_failed, functools.partial(_proposer_of, output, files))


def _proposer_of(output: Output, files: dict[str, Any]) -> Proposer | None:
    """The run's own proposer, for its maps. A run records only the hashes of its weights and model."""
    from oop_kernels.proposer import Proposer

    fields = {name: output.settings[name] for name in ("preset", "top_k", "upright", "scale", "tile")}
    if zoom := output.settings.get("zoom", False):
        fields["scale"] = None  # It is recorded as 1, and any scale would switch zoom off.
    files = files | {"model": files["model"] or name_of_model(output.settings["model"])}
    settings = load_settings(output.storage, **fields, **files, zoom=zoom)
    if other := [name for name in files if settings.describe()[name] != output.settings[name]]:
        _log.warning(f"The maps are left out; to see them, give the run's own --{' and --'.join(other)}.")
        return None
    return Proposer(settings)


def _of_images(
    source: urls.Location,
    storage: Storage,
    decoding: dict[str, Any],
    named: list[str],
    limit: int,
    best: Best,
    options: dict[str, Any],
) -> _Subject:
    from oop_kernels.proposer import Proposer

    every = list_images([source], storage)
    if missing := set(named) - {item.image_id for item in every}:
        raise UsageError(f"There is no image {min(missing)!r}; ids look like {every[0].image_id!r}.")
    wanted = set(named)
    items = [item for item in every if item.image_id in wanted] if named else every[: limit or None]
    proposer = Proposer(
        load_settings(storage, top_k=best.top_k if (best.top_k or 0) > USUAL_TOP_K else None, **options)
    )
    overlays = functools.partial(
        searched_overlays, storage, items, decoding, lambda picture: best.of(proposer.search_image(picture.source)[0])
    )
    image_ids = [item.image_id for item in items]
    return _Subject(image_ids, overlays, lambda: [item[:2] for item in every], len(every), lambda: proposer)


def _counted(overlays: Iterator[Overlay], count: int, shown: bool, undrawn: list[str]) -> Iterator[Overlay]:
    """Shows progress, and adds each overlay without a picture to `undrawn`."""
    with Progress("Drawing", count, shown) as bar:
        for overlay in overlays:
            if overlay.picture is None:
                undrawn.append(f"{overlay.image_id} ({overlay.problem.rstrip('.')})")
            yield overlay
            bar.advance()


def _require_a_picture(overlays: Iterator[Overlay], advice: str) -> Iterator[Overlay]:
    """Return the same overlays, but raise `OopError` first if none has a picture, so that nothing gets written."""
    first: list[Overlay] = []
    for overlay in overlays:
        first.append(overlay)
        if overlay.picture is not None:
            return itertools.chain(first, overlays)
    which = first[0].image_id if len(first) == 1 else f"any of {len(first):,} images, such as {first[0].image_id}"
    raise OopError(f"Cannot draw {which}: {first[0].problem.rstrip('.')}{advice}.")
