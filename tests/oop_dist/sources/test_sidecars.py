"""A run follows a raster's sidecars as it follows the raster."""

import shutil

import pandas as pd
import pytest
from PIL import Image

import oop_workflows


@pytest.mark.parametrize("named", ["in", "in/a.tif", "in/*.tif"])
def test_an_added_changed_or_removed_world_file_reaches_the_run(tmp_path, named):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (32, 32), "grey").save(tmp_path / "in/a.tif")
    world = tmp_path / "in/a.tfw"

    def run(source=tmp_path / named):
        summary = oop_workflows.run(source, tmp_path / "out", preset="paper", executor="inline")
        (transform,) = pd.read_parquet(tmp_path / "out/_images")["transform"]
        return summary.processed, None if transform is None else transform[2]

    assert run() == (1, None)
    for west in 100, 20_000:
        world.write_text(f"2\n0\n0\n-2\n{west + 1}\n499\n")
        assert [run(), run()] == [(1, west), (0, west)]
    world.rename(tmp_path / "kept")
    assert run() == (1, None)
    (tmp_path / "kept").rename(world)
    assert run() == (1, 20_000)
    assert run(shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copy)) == (0, 20_000)
