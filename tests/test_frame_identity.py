"""A Dask DataFrame may reorder its rows on each evaluation, but may not change them."""

import itertools

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

from .support import B, assert_b_result, blobs

X = blobs(6000, 2, 3)
FRAME = pd.DataFrame(X, columns=["x", "y"]).assign(g=np.arange(6000) % 7, w=np.abs(X[:, 0]))
FEATURES = ["x", "y"]


@pytest.fixture(params=["set_index", "permutation"])
def shuffled(request):
    """FRAME, with another row order in each evaluation."""
    frame = dd.from_pandas(FRAME, npartitions=6)
    if request.param == "set_index":
        return frame.set_index("g")
    seeds = itertools.count()
    return frame.map_partitions(
        lambda part: part.sample(frac=1, random_state=next(seeds)), meta=FRAME[:0]
    )


def test_scores_see_rows_and_labels_from_one_evaluation(shuffled):
    model = dc.KMeans(3, random_state=0).fit(shuffled[FEATURES])
    expected = sklearn.metrics.calinski_harabasz_score(X, model.predict(X))
    for labels in (model.predict(shuffled), model.labels_):
        score = dc.metrics.calinski_harabasz_score(shuffled[FEATURES], labels)
        assert score == pytest.approx(expected)
    score = dc.metrics.davies_bouldin_score(dc.read(shuffled, columns=FEATURES), model.labels_)
    assert score == pytest.approx(sklearn.metrics.davies_bouldin_score(X, model.predict(X)))
    score = dc.metrics.adjusted_rand_score(shuffled.x > 0, model.labels_)
    assert score == pytest.approx(
        sklearn.metrics.adjusted_rand_score(X[:, 0] > 0, model.predict(X))
    )


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_weights_from_the_same_frame_stay_with_their_rows(shuffled, two_workers, scheduler):
    with dask.config.set(scheduler=two_workers if scheduler == "cluster" else scheduler):
        model = dc.KMeans(1).fit(shuffled[FEATURES], sample_weight=shuffled.w * 2)
    assert_allclose(model.cluster_centers_[0], np.average(X, 0, FRAME.w))


def test_lazy_labels_can_be_assigned_to_a_shuffled_frame(shuffled):
    data = dc.read(shuffled, columns=FEATURES, cache=False)
    model = dc.KMeans(3, standardize=True).fit(data)
    labeled = shuffled.assign(label=model.labels_).compute()
    assert_array_equal(labeled.label, model.predict(labeled))


def test_positional_labels_need_a_stable_order():
    seeds = itertools.count()
    frame = dd.from_pandas(FRAME[FEATURES], npartitions=6).map_partitions(
        lambda part: part.sample(frac=1, random_state=next(seeds)), meta=FRAME[FEATURES][:0]
    )
    with pytest.raises(ValueError, match=r"row order.*persist\(\)"):
        dc.metrics.calinski_harabasz_score(frame, np.arange(6000) % 3)
    with pytest.raises(ValueError, match=r"row order.*persist\(\)"):
        dc.KMeans(3).fit(frame, sample_weight=FRAME.w.to_numpy())


@pytest.mark.parametrize("rows_as", ["frame", "array", "numpy"])
def test_columns_from_another_evaluation_of_a_disk_shuffle_are_refused(rows_as):
    def fit_weighted(frame, weights):
        rows = frame[FEATURES]
        if rows_as != "frame":
            rows = rows.to_dask_array(lengths=True) if rows_as == "array" else rows.compute()
        return dc.KMeans(1).fit(rows, sample_weight=weights)

    frame = dd.from_pandas(FRAME, npartitions=6).set_index("g", shuffle_method="disk")
    for weights in [frame.w.values] + ([] if rows_as == "numpy" else [frame.w.compute()]):
        with pytest.raises(ValueError, match=r"disk shuffle.*persist\(\)"):
            fit_weighted(frame, weights)
    frame = frame.persist()
    model = fit_weighted(frame, frame.w.values)
    assert_allclose(model.cluster_centers_[0], np.average(X, 0, FRAME.w))


def test_weights_from_the_same_shuffled_array_are_accepted():
    frame = dd.from_pandas(FRAME, npartitions=6).set_index("g", shuffle_method="disk")
    array = frame.to_dask_array(lengths=True)
    model = dc.KMeans(1).fit(array[:, :2], sample_weight=array[:, 2])
    assert_allclose(model.cluster_centers_[0], np.average(X, 0, FRAME.w))


@pytest.mark.parametrize("as_array", [False, True])
def test_a_peer_to_peer_shuffle_runs_on_a_cluster(client, as_array, tmp_path):
    frame = dd.from_pandas(FRAME, npartitions=6).set_index("g", shuffle_method="p2p")
    rows = frame[FEATURES].values if as_array else frame[FEATURES]
    model = dc.KMeans(1).fit(dc.read(rows, cache=False), sample_weight=frame.w)
    assert_allclose(model.cluster_centers_[0], np.average(X, 0, FRAME.w))
    assert len(model.labels_.compute()) == len(X)
    assert_array_equal(model.write_labels(rows, tmp_path / "labels.parquet"), [len(X), 0])


def test_aggregates_of_a_disk_shuffle_may_differ_by_rounding():
    frame = dd.from_pandas(FRAME.assign(g=np.arange(6000) % 200), npartitions=12)
    means = frame.groupby("g").mean(split_out=3, shuffle_method="disk")[FEATURES]
    expected = FRAME.groupby(np.arange(6000) % 200)[FEATURES].mean().mean()
    for _ in range(3):
        model = dc.KMeans(1).fit(means)
        assert_allclose(model.cluster_centers_[0], expected)
        assert len(model.labels_.compute()) == 200


def test_a_frame_with_other_values_in_each_evaluation_fails():
    offsets = itertools.count()
    frame = dd.from_pandas(FRAME[FEATURES], npartitions=6)
    frame = frame.map_partitions(lambda part: part + next(offsets), meta=FRAME[FEATURES][:0])
    with pytest.raises(ValueError, match=r"not deterministic.*persist\(\)"):
        dc.KMeans(3).fit(frame)


@pytest.fixture
def parts(tmp_path):
    directory = tmp_path / "parts"
    dd.from_pandas(FRAME, npartitions=6).to_parquet(directory)
    return directory


def test_a_checkpoint_is_refused_after_a_middle_file_changes(parts, tmp_path):
    model = dc.KMeans(3, checkpoint=tmp_path / "checkpoint")
    centers = model.fit(dd.read_parquet(parts)).cluster_centers_
    assert_array_equal(model.fit(dd.read_parquet(parts)).cluster_centers_, centers)
    middle = pd.read_parquet(parts / "part.3.parquet")
    middle.iloc[500, 0] += 1
    middle.to_parquet(parts / "part.3.parquet")
    with pytest.raises(ValueError, match="differs in the rows"):
        model.fit(dd.read_parquet(parts))


def test_lazy_labels_accept_any_partitioning_but_not_other_rows(parts):
    frame = dd.read_parquet(parts)
    model = dc.KMeans(3).fit(frame[["x"]])
    assert_array_equal(frame.assign(label=model.labels_).compute().label, model.predict(FRAME))
    (pd.read_parquet(parts / "part.3.parquet") + 1).to_parquet(parts / "part.3.parquet")
    with pytest.raises(ValueError, match="has changed"):
        model.labels_.compute()


def test_sparse_columns_are_read():
    frame = pd.DataFrame(B, columns=FEATURES).astype(pd.SparseDtype(float, 0))
    assert_b_result(dc.KMeans(3, random_state=0).fit(frame))


def test_a_checkpoint_is_refused_after_a_positional_weight_changes(parts, tmp_path):
    weights = np.ones(len(X))
    model = dc.KMeans(3, checkpoint=tmp_path / "checkpoint")
    model.fit(dd.read_parquet(parts), sample_weight=weights)
    weights[3000] = 2
    with pytest.raises(ValueError, match="differs in the"):
        model.fit(dd.read_parquet(parts), sample_weight=weights)
