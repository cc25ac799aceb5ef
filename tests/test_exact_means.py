"""Where the last Lloyd step would change no label, the default fit returns exact means."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.algorithms import boundary
from daskcluster.algorithms.metrics import EUCLIDEAN
from daskcluster.algorithms.totals import sweep
from daskcluster.data.passes import Blocks

from .support import CountingArray, assert_consistent, assert_same_bits, blobs, normal

#: More rows than the summary holds, so that the search sees only a sample.
ROW_COUNT = 90_000


def make_blobs(centers, scales=1):
    centers = np.array(centers, float)
    labels = np.arange(ROW_COUNT) % len(centers)
    scales = np.broadcast_to(scales, centers.shape)
    return centers[labels] + scales[labels] * normal(ROW_COUNT, centers.shape[1])


def compute_means(X, labels, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    masks = [np.asarray(labels) == label for label in np.unique(labels)]
    return np.array([np.average(X[mask].astype(float), 0, weights[mask]) for mask in masks])


def assert_exact_means(model, X, weights=None):
    expected = compute_means(X, model.predict(X), weights).astype(X.dtype)
    assert_allclose(model.cluster_centers_, expected, rtol=1e-11, atol=1e-11)
    assert_consistent(model, X, weights)
    assert model.cost_history_[-1] == model.inertia_


FAR_BLOBS = make_blobs(100 * np.eye(3))


def test_one_center_is_the_mean_without_an_extra_pass():
    X = (np.arange(330_000) % 7.0)[:, None]
    counting = CountingArray(X, 3)
    model = dc.KMeans(1, random_state=0).fit(dc.read(counting.array, cache=False))
    assert counting.loads.max() == 3  # survey, summary and one finishing pass
    assert_exact_means(model, X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_centers_of_far_blobs_are_exact_means(algorithm, is_weighted, dtype):
    X = FAR_BLOBS.astype(dtype)
    weights = np.random.default_rng(0).integers(4, size=len(X)) / 3 if is_weighted else None
    model = dc.KMeans(3, algorithm=algorithm, random_state=0).fit(X, sample_weight=weights)
    assert_exact_means(model, X, weights)


@pytest.mark.parametrize(
    ("centers", "scales"),
    [
        ([[0, 0], [14, 0]], [1, 4]),
        ([[0, 0], [9, 0], [1e4, 0]], 1),
        ([[0, 0], [20, 0], [1e6, 0], [1e6, 20]], 1),
        ([[0, 0], [400, 0], [1e5, 0]], [[1], [1], [50]]),
    ],
    ids=["elongated", "near pair", "distant pairs", "unequal spreads"],
)
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_centers_are_exact_means_for_any_separated_shape(convert, centers, scales):
    X = make_blobs(centers, scales)
    assert_exact_means(dc.KMeans(len(centers), random_state=0).fit(convert(X)), X)


@pytest.mark.parametrize("options", [{"standardize": True}, {"metric": "mahalanobis"}])
def test_centers_are_exact_means_in_a_rescaled_space(options):
    X = FAR_BLOBS[:, :2] * [1e3, 1]
    model = dc.KMeans(3, random_state=0, **options).fit(X)
    assert_allclose(model.cluster_centers_, compute_means(X, model.labels_), atol=1e-7)
    assert_array_equal(model.labels_, model.predict(X))
    assert_allclose(model.inertia_, -model.score(X), rtol=1e-10)


def test_cosine_centers_are_exact_mean_directions():
    model = dc.KMeans(3, metric="cosine", random_state=0).fit(FAR_BLOBS)
    directions = FAR_BLOBS / np.linalg.norm(FAR_BLOBS, axis=1, keepdims=True)
    means = compute_means(directions, model.labels_)
    expected = means / np.linalg.norm(means, axis=1, keepdims=True)
    assert_allclose(model.cluster_centers_, expected, atol=1e-12)
    assert_allclose(model.inertia_, -model.score(FAR_BLOBS), rtol=1e-10)


def test_choose_k_returns_exact_means():
    assert_exact_means(dc.choose_k(FAR_BLOBS, [2, 3], random_state=0).best_model, FAR_BLOBS)


def test_exact_means_have_the_same_bits_on_a_cluster(two_workers):
    X = make_blobs([[0, 0], [9, 0], [1e3, 0]])
    chunked = da.from_array(X, (30_000, 2))
    local = dc.KMeans(3, random_state=0).fit(chunked)
    assert_exact_means(local, X)
    with dask.config.set(scheduler=two_workers):
        assert_same_bits(dc.KMeans(3, random_state=0).fit(chunked), local)


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_clusters_keep_consistent_labels_and_costs(seed):
    X = blobs(ROW_COUNT, 2, 4, seed, spread=2)
    assert_consistent(dc.KMeans(4, random_state=seed).fit(X), X)


@pytest.mark.parametrize("retained_count", [0, 3, 256])
def test_the_proof_accepts_no_step_that_changes_a_label(monkeypatch, small_blocks, retained_count):
    monkeypatch.setattr(boundary, "_MAX_ROWS", retained_count)
    rng = np.random.default_rng(0)
    outcomes = set()
    for seed in range(60):
        X = blobs(200, 2, 3, seed)
        old_centers = X[:3]
        new_centers = old_centers + rng.normal(size=(3, 2)) * 10 ** rng.uniform(-3, 0, (3, 1))
        # A row without weight still has a label.
        with Blocks.of([X], rng.integers(2, size=200).astype(float), 3) as blocks:
            totals = blocks.reduce(*sweep("test", old_centers, EUCLIDEAN, gaps=True, max_margin=10))
        old_labels = cdist(X, old_centers).argmin(axis=1)
        is_unchanged = np.array_equal(cdist(X, new_centers).argmin(axis=1), old_labels)
        outcomes.add((is_unchanged, totals.boundary.proves_same_labels(old_centers, new_centers)))
    assert outcomes >= {(True, True), (False, False)}
    assert (False, True) not in outcomes
    assert retained_count < 200 or (True, False) not in outcomes
