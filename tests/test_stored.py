"""Files that each format version wrote, which must keep opening. They are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

from .support import B, assert_b_labels, assert_b_result

FRAME = pd.DataFrame(B, columns=["x", "y"])
MODELS = {
    "kmeans": (dc.KMeans, {}),
    "lloyd": (dc.KMeans, {"algorithm": "lloyd"}),
    "minibatch": (dc.MiniBatchKMeans, {"standardize": True}),
    "tree": (dc.AgglomerativeClustering, {"n_leaves": 12, "metric": "mahalanobis"}),
}


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("stored/format-*")), ids=lambda path: path.name
)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("name", MODELS)
def test_models(stored, name):
    model = dc.load(stored / f"{name}.npz")
    assert_b_labels(model.predict(FRAME[["y", "x"]]))
    assert model.profile()["size"].tolist() == [100] * 3


def test_a_stored_tree_cuts_and_a_stored_stream_goes_on(stored):
    assert dc.load(stored / "tree.npz").cut(12).cluster_sizes_.tolist() == [25] * 12
    assert_b_labels(dc.load(stored / "minibatch.npz").partial_fit(FRAME).labels_)


@pytest.mark.parametrize("name", MODELS)
def test_checkpoints(stored, name):
    kind, parameters = MODELS[name]
    resumed = kind(3, checkpoint=stored / f"{name}-checkpoint.npz", **parameters).fit(FRAME)
    saved = dc.load(stored / f"{name}.npz")
    assert resumed.seed_ == saved.seed_
    assert_allclose(resumed.cluster_centers_, saved.cluster_centers_, atol=1e-9)


def test_labels(stored):
    model = dc.load(stored / "kmeans.npz")
    assert_b_result(model)
    assert_array_equal(xr.open_zarr(stored / "labels.zarr").label, model.predict(B))
    assert_array_equal(pd.read_parquet(stored / "labels").label, model.predict(B))
    for name in ("labels.zarr", "labels/"):  # and they are still known as ours
        assert np.sum(model.write_labels(B, f"{stored}/{name}", overwrite=True)) == 300
