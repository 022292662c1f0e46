"""What a cluster's autoscaler sees of a job, and what the user sees while it has no workers."""

import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import pytest

from oop_dist.executors.jobs import Execution, Workers, run_job


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_file(path, unit):
    wait_until(path.exists)
    return unit


@pytest.fixture
def empty_cluster():
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(
        n_workers=0, threads_per_worker=4, processes=False, host="127.0.0.1", protocol="tcp", **options
    ) as cluster:
        yield cluster


def test_dask_sees_every_task_and_the_driver_says_that_it_waits(empty_cluster, tmp_path, capsys):
    execution = Execution(address=empty_cluster.scheduler_address, progress=True)
    with Workers(execution) as workers, ThreadPoolExecutor(1) as driver:
        job = driver.submit(dict, workers.map(wait_for_file, range(200), tmp_path / "go", label="Images"))
        try:
            wait_until(lambda: workers.waited > 0)
            assert workers.count() == 0
            empty_cluster.scale(1)
            # Dask assumes half a second for a new kind of task, and gives a thread five seconds of work.
            wait_until(lambda: workers.count() == 4 and empty_cluster.scheduler.adaptive_target() >= 200 / 10 / 4)
        finally:
            empty_cluster.scale(1)
            (tmp_path / "go").touch()
        assert len(job.result()) == 200
    assert "Images: 0/200, waiting for workers" in capsys.readouterr().err


@pytest.mark.parametrize("limit", [2, 4, 6])
def test_workers_caps_the_tasks_on_a_cluster_of_any_size(empty_cluster, monkeypatch, limit):
    from oop_dist.executors.on_dask import DaskExecutor

    empty_cluster.scale(1)
    submit, submitted, in_flight = DaskExecutor.submit, [], []
    monkeypatch.setattr(DaskExecutor, "submit", lambda *arguments: submitted.append(1) or submit(*arguments))
    execution = Execution(workers=limit, address=empty_cluster.scheduler_address)
    for finished, _ in enumerate(run_job(lambda *_: None, range(20), None, execution)):
        in_flight.append(len(submitted) - finished)
    assert max(in_flight) == limit


def test_rays_autoscaler_sees_every_task(ray_cluster, tmp_path):
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    def demand():
        demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands
        return sum(bundle.count for one in demands.ray_task_actor_demand for bundle in one.bundles_by_count)

    def work(path, _):
        while not path.exists():
            time.sleep(0.05)

    with ThreadPoolExecutor(1) as driver:
        job = driver.submit(dict, run_job(work, range(200), tmp_path / "go", Execution("ray")))
        try:
            wait_until(lambda: demand() >= 190)
        finally:
            (tmp_path / "go").touch()
        assert len(job.result()) == 200
