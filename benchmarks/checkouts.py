"""Time checkouts of this repository side by side, each in processes of its own. `benchmarks.speed` is the command."""

import contextlib
import os
import pickle
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks import peers
from oop_kernels.shipped_models import INT8_TWIN

_SERVE = """
import pickle, sys, time, oop_kernels
while sys.stdin.buffer.peek(1):
    rgb, options = pickle.load(sys.stdin.buffer)
    start = time.process_time()
    oop_kernels.propose(rgb, **options)
    print(time.process_time() - start, flush=True)
"""
_IN_FLOAT32 = """
import sys, oop_kernels, oop_kernels.learned.model as model
sys.stdout.buffer.write(model.in_float32(oop_kernels.Settings().model_bytes()))
"""
# A process inherits its parent's peak of memory, so commands start from this small one.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""
# Release 0.2 reaches a long run's speed only after a few hundred photos.
_UNTIMED_PASSES, _TIMED_PASSES = 4, 2
_PHOTOS_A_TURN = 10
_REPEATS = 3  # of each short command


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # of all its processes
    peak_mb: float  # of its largest process


class Checkout(NamedTuple):
    """A folder with the project's files, run by this Python. `model` replaces the default one."""

    folder: Path
    model: Path | None = None

    def with_only_avx2(self, scratch: Path) -> "Checkout":
        """With the model that it would run on such a CPU: its int8 twin, or else a float32 one in its own format."""
        model = self.folder.absolute() / "oop_kernels" / "models" / f"{INT8_TWIN}.npz"
        if not model.exists():
            with self._start("-c", _IN_FLOAT32) as child:
                (model := scratch / "float32.npz").write_bytes(child.communicate()[0])
        return self._replace(model=model)

    @contextlib.contextmanager
    def proposing(self) -> Iterator[Callable[..., float]]:
        """A new process, as a function that takes a photo and options of `propose`, and gives its CPU seconds."""
        with self._start("-c", _SERVE) as child:

            def seconds(rgb: np.ndarray, **options: object) -> float:
                assert child.stdin and child.stdout
                pickle.dump((rgb, options | {"model": self.model}), child.stdin)
                child.stdin.flush()
                return float(child.stdout.readline())

            yield seconds

    def command(self, *arguments: str | Path) -> Usage:
        with self._start("-c", _MEASURE, sys.executable, "-m", "oop_workflows.cli", *arguments) as child:
            printed, _ = child.communicate()
        if child.returncode:
            sys.exit(f"`oop {arguments[0]}` failed in {self.folder}.")
        return Usage(*map(float, printed.split()))

    def run(self, photos: Path, output: Path, *options: str) -> Usage:
        model = ["--model", str(self.model)] if self.model else []
        return self.command("run", photos, "-o", output, "--quiet", *model, *options)

    def _start(self, *arguments: str | Path) -> subprocess.Popen[bytes]:
        folder = self.folder.absolute()
        environment = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{folder / 'workflows'}"}
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def print_comparison(versions: Sequence[Checkout], photos: list[np.ndarray], run_images: int, scratch: Path) -> None:
    """`propose`, a long run and short commands, in the first checkout and the second."""
    print(f"| Measure | {' | '.join(one.folder.name for one in versions)} | Second over first |\n|---|--:|--:|--:|")
    for top_k, milliseconds in _time_propose(versions, photos).items():
        _print_row(f"`propose`, {top_k or 1000:,} boxes: CPU ms a photo", milliseconds)

    folders = {count: _write_photos(photos, count, scratch / f"photos-{count}") for count in {1, 20, run_images}}
    outputs = (scratch / f"output-{number}" for number in range(1000))
    commands: dict[str, Callable[[Checkout], Usage]] = {
        "`--help`": lambda version: version.command("--help"),
        "A run of one image": lambda version: version.run(folders[1], next(outputs)),
        "A run of 20 images": lambda version: version.run(folders[20], next(outputs)),
    }
    for name, command in commands.items():
        rounds = [[command(version).wall_seconds for version in versions] for _ in range(_REPEATS)]
        _print_row(f"{name}: seconds", [statistics.median(seconds) for seconds in zip(*rounds, strict=True)])

    # Both at once, with one worker each, so that a change in the machine's speed falls on both.
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(one.run, folders[run_images], next(outputs), "--workers", "1") for one in versions]
    usages = [run.result() for run in runs]
    _print_row(f"A run of {run_images:,} images, one worker: seconds", [one.wall_seconds for one in usages])
    _print_row("The same: CPU seconds", [one.cpu_seconds for one in usages])
    _print_row("The same: MB of its largest process", [one.peak_mb for one in usages])


def print_first_photos(versions: Sequence[Checkout], sets: dict[str, list[np.ndarray]]) -> None:
    """What a new process takes for its first photo, imports included, and for each of those that follow."""
    print("\n| A new process | Photos | CPU s, the first | CPU ms, each further one | Times as fast as Edge Boxes |")
    print("|---|---|--:|--:|--:|")
    for name, (first, *further) in sets.items():
        edge_boxes = peers.EdgeBoxes()
        for rgb in further:
            edge_boxes(rgb)
        for version in versions:
            for _ in range(2):  # The first process fills the caches on disk, as happens once on a machine.
                with version.proposing() as seconds:
                    start, total = seconds(first), sum(map(seconds, further))
            figures = f"{start:.2f} | {1000 * total / len(further):.1f} | {edge_boxes.seconds / total:.2f}"
            print(f"| {version.folder.name} | 1 + {len(further)}, {name} | {figures} |", flush=True)


def _time_propose(versions: Sequence[Checkout], photos: list[np.ndarray]) -> dict[int | None, list[float]]:
    """For the usual list and a short one, each version's mean milliseconds. A photo counts with its quickest pass."""
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(version.proposing()) for version in versions]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda seconds: sum(map(seconds, photos * _UNTIMED_PASSES)), children))
        return {top_k: _mean_milliseconds(children, photos, top_k) for top_k in (None, 100)}


def _mean_milliseconds(
    children: list[Callable[..., float]], photos: list[np.ndarray], top_k: int | None
) -> list[float]:
    times = np.empty((_TIMED_PASSES, len(children), len(photos)))
    for one_pass in times:
        for start in range(0, len(photos), _PHOTOS_A_TURN):
            turn = slice(start, start + _PHOTOS_A_TURN)
            for row, seconds in zip(one_pass, children, strict=True):
                row[turn] = [seconds(rgb, top_k=top_k) for rgb in photos[turn]]
    return (1000 * times.min(0).mean(1)).tolist()


def _write_photos(photos: list[np.ndarray], count: int, folder: Path) -> Path:
    folder.mkdir()
    for number in range(count):
        # The comment makes every file's content its own.
        Image.fromarray(photos[number % len(photos)]).save(folder / f"{number}.jpg", quality=90, comment=str(number))
    return folder


def _print_row(measure: str, values: list[float]) -> None:
    print(f"| {measure} | {' | '.join(f'{value:.2f}' for value in values)} | {values[1] / values[0]:.2f} |", flush=True)
