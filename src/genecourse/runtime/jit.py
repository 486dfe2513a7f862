"""The decorators that compile functions with Numba. All compiled code uses one of them.

Compiled code may use functions and constants from its directory and `genecourse.runtime` only.
The disk cache is keyed on those sources, so a change anywhere else would not invalidate it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba

from genecourse.runtime.jit_cache import attach_disk_cache

# Without the Numba runtime (NRT) a kernel cannot allocate, so its caller passes every array in.
# No array is then reference-counted, which reduces call overhead and compile time.
_NUMBA_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk if possible.

    Kernels release the GIL, so `genecourse.runtime.resources` can run them on several threads.
    `options` go to `numba.njit`. Arithmetic is strict unless `fastmath` names the flags to relax.
    """
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(function, **(_NUMBA_OPTIONS | options))
    attach_disk_cache(dispatcher)
    return dispatcher


def helper(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function that only compiled code calls. It is cached as part of its callers."""
    if function is None:
        return functools.partial(helper, **options)
    return numba.njit(function, no_cpython_wrapper=True, **(_NUMBA_OPTIONS | options))


def inlined_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a long function with one caller at the level of Numba's IR.

    As a plain `helper`, LLVM would optimise it again at every level of the call chain.
    """
    return helper(function, inline="always")
