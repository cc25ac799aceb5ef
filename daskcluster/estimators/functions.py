"""Functions for those who want no estimator, and `load`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..algorithms.kmeans import parallel_seeds, sample_for
from ..algorithms.sampling import Stream
from ..algorithms.seeding import plusplus
from ..data.dataset import as_dataset
from ..data.location import Location, PathLike
from ..data.passes import Blocks
from ..models.loading import load_model
from ..models.parameters import real_number, seed_from, whole_number
from .kmeans import KMeans
from .minibatch import MiniBatchKMeans
from .tree import AgglomerativeClustering

_ESTIMATORS = {kind.__name__: kind for kind in (KMeans, MiniBatchKMeans, AgglomerativeClustering)}


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    return_n_iter: bool = False,
    **parameters: Any,
) -> tuple[Any, ...]:
    """Return centres, labels, inertia and, on request, iterations. `parameters` go to `KMeans`."""
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    results = model.cluster_centers_, model.labels_, model.inertia_
    return (*results, model.n_iter_) if return_n_iter else results


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return greedy k-means++ centres, and the numbers of the rows that they are.

    They are chosen among all rows if `X` is in memory, else among a weighted summary.
    """
    data, stream = as_dataset(X), Stream(seed_from(random_state))
    k = whole_number("n_clusters", n_clusters)
    trials = None if n_local_trials is None else whole_number("n_local_trials", n_local_trials)
    with Blocks(data, k, sample_weight) as blocks:
        _, sample = sample_for(blocks, "k-means++", k, stream)
    chosen = sample.take(plusplus(sample, k, stream, trials))
    numbers = blocks.grid.flat_numbers(chosen.numbers) if blocks.grid else chosen.numbers
    return chosen.rows[:].astype(data.result_dtype), numbers


def kmeans_parallel(
    X: Any,
    n_clusters: int,
    *,
    oversampling: float = 2.0,
    rounds: int = 5,
    sample_weight: Any = None,
    random_state: Any = None,
) -> np.ndarray:
    """Return k-means|| centres (Bahmani et al., 2012).

    Each of the `rounds` draws about `oversampling * n_clusters` candidates from all rows. They
    are weighted by the rows nearest to them, and reclustered. More rounds follow if there are
    too few distinct candidates.
    """
    data, stream = as_dataset(X), Stream(seed_from(random_state))
    k = whole_number("n_clusters", n_clusters)
    plan = real_number("oversampling", oversampling, positive=True), whole_number("rounds", rounds)
    with Blocks(data, k, sample_weight) as blocks:
        _, (centres,) = parallel_seeds(blocks, k, 1, stream, *plan)
    return centres.astype(data.result_dtype)


def load(path: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> Any:
    """Open a model that `save` wrote. The file is data, and no code in it is ever run."""
    return load_model(Location.of(path, storage_options), _ESTIMATORS)
