import os
import subprocess
import sys

CALLER = "from oop_kernels.jit import compiled\nfrom .callee import value\n@compiled\ndef twice(): return 2 * value()\n"
CALLEE = "from oop_kernels.jit import compiled\n@compiled\ndef value(): return len([0] * {})\n"
PROGRAM = "from sums.caller import twice; print(twice(), len(twice.stats.cache_misses))"


def start(folder, before="", **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-B", "-c", before + PROGRAM]
    return subprocess.Popen(command, cwd=folder, env=inherited | environment, **pipes)


def finish(process):
    """The function's result, whether it was compiled, and what was logged."""
    printed, logged = process.communicate()
    assert process.returncode == 0, logged
    return *map(int, printed.split()), logged


def call(folder, before="", **environment):
    return finish(start(folder, before, **environment))[:2]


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


def test_of_processes_that_start_together_one_compiles_and_one_says_so(tmp_path):
    write_package(tmp_path, 1)
    together = [start(tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) for _ in range(3)]
    results, compiled, logged = zip(*map(finish, together), strict=True)
    assert (results, sum(compiled), "".join(logged).count("Compiling")) == ((2, 2, 2), 1, 1)


def test_a_numba_without_our_private_names_gives_fresh_code(tmp_path):
    changed = "import numba.core.compiler as compiler; del compiler.CompileResult._rebuild; "
    for value in (1, 4):
        write_package(tmp_path, value)
        result, compiled, logged = finish(start(tmp_path, changed))
        assert (result, compiled) == (2 * value, 1) and logged.count("cannot be cached") == 1
