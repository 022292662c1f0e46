"""Boxes and captions on pixels."""

import colorsys
import functools
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oop_dist.decoding import Picture
from oop_kernels import geometry
from oop_kernels.imaging.pixels import resize
from oop_kernels.proposals import Proposals
from oop_workflows.showing.overlays import Labels

Colour = tuple[int, int, int]

# Green is kept for labels.
RANK_COLOURS = [(255, 214, 0), (0, 200, 255), (255, 64, 160), (255, 128, 32), (176, 132, 255), (255, 255, 255)]
LABEL_COLOUR = (40, 255, 90)
_DARK = (16, 16, 16)
_MOST_CAPTIONS = 20
_SMALLEST_SIDE = 256
_SUBPIXEL_BITS = 4


def shown_size(width: int, height: int, long_side: int) -> tuple[int, int]:
    """An image keeps its size unless it is over `long_side`, or too small to draw on."""
    zoom = min(max(width, height, _SMALLEST_SIDE), long_side) / max(width, height)
    return max(round(width * zoom), 1), max(round(height * zoom), 1)


def rank_colour(rank: int) -> Colour:
    return RANK_COLOURS[rank % len(RANK_COLOURS)]


def class_colours(classes: Sequence[str]) -> dict[str, Colour]:
    """After the usual colours come hues from cyan through red to yellow, each far from the last, and none green."""
    hues = (0.5 + 0.66 * (step * 0.618 % 1) for step in range(1, len(classes)))
    shades = (colorsys.hsv_to_rgb(hue % 1, 0.55, 255) for hue in hues)
    more = [(round(red), round(green), round(blue)) for red, green, blue in shades]
    return dict(zip(classes, [*RANK_COLOURS, *more], strict=False))


class Canvas:
    """A resized copy of a picture to draw on. Coordinates are given in the full-size image's pixels."""

    def __init__(self, picture: Picture, size: tuple[int, int]) -> None:
        self.pixels = np.array(resize(picture.rgb, *size))
        self._zoom = np.divide(size, picture.size)

    def line(self, points: np.ndarray, colour: Colour, width: int = 2, *, closed: bool = True) -> None:
        """Lines wider than a pixel get a dark rim, so that they show on any ground."""
        fixed = [((points * self._zoom - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)]
        if width > 1:
            cv2.polylines(self.pixels, fixed, closed, _DARK, width + 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        cv2.polylines(self.pixels, fixed, closed, colour, width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def caption(self, text: str, point: np.ndarray, colour: Colour) -> None:
        """A tag above a point, moved inside the canvas if need be."""
        height, width = self.pixels.shape[:2]
        tag = text_strip(text, _DARK, colour, 12)[:height, :width]
        place = point * self._zoom - (0, len(tag))
        x, y = np.clip(place, 0, (width - tag.shape[1], height - len(tag))).astype(int)
        self.pixels[y : y + len(tag), x : x + tag.shape[1]] = tag

    def boxes(self, proposals: Proposals, labels: Labels, classes: Sequence[str]) -> np.ndarray:
        """Labels in green, and proposals with their ranks, the best on top. Those with a class take its colour."""
        names = [""] * len(proposals) if proposals.classes is None else proposals.classes.tolist()
        palette = class_colours(classes)
        colours = [palette.get(name) or rank_colour(rank) for rank, name in enumerate(names)]
        labelled, proposed = geometry.corners(labels.boxes), proposals.corners()
        for outline in labelled:
            self.line(outline, LABEL_COLOUR, 2 if len(labelled) <= _MOST_CAPTIONS else 1)
        for rank in reversed(range(len(proposed))):
            self.line(proposed[rank], colours[rank], 2 if len(proposed) <= _MOST_CAPTIONS else 1)
        if len(labelled) <= _MOST_CAPTIONS:
            for outline, name in zip(labelled, labels.classes, strict=True):
                self.caption(name[:30], outline[np.argmin(outline @ (1, -1))], LABEL_COLOUR)
        if len(proposed) <= _MOST_CAPTIONS:
            for rank in reversed(range(len(proposed))):
                corner = proposed[rank, proposed[rank].sum(axis=1).argmin()]
                self.caption(f"{rank} {names[rank][:30]}", corner, colours[rank])
        return self.pixels


@functools.lru_cache(256)
def text_strip(text: str, ink: Colour, ground: Colour, size: int) -> np.ndarray:
    font, text = ImageFont.load_default(size), " ".join(text.split())
    strip = Image.new("RGB", (int(font.getlength(text)) + 7, size + 4), ground)
    ImageDraw.Draw(strip).text((3, 0), text, ink, font)
    return np.asarray(strip)


def encode(rgb: np.ndarray, extension: str) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, 85] if extension == "jpg" else []
    return cv2.imencode(f".{extension}", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()
