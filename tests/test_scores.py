import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import daskcluster as dc
from daskcluster.algorithms.agreement import Contingency

from .support import B, blobs

INTERNAL = ["calinski_harabasz_score", "davies_bouldin_score", "silhouette_score"]
EXTERNAL = ["adjusted_rand_score", "normalized_mutual_info_score"]


def chunked(array, cuts):
    return da.from_array(
        array, (tuple(np.diff([0, *sorted(cuts), len(array)]).tolist()), -1)[: array.ndim]
    )


@pytest.mark.parametrize("name", INTERNAL + EXTERNAL)
@given(
    seed=st.integers(0, 999),
    k=st.integers(2, 40),
    step=st.sampled_from([1, 10**12]),
    cuts=st.lists(st.integers(0, 300), max_size=5),
)
def test_equal_to_scikit_learns(small_blocks, name, seed, k, step, cuts):
    rng = np.random.default_rng(seed)
    first, labels = blobs(300, 3, 4, seed), rng.integers(k, size=300) * step
    labels[rng.random(300) < 0.1] = -1
    kept = labels != -1
    if name in EXTERNAL:
        first = np.where(rng.random(300) < 0.5, labels, rng.integers(-1, 3, 300))
        kept &= first != -1
    expected = getattr(sklearn.metrics, name)(first[kept], labels[kept])
    # scikit-learn expands its squares, which costs it digits in clusters of one row.
    tolerance = (
        1e-7
        if name == "davies_bouldin_score" and np.unique(labels, return_counts=True)[1].min() == 1
        else 1e-9
    )
    for given_as in [(first, labels), (chunked(first, cuts), chunked(labels, cuts[::2]))]:
        assert_allclose(getattr(dc.metrics, name)(*given_as), expected, rtol=tolerance, atol=1e-12)


@pytest.mark.parametrize("name", INTERNAL)
def test_any_input_with_any_labels(tmp_path, two_workers, name):
    X, score = blobs(1200, 2, 4), getattr(dc.metrics, name)
    frame, scene = (
        pd.DataFrame(X, columns=["a", "b"]),
        xr.DataArray(X.reshape(30, 40, 2), dims=("y", "x", "band")),
    )
    frame.to_csv(tmp_path / "x.csv", index=False)
    model = dc.KMeans(4, random_state=0).fit(X)
    expected = getattr(sklearn.metrics, name)(X, model.labels_)
    tiled, parted = scene.chunk(y=7, x=16), dd.from_pandas(frame, npartitions=3)
    for source, output in [(X, "l.parquet"), (tiled, "l.zarr"), (tiled, "l.tif")]:
        model.write_labels(source, tmp_path / output, distances=output != "l.tif")
        assert_allclose(score(source, tmp_path / output), expected)
    assert_allclose(score(frame, np.array([*"wxyz"])[model.labels_]), expected)
    with dask.config.set(scheduler=two_workers):
        for source in (tmp_path / "x.csv", tiled, parted):
            assert_allclose(score(source, model.predict(source)), expected)


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_silhouettes_of_other_metrics(metric):
    X, labels = blobs(400, 4, 3), np.arange(400) % 3
    assert_allclose(
        dc.metrics.silhouette_score(X, labels, metric=metric),
        sklearn.metrics.silhouette_score(X, labels, metric=metric),
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("spread", [1, 30, 1e6])
@pytest.mark.parametrize("each_pair_once", [True, False])
def test_silhouettes_of_wide_rows_lose_no_digits(monkeypatch, metric, spread, each_pair_once):
    """With twins, an offset, and clusters that split tight groups far from one another."""
    monkeypatch.setattr("daskcluster.algorithms.silhouette._MOST_SUMS", 2**20 * each_pair_once)
    X = blobs(330, 70, 3, spread=spread)
    X[-30:] = X[:30]
    labels = 2 * dc.KMeans(3, random_state=0).fit_predict(X) + np.arange(330) % 2
    if metric == "cosine":
        unit = X / np.linalg.norm(X, axis=1, keepdims=True)
        apart = cdist(unit, unit, "sqeuclidean")
    else:
        X += 1e7
        apart = cdist(X, X)
    expected = sklearn.metrics.silhouette_score(apart, labels, metric="precomputed")
    assert_allclose(dc.metrics.silhouette_score(X, labels, metric=metric), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["letter", "pendigits"])
def test_the_estimate_is_within_three_standard_errors(public, name):
    X, y = public(name), public(name, "y")
    exact = dc.metrics.silhouette_score(X, y, sample_size=len(X), return_std_error=True)
    assert exact.std_error == 0
    for seed in range(3):
        score, error = dc.metrics.silhouette_score(
            X, y, sample_size=2000, random_state=seed, return_std_error=True
        )
        assert abs(score - exact.score) <= 3 * error < 0.02


def test_the_estimate_when_not_all_rows_are_references():
    X = blobs(300_000, 2, 5)
    labels = dc.KMeans(5, random_state=0).fit_predict(X)
    score, error = dc.metrics.silhouette_score(
        X, labels, sample_size=1000, random_state=0, return_std_error=True
    )
    assert (
        abs(score - sklearn.metrics.silhouette_score(X, labels, sample_size=10_000, random_state=0))
        < 3.5 * error
    )


def test_counts_of_pairs_do_not_overflow():
    counts = np.array([4, 1, 1, 4]) * 10**10
    assert_allclose(
        Contingency.of(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), counts).adjusted_rand(), 0.36
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros(300), "at least 2"),
        (np.arange(299), r"shape \(299,\)"),
        (np.arange(300) / 7, "whole numbers"),
    ],
)
def test_unusable_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        dc.metrics.calinski_harabasz_score(B, labels)


def save_labels(labels, directory):
    np.save(directory / "labels.npy", labels)
    return directory / "labels.npy"


@pytest.mark.parametrize("name", EXTERNAL)
@pytest.mark.parametrize("invalid", [np.nan, np.inf, -np.inf])
def test_nan_and_infinite_labels_are_rejected(tmp_path, name, invalid):
    valid = np.array([0, 0, 1, 1])
    labels = np.array([0, 0, 1, invalid])
    for given_labels in (
        labels,
        labels.tolist(),
        da.from_array(labels, 2),
        xr.DataArray(labels),
        dd.from_pandas(pd.Series(labels), npartitions=2),
        save_labels(labels, tmp_path),
    ):
        for arguments in ((given_labels, valid), (valid, given_labels)):
            with pytest.raises(ValueError, match=r"NaN, missing or infinite.* -1"):
                getattr(dc.metrics, name)(*arguments)


@pytest.mark.parametrize("name", INTERNAL + EXTERNAL)
@pytest.mark.parametrize(
    "labels",
    [
        [0, 0, 1, np.nan],
        ["a", "a", "b", None],
        pd.Series(["a", "a", "b", None], dtype="category"),
        pd.Series([0, 0, 1, None], dtype="Int64"),
        dd.from_pandas(pd.Series(["a", "a", "b", None]), npartitions=2),
        dd.from_pandas(pd.Series([0, 0, 1, None], dtype="Int64"), npartitions=2),
    ],
    ids=["float", "object", "category", "nullable", "lazy text", "lazy nullable"],
)
def test_missing_labels_are_rejected_by_every_score(name, labels):
    first = B[:4] if name in INTERNAL else [0, 0, 1, 1]
    with pytest.raises(ValueError, match="NaN, missing or infinite"):
        getattr(dc.metrics, name)(first, labels)


def test_labels_that_are_declared_missing_are_ignored():
    decoded = xr.DataArray([0, 0, 1, 1, np.nan])
    decoded.encoding["_FillValue"] = -1
    for labels in (decoded, np.ma.masked_invalid(decoded.values), [0, 0, 1, 1, -1]):
        assert dc.metrics.adjusted_rand_score(labels, ["nan", "nan", "None", "None", "nan"]) == 1


@pytest.mark.parametrize("name", ["labels.tif", "labels.zarr"])
def test_skipped_cells_of_written_labels_are_ignored(tmp_path, name):
    cells = B.reshape(15, 20, 2).copy()
    cells[0, :5] = np.nan
    scene = xr.DataArray(cells, dims=("y", "x", "band"))
    model = dc.KMeans(3, missing="skip", random_state=0).fit(scene)
    model.write_labels(scene, tmp_path / name)
    truth = np.repeat([0, 1, 2], 100).reshape(15, 20)
    assert dc.metrics.adjusted_rand_score(truth, tmp_path / name) == 1


@pytest.mark.parametrize("name", EXTERNAL)
def test_labelings_without_a_common_labeled_row_are_rejected(name):
    with pytest.raises(ValueError, match="none is left to compare"):
        getattr(dc.metrics, name)([-1, -1, 0, 1], [0, 1, -1, -1])
