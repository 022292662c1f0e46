"""Keep training photos on disk, so that memory does not grow with the number or size of the images."""

import hashlib
import os
import pickle
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from oop_workflows.training.training_photos import Photo
from oop_workflows.training.view_targets import too_small


class PhotoStore(Sequence[Photo]):
    """The photos of one set, in a temporary file that several stores and forked processes may share.

    Attributes:
        digest: A hash of everything about the photos that training can see.
        small_objects: How many labelled objects are too small to be found when a run searches a photo whole.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[tuple[int, int]] = []
        self.digest = hashlib.sha256()
        self.small_objects = 0.0

    def append(self, photo: Photo) -> None:
        content = pickle.dumps(photo)
        self._places.append((len(content), self._file.seek(0, os.SEEK_END)))
        self._file.write(content)
        self._file.flush()
        self.small_objects += too_small(photo.counted[:, 2] * photo.zoom).sum()
        # Equal photos need not have equal pickles, so the fields are hashed.
        outlines = [vars(one) | {"rings": [ring.tolist() for ring in one.rings]} for one in photo.outlines]
        for value in (vars(photo) | {"outlines": outlines}).values():
            data = value.tobytes() if isinstance(value, np.ndarray) else value
            self.digest.update(data if isinstance(data, bytes) else repr(data).encode())

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return pickle.loads(os.pread(self._file.fileno(), *self._places[index]))
