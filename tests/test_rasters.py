import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import daskcluster as dc

from .support import B, assert_b_labels, assert_b_result, column

HALVES = np.broadcast_to((np.arange(60) >= 30).astype(np.int32), (40, 60))
CELLS = np.where(HALVES, 200, 10).astype("u2") + np.array([0, 5, 9], "u2")[:, None, None]
COORDS = {
    "band": ["red", "green", "nir"],
    "y": 995.0 - 10 * np.arange(40),
    "x": 5.0 + 10 * np.arange(60),
}
SCENE = xr.DataArray(CELLS, COORDS, ("band", "y", "x"), name="scene")
START = np.array([[10, 15, 19], [200, 205, 209]])
PLACE = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(10, 0, 0, 0, -10, 1000)}


def fitted(X, init=START, **parameters):
    return dc.KMeans(2, init=init, **parameters).fit(X)


def holed(cells, mark):
    cells = cells.copy()
    cells[1, 3:20, 7] = mark
    return cells


WITH_HOLES = np.where(holed(CELLS, 0)[1] == 0, -1, HALVES)


def write_tiff(path, cells, scales=None, mask=None, **options):
    shape = dict(zip(("count", "height", "width"), cells.shape, strict=True))
    with rasterio.open(path, "w", "GTiff", dtype=cells.dtype, **shape, **PLACE | options) as file:
        file.write(cells)
        if scales:
            file.scales, file.offsets = scales, [1] * len(cells)
        if mask is not None:
            file.write_mask(mask)
    return path


@pytest.mark.parametrize("dims", [("band", "y", "x"), ("y", "x", "band")])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
def test_c03_labels_have_the_inputs_shape(small_blocks, dims, lazy, kind):
    scene = SCENE.transpose(*dims)
    model = kind(2, random_state=0).fit(scene.chunk(band=1, y=16, x=25) if lazy else scene)
    labels = model.labels_
    assert (labels.dims, labels.chunks is not None) == (("y", "x"), lazy)
    assert labels.coords.equals(SCENE.isel(band=0, drop=True).coords)
    assert_array_equal(labels, HALVES ^ int(labels[0, 0]))
    assert list(model.feature_names_in_) == COORDS["band"]


def test_transform_weights_and_row_numbers_follow_the_tiles():
    cells = CELLS + np.random.default_rng(0).normal(size=CELLS.shape)
    scene, rows = SCENE.copy(data=cells).chunk(y=16, x=25), cells.reshape(3, -1).T
    weights = np.random.default_rng(1).uniform(size=(40, 60))
    model = dc.KMeans(2, init=START).fit(scene, sample_weight=weights)
    expected = dc.KMeans(2, init=START).fit(rows, sample_weight=weights.ravel())
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    assert_allclose(model.transform(scene).values.reshape(-1, 2), expected.transform(rows))
    centres, numbers = dc.kmeans_plusplus(scene, 9, random_state=0)
    assert_array_equal(centres, rows[numbers])
    scene[2, 33, 41] = np.nan
    with pytest.raises(ValueError, match="y=33, x=41, column 'nir'"):
        fitted(scene)


def test_which_dimension_holds_features(tmp_path):
    np.save(tmp_path / "c.npy", CELLS)
    zarr.create_array(tmp_path / "c.zarr", data=CELLS, chunks=(1, 16, 25))
    for source in (CELLS, da.from_array(CELLS, 16), tmp_path / "c.npy", tmp_path / "c.zarr"):
        with pytest.raises(ValueError, match=r"dim_0 \(3\), dim_1 \(40\), dim_2 \(60\)"):
            fitted(source)
        model = fitted(dc.read(source, feature_dim=0))
        assert_array_equal(model.labels_, HALVES)
        assert_array_equal(model.predict(CELLS), HALVES)
    assert_b_result(dc.KMeans(3, random_state=0).fit(dc.read(B.T, feature_dim=0)))
    assert_array_equal(fitted(SCENE.isel(band=0), column(10, 200)).labels_, HALVES)


def test_time_and_band_together():
    series = xr.concat([SCENE, SCENE + 1], pd.Index(["may", "june"], name="time")).chunk(
        time=1, y=16
    )
    model = fitted(dc.read(series, feature_dim=["time", "band"]), np.c_[START, START + 1])
    assert (model.feature_names_in_[4], model.inertia_) == ("june green", 0)
    assert fitted(series).labels_.dims == ("time", "y", "x")


@pytest.mark.parametrize("form", ["dataset", "nc", "classic.nc", "zarr", "files"])
def test_a_list_of_variables(tmp_path, form):
    source = dataset = SCENE.astype("i2").to_dataset("band")
    if form == "files":
        source = [tmp_path / f"{name}.nc" for name in dataset]
        for name, path in zip(dataset, source, strict=True):
            dataset[[name]].to_netcdf(path, engine="h5netcdf")
    elif form != "dataset":
        source = tmp_path / f"s.{form}"
        engine = "h5netcdf" if form == "nc" else "scipy"
        dataset.to_zarr(source, consolidated=False) if form == "zarr" else dataset.to_netcdf(
            source, engine=engine
        )
    if form != "files":
        with pytest.raises(ValueError, match=r"variable=.*nir \(40, 60\)"):
            fitted(source)
    model = fitted(dc.read(source, variable=COORDS["band"]))
    assert model.inertia_ == 0
    assert_array_equal(model.predict(source), HALVES)
    assert_array_equal(model.labels_.x, COORDS["x"])


def test_c38_the_model_remembers_bands_and_no_data(tmp_path):
    scene = SCENE.copy(data=holed(CELLS, 0))
    fitted(dc.read(scene, nodata=0)).save(tmp_path / "m.npz")
    labels = dc.load(tmp_path / "m.npz").predict(scene.isel(band=slice(None, None, -1)))
    assert_array_equal(labels, WITH_HOLES)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_c39_a_storage_fill_value_is_data(tmp_path, zarr_format):
    zarr.create_array(tmp_path / "z.zarr", data=column(0, 1, 2, 10, 11), zarr_format=zarr_format)
    assert fitted(tmp_path / "z.zarr", column(0, 11)).cluster_sizes_.tolist() == [3, 2]


def test_a_fill_value_that_may_be_either(tmp_path):
    array = zarr.open_group(tmp_path / "g.zarr", zarr_format=2).create_array(
        "v", data=holed(CELLS, 0)
    )
    array.attrs["_ARRAY_DIMENSIONS"] = ["band", "y", "x"]
    for source in (tmp_path / "g.zarr", xr.open_zarr(tmp_path / "g.zarr", consolidated=False)):
        with pytest.raises(ValueError, match="nodata=0"):
            fitted(source)
        assert_array_equal(fitted(dc.read(source, nodata=0)).labels_, WITH_HOLES)
    assert fitted(dc.read(tmp_path / "g.zarr", nodata=np.nan)).n_skipped_ == 0


def test_c39_scale_offset_and_fill_apply_on_every_route(tmp_path):
    coding = {"scale_factor": 0.5, "add_offset": 1.0, "_FillValue": 999}
    values = SCENE.copy(data=holed(CELLS * 0.5 + 1, np.nan))
    encoding = {"scene": coding | {"dtype": "u2"}}
    values.to_dataset().to_zarr(tmp_path / "s.zarr", encoding=encoding, consolidated=False)
    values.to_dataset().to_netcdf(tmp_path / "s.nc", encoding=encoding, engine="h5netcdf")
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("group/scene", data=holed(CELLS, 999)).attrs.update(coding)
    routes = [
        tmp_path / "s.zarr",
        tmp_path / "s.zarr/scene",
        xr.open_zarr(tmp_path / "s.zarr", consolidated=False).scene,
        xr.open_zarr(tmp_path / "s.zarr", consolidated=False, mask_and_scale=False),
        tmp_path / "s.nc",
        dc.read(tmp_path / "s.h5", feature_dim=0),
        write_tiff(tmp_path / "s.tif", holed(CELLS, 999), scales=[0.5] * 3, nodata=999),
    ]
    for source in routes:
        model = fitted(source, START * 0.5)
        assert_array_equal(model.cluster_centers_, START * 0.5 + 1)
        assert_array_equal(model.labels_, WITH_HOLES)
        stored_value = dc.KMeans(1).fit(dc.read(source, nodata=200))
        assert stored_value.cluster_sizes_ == 1200 - 17


def test_c33_hdf5_by_relative_path_on_workers(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    with h5py.File("b.h5", "w") as file:
        file.create_dataset("b", data=B, chunks=(64, 1))
    assert_b_result(dc.KMeans(3, random_state=0).fit("b.h5"))
    with h5py.File("b.h5") as file:
        assert_b_labels(dc.KMeans(3, random_state=0).fit(file["b"]).labels_)
    data = dc.read("b.h5")
    (tmp_path / "b.h5").unlink()
    with pytest.raises(OSError, match=r"b\.h5"):
        dc.KMeans(3).fit(data)


def test_hdf5_datasets_however_they_are_stored(tmp_path):
    with h5py.File(tmp_path / "b.h5", "w", userblock_size=512) as file:
        file["plain"], file["swapped"] = B, B.astype(">f4")
        file.create_dataset("unwritten", B.shape, "f4", fillvalue=7)
        file.create_dataset("outside", data=B, external=[(tmp_path / "raw", 0, B.nbytes)])
        twelve_bits = h5py.h5t.STD_I16LE.copy()
        twelve_bits.set_precision(12)
        h5py.h5d.create(file.id, b"narrow", twelve_bits, h5py.h5s.create_simple(B.shape))
        file["narrow"][:] = B
    for name in ("plain", "swapped", "outside", "narrow"):
        assert_b_result(dc.KMeans(3, random_state=0).fit(dc.read(tmp_path / "b.h5", variable=name)))
    unwritten = dc.KMeans(1).fit(dc.read(tmp_path / "b.h5", variable="unwritten"))
    assert_array_equal(unwritten.cluster_centers_, [[7, 7]])


def test_an_hdf5_file_that_is_written_again_after_it_was_opened(tmp_path):
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["x"] = B
    data = dc.read(tmp_path / "b.h5", variable="x")
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["in the old place"], file["x"] = -B, B
    assert_b_result(dc.KMeans(3, random_state=0).fit(data))


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4", "f2", "i2"])
@pytest.mark.parametrize("name", ["x.npy", "x.nc"])
def test_plainly_stored_bands_give_the_same_as_in_memory(tmp_path, monkeypatch, name, dtype):
    monkeypatch.setattr("daskcluster.data.readers.arrays._TILE_VALUES", 11 * 700)
    monkeypatch.setattr("daskcluster.data.readers.plain._STRIP", 1000)
    cells = np.random.default_rng(0).normal(0, 99, (11, 43, 61)).astype(dtype)
    np.save(tmp_path / "x.npy", cells)
    xr.DataArray(cells, dims=("band", "y", "x")).to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
    model = dc.KMeans(3, random_state=0).fit(cells.reshape(11, -1).T)
    found = model.transform(dc.read(tmp_path / name, feature_dim=0))
    assert_array_equal(found, model.transform(dc.read(cells, feature_dim=0)))


def test_geotiff_masks_and_lists_of_files(tmp_path, monkeypatch, two_workers):
    monkeypatch.setattr("daskcluster.data.readers.geotiff._TILE_VALUES", 1000)
    masked = write_tiff(
        tmp_path / "m.tif", CELLS, mask=WITH_HOLES >= 0, tiled=True, blockxsize=16, blockysize=16
    )
    bands = [
        write_tiff(tmp_path / f"b{i}.TIF", holed(CELLS, 0)[i : i + 1], nodata=0) for i in range(3)
    ]
    for source in (masked, bands, tmp_path / "b*.TIF"):
        with dask.config.set(scheduler=two_workers):
            model = fitted(source)
        assert_array_equal(model.cluster_centers_, START)
        assert_array_equal(model.labels_, WITH_HOLES)
        assert_array_equal(model.labels_.y, COORDS["y"])
    shifted = write_tiff(
        tmp_path / "o.tif", CELLS, transform=rasterio.Affine(10, 0, 50, 0, -10, 1000)
    )
    with pytest.raises(ValueError, match="not on one grid"):
        fitted([masked, shifted])


@pytest.mark.parametrize("route", ["tif", "xarray"])
def test_labels_keep_coordinates_and_crs(tmp_path, route):
    source = write_tiff(tmp_path / "s.tif", holed(CELLS, 0), nodata=0)
    if route == "xarray":
        crs = xr.Variable((), 0, {"crs_wkt": PLACE["crs"].to_wkt()})
        source = (
            SCENE.copy(data=holed(CELLS, 0))
            .assign_attrs(_FillValue=0)
            .assign_coords(crs=crs)
            .chunk(y=16, x=25)
        )
    model = fitted(source)
    for name in ("l.zarr", "l.tif", "l.png", "l.npy", "l.parquet"):
        assert model.write_labels(source, tmp_path / name).tolist() == [1183, 1200, 17]
    labels = xr.open_zarr(tmp_path / "l.zarr").label
    assert_array_equal(labels.values, WITH_HOLES, strict=True)
    assert_array_equal(labels.x, COORDS["x"])
    assert rasterio.CRS.from_wkt(labels[labels.grid_mapping].crs_wkt) == PLACE["crs"]
    assert route == "tif" or labels.chunks == ((16, 16, 8), (25, 25, 10))
    with rasterio.open(tmp_path / "l.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (*PLACE.values(), -1)
        assert_array_equal(file.read(1), WITH_HOLES)
    assert_array_equal(Image.open(tmp_path / "l.png"), WITH_HOLES % 256)
    assert_array_equal(np.load(tmp_path / "l.npy"), WITH_HOLES)
    assert_array_equal(pd.read_parquet(tmp_path / "l.parquet").label, WITH_HOLES.ravel())


def test_pictures(run, tmp_path):
    pixels = CELLS.transpose(1, 2, 0).astype("u1")
    Image.fromarray(pixels).save(tmp_path / "rgb.png")
    Image.fromarray(pixels).quantize().save(tmp_path / "palette.gif")
    Image.fromarray(np.dstack([pixels, np.uint8(255) * (WITH_HOLES >= 0)])).save(
        tmp_path / "clear.png"
    )
    for name, expected in [("rgb.png", HALVES), ("palette.gif", HALVES), ("clear.png", WITH_HOLES)]:
        assert_array_equal(fitted(tmp_path / name).labels_, expected)
    assert run(f"fit {tmp_path}/rgb.png -k 2 --labels {tmp_path}/l.png")[0] == 0
    assert np.asarray(Image.open(tmp_path / "l.png")).sum() == 1200
    with pytest.raises(ValueError, match="rows only"):
        dc.KMeans(3).fit(B).write_labels(B, tmp_path / "no.png")
