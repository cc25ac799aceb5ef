"""Arrays that lie in a local file as NumPy would hold them in memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ...kernels.transpose import copy_by_rows

#: Bytes of one band that are read at a time. Those of all bands should stay in cache together.
_STRIP = 2**17


class PlainArray(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    #: None for C order.
    strides: tuple[int, ...] | None = None

    def fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        """Long runs of bytes are read, since mapping their pages takes up to twice as long."""
        file = np.memmap(self.path, mode="r")
        part = np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)[index]
        start = part.ctypes.data - file.ctypes.data
        with self.path.open("rb") as opened:
            if part.flags.c_contiguous:
                values = np.empty(part.size, self.dtype)
                _fill(values, opened, start)
                return values.reshape(part.shape)
            band = part[0, ...]
            if band.flags.c_contiguous and band.nbytes >= _STRIP and self.dtype in ("f4", "f8"):
                starts = [start + place * part.strides[0] for place in range(len(part))]
                return _as_rows(opened, starts, band.size, self.dtype).T.reshape(part.shape)
        return part  # making rows of it will copy it, so that no block keeps the file mapped


def _as_rows(opened: IO[bytes], starts: Sequence[int], count: int, dtype: np.dtype) -> np.ndarray:
    """The bands that start at some places, side by side."""
    rows, step = np.empty((count, len(starts)), dtype), _STRIP // dtype.itemsize
    strips = np.empty((len(starts), step + 16), dtype)  # or all would share a few cache sets
    for first in range(0, count, step):
        some, skip = rows[first : first + step], first * dtype.itemsize
        for strip, start in zip(strips[:, : len(some)], starts, strict=True):
            _fill(strip, opened, start + skip)
        copy_by_rows(strips[:, : len(some)].T, some)
    return rows


def _fill(values: np.ndarray, opened: IO[bytes], start: int) -> None:
    opened.seek(start)
    if opened.readinto(values) < values.nbytes:  # type: ignore[attr-defined]
        raise OSError("it is cut short")
