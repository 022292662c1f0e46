"""Every executor is held to the same tests."""

import ipaddress
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import psutil
import pytest

from oop_dist.errors import IncompleteError, StorageError
from oop_dist.executors.budget import Budget
from oop_dist.executors.jobs import Execution, Workers, run_job
from oop_dist.storage import Storage
from oop_kernels.errors import UsageError
from tests import kit
from tests.kit import expected, found, png, run, shades, tar, write


@pytest.fixture(scope="module", params=["local", "dask", "ray"])
def execution(request):
    if request.param == "dask":
        from oop_dist.executors.on_dask import local_cluster

        with local_cluster(2) as cluster:
            yield Execution("dask", address=cluster.scheduler_address)
    else:
        if request.param == "ray":
            request.getfixturevalue("ray_cluster")
        yield Execution(request.param, workers=2)


def test_s3_to_s3_equals_a_run_in_one_process(execution, s3, tmp_path):
    files, storage = shades(7) | {"a.tar": tar(shades(5)), "bad.jpg": b"?"}, Storage(s3.options)
    for name, content in files.items():
        storage.write(f"{s3.url}/in/{name}", content)
    assert run(f"{s3.url}/in", f"{s3.url}/out", execution, storage=storage).state.complete
    run(write(tmp_path / "in", files), tmp_path / "out")
    assert kit.table(f"{s3.url}/out", s3.options).equals(kit.table(tmp_path / "out"))
    assert found(f"{s3.url}/out", s3.options) == found(tmp_path / "out")
    for file in storage.walk(f"{s3.url}/out"):
        assert s3.options["secret"].encode() not in storage.read(file.url)


def test_images_that_kill_or_hang_their_worker_fail_alone(execution, tmp_path):
    folder = write(tmp_path / "in", shades(6) | {"001.png": png(kit.CRASH), "004.png": png(kit.HANG)})
    assert run(folder, tmp_path / "out", execution, timeout=2).state.complete
    assert found(tmp_path / "out") == expected(6) | {"001.png": "crash", "004.png": "timeout"}


@pytest.mark.parametrize("state_bytes", [1, 2**17])
def test_state_is_set_up_once_and_a_lost_unit_is_retried(execution, tmp_path, state_bytes):
    def work(state, unit):
        if unit == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return state, os.getpid()

    results = dict(run_job(work, range(12), bytes(state_bytes), execution, setup=lambda _: os.urandom(16)))
    assert sorted(results) == list(range(12))
    assert len(set(results.values())) == len({pid for _, pid in results.values()})


def test_errors_arrive_as_themselves(execution):
    def work(_, unit):
        if isinstance(unit, Exception):
            raise unit

    with pytest.raises(UsageError, match=r"^Wrong\.$"):
        list(run_job(work, [UsageError("Wrong.")], None, execution))
    finished = []
    with pytest.raises(IncompleteError, match=r"^Down\.$"):
        finished.extend(unit for unit, _ in run_job(work, [1, StorageError("Down."), 2], None, execution))
    assert sorted(finished) == [1, 2]


def test_an_outage_stops_the_job_and_its_queued_tasks(execution, tmp_path):
    def work(_, unit):
        (tmp_path / str(unit)).touch()
        time.sleep(0.2)
        raise StorageError("Down.")

    with Workers(replace(execution, workers=None)) as workers:
        with pytest.raises(IncompleteError):
            list(workers.map(work, range(300), None))
        assert list(workers.map(lambda _, unit: unit, [7], None)) == [(7, 7)]
    assert len(os.listdir(tmp_path)) < 250


def test_everything_stays_on_loopback(execution):
    list(run_job(lambda *_: None, [0], None, execution))
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        try:
            command, connections = process.cmdline(), process.net_connections("inet")
        except psutil.NoSuchProcess:
            continue
        assert not any(word.endswith("dashboard/dashboard.py") for word in command)
        for host in (address.ip for end in connections for address in (end.laddr, end.raddr) if address):
            assert ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback, command


def test_workers_keep_every_library_on_one_thread(execution):
    def threads(*_):
        import cv2
        import pyarrow
        import rasterio.env
        import scipy.linalg  # noqa: F401
        import threadpoolctl

        blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return cv2.getNumThreads(), pyarrow.cpu_count(), rasterio.env.get_gdal_config("GDAL_NUM_THREADS"), blas

    assert [found for _, found in run_job(threads, range(2), None, execution)] == [(1, 1, 1, {1})] * 2


def test_a_clusters_worker_that_loaded_the_libraries_earlier_is_put_on_one_thread():
    program = """
import cv2, pyarrow, threadpoolctl
cv2.setNumThreads(4), pyarrow.set_cpu_count(4), threadpoolctl.threadpool_limits(2)
from oop_dist.executors.worker_settings import configure_worker
configure_worker()
assert {cv2.getNumThreads(), pyarrow.cpu_count(), *(p["num_threads"] for p in threadpoolctl.threadpool_info())} == {1}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_outage_stops_the_job_early(tmp_path):
    def work(_, unit):
        (tmp_path / str(unit)).touch()
        raise StorageError("Down.")

    with pytest.raises(IncompleteError):
        list(run_job(work, range(1000), None, Execution("inline")))
    assert len(os.listdir(tmp_path)) < 10


def test_large_images_take_turns():
    budget, inside, seen = Budget(f"test-{os.getpid()}", 2**30), [], []

    def hold(amount):
        with budget.reserve(amount):
            inside.append(amount)
            seen.append(list(inside))
            time.sleep(0.1)
            inside.remove(amount)

    threads = [threading.Thread(target=hold, args=(mebibytes << 20,)) for mebibytes in (600, 600, 400, 400, 5000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 5
    assert all(sum(together) <= 2**30 or len(together) == 1 for together in seen)
