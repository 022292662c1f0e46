"""Importing and calling us leaves the caller's process as it was. Each case runs in a fresh interpreter."""

import json
import subprocess
import sys

import pytest

from tests import kit

PROGRAM = """
import json, logging, os, signal, sys, warnings, faulthandler
from concurrent.futures import ThreadPoolExecutor
# What these do on import is their own affair.
import cv2, numba, numpy, pandas, pyarrow, rasterio, scipy.linalg, threadpoolctl
from numba.core import caching, codegen, dispatcher
from PIL import Image

executor = sys.argv[1]
if executor in ("ray", "dask", "dask threads"):
    __import__("ray" if executor == "ray" else "distributed")


def state():
    loggers = {name: logging.getLogger(name) for name in ("", "oop_kernels", "ray", "distributed", "PIL", "numba")}
    classes = codegen.CPUCodeLibrary, codegen.JITCodeLibrary, caching.Cache, caching.CacheImpl, dispatcher.Dispatcher
    return {
        **{f"${name}": value for name, value in os.environ.items()},
        **{f"signal {number}": repr(signal.getsignal(number)) for number in signal.valid_signals()},
        **{f"logger {name}": repr((one.level, one.handlers, one.filters)) for name, one in loggers.items()},
        **{f"{one.__name__}.{name}": id(value) for one in classes for name, value in vars(one).items()},
        "blocked signals": repr(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "timer is running": signal.getitimer(signal.ITIMER_REAL)[0] > 500,
        "hooks": (id(sys.excepthook), faulthandler.is_enabled()),
        "OpenCV's threads": cv2.getNumThreads(),
        "Arrow's threads": pyarrow.cpu_count(),
        "BLAS's threads": sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()[:blas_count]}),
        "Pillow": (Image.MAX_IMAGE_PIXELS, "HEIF" in Image.OPEN),
        "random numbers": numpy.random.get_state()[1].tobytes().hex(),
    }


if __name__ == "__main__":
    options = {"executor": executor, "workers": 1}
    if executor == "dask threads":
        import distributed

        private = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
        cluster = distributed.LocalCluster(n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", **private)
        options = {"executor": "dask", "address": cluster.scheduler_address}
    cv2.setNumThreads(3), pyarrow.set_cpu_count(3), threadpoolctl.threadpool_limits(2)
    blas_count = len(threadpoolctl.threadpool_info())
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 1000)
    before = state()

    import oop_kernels, oop_workflows

    assert oop_workflows.run("photos", "out", top_k=5, **options).done == 2
    if executor == "inline":
        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(oop_kernels.propose, [Image.open("photos/0.png").convert("RGB")] * 8))
        oop_workflows.crops("out", "crops", top_k=1, executor="inline")
        oop_workflows.show("out", "gallery.html")
    after = state()
    changes = {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}
    print(json.dumps(changes))
"""


@pytest.mark.parametrize("executor", ["inline", "local", "ray", "dask", "dask threads"])
def test_nothing_global_changes(tmp_path, executor):
    kit.write(tmp_path / "photos", {f"{seed}.png": kit.encoded(kit.photo(seed=seed), "PNG") for seed in range(2)})
    (tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, "program.py", executor], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {}
