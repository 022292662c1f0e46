"""Real services on loopback, and an environment in which nothing can reach beyond it."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import uuid
from typing import NamedTuple

import pytest

for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_", "RAY_", "DASK_"))]:
    del os.environ[name]
os.environ.update(
    # Without keys, botocore asks the instance metadata address; without an endpoint, AWS.
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test-access-key",
    AWS_SECRET_ACCESS_KEY="test-secret-key",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_PROXY="127.0.0.1,localhost",
    no_proxy="127.0.0.1,localhost",
    OOP_STORAGE_PATIENCE="1",
)


class Bucket(NamedTuple):
    url: str
    options: dict

    @property
    def flags(self):
        return [f"--storage-option={name}={value}" for name, value in self.options.items()]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_listener(port, is_starting=lambda: True):
    deadline = time.monotonic() + 120
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert is_starting() and time.monotonic() < deadline, f"No server started on port {port}"
        time.sleep(0.1)


@contextlib.contextmanager
def serving(command, port, **environment):
    """Run a server until the block ends, and give its URL once it listens."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | environment, **quiet) as server:
        try:
            wait_for_listener(port, lambda: server.poll() is None)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def new_bucket(endpoint, key="bucket-access-key", secret="bucket-secret-key"):
    import s3fs

    options, name = {"endpoint_url": endpoint, "key": key, "secret": secret}, f"test-{uuid.uuid4().hex[:12]}"
    s3fs.S3FileSystem(**options).mkdir(name)
    return Bucket(f"s3://{name}", options)


@pytest.fixture(scope="session")
def s3_endpoint():
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port) as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint):
    """A fresh bucket."""
    return new_bucket(s3_endpoint)


@pytest.fixture(scope="module")
def ray_cluster():
    """An embedded Ray that `executor="ray"` then uses. It lasts for a module, because `auto` would use it too."""
    from oop_dist.executors import embedded_ray

    with embedded_ray.running(workers=2):
        yield
