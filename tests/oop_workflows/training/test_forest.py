import cv2
import numpy as np
import pytest
import typer
from PIL import Image
from scipy.io import savemat

from oop_kernels import Settings, propose
from oop_kernels.paper.edges import thin_edges
from oop_kernels.paper.forest import Forest
from oop_workflows.training import forest as training


def discs(seed):
    """A noisy picture of discs, and its segmentation."""
    rng = np.random.default_rng(seed)
    segments = np.ones((97, 129), np.uint8)
    for label in range(2, 6):
        cv2.circle(segments, rng.integers(20, 100, 2).tolist(), int(rng.integers(12, 28)), label, -1)
    rgb = rng.integers(30, 225, (6, 3))[segments] + rng.integers(-20, 20, (*segments.shape, 3))
    return rgb.astype(np.uint8), segments


def test_the_command_trains_a_forest_that_finds_unseen_boundaries(tmp_path):
    for folder in ("images", "groundTruth"):
        (tmp_path / folder / "train").mkdir(parents=True)
    for seed in range(8):
        rgb, segments = discs(seed)
        Image.fromarray(rgb).save(tmp_path / "images" / "train" / f"{seed}.jpg", quality=95)
        people = np.array([[{"Segmentation": segments}] * 2], dtype=object)
        savemat(tmp_path / "groundTruth" / "train" / f"{seed}.mat", {"groundTruth": people})
    training.main(tmp_path, tmp_path / "forest.npz", trees=2, samples=6000, min_leaf=10)

    model = (tmp_path / "forest.npz").read_bytes()
    rgb, segments = discs(100)
    strong = thin_edges(rgb, Forest.from_bytes(model))[0] > 0.2
    boundary = cv2.morphologyEx(segments, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    near_boundary, near_strong = (cv2.dilate(mask.astype(np.uint8), np.ones((5, 5))) > 0 for mask in (boundary, strong))
    assert near_boundary[strong].mean() > 0.9
    assert near_strong[boundary].mean() > 0.7
    assert "BSDS500" in Settings("paper", model=model).describe()["trained_on"]
    assert not np.array_equal(propose(rgb, "paper", model=model).scores, propose(rgb, "paper").scores)


def test_a_folder_without_labels_is_named(tmp_path):
    with pytest.raises(typer.BadParameter, match="holds no groundTruth"):
        training.main(tmp_path, tmp_path / "forest.npz")
