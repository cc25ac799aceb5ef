"""MiniBatchKMeans."""

from typing import Any, Self

import numpy as np

from ..algorithms.lloyd import Goal
from ..algorithms.minibatch import Running, Schedule, fit_minibatch, step_on_chunk
from ..algorithms.sampling import Stream
from ..algorithms.totals import Totals, sweep
from ..data.dataset import Dataset
from ..data.location import PathLike
from ..data.passes import Blocks
from .checkpoints import remove_samples
from .kmeans import KMeansModel
from .parameters import one_of, real_number, seed_from, whole_number

#: What only the last pass gives.
_MEASURED = (
    "labels_",
    "inertia_",
    "cluster_sizes_",
    "cluster_weights_",
    "cluster_inertia_",
    "n_skipped_",
)


class MiniBatchKMeans(KMeansModel):
    """`daskcluster.MiniBatchKMeans` describes the parameters and results."""

    _stored = (*KMeansModel._stored, "n_steps_", "_exact_centers", "_counts", "_costs")
    #: For pickles that lack it.
    compute_labels = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means||",
        n_init: int | str = "auto",
        max_iter: int = 100,
        tol: float = 0.0,
        batch_size: int | str = "auto",
        compute_labels: bool = True,
        max_no_improvement: int | None = 10,
        reassignment_ratio: float = 0.01,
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
        self.batch_size = batch_size
        self.compute_labels = compute_labels
        self.max_no_improvement = max_no_improvement
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.standardize = standardize
        self.missing = missing
        self.checkpoint = checkpoint
        self.copy_x = copy_x
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. Labels, sizes and inertia cover all of them."""
        data = self._read_for_fit(X)
        goal, schedule = self._goal(data), self._schedule()
        init, n_init = self._starts(data, blind_starts=3)
        inputs = self._find_inputs(data, sample_weight)
        checkpoint, seed = self._resume(data, inputs)
        with self._blocks(
            data, goal.n_clusters, sample_weight, goal.metric, None, checkpoint
        ) as blocks:
            init = self._entered(init, blocks.space)
            trained = fit_minibatch(blocks, init, goal, n_init, schedule, Stream(seed))
            centres = goal.rounded(trained.best)
            totals = self._measure(blocks, goal, centres)
            blocks.verify_checkpoint_rows()
        checkpoint.finish(remove_samples)
        self._inputs = inputs
        self._warn_of_missing(blocks)
        self._remember(data, goal.metric, blocks.space, trained.spread)
        self._record(data, blocks, goal, centres, totals, trained.costs)
        self.n_iter_, self.seed_ = trained.n_epochs, seed
        if totals is None:
            trained.forget(trained.spread.weight / trained.state.counts.sum())
            self._keep(trained.state._replace(centres=centres), trained.n_steps)
            self._warn_of_empty(_n_repeated(centres), ended_early=False)
        else:
            self._keep(Running(centres, totals.weights, totals.costs), trained.n_steps)
            self._warn_of_empty(totals.n_empty, totals.far is not None)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the labels, whatever `compute_labels` is."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step on all of `X`, which may be lazy. Labels, sizes and inertia are its own.

        The first call also seeds and learns any scaling, and needs at least `n_clusters` rows.
        """
        if self.checkpoint is not None:
            raise ValueError("checkpoint applies to fit. Between calls of partial_fit, use save.")
        begun = "cluster_centers_" in self.__dict__
        data = self._read_for_fit(self._read_like_fit(X) if begun else X)
        goal, schedule = self._goal(data), self._schedule()
        init, n_init = self._starts(data, blind_starts=3)
        state, n_steps, space = None, 0, self._space if begun else None
        if begun:
            state, n_steps = Running(self._exact_centers, self._counts, self._costs), self.n_steps_
            if (goal.n_clusters, goal.metric) != (len(state.centres), self._metric):
                raise ValueError("n_clusters or metric has changed. Call fit to start anew.")
        seed = self.seed_ if begun else seed_from(self.random_state)
        with self._blocks(data, goal.n_clusters, sample_weight, goal.metric, space) as blocks:
            stream, ratio = Stream(seed) / n_steps, schedule.reassignment_ratio
            init = self._entered(init, blocks.space)
            state, spread = step_on_chunk(blocks, state, init, goal, n_init, ratio, stream)
            centres = goal.rounded(goal.metric.project(state.centres))
            totals = self._measure(blocks, goal, centres)
        self._inputs += self._find_inputs(data, sample_weight)
        self._warn_of_missing(blocks)
        if spread is not None:
            self._remember(data, goal.metric, blocks.space, spread)
            self.n_iter_, self.seed_ = 0, seed
        self._record(data, blocks, goal, centres, totals)
        self._keep(state, n_steps + 1)
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _MEASURED and self._is_fitted() and "inertia_" not in self.__dict__:
            raise AttributeError(
                f"A fit with compute_labels=False has no {name}. Fit with compute_labels=True, or "
                "for labels and cost alone use predict, write_labels or score."
            )
        return super().__getattr__(name)

    def _schedule(self) -> Schedule:
        if self.metric == "manhattan":
            raise ValueError('A median has no running update. For metric="manhattan", use KMeans.')
        one_of("compute_labels", self.compute_labels, (True, False))
        patience = self.max_no_improvement
        return Schedule(
            max(1024, 4 * self.n_clusters)
            if self.batch_size == "auto"
            else whole_number("batch_size", self.batch_size, also='"auto"'),
            None
            if patience is None
            else whole_number("max_no_improvement", patience, 0, also="None"),
            real_number("reassignment_ratio", self.reassignment_ratio),
        )

    def _measure(self, blocks: Blocks, goal: Goal, centres: np.ndarray) -> Totals | None:
        if not self.compute_labels:
            return None
        return blocks.reduce(*sweep("measure", centres, goal.metric, labels=blocks.keeps_labels))

    def _record(
        self,
        data: Dataset,
        blocks: Blocks,
        goal: Goal,
        centres: np.ndarray,
        totals: Totals | None,
        estimated_costs: tuple[float, ...] = (),
    ) -> None:
        if totals is None:
            self._record_centres(blocks, goal, centres, estimated_costs)
            for name in _MEASURED:  # of earlier centres
                self.__dict__.pop(name, None)
        else:
            self._record_centres(blocks, goal, centres, (*estimated_costs, totals.cost))
            self._record_totals(data, blocks, goal, totals)

    def _keep(self, state: Running, n_steps: int) -> None:
        """Kept in float64, where the late steps of a long stream still register."""
        self._exact_centers, self._counts, self._costs = map(np.array, state)
        self.n_steps_: int = n_steps


def _n_repeated(centres: np.ndarray) -> int:
    return len(centres) - len({centre.tobytes() for centre in centres})
