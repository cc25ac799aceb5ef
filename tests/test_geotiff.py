"""Masks, bands, pages and georeferencing of GeoTIFFs, VRTs and images."""

import subprocess
import sys
import warnings
import zipfile

import fsspec
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

import daskcluster as dc
from daskcluster.data.location import Location
from daskcluster.data.nodata import match_nodata
from daskcluster.data.options import Options
from daskcluster.data.readers import geotiff

from .raster_support import (
    GEOREFERENCE,
    assert_reads_as,
    create_cells,
    get_file_names,
    write_geotiff,
    write_vrt,
)

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

HIDDEN = np.random.default_rng(1).random((20, 30)) < 0.2
FLOAT32_MAX = float(np.finfo("f4").max)


def mask_cells(cells, hidden=HIDDEN):
    return np.ma.masked_array(cells, np.broadcast_to(hidden, cells.shape))


def write_with_alpha(path, cells, alpha, **profile):
    kinds = [ColorInterp.gray, *[ColorInterp.undefined] * (len(cells) - 1), ColorInterp.alpha]
    bands = np.concatenate([cells, alpha[None].astype(cells.dtype)])
    return write_geotiff(path, bands, {"colorinterp": kinds}, photometric="minisblack", **profile)


def write_label_raster(source, path):
    dc.KMeans(2, random_state=0).fit(source).write_labels(source, path)
    return rasterio.open(path)


def test_each_vrt_band_has_its_own_nodata_and_dtype(tmp_path):
    first, second = create_cells(1, "u2"), create_cells(1, "f4", seed=1) + 0.5
    first[0, :3] = 0
    second[0, 5:7] = -9999
    second[0, 9] = 0
    bands = [
        (write_geotiff(tmp_path / "a.tif", first), 1, "<NoDataValue>0</NoDataValue>"),
        (write_geotiff(tmp_path / "b.tif", second), 1, "<NoDataValue>-9999</NoDataValue>"),
    ]
    expected = np.ma.concatenate([np.ma.masked_equal(first, 0), np.ma.masked_equal(second, -9999)])
    assert_reads_as(write_vrt(tmp_path / "s.vrt", bands), expected)


def test_a_mask_of_one_vrt_band_applies(tmp_path):
    cells = create_cells(2)
    member = write_geotiff(tmp_path / "a.tif", cells)
    write_geotiff(tmp_path / "m.tif", np.uint8(255) * ~HIDDEN[None])
    mask_xml = (
        '<MaskBand><VRTRasterBand dataType="Byte"><SimpleSource><SourceBand>1</SourceBand>'
        '<SourceFilename relativeToVRT="1">m.tif</SourceFilename></SimpleSource>'
        "</VRTRasterBand></MaskBand>"
    )
    path = write_vrt(tmp_path / "s.vrt", [(member, 1, ""), (member, 2, mask_xml)])
    assert_reads_as(path, mask_cells(cells))
    assert_reads_as(dc.read(path, bands=1), cells[:1])


@pytest.mark.parametrize(
    ("band_count", "dtype", "nodata"),
    [(1, "u1", None), (3, "u1", 200), (4, "u1", None), (5, "u2", None), (3, "f4", None)],
)
def test_transparent_cells_are_skipped(tmp_path, band_count, dtype, nodata):
    cells = create_cells(band_count, dtype)
    path = write_with_alpha(tmp_path / "s.tif", cells, 255 * ~HIDDEN, nodata=nodata)
    assert_reads_as(path, mask_cells(cells))


def test_an_alpha_band_with_soft_edges_is_transparency(tmp_path):
    cells = create_cells(3)
    alpha = np.full((20, 30), 255)
    alpha[0] = 8 * np.arange(30)
    path = write_with_alpha(tmp_path / "s.tif", cells, alpha)
    assert_reads_as(path, mask_cells(cells, alpha == 0))


def test_near_infrared_that_is_tagged_as_alpha_needs_a_choice_of_bands(tmp_path, run):
    cells = create_cells(4)
    cells[3, HIDDEN] = 0
    path = write_geotiff(tmp_path / "s.tif", cells)
    with pytest.raises(ValueError, match=r"Band 4 .* bands= to 1,2,3,4 if .* or to 1,2,3 if"):
        dc.read(path)
    model = assert_reads_as(dc.read(path, bands=[1, 2, 3, 4]), cells)
    assert_array_equal(model.predict(path), 0)
    assert_reads_as(dc.read(path, bands=[1, 2, 3]), mask_cells(cells[:3]))
    assert "--bands to 1,2,3,4" in run(f"fit {path} -k 2")[2]
    assert run(f"fit {path} -k 2 --bands 1,2,3,4")[0] == 0


def test_near_infrared_is_found_in_a_mostly_empty_raster(tmp_path):
    cells = np.zeros((4, 1000, 1000), "u1")
    cells[:, -20:, -30:] = create_cells(4)
    path = write_geotiff(tmp_path / "s.tif", cells, tiled=True, blockxsize=64, blockysize=64)
    with pytest.raises(ValueError, match="tagged as alpha"):
        dc.read(path)


def test_bands_are_chosen_by_number_or_description_and_remembered(tmp_path):
    cells = create_cells(5, "i2")
    cells[1, HIDDEN] = -1
    properties = {"descriptions": ("b", "g", "r", "nir", "swir"), "scales": (1, 1, 2, 1, 1)}
    path = write_geotiff(tmp_path / "s.tif", cells, properties, nodata=-1)
    model = assert_reads_as(dc.read(path, bands=["nir", 3]), np.array([cells[3], 2 * cells[2]]))
    assert list(model.feature_names_in_) == ["nir", "r"]
    model.save(tmp_path / "model.npz")
    assert_array_equal(dc.load(tmp_path / "model.npz").predict(path), 0)
    assert_array_equal(model.predict(write_geotiff(tmp_path / "two.tif", cells[2:4])), 0)
    for bands in (0, 6, "red", [1, "b"], []):
        with pytest.raises(ValueError, match=r"bands 1 to 5: 1 \(b\), 2 \(g\)"):
            dc.read(path, bands=bands)


def test_band_numbers_continue_through_several_files(tmp_path):
    cells = create_cells(5, "u2")
    paths = [
        write_geotiff(tmp_path / "a.tif", cells[:2]),
        write_geotiff(tmp_path / "b.tif", cells[2:]),
    ]
    assert_reads_as(dc.read(paths, bands=[5, 1, 3]), cells[[4, 0, 2]])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "nodata", [-3.402823e38, -3.4e38, FLOAT32_MAX, -9999, 0.1, 0, 1e20, -np.inf]
)
def test_float_nodata_matches_the_same_cells_as_gdal(tmp_path, dtype, nodata):
    neighbors = nodata * (1 + np.arange(-40, 41) * 2.0**-25 * 1.003)
    others = [-FLOAT32_MAX, -3.4e38, -1e36, -1e33, -1e30, 0, 1e-40, 1e33, FLOAT32_MAX, np.inf]
    with np.errstate(over="ignore"):
        cells = np.array([[[*neighbors, *others]]]).astype(dtype)
    with rasterio.open(write_geotiff(tmp_path / "s.tif", cells, nodata=nodata)) as raster:
        expected = raster.read_masks() == 0
    assert_array_equal(match_nodata(cells, nodata, tolerant=True), expected)


def test_rounded_float32_nodata_is_skipped_on_every_route(tmp_path):
    cells = create_cells(2, "f4")
    cells[0, HIDDEN] = -FLOAT32_MAX
    path = write_geotiff(tmp_path / "s.tif", cells, nodata=-3.402823e38)
    routes = [
        path,
        rioxarray.open_rasterio(path),
        rioxarray.open_rasterio(path, masked=True),
        xr.DataArray(cells, dims=("band", "y", "x"), attrs={"_FillValue": -3.402823e38}),
        dc.read(cells, feature_dim=0, nodata=-3.402823e38),
    ]
    for source in routes:
        assert_reads_as(source, mask_cells(cells))


def test_nodata_of_ordinary_size_is_exact_outside_gdal():
    times = 1.7e9 + np.arange(4.0)[None]
    assert_reads_as(dc.read(times.T, nodata=1.7e9), np.ma.masked_equal(times, 1.7e9))


@pytest.mark.filterwarnings("ignore:(Scales|Offsets) differ")
@pytest.mark.parametrize("mask_and_scale", [False, True])
def test_rioxarray_objects_apply_the_scale_of_each_band(tmp_path, mask_and_scale):
    cells = create_cells(3, "i2")
    scales, offsets = np.array([0.5, 2, 1]), np.array([0, 10, -3])
    path = write_geotiff(tmp_path / "s.tif", cells, {"scales": scales, "offsets": offsets})
    expected = np.ma.masked_equal(cells, 7) * scales[:, None, None] + offsets[:, None, None]
    array = rioxarray.open_rasterio(path, mask_and_scale=mask_and_scale, chunks={"y": 8})
    assert_reads_as(dc.read(path, nodata=7), expected)
    assert_reads_as(dc.read(array, nodata=7), expected)
    assert_reads_as(dc.read(array.sel(band=[3, 2]), nodata=7), expected[[2, 1]])
    assert_reads_as(dc.read(array.sel(band=2), nodata=7), expected[1:2])


def test_tiff_pages_are_bands(tmp_path):
    cells = create_cells(5, "u2")
    path = tmp_path / "s.tif"
    tifffile.imwrite(path, cells, photometric="minisblack")
    assert_reads_as(path, cells)
    tifffile.imwrite(path, cells[0, :5], append=True)
    with pytest.raises(ValueError, match=r"page 6 of .* not on one grid.* bands="):
        dc.read(path)
    assert_reads_as(dc.read(path, bands=[2, 5]), cells[[1, 4]])


def test_overviews_are_not_pages(tmp_path):
    cells = create_cells(2)
    with rasterio.open(write_geotiff(tmp_path / "s.tif", cells), "r+") as raster:
        raster.build_overviews([2, 4])
    assert_reads_as(tmp_path / "s.tif", cells)


def test_a_palette_tiff_gives_colors_unless_its_band_is_requested(tmp_path):
    indexes = create_cells(1)
    colors = np.random.default_rng(2).integers(0, 256, (256, 3))
    with rasterio.open(write_geotiff(tmp_path / "s.tif", indexes, nodata=7), "r+") as raster:
        raster.write_colormap(1, {index: (*color, 255) for index, color in enumerate(colors)})
    assert_reads_as(tmp_path / "s.tif", mask_cells(colors.T[:, indexes[0]], indexes == 7))
    assert_reads_as(dc.read(tmp_path / "s.tif", bands=1), np.ma.masked_equal(indexes, 7))


def test_a_bilevel_tiff_has_one_feature(tmp_path):
    tifffile.imwrite(tmp_path / "s.tif", HIDDEN, photometric="minisblack")
    assert_reads_as(tmp_path / "s.tif", HIDDEN[None])


@pytest.mark.parametrize("color_count", [1, 3])
@pytest.mark.parametrize("transparency", ["none", "alpha", "color key"])
def test_a_png_keeps_all_16_bits(tmp_path, color_count, transparency):
    cells = 300 * create_cells(color_count, "u2") + 1
    bands, profile = cells, {}
    if transparency == "alpha":
        bands = np.concatenate([cells, np.uint16(1) * ~HIDDEN[None]])
    elif transparency == "color key":
        cells[:, HIDDEN] = profile["nodata"] = 300
    with rasterio.open(
        tmp_path / "s.png", "w", "PNG", 30, 20, len(bands), dtype="uint16", **profile
    ) as png:
        png.write(bands)
    assert_reads_as(tmp_path / "s.png", cells if transparency == "none" else mask_cells(cells))


def test_image_bands_are_chosen_by_number_or_color(tmp_path):
    cells = create_cells(4)
    cells[3, HIDDEN] = 0
    Image.fromarray(cells.transpose(1, 2, 0)).save(tmp_path / "s.png")
    assert_reads_as(dc.read(tmp_path / "s.png", bands=["blue", 1]), mask_cells(cells[[2, 0]]))
    assert_reads_as(dc.read(tmp_path / "s.png", bands=[1, 2, 3, 4]), cells)
    with pytest.raises(ValueError, match="bands 1 to 4"):
        dc.read(tmp_path / "s.png", bands=5)


def test_animation_frames_are_bands_but_camera_previews_are_not(tmp_path):
    cells = create_cells(2)
    first, second = map(Image.fromarray, cells)
    first.save(tmp_path / "s.png", save_all=True, append_images=[second])
    assert_reads_as(tmp_path / "s.png", cells)
    first.save(tmp_path / "s.jpg", "MPO", save_all=True, append_images=[second])
    assert dc.read(tmp_path / "s.jpg").n_features == 1


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (Affine.scale(5e-7, -5e-7), Affine.scale(9e-6, -9e-6), False),
        (Affine.scale(5e-7, -5e-7), Affine(5e-7, 0, 5e-7, 0, -5e-7, 0), False),
        (Affine(30, 0, 5e5, 0, -30, 4e6), Affine(30, 0, 5e5 + 1e-3, 0, -30, 4e6), True),
    ],
)
def test_grids_are_compared_in_pixels(tmp_path, first, second, is_same):
    cells = create_cells(2)
    paths = [
        write_geotiff(tmp_path / "a.tif", cells[:1], transform=first),
        write_geotiff(tmp_path / "b.tif", cells[1:], transform=second),
    ]
    if is_same:
        assert_reads_as(paths, cells)
    else:
        with pytest.raises(ValueError, match="not on one grid"):
            dc.read(paths)


@pytest.mark.parametrize(
    "transform",
    [Affine(5e-7, 2e-7, 16, 2e-7, -5e-7, 47), Affine(0, 10, 100, 10, 0, 200)],
    ids=["small rotated pixels", "right angle"],
)
def test_labels_keep_a_rotated_transform(tmp_path, transform):
    path = write_geotiff(tmp_path / "s.tif", create_cells(2), transform=transform)
    with write_label_raster(path, tmp_path / "labels.tif") as labels:
        assert labels.transform == transform


def test_labels_of_a_crop_to_one_row_keep_its_position(tmp_path):
    array = rioxarray.open_rasterio(write_geotiff(tmp_path / "s.tif", create_cells(2)))
    with write_label_raster(array[:, 4:5, 3:], tmp_path / "labels.tif") as labels:
        assert labels.transform == Affine(10, 0, 30, 0, -10, 960)


def test_labels_keep_ground_control_points(tmp_path):
    points = [GroundControlPoint(row, col, 16 + col, 47 - row, 5) for row, col in np.ndindex(2, 2)]
    path = write_geotiff(tmp_path / "s.tif", create_cells(2), gcps=points, transform=None)
    for index, source in enumerate((path, rioxarray.open_rasterio(path))):
        with write_label_raster(source, tmp_path / f"labels-{index}.tif") as labels:
            written, crs = labels.gcps
        assert crs == GEOREFERENCE["crs"]
        assert [(p.row, p.col, p.x, p.y, p.z) for p in written] == [
            (p.row, p.col, p.x, p.y, p.z) for p in points
        ]
    shifted = [GroundControlPoint(p.row, p.col, p.x + 1, p.y) for p in points]
    other = write_geotiff(tmp_path / "b.tif", create_cells(2), gcps=shifted, transform=None)
    with pytest.raises(ValueError, match="not on one grid"):
        dc.read([path, other])


def test_labels_keep_rational_polynomial_coefficients(tmp_path):
    names = ("height", "lat", "line", "long", "samp")
    arguments = {f"{name}_{part}": 2.0 for name in names for part in ("off", "scale")}
    for name in ("line_num", "line_den", "samp_num", "samp_den"):
        arguments[f"{name}_coeff"] = list(np.arange(20.0))
    profile = {"rpcs": RPC(**arguments), "crs": None, "transform": None}
    path = write_geotiff(tmp_path / "s.tif", create_cells(2), **profile)
    with write_label_raster(path, tmp_path / "labels.tif") as labels, rasterio.open(path) as source:
        assert labels.rpcs.to_dict() == source.rpcs.to_dict()


def create_mapped_dataset(mapping, units="m", grid_mapping="projection"):
    coords = {
        "y": ("y", 995.0 - 10 * np.arange(20), {"units": units}),
        "x": ("x", 5.0 + 10 * np.arange(30), {"units": units}),
    }
    variables = {
        "t": (("y", "x"), create_cells(1, "f4")[0], {"grid_mapping": grid_mapping}),
        "projection": ((), b" ", mapping),
    }
    return xr.Dataset(variables, coords)


def get_cf_parameters(epsg_code):
    parameters = pyproj.CRS.from_epsg(epsg_code).to_cf()
    del parameters["crs_wkt"]
    return parameters


@pytest.mark.parametrize(
    "route", ["netcdf", "zarr", "zarr variable", "dataset", "array", "netcdf array"]
)
@pytest.mark.parametrize(("units", "pixel_size"), [("m", 10), ("km", 10_000)])
def test_labels_keep_a_cf_grid_mapping(tmp_path, route, units, pixel_size):
    dataset = create_mapped_dataset(get_cf_parameters(3035), units)
    dataset.to_netcdf(tmp_path / "s.nc", engine="h5netcdf")
    dataset.to_zarr(tmp_path / "s.zarr", zarr_format=2)
    source = {
        "netcdf": tmp_path / "s.nc",
        "zarr": tmp_path / "s.zarr",
        "zarr variable": tmp_path / "s.zarr" / "t",
        "dataset": dataset,
        "netcdf array": xr.load_dataset(tmp_path / "s.nc").t,
        "array": xr.open_zarr(tmp_path / "s.zarr", decode_coords="all").t,
    }[route]
    with write_label_raster(source, tmp_path / "labels.tif") as labels:
        assert labels.transform == Affine(pixel_size, 0, 0, 0, -pixel_size, 100 * pixel_size)
        transformer = pyproj.Transformer.from_crs(labels.crs.to_wkt(), 3035, always_xy=True)
    assert_allclose(transformer.transform(4e6, 3e6), (4e6, 3e6))
    dc.KMeans(1).fit(source).write_labels(source, tmp_path / "labels.zarr")
    stored = xr.open_zarr(tmp_path / "labels.zarr").label
    assert stored[stored.grid_mapping].grid_mapping_name == "lambert_azimuthal_equal_area"


def test_the_extended_grid_mapping_of_the_axes_is_used(tmp_path):
    text = "geographic: lat lon projection: x y"
    dataset = create_mapped_dataset(get_cf_parameters(32633), grid_mapping=text)
    dataset["geographic"] = ((), 0, get_cf_parameters(4326))
    with write_label_raster(dataset, tmp_path / "labels.tif") as labels:
        assert labels.crs.to_epsg() == 32633


def test_a_crs_that_geotiff_cannot_store_is_refused(tmp_path):
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 39.25,
        "grid_north_pole_longitude": -162.0,
    }
    with pytest.raises(ValueError, match=r"cannot store the CRS.*\.zarr"):
        write_label_raster(create_mapped_dataset(mapping, "degrees"), tmp_path / "labels.tif")
    assert not list(tmp_path.iterdir())


def test_variables_in_different_crs_are_not_on_one_grid():
    dataset = create_mapped_dataset(get_cf_parameters(32633))
    dataset["u"] = dataset.t.assign_attrs(grid_mapping="other")
    dataset["other"] = ((), 0, get_cf_parameters(32634))
    with pytest.raises(ValueError, match="not on one grid"):
        dc.read(dataset, variable=["t", "u"])


def test_a_plain_tiff_is_read_and_written_without_warnings(tmp_path):
    tifffile.imwrite(tmp_path / "s.tif", create_cells(1)[0])
    with warnings.catch_warnings():
        warnings.simplefilter("error", rasterio.errors.NotGeoreferencedWarning)
        model = dc.KMeans(2, random_state=0).fit(tmp_path / "s.tif")
        model.write_labels(tmp_path / "s.tif", tmp_path / "labels.tif")
    assert_array_equal(tifffile.imread(tmp_path / "labels.tif"), model.labels_)


def test_importing_the_reader_adds_no_rasterio_warning_filter():
    program = "import warnings, daskcluster.data.readers.geotiff; print(warnings.filters)"
    assert b"rasterio" not in subprocess.check_output([sys.executable, "-c", program])


def test_nested_members_and_sidecar_files_are_inputs(tmp_path):
    member = write_geotiff(tmp_path / "a.tif", create_cells(1))
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(member, "r+") as raster:
        raster.write_mask(~HIDDEN)
    inner = write_vrt(tmp_path / "inner.vrt", [(member, 1, "")])
    outer = write_vrt(tmp_path / "outer.vrt", [(inner, 1, "")])
    expected = {"inner.vrt", "a.tif", "a.tif.msk"}
    assert get_file_names(geotiff.open_files([Location.of(outer)], Options())) == expected
    assert get_file_names(dc.read(rioxarray.open_rasterio(outer)).source) == {
        "outer.vrt",
        *expected,
    }


def test_the_archive_of_a_zipped_member_is_an_input(tmp_path):
    member = write_geotiff(tmp_path / "a.tif", create_cells(1))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(member, "a.tif")
    path = write_vrt(tmp_path / "s.vrt", [(member, 1, "")])
    path.write_text(path.read_text().replace('"1">a.tif', f'"0">/vsizip/{tmp_path}/a.zip/a.tif'))
    assert get_file_names(geotiff.open_files([Location.of(path)], Options())) == {"a.zip"}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_an_unreadable_member_is_named_and_never_read_as_zeros(tmp_path, is_deleted):
    member = write_geotiff(tmp_path / "member.tif", create_cells(1))
    path = write_vrt(tmp_path / "s.vrt", [(member, 1, "")])
    other_member = write_geotiff(tmp_path / "other.tif", create_cells(1))
    source = dc.read(path)
    member.unlink() if is_deleted else member.write_bytes(b"not a TIFF")
    # GDAL caches failures for as long as any VRT is open, as in another thread.
    with rasterio.open(write_vrt(tmp_path / "other.vrt", [(other_member, 1, "")])) as other:
        other.read()
        for each in (source, path):
            with pytest.raises(ValueError, match=r"s\.vrt.*member\.tif"):
                dc.KMeans(1).fit(each)


def test_the_file_of_a_raw_band_is_read_and_is_an_input(tmp_path):
    cells = create_cells(1)
    cells.tofile(tmp_path / "cells.bin")
    (tmp_path / "s.vrt").write_text(
        '<VRTDataset rasterXSize="30" rasterYSize="20">'
        '<VRTRasterBand dataType="Byte" band="1" subClass="VRTRawRasterBand">'
        '<SourceFilename relativeToVRT="1">cells.bin</SourceFilename></VRTRasterBand></VRTDataset>'
    )
    assert_reads_as(tmp_path / "s.vrt", cells)
    source = geotiff.open_files([Location.of(tmp_path / "s.vrt")], Options())
    assert get_file_names(source) == {"cells.bin"}


def test_the_members_of_a_remote_vrt_are_read_and_are_inputs(tmp_path):
    cells = create_cells(1)
    inner = write_vrt(tmp_path / "b.vrt", [(write_geotiff(tmp_path / "a.tif", cells), 1, "")])
    write_vrt(tmp_path / "s.vrt", [(inner, 1, "")])
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path), url, recursive=True)
    assert_reads_as(f"{url}/s.vrt", cells)
    source = geotiff.open_files([Location.of(f"{url}/s.vrt")], Options())
    assert [file.url for file in source.indirect_locations] == [f"{url}/a.tif", f"{url}/b.vrt"]
