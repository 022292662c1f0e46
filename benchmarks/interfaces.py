"""What users call, through Python and the command line, on small and large inputs, each beside its floor.

    python -m benchmarks.interfaces PHOTOS [--only start propose run use lookup] [--lookup-images 1000000]

PHOTOS is a folder of VOC-size JPEGs; the other sizes and the archives are made from them. Times are CPU time, that of
worker processes included, unless a table says otherwise.
"""

import argparse
import functools
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import oop_workflows
from oop_dist.decoding import decode, open_image
from oop_dist.executors.jobs import Execution
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_kernels import Proposals, Proposer, Settings, propose
from oop_kernels.settings import PRESETS
from oop_kernels.zoom.views import ImageSource

DISTINCT_PHOTOS = 20
# A child's peak memory starts from its parent's, so a small process stands between us and the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""

Row = list[Any]


def cpu(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    def now() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    start = now()
    function(*arguments, **options)
    return now() - start


def each_ms(function: Callable[[Any], Any], values: list[Any]) -> float:
    function(values[0])
    return 1000 * cpu(lambda: [function(value) for value in values]) / len(values)


def command(*words: Any, **environment: str) -> tuple[float, float]:
    """CPU seconds and peak megabytes of an `oop` command."""
    line = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, "-m", "oop_workflows.cli", *map(str, words)]
    done = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes


def jpeg(rgb: np.ndarray) -> bytes:
    Image.fromarray(rgb).save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


def opened(content: bytes, proposer: Proposer) -> ImageSource:
    """As a run opens it: a large JPEG is decoded reduced, unless it is zoomed."""
    image = open_image(content, proposer.working_size)
    return image.source(proposer.first_size(*image.size))


def write_tar(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
            tar.members.clear()


class Replay(Method):
    """Searches each distinct image once, to build large runs quickly."""

    def build(self) -> Any:
        proposer, seen = Proposer(self.settings), dict[bytes, tuple[Proposals, int]]()
        search = proposer.search_image

        def search_once(source: Any) -> tuple[Proposals, int]:
            if (key := source.rgb[0].tobytes()) not in seen:
                seen[key] = search(source)
            return seen[key]

        proposer.search_image = search_once  # type: ignore[method-assign]
        return proposer


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch, self.presets = options, scratch, options.presets
        self.files = [path.read_bytes() for path in sorted(options.photos.glob("*.jpg"))[:DISTINCT_PHOTOS]]
        self.photos = [decode(content).rgb for content in self.files]
        self._names = itertools.count()

    def fresh(self, suffix: str = "") -> Path:
        return self.scratch / f"{next(self._names)}{suffix}"

    def named(self, count: int) -> list[tuple[str, bytes]]:
        return [(f"{number:06d}.jpg", self.files[number % len(self.files)]) for number in range(count)]

    def folder(self, count: int) -> Path:
        (folder := self.fresh()).mkdir()
        for name, content in self.named(count):
            (folder / name).write_bytes(content)
        return folder

    def mosaic(self, width: int, height: int) -> np.ndarray:
        cells = itertools.cycle(cv2.resize(photo, (500, 500)) for photo in self.photos)
        return np.vstack([np.hstack([next(cells) for _ in range(width // 500)]) for _ in range(height // 500)])

    def replayed(self, source: Path, top_k: int = 1000) -> Path:
        output, method = self.fresh(), Replay(Settings(self.presets[0], top_k))
        driver.run(driver.Request([source], str(output), method), Execution("inline"))
        return output

    def start(self) -> Iterator[Row]:
        """Starting up, in wall-clock seconds. The floor is Python importing the libraries that the command needs."""

        def wall(function: Callable[[], Any], repeats: int = 3) -> float:
            def once() -> float:
                began = time.perf_counter()
                function()
                return time.perf_counter() - began

            return min(once() for _ in range(repeats))

        def importing(names: str) -> float:
            return wall(lambda: subprocess.run([sys.executable, "-c", f"import {names}"], check=True))

        def run_one(preset: str, **environment: str) -> None:
            command("run", photo, "-o", self.fresh(), "--preset", preset, **environment)

        photo, light, heavy = (
            self.folder(1),
            importing("typer"),
            importing("typer, cv2, numba, pyarrow.parquet, PIL.Image"),
        )
        yield ["Command", "Seconds", "Floor"]
        yield ["`--help`", wall(lambda: command("--help")), light]
        yield [
            "`status`, 200 images",
            wall(functools.partial(command, "status", self.replayed(self.folder(200)))),
            light,
        ]
        for preset in self.presets:
            first = functools.partial(run_one, preset, NUMBA_CACHE_DIR=str(self.fresh()))
            yield [f"`run`, one image, `{preset}`, the first time ever", wall(first, 1), heavy]
            yield [f"`run`, one image, `{preset}`", wall(first), heavy]

    def propose(self) -> Iterator[Row]:
        """From a JPEG's bytes to proposals, in milliseconds an image. The floor is decoding alone."""
        thumbnails = [jpeg(cv2.resize(photo, (128, 96), interpolation=cv2.INTER_AREA)) for photo in self.photos]
        large = [jpeg(cv2.resize(photo, (4000, 3000), interpolation=cv2.INTER_CUBIC)) for photo in self.photos[:5]]
        cases = [("128×96", thumbnails, {}), ("VOC size", self.files, {})]
        cases += [(f"VOC size, top-k {top_k:,}", self.files, {"top_k": top_k}) for top_k in (10, 100, 5000)]
        cases += [("12 megapixels", large, {})]
        cases += [(f"{side}², tile 512", [jpeg(self.mosaic(side, side))], {"tile": 512}) for side in (1000, 2000, 4000)]
        yield ["Image", *(f"`{preset}`{part}" for preset in self.presets for part in ("", " floor"))]
        for name, files, options in cases:
            row: Row = [name]
            for preset in self.presets:
                proposer = Proposer(Settings(preset, **options))
                proposer(self.photos[0])
                floor = cpu(list, (opened(content, proposer) for content in files))
                total = cpu(list, (proposer.search_image(opened(content, proposer)) for content in files))
                row += [1000 * total / len(files), 1000 * floor / len(files)]
            yield row
        for name, arrays in ("VOC size", self.photos), ("12 megapixels", [decode(content).rgb for content in large]):
            times = [each_ms(functools.partial(propose, preset=preset), arrays) for preset in self.presets]
            yield [f"`propose` on an array, {name}", *(cell for value in times for cell in (value, "–"))]

    def run(self) -> Iterator[Row]:
        """`run` on one local worker, in seconds. The floor is a bare loop that decodes and proposes."""
        yield ["Input", "Preset", "Images", "Python", "Command line", "Floor"]
        sources = [("folder", preset, count, self.folder(count)) for preset in self.presets for count in (20, 200)]
        write_tar(tar := self.fresh(".tar"), members := self.named(100))
        with zipfile.ZipFile(archive := self.fresh(".zip"), "w") as file:
            for name, content in members:
                file.writestr(name, content)
        pq.write_table(pa.table({"jpg": [content for _, content in members]}), table := self.fresh(".parquet"))
        sources += [(source.suffix[1:], self.presets[0], 100, source) for source in (tar, archive, table)]
        floors = {}
        for preset in self.presets:
            proposer = Proposer(Settings(preset))
            floors[preset] = (
                each_ms(lambda data, use=proposer: use(*decode(data, use.working_size)[:2]), self.files) / 1000
            )
        for kind, preset, count, source in sources:
            python = cpu(oop_workflows.run, source, self.fresh(), preset=preset, executor="local", workers=1)
            line, _ = command(
                "run", source, "-o", self.fresh(), "--preset", preset, "--executor", "local", "--workers", 1
            )
            yield [kind, f"`{preset}`", count, python, line, floors[preset] * count]

    def use(self) -> Iterator[Row]:
        """Using a run of 1,000 proposals an image, in seconds, at two sizes.

        The floor for exports is Arrow reading the run; for pictures, decoding each photo and encoding as many pixels.
        """
        small = self.options.images
        yield [
            "Call",
            *(f"{what}, {count:,}" for count in (small, 10 * small) for what in ("Python", "Command", "MB", "Floor")),
        ]
        halves = [list(self._use(count)) for count in (small, 10 * small)]
        for first, second in zip(*halves, strict=True):
            yield first + second[1:]

    def _use(self, count: int) -> Iterator[Row]:
        output, dataset = self.replayed(self.folder(count)), self.fresh(".json")
        dataset.write_text(json.dumps({"images": [{"id": n, "file_name": f"{n:06d}.jpg"} for n in range(count)]}))

        def both(name: str, suffix: str, **options: Any) -> Row:
            flags = [
                f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}") for key, value in options.items()
            ]
            python = cpu(getattr(oop_workflows, name), output, target := self.fresh(suffix), **options)
            measured = [python, *command(name, output, "-o", again := self.fresh(suffix), *flags)]
            for path in target, again:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            return measured

        def recoding(extension: str, pictures: Callable[[np.ndarray], list[np.ndarray]]) -> float:
            each = each_ms(lambda data: [cv2.imencode(extension, p) for p in pictures(decode(data).rgb)], self.files)
            return each * count / 1000

        pq.read_table(output)
        reading = cpu(pq.read_table, output, use_threads=False)
        stream = oop_workflows.read_proposals(output).values()
        yield ["`read_proposals`, streamed", cpu(sum, map(len, stream)), "–", "–", reading]
        for format in "detectron2", "mmdet", "coco", "dota", "yolo-obb", "csv", "mat", "cvat", "ultralytics":
            yield [f"`export` {format}", *both("export", "", format=format, gt=dataset), reading]
        yield ["`show`, PNGs", *both("show", "", limit=0), recoding(".png", lambda rgb: [rgb])]
        yield ["`show`, gallery", *both("show", ".html", limit=0), recoding(".jpg", lambda rgb: [rgb])]
        floor = recoding(".jpg", lambda rgb: [cv2.resize(rgb, (128, 128))] * 10)
        cutting = {"top_k": 10, "size": 128, "executor": "local", "workers": 1}
        yield ["`crops`, 10 an image, files", *both("crops", "", **cutting), floor]
        yield ["`crops`, 10 an image, tars", *both("crops", "", **cutting, tar=True), floor]

    def lookup(self) -> Iterator[Row]:
        """`read_proposals(...)[image_id]`, in wall-clock time, on a tar whose members come in no order."""
        yield ["Images", "Proposals an image", "Opening, s", "Median look-up, ms", "Slowest of 100, ms"]
        content, random = jpeg(cv2.resize(self.photos[0], (64, 48))), np.random.default_rng(0)
        for count, top_k, photo in (self.options.lookup_images, 10, content), (1000, 1000, self.files[0]):
            write_tar(tar := self.fresh(".tar"), ((f"{n:08d}.jpg", photo) for n in random.permutation(count)))
            output = self.replayed(tar, top_k)
            began = time.perf_counter()
            reader = oop_workflows.read_proposals(output)
            moments = [time.perf_counter()]
            for number in random.integers(count, size=100):
                found = reader[f"{tar.name}/{number:08d}.jpg"]
                moments.append(time.perf_counter())
            waits = 1000 * np.diff(moments)
            yield [f"{count:,}", len(found), moments[0] - began, float(np.median(waits)), float(waits.max())]


def main() -> None:
    sections = ("start", "propose", "run", "use", "lookup")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--images", type=int, default=40, help="the smaller size for show, crops and export")
    parser.add_argument("--lookup-images", type=int, default=20_000)
    options = parser.parse_args()
    if not any(options.photos.glob("*.jpg")):
        parser.error(f"{options.photos} holds no .jpg file")
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for section in (getattr(bench, name) for name in options.only):
            print(" ".join(section.__doc__.split()), end="\n\n")
            for number, row in enumerate(section()):
                cells = (f"{cell:,.{2 if cell < 10 else 0}f}" if isinstance(cell, float) else str(cell) for cell in row)
                print(f"| {' | '.join(cells)} |" + (f"\n{'|---' * len(row)}|" if number == 0 else ""), flush=True)
            print()


if __name__ == "__main__":
    main()
