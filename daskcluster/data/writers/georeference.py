"""From the coordinates of a grid to the georeferencing of a GeoTIFF."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import rasterio
from rasterio import CRS, Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from ...extras import require
from ..grid import Grid
from ..readers.gdal import RasterReader, RasterWriter

_ZARR_REMEDY = "Write the labels to .zarr instead."
#: Attributes of a grid mapping that name a CRS in a form that GDAL reads.
_WKT_ATTRIBUTES = ("crs_wkt", "spatial_ref")
_FALLBACK_ATTRIBUTES = ("epsg_code", "proj4", "proj4_params", "proj4text")
_METERS_PER_UNIT = {
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("km", "kilometer", "kilometers", "kilometre", "kilometres"), 1000.0),
}


def get_georeference(grid: Grid, dims: tuple[str, ...]) -> dict[str, Any]:
    """Return rasterio's arguments for a raster with rows and columns along `dims`."""
    coords = grid.coords or {}
    mapping = coords[grid.attrs["grid_mapping"]].attrs if "grid_mapping" in grid.attrs else {}
    crs = _get_crs(mapping) or grid.attrs.get("crs") or None
    arguments: dict[str, Any] = {"crs": crs and CRS.from_user_input(crs)}
    if crs:
        _check_storable(arguments["crs"])
    if "rpcs" in mapping:
        arguments["rpcs"] = RPC(**json.loads(mapping["rpcs"]))
    if "gcps" in mapping:
        arguments["crs"] = arguments["crs"] or CRS()  # rasterio requires one with control points
        return arguments | {"gcps": _decode_control_points(mapping["gcps"])}
    transform = _get_transform([coords.get(dim) for dim in dims], mapping, arguments["crs"])
    return arguments | {"transform": None if transform == Affine.identity() else transform}


def _get_crs(mapping: Mapping[str, Any]) -> Any:
    wkt = next(filter(None, map(mapping.get, _WKT_ATTRIBUTES)), None)
    if wkt or "grid_mapping_name" not in mapping:
        return wkt or next(filter(None, map(mapping.get, _FALLBACK_ATTRIBUTES)), None)
    require("arrays", "pyproj")
    import pyproj

    try:
        return pyproj.CRS.from_cf(dict(mapping)).to_wkt()
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise ValueError(
            f"The grid mapping {mapping['grid_mapping_name']} is incomplete or unknown: {error}. "
            f"{_ZARR_REMEDY}"
        ) from error


def _check_storable(crs: CRS) -> None:
    """GDAL moves a CRS that GeoTIFF cannot express, such as a rotated pole, to a sidecar file."""
    profile = {"driver": "GTiff", "width": 1, "height": 1, "count": 1, "dtype": "uint8"}
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), rasterio.MemoryFile() as file:
        RasterWriter(file.name, "w", crs=crs, **profile).close()
        with RasterReader(file.name) as raster:
            if not raster.crs:
                raise ValueError(f"A GeoTIFF cannot store the CRS of the input. {_ZARR_REMEDY}")


def _decode_control_points(text: str) -> list[GroundControlPoint]:
    points = []
    for feature in json.loads(text)["features"]:
        position = dict(zip("xyz", feature["geometry"]["coordinates"], strict=False))
        points.append(GroundControlPoint(**position, **feature["properties"]))
    return points


def _get_transform(axes: list[Any], mapping: Mapping[str, Any], crs: CRS | None) -> Affine | None:
    """Derive it from the y and x coordinates where possible: a stored one is stale after a crop."""
    stored = None
    if "GeoTransform" in mapping:
        stored = Affine.from_gdal(*map(float, mapping["GeoTransform"].split()))
    if any(axis is None or axis.dtype.kind not in "iuf" for axis in axes):
        return stored
    y, x = (np.asarray(axis, float) * _get_unit_factor(axis, mapping, crs) for axis in axes)
    if stored is None and min(len(y), len(x)) < 2:
        return None
    y_step = _get_step(y, stored.e if stored else 0)
    x_step = _get_step(x, stored.a if stored else 0)
    derived = Affine(x_step, 0, x[0] - x_step / 2, 0, y_step, y[0] - y_step / 2)
    return stored if stored and stored.almost_equals(derived, abs(x_step) * 1e-6) else derived


def _get_step(centers: np.ndarray, default: float) -> float:
    if len(centers) < 2:
        return default
    step = (centers[-1] - centers[0]) / (len(centers) - 1)
    if not np.allclose(np.diff(centers), step, rtol=0.01, atol=0):
        raise ValueError(f"A GeoTIFF needs evenly spaced coordinates. {_ZARR_REMEDY}")
    return step


def _get_unit_factor(axis: Any, mapping: Mapping[str, Any], crs: CRS | None) -> float:
    """Return the factor from the `units` of a coordinate to those of a projected CRS."""
    if not (crs and crs.is_projected):
        return 1.0
    units = str(axis.attrs.get("units", "")).lower()
    meters = _METERS_PER_UNIT.get(units)
    if units.startswith("rad") and "perspective_point_height" in mapping:  # geostationary angles
        meters = float(mapping["perspective_point_height"])
    return meters / crs.linear_units_factor[1] if meters else 1.0
