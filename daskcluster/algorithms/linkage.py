"""SciPy's and R's linkage methods on weighted leaves."""

from typing import NamedTuple

import numpy as np

from ..data.resources import memory_limit
from ..kernels import linkage as kernels
from ..kernels.pairwise import condensed
from ..kernels.rows import middle_of
from ..kernels.strips import EUCLIDEAN
from .metrics import Metric


class Method(NamedTuple):
    update: int
    #: Whether the update applies to squared distances, which only Euclidean space can justify.
    squared: bool = False


METHODS = {
    "single": Method(kernels.SINGLE),
    "complete": Method(kernels.COMPLETE),
    "average": Method(kernels.AVERAGE),
    "weighted": Method(kernels.WEIGHTED),
    "mcquitty": Method(kernels.WEIGHTED),
    "centroid": Method(kernels.CENTROID, squared=True),
    "median": Method(kernels.MEDIAN, squared=True),
    "ward": Method(kernels.WARD, squared=True),
    "ward.D2": Method(kernels.WARD, squared=True),
    "ward.D": Method(kernels.WARD),
    "centroid.D": Method(kernels.CENTROID),
    "median.D": Method(kernels.MEDIAN),
}

#: Past this, linking takes hours however much memory there is.
MOST_LEAVES = 1_000_000


def check_room(method: Method, n_leaves: int, n_columns: int | None, way_out: str) -> None:
    """Refuse a linkage that cannot be done. Without columns, the distances are given."""
    by_matrix = n_columns is None or not (method.squared or method.update == kernels.SINGLE)
    need = 8 * n_leaves * (4 * (n_columns or 0) + 16) + by_matrix * 4 * n_leaves**2
    if need > 2**26 and need > (limit := memory_limit() * 3 // 4):
        raise ValueError(
            f"Linking {n_leaves:,} leaves needs {need / 1e9:,.2f} GB, and the limit is "
            f"{limit / 1e9:,.2f} GB, three quarters of the memory. {way_out}"
        )
    if n_leaves > MOST_LEAVES:
        raise ValueError(f"{n_leaves:,} leaves are over the limit of {MOST_LEAVES:,}. {way_out}")


def link_points(
    points: np.ndarray, weights: np.ndarray, method: Method, metric: Metric
) -> np.ndarray:
    """SciPy's linkage matrix for points in the model's space."""
    if method.squared and _are_wide(*points.shape):
        matrix = condensed(np.asarray(points, float), EUCLIDEAN)
        merges = kernels.agglomerate(method.update, weights, None, matrix)
    elif method.squared:
        merges = kernels.agglomerate(method.update, weights, points - middle_of(points), None)
    elif method.update == kernels.SINGLE:
        merges = kernels.spanning_tree(points, metric.distance)
        metric.report(merges[:, 2])
    else:
        matrix = metric.report(condensed(np.asarray(points, float), metric.distance))
        merges = kernels.agglomerate(method.update, weights, None, matrix)
    return _numbered(merges, method)


def _are_wide(count: int, columns: int) -> bool:
    """Whether a matrix is quicker than measuring after each merge, and takes no more room."""
    return columns >= 128 and count <= 4 * columns


def link_distances(distances: np.ndarray, weights: np.ndarray, method: Method) -> np.ndarray:
    """SciPy's linkage matrix for condensed distances, which are overwritten."""
    if method.squared:
        np.square(distances, out=distances)
    return _numbered(kernels.agglomerate(method.update, weights, None, distances), method)


def _numbered(merges: np.ndarray, method: Method) -> np.ndarray:
    """From merges that name a leaf of each side to merges that name clusters."""
    count, heights = len(merges) + 1, np.maximum(merges[:, 2], 0)
    if method.update not in (kernels.CENTROID, kernels.MEDIAN):
        heights = np.maximum.accumulate(heights)  # they only fall by rounding
    parents, sizes, rows = list(range(2 * count - 1)), [1] * count, []

    def root(node: int) -> int:
        while parents[node] != node:
            parents[node] = node = parents[parents[node]]
        return node

    for node, pair in enumerate(merges[:, :2].astype(int).tolist(), count):
        left, right = sorted(map(root, pair))
        parents[left] = parents[right] = node
        sizes.append(sizes[left] + sizes[right])
        rows.append((left, right, 0, sizes[-1]))
    matrix = np.array(rows, float).reshape(-1, 4)
    matrix[:, 2] = np.sqrt(heights) if method.squared else heights
    return matrix


def node_totals(matrix: np.ndarray, of_leaves: np.ndarray) -> np.ndarray:
    """The sum over the leaves under every node: first the leaves, then each merge."""
    totals = of_leaves.tolist()
    for left, right in matrix[:, :2].astype(int).tolist():
        totals.append(totals[left] + totals[right])
    return np.array(totals)
