"""What pandas DataFrames and pyarrow Tables share: any range of rows can be sliced."""

from functools import cached_property
from typing import Any

import numpy as np

from ..source import Piece, mask_rows
from .columns import Table
from .totals_row import (
    MAX_VALUE_COUNT,
    find_totals_rows,
    report_totals_rows,
    sum_columns,
)

_BATCH_VALUES = 2**21


class MemoryTable(Table):
    private, in_memory, lazy = True, True, False

    def convert_rows(self, start: int, stop: int) -> Piece:
        raise NotImplementedError

    def get_cells(self, index: int) -> list[Any]:
        """Return the cells of the first or last row that could hold a label such as "Total"."""
        raise NotImplementedError

    def read(self, start: int, stop: int) -> Piece:
        piece, (row_count, feature_count) = self.convert_rows(start, stop), self.shape
        if self.has_vectors or row_count * feature_count > MAX_VALUE_COUNT:
            return piece
        edges = [0] * (start == 0) + [-1] * (stop >= row_count)
        totals_rows = find_totals_rows(
            piece.values, edges, row_count, lambda: self._column_sums, self.get_cells
        )
        report_totals_rows(totals_rows, self.name)
        return mask_rows(piece, totals_rows)

    @cached_property
    def _column_sums(self) -> np.ndarray:
        step = max(1, _BATCH_VALUES // self.shape[1])
        pieces = (self.convert_rows(row, row + step) for row in range(0, self.shape[0], step))
        return np.sum([sum_columns(piece.values) for piece in pieces], axis=0)
