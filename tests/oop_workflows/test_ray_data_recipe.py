"""The manual's recipe for Ray Data, as it stands, on an embedded Ray."""

from pathlib import Path

import numpy as np

from oop_kernels import propose
from tests import kit
from tests.oop_workflows.test_manual import examples


def test_the_recipe_gives_what_propose_gives(ray_cluster, tmp_path, monkeypatch):
    photos = {f"{seed}.png": kit.photo(96 + 16 * seed, 64, seed) for seed in range(3)}
    kit.write(tmp_path / "photos", {name: kit.encoded(photo, "PNG") for name, photo in photos.items()})
    monkeypatch.chdir(tmp_path)
    (recipe,) = (example for example in examples("python.md", "python") if "import ray" in example)
    exec(recipe, names := {})
    found = {Path(path).name: rows for path, rows in names["rows"].groupby("path")}
    assert found.keys() == photos.keys()
    for name, rows in found.items():
        expected = propose(photos[name], top_k=100)
        np.testing.assert_array_equal(rows[["cx", "cy", "w", "h", "angle"]].to_numpy(float), expected.boxes)
        np.testing.assert_array_equal(rows.score.to_numpy(float), expected.scores)
