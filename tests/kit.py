"""Small datasets, and a proposer that costs nothing and misbehaves on demand."""

import contextlib
import ctypes
import dataclasses
import io
import itertools
import os
import signal
import sys
import tarfile
import threading
import time
import warnings
import zipfile
from types import SimpleNamespace
from unittest import mock

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from oop_dist.executors.jobs import Execution
from oop_dist.output import writer
from oop_dist.runs import driver
from oop_dist.runs.method import Method
from oop_dist.storage import Storage, urls
from oop_kernels.proposals import Proposals
from oop_kernels.settings import Settings

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # a cluster's workers cannot import the tests

CRASH, HANG, RAISE, SLOW, NOTHING = 251, 252, 253, 254, 255
DETECTOR = {"classes": ["even", "odd"], "threshold": 0.5, "upright": False}


class StandIn:
    """What a run needs of a proposer, around a subclass's `__call__(rgb, size)`."""

    def __init__(self, settings):
        pass

    def working_size(self, width, height):
        return width, height

    first_size = working_size

    def cost(self, size):
        return SimpleNamespace(work=1, memory=0)

    def search_image(self, source):
        return self(source.rgb, source.size), 1


@dataclasses.dataclass(frozen=True)
class StandInMethod(Method):
    """Searches with `stand_in(settings)`. With `detector`, the run's settings say that it gives classes."""

    stand_in: type = StandIn
    detector: dict | None = None

    def describe(self):
        return super().describe() | ({"detector": self.detector} if self.detector else {})

    def build(self):
        return self.stand_in(self.settings)


class ByShade(StandIn):
    """Three boxes whose score is the image's shade, so a row shows which content it came from."""

    def __call__(self, rgb, size):
        shade = int(rgb[0, 0, 0])
        if shade == CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        if shade == HANG:
            ctypes.PyDLL(None).sleep(600)  # keeps the GIL, as a stuck decoder would
        if shade == RAISE:
            raise ZeroDivisionError("no luck")
        if shade == SLOW:
            time.sleep(0.1)
        if shade == NOTHING:
            return Proposals.empty()
        return Proposals([[4, 3, 4, 2, 0.5]] * 3, [[0, 0, *size]] * 3, [shade] * 3)


class WithClasses(ByShade):
    """For `DETECTOR`: the class of a box says whether the image's shade plus the box's rank is even."""

    def __call__(self, rgb, size):
        boxes = super().__call__(rgb, size)
        names = [DETECTOR["classes"][(int(score) + rank) % 2] for rank, score in enumerate(boxes.scores)]
        return dataclasses.replace(boxes, classes=names)


def crash_on_size(monkeypatch, size, log):
    """Make `map_images` kill the worker process that opens an image of this size. `log` gets a line each time."""

    def processor(storage, build, **options):
        from oop_dist import processing

        def build_crashing():
            open_image = processing.open_image

            def open_or_crash(*arguments, **keywords):
                if (image := open_image(*arguments, **keywords)).size == size:
                    with open(log, "a") as file:
                        file.write("crash\n")
                    os.kill(os.getpid(), signal.SIGKILL)
                return image

            processing.open_image = open_or_crash
            return build()

        return processing.ImageProcessor(storage, build_crashing, **options)

    monkeypatch.setattr("oop_dist.processing.ImageProcessor", processor)


def encoded(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def png(shade):
    return encoded(Image.new("RGB", (8, 6), (shade,) * 3), "PNG")


def shades(count, start=0):
    return {f"{shade:03d}.png": png(shade) for shade in range(start, start + count)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def tar(files, mode="w", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def _tiny_model():
    np.savez(buffer := io.BytesIO(), about='{"preset": "paper"}')
    return buffer.getvalue()


_MODEL = _tiny_model()


def run(
    inputs, output, execution=None, *, storage=None, timeout=None, top_k=1000, shard_size=3, proposer=ByShade, **options
):
    settings = Settings("paper", top_k, model=_MODEL)
    method = StandInMethod(settings, timeout=timeout, stand_in=proposer, detector=options.pop("detector", None))
    inputs = inputs if isinstance(inputs, list) else [inputs]
    storage = storage or Storage(patience=0.01)
    request = driver.Request(inputs, urls.absolute(output), method, storage, shard_size=shard_size, **options)
    return driver.run(request, execution or Execution("inline"))


def table(url, options=None):
    frame = pd.read_parquet(url, storage_options=options).drop(columns=["seconds"], errors="ignore")
    order = ["image_id", "proposal_rank"] if "proposal_rank" in frame else ["image_id"]
    return frame.assign(shard=frame.shard.astype(int)).sort_values(order, ignore_index=True)


def images(output, options=None):
    rows = table(f"{output}/_images", options).set_index("image_id")
    assert rows.index.is_unique
    return rows


def found(output, options=None):
    """Each image's shade, or the cause of its failure; and a check that the two tables agree."""
    rows, proposals = images(output, options), table(str(output), options)
    assert proposals.groupby("image_id").size().to_dict() == rows.n_proposals[rows.n_proposals > 0].to_dict()
    causes = {image_id: error.partition(":")[0] for image_id, error in rows.error.dropna().items()}
    scores = dict(zip(proposals.image_id, map(int, proposals.score), strict=True))
    return dict.fromkeys(rows.index) | scores | causes


def expected(count, start=0, prefix=""):
    return {f"{prefix}{shade:03d}.png": shade for shade in range(start, start + count)}


def photo(width=96, height=64, seed=0):
    """Smooth, coloured and without symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def write_raster(path, samples, driver="GTiff", **options):
    """Write (H, W, bands) samples with GDAL, and return the path."""
    import rasterio

    height, width, count = samples.shape
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(path, "w", driver, width, height, count, dtype=samples.dtype, **options) as dataset,
    ):
        dataset.write(samples.transpose(2, 0, 1))
    return path


@contextlib.contextmanager
def s3_requests():
    """A list of the operation and key of each request that this process sends to S3 in the block."""
    from s3fs import S3FileSystem

    requests, call = [], S3FileSystem._call_s3

    async def noted(self, operation, *arguments, **keywords):
        requests.append((operation, keywords.get("Key", "")))
        return await call(self, operation, *arguments, **keywords)

    S3FileSystem.clear_instance_cache()  # An instance keeps the methods that it was made with.
    with mock.patch.object(S3FileSystem, "_call_s3", noted):
        yield requests
    S3FileSystem.clear_instance_cache()


class Killed(BaseException):
    """Stands for the end of the process: nothing catches it."""


def interrupted_run(inputs, output, shards, **options):
    """A run that is killed once it has published so many shards. Returns None if it was."""
    publish, count, lock = writer.publish, itertools.count(), threading.Lock()

    def publish_some(*arguments):
        with lock:
            if next(count) >= shards:
                raise Killed
            return publish(*arguments)

    with mock.patch.object(writer, "publish", publish_some), contextlib.suppress(Killed):
        return run(inputs, output, **options)
