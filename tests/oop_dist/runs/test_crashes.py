"""A fault at every storage operation in turn; the result must be a clean run's."""

import errno
import itertools
import os
import random
import shutil
import threading

import pyarrow.parquet as pq
import pytest

from oop_dist.storage.disk import LocalBackend
from oop_kernels.errors import OopError
from tests.kit import Killed, png, run, shades, tar, write


class Saboteur:
    def __init__(self, monkeypatch):
        self.arm(None)
        self._lock = threading.RLock()
        for name in ("read", "write", "create", "stat", "is_folder", "page", "remove"):
            monkeypatch.setattr(LocalBackend, name, self._wrap(getattr(LocalBackend, name)))

    def arm(self, at, fault=None, lasting=False, takes_effect=False):
        self.count, self._at, self._fault, self._lasting, self._takes_effect = 0, at, fault, lasting, takes_effect

    def _wrap(self, operation):
        def wrapped(*arguments):
            with self._lock:
                number, self.count = self.count, self.count + 1
                if self._at is None or number < self._at or (number > self._at and not self._lasting):
                    return operation(*arguments)
                if number == self._at and self._takes_effect:
                    try:
                        operation(*arguments)
                    finally:
                        raise self._fault
                raise self._fault

        return wrapped


def rows(out):
    """Both tables, file by file; reading them also shows that every visible file is whole."""
    tables = {str(path.relative_to(out)): pq.ParquetFile(path).read() for path in out.rglob("*.parquet")}
    return {name: table.drop_columns(["seconds"] * ("_images" in name)).to_pydict() for name, table in tables.items()}


def first_run(folder, out):
    return {}


def changed_dataset(folder, out):
    run(folder, out, shard_size=2)
    (folder / "000.png").unlink()
    write(folder, {"001.png": png(99), "new.png": png(98), "a.tar": tar(shades(2, 11))})
    return {"retry_failed": True}


def overwriting(folder, out):
    run(folder, out, top_k=5, shard_size=3)
    return {"overwrite": True}


@pytest.mark.parametrize("scenario", [first_run, changed_dataset, overwriting])
@pytest.mark.parametrize(
    ("fault", "lasting"),
    [(Killed(), True), (OSError(errno.ENOSPC, "No space left on device"), True), (ConnectionResetError(), False)],
    ids=["killed", "outage", "glitch"],
)
def test_fault_at_every_operation(tmp_path, monkeypatch, scenario, fault, lasting):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    folder = write(tmp_path / "in", shades(2) | {"bad.png": b"", "a.tar": tar(shades(2, 10))})
    start, out = tmp_path / "start", tmp_path / "out"
    start.mkdir()
    options = scenario(folder, start) | {"shard_size": 2}
    saboteur, seeded = Saboteur(monkeypatch), random.Random(0)

    def restore():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(start, out)

    restore()
    run(folder, out, **options)
    clean = rows(out)
    for at in itertools.count():
        restore()
        saboteur.arm(at, fault, lasting, takes_effect=seeded.random() < 0.5)
        try:
            claims_success = run(folder, out, **options).state.complete
        except (Killed, OopError):
            claims_success = False
        if saboteur.count <= at:
            break
        saboteur.arm(None)
        seen = rows(out)
        assert claims_success or lasting, f"operation {at} was not retried"
        if not claims_success:
            assert run(folder, out, **options).state.complete
            seen = rows(out)
        assert seen == clean, f"operation {at}"
    assert at > 30
