from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.algorithms.sampling import Draw, Sample, Stream
from daskcluster.algorithms.seeding import plusplus
from daskcluster.data.passes import Blocks
from daskcluster.kernels import seeds as seed_kernels
from daskcluster.kernels.forms import SparseRows

from .support import NODES, B, CountingArray, assert_consistent, blobs, in_order, normal

ESTIMATORS = {
    "lloyd": partial(dc.KMeans, algorithm="lloyd"),
    "auto": dc.KMeans,
    "minibatch": dc.MiniBatchKMeans,
}
each_estimator = pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)

WITH_STRAYS = np.concatenate([B, np.full((5, 2), 1e6)])
STRAY_WEIGHTS = np.repeat([2, 0], [300, 5])


def last_rows(rows, n_clusters, random_state):
    return rows[-n_clusters:]


@each_estimator
@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random", last_rows])
def test_c17_no_init_picks_a_row_without_weight(make, init):
    for seed in range(20):
        model = make(3, init=init, n_init=1, random_state=seed)
        assert model.fit(WITH_STRAYS, sample_weight=STRAY_WEIGHTS).cluster_centers_.max() < 102


def test_c17_seeding_functions_pick_no_row_without_weight():
    for seed in range(20):
        options = {"sample_weight": STRAY_WEIGHTS, "random_state": seed}
        assert dc.kmeans_parallel(WITH_STRAYS, 12, **options).max() < 102
        assert dc.kmeans_plusplus(WITH_STRAYS, 12, **options)[1].max() < 300


@each_estimator
def test_c17_default_init(make):
    rough = make is dc.MiniBatchKMeans
    for seed in range(20):
        model = make(3, random_state=seed).fit(WITH_STRAYS, sample_weight=STRAY_WEIGHTS)
        assert_allclose(in_order(model.cluster_centers_), NODES, atol=0.5 if rough else 1e-6)
        assert_allclose(model.inertia_, 600, rtol=0.05 if rough else 1e-6)
        assert_allclose(model.score(WITH_STRAYS, sample_weight=STRAY_WEIGHTS), -model.inertia_)


@each_estimator
def test_c18_a_few_distant_rows_get_a_cluster(make):
    X = np.concatenate([normal(100_000, 2), np.full((20, 2), 1000)])
    for seed in range(10):
        model = make(2, random_state=seed).fit(da.from_array(X, (10_002, 2)))
        assert sorted(model.cluster_sizes_) == [20, 100_000]
    assert_consistent(model, X)


def test_c19_as_many_centres_as_rows():
    X = da.arange(50, chunks=7)[:, None]
    for seed in range(5):
        centres = dc.kmeans_parallel(X, 50, oversampling=0.1, rounds=1, random_state=seed)
        assert_array_equal(np.sort(centres, axis=0), X.compute())
        for algorithm in ("lloyd", "auto"):
            model = dc.KMeans(50, init="random", n_init=1, algorithm=algorithm, random_state=seed)
            assert model.fit(X).inertia_ == 0
            assert len(np.unique(model.cluster_centers_)) == 50


@each_estimator
def test_c20_sorted_grid(make):
    nodes = 20.0 * np.indices((5, 5)).reshape(2, -1).T
    X = nodes.repeat(100, axis=0) + normal(2500, 2)
    best = dc.KMeans(25, init=nodes).fit(X).inertia_
    costs = np.array([make(25, random_state=seed).fit(X).inertia_ for seed in range(10)])
    assert (costs <= 1.01 * best).sum() >= 9


@pytest.mark.parametrize(("k", "published"), [(20, 2.34e7), (50, 6.6e6), (100, 2.4e6)])
def test_parallel_seeding_reaches_the_papers_costs(public, k, published):
    X = public("spam")
    starts = (dc.kmeans_parallel(X, k, random_state=seed) for seed in range(11))
    assert np.median([dc.KMeans(k, init=s).fit(X).inertia_ for s in starts]) <= 1.05 * published


def test_parallel_seeding_takes_a_pass_for_each_round():
    counting = CountingArray(blobs(2000, 2, 9), 4)
    dc.kmeans_parallel(dc.read(counting.array, cache=False), 5, rounds=3, random_state=0)
    assert_array_equal(counting.loads, 3 + 2)  # and one each to survey and to weigh


@pytest.mark.parametrize("lazy", [False, True])
def test_plusplus_returns_rows_and_their_numbers(lazy):
    X = blobs(100_000, 3, 10)
    X[::3] = -1
    data = dc.read(da.from_array(X, (9000, 3)) if lazy else X, nodata=-1)
    centres, numbers = dc.kmeans_plusplus(data, 10, random_state=0)
    assert_array_equal(centres, X[numbers])
    assert len(set(numbers)) == 10
    assert (numbers % 3).all()


def test_lazy_input_is_summarised_for_plusplus_and_callables():
    counting, seen = CountingArray(blobs(300_000, 2, 9), 4), {}

    def init(rows, n_clusters, random_state, sample_weight):
        seen.update(rows=len(rows), weight=sample_weight.sum())
        return rows[random_state.choice(len(rows), n_clusters)]

    for choice in ("k-means++", init):
        model = dc.KMeans(40, init=choice, n_init=1, algorithm="lloyd", max_iter=1, random_state=0)
        assert model.fit(counting.array).n_passes_ <= 5
    assert seen["rows"] < 100_000
    assert_allclose(seen["weight"], 300_000, rtol=0.05)


def test_a_draw_is_bounded_unbiased_and_the_same_in_any_blocks(monkeypatch):
    X = np.arange(1.0, 50_001)[:, None]

    def drawn():
        with Blocks.of([X], None, 1) as blocks:
            return blocks.reduce("draw", lambda b: Draw.of(b, b.rows[:, 0], 5000, 0, Stream(1)))

    whole = drawn().sample()
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 1000)
    draw = drawn()
    assert len(draw) < 5600
    assert_array_equal(draw.sample().numbers, whole.numbers)
    assert_allclose(whole.weights @ whole.rows, X.sum(), rtol=0.05)
    assert set(draw.sample(500).numbers) < set(whole.numbers)
    assert_allclose(draw.sample(500).weights @ draw.sample(500).rows, X.sum(), rtol=0.15)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("distinct", [pytest.param(1, marks=pytest.mark.slow), 300, 6000])
def test_seeds_in_cells_are_distinct_and_nearly_as_good(distinct, sparse):
    rows = np.resize(blobs(distinct, 5, 40), (6000, 5))
    weights = np.tile([1.0, 3.0], 3000)
    held = SparseRows(scipy.sparse.csr_array(rows)) if sparse else rows
    sample, costs = Sample(held, weights, np.arange(6000)), []
    for per_cell in (np.inf, 50):
        seeds = rows[plusplus(sample, 600, Stream(0), per_cell=per_cell)]
        assert len(np.unique(seeds, axis=0)) == min(distinct, 600)
        costs.append(weights @ cdist(rows, seeds, "sqeuclidean").min(axis=1))
    assert costs[1] <= 1.1 * costs[0]


def test_rows_with_nothing_in_common_still_make_small_cells(monkeypatch):
    rows, measured = SparseRows(scipy.sparse.eye_array(20_000, format="csr")), []
    measure = seed_kernels.squared_distances
    monkeypatch.setattr(
        seed_kernels,
        "squared_distances",
        lambda *given: measured.append(len(given[0])) or measure(*given),
    )
    sample = Sample(rows, np.ones(len(rows)), np.arange(len(rows)))
    assert len(set(plusplus(sample, 1000, Stream(0), 2, per_cell=100))) == 1000
    assert max(measured) <= 2000


def test_many_far_groups_each_get_a_centre():
    X = blobs(12_000, 16, 400, spread=10)
    assert dc.KMeans(400, random_state=0).fit(X).inertia_ < 16 * len(X)
