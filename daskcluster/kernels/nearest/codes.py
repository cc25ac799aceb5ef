"""Rows and centres in bytes or float32, with a proven bound on what that loses.

A row X and a centre C, in a common view, are coded as x and c. The codes miss e = X - x and
f = C - c, so |X - C| is within |e| + |f| of |x - c|. As 2ab <= h a^2 + b^2/h for any h > 0,

    s - slack(X) - slack(C) <= |X - C|^2 <= (s + slack(X) + slack(C)) (1 + h) / (1 - h),
    s = (1 - h) (|x|^2 + |c|^2 - 2 x.c),
    slack(X) = g |X|^2 + (2/h) |e|^2,    g = (1 + 2^-23)^(columns + 64) - 1,

where g covers all rounding in float32. Float32 codes miss nothing, and take h = 0.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import NOTHING, aligned, helper, kernel, read_only
from .frame import UNDERFLOW, View
from .panels import CODED, PANEL, STEP, TOP, code_row

#: Sums of byte products stay exact up to here.
MAX_BYTE_COLUMNS = 2**16
#: h: the bound is tightest where it equals (|e| + |f|) / |X - C|, which is about this for bytes.
_BYTE_ERROR = 0.016 * 128 / (TOP + 1)
#: The weight of |e|^2 in the slack, and what an upper bound on a distance is lengthened by.
MISSED, STRETCH = 2 / _BYTE_ERROR, math.sqrt((1 + _BYTE_ERROR) / (1 - _BYTE_ERROR))
#: A larger norm could overflow a score.
_LARGEST_NORM = 2.0**120


class Codes(NamedTuple):
    values: np.ndarray
    #: For each row: (1 - h) |x|^2 less and plus its slack, and the value of a code of 1.
    lows: np.ndarray
    highs: np.ndarray
    steps: np.ndarray
    #: Minus (TOP + 1) times the sum of byte codes.
    sums: np.ndarray
    stride: int

    @classmethod
    def blank(cls, count: int, columns: int, dtype: type) -> "Codes":
        stride = columns + -columns % CODED
        stride += 64 * (stride % 512 == 0)  # or a batch of rows would share a few cache sets
        values = aligned(count * stride, dtype, np.empty).reshape(count, stride)
        lows, highs, steps = np.zeros((3, count), np.float32)
        return cls(values, lows, highs, steps, np.zeros(count, np.int32), stride)

    @classmethod
    def of(cls, points: np.ndarray, view: View, dtype: type) -> "Codes":
        """With zeros after them, up to whole panels."""
        count, columns = points.shape
        codes = cls.blank(count + -count % PANEL, columns, dtype)
        code_rows(read_only(points), NOTHING, 0, np.arange(count), view, spare_for(view), codes, 0)
        codes.values[count:] = 0
        return codes

    def arranged(self, order: np.ndarray) -> "Codes":
        """Put the first codes into this order, in place."""
        moved = np.flatnonzero(order != np.arange(len(order)))
        for each in self[:-1]:
            each[moved] = each[order[moved]]
        return self


class Panels(NamedTuple):
    """Centres, coded and laid out for `score`."""

    words: np.ndarray
    offsets: np.ndarray
    factors: np.ndarray
    #: Twice each centre's slack.
    margins: np.ndarray
    #: Words of four bytes for each centre.
    depth: int

    @classmethod
    def of(cls, codes: Codes, count: int, columns: int) -> "Panels":
        values, depth, offsets = codes.values, columns, codes.lows.copy()
        offsets[count:], factors = np.inf, -2 * codes.steps
        if values.dtype == np.int8:
            factors *= np.float32(1 - _BYTE_ERROR)
            unsigned = values.view(np.uint8) + np.uint8(TOP + 1)
            values, depth = unsigned.view(np.int32), -(-depth // 4)
        depth += -depth % STEP
        panels, steps = len(values) // PANEL, depth // STEP
        words = aligned(len(values) * depth, values.dtype.type).reshape(panels, depth, PANEL)
        given = values[:, :depth].view(f"V{4 * STEP}").reshape(panels, PANEL, steps)
        words.view(given.dtype).reshape(panels, steps, PANEL)[:] = given.transpose(0, 2, 1)
        return cls(words, offsets, factors, codes.highs - codes.lows, depth)


@helper
def rounding_for(columns: int) -> float:
    """g."""
    return math.expm1((columns + 64) * 2.0**-23)


def spare_for(view: View) -> np.ndarray:
    """Room for `code_rows` to work in."""
    return aligned(len(view.origin) + 5, np.float32)


@kernel
def code_rows(
    rows: np.ndarray,
    factors: np.ndarray,
    first: int,
    picks: np.ndarray,
    view: View,
    spare: np.ndarray,
    codes: Codes,
    base: int,
) -> None:
    """Code the rows first + picks, at base + picks."""
    (origin, scale), (values, lows, highs, steps, sums, stride) = view, codes
    columns, facts = rows.shape[1], spare[len(origin) :]
    error, shrink = rounding_for(columns), 1 - _BYTE_ERROR * (values.itemsize == 1)
    for pick in picks:
        row, i = first + pick, base + pick
        factor = factors[row] if len(factors) else 1.0
        code_row(rows, columns, row, factor, origin, scale, spare, values, i * stride, facts)
        if facts[0] < _LARGEST_NORM:
            slack = error * facts[0] + MISSED * facts[1] + UNDERFLOW
            lows[i], highs[i] = shrink * facts[4] - slack, shrink * facts[4] + slack
            steps[i], sums[i] = facts[2], -(TOP + 1) * np.int32(facts[3])
        else:  # every centre is then within reach
            lows[i], highs[i], steps[i] = -_LARGEST_NORM, np.inf, 0
            for j in range(stride):
                values[i, j] = 0
