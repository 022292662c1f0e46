"""A disk cache of compiled functions. It holds every private name of Numba that we use, and patches none.

Numba's own cache raises on a read-only install, misses edits to a callee in another file, and keeps an index that two
processes can corrupt. This one names each file after everything that its code depends on, so it needs no index.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, codegen, compiler, serialize, sigutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from oop_kernels.cache_files import cache_folder, keep

# Looked up now, so that a Numba without one of them fails this import.
_optimize = codegen.JITCodeLibrary._optimize_final_module
_to_payload, _from_payload = compiler.CompileResult._reduce, compiler.CompileResult._rebuild
_start_runtime = rtsys.initialize

_PACKAGE = Path(__file__).parent
_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_NAMED_TUPLES = (types.NamedTuple, types.NamedUniTuple)
_IMPORT = re.compile(r"^from (oop_kernels|\.)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_LONGEST_WAIT = 30  # seconds, for another process that compiles the same function and may be suspended
_SAME_START = 60  # seconds between two compilations that share one notice


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit`, with this cache. Of several processes that need a function, one compiles it and the others wait."""
    dispatcher: Any = numba.njit(pipeline_class=_Compiler, **options)(function)
    # With NUMBA_DISABLE_JIT there is nothing to keep, and a closure's values are in no source file.
    if dispatcher is function or function.__closure__:
        return dispatcher
    cache, compile_signature = _Cache(function), dispatcher.compile

    def compile_and_unlock(signature: Any) -> Any:
        with global_compiler_lock, cache.locks:
            return compile_signature(signature)

    dispatcher._cache, dispatcher.compile = cache, compile_and_unlock
    return dispatcher


class _Library(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Make a function always call its own copy of each callee.

        Numba leaves the copies weak, so a process that has just compiled the originals calls those, and one that loads
        the cache does not. The two are optimised apart, and under fastmath round differently.
        """
        _optimize(self)
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and "oop_" in function.name:
                function.linkage = "internal"


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Cache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._source = Path(function.__code__.co_filename)
        self._name = f"{self._source.stem}.{function.__name__}-{function.__code__.co_firstlineno}"
        # Read at import: the files may be edited or upgraded before the first call.
        self._digests = _source_digest(self._source), _source_digest(Path(__file__))
        self.locks = contextlib.ExitStack()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The cached code; or None, after which Numba compiles it while this process holds its lock."""
        if not (file := self._file(sig, target_context.codegen())):
            _say_once("No folder is writable, so every start compiles the search; set NUMBA_CACHE_DIR to keep it.")
            return None
        if found := _load(file, target_context):
            return found
        import filelock

        # Callers lock before their callees, so no two processes can wait for each other.
        with contextlib.suppress(OSError, NotImplementedError):
            self.locks.enter_context(filelock.FileLock(file.with_suffix(".lock"), _LONGEST_WAIT))
        if not (found := _load(file, target_context)):
            _announce_compiling()
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        file = self._file(sig, data.codegen)
        if not file or data.library.has_dynamic_globals:  # Addresses mean nothing to another process.
            return
        keep(file, serialize.dumps(_to_payload(data)))

    def _file(self, signature: Any, generator: Any) -> Path | None:
        # A named tuple among the arguments may bring functions of its own module with it.
        arguments, _ = sigutils.normalize_signature(signature)
        classes = [argument.instance_class for argument in arguments if isinstance(argument, _NAMED_TUPLES)]
        brought = [_source_digest(Path(inspect.getfile(named))) for named in classes]
        key = repr((arguments, generator.magic_tuple(), self._digests, brought, _VERSIONS))
        folder = cache_folder(self._source.parent)
        return folder and folder / f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:20]}.nbc"


def _load(file: Path, target_context: Any) -> Any:
    """Loads Numba's runtime but not its compiler, which with SciPy is a third of a worker's start.

    So a function that hashes strings must import `numba.cpython.hashing` itself.
    """
    try:
        payload = pickle.loads(file.read_bytes())
        _start_runtime(target_context)
        return _from_payload(target_context, *payload)
    except Exception:  # Missing, cut short by a power failure, or not as this Numba wants it.
        return None


def _announce_compiling() -> None:
    """Once for all the processes of a first start, which share the time of their last compilation through a file."""
    is_news = True
    if folder := cache_folder(_PACKAGE):
        marker = folder / "last-compiled"
        with contextlib.suppress(OSError):
            is_news = not marker.exists() or time.time() - marker.stat().st_mtime > _SAME_START
            marker.touch()
    if is_news:
        _say_once("Compiling the search for this CPU: this happens once, and later starts are quick.")


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("oop_kernels").warning(message)


@functools.cache
def _imported_files(source: Path) -> list[Path]:
    """The modules of this package that `source` imports from at its top level."""
    modules = []
    for root, dotted, names in _IMPORT.findall(source.read_text("utf-8")):
        start = source.parents[len(dotted) - len(dotted.lstrip("."))] if root == "." else _PACKAGE
        module = start.joinpath(*dotted.split("."))
        modules += [module, *(module / name for name in re.findall(r"\w+", names))]
    return [file for module in modules if (file := module.with_suffix(".py")).is_file()]


@functools.cache
def _source_digest(source: Path) -> str:
    """A digest of a file and of every module that its compiled functions can reach."""
    reached = [source]
    for file in reached:
        reached += [found for found in dict.fromkeys(_imported_files(file)) if found not in reached]
    return hashlib.sha256(b"".join(file.read_bytes() for file in reached)).hexdigest()
