"""Weights and models of earlier releases find what they found then."""

from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oop_kernels import Proposer, propose
from oop_kernels.learned import LearnedStages
from oop_kernels.overlap import iou_matrix
from oop_kernels.settings import Settings
from oop_workflows import read_proposals

STORED = Path(__file__).parents[1] / "stored/0.1.0/weights"
PHOTO, MODEL = STORED / "bars.png", resources.files("oop_kernels") / "models/voc.npz"
CASES = {
    "learned": {"weights": STORED / "learned.json"},
    "paper": {"preset": "paper", "weights": STORED / "paper.json"},
    "model": {"model": MODEL, "zoom": False},
}


def flags(name):
    return ["--no-zoom" if option == "zoom" else f"--{option}={value}" for option, value in CASES[name].items()]


def assert_as_released(found, name, folder=STORED):
    """Views are now padded to fixed shapes, which moves boxes a little, and swaps some with nearly equal scores."""
    released = pd.read_parquet(folder / f"{name}.parquet")
    overlaps = iou_matrix(released[["cx", "cy", "w", "h", "angle"]].to_numpy(), found.boxes[:150]).max(1)
    assert overlaps[:2].min() > 0.9 and np.median(overlaps) > 0.85
    np.testing.assert_allclose(found.scores[:100], released.score, atol=0.15)


def test_weights_of_format_2_keep_their_scale_and_their_change_to_the_ranker(monkeypatch):
    # Not in int8: this fit saw only flat drawings, so noise of one grey level already moves its scores by 0.3.
    monkeypatch.setattr(LearnedStages, "allows_int8", False)
    folder = STORED.parents[1] / "0.2.0-weights"
    photo = Image.open(folder / "parts.jpg")
    found = Proposer(Settings(weights=(folder / "learned.json").read_bytes()))(photo)
    assert_as_released(found, "learned", folder)
    assert found.classes is None
    with pytest.raises(AssertionError):
        assert_as_released(Proposer(Settings(scale=3))(photo), "learned", folder)


@pytest.mark.parametrize("name", CASES)
def test_propose_run_and_show_take_it(name, oop, tmp_path):
    assert_as_released(propose(Image.open(PHOTO), **CASES[name]), name)
    for command in (
        ["run", PHOTO, "-o", tmp_path / "run", "--executor=inline", *flags(name)],
        ["show", PHOTO, "-o", tmp_path / "searched.png", "--no-maps", *flags(name)],
        ["show", PHOTO, "-o", tmp_path / "default.png", "--no-maps", "--no-zoom"],
        ["show", tmp_path / "run", "-o", tmp_path / "stored.png", "--no-maps"],
    ):
        exit_status, said = oop(*command)
        assert exit_status == 0, said
    assert_as_released(read_proposals(tmp_path / "run")[PHOTO.name], name)
    searched, stored, default = (
        np.asarray(Image.open(tmp_path / f"{picture}.png"), int) for picture in ("searched", "stored", "default")
    )
    assert np.abs(searched - stored).sum() < 0.4 * np.abs(default - stored).sum()


def test_fit_takes_the_model_as_a_file(bars, oop, tmp_path):
    weights = tmp_path / "fit.json"
    options = [f"--model={MODEL}", "--scale=1", "--examples", "--executor=inline"]
    exit_status, said = oop("fit", bars.photos, "--gt", bars.coco, "-o", weights, *options)
    assert exit_status == 0, said
    settings = Settings(weights=weights.read_bytes())
    assert settings.fit.version == 3 and settings.model_bytes() == MODEL.read_bytes()
