"""A histogram for every cluster and column, from which medians are narrowed down."""

import numpy as np

from .jit import kernel, read_only

WEIGHT, LEAST, MOST = range(3)


def histograms(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    bins: int,
) -> np.ndarray:
    """Each bin's weight, least and greatest value.

    The inner bins divide `low` to `high`, both included. The first and last take the rest.
    """
    table = np.empty((*low.shape, bins + 2, 3))
    table[...] = 0, np.inf, -np.inf
    _fill(read_only(rows), labels, read_only(weights), low, high, table)
    return table


def merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    table = first + 0
    table[..., WEIGHT] += second[..., WEIGHT]
    np.minimum(first[..., LEAST], second[..., LEAST], out=table[..., LEAST])
    np.maximum(first[..., MOST], second[..., MOST], out=table[..., MOST])
    return table


@kernel
def _fill(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    table: np.ndarray,
) -> None:
    bins = table.shape[2] - 2
    for i in range(len(rows)):
        if weights[i] == 0:
            continue
        c = np.uint32(labels[i])
        for j in range(rows.shape[1]):
            value, start, end = np.float64(rows[i, j]), low[c, j], high[c, j]
            position = (value - start) / max(end - start, 5e-324) * bins
            inner = np.int64(min(max(position, 0.0), bins - 1.0))
            b = np.uint64((value >= start) + inner + (value > end))
            table[c, j, b, WEIGHT] += weights[i]
            table[c, j, b, LEAST] = min(table[c, j, b, LEAST], value)
            table[c, j, b, MOST] = max(table[c, j, b, MOST], value)
