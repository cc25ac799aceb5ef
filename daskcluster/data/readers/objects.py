"""Python objects that have no reader of their own: conversion, or an error that names it."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...extras import require
from ..deferred import is_a

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
#: The package and class of a type, and how to convert it.
_CONVERSIONS = (
    ("polars", "LazyFrame", "Pass X.collect(), or the path that X.sink_parquet(path) writes"),
    ("duckdb", "DuckDBPyRelation", "Pass X.df(), or the path that X.write_parquet(path) writes"),
    ("anndata", "AnnData", 'Pass its matrix X.X, or an embedding such as X.obsm["X_pca"]'),
    ("pyarrow", "RecordBatchReader", "Pass X.read_all()"),
    ("pyarrow.dataset", "Dataset", "Pass X.to_table(), or the path of its files"),
    ("pyarrow.parquet", "ParquetFile", "Pass X.read(), or the file's path"),
    ("io", "IOBase", "Pass the file's path"),
)


class UnsupportedType(TypeError, ValueError):
    """A wrong type, which is also a ValueError like every other invalid input."""


def convert_to_arrow(origin: Any) -> Any:
    """Return a pyarrow Table for a pyarrow or Polars table, and None for any other object."""
    if is_a(origin, "pyarrow", "Table"):
        return origin
    if not (is_a(origin, "pyarrow", "RecordBatch") or is_a(origin, "polars", "DataFrame")):
        return None
    require("tables", "pyarrow")
    import pyarrow as pa

    if isinstance(origin, pa.RecordBatch):
        return pa.Table.from_batches([origin])
    try:
        return origin.to_arrow()
    except pa.ArrowInvalid as error:
        raise UnsupportedType(
            f"pyarrow cannot hold a column of the Polars DataFrame ({error}). Cast 128-bit "
            "integers to Float64 or String."
        ) from error


def convert_to_array(origin: Any) -> np.ndarray:
    """Return `origin` as a NumPy array. Raises UnsupportedType if it is not array-like."""
    if not _is_array_like(origin):
        raise UnsupportedType(
            f"Cannot read an object of type {_get_type_name(origin)}. {_get_conversion(origin)}."
        )
    first = origin[0] if isinstance(origin, Sequence) and len(origin) else None
    if first is not None and not _is_array_like(first):
        raise UnsupportedType(
            f"Cannot read a {type(origin).__name__} of {_get_type_name(first)} objects. "
            "Combine them into one NumPy array or DataFrame, as pandas.DataFrame(X) does for dicts."
        )
    array = np.asarray(origin)
    if array.dtype != object:
        return array
    if array.ndim == 1 and len(array) and isinstance(array[0], list | tuple | np.ndarray):
        raise UnsupportedType(
            f"Cannot read a {_get_type_name(origin)} of lists. Pass a DataFrame that has it as a "
            "column, or numpy.stack(X)."
        )
    from sklearn.utils import check_array

    return check_array(array, dtype=float, ensure_all_finite=False, ensure_2d=False)


def _is_array_like(origin: Any) -> bool:
    if hasattr(type(origin), "columns"):  # as an array, a table would lose its column names
        return False
    if isinstance(origin, Sequence | numbers.Number):
        return True
    return any(hasattr(origin, name) for name in _ARRAY_PROTOCOLS)


def _get_type_name(origin: Any) -> str:
    package = type(origin).__module__.split(".")[0].lstrip("_")
    return type(origin).__name__ if package == "builtins" else f"{package}.{type(origin).__name__}"


def _get_conversion(origin: Any) -> str:
    for package, name, conversion in _CONVERSIONS:
        if is_a(origin, package, name):
            return conversion
    if isinstance(origin, Mapping):
        return "Pass pandas.DataFrame(X) if it maps names to columns, or else one of its values"
    if isinstance(origin, Iterator):
        return "A fit reads the rows more than once, so pass numpy.vstack(list(X))"
    for method in ("to_pandas", "toPandas", "to_numpy"):
        if hasattr(type(origin), method):
            return f"Pass X.{method}()"
    return "Convert it to a NumPy or Dask array or a DataFrame, or pass the path of a file"
