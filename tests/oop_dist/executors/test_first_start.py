"""A fresh node: nothing is compiled yet."""

import os
import subprocess
import sys

import pytest

from oop_kernels.settings import PRESETS
from tests import kit

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("preset", PRESETS)
def test_first_start_says_why_it_is_slow_and_gives_what_later_ones_give(tmp_path, preset):
    photos = {f"{seed}.png": kit.encoded(kit.photo(320, 240, seed), "PNG") for seed in range(12)}
    command = [sys.executable, "-m", "oop_workflows.cli", "run", kit.write(tmp_path / "photos", photos)]
    command += ["--preset", preset, "--workers", "2", "--shard-size", "2"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    notices = []
    for name in ("first", "second"):
        done = subprocess.run([*command, "-o", tmp_path / name], env=environment, capture_output=True, check=True)
        notices.append(done.stderr.count(b"Compiling"))
    assert notices == [1, 0]
    assert kit.table(tmp_path / "first").equals(kit.table(tmp_path / "second"))
