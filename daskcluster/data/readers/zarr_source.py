"""Reading the values of one Zarr array."""

import base64
import os
import posixpath
import struct
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import zarr
from zarrs import ZarrsCodecPipeline

from ..location import Location
from .absent_chunks import ChunkProbe
from .arrays import StoredArray, get_default_dims
from .cf import CF_ATTRIBUTES, check_zarr2_fill
from .zarr_stores import location_of, store_at

#: The codecs that the tests show zarrs to decode as zarr-python does. It is twice as fast.
ZARRS_CODECS_V2 = {"blosc", "gzip", "zlib", "zstd"}
ZARRS_CODECS_V3 = {"blosc", "bytes", "crc32c", "gzip", "sharding_indexed", "transpose", "zstd"}
#: The threads of zarrs do not survive a fork, and a child process would wait for them forever.
_ZARRS_PROCESS_ID = os.getpid()


class ZarrSource(StoredArray):
    def __init__(self, array: zarr.Array, location: Location | None, nodata: float | None) -> None:
        """Workers open the array at `location`. Without one, only this process reads it."""
        self.shape = array.shape
        self.dtype = array.dtype
        self.stored_chunks = array.chunks
        self.dims = get_dims(array)
        self.cf_attrs = _get_cf_attrs(array, nodata)
        self.probe = create_probe(array, location)
        self.private = location is None
        self._location = location or location_of(array)
        self._array = None if location else array

    def fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        with self._location.errors(self.reading(index)) if self._location else nullcontext():
            array = self._open_array()
            self.check_unchanged(array, self._location or "X")
            return np.asarray(array[index])

    def _open_array(self) -> zarr.Array:
        """Open it on each read: to an array that is already open, a removed store is all fill."""
        if self._array is not None:
            return self._array
        assert self._location is not None
        array = zarr.open_array(**store_at(self._location), mode="r")
        if self._location.local and os.getpid() == _ZARRS_PROCESS_ID and _suits_zarrs(array):
            pipeline = ZarrsCodecPipeline.from_array_metadata_and_store(array.metadata, array.store)
            # Zarr's only switch is its configuration, which all threads of the host share.
            async_array = zarr.AsyncArray(array.metadata, array.store_path)
            object.__setattr__(async_array, "codec_pipeline", pipeline)
            return zarr.Array(async_array)
        return array


def get_dims(array: zarr.Array) -> tuple[str, ...] | None:
    dims: Any = getattr(array.metadata, "dimension_names", None)
    dims = dims or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(dims) if dims and None not in dims else None


def get_attrs(array: zarr.Array) -> dict[str, Any]:
    """Return the attributes as xarray reads them."""
    attrs: dict[str, Any] = dict(array.attrs)
    attrs.pop("_ARRAY_DIMENSIONS", None)
    fill = attrs.get("_FillValue")
    if isinstance(fill, str) and array.dtype.kind == "f":  # as xarray writes floats to Zarr 3
        attrs["_FillValue"] = _parse_float(fill)
    return attrs


def create_probe(array: zarr.Array, location: Location | None = None) -> ChunkProbe | None:
    """Return None for labels that `write_labels` stored, whose fill value -1 marks skipped rows."""
    location = location or location_of(array)
    name = array.basename or posixpath.basename(str(location))
    if name.startswith("label") and array.dtype == np.int32 and array.fill_value == -1:
        return None
    dims = get_dims(array) or get_default_dims(array.ndim)
    return ChunkProbe(array, dims, location)


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return struct.unpack("<d", base64.b64decode(text))[0]


def _get_cf_attrs(array: zarr.Array, nodata: float | None) -> dict[str, Any]:
    attrs = {name: value for name, value in get_attrs(array).items() if name in CF_ATTRIBUTES}
    # In Zarr 2, xarray stores `_FillValue` as the array's fill value.
    if array.metadata.zarr_format == 3 or not get_dims(array) or array.fill_value is None:
        return attrs
    if array.fill_value != 0:
        attrs["_FillValue"] = [array.fill_value, *np.ravel(attrs.get("_FillValue", []))]
    elif "_FillValue" not in attrs:
        check_zarr2_fill(location_of(array) or array.basename, nodata)
    return attrs


def _suits_zarrs(array: zarr.Array) -> bool:
    if not array.dtype.isnative or array.order != "C" or array.dtype.kind not in "biuf":
        return False
    metadata: Any = array.metadata.to_dict()
    if metadata["zarr_format"] == 3:
        return _are_zarrs_codecs(metadata["codecs"])
    compressor = metadata["compressor"]
    return not metadata["filters"] and (not compressor or compressor["id"] in ZARRS_CODECS_V2)


def _are_zarrs_codecs(codecs: Iterable[Any]) -> bool:
    for codec in codecs:
        configuration = codec.get("configuration", {})
        inner_codecs = [*configuration.get("codecs", ()), *configuration.get("index_codecs", ())]
        if codec["name"] not in ZARRS_CODECS_V3 or not _are_zarrs_codecs(inner_codecs):
            return False
    return True
