"""The coordinates and the CF grid mapping that belong to a variable."""

import os
import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ...extras import require
from ..location import Location

_CRS_ATTRIBUTES = ("crs_wkt", "spatial_ref", "grid_mapping_name")


def list_grid_mappings(metadata: Mapping[Any, Any], dims: Iterable[Hashable]) -> list[str]:
    """Return the variables that `grid_mapping` names, those that describe `dims` first."""
    text = str(metadata.get("grid_mapping") or "")
    # The extended form pairs each name with coordinates: "crs_a: x y crs_b: lat lon".
    pairs = re.findall(r"(\S+):((?:\s+[^\s:]+(?!\S))*)", text)
    pairs.sort(key=lambda pair: set(pair[1].split()).isdisjoint(dims))
    return [posixpath.basename(name) for name in [pair[0] for pair in pairs] or text.split()]


def find_grid_mapping(array: xr.DataArray) -> str | None:
    """Return the name of the coordinate that holds the CRS of `array`."""
    declared = list_grid_mappings(array.encoding | array.attrs, array.dims)
    candidates = [name for name in declared if name in array.coords]
    candidates += [
        str(name)
        for name, coordinate in array.coords.items()
        if any(attribute in coordinate.attrs for attribute in _CRS_ATTRIBUTES)
    ]
    return next(iter(candidates), None)


def attach_grid_mapping(array: xr.DataArray, variables: Mapping[Any, Any]) -> xr.DataArray:
    """Return `array` with its grid mapping as a scalar coordinate, if `variables` has it."""
    declared = list_grid_mappings(array.encoding | array.attrs, array.dims)
    names = [name for name in declared if name in variables]
    if not names and find_grid_mapping(array) is None:
        names = [name for name, variable in variables.items() if "crs_wkt" in variable.attrs]
    if not names or names[0] == array.name:
        return array
    existing = array.coords.get(names[0])
    if existing is not None and (existing.ndim or existing.dtype.kind in "iuf"):
        return array
    # Only the attributes matter. The variable itself may be text, or have a dimension.
    attrs = dict(variables[names[0]].attrs)
    attrs.pop("_FillValue", None)
    return array.assign_coords({names[0]: xr.Variable((), 0, attrs)})


def restore_grid_mapping(array: xr.DataArray) -> xr.DataArray:
    """Return `array` with its grid mapping, which by default xarray leaves in the Dataset."""
    path = array.encoding.get("source")
    is_lost = "grid_mapping" in array.attrs and find_grid_mapping(array) is None
    if not (is_lost and isinstance(path, str) and os.path.isfile(path)):
        return attach_grid_mapping(array, array.coords.variables)
    with Location.of(path).errors("read"), xr.open_dataset(path, decode_cf=False) as dataset:
        return attach_grid_mapping(array, dataset.variables)


def have_same_crs(first: xr.DataArray, second: xr.DataArray) -> bool:
    """Return False only if both arrays declare a CRS and the two differ."""
    mappings = []
    for array in (first, second):
        name = find_grid_mapping(array)
        attrs = array.coords[name].attrs if name else {}
        if not any(map(attrs.get, _CRS_ATTRIBUTES)):
            return True
        mappings.append({key: np.asarray(value).tolist() for key, value in attrs.items()})
    if mappings[0] == mappings[1]:
        return True
    require("arrays", "pyproj")
    from pyproj import CRS

    return CRS.from_cf(mappings[0]).equals(CRS.from_cf(mappings[1]), ignore_axis_order=True)


def list_bounds_variables(variables: Iterable[Any]) -> set[str]:
    """Return the names of the variables that hold the cell bounds of any of `variables`."""
    names = (each.attrs.get(key) for each in variables for key in ("bounds", "climatology"))
    return {name for name in names if isinstance(name, str)}


def create_data_array(
    name: str, variable: xr.Variable, coordinates: Mapping[Any, xr.Variable]
) -> xr.DataArray:
    """Return `variable` with those of the undecoded `coordinates` that fit its dimensions."""
    decoded = {
        key: _decode_coordinate(key, coordinate)
        for key, coordinate in coordinates.items()
        if coordinate.sizes.items() <= variable.sizes.items()
    }
    array = xr.DataArray(variable, decoded, name=name)
    array.encoding = variable.encoding
    return array


def _decode_coordinate(name: Hashable, coordinate: xr.Variable) -> xr.Variable:
    """Times stay numbers with their `units` if xarray cannot decode them, as for months."""
    dataset = xr.Dataset(coords={name: coordinate})
    try:
        return xr.decode_cf(dataset, decode_coords=False).variables[name]
    except (ValueError, OverflowError, ImportError):
        return xr.decode_cf(dataset, decode_times=False, decode_coords=False).variables[name]
