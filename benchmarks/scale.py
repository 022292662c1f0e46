"""How runs scale: with the number of images, with workers, and with the distance to storage.

    python -m benchmarks.scale PHOTOS [--only files archives ray s3] [--images 100000 1000000] [--members 20000000]

PHOTOS is a folder of JPEGs, which are linked as often as needed. `files` and `archives` swap in a trivial search.
"""

import argparse
import contextlib
import functools
import io
import itertools
import logging
import multiprocessing
import os
import statistics
import tarfile
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from oop_dist.executors.jobs import Execution, Workers
from oop_dist.executors.worker_settings import configure_worker
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.storage import Storage
from oop_kernels.proposals import Proposals
from oop_kernels.settings import PRESETS, Settings
from oop_workflows import status

PER_FOLDER = PER_TAR = 10_000
LATENCY = 0.05
MEGABYTE = 2**20


class Trivial:
    """One box for any image."""

    def __init__(self, settings: Settings) -> None:
        self._box = Proposals(np.array([[4, 4, 4, 2, 0]]), np.array([[2, 3, 6, 5]]), np.array([1]))

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        return width, height

    def __call__(self, rgb: np.ndarray, size: tuple[int, int]) -> Proposals:
        return self._box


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
    request, began = (
        driver.Request([inputs], output, Method(Settings(), timeout=60, proposer=Trivial)),
        time.monotonic(),
    )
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


def announcing_proposer(folder: Path, settings: Settings) -> Any:
    """The real one; a file named after the worker says when its start-up ended."""
    from oop_dist.executors.warmup import warm_proposer

    proposer = warm_proposer(settings)
    (folder / str(os.getpid())).write_text(str(time.time()))
    return proposer


def steady_rate(inputs: str, output: str, preset: str, execution: Execution, ready: Path, storage: Storage) -> float:
    """Images a second, from the workers' being ready until the run's end, its last writes and checks included."""
    ready.mkdir()
    method = Method(Settings(preset), timeout=60, proposer=functools.partial(announcing_proposer, ready))
    outcome = driver.run(driver.Request([inputs], output, method, storage), execution)
    assert outcome.state.complete and not outcome.state.failed
    return outcome.computed / (time.time() - statistics.mean(float(file.read_text()) for file in ready.iterdir()))


@functools.cache
def bare_search(folder: Path, preset: str) -> tuple[Any, list[Any]]:
    """A proposer at a long run's speed, and a tenth of the photos, decoded."""
    from oop_dist.decoding import decode
    from oop_dist.executors.warmup import warm_proposer

    configure_worker()
    proposer = warm_proposer(Settings(preset))
    pictures = [decode(path.read_bytes(), proposer.working_size)[:2] for path in sorted(folder.iterdir())[::10]]
    for picture in pictures * 3:  # The network is compiled for each shape of photo that has come often.
        proposer(*picture)
    return proposer, pictures


def bare_rate(folder: Path, preset: str) -> float:
    proposer, pictures = bare_search(folder, preset)
    began = time.perf_counter()
    for picture in pictures:
        proposer(*picture)
    return len(pictures) / (time.perf_counter() - began)


@contextlib.contextmanager
def sampling(sample: Callable[[], None]) -> Iterator[None]:
    def repeat() -> None:
        while not stop.wait(1):
            sample()

    stop, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def executor_rate(executor: str, folder: Path, preset: str) -> tuple[float, int]:
    """Images a second with two workers, and a worker's peak memory in bytes."""
    from oop_dist.executors import embedded_ray, on_dask

    memory = [0]

    def sample() -> None:
        with contextlib.suppress(psutil.Error):
            memory.extend(psutil.Process(int(file.name)).memory_info().rss for file in Path(scratch).glob("ready/*"))

    # Clusters are started here, so that their stopping is not timed either.
    start: Any = {"ray": embedded_ray.running, "dask": on_dask.local_cluster}.get(executor, contextlib.nullcontext)
    with tempfile.TemporaryDirectory() as scratch, start(2) as cluster, sampling(sample):
        execution = Execution(executor, 2, cluster.scheduler_address if executor == "dask" else None)
        rate = steady_rate(str(folder), f"{scratch}/out", preset, execution, Path(scratch, "ready"), Storage())
    return rate, max(memory)


def ray(options: argparse.Namespace, scratch: Path) -> None:
    """A machine's speed drifts, so each run is compared with the bare search just before and just after it."""
    folder, preset = linked_photos(options.photos, scratch / "photos", options.ray_photos), options.preset
    results, before = defaultdict(list), bare_rate(folder, preset)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pair:
        # Two cores share caches and memory, so two bare searches give the most that any executor could reach.
        for name in ("two bare searches at once", "ray", "local", "dask") * options.rounds:
            if name.startswith("two"):
                rate, memory = sum(pair.map(bare_rate, [folder] * 2, [preset] * 2)), 0
            else:
                rate, memory = executor_rate(name, folder, preset)
            after = bare_rate(folder, preset)
            results[name].append((rate, rate / (before + after), memory // MEGABYTE))
            before = after
    rows = []
    for name, rounds in results.items():
        rates, shares, peaks = zip(*rounds, strict=True)
        spread = f"{min(shares):.0%} to {max(shares):.0%}"
        rows.append([name, f"{np.median(rates):.1f}", f"{np.median(shares):.0%}", spread, max(peaks) or ""])
    header = ["Executor", "Images/s", "Of twice the bare search", "Its range", "Worker's peak, MB"]
    title = f"Two workers on {options.ray_photos:,} photos, `{preset}`; medians of {options.rounds} rounds"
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


def s3(options: argparse.Namespace, scratch: Path) -> None:
    """One worker, which leaves a core for the server."""
    import s3fs

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    folder, context = (
        linked_photos(options.photos, scratch / "s3-photos", options.s3_photos),
        multiprocessing.get_context("spawn"),
    )
    with tarfile.open(scratch / "photos.tar", "w", dereference=True) as archive:
        archive.add(folder, "photos")
    (pipe, theirs), latency = context.Pipe(), context.Value("d", 0.0)
    context.Process(target=serve_slow_s3, args=(theirs, latency), daemon=True).start()
    login = {"endpoint_url": f"http://127.0.0.1:{pipe.recv()}", "key": "benchmark-key", "secret": "benchmark-secret"}
    s3fs.S3FileSystem(**login).mkdir("bench")
    storage = Storage(login)
    for path in folder.iterdir():
        storage.write(f"s3://bench/files/{path.name}", path.read_bytes())
    storage.publish("s3://bench/photos.tar", scratch / "photos.tar")
    latency.value, rates, rows = LATENCY, [], []
    for label, inputs, output in [
        ("local files", str(folder), str(scratch / "near")),
        ("S3 files", "s3://bench/files", "s3://bench/out-files"),
        ("S3 tar", "s3://bench/photos.tar", "s3://bench/out-tar"),
    ]:
        pipe.send(True)
        pipe.recv()
        rates.append(steady_rate(inputs, output, options.preset, Execution("local", 1), scratch / label, storage))
        pipe.send(True)
        requests = ", ".join(f"{count:,} {method}" for method, count in sorted(pipe.recv().items()))
        rows.append([label, f"{rates[-1]:.1f}", f"{rates[-1] / rates[0]:.0%}", requests])
    pipe.send(False)
    title = f"One worker on {options.s3_photos:,} photos, with {LATENCY * 1000:.0f} ms added to each S3 request"
    print_table(title, ["Input and output", "Images/s", "Of local disk's", "Requests"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (files, archives, ray, s3)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--preset", choices=PRESETS, default="learned")
    parser.add_argument("--images", nargs="+", type=int, default=[10_000, 100_000], help="sizes of the plain datasets")
    parser.add_argument("--members", nargs="+", type=int, default=[100_000, 500_000], help="sizes of the tar datasets")
    parser.add_argument("--ray-photos", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3, help="of the `ray` part")
    parser.add_argument("--s3-photos", type=int, default=2000)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options, Path(scratch))


if __name__ == "__main__":
    from benchmarks.scale import main as importable_main  # workers find the kernels by their module's name

    importable_main()
