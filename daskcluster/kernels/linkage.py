"""Agglomeration of weighted leaves, from their coordinates or from condensed distances.

Each cluster keeps a lower bound on its distance to any later one, and is only searched again
when that bound comes out on top and is stale (Müllner, 2011). Single linkage of coordinates
grows a minimum spanning tree instead. Kernels take a run of steps at a time: between runs the
merged-away clusters are packed out, and Python can see Ctrl-C.
"""

import numpy as np

from .jit import helper, inlined, kernel
from .strips import (
    PROBES,
    RUN,
    SQUARED,
    STRIP,
    Distance,
    measure_one,
    measure_rows,
    scratch,
    strips_of,
)

SINGLE, COMPLETE, AVERAGE, WEIGHTED, CENTROID, MEDIAN, WARD = range(7)

#: Bounds whose least is tracked together.
_GROUP = 128
_LONGEST_RUN = 1024
#: Up to here `_merge` finds the first neighbours, as a kernel for them saves only milliseconds.
_SLIGHT_WORK = 2**28


def agglomerate(
    method: int, weights: np.ndarray, points: np.ndarray | None, matrix: np.ndarray | None
) -> np.ndarray:
    """Rows of (a leaf of each side, dissimilarity), in merge order. `matrix` is overwritten.

    Points stand for their squared Euclidean distances, and serve CENTROID, MEDIAN and WARD.
    """
    count = len(weights)
    merges, done = np.empty((count - 1, 3)), 0
    points = np.empty((count, 0)) if points is None else points.astype(float)
    weights, leaves = weights.astype(float), np.arange(count)
    bounds, neighbours = np.zeros(count), np.full(count, -1)
    if method == WARD and matrix is not None and (weights != 1).any():
        _weigh_pairs(matrix, weights)
    if matrix is None and count**2 * (points.shape[1] + 8) > _SLIGHT_WORK:
        bounds[:] = np.inf
        _first_neighbours(
            method, points, strips_of(points), weights, *scratch(), bounds, neighbours
        )
    while done < count - 1:
        size = len(leaves)
        run = merges[done : done + min(max(size // 8, 64), _LONGEST_RUN)]
        groups = np.minimum.reduceat(bounds, np.arange(0, size, _GROUP))
        store = points, strips_of(points), matrix, leaves, count
        row = np.empty(2 * size + STRIP)
        _merge(method, *store, weights, bounds, groups, neighbours, np.zeros(1, np.int64), row, run)
        done += len(run)
        alive = weights > 0
        neighbours = np.where(neighbours < 0, -1, (np.cumsum(alive) - 1)[neighbours])[alive]
        points, weights, leaves, bounds = (
            points[alive],
            weights[alive],
            leaves[alive],
            bounds[alive],
        )
    return merges


def spanning_tree(points: np.ndarray, distance: Distance) -> np.ndarray:
    """Single linkage's merges, by Prim's algorithm."""
    count = len(points)
    merges, done = np.empty((count - 1, 3)), 0
    points, newest = np.ascontiguousarray(points, float), np.zeros(1, np.int64)
    outside, bounds, links = (
        np.arange(1, count),
        np.full(count - 1, np.inf),
        np.zeros(count - 1, int),
    )
    while done < count - 1:
        run = merges[done : done + min(max(len(outside) // 8, 64), _LONGEST_RUN)]
        row = np.empty(STRIP)
        _grow(
            points, strips_of(points[outside]), *distance, outside, bounds, links, newest, row, run
        )
        done += len(run)
        left = ~np.isnan(bounds)
        outside, bounds, links = outside[left], bounds[left], links[left]
    return merges[np.argsort(merges[:, 2], kind="stable")]


@kernel
def _grow(
    points: np.ndarray,
    strips: np.ndarray,
    kind: int,
    p: float,
    outside: np.ndarray,
    bounds: np.ndarray,
    links: np.ndarray,
    newest: np.ndarray,
    row: np.ndarray,
    merges: np.ndarray,
) -> None:
    for step in range(len(merges)):
        least, chosen, source = np.inf, 0, newest[0]
        for turn in range(len(strips)):
            s = turn if step % 2 else len(strips) - 1 - turn  # back and forth, to reuse the cache
            measure_one(strips[s], points.shape[1], points, newest, kind, p, row)
            for i in range(min(STRIP, len(outside) - s * STRIP)):
                x = np.uint64(s * STRIP + i)
                if row[i] < bounds[x]:  # never true of NaN, which marks the points in the tree
                    bounds[x], links[x] = row[i], source
                if bounds[x] < least:
                    least, chosen = bounds[x], s * STRIP + i
        merges[step, 0], merges[step, 1], merges[step, 2] = links[chosen], outside[chosen], least
        bounds[chosen], newest[0] = np.nan, outside[chosen]


@helper
def _cell(count: int, first: int, second: int) -> np.uint64:
    """Where a condensed matrix keeps a pair."""
    low, high = min(first, second), max(first, second)
    return np.uint64((low * (2 * count - low - 3) >> 1) + high - 1)


@kernel
def _weigh_pairs(matrix: np.ndarray, weights: np.ndarray) -> None:
    """Ward's dissimilarities after each leaf's equal rows have merged."""
    for i in range(len(weights)):
        for j in range(i + 1, len(weights)):
            matrix[_cell(len(weights), i, j)] *= (
                2 * weights[i] * weights[j] / (weights[i] + weights[j])
            )


@helper
def _lance_williams(
    method: int, to_a: float, to_b: float, between: float, a: float, b: float, own: float
) -> float:
    """A cluster's dissimilarity to the union of two others, given the three weights."""
    if method == SINGLE:
        return min(to_a, to_b)
    if method == COMPLETE:
        return max(to_a, to_b)
    if method == WARD:
        return ((a + own) * to_a + (b + own) * to_b - own * between) / (a + b + own)
    share = 0.5 if method == WEIGHTED or method == MEDIAN else a / (a + b)  # noqa: SIM109
    mean = share * to_a + (1 - share) * to_b
    return mean - share * (1 - share) * between if method >= CENTROID else mean


@inlined
def _factor(method: int, own: float, other: float) -> float:
    """From the squared distance of two clusters' centres to their dissimilarity."""
    return 2 * own * other / (own + other) if method == WARD else 1.0


@kernel
def _first_neighbours(
    method: int,
    points: np.ndarray,
    strips: np.ndarray,
    weights: np.ndarray,
    picks: np.ndarray,
    out: np.ndarray,
    bounds: np.ndarray,
    neighbours: np.ndarray,
) -> None:
    """Every leaf's nearest later one. Several share each sweep, as memory is the limit."""
    count = len(points)
    for first in range(0, count, RUN):
        for s in range(first // STRIP, len(strips)):
            for start in range(first, min(first + RUN, count), PROBES):
                measure_rows(points, start, strips[s], SQUARED, 2.0, picks, out)
                others = weights[s * STRIP :][:STRIP]
                for q in range(PROBES):
                    a, apart, nearer = picks[q], out[q * STRIP :], False
                    own, bound = weights[a], bounds[a]
                    for i in range(len(others)):
                        nearer |= apart[i] * _factor(method, own, others[i]) < bound
                    for i in range(max(0, a + 1 - s * STRIP), len(others) * nearer):
                        value = apart[i] * _factor(method, own, others[i])
                        if value < bounds[a]:
                            bounds[a], neighbours[a] = value, s * STRIP + i


@helper
def _measure_from(
    method: int,
    points: np.ndarray,
    strips: np.ndarray,
    weights: np.ndarray,
    probe: np.ndarray,
    first: int,
    row: np.ndarray,
) -> None:
    """row[x] = the dissimilarity of clusters probe[0] and x, from x = first on."""
    for s in range(first // STRIP, len(strips)):
        measure_one(strips[s], points.shape[1], points, probe, SQUARED, 2.0, row[s * STRIP :])
    own, later, others = weights[probe[0]], row[first:], weights[first:]
    for x in range(len(others)):
        later[x] = later[x] * _factor(method, own, others[x]) if others[x] > 0 else np.inf


@helper
def _set_bound(bounds: np.ndarray, groups: np.ndarray, x: int, bound: float) -> None:
    bounds[x], least = bound, np.inf
    for value in bounds[x // _GROUP * _GROUP :][:_GROUP]:
        least = min(least, value)
    groups[x // _GROUP] = least


@helper
def _first_least(values: np.ndarray) -> int:
    least, where = np.inf, 0
    for x in range(len(values)):
        if values[x] < least:
            least, where = values[x], x
    return where


@inlined
def _adopt_nearest(
    x: int, row: np.ndarray, bounds: np.ndarray, groups: np.ndarray, neighbours: np.ndarray
) -> None:
    """Point x at the nearest later cluster in `row`."""
    nearest = x + 1 + _first_least(row[x + 1 : len(bounds)])
    found = nearest < len(bounds) and row[nearest] < np.inf
    neighbours[x] = nearest if found else -1
    _set_bound(bounds, groups, x, row[nearest] if found else np.inf)


@kernel
def _merge(
    method: int,
    points: np.ndarray,
    strips: np.ndarray,
    matrix: np.ndarray | None,
    leaves: np.ndarray,
    count: int,
    weights: np.ndarray,
    bounds: np.ndarray,
    groups: np.ndarray,
    neighbours: np.ndarray,
    probe: np.ndarray,
    row: np.ndarray,
    merges: np.ndarray,
) -> None:
    """A weight of 0 marks a cluster that is merged away, a neighbour of -1 a stale bound."""
    size = len(leaves)
    for step in range(len(merges)):
        while True:
            first = _first_least(groups) * _GROUP
            a = first + _first_least(bounds[first : first + _GROUP])
            if neighbours[a] >= 0:
                break
            if matrix is not None:
                for x in range(a + 1, size):
                    row[x] = matrix[_cell(count, leaves[a], leaves[x])] if weights[x] else np.inf
            else:
                probe[0] = a
                _measure_from(method, points, strips, weights, probe, a + 1, row)
            _adopt_nearest(a, row, bounds, groups, neighbours)

        b, between = neighbours[a], bounds[a]
        merges[step, 0], merges[step, 1], merges[step, 2] = leaves[a], leaves[b], between
        of_a, of_b = weights[a], weights[b]
        weights[a], weights[b], neighbours[a] = 0, of_a + of_b, -1
        _set_bound(bounds, groups, a, np.inf)
        if matrix is not None:
            of_leaf_a, of_leaf_b, to_a = leaves[a], leaves[b], row[size:]
            for x in range(size):  # nothing but loads, so that many cache misses overlap
                own = leaves[x]
                to_a[x] = matrix[_cell(count, of_leaf_a, own) if x != a else np.uint64(0)]
                row[x] = matrix[_cell(count, of_leaf_b, own) if x != b else np.uint64(0)]
            for x in range(size):
                merged = _lance_williams(method, to_a[x], row[x], between, of_a, of_b, weights[x])
                row[x] = merged if weights[x] > 0 else np.inf
            for x in range(size):
                if x != b:
                    matrix[_cell(count, of_leaf_b, leaves[x])] = row[x]
        else:
            share = 0.5 if method == MEDIAN else of_a / (of_a + of_b)
            for j in range(points.shape[1]):
                points[b, j] += share * (points[a, j] - points[b, j])
                strips[b // STRIP, j, b % STRIP] = points[b, j]
            probe[0] = b
            # By Ward's method, a union is never nearer to a third cluster than both parts were.
            first = a + 1 if method == WARD else 0
            _measure_from(method, points, strips, weights, probe, first, row)
            row[:first] = np.inf
        for x in range(b):
            if (
                row[x] <= bounds[x]
                and weights[x]
                and (row[x] < bounds[x] or neighbours[x] in (a, b))
            ):
                bounds[x], neighbours[x] = row[x], b
                groups[x // _GROUP] = min(groups[x // _GROUP], row[x])
            elif neighbours[x] == a or neighbours[x] == b:
                neighbours[x] = -1
        _adopt_nearest(b, row, bounds, groups, neighbours)
