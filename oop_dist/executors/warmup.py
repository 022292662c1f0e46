"""Building a worker's proposer."""

import numpy as np
from cv2 import rectangle  # by name, so that a half-uninstalled OpenCV raises ImportError

from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings


def warm_proposer(settings: Settings) -> Proposer:
    """Build a proposer and load or compile its code, so that the wait counts against no image's time limit."""
    proposer = Proposer(settings)
    proposer(rectangle(np.zeros((48, 64, 3), np.uint8), (20, 8), (43, 39), (255, 255, 255), thickness=-1))
    return proposer
