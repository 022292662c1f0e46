"""The speed of every ground-truth reader and of `oop eval`, each beside its floor, at two sizes.

    python -m benchmarks.evaluation

Labels and proposals are synthetic: VOC-size images with 3 objects and 1000 proposals each. Times are CPU time on one
core.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

from oop_dist.executors.jobs import Execution
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.sources.file_kinds import Selection
from oop_dist.storage import Storage
from oop_kernels import Proposals, Settings, geometry
from oop_workflows.evaluation.evaluate import evaluate
from oop_workflows.truth import Geometry, read_truth
from oop_workflows.truth.outlines import Polygons
from oop_workflows.truth.table import COLUMNS

SIZE, OBJECTS, PROPOSALS = (500, 375), 3, 1000
CLASSES = 200
RANDOM = np.random.default_rng(0)
# A child's peak starts from that of the process that started it, so a small one starts the command.
_REPORT_CHILD = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))"""


def random_boxes(random: np.random.Generator, count: int) -> np.ndarray:
    centres, sides = random.uniform(0.2, 0.8, (count, 2)) * SIZE, random.uniform(20, 250, (count, 2))
    return geometry.le90(np.column_stack([centres, sides, random.uniform(-1.5, 1.5, count)]))


class RandomMethod(Method):
    """A method that is its own proposer, of random boxes."""

    def build(self) -> "RandomMethod":
        return self

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        return 1, 1

    first_size = working_size

    def cost(self, size: tuple[int, int]) -> SimpleNamespace:
        return SimpleNamespace(work=1, memory=0)

    def search_image(self, source: object) -> tuple[Proposals, int]:
        boxes = random_boxes(RANDOM, PROPOSALS)
        return Proposals(boxes, geometry.hull(boxes), np.linspace(1, 0, PROPOSALS)), 1


def tags(**values: object) -> str:
    return "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in values.items())


def words(values: np.ndarray) -> str:
    return " ".join(f"{value:.5f}" for value in values.ravel())


def xml_object(dialect: str, box: np.ndarray) -> str:
    def named(names: list[str], values: np.ndarray) -> str:
        return tags(**dict(zip(names, values.ravel().tolist(), strict=True)))

    if dialect == "HRSC":
        return tags(HRSC_Object=named([f"mbox_{name}" for name in ("cx", "cy", "w", "h", "ang")], box))
    corners = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
    shape = {
        "VOC": lambda: tags(bndbox=named(["xmin", "ymin", "xmax", "ymax"], geometry.hull(box).round())),
        "roLabelImg": lambda: tags(robndbox=named(list(COLUMNS[Geometry.ORIENTED]), box)),
        "DIOR-R": lambda: tags(robndbox=named(corners, geometry.corners(box))),
    }[dialect]()
    return tags(object=tags(name="thing", pose="Unspecified", truncated=0, difficult=0) + shape)


def label_file(kind: str, boxes: np.ndarray) -> tuple[str, bytes]:
    """The extension and content of one image's labels."""
    corners = geometry.corners(boxes)
    if kind == "VOC masks":
        values, buffer = np.zeros(SIZE[::-1], np.uint8), io.BytesIO()
        for number, points in enumerate(corners, start=1):
            values[Polygons((points,)).mask(*SIZE)] = number
        Image.fromarray(values).convert("P").save(buffer, "png")
        return "png", buffer.getvalue()
    lines = {
        "DOTA": [f"{words(points)} thing 0" for points in corners],
        "YOLO": [f"0 {words(box[:4] / (SIZE * 2))}" for box in boxes],
        "YOLO-OBB": [f"0 {words(points / SIZE)}" for points in corners],
    }
    if kind in lines:
        return "txt", "\n".join(lines[kind]).encode()
    listed = "".join(xml_object(kind, box) for box in boxes)
    size = tags(size=tags(width=SIZE[0], height=SIZE[1], depth=3))
    return "xml", (tags(HRSC_Image=listed) if kind == "HRSC" else tags(annotation=size + listed)).encode()


def write_labels(folder: Path, images: int) -> dict[str, tuple[Path, Callable[[bytes], object]]]:
    """Each format's folder, and the bare parser that is its floor. Files repeat a hundred distinct images."""
    distinct = random_boxes(np.random.default_rng(1), 100 * OBJECTS).reshape(100, OBJECTS, 5)
    floors: dict[str, Callable[[bytes], object]] = {
        "xml": ElementTree.fromstring,
        "png": lambda data: np.asarray(Image.open(io.BytesIO(data))),
        "txt": lambda data: [float(word) for word in data.split() if word != b"thing"],
    }
    found = {}
    for kind in ("VOC", "roLabelImg", "DIOR-R", "HRSC", "VOC masks", "DOTA", "YOLO", "YOLO-OBB"):
        (folder / kind).mkdir(parents=True)
        files = [label_file(kind, boxes) for boxes in distinct]
        for image in range(images):
            extension, content = files[image % len(files)]
            (folder / kind / f"{image:06}.{extension}").write_bytes(content)
        found[kind] = folder / kind, floors[extension]

    table = read_truth(folder / "roLabelImg").to_table()
    ring = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    annotations = [
        {"image_id": row // OBJECTS, "bbox": [cx - w / 2, cy - h / 2, w, h], "segmentation": [polygon.ravel().tolist()]}
        for row, (cx, cy, w, h, _) in enumerate(np.resize(distinct, (images * OBJECTS, 5)).round().tolist())
        for polygon in [np.column_stack([cx + w / 2 * np.cos(ring), cy + h / 2 * np.sin(ring)]).round(2)]
    ]
    named = [{"id": image, "file_name": f"{image:06}.jpg"} for image in range(images)]
    (folder / "coco.json").write_text(json.dumps({"images": named, "annotations": annotations}))
    pyarrow.csv.write_csv(table, folder / "table.csv")
    pq.write_table(table, folder / "table.parquet")
    return found | {
        "COCO polygons": (folder / "coco.json", json.loads),
        "CSV": (folder / "table.csv", lambda data: pd.read_csv(io.BytesIO(data))),
        "Parquet": (folder / "table.parquet", lambda data: pq.read_table(io.BytesIO(data))),
    }


def write_images(folder: Path, photo: Image.Image, images: int) -> Path:
    folder.mkdir()
    photo.resize(SIZE).save(folder / "000000.jpg")
    for image in range(1, images):
        os.link(folder / "000000.jpg", folder / f"{image:06}.jpg")
    return folder


def write_run(folder: Path, images: int) -> Path:
    request = driver.Request(
        inputs=(write_images(folder / "blank", Image.new("L", SIZE), images),),
        output=str(folder / "run"),
        method=RandomMethod(Settings("paper")),
        storage=Storage(),
        selection=Selection(),
    )
    driver.run(request, Execution("inline"))
    return folder / "run"


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def command_line(*arguments: object) -> tuple[float, float]:
    """CPU seconds, start-up included, and peak megabytes."""
    command = [sys.executable, "-c", _REPORT_CHILD, sys.executable, "-m", "oop_workflows.cli", *map(str, arguments)]
    seconds, megabytes = subprocess.check_output([*command, "--executor=inline", "--quiet"]).split()
    return float(seconds), float(megabytes)


def parse_files(path: Path, parse: Callable[[bytes], object]) -> None:
    for file in path.iterdir() if path.is_dir() else [path]:
        parse(file.read_bytes())


def time_readers(folders: dict[int, Path], labels: dict[int, dict]) -> None:
    print("| Labels | " + " | ".join(f"Images/s at {images:,} | Parsing alone" for images in folders) + " |")
    print("|---|" + "--:|" * 2 * len(folders))
    for kind in labels[min(folders)]:
        works = [
            (images, work)
            for images in folders
            for path, parse in [labels[images][kind]]
            for work in (partial(read_truth, path), partial(parse_files, path, parse))
        ]
        print(f"| {kind} | {' | '.join(f'{images / cpu_seconds(work):,.0f}' for images, work in works)} |", flush=True)


def time_eval(folders: dict[int, Path]) -> None:
    print("\n| `eval` of | Images | Python, images/s | Reading the columns alone | Command, s | Command, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for images, folder in folders.items():
        run, other = write_run(folder, images), folder / "other.parquet"
        shards = sorted(run.glob("shard=*/*.parquet"))
        with pq.ParquetWriter(other, pq.read_schema(shards[0])) as writer:
            for shard in shards:
                writer.write_table(pq.ParquetFile(shard).read())
        named, named_labels = folder / "named.parquet", folder / "named-labels.parquet"
        write_with_classes(other, named)
        write_with_classes(folder / "table.parquet", named_labels)
        cases = [
            ("a run, upright", run, shards, folder / "VOC", Geometry.UPRIGHT),
            ("a run, oriented", run, shards, folder / "roLabelImg", Geometry.ORIENTED),
            ("another method's table, upright", other, [other], folder / "VOC", Geometry.UPRIGHT),
            (f"a table with {CLASSES} classes, oriented", named, [named], named_labels, Geometry.ORIENTED),
        ]
        for name, output, files, labels, form in cases:
            command, megabytes = command_line("eval", output, "--gt", labels)
            work = partial(evaluate, output, labels, executor="inline")
            if images == min(folders):
                work()  # Loads the compiled kernels.
            rate, floor = images / cpu_seconds(work), images / cpu_seconds(partial(read_columns, files, form))
            print(f"| {name} | {images:,} | {rate:,.0f} | {floor:,.0f} | {command:.1f} | {megabytes:.0f} |", flush=True)


def write_with_classes(source: Path, target: Path) -> None:
    table = pq.read_table(source)
    pq.write_table(table.append_column("class_name", [RANDOM.integers(CLASSES, size=len(table)).astype(str)]), target)


def read_columns(files: list[Path], form: Geometry) -> None:
    for file in files:
        for _ in pq.ParquetFile(file).iter_batches(columns=COLUMNS[form], use_threads=False):
            pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=("readers", "eval"), default=["readers", "eval"])
    parser.add_argument("--images", type=int, default=1000, help="and then ten times as many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {images: Path(scratch, str(images)) for images in (arguments.images, 10 * arguments.images)}
        labels = {images: write_labels(folder, images) for images, folder in folders.items()}
        if "readers" in arguments.parts:
            time_readers(folders, labels)
        if "eval" in arguments.parts:
            time_eval(folders)


if __name__ == "__main__":
    main()
