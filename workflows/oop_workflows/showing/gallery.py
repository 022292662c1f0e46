"""Self-contained HTML pages. Each holds its photos, and its boxes as data that the page's script chooses among."""

import base64
import functools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, BinaryIO
from urllib.parse import quote

import jinja2
import numpy as np

from oop_dist.decoding import Picture
from oop_dist.storage import urls
from oop_kernels import geometry
from oop_kernels.imaging.pixels import resize
from oop_workflows.destinations import Destination
from oop_workflows.selection import Best, is_fitted_upright
from oop_workflows.showing.drawing import LABEL_COLOUR, RANK_COLOURS, class_colours, encode, shown_size
from oop_workflows.showing.overlays import Overlay
from oop_workflows.showing.pictures import Painter
from oop_workflows.showing.subjects import RunImages, Subject

IMAGES_A_PAGE = 100
# A page's images share these evenly. The pixels take about 80 MB.
_PIXELS_A_PAGE = 256_000_000
_BOXES_A_PAGE = 200_000
_OVERVIEW_SIDE = 1000
_TILE_SIDE = 1024


@dataclass(frozen=True)
class Gallery:
    """The pages of a subject.

    Attributes:
        start: the limits that a page opens with.
        asked: those that the user gave, which are as far as a page's threshold and number of boxes can go.
    """

    subject: Subject
    painter: Painter
    start: Best
    asked: Best

    @property
    def held(self) -> Best:
        """The limits that the overlays must have passed. A page applies the others itself."""
        return replace(self.start, min_score=self.asked.min_score, top_k=None)

    def needed_size(self, width: int, height: int) -> tuple[int, int]:
        """The size at which the whole of an image is held."""
        zoom = min(math.sqrt(_PIXELS_A_PAGE / self._images_a_page / (width * height)), 1)
        return max((math.ceil(width * zoom), math.ceil(height * zoom)), self._overview_size(width, height))

    def write(self, target: Destination, overlays: Iterator[Overlay], title: str, is_labelled: bool) -> list[str]:
        """Write the target, and numbered pages beside it if there are many images. Returns the pages."""
        stem, _, extension = urls.name(target.url).rpartition(".")
        later = range(2, math.ceil(self.subject.count / IMAGES_A_PAGE) + 1)
        names = [f"{stem}.{extension}", *(f"{stem}-{number}.{extension}" for number in later)]
        loader = jinja2.PackageLoader(__package__, ".")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        template = environment.get_template("gallery.html.jinja")
        shared = {"title": title, "is_labelled": is_labelled, "links": list(map(quote, names)), "data": self._data()}

        def write_page(number: int, file: BinaryIO) -> None:
            cards = map(self._card, islice(overlays, IMAGES_A_PAGE))
            file.writelines(
                text.encode(errors="replace") for text in template.generate(page=number, cards=cards, **shared)
            )

        written = target.write((name, functools.partial(write_page, number)) for number, name in enumerate(names))
        target.remove_all_but(written)
        return [f"{target.folder}/{name}" for name in names]

    @property
    def _images_a_page(self) -> int:
        return min(self.subject.count, IMAGES_A_PAGE)

    @property
    def _most_boxes(self) -> int:
        return self.asked.top_k or _BOXES_A_PAGE // self._images_a_page

    def _overview_size(self, width: int, height: int) -> tuple[int, int]:
        return shown_size(width, height, self.painter.size or _OVERVIEW_SIDE)

    def _data(self) -> dict[str, Any]:
        """What every page's script needs."""
        colours = class_colours(self.painter.classes)
        return {
            "images": self.subject.count,
            "total": self.subject.total,
            "classes": [[name, colours[name]] for name in self.start.classes or self.painter.classes],
            "hasOtherClasses": bool(self.start.classes),
            "rankColours": RANK_COLOURS,
            "labelColour": LABEL_COLOUR,
            "minScore": self.start.min_score,
            "lowestScore": self.asked.min_score,
            "mostBoxes": self._most_boxes,
            "top": self.start.top_k,
            "hasTopK": self.asked.top_k is not None,
            "export": self._export(),
        }

    def _export(self) -> dict[str, Any] | None:
        """The run, and the options of `oop export` that a page cannot change. Storage options may be secret."""
        if not isinstance(self.subject, RunImages):
            return None
        shape = "upright" if is_fitted_upright(self.subject.settings) else "oriented"
        limits = replace(self.start, min_score=None, top_k=None, classes=None).flags().split()
        options = ["--boxes", shape, *limits, *(["--partial"] if self.subject.lack else [])]
        return {"run": self.subject.output.url, "options": options}

    def _card(self, overlay: Overlay) -> dict[str, Any]:
        proposals, labels, picture = overlay.proposals, overlay.labels, overlay.picture
        if picture is None:
            return {"problem": overlay.problem, "data": {"name": overlay.image_id, "found": len(proposals)}}
        classes = [None] * len(proposals) if proposals.classes is None else proposals.classes.tolist()
        # With the best boxes of each class, a page has the best of any choice of classes.
        seen, held, left_out = Counter[str | None](), list[int](), list[int]()
        for rank, name in enumerate(classes):
            seen[name] += 1
            (held if seen[name] <= self._most_boxes else left_out).append(rank)
        scores = [float(str(score)) for score in proposals.scores[held]]  # The fewest digits that give the float32.
        data = {
            "name": overlay.image_id,
            "size": picture.size,
            "found": len(proposals),
            "boxes": list(zip(_corners(proposals.boxes[held]), [classes[rank] for rank in held], scores, strict=True)),
            "bestLeftOut": float(proposals.scores[left_out[0]]) if left_out else None,
            "labels": list(zip(_corners(labels.boxes), labels.classes, strict=True)),
        }
        overview, whole = self._overview_size(*picture.size), self.needed_size(*picture.size)
        zoom = max(whole) / max(picture.size)
        first = Best(self.start.top_k, self.start.min_score).of(proposals)
        steps = self.painter.draw(overlay._replace(proposals=first)) if self.painter.proposer else None
        return {
            "data": data,
            "photo": _data_url(resize(picture.rgb, *overview)),
            "tiles": _tiles(picture, zoom) if whole != overview else (),
            "zoom": zoom,
            "steps": None if steps is None else _data_url(steps),
        }


def _tiles(picture: Picture, zoom: float) -> Iterator[tuple[int, int, int, int, str]]:
    """The whole picture at this zoom, in parts: each one's left, top, width and height in the image, and its JPEG."""
    step = int(_TILE_SIDE / zoom)
    for y in range(0, picture.size[1], step):
        for x in range(0, picture.size[0], step):
            width, height = min(step, picture.size[0] - x), min(step, picture.size[1] - y)
            size = math.ceil(width * zoom), math.ceil(height * zoom)
            yield x, y, width, height, _data_url(picture.window(x, y, width, height, size))


def _corners(boxes: np.ndarray) -> list[list[float]]:
    return geometry.corners(boxes).astype(float).round(1).reshape(-1, 8).tolist()


def _data_url(rgb: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode(rgb, 'jpg')).decode()}"
