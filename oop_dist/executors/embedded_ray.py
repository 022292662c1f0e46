"""Starting a Ray of our own that stays on loopback.

By default Ray listens on every interface, and its API server asks cloud metadata addresses where it is running. It has
no public switch for either. So private names are used, and a version on which they do not work is refused.
"""

import contextlib
import faulthandler
import ipaddress
import logging
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from importlib import metadata
from typing import Any
from unittest import mock

import psutil

from oop_dist.executors.environment import restoring_environment
from oop_dist.executors.worker_settings import ONE_THREAD
from oop_kernels.errors import OopError

_SWITCHES = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED")
_LEAST_FREE_BYTES = 2**22
_UV_SWITCH = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"


@contextlib.contextmanager
def connecting() -> Iterator[Any]:
    """Give the `ray` module, and afterwards undo what importing it and `ray.init` change in the caller's process."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(restoring_environment())
        undo.callback(setattr, sys, "excepthook", sys.excepthook)
        if not faulthandler.is_enabled():
            undo.callback(faulthandler.disable)
        on_terminate = signal.getsignal(signal.SIGTERM)
        if on_terminate is not None and threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGTERM, on_terminate)
        import ray

        undo.callback((logger := logging.getLogger("ray")).setLevel, logger.level)
        # Under `uv run`, Ray would upload the current folder and rebuild the environment.
        if _UV_SWITCH not in os.environ:
            undo.enter_context(mock.patch(f"ray._private.ray_constants.{_UV_SWITCH}", False, create=True))
        yield ray


@contextlib.contextmanager
def loopback_only() -> Iterator[Any]:
    """Give the `ray` module. Any node that is started inside this block talks to nothing but this machine.

    Raises:
        OopError: before anything starts, if this version of Ray cannot be kept on loopback.
    """
    with connecting() as ray, contextlib.ExitStack() as patches:
        os.environ.update(dict.fromkeys(_SWITCHES, "0") | ONE_THREAD)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        _forget_token()
        try:
            # Ray read this constant from the environment when it was imported.
            patches.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            patches.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        except (ImportError, AttributeError):
            raise _refusal() from None
        if not _is_loopback(ray.util.get_node_ip_address()):
            raise _refusal()
        yield ray


@contextlib.contextmanager
def running(workers: int) -> Iterator[None]:
    """An embedded Ray with this many CPUs, for the length of the block."""
    # Ray would wait half a minute for a file that it could not write, and not say why.
    folder = os.getenv("RAY_TMPDIR") or os.getenv("TMPDIR") or "/tmp"
    if os.path.isdir(folder) and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
        raise OopError(f"Ray cannot start, because {folder} is full; make room, or set TMPDIR to another folder.")
    others = set(psutil.Process().children(recursive=True))
    with contextlib.ExitStack() as started:
        started.callback(_forget_token)
        with loopback_only() as ray, contextlib.ExitStack() as patches:
            # There is no cluster to scale and no log to forward, and these two processes would poll all the time.
            for unused in ("start_monitor", "start_log_monitor"):
                patches.enter_context(mock.patch(f"ray._private.node.Node.{unused}", create=True))
            started.callback(ray.shutdown)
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
        if any(map(_listens_beyond_loopback, set(psutil.Process().children(recursive=True)) - others)):
            raise _refusal()
        yield


def _forget_token() -> None:
    """Clear Ray's cached authentication token, so that ours and that of the caller's own cluster are not mixed up."""
    with contextlib.suppress(KeyError, AttributeError):  # Older versions have no tokens.
        sys.modules["ray._raylet"].AuthenticationTokenLoader.instance().reset_cache()


def _listens_beyond_loopback(process: psutil.Process) -> bool:
    try:
        sockets = process.net_connections("tcp")
    except psutil.Error:
        return False
    return any(end.status == psutil.CONN_LISTEN and not _is_loopback(end.laddr.ip) for end in sockets)


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def _refusal() -> OopError:
    return OopError(
        f"Ray {metadata.version('ray')} cannot be kept off the network, so it is not used on its own. "
        "Use --executor local, or start a cluster yourself and give its --address."
    )
