"""One fit, its checkpoint and its lazy labels see the same rows, or fail."""

import itertools
import os

import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.data.location import FileVersion
from daskcluster.data.passes import Blocks
from daskcluster.kernels.checksums import (
    CHECKSUM_MODULUS,
    compute_mask_correction,
    hash_rows,
    scan_rows,
)

from .support import CountingArray, assert_same_bits, blobs

X = blobs(3000, 4, 3)
ESTIMATORS = [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 500)


def write_rows(name, rows):
    frame = pd.DataFrame(rows).add_prefix("c")
    if name.endswith(".npy"):
        np.save(name, rows)
    elif name.endswith(".parquet"):
        frame.to_parquet(name, row_group_size=500)
    elif name.endswith(".csv"):
        frame.to_csv(name, index=False)
    elif name.endswith(".zarr"):
        zarr.create_array(name, data=rows, chunks=(500, rows.shape[1]), overwrite=True)
    else:
        with h5py.File(name, "w") as file:
            file["x"] = rows


def change_one_value(rows):
    changed = rows.copy()
    changed[len(rows) // 2, 1] += 0.5
    return changed


NAMES = ["x.npy", "x.parquet", "x.csv", "x.zarr", "x.h5"]
CHANGES = {
    "another column": lambda rows: np.hstack([rows, rows[:, :1]]),
    "more rows": lambda rows: np.vstack([rows[::-1], rows]),
    "fewer rows": lambda rows: rows[:1000],
    "one value": change_one_value,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", NAMES)
def test_lazy_labels_fail_after_the_file_changes(name, change):
    write_rows(name, X)
    labels = dc.KMeans(3, random_state=0).fit(name).labels_
    write_rows(name, CHANGES[change](X))
    with pytest.raises(ValueError, match="has changed"):
        labels.compute()


@pytest.mark.parametrize("change", ["another column", "more rows", "fewer rows"])
@pytest.mark.parametrize("name", NAMES)
def test_an_open_dataset_fails_after_the_file_changes(name, change):
    write_rows(name, X)
    data = dc.read(name)
    predicted = dc.KMeans(3, random_state=0).fit(X).predict(data)
    write_rows(name, CHANGES[change](X))
    with pytest.raises(ValueError, match="has changed"):
        dc.KMeans(3).fit(data)
    with pytest.raises(ValueError, match="has changed"):
        predicted.compute()


@pytest.mark.parametrize("name", ["x.npy", "x.parquet", "x.zarr", "x.h5"])
def test_a_fit_fails_if_the_file_changes_between_passes(monkeypatch, name):
    write_rows(name, X)
    run_pass = Blocks._pass

    def change_after_pass(blocks, *arguments):
        totals = run_pass(blocks, *arguments)
        monkeypatch.setattr(Blocks, "_pass", run_pass)
        write_rows(name, change_one_value(X))
        return totals

    monkeypatch.setattr(Blocks, "_pass", change_after_pass)
    with pytest.raises(ValueError, match="has changed"):
        dc.KMeans(3).fit(dc.read(name, cache=False))


def test_a_change_that_keeps_the_size_and_time_is_detected():
    np.save("x.npy", X)
    status = os.stat("x.npy")
    model = dc.KMeans(3).fit("x.npy")
    np.save("x.npy", change_one_value(X))
    os.utime("x.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ValueError, match="has changed"):
        model.labels_.compute()


def test_a_changed_object_is_detected(s3):
    import s3fs

    filesystem = s3fs.S3FileSystem(**s3)
    np.save("x.npy", X)
    filesystem.put_file("x.npy", "bucket/changing/x.npy")
    data = dc.read("s3://bucket/changing/*.npy", storage_options=s3)
    model = dc.KMeans(3).fit(data)
    np.save("x.npy", X.reshape(-1, 2))
    filesystem.put_file("x.npy", "bucket/changing/x.npy")
    with pytest.raises(ValueError, match="has changed"):
        model.predict(data).compute()


def test_a_copy_on_another_host_may_have_another_time():
    version = FileVersion(100, "1", "driver")
    assert version.matches(FileVersion(100, "2", "worker"))
    assert not version.matches(FileVersion(101, "1", "worker"))
    assert not version.matches(FileVersion(100, "2", "driver"))


def make_shuffled_array():
    seeds = itertools.count()

    def shuffle(block):
        return np.random.default_rng(next(seeds)).permutation(block)

    return da.from_array(X, (500, -1)).map_blocks(lambda block: shuffle(block), meta=X[:0])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_nondeterministic_array_fails_until_it_is_persisted(estimator):
    shuffled = make_shuffled_array()
    with pytest.raises(ValueError, match=r"not deterministic.*persist\(\)"):
        estimator(3).fit(shuffled).labels_.compute()
    persisted = shuffled.persist()
    model = estimator(3).fit(persisted)
    assert_array_equal(model.labels_.compute(), model.predict(persisted.compute()))


def test_nondeterministic_weights_fail():
    weights = abs(make_shuffled_array()[:, 0])
    with pytest.raises(ValueError, match=r"sample_weight.*not deterministic"):
        dc.KMeans(3).fit(dc.read(X, cache=False), sample_weight=weights)


def test_an_array_and_its_lazy_labels_share_one_evaluation():
    model = dc.KMeans(3, random_state=0).fit(X)
    shuffled = make_shuffled_array()
    expected = dc.metrics.calinski_harabasz_score(X, model.labels_)
    score = dc.metrics.calinski_harabasz_score(shuffled, model.predict(shuffled))
    assert score == pytest.approx(expected)


@pytest.mark.parametrize("chunks", [(100,) * 30, (1700, 0, 1, 1299)])
@pytest.mark.parametrize("has_known_sizes", [True, False])
def test_lazy_labels_keep_the_chunks_of_the_input(chunks, has_known_sizes):
    array = da.from_array(X, (chunks, -1))
    array = array if has_known_sizes else array[array[:, 0] < 1e9]
    model = dc.KMeans(3).fit(array)
    assert_array_equal(model.labels_.chunks[0], array.chunks[0])
    assert_array_equal(array[model.labels_ == 1].compute(), X[model.predict(X) == 1])


@pytest.mark.parametrize("parameters", [{}, {"metric": "cosine", "standardize": True}])
def test_sparse_and_masked_rows_verify(parameters):
    array = da.from_array(X * (X > -2) + np.eye(4)[0], (700, -1))
    masked = da.ma.masked_greater(array, 7)
    for rows in (array.map_blocks(scipy.sparse.csr_array), masked):
        model = dc.KMeans(3, **parameters).fit(dc.read(rows, cache=False))
        assert_array_equal(model.labels_.compute(), model.predict(rows).compute())


def test_verification_runs_on_a_cluster(two_workers):
    write_rows("x.zarr", X)
    with dask.config.set(scheduler=two_workers):
        model = dc.KMeans(3).fit(dc.read("x.zarr", cache=False))
        assert_array_equal(model.labels_.compute(), model.predict(X))
        write_rows("x.zarr", change_one_value(X))
        with pytest.raises(ValueError, match="has changed"):
            model.labels_.compute()


@pytest.mark.parametrize("convert", [np.asarray, da.from_array, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("estimator", "parameters"),
    [
        *((estimator, {}) for estimator in ESTIMATORS),
        (dc.MiniBatchKMeans, {"compute_labels": False}),
    ],
)
def test_a_checkpoint_is_refused_after_a_middle_row_changes(estimator, parameters, convert):
    model = estimator(3, checkpoint="checkpoint", **parameters)
    centers = model.fit(convert(X)).cluster_centers_
    with pytest.raises(ValueError, match="another fit, which differs in the rows"):
        model.fit(convert(change_one_value(X)))
    assert_array_equal(model.fit(convert(X)).cluster_centers_, centers)


def test_a_checkpoint_is_refused_after_a_middle_weight_changes():
    weights = np.ones(len(X))
    model = dc.KMeans(3, checkpoint="checkpoint").fit(X, sample_weight=weights)
    weights[1500] = 2
    with pytest.raises(ValueError, match="differs in the rows or their weights"):
        model.fit(X, sample_weight=weights)


def test_verification_adds_no_pass():
    counting = CountingArray(X, 6)
    model = dc.KMeans(3, random_state=0, checkpoint="c").fit(dc.read(counting.array, cache=False))
    assert counting.loads[3] == model.n_passes_
    assert_same_bits(model, dc.KMeans(3, random_state=0).fit(counting.array))


@given(
    st.integers(1, 70),
    st.integers(1, 9),
    st.sampled_from(["f2", "f4", "f8"]),
    st.integers(0, 2**40),
)
def test_checksums_add_up_over_any_split(row_count, column_count, dtype, first_row):
    rng = np.random.default_rng(row_count)
    rows = rng.integers(3, size=(row_count, column_count)).astype(dtype)
    split = int(rng.integers(row_count + 1))
    checksum = scan_rows(rows, first_row)[1]
    parts = scan_rows(rows[:split], first_row)[1] + scan_rows(rows[split:], first_row + split)[1]
    assert parts % CHECKSUM_MODULUS == checksum
    assert_array_equal(hash_rows(rows), hash_rows(np.asfortranarray(rows)))

    changed = rows.copy()
    changed[split - 1, -1] += 1
    changed_checksum = scan_rows(changed, first_row)[1]
    assert changed_checksum != checksum
    valid_mask = np.arange(row_count) != (split - 1) % row_count
    checksum += compute_mask_correction(rows, first_row, valid_mask)
    changed_checksum += compute_mask_correction(changed, first_row, valid_mask)
    assert (checksum - changed_checksum) % CHECKSUM_MODULUS == 0


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_permutations_of_one_hot_rows_have_distinct_checksums(dtype):
    rows = np.eye(6, dtype=dtype)
    checksums = {scan_rows(rows[list(order)], 0)[1] for order in itertools.permutations(range(6))}
    assert len(checksums) == 720


def hash_narrow_word(word, index):
    key = (index * 0x9E3779BA + 1) % 2**32
    mixed = (word + key) % 2**32
    return (mixed ^ mixed >> 16) * key


def hash_wide_word(word, index):
    mixed = (word + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    high, low = divmod(mixed ^ mixed >> 29, 2**32)
    return high * low + (high * low >> 32)


@pytest.mark.parametrize(("size", "hash_word"), [(4, hash_narrow_word), (8, hash_wide_word)])
def test_the_stored_checksum_function_is_fixed(size, hash_word):
    rows = X[:50].astype(f"f{size}")
    words = rows.view(f"u{size}").ravel().tolist()
    assert scan_rows(rows, 7)[1] == sum(map(hash_word, words, itertools.count(4 * 7))) % 2**32


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, 1e100, -9e99, -6e4])
def test_the_scan_finds_the_unusable_rows(dtype, value):
    rows = X[:50].astype(dtype)
    with np.errstate(over="ignore"):
        rows[33, 2] = value
    is_usable = (np.abs(rows.astype(float)) < 1e100).all(axis=1)
    assert_array_equal(scan_rows(rows, 0)[0], None if is_usable.all() else is_usable)
