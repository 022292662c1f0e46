"""A run's images are shown with the stretch that it recorded, whatever a new search would choose."""

import numpy as np
import pandas as pd

import oop_workflows
from oop_dist.output import Output
from oop_dist.sources.loading import load_image
from oop_kernels.imaging import stretch
from tests.kit import photo, write_raster


def test_a_run_is_shown_as_it_was_searched(tmp_path, monkeypatch):
    samples = np.asarray(photo(64, 48)) * np.float32([0.01, 1, 100])
    with monkeypatch.context() as earlier:
        earlier.setattr(stretch, "_are_colours", lambda *_: True)  # 0.2 gave all bands one range
        oop_workflows.run(write_raster(tmp_path / "a.tif", samples), tmp_path / "out", executor="inline")
    (pairs,) = pd.read_parquet(tmp_path / "out/_images")["stretch"]
    low, high = pairs[:2]
    output = Output.open(tmp_path / "out")
    (item,) = output.searched_items(*output.state().finished)
    shown = load_image(output.storage, item, **output.decoding).rgb
    assert len(pairs) == 6 and np.abs(((samples - low) / (high - low)).clip(0, 1) * 255 - shown).max() < 0.51
