"""What every fitted model does: label rows, write labels, and save itself."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ..algorithms.metrics import Metric
from ..algorithms.sampling import Draw, Stream
from ..algorithms.scaling import moves_zeros, space_for
from ..algorithms.spread import Spread
from ..caller_warnings import warn_caller
from ..data.archive import is_archive, write_archive
from ..data.block import Block
from ..data.checkpoint import Checkpoint
from ..data.dataset import Dataset, as_dataset
from ..data.inputs import InputFiles
from ..data.location import Location, PathLike
from ..data.mapping import RowMap
from ..data.outputs import Output
from ..data.passes import Blocks
from ..data.progress import Progress
from ..data.space import Space
from ..data.writers import LabelWriter
from ..data.writers.job import LabelJob
from ..kernels.devices import DEVICES
from ..kernels.strips import EUCLIDEAN
from .checkpoints import open_checkpoint
from .extremes import extremes
from .labelling import Labeller
from .parameters import one_of, seed_from, whole_number
from .profiles import profile_of


class Model:
    #: What `save` stores beside the parameters, where present.
    _stored: ClassVar[tuple[str, ...]] = (
        "cluster_centers_",
        "cluster_sizes_",
        "cluster_weights_",
        "cluster_inertia_",
        "inertia_",
        "seed_",
        "n_passes_",
        "n_skipped_",
        "n_features_in_",
        "feature_names_in_",
        "feature_std_",
        "read_options_",
        "_fitted_metric",
        *(f"_space_{part}" for part in Space._fields),
    )
    #: What ties a model to its data, and is never pickled.
    _attached: ClassVar[tuple[str, ...]] = ("_inputs", "_data")

    #: Whether the stored model may hold input rows.
    _holds_rows: ClassVar[bool] = False
    #: The files that the fit read.
    _inputs = InputFiles()
    #: No model file holds it, and a pickle may not.
    device = "cpu"
    missing: str
    standardize: bool
    verbose: int
    checkpoint: PathLike | None
    random_state: Any
    cluster_centers_: np.ndarray
    cluster_sizes_: np.ndarray
    seed_: int
    read_options_: dict[str, Any]
    #: The metric's name and exponent, as they were when the model was fitted.
    _fitted_metric: list[Any]

    @property
    def labels_(self) -> Any:
        """The fitted rows' labels. The graph of lazy ones is only built when they are asked for."""
        if isinstance(self.__dict__.get("labels_"), partial):
            self.labels_ = self.__dict__["labels_"]()
        return (
            self.__dict__["labels_"] if "labels_" in self.__dict__ else self.__getattr__("labels_")
        )

    @labels_.setter
    def labels_(self, labels: Any) -> None:
        self.__dict__["labels_"] = labels

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        raise NotImplementedError

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Any:
        """Each row's int32 label, or -1 if it is skipped, in the input's shape.

        The result is NumPy for rows in memory, and lazy for a path, memmap, Dataset or collection.
        """
        return self._labelling(self._read_like_fit(X))()

    def write_labels(
        self,
        X: Any,
        path: PathLike,
        *,
        distances: bool = False,
        keep: Sequence[str] | str = (),
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        chunks: int | None = None,
        shards: int | None = None,
        cuts: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Label every row of `X` into a file or folder, in input order.

        Parameters
        ----------
        path : path or URL
            Ends in .parquet, .csv, .zarr, .npy, .tif or .png, or in / for a folder of Parquet.
        distances : bool
            Also write each row's distance to its centre.
        keep : names
            Columns of a table to copy into Parquet or CSV.
        overwrite : bool
            Replace a file or an earlier folder of labels, once the new one is whole.
        storage_options : dict
            Passed to fsspec, for `path` and for an `X` that is a URL.
        chunks, shards : int
            The length of a Zarr chunk and of a shard, along each dimension.
        cuts : numbers of groups
            For a tree: write a column for each, as label_8 and label_20, instead of its own cut.

        Returns
        -------
        The number of rows in each cluster, then the number skipped.
        """
        data = self._read_like_fit(X, storage_options)
        inputs = data.find_input_files() + self._inputs
        is_private = bool(keep) and inputs.has_private_file()
        writer = LabelWriter(path, inputs, overwrite, storage_options, chunks, shards, is_private)
        labeller = self._labeller(distances, cuts)
        record = labeller.record(data.result_dtype if distances else None)
        rows = self._row_map("labels", partial(labeller.records, record))
        first = next(iter(labeller.columns.values()))
        counts = np.zeros(self._n_sites() + 1 if first is None else first.max() + 2, np.int64)
        kept = (keep,) if isinstance(keep, str) else tuple(keep)
        writer.write(LabelJob(data, rows, record, kept, self._progress(), counts))
        return np.roll(counts, -1)

    def save(
        self,
        path: PathLike,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the model, without its labels, to a file that `daskcluster.load` opens."""
        self._check_fitted()
        location = Location.of(path, storage_options)
        output = Output(location, self._inputs, overwrite, is_archive, is_private=self._holds_rows)
        state = {name: self.__dict__[name] for name in self._stored if name in self.__dict__}
        write_archive(
            output, type(self).__name__, {"parameters": self._plain_parameters(), "state": state}
        )

    def nearest(self, X: Any, n: int = 10) -> Any:
        """Each cluster's `n` most typical rows, nearest first, in one pass.

        Returns a pandas DataFrame of `label`, `rank` from 0, `row`, `id` and `distance`. The id is
        the row's number unless the data has `ids`.
        """
        return self._extremes(X, n, farthest=False)

    def farthest(self, X: Any, n: int = 10) -> Any:
        """Each cluster's `n` least typical rows, farthest first. See `nearest`."""
        return self._extremes(X, n, farthest=True)

    def profile(self, n_features: int = 3) -> Any:
        """A pandas DataFrame with a row for each cluster. No data is read.

        It has the `size`, `share` and `spread` (the typical distance to the centre), and the
        `features` in which the centre is most standard deviations from the mean of all rows.
        """
        self._check_fitted()
        return profile_of(self, self._metric, whole_number("n_features", n_features))

    def _sample(self, X: Any, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """For plots: some rows, their labels, the centres, and the number of all rows."""
        data, labeller = replace(self._read_like_fit(X), cache=False), self._labeller()
        size = min(size, max(100, 2**23 // data.n_features))
        with self._blocks(data, 1, None, self._metric, self._space) as blocks:
            draw = blocks.reduce("sample", partial(_evenly, size))
        rows = draw.sample(size).rows[:]
        labels = labeller.labels(Block(rows, None, 0))
        return (
            rows,
            labels,
            self._space.enter(self.cluster_centers_.astype(float))[0][:],
            int(draw.mass),
        )

    def _extremes(self, X: Any, n: int, farthest: bool) -> Any:
        data, labeller = self._read_like_fit(X), self._labeller(distances=True)
        rows_by = partial(self._row_map, "farthest" if farthest else "nearest")
        return extremes(data, rows_by, labeller, whole_number("n", n), farthest, self._progress())

    def __getattr__(self, name: str) -> Any:
        if name == "labels_" and self._is_fitted():
            raise AttributeError("Labels are not stored with a model. Call predict(X) for them.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        whole: Any = super().__getstate__()
        state = {name: value for name, value in whole.items() if name not in self._attached}
        if not isinstance(getattr(state.get("labels_"), "data", None), memoryview | np.ndarray):
            state.pop("labels_", None)  # lazy labels would bring their source along
        return state

    @property
    def _space(self) -> Space:
        return Space(*(getattr(self, f"_space_{part}") for part in Space._fields))

    @property
    def _metric(self) -> Metric:
        raise NotImplementedError

    def _labeller(self, distances: bool = False, cuts: Sequence[int] | None = None) -> Labeller:
        raise NotImplementedError

    def _n_sites(self) -> int:
        """The number of points that a row is compared with."""
        raise NotImplementedError

    def _parameters(self) -> dict[str, Any]:
        names = sorted(inspect.signature(self.__init__).parameters)  # type: ignore[misc]
        return {name: getattr(self, name) for name in names}

    def _plain_parameters(self) -> dict[str, Any]:
        """The parameters as data: a generator gives way to the seed that was drawn from it."""
        parameters = self._parameters() | {"checkpoint": None}  # a path is of one machine
        del parameters["device"]  # and so is this
        if isinstance(parameters["random_state"], np.random.RandomState | np.random.Generator):
            parameters["random_state"] = self.seed_
        return parameters

    def _restore(self, state: dict[str, Any]) -> Self:
        """Take the fitted attributes from a model file, which may be damaged."""
        self.__dict__.update({name: state[name] for name in self._stored if name in state})
        width, sites = self.n_features_in_, self._labeller().sites
        shapes = [(width,), (width,), (width, width), (width, width)]
        parts = [
            (p, shape) for p, shape in zip(self._space[:4], shapes, strict=True) if p is not None
        ]
        parts += [] if sites is None else [(sites.values, (self._n_sites(), width))]
        if any(
            part.shape != shape or not np.isfinite(part).all() or not part.size
            for part, shape in parts
        ):
            raise ValueError("its parts do not match")
        if "feature_names_in_" in state:
            self.feature_names_in_ = np.array(state["feature_names_in_"], object)
        return self

    def _is_fitted(self) -> bool:
        return "cluster_sizes_" in self.__dict__

    def _check_fitted(self) -> None:
        if not self._is_fitted():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _read_like_fit(self, X: Any, storage_options: Mapping[str, Any] | None = None) -> Dataset:
        """Read later rows as the fitted ones were read."""
        self._check_fitted()
        data = as_dataset(X, self.read_options_, storage_options)
        if "feature_names_in_" in self.__dict__:
            data = data.with_features(self.feature_names_in_.tolist())
        if data.n_features != self.n_features_in_:
            raise ValueError(
                f"{data.source.name} has {data.n_features} features, but {type(self).__name__} is "
                f"expecting {self.n_features_in_} features as input."
            )
        return data

    def _skips_missing(self) -> bool:
        return one_of("missing", self.missing, ("raise", "skip")) == "skip"

    def _device_for(self, metric: Metric) -> str:
        device = one_of("device", self.device, DEVICES)
        if device != "cpu" and (metric.distance != EUCLIDEAN or metric.name == "precomputed"):
            raise ValueError(
                f'device="{device}" takes the metrics "euclidean", "cosine" and "mahalanobis", '
                f'not "{metric.name}". Use device="cpu".'
            )
        return device

    def _progress(self, cost_factor: float = 1.0) -> Progress:
        level = int(self.verbose) if isinstance(self.verbose, bool) else self.verbose
        return Progress(whole_number("verbose", level, 0), cost_factor)

    def _blocks(
        self,
        data: Dataset,
        n_centres: int,
        weights: Any,
        metric: Metric,
        space: Space | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Blocks:
        """Blocks in the model's space, which is learned from them unless it is given."""
        standardize = one_of("standardize", self.standardize, (True, False))
        return Blocks(
            data,
            n_centres,
            weights,
            skip_missing=self._skips_missing(),
            space=space or space_for(metric, standardize),
            keep_sparse=metric.distance == EUCLIDEAN and not moves_zeros(metric, standardize),
            progress=self._progress(metric.cost_factor),
            checkpoint=checkpoint,
            device=self._device_for(metric),
        )

    def _find_inputs(self, data: Dataset, weights: Any) -> InputFiles:
        """Return the files that a fit of `data` with these `weights` reads."""
        inputs = data.find_input_files() + InputFiles.from_object(getattr(self, "init", None))
        if isinstance(weights, str | os.PathLike | Dataset):
            return inputs + as_dataset(weights).find_input_files()
        return inputs + InputFiles.from_object(weights)

    def _resume(self, data: Dataset, inputs: InputFiles) -> tuple[Checkpoint, int]:
        """The checkpoint, which may keep nothing, and the seed."""
        kind = type(self).__name__
        checkpoint = open_checkpoint(self.checkpoint, kind, self._parameters(), data, inputs)
        return checkpoint, checkpoint.seed(seed_from(self.random_state))

    def _warn_of_missing(self, blocks: Blocks) -> None:
        if 2 * blocks.missing.row_count > blocks.n_rows:
            warn_caller(
                f'missing="skip" left out {blocks.missing.row_count:,} of {blocks.n_rows:,} rows. '
                + blocks.describe_missing()
            )

    def _row_map(self, stage: str, step: Callable[[Block], Any]) -> RowMap:
        keep_sparse, device = self._metric.distance == EUCLIDEAN, self._device_for(self._metric)
        loading = self._skips_missing(), self._space, keep_sparse, device
        return RowMap(stage, step, self._n_sites(), *loading)

    def _labelling(self, data: Dataset) -> Callable[[], Any]:
        """The call that labels some rows by the centres as they are now."""
        rows = self._row_map("predict", self._labeller().labels)
        return partial(rows.shaped, data, np.empty(0, np.int32), "label")

    def _remember(self, data: Dataset, metric: Metric, space: Space, spread: Spread) -> None:
        """Keep how the rows were read and measured."""
        deviations = np.sqrt(spread.sample_scatter) if space.mixing is None else 1.0
        self.feature_std_ = deviations * (
            np.ones(data.n_features) if space.scale is None else space.scale
        )
        self.n_features_in_, self.read_options_ = data.n_features, data.remembered()
        self._fitted_metric = [metric.name, metric.distance.p]
        self.__dict__.update({f"_space_{part}": value for part, value in space._asdict().items()})
        self.__dict__.pop("feature_names_in_", None)
        if data.feature_names is not None:
            self.feature_names_in_ = np.array(data.feature_names, object)


def _evenly(size: int, block: Block) -> Draw:
    return Draw.of(block, np.ones(len(block.rows)), 1.2 * size, 0, Stream(0))
