"""A real object store (MinIO, which must be on the PATH) and a Ray cluster of several nodes."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import botocore.session
import pytest

from oop_dist.executors.embedded_ray import loopback_only
from oop_dist.storage import Storage
from oop_kernels.errors import OopError
from oop_workflows import run, status
from tests import kit
from tests.conftest import Bucket, free_port, new_bucket, serving

pytestmark = pytest.mark.cluster

KEY, SECRET = "minio-root-user", "minio-root-secret"
PHOTOS = {f"{seed:03d}.jpg": kit.encoded(kit.photo(320, 240, seed), "JPEG") for seed in range(240)}
SETTINGS = {"preset": "paper", "top_k": 50, "shard_size": 4}


class Minio(contextlib.ExitStack):
    """It can be closed and started again on the same data."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._port = folder, free_port()

    def start(self):
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self._port}"]
        command += ["--certs-dir", str(self._folder / "certs"), str(self._folder / "data")]
        switches = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        login = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        self.endpoint = self.enter_context(serving(command, self._port, **switches, **login))
        ready = Storage(patience=60)
        ready.read(f"{self.endpoint}/minio/health/cluster")


@pytest.fixture
def minio(tmp_path):
    with Minio(tmp_path) as server:
        server.start()
        yield server


@pytest.fixture
def bucket(minio):
    bucket = new_bucket(minio.endpoint, KEY, SECRET)
    storage, names = Storage(bucket.options), list(PHOTOS)
    for name in names[:120]:
        storage.write(f"{bucket.url}/photos/{name}", PHOTOS[name])
    storage.write(f"{bucket.url}/photos/rest.tar", kit.tar({name: PHOTOS[name] for name in names[120:]}))
    return bucket


def start_run(bucket, *flags, **environment):
    command = [
        sys.executable,
        "-m",
        "oop_workflows.cli",
        "run",
        f"{bucket.url}/photos",
        "-o",
        f"{bucket.url}/proposals",
    ]
    command += [*(f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()), *bucket.flags, *flags]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_until_part_way(driver, bucket):
    while True:
        assert driver.poll() is None, driver.stdout.read()
        with contextlib.suppress(OopError):
            if (found := status(f"{bucket.url}/proposals", storage_options=bucket.options)).done:
                assert found.pending and found.rate and found.seconds_left
                return
        time.sleep(0.1)


def finish(driver, exit_status):
    said = driver.communicate(timeout=600)[0]
    assert driver.returncode == exit_status, said
    assert SECRET not in said and "Traceback" not in said
    return said


def assert_equals_a_clean_run(bucket, tmp_path):
    options = {"executor": "inline", "storage_options": bucket.options, **SETTINGS}
    assert run(f"{bucket.url}/photos", tmp_path / "clean", **options).done == len(PHOTOS)
    for name in ("", "/_images"):
        clean = kit.table(f"{tmp_path}/clean{name}")
        assert len(clean) >= len(PHOTOS)
        assert kit.table(f"{bucket.url}/proposals{name}", bucket.options).equals(clean)


@pytest.fixture
def cluster():
    with loopback_only():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            add_node(cluster, cpus=0)
            yield cluster
        finally:
            cluster.shutdown()


def add_node(cluster, cpus=1):
    return cluster.add_node(num_cpus=cpus, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)


def test_nodes_are_killed_and_added_mid_run(cluster, bucket, tmp_path):
    doomed = [add_node(cluster), add_node(cluster)]
    with start_run(bucket, "--address", cluster.address) as driver:
        wait_until_part_way(driver, bucket)
        for node in doomed:
            cluster.remove_node(node, allow_graceful=False)
        assert driver.poll() is None
        add_node(cluster)
        finish(driver, 0)
    assert_equals_a_clean_run(bucket, tmp_path)


def test_killed_driver_restarts_with_cluster_and_keys_in_its_environment(cluster, bucket, tmp_path):
    """`ray job submit` names the cluster in the same way. The nodes have other, wrong, keys."""
    add_node(cluster)
    keys = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": bucket.options["endpoint_url"],
    }
    with start_run(Bucket(bucket.url, {}), RAY_ADDRESS=cluster.address, **keys) as driver:
        wait_until_part_way(driver, bucket)
        driver.kill()
    assert len(cluster.global_state.job_table()) == 1
    finish(start_run(Bucket(bucket.url, {}), RAY_ADDRESS=cluster.address, **keys), 0)
    assert_equals_a_clean_run(bucket, tmp_path)


@pytest.mark.parametrize("outlasts_patience", [False, True])
def test_outage(minio, bucket, tmp_path, outlasts_patience):
    with start_run(bucket, "--workers=1", OOP_STORAGE_PATIENCE="1" if outlasts_patience else "120") as driver:
        wait_until_part_way(driver, bucket)
        minio.close()
        if outlasts_patience:
            assert "Repeat the command" in finish(driver, 1)
        else:
            time.sleep(3)
        minio.start()
        finish(start_run(bucket) if outlasts_patience else driver, 0)
    assert_equals_a_clean_run(bucket, tmp_path)


def test_wrong_secret(bucket):
    said = finish(start_run(Bucket(bucket.url, bucket.options | {"secret": "wrong-secret"})), 1)
    assert len(said.splitlines()) == 1 and "wrong-secret" not in said


def test_the_shipped_policy_allows_a_run_and_little_else(minio, bucket):
    policy = (Path(__file__).parents[3] / "infra/s3-policy.json").read_text()
    for placeholder in ("INPUT_BUCKET", "OUTPUT_BUCKET"):
        policy = policy.replace(placeholder, bucket.url.removeprefix("s3://"))
    sts = botocore.session.get_session().create_client(
        "sts", endpoint_url=minio.endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    role = {"RoleArn": "arn:aws:iam::000000000000:role/oop", "RoleSessionName": "test"}
    # MinIO has no "IfExists", which on AWS makes a missing key "not found" and not "forbidden".
    granted = sts.assume_role(Policy=json.dumps(json.loads(policy.replace("IfExists", ""))), **role)["Credentials"]
    keys = {"key": granted["AccessKeyId"], "secret": granted["SecretAccessKey"], "token": granted["SessionToken"]}
    limited = Bucket(bucket.url, bucket.options | keys)
    for flags in ([], ["--overwrite"]):
        assert "240 of 240" in finish(start_run(limited, *flags), 0)
    with pytest.raises(OopError, match="Denied"):
        Storage(limited.options).write(f"{bucket.url}/photos/new.jpg", b"?")
