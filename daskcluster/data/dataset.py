"""`read`: from whatever the user has to a `Dataset`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ..kernels.nearest.frame import MAX_COLUMNS
from .block import Loader
from .inputs import InputFiles
from .layout import RowShape, working_dtype
from .options import REMEMBERED, Options
from .read_records import SpanChecksums
from .readers import open_source
from .readers.column_names import match_features
from .source import Source
from .space import Space

Names = str | Sequence[str] | None


@dataclass(frozen=True, repr=False)
class Dataset:
    """A source of rows and how to read it. It holds no rows that its source does not."""

    source: Source
    #: What the user gave, so that it can be opened again with what a model remembers.
    origin: Any = None
    options: Options = field(default_factory=Options)
    cache: bool | Literal["auto"] = "auto"
    #: Whether results are lazy collections instead of NumPy arrays.
    lazy: bool = True
    #: The source's columns that are the features, if not all in their order.
    pick: np.ndarray | None = None
    #: The rows that a fit saw. Results for each row fail if they see others.
    checksums: SpanChecksums | None = None

    @property
    def n_features(self) -> int:
        return math.prod(self.source.shape[1:]) if self.pick is None else len(self.pick)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and features. The rows are NaN where it takes a read to count them."""
        return self.source.shape[0], self.n_features

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        names = self.source.feature_names
        return names if names is None or self.pick is None else tuple(names[i] for i in self.pick)

    @property
    def left_out(self) -> tuple[str, ...]:
        """The columns of a table that are not features, ids or weights."""
        return self.source.left_out

    @property
    def result_dtype(self) -> np.dtype:
        """As in scikit-learn, only float32 rows give float32 results."""
        stored = self.source.dtype
        return np.dtype(np.float32 if (stored.kind, stored.itemsize) == ("f", 4) else np.float64)

    def __repr__(self) -> str:
        rows, features = self.shape
        return f"<Dataset {self.source.name}: {rows} x {features} {self.source.dtype}>"

    def find_input_files(self) -> InputFiles:
        return InputFiles.from_source(self.source, self.origin)

    def remembered(self) -> dict[str, Any]:
        """What a model keeps of how these rows were read."""
        known = {name: self.options.or_hint(name) for name in REMEMBERED}
        known |= {"columns": self.source.columns, "ids": self.source.ids}
        return {name: value for name, value in known.items() if value is not None}

    def with_features(self, names: Sequence[str]) -> "Dataset":
        """Match named features by name. Unnamed ones are taken in their order."""
        own_names = self.source.feature_names
        if own_names is None or own_names == tuple(names):
            return self
        indices = match_features(names, own_names, bool(self.options.columns))
        if absent := [name for name in names if name not in indices]:
            raise ValueError(
                f"{self.source.name} lacks features that the model was fitted on: {absent[:10]}."
            )
        pick = [indices[name] for name in names]
        return self if pick == list(range(len(own_names))) else replace(self, pick=np.array(pick))

    def row_shape(self, wide: bool, keep_sparse: bool, device: str = "cpu") -> RowShape:
        """`wide` rows are in float64 whatever is stored."""
        itemsize = 8 if wide else working_dtype(self.source.dtype, device).itemsize
        return RowShape(
            self.n_features, itemsize, self.source.stored_per_row if keep_sparse else None
        )

    def block_rows(
        self, row: RowShape, n_rows: float, n_centres: int, result_bytes: int, device: str
    ) -> int:
        if device == "cpu":
            return row.block_rows(n_rows, n_centres, result_bytes)
        return row.gpu_block_rows(self.source.lazy, result_bytes)

    def loader(
        self, skip_missing: bool, space: Space, keep_sparse: bool, most_rows: int, device: str
    ) -> Loader:
        source, nodata = self.source, self.options.or_hint("nodata")
        marks = [] if nodata is None or source.takes_nodata else [nodata]
        return Loader(
            source.name,
            math.prod(source.shape[1:]),
            self.pick,
            self.feature_names,
            source.grid and replace(source.grid, coords=None),
            working_dtype(source.dtype, device),
            (*marks, *[math.nan] * source.nan_is_nodata),
            skip_missing,
            space,
            keep_sparse and device == "cpu",
            most_rows,
            device,
        )


def read(
    source: Any,
    *,
    columns: Names = None,
    exclude: Names = None,
    ids: str | None = None,
    weights: str | None = None,
    variable: Names = None,
    feature_dim: str | int | Sequence[str | int] | None = None,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    cache: bool | Literal["auto"] = "auto",
    storage_options: Mapping[str, Any] | None = None,
    format: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    header: bool | int | None = None,
    encoding: str | None = None,
    na_values: Names = None,
) -> Dataset:
    """Describe a source of rows, without reading them.

    Everything that takes `X` calls this, so it is only needed to give options.

    Parameters
    ----------
    source : path, URL, pattern, list of these, array, data frame or Dataset
    columns, exclude : name or names
        A table's features, or columns that are not features. By default the features are the
        numeric columns that are not row identifiers.
    ids, weights : name
        A table's column that identifies rows in the output, and one that holds their weights.
    variable : name or names
        The array or arrays to read from a file or xarray Dataset that holds several.
    feature_dim : name, axis or several
        The dimensions of an array that hold features. All others make up the rows.
    bands : number, name or several
        The bands of a GeoTIFF or image that are features, numbered from 1 as in GDAL.
    nodata : float
        Rows that hold this stored value in any feature take no part and are labelled -1.
    cache : "auto" or bool
        Whether a fit keeps the rows in memory between passes. "auto" does when they fit in a
        quarter of the memory limit.
    storage_options : dict
        Passed to fsspec for URLs.
    format : str
        The format of files whose suffix does not identify it: "csv", "parquet", "npy", "zarr",
        "hdf5", "netcdf", "geotiff" or "image".
    sep, encoding : str
        For text files: the separator and the encoding. Detected by default.
    decimal, thousands : str
        For numbers stored as text: the decimal mark and the thousands separator. Detected by
        default.
    header : bool or int
        For text: whether a line holds the names, or that line's number from 0. Detected by default.
    na_values : str or several
        For numbers stored as text: further spellings of a missing value.
    """
    if cache not in ("auto", True, False):
        raise ValueError(f'cache must be "auto", True or False, not {cache!r}.')
    options = Options()
    if isinstance(source, Dataset):
        source, options, cache = (
            source.origin,
            source.options,
            source.cache if cache == "auto" else cache,
        )
    options = options.updated(
        columns=columns,
        exclude=exclude,
        ids=ids,
        weights=weights,
        variable=variable,
        feature_dim=feature_dim,
        bands=bands,
        nodata=nodata,
        storage_options=storage_options,
        format=format,
        sep=sep,
        decimal=decimal,
        thousands=thousands,
        header=header,
        encoding=encoding,
        na_values=na_values,
    )
    return open_dataset(source, options, cache)


def as_dataset(
    X: Any, hints: Mapping[str, Any] | None = None, storage_options: Mapping[str, Any] | None = None
) -> Dataset:
    """What a model was given, read with what it remembers. Bare rows in memory are not lazy."""
    if not isinstance(X, Dataset):
        options = Options(hints=hints or {}, storage_options=storage_options)
        data = open_dataset(X, options, "auto")
        return data if data.source.lazy else replace(data, lazy=False)
    if not hints or hints == X.remembered():
        return X
    X.source.check_files()
    return replace(open_dataset(X.origin, replace(X.options, hints=hints), X.cache), lazy=X.lazy)


def open_dataset(origin: Any, options: Options, cache: bool | Literal["auto"]) -> Dataset:
    source = open_source(origin, options)
    shape = source.shape
    if len(shape) != 2 and not (len(shape) == 1 and source.locations):  # a file may be one column
        raise ValueError(
            f"Expected a 2D array of rows and features, but {source.name} has shape {shape}. "
            "Reshape your data with .reshape(-1, n_features)."
        )
    if 0 in shape[1:]:
        raise ValueError(
            f"{source.name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    if math.prod(shape[1:]) > MAX_COLUMNS:
        raise ValueError(
            f"{source.name} has {shape[-1]:,} features, over the limit of {MAX_COLUMNS:,}. "
            "Check that it is not transposed."
        )
    return Dataset(source, origin, options, cache)
