"""Whatever goes wrong, the command ends in one `Error:` line and no traceback."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from oop_dist.executors.warmup import warm_proposer
from oop_dist.runs import driver
from oop_kernels import Settings
from tests import kit


@pytest.fixture
def start(tmp_path):
    warm_proposer(Settings("paper"))  # Otherwise a first start would also say that it is compiling.
    photos = kit.write(
        tmp_path / "in", {f"{seed}.png": kit.encoded(kit.photo(seed=seed), "PNG") for seed in range(400)}
    )
    command = [sys.executable, "-m", "oop_workflows.cli", "run", photos, "-o", tmp_path / "out", "--preset", "paper"]
    return lambda executor: subprocess.Popen(
        [*command, "--executor", executor, "--workers", "1", "--shard-size", "1", "-q"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def child(process, word):
    """Waits for the child whose command line has this word."""
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for found in psutil.Process(process.pid).children():
                if any(part.endswith(word) for part in found.cmdline()[:1] + found.cmdline()[-1:]):
                    return found
        time.sleep(0.01)
    pytest.fail(process.stderr.read())


def test_ctrl_c_while_dask_starts(start):
    with start("dask") as process:
        child(process, "--multiprocessing-fork")
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("Error: Interrupted.\n", 1)


def test_a_dead_raylet(start, tmp_path):
    with start("ray") as process:
        while not (tmp_path / "out/shard=000000").exists():
            assert process.poll() is None
            time.sleep(0.01)
        child(process, "/raylet").kill()
        errors = process.communicate()[1]
    assert process.returncode == 1 and errors.count("Error:") == 1 and "Traceback" not in errors
    assert errors.splitlines()[-1].startswith("Error:")


def test_an_unexpected_error(oop, monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "run", lambda *_: {}["http://hunter2@127.0.0.1/a?hunter2"])
    exit_status, said = oop("run", tmp_path, "-o", tmp_path / "out")
    assert (exit_status, said.count("\n")) == (1, 1) and said.startswith("Error: KeyError") and "hunter2" not in said


def test_a_full_temporary_folder(oop, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    monkeypatch.setattr(driver, "_compile_aloud", lambda method: None)
    exit_status, said = oop(
        "run", kit.write(tmp_path / "in", kit.shades(1)), "-o", tmp_path / "out", "--executor", "ray"
    )
    assert (exit_status, said.count("\n")) == (1, 1) and "is full" in said
