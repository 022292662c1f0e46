import base64
import io
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from oop_kernels import geometry
from oop_kernels.settings import PRESETS
from oop_workflows import read_proposals, show
from oop_workflows.showing import gallery
from oop_workflows.showing.drawing import LABEL_COLOUR, RANK_COLOURS
from tests import kit


def tags(path):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(path.read_text("utf-8"))
    return found


def colours_along(picture, box):
    outline = geometry.corners(box)[0]
    x, y = np.concatenate([np.linspace(outline[side - 1], outline[side], 20) for side in range(4)]).astype(int).T
    inside = (x >= 0) & (x < picture.shape[1]) & (y >= 0) & (y < picture.shape[0])
    return np.median(picture[y[inside], x[inside]], axis=0)


def test_pngs_have_the_boxes_where_they_are(bars, tmp_path, oop):
    status, said = oop("show", bars.output, "-o", tmp_path / "boxes", "--top-k", 1, "--size", 240)
    assert status == 0 and "broken.png (not an image" in said
    show(bars.output, tmp_path / "labels", gt=bars.coco, min_score=1e9, size=240)
    for image_id, box in bars.boxes.items():
        boxes, labels = (np.asarray(Image.open(tmp_path / kind / f"{image_id}.png")) for kind in ("boxes", "labels"))
        assert colours_along(boxes, read_proposals(bars.output)[image_id].boxes[0]) == pytest.approx(
            RANK_COLOURS[0], abs=9
        )
        assert colours_along(labels, box) == pytest.approx(LABEL_COLOUR, abs=9)


def test_the_gallery_is_self_contained_and_names_stay_text(bars, tmp_path):
    show(bars.output, tmp_path / "g.html", gt=bars.coco, top_k=3)
    found = tags(tmp_path / "g.html")
    assert not {"b", "i"} & {tag for tag, _ in found}
    assert "café&lt;b&gt;.png" in (tmp_path / "g.html").read_text("utf-8")
    links = [value for _, attributes in found for name, value in attributes.items() if name in ("href", "src")]
    assert len(links) == 5 and all(link.startswith("data:image/jpeg") for link in links)
    images = re.findall(r'application/json">(.*)</script>', (tmp_path / "g.html").read_text("utf-8"))
    best = [image["boxes"][0][0] for image in map(json.loads, images) if image.get("boxes")]
    expected = [proposals.corners()[0].ravel() for proposals in read_proposals(bars.output).values() if len(proposals)]
    assert np.array(best) == pytest.approx(np.array(expected), abs=0.06)


@pytest.mark.parametrize(
    ("options", "drawn"), [({}, 24), ({"min_score": 0.46, "nms": 0.3}, 22), ({"classes": "car"}, 8)]
)
def test_pictures_of_a_fitted_run_have_every_chosen_box_in_its_classs_colour(park, tmp_path, options, drawn):
    show(park.run, tmp_path / "a.png", images="a.png", maps=False, **options)
    picture = np.asarray(Image.open(tmp_path / "a.png"))
    colours = np.array([colours_along(picture, box) for box in park.boxes(None)(None, None).boxes[::2]])
    assert colours.any(axis=1).sum() == drawn
    yellow = (colours[:, 2] < 60) & (colours[:, 1] > 100)
    assert np.flatnonzero(yellow).tolist() == list(range(0, 24 if "classes" in options else drawn, 3))


def test_the_gallery_spreads_its_pixels_over_the_whole_of_a_large_image(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_PIXELS_A_PAGE", 1500 * 1000)
    pixels = np.kron(np.random.default_rng(0).integers(0, 200, (20, 30), np.uint8), np.ones((100, 100), np.uint8))
    Image.fromarray(pixels).save(tmp_path / "large.png")
    kit.run(tmp_path / "large.png", tmp_path / "run")
    show(tmp_path / "run", tmp_path / "g.html", maps=False)
    joined = Image.new("L", (1500, 1000))
    for _, tile in (found for found in tags(tmp_path / "g.html") if "x" in found[1]):
        jpeg = io.BytesIO(base64.b64decode(tile["href"].split(",")[1]))
        joined.paste(Image.open(jpeg), (int(tile["x"]) // 2, int(tile["y"]) // 2))
    assert np.abs(np.asarray(joined, int) - pixels[::2, ::2]).mean() < 2
    assert "reduced to 50%" in (tmp_path / "g.html").read_text("utf-8")


def test_a_long_gallery_has_linked_pages(bars, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "IMAGES_A_PAGE", 2)
    assert len(show(bars.output, tmp_path / "g.html", limit=5).files) == 3
    pages = [tags(tmp_path / name) for name in ("g.html", "g-2.html", "g-3.html")]
    assert [sum(tag == "figure" for tag, _ in page) for page in pages] == [2, 2, 1]
    assert [one["href"] for tag, one in pages[1] if tag == "a"] == ["./g.html", "./g-3.html"]
    show(bars.output, tmp_path / "g.html", limit=3)
    assert sorted(page.name for page in tmp_path.glob("*.html")) == ["g-2.html", "g.html"]


def test_one_image_gets_the_same_figure_from_its_run_as_from_its_file(bars, tmp_path):
    show(bars.output, tmp_path / "run.png", images="a.png", top_k=1, size=320)
    show(bars.photos / "a.png", tmp_path / "file.png", preset="paper", top_k=1, size=320)
    show(bars.output, tmp_path / "plain.png", images="a.png", maps=False)
    from_run, from_file, plain = (
        np.asarray(Image.open(tmp_path / f"{name}.png"), int) for name in ("run", "file", "plain")
    )
    assert from_run.shape[1] > 640 > plain.shape[1]
    assert np.abs(from_run - from_file).mean() < 0.5


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("height", "width", "spread"), [(1, 1, 1), (3, 4000, 256), (900, 40, 256), (90, 90, 1)])
def test_figures_of_odd_images(tmp_path, preset, height, width, spread):
    Image.fromarray(np.random.default_rng(0).integers(0, spread, (height, width, 3), np.uint8)).save(
        tmp_path / "in.png"
    )
    assert show(tmp_path / "in.png", tmp_path / "out.png", preset=preset).png.startswith(b"\x89PNG")


def test_maps_need_the_runs_own_weights(bars, tmp_path, oop):
    (tmp_path / "w.json").write_text('{"weights": [1, 0, 0]}')
    bars.search(bars.photos / "a.png", tmp_path / "out", weights=tmp_path / "w.json")
    assert "own --weights" in oop("show", tmp_path / "out", "-o", tmp_path / "without.png")[1]
    oop("show", tmp_path / "out", "-o", tmp_path / "with.png", "--weights", tmp_path / "w.json")
    assert Image.open(tmp_path / "with.png").width > 2 * Image.open(tmp_path / "without.png").width


def test_a_deleted_or_changed_photo_costs_only_its_own_picture(bars, tmp_path):
    photos = shutil.copytree(bars.photos, tmp_path / "photos")
    bars.search(photos, tmp_path / "out", shard_size=9)
    (photos / "a.png").unlink()
    shutil.copy(photos / "blank.png", photos / "b.v2.png")
    assert show(tmp_path / "out", tmp_path / "pictures").images == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "can hold one image"), (["--image", "a"], "no image 'a'"), (["--image", "broken.png"], "not an image")],
)
def test_what_cannot_be_drawn_is_one_sentence(bars, tmp_path, oop, options, cause):
    status, said = oop("show", bars.output, "-o", tmp_path / "x.png", *options)
    assert status and re.fullmatch(f"Error: .*{cause}.*\n", said)


def test_a_photo_is_never_drawn_over(bars, oop):
    assert oop("show", bars.photos / "a.png", "-o", bars.photos / "a.png", "--preset", "paper")[0] == 2
    for source in bars.photos, bars.output:
        status, said = oop("show", source, "--image", "b.v2.png", "-o", bars.photos / "a.png")
        assert status == 2 and "is an input" in said


@pytest.mark.parametrize("name", ["x.pdf", "x.webp"])
def test_another_kind_of_picture_does_not_become_a_folder(bars, tmp_path, oop, name):
    assert oop("show", bars.output, "-o", tmp_path / name)[0] == 2 and not (tmp_path / name).exists()
