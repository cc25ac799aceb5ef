"""Absent chunks, codecs, fill values and stores of Zarr arrays."""

import functools
import http.server
import os
import subprocess
import sys
import threading

import dask
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec
from zarr.storage import FsspecStore, LoggingStore, ZipStore
from zarrs import ZarrsCodecPipeline

import daskcluster as dc
from daskcluster.data.readers.zarr_source import ZARRS_CODECS_V2, ZARRS_CODECS_V3

from .raster_support import assert_reads_as, create_cells, get_file_names

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

ROWS = create_cells(4, "f8", shape=(300,)).T
CELLS = create_cells(3, "i2")
SCENE = xr.DataArray(
    CELLS, {"band": [4, 3, 2], "x": 10.0 * np.arange(30)}, ("band", "y", "x"), name="scene"
)
ABSENT_ERROR = r"has no stored chunk for {}.*nodata={}.* skip .*nodata=nan to keep"


def replace_region(values, region, fill=0):
    replaced = values.copy()
    replaced[region] = fill
    return replaced


@pytest.mark.parametrize(
    ("layout", "chunk_keys", "fill"),
    [
        ({"chunks": (100, 4)}, ["c/1/0"], 0),
        ({"chunks": (100, 2), "fill_value": -5}, ["c/1/0", "c/1/1"], -5),
        ({"chunks": (20, 4), "shards": (100, 4)}, ["c/1/0"], 0),
        ({"chunks": (100, 4), "zarr_format": 2}, ["1.0"], 0),
        ({"chunks": (100, 4), "zarr_format": 2, "fill_value": None}, ["1.0"], 0),
    ],
    ids=str,
)
def test_rows_in_deleted_chunks_need_a_choice_of_nodata(tmp_path, layout, chunk_keys, fill):
    path = tmp_path / "x.zarr"
    array = zarr.create_array(path, data=ROWS, **layout)
    for key in chunk_keys:
        (path / key).unlink()
    expected = replace_region(ROWS, np.s_[100:200], fill).T
    for source in (path, array):
        with pytest.raises(ValueError, match=r"x\.zarr " + ABSENT_ERROR.format("row 100", fill)):
            dc.KMeans(1).fit(source)
        assert_reads_as(dc.read(source, nodata=fill), np.ma.masked_equal(expected, fill))
        assert_reads_as(dc.read(source, nodata=np.nan), expected)


def test_absent_chunks_are_found_in_every_kind_of_array(tmp_path):
    rows = replace_region(ROWS, np.s_[120:140])
    sharded = zarr.create_array(tmp_path / "s.zarr", data=rows, chunks=(20, 4), shards=(100, 4))
    sources = [
        sharded,
        dc.read(sharded, nodata=-1),
        zarr.create_array({}, data=rows, chunks=(20, 4)),
        zarr.create_array(tmp_path / "v.zarr", data=rows[:, 0], chunks=(20,)),
        zarr.create_array(tmp_path / "b.zarr", data=rows > 0, chunks=(20, 4)),
        dc.read(zarr.create_array({}, data=rows.T, chunks=(1, 20)), feature_dim=0),
    ]
    for source in sources:
        with pytest.raises(ValueError, match=ABSENT_ERROR.format("row 120", 0)):
            dc.KMeans(1).fit(source)


def test_fill_values_that_are_stored_or_in_part_of_a_row_are_data(tmp_path):
    rows = replace_region(ROWS, np.s_[100:200])
    config = {"write_empty_chunks": True}
    written = zarr.create_array(tmp_path / "a.zarr", data=rows, chunks=(50, 4), config=config)
    assert_reads_as(written, rows.T)
    (tmp_path / "a.zarr/c/2/0").unlink()
    with pytest.raises(ValueError, match="row 100"):
        dc.KMeans(1).fit(written)
    rows[199, 3] = 1
    assert_reads_as(zarr.create_array(tmp_path / "b.zarr", data=rows, chunks=(100, 1)), rows.T)


def test_absent_chunks_of_nan_are_missing_values(tmp_path):
    rows = replace_region(ROWS, np.s_[100:200], np.nan)
    zarr.create_array(tmp_path / "x.zarr", data=rows, chunks=(100, 4), fill_value=np.nan)
    assert dc.KMeans(1, missing="skip").fit(tmp_path / "x.zarr").n_skipped_ == 100


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("packing", [{}, {"scale_factor": 0.1, "add_offset": 3.0}], ids=str)
def test_absent_chunks_are_found_in_xarray_stores(tmp_path, zarr_format, packing):
    path = tmp_path / "s.zarr"
    scene = SCENE.assign_attrs(packing)
    scene.to_zarr(path, zarr_format=zarr_format, encoding={"scene": {"chunks": (1, 10, 15)}})
    keys = [f"{band}.1.0" if zarr_format == 2 else f"c/{band}/1/0" for band in range(3)]
    for key in keys[:2]:
        (path / "scene" / key).unlink()
    assert dc.KMeans(1).fit(path).n_skipped_ == 0
    (path / "scene" / keys[2]).unlink()
    dataset = xr.open_zarr(path)
    for source in (path, path / "scene", zarr.open_group(path), dataset, dataset.scene.T):
        with pytest.raises(ValueError, match=ABSENT_ERROR.format("the cell at .*y=10", 0)):
            dc.KMeans(1).fit(source)
        assert dc.KMeans(1).fit(dc.read(source, nodata=0)).n_skipped_ == 150


@pytest.mark.parametrize("dims", [None, ("y", "x")])
def test_a_row_is_absent_only_if_all_variables_lack_it(tmp_path, dims, two_workers):
    group = zarr.open_group(tmp_path / "g.zarr")
    cells = replace_region(CELLS, np.s_[:2, 10:])
    for name, values, chunks in zip("abc", cells, [(10, 30), (4, 7), (10, 30)], strict=True):
        group.create_array(name, data=values, chunks=chunks, dimension_names=dims)
    assert_reads_as(dc.read(tmp_path / "g.zarr", variable=["a", "b", "c"]), cells)
    with dask.config.set(scheduler=two_workers), pytest.raises(ValueError, match=r"=1[26], "):
        dc.KMeans(1).fit(dc.read(tmp_path / "g.zarr", variable=["a", "b"]))


def test_written_labels_with_a_skipped_chunk_can_be_read(tmp_path):
    source = dc.read(replace_region(ROWS, np.s_[100:200]), nodata=0)
    model = dc.KMeans(2, random_state=0).fit(source)
    model.write_labels(source, tmp_path / "labels.zarr", chunks=100)
    assert_reads_as(tmp_path / "labels.zarr" / "label", np.asarray(model.labels_)[None])


def test_a_fixed_scale_offset_filter_keeps_its_precision(tmp_path):
    times = 1_700_000_050 + np.arange(100.0)[:, None]
    codec = numcodecs.FixedScaleOffset(1_700_000_050, 1, "f8", "u1")
    zarr.create_array(tmp_path / "x.zarr", data=times, zarr_format=2, filters=[codec])
    assert_array_equal(dc.read(tmp_path / "x.zarr").source.read_all(), times)


V2_LAYOUTS = {name: {"zarr_format": 2, "compressors": {"id": name}} for name in ZARRS_CODECS_V2}
V3_LAYOUTS = {
    "blosc": {"compressors": BloscCodec(shuffle="bitshuffle")},
    "bytes": {"serializer": BytesCodec(endian="big"), "compressors": None},
    "crc32c": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "gzip": {"compressors": GzipCodec()},
    "sharding_indexed": {"shards": (32, 6)},
    "transpose": {"filters": [TransposeCodec(order=(1, 0))]},
    "zstd": {"compressors": ZstdCodec(checksum=True)},
}


@pytest.mark.parametrize(
    "layout",
    [V2_LAYOUTS[name] for name in sorted(ZARRS_CODECS_V2)]
    + [V3_LAYOUTS[name] for name in sorted(ZARRS_CODECS_V3)],
    ids=[*sorted(ZARRS_CODECS_V2), *sorted(ZARRS_CODECS_V3)],
)
def test_zarrs_decodes_each_of_its_codecs_as_zarr_python_does(tmp_path, monkeypatch, layout):
    read_with_zarrs = ZarrsCodecPipeline.read
    configured_pipelines = []

    def record_read(*arguments, **keywords):
        configured_pipelines.append(zarr.config.get("codec_pipeline.path"))
        return read_with_zarrs(*arguments, **keywords)

    monkeypatch.setattr(ZarrsCodecPipeline, "read", record_read)
    dtypes = ["?", "u1", "i2", "i8", "f2", "f4", "f8"]
    for dtype in dtypes:
        values = np.random.default_rng(0).uniform(0, 100, (50, 5)).astype(dtype)
        fill = np.dtype(dtype).type(7.1)
        path = tmp_path / f"{np.dtype(dtype)}.zarr"
        array = zarr.create_array(
            path, shape=(70, 5), dtype=dtype, chunks=(16, 3), fill_value=fill, **layout
        )
        array[:50] = values
        assert_array_equal(dc.read(path, nodata=np.nan).source.read_all(), array[:], strict=True)
    assert configured_pipelines == [zarr.config.get("codec_pipeline.path")] * len(dtypes)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_reads_a_store_that_its_parent_has_read(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=ROWS, chunks=(10, 4))
    program = """
import os, signal, sys
import daskcluster as dc
inertia = dc.KMeans(1).fit(sys.argv[1]).inertia_
if os.fork() == 0:
    signal.alarm(100)
    os._exit(int(dc.KMeans(1).fit(sys.argv[1]).inertia_ != inertia))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "x.zarr"]).returncode == 0


@pytest.mark.parametrize("has_coordinates", [False, True])
def test_one_variable_of_a_zarr2_store_reads_as_in_its_group(tmp_path, has_coordinates):
    path = tmp_path / "s.zarr"
    scene = SCENE if has_coordinates else SCENE.drop_vars(["band", "x"])
    scene.where(scene != 7).to_zarr(path, zarr_format=2, encoding={"scene": {"_FillValue": -99}})
    for source in (path, path / "scene", zarr.open_group(path)["scene"]):
        model = assert_reads_as(source, np.ma.masked_equal(CELLS, 7))
        assert ("x" in model.labels_.coords) == has_coordinates
        assert hasattr(model, "feature_names_in_") == has_coordinates


def test_one_variable_with_the_zarr2_fill_value_0_is_ambiguous(tmp_path):
    attributes = {"_ARRAY_DIMENSIONS": ["band", "y", "x"]}
    zarr.create_array(tmp_path / "v.zarr", data=CELLS, zarr_format=2, attributes=attributes)
    with pytest.raises(ValueError, match=r"nodata=0.*nodata=nan"):
        dc.read(tmp_path / "v.zarr")
    assert_reads_as(dc.read(tmp_path / "v.zarr", nodata=np.nan), CELLS)


@pytest.fixture(params=[403, 404])
def http_url(request, tmp_path):
    """The URL of tmp_path on a loopback server that answers a listing with an error status."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, _):
            self.send_error(request.param)

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_are_read_over_http_without_listings(tmp_path, http_url, zarr_format):
    zarr.create_array(tmp_path / "x.zarr", data=ROWS, chunks=(100, 4), zarr_format=zarr_format)
    assert_reads_as(f"{http_url}/x.zarr", ROWS.T)
    (tmp_path / "x.zarr" / ("1.0" if zarr_format == 2 else "c/1/0")).unlink()
    with pytest.raises(ValueError, match="no stored chunk for row 100"):
        dc.KMeans(1).fit(f"{http_url}/x.zarr")

    SCENE.to_zarr(tmp_path / "consolidated.zarr", zarr_format=zarr_format, consolidated=True)
    SCENE.to_zarr(tmp_path / "plain.zarr", zarr_format=zarr_format, consolidated=False)
    with pytest.raises(ValueError, match=r"variable=.*consolidate_metadata"):
        dc.read(f"{http_url}/plain.zarr")
    sources = [
        f"{http_url}/consolidated.zarr",
        dc.read(f"{http_url}/plain.zarr", variable="scene"),
        dc.read(f"{http_url}/plain.zarr/scene", format="zarr"),
    ]
    for source in sources:
        assert_array_equal(assert_reads_as(source, CELLS).labels_.x, SCENE.x)


def test_the_location_of_every_kind_of_store_is_an_input(tmp_path):
    with ZipStore(tmp_path / "s.zip", mode="w") as store:
        zarr.create_array(store, name="x", data=ROWS)
    assert_reads_as(dc.read(tmp_path / "s.zip", format="zarr"), ROWS.T)
    zipped = [
        zarr.open_array(ZipStore(tmp_path / "s.zip"), path="x", mode="r"),
        zarr.open_array(LoggingStore(ZipStore(tmp_path / "s.zip"), "ERROR"), path="x", mode="r"),
        zarr.open_array(
            FsspecStore.from_url(f"zip://x::{tmp_path}/s.zip", read_only=True), mode="r"
        ),
    ]
    for array in zipped:
        assert_reads_as(array, ROWS.T)
        assert get_file_names(dc.read(array).source) == {"s.zip"}

    url = f"memory://{tmp_path.name}/x.zarr"
    remote = zarr.create_array(FsspecStore.from_url(url), data=ROWS)
    assert dc.read(remote).source.locations[0].path == f"/{tmp_path.name}/x.zarr"

    SCENE.to_zarr(tmp_path / "s.zarr")
    assert "scene" in get_file_names(dc.read(xr.open_zarr(tmp_path / "s.zarr").scene + 1).source)
