"""Values that come beside the rows, one for each: weights or labels."""

from __future__ import annotations

import numbers
import os
from typing import Any

import numpy as np
from dask.task_spec import Task

from .alignment import align_to_grid
from .counting import counted
from .dataset import Dataset, as_dataset
from .deferred import da, is_a
from .readers import open_column
from .readers.columns import Table
from .readers.dask_array import DaskSource
from .readers.memory import ArraySource
from .source import ChunkedSource, Source, array_of, whole


def beside(values: Any, rows: Source, name: str) -> Source:
    """A source of the values in the order of the rows, that any span can be read from."""
    n_rows, grid = rows.shape[0], rows.grid
    if isinstance(values, numbers.Real):
        return ArraySource(np.broadcast_to(float(values), n_rows))
    if isinstance(values, str | os.PathLike | Dataset):
        source = counted(as_dataset(values).source)
        in_other_spans = source.grid or grid or isinstance(source, Table)
        values = as_labeled_array(source) if in_other_spans else source
    if grid and is_a(values, "xarray", "DataArray"):
        values = align_to_grid(values, grid, name)
    if grid and not isinstance(values, Source) and np.shape(values) in (grid.shape, (n_rows,)):
        return DaskSource(grid.flatten(da.asarray(values).reshape(grid.shape)))
    source = values if isinstance(values, Source) else open_column(values)
    if _find_disk_shuffles(source) != _find_disk_shuffles(rows):
        raise ValueError(
            f"{name} cannot be matched to the rows by position, because Dask's disk shuffle (as in "
            "set_index or merge) may change the row order on each evaluation. Pass the Dask "
            "DataFrame and a Series derived from it, or call persist() on it first."
        )
    source = counted(source)
    if source.shape != (n_rows,) or grid:
        raise ValueError(
            f"{name} has shape {source.shape}, but one value for each row is expected, in the "
            f"shape {grid.shape if grid else (n_rows,)}."
        )
    return source


def _find_disk_shuffles(source: Source) -> set[str]:
    """Return the task names that identify the disk shuffles upstream of `source`.

    Checksums cannot replace this: two evaluations may agree by chance. Dask's other shuffle
    methods are deterministic.
    """
    if not isinstance(source, ChunkedSource):
        return set()
    chunks = source.chunks
    layers = () if chunks.base is None else chunks.base.dask.layers.values()
    graphs = [chunks.graph, *(layer for layer in layers if layer.is_materialized())]
    names = {key[0] if isinstance(key, tuple) else key for graph in graphs for key in graph}
    return {name for name in names if str(name).startswith("zpartd-")}


def as_labeled_array(source: Source) -> Any:
    """Return `as_array(source)`, with its coordinates if it has any."""
    array = as_array(source)
    return source.grid.labelled(array, "values") if source.grid else array


def as_array(source: Source) -> da.Array:
    """A stored column or raster of one band, in its own shape."""
    if source.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{source.name} has {source.shape[1]} columns. Choose one with daskcluster.read."
        )
    spans = source.result_spans(2**20, np.inf)
    tasks = [Task(None, _flat_values, task) for task in spans.tasks]
    column = array_of(spans._replace(tasks=tasks), "column", np.empty(0, np.float64))
    return source.grid.unflatten(column) if source.grid else column


def _flat_values(fetched: Any) -> np.ndarray:
    return np.ma.filled(whole(fetched).values.astype(np.float64), np.nan).ravel()
