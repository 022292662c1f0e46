"""What `read_proposals` costs on S3, in a small run and in one of a hundred million images.

    python -m benchmarks.reading PHOTOS

The small run is real: 2,048 images, whose boxes are those of the first JPEGs in PHOTOS. The large one is the same run
with a catalogue that lists further shards. Their files do not exist, and the counts of requests show none is asked for.
"""

import argparse
import itertools
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from benchmarks.scale import LATENCY, MEGABYTE, FixedBoxes, SlowS3, linked_photos, listed, print_table, slow_s3
from oop_dist.executors import Execution
from oop_dist.output import Output, catalogue
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.storage import Storage
from oop_kernels import Proposals, propose
from oop_kernels.settings import Settings
from oop_workflows import read_proposals

RUN = "s3://bench/run"
SHARD_SIZE, REAL_SHARDS, LOOK_UPS = 512, 4, 200


class Replaying(FixedBoxes):
    """Gives these lists in turn, so that the files compress as a real run's do."""

    def __init__(self, lists: list[Proposals]) -> None:
        self._lists = itertools.cycle(lists)

    def search_image(self, source: Any) -> tuple[Proposals, int]:
        return next(self._lists), 1


@dataclass(frozen=True)
class Replay(Method):
    photos: Path = Path()

    def build(self) -> Replaying:
        paths = sorted(self.photos.glob("*.jpg"))[:40]
        return Replaying([propose(np.asarray(Image.open(path).convert("RGB"))) for path in paths])


def enlarge(output: Output, images: int) -> None:
    """Store a catalogue in which the run has this many images, with the real shards in the middle."""
    state = output.state()
    model, commit, random_bytes = state.manifest.shards[0], state.commits[0], random.Random(0).randbytes
    for number in range(REAL_SHARDS, images // SHARD_SIZE):
        prefix = f"{'-t'[number % 2]}rain/{number // 20:05d}.tar/"
        first, last = (f"{prefix}{number * SHARD_SIZE + offset:09d}.jpg" for offset in (0, SHARD_SIZE - 1))
        digest = random_bytes(12).hex()
        state.manifest.shards[number] = model._replace(number=number, digest=digest, first=first, last=last)
        state.commits[number] = commit._replace(record=commit.record._replace(digest=digest))
    catalogue.save(output, state)


def measure(server: SlowS3) -> list[list[str]]:
    """The table's rows. Our own CPU time is this thread's; the S3 client works in another."""
    rows = []

    def timed(step: str, action: Callable[[], Any], count: int = 1) -> Any:
        server.requests()
        clocks = time.perf_counter, time.thread_time, time.process_time
        began = [clock() for clock in clocks]
        result = action()
        spent = [f"{(clock() - start) / count * 1000:,.1f}" for clock, start in zip(clocks, began, strict=True)]
        requests = {kind: round(number / count, 2) for kind, number in server.requests().items()}
        rows.append([step, listed(requests), *spent, f"{psutil.Process().memory_info().rss / MEGABYTE:.0f}"])
        return result

    reader = timed("opening, with the S3 client's start", lambda: read_proposals(RUN, storage_options=server.options))
    ids = [f"{number:06d}.jpg" for number in range(REAL_SHARDS * SHARD_SIZE)]
    first, *others = ids[::SHARD_SIZE]
    timed("the first look-up", lambda: reader[first])
    timed("a look-up in a new shard", lambda: [reader[one] for one in others], len(others))
    chosen = random.Random(0).sample(ids, LOOK_UPS)
    timed("a look-up in a shard seen before", lambda: [len(reader[one]) for one in chosen], LOOK_UPS)
    return [[f"{len(reader):,}", *row] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=100_000_000, help="the size of the large run")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, slow_s3() as server:
        folder = linked_photos(options.photos, Path(scratch, "photos"), REAL_SHARDS * SHARD_SIZE)
        method = Replay(Settings(), photos=options.photos)
        request = driver.Request([str(folder)], RUN, method, Storage(server.options), shard_size=SHARD_SIZE)
        output = driver.run(request, Execution("inline")).output
        server.latency.value = LATENCY
        for is_large in False, True:
            if is_large:
                enlarge(output, options.images)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows += process.submit(measure, server._replace(latency=None)).result()
    header = ["Images", "Step", "Requests", "ms", "Our CPU, ms", "With the client's", "Memory, MB"]
    print_table(f"`read_proposals`, with {LATENCY * 1000:.0f} ms added to each S3 request", header, rows)


if __name__ == "__main__":
    main()
