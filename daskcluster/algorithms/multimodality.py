"""A test for a drop in density between neighboring clusters.

K-means also splits a single skewed or heavy-tailed mode profitably, but the density then falls or
rises steadily from one center to the next. Only separate modes have a minimum between them.
"""

import numpy as np
import scipy

from ..kernels.nearest import Centres, assign, nearest_others

#: For all pairs of clusters together.
_SIGNIFICANCE_LEVEL = 1e-3
#: A tail yields clusters of very different sizes. Where the largest is within this factor of the
#: smallest, a laxer level applies, which a few dozen rows can reach.
_BALANCED_SIZE_RATIO = 2
_BALANCED_SIGNIFICANCE_LEVEL = 1e-2
#: The interval between two modes is searched in runs of this many bins.
_BIN_COUNT = 8
#: A mode counts as at least this fraction of the width under test, so that repeats of one outlier
#: are not infinitely dense.
_MIN_MODE_FRACTION = 0.02
#: The quantiles of a cluster that are tried as the bounds of its mode.
_MODE_QUANTILES = ((0.25, 0.75), (0.0, 1.0))


def is_multimodal(
    rows: np.ndarray, centers: np.ndarray, is_spherical: bool, rng: np.random.Generator
) -> bool:
    """Whether the density drops significantly between some center and its nearest neighbor.

    If `is_spherical`, rows and centers have unit length.
    """
    rows = _dither_columns(rows, len(centers), rng)
    labels = assign(rows, Centres(centers), distances=False).labels
    neighbors, squared_distances = nearest_others(centers, np.arange(len(centers)))
    sizes = np.bincount(labels, minlength=len(centers))
    is_usable = (sizes > 0) & (sizes[neighbors] > 0) & (squared_distances > 0)
    pairs = {tuple(sorted((label, neighbors[label]))) for label in np.flatnonzero(is_usable)}
    is_balanced = sizes.max() <= _BALANCED_SIZE_RATIO * sizes.min()
    level = _BALANCED_SIGNIFICANCE_LEVEL if is_balanced else _SIGNIFICANCE_LEVEL
    project = _project_on_great_circle if is_spherical else _project_on_line
    for first, second in pairs:
        positions, squared_radii = project(rows, centers[first], centers[second])
        p_value = _test_pair(positions, squared_radii, labels == first, labels == second)
        if p_value < level / len(pairs):
            return True
    return False


def _dither_columns(rows: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Fill the gaps between the values of counts, unless each value could be a cluster."""
    steps = np.diff(np.sort(rows, axis=0), axis=0)
    resolutions = steps.min(axis=0, where=steps > 0, initial=np.inf)
    resolutions[np.count_nonzero(steps, axis=0) < cluster_count] = 0
    return rows + resolutions * rng.uniform(-0.5, 0.5, rows.shape)


def _project_on_line(
    rows: np.ndarray, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's position along the line and its squared distance from it.

    The unit is the distance from `start` to `end`.
    """
    length = np.linalg.norm(end - start)
    offsets = (rows - start) / length
    positions = offsets @ ((end - start) / length)
    return positions, np.einsum("ij,ij->i", offsets, offsets) - positions**2


def _project_on_great_circle(
    rows: np.ndarray, start: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's angle along the circle and its squared distance from the circle's plane."""
    basis = np.array([start + end, end - start])
    basis /= np.maximum(np.linalg.norm(basis, axis=1, keepdims=True), np.finfo(float).tiny)
    coordinates = rows @ basis.T
    residuals = rows - coordinates @ basis
    angles = np.arctan2(coordinates[:, 1], coordinates[:, 0])
    return angles, np.einsum("ij,ij->i", residuals, residuals)


def _test_pair(
    positions: np.ndarray, squared_radii: np.ndarray, in_first: np.ndarray, in_second: np.ndarray
) -> float:
    """Return the p-value of the deepest drop in density between two clusters, given as masks."""
    # Rows are counted in a cylinder, because a cluster's own cell narrows toward its boundary.
    limit = max(np.quantile(squared_radii[mask], 0.9) for mask in (in_first, in_second))
    counted = np.sort(positions[squared_radii <= limit + 1e-12])  # with slack for rounding
    return min(
        _test_interval(
            counted,
            np.quantile(positions[in_first], quantiles, method="nearest"),
            np.quantile(positions[in_second], quantiles, method="nearest"),
        )
        for quantiles in _MODE_QUANTILES
    )


def _test_interval(positions: np.ndarray, left_mode: np.ndarray, right_mode: np.ndarray) -> float:
    """Return the least p-value that a run of bins between two modes is sparser than both.

    `positions` are sorted, and each mode is a lower and an upper bound.
    """
    if not left_mode[1] < right_mode[0]:
        return 1.0
    edges = np.linspace(left_mode[1], right_mode[0], _BIN_COUNT + 1)
    starts, stops = (edges[indices] for indices in np.triu_indices(len(edges), 1))
    counts = np.searchsorted(positions, stops) - np.searchsorted(positions, starts, "right")
    counts = np.maximum(counts, 0)
    p_values = []
    for low, high in (left_mode, right_mode):
        # One row only marks where the mode begins.
        mode_count = np.searchsorted(positions, high, "right") - np.searchsorted(positions, low) - 1
        mode_width = high - low
        fractions = np.maximum(mode_width / (mode_width + stops - starts), _MIN_MODE_FRACTION)
        p_values.append(scipy.special.bdtr(counts, counts + max(mode_count, 0), 1 - fractions))
    return float(np.maximum(*p_values).min())
