"""How kernels are compiled, and how arrays are handed to them."""

import gc
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

# Numba's disk cache only watches a function's own file, and kernels call across files.
_REVISION = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))


class _SparingCollections(event.Listener):
    """Garbage waits until a kernel is compiled: collecting meanwhile adds a fifth to the time."""

    def __init__(self) -> None:
        self._before: list[tuple[int, ...]] = []  # Numba compiles under one lock

    def on_start(self, compiling: event.Event) -> None:
        self._before.append(gc.get_threshold())
        if str(compiling.data["dispatcher"].py_func.__module__).startswith(__package__):
            gc.set_threshold(2**30)

    def on_end(self, _: event.Event) -> None:
        gc.set_threshold(*self._before.pop())


event.register("numba:compile", _SparingCollections())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, once per machine. No fastmath: NaN tests and sums stay as written."""
    function.__qualname__ += f"_{_REVISION:08x}"
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # no folder is writable
        return numba.njit(function, nogil=True, error_model="numpy")


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only kernels call, which so needs no entry from Python."""
    return register_jitable(error_model="numpy")(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel, which is compiled with it and not also by itself."""
    return numba.njit(function, inline="always")


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view, so that a kernel is compiled for one kind of array."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


#: Stands for an absent array of floats, which would otherwise need a kernel of its own.
NOTHING = read_only(np.empty(0))


def aligned(count: int, dtype: type, make: Callable[..., np.ndarray] = np.zeros) -> np.ndarray:
    """An array that starts on a cache line: a vector load that straddles two costs double."""
    spare = make(count + 64, dtype)
    skip = _bytes_to_line(spare.view(np.uint8)) // spare.itemsize
    return spare[skip : skip + count]


@kernel
def _bytes_to_line(buffer: np.ndarray) -> int:
    return -np.int64(buffer.ctypes.data) & 63  # type: ignore[return-value]
