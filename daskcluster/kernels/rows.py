"""Single sweeps over a block's rows: finding unusable ones, scaling, and moments."""

import numpy as np
from llvmlite.ir import Value, VectorType

from .exact import add_moments, stride_for
from .forms import DeviceRows, Rows, SparseRows, UnitRows, as_arrays
from .jit import aligned, kernel, read_only
from .vectors import F64, Builder, vectorised

#: Sums of weighted squares of anything smaller stay finite in float64.
LARGEST_VALUE = 1e100


def usable(rows: Rows, bound: float = LARGEST_VALUE) -> np.ndarray | None:
    """Which rows are under `bound` in size throughout, and not NaN; None if all are."""
    values = read_only(rows.matrix.data if isinstance(rows, SparseRows) else rows[:])
    if values.dtype == np.float16:  # as integers, infinity and NaN are the largest of each sign
        tops = (values.view(kind).max(initial=0) for kind in (np.int16, np.uint16))
        return None if next(tops) < 0x7C00 and next(tops) < 0xFC00 else np.isfinite(values).all(1)
    bound = values.dtype.type(np.inf if values.itemsize == 4 else bound)
    if _all_under(values.reshape(-1), bound):
        return None
    if isinstance(rows, SparseRows):
        return ~rows.any_of(~(np.abs(values) < bound))
    return _each_under(values, bound)


def any_in_row(cells: np.ndarray) -> np.ndarray:
    """cells.any(axis=1), which NumPy is slow at for few columns."""
    return ~_each_under(read_only(cells).view(np.uint8), 1)


def affine(rows: np.ndarray, shift: np.ndarray | None, scale: np.ndarray) -> np.ndarray:
    """(rows - shift) / scale in float64."""
    changed, shift = np.empty(rows.shape), np.zeros(rows.shape[1]) if shift is None else shift
    _affine(_widened(rows), read_only(shift), 1 / scale, changed)
    return changed


def middle_of(rows: Rows, sampled: int = 31) -> np.ndarray:
    """A point amid the rows, whatever their outliers."""
    if not len(rows):
        return np.zeros(rows.shape[1])
    some = np.sort(rows[:: len(rows) // sampled + 1], axis=0)
    return some[len(some) // 2]


def moments_about(
    rows: np.ndarray | UnitRows | DeviceRows, weights: np.ndarray | None, point: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By column, the weighted sums of the rows' differences from a point and of their squares.

    Then each row's squared distance from it.
    """
    if isinstance(rows, DeviceRows):
        return rows.moments_about(weights, point)
    columns, distances = rows.shape[1], np.empty(len(rows))
    padded, sums, squares = aligned(3 * stride_for(columns), np.float64).reshape(3, -1)
    padded[:columns] = point
    _moments_about(*as_arrays(rows, weights), padded, sums, squares, distances)
    return sums[:columns], squares[:columns], distances


def unit_rows(rows: np.ndarray) -> tuple[UnitRows, np.ndarray | None]:
    """The rows at unit length, and which are zero if any."""
    squares, step = np.empty(len(rows)), 2**20 // rows.shape[1] + 1
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        _squared_lengths(_widened(rows[part]), squares[part])
    zero = squares == 0
    return UnitRows(rows, 1 / np.sqrt(squares + zero)), zero if zero.any() else None


def _widened(rows: np.ndarray) -> np.ndarray:
    """Blocks for a GPU may be in float16, which Numba lacks."""
    return read_only(rows.astype(np.promote_types(rows.dtype, np.float32), copy=False))


def _each_under(rows: np.ndarray, bound: float) -> np.ndarray:
    mask = np.empty(len(rows), bool)
    _rows_under(rows, bound, mask)
    return mask


@kernel
def _all_under(values: np.ndarray, bound: float) -> bool:
    under = True
    for i in range(len(values)):
        under &= abs(values[i]) < bound
    return under


@kernel
def _rows_under(rows: np.ndarray, bound: float, mask: np.ndarray) -> None:
    for i in range(len(rows)):
        under = True
        for j in range(rows.shape[1]):
            under &= abs(rows[i, j]) < bound
        mask[i] = under


@kernel
def _affine(rows: np.ndarray, shift: np.ndarray, factor: np.ndarray, changed: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            changed[i, j] = (rows[i, j] - shift[j]) * factor[j]


@kernel
def _moments_about(
    rows: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    point: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
    distances: np.ndarray,
) -> None:
    for i in range(len(rows)):
        factor, weight = factors[i] if len(factors) else 1.0, weights[i] if len(weights) else 1.0
        distances[i] = add_moments(rows, rows.shape[1], i, factor, point, weight, sums, squares)


@vectorised
def _squared_length(b: Builder, row: Value, columns: Value, result: Value) -> None:
    total = b.variable(VectorType(F64, 8)(None))

    def add(column: Value, mask: Value) -> None:
        values = b.widen(b.read(row, column, 8, mask))
        b.store(b.multiply_add(values, values, b.load(total)), total)

    b.in_steps(columns, 8, add)
    b.store(b.total(b.load(total)), result)


@kernel
def _squared_lengths(rows: np.ndarray, squares: np.ndarray) -> None:
    for i in range(len(rows)):
        _squared_length(rows[i], rows.shape[1], squares[i:])
