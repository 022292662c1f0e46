"""Self-contained HTML pages, with the boxes as vector shapes over each photo."""

import base64
import itertools
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np

from oop_dist.storage import Storage, urls
from oop_kernels import geometry
from oop_kernels.pixels import resize
from oop_workflows.destinations import file_destination, streamed
from oop_workflows.showing.drawing import LABEL_COLOUR, RANK_COLOURS, encode, shown_size
from oop_workflows.showing.scenes import Scene

IMAGES_A_PAGE = 100
_GALLERY_START = rb"<!doctype html>.*<title>Proposals: .*color-scheme: dark"


def write_gallery(
    storage: Storage,
    url: str,
    scenes: Iterator[Scene],
    count: int,
    long_side: int,
    figure: Callable[[Scene], np.ndarray | None],
    overwrite: bool,
    **heading: Any,
) -> list[str]:
    """Write `url`, and further numbered pages beside it if there are many images. Returns the pages."""
    source = (resources.files("oop_workflows.showing") / "gallery.html.jinja").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    stem, _, extension = url.rpartition(".")
    pages = [url, *(f"{stem}-{page + 1}.{extension}" for page in range(1, -(-count // IMAGES_A_PAGE)))]
    for page in pages:
        file_destination(storage, page, "gallery", _GALLERY_START, overwrite=overwrite)
    links = [quote(urls.name(page)) for page in pages]
    for number, page in enumerate(pages):
        cards = (_card(scene, long_side, figure(scene)) for scene in itertools.islice(scenes, IMAGES_A_PAGE))
        text = template.generate(
            cards=cards, links=links, page=number, colours=RANK_COLOURS, green=LABEL_COLOUR, **heading
        )
        with streamed(storage, page) as file:
            file.writelines(part.encode(errors="replace") for part in text)
    return pages


def _card(scene: Scene, long_side: int, figure: np.ndarray | None) -> dict[str, Any]:
    if scene.picture is None:
        return {"name": scene.image_id, "problem": scene.problem}
    return {
        "name": scene.image_id,
        "size": scene.picture.size,
        "photo": _data_url(resize(scene.picture.rgb, *shown_size(*scene.picture.size, long_side))),
        "proposals": list(
            enumerate(zip(_outlines(scene.proposals.boxes), scene.proposals.scores.tolist(), strict=True))
        ),
        "labels": list(zip(_outlines(scene.labels.boxes), scene.labels.classes, strict=True)),
        "figure": None if figure is None else _data_url(figure),
    }


def _outlines(boxes: np.ndarray) -> list[str]:
    return [" ".join(f"{value:.1f}" for value in row) for row in geometry.corners(boxes).reshape(-1, 8).tolist()]


def _data_url(rgb: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode(rgb, 'jpg')).decode()}"
