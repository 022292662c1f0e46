"""The manual's examples and the demo, run as they stand."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oop_workflows import demo

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def workspace(bars, tmp_path, monkeypatch):
    shutil.copytree(bars.photos, tmp_path / "photos")
    shutil.copy(bars.coco, tmp_path / "labels.json")
    monkeypatch.chdir(tmp_path)


def test_python_examples_run_and_the_three_recipes_agree(workspace):
    names = {}
    for example in examples("python.md", "python"):
        if "import ray" not in example:  # It would start a Ray that listens on every interface.
            exec(example, names)
    expected = {
        (image_id, rank): box[2] * box[3] / (240 * 160)
        for image_id, found in names["oop"].read_proposals("out", top_k=5).items()
        for rank, box in enumerate(found.boxes)
    }
    assert len(expected) == 20
    for recipe in "with_pandas", "with_polars", "with_duckdb":
        assert {(image_id, rank): share for image_id, rank, share in names[recipe].to_numpy()} == pytest.approx(
            expected
        )


def test_command_line_examples_run(workspace, bars, oop):
    shutil.copytree(bars.output, "out")
    lines = "".join(examples("using.md", "sh") + examples("exports.md", "sh")).splitlines()
    assert len(lines) >= 10
    for words in map(shlex.split, lines):
        status, said = oop(*words[1:], *(["--executor", "inline"] if words[1] == "crops" else []))
        assert status == 0 and Path(words[words.index("-o") + 1]).exists(), said


def test_the_demo_leaves_parquet_and_a_picture(tmp_path):
    assert demo.main([str(tmp_path)]) == 0
    assert set(pd.read_parquet(tmp_path / "proposals").image_id) == set(demo.PHOTOS)
    assert np.ptp(Image.open(tmp_path / "proposals.png")) == 255
