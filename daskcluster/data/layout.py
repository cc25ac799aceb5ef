"""How many rows make a block. Results depend on it, so it depends on the job's shape alone."""

import math
from typing import NamedTuple

import numpy as np

_MOST_BYTES = 2**24
_MOST_ROWS = 2**19
_MOST_SPANS = 2**13
#: Blocks grow up to this size when their totals would otherwise be about as large as they are.
_MOST_BYTES_FOR_MANY_CENTRES = 2**27
#: Work that outweighs handing a block to a thread: about a quarter of a millisecond.
_LEAST_WORK = 3e7
#: A GPU's block takes a millisecond to launch. One that must be read also takes a thread's memory.
_GPU_ROWS, _GPU_BYTES, _GPU_BYTES_READ = 2**20, 2**29, 2**27


def span_rows(rows: int, block_rows: int) -> int:
    """Past some thousands of tasks the scheduler is the limit, so each takes a run of blocks."""
    return max(block_rows, rows // _MOST_SPANS)


def working_dtype(stored: np.dtype, device: str = "cpu") -> np.dtype:
    """Float32 where it holds every stored value exactly. A GPU also takes float16."""
    if device != "cpu" and (stored.kind, stored.itemsize) == ("f", 2):
        return np.dtype(np.float16)
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


class RowShape(NamedTuple):
    columns: int
    itemsize: int
    #: For sparse rows, the mean number of values in one.
    stored: float | None = None

    @property
    def bytes(self) -> int:
        if self.stored is None:
            return self.columns * self.itemsize
        return math.ceil(self.stored * (self.itemsize + 4)) + 8

    def work(self, rows: float, centres: int) -> float:
        """The time to assign rows to centres, in multiply-adds with allowance for the rest."""
        if self.stored is None:
            return rows * (centres + 24.0) * (self.columns + 8.0)
        return 8 * rows * (centres + 64.0) * (self.stored + 2) + 1000.0 * centres * self.columns

    def block_rows(self, rows: float, centres: int, result_bytes: int = 0) -> int:
        """More work gets more blocks, for more threads, and larger ones, for less overhead.

        With `result_bytes`, each row gives a result of that size, and blocks give no totals.
        """
        # A block's totals take 8 bytes for each centre and column, and should be small beside it.
        values = centres * (min(self.columns, 64) if result_bytes else self.columns)
        against_totals = min(64 * values, _MOST_BYTES_FOR_MANY_CENTRES)
        room = max(_MOST_BYTES, against_totals) // max(self.bytes, result_bytes)
        most = max(1, min(_MOST_ROWS, room))
        if not rows > 0:
            return most
        overhead = _LEAST_WORK + 1600 * values
        blocks = 2 ** int(math.log2(max(1, self.work(rows, centres) / overhead)) / 2 + 0.5)
        least = 0 if result_bytes else min(int(rows), centres // 2)
        return min(most, max(math.ceil(rows / blocks), least))

    def gpu_block_rows(self, lazy: bool, result_bytes: int = 0) -> int:
        room = _GPU_BYTES_READ if lazy or result_bytes > self.bytes else _GPU_BYTES
        return max(1, min(_GPU_ROWS, room // max(self.bytes, result_bytes)))
