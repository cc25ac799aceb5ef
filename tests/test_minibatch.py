import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc

from .support import NODES, B, CountingArray, assert_consistent, blobs, column, in_order, normal


def test_c27_sorted_rows():
    X = B.repeat(100, axis=0)
    for seed in range(10):
        model = dc.MiniBatchKMeans(3, batch_size=256, random_state=seed)
        model.fit(da.from_array(X, (1000, 2)))
        assert_allclose(in_order(model.cluster_centers_), NODES, atol=0.5)
        assert_consistent(model, X)


def test_c28_nearly_as_many_centres_as_rows():
    X = column(*range(16)) ** 2
    for seed in range(10):
        assert len(set(dc.MiniBatchKMeans(13, random_state=seed).fit(X).labels_)) == 13
    with pytest.raises(ValueError, match=r"n_samples=2 .*n_clusters=13"):
        dc.MiniBatchKMeans(13).partial_fit(X[:2])


def test_c29_weights_count_across_batches():
    model = dc.MiniBatchKMeans(1).partial_fit(column(0, 0), sample_weight=[1, 1])
    model.partial_fit(column(10, 10), sample_weight=[9, 9])
    assert_allclose(model.cluster_centers_, [[9]])


def test_finds_sixteen_blobs():
    nodes = 6.0 * np.indices((4, 4)).reshape(2, -1).T
    X = nodes.repeat(6250, axis=0) + normal(100_000, 2)
    for seed in range(5):
        centres = dc.MiniBatchKMeans(16, random_state=seed).fit(X).cluster_centers_
        assert cdist(nodes, centres).min(axis=1).max() < 0.2


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_blocks_improve_on_a_small_summary_within_three_reads(monkeypatch, order):
    X = blobs(200_000, 8, 50)
    X = X[X[:, 0].argsort()] if order == "sorted" else X
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 5000)
    best = dc.KMeans(50, random_state=0).fit(X).inertia_
    monkeypatch.setattr("daskcluster.algorithms.summary._MOST_BYTES", 112 * 1000)
    counting = CountingArray(X, 40)
    model = dc.MiniBatchKMeans(50, random_state=0).fit(dc.read(counting.array, cache=False))
    assert counting.loads.max() == model.n_passes_ == 3
    assert_consistent(model, X)
    costs = [model.set_params(random_state=seed).fit(X).inertia_ for seed in range(3)]
    assert min(costs) < 1.02 * best  # 20 rows a centre alone leave 5%


def test_a_summary_that_suffices_takes_two_reads():
    assert dc.MiniBatchKMeans(5).fit(da.from_array(blobs(200_000, 2, 5))).n_passes_ == 2


def test_stopping():
    X = normal(20_000, 4)

    def fit(**parameters):
        return dc.MiniBatchKMeans(8, random_state=0, max_iter=30, **parameters).fit(X)

    endless = fit(max_no_improvement=None)
    assert endless.n_iter_ == 30
    assert fit().n_iter_ < 30
    assert fit(max_no_improvement=None, tol=1).n_iter_ == 1
    assert fit(max_no_improvement=None, batch_size=100).n_steps_ > 9 * endless.n_steps_


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_starved_centres_are_reseeded(method):
    def trained(ratio):
        model = dc.MiniBatchKMeans(3, init=[[0, 0], [50, 50], [9e3, 9e3]], reassignment_ratio=ratio)
        return getattr(model.set_params(random_state=0), method)(B)

    assert trained(0.01).cluster_sizes_.all()
    assert not trained(0).cluster_sizes_.all()


def test_a_stream_reseeds_a_centre_that_starves_later():
    model = dc.MiniBatchKMeans(2, init=[[-1, 0], [1, 0]], random_state=0)
    model.partial_fit(normal(100, 2))
    for seed in range(3):
        rows = normal(20_000, 2, seed) - np.array([30, 0])
        rows[::2, 1] += 20
        model.partial_fit(rows)
    assert (model.cluster_centers_[:, 0] < -20).all()
    assert model.cluster_sizes_.all()


def test_a_stream_keeps_the_centre_of_a_rare_distant_group():
    first = np.concatenate([normal(5000, 2), np.full((3, 2), 500)])
    model = dc.MiniBatchKMeans(2, random_state=0).partial_fit(first)
    for seed in range(1, 20):
        model.partial_fit(normal(5000, 2, seed))
    assert model.cluster_centers_.max() == 500


def test_partial_fit_is_a_running_mean_and_survives_saving(tmp_path):
    chunks = np.array_split(np.random.default_rng(0).permutation(B).astype("f4"), [100, 101, 200])
    model = dc.MiniBatchKMeans(3, random_state=0).partial_fit(chunks[0])
    model.partial_fit(chunks[1]).save(tmp_path / "m.npz")
    loaded = dc.load(tmp_path / "m.npz")
    for chunk in (chunks[2], chunks[2][:0], chunks[3]):
        model.partial_fit(chunk)
        loaded.partial_fit(da.from_array(chunk, 30))
    assert_allclose(in_order(model.cluster_centers_), NODES, atol=1e-5)
    assert_array_equal(loaded.cluster_centers_, model.cluster_centers_)
    assert_consistent(loaded, chunks[3])


@pytest.mark.parametrize("labelled", [True, False])
def test_partial_fit_goes_on_from_fit(labelled):
    model = dc.MiniBatchKMeans(1, compute_labels=labelled).fit(column(0, 0, 0))
    assert_allclose(model.partial_fit(column(8)).cluster_centers_, [[2]])


def test_reseeding_that_brings_nothing_ends_the_training(monkeypatch):
    monkeypatch.setattr("daskcluster.algorithms.minibatch.Training.reseed", lambda *_: True)
    assert dc.MiniBatchKMeans(3, random_state=0).fit(B).n_iter_ < 20


def test_the_quick_setting_takes_two_epochs_and_labels_every_row():
    X = blobs(30_000, 40, 300)
    quick = dc.MiniBatchKMeans(600, max_iter=2, random_state=0).fit(X)
    assert (quick.n_iter_, quick.n_passes_) == (2, 2)
    assert_consistent(quick, X)
    assert quick.inertia_ < 1.1 * dc.MiniBatchKMeans(600, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_without_compute_labels_the_same_centres_take_a_read_less(method, metric):
    X, models, reads = blobs(60_000, 4, 6), {}, {}
    for labelled in (True, False):
        counting = CountingArray(X, 4)
        model = dc.MiniBatchKMeans(6, compute_labels=labelled, metric=metric, random_state=0)
        models[labelled] = getattr(model, method)(dc.read(counting.array, cache=False))
        reads[labelled] = counting.loads.max()
    assert reads[False] == models[False].n_passes_ == reads[True] - 1
    assert_array_equal(models[False].cluster_centers_, models[True].cluster_centers_)
    assert models[False].score(X) == pytest.approx(-models[True].inertia_)


def test_without_compute_labels_no_figure_is_stale_or_guessed(tmp_path):
    model = dc.MiniBatchKMeans(3, random_state=0).fit(B).set_params(compute_labels=False)
    labels = model.fit_predict(B)
    assert np.bincount(labels).tolist() == [100] * 3
    model.save(tmp_path / "m.npz")
    for each in (model, dc.load(tmp_path / "m.npz")):
        for name in ("labels_", "inertia_", "cluster_sizes_", "cluster_inertia_", "n_skipped_"):
            with pytest.raises(AttributeError, match="compute_labels=True"):
                getattr(each, name)
        counts = each.write_labels(B, tmp_path / "l.npy", overwrite=True)
        assert counts.tolist() == [100, 100, 100, 0]
        assert_array_equal(np.load(tmp_path / "l.npy"), labels)


def test_without_compute_labels_bad_rows_and_too_few_are_still_reported():
    model, X = dc.MiniBatchKMeans(3, compute_labels=False), normal(100_000, 2)
    X[77_777, 1] = np.nan
    with pytest.raises(ValueError, match="row 77777"):
        model.fit(X)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model.fit(column(*[0.1, 0.7] * 5000))
