import os
import subprocess
import sys

CALLER = "from oop_kernels.jit import kernel\nfrom .callee import value\n@kernel\ndef twice(): return 2 * value()\n"
CALLEE = "from oop_kernels.jit import kernel\n@kernel\ndef value(): return len([0] * {})\n"


def call(folder, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", "from sums.caller import twice; print(twice())"]
    done = subprocess.run(command, cwd=folder, env=inherited | environment, capture_output=True, text=True, check=True)
    return int(done.stdout), done.stderr.count("Compiling")


def write_package(folder, value):
    (folder / "sums").mkdir(exist_ok=True)
    (folder / "sums/caller.py").write_text(CALLER)
    (folder / "sums/callee.py").write_text(CALLEE.format(value))


def test_an_edited_callee_or_a_damaged_cache_recompiles(tmp_path):
    write_package(tmp_path, 1)
    assert call(tmp_path) == (2, 1)
    write_package(tmp_path, 4)
    assert call(tmp_path) == (8, 1)
    for cached in tmp_path.rglob("*.nbc"):
        cached.write_bytes(b"")
    assert call(tmp_path) == (8, 1)


def test_code_is_cached_when_neither_the_install_nor_home_is_writable(tmp_path):
    write_package(tmp_path, 1)
    # A file in each folder's place stops root too, which permissions would not.
    (tmp_path / "sums/__pycache__").touch()
    (tmp_path / "home").touch()
    places = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    assert [call(tmp_path, **places) for _ in range(2)] == [(2, 1), (2, 0)]
