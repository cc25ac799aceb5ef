import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy as scipy_hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics.pairwise import cosine_similarity

import daskcluster as dc
from daskcluster.hierarchy import linkage

from .support import blobs, column, normal

METHODS = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]
SCIPY_NAMES = {"manhattan": "cityblock", "maximum": "chebyshev", "binary": "jaccard"}
cases = given(seed=st.integers(0, 10**6), rows=st.integers(2, 300), columns=st.integers(1, 9))


def assert_same_tree(ours, theirs):
    assert scipy_hierarchy.is_valid_linkage(ours)
    assert_allclose(ours[:, 2], theirs[:, 2], rtol=1e-7, atol=1e-12)
    assert_array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])


@pytest.mark.parametrize("method", METHODS)
@cases
def test_every_linkage_equals_scipys(method, seed, rows, columns):
    X = normal(rows, columns, seed) + 1000
    expected = scipy_hierarchy.linkage(X, method)
    assert_same_tree(linkage(X, method), expected)
    assert_same_tree(linkage(pdist(X), method), expected)
    assert_same_tree(linkage(squareform(pdist(X)), method, "precomputed"), expected)


@pytest.mark.parametrize("method", METHODS)
def test_thousands_of_rows(method):
    X = normal(2500, 20)
    assert_same_tree(linkage(X, method), scipy_hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", ["centroid", "median", "ward"])
@pytest.mark.parametrize("digits", [0, 12])
def test_a_large_trees_first_search_changes_no_merge(method, digits, monkeypatch):
    X = normal(700, 3).round(digits)
    expected = linkage(X, method)
    monkeypatch.setattr("daskcluster.kernels.linkage._SLIGHT_WORK", 0)
    assert_array_equal(linkage(X, method), expected)


@pytest.mark.parametrize("method", ["centroid", "median", "ward"])
def test_wide_rows_with_and_without_weights(method):
    X, counts = normal(200, 150) + 1000, np.random.default_rng(0).integers(1, 5, 200)
    assert_same_tree(linkage(X, method), scipy_hierarchy.linkage(X, method))
    expected = scipy_hierarchy.linkage(X.repeat(counts, axis=0), method)[-199:, 2]
    assert_allclose(linkage(X, method, weights=counts)[:, 2], expected, rtol=1e-7)


@pytest.mark.parametrize("method", ["single", "complete", "average", "weighted"])
@pytest.mark.parametrize(
    "metric", ["manhattan", "maximum", "minkowski", "canberra", "cosine", "mahalanobis"]
)
@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), rows=st.integers(12, 80), columns=st.integers(3, 7))
def test_every_metric_equals_scipys(method, metric, seed, rows, columns):
    X, options = np.exp(normal(rows, columns, seed)), {"p": 3.5} if metric == "minkowski" else {}
    distances = pdist(X, SCIPY_NAMES.get(metric, metric), **options)
    assert_same_tree(
        linkage(X, method, metric, **options), scipy_hierarchy.linkage(distances, method)
    )


@pytest.mark.parametrize("method", ["single", "complete", "average"])
@pytest.mark.parametrize("metric", ["binary", "canberra", "euclidean"])
@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), rows=st.integers(2, 25))
def test_with_ties_every_merge_is_of_a_nearest_pair(method, metric, seed, rows):
    X = np.random.default_rng(seed).integers(-1, 2, (rows, 4))
    apart = squareform(pdist(X != 0, "jaccard") if metric == "binary" else pdist(X, metric))
    between = {"single": np.min, "complete": np.max, "average": np.mean}[method]
    clusters = {leaf: [leaf] for leaf in range(rows)}
    for node, (left, right, height, _) in enumerate(linkage(X, method, metric), rows):
        pairs = [(a, b) for a in clusters for b in clusters if a < b]
        heights = {(a, b): between(apart[np.ix_(clusters[a], clusters[b])]) for a, b in pairs}
        assert_allclose([heights[left, right], min(heights.values())], height, atol=1e-12)
        clusters[node] = clusters.pop(left) + clusters.pop(right)


@pytest.mark.parametrize("method", [*METHODS, "ward.D", "centroid.D", "median.D"])
@given(seed=st.integers(0, 10**6), rows=st.integers(2, 40))
def test_weights_equal_repeated_rows(method, seed, rows):
    X, counts = normal(rows, 3, seed), np.random.default_rng(seed).integers(1, 5, rows)
    distances, plain = pdist(X.repeat(counts, axis=0)), method.removesuffix(".D")
    heights = scipy_hierarchy.linkage(distances if method == plain else distances**0.5, plain)[:, 2]
    expected = heights[1 - rows :] ** (1 if method == plain else 2)
    for source in (X, pdist(X)):
        assert_allclose(linkage(source, method, weights=counts)[:, 2], expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("method", "heights"),
    [
        ("single", [3, 4]),
        ("complete", [5, 10]),
        ("average", [4, 6.833333]),
        ("mcquitty", [4, 7.5]),
        ("median.D", [3.5, 6.125]),
        ("centroid.D", [3.5, 5.472222]),
        ("ward.D", [4.666667, 13.13333]),
        ("ward.D2", [4.618802, 10.58615]),
    ],
)
def test_heights_of_r(method, heights):
    tree = dc.AgglomerativeClustering(2, linkage=method).fit(column(1, 2, 6, 8, 11))
    assert_allclose(tree.distances_, [1, 2, *heights], rtol=1e-6)
    assert tree.labels_.tolist() == [0, 0, 1, 1, 1]


def test_canberra_of_r_and_of_scipy():
    X = [[1, -2, 0], [-3, 1, 0]]
    assert [linkage(X, metric=name)[0, 2] for name in ("canberra.R", "canberra")] == [3, 2]


def test_us_arrests(public):
    path = Path(__file__).parents[2] / "shared/data/usarrests.csv"
    tree = dc.AgglomerativeClustering(4, linkage="ward.D2", standardize=True)
    tree.fit(dc.read(path, ids="State"))
    assert_allclose(tree.distances_[-3:], [6.461866, 7.188189, 13.516242], rtol=1e-6)
    assert tree.cluster_sizes_.tolist() == [7, 12, 19, 12]
    assert tree.leaf_names_ == pd.read_csv(path).State.tolist()


def test_c30_weighted_ward():
    matrix = linkage(column(0, 2, 5), "ward", weights=[100, 100, 1])
    assert_allclose(matrix, [[1, 2, 4.221585, 2], [0, 3, 20.347457, 3]], rtol=1e-6)
    assert scipy_hierarchy.is_valid_linkage(matrix)


def test_a_large_exponent_does_not_overflow():
    X = normal(20, 3) * 1e6
    assert_allclose(
        linkage(X, metric="minkowski", p=5000), linkage(X, metric="chebyshev"), rtol=1e-3
    )


@pytest.mark.parametrize("method", METHODS)
def test_many_equal_rows(method):
    heights = linkage(column(0, 1).repeat(3000, axis=0), method)[:, 2]
    assert not heights[:-1].any()
    assert heights[-1] > 0


def test_a_list_of_paths_is_not_taken_for_distances(tmp_path):
    X, paths = normal(10, 2), [tmp_path / "a.npy", tmp_path / "b.npy"]
    for path, part in zip(paths, np.split(X, 2), strict=True):
        np.save(path, part)
    assert_array_equal(linkage(paths), linkage(X))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (normal(5, 2), {"method": "ward", "metric": "canberra"}, "only agree with Euclidean"),
        (normal(5, 2), {"method": "centroid", "metric": "cosine"}, "only agree with Euclidean"),
        (normal(5, 2), {"p": 3}, "p only applies"),
        (normal(5, 2), {"weights": [1, 1, 0, 1, 1]}, "above zero"),
        (np.ones(4), {}, "condensed"),
        (np.array([1, -1, 2.0]), {}, "negative"),
        (np.array([1, -1e-3, 2.0]), {}, "negative"),
        (np.array([1, np.nan, 2.0]), {}, "NaN"),
        (np.ones((3, 3)), {"metric": "precomputed"}, "diagonal"),
        (np.triu(np.ones((3, 3)), 1), {"metric": "precomputed"}, "symmetric"),
    ],
)
def test_refusals(X, options, message):
    with pytest.raises(ValueError, match=message):
        linkage(X, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 100])
def test_precomputed_distances_may_be_negative_by_rounding(dtype, offset):
    X = blobs(40, 8, 3) + offset
    distances = 1 - cosine_similarity(np.r_[X, 3 * X].astype(dtype))
    distances[0, 40] = distances[40, 0] = -np.finfo(dtype).eps  # as rounding does on some CPUs
    options = {"metric": "precomputed", "linkage": "average"}
    expected = sklearn.cluster.AgglomerativeClustering(3, **options).fit_predict(distances)
    for source in (distances, squareform(distances, checks=False)):
        tree = dc.AgglomerativeClustering(3, **options).fit(source)
        assert_array_equal(tree.labels_, pd.factorize(expected)[0])
        assert tree.distances_.min() == 0
    assert distances.min() < 0  # the input is unchanged


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_square_distance_matrix_taken_as_rows_gets_scipys_warning(metric):
    matrix = squareform(pdist(normal(12, 3)))
    with pytest.warns(scipy_hierarchy.ClusterWarning, match="uncondensed.*precomputed") as caught:
        tree = linkage(matrix, metric=metric)
    assert [warning.filename for warning in caught] == [__file__]
    assert_same_tree(tree, scipy_hierarchy.linkage(pdist(matrix, SCIPY_NAMES.get(metric, metric))))


def test_the_command_warns_of_a_distance_matrix_taken_as_rows(run, tmp_path):
    np.save(tmp_path / "d.npy", squareform(pdist(normal(12, 3))))
    code, _, errors = run(f"tree {tmp_path}/d.npy --standardize")
    assert code == 0
    assert "--metric precomputed" in errors


def test_other_square_rows_get_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for matrix in (np.ones((4, 4)), np.triu(np.ones((4, 4)), 1), np.eye(4) - 1):
            linkage(matrix)
    assert not caught
