"""Where the rows of a raster lie. They are numbered tile by tile, as they are read."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from .deferred import da


@dataclass(frozen=True)
class Grid:
    #: The tiles' lengths along each dimension, as in a Dask array's chunks.
    tiles: tuple[tuple[int, ...], ...]
    dims: tuple[str, ...]
    #: xarray coordinates. None for a bare array, whose results are bare too.
    coords: Mapping[Any, Any] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, self.tiles))

    @cached_property
    def tile_rows(self) -> tuple[int, ...]:
        return tuple(map(math.prod, product(*self.tiles)))

    def flatten(self, array: da.Array) -> da.Array:
        """From the grid's shape, perhaps with one more dimension, to a chunk for each tile."""
        rest = array.shape[len(self.dims) :]
        array = array.rechunk((*self.tiles, *rest))
        name, zeros = f"rows-{array.name}", (0,) * len(rest)
        tasks = {}
        for index, place in enumerate(self._places()):
            key, shape = (name, index, *zeros), (self.tile_rows[index], *rest)
            tasks[key] = Task(key, _reshaped, TaskRef((array.name, *place, *zeros)), shape)
        return _array(name, tasks, (self.tile_rows,), rest, array)

    def unflatten(self, rows: Any) -> Any:
        """From results in the order of the rows to results in the grid's shape."""
        rest = rows.shape[1:]
        if isinstance(rows, np.ndarray):
            if len(self.tile_rows) == 1:
                return rows.reshape(*self.shape, *rest)
            return self.unflatten(da.from_array(rows, -1, name=False)).compute(scheduler="sync")
        rows = rows.rechunk((self.tile_rows, *rest))
        name, zeros = f"tiles-{rows.name}", (0,) * len(rest)
        tasks = {}
        for index, (place, shape) in enumerate(
            zip(self._places(), product(*self.tiles), strict=True)
        ):
            key = (name, *place, *zeros)
            tasks[key] = Task(key, _reshaped, TaskRef((rows.name, index, *zeros)), (*shape, *rest))
        return _array(name, tasks, self.tiles, rest, rows)

    def labelled(self, results: Any, name: str) -> Any:
        """Results in the grid's shape, with its coordinates if it has any."""
        if self.coords is None:
            return results
        import xarray as xr

        dims = (*self.dims, "cluster")[: results.ndim]
        return xr.DataArray(results, self.coords, dims, name, dict(self.attrs))

    def positions(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """The index along each dimension of some rows."""
        starts = np.cumsum([0, *self.tile_rows])
        tiles = np.searchsorted(starts, numbers, "right") - 1
        places, left, found = np.unravel_index(tiles, self._counts), numbers - starts[tiles], []
        for lengths, place in zip(self.tiles[::-1], places[::-1], strict=True):
            left, within = np.divmod(left, np.take(lengths, place))
            found.append(np.cumsum([0, *lengths])[place] + within)
        return tuple(found[::-1])

    def flat_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """The numbers of some rows in the input's own order."""
        return np.ravel_multi_index(self.positions(numbers), self.shape)

    @property
    def _counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.tiles))

    def _places(self) -> Any:
        return np.ndindex(self._counts)


def _reshaped(tile: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return tile.reshape(shape)


def _array(name: str, tasks: Any, chunks: Any, rest: tuple[int, ...], base: Any) -> da.Array:
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[base])
    return da.Array(graph, name, (*chunks, *((size,) for size in rest)), dtype=base.dtype)
