"""Rows that are already in this process."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import scipy.sparse

from ..deferred import is_cupy_array
from ..source import Source


class ArraySource(Source):
    """Anything that gives an array or a sparse matrix when it is sliced by rows."""

    private = in_memory = True
    lazy = False

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.on_gpu = is_cupy_array(array)
        if scipy.sparse.issparse(array):
            self.stored_per_row = array.nnz / max(1, array.shape[0])

    def read(self, start: int, stop: int) -> Any:
        return self.array[start:stop]


class PartsSource(Source):
    """Consecutive arrays or sparse matrices, which it would take memory to join."""

    private = in_memory = True
    lazy = False

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts, self.edges = parts, [0, *accumulate(part.shape[0] for part in parts)]
        self.shape, self.dtype = (self.edges[-1], parts[0].shape[1]), parts[0].dtype
        if scipy.sparse.issparse(parts[0]):
            self.stored_per_row = sum(part.nnz for part in parts) / max(1, self.shape[0])

    def read(self, start: int, stop: int) -> Any:
        spans = zip(self.parts, self.edges, self.edges[1:], strict=False)
        found = [p[max(start - a, 0) : stop - a] for p, a, b in spans if a < stop and b > start]
        return found or self.parts[0][:0]
