"""Packing and no-data attributes of the CF conventions, applied as xarray and netCDF4 do."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..deferred import is_dask_array
from ..location import BadData
from ..nodata import Interval, get_nodata_interval

FILL_ATTRIBUTES = ("_FillValue", "missing_value")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset")
#: xarray applies these, and then moves them from a variable's `attrs` to its `encoding`.
ENCODING_ATTRIBUTES = (*FILL_ATTRIBUTES, *PACKING_ATTRIBUTES, "_Unsigned")
CF_ATTRIBUTES = (*ENCODING_ATTRIBUTES, "valid_range", "valid_min", "valid_max")

#: NetCDF adds default fill values. GDAL compares floats with a tolerance and has no valid range.
Convention = Literal["cf", "netcdf", "gdal"]

#: The contents of cells that were never written. NetCDF treats none as no-data in bytes.
_NETCDF_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Decoder:
    """Converts an array's values to features. No-data becomes NaN, or else is masked."""

    dtype: np.dtype
    #: The integer type that `_Unsigned` reinterprets the input as.
    view_dtype: np.dtype | None = None
    scale: Any = None
    offset: Any = None
    nodata_intervals: tuple[Interval, ...] = ()
    valid_min: Any = None
    valid_max: Any = None
    #: Whether NaN counts as no-data too. NetCDF's default fill value does not make it so.
    declares_nodata: bool = False
    #: If set, a value outside the valid range raises an error with this message.
    range_error: str = ""

    @property
    def has_valid_range(self) -> bool:
        return self.valid_min is not None or self.valid_max is not None

    def decode(self, array: Any) -> Any:
        """Return the decoded NumPy or Dask array. The input is never modified."""
        converts = self.view_dtype is not None or self._is_packed or self.dtype != array.dtype
        if not (converts or self.nodata_intervals or self.has_valid_range):
            return array
        if is_dask_array(array):
            meta = np.empty((0,) * array.ndim, self.dtype)
            return array.map_blocks(self._decode_block, meta=meta)
        return self._decode_block(array)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        """Return `stored` with scale and offset applied, by the same operations as in xarray."""
        values = stored.astype(self.dtype, copy=self._is_packed)
        with np.errstate(over="ignore"):  # fill values near the limit of the type overflow
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return values

    @property
    def _is_packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    def _decode_block(self, stored: np.ndarray) -> np.ndarray:
        if self.view_dtype is not None:
            stored = stored.astype(self.view_dtype)
        invalid = self._find_invalid(stored)
        values = self.unpack(stored)
        if invalid is None:
            return values
        if not (self.declares_nodata and self.dtype.kind == "f"):
            return np.ma.masked_array(values, invalid)
        if values is stored:
            values = values.copy(order="K")
        np.copyto(values, np.nan, where=invalid)
        return values

    def _find_invalid(self, stored: np.ndarray) -> np.ndarray | None:
        masks = []
        if self.valid_min is not None:
            masks.append(stored < self.valid_min)
        if self.valid_max is not None:
            masks.append(stored > self.valid_max)
        if self.range_error and any(mask.any() for mask in masks):
            raise BadData(self.range_error)
        masks += [each.match(stored) for each in self.nodata_intervals if each.may_match(stored)]
        invalid = None
        for mask in masks:
            if mask.any():
                invalid = mask if invalid is None else invalid | mask
        return invalid


def create_decoder(
    dtype: np.dtype,
    attrs: Mapping[Any, Any],
    nodata: float | None,
    convention: Convention = "cf",
    encoding: Mapping[Any, Any] | None = None,
) -> Decoder:
    """Return the decoder for an array of `dtype` with the attributes `attrs`.

    `encoding` holds what xarray has already applied. No-data rules always refer to stored values.
    """
    if dtype.kind not in "biuf":
        return Decoder(dtype)
    encoding = encoding or {}
    applied = {name: encoding[name] for name in ENCODING_ATTRIBUTES if name in encoding}
    applied = {name: value for name, value in applied.items() if name not in attrs}
    declared = applied | dict(attrs)
    file_dtype = np.dtype(encoding.get("dtype", dtype)) if applied else dtype
    stored_dtype = _get_view_dtype(file_dtype, declared) or file_dtype
    is_tolerant = convention == "gdal"

    def get_interval(fill: float) -> Interval:
        return get_nodata_interval(
            _reinterpret(fill, file_dtype, stored_dtype), stored_dtype, is_tolerant
        )

    pending_fills = _get_numbers(attrs, *FILL_ATTRIBUTES)
    if nodata is not None:
        pending_fills.append(nodata)
    applied_fills = _get_numbers(applied, *FILL_ATTRIBUTES)
    intervals = [get_interval(fill) for fill in pending_fills if not math.isnan(fill)]
    promotes = bool(intervals)
    if not is_tolerant:  # rioxarray applies GDAL's own mask
        # xarray masks exact matches only, so it misses a float64 fill value in float32 cells.
        missed = [fill for fill in applied_fills if not _is_exactly(get_interval(fill), fill)]
        intervals += [get_interval(fill) for fill in missed if not math.isnan(fill)]
    default_fill = _NETCDF_DEFAULT_FILLS.get(file_dtype.str[1:])
    if convention == "netcdf" and default_fill and declared.get("_FillValue") is None:
        intervals.append(get_interval(default_fill))
    valid_min, valid_max = (
        (None, None) if is_tolerant else _get_valid_range(declared, file_dtype, stored_dtype)
    )

    decoder = _create_unpacker(dtype, attrs)
    if promotes and decoder.dtype.kind != "f":
        decoder = replace(decoder, dtype=np.promote_types(decoder.dtype, np.float32))
    decoder = replace(
        decoder, nodata_intervals=tuple(intervals), valid_min=valid_min, valid_max=valid_max
    )
    declares_nodata = bool(pending_fills or applied_fills) or decoder.has_valid_range
    decoder = replace(decoder, declares_nodata=declares_nodata)
    if _get_numbers(applied, *PACKING_ATTRIBUTES):
        return _unpack_rules(decoder, _create_unpacker(stored_dtype, applied), stored_dtype)
    return decoder


def check_zarr2_fill(name: object, nodata: float | None) -> None:
    """Raise unless `nodata` tells what a fill value of 0 means, which is Zarr 2's default."""
    if nodata is None:
        raise ValueError(
            f"{name} has the fill value 0, which in Zarr 2 may or may not mean no-data. "
            "Give nodata=0 if it does. If 0 is data, give the store's path and nodata=nan."
        )


def _get_numbers(attrs: Mapping[Any, Any], *names: str) -> list[Any]:
    """Return the values of some attributes as Python numbers. Text is ignored, as in netCDF4."""
    arrays = [np.ravel(attrs[name]) for name in names if name in attrs]
    return [value for array in arrays if array.dtype.kind in "biuf" for value in array.tolist()]


def _is_exactly(interval: Interval, value: float) -> bool:
    return all(np.asarray(bound).item() == value for bound in interval)


def _get_view_dtype(dtype: np.dtype, attrs: Mapping[Any, Any]) -> np.dtype | None:
    flag = np.ravel(attrs.get("_Unsigned", "")).astype(str)[0].lower()
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((dtype.kind, flag))
    return np.dtype(f"{kind}{dtype.itemsize}") if kind else None


def _is_representable(value: float, dtype: np.dtype) -> bool:
    if dtype.kind not in "iu":
        return dtype.kind == "f"
    limits = np.iinfo(dtype)
    return limits.min <= value <= limits.max and value == int(value)


def _reinterpret(value: float, file_dtype: np.dtype, stored_dtype: np.dtype) -> float:
    """Return an attribute's value as `_Unsigned` reads it: an int8 -1 is 255."""
    if file_dtype == stored_dtype or not _is_representable(value, file_dtype):
        return value
    return np.array(value, file_dtype).astype(stored_dtype).item()


def _create_unpacker(dtype: np.dtype, attrs: Mapping[Any, Any]) -> Decoder:
    """Return a decoder that applies `_Unsigned`, `scale_factor` and `add_offset`."""
    view_dtype = _get_view_dtype(dtype, attrs)
    dtype = view_dtype or dtype
    packing = {
        name: np.ravel(attrs[name])[0] for name in PACKING_ATTRIBUTES if _get_numbers(attrs, name)
    }
    if not packing:
        return Decoder(dtype, view_dtype)
    for name in packing:
        if np.size(attrs[name]) > 1:
            raise ValueError(f"The attribute {name} must be one number, not {attrs[name]}.")
    import xarray as xr

    empty = xr.Dataset({"values": ("row", np.empty(0, dtype), packing)})
    unpacked_dtype = xr.decode_cf(empty)["values"].dtype
    if unpacked_dtype.kind != "f":  # an integer scale_factor, with which xarray can overflow
        unpacked_dtype = np.dtype(np.float64)
    return Decoder(
        unpacked_dtype, view_dtype, packing.get("scale_factor"), packing.get("add_offset")
    )


def _get_valid_range(
    attrs: Mapping[Any, Any], file_dtype: np.dtype, stored_dtype: np.dtype
) -> tuple[Any, Any]:
    """Return the least and the greatest valid stored value, each None if it is not declared."""

    def get_bounds(name: str) -> list[Any]:
        if _is_in_unpacked_units(attrs, name, stored_dtype):
            return []
        bounds = [_reinterpret(v, file_dtype, stored_dtype) for v in _get_numbers(attrs, name)]
        if not all(_is_representable(bound, stored_dtype) for bound in bounds):
            return []
        with np.errstate(over="ignore"):
            return [stored_dtype.type(bound) for bound in bounds]

    bounds = get_bounds("valid_range")
    if len(bounds) != 2:
        bounds = [next(iter(get_bounds(name)), None) for name in ("valid_min", "valid_max")]
    low, high = bounds
    is_empty = low is not None and high is not None and low > high
    return (None, None) if is_empty else (low, high)


def _is_in_unpacked_units(attrs: Mapping[Any, Any], name: str, stored_dtype: np.dtype) -> bool:
    """Return whether packed integers have a float bound in physical units, contrary to CF."""
    if stored_dtype.kind not in "iu" or np.asarray(attrs.get(name)).dtype.kind != "f":
        return False
    if not _get_numbers(attrs, *PACKING_ATTRIBUTES):
        return False
    limits = np.iinfo(stored_dtype)
    extremes = np.array([limits.min, limits.max], stored_dtype)
    low, high = sorted(_create_unpacker(stored_dtype, attrs).unpack(extremes))
    return all(low <= bound <= high for bound in _get_numbers(attrs, name))


def _unpack_rules(decoder: Decoder, unpacker: Decoder, stored_dtype: np.dtype) -> Decoder:
    """Return `decoder` with its no-data rules converted from stored to unpacked values."""
    # Half a step between integers absorbs the rounding errors of whoever unpacked them.
    margin = 0 if stored_dtype.kind == "f" else 0.5
    if margin:
        unpacker = replace(unpacker, dtype=np.dtype(np.float64))
    is_reversed = unpacker.scale is not None and unpacker.scale < 0

    def unpack_bounds(low: Any, high: Any) -> tuple[Any, Any]:
        bounds = [
            None if bound is None else unpacker.unpack(np.array([bound + shift]))[0]
            for bound, shift in ((low, -margin), (high, margin))
        ]
        return (bounds[1], bounds[0]) if is_reversed else (bounds[0], bounds[1])

    intervals = tuple(Interval(*unpack_bounds(*each)) for each in decoder.nodata_intervals)
    valid_min, valid_max = unpack_bounds(decoder.valid_min, decoder.valid_max)
    return replace(decoder, nodata_intervals=intervals, valid_min=valid_min, valid_max=valid_max)
