"""Process-wide settings for workers. They are never applied to a caller's own process."""

import os
import sys

# There is a worker for each core, so libraries get one thread each. Arrow follows OpenMP's variable.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "GDAL_NUM_THREADS"), "1"
)


def configure_worker() -> None:
    """Keep OpenCV, BLAS, Arrow and GDAL on one thread, also in a cluster's worker that has already loaded them."""
    os.environ.update(ONE_THREAD)
    if hasattr(opencv := sys.modules.get("cv2"), "setNumThreads"):
        opencv.setNumThreads(1)  # type: ignore[union-attr]
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(1)
    if "numpy" in sys.modules:
        import threadpoolctl

        threadpoolctl.threadpool_limits(1)
