"""The `compiled` decorator: Numba compilation with a cache that stays correct."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numba

# Unless it is stated, a callee inherits fastmath from whichever caller compiles it first.
_DEFAULTS: dict[str, Any] = {"error_model": "numpy", "nogil": True, "fastmath": False, "no_cfunc_wrapper": True}


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function on first use, as `@compiled` or `@compiled(fastmath=True)`; options go to `numba.njit`."""
    if function is None:
        return functools.partial(compiled, **options)
    return _compiler()(function, **(_DEFAULTS | options))


@functools.cache
def _compiler() -> Callable[..., Any]:
    """Our caching `njit`; or Numba's plain one, if this version lacks the private names that the cache needs."""
    try:
        from oop_kernels.jit_cache import cached_njit
    except (ImportError, AttributeError) as error:
        message = "Compiled code cannot be cached with Numba %s (%s), so every start compiles it."
        logging.getLogger("oop_kernels").warning(message, numba.__version__, error)
        return numba.njit
    return cached_njit
