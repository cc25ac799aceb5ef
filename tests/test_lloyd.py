import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc

from .support import B, assert_b_result, assert_consistent, blobs, column, normal


@given(
    seed=st.integers(0, 1000),
    columns=st.sampled_from([1, 2, 5, 20]),
    k=st.integers(1, 12),
    max_iter=st.sampled_from([1, 4, 300]),
    tol=st.sampled_from([0, 1e-4, 1e-2]),
    weighted=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_agrees_with_scikit_learn(small_blocks, seed, columns, k, max_iter, tol, weighted, dtype):
    X = blobs(500, columns, 5, seed, spread=2).astype(dtype)
    weights = np.random.default_rng(seed).uniform(0.1, 3, 500) if weighted else None
    parameters = {"init": X[:k].astype(float), "n_init": 1, "max_iter": max_iter, "tol": tol}
    ours = dc.KMeans(k, **parameters).fit(X, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(k, **parameters).fit(X.astype(float), sample_weight=weights)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-6, atol=1e-12)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.cluster_centers_.dtype == dtype
    assert_consistent(ours, X, weights)


@pytest.mark.parametrize("n_empty", [1, 3])
def test_relocation_agrees_with_scikit_learn(small_blocks, n_empty):
    X = np.sort(blobs(1000, 3, 4), axis=0)
    init = np.concatenate([X[::250], 1000 + normal(n_empty, 3)])
    ours, theirs = (
        np.sort(kind(len(init), init=init, n_init=1, max_iter=1).fit(X).cluster_centers_, axis=0)
        for kind in (dc.KMeans, sklearn.cluster.KMeans)
    )
    assert_allclose(ours, theirs)


def test_weights_equal_repeated_rows():
    X, counts = blobs(200, 3, 4), np.random.default_rng(0).integers(4, size=200)
    model = dc.KMeans(4, init=X[:4], tol=0)
    weighted = model.fit(X, sample_weight=counts).cluster_centers_
    assert_allclose(weighted, model.fit(X.repeat(counts, axis=0)).cluster_centers_)


def test_c07_float32_far_from_the_origin():
    X = column(10000, 10001, 10004, 10005, dtype=np.float32)
    model = dc.KMeans(2, init=column(10000, 10005)).fit(X)
    assert_array_equal(model.cluster_centers_, column(10000.5, 10004.5))
    assert model.inertia_ == 1
    assert_array_equal(model.transform(X)[0], [0.5, 4.5])


def test_float64_far_from_the_origin():
    assert_b_result(dc.KMeans(3, random_state=0, tol=0).fit(B + 1e12), shift=1e12)


def test_c10_sums_do_not_stall():
    X = da.from_array(np.tile(column(0, 2, dtype=np.float32), (10_000_000, 1)), -1, name=False)
    model = dc.KMeans(1, algorithm="lloyd").fit(X)
    assert model.cluster_centers_.tolist() == [[1]]
    assert (model.cluster_sizes_[0], model.inertia_) == (20_000_000, 2e7)


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random"])
@pytest.mark.parametrize(("values", "k"), [((0, 5, 9), 5), ((0.1,), 2)])
def test_c15_too_few_distinct_rows(algorithm, init, values, k):
    X = column(*values).repeat(100, axis=0)
    with pytest.warns(ConvergenceWarning, match="too few distinct rows"):
        model = dc.KMeans(k, init=init, algorithm=algorithm, random_state=0).fit(X)
    assert model.n_iter_ <= 10
    assert model.inertia_ == 0
    assert model.cluster_centers_.shape == (k, 1)
    assert np.isfinite(model.cluster_centers_).all()


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_c16_empty_clusters_are_relocated(form):
    X = form(column(0, 1, 10, 11))
    model = dc.KMeans(3, init=column(0, 10, 1000)).fit(X)
    assert model.cluster_sizes_.all()
    assert model.inertia_ == 0.5
    assert_array_equal(model.labels_, model.predict(X))


def test_a_row_without_weight_is_never_a_new_centre():
    X, weights = column(0, 1, 10, 11, 500), [1, 1, 1, 1, 0]
    model = dc.KMeans(3, init=column(0, 10, -1000)).fit(X, sample_weight=weights)
    assert model.cluster_centers_.max() <= 11


@pytest.mark.parametrize("chunks", [(5,), (2, 3), (1,) * 5])
def test_c22_results_belong_to_the_final_centres(chunks):
    X = da.from_array(column(0, 2, 3, 10, 11), (chunks, 1))
    model = dc.KMeans(2, init=column(0, 2), max_iter=1).fit(X)
    assert_array_equal(model.cluster_centers_, column(0, 6.5))
    assert_array_equal(model.labels_.compute(), [0, 0, 0, 1, 1])
    assert model.inertia_ == 45.5


@pytest.mark.parametrize("algorithm", ["lloyd", "auto"])
def test_restarts_share_passes_and_keep_the_best(algorithm):
    X = blobs(3000, 2, 30)
    one, many = (
        dc.KMeans(20, init="random", n_init=n, algorithm=algorithm, random_state=0).fit(X)
        for n in (1, 8)
    )
    assert many.inertia_ < one.inertia_
    assert many.n_passes_ < 4 * one.n_passes_
    assert_consistent(many, X)


def test_other_names_for_lloyd():
    X = blobs(500, 2, 5)
    costs = {
        dc.KMeans(7, algorithm=a, random_state=0).fit(X).inertia_
        for a in ("lloyd", "full", "elkan")
    }
    assert len(costs) == 1


def test_transform_and_score_agree_with_scikit_learn():
    X, weights = blobs(300, 5, 4), np.linspace(0, 2, 300)
    ours, theirs = (
        kind(4, init=X[:4], n_init=1).fit(X) for kind in (dc.KMeans, sklearn.cluster.KMeans)
    )
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert_allclose(ours.transform(da.from_array(X, (70, 2))).compute(), theirs.transform(X))
    assert_allclose(ours.score(X, sample_weight=weights), theirs.score(X, sample_weight=weights))


def test_k_means_function():
    centres, labels, inertia, n_iter = dc.k_means(B, 3, random_state=0, return_n_iter=True)
    assert_allclose(np.square(B - centres[labels]).sum(), inertia)
    assert inertia == pytest.approx(300)
    assert n_iter >= 1
