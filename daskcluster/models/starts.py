"""Initial centres that the user gives, in the original units."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..algorithms.sampling import Sample, Stream
from ..data.space import Space
from ..kernels.forms import SparseRows
from ..kernels.rows import LARGEST_VALUE


def checked_centres(given: Any, n_clusters: int, n_features: int) -> np.ndarray:
    centres = np.array(given.toarray() if hasattr(given, "toarray") else given, np.float64)
    if centres.shape != (n_clusters, n_features):
        raise ValueError(
            f"The initial centres have shape {centres.shape}, which does not match "
            f"n_clusters={n_clusters} and the data's {n_features} features."
        )
    if not (np.abs(centres) < LARGEST_VALUE).all():
        raise ValueError(
            f"The initial centres hold NaN, infinity or values over {LARGEST_VALUE:g}."
        )
    return centres


def in_space(centres: np.ndarray, space: Space) -> np.ndarray:
    entered, zero = space.enter(centres)
    if zero is not None:
        raise ValueError("An initial centre is all zeros, which has no cosine.")
    return entered[:]


def by_function(
    init: Callable[..., Any], space: Space, sample: Sample, n_clusters: int, stream: Stream
) -> np.ndarray:
    options: dict[str, Any] = {"random_state": np.random.RandomState(stream.key % 2**32)}
    if "sample_weight" in inspect.signature(init).parameters:
        options["sample_weight"] = sample.weights.copy()
    rows = sample.rows
    if isinstance(rows, SparseRows):
        rows = rows.scaled(None if space.scale is None else 1 / space.scale, False)[0]
    else:
        rows = space.leave(rows[:])
    centres = init(rows.copy(), n_clusters, **options)
    return in_space(checked_centres(centres, n_clusters, rows.shape[1]), space)
