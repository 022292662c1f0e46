"""Pictures with the boxes drawn into their pixels: one file, or a folder of PNGs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from oop_workflows.destinations import safe_path
from oop_workflows.showing.drawing import Canvas, encode, shown_size
from oop_workflows.showing.overlays import Overlay

if TYPE_CHECKING:
    from oop_kernels.proposer import Proposer

PICTURE_SIDE = 1600
_PANEL_SIDE = 640


@dataclass(frozen=True)
class Painter:
    """Draws overlays that have a picture.

    Attributes:
        size: the longest side of a picture, if the user gave one.
        classes: all that the proposals may have, which fixes their colours.
        proposer: if the steps of its search are to be drawn too.
    """

    size: int | None
    classes: Sequence[str]
    proposer: Proposer | None

    def needed_size(self, width: int, height: int) -> tuple[int, int]:
        return shown_size(width, height, self.size or PICTURE_SIDE)

    def draw(self, overlay: Overlay) -> np.ndarray:
        picture = overlay.picture
        assert picture is not None

        def with_boxes(size: tuple[int, int]) -> np.ndarray:
            return Canvas(picture, size).boxes(overlay.proposals, overlay.labels, self.classes)

        if self.proposer is None:
            return with_boxes(self.needed_size(*picture.size))
        from oop_workflows.showing.figure import figure  # It imports the search, which is slow.

        title = f"top {len(overlay.proposals)} proposals" + " and labels (green)" * bool(overlay.labels.classes)
        return figure(picture, self.proposer, self.size or _PANEL_SIDE, title, with_boxes)

    def pngs(self, overlays: Iterable[Overlay]) -> Iterator[tuple[str, bytes]]:
        """Each picture's path and content. The image's own extension stays, so that none takes a photo's place."""
        for overlay in overlays:
            if overlay.picture is not None:
                yield f"{safe_path(overlay.image_id)}.png", encode(self.draw(overlay), "png")
