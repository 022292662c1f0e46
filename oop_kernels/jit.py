"""The `kernel` decorator: Numba compilation with a cache that stays correct.

Numba's own cache raises on a read-only install, misses edits to a callee in another file, and keeps an index that
two processes can corrupt. This one falls back to a private temporary folder and names each file after everything
that its code depends on, so it needs no index.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import pickle
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen, sigutils, types
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parent
_NAMED_TUPLES = (types.NamedTuple, types.NamedUniTuple)
_IMPORT = re.compile(r"^from (oop_kernels|\.)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function on first use, as `@kernel` or `@kernel(fastmath=True)`; options go to `numba.njit`."""
    if function is None:
        return functools.partial(kernel, **options)
    # Unless it is stated, a callee inherits fastmath from whichever caller compiles it first.
    defaults: dict[str, Any] = {"error_model": "numpy", "nogil": True, "fastmath": False, "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(**(defaults | options))(function)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        _say_once("No folder is writable, so every start compiles the kernels; set NUMBA_CACHE_DIR to keep them.")
    return compiled


def _optimize_and_keep_callees(library: Any, optimize: Any = codegen.CPUCodeLibrary._optimize_final_module) -> None:
    """Make a kernel always call its own copy of each callee.

    Numba leaves the copies weak, so a process that has just compiled the originals calls those, and one that loads
    the cache does not. The two are optimised apart, and under fastmath round differently.
    """
    optimize(library)
    for function in library._final_module.functions:
        if function.linkage.name == "linkonce_odr" and "oop_kernels" in function.name:
            function.linkage = "internal"


codegen.CPUCodeLibrary._optimize_final_module = _optimize_and_keep_callees  # type: ignore[method-assign,assignment]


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
    """A digest of a file and of every module that its kernels can reach."""
    reached = [source]
    for file in reached:
        reached += [found for found in dict.fromkeys(_imported_files(file)) if found not in reached]
    return hashlib.sha256(b"".join(file.read_bytes() for file in reached)).hexdigest()


class _PrivateTemporaryLocator(caching.UserWideCacheLocator):
    def get_cache_path(self) -> str:
        return str(self._folder() / self.get_suitable_cache_subpath(self._py_file))

    def ensure_cache_path(self) -> None:
        self._folder().mkdir(mode=0o700, exist_ok=True)
        found = self._folder().lstat()
        # Cached code is unpickled, so nobody else may be able to put it there.
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise PermissionError(self._folder())
        super().ensure_cache_path()

    @staticmethod
    def _folder() -> Path:
        return Path(tempfile.gettempdir(), f"oop-kernels-{os.getuid()}")


class _Locators(caching.CompileResultCacheImpl):
    _locator_classes = [*caching.CacheImpl._locator_classes, _PrivateTemporaryLocator]  # type: ignore[list-item]  # noqa: RUF012


class _Files(caching.IndexDataCacheFile):
    def load(self, key: Any) -> Any:
        try:
            return self._load_data(self._name(key))
        except (OSError, EOFError, pickle.UnpicklingError):  # Missing, or cut short by a power failure.
            _say_once("Compiling kernels for this CPU: this happens once, and later starts are quick.")
            return None

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs only the next start's time.
            self._save_data(self._name(key), data)

    def _name(self, key: Any) -> str:
        # A named tuple among the arguments may bring kernels of its own module with it.
        arguments, _ = sigutils.normalize_signature(key[0])
        classes = [argument.instance_class for argument in arguments if isinstance(argument, _NAMED_TUPLES)]
        brought = [_source_digest(Path(inspect.getfile(named))) for named in classes]
        digest = hashlib.sha256(repr((key, brought, self._source_stamp, numba.__version__)).encode()).hexdigest()
        return f"{Path(self._index_name).stem}.{digest[:20]}.nbc"


class _Cache(caching.FunctionCache):
    _impl_class = _Locators

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = _source_digest(Path(function.__code__.co_filename))
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, digest)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip loading Numba's whole compiler, and SciPy with it: compiled code needs only the runtime.

        That is a third of a worker's start. A kernel that hashes strings must import `numba.cpython.hashing` itself.
        """
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)
