import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from benchmarks import workloads

from .support import CountingArray, assert_consistent, blobs, normal


def one_more_step(model, X, weights=None):
    """The shift of a NumPy Lloyd step, in units of the data's variance."""
    X, centres = X.astype(float), model.cluster_centers_.astype(float)
    labels = cdist(X, centres).argmin(axis=1)
    weights = np.ones(len(X)) if weights is None else weights
    means = [np.average(X[labels == c], 0, weights[labels == c]) for c in range(len(centres))]
    return np.square(means - centres).sum() / X.var(axis=0).mean()


@pytest.mark.parametrize("weighted", [False, True])
def test_ends_within_tol_in_few_reads(weighted):
    X = workloads.array(400_000, 8, 20)
    weights = np.random.default_rng(0).lognormal(size=len(X)) if weighted else None
    counting = CountingArray(X, 8)
    model = dc.KMeans(20, random_state=0).fit(dc.read(counting.array, cache=False), None, weights)
    assert counting.loads.max() == model.n_passes_ <= 8
    assert one_more_step(model, X, weights) <= 1e-4
    assert_consistent(model, X, weights)


def test_small_input_ends_at_a_fixed_point():
    X = normal(3000, 3)
    model = dc.KMeans(12, random_state=0).fit(X)
    assert one_more_step(model, X) < 1e-25
    assert model.n_passes_ == 2


def test_tol_zero_ends_at_a_fixed_point():
    X = blobs(150_000, 2, 6)
    assert one_more_step(dc.KMeans(10, tol=0, random_state=0).fit(X), X) < 1e-25


def test_better_than_ten_restarts():
    X = blobs(5000, 2, 60, spread=15)
    theirs = sklearn.cluster.KMeans(50, n_init=10, random_state=0).fit(X)
    assert dc.KMeans(50, random_state=0).fit(X).inertia_ < theirs.inertia_


def test_reaching_max_iter_warns():
    X = normal(200_000, 8)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = dc.KMeans(20, max_iter=1, random_state=0).fit(X)
    assert model.n_iter_ == 1
    assert_consistent(model, X)


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])
def test_a_few_heavy_rows_count(kind):
    X, weights = normal(300_000, 2), np.ones(300_000)
    X[:3], weights[:3] = [[0, 0], [1, 0], [0, 1]], 1e9
    centres = kind(3, random_state=0).fit(X, sample_weight=weights).cluster_centers_
    assert cdist(X[:3], centres).min(axis=1).max() < 1e-2


def test_rare_groups_on_many_scales_are_found():
    rare = np.repeat([[1e3, 0], [0, 1e5], [-1e7, 0], [0, -1e9]], 3, axis=0)
    X = np.concatenate([normal(400_000, 2), rare])
    for seed in range(3):
        model = dc.KMeans(5, random_state=seed).fit(da.from_array(X, (50_000, 2)))
        assert sorted(model.cluster_sizes_) == [3, 3, 3, 3, 400_000]


@pytest.mark.parametrize(
    ("name", "k", "published"), [("kddcup10", 25, 1.088e12), ("spam", 50, 5.77e6)]
)
@pytest.mark.slow
def test_reaches_published_costs(public, name, k, published):
    costs = [dc.KMeans(k, random_state=seed).fit(public(name)).inertia_ for seed in range(5)]
    assert np.median(costs) <= 1.01 * published


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])
def test_units_do_not_matter(kind, scale):
    X = blobs(100_000, 3, 6, spread=10)
    plain, scaled = (kind(6, random_state=0).fit(X * factor) for factor in (1, scale))
    assert_allclose(scaled.inertia_, plain.inertia_ * scale**2, rtol=1e-3)
