"""Detecting rows that lie wholly in absent Zarr chunks, which read as the fill value.

Zarr omits chunks that hold only the fill value, so an absent chunk may be data, no-data or lost.
The store is consulted only for a region whose values all equal the fill value.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from ..deferred import da
from ..location import BadData, Location
from .cf import Decoder

if TYPE_CHECKING:
    import zarr


@dataclass(frozen=True)
class ChunkProbe:
    """Tells whether the chunks of a Zarr array exist."""

    array: zarr.Array
    dims: tuple[str, ...]
    location: Location | None

    @property
    def fill_value(self) -> Any:
        """What an absent chunk reads as. Zarr 2 allows None, which reads as 0."""
        return self.array.dtype.type(self.array.fill_value or 0)

    def is_absent(self, position: Mapping[str, int]) -> bool:
        """Return whether no chunk holds a cell at `position`, along all other dimensions."""
        import zarr

        # Only absent cells follow the fill value. This needs no listing, and sees inside shards.
        other_fill = self.array.dtype.type(not self.fill_value).item()
        metadata: Any = self.array.metadata.to_dict() | {"fill_value": other_fill}
        refilled = zarr.Array(zarr.AsyncArray(metadata, self.array.store_path))
        first_cell = tuple(position.get(dim, 0) for dim in self.dims)
        row = tuple(position.get(dim, slice(None)) for dim in self.dims)
        with self.location.errors("read") if self.location else nullcontext():
            if refilled[first_cell] != other_fill:
                return False
            return bool(np.all(refilled[row] != self.array[row]))


@dataclass(frozen=True)
class AbsentChunkCheck:
    """Raises BadData for a row that is absent from all of the arrays."""

    probes: tuple[ChunkProbe, ...]
    #: For each array, its fill value as a feature value.
    decoded_fills: tuple[Any, ...]

    def with_dims(self, dims: tuple[str, ...]) -> AbsentChunkCheck:
        """Return the check for arrays whose dimensions are matched by position and named `dims`."""
        return replace(self, probes=tuple(replace(probe, dims=dims) for probe in self.probes))

    def check_tile(self, tile: np.ndarray, dims: Sequence[str], origin: Sequence[int]) -> None:
        """Check a tile that starts at `origin` along `dims`, and has features on a last axis."""
        if not tile.size:
            return
        fills = np.array(self.decoded_fills, tile.dtype)
        fill_row = np.repeat(fills, tile.shape[-1] // len(fills))
        values = np.asarray(tile)
        edges = [
            self._get_chunk_edges(dim, start, length)
            for dim, start, length in zip(dims, origin, tile.shape, strict=False)
        ]
        first_rows = values[np.ix_(*(axis_edges[:-1] for axis_edges in edges))]
        for indexes in np.argwhere((first_rows == fill_row).all(axis=-1)):
            region = [slice(*edges[axis][index : index + 2]) for axis, index in enumerate(indexes)]
            if not (values[tuple(region)] == fill_row).all():
                continue
            position = {dim: origin[axis] + region[axis].start for axis, dim in enumerate(dims)}
            if all(probe.is_absent(position) for probe in self.probes):
                raise BadData(self._describe_error(position))

    def attach_to(self, array: da.Array, dims: Sequence[str]) -> da.Array:
        """Return `array`, whose last axis holds the features, with a check of each tile."""
        array = array.rechunk({array.ndim - 1: -1})
        starts = [tuple(accumulate(lengths, initial=0)) for lengths in array.chunks[:-1]]
        check_block = partial(_check_block, self, tuple(dims), starts)
        meta = da.utils.meta_from_array(array)
        return array.map_blocks(check_block, name=f"check-{array.name}", meta=meta)

    def _get_chunk_edges(self, dim: str, start: int, length: int) -> list[int]:
        edges = {0, length}
        for probe in self.probes:
            step = probe.array.chunks[probe.dims.index(dim)]
            edges.update(range(-start % step, length, step))
        return sorted(edges)

    def _describe_error(self, position: Mapping[str, int]) -> str:
        probe = self.probes[0]
        fill = int(probe.fill_value) if probe.array.dtype.kind == "b" else probe.fill_value
        indexes = ", ".join(f"{dim}={index}" for dim, index in position.items())
        where = f"the cell at {indexes}"
        if len(position) == 1:
            where = f"row {next(iter(position.values()))}"
        return (
            f"{probe.location or 'The Zarr array'} has no stored chunk for {where}. Either the "
            f"chunk is missing, or Zarr omitted it because it held only the fill value {fill!s}. "
            f"Give nodata={fill!s} to skip every row in which any feature has that value, or "
            "nodata=nan to keep all rows."
        )


def create_absent_check(
    probes: Sequence[ChunkProbe | None], decoders: Sequence[Decoder], nodata: float | None
) -> AbsentChunkCheck | None:
    """Return the check for some arrays, or None if absent chunks are not ambiguous in them.

    Each of `decoders` takes the stored values of its array.
    """
    known_probes = tuple(probe for probe in probes if probe is not None)
    if len(known_probes) < len(probes) or (nodata is not None and math.isnan(nodata)):
        return None
    fills = []
    for probe, decoder in zip(known_probes, decoders, strict=True):
        if probe.array.dtype.kind not in "biuf":
            return None
        fill = decoder.decode(np.array([probe.fill_value]))
        if np.ma.is_masked(fill) or np.isnan(fill[0]):
            return None
        fills.append(fill[0])
    return AbsentChunkCheck(known_probes, tuple(fills))


def _check_block(
    check: AbsentChunkCheck,
    dims: Sequence[str],
    starts: Sequence[Sequence[int]],
    tile: np.ndarray,
    block_id: Sequence[int],
) -> np.ndarray:
    origin = [axis_starts[index] for axis_starts, index in zip(starts, block_id, strict=False)]
    check.check_tile(tile, dims, origin)
    return tile
