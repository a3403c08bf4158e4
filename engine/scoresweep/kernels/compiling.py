"""The one decorator that turns a plain loop into a kernel."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event

from scoresweep.progress import announce

# Unsigned indices spare numba's wrap-around check on every access.
U: Any = np.uint64
Array = np.ndarray[Any, Any]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and keep the machine code on disk.

    Kernels allocate nothing: callers hand them their output and scratch arrays. That rules out
    reference counting, which would otherwise dominate the work on tiny cohorts.
    """
    return _compiled(function, forceinline=False)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A piece of a kernel's inner loop, which only other kernels call."""
    return _compiled(function, forceinline=True, no_cpython_wrapper=True)


def _compiled(function: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    # numba names a cache file for the function and misses a changed callee in another file.
    # With a digest of all that the function can call in its name, stale code is never found.
    callees = sorted(
        value.py_func.__qualname__
        for value in function.__globals__.values()
        if hasattr(value, "py_func") and value.__module__ != function.__module__
    )
    sources = (_digest(function.__code__.co_filename), callees, os.getenv("NUMBA_BOUNDSCHECK"))
    function.__qualname__ += f"_{zlib.crc32(repr(sources).encode()):08x}"
    compiled = numba.njit(  # type: ignore[call-overload]
        nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True, **options
    )(function)
    if not options["forceinline"]:
        with suppress(RuntimeError):  # no folder is writable: compile in every process
            compiled.enable_caching()
    return compiled


@cache
def _digest(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


class _Announcer(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith(__package__):
            announce("Compiling for this kind of data (first run only)")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
