"""Zarr arrays that have dimension names, with the coordinates that their groups hold."""

import posixpath
from collections.abc import Sequence

import dask.array as da
import xarray as xr
import zarr

from ..options import Options
from ..source import Source
from .arrays import tiled
from .coordinates import attach_grid_mapping, create_data_array, list_grid_mappings
from .labelled import Layer, open_layers
from .zarr_hierarchy import Hierarchy
from .zarr_source import ZarrSource, get_attrs, get_dims


def open_zarr_variables(hierarchy: Hierarchy, paths: Sequence[str], options: Options) -> Source:
    nodata = options.or_hint("nodata")
    layers = []
    metadata_paths: set[str] = set()
    for path in paths:
        array = hierarchy.arrays[path]
        stored = ZarrSource(array, hierarchy.get_location(path), nodata)
        variable = xr.Variable(stored.dims, tiled(stored), get_attrs(array))
        coordinate_paths = _find_coordinates(hierarchy, path, variable)
        mapping_paths = _find_grid_mappings(hierarchy, path, variable)
        metadata_paths.update(coordinate_paths.values(), mapping_paths.values())
        with hierarchy.convert_errors():
            coordinates = {
                name: _load_coordinate(hierarchy.arrays[each])
                for name, each in coordinate_paths.items()
            }
        mappings = {name: hierarchy.arrays[each] for name, each in mapping_paths.items()}
        labeled = attach_grid_mapping(create_data_array(path, variable, coordinates), mappings)
        layers.append(Layer.from_stored(path, stored, nodata, labeled))
    source = open_layers(layers, options)
    source.indirect_locations = tuple(
        filter(None, map(hierarchy.get_location, sorted(metadata_paths)))
    )
    return source


def _find_coordinates(hierarchy: Hierarchy, path: str, variable: xr.Variable) -> dict[str, str]:
    """Return the path of each coordinate that has no other dimensions than `variable`."""
    names = sorted(map(posixpath.basename, hierarchy.list_coordinate_paths()))
    paths = hierarchy.resolve_names(path, [*map(str, variable.dims), *names])

    def fits_variable(coordinate: zarr.Array) -> bool:
        dims = get_dims(coordinate) or ()
        return len(dims) == coordinate.ndim and set(dims) <= set(variable.dims)

    return {name: each for name, each in paths.items() if fits_variable(hierarchy.arrays[each])}


def _find_grid_mappings(hierarchy: Hierarchy, path: str, variable: xr.Variable) -> dict[str, str]:
    declared = list_grid_mappings(variable.attrs, variable.dims)
    with_wkt = [each for each, array in hierarchy.arrays.items() if "crs_wkt" in array.attrs]
    return hierarchy.resolve_names(path, [*declared, *map(posixpath.basename, with_wkt)])


def _load_coordinate(array: zarr.Array) -> xr.Variable:
    """Only a vector or a scalar is read now."""
    values = da.from_zarr(array) if array.ndim > 1 else array[...]
    return xr.Variable(get_dims(array) or (), values, get_attrs(array))
