"""A version of Ray that cannot be kept on loopback is refused."""

import subprocess
import sys
from unittest import mock

import psutil
import pytest
import ray

from oop_dist.executors import embedded_ray
from oop_kernels.errors import OopError

LISTENER = "import socket, sys; server = socket.create_server(('127.0.0.1', 0)); print(flush=True); sys.stdin.read()"


def start():
    with embedded_ray.running(workers=1):
        pass


@pytest.fixture
def init(monkeypatch):
    monkeypatch.setattr(ray, "init", stand_in := mock.Mock())
    return stand_in


@pytest.mark.parametrize("name", ["ray_constants.ENABLE_RAY_CLUSTER", "node.Node.start_api_server"])
def test_without_a_private_name_nothing_starts(monkeypatch, init, name):
    monkeypatch.delattr(f"ray._private.{name}")
    with pytest.raises(OopError, match="--executor local"):
        start()
    init.assert_not_called()


def test_if_ray_would_pick_another_address_nothing_starts(monkeypatch, init):
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "192.0.2.1")
    with pytest.raises(OopError, match="--executor local"):
        start()
    init.assert_not_called()


def test_a_ray_that_listens_on_every_interface_is_shut_down(monkeypatch, init):
    """A real listener on loopback, which is reported as a wider one."""
    children, real = [], psutil.Process.net_connections

    def listen(**_):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        children.append(subprocess.Popen([sys.executable, "-c", LISTENER], **pipes))
        children[-1].stdout.readline()

    def widened(*arguments):
        return [end._replace(laddr=end.laddr._replace(ip="0.0.0.0")) for end in real(*arguments)]

    init.side_effect = listen
    monkeypatch.setattr(ray, "shutdown", lambda: children[-1].communicate())
    start()
    monkeypatch.setattr(psutil.Process, "net_connections", widened)
    with pytest.raises(OopError, match="--executor local"):
        start()
    assert [child.returncode for child in children] == [0, 0]
