"""Clustering for data larger than memory, on a laptop or a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .importing import uncollected

if TYPE_CHECKING:
    from . import hierarchy as hierarchy
    from . import metrics as metrics
    from . import plot as plot
    from .data.dataset import Dataset, read
    from .estimators.choice import choose_k
    from .estimators.functions import k_means, kmeans_parallel, kmeans_plusplus, load
    from .estimators.kmeans import KMeans
    from .estimators.minibatch import MiniBatchKMeans
    from .estimators.tree import AgglomerativeClustering

__all__ = [
    "AgglomerativeClustering",
    "Dataset",
    "KMeans",
    "MiniBatchKMeans",
    "choose_k",
    "k_means",
    "kmeans_parallel",
    "kmeans_plusplus",
    "load",
    "read",
]

# Imported on first use, so that the command answers --help at once.
_MODULES = ("hierarchy", "metrics", "plot")
_HOMES = {
    "AgglomerativeClustering": "estimators.tree",
    "Dataset": "data.dataset",
    "KMeans": "estimators.kmeans",
    "MiniBatchKMeans": "estimators.minibatch",
    "choose_k": "estimators.choice",
    "k_means": "estimators.functions",
    "kmeans_parallel": "estimators.functions",
    "kmeans_plusplus": "estimators.functions",
    "load": "estimators.functions",
    "read": "data.dataset",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in _MODULES:
        return _imported(name)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_imported(_HOMES[name]), name)
    return globals()[name]


def _imported(module: str) -> Any:
    with uncollected():
        return import_module(f".{module}", __name__)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
