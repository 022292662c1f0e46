"""Building a worker's proposer."""

import logging

import numpy as np
from cv2 import setNumThreads  # by name, so that what is left of a removed OpenCV fails as an import

from oop_dist.executors.budget import node_lock
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings


def warm_proposer(settings: Settings) -> Proposer:
    """A proposer whose kernels are loaded. If they must be compiled, one worker on each node does it and says so."""
    lock, logger = node_lock("compile"), logging.getLogger("oop_kernels")

    def first_to_compile(_: logging.LogRecord) -> bool:
        try:
            lock.acquire(blocking=False)
        except TimeoutError:
            with lock:
                return False
        return True

    setNumThreads(1)
    logger.addFilter(first_to_compile)
    try:
        proposer = Proposer(settings)
        square = np.zeros((64, 64, 3), np.uint8)
        square[16:48, 20:44] = 255
        proposer(square)
    finally:
        logger.removeFilter(first_to_compile)
        lock.release(force=True)
    return proposer
