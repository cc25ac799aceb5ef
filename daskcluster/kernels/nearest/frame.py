"""What all the filters share: the centres in float64, a view of them, and the final sums."""

import math
from typing import NamedTuple

import numpy as np

from ..exact import distance, sort_by_label, step_width, stride_for, sum_by_cluster
from ..jit import aligned, kernel, read_only
from ..rows import middle_of
from .panels import CODED

#: The filters' error bounds need rounding errors that sum to less than 1.
MAX_COLUMNS = 2**22
#: Covers what float32 underflow can lose, for any number of columns.
UNDERFLOW = 2.0**-88


class Wanted(NamedTuple):
    """What an assignment is to give beside labels. Totals and gaps need distances."""

    distances: bool = False
    totals: bool = False
    gaps: bool = False


class View(NamedTuple):
    """Filters work on (point - origin) * scale. Any view is exact, and a fitting one is quick."""

    origin: np.ndarray
    #: A power of two.
    scale: float


class Standing:
    """Of a filter that may rule out too little. Once it has, it sits out the next few blocks."""

    def __init__(self) -> None:
        self.rest = 0

    def is_due(self) -> bool:
        due, self.rest = self.rest == 0, max(0, self.rest - 1)
        return due

    def failed(self) -> None:
        self.rest = 32


class Frame:
    def __init__(self, values: np.ndarray) -> None:
        count, self.columns = values.shape
        stride = stride_for(self.columns)
        make = np.zeros if stride > self.columns else np.empty
        centres = aligned(count * stride, np.float64, make).reshape(count, stride)
        origin, reach = np.zeros(stride + -stride % CODED), np.zeros(stride)
        origin[: self.columns] = middle_of(values, 15)  # which rechecks least
        _copy(read_only(values), origin, centres, reach)
        self.centres = read_only(centres)
        # The largest entry comes to 2^30: far from both ends of float32's range, even when squared.
        self.view = View(origin, math.ldexp(1.0, min(30 - math.frexp(reach.max())[1], 1000)))
        self._moves: tuple[np.ndarray | None, np.ndarray] = None, np.empty(0)

    def in_view(self) -> np.ndarray:
        """The centres as the filters see them."""
        return (
            self.centres[:, : self.columns] - self.view.origin[: self.columns]
        ) * self.view.scale

    def moves_from(self, earlier: np.ndarray) -> np.ndarray:
        """At least how far each centre is from an earlier frame's, and 0 only if they are equal."""
        known, moves = self._moves
        if known is not earlier:  # most blocks ask about the same ones
            _measure_moves(earlier, self.centres, moves := np.zeros(len(earlier)))
            self._moves = earlier, moves
        return moves

    def blank_sums(self, count: int) -> np.ndarray:
        """For `absorb` to add the rows of `count` clusters to."""
        width = self.centres.shape[1] + step_width(self.columns)
        return aligned(count * width, np.float64).reshape(count, width)

    def table_from(self, sums: np.ndarray) -> np.ndarray:
        """The totals in such sums, which are used up."""
        columns, stride = self.columns, self.centres.shape[1]
        sums[:, columns : columns + 3] = sums[:, stride : stride + 3]
        return sums[:, : columns + 3]

    def sum_up(
        self,
        rows: np.ndarray,
        factors: np.ndarray,
        weights: np.ndarray,
        labels: np.ndarray,
        stale: np.ndarray,
        distances: np.ndarray,
        table: np.ndarray,
    ) -> None:
        """Renew the stale clusters' totals, unless `table` is empty, and their rows' distances."""
        starts, order = np.zeros(len(self.centres) + 2, np.int64), np.empty(len(rows), np.int64)
        (sums,) = self.blank_sums(1)
        sort_by_label(read_only(labels), stale, starts, order)
        sum_by_cluster(
            rows, factors, weights, self.centres, stale, starts, order, sums, distances, table
        )


@kernel
def _copy(values: np.ndarray, origin: np.ndarray, centres: np.ndarray, reach: np.ndarray) -> None:
    for c in range(len(values)):
        for j in range(values.shape[1]):
            centres[c, j] = values[c, j]
            reach[j] = max(reach[j], abs(values[c, j] - origin[j]))


@kernel
def _measure_moves(earlier: np.ndarray, later: np.ndarray, moves: np.ndarray) -> None:
    count, stride = later.shape
    for c in range(count):
        differs = False
        for j in range(stride):
            differs |= earlier[c, j] != later[c, j]
        if differs:  # perhaps by so little that the squares underflow
            square = distance(earlier, stride, c, 1.0, later, c * stride, None)
            moves[c] = math.sqrt(square) + 1e-150
