"""`choose_k`: many numbers of clusters, fitted in shared passes and compared."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..algorithms.kmeans import finish_all, search_summary
from ..algorithms.sampling import Sample, Stream
from ..algorithms.scores import Groups, summed_distances
from ..algorithms.silhouette import silhouettes
from ..algorithms.structure import has_structure
from ..extras import require
from ..kernels.nearest import assign
from ..models.parameters import one_of, seed_from, whole_number
from .kmeans import KMeans

_MOST_CANDIDATES = 1000
#: Passes that bring the candidates to rest on all rows. Later ones no longer change a comparison.
_MOST_FINISHING_PASSES = 5
#: The rows on which the silhouette and the presence of structure are judged.
_JUDGED_ROWS, _JUDGED_VALUES = 3000, 2**23


@dataclasses.dataclass(frozen=True, repr=False)
class Choice:
    """The result of `choose_k`."""

    #: A pandas DataFrame by k: inertia, calinski_harabasz, davies_bouldin and silhouette.
    table: Any
    models: Mapping[int, KMeans]
    #: The candidate with the highest Calinski-Harabasz score.
    best_k: int
    #: False if that fit's clusters are not separate modes, or it fits noise about as well.
    clear: bool
    n_passes: int

    @property
    def best_model(self) -> KMeans:
        return self.models[self.best_k]

    @property
    def verdict(self) -> str:
        if not self.clear:
            return f"k = {self.best_k} scores best, but no better than on data without clusters."
        at_the_end = self.best_k == max(self.models) and len(self.models) > 1
        return (
            f"k = {self.best_k} scores best."
            + " It is the largest tried, so try more." * at_the_end
        )

    def __repr__(self) -> str:
        return f"{self.table}\n{self.verdict}"


def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    standardize: bool = False,
    missing: str = "raise",
    device: str = "cpu",
    random_state: Any = None,
    verbose: int = 0,
) -> Choice:
    """Fit `KMeans` for each of `ks`, all in the same few passes, and score the fits.

    Scores are in the models' own space. The silhouette is taken on a sample of 3,000 rows.
    """
    require("tables", "pandas")
    import pandas as pd

    ks = sorted({whole_number("Each of ks", k, 2) for k in ks})
    if not 0 < len(ks) <= _MOST_CANDIDATES:
        raise ValueError(
            f"ks must hold from 1 to {_MOST_CANDIDATES:,} candidates, not {len(ks):,}."
        )
    one_of("metric", metric, ("euclidean", "cosine", "mahalanobis"))  # the scores rest on means
    seed = seed_from(random_state)
    options: Any = {
        "metric": metric,
        "standardize": standardize,
        "missing": missing,
        "device": device,
        "verbose": verbose,
    }
    models = {k: KMeans(k, random_state=seed, **options) for k in ks}
    largest, stream = models[ks[-1]], Stream(seed)
    data = largest._read_for_fit(X)
    goals = [
        dataclasses.replace(m._goal(data), max_iter=_MOST_FINISHING_PASSES) for m in models.values()
    ]
    rule = goals[0].metric
    with largest._blocks(data, ks[-1], sample_weight, rule) as blocks:
        starts = search_summary(blocks, "k-means||", goals, stream)
        fits = finish_all(blocks, starts, goals, stream)
        groups = [Groups.about(np.arange(len(f.centres)), f.centres, f.totals) for f in fits.runs]
        centres = [rule.centres(fit.centres) for fit in fits.runs]
        sums = blocks.run_together(list(map(summed_distances, groups, centres)))
    largest._warn_of_missing(blocks)
    inputs = largest._find_inputs(data, sample_weight)
    judged, rows = _evenly_drawn(starts.sample, stream / "judged"), []
    for index, model in enumerate(models.values()):
        model._inputs = inputs
        model._record_fit(data, blocks, goals[index], fits.runs[index], fits.spread, seed)
        labels = assign(judged, centres[index]).labels
        order = np.argsort(labels, kind="stable")
        silhouette = silhouettes(judged[order], labels[order], np.arange(len(order)), rule).mean()
        own = groups[index]
        rows.append(
            (model.inertia_, own.calinski_harabasz(), own.davies_bouldin(sums[index]), silhouette)
        )
    names = ["inertia", "calinski_harabasz", "davies_bouldin", "silhouette"]
    table = pd.DataFrame(rows, pd.Index(ks, name="k"), names)
    perfect = table.index[table["inertia"] == 0]  # scikit-learn's score is 1 there, not infinite
    best = int(perfect[0] if len(perfect) else table["calinski_harabasz"].idxmax())
    best_centers = fits.runs[ks.index(best)].centres
    clear = len(judged) > best and has_structure(judged, best_centers, rule, stream / "reference")
    return Choice(table, models, best, bool(clear), blocks.n_passes)


def _evenly_drawn(sample: Sample, stream: Stream) -> np.ndarray:
    """Rows of a weighted sample that need no weights: each is drawn by its own."""
    count = min(_JUDGED_ROWS, len(sample.rows), max(100, _JUDGED_VALUES // sample.rows.shape[1]))
    order = stream.order(len(sample.rows))
    running = np.cumsum(sample.weights[order])
    return sample.rows[
        order[np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1])]
    ]
