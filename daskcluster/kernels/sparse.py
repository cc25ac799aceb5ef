"""The distances of sparse rows to dense centres."""

import math

import numpy as np

from .forms import SparseRows
from .jit import aligned, kernel, read_only


class ByColumn:
    """Centres transposed, so that one stored value meets all of them in a few vectors."""

    def __init__(self, centres: np.ndarray) -> None:
        count, columns = centres.shape
        self.norms, self.filled = _norms(centres)
        self.scale = math.ldexp(1.0, min(30 - math.frexp(math.sqrt(self.norms.max()))[1], 500))
        width = -(-count // 8) * 8
        self.entries = aligned(columns * width, np.float32).reshape(columns, width)
        _transpose(centres, self.scale, self.entries)


def assign_sparse(
    rows: SparseRows,
    centres: np.ndarray,
    layout: ByColumn,
    weights: np.ndarray,
    totals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels, squared distances and gaps. `totals` is filled in, unless it is empty."""
    labels, distances, gaps = np.empty(len(rows), np.int32), *np.empty((2, len(rows)))
    products = aligned(layout.entries.shape[1], np.float32)
    shared = centres, layout.norms, layout.filled, layout.entries, layout.scale
    _assign(*rows.arrays(), *shared, read_only(weights), products, labels, distances, gaps, totals)
    return labels, distances, gaps


def squared_distances(rows: SparseRows, centres: np.ndarray) -> np.ndarray:
    centres, result = read_only(np.asarray(centres, float)), np.empty((len(rows), len(centres)))
    _all_squares(*rows.arrays(), centres, *_norms(centres), result)
    return result


def _norms(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each centre's squared length and its number of entries that are not zero."""
    norms, filled = np.zeros(len(centres)), np.zeros(len(centres), np.int64)
    _add_norms(centres, norms, filled)
    return norms, filled


@kernel
def _add_norms(centres: np.ndarray, norms: np.ndarray, filled: np.ndarray) -> None:
    for c in range(len(centres)):
        norm, count = 0.0, 0
        for j in range(centres.shape[1]):
            norm += centres[c, j] * centres[c, j]
            count += centres[c, j] != 0
        norms[c], filled[c] = norm, count


@kernel
def _transpose(centres: np.ndarray, scale: float, entries: np.ndarray) -> None:
    count, columns = centres.shape
    for first in range(0, columns, 64):
        for c in range(count):
            for j in range(first, min(first + 64, columns)):
                entries[np.uint64(j), c] = centres[c, np.uint64(j)] * scale


@kernel
def _square(
    values: np.ndarray, columns: np.ndarray, centre: np.ndarray, norm: float, filled: int
) -> float:
    """The squared distance: differences where the row has values, the centre's rest elsewhere."""
    apart, covered, met = 0.0, 0.0, 0
    for i in range(len(values)):
        entry = centre[np.uint32(columns[i])]
        apart += (values[i] - entry) ** 2
        covered += entry * entry
        met += entry != 0
    if met == filled:
        return apart
    if apart + norm - covered > 1e-4 * norm:
        return apart + (norm - covered)
    i = 0  # the subtraction would lose too many digits
    for j in range(len(centre)):
        if i < len(columns) and columns[i] == j:
            i += 1
        else:
            apart += centre[j] * centre[j]
    return apart


@kernel
def _all_squares(
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    norms: np.ndarray,
    filled: np.ndarray,
    result: np.ndarray,
) -> None:
    for c in range(len(centres)):
        for row in range(len(result)):
            span = slice(starts[row], starts[row + 1])
            result[row, c] = _square(data[span], indices[span], centres[c], norms[c], filled[c])


@kernel
def _assign(
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    norms: np.ndarray,
    filled: np.ndarray,
    entries: np.ndarray,
    scale: float,
    weights: np.ndarray,
    products: np.ndarray,
    labels: np.ndarray,
    distances: np.ndarray,
    gaps: np.ndarray,
    totals: np.ndarray,
) -> None:
    """The dense kernel's filter and bound, with the origin at zero."""
    k, width = centres.shape
    unscale = 1 / scale / scale
    for row in range(len(labels)):
        span = slice(starts[row], starts[row + 1])
        values, columns, length = data[span], indices[span], 0.0
        for c in range(len(products)):
            products[c] = 0
        for i in range(len(values)):
            value, column = np.float32(values[i] * scale), np.uint32(columns[i])
            length += np.float64(values[i]) ** 2
            for c in range(len(products)):
                products[c] += value * entries[column, c]
        error = math.expm1((len(values) + 8) * 2.0**-24) + width * 2.0**-50
        best, second, winner = np.inf, np.inf, 0
        for c in range(k):
            score = (0.5 - error) * norms[c] - products[c] * unscale
            second, winner = min(second, max(best, score)), c if score < best else winner
            best = min(best, score)
        limit = best + error * (length + 2 * norms[winner]) + 2.0**-96 * unscale
        if not length * scale * scale < 1e38:  # float32 overflowed
            limit = np.inf
        nearest, gaps[row], certain = np.inf, 2 * (second - best), second > limit
        for c in range(winner, winner + 1) if certain else range(k):
            if not (0.5 - error) * norms[c] - products[c] * unscale > limit:
                square = _square(values, columns, centres[c], norms[c], filled[c])
                if square < nearest:
                    nearest, winner = square, c
        labels[row], distances[row] = winner, nearest
        if len(totals):
            for i in range(len(values)):
                totals[winner, np.uint32(columns[i])] += weights[row] * values[i]
            totals[winner, width] += 1
            totals[winner, width + 1] += weights[row]
            totals[winner, width + 2] += weights[row] * nearest
    for c in range(len(totals)):
        weight = totals[c, width + 1] if totals[c, width + 2] else 0.0
        for j in range(width):  # from sums of rows to sums of differences
            totals[c, j] = totals[c, j] - weight * centres[c, j] if weight else 0.0
