from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio

from oop_dist.executors.jobs import Execution, Workers
from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.settings import Settings
from oop_kernels.zoom.views import ArraySource
from oop_workflows.training.image_sets import ImageSet
from oop_workflows.training.labelling import PhotoLabeller, ask_teacher, cached
from oop_workflows.training.object_outlines import Kind, Outline, inside_box, trace, upright_boxes
from oop_workflows.training.photo_store import PhotoStore
from oop_workflows.training.set_loading import load_set
from oop_workflows.training.training_photos import LARGEST_SIDE, Cutter
from oop_workflows.truth import Objects
from oop_workflows.truth.outlines import Runs
from tests import kit


def scene(size, centres, side):
    """White squares on black, labelled by their upright boxes."""
    rgb, upright = np.zeros((size[1], size[0], 3), np.uint8), np.tile(centres, 2) + np.array([-1, -1, 1, 1]) * side // 2
    for left, top, right, bottom in upright:
        rgb[top:bottom, left:right] = 255
    upright, nothing = upright.astype(np.float32), np.full(len(upright), None)
    return ArraySource(rgb, size), Objects(
        geometry.from_upright(upright), upright, nothing.astype(bool), *[nothing] * 3
    )


class WhiteTeacher:
    """Outlines the white pixels in each box; a search finds every white patch that is in no box."""

    def __init__(self):
        self.calls = []

    def __call__(self, rgb, boxes, search):
        self.calls.append((max(rgb.shape), len(boxes), search))
        patches = cv2.connectedComponents((rgb[..., 0] > 128).view(np.uint8))[1]
        boxed = [patches[int(y1 + y2) // 2, int(x1 + x2) // 2] for x1, y1, x2, y2 in boxes]
        others = sorted(set(range(1, patches.max() + 1)) - set(boxed)) if search else []
        return [
            Outline(trace(patches == one), Kind.FOUND if one in others else Kind.LABELLED) for one in boxed + others
        ]


def test_a_large_image_becomes_small_photos_that_show_every_object_close_and_far():
    centres = [(x, y) for x in range(100, 1500, 200) for y in range(100, 900, 200)]
    photos = Cutter().photos(*scene((6000, 4000), centres, 24))
    assert max(max(photo.size) for photo in photos) <= LARGEST_SIDE
    assert sorted({round(photo.object_side) for photo in photos}) == [4, 8, 24]
    close = [photo for photo in photos if photo.object_side == 24]
    assert sum(len(photo.counted) for photo in close) >= len(centres) == len(photos[-1].counted)
    assert sum(not len(photo.counted) for photo in close) == len(close) / 2
    for photo in photos:
        rgb, (x, y, _) = photo.rgb(), photo.counted.T.astype(int)
        assert (rgb[y, x] > 200).all()
        assert rgb[..., 0].sum() / 255 == pytest.approx((photo.sides**2).sum(), rel=0.1)


def test_an_image_with_large_objects_is_decoded_and_stored_small():
    picture, objects = scene((4000, 3000), [(2000, 1500)], 1000)
    (photo,) = Cutter().photos(picture, objects)
    assert photo.size == Cutter().decoded_size(picture.size, objects) == (500, 375)
    assert not photo.object_side and photo.zoom * 500 == pytest.approx(448)


def test_scale_and_tile_give_objects_the_size_that_such_a_run_sees():
    photos = Cutter(scale=2, tile=224).photos(*scene((1792, 900), [(300, 300)], 20))
    assert sorted({round(side * photo.zoom) for photo in photos for side in photo.sides}) == [10, 40]


def test_a_mask_label_is_traced_where_it_lies():
    picture, objects = scene((400, 300), [(250, 100)], 100)
    starts = np.arange(200, 300) * 300 + 50
    objects.outlines[0] = Runs(starts, starts + 100, 300)
    assert Cutter().photos(picture, objects)[0].bounds.tolist() == [[200, 50, 300, 150]]


def test_the_teacher_outlines_a_large_image_in_tiles_and_searches_it_once():
    centres = [(x, y) for x in range(30, 1200, 36) for y in range(30, 400, 36)]
    picture, objects = scene((1200, 900), centres, 20)
    picture.rgb[600:700, 500:640] = 255
    teacher = WhiteTeacher()
    shaped, others = ask_teacher(
        teacher, picture.rgb, [inside_box(box + np.array([-2, -2, 2, 2])) for box in objects.upright], True
    )
    np.testing.assert_allclose(upright_boxes(shaped), objects.upright)
    np.testing.assert_allclose(upright_boxes(others), [[500, 600, 640, 700]], atol=2)
    assert (np.max(teacher.calls, 0) <= [640, 80, 1]).all() and np.sum(teacher.calls, 0)[2] == 1


@pytest.mark.parametrize(
    ("options", "kinds", "has_labels", "searched"),
    [
        ({}, [Kind.LABELLED, Kind.FOUND], True, True),
        ({"search": 0}, [Kind.LABELLED], True, False),
        ({"labels": "complete"}, [Kind.LABELLED], True, True),
        ({"labels": "extra"}, [Kind.FOUND, Kind.FOUND], False, True),
    ],
)
def test_a_set_says_what_its_labels_cover(tmp_path, options, kinds, has_labels, searched):
    picture, objects = scene((400, 300), [(100, 100)], 90)
    picture.rgb[200:260, 300:360] = 255
    (photo,), teacher = Cutter().photos(picture, objects), WhiteTeacher()
    label = PhotoLabeller(Settings(), cached(teacher, tmp_path))
    for _ in range(2):
        labelled = label(photo, ImageSet("set", [], **options))
        assert [outline.kind for outline in labelled.outlines] == kinds
        assert (labelled.has_labels, labelled.searched, labelled.turnable) == (has_labels, searched, True)
    assert len(teacher.calls) == 1


@pytest.mark.parametrize("exact_boxes", [False, True])
def test_without_a_teacher_upright_boxes_are_turned_only_if_they_are_exact(exact_boxes):
    (photo,) = Cutter(exact_boxes=exact_boxes).photos(*scene((400, 300), [(100, 100)], 90))
    assert PhotoLabeller(Settings(), None)(photo, ImageSet("set", [], search=0)).turnable == exact_boxes


def test_a_store_returns_its_photos_and_hashes_all_that_training_sees(tmp_path):
    (photo,) = Cutter().photos(*scene((400, 300), [(100, 100)], 90))
    (outline,) = photo.outlines
    outlines = [replace(outline, kind=Kind.FOUND), replace(outline, masked=True), outline.moved(1, 1)]
    changes = [{"searched": False}, {"has_labels": False}, {"zoom": 2}, *({"outlines": [one]} for one in outlines)]
    photos = [photo, *(replace(photo, **change) for change in changes)]
    with open(tmp_path / "photos", "w+b") as file:
        stores = [PhotoStore(file) for _ in photos]
        for store, one in zip(stores, photos, strict=True):
            store.append(one)
        assert [store[0].zoom for store in stores] == [one.zoom for one in photos]
        again = PhotoStore(file)
        again.append(stores[0][0])
    assert len({store.digest.digest() for store in stores}) == len(photos)
    assert again.digest.digest() == stores[0].digest.digest()


def test_a_scene_too_large_to_decode_is_cut_through_windows(tmp_path):
    side, corners = 24_000, [(5000, 7000), (20_000, 300)]
    profile = {"width": side, "height": side, "count": 1, "dtype": "uint8", "tiled": True, "sparse_ok": True}
    with rasterio.open(tmp_path / "scene.tif", "w", transform=rasterio.Affine.scale(2, -2), **profile) as file:
        for x, y in corners:
            file.write(np.full((1, 24, 24), 255, np.uint8), window=((y, y + 24), (x, x + 24)))
    rings = geometry.corners([(x + 12, y + 12, 24, 24, 0) for x, y in corners])
    (tmp_path / "scene.txt").write_text("\n".join(" ".join(map(str, ring.ravel())) + " roof 0" for ring in rings))
    loaded = load_set(ImageSet("scene", [tmp_path / "scene.tif"], tmp_path / "scene.txt", holdout=0), Storage(), None)
    with Workers(Execution("inline")) as workers:
        (photos,) = loaded.photos(workers, scale=None, tile=None)
    close = [photo for photo in photos if photo.object_side == 24 and photo.outlines]
    assert len(close) >= 2 and len(photos) < 40
    for photo in close:
        x, y, _ = photo.counted[0].astype(int)
        assert photo.rgb()[y, x].min() > 200


def test_an_image_that_crashes_its_worker_is_left_out_of_a_set(tmp_path, monkeypatch):
    for name, width in {"a.png": 96, "bad.png": 95, "c.png": 96}.items():
        kit.photo(width).save(tmp_path / name)
    kit.crash_on_size(monkeypatch, (95, 64), tmp_path / "crashes")
    loaded = load_set(ImageSet("photos", [tmp_path]), Storage(), None)
    with Workers(Execution("local", 1)) as workers:
        assert (len(list(loaded.photos(workers, scale=None, tile=None))), loaded.failed) == (2, ["bad.png"])
