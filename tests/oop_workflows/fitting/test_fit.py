import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio

from oop_dist.decoding.rasters import Raster
from oop_dist.storage import Storage
from oop_kernels import geometry, propose
from oop_kernels.errors import UsageError
from oop_kernels.metrics.matching import RecallStats
from oop_kernels.weights import Fit
from oop_kernels.zoom.views import ArraySource
from oop_workflows import run
from oop_workflows.cli import invoke
from oop_workflows.evaluation.evaluate import evaluate
from oop_workflows.fitting.cue_weights import CueFitter
from oop_workflows.fitting.fit import fit
from oop_workflows.fitting.regression import Regions, add_to, cue_sums, solve_weights
from oop_workflows.labelled.coverage import Counted
from oop_workflows.truth.builder import TruthBuilder
from oop_workflows.truth.outlines import Polygons, Runs
from tests import kit


def fitted(maps, targets):
    total = {}
    for cues, target in zip(maps, targets, strict=True):
        add_to(total, cue_sums(cues, target))
    return solve_weights(total)


@pytest.mark.parametrize("weights", [(0.46, 0.33, 0.21), (0, 0.9, 0.1), (1, 0, 0), (0.1, 0.2, 0.3, 0.4)])
def test_known_weights_come_back_from_binary_regions(weights):
    """Each pixel is inside a region with the chance that the weighted cues give it."""
    random = np.random.default_rng(0)
    maps = random.random((20, len(weights), 100, 120), np.float32)
    regions = random.random((20, 100, 120)) < np.einsum("k,nkhw->nhw", weights, maps)
    assert fitted(maps, regions) == pytest.approx(weights, abs=0.01)


def test_a_misleading_or_flat_cue_gets_no_weight():
    maps = np.random.default_rng(0).random((3, 4, 50, 50))
    maps[:, 3] = 0.7
    weights = fitted(maps, 3 * maps[:, 0] + maps[:, 1] - 0.5 * maps[:, 2])
    assert weights == pytest.approx((0.75, 0.25, 0, 0), abs=0.01)
    assert fitted(maps, np.zeros((3, 50, 50))) is None


@pytest.mark.parametrize("kind", ["box", "polygon", "mask"])
def test_regions_land_on_the_cells_of_a_scaled_tile(kind):
    mask = np.zeros((200, 300), bool)
    mask[60:100, 120:200] = True
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    shape = {
        "box": {"box": (160, 80, 40, 80, np.pi / 2)},
        "polygon": {"outline": Polygons((geometry.corners([160, 80, 80, 40, 0])[0],))},
        "mask": {"outline": Runs(edges[::2], edges[1::2], 200)},
    }
    builder = TruthBuilder(keep_outlines=True)
    builder.add_object(builder.add_image("a", "a"), "thing", **shape[kind])
    view = ArraySource(np.zeros((200, 300, 3), np.uint8), (300, 200)).view((100, 40, 180, 140), 2)
    cells = Regions(builder.build("test").objects, (300, 200)).in_cells(view, 4, (56, 40))
    expected = np.zeros((56, 40))
    expected[10:30, 10:] = 1
    np.testing.assert_allclose(cells, expected, atol=0 if kind == "mask" else 0.26)


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Photos of two bright bars each, with their labels."""
    folder, random = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    rows = ["image_id,cx,cy,w,h,angle", "absent.png,9,9,5,5,0", "broken.png,9,9,5,5,0"]
    (folder / "photos").mkdir()
    for image in range(11):
        rgb = random.integers(40, 60, (120, 200, 3), np.uint8)
        for cx in (55, 145):
            box = [cx, 60, *random.uniform([40, 15, -1.5], [70, 30, 1.5]).round(2)]
            cv2.fillPoly(rgb, geometry.corners(box).round().astype(np.int32), random.integers(130, 255, 3).tolist())
            rows += [f"{image}.png,{','.join(map(str, box))}"] * (image < 10)
        cv2.imwrite(str(folder / f"photos/{image}.png"), rgb)
    (folder / "photos/broken.png").write_text("broken")
    (folder / "truth.csv").write_text("\n".join(rows))
    return folder / "photos", folder / "truth.csv"


def test_the_command_writes_weights_that_a_run_takes_and_fingerprints(bars, tmp_path, capsys):
    photos, truth = bars
    weights, inline = tmp_path / "fit.json", {"preset": "paper", "executor": "inline"}
    flags = ["--preset=paper", "--executor=inline", "-q"]
    assert invoke(["fit", str(photos), "--gt", str(truth), "-o", str(weights), *flags]) == 0
    printed = capsys.readouterr().out
    for expected in (
        "on 9 images",
        "on 2 others",
        "before",
        "after",
        "The fit is",
        "broken.png",
        "absent.png",
        "10.png",
    ):
        assert expected in printed
    assert json.loads(weights.read_text())["version"] == 3
    background, *others = fit(photos, truth, **inline).learned.weights
    assert background + sum(others) == pytest.approx(1)
    assert background > max(others) >= min(others) >= 0

    run(photos, tmp_path / "run", weights=weights, **inline)
    assert evaluate(tmp_path / "run", truth).stats.recall(100) == pytest.approx(20 / 21)
    with pytest.raises(UsageError, match="weights"):
        run(photos, tmp_path / "run", **inline)


def test_workers_give_the_same_fit_and_held_out_labels_do_not_reach_it(bars, tmp_path):
    photos, truth = bars
    inline = fit(photos, truth, preset="paper", executor="inline")
    assert fit(photos, truth, preset="paper", executor="local", workers=2).to_dict() == inline.to_dict()

    moved = [f"{image_id},100,60,20,10,0" for image_id in inline.held_out]
    kept = [row for row in truth.read_text().splitlines() if row.split(",")[0] not in inline.held_out]
    (tmp_path / "moved.csv").write_text("\n".join(kept + moved))
    other = fit(photos, tmp_path / "moved.csv", preset="paper", executor="inline")
    assert other.learned == inline.learned
    assert other.after.ar(100) < inline.after.ar(100)


@pytest.mark.parametrize("executor", ["inline", pytest.param("ray", marks=pytest.mark.cluster)])
def test_images_labels_and_weights_on_s3_give_the_same_fit(bars, s3, executor, request):
    if executor == "ray":
        request.getfixturevalue("ray_cluster")
    storage, (photos, truth) = Storage(s3.options), bars
    for path in [*photos.iterdir(), truth]:
        storage.write(f"{s3.url}/{path.relative_to(truth.parent)}", path.read_bytes())
    urls = [f"{s3.url}/{name}" for name in ("photos", "truth.csv", "fit.json")]
    remote, local = (
        fit(*urls, preset="paper", executor=executor, storage_options=s3.options),
        fit(*bars, preset="paper", executor="inline"),
    )
    assert remote.to_dict() == local.to_dict()
    assert storage.read(urls[-1]) == local.fit.to_bytes()


def test_a_worse_fit_is_called_worse(bars):
    result = fit(*bars, preset="paper", executor="inline")
    good = result.before
    poor = RecallStats(good.objects, good.hits // 2, good.area / 2, good.best / 2)
    assert "The fit is worse" in str(replace(result, after=poor))
    assert "The fit is no better" in str(replace(result, after=good))
    assert "The fit is better" in str(replace(result, before=poor, after=good))


def test_wrong_usage_loses_nothing(bars):
    photos, truth = bars
    labels = truth.read_text()
    with pytest.raises(UsageError, match="input"):
        fit(photos, truth, truth, preset="paper")
    assert truth.read_text() == labels
    with pytest.raises(UsageError, match="at least two images"):
        fit(photos / "0.png", truth, preset="paper")
    with pytest.raises(UsageError, match="between 0 and 1"):
        fit(photos, truth, preset="paper", holdout=20)


def small_bars(folder, size, images=3, seed=0):
    """Grey strips with a row of small bars, which the whole view shows too small. Return the last one too."""
    random, rows = np.random.default_rng(seed), ["image_id,x1,y1,x2,y2"]
    (folder / "photos").mkdir(parents=True)
    for image in range(images):
        rgb = random.integers(88, 93, (size[1], size[0], 1), np.uint8).repeat(3, 2)
        for x in range(20, size[0] - 40, 44):
            y = random.integers(15, size[1] - 25)
            rgb[y : y + 12, x : x + 18] = 250
            rows.append(f"{image}.png,{x},{y},{x + 18},{y + 12}")
        cv2.imwrite(str(folder / f"photos/{image}.png"), rgb)
    (folder / "truth.csv").write_text("\n".join(rows))
    return folder / "photos", folder / "truth.csv", rgb


def test_an_image_that_crashes_its_worker_is_reported_and_tried_in_one_pass_only(tmp_path, monkeypatch):
    photos, truth, rgb = small_bars(tmp_path, (160, 80), images=4)
    cv2.imwrite(str(photos / "1.png"), rgb[:, :159])
    kit.crash_on_size(monkeypatch, (159, 80), log := tmp_path / "crashes")
    result = fit(photos, truth, preset="paper", scale=1, holdout=0.25, trust_labels=True, executor="local", workers=1)
    assert "1.png" not in result.held_out and result.coverage.failed == Counted.of(["1.png"])
    assert len(log.read_text().split()) == 3  # the worker, and two children


@pytest.mark.parametrize("options", [{}, {"zoom": False}, {"scale": 1.5}, {"tile": 600}])
def test_a_fit_that_is_no_better_is_replaced_by_weights_that_give_the_default_proposals(tmp_path, monkeypatch, options):
    photos, truth, rgb = small_bars(tmp_path, (900, 80), images=2)
    monkeypatch.setattr(CueFitter, "learn", lambda *_: Fit(weights=(1, 0, 0), scale=0.05))
    monkeypatch.setattr("oop_workflows.fitting.fit_result._NO_CHANGE", 1)
    result = fit(photos, truth, tmp_path / "fit.json", preset="paper", executor="inline", **options)
    assert "equal to the defaults" in str(result)
    written = propose(rgb, "paper", weights=tmp_path / "fit.json", tile=options.get("tile"))
    default = propose(rgb, "paper", **options)
    assert np.array_equal(written.boxes, default.boxes) and np.array_equal(written.scores, default.scores)


def test_a_scene_is_read_in_windows_from_the_named_band(tmp_path, monkeypatch):
    _, truth, _ = small_bars(tmp_path, (900, 80), images=2)
    truth.write_text(truth.read_text().replace(".png", ".tif"))
    (tmp_path / "scenes").mkdir()
    profile = {"dtype": "uint8", "tiled": True, "sparse_ok": True, "transform": rasterio.Affine(2, 0, 0, 0, -2, 0)}
    for image in range(2):
        with rasterio.open(tmp_path / f"scenes/{image}.tif", "w", "GTiff", 5200, 5200, 5, **profile) as scene:
            scene.write(cv2.imread(str(tmp_path / f"photos/{image}.png"))[..., 0], 5, window=((0, 80), (0, 900)))
    pictures, decode = [], Raster.decode
    monkeypatch.setattr(Raster, "decode", lambda raster: pictures.append(decode(raster)) or pictures[-1])
    result = fit(tmp_path / "scenes", truth, bands="5", tile=448, trust_labels=True, scale=1, executor="inline")
    assert result.teaching.after.ap > 0.9
    assert max(picture.rgb.size for picture in pictures) < 1000
