import os
import signal
import threading
import time

import psutil
import pytest

from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Execution, Workers
from oop_dist.processing import map_images
from oop_dist.sources import list_images
from oop_dist.storage import Storage
from tests import kit
from tests.kit import found, png, run, shades, write


def test_any_work_on_images_survives_those_that_crash_or_hang_it(tmp_path):
    class Work(kit.ByShade):
        def working_size(self, extra, width, height):
            return width, height

        def __call__(self, extra, picture):
            return extra + int(super().__call__(picture.rgb, picture.size).scores[0])

    bad = {"001.png": png(kit.CRASH), "002.png": png(kit.HANG), "005.png": b""}
    items = list_images([write(tmp_path, shades(7) | bad)], Storage())
    with Workers(Execution("local", 2)) as workers:
        results = map_images(workers, Storage(), items, [100] * 7, lambda: Work(None), label="", timeout=0.3)
        outcomes = [result.cause if isinstance(result, ImageError) else result for result in results]
    assert outcomes == [100, "crash", "timeout", 103, 104, "empty", 106]


@pytest.mark.parametrize("with_parent", [False, True])
def test_time_spent_suspended_is_no_timeout(tmp_path, with_parent):
    """The worker is suspended past its limit, and then so is the child that tries the image again."""
    stops = write(tmp_path / "stops", {".keep": b""})

    class Suspended(kit.ByShade):
        def __call__(self, rgb, size):
            (stops / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGSTOP)
            return super().__call__(rgb, size)

    def wake():
        while not is_over.wait(0.05):
            for file in stops.glob("[0-9]*"):
                file.unlink()
                process = psutil.Process(int(file.name))
                parents = [process.parent()] if with_parent and process.ppid() != os.getpid() else []
                for parent in parents:
                    parent.suspend()
                time.sleep(2.5)
                for sleeper in (*parents, process):
                    sleeper.resume()

    is_over, waker = threading.Event(), threading.Thread(target=wake)
    waker.start()
    try:
        run(
            write(tmp_path / "in", shades(1, 7)), tmp_path / "out", Execution("local", 1), timeout=2, proposer=Suspended
        )
    finally:
        is_over.set()
        waker.join()
    assert found(tmp_path / "out") == {"007.png": 7}
