"""The eight orientations of EXIF and TIFF, which say how to turn the stored pixels for display."""

from typing import NamedTuple, Self

import cv2
import numpy as np

TAG = 274


class Orientation(NamedTuple):
    """The stored pixels are mirrored first, and then transposed."""

    mirror_x: bool = False
    mirror_y: bool = False
    transpose: bool = False

    @classmethod
    def from_tag(cls, value: object) -> Self:
        """An invalid value leaves the image as it is stored."""
        return cls(value in (2, 3, 7, 8), value in (3, 4, 6, 7), value in (5, 6, 7, 8))

    def size(self, width: int, height: int) -> tuple[int, int]:
        """The displayed size for a stored one, or the reverse."""
        return (height, width) if self.transpose else (width, height)

    def display(self, pixels: np.ndarray) -> np.ndarray:
        """Turn stored uint8 pixels, or a boolean mask."""
        if pixels.dtype == bool:
            return self.display(pixels.view(np.uint8)).view(bool)
        if self.mirror_x or self.mirror_y:
            pixels = cv2.flip(pixels, self.mirror_x - 2 * (self.mirror_x and self.mirror_y))
        return cv2.transpose(pixels) if self.transpose else pixels

    def to_stored(self, width: int, height: int) -> np.ndarray:
        """The 3×3 matrix from displayed to stored pixel coordinates, given the stored size."""
        matrix = np.eye(3)
        if self.mirror_x:
            matrix[0] = -1, 0, width
        if self.mirror_y:
            matrix[1] = 0, -1, height
        return matrix[:, [1, 0, 2]] if self.transpose else matrix
