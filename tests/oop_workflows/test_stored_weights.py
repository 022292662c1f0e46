"""Weights and models that release 0.1.0 wrote give the proposals that they gave then."""

from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oop_kernels import propose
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


def assert_as_released(found, name):
    """Runs round boxes to half a pixel. On other CPUs, boxes with nearly equal scores may also swap or differ."""
    released = pd.read_parquet(STORED / f"{name}.parquet")
    gaps = np.abs(released[["cx", "cy", "w", "h"]].to_numpy()[:, None] - found.boxes[:110, :4]).max(2).min(1)
    assert (gaps <= 0.5).mean() >= 0.95
    assert np.median(np.abs(found.scores[:100] / released.score - 1)) < 0.01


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
