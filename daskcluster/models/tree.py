"""AgglomerativeClustering."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import scipy

from ..algorithms.cuts import SCIPY_CRITERIA, Tree, centres_and_costs, cut, parts_twins, resolution
from ..algorithms.leaves import Found, Leaves, find_leaves
from ..algorithms.linkage import (
    METHODS,
    Method,
    check_room,
    link_distances,
    link_points,
    node_totals,
)
from ..algorithms.metrics import FOR_TREES, Metric, minkowski
from ..algorithms.sampling import Stream
from ..algorithms.spread import Spread
from ..data.dataset import Dataset, as_dataset
from ..data.deferred import da
from ..data.inputs import InputFiles
from ..data.location import PathLike
from ..data.mapping import in_form_of
from ..data.names import row_names
from ..data.space import Space
from ..kernels.strips import EUCLIDEAN
from .labelling import Labeller, sites_of
from .model import Model
from .parameters import one_of, real_number, seed_from, whole_number
from .precomputed import condensed_distances, leaf_weights, warn_if_distance_matrix

#: With n_leaves="auto": the most rows of an exact tree, and the least leaves of any other.
_EXACT_ROWS, _LEAST_LEAVES, _LEAVES_PER_CLUSTER = 20_000, 2048, 4
#: The most rows whose names are kept for the dendrogram.
_NAMED_ROWS = 200
_PRECOMPUTED = Metric("precomputed", EUCLIDEAN)


class AgglomerativeClustering(Model):
    """`daskcluster.AgglomerativeClustering` describes the parameters and results."""

    _stored = (
        *Model._stored,
        "linkage_matrix_",
        "leaf_labels_",
        "leaf_names_",
        "exact_",
        "_resolution",
        *(f"_leaf_{part}" for part in Leaves._fields),
    )
    _holds_rows = True

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        linkage: str = "ward",
        metric: str = "euclidean",
        p: float = 2,
        distance_threshold: float | None = None,
        n_leaves: int | str = "auto",
        standardize: bool = False,
        missing: str = "raise",
        checkpoint: PathLike | None = None,
        device: str = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.p = p
        self.distance_threshold = distance_threshold
        self.n_leaves = n_leaves
        self.standardize = standardize
        self.missing = missing
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree of the rows of `X`, and cut it."""
        method, metric = self._method_and_metric()
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Give one of n_clusters and distance_threshold, and None for the other."
            )
        if self.distance_threshold is not None:
            real_number("distance_threshold", self.distance_threshold)
        k = 1 if self.n_clusters is None else whole_number("n_clusters", self.n_clusters)
        fitted = type(self)(**self._parameters())  # so that a failure leaves this model as it was
        if metric is _PRECOMPUTED:
            fitted._grow_from_distances(X, sample_weight, method)
        else:
            fitted._grow(as_dataset(X), sample_weight, method, metric, k)
        if self.distance_threshold is None:
            fitted._apply(fitted._groups(k, "n_clusters"))
        else:
            fitted._apply(fitted._groups(self.distance_threshold, "below"))
        for name in (*self._stored, "labels_", "_grid"):
            self.__dict__.pop(name, None)
        self.__dict__.update(fitted.__dict__)
        return self

    def cut(
        self,
        t: float,
        criterion: str = "n_clusters",
        *,
        depth: int = 2,
        R: Any = None,
        monocrit: Any = None,
    ) -> Self:
        """Another cut of the same tree, as a fitted model. No data is read.

        "n_clusters" gives exactly `t` groups. The other criteria, and the other arguments, are
        those of `scipy.cluster.hierarchy.fcluster`. Groups are numbered by their first row, from 0.
        """
        self._check_fitted()
        one_of("criterion", criterion, ("n_clusters", *SCIPY_CRITERIA))
        groups = self._groups(t, criterion, depth=depth, R=R, monocrit=monocrit)
        model = object.__new__(type(self))
        model.__dict__ = self.__dict__ | {
            "n_clusters": int(groups.max()) + 1,
            "distance_threshold": None,
        }
        model._apply(groups)
        return model

    @property
    def children_(self) -> np.ndarray:
        return self.linkage_matrix_[:, :2].astype(np.intp)

    @property
    def distances_(self) -> np.ndarray:
        return self.linkage_matrix_[:, 2].copy()

    @property
    def n_leaves_(self) -> int:
        return len(self.linkage_matrix_) + 1

    @property
    def n_clusters_(self) -> int:
        return len(self.cluster_sizes_)

    @property
    def node_weights_(self) -> np.ndarray:
        return node_totals(self.linkage_matrix_, self.leaf_weights_)

    @property
    def leaf_centers_(self) -> np.ndarray:
        return self._space.leave(self._leaves.sites)

    @property
    def leaf_means_(self) -> np.ndarray:
        return self._space.leave(self._leaves.means)

    @property
    def leaf_sizes_(self) -> np.ndarray:
        return self._leaves.sizes

    @property
    def leaf_rows_(self) -> np.ndarray:
        """The number of each leaf's first row."""
        return self._leaves.first_rows

    @property
    def leaf_weights_(self) -> np.ndarray:
        return self._leaves.weights

    @property
    def _leaves(self) -> Leaves:
        parts = {part: getattr(self, f"_leaf_{part}") for part in Leaves._fields}
        return Leaves(**parts | {"means": parts["sites"]} if self.exact_ else parts)

    @property
    def _metric(self) -> Metric:
        return _metric_named(*self._fitted_metric)

    def _n_sites(self) -> int:
        return self.n_leaves_

    def _method_and_metric(self) -> tuple[Method, Metric]:
        method = METHODS[one_of("linkage", self.linkage, METHODS)]
        name = one_of("metric", self.metric, (*FOR_TREES, "minkowski", "precomputed"))
        if name != "minkowski" and self.p != 2:
            raise ValueError(f'p only applies to metric="minkowski", not to "{name}".')
        metric = _metric_named(
            name, self.p if self.p == math.inf else real_number("p", self.p, positive=True)
        )
        self._device_for(metric)
        if method.squared and not metric.is_euclidean:
            raise ValueError(
                f'linkage="{self.linkage}" rests on means and sums of squares, which only agree '
                f'with Euclidean distances, not "{name}". Use "average" or "complete", or '
                f'"{self.linkage.partition(".")[0]}.D" for its update on any distance.'
            )
        if self.standardize and metric.name in ("binary", "precomputed"):
            raise ValueError(
                f'standardize would destroy the meaning of "{name}" values. Leave it off.'
            )
        return method, metric

    def _grow(self, data: Dataset, weights: Any, method: Method, metric: Metric, k: int) -> None:
        if isinstance(self.n_leaves, str) and self.n_leaves == "auto":
            exact_rows, n_leaves = _EXACT_ROWS, max(_LEAST_LEAVES, _LEAVES_PER_CLUSTER * k)
            exact_rows = max(exact_rows, n_leaves)
        else:
            exact_rows = n_leaves = whole_number("n_leaves", self.n_leaves, also='"auto"')
        if k > exact_rows:
            raise ValueError(
                f"n_clusters={k} needs at least as many leaves. Raise n_leaves={n_leaves}."
            )
        way_out = 'Lower n_leaves, or use linkage "ward" or "single", which need no matrix.'
        room = partial(check_room, method, n_columns=data.n_features, way_out=way_out)
        if not math.isnan(rows := data.shape[0]):
            room(rows if rows <= exact_rows else n_leaves)
        self._inputs = self._find_inputs(data, weights)
        checkpoint, self.seed_ = self._resume(data, self._inputs)
        n_sites = 1 if rows <= exact_rows else n_leaves
        with self._blocks(data, n_sites, weights, metric, None, checkpoint) as blocks:
            find = partial(
                find_leaves, blocks, metric, k, exact_rows, n_leaves, room, Stream(self.seed_)
            )
            found = checkpoint.stage("leaves", find)
            blocks.verify_checkpoint_rows()
            blocks.progress.note("linking")
            leaves = found.leaves
            if found.exact:
                warn_if_distance_matrix(leaves.sites, blocks.space)
            points = (
                leaves.sites
                if metric.centre == "row"
                else metric.project(leaves.means, leaves.sites)
            )
            self.linkage_matrix_ = link_points(points, leaves.weights, method, metric)
        self._remember(data, metric, blocks.space, found.spread)
        self._keep(found, blocks.get_verified_dataset(), blocks.n_rows, blocks.n_passes)
        checkpoint.finish(lambda _: {})  # leaves may be input rows
        self._warn_of_missing(blocks)
        self._resolution = resolution(leaves, method)
        if found.exact and blocks.n_rows <= _NAMED_ROWS and (names := row_names(data)):
            self.leaf_names_ = [names[row] for row in leaves.first_rows]

    def _grow_from_distances(self, X: Any, weights: Any, method: Method) -> None:
        if self.checkpoint is not None:
            raise ValueError("Precomputed distances take no passes, so checkpoint does not apply.")
        self.seed_ = seed_from(self.random_state)
        is_stored = isinstance(X, str | os.PathLike | Dataset)
        self._inputs = as_dataset(X).find_input_files() if is_stored else InputFiles.from_object(X)
        distances, count = condensed_distances(X, method)
        if (
            self.n_leaves != "auto"
            and whole_number("n_leaves", self.n_leaves, also='"auto"') < count
        ):
            raise ValueError(f"Distances cannot be summed up in leaves. Raise n_leaves to {count}.")
        leaves = Leaves.of_rows(
            np.empty((count, 0)), leaf_weights(weights, count), np.arange(count)
        )
        self.linkage_matrix_ = link_distances(distances, leaves.weights, method)
        data = as_dataset(np.empty((0, count)))
        spread = Spread(1, np.zeros(count), np.zeros(count))  # its columns are no features
        self._remember(data, _PRECOMPUTED, Space(), spread)
        self._keep(Found(leaves, True, np.arange(count, dtype=np.int32), spread), data, count, 1)
        self._resolution = 0.0

    def _keep(self, found: Found, data: Dataset, n_rows: int, n_passes: int) -> None:
        parts = found.leaves._replace(means=None) if found.exact else found.leaves  # type: ignore[arg-type]
        self.__dict__.update({f"_leaf_{part}": value for part, value in parts._asdict().items()})
        self.exact_, self.n_passes_ = found.exact, n_passes
        self.n_skipped_ = n_rows - int(found.leaves.sizes.sum())
        self._data: Dataset | None = data
        self._leaf_of_rows = found.of_rows
        if not data.lazy and found.of_rows is None:  # the rows were on a cluster
            own = Labeller(self._metric, self._metric.centres(found.leaves.sites), {"leaf": None})
            self._leaf_of_rows = self._row_map("predict", own.labels).flat(
                data, np.empty(0, np.int32)
            )
        if not data.lazy:  # only its grid is needed, and a model should not keep the rows alive
            self._grid, self._data = data.source.grid, None

    def _groups(self, t: Any, criterion: str, **options: Any) -> np.ndarray:
        tree = Tree(self.linkage_matrix_, self._leaf_first_rows, self.exact_, self._resolution)
        return cut(tree, t, criterion, **options)

    def _apply(self, groups: np.ndarray) -> None:
        """Set the results of a cut."""
        self.leaf_labels_, leaves, metric = groups, self._leaves, self._metric
        self.cluster_sizes_ = np.bincount(groups, leaves.sizes).astype(np.int64)
        self.cluster_weights_ = np.bincount(groups, leaves.weights)
        for name in ("labels_", "cluster_centers_", "cluster_inertia_", "inertia_"):
            self.__dict__.pop(name, None)
        if metric is not _PRECOMPUTED:
            centres, self.cluster_inertia_ = centres_and_costs(leaves, groups, metric)
            self.cluster_centers_ = self._space.leave(centres)
            self.inertia_ = float(self.cluster_inertia_.sum())
        data, of_rows = self.__dict__.get("_data"), self.__dict__.get("_leaf_of_rows")
        if data is not None and (of_rows is None or not parts_twins(self.linkage_matrix_, groups)):
            self.labels_ = self._labelling(data)
        elif of_rows is not None:
            labels = np.append(groups, np.int32(-1))[of_rows]
            grid = self.__dict__.get("_grid") if data is None else data.source.grid
            self.labels_ = in_form_of(
                grid, labels if data is None else da.from_array(labels), "label"
            )

    def _labeller(self, distances: bool = False, cuts: Sequence[int] | None = None) -> Labeller:
        columns = {"label": self.leaf_labels_}
        if cuts is not None:
            columns = {f"label_{k}": self._groups(k, "n_clusters") for k in cuts}
        metric, first = self._metric, next(iter(columns.values()), None)
        if first is None or (
            distances and (len(columns) > 1 or metric.name in ("binary", "precomputed"))
        ):
            raise ValueError(
                "Labels need at least one cut. Distances to centres need exactly one, and a metric "
                'other than "binary" or "precomputed".'
            )
        sites = None if metric is _PRECOMPUTED else sites_of(self, self._leaves.sites, metric)
        centres = centres_and_costs(self._leaves, first, metric)[0] if distances else None
        return Labeller(metric, sites, columns, centres)

    def _restore(self, state: dict[str, Any]) -> Self:
        super()._restore(state)
        count = self.n_leaves_
        if {len(part) for part in (*self._leaves, self.leaf_labels_)} != {count} or not (
            count == 1 or scipy.cluster.hierarchy.is_valid_linkage(self.linkage_matrix_)
        ):
            raise ValueError("its parts do not match")
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "labels_" not in state:
            state.pop("_leaf_of_rows", None)
        return state


def _metric_named(name: str, p: float) -> Metric:
    if name == "precomputed":
        return _PRECOMPUTED
    return minkowski(float(p)) if name == "minkowski" else FOR_TREES[name]
