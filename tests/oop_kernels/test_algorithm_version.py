"""Proposals stored for each `ALGORITHM_VERSION`. After raising it, run this file as a module to store the new ones."""

import zlib
from pathlib import Path

import numpy as np
import pytest
import skimage.data

from oop_kernels import Settings, propose
from oop_kernels.learned.model import in_float32
from oop_kernels.overlap import iou_matrix
from oop_kernels.settings import ALGORITHM_VERSION
from oop_kernels.shipped_models import INT8_TWIN, shipped_model
from tests.oop_kernels.drawn import car_park

STORED = Path(__file__).parents[1] / "stored" / f"algorithm-{ALGORITHM_VERSION}.npz"
MODEL = in_float32(Settings().model_bytes())
CASES = {
    "photo": lambda: propose(skimage.data.coffee(), model=MODEL),
    "zoomed": lambda: propose(car_park(1100, 800, pitch=90)[0], model=MODEL),
    "tiled": lambda: propose(skimage.data.coffee(), model="voc", tile=300, top_k=100),
    "paper": lambda: propose(skimage.data.coffee(), "paper"),
}


def rows(case):
    found = CASES[case]()[:200]
    return np.column_stack([found.boxes, found.scores])


@pytest.mark.parametrize("case", CASES)
def test_results_change_only_with_the_algorithm_version(case):
    stored, now = np.load(STORED)[case], rows(case)
    overlaps = iou_matrix(stored[:, :5], now[:, :5])
    same = (overlaps.max(1) > 0.99) & np.isclose(stored[:, 5], now[overlaps.argmax(1), 5], rtol=0.02)
    # Rounding may turn a tie, and so change a few boxes.
    assert same.mean() > 0.9, "Raise ALGORITHM_VERSION, so that a resumed run never mixes old and new results."


def test_the_int8_twin_changes_only_with_the_algorithm_version():
    """A run's fingerprint holds only the hash of the model that was asked for."""
    assert zlib.crc32(shipped_model(INT8_TWIN)) == np.load(STORED)["twin"]


if __name__ == "__main__":
    with STORED.open("xb") as file:
        np.savez(file, twin=zlib.crc32(shipped_model(INT8_TWIN)), **{case: rows(case) for case in CASES})
