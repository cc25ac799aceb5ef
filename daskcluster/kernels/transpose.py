"""Rows from columns. Rasters and tables come a column at a time, which NumPy turns slowly."""

from collections.abc import Sequence

import numpy as np
from llvmlite.ir import Value

from .jit import kernel
from .vectors import I64, Builder, vectorised

#: The side of the squares that are turned in registers.
_SIDE = 8
#: Rows that a few columns fill before the next few. Reading all at once overtaxes the caches.
_RUN = 256


def by_rows(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values in C order and in a float type, without a copy if they are so already."""
    by_columns = not values.flags.c_contiguous and values.strides[0] == values.itemsize
    if not by_columns or len(values) < 1024 or dtype == np.float16:
        return np.require(values, dtype, ["C", "A"])
    rows = np.empty(values.shape, dtype)
    copy_by_rows(values if values.dtype == dtype else values.astype(dtype, "F"), rows)
    return rows


def copy_by_rows(values: np.ndarray, rows: np.ndarray) -> None:
    """rows[:] = values, from contiguous columns to contiguous rows of the same float type."""
    _transpose(values.ctypes.data + np.arange(values.shape[1]) * values.strides[1], rows)


def from_columns(columns: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Rows of a float type from columns of one length."""
    plain = [np.ascontiguousarray(column, dtype) for column in columns]
    if len({column.shape for column in plain}) != 1:
        raise ValueError("The columns differ in length.")
    rows = np.empty((len(plain[0]), len(plain)), dtype)
    _transpose(np.array([column.ctypes.data for column in plain], np.int64), rows)
    return rows


@vectorised
def _turn(
    b: Builder, addresses: Value, first: Value, count: Value, columns: Value, rows: Value
) -> None:
    """Write `count` rows from the columns that lie at some addresses."""
    last, half = b.sub(columns, I64(1)), _SIDE // 2
    low = [lane + side for lane in range(half) for side in (0, _SIDE)]
    high = [lane + half for lane in low]

    def squares(column: Value, mask: Value) -> None:
        places = [b.add(column, I64(j)) for j in range(_SIDE)]
        places = [b.select(b.icmp_signed("<", place, last), place, last) for place in places]
        sources = [b.inttoptr(b.item(addresses, place), rows.type) for place in places]
        with b.loop(0, count, _SIDE) as done:
            row, height = b.add(first, done), b.sub(count, done)
            lines = [b.read(source, row, _SIDE, b.mask(height, _SIDE)) for source in sources]
            for source in sources:
                b.prefetch(source, b.add(row, I64(_RUN)))
            for _ in range(_SIDE.bit_length() - 1):
                pairs = zip(lines[:half], lines[half:], strict=True)
                lines = [b.pick(x, lanes, y) for x, y in pairs for lanes in (low, high)]
            for i, line in enumerate(lines):
                with b.if_then(b.icmp_signed("<", I64(i), height), likely=True):
                    b.write(rows, b.index(b.add(row, I64(i)), columns, column), line, mask)

    b.in_steps(columns, _SIDE, squares)


@kernel
def _transpose(addresses: np.ndarray, rows: np.ndarray) -> None:
    for row in range(0, len(rows), _RUN):
        _turn(addresses, row, min(_RUN, len(rows) - row), len(addresses), rows)
