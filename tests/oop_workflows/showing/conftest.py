import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from oop_kernels import Proposals, geometry
from tests import kit

CLASSES = ["car", "it's $(touch x) </script><b>", "-van"]
NAMES = ["a.png", "b $(touch x);'.png", "c\x1b\n<b>é.png", *(f"lot{number}.png" for number in range(9))]


class CarPark(kit.StandIn):
    """Forty objects with two boxes each. The second box is a little worse, and of the next class."""

    def __call__(self, rgb, size):
        places = np.arange(40).repeat(2)
        is_second = np.tile([0, 1], 40)
        boxes = np.column_stack(
            [25 + 50 * (places % 8) + is_second, 30 + 60 * (places // 8), np.full((80, 3), [40, 20, 0.5])]
        )
        scores = 1 - places / 40 - is_second / 100
        return Proposals(boxes, geometry.hull(boxes), scores, np.array(CLASSES)[(places + is_second) % 3])


@pytest.fixture(scope="session")
def park(tmp_path_factory):
    """A fitted run, whose threshold keeps 24 of each image's 40 objects."""
    folder = tmp_path_factory.mktemp("park")
    (folder / "photos").mkdir()
    for shade, name in enumerate(NAMES):
        Image.new("L", (400, 300), shade).save(folder / "photos" / name)
    detector = {"classes": CLASSES, "threshold": 0.41, "upright": False}
    kit.run(folder / "photos", folder / "my run", proposer=CarPark, detector=detector)
    return SimpleNamespace(photos=folder / "photos", run=folder / "my run", classes=CLASSES, names=NAMES, boxes=CarPark)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open a file in a new window. The test fails if the page reports anything."""
    pages, errors = [], []

    def open_page(path, width=1200, height=800, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": height}, **options))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors
