from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data

from oop_dist.storage import Storage
from oop_kernels import geometry, propose
from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.learned.features import BoxFeatures
from oop_kernels.learned.locality import embedding_field
from oop_kernels.learned.model import ModelFile, in_float32
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposer import Proposer
from oop_kernels.search import Schedule, search
from oop_kernels.settings import Settings
from oop_workflows import fit, read_proposals, run
from oop_workflows.training.train import train

pytestmark = pytest.mark.training
COLOURS = {"blue": (200, 30, 30), "red": (30, 30, 200)}


@pytest.fixture
def dataset(tmp_path):
    """Red and blue bars labelled larger than they are, which only training can know."""
    rng = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    (tmp_path / "labels").mkdir()
    for number in range(12):
        rgb = rng.normal(120, 6, (336, 448, 3)).astype(np.uint8)
        bars = np.array([(x, y, 70, 36, rng.uniform(-1.5, 1.5)) for x in (90, 220, 350) for y in (90, 240)])
        names = rng.choice(list(COLOURS), len(bars))
        for ring, name in zip(geometry.corners(bars), names, strict=True):
            cv2.fillConvexPoly(rgb, ring.astype(np.int32), COLOURS[name])
        cv2.imwrite(str(tmp_path / f"images/{number}.png"), rgb)
        rings = geometry.corners(bars * [1, 1, 1.3, 1.3, 1])
        rows = [" ".join(map(str, [*ring.ravel(), name, 0])) for ring, name in zip(rings, names, strict=True)]
        (tmp_path / f"labels/{number}.txt").write_text("\n".join(rows))
    return tmp_path


def fine_tune(folder, name, general=True, **options):
    """A general model has no head, which saves most of a short training's time."""
    options = {"batch_size": 2, "holdout": 0.25, "workers": 1, "checkpoints": folder / f"{name}-checkpoints"} | options
    (folder / "sets.toml").write_text('bars = {images = "images", gt = "labels"}')
    named = {"sets": folder / "sets.toml"} if general else {"inputs": folder / "images", "gt": folder / "labels"}
    return train(output=folder / f"{name}.npz", **named | options)


def exact_stages(model):
    """In float32, like PyTorch."""
    return Proposer(Settings(model=in_float32(model))).stages


def test_the_differentiable_functions_agree_with_the_compiled_ones():
    import torch

    from oop_workflows.training import differentiable, onnx_export

    stages, rgb = exact_stages(Settings().model_bytes()), skimage.data.coffee()[:352, :448].copy()
    maps = stages.maps(rgb)
    seeds = stages.seeds(maps)[:200]
    climbed = search(
        embedding_field(maps.fine, stages.weights), seeds, Schedule(differentiable.ROUNDS, layout.POINTS, 0)
    )
    frames, queries = geometry.boxes_from_kernels(climbed.kernels), seeds[climbed.seed, layout.QUERY]

    def one(array):
        return torch.tensor(array)[None]

    with torch.no_grad():
        torch_maps = onnx_export.import_model(ModelFile.from_bytes(Settings().model_bytes())).eval().maps(one(rgb))
        kernels = differentiable.climb(torch_maps.fine, one(seeds[climbed.seed, layout.KERNEL]), one(queries))
        torch_frames = differentiable.boxes_from_kernels(kernels)[0].numpy()
        features = differentiable.box_features(torch_maps, one(frames), one(queries))[0]
    assert np.quantile(iou_matrix(torch_frames, frames).diagonal(), 0.05) > 0.98
    BoxFeatures(maps, frames, queries).fill(expected := np.empty(features.shape, np.float32))
    np.testing.assert_allclose(features, expected, atol=0.03)
    overlaps = differentiable.oriented_iou(one(frames)[0, :, None], one(frames))
    np.testing.assert_allclose(overlaps, iou_matrix(frames, frames), atol=0.01)


def test_fine_tuning_learns_the_labels_and_writes_a_model_that_runs(dataset):
    result = fine_tune(dataset, "model", general=False, steps=60, data_name="bars")
    assert result.after.ar(10) > result.before.ar(10) + 0.2
    assert len(propose(skimage.data.coffee(), top_k=10, model=result.output)) == 10
    assert ModelFile.from_bytes((dataset / "model.npz").read_bytes()).trained_on.endswith("; then bars")

    assert result.classes == ("blue", "red") and result.detection[1].right_class == 1
    assert result.detection[1].ap > 0.9 and result.detection[1].f1 > 0.9 and not result.is_worse
    run(dataset / "images/0.png", dataset / "out", model=result.output, executor="inline")
    found = read_proposals(dataset / "out", objects=True)["0.png"]
    labels = [row.split()[8] for row in (dataset / "labels/0.txt").read_text().splitlines()]
    assert found.classes[np.lexsort((found.boxes[:, 1], found.boxes[:, 0] // 150))].tolist() == labels

    # The model's own head gives way to a later fit, and to further training.
    for file in (dataset / "labels").iterdir():
        file.write_text(file.read_text().replace("red", "bar").replace("blue", "bar"))
    fit(dataset / "images/0.png", dataset / "labels", dataset / "w.json", model=result.output, trust_labels=True)
    refitted = propose(skimage.data.coffee(), top_k=10, model=result.output, weights=dataset / "w.json")
    assert set(refitted.classes) == {"bar"}
    further = fine_tune(dataset, "further", steps=1, model=result.output)
    assert further.detection[0].ap == result.detection[1].ap
    assert not further.classes and propose(skimage.data.coffee(), top_k=10, model=further.output).classes is None


def test_the_runtime_and_folded_statistics_give_the_network_its_own_maps():
    import torch

    from oop_workflows.training.frozen_backbone import FrozenBackbone
    from oop_workflows.training.onnx_export import import_model

    file = ModelFile.from_bytes(in_float32(Settings().model_bytes()))
    model, rgb = import_model(file), torch.tensor(np.stack([skimage.data.coffee()[:96, x : x + 128] for x in (0, 250)]))
    with torch.no_grad():
        expected = model.eval().maps(rgb)
        model.train().freeze_backbone()
        maps = model.maps.from_features(FrozenBackbone(file)(rgb))
    torch.testing.assert_close(maps, expected, atol=0.01, rtol=0.01)


def test_a_cpu_with_bfloat16_trains_on_images_in_memory(dataset, monkeypatch):
    from oop_workflows.training import training_loop

    monkeypatch.setattr(training_loop, "_CPU_HAS_BFLOAT16", True)
    for number in range(2):
        Storage().write(f"memory://bars/{number}.png", (dataset / f"images/{number}.png").read_bytes())
    (dataset / "memory.toml").write_text('bars = {images = "memory://bars", gt = "labels"}')
    fine_tune(dataset, "model", sets=dataset / "memory.toml", steps=1, batch_size=1)
    start, trained = (
        ModelFile.from_bytes(file) for file in (Settings().model_bytes(), (dataset / "model.npz").read_bytes())
    )
    assert np.isfinite(trained.head).all() and not np.array_equal(trained.head, start.head)


def test_an_interrupted_training_ends_as_an_undisturbed_one(dataset, monkeypatch):
    from oop_workflows.training import training_loop

    fine_tune(dataset, "whole", steps=4)
    steps, backpropagate = [], training_loop._backpropagate

    def interrupting(*arguments):
        steps.append(1)
        if len(steps) == 3:
            raise KeyboardInterrupt
        backpropagate(*arguments)

    monkeypatch.setattr(training_loop, "_SECONDS_A_CHECKPOINT", 0)
    monkeypatch.setattr(training_loop, "_backpropagate", interrupting)
    with pytest.raises(KeyboardInterrupt):
        fine_tune(dataset, "resumed", steps=4)
    fine_tune(dataset, "resumed", steps=4)
    whole, resumed = (ModelFile.from_bytes((dataset / f"{name}.npz").read_bytes()) for name in ("whole", "resumed"))
    assert len(steps) == 5
    assert whole.network == resumed.network != ModelFile.from_bytes(Settings().model_bytes()).network


def test_only_overwrite_replaces_a_strangers_file_and_never_a_label(dataset):
    with pytest.raises(UsageError, match="input"):
        train(dataset / "images", dataset / "labels", dataset / "labels/0.txt", overwrite=True)
    (dataset / "model.npz").write_text("notes")
    with pytest.raises(UsageError, match="--overwrite"):
        fine_tune(dataset, "model", steps=1)
    fine_tune(dataset, "model", steps=1, overwrite=True)
    assert ModelFile.from_bytes((dataset / "model.npz").read_bytes())


def density_of(model, rgb):
    return exact_stages(model).maps(rgb).density


def test_an_exported_model_predicts_the_same_density_as_the_shipped_one():
    from oop_workflows.training.onnx_export import export_model, import_model

    model, rgb = import_model(ModelFile.from_bytes(Settings().model_bytes())), skimage.data.coffee()[:320, :448].copy()
    exported = export_model(model, "", with_density=True).to_bytes()
    np.testing.assert_allclose(
        density_of(exported, rgb), density_of(Settings().model_bytes(), rgb), rtol=1e-3, atol=1e-9
    )


def test_fine_tuning_keeps_the_density_however_hard_and_often(dataset):
    stars = skimage.data.hubble_deep_field()[:448, :448].copy()
    once = fine_tune(dataset, "once", steps=2, learning_rate=0.003)
    twice = fine_tune(dataset, "twice", steps=2, learning_rate=0.003, model=once.output)
    maps = [exact_stages(model).maps(stars) for model in (Settings().model_bytes(), Path(twice.output).read_bytes())]
    assert twice.density == "kept" and maps[0].density.sum() > 1
    np.testing.assert_allclose(maps[1].density, maps[0].density, rtol=1e-3, atol=1e-7)
    assert np.abs(maps[1].fine - maps[0].fine).mean() > 0.01


@pytest.mark.parametrize("options", [{"model": "voc"}, {"train_backbone": True}])
def test_a_short_training_writes_no_density_that_it_could_not_keep(dataset, options):
    result = fine_tune(dataset, "model", steps=1, **options)
    assert density_of((dataset / "model.npz").read_bytes(), np.zeros((64, 64, 3), np.uint8)) is None
    assert "does not predict where objects are too small" in str(result)


def test_several_sets_teach_a_density_to_a_model_without_one(dataset, monkeypatch):
    import torch

    from oop_workflows.training import model_training

    (dataset / "large").mkdir()
    rgb = np.full((1500, 1500, 3), 90, np.uint8)
    dots = geometry.corners([(x, y, 30, 20, 0.3) for x in range(50, 1500, 100) for y in range(50, 1500, 100)])
    cv2.imwrite(str(dataset / "large/scene.png"), cv2.fillPoly(rgb, dots.astype(np.int32), (250, 250, 250)))
    (dataset / "large/scene.txt").write_text("\n".join(" ".join(map(str, ring.ravel())) + " dot 0" for ring in dots))
    (dataset / "images/3.png").write_bytes(b"damaged")
    (dataset / "held.txt").write_text("0.png\n1.png\n")
    (dataset / "sets.toml").write_text("""
        bars = {images = "images", gt = "labels", holdout_list = "held.txt", share = 1}
        dots = {images = "large", gt = "large", holdout = 0, labels = "complete", share = 3}
    """)
    monkeypatch.setattr(model_training, "LEAST_VIEWS", 6)
    monkeypatch.setattr(model_training, "LEAST_SMALL_OBJECTS", 200)
    random_state = torch.get_rng_state()
    options = {"model": "voc", "train_backbone": True, "steps": 3, "batch_size": 2, "workers": 1}
    result = train(sets=dataset / "sets.toml", output=dataset / "model.npz", checkpoints=dataset / "kept", **options)
    assert result.density == "learned" and result.after.objects == 12
    assert "1 image could not be read (3.png)" in str(result)
    # It starts at the same value everywhere, and dense labels must raise it.
    density = density_of((dataset / "model.npz").read_bytes(), cv2.resize(rgb, (448, 448)))
    assert density.mean() > 1 / (1 + np.exp(-layout.DENSITY_BIAS))
    assert [path.suffix for path in (dataset / "kept").iterdir()] == [".pt"]
    assert torch.equal(random_state, torch.get_rng_state()) and not torch.backends.cudnn.benchmark


@pytest.mark.parametrize(
    ("unknown", "taught"),
    [({}, [True, True]), ({"searched": False}, [True, False]), ({"has_labels": False}, [False, True])],
)
def test_a_box_is_background_only_where_all_objects_are_known(unknown, taught):
    import torch

    from oop_workflows.training.losses import _score_loss
    from oop_workflows.training.view_targets import Batch

    crowd = np.zeros((2, 104, 104), bool)
    crowd[:, 10, 50] = True
    fields = dict.fromkeys(Batch._fields, 0) | {"has_labels": True, "searched": True, "crowd": crowd} | unknown
    batch = Batch(**{name: torch.tensor(value)[None] for name, value in fields.items()})
    logits, centres = torch.zeros(1, 2, 2, requires_grad=True), torch.tensor([[[42.0, 202.0], [202.0, 42.0]]])
    _score_loss(logits, torch.zeros(1, 2, 2), centres, batch, focus=False).backward()
    assert (logits.grad[0] > 0).tolist() == [taught, [False, False]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, "Name the images and their labels"), ({"sets": "sets.toml", "gt": "labels"}, "in that file")],
)
def test_images_are_named_in_exactly_one_way(tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        train(output=tmp_path / "model.npz", **arguments)
