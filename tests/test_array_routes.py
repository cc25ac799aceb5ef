"""Seeded rasters give the same features, valid rows and means by every route."""

import shutil
from dataclasses import dataclass

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr

import daskcluster as dc

from .raster_support import assert_reads_as, write_geotiff, write_vrt

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]
DIMS = ("band", "y", "x")


@dataclass
class Case:
    cells: np.ndarray
    fill: np.generic | None
    packing: dict
    valid_range: np.ndarray | None
    chunks: tuple

    @property
    def attrs(self):
        """All CF attributes but `_FillValue`, which each format stores in its own way."""
        return self.packing | (
            {} if self.valid_range is None else {"valid_range": self.valid_range}
        )


def create_case(seed):
    """Over 16 seeds each dtype occurs twice, and each combination of the three rules twice."""
    rng = np.random.default_rng(seed)
    dtype = np.dtype(DTYPES[seed % 8])
    has_fill, is_packed, has_range = np.unravel_index((3 * seed + 5 * (seed // 8)) % 8, (2, 2, 2))
    shape = (rng.integers(1, 6), rng.integers(9, 30), rng.integers(9, 30))
    cells = rng.uniform(1, 100, shape).astype(dtype)
    fill = None
    if has_fill:
        fills = {"u": [101, 255], "i": [-128, -1], "f": [-9999.9, -3.4e38, np.nan, 1e20]}
        fill = dtype.type(rng.choice(fills[dtype.kind]))
        cells[rng.random(shape) < 0.05] = fill
        cells[:, : shape[1] // 2, : shape[2] // 2] = fill
    float_type = np.dtype(rng.choice(["f4", "f8"])).type
    packing = {
        "scale_factor": float_type(rng.choice([0.01, -0.5, 2.75e-3])),
        "add_offset": float_type(rng.choice([0, -0.2, 273.15])),
    }
    valid_range = np.array([5, 95], dtype) if has_range else None
    chunks = tuple(int(rng.integers(size // 3 + 1, size // 2 + 2)) for size in shape)
    return Case(cells, fill, packing if is_packed else {}, valid_range, chunks)


def write_netcdf(path, case, file_format):
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        for dim, size in zip(DIMS, case.cells.shape, strict=True):
            file.createDimension(dim, size)
        storage = {"chunksizes": case.chunks, "zlib": True} if file_format == "NETCDF4" else {}
        variable = file.createVariable("v", case.cells.dtype, DIMS, fill_value=case.fill, **storage)
        variable.set_auto_maskandscale(False)
        variable.setncatts(case.attrs)
        variable[:] = case.cells
    return path


def create_netcdf_routes(directory, case):
    routes = {}
    for file_format in (
        ["NETCDF4"] if case.cells.dtype.kind == "u" else ["NETCDF4", "NETCDF3_CLASSIC"]
    ):
        path = write_netcdf(directory / f"{file_format}.nc", case, file_format)
        routes[file_format] = path
        routes[f"{file_format} Dataset"] = xr.load_dataset(path)
    routes["NetCDF as HDF5"] = shutil.copy(directory / "NETCDF4.nc", directory / "netcdf.h5")
    raw = xr.load_dataset(directory / "NETCDF4.nc", mask_and_scale=False)
    routes["undecoded, in chunks"] = raw.v.chunk(band=1, y=7)
    return routes


def create_hdf5_routes(directory, case):
    with h5py.File(directory / "s.h5", "w") as file:
        dataset = file.create_dataset("group/v", data=case.cells)
        dataset.attrs.update(case.attrs | ({} if case.fill is None else {"_FillValue": case.fill}))
    return {"HDF5": dc.read(directory / "s.h5", feature_dim=0)}


def create_zarr_routes(directory, case):
    routes = {}
    array = xr.DataArray(case.cells, dims=DIMS, attrs=case.attrs, name="v")
    encoding = {"v": {"chunks": case.chunks, "_FillValue": case.fill}}
    for zarr_format in (2, 3):
        path = directory / f"{zarr_format}.zarr"
        array.to_zarr(path, zarr_format=zarr_format, encoding=encoding)
        routes[f"Zarr {zarr_format} group"] = path
        routes[f"Zarr {zarr_format} array"] = zarr.open_array(path / "v", mode="r")
        routes[f"Zarr {zarr_format} DataArray"] = xr.open_zarr(path).v
    return routes


def create_gdal_routes(directory, case, is_invalid):
    """GDAL has no valid range, so a mask band takes its place."""
    band_count = len(case.cells)
    scale = float(case.packing.get("scale_factor", 1))
    offset = float(case.packing.get("add_offset", 0))
    properties = {"scales": [scale] * band_count, "offsets": [offset] * band_count}
    path = write_geotiff(
        directory / "s.tif", case.cells, properties, nodata=case.fill, photometric="minisblack"
    )
    routes = {"GeoTIFF": path}
    if case.valid_range is not None:
        with rasterio.open(path, "r+") as raster:
            raster.write_mask(~is_invalid)
    else:
        xml = f"<Scale>{scale}</Scale><Offset>{offset}</Offset>"
        if case.fill is not None:
            xml += f"<NoDataValue>{float(case.fill)}</NoDataValue>"
        bands = [(path, number, xml) for number in range(1, band_count + 1)]
        routes["VRT"] = write_vrt(directory / "s.vrt", bands)
        routes["rioxarray"] = rioxarray.open_rasterio(path)
    if case.fill is not None or case.valid_range is None:  # else NaN is not declared as no-data
        routes["rioxarray, decoded"] = rioxarray.open_rasterio(path, mask_and_scale=True)
    with rasterio.open(path) as raster:
        return routes, raster.read(masked=True).astype(float) * scale + offset


@pytest.mark.filterwarnings("ignore:overflow encountered:RuntimeWarning:netCDF4")
@pytest.mark.parametrize("seed", range(16))
def test_every_route_agrees_with_netcdf4_and_rasterio(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("daskcluster.data.readers.arrays._TILE_VALUES", 600)
    monkeypatch.setattr("daskcluster.data.readers.geotiff._TILE_VALUES", 600)
    case = create_case(seed)
    routes = create_netcdf_routes(tmp_path, case)
    with netCDF4.Dataset(routes["NETCDF4"]) as file:
        expected = file["v"][:]
    is_invalid = np.ma.getmaskarray(expected).any(axis=0)
    assert is_invalid.any() == (case.fill is not None or case.valid_range is not None)

    gdal_routes, gdal_values = create_gdal_routes(tmp_path, case, is_invalid)
    np.testing.assert_array_equal(np.ma.getmaskarray(gdal_values).any(axis=0), is_invalid)
    np.testing.assert_allclose(gdal_values[:, ~is_invalid], expected[:, ~is_invalid], 1e-6, 1e-6)

    routes |= create_hdf5_routes(tmp_path, case) | create_zarr_routes(tmp_path, case) | gdal_routes
    for name, source in routes.items():
        assert_reads_as(source, expected, f"{name}: {case.cells.dtype}, {case.fill}, {case.attrs}")
