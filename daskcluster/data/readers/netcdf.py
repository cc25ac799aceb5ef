"""Variables in NetCDF files."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..location import BadData, Location
from ..options import Options
from ..source import Source
from .arrays import StoredArray, band_axes, tiled
from .coordinates import attach_grid_mapping, create_data_array, list_bounds_variables
from .hdf5 import HDF5Source, check_storage
from .hdf5_links import open_hdf5
from .labelled import Layer, open_layers
from .variables import select_variables

#: Coordinates are decoded one by one, so that a calendar that xarray lacks refuses no file.
_UNDECODED: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "cache": False,
}


class _NetCDFFile(NamedTuple):
    location: Location
    is_classic: bool
    #: By path, which is "" for the root.
    groups: Mapping[str, xr.Dataset]

    def list_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            posixpath.join(path, str(name)): array.shape
            for path, group in self.groups.items()
            for name, array in group.data_vars.items()
            if array.ndim
        }

    def list_secondary(self) -> set[str]:
        """Return the cell bounds, and the variables in subgroups if the root has any others."""
        bounds = {
            posixpath.join(path, name)
            for path, group in self.groups.items()
            for name in list_bounds_variables(group.variables.values())
        }
        names = self.list_shapes().keys() - bounds
        nested = {name for name in names if "/" in name}
        return bounds if nested == names else bounds | nested


def open_files(files: Sequence[Location], options: Options) -> Source:
    """Several files must hold different variables on one grid."""
    shapes: dict[str, tuple[int, ...]] = {}
    files_by_name: dict[str, _NetCDFFile] = {}
    secondary: set[str] = set()
    for file in map(_open_file, files):
        file_shapes = file.list_shapes()
        secondary |= file.list_secondary()
        if repeated := sorted((file_shapes.keys() & shapes.keys()) - secondary):
            raise ValueError(
                f"{files_by_name[repeated[0]].location} and {file.location} hold the same "
                "variables, so they are not bands. Join them with xarray.open_mfdataset, and pass "
                "that."
            )
        shapes |= file_shapes
        files_by_name |= dict.fromkeys(file_shapes, file)
    if len(files) > 1 and not options.variable:
        options = options.updated(variable=[name for name in shapes if name not in secondary])
    nodata = options.or_hint("nodata")
    layers = []
    locations = []
    for name in select_variables(shapes, options, files[0], secondary):
        array, storage_files = _open_variable(files_by_name[name], name, nodata)
        layers.append(Layer.from_xarray(array, nodata))
        locations += storage_files
    source = open_layers(layers, options)
    source.indirect_locations = tuple(locations)
    return source


class _BackendSource(StoredArray):
    """A variable that xarray's backend reads."""

    def __init__(self, file: Location, variable: xr.Variable) -> None:
        self.shape = variable.shape
        self.dtype = variable.dtype
        self.stored_chunks = variable.encoding.get("chunksizes")
        self._file = file
        self._variable = variable

    def fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        with self._file.errors(self.reading(index)):
            return self._variable[index].values


def _open_file(file: Location) -> _NetCDFFile:
    with file.errors("read"):
        with file.open() as stream:
            signature = stream.read(4)
        if signature == b"CDF\x05":
            raise BadData(
                f"{file} is in the CDF-5 format. Convert it with nccopy -k nc4, or pass "
                'xarray.open_dataset(path, engine="netcdf4").'
            )
        target = file.local or file.open()
        if signature.startswith(b"CDF"):
            root = xr.open_dataset(target, engine="scipy", **_UNDECODED)
            return _NetCDFFile(file, True, {"": root})
        groups = xr.open_groups(target, engine="h5netcdf", phony_dims="access", **_UNDECODED)
    return _NetCDFFile(file, False, {path.strip("/"): group for path, group in groups.items()})


def _open_variable(
    file: _NetCDFFile, name: str, nodata: float | None
) -> tuple[xr.DataArray, list[Location]]:
    """Return an undecoded variable with its coordinates, and other files that hold its values."""
    # A group inherits the coordinates of the groups above it.
    paths = [str(path).strip("/") for path in reversed(PurePosixPath("/", name).parents)]
    groups = [file.groups[path] for path in paths]
    variables = {key: each for group in groups for key, each in group.variables.items()}
    variable = variables[posixpath.basename(name)]

    stored: StoredArray = _BackendSource(file.location, variable)
    storage_files = []
    if not file.is_classic and file.location.local:
        with open_hdf5(file.location) as root:
            dataset = root.get(name)
            if dataset and (dataset.shape, dataset.dtype) == (variable.shape, variable.dtype):
                stored = HDF5Source(file.location, dataset)
                storage_files = check_storage(dataset, file.location, nodata)
    values = tiled(stored, band_axes(tuple(map(str, variable.dims))))

    referenced = str(variable.encoding.get("coordinates", "")).split()
    keys = [
        *(key for group in groups for key in group.coords),
        *map(posixpath.basename, referenced),
    ]
    with file.location.errors("read"):
        coordinates = {
            key: _load_coordinate(file.location, variables[key])
            for key in keys
            if key in variables and set(variables[key].dims) <= set(variable.dims)
        }
        array = create_data_array(name, variable.copy(deep=False, data=values), coordinates)
    return attach_grid_mapping(array, variables), storage_files


def _load_coordinate(file: Location, coordinate: xr.Variable) -> xr.Variable:
    """Only a vector or a scalar is read now."""
    if coordinate.ndim > 1 and coordinate.dtype.kind in "iuf":
        return coordinate.copy(deep=False, data=tiled(_BackendSource(file, coordinate)))
    return coordinate.compute()
