import cv2
import numpy as np
import pytest
import skimage.data

from oop_kernels import geometry, propose
from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.learned.features import box_features
from oop_kernels.learned.locality import embedding_field
from oop_kernels.learned.model import ModelFile
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposer import Proposer
from oop_kernels.search import Schedule, search
from oop_kernels.settings import Settings
from oop_workflows.training.train import train

pytestmark = pytest.mark.training


@pytest.fixture
def dataset(tmp_path):
    """Red bars labelled larger than they are, which only training can know."""
    rng = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    (tmp_path / "labels").mkdir()
    for number in range(12):
        rgb = rng.normal(120, 6, (336, 448, 3)).astype(np.uint8)
        bars = np.array([(x, y, 70, 36, rng.uniform(-1.5, 1.5)) for x in (90, 220, 350) for y in (90, 240)])
        cv2.fillPoly(rgb, geometry.corners(bars).astype(np.int32), (30, 30, 200))
        cv2.imwrite(str(tmp_path / f"images/{number}.png"), rgb)
        rows = [" ".join(map(str, ring.ravel())) + " bar 0" for ring in geometry.corners(bars * [1, 1, 1.3, 1.3, 1])]
        (tmp_path / f"labels/{number}.txt").write_text("\n".join(rows))
    return tmp_path


def fine_tune(folder, name, **options):
    options = {"batch_size": 2, "holdout": 0.25, "checkpoints": folder / f"{name}-checkpoints"} | options
    return train(folder / "images", folder / "labels", folder / f"{name}.npz", **options)


def test_the_torch_twins_agree_with_the_kernels():
    import torch

    from oop_workflows.training import differentiable, packing

    stages, rgb = Proposer(Settings()).stages, skimage.data.coffee()[:320, :448].copy()
    maps = stages.maps(rgb)
    seeds = stages.seeds(maps)[:200]
    climbed = search(
        embedding_field(maps.fine, stages.weights), seeds, Schedule(differentiable.ROUNDS, layout.POINTS, 0)
    )
    frames, queries = geometry.boxes_from_kernels(climbed.kernels), seeds[climbed.seed, layout.QUERY]

    def one(array):
        return torch.tensor(array)[None]

    with torch.no_grad():
        twin_maps = packing.unpack(ModelFile.from_bytes(Settings().model_bytes())).eval().maps(one(rgb))
        kernels = differentiable.climb(twin_maps.fine, one(seeds[climbed.seed, layout.KERNEL]), one(queries))
        twin_frames = differentiable.boxes_from_kernels(kernels)[0].numpy()
        features = differentiable.box_features(twin_maps, one(frames), one(queries))[0]
    assert np.quantile(iou_matrix(twin_frames, frames).diagonal(), 0.05) > 0.98
    np.testing.assert_allclose(features, box_features(maps, frames, queries), atol=0.03)
    overlaps = differentiable.oriented_iou(one(frames)[0, :, None], one(frames))
    np.testing.assert_allclose(overlaps, iou_matrix(frames, frames), atol=0.01)


def test_fine_tuning_learns_the_labels_and_writes_a_model_that_runs(dataset):
    result = fine_tune(dataset, "model", steps=60, learning_rate=1e-3, data_name="bars")
    assert result.after.ar(10) > result.before.ar(10) + 0.2
    assert len(propose(skimage.data.coffee(), top_k=10, model=result.output)) == 10
    assert ModelFile.from_bytes((dataset / "model.npz").read_bytes()).trained_on.endswith("; then bars")


def test_an_interrupted_training_ends_as_an_undisturbed_one(dataset, monkeypatch):
    from oop_workflows.training import descent

    fine_tune(dataset, "whole", steps=4)
    steps, backpropagate = [], descent._backpropagate

    def interrupting(model, batch):
        steps.append(1)
        if len(steps) == 3:
            raise KeyboardInterrupt
        backpropagate(model, batch)

    monkeypatch.setattr(descent, "_SECONDS_A_CHECKPOINT", 0)
    monkeypatch.setattr(descent, "_backpropagate", interrupting)
    with pytest.raises(KeyboardInterrupt):
        fine_tune(dataset, "resumed", steps=4)
    fine_tune(dataset, "resumed", steps=4)
    whole, resumed = (ModelFile.from_bytes((dataset / f"{name}.npz").read_bytes()) for name in ("whole", "resumed"))
    assert len(steps) == 5
    assert whole.network == resumed.network != ModelFile.from_bytes(Settings().model_bytes()).network


def test_labels_are_never_overwritten(dataset):
    with pytest.raises(UsageError, match="not an earlier model"):
        train(dataset / "images", dataset / "labels", dataset / "labels/0.txt")
