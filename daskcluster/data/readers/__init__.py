"""One reader for each format, and the choice among them. Each is imported when it is needed."""

import os
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse

from ..deferred import is_a, is_cupy_array, is_dask_array
from ..options import Options
from ..source import Source
from .arrays import open_array
from .files import open_paths
from .memory import ArraySource
from .npy import open_memmap
from .objects import convert_to_array, convert_to_arrow


def open_source(origin: Any, options: Options) -> Source:
    source = _open(origin, options)
    if source.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: split {source.name} into its two parts.")
    if source.dtype.kind not in "biuf":
        raise ValueError(f"{source.name} holds {source.dtype}, not numbers. Convert it to floats.")
    return source


def open_column(values: Any) -> Source:
    """A value for each row, such as weights."""
    values = values.to_dask_array() if hasattr(values, "to_dask_array") else values
    return open_source(values.data if is_a(values, "xarray", "DataArray") else values, Options())


def _open(origin: Any, options: Options) -> Source:
    several = isinstance(origin, list | tuple) and len(origin) > 0
    if isinstance(origin[0] if several else origin, str | os.PathLike):
        return open_paths(origin if several else [origin], options)
    if isinstance(origin, np.memmap):
        return open_memmap(origin, options)
    is_plain = isinstance(origin, np.ndarray) and origin.dtype != object
    if is_plain or is_dask_array(origin) or is_cupy_array(origin):
        return open_array(origin, options)
    if scipy.sparse.issparse(origin):
        options.allow((), "a sparse matrix")
        return ArraySource(origin.tocsr())
    if is_a(origin, "pandas", "DataFrame"):
        return _reader("frames").FrameSource(origin, options)
    if is_a(origin, "dask.dataframe", "DataFrame"):
        return _reader("dask_frame").DaskFrameSource(origin, options)
    if (table := convert_to_arrow(origin)) is not None:
        return _reader("arrow").open_table(table, options)
    if is_a(origin, "xarray", "DataArray") or is_a(origin, "xarray", "Dataset"):
        return _reader("labelled").open_labelled(origin, options)
    if is_a(origin, "zarr", "Array") or is_a(origin, "zarr", "Group"):
        return _reader("zarr_array").open_node(origin, options)
    if is_a(origin, "h5py", "Dataset"):
        return _reader("hdf5").open_dataset(origin, options)
    if hasattr(origin, "to_dask_array"):
        return open_array(origin.to_dask_array(), options)
    return open_array(convert_to_array(origin), options)


def _reader(name: str) -> Any:
    return import_module(f".{name}", __name__)
