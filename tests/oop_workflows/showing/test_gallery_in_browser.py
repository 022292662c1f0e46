import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oop_kernels import geometry
from oop_workflows import evaluate, show
from oop_workflows.showing import gallery
from oop_workflows.truth import read_truth
from tests import kit

pytestmark = pytest.mark.browser
PHONE = {"width": 375, "height": 667, "is_mobile": True, "has_touch": True}
_DRAWN = """(root) => [...document.querySelectorAll(`${root} path.box`)].flatMap((path) => path.getAttribute("d")
    .split("M").slice(1).map((outline) => [path.closest("figure")?.querySelector("button").ariaLabel.slice(8),
    getComputedStyle(path).stroke, ...outline.slice(0, -1).split(" ").map(Number)]))"""


@pytest.fixture
def opened(park, tmp_path, visit):
    def open_gallery(window=None, run=park.run, **options):
        show(run, tmp_path / "g.html", **{"maps": False} | options)
        return visit(tmp_path / "g.html", **window or {})

    return open_gallery


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def drawn(page, root="figure:not([hidden])"):
    """The image, colour and corners of each box on screen."""
    return page.evaluate(_DRAWN, root)


def view(page):
    return np.array(page.get_attribute("#stage > svg", "viewBox").split(), float)


def run_command(page, oop, folder, monkeypatch):
    """Have a shell split the offered command into words, and run those."""
    script = f'oop() {{ printf "%s\\0" "$@"; }}; {page.input_value("#command")}'
    words = subprocess.check_output(["bash", "-c", script], cwd=folder).decode().split("\0")[:-1]
    monkeypatch.chdir(folder)
    status, said = oop(*words)
    assert status == 0 and not (folder / "x").exists(), said
    return folder / words[words.index("-o") + 1]


def assert_exports_what_is_shown(page, oop, folder, monkeypatch):
    page.click("text=Export these boxes")
    page.select_option("#format", "csv")
    truth = read_truth(run_command(page, oop, folder, monkeypatch))
    corners = geometry.corners(truth.objects.boxes)
    exported = sorted(zip(np.repeat(truth.names, truth.counts), *corners.max(axis=1).round().T.tolist(), strict=True))
    shown = sorted((name, round(max(values[::2])), round(max(values[1::2]))) for name, _, *values in drawn(page))
    assert shown and shown == exported


def test_it_opens_with_every_likely_box_coloured_by_class(opened, park):
    page = opened()
    assert page.text_content("#count") == "288 of 480 boxes in 12 images" and page.input_value("#score") == "0.41"
    assert sorted(pd.Series([colour for _, colour, *_ in drawn(page)]).value_counts()) == [96, 96, 96]
    assert not page.locator("b").count()
    for name in "a.png", "lot3.png":
        assert page.get_by_role("button", name=f"Enlarge {name}").count() == 1
    page.get_by_label(park.classes[1]).uncheck()
    assert len(drawn(page)) == 192 and len({colour for _, colour, *_ in drawn(page)}) == 2
    page.fill("#score", "0")
    assert len(drawn(page)) == 12 * 27


def test_it_says_when_boxes_are_left_out(opened, monkeypatch):
    assert "leaves out" not in opened(min_score=0.5).text_content("main")
    assert opened(top_k=10).text_content("#count") == "120 of 960 boxes in 12 images; Top leaves out more in 12"
    monkeypatch.setattr(gallery, "_BOXES_A_PAGE", 60)
    assert "5 of 40 boxes; Top leaves out more" in opened().text_content("figure")


@pytest.mark.parametrize(
    ("options", "typed", "unticked"),
    [
        ({}, {"#score": "0.7"}, []),
        ({"limit": 3}, {"#top": "7"}, [0]),
        ({"top_k": 5, "nms": 0.5, "min_size": 3}, {"#find": "B", "#top": "99"}, [2]),
        ({"min_score": 0.6, "classes": ["-van", "car"]}, {"#score": "0.1"}, []),
    ],
)
def test_the_command_exports_the_boxes_shown(opened, oop, tmp_path, monkeypatch, options, typed, unticked):
    page = opened(**options)
    for control, value in typed.items():
        page.fill(control, value)
    for place in unticked:
        page.locator("#classes input").nth(place).uncheck()
    assert_exports_what_is_shown(page, oop, tmp_path, monkeypatch)


def test_the_command_follows_an_upright_fit_and_a_full_page(opened, park, oop, tmp_path, monkeypatch):
    detector = {"classes": park.classes, "threshold": 0.2, "upright": True}
    kit.run(park.photos / "a.png", tmp_path / "run", proposer=park.boxes, detector=detector)
    monkeypatch.setattr(gallery, "_BOXES_A_PAGE", 6)
    page = opened(run=tmp_path / "run")
    page.get_by_label("car").uncheck()
    assert all(len(set(corners[::2])) == 2 for _, _, *corners in drawn(page))
    assert_exports_what_is_shown(page, oop, tmp_path, monkeypatch)


@pytest.mark.parametrize("format", ["cvat", "label-studio", "coco-dataset", "ultralytics"])
def test_each_format_can_be_copied_and_run(opened, bars, oop, tmp_path, monkeypatch, format):
    page = opened(run=bars.output, top_k=2, limit=2)
    page.click("text=Export these boxes")
    page.select_option("#format", format)
    page.check("#whole")
    page.click("#copy")
    command = page.input_value("#command")
    assert len(read_truth(run_command(page, oop, tmp_path, monkeypatch)).objects) == 2 * len(bars.boxes)
    page.press("#find", "Control+v")
    assert page.input_value("#find") == command


def test_a_run_whose_scores_are_not_chances_opens_with_its_best_boxes(opened, bars):
    page = opened(run=bars.output, images="a.png")
    assert len(drawn(page)) == 10
    page.locator("#top").clear()
    assert len(drawn(page)) == 12


def test_the_command_leaves_out_what_is_unfinished_or_could_not_be_drawn(opened, park, oop, tmp_path, monkeypatch):
    photos = shutil.copytree(park.photos, tmp_path / "photos")
    kit.run(photos, tmp_path / "run", proposer=park.boxes, detector=kit.DETECTOR | {"classes": park.classes})
    shutil.rmtree(min((tmp_path / "run/_images").iterdir()))
    (photos / "lot8.png").unlink()
    assert_exports_what_is_shown(opened(run=tmp_path / "run"), oop, tmp_path, monkeypatch)


def test_images_without_a_run_have_labels_but_no_command(opened, bars):
    page = opened(run=bars.photos, preset="paper", limit=2, gt=bars.coco)
    page.click("text=Export these boxes")
    assert page.is_visible("text=were not stored") and not page.is_visible("#command")
    page.click("figure button")
    assert page.locator("#stage path.label").count() == 1
    page.uncheck("#labels")
    assert page.locator("#stage path.label").count() == 0


def test_counts_and_tags_follow_the_name_filter(opened):
    page = opened()
    page.fill("#find", "nothing")
    page.fill("#score", "0.99")
    assert page.is_disabled("#copy")
    page.fill("#find", "LOT")
    assert page.text_content("#count") == "9 of 360 boxes in 9 images"
    assert page.locator("figure:not([hidden]) text").all_text_contents() == ["car 1.00"] * 9


def test_the_keyboard_and_the_mouse_move_the_picture_and_not_the_page(opened):
    page = opened()
    page.click("figure button")
    for key in "++":
        page.keyboard.press(key)
    start = view(page)
    for key in "ArrowRight", "ArrowDown", "End", "Space":
        page.keyboard.press(key)
    assert view(page)[:2] == pytest.approx(start[:2] + start[2:] / 4)
    page.mouse.move(600, 300)
    page.mouse.down()
    page.mouse.move(900, 300)
    page.mouse.up()
    assert view(page)[0] == pytest.approx(start[0]) and page.evaluate("scrollY") == 0
    page.mouse.wheel(0, 2000)
    expect(page.locator("#stage text").first).to_have_text("car 1.00")
    page.keyboard.press("ArrowRight")
    assert page.text_content("#caption").startswith("2/12")


def test_a_phone_steps_through_images_and_changes_the_threshold_in_the_viewer(opened):
    page = opened(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.tap("figure button")
    for button in "Next image", "Next image", "Previous image":
        page.tap(f"text={button}")
    assert page.text_content("#caption").startswith("2/12") and len(drawn(page, "#stage")) == 24
    page.locator("#score").clear()
    page.locator("#score").press_sequentially("0.89")
    assert len(drawn(page, "#stage")) == 5
    page.locator("#slider").press("ArrowRight")
    assert page.input_value("#score") == "0.924"
    assert len(drawn(page, "#stage")) == 4 and page.locator("#stage").bounding_box()["height"] > 350


@pytest.mark.parametrize("close", [lambda page: page.go_back(), lambda page: page.keyboard.press("Escape")])
def test_closing_the_viewer_keeps_the_settings_and_the_place(opened, close):
    page = opened({"height": 600})
    page.click("figure button")
    page.fill("#score", "0.89")
    page.focus("#stage")
    for key in *["PageDown"] * 11, "n", "n":
        page.keyboard.press(key)
    close(page)
    last = page.get_by_role("button", name="Enlarge lot8.png")
    expect(last).to_be_focused()
    expect(last).to_be_in_viewport(ratio=0.9)
    assert not page.is_visible("dialog") and len(drawn(page)) == 60
    page.keyboard.press("Enter")
    page.keyboard.press("n")
    assert "box 3" in page.text_content("#caption")


def test_paging_reloading_and_back_keep_the_settings(opened, monkeypatch):
    monkeypatch.setattr(gallery, "IMAGES_A_PAGE", 6)
    page = opened()
    page.fill("#score", "0.7")
    page.fill("#find", "lot")
    page.get_by_label("car").uncheck()
    page.click("nav >> text=Next")
    expect(page.locator("#count")).to_have_text("48 of 240 boxes in 6 images")
    page.fill("#top", "2")
    page.click("figure button")
    page.reload()
    assert page.is_visible("dialog") and len(drawn(page, "#stage")) == 2
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    page.go_back()
    expect(page.locator("#count")).to_contain_text("6 of 120 boxes in 3 images")
    assert (page.input_value("#top"), page.input_value("#score"), len(drawn(page))) == ("2", "0.7", 6)
    assert not page.get_by_label("car").is_checked()


def test_one_image_comes_before_its_maps(opened, bars):
    page = opened(run=bars.output, images="a.png", maps=True)
    expect(page.locator("figure button")).to_be_in_viewport(ratio=1)
    assert page.locator(".steps").bounding_box()["y"] > 600


def test_a_large_image_is_sharp_far_from_any_box(opened, tmp_path):
    stripes = np.zeros((3000, 3000), np.uint8)
    stripes[::2] = 200
    Image.fromarray(stripes).save(tmp_path / "stripes.png")
    kit.run(tmp_path / "stripes.png", tmp_path / "run", proposer=kit.ByShade)
    page = opened(run=tmp_path / "run")
    page.click("figure button")
    for key in "+", "+", "+", "+", "ArrowRight", "ArrowDown":
        page.keyboard.press(key)
    page.evaluate("Promise.all([...document.querySelectorAll('#stage image')].map((image) => image.decode()))")
    screen = np.asarray(Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("L"), int)
    assert np.median(np.ptp(screen[50:62], axis=0)) > 100 and "reduced" not in page.text_content("#caption")


def test_the_report_fits_a_phone(bars, tmp_path, visit):
    evaluate(bars.output, bars.coco, report=tmp_path / "report.html")
    page = visit(tmp_path / "report.html", **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert page.get_by_role("heading", name="Corrections").is_visible()
