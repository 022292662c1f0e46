"""The ways to reach a Ray cluster that is already running: as a node, as a client, and through its job server."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from ray._private.node import Node
from ray.cluster_utils import Cluster

from oop_dist.executors import on_ray
from oop_dist.executors.embedded_ray import loopback_only
from oop_workflows import run
from tests import kit
from tests.conftest import free_port, wait_for_listener

pytestmark = pytest.mark.cluster

OOP = [sys.executable, "-m", "oop_workflows.cli"]
DIE_ONCE = """
import os, sys
if "--mode=specific-server" in sys.orig_argv and not os.path.exists(marker := __file__ + ".died"):
    open(marker, "w").close()
    os._exit(1)
"""


@contextlib.contextmanager
def one_node(**options):
    cluster = Cluster()
    try:
        yield cluster.add_node(num_cpus=2, num_gpus=0, resources={"TPU": 0}, **options)
    finally:
        cluster.shutdown()


@pytest.fixture
def head(tmp_path):
    """A node with Ray's client server, and that server's port. The first client's own server dies as it starts."""
    (tmp_path / "sitecustomize.py").write_text(DIE_ONCE)
    with loopback_only():
        os.environ.update(PYTHONPATH=str(tmp_path), RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S="20")
        os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # As in our image. Without it, later servers die too, by chance.
        with one_node(include_dashboard=False, ray_client_server_port=(port := free_port())) as node:
            wait_for_listener(port)
            yield node, port


@pytest.fixture
def job_server(tmp_path):
    """The address of Ray's real job server, which is kept from both of its calls to the outside."""
    start_api_server, address = Node.start_api_server, f"http://127.0.0.1:{(port := free_port())}"
    # Without this file, which `ray up` leaves on a head, it asks metadata addresses which cloud it is on.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with loopback_only():
        Node.start_api_server = start_api_server
        # It tells Ray's makers that its reports are switched off. Here it tells itself.
        os.environ.update(HOME=str(tmp_path), RAY_USAGE_STATS_REPORT_URL=address)
        with one_node(include_dashboard=True, dashboard_port=port):
            yield address


@pytest.fixture
def command(tmp_path):
    photos = {f"{seed}.png": kit.encoded(kit.photo(seed=seed), "PNG") for seed in range(4)}
    return [*OOP, "run", str(kit.write(tmp_path / "photos", photos)), "-o", str(tmp_path / "out"), "--shard-size=2"]


def assert_same_as_inline(done, tmp_path):
    assert done.returncode == 0, done.stdout + done.stderr
    assert run(tmp_path / "photos", tmp_path / "inline", executor="inline", shard_size=2).done == 4
    assert kit.table(tmp_path / "out").equals(kit.table(tmp_path / "inline"))


def call(*words):
    return subprocess.run(words, capture_output=True, text=True, timeout=600)


def test_a_client_address_though_the_first_attempt_fails(head, command, tmp_path):
    assert_same_as_inline(call(*command, f"--address=ray://127.0.0.1:{head[1]}"), tmp_path)
    assert (tmp_path / "sitecustomize.py.died").exists()


def test_a_head_that_is_still_opening_its_port_is_waited_for():
    with socket.socket() as late:
        late.bind(("127.0.0.1", 0))
        threading.Timer(0.5, late.listen).start()
        on_ray._require_listener(f"ray://127.0.0.1:{late.getsockname()[1]}")
        assert late.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)


def test_the_job_server(job_server, command, tmp_path):
    submit = [Path(sys.executable).with_name("ray"), "job", "submit"]
    done = call(*submit, f"--address={job_server}", "--", *command)
    assert_same_as_inline(done, tmp_path)


def test_a_machine_that_is_no_node_is_told_what_to_do(head, command):
    """What such a machine lacks is a node's socket file."""
    node, _ = head
    Path(node.raylet_socket_name).unlink()
    done = call(*command, f"--address={node.address}")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "ray job submit" in line and "ray://127.0.0.1:10001" in line
