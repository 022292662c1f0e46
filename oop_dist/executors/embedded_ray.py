"""Starting a Ray of our own that stays on loopback.

By default Ray listens on every interface, and its API server asks cloud metadata addresses where it is running.
"""

import contextlib
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from unittest import mock

from oop_dist.executors.task import ONE_THREAD
from oop_kernels.errors import UsageError


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Any Ray node that is started inside this block talks to nothing but this machine."""
    # Read when Ray is imported, here and in every process that it starts later.
    os.environ.update(
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0"
    )
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    imported_before = "ray" in sys.modules
    from ray._private import node, ray_constants

    if imported_before and ray_constants.ENABLE_RAY_CLUSTER:
        raise UsageError("Ray was imported before it could be confined to this machine; call ray.init() yourself.")
    with mock.patch.object(node.Node, "start_api_server"), mock.patch.dict(os.environ, ONE_THREAD):
        yield


def start(workers: int) -> None:
    with loopback_only():
        import ray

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
        )
