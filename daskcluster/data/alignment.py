"""Matching the cells of a DataArray to those of a raster, by dimension name and coordinate."""

from typing import Any

import numpy as np

from .grid import Grid

_SYNONYMS = ({"y", "lat", "latitude"}, {"x", "lon", "longitude"})
#: In cells. Coordinates may have been rounded to float32 or recomputed from a transform.
_COORDINATE_TOLERANCE = 0.01


def align_to_grid(array: Any, grid: Grid, parameter_name: str) -> Any:
    """Return the values of the DataArray `array` in the shape and cell order of `grid`.

    Dimensions that `array` lacks are broadcast. If it has dimensions that `grid` lacks, its
    values are returned as they are, to be matched by position.
    """
    array = array.rename(_match_synonyms(array.dims, grid.dims))
    array = array.squeeze(
        [dim for dim in array.dims if dim not in grid.dims and array.sizes[dim] == 1]
    )
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    if not set(array.dims) <= set(sizes):
        return array.data
    coordinates = grid.coords or {}
    for dim in array.dims:
        if dim in coordinates and dim in array.indexes:
            indices = _find_indices(array.indexes[dim], coordinates[dim].to_index())
            if (indices < 0).any():
                first_absent = coordinates[dim].values[indices < 0][0]
                raise ValueError(
                    f"{parameter_name} has no value at {dim}={first_absent}. Reindex it to the "
                    "data's coordinates, or pass a plain array in the data's shape."
                )
            array = array.isel({dim: indices})
    if any(array.sizes[dim] != sizes[dim] for dim in array.dims):
        return array.data
    return array.variable.set_dims(sizes).transpose(*grid.dims).data


def _match_synonyms(dims: tuple[str, ...], grid_dims: tuple[str, ...]) -> dict[str, str]:
    return {
        dim: grid_dim
        for dim in set(dims) - set(grid_dims)
        for grid_dim in set(grid_dims) - set(dims)
        if any({str(dim).lower(), grid_dim.lower()} <= names for names in _SYNONYMS)
    }


def _find_indices(index: Any, targets: Any) -> np.ndarray:
    """Return the position in the pandas `index` of each of `targets`, or -1."""
    if index.equals(targets):
        return np.arange(len(index))
    if not index.is_unique:
        return np.full(len(targets), -1)
    if not (index.dtype.kind == targets.dtype.kind == "f" and len(index) > 1):
        return index.get_indexer(targets)
    ordered, order = index.astype(float).sort_values(return_indexer=True)
    tolerance = _COORDINATE_TOLERANCE * np.diff(ordered).min()
    positions = ordered.get_indexer(targets.astype(float), "nearest", tolerance=tolerance)
    return np.where(positions < 0, -1, order[positions])
