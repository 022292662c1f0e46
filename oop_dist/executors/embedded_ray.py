"""Starting a Ray of our own that stays on loopback.

By default Ray listens on every interface, and its API server asks cloud metadata addresses where it is running.
"""

import contextlib
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from unittest import mock

from oop_dist.executors.task import ONE_THREAD
from oop_kernels.errors import OopError

_LEAST_FREE_BYTES = 2**22
_TOKEN = secrets.token_hex(32)  # one for this process's life, because Ray keeps the first that it reads
_SWITCHES = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Any Ray node that is started inside this block talks to nothing but this machine."""
    token = {"RAY_AUTH_TOKEN": os.getenv("RAY_AUTH_TOKEN") or _TOKEN}
    with mock.patch.dict(os.environ, dict.fromkeys(_SWITCHES, "0") | token | ONE_THREAD):
        from ray._private import node, ray_constants

        # The constants were read from the environment when Ray was imported, which may have been earlier.
        with (
            mock.patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
            mock.patch.object(node.Node, "start_api_server"),
        ):
            yield


@contextlib.contextmanager
def running(workers: int) -> Iterator[None]:
    # Ray would wait half a minute for a file that it could not write, and not say why.
    folder = os.getenv("RAY_TMPDIR") or os.getenv("TMPDIR") or "/tmp"
    if os.path.isdir(folder) and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise OopError(f"Ray cannot start, because {folder} is full; make room, or set TMPDIR to another folder.")
    with loopback_only():
        import ray

        try:
            ray.init(
                address="local",
                num_cpus=workers,
                # Stating these stops Ray from probing for accelerators, which for TPUs asks a metadata address.
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                object_store_memory=2**28,  # only small results pass through it
                logging_level=logging.ERROR,
                log_to_driver=False,
                # With no dashboard to read them, these only take time from the workers.
                _system_config={"enable_metrics_collection": False, "task_events_report_interval_ms": 0},
            )
            yield
        finally:
            ray.shutdown()
