"""Choosing the images, and writing their pictures."""

import logging
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oop_dist.executors.progress import Progress
from oop_dist.output import Output
from oop_dist.sources.file_kinds import is_image
from oop_dist.storage import Storage, urls
from oop_kernels import geometry
from oop_kernels.errors import OopError, UsageError
from oop_kernels.settings import USUAL_TOP_K
from oop_workflows.destinations import Destination, Inputs
from oop_workflows.search_settings import decoding_options, load_settings
from oop_workflows.selection import OBJECTS_SCORE, Best, class_names, is_fitted_upright
from oop_workflows.showing.drawing import encode
from oop_workflows.showing.gallery import Gallery
from oop_workflows.showing.overlays import Overlay, labeller
from oop_workflows.showing.pictures import PICTURE_SIDE, Painter
from oop_workflows.showing.subjects import LooseImages, RunImages, Subject

_KINDS = {"html": "gallery", "htm": "gallery", "png": "png", "jpg": "jpg", "jpeg": "jpg"}
_LEAST_SIDE, _MOST_SIDE = 16, 16384
_USUAL_BOXES = 10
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


def show(
    source: urls.Location,
    target: urls.Location,
    *,
    inputs: urls.Location | Sequence[urls.Location] = (),
    images: str | Iterable[str] | None = None,
    objects: bool = False,
    classes: str | Sequence[str] | None = None,
    top_k: int | None = None,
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
        objects, classes, top_k, min_score, nms, min_size, max_size: choose among the proposals, as in `read_proposals`.
            Without `top_k` or `min_score`, `objects` is the default; without a fit, PNGs and `paper` get the best 10.
        size: the longest side of a picture, in pixels.
        maps: for a single image, add the cue maps, the likelihood and the paths of a few Gaussian kernels.
        gt: labels to draw too; see `read_truth`, which also takes `gt_format`, `image_list` and `angle`.
        overwrite: replace files that `show` did not write, or that have been edited.

    Returns:
        The files written.

    Raises:
        UsageError: for a wrong option, an unknown image id, or a target that holds something else.
        OopError: if none of the images can be read.
    """
    asked = Best(top_k, min_score, nms, min_size, max_size, classes, objects)
    if limit < 0 or not (size is None or _LEAST_SIDE <= size <= _MOST_SIDE):
        raise UsageError(f"limit must be 0 (for all images) or more, and size from 16 to {_MOST_SIDE} pixels.")
    storage = Storage(storage_options)
    named = {images} if isinstance(images, str) else set(() if images is None else images)
    search: dict[str, Any] = {"preset": preset, "upright": upright, "scale": scale, "tile": tile}
    files = {"weights": weights, "model": model}
    output = Output.open_if_present(urls.absolute(source), storage)
    decoding = decoding_options(output, ignore_exif, bands)
    subject: Subject
    if output:
        if any(search.values()) or not zoom:
            raise UsageError(
                "A run is drawn as it was searched, so preset, upright, scale, tile and zoom apply only to images."
            )
        subject = RunImages(output, named, limit, urls.several(inputs), files)
    elif inputs:
        raise UsageError("--input says where a run's images are, so it needs a run as the source.")
    else:
        search |= {"preset": preset or "learned", "zoom": zoom, "top_k": top_k if (top_k or 0) > USUAL_TOP_K else None}
        subject = LooseImages(storage, source, named, limit, load_settings(storage, **search, **files), decoding)
    runs, sources = ([output], urls.several(inputs)) if output else ([], [source])
    read = Inputs(storage, runs, sources, [gt], gt_format, [image_list, weights, model])
    kind, destination = _destination(urls.absolute(target), subject.count, read, overwrite)
    if not named and subject.count < subject.total:
        _log.warning(f"Drawing the first {subject.count:,} of {subject.total:,} images; --limit 0 draws them all.")

    best = _with_defaults(asked, subject.settings, kind == "gallery")
    proposer = subject.proposer() if maps and subject.count == 1 else None
    painter = Painter(size, class_names(subject.settings), proposer)
    gallery = Gallery(subject, painter, best, asked) if kind == "gallery" else None
    undrawn: list[str] = []
    overlays = _counted(_overlays(subject, best, painter, gallery), subject, progress, undrawn)
    if gt:
        reading = {"format": gt_format, "image_list": image_list, "angle": angle, "storage_options": storage_options}
        overlays = map(labeller(gt, subject.everything(), geo_images=subject.geo_images(), **reading), overlays)

    content = None
    if gallery:
        written = gallery.write(destination, overlays, urls.name(urls.absolute(source)), bool(gt))
    elif kind == "folder":
        written = [f"{destination.url}/{path}" for path in sorted(destination.write(painter.pngs(overlays)))]
    else:
        [content] = (encode(painter.draw(overlay), kind) for overlay in overlays)
        destination.write_file(content)
        written = [destination.url]
    if undrawn:
        _log.warning(f"{len(undrawn):,} of the images cannot be drawn, such as {undrawn[0]}.")
    return Shown(destination.url, written, subject.count - len(undrawn), content if kind == "png" else None)


def _destination(url: str, images: int, read: Inputs, overwrite: bool) -> tuple[str, Destination]:
    """What the target's name asks for, "gallery", "png", "jpg" or "folder", and where that is written."""
    extension = posixpath.splitext(url)[1][1:].lower()
    kind = _KINDS.get(extension, "folder")
    if kind in ("png", "jpg") and images != 1:
        raise UsageError(f"{url} can hold one image; choose it with --image, or name a folder or a .html file.")
    if kind != "folder":
        return kind, Destination.of_file(url, "show", read, overwrite)
    if (is_image(url) or extension in ("pdf", "svg")) and not read.storage.is_folder(url):
        raise UsageError(f"Cannot draw a .{extension} file; name a .png, a .jpg, a .html or a folder.")
    return kind, Destination.of_folder(url, "show", read, overwrite)


def _with_defaults(asked: Best, settings: Mapping[str, Any], is_gallery: bool) -> Best:
    """The limits to draw with, spelt out."""
    if asked.objects or asked.top_k is not None or asked.min_score is not None:
        return asked.for_run(settings)
    if class_names(settings):
        return replace(asked, objects=True).for_run(settings)
    if is_gallery and settings["preset"] == "learned":  # The scores of `paper` are not chances.
        return replace(asked, objects=True, min_score=OBJECTS_SCORE).for_run(settings)
    return replace(asked, top_k=_USUAL_BOXES).for_run(settings)


def _overlays(subject: Subject, best: Best, painter: Painter, gallery: Gallery | None) -> Iterator[Overlay]:
    """The images at the size that drawing and searching need, with the chosen boxes in the shape that is exported."""
    proposer = subject.proposer() if isinstance(subject, LooseImages) else painter.proposer

    def needed_size(width: int, height: int) -> tuple[int, int]:
        drawn = (gallery or painter).needed_size(width, height)
        return max(drawn, proposer.working_size(width, height)) if proposer else drawn

    for overlay in subject.overlays(needed_size, max(painter.size or 0, PICTURE_SIDE)):
        chosen = (gallery.held if gallery else best).of(overlay.proposals)
        if is_fitted_upright(subject.settings):
            chosen = replace(chosen, boxes=geometry.from_upright(chosen.upright))
        yield overlay._replace(proposals=chosen)


def _counted(overlays: Iterator[Overlay], subject: Subject, shown: bool, undrawn: list[str]) -> Iterator[Overlay]:
    """Shows progress, and adds each overlay without a picture to `undrawn`. Raises `OopError` if none has one."""
    advice = " If the images have moved, name their new place with --input." if isinstance(subject, RunImages) else ""
    with Progress("Drawing", subject.count, shown) as bar:
        for overlay in overlays:
            if overlay.picture is None:
                undrawn.append(f"{overlay.image_id} ({overlay.problem.rstrip('.')})")
            if len(undrawn) == subject.count:
                which = f"any of {subject.count:,} images, such as " if subject.count > 1 else ""
                raise OopError(f"Cannot draw {which}{undrawn[0]}.{advice}")
            yield overlay
            bar.advance()
