import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import oop_workflows
from oop_dist.executors.jobs import Execution, Workers
from oop_dist.sources import list_images
from oop_dist.storage import Storage
from oop_kernels.errors import OopError
from oop_kernels.settings import Settings
from oop_workflows.labelled.examples import pair_examples
from oop_workflows.labelled.label_match import require_matching_labels

WIDTH, HEIGHT = 640, 480


def data_set(folder, paint, sides=(60, 30), move=lambda x, y: (x, y), noise=4):
    """Four noisy images, each with three objects in its upper left, and YOLO labels at `move` of their places."""
    random, (w, h) = np.random.default_rng(0), sides
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for number in range(4):
        grey, lines = random.normal(120, noise, (HEIGHT, WIDTH)), []
        for x, y in zip(random.integers(20, 220, 3), (20, 90, 160), strict=True):
            grey[y : y + h, x : x + w] += paint(*np.mgrid[:h, :w])
            cx, cy = move((x + w / 2) / WIDTH, (y + h / 2) / HEIGHT)
            lines.append(f"0 {cx} {cy} {w / WIDTH} {h / HEIGHT}\n")
        Image.fromarray(grey.clip(0, 255).astype(np.uint8)).save(folder / f"images/{number}.png")
        (folder / f"labels/{number}.txt").write_text("".join(lines))
    return folder / "images", folder / "labels"


def bright(rows, columns):
    return 100


def upside_down(x, y):
    return 1 - x, 1 - y


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    return data_set(tmp_path_factory.mktemp("turned"), bright, move=upside_down)


def test_eval_warns_on_screen_in_json_and_in_the_report(turned, bars, oop, tmp_path):
    images, labels = turned
    bars.search(images, tmp_path / "out")
    status, text = oop("eval", tmp_path / "out", "--gt", labels, "--report", tmp_path / "report.html")
    [note] = json.loads(oop("eval", tmp_path / "out", "--gt", labels, "--json")[1])["notes"]
    assert status == 0
    for shown in (text, note, (tmp_path / "report.html").read_text("utf-8")):
        assert all(words in shown for words in ("may not fit", "resized", "--ignore-exif", "oop show"))
    assert "may not fit" not in oop("eval", bars.output, "--gt", bars.coco)[1]


def test_fit_stops_unless_told_to_trust_the_labels(turned, tmp_path):
    options = {"preset": "paper", "executor": "inline"}
    with pytest.raises(OopError, match=r"do not seem to fit.*oop show.*--trust-labels"):
        oop_workflows.fit(*turned, tmp_path / "fit.json", **options)
    assert not (tmp_path / "fit.json").exists()
    trusted = oop_workflows.fit(*turned, trust_labels=True, **options)
    assert "equal to the defaults" in str(trusted) and trusted.fit == trusted.defaults


HARD = {
    "tiny": {"paint": bright, "sides": (4, 3)},
    "faint": {"paint": lambda rows, columns: 5, "noise": 25},
    "fine stripes": {"paint": lambda rows, columns: 14 * np.sin(columns * 1.6), "noise": 25},
}


@pytest.mark.parametrize("name", HARD)
def test_right_labels_pass_though_recall_is_near_zero(tmp_path, bars, name):
    images, labels = data_set(tmp_path, **HARD[name])
    bars.search(images, tmp_path / "out", top_k=100)
    assert oop_workflows.evaluate(tmp_path / "out", labels).ar[100] < 0.1
    examples, _ = pair_examples(list_images([images], Storage()), oop_workflows.read_truth(labels))
    with Workers(Execution("inline")) as workers:
        require_matching_labels(examples, Settings(preset="paper"), Storage(), workers=workers, ignore_exif=False)


def test_tables_print_in_an_ascii_locale(bars):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    script = "import sys, oop_workflows; print(oop_workflows.evaluate(*sys.argv[1:], boxes='oriented'))"
    command = [sys.executable, "-c", script, bars.output, bars.coco]
    assert b"15-30 deg " in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
