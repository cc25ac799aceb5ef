import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import daskcluster as dc


@pytest.fixture
def example(tmp_path):
    def run(name):
        script, folder = Path(__file__).parents[1] / "examples" / f"{name}.py", tmp_path / name
        done = subprocess.run(
            [sys.executable, script, folder], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return folder, done.stdout

    return run


def test_photo(example):
    painted = np.asarray(Image.open(example("photo")[0] / "colours.png"))[:, 640:]
    assert len(np.unique(painted.reshape(-1, 3), axis=0)) == 8


@pytest.mark.slow
def test_land_cover(example):
    folder, _ = example("land_cover")
    scene = xr.open_zarr(folder / "may.zarr", consolidated=False).scene
    labels = xr.open_zarr(folder / "may-classes.zarr").label
    assert_array_equal(labels == -1, (scene == 0).any("band"))
    assert (labels.chunks, labels.crs.crs_wkt) == (scene.chunks[1:], scene.crs.crs_wkt)
    assert dc.load(folder / "classes.npz").cluster_sizes_.sum() == (labels >= 0).sum()
    y, x = np.indices(labels.shape)
    kinds, valid = (y // 37 * 7 + x // 53 * 5) % 12, labels.values >= 0
    class_of = dict(zip(kinds[valid], labels.values[valid], strict=True))
    assert len(set(class_of.values())) == 12
    with rasterio.open(folder / "june-classes.tif") as june:
        assert_array_equal(june.read(1)[valid], [class_of[(k + 1) % 12] for k in kinds[valid]])


@pytest.mark.slow
def test_embeddings(example):
    folder, _ = example("embeddings")
    source, written = pd.read_parquet(folder / "vectors"), pd.read_parquet(folder / "topics")
    assert_array_equal(written.id, source.id)
    usable = np.array([vector is not None and vector.any() for vector in source.embedding])
    assert_array_equal(written.label >= 0, usable)
    vectors = np.stack(source.embedding[usable]).astype(float)
    cosines = vectors @ dc.load(folder / "topics.npz").cluster_centers_.T
    assert_array_equal(written.label[usable], cosines.argmax(axis=1))
    assert_allclose(
        written.distance[usable], 1 - cosines.max(axis=1) / np.linalg.norm(vectors, axis=1)
    )
    typical = written[usable].sort_values(["label", "distance"]).groupby("label").head(10)
    assert_array_equal(pd.read_parquet(folder / "typical.parquet").id, typical.id)


@pytest.mark.slow
def test_customers(example):
    written = pd.read_parquet(example("customers")[0] / "segments.parquet")
    assert_array_equal(written.customer.astype(int), np.arange(30_000))
    assert written.groupby("label_50").label_20.nunique().max() == 1
    assert_array_equal(written.label_50 == 0, np.arange(30_000) % 1000 == 0)


def test_blobs(example):
    folder, printed = example("blobs")
    assert float(printed.split()[-1].replace(",", "")) > 500_000
    assert (folder / "blobs.png").exists()


@pytest.mark.slow
def test_foreground(example):
    cut_out = np.asarray(Image.open(example("foreground")[0] / "flower.png"))
    assert (cut_out[:20] == 255).all()
    assert (cut_out[150:300, 250:400] != 255).any(axis=2).mean() > 0.8


@pytest.mark.slow
def test_mislabelled(example):
    words = example("mislabelled")[1].split()
    assert int(words[0]) >= 32
    assert int(words[-2]) <= 80


def test_duplicates(example):
    assert 990 <= int(example("duplicates")[1].split()[0]) <= 1000


@pytest.mark.slow
def test_minibatch(example):
    full, quick = (float(line.split()[0]) for line in example("minibatch")[1].splitlines())
    assert full < quick < 1.02 * full


def test_linkages(example):
    assert example("linkages")[1].count("[0 0 1 1 1]") == 4


@pytest.mark.slow
def test_large_store(example):
    sizes = np.bincount(xr.open_zarr(example("large_store")[0] / "labels.zarr").label)
    assert_allclose(sizes, [sizes.mean()] * 10, rtol=0.02)
