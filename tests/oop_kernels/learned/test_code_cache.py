import errno
import os
from pathlib import Path

import pytest

from oop_kernels.learned import code_cache
from oop_kernels.learned.code_cache import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "cache_folder", lambda sources: tmp_path)
    return tmp_path


def test_code_is_made_once_for_each_key(folder):
    assert [cached("a", lambda: b"first"), cached("a", lambda: b"second")] == [b"first", b"first"]
    assert cached("b", lambda: b"third") == b"third"


@pytest.mark.parametrize("damaged", [b"", b"cod", b"c0de"])
def test_a_damaged_file_is_replaced(folder, damaged):
    cached("a", lambda: b"code")
    (file,) = folder.iterdir()
    file.write_bytes(damaged)
    assert cached("a", lambda: b"code") == file.read_bytes() == b"code"


def test_a_full_disk_leaves_no_file(folder, monkeypatch):
    def fill_the_disk(file, content):
        file.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert cached("a", lambda: b"code") == b"code"
    assert not list(folder.iterdir())


def test_only_the_newest_files_stay(folder, monkeypatch):
    monkeypatch.setattr(code_cache, "_MOST_FILES", 2)
    (folder / "other.pyc").touch()
    for age, key in enumerate("cba"):
        cached(key, lambda: b"code")
        os.utime(next(folder.glob(f"{key}.*")), (age, age))
    assert sorted(file.name.partition(".")[0] for file in folder.iterdir()) == ["a", "b", "other"]
