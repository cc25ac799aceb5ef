import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc

from .support import B, assert_b_result, assert_consistent, assert_same_bits, blobs, normal
from .test_seeding import each_estimator


def assert_agrees(model, X, distances, squared):
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(model.transform(X), distances, rtol=1e-6, atol=1e-7)
    assert_allclose(
        [model.inertia_, -model.score(X)], (distances.min(axis=1) ** (1 + squared)).sum()
    )


def test_c14_cosine():
    X = np.array([[1.0, 0], [0, 100]])
    assert_allclose(
        dc.KMeans(1, metric="cosine").fit(X).cluster_centers_, [[0.70711] * 2], atol=1e-5
    )
    X = np.concatenate([X, [[0, 0]]])
    with pytest.raises(ValueError, match=r'zeros in row 2.*missing="skip"'):
        dc.KMeans(1, metric="cosine").fit(X)
    assert dc.KMeans(1, metric="cosine", missing="skip").fit(X).labels_.tolist() == [0, 0, -1]


@each_estimator
@pytest.mark.parametrize("rows", [900, 90_000])
def test_cosine(make, rows):
    X = (blobs(rows, 6, 5) * np.exp(3 * normal(rows, 1))).astype("f4")
    model = make(5, metric="cosine", random_state=0).fit(X)
    assert_agrees(model, X, cdist(X, model.cluster_centers_, "cosine"), squared=False)
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    sums = np.array([units[model.labels_ == c].sum(axis=0, dtype=float) for c in range(5)])
    assert_allclose(
        model.cluster_centers_, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=0.02
    )
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


def test_rows_that_cancel_out_keep_a_unit_centre():
    model = dc.KMeans(1, metric="cosine").fit([[1, 0], [-1, 0]])
    assert (np.linalg.norm(model.cluster_centers_), model.inertia_) == (1, 2)


@each_estimator
def test_standardize(small_blocks, tmp_path, make):
    X = np.c_[blobs(600, 3, 4) * [1e6, 1, 1e-3] + 50, np.full(600, 7.1)]
    deviations = np.r_[X[:, :3].std(axis=0, ddof=1), 1]
    model = make(4, standardize=True, random_state=0).fit(X)
    assert_agrees(
        model, X, cdist(X / deviations, model.cluster_centers_ / deviations), squared=True
    )
    assert_allclose(model.cluster_centers_[:, 3], 7.1)
    model.save(tmp_path / "m.npz")
    assert_array_equal(dc.load(tmp_path / "m.npz").transform(X), model.transform(X))


def test_init_is_in_original_units_and_weights_count_as_repeats():
    X, counts = blobs(300, 2, 3) * [1000, 1], np.random.default_rng(0).integers(4, size=300)
    repeated = X.repeat(counts, axis=0)
    deviations = repeated.std(axis=0, ddof=1)
    expected = dc.KMeans(3, init=X[:3] / deviations, tol=0).fit(repeated / deviations)
    for init in (X[:3], lambda rows, k, random_state: X[:3]):
        model = dc.KMeans(3, init=init, standardize=True, tol=0, algorithm="lloyd")
        assert_allclose(
            model.fit(X, None, counts).cluster_centers_, expected.cluster_centers_ * deviations
        )
        assert_allclose(model.inertia_, expected.inertia_)


@each_estimator
@pytest.mark.parametrize("singular", [False, True])
def test_mahalanobis(small_blocks, make, singular):
    X = blobs(500, 3, 4) @ normal(3, 3, 1) * [1, 1e4, 1e-3]
    stored = np.c_[X, X[:, 0] - X[:, 1], np.ones(500)] if singular else X
    model = make(4, metric="mahalanobis", random_state=0).fit(stored)
    inverse = np.linalg.inv(np.cov(X.T))
    assert_agrees(
        model, stored, cdist(X, model.cluster_centers_[:, :3], "mahalanobis", VI=inverse), True
    )


def test_mahalanobis_does_not_blow_up_float32_rounding():
    X = blobs(2000, 2, 3) + 100
    stored = np.c_[X, X.sum(axis=1)].astype("f4")
    assert_allclose(dc.KMeans(1, metric="mahalanobis").fit(stored).inertia_, 2 * 1999, rtol=1e-4)


@given(
    seed=st.integers(0, 1000),
    rows=st.sampled_from([9, 200, 3000]),
    rounded=st.booleans(),
    weighted=st.booleans(),
    algorithm=st.sampled_from(["auto", "lloyd"]),
)
def test_k_medians_equal_numpys(seed, rows, rounded, weighted, algorithm):
    X = blobs(rows, 3, 3, seed) * [1, 1e5, 1e-4]
    X = X.round() if rounded else X
    counts = np.random.default_rng(seed).integers(1, 4, rows) if weighted else np.ones(rows, int)
    model = dc.KMeans(3, metric="manhattan", tol=0, algorithm=algorithm, random_state=seed)
    labels = model.fit(X, sample_weight=counts).labels_
    expected = [
        np.median(X[labels == c].repeat(counts[labels == c], axis=0), axis=0) for c in range(3)
    ]
    assert_array_equal(model.cluster_centers_, expected)
    assert_allclose(model.inertia_, counts @ cdist(X, expected, "cityblock").min(axis=1))


def test_k_medians_out_of_core(two_workers):
    X = blobs(200_000, 2, 4, spread=10).astype("f4")
    data = dc.read(da.from_array(X, (40_000, 2)), cache=False)
    model = dc.KMeans(4, metric="manhattan", tol=0, random_state=0).fit(data)
    labels = model.labels_.compute()
    assert_array_equal(labels, cdist(X, model.cluster_centers_, "cityblock").argmin(axis=1))
    assert_array_equal(
        model.cluster_centers_, [np.median(X[labels == c], axis=0) for c in range(4)]
    )
    with dask.config.set(scheduler=two_workers):
        assert_same_bits(model, dc.KMeans(4, metric="manhattan", tol=0, random_state=0).fit(data))


def test_mini_batch_refuses_medians():
    with pytest.raises(ValueError, match="use KMeans"):
        dc.MiniBatchKMeans(metric="manhattan").fit(B)


def sparse_rows(rows, columns, per_row, seed=0):
    rng = np.random.default_rng(seed)
    indices, starts = rng.integers(columns, size=rows * per_row), np.arange(rows + 1) * per_row
    return scipy.sparse.csr_array(
        (rng.uniform(0.1, 3, len(indices)), indices, starts), (rows, columns)
    )


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    options=st.sampled_from(
        [{}, {"metric": "cosine"}, {"standardize": True}, {"metric": "manhattan"}]
    ),
    scale=st.sampled_from([1, 1e-25, 1e25]),
)
def test_sparse_equals_dense(small_blocks, seed, options, scale):
    X, weights = sparse_rows(300, 40, 6, seed) * scale, np.linspace(0, 2, 300)
    start = X[:5].toarray() + 0.01 * scale * normal(5, 40)
    sparse, dense = (
        dc.KMeans(5, init=start, max_iter=6, **options).fit(rows, sample_weight=weights)
        for rows in (X, X.toarray())
    )
    assert_array_equal(sparse.labels_, dense.labels_)
    assert_allclose(
        sparse.cluster_centers_,
        dense.cluster_centers_,
        atol=1e-12 * scale + 1e-12 * ("metric" in options),
    )
    # A cluster of one row costs 0 or a rounding error.
    assert_allclose(sparse.cluster_inertia_, dense.cluster_inertia_, atol=1e-12 * dense.inertia_)
    assert_allclose(
        sparse.transform(X),
        dense.transform(X.toarray()),
        atol=1e-12 * scale + 1e-12 * bool(options),
    )


@each_estimator
@pytest.mark.parametrize(
    "kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array, scipy.sparse.csc_array]
)
def test_c05_b_as_a_sparse_matrix(make, kind):
    model = make(3, random_state=0).fit(kind(B + 1e7))
    assert_consistent(model, B + 1e7)
    assert_allclose(model.inertia_, 300, rtol=0.05)


@each_estimator
def test_c05_a_million_columns_stay_sparse(make):
    X = sparse_rows(2000, 1_000_000, 5)
    blocks = [
        da.from_delayed(dask.delayed(X[i : i + 500]), (500, 10**6), float)
        for i in range(0, 2000, 500)
    ]
    tracemalloc.start()
    model = make(3, random_state=0).fit(da.concatenate(blocks))
    labels, peak = model.labels_.compute(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7e8
    assert_array_equal(np.bincount(labels), model.cluster_sizes_)
    X.sum_duplicates()
    assert_allclose(
        model.inertia_,
        X.power(2).sum() - model.cluster_sizes_ @ np.square(model.cluster_centers_).sum(1),
        rtol=1e-3,
    )


def test_sparse_files_missing_values_and_trees(tmp_path):
    scipy.sparse.save_npz(
        tmp_path / "b.npz", scipy.sparse.csr_array(np.concatenate([B, [[np.nan, 0]]]))
    )
    with pytest.raises(ValueError, match="NaN in row 300"):
        dc.KMeans(3).fit(tmp_path / "b.npz")
    for model in (
        dc.KMeans(3),
        dc.AgglomerativeClustering(3),
        dc.AgglomerativeClustering(3, n_leaves=9),
    ):
        assert_b_result(model.set_params(missing="skip", random_state=0).fit(tmp_path / "b.npz"))
        assert model.labels_.compute()[-1] == -1


@pytest.mark.parametrize("options", [{"standardize": True}, {"metric": "mahalanobis"}])
@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
@pytest.mark.parametrize(("dtype", "constant"), [("f8", 1), ("f8", -3e20), ("f4", 1), ("f4", 1e9)])
def test_a_column_that_varies_only_by_rounding_is_constant(kind, options, dtype, constant):
    rounded = np.array([1, 1 - np.finfo(dtype).eps] * 4, dtype) * constant
    X = np.c_[[0, 1, 2, 3, 10, 11, 12, 13], rounded].astype(dtype)
    model = kind(2, random_state=0, **options).fit(X)
    assert (model.labels_ != model.labels_[0]).tolist() == [False] * 4 + [True] * 4
    assert_allclose(model.cluster_centers_[:, 1], constant, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e12), ("f4", 1e5), ("i8", 2**50)])
def test_small_variation_about_a_large_offset_is_standardized(dtype, offset):
    X = (offset + np.array([[0], [1]] * 4)).astype(dtype)
    model = dc.KMeans(2, standardize=True, random_state=0).fit(X)
    assert_allclose(model.transform(X).max(), 1 / np.std([0, 1] * 4, ddof=1), rtol=0.2)


@pytest.mark.parametrize(
    "model",
    [
        dc.KMeans(5),
        dc.KMeans(5, algorithm="lloyd"),
        dc.MiniBatchKMeans(5),
        dc.AgglomerativeClustering(5, n_leaves=30),
    ],
    ids=["auto", "lloyd", "minibatch", "tree"],
)
@pytest.mark.parametrize(
    ("value_scale", "weight"), [(1, 2.0**199), (2.0**327, 2.0**199), (1, 2.0**-400)]
)
def test_values_and_weights_near_their_limits_give_the_same_clusters(model, value_scale, weight):
    X = blobs(70_000, 2, 5)
    model.set_params(random_state=0)
    expected = model.fit(X, sample_weight=np.ones(len(X))).cluster_centers_
    model.fit(X * value_scale, sample_weight=np.full(len(X), weight))
    assert_allclose(model.cluster_centers_ / value_scale, expected, atol=1e-9)
    assert_allclose(model.cluster_weights_.sum(), len(X) * weight)


def test_the_limit_on_weights_still_applies_to_the_users():
    with pytest.raises(ValueError, match=r"2e\+60 in row 0.* between 0 and 1e\+60"):
        dc.MiniBatchKMeans(3).fit(B, sample_weight=np.full(300, 2e60))
