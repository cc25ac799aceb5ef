"""Checking distances that the user has computed, square or condensed."""

import math
import os
from typing import Any

import numpy as np

from ..algorithms.linkage import Method, check_room
from ..caller_warnings import warn_caller
from ..data.dataset import Dataset, as_dataset
from ..data.readers.arrays import StoredArray
from ..data.space import Space
from ..kernels.rows import LARGEST_VALUE

_WAY_OUT = "Give the rows themselves and a metric, or fewer of them."
#: The rounding error that is accepted, as a fraction of the largest distance.
_RELATIVE_TOLERANCE = 1e-5


def condensed_distances(given: Any, method: Method) -> tuple[np.ndarray, int]:
    """A condensed float64 copy, and the number of points."""
    if isinstance(given, str | os.PathLike | Dataset):
        source = as_dataset(given).source
        if not (source.in_memory or isinstance(source, StoredArray)):
            raise ValueError(
                "Precomputed distances must be an array in memory, .npy, Zarr or HDF5."
            )
        given = source.read_all()
    if hasattr(given, "tocsr"):
        raise ValueError(
            "Precomputed distances must be dense: a sparse matrix's gaps are not zeros."
        )
    shape = np.shape(given)
    count = shape[0] if len(shape) == 2 else (1 + math.isqrt(1 + 8 * math.prod(shape))) // 2
    if shape not in ((count, count), (count * (count - 1) // 2,)) or not count:
        raise ValueError(
            f"Precomputed distances must be square, or condensed as SciPy's pdist gives them. "
            f"The shape {shape} is neither."
        )
    check_room(method, count, None, _WAY_OUT)
    matrix = np.asarray(given)
    distances = matrix.astype(float) if matrix.ndim == 1 else _condense_matrix(matrix)
    smallest = distances.min(initial=0)
    largest = distances.max(initial=0)
    tolerance = _compute_tolerance(matrix.dtype, largest)
    if not -tolerance <= smallest <= largest < LARGEST_VALUE:
        raise ValueError(
            f"Precomputed distances must not be negative, NaN, infinite or over {LARGEST_VALUE:g}, "
            f"but range from {smallest:g} to {largest:g}."
        )
    if matrix.ndim == 2 and not _is_symmetric_and_hollow(matrix, tolerance):
        raise ValueError(
            "A square matrix of distances must be symmetric with zeros on its diagonal. If it "
            "holds similarities, turn them into distances."
        )
    return np.maximum(distances, 0, out=distances), count


def warn_if_distance_matrix(rows: np.ndarray, space: Space) -> None:
    """Give SciPy's warning if an exact tree's rows, in `space`, look like a distance matrix."""
    if not 1 < len(rows) == rows.shape[1]:
        return
    matrix = space.leave(rows)
    if space.unit:  # recover each row's length, relative to the first's, from the symmetry
        lengths = np.divide(matrix[0], matrix[:, 0], np.ones(len(rows)), where=matrix[:, 0] != 0)
        matrix = matrix * lengths[:, None]
    tolerance = _RELATIVE_TOLERANCE * matrix.max()
    if matrix.min() >= -tolerance and _is_symmetric_and_hollow(matrix, tolerance):
        from scipy.cluster.hierarchy import ClusterWarning

        warn_caller(
            "The symmetric non-negative hollow observation matrix looks suspiciously like an "
            'uncondensed distance matrix. If it holds distances, use metric="precomputed".',
            ClusterWarning,
        )


def leaf_weights(given: Any, count: int) -> np.ndarray:
    weights = np.ones(count) if given is None else np.array(given, float)
    if weights.shape != (count,) or not ((weights > 0) & np.isfinite(weights)).all():
        raise ValueError(f"Weights must be {count} finite numbers above zero, one for each leaf.")
    return weights


def _compute_tolerance(dtype: np.dtype, largest: float) -> float:
    """Return the rounding error to accept. That of 1 - similarity does not shrink with it."""
    epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    return max(_RELATIVE_TOLERANCE * largest, 16 * epsilon)


def _condense_matrix(square: np.ndarray) -> np.ndarray:
    upper_rows = [row[index + 1 :] for index, row in enumerate(square)]
    return np.concatenate(upper_rows, dtype=float, casting="unsafe")


def _is_symmetric_and_hollow(square: np.ndarray, tolerance: float) -> bool:
    if (np.abs(square.diagonal().astype(float)) > tolerance).any():
        return False
    for start in range(0, len(square), 256):  # in strips, which bounds the temporary arrays
        rows = square[start : start + 256, start:].astype(float)
        if (np.abs(rows - square[start:, start : start + 256].T) > tolerance).any():
            return False
    return True
