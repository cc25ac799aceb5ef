"""Scores of a clustering, as scikit-learn defines them, on data of any size.

`X` is anything that `daskcluster.read` takes. Labels are in memory, lazy, or the path of written
labels. Rows labelled -1 are ignored.
"""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from .algorithms.agreement import Contingency, contingency_of, contingency_of_series
from .algorithms.labels import encode_names, fill_declared_nodata, fill_source_nodata
from .algorithms.metrics import FOR_K_MEANS
from .algorithms.sampling import Stream
from .algorithms.scaling import space_for
from .algorithms.scores import Groups, groups_of, summed_distances
from .algorithms.silhouette import Silhouette, silhouette
from .data.alignment import align_to_grid
from .data.beside import as_labeled_array
from .data.counting import counted
from .data.dataset import Dataset, as_dataset
from .data.deferred import is_a
from .data.grid import Grid
from .data.passes import Blocks
from .models.parameters import one_of, seed_from, whole_number

__all__ = [
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "davies_bouldin_score",
    "normalized_mutual_info_score",
    "silhouette_score",
]

_WRITTEN = {"columns": ("label",), "variable": ("label",)}


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """The scatter between clusters over that within them. Higher is better. Exact, in one pass."""
    with _labelled(replace(as_dataset(X), cache=False), labels) as blocks:
        return _groups(blocks).calinski_harabasz()


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """How alike each cluster is to its likest. Lower is better. Exact, in two passes."""
    with _labelled(as_dataset(X), labels) as blocks:
        groups = _groups(blocks)
        return groups.davies_bouldin(blocks.run(summed_distances(groups)))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int = 10_000,
    random_state: Any = None,
    return_std_error: bool = False,
) -> float | Silhouette:
    """How much nearer rows are to their own cluster than to the next, from -1 to 1.

    Exact up to `sample_size` rows. Above that it is estimated from that many, drawn from each
    cluster by its size, and `return_std_error` gives (score, standard error).
    """
    rule, data = FOR_K_MEANS[one_of("metric", metric, FOR_K_MEANS)], as_dataset(X)
    if data.source.weights:
        raise ValueError("The silhouette takes no weights. Read the data with exclude= instead.")
    size, stream = whole_number("sample_size", sample_size), Stream(seed_from(random_state))
    with _labelled(data, labels, space=space_for(rule, False)) as blocks:
        groups = _groups(blocks)
        found = silhouette(blocks, groups.labels, groups.weights, rule, size, stream)
    return found if return_std_error else found.score


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The agreement of two labellings on pairs of rows: 1 if they are the same, 0 by chance."""
    return _contingency(labels_true, labels_pred).adjusted_rand()


def normalized_mutual_info_score(labels_true: Any, labels_pred: Any) -> float:
    """The information that two labellings share, over the mean of their entropies."""
    return _contingency(labels_true, labels_pred).normalized_mutual_info()


def _labelled(data: Dataset, labels: Any, **options: Any) -> Blocks:
    labels = _numbers(labels)
    if not is_a(data.origin, "dask.dataframe", "DataFrame"):
        labels = _convert_series(labels)
    return Blocks(data, 32, labels=labels, keep_sparse=False, **options)


def _groups(blocks: Blocks) -> Groups:
    groups = blocks.reduce("scores", groups_of)
    if not 1 < len(groups.labels) < blocks.n_rows:
        raise ValueError(
            f"Number of labels is {len(groups.labels)}. A score needs at least 2 clusters, and "
            "fewer clusters than rows."
        )
    return groups


def _numbers(labels: Any) -> Any:
    """Labels as an array of numbers, lazy or not. Names get a number each."""
    if isinstance(labels, str | os.PathLike | Dataset):
        source = counted(as_dataset(labels, _WRITTEN).source)
        return fill_source_nodata(as_labeled_array(source), source)
    if hasattr(labels, "to_dask_array"):
        if labels.dtype.kind not in "biuf":
            labels = labels.astype("category").cat.as_known().cat.codes
            labels = labels.astype(float).where(labels >= 0)  # a missing name has the code -1
        elif not isinstance(labels.dtype, np.dtype):  # nullable
            labels = labels.astype(float)
        return labels
    if hasattr(labels, "dims") or hasattr(labels, "chunks"):
        return fill_declared_nodata(labels)
    labels = np.asanyarray(labels)
    if labels.dtype.kind in "biuf":
        return labels
    return encode_names(labels)


def _contingency(first: Any, second: Any) -> Contingency:
    first, second = _numbers(first), _numbers(second)
    if all(is_a(labels, "dask.dataframe", "Series") for labels in (first, second)):
        return contingency_of_series(first, second)
    first, second = _convert_series(first), _convert_series(second)
    if hasattr(first, "dims") and hasattr(second, "dims"):
        grid = Grid(tuple((size,) for size in first.shape), first.dims, first.coords.variables)
        second = align_to_grid(second, grid, "labels_pred")
    first, second = (each.data if hasattr(each, "dims") else each for each in (first, second))
    return contingency_of(first, second)


def _convert_series(labels: Any) -> Any:
    """Return a Dask Series as a Dask array, and other `labels` as they are."""
    return labels.to_dask_array(lengths=True) if hasattr(labels, "to_dask_array") else labels
