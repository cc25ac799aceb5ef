"""Zarr arrays and groups, version 2 or 3."""

import posixpath
from collections.abc import Sequence
from contextlib import nullcontext, suppress

import zarr
from zarr.storage import ZipStore

from ...extras import require
from ..location import Location, Unreadable
from ..options import ARRAY, Options
from ..source import Source
from .arrays import only_file, open_stored
from .siblings import resolve_sibling
from .variables import get_requested_variables, select_variables
from .zarr_hierarchy import Hierarchy
from .zarr_source import ZarrSource, get_dims
from .zarr_stores import get_local_directory, location_of, store_at


def open_files(files: Sequence[Location], options: Options) -> Source:
    location = only_file(files)
    if location.local and location.local.is_file():
        with location.errors("read"):
            node = zarr.open(ZipStore(location.local, mode="r"), mode="r")
        return _open_node(node, None, options)
    with location.errors("read"):
        node = zarr.open(**store_at(location), mode="r")
    return _open_node(node, location, options)


def open_node(node: zarr.Array | zarr.Group, options: Options) -> Source:
    source = _open_node(node, get_local_directory(node), options)
    if location := location_of(node):
        source.name = str(location)
        source.locations = (location,)
    return source


def _open_node(
    node: zarr.Array | zarr.Group, location: Location | None, options: Options
) -> Source:
    if isinstance(node, zarr.Group):
        return _open_group(Hierarchy(node, location), options)
    options.allow(ARRAY, "a single Zarr array")
    if parent := _find_parent_with_coordinates(node, location):
        hierarchy, name = parent
        return _open_with_coordinates(hierarchy, [name], options)
    stored = ZarrSource(node, location, options.or_hint("nodata"))
    return open_stored({"": stored}, options, location)


def _open_group(hierarchy: Hierarchy, options: Options) -> Source:
    requested = list(filter(hierarchy.has_array, get_requested_variables(options)))
    is_remote = hierarchy.location is not None and not hierarchy.location.local
    with suppress(Unreadable) if is_remote else nullcontext():
        hierarchy.discover_arrays(max_depth=None)
    if is_remote and not hierarchy.arrays:
        raise ValueError(
            f"No arrays were found in {hierarchy}. If the server lists no directories, name an "
            "array with variable=, or run zarr.consolidate_metadata on the store."
        )
    coordinates = hierarchy.list_coordinate_paths() - set(requested)
    shapes = {
        name: array.shape
        for name, array in hierarchy.arrays.items()
        if array.ndim and name not in coordinates
    }
    secondary: set[str] = set()
    if any(map(get_dims, hierarchy.arrays.values())):
        secondary = {name for name in shapes if "/" in name}
        secondary |= {str(array.attrs.get("bounds")) for array in hierarchy.arrays.values()}
    names = select_variables(shapes, options, hierarchy, secondary)
    if all(get_dims(hierarchy.arrays[name]) for name in names):
        return _open_with_coordinates(hierarchy, names, options)
    nodata = options.or_hint("nodata")
    arrays = {
        name: ZarrSource(hierarchy.arrays[name], hierarchy.get_location(name), nodata)
        for name in names
    }
    return open_stored(arrays, options, hierarchy)


def _find_parent_with_coordinates(
    array: zarr.Array, location: Location | None
) -> tuple[Hierarchy, str] | None:
    """Return the group that holds coordinates for `array`, and the name of `array` in it."""
    dims = get_dims(array)
    if not dims or not (location or array.path):
        return None
    # There may be no parent group, or no permission to read it.
    with suppress(OSError, ValueError):
        if location:
            name = posixpath.basename(location.url)
            parent_location = resolve_sibling(location, ".")
            with parent_location.errors("read"):
                group = zarr.open_group(**store_at(parent_location), mode="r")
            hierarchy = Hierarchy(group, parent_location)
        else:
            parent_path, name = posixpath.split(array.path)
            hierarchy = Hierarchy(zarr.open_group(array.store, path=parent_path, mode="r"), None)
        has_references = "coordinates" in array.attrs or "grid_mapping" in array.attrs
        if name not in dims and (has_references or any(map(hierarchy.has_array, dims))):
            hierarchy.arrays[name] = array
            with suppress(Unreadable):
                hierarchy.discover_arrays(max_depth=0)
            return hierarchy, name
    return None


def _open_with_coordinates(hierarchy: Hierarchy, paths: Sequence[str], options: Options) -> Source:
    require("arrays", "xarray")
    from .zarr_variables import open_zarr_variables

    return open_zarr_variables(hierarchy, paths, options)
