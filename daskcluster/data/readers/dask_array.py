"""Rows of a Dask array, with any chunking."""

from __future__ import annotations

import copy
import math
import sys
from functools import cached_property

from dask.task_spec import TaskRef

from ..deferred import da, is_cupy_array
from ..location import Location
from ..source import ChunkedSource, Spans

#: An array this wide may well have sparse chunks without saying so.
_WIDE = 2**14


class DaskSource(ChunkedSource):
    def __init__(self, array: da.Array) -> None:
        if any(map(math.isnan, array.shape[1:])):
            raise ValueError(
                "The Dask array's number of columns is unknown. Call its compute_chunk_sizes()."
            )
        whole_rows = dict.fromkeys(range(1, array.ndim), -1)
        split = math.prod(array.numblocks[1:]) > 1
        # A copy, since assignment changes a Dask array in place.
        self.array = array.rechunk(whole_rows) if split else copy.copy(array)
        self.shape, self.dtype, self.locations = array.shape, array.dtype, stores_of(array)
        self.on_gpu = is_cupy_array(da.utils.meta_from_array(array))

    @cached_property
    def chunks(self) -> Spans:
        array, zeros = self.array, (0,) * (self.array.ndim - 1)
        tasks = [TaskRef((array.name, index, *zeros)) for index in range(array.numblocks[0])]
        return Spans(tasks, array.chunks[0], {}, array)

    @cached_property
    def stored_per_row(self) -> float | None:  # type: ignore[override]
        if (
            hasattr(da.utils.meta_from_array(self.array), "nnz")
            or math.prod(self.shape[1:]) >= _WIDE
        ):
            first = self.array.blocks[0].compute()
            if hasattr(first, "nnz"):
                return first.nnz / max(1, first.shape[0])
        return None


def stores_of(array: da.Array) -> tuple[Location, ...]:
    """The Zarr stores that `da.from_zarr` put in the graph."""
    if "zarr" not in sys.modules:
        return ()
    from .zarr_stores import location_of

    layers = (layer for layer in array.dask.layers.values() if layer.is_materialized())
    places = (location_of(value) for layer in layers for value in layer.values())
    return tuple(place for place in places if place is not None)
