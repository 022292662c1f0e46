"""Self-contained HTML pages, with the boxes as vector shapes over each photo."""

import base64
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np

from oop_dist.decoding import Picture
from oop_dist.storage import Storage, urls
from oop_kernels import geometry
from oop_kernels.imaging.pixels import resize
from oop_workflows.destinations import file_destination, streamed
from oop_workflows.showing.details import TILE, Tile, detail_tiles
from oop_workflows.showing.drawing import LABEL_COLOUR, RANK_COLOURS, encode, shown_size
from oop_workflows.showing.overlays import Overlay

IMAGES_A_PAGE = 100
_TILES_A_PAGE = 4000  # of detail, at about 20 kB each
_GALLERY_START = rb"<!doctype html>.*<title>Proposals: .*color-scheme: dark"


def write_gallery(
    storage: Storage,
    url: str,
    overlays: Iterator[Overlay],
    count: int,
    long_side: int,
    figure: Callable[[Overlay], np.ndarray | None],
    overwrite: bool,
    **heading: Any,
) -> list[str]:
    """Write `url`, and further numbered pages beside it if there are many images. Returns the pages."""
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template, tiles = environment.get_template("gallery.html.jinja"), _TILES_A_PAGE // min(count or 1, IMAGES_A_PAGE)
    stem, _, extension = url.rpartition(".")
    pages = [url, *(f"{stem}-{page + 1}.{extension}" for page in range(1, -(-count // IMAGES_A_PAGE)))]
    for page in pages:
        file_destination(storage, page, "gallery", _GALLERY_START, overwrite=overwrite)
    links = [quote(urls.name(page)) for page in pages]
    for number, page in enumerate(pages):
        cards = (
            _card(overlay, long_side, figure(overlay), tiles) for overlay in itertools.islice(overlays, IMAGES_A_PAGE)
        )
        text = template.generate(
            cards=cards, links=links, page=number, colours=RANK_COLOURS, green=LABEL_COLOUR, **heading
        )
        with streamed(storage, page) as file:
            file.writelines(part.encode(errors="replace") for part in text)
    return pages


def _card(overlay: Overlay, long_side: int, figure: np.ndarray | None, most_tiles: int) -> dict[str, Any]:
    if overlay.picture is None:
        return {"name": overlay.image_id, "problem": overlay.problem}
    size = shown_size(*overlay.picture.size, long_side)
    boxes = np.concatenate([overlay.proposals.boxes, overlay.labels.boxes])
    tiles, detailed = detail_tiles(boxes, overlay.picture.size, size[0], most_tiles)
    return {
        "tiles": (_tile(overlay.picture, tile) for tile in tiles),
        "detailed": detailed if detailed < len(boxes) else None,
        "name": overlay.image_id,
        "size": overlay.picture.size,
        "photo": _data_url(resize(overlay.picture.rgb, *size)),
        "proposals": list(
            enumerate(zip(_outlines(overlay.proposals.boxes), overlay.proposals.scores.tolist(), strict=True))
        ),
        "labels": list(zip(_outlines(overlay.labels.boxes), overlay.labels.classes, strict=True)),
        "figure": None if figure is None else _data_url(figure),
    }


def _tile(picture: Picture, tile: Tile) -> tuple[int, int, int, int, str]:
    step, x, y = tile
    width, height = min(TILE * step, picture.size[0] - x), min(TILE * step, picture.size[1] - y)
    return x, y, width, height, _data_url(picture.window(x, y, width, height, (-(-width // step), -(-height // step))))


def _outlines(boxes: np.ndarray) -> list[str]:
    return [" ".join(f"{value:.1f}" for value in row) for row in geometry.corners(boxes).reshape(-1, 8).tolist()]


def _data_url(rgb: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode(rgb, 'jpg')).decode()}"
