"""Each row's distance to every centre, from differences, by the quickest way for the shape.

Float32 rows and centres give a float32 result, so their differences are squared in float32 too, a
short run at a time. A row's least distances are then measured in float64, as its label was.
"""

import math

import numpy as np

from .exact import distance
from .forms import DeviceRows, Rows, SparseRows, as_arrays
from .jit import aligned, kernel, read_only
from .nearest import Centres
from .nearest.frame import Frame
from .pairwise import distances
from .strips import EUCLIDEAN, PROBES, RUN, SQUARED, STRIP, measure, strips_of

#: Columns whose squares are summed in float32, and more than twice what that can be off by.
_LONGEST_RUN, _ERROR = 128, 2.0**-16
#: The square of a smaller distance may have lost digits to underflow.
_TINY = 2.0**-45


def to_all_centres(rows: Rows, centres: Centres, dtype: type, *, root: bool) -> np.ndarray:
    """As `pairwise.distances`."""
    (count, columns), k = rows.shape, len(centres.values)
    if isinstance(rows, DeviceRows):
        return rows.to_all_centres(centres, dtype, root)
    if isinstance(rows, SparseRows):
        return distances(rows, centres.values, centres.distance, root=root, dtype=dtype)
    if centres.distance == EUCLIDEAN and root and columns >= STRIP:
        single = dtype is np.float32 and rows.dtype == np.float32
        if k <= STRIP // 4:  # a strip would be mostly padding
            return _with_least_measured(rows, centres, np.zeros((count, k), dtype))
        if single and (strips := centres.layout(_float_strips)) is not None:
            return _with_least_measured(rows, centres, _in_floats(rows[:], strips, k))
    strips = centres.layout(strips_of)
    return distances(rows, centres.values, centres.distance, root=root, dtype=dtype, strips=strips)


def _float_strips(values: np.ndarray) -> np.ndarray | None:
    """[strip, run, column, centre], or None if float32 cannot hold the centres."""
    with np.errstate(over="ignore"):
        if (values.astype(np.float32) != values).any():
            return None
    runs = -(-values.shape[1] // _LONGEST_RUN)
    strips = strips_of(np.pad(values, [(0, 0), (0, -values.shape[1] % runs)]), np.float32)
    return strips.reshape(len(strips), runs, -1, STRIP)


def _in_floats(rows: np.ndarray, strips: np.ndarray, k: int) -> np.ndarray:
    _, runs, length, _ = strips.shape
    if padding := runs * length - rows.shape[1]:
        rows = np.pad(rows, [(0, 0), (0, padding)])
    result = np.empty((len(rows), k), np.float32)
    room = aligned(PROBES * STRIP, np.float32), aligned(PROBES * STRIP, np.float64)
    _measure_in_floats(read_only(rows), strips, np.empty(PROBES, np.int64), *room, result)
    return result


def _with_least_measured(rows: Rows, centres: Centres, result: np.ndarray) -> np.ndarray:
    assert not isinstance(rows, SparseRows | DeviceRows)
    _measure_least(*as_arrays(rows, None)[:2], centres.layout(Frame).centres, result)
    return result


@kernel
def _measure_in_floats(
    rows: np.ndarray,
    strips: np.ndarray,
    picks: np.ndarray,
    of_run: np.ndarray,
    sums: np.ndarray,
    result: np.ndarray,
) -> None:
    (count, k), (_, runs, length, _) = result.shape, strips.shape
    for first in range(0, count, RUN):
        for s in range(len(strips)):
            for start in range(first, min(first + RUN, count), PROBES):
                for run in range(runs):
                    for q in range(PROBES):  # each run of a row is a row to `measure`
                        picks[q] = min(start + q, count - 1) * runs + run
                    measure(strips[s, run], length, rows, picks, SQUARED, 2.0, of_run)
                    for i in range(PROBES * STRIP):
                        sums[i] = sums[i] + of_run[i] if run else of_run[i]
                for i in range(PROBES * STRIP):
                    of_run[i] = np.sqrt(np.float32(sums[i]))
                for q in range(min(PROBES, count - start)):
                    source, target = of_run[q * STRIP :], result[start + q, s * STRIP :]
                    for i in range(min(STRIP, k - s * STRIP)):
                        target[i] = source[i]


@kernel
def _measure_least(
    rows: np.ndarray, factors: np.ndarray, centres: np.ndarray, result: np.ndarray
) -> None:
    """Measure in float64 what may be a row's least distance, or is beyond float32's squares."""
    columns, stride = rows.shape[1], centres.shape[1]
    for row in range(len(rows)):
        found, factor, least = result[row], factors[row] if len(factors) else 1.0, np.inf
        for value in found:
            least = min(least, value)
        limit = max(least * (1 + _ERROR), _TINY)
        for c in range(len(found)):
            if not limit < found[c] < np.inf:
                square = distance(rows, columns, row, factor, centres, c * stride, row + 2)
                found[c] = math.sqrt(square)
