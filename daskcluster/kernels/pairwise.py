"""Every row against every centre, under any distance."""

import math
from collections.abc import Iterator

import numpy as np

from .forms import Rows, SparseRows
from .jit import kernel, read_only
from .sparse import squared_distances
from .strips import (
    EUCLIDEAN,
    PROBES,
    RUN,
    STRIP,
    Distance,
    expand_rows,
    measure_rows,
    scratch,
    strips_of,
)


def distances(
    rows: Rows,
    centres: np.ndarray,
    distance: Distance = EUCLIDEAN,
    *,
    root: bool,
    dtype: type = float,
    strips: np.ndarray | None = None,
    norms: np.ndarray | None = None,
) -> np.ndarray:
    """All distances, computed in float64. Euclidean ones are squared unless `root` is asked for.

    With the strips' squared `norms`, they come from dot products and may differ in the last digits.
    """
    if rows.shape[1] != centres.shape[1]:
        raise ValueError("Rows and centres do not match in shape.")
    if isinstance(rows, SparseRows) and distance == EUCLIDEAN:
        squares = squared_distances(rows, centres)
        return (np.sqrt(squares) if root else squares).astype(dtype, copy=False)
    result: np.ndarray = np.empty((len(rows), len(centres)), dtype)
    strips = strips_of(centres) if strips is None else strips
    for part, wide in _widened(rows):
        both = None if norms is None else (np.einsum("ij,ij->i", wide, wide), norms)
        _distances(wide, strips, both, *distance, root, *scratch(), result[part])
    return result


def nearest_by(
    rows: np.ndarray, strips: np.ndarray, count: int, distance: Distance
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's nearest of `count` points, its distance, and how much farther the next is."""
    labels, least, second = np.zeros(len(rows), np.int32), *np.full((2, len(rows)), np.inf)
    for part, wide in _widened(rows):
        _nearest(
            wide, strips, count, *distance, *scratch(), labels[part], least[part], second[part]
        )
    return labels, least, second - least


def own_distances(
    rows: Rows, centres: np.ndarray, labels: np.ndarray, distance: Distance
) -> np.ndarray:
    """What `distances` would measure from each row to the centre that its label names."""
    order, result = np.argsort(labels), np.empty(len(labels))
    for members in (
        np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else ()
    ):
        centre = centres[labels[members[:1]]]
        result[members] = distances(rows.take(members, axis=0), centre, distance, root=False)[:, 0]
    return result


def condensed(points: np.ndarray, distance: Distance) -> np.ndarray:
    """The distances between all pairs, in SciPy's order. Euclidean ones are squared."""
    result = np.empty(len(points) * (len(points) - 1) // 2)
    _condensed(read_only(points), strips_of(points), *distance, *scratch(), result)
    return result


def _widened(rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
    """Parts of the rows in float64: converting a value at each use takes half as long again."""
    step = RUN * (2**17 // RUN // rows.shape[1] + 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        yield part, read_only(np.asarray(rows[part], float))


@kernel
def _distances(
    rows: np.ndarray,
    strips: np.ndarray,
    norms: tuple[np.ndarray, np.ndarray] | None,
    kind: int,
    p: float,
    root: bool,
    picks: np.ndarray,
    out: np.ndarray,
    result: np.ndarray,
) -> None:
    count, k = result.shape
    for first in range(0, count, RUN):
        for s in range(len(strips)):
            for start in range(first, min(first + RUN, count), PROBES):
                if norms is None:  # Numba compiles only the branch that is taken
                    measure_rows(rows, start, strips[s], kind, p, picks, out)
                else:
                    expand_rows(rows, norms[0], start, strips[s], norms[1][s], picks, out)
                for q in range(PROBES):
                    source, target = out[q * STRIP :], result[picks[q], s * STRIP :]
                    for i in range(min(STRIP, k - s * STRIP)):
                        target[i] = math.sqrt(source[i]) if root else source[i]


@kernel
def _nearest(
    rows: np.ndarray,
    strips: np.ndarray,
    count: int,
    kind: int,
    p: float,
    picks: np.ndarray,
    out: np.ndarray,
    labels: np.ndarray,
    least: np.ndarray,
    second: np.ndarray,
) -> None:
    for first in range(0, len(rows), RUN):
        for s in range(len(strips)):
            for start in range(first, min(first + RUN, len(rows)), PROBES):
                measure_rows(rows, start, strips[s], kind, p, picks, out)
                for q in range(min(PROBES, len(rows) - start)):
                    low, next_low, label = least[start + q], second[start + q], labels[start + q]
                    for i in range(min(STRIP, count - s * STRIP)):
                        value = out[np.uint64(q * STRIP + i)]
                        next_low = min(next_low, max(low, value))
                        label = s * STRIP + i if value < low else label
                        low = min(low, value)
                    least[start + q], second[start + q], labels[start + q] = low, next_low, label


@kernel
def _condensed(
    points: np.ndarray,
    strips: np.ndarray,
    kind: int,
    p: float,
    picks: np.ndarray,
    out: np.ndarray,
    result: np.ndarray,
) -> None:
    count = len(points)
    for first in range(0, count, RUN):
        for s in range(first // STRIP, len(strips)):
            for start in range(first, min(first + RUN, count), PROBES):
                measure_rows(points, start, strips[s], kind, p, picks, out)
                for q in range(min(PROBES, count - start)):
                    row = start + q
                    base = row * (2 * count - row - 3) // 2 - 1
                    for other in range(max(s * STRIP, row + 1), min((s + 1) * STRIP, count)):
                        result[np.uint64(base + other)] = out[np.uint64((q - s) * STRIP + other)]
