"""infra/slurm.py under a real Slurm of one node. As root: unshare --net sh -c 'ip link set lo up; pytest -m slurm'"""

import contextlib
import http.server
import os
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from oop_workflows import run, status
from tests import kit
from tests.conftest import wait_for_listener

pytestmark = pytest.mark.slurm

RECIPE = Path(__file__).parents[1] / "infra" / "slurm.py"
OOP = [sys.executable, "-m", "oop_workflows.cli"]
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
KillWait=2
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=node Default=YES State=UP
"""


def call(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def job_states():
    return call("squeue", "--states=all", "--noheader", "--sort=i", "--format=%T").split()


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(1)


@contextlib.contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    assert list(psutil.net_if_addrs()) == ["lo"], "Slurm listens on every interface, so give it only loopback."
    call("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")  # With 127.0.0.1 alone, Slurm resolves no address.
    (folder := tmp_path / "slurm").mkdir()
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=socket.gethostname().split(".")[0]))
    (folder / "munge.key").write_bytes(os.urandom(128))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.chdir(tmp_path)
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with contextlib.ExitStack() as daemons:
        daemons.enter_context(started("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files))
        wait_until((folder / "munge.socket").exists)
        for command, port in (["slurmctld", "-D"], 6817), (["slurmd", "-D", "-N", "node"], 6818):
            daemon = daemons.enter_context(started(*command))
            wait_for_listener(port, lambda daemon=daemon: daemon.poll() is None)
        yield
        call("scancel", "--me")
        wait_until(lambda: not call("squeue", "--noheader"))


@pytest.fixture
def photos(tmp_path):
    """A list of twelve photos on a web server, which withholds the last six until `photos.release` is set."""
    contents = {f"/{number:02d}.png": kit.encoded(kit.photo(seed=number), "PNG") for number in range(12)}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.command == "GET" and self.path >= "/06":
                server.is_withholding = True
                server.release.wait()
            with contextlib.suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Length", str(len(contents[self.path])))
                self.end_headers()
                self.wfile.write(contents[self.path] if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.release, server.is_withholding, server.list = threading.Event(), False, tmp_path / "photos.txt"
        server.list.write_text("\n".join(f"http://127.0.0.1:{server.server_port}{path}" for path in contents))
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.release.set()
        server.shutdown()


def recipe(photos, *options):
    command = [*OOP, "run", photos.list, "-o", "out", "--shard-size", "2", "--top-k", "10"]
    return [sys.executable, RECIPE, "--jobs=1", "--cores=2", "--interface=lo", *options, "--", *command]


def test_workers_arrive_late_are_killed_at_their_time_limit_and_are_replaced(slurm, photos):
    call("scontrol", "update", "PartitionName=main", "State=DOWN")
    with open("said", "w") as said, started(*recipe(photos, "--time=1"), stderr=said) as launcher:
        wait_until(lambda: "waiting for workers" in Path("said").read_text() and job_states() == ["PENDING"])
        call("scontrol", "update", "PartitionName=main", "State=UP")
        wait_until(lambda: photos.is_withholding and job_states()[0] == "TIMEOUT")
        assert not status("out").complete
        photos.release.set()
        assert launcher.wait(600) == 0, Path("said").read_text()
    wait_until(lambda: not call("squeue", "--noheader"))
    assert job_states()[0] == "TIMEOUT" and len(job_states()) > 1
    assert not re.search("Traceback|ERROR", Path("said").read_text())
    assert not list(Path("slurm-logs").glob(".*")), "The key was left behind."
    assert run(photos.list, "inline", shard_size=2, top_k=10, executor="inline").done == 12
    assert kit.table("out").equals(kit.table("inline"))


def test_jobs_that_slurm_refuses_end_the_command(slurm, photos):
    ended = subprocess.run(recipe(photos, "--partition=absent"), capture_output=True, text=True, timeout=600)
    assert ended.returncode == 1
    assert "invalid partition" in ended.stderr and "before any worker started" in ended.stderr
