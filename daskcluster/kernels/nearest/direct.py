"""Nearest centres among a handful in many columns, where any filter costs more than it saves."""

import numpy as np

from ..exact import absorb, beats, distance, rows_ahead
from ..jit import kernel
from .frame import Frame, Wanted


def assign_directly(
    rows: np.ndarray, factors: np.ndarray, weights: np.ndarray, frame: Frame, wanted: Wanted
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    labels, (nearest, seconds) = np.zeros(len(rows), np.int32), np.full((2, len(rows)), np.inf)
    sums = frame.blank_sums(len(frame.centres) * wanted.totals)
    _measure_all(rows, factors, weights, frame.centres, labels, nearest, seconds, sums)
    gaps = np.maximum(seconds - nearest, 0) if wanted.gaps else np.empty(0)
    return labels, nearest, gaps, frame.table_from(sums)


@kernel
def _measure_all(
    rows: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    nearest: np.ndarray,
    seconds: np.ndarray,
    sums: np.ndarray,
) -> None:
    (count, columns), (k, stride) = rows.shape, centres.shape
    for row in range(count):
        factor, upcoming = factors[row] if len(factors) else 1.0, row + rows_ahead(columns)
        own, ours, second = 0, np.inf, np.inf
        for rival in range(k):
            theirs = distance(rows, columns, row, factor, centres, rival * stride, upcoming)
            wins = beats(
                rows, columns, row, factor, centres, rival * stride, theirs, own * stride, ours
            )
            second = min(second, ours if wins else theirs)
            own, ours = rival if wins else own, theirs if wins else ours
        labels[row], nearest[row], seconds[row] = own, ours, second
        if len(sums):  # while the row is still in cache
            weight, into = weights[row] if len(weights) else 1.0, own * sums.shape[1]
            absorb(
                rows, columns, row, factor, centres, own * stride, stride, weight, sums, into, None
            )
