import json
import pickle
import traceback

import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import s3fs
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.data.location import Location

from .support import B, assert_b_labels, assert_b_result
from .test_rasters import CELLS, HALVES, SCENE, START, write_tiff
from .test_tables import FRAME


@pytest.fixture(scope="module")
def fs(s3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upload")
    np.save(folder / "b.npy", B)
    zarr.create_array(folder / "b.zarr", data=B, chunks=(64, 2))
    FRAME.to_csv(folder / "b.csv", index=False)
    (folder / "parts").mkdir()
    for part in range(3):
        FRAME[part * 100 :][:100].to_parquet(folder / f"parts/{part}.parquet")
    with h5py.File(folder / "b.h5", "w") as file:
        file["b"] = B
    write_tiff(folder / "s.tif", CELLS)
    SCENE.to_netcdf(folder / "s.nc", engine="h5netcdf")
    SCENE.to_zarr(folder / "s.zarr", consolidated=False)
    fs = s3fs.S3FileSystem(**s3, use_listings_cache=False)
    fs.put(f"{folder}/", "bucket/in/", recursive=True)
    return fs


@pytest.mark.parametrize("name", ["b.npy", "b.zarr", "b.csv", "parts", "parts/*.parquet", "b.h5"])
def test_tables_from_s3(s3, fs, client, name):
    model = dc.KMeans(3, random_state=0).fit(dc.read(f"s3://bucket/in/{name}", storage_options=s3))
    assert_b_result(model)
    assert_b_labels(model.labels_.compute())


@pytest.mark.parametrize("name", ["s.tif", "s.nc", "s.zarr"])
def test_rasters_from_s3(s3, fs, client, name):
    data = dc.read(f"s3://bucket/in/{name}", storage_options=s3)
    assert_array_equal(dc.KMeans(2, init=START).fit(data).labels_, HALVES)


def test_labels_and_models_to_s3(s3, fs, two_workers):
    source = "s3://bucket/in/parts"
    fitted = dc.KMeans(3, random_state=0).fit(dc.read(source, ids="name", storage_options=s3))
    fitted.save("s3://bucket/out/m.npz", storage_options=s3)
    assert b"dummy" not in fs.cat("bucket/out/m.npz") + pickle.dumps(fitted)
    model = dc.load("s3://bucket/out/m.npz", storage_options=s3)
    with dask.config.set(scheduler=two_workers):
        for name in ("l.parquet", "l/", "l.zarr"):
            model.write_labels(source, f"s3://bucket/out/{name}", storage_options=s3)
    for name in ("l.parquet", "l"):
        written = pd.read_parquet(f"bucket/out/{name}", filesystem=fs)
        assert_array_equal(written.name, FRAME.name)
        assert_b_labels(written.label)
    assert_b_labels(xr.open_zarr("s3://bucket/out/l.zarr", storage_options=s3).label)
    model.write_labels(B, "s3://bucket/out/l.parquet", storage_options=s3, overwrite=True)
    with pytest.raises(FileExistsError, match="cannot be replaced safely"):
        model.write_labels(B, "s3://bucket/out/l.zarr", storage_options=s3, overwrite=True)
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(source, f"{source}/0.parquet", storage_options=s3, overwrite=True)


def test_a_failed_write_leaves_nothing(s3, fs):
    broken = da.from_array(np.concatenate([B, [[np.nan, 0]]]), 50)
    for name in ("f.zarr", "f/", "f.csv"):
        with pytest.raises(ValueError, match="NaN"):
            dc.KMeans(3).fit(B).write_labels(
                broken, f"s3://bucket/failed/{name}", storage_options=s3
            )
    assert not fs.find("bucket/failed")


def test_the_command(run, s3, fs):
    pairs = {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in s3.items()
    }
    options = " ".join(f"--storage-option '{key}={value}'" for key, value in pairs.items())
    code, out, err = run(
        f"fit s3://bucket/in/b.csv -k 3 --model s3://bucket/c/m {options} "
        "--labels s3://bucket/c/l.csv"
    )
    assert (code, err, "dummy" in out) == (0, "", False)
    assert fs.cat("bucket/c/l.csv").count(b"\n") == 301
    assert "3 clusters" in run(f"info s3://bucket/c/m {options}")[1]


def test_secrets_reach_no_message(s3):
    place = Location.of("https://me:hunter2@127.0.0.1/a.csv?sig=hunter3", s3)
    assert str(place) == "https://127.0.0.1/a.csv"
    with pytest.raises(OSError, match="Cannot read") as caught, place.errors("read"):
        raise RuntimeError(f"{place.url} refused {s3}")
    shown = "".join(traceback.format_exception(caught.value))
    assert not any(secret in shown for secret in ("hunter2", "hunter3", "dummy-secret"))
