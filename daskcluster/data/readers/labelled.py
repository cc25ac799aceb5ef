"""xarray objects, which NetCDF files, Zarr groups and GeoTIFFs also become."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from ..deferred import da, is_dask_array
from ..grid import Grid
from ..location import BadData, Location, Unreadable
from ..options import ARRAY, Options
from ..source import Source
from .absent_chunks import ChunkProbe, create_absent_check
from .arrays import StoredArray, as_rows, band_axes, feature_axes, tiled
from .cf import ENCODING_ATTRIBUTES, Convention, Decoder, check_zarr2_fill, create_decoder
from .coordinates import (
    attach_grid_mapping,
    find_grid_mapping,
    have_same_crs,
    list_bounds_variables,
    restore_grid_mapping,
)
from .variables import select_variables

#: rioxarray's attributes for bands that differ, and the CF attribute of each.
_PER_BAND_ATTRIBUTES = {"scales": "scale_factor", "offsets": "add_offset"}


@dataclass(frozen=True)
class Layer:
    """One variable of a source."""

    #: Provides the name, dimensions and coordinates.
    array: xr.DataArray
    #: The decoded values. They are separate because xarray holds no masked arrays.
    values: Any
    declares_nodata: bool
    #: For a Zarr array: access to its chunks, and the decoder of its stored values.
    probe: ChunkProbe | None = None
    stored_decoder: Decoder | None = None

    @classmethod
    def from_stored(
        cls,
        name: str,
        stored: StoredArray,
        nodata: float | None,
        array: xr.DataArray | None = None,
    ) -> "Layer":
        """`array`, if given, holds the stored values with their coordinates."""
        if array is None:
            array = xr.DataArray(tiled(stored), dims=stored.dims, name=name)
        decoder = stored.create_decoder(nodata)
        values = decoder.decode(array.data)
        return cls(array, values, decoder.declares_nodata, stored.probe, decoder)

    @classmethod
    def from_xarray(cls, array: xr.DataArray, nodata: float | None) -> "Layer":
        convention = _infer_convention(array)
        metadata = array.encoding | array.attrs
        if convention == "gdal" and metadata.keys() & _PER_BAND_ATTRIBUTES.keys():
            return _decode_each_band(array, nodata)
        attrs = _remove_zarr2_fill(array, nodata)
        decoder = create_decoder(array.dtype, attrs, nodata, convention, array.encoding)
        is_as_stored = "dtype" in array.encoding or attrs.keys() & set(ENCODING_ATTRIBUTES)
        if decoder.has_valid_range and not is_as_stored:
            decoder = replace(decoder, range_error=_describe_range_error(array))
        layer = cls(array, decoder.decode(array.data), decoder.declares_nodata)
        if probe := _find_probe(array):
            stored_decoder = create_decoder(probe.array.dtype, array.encoding | attrs, nodata)
            return replace(layer, probe=probe, stored_decoder=stored_decoder)
        return layer


def open_labelled(data: xr.DataArray | xr.Dataset, options: Options) -> Source:
    """A DataArray, or variables of a Dataset."""
    if isinstance(data, xr.DataArray):
        options.allow(ARRAY, "a DataArray")
        arrays = [restore_grid_mapping(data)]
    else:
        keys = {str(key): key for key, array in data.data_vars.items() if array.ndim}
        shapes = {name: data[key].shape for name, key in keys.items()}
        bounds = list_bounds_variables(data.variables.values())
        names = select_variables(shapes, options, "X", secondary=bounds)
        arrays = [attach_grid_mapping(data[keys[name]], data.variables) for name in names]
    nodata = options.or_hint("nodata")
    source = open_layers([Layer.from_xarray(array, nodata) for array in arrays], options)
    source.indirect_locations = tuple(_list_files(data, arrays))
    return source


def open_layers(layers: Sequence[Layer], options: Options) -> Source:
    """One variable, or several on one grid whose features follow each other."""
    first = layers[0].array
    dims = tuple(map(str, first.dims))
    coords = {}
    for layer in reversed(layers):
        coords.update(layer.array.coords.variables)
    labels = {dim: coords[dim].values for dim in dims if dim in coords}
    if len(layers) == 1:
        values = layers[0].values
        features = feature_axes(dims, first.shape, options)
        feature_labels = [labels.get(dims[axis]) for axis in features]
    else:
        has_feature_dim = options.or_hint("feature_dim")
        axes = feature_axes(dims, first.shape, options) if has_feature_dim else band_axes(dims)
        names = [layer.array.name for layer in layers]
        feature_labels = [None if None in names else names]
        feature_labels += [labels.get(dims[axis]) for axis in axes]
        values = _stack_layers(layers)
        dims = ("variable", *dims)
        features = (0, *(axis + 1 for axis in axes))

    feature_dims = {dims[axis] for axis in features}
    coords = {name: each for name, each in coords.items() if feature_dims.isdisjoint(each.dims)}
    attrs = {name: first.attrs[name] for name in ("crs", "transform") if name in first.attrs}
    mappings = (find_grid_mapping(layer.array) for layer in layers)
    if mapping := next((name for name in mappings if name in coords), None):
        attrs["grid_mapping"] = mapping
    probes = [layer.probe for layer in layers]
    decoders = [layer.stored_decoder for layer in layers if layer.stored_decoder]
    absent_check = create_absent_check(probes, decoders, options.or_hint("nodata"))
    source = as_rows(values, dims, features, Grid((), (), coords, attrs), absent_check)
    source.feature_names = _get_feature_names(feature_labels)
    source.nan_is_nodata = any(layer.declares_nodata for layer in layers)
    source.takes_nodata = True
    return source


def _infer_convention(array: xr.DataArray) -> Convention:
    """Return the convention of the file that `array` was read from, by its backend's encoding."""
    if "rasterio_dtype" in array.encoding:
        return "gdal"
    is_zarr = "compressors" in array.encoding
    return "netcdf" if "dtype" in array.encoding and not is_zarr else "cf"


def _remove_zarr2_fill(array: xr.DataArray, nodata: float | None) -> dict[Any, Any]:
    """Return the attributes, less a `_FillValue` that may be only Zarr 2's default fill value."""
    attrs = dict(array.attrs)
    is_zarr2 = "compressors" in array.encoding and "serializer" not in array.encoding
    if is_zarr2 and (array.encoding | attrs).get("_FillValue") == 0 and nodata != 0:
        # Once xarray has masked the zeros, no option restores them.
        check_zarr2_fill(array.name, nodata if "_FillValue" in attrs else None)
        del attrs["_FillValue"]
    return attrs


def _describe_range_error(array: xr.DataArray) -> str:
    return (
        f"{array.name or 'X'} has values outside its valid_range, valid_min or valid_max, which "
        "xarray keeps through arithmetic and may no longer apply. Call .drop_attrs(deep=False) to "
        "keep these values, or mask them with .where() to skip them."
    )


def _decode_each_band(array: xr.DataArray, nodata: float | None) -> Layer:
    """Decode a rioxarray raster whose bands differ in scale or offset."""
    bands = array if "band" in array.dims else array.expand_dims("band")
    metadata = array.encoding | array.attrs
    band_count = max(len(metadata.get(name, ())) for name in _PER_BAND_ATTRIBUTES)
    numbers = bands["band"].values.tolist()
    if not set(numbers) <= set(range(1, band_count + 1)):
        if len(numbers) != band_count:
            raise ValueError(
                f"The scales and offsets of {band_count} bands cannot be matched to the bands "
                f"{numbers}. Open the raster with mask_and_scale=True, then call .drop_encoding()."
            )
        numbers = list(range(1, band_count + 1))
    axis = bands.get_axis_num("band")
    parts = []
    for index, number in enumerate(numbers):
        attrs = _select_band_attributes(array.attrs, number)
        encoding = _select_band_attributes(array.encoding, number)
        decoder = create_decoder(array.dtype, attrs, nodata, "gdal", encoding)
        parts.append(decoder.decode(bands.isel(band=[index]).data))
    values = np.concatenate(parts, axis).reshape(array.shape)
    return Layer(array, values, decoder.declares_nodata)


def _select_band_attributes(attrs: Mapping[Any, Any], number: int) -> dict[Any, Any]:
    per_band = {
        cf_name: attrs[name][number - 1]
        for name, cf_name in _PER_BAND_ATTRIBUTES.items()
        if name in attrs
    }
    return {**attrs, **per_band}


def _list_zarr_arrays(array: xr.DataArray) -> list[Any]:
    if "zarr" not in sys.modules or array.chunks is None:
        return []
    from .zarr_stores import list_backend_arrays

    return list_backend_arrays(array.data)


def _find_probe(array: xr.DataArray) -> ChunkProbe | None:
    """Return the probe of the Zarr array that `array` is, unless it is sliced or computed."""
    zarr_arrays = _list_zarr_arrays(array)
    if len(zarr_arrays) != 1 or "compressors" not in array.encoding:
        return None
    from .zarr_source import create_probe

    probe = create_probe(zarr_arrays[0])
    is_whole = probe and dict(zip(probe.dims, probe.array.shape, strict=True)) == dict(array.sizes)
    return probe if is_whole else None


def _list_files(data: xr.DataArray | xr.Dataset, arrays: Sequence[xr.DataArray]) -> list[Location]:
    """Return the files and stores behind an xarray object, as far as it records them."""
    parts = [data, *arrays, *(each for array in arrays for each in array.coords.values())]
    paths = {part.encoding.get("source") for part in parts}
    local_paths = sorted(path for path in paths if isinstance(path, str) and "://" not in path)
    files = [file for file in map(Location.of, local_paths) if file.exists()]
    if "rasterio_dtype" in arrays[0].encoding:
        from .gdal import list_raster_files

        with suppress(BadData, Unreadable):  # the values may have been loaded already
            files += [member for file in files for member in list_raster_files(file)]
    if zarr_arrays := [each for array in arrays for each in _list_zarr_arrays(array)]:
        from .zarr_stores import location_of

        files += filter(None, map(location_of, zarr_arrays))
    return files


def _stack_layers(layers: Sequence[Layer]) -> Any:
    first = layers[0].array
    for other in (layer.array for layer in layers[1:]):
        is_same_grid = (
            dict(first.sizes) == dict(other.sizes)
            and all(first[dim].variable.equals(other[dim].variable) for dim in first.dims)
            and have_same_crs(first, other)
        )
        if not is_same_grid:
            raise ValueError(
                f"{first.name} {dict(first.sizes)} and {other.name} {dict(other.sizes)} are not on "
                "one grid: their dimensions, coordinates or CRS differ. Resample one of them."
            )
    parts = [layer.values.transpose(layer.array.get_axis_num(first.dims)) for layer in layers]
    if any(map(is_dask_array, parts)):
        return da.stack(parts)
    return np.ma.stack(parts) if any(map(np.ma.isMaskedArray, parts)) else np.stack(parts)


def _get_feature_names(labels: Sequence[Any]) -> tuple[str, ...] | None:
    """Return a name for each combination of the labels along the feature dimensions."""
    if not labels or any(each is None for each in labels):
        return None
    names = tuple(" ".join(map(str, parts)) for parts in product(*labels))
    return names if len(set(names)) == len(names) else None
