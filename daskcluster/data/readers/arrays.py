"""Arrays of any number of dimensions: some hold the features, and the rest make up the rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from ...extras import require
from ..deferred import da, is_cupy_array, is_dask_array
from ..grid import Grid
from ..location import SourceChangedError
from ..options import ARRAY, Options
from ..source import Source
from .absent_chunks import AbsentChunkCheck, ChunkProbe, create_absent_check
from .cf import ENCODING_ATTRIBUTES, Convention, Decoder, create_decoder
from .dask_array import DaskSource
from .memory import ArraySource

BAND_DIMS = (
    "band",
    "bands",
    "channel",
    "channels",
    "c",
    "feature",
    "features",
    "variable",
    "wavelength",
)
_SPATIAL_DIMS = {"x", "y", "lat", "lon", "latitude", "longitude"}
#: Values in a tile, where the choice is ours.
_TILE_VALUES = 2**22
#: Past this many bytes, a band of chunks side by side is read in parts.
_LARGEST_BAND = 2**27
#: A long span is read about this many bytes at a time.
_LARGEST_READ = 2**24


def open_array(array: Any, options: Options) -> Source:
    """A NumPy, CuPy or Dask array."""
    options.allow(ARRAY, "an array")
    if not (is_dask_array(array) or is_cupy_array(array) or np.ma.isMaskedArray(array)):
        array = np.asarray(array)
    dims = get_default_dims(array.ndim)
    return as_rows(array, dims, feature_axes(dims, array.shape, options))


def get_default_dims(dim_count: int) -> tuple[str, ...]:
    return tuple(f"dim_{axis}" for axis in range(dim_count))


class StoredArray(Source):
    """An array in a file, opened by whoever reads from it."""

    streams = True
    stored_chunks: tuple[int, ...] | None = None
    dims: tuple[str, ...] | None = None
    #: Those of the array's attributes that are in CF_ATTRIBUTES.
    cf_attrs: Mapping[str, Any] = MappingProxyType({})
    convention: Convention = "cf"
    #: For a Zarr array whose absent chunks may be ambiguous.
    probe: ChunkProbe | None = None
    #: What `read` applies to the rows, if the array is a source by itself.
    decoder: Decoder | None = None
    absent_check: AbsentChunkCheck | None = None

    def fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        raise NotImplementedError

    def create_decoder(self, nodata: float | None) -> Decoder:
        return create_decoder(self.dtype, self.cf_attrs, nodata, self.convention)

    def check_unchanged(self, reopened: Any, name: object) -> None:
        """Raise SourceChangedError if the `reopened` array has another shape or dtype."""
        if (reopened.shape, reopened.dtype) != (self.shape, self.dtype):
            raise SourceChangedError(
                f"{name} has changed since it was opened, from {self.shape} {self.dtype} to "
                f"{reopened.shape} {reopened.dtype}. Read it and fit again."
            )

    def reading(self, index: tuple[slice, ...]) -> str:
        """What a fetch does, for messages."""
        ranges = [part.indices(size)[:2] for part, size in zip(index, self.shape, strict=False)]
        if len(ranges) == 1:
            return "read rows {} to {} of".format(*ranges[0])
        return f"read the block [{', '.join(f'{start}:{stop}' for start, stop in ranges)}] of"

    def read(self, start: int, stop: int) -> Any:
        most = _LARGEST_READ // max(1, math.prod(self.shape[1:]) * self.dtype.itemsize)
        step = self.chunk_rows * max(1, most // self.chunk_rows)
        if stop - start <= 2 * step:
            return self._read_rows(start, stop)
        return (self._read_rows(at, min(at + step, stop)) for at in range(start, stop, step))

    def _read_rows(self, start: int, stop: int) -> np.ndarray:
        rows = self.fetch((slice(start, stop),))
        if self.absent_check:
            row_dim = (self.dims or get_default_dims(1))[0]
            self.absent_check.check_tile(
                rows if rows.ndim > 1 else rows[:, None], [row_dim], [start]
            )
        return self.decoder.decode(rows) if self.decoder else rows

    @property
    def chunk_rows(self) -> int:  # type: ignore[override]
        if not self.stored_chunks:
            return 1
        values = max(_LARGEST_BAND // self.dtype.itemsize, math.prod(self.stored_chunks))
        band = self.stored_chunks[0] * math.prod(self.shape[1:])
        return math.ceil(self.stored_chunks[0] / max(1, math.ceil(band / values)))


def open_stored(arrays: Mapping[str, StoredArray], options: Options, where: object) -> Source:
    """One array from a file, or several on one grid.

    A plain table of rows needs nothing more. Anything else goes through Dask. Arrays with
    attributes that xarray applies give results with dimension names, as xarray objects do.
    """
    nodata = options.or_hint("nodata")
    if any(name in array.cf_attrs for array in arrays.values() for name in ENCODING_ATTRIBUTES):
        require("arrays", "xarray")
        from .labelled import Layer, open_layers

        return open_layers([Layer.from_stored(*item, nodata) for item in arrays.items()], options)

    probes = [array.probe for array in arrays.values()]
    check = create_absent_check(probes, [a.create_decoder(nodata) for a in arrays.values()], nodata)
    # The loader applies `nodata` itself, so that integers need not become floats here.
    decoders = {name: array.create_decoder(None) for name, array in arrays.items()}
    first_name, first = next(iter(arrays.items()))
    dims = first.dims or get_default_dims(len(first.shape))
    source: Source
    if len(arrays) > 1:
        values = {name: decoders[name].decode(tiled(array)) for name, array in arrays.items()}
        source = open_variables(
            values, where, check and check.with_dims(get_default_dims(len(dims)))
        )
    else:
        features = feature_axes(dims, first.shape, options)
        if len(dims) <= 2 and features == (1,)[: len(dims) - 1]:
            first.decoder = decoders[first_name]
            first.absent_check = check
            source = first
        else:
            decoded = decoders[first_name].decode(tiled(first, features))
            source = as_rows(decoded, dims, features, absent_check=check)
    source.nan_is_nodata = any(decoder.declares_nodata for decoder in decoders.values())
    return source


def tiles_for(
    shape: tuple[int, ...], dtype: np.dtype, chunks: tuple[int, ...] | None, whole: Sequence[int]
) -> Any:
    """Whole stored chunks where there are any, and several at once if many are small.

    The axes in `whole` are wanted together, so they are read together if that makes no huge tile.
    """
    tiles = chunks or tuple(
        1 if axis == min({*range(len(shape))} - {*whole}, default=0) else size
        for axis, size in enumerate(shape)
    )
    joined = tuple(shape[axis] if axis in whole else size for axis, size in enumerate(tiles))
    tiles = joined if math.prod(joined) <= 4 * _TILE_VALUES else tiles
    if chunks and math.prod(tiles) >= min(_TILE_VALUES // 16, math.prod(shape) / 1024):
        return tiles
    limit = _TILE_VALUES * dtype.itemsize
    return da.core.normalize_chunks("auto", shape, limit, dtype, previous_chunks=tiles)


def tiled(reader: StoredArray, features: Sequence[int] | None = None) -> da.Array:
    """A Dask array whose tasks each open the file."""
    whole = band_axes(reader.dims or ()) if features is None else features
    tiles = tiles_for(reader.shape, reader.dtype, reader.stored_chunks, whole)
    meta = np.empty((0,) * len(reader.shape), reader.dtype)
    return da.from_array(
        _Sliceable(reader), tiles, name=False, inline_array=True, fancy=False, meta=meta
    )


class _Sliceable:
    def __init__(self, reader: StoredArray) -> None:
        self.shape, self.dtype, self.ndim = reader.shape, reader.dtype, len(reader.shape)
        self._fetch = reader.fetch

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        return self._fetch(index)


def feature_axes(dims: Sequence[str], shape: Sequence[int], options: Options) -> tuple[int, ...]:
    """The axes that hold features: those asked for, else the band axis, else a table's columns."""

    def axes_of(asked: Sequence[str | int]) -> tuple[int, ...] | None:
        known = {
            name: axis for axis, dim in enumerate(dims) for name in (dim, axis, axis - len(dims))
        }
        axes = tuple(known.get(name, -1) for name in asked)
        return axes if -1 not in axes and len(set(axes)) == len(axes) < len(dims) else None

    listed = ", ".join(f"{dim} ({size})" for dim, size in zip(dims, shape, strict=True))
    if options.feature_dim is not None:
        if (axes := axes_of(options.feature_dim)) is None:
            raise ValueError(
                f"feature_dim={list(options.feature_dim)} must name some, not all, of the "
                f"dimensions: {listed}."
            )
        return axes
    hint = options.hints.get("feature_dim")
    if hint and (len(dims) > 2 or isinstance(hint[0], str)) and (axes := axes_of(hint)):
        return axes
    if bands := band_axes(dims):
        return bands
    if len(dims) > 2:
        raise ValueError(
            f"Which dimension holds the features? The array has shape {tuple(shape)}, with the "
            f"dimensions {listed}. Give feature_dim= a name or an axis."
        )
    return () if len(dims) < 2 or {dim.lower() for dim in dims} <= _SPATIAL_DIMS else (1,)


def band_axes(dims: Sequence[str]) -> tuple[int, ...]:
    return tuple(
        axis for axis, dim in enumerate(dims) if dim.lower() in BAND_DIMS and len(dims) > 1
    )


def as_rows(
    array: Any,
    dims: Sequence[str],
    features: Sequence[int],
    grid: Grid | None = None,
    absent_check: AbsentChunkCheck | None = None,
) -> Source:
    """Rows along the other axes. `grid` brings coordinates, and asks for results that have them."""
    others = [axis for axis in range(array.ndim) if axis not in features]
    row_dims = tuple(dims[axis] for axis in others)
    if grid is None and len(others) <= 1 and len(features) <= 1:
        array = array.T if list(features) == [0] else array
        if absent_check:
            array = absent_check.attach_to(array, row_dims)
        return DaskSource(array) if is_dask_array(array) else ArraySource(array)
    if any(map(math.isnan, array.shape)):
        raise ValueError("The Dask array's shape is unknown. Call its compute_chunk_sizes().")
    width = math.prod(array.shape[axis] for axis in features)
    array = array.transpose([*others, *features])
    source: Source
    if is_dask_array(array):
        tiles = _smaller_tiles(
            array.chunks[: len(others)], max(1, 4 * _TILE_VALUES // max(1, width))
        )
        array = array.rechunk((*tiles, *array.shape[len(others) :]))
        array = array.reshape(*array.shape[: len(others)], width)
        if absent_check:
            array = absent_check.attach_to(array, row_dims)
    else:
        tiles = tuple((size,) for size in array.shape[: len(others)])
    grid = replace(grid or Grid((), ()), tiles=tiles, dims=row_dims)
    if is_dask_array(array):
        source = DaskSource(grid.flatten(array))
    else:
        source = ArraySource(array.reshape(math.prod(grid.shape), width))
    source.grid = grid
    return source


def _smaller_tiles(tiles: tuple[tuple[int, ...], ...], most: int) -> tuple[tuple[int, ...], ...]:
    """Tiles of every band at once can be far larger than the chunks of one band."""
    parts = math.ceil(math.prod(map(max, tiles)) / most)
    if parts <= 1:
        return tiles
    step = math.ceil(max(tiles[0]) / parts)
    first = tuple(min(step, size - start) for size in tiles[0] for start in range(0, size, step))
    return (first, *tiles[1:])


def open_variables(
    arrays: Mapping[str, da.Array], where: object, absent_check: AbsentChunkCheck | None = None
) -> Source:
    """Bare arrays of one shape, each one feature."""
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The variables of {where} are not on one grid: {shapes}.")
    bands = da.stack(list(arrays.values()), axis=-1)
    dims = get_default_dims(bands.ndim)
    source = as_rows(bands, dims, [bands.ndim - 1], absent_check=absent_check)
    source.feature_names = tuple(arrays)
    return source


def only_file(files: Sequence[Any]) -> Any:
    if len(files) > 1:
        raise ValueError(
            f"{files[0]} and {files[1]} cannot be read as one. Join them into a Dask array or an "
            "xarray object, and pass that."
        )
    return files[0]
