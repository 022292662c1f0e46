"""The ways to reach a Ray cluster that is already running: as a node, as a client, and through its job server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from oop_dist.executors.embedded_ray import loopback_only
from oop_workflows import run
from tests import kit
from tests.conftest import free_port

pytestmark = pytest.mark.cluster

OOP = [sys.executable, "-m", "oop_workflows.cli"]


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """The ports of a one-node cluster with Ray's client server and job server."""
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    start_api_server, home = Node.start_api_server, tmp_path_factory.mktemp("home")
    # Without this file, which `ray up` leaves on a head, the job server asks metadata addresses which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    ports = {"ray_client_server_port": free_port(), "dashboard_port": free_port()}
    with loopback_only():
        Node.start_api_server = start_api_server
        os.environ.update(
            HOME=str(home),
            # It reports to Ray's makers that its reports are switched off. This sends that report to itself.
            RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{ports['dashboard_port']}/",
            RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S="300",  # for a busy machine
        )
        cluster = Cluster()
        try:
            node = cluster.add_node(num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=True, **ports)
            yield ports | {"address": cluster.address, "socket": Path(node.raylet_socket_name)}
        finally:
            cluster.shutdown()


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


def test_a_client_address(head, command, tmp_path):
    assert_same_as_inline(call(*command, f"--address=ray://127.0.0.1:{head['ray_client_server_port']}"), tmp_path)


def test_the_job_server(head, command, tmp_path):
    submit = [Path(sys.executable).with_name("ray"), "job", "submit"]
    done = call(*submit, f"--address=http://127.0.0.1:{head['dashboard_port']}", "--", *command)
    assert_same_as_inline(done, tmp_path)


def test_a_machine_that_is_no_node_is_told_what_to_do(head, command):
    """What such a machine lacks is a node's socket file."""
    hidden = head["socket"].rename(head["socket"].with_name("hidden"))
    try:
        done = call(*command, f"--address={head['address']}")
    finally:
        hidden.rename(head["socket"])
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "ray job submit" in line and "ray://127.0.0.1:10001" in line
