"""SciPy's `linkage`, with weights and with R's methods."""

import os
from typing import Any

import numpy as np

from .algorithms.linkage import MOST_LEAVES
from .data.dataset import as_dataset
from .models.precomputed import leaf_weights
from .models.tree import AgglomerativeClustering

__all__ = ["linkage"]


def linkage(
    X: Any, method: str = "single", metric: str = "euclidean", *, p: float = 2, weights: Any = None
) -> np.ndarray:
    """The exact tree of the rows of `X`, or of condensed distances, as SciPy's linkage matrix.

    A row of weight w acts as w equal rows, and the last column still counts leaves. `method`,
    `metric` and `p` are as in `AgglomerativeClustering`.
    """
    if (
        isinstance(X, np.ndarray | list | tuple)
        and np.ndim(X) == 1
        and not isinstance(next(iter(X), 0), str | os.PathLike)
    ):
        metric = "precomputed"
    options: dict[str, Any] = {"linkage": method, "metric": metric, "p": p, "random_state": 0}
    if metric != "precomputed":
        X = as_dataset(X)
        options["n_leaves"] = max(1, X.shape[0]) if X.shape[0] >= 0 else MOST_LEAVES
        weights = None if weights is None else leaf_weights(weights, len(weights))
    return AgglomerativeClustering(1, **options).fit(X, sample_weight=weights).linkage_matrix_
