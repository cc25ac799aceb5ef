"""KMeans, and what it shares with MiniBatchKMeans."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from ..algorithms.kmeans import fit_in_few_passes, fit_lloyd
from ..algorithms.lloyd import Fit, Goal
from ..algorithms.metrics import FOR_K_MEANS, Metric
from ..algorithms.sampling import Stream
from ..algorithms.spread import Spread
from ..algorithms.totals import Totals, sweep
from ..caller_warnings import warn_caller
from ..data.dataset import Dataset, as_dataset
from ..data.location import PathLike
from ..data.mapping import in_form_of
from ..data.passes import Blocks
from ..data.space import Space
from .checkpoints import remove_samples
from .labelling import Labeller, distances_to, sites_of
from .model import Model
from .parameters import one_of, real_number, whole_number
from .starts import by_function, checked_centres, in_space

_INITS = ("k-means||", "k-means++", "random")


class KMeansModel(Model):
    _stored = (*Model._stored, "n_iter_", "cost_history_", "_centers_in_space")

    n_clusters: int
    init: Any
    n_init: int | str
    max_iter: int
    tol: float
    copy_x: bool
    metric: str

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre, NaN for skipped rows. Lazy where `predict` is."""
        data = self._read_like_fit(X)
        centres = self._metric.centres(self._centres.copy())
        step = partial(distances_to, centres, self._metric, data.result_dtype.type)
        meta = np.empty((0, len(self.cluster_centers_)), data.result_dtype)
        return self._row_map("transform", step).shaped(data, meta, "distance")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the cost of the rows, counted as in `inertia_`."""
        data, metric = dataclasses.replace(self._read_like_fit(X), cache=False), self._metric
        with self._blocks(data, len(self._centres), sample_weight, metric, self._space) as blocks:
            return -blocks.reduce(*sweep("score", self._centres, metric)).cost * metric.cost_factor

    @property
    def _metric(self) -> Metric:
        return FOR_K_MEANS[self._fitted_metric[0]]

    @property
    def _centres(self) -> np.ndarray:
        """In the model's space."""
        return self.cluster_centers_ if self._centers_in_space is None else self._centers_in_space

    def _labeller(self, distances: bool = False, cuts: Sequence[int] | None = None) -> Labeller:
        if cuts is not None:
            raise ValueError("cuts only applies to a tree.")
        return Labeller(self._metric, sites_of(self, self._centres, self._metric), {"label": None})

    def _n_sites(self) -> int:
        return len(self.cluster_centers_)

    def _is_fitted(self) -> bool:
        return "cluster_centers_" in self.__dict__

    def _plain_parameters(self) -> dict[str, Any]:
        parameters = super()._plain_parameters()
        if callable(self.init):  # code is never stored
            del parameters["init"]
        elif not isinstance(self.init, str):
            parameters["init"] = np.asarray(self.init, float)
        return parameters

    def _read_for_fit(self, X: Any) -> Dataset:
        data, may_copy = as_dataset(X), one_of("copy_x", self.copy_x, (True, False))
        return data if may_copy else dataclasses.replace(data, cache=False)

    def _goal(self, data: Dataset) -> Goal:
        metric = FOR_K_MEANS[one_of("metric", self.metric, FOR_K_MEANS)]
        as_stored = metric.name in ("euclidean", "manhattan") and not self.standardize
        return Goal(
            whole_number("n_clusters", self.n_clusters),
            metric,
            whole_number("max_iter", self.max_iter),
            real_number("tol", self.tol),
            data.result_dtype if as_stored else np.dtype(np.float64),
        )

    def _starts(self, data: Dataset, blind_starts: int) -> tuple[Any, int]:
        """The checked `init` and the number of starts, `blind_starts` where seeding is luck."""
        init = self.init
        if isinstance(init, str):
            one_of("init", init, _INITS, also="an array or a callable")
        elif not callable(init):
            init = checked_centres(init, self.n_clusters, data.n_features)
        if isinstance(self.n_init, str) and self.n_init == "auto":
            blind = callable(init) or (isinstance(init, str) and init == "random")
            return init, blind_starts if blind else 1
        n_init = whole_number("n_init", self.n_init, also='"auto"')
        return init, 1 if isinstance(init, np.ndarray) else n_init

    @staticmethod
    def _entered(init: Any, space: Space) -> Any:
        """A checked `init`, for the model's space."""
        if isinstance(init, str):
            return init
        return partial(by_function, init, space) if callable(init) else in_space(init, space)

    def _record_centres(
        self, blocks: Blocks, goal: Goal, centres: np.ndarray, costs: Sequence[float]
    ) -> None:
        self._centers_in_space = None if blocks.space.is_plain else centres
        self.cluster_centers_ = blocks.space.leave(centres).astype(goal.dtype)
        self.cost_history_ = np.array(costs) * goal.metric.cost_factor
        self.n_passes_ = blocks.n_passes

    def _record_totals(self, data: Dataset, blocks: Blocks, goal: Goal, totals: Totals) -> None:
        """The model must already have its centres, and know how to read rows."""
        self.cluster_sizes_ = totals.sizes.astype(np.int64)
        self.cluster_weights_ = totals.weights.copy()
        self.cluster_inertia_ = totals.costs * goal.metric.cost_factor
        self.inertia_ = totals.cost * goal.metric.cost_factor
        self.n_skipped_ = blocks.n_rows - int(self.cluster_sizes_.sum())
        self.n_passes_ += not totals.labels and not data.lazy
        if totals.labels:
            self.labels_ = in_form_of(blocks.grid, np.concatenate(totals.labels), "label")
        else:
            compute_labels = self._labelling(blocks.get_verified_dataset())
            self.labels_ = compute_labels if data.lazy else compute_labels()

    def _record_fit(
        self, data: Dataset, blocks: Blocks, goal: Goal, fit: Fit, spread: Spread, seed: int
    ) -> None:
        self._remember(data, goal.metric, blocks.space, spread)
        self._record_centres(blocks, goal, fit.centres, fit.costs)
        self._record_totals(data, blocks, goal, fit.totals)
        self.n_iter_, self.seed_ = fit.n_iter, seed
        self._warn_of_empty(fit.totals.n_empty, fit.totals.far is not None)

    def _warn_of_empty(self, n_empty: int, ended_early: bool) -> None:
        if n_empty:
            cause = "the fit ended early" if ended_early else "X has too few distinct rows"
            _warn(
                f"Number of distinct clusters ({self.n_clusters - n_empty}) found smaller than "
                f"n_clusters ({self.n_clusters}): {cause}."
            )


class KMeans(KMeansModel):
    """`daskcluster.KMeans` describes the parameters and results."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        algorithm: str = "auto",
        metric: str = "euclidean",
        standardize: bool = False,
        missing: str = "raise",
        checkpoint: PathLike | None = None,
        copy_x: bool = True,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.algorithm = algorithm
        self.metric = metric
        self.standardize = standardize
        self.missing = missing
        self.checkpoint = checkpoint
        self.copy_x = copy_x
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, which is anything that `daskcluster.read` takes."""
        data = self._read_for_fit(X)
        goal = self._goal(data)
        init, n_init = self._starts(data, blind_starts=10)
        auto = one_of("algorithm", self.algorithm, ("auto", "lloyd", "full", "elkan")) == "auto"
        auto = auto and not isinstance(init, np.ndarray)
        inputs = self._find_inputs(data, sample_weight)
        checkpoint, seed = self._resume(data, inputs)
        with self._blocks(
            data, goal.n_clusters, sample_weight, goal.metric, None, checkpoint
        ) as blocks:
            goal, init = goal.labelling(blocks, n_init), self._entered(init, blocks.space)
            fits = (fit_in_few_passes if auto else fit_lloyd)(
                blocks, init, goal, n_init, Stream(seed)
            )
        checkpoint.finish(remove_samples)
        self._inputs = inputs
        self._warn_of_missing(blocks)
        self._record_fit(data, blocks, goal, fits.best, fits.spread, seed)
        if auto and not fits.best.converged:
            _warn(
                f"The centres still moved after max_iter={goal.max_iter} passes over all rows. "
                "Raise max_iter or tol."
            )
        return self


def _warn(message: str) -> None:
    """Of a fit that did not converge, at the line of the user's code that asked for it."""
    from sklearn.exceptions import ConvergenceWarning

    warn_caller(message, ConvergenceWarning)
