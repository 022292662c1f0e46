"""How runs scale: with the number of images, with workers, and with the distance to storage.

    python -m benchmarks.scale PHOTOS [--only files archives executors s3] [--images 100000 1000000]

PHOTOS is a folder of JPEGs, which are linked as often as needed. `files` and `archives` swap in a trivial search.
"""

import argparse
import contextlib
import io
import itertools
import logging
import multiprocessing
import os
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image

from oop_dist.executors.jobs import Execution, Workers
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.storage import Storage
from oop_kernels.proposals import Proposals
from oop_kernels.settings import PRESETS, Settings
from oop_workflows import status

PER_FOLDER = PER_TAR = 10_000
LATENCY = 0.05
MEGABYTE = 2**20


class FixedBoxes:
    """A proposer that gives the same boxes for any image."""

    def __init__(self, boxes: Proposals) -> None:
        self._boxes = boxes

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        return width, height

    first_size = working_size

    def cost(self, size: tuple[int, int]) -> SimpleNamespace:
        return SimpleNamespace(work=1, memory=0)

    def search_image(self, source: Any) -> tuple[Proposals, int]:
        return self._boxes, 1


class Trivial(Method):
    """One box for any image."""

    def build(self) -> FixedBoxes:
        return FixedBoxes(Proposals(np.array([[4, 4, 4, 2, 0]]), np.array([[2, 3, 6, 5]]), np.array([1])))


def tiny_jpeg() -> bytes:
    Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def print_table(title: str, header: list[str], rows: list[list[Any]]) -> None:
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def in_fresh_driver(step: str, inputs: Path, output: Path) -> tuple[float, float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(drive, step, str(inputs), str(output)).result()


def drive(step: str, inputs: str, output: str) -> tuple[float, float, int]:
    """Seconds, the driver's peak memory in MB, and the images that were planned, searched or counted."""
    request = driver.Request([inputs], output, Trivial(Settings(), timeout=60))
    began = time.monotonic()
    if step == "plan":
        with Workers(Execution("local")) as workers:
            count = sum(shard.size for shard in driver.plan(request, workers)[1].pending)
    elif step == "status":
        count = status(output).total
    else:
        outcome = driver.run(request, Execution("local"))
        assert outcome.state.complete
        count = outcome.computed
    # Not getrusage, whose peak is inherited from the parent.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return time.monotonic() - began, int(peak.split()[1]) / 1024, count


def files(options: argparse.Namespace, scratch: Path) -> None:
    rows, made = [], 0
    for count in sorted(options.images):
        for number in range(made, count):
            folder = scratch / "files" / f"{number // PER_FOLDER:04d}"
            if number % PER_FOLDER == 0:
                folder.mkdir(parents=True)
                (folder / ".original").write_bytes(tiny_jpeg())
            os.link(folder / ".original", folder / f"{number:09d}.jpg")
        made, output = count, scratch / f"files-{count}"
        for step in ("plan", "run", "resume, a tenth missing", "repeat, all done", "status"):
            if step.startswith("resume"):
                for path in sorted(output.glob("_images/*/*.parquet"))[::10]:
                    path.unlink()
            seconds, memory, images = in_fresh_driver(step, scratch / "files", output)
            rows.append(
                [f"{count:,}", step, f"{images:,}", f"{seconds:.2f}", f"{seconds / count * 1e6:.1f}", round(memory)]
            )
    header = ["Dataset", "Step", "Images in it", "Seconds", "µs an image of the dataset", "Driver's peak, MB"]
    print_table("Plain files, trivial search, local executor", header, rows)


def archives(options: argparse.Namespace, scratch: Path) -> None:
    content, original, rows = tiny_jpeg(), scratch / "original.tar", []
    with tarfile.open(original, "w") as archive:
        for number in range(PER_TAR):
            entry = tarfile.TarInfo(f"{number:09d}.jpg")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    for count in options.members:
        (folder := scratch / f"tars-{count}").mkdir()
        for number in range(max(1, count // PER_TAR)):
            os.link(original, folder / f"{number:05d}.tar")
        for step, label in [("plan", "plan"), ("plan", "plan again"), ("status", "status")]:
            seconds, memory, images = in_fresh_driver(step, folder, scratch / f"plan-{count}")
            rows.append([f"{images:,}", label, f"{seconds:.2f}", f"{seconds / images * 1e6:.1f}", round(memory)])
    header = ["Images", "Step", "Seconds", "µs an image", "Driver's peak, MB"]
    print_table(f"Tars of {PER_TAR:,} images, local executor", header, rows)


def linked_photos(photos: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for number, photo in zip(range(count), itertools.cycle(sorted(photos.glob("*.jpg")))):
        (folder / f"{number:06d}.jpg").symlink_to(photo.absolute())
    return folder


@dataclass(frozen=True)
class StartingTogether(Method):
    """The real search. Each worker leaves a file in `ready` when its start-up ends, and then waits for the others."""

    ready: Path = Path()
    workers: int = 1

    def build(self) -> Any:
        proposer = super().build()
        (self.ready / str(os.getpid())).touch()
        self.wait_for_workers()
        return proposer

    def wait_for_workers(self) -> None:
        deadline = time.monotonic() + 600
        while len(os.listdir(self.ready)) < self.workers:
            assert time.monotonic() < deadline, "The workers did not start."
            time.sleep(0.01)


class Steady(NamedTuple):
    """A run from the moment that its workers are ready to its end, its last writes and checks included."""

    rate: float  # images a second
    worker_ms: float  # CPU time for an image
    other_ms: float  # the same in the driver and the cluster's own processes
    worker_peak: int  # bytes


def cpu_seconds() -> Counter[int]:
    """The CPU time so far of this process and each of its descendants. That of ended children is under 0."""
    driver_process = psutil.Process()
    spent = Counter({0: sum(driver_process.cpu_times()[2:4])})
    for process in (driver_process, *driver_process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            spent[process.pid] = sum(process.cpu_times()[:2])
    return spent


def steady(request: driver.Request, execution: Execution) -> Steady:
    """Measure a run whose method is `StartingTogether`."""
    method, is_over = request.method, threading.Event()

    def watch() -> tuple[float, Counter[int], int]:
        method.wait_for_workers()
        began, spent, peak = time.monotonic(), cpu_seconds(), 0
        while not is_over.wait(1):
            with contextlib.suppress(psutil.Error):
                peak = max(peak, *(psutil.Process(int(pid)).memory_info().rss for pid in os.listdir(method.ready)))
        return began, spent, peak

    method.ready.mkdir()
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            outcome = driver.run(request, execution)
            ended, spent = time.monotonic(), cpu_seconds()
        finally:
            is_over.set()
    assert outcome.state.complete and not outcome.state.failed
    began, earlier, peak = watching.result()
    spent.subtract(earlier)
    in_workers = sum(spent[int(pid)] for pid in [0, *os.listdir(method.ready)])  # Local ones have ended by now.
    milliseconds = 1000 / outcome.computed
    in_others = spent.total() - in_workers
    return Steady(outcome.computed / (ended - began), in_workers * milliseconds, in_others * milliseconds, peak)


def two_workers(executor: str, folder: Path, preset: str) -> Steady:
    from oop_dist.executors import embedded_ray, on_dask

    # Clusters are started here, so that their stopping is not timed either.
    start: Any = {"ray": embedded_ray.running, "dask": on_dask.local_cluster}.get(executor, contextlib.nullcontext)
    with tempfile.TemporaryDirectory() as scratch, start(2) as cluster:
        address = cluster.scheduler_address if executor == "dask" else None
        execution = Execution(executor, 2 if executor == "local" else None, address)
        method = StartingTogether(Settings(preset), timeout=60, ready=Path(scratch, "ready"), workers=2)
        return steady(driver.Request([str(folder)], f"{scratch}/out", method), execution)


def executors(options: argparse.Namespace, scratch: Path) -> None:
    """A machine's speed drifts, so each run on Ray or Dask is compared with the local runs just before and after it."""
    folder = linked_photos(options.photos, scratch / "photos", options.executor_photos)

    def measure(executor: str) -> Steady:
        # In a new process, since Ray and Dask leave threads behind.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(two_workers, executor, folder, options.preset).result()
        print(f"{executor}: {measured.rate:.1f} images/s", file=sys.stderr, flush=True)
        return measured

    runs, ratios = defaultdict(list, local=[measure("local")]), defaultdict(list)
    for name in ("ray", "dask") * options.rounds:
        runs[name].append(measure(name))
        runs["local"].append(measure("local"))
        ratios[name].append(runs[name][-1].rate / np.mean([run.rate for run in runs["local"][-2:]]))
    rows = []
    for name, measured in runs.items():
        median, shares = Steady(*np.median(measured, axis=0)), ratios[name]
        share = f"{np.median(shares):.3f} ({min(shares):.3f} to {max(shares):.3f})" if shares else ""
        times = f"{median.worker_ms:.2f}", f"{median.other_ms:.2f}"
        rows.append([name, f"{median.rate:.1f}", share, *times, round(median.worker_peak / MEGABYTE)])
    header = ["Executor", "Images/s", "Of local", "Workers' CPU, ms an image", "Other CPU", "Worker's peak, MB"]
    title = f"Two workers on {options.executor_photos:,} photos, `{options.preset}`; medians of {options.rounds} rounds"
    print_table(title, header, rows)


def serve_slow_s3(pipe: Any, latency: Any) -> None:
    """Moto on loopback. Sends its port; then, whenever it is asked, the requests since it was last asked."""
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    moto, requests = create_backend_app("s3"), Counter[str]()

    def application(environment: dict[str, Any], respond: Any) -> Any:
        requests["LIST" if "list-type" in environment["QUERY_STRING"] else environment["REQUEST_METHOD"]] += 1
        time.sleep(latency.value)
        return moto(environment, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    pipe.send(server.server_port)
    while pipe.recv():
        pipe.send(dict(requests))
        requests.clear()


class SlowS3(NamedTuple):
    options: dict[str, str]
    latency: Any  # its `value` is the seconds that are added to each request
    pipe: Any

    def requests(self) -> dict[str, int]:
        """The number of each kind since the last call."""
        self.pipe.send(True)
        return self.pipe.recv()


@contextlib.contextmanager
def slow_s3() -> Iterator[SlowS3]:
    """A server in another process, with the empty bucket `bench`."""
    import s3fs

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    context = multiprocessing.get_context("spawn")
    (pipe, theirs), latency = context.Pipe(), context.Value("d", 0.0)
    context.Process(target=serve_slow_s3, args=(theirs, latency), daemon=True).start()
    login = {"endpoint_url": f"http://127.0.0.1:{pipe.recv()}", "key": "benchmark-key", "secret": "benchmark-secret"}
    s3fs.S3FileSystem(**login).mkdir("bench")
    yield SlowS3(login, latency, pipe)
    pipe.send(False)


def listed(requests: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {method}" for method, count in sorted(requests.items()))


def s3(options: argparse.Namespace, scratch: Path) -> None:
    """One worker, which leaves a core for the server."""
    folder = linked_photos(options.photos, scratch / "s3-photos", options.s3_photos)
    with tarfile.open(scratch / "photos.tar", "w", dereference=True) as archive:
        archive.add(folder, "photos")
    rates, rows = [], []
    with slow_s3() as server:
        storage = Storage(server.options)
        for path in folder.iterdir():
            storage.write(f"s3://bench/files/{path.name}", path.read_bytes())
        storage.publish("s3://bench/photos.tar", scratch / "photos.tar")
        server.latency.value = LATENCY
        for label, inputs, output in [
            ("local files", str(folder), str(scratch / "near")),
            ("S3 files", "s3://bench/files", "s3://bench/out-files"),
            ("S3 tar", "s3://bench/photos.tar", "s3://bench/out-tar"),
        ]:
            server.requests()
            method = StartingTogether(Settings(options.preset), timeout=60, ready=scratch / label)
            rates.append(steady(driver.Request([inputs], output, method, storage), Execution("local", 1)).rate)
            rows.append([label, f"{rates[-1]:.1f}", f"{rates[-1] / rates[0]:.0%}", listed(server.requests())])
    title = f"One worker on {options.s3_photos:,} photos, with {LATENCY * 1000:.0f} ms added to each S3 request"
    print_table(title, ["Input and output", "Images/s", "Of local disk's", "Requests"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (files, archives, executors, s3)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--preset", choices=PRESETS, default="learned")
    parser.add_argument("--images", nargs="+", type=int, default=[10_000, 100_000], help="sizes of the plain datasets")
    parser.add_argument("--members", nargs="+", type=int, default=[100_000, 500_000], help="sizes of the tar datasets")
    parser.add_argument("--executor-photos", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3, help="of the `executors` part")
    parser.add_argument("--s3-photos", type=int, default=2000)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options, Path(scratch))


if __name__ == "__main__":
    from benchmarks.scale import main as importable_main  # workers find the kernels by their module's name

    importable_main()
