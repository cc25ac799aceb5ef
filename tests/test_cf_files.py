"""No-data attributes, calendars, groups and links in NetCDF and HDF5 files."""

import fsspec
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.data.location import Location
from daskcluster.data.options import Options
from daskcluster.data.readers import hdf5, npy

from .raster_support import assert_reads_as, get_file_names
from .support import B


def write_netcdf(path, values, file_format="NETCDF4", **attrs):
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.createDimension("y", values.shape[0])
        file.createDimension("x", values.shape[1])
        fill = attrs.pop("_FillValue", None)
        variable = file.createVariable("t", values.dtype, ("y", "x"), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = values
    return path


def list_routes(path):
    return [
        path,
        xr.load_dataset(path),
        xr.open_dataset(path, chunks={"y": 1}).t,
        xr.load_dataset(path, mask_and_scale=False).t,
    ]


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("dtype", "last_value", "attrs"),
    [
        ("i2", -999, {"valid_range": np.int16([0, 100])}),
        ("i2", 0, {"valid_min": np.int16(1)}),
        ("f4", 3.0000002, {"valid_max": np.float32(3)}),
        ("i2", 4, {"valid_range": np.int16([1, 3]), "scale_factor": -0.1, "add_offset": 7.0}),
        ("f4", 3.25, {"valid_max": np.float32(3), "scale_factor": np.float32(0.1)}),
        ("i1", -2, {"valid_range": np.int8([1, -3]), "_Unsigned": "true"}),
        ("i1", -2, {"missing_value": np.int8(-2), "_Unsigned": "true"}),
        ("i2", 9, {"missing_value": np.int16([8, 9])}),
        ("f4", netCDF4.default_fillvals["f4"], {}),
        ("f8", netCDF4.default_fillvals["f8"], {"missing_value": -1.0}),
        ("i4", netCDF4.default_fillvals["i4"], {}),
        ("i2", netCDF4.default_fillvals["i2"], {"scale_factor": np.float32(0.01)}),
    ],
    ids=str,
)
def test_invalid_cells_are_those_that_netcdf4_masks(
    tmp_path, file_format, dtype, last_value, attrs
):
    values = np.array([[1, 2], [3, last_value]], dtype)
    path = write_netcdf(tmp_path / "t.nc", values, file_format, **attrs)
    with netCDF4.Dataset(path) as file:
        expected = file["t"][:][None]
    assert expected.count() == 3
    for source in list_routes(path):
        assert_reads_as(source, expected)


@pytest.mark.parametrize(
    ("dtype", "last_value", "attrs"),
    [
        ("u1", 255, {}),
        ("i2", -32767, {"_FillValue": -1}),
        ("i2", -5, {"valid_range": np.float32([0.5, 2.5])}),
        ("i2", 900, {"valid_range": np.float32([-100, 100]), "scale_factor": np.float32(0.01)}),
        ("i2", 4, {"valid_range": "1, 3"}),
    ],
    ids=["byte", "explicit fill", "fractional range", "range in unpacked units", "text"],
)
def test_rules_that_do_not_apply_skip_no_cell(tmp_path, dtype, last_value, attrs):
    values = np.array([[1, 2], [3, last_value]], dtype)
    for source in list_routes(write_netcdf(tmp_path / "t.nc", values, **attrs)):
        assert_reads_as(source, values[None] * attrs.get("scale_factor", 1))


def test_a_default_fill_value_changes_neither_the_dtype_nor_the_error_for_nan(tmp_path):
    path = write_netcdf(tmp_path / "t.nc", np.int16([[1, 2], [3, -32767]]))
    assert dc.read(path).source.dtype == np.int16
    with h5py.File(path) as file:
        model = dc.KMeans(1).fit(dc.read(file["t"], feature_dim=1))
    assert_array_equal(model.cluster_centers_, [[1, 2]])
    with pytest.raises(ValueError, match="has NaN"):
        dc.KMeans(1).fit(write_netcdf(tmp_path / "u.nc", np.float32([[1, 2], [3, np.nan]])))


def test_a_float64_fill_value_matches_float32_cells(tmp_path):
    values = np.float32([[1, 2], [3, -3.4e38]])
    attrs = {"_FillValue": np.float64(-3.4e38)}
    array = xr.DataArray(values, dims=("y", "x"), attrs=attrs, name="t")
    path = write_netcdf(tmp_path / "t.nc", values)
    with h5py.File(path, "r+") as file:
        file["t"].attrs.update(attrs)
    stored = zarr.create_array(
        tmp_path / "t.zarr", data=values, dimension_names=("y", "x"), attributes=attrs
    )
    for source in (array, xr.decode_cf(array.to_dataset()), stored, *list_routes(path)):
        assert_reads_as(source, np.ma.masked_less(values, 0)[None])


def test_nodata_refers_to_stored_floats_after_xarray_has_scaled_them(tmp_path):
    values = np.float32([[0.25, 0.5], [0, 2]])
    for source in list_routes(write_netcdf(tmp_path / "t.nc", values, scale_factor=0.1)):
        assert_reads_as(dc.read(source, nodata=0.25), 0.1 * np.ma.masked_equal(values, 0.25)[None])


def test_a_valid_range_that_arithmetic_may_have_outdated_is_refused(tmp_path):
    values = np.float32([[1, 2], [3, 6]])
    array = xr.load_dataarray(write_netcdf(tmp_path / "t.nc", values, valid_min=np.float32(0)))
    with xr.set_options(keep_attrs=True):
        anomaly = array - 3
        assert_reads_as(array + 1, values[None] + 1)
        with pytest.raises(ValueError, match=r"valid_min.*drop_attrs.*where"):
            dc.KMeans(1).fit(anomaly)
        assert_reads_as(anomaly.drop_attrs(deep=False), values[None] - 3)
        assert_reads_as(anomaly.where(anomaly >= 0), np.ma.masked_less(values[None] - 3, 0))


def test_a_valid_range_applies_to_an_hdf5_table(tmp_path):
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("b", data=B.astype("i2")).attrs["valid_min"] = 0
    assert_reads_as(tmp_path / "b.h5", np.ma.masked_less(B.T, 0))


@pytest.mark.parametrize("name", ["t.nc", "t.zarr"])
@pytest.mark.parametrize(
    "time_attrs",
    [
        {"units": "days since 2000-01-01", "calendar": "noleap"},
        {"units": "months since 2000-01-01"},
    ],
    ids=["noleap", "months"],
)
def test_any_calendar_is_read_and_written(tmp_path, name, time_attrs):
    values = np.arange(24.0).reshape(2, 3, 4)
    time = ("time", [0, 1], time_attrs | {"bounds": "time_bounds"})
    variables = {"t": (("time", "lat", "lon"), values), "time_bounds": (("time", "n"), np.eye(2))}
    dataset = xr.Dataset(variables, {"time": time})
    path = tmp_path / name
    dataset.to_netcdf(path) if name == "t.nc" else dataset.to_zarr(path, consolidated=False)
    assert_reads_as(dc.read(path, feature_dim="time"), values)
    source = dc.read(path, feature_dim=["lat", "lon"])
    dc.KMeans(1).fit(source).write_labels(source, tmp_path / "labels.zarr")
    times = xr.open_zarr(tmp_path / "labels.zarr", decode_times=False).time
    assert_array_equal(times, [0, 1])
    assert times.units.startswith(time_attrs["units"])
    assert times.attrs.get("calendar") == time_attrs.get("calendar")


@pytest.mark.parametrize("name", ["t.nc", "t.zarr"])
def test_variables_in_groups_inherit_coordinates(tmp_path, name):
    values = np.arange(12.0).reshape(3, 4)
    root = xr.Dataset(coords={"y": [5, 6, 7], "x": [1, 2, 3, 4]})
    root = root.assign_coords(lat=(("y", "x"), values / 2))
    root.lat.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    path = tmp_path / name

    def write_tree(groups):
        tree = xr.DataTree.from_dict({"/": root} | groups)
        if name == "t.nc":
            tree.to_netcdf(path, engine="h5netcdf")
        else:
            tree.to_zarr(path, mode="w", consolidated=False)

    groups = {"a/b": xr.Dataset({"t": (("y", "x"), values)})}
    write_tree(groups)
    labels = assert_reads_as(path, values[None]).labels_
    assert_array_equal(labels.y, [5, 6, 7])
    assert_array_equal(labels.lat, values / 2)
    path = tmp_path / f"two-{name}"
    write_tree(groups | {"c": xr.Dataset({"t": (("x", "y"), -values.T)})})
    with pytest.raises(ValueError, match=r"variable=.* a/b/t \(3, 4\), c/t \(4, 3\)"):
        dc.read(path)
    assert_reads_as(dc.read(path, variable=["/a/b/t", "c/t"]), np.array([values, -values]))


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_workers_mask_invalid_cells(tmp_path, client, file_format):
    values = np.int16([[1, 2], [3, -999]])
    path = write_netcdf(tmp_path / "t.nc", values, file_format, valid_min=np.int16(0))
    assert_reads_as(path, np.ma.masked_less(values, 0)[None])


def test_a_cdf5_file_is_refused_with_a_conversion(tmp_path):
    path = write_netcdf(tmp_path / "t.nc", np.eye(2), "NETCDF3_64BIT_DATA")
    with pytest.raises(ValueError, match=r"CDF-5.*nccopy"):
        dc.read(path)


def test_the_file_behind_an_xarray_object_is_an_input(tmp_path):
    with xr.open_dataset(write_netcdf(tmp_path / "t.nc", np.eye(2))) as dataset:
        for source in (dataset, dataset.t):
            assert get_file_names(dc.read(source).source) == {"t.nc"}


@pytest.fixture
def linked_file(tmp_path):
    with h5py.File(tmp_path / "values.h5", "w") as file:
        file["unrelated"] = -B
        file["group/b"] = B
    with h5py.File(tmp_path / "middle.h5", "w") as file:
        file["group"] = h5py.ExternalLink("values.h5", "/group")
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["external"] = h5py.ExternalLink("middle.h5", "/group/b")
        file["alias"] = h5py.SoftLink("/external")
        file["root"] = h5py.SoftLink("/")
        file["cycle"] = h5py.SoftLink("/cycle")
        file["broken"] = h5py.ExternalLink("absent.h5", "/b")
    return tmp_path / "links.h5"


@pytest.mark.parametrize("variable", [None, "external", "alias", "root/root/alias"])
def test_hdf5_links_are_followed(linked_file, variable):
    assert_reads_as(dc.read(linked_file, variable=variable), B.T)
    source = hdf5.open_files([Location.of(linked_file)], Options().updated(variable=variable))
    assert get_file_names(source) == {"middle.h5", "values.h5"}


def test_hdf5_links_are_followed_between_remote_files(linked_file):
    url = f"memory://{linked_file.parent.name}"
    fsspec.filesystem("memory").put(str(linked_file.parent), url, recursive=True)
    assert_reads_as(f"{url}/links.h5", B.T)


def test_a_requested_broken_link_is_named(linked_file):
    with pytest.raises(ValueError, match=r"absent\.h5, which does not exist"):
        dc.read(linked_file, variable="broken")
    with pytest.raises(ValueError, match=r"cycle .* leads to no object"):
        dc.read(linked_file, variable="cycle")


def test_the_storage_of_a_virtual_dataset_is_input_and_must_exist(tmp_path):
    with h5py.File(tmp_path / "first.h5", "w") as file:
        file.create_dataset("b", data=B[:100], external=[(tmp_path / "raw.bin", 0, B.nbytes)])
    with h5py.File(tmp_path / "second.h5", "w") as file:
        file["b"] = B[100:]
    layout = h5py.VirtualLayout(B.shape, B.dtype)
    layout[:100] = h5py.VirtualSource("first.h5", "b", (100, 2))
    layout[100:] = h5py.VirtualSource("second.h5", "b", (200, 2))
    path = tmp_path / "virtual.h5"
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("b", layout, fillvalue=-7)
    assert_reads_as(path, B.T)
    source = hdf5.open_files([Location.of(path)], Options())
    assert get_file_names(source) == {"first.h5", "second.h5", "raw.bin"}
    (tmp_path / "second.h5").unlink()
    with pytest.raises(ValueError, match=r"second\.h5.*nodata=-7.*nodata=nan"):
        dc.read(path)
    assert dc.KMeans(1).fit(dc.read(path, nodata=-7)).n_skipped_ == 200


@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_the_parts_of_a_sparse_matrix_are_never_read_or_offered(tmp_path, name):
    matrix = scipy.sparse.csr_array(B)
    arrays = {f"X/{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}
    arrays["obsm/X_pca"] = B
    if name == "cells.zarr":
        for key, values in arrays.items():
            zarr.open_group(tmp_path / name).create_array(key, data=values)
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.update(arrays)
    for variable in (None, "X", "X/data", "X/indptr"):
        with pytest.raises(ValueError, match=r"sparse matrix in X.*: obsm/X_pca \(300, 2\)\.$"):
            dc.read(tmp_path / name, variable=variable)
    assert_reads_as(dc.read(tmp_path / name, variable="obsm/X_pca"), B.T)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_npy_and_npz_are_told_apart_by_content(tmp_path, save):
    with open(tmp_path / "rows", "wb") as file:
        save(file, B)
    source = npy.open_files([Location.of(tmp_path / "rows")], Options())
    assert_array_equal(source.read_all(), B)
