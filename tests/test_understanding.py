"""choose_k, nearest and farthest rows, and profiles."""

import json

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine

import daskcluster as dc
from daskcluster.kernels.forms import SparseRows

from .support import B, CountingArray, assert_consistent, blobs, normal


def test_choose_k_shares_its_passes_and_scores_exactly():
    X = blobs(150_000, 4, 6, spread=8)
    counting = CountingArray(X, 6)
    choice = dc.choose_k(dc.read(counting.array, cache=False), range(2, 12), random_state=0)
    assert (choice.best_k, choice.clear) == (6, True)
    assert counting.loads.max() == choice.n_passes <= 10
    for k in (3, 6, 11):
        model, row = choice.models[k], choice.table.loc[k]
        assert_consistent(model, X)
        labels = model.predict(X)
        assert_allclose(
            row.calinski_harabasz, sklearn.metrics.calinski_harabasz_score(X, labels), rtol=1e-9
        )
        assert_allclose(
            row.davies_bouldin, sklearn.metrics.davies_bouldin_score(X, labels), rtol=1e-9
        )
        assert_allclose(
            row.silhouette,
            dc.metrics.silhouette_score(X, labels, sample_size=2000, random_state=0),
            atol=0.03,
        )


def test_choose_k_scores_in_the_models_space():
    X = blobs(2000, 3, 4, spread=10) * [1, 1e4, 1e-4]
    choice = dc.choose_k(X, [2, 3, 4, 5, 6], standardize=True, random_state=0)
    expected = sklearn.metrics.calinski_harabasz_score(X / X.std(axis=0), choice.models[5].labels_)
    assert_allclose(choice.table.calinski_harabasz[5], expected)


def test_choose_k_keeps_sparse_blocks_sparse(monkeypatch):
    X = scipy.sparse.csr_array(np.where(normal(3000, 200) > 2, normal(3000, 200, seed=1), 0))
    made_dense, dense = [], SparseRows.__getitem__

    def noted(rows, picks):
        made_dense.append(len(result := dense(rows, picks)))
        return result

    monkeypatch.setattr(SparseRows, "__getitem__", noted)
    monkeypatch.setattr("daskcluster.estimators.choice._JUDGED_ROWS", 50)
    choice = dc.choose_k(X, [3], random_state=0)
    assert max(made_dense) <= 50
    expected = sklearn.metrics.davies_bouldin_score(X.toarray(), choice.best_model.labels_)
    assert_allclose(choice.table.davies_bouldin[3], expected)


@pytest.mark.parametrize(("name", "k"), [("s2", 15), ("a3", 50), ("unbalance", 8)])
@pytest.mark.slow
def test_choose_k_finds_the_true_k(public, name, k):
    choice = dc.choose_k(public(name), range(2, 61), random_state=0)
    assert (choice.best_k, choice.clear) == (k, True)


@pytest.mark.parametrize("kind", ["uniform", "normal"])
@pytest.mark.parametrize("columns", [2, 10])
@pytest.mark.parametrize("rows", [300, pytest.param(40_000, marks=pytest.mark.slow)])
def test_noise_is_not_clear(kind, columns, rows):
    noise = getattr(np.random.default_rng(0), kind)(size=(rows, columns))
    assert not dc.choose_k(noise, range(2, 16), random_state=0).clear


SKEWED_NOISE = {
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "pareto": lambda rng, shape: rng.pareto(2, shape),
    "student": lambda rng, shape: rng.standard_t(2, shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "counts": lambda rng, shape: rng.lognormal(1, size=shape).round(),
}


@pytest.mark.parametrize("distribution", SKEWED_NOISE)
@pytest.mark.parametrize("shape", [(4000, 3), (2000, 1), (300, 10)])
def test_skewed_and_heavy_tailed_noise_is_not_clear(distribution, shape):
    noise = SKEWED_NOISE[distribution](np.random.default_rng(0), shape)
    assert not dc.choose_k(noise, range(2, 9), standardize=True, random_state=0).clear


@pytest.mark.parametrize(
    "X",
    [
        np.exp(normal(3000, 3)) + 40 * np.eye(3)[np.arange(3000) % 3],
        np.r_[normal(2000, 3), normal(10, 3, seed=1) + 50],
        np.r_[B, [[1e3, 1e3]]],
        normal(24, 2) / 20 + np.eye(3, 2)[np.arange(24) % 3],
        np.eye(3).repeat(50, axis=0),
    ],
    ids=["skewed", "rare", "outlier", "few rows", "duplicates"],
)
def test_separate_groups_are_clear(X):
    assert dc.choose_k(X, range(2, 5) if len(X) > 150 else [2, 3], random_state=0).clear


def test_separate_directions_are_clear():
    assert dc.choose_k(blobs(1000, 20, 4), range(2, 7), metric="cosine", random_state=0).clear


@pytest.mark.parametrize(("value_scale", "weight"), [(9e97, 1e59), (1, 1 / 300)])
def test_choose_k_does_not_depend_on_the_units_of_values_and_weights(value_scale, weight):
    weights = np.full(len(B), weight)
    choice = dc.choose_k(B * value_scale, [2, 3, 4], sample_weight=weights, random_state=0)
    assert (choice.best_k, choice.clear) == (3, True)


def test_directions_without_structure_are_not_clear():
    assert not dc.choose_k(normal(3000, 3), range(2, 12), metric="cosine", random_state=0).clear


def brute_force(labels, distances, n, sign):
    table = pd.DataFrame({"label": labels, "row": np.arange(len(labels)), "key": sign * distances})
    return table.sort_values(["label", "key", "row"]).groupby("label").head(n)


@given(
    seed=st.integers(0, 999),
    n=st.sampled_from([1, 3, 500]),
    metric=st.sampled_from(["euclidean", "manhattan", "cosine"]),
)
def test_nearest_and_farthest_equal_brute_force(monkeypatch, seed, n, metric):
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 700)
    X = blobs(2000, 2, 4, seed)
    X[1000:1500] = X[:500]  # ties go to the earlier row
    model = dc.KMeans(4, metric=metric, init=X[:4], max_iter=2).fit(X)
    distances = cdist(X, model.cluster_centers_, metric.replace("manhattan", "cityblock")).min(
        axis=1
    )
    for method, sign in ((model.nearest, 1), (model.farthest, -1)):
        table, expected = method(X, n), brute_force(model.labels_, distances, n, sign)
        assert_array_equal(table[["label", "row", "id"]], expected[["label", "row", "row"]])
        assert_array_equal(table["rank"], expected.groupby("label").cumcount())
        assert_allclose(table.distance, sign * expected.key, atol=1e-12)


def test_rows_and_ids_of_text_rasters_and_trees(tmp_path, monkeypatch, two_workers):
    monkeypatch.setattr("daskcluster.data.readers.text._RANGE_BYTES", 5000)
    X = blobs(1200, 2, 3)
    X[5] = np.nan
    pd.DataFrame({"name": [f"r{i}" for i in range(1200)], "a": X[:, 0], "b": X[:, 1]}).to_csv(
        tmp_path / "x.csv"
    )
    scene = xr.DataArray(X.reshape(30, 40, 2), dims=("y", "x", "band")).chunk(y=7, x=16)
    for model in (dc.KMeans(3, missing="skip"), dc.AgglomerativeClustering(3, missing="skip")):
        labels = model.fit(dc.read(tmp_path / "x.csv", ids="name")).predict(X)
        distances = np.linalg.norm(X - model.cluster_centers_[labels], axis=1)
        expected = brute_force(labels, distances, 4, -1).query("label >= 0")
        with dask.config.set(scheduler=two_workers):
            table = model.farthest(tmp_path / "x.csv", 4)
        assert_array_equal(table.row, expected.row)
        assert table.id.tolist() == [f"r{row}" for row in expected.row]
        assert_array_equal(model.farthest(scene, 4).row, expected.row)


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
@pytest.mark.parametrize("standardize", [False, True])
def test_profile(kind, standardize):
    frame = pd.DataFrame({"east": B[:, 0], "north": B[:, 1], "same": 4.0})
    model = kind(3, standardize=standardize, random_state=0).fit(frame)
    profile = model.profile().loc[model.labels_[::100]]
    assert_allclose(model.feature_std_, frame.std(), atol=1e-12)
    assert profile["size"].tolist() == [100] * 3
    assert_allclose(profile.spread, 1 / frame.east.std() if standardize else 1, rtol=0.01)
    assert profile.features.tolist()[1:] == ["east +1.4, north -0.7", "north +1.4, east -0.7"]


def test_rounding_noise_does_not_stand_out_in_a_profile():
    X = np.c_[[0, 1, 10, 11], [1, 1, 1 - 2.0**-52, 1 - 2.0**-52]]
    profile = dc.KMeans(2, random_state=0).fit(X).profile()
    assert sorted(profile.features) == ["x0 +0.9", "x0 -0.9"]


def test_the_commands(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = blobs(600, 2, 4, spread=20)
    pd.DataFrame({"name": [f"=r{i}" for i in range(600)], "a": X[:, 0], "b": X[:, 1]}).to_csv(
        "x.csv", index=False
    )
    facts = json.loads(run("choose-k x.csv -k 2-6,9 --ids name --model m.npz --json")[1])
    assert (facts["best_k"], facts["clear"], [row["k"] for row in facts["table"]]) == (
        4,
        True,
        [2, 3, 4, 5, 6, 9],
    )
    assert "k = 4 scores best" in run("choose-k x.csv -k 2-6")[1]
    expected = dc.load("m.npz").farthest("x.csv", 2)
    assert run("nearest m.npz x.csv -n 2 --farthest --out n.csv")[0] == 0
    assert pd.read_csv("n.csv").id.tolist() == [f"'{name}" for name in expected.id]
    assert len(run("nearest m.npz x.csv -n 2")[1].splitlines()) == 9


def test_three_cultivars_of_wine_are_clear():
    choice = dc.choose_k(load_wine().data, range(2, 11), standardize=True, random_state=0)
    assert (choice.best_k, choice.clear) == (3, True)
