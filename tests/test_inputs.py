import os

import dask
import dask.array as da
import numcodecs
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

from .support import (
    NODES,
    B,
    assert_b_labels,
    assert_b_result,
    assert_consistent,
    blobs,
    column,
    in_order,
)

pytestmark = pytest.mark.usefixtures("small_blocks")


def fitted(X, **parameters):
    return dc.KMeans(3, random_state=0, **parameters).fit(X)


def rows_of(source):
    """The rows as a fit sees them."""
    model = dc.KMeans(1).fit(np.zeros((1, dc.read(source).n_features)))
    return np.asarray(model.transform(source))[:, 0]


def test_c01_empty_and_split_chunks():
    X = da.from_array(B, ((0, 1, 149, 0, 150), (1, 1)))
    model = fitted(X)
    assert_b_result(model)
    assert model.predict(X).chunks == (X.chunks[0],)
    assert_b_labels(model.predict(X))


@given(st.lists(st.integers(0, 400), max_size=8), st.integers(1, 3), st.booleans())
def test_chunking_does_not_change_the_fit(cuts, columns, unknown):
    X, weights = blobs(400, 3, 4), np.linspace(0.5, 2, 400)
    lazy = da.from_array(X, (tuple(np.diff([0, *sorted(cuts), 400]).tolist()), columns))
    if unknown:
        lazy = lazy[lazy[:, 0] < np.inf]
    model = dc.KMeans(4, init=X[:4])
    expected = model.fit(X, sample_weight=weights).cluster_centers_
    model.fit(lazy, sample_weight=da.from_array(weights, 77))
    assert_allclose(model.cluster_centers_, expected)
    assert_consistent(model, X, weights)


@pytest.mark.parametrize("fuse", [True, False])
def test_a_hand_made_graph_that_uses_chunks_twice(monkeypatch, fuse):
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 50)
    rows = da.from_array(B, (50, 2)) + 0
    tasks = {("minus", i, 0): (np.negative, (rows.name, i, 0)) for i in range(rows.numblocks[0])}
    both = da.concatenate([rows, da.Array({**rows.dask, **tasks}, "minus", rows.chunks, float)])
    with dask.config.set({"optimization.fuse.active": fuse}):
        model = dc.KMeans(1).fit(both)
    assert model.inertia_ == pytest.approx(2 * np.square(B).sum())


def test_a_dask_array_that_misstates_its_length():
    X = da.from_delayed(dask.delayed(B), (250, 2), float)
    with pytest.raises(ValueError, match="300 rows but is declared with 250"):
        fitted(X)


def test_labels_belong_to_the_array_as_it_was_fitted():
    X = da.from_array(B, 100)
    model = fitted(X)
    X[:] = 0
    assert_b_labels(model.labels_)


@pytest.mark.parametrize(
    ("X", "k", "message"),
    [
        (B[:2], 3, "n_samples=2 should be >= n_clusters=3"),
        (B[:0], 3, "n_samples=0 should be >= n_clusters=3"),
        (da.from_array(B)[da.from_array(B)[:, 0] > 1e9], 3, "n_samples=0"),
        (B, 0, "n_clusters must be a whole number of at least 1, not 0"),
    ],
)
def test_c06_too_few_rows(X, k, message):
    with pytest.raises(ValueError, match=message):
        dc.KMeans(k).fit(X)


def test_c08_float16(monkeypatch):
    monkeypatch.undo()
    model = dc.KMeans(2).fit(column(300, -300, dtype=np.float16).repeat(100_000, axis=0))
    assert sorted(model.cluster_centers_[:, 0]) == [-300, 300]
    assert model.inertia_ == 0


DTYPES = ["u1", "i2", "f4", "f8", "f2", "u2", "i4", "u8", "i8", "g", ">f4", ">f8", ">i2"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_c09_every_dtype(dtype):
    model = fitted((B + 150).astype(dtype))
    assert_b_result(model, shift=150)
    assert model.cluster_centers_.dtype == (np.float32 if dtype.endswith("f4") else np.float64)
    for other in DTYPES:
        assert_array_equal(model.predict((B + 150).astype(other)), model.labels_)


def test_lists_booleans_and_strided_arrays():
    for X in (B.tolist(), np.asfortranarray(B), B.repeat(2, axis=1)[:, ::2], B.astype(object)):
        assert_b_result(fitted(X))
    assert fitted(B > 50).inertia_ == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("lazy", [False, True])
def test_c12_missing_values(bad, lazy):
    X = np.concatenate([B, [[bad, 0]]])
    X = da.from_array(X, (300, 2)) if lazy else X
    with pytest.raises(ValueError, match=r'in row 300, column 0.*missing="skip"'):
        fitted(X)
    with pytest.raises(ValueError, match="row 300"):
        np.asarray(fitted(B).predict(X))
    model = fitted(X, missing="skip")
    assert_b_result(model)
    assert model.n_skipped_ == 1
    assert_b_labels(model.labels_[:300])
    assert np.asarray(model.labels_)[300:].tolist() == [-1]
    assert np.isnan(np.asarray(model.transform(X))[300]).all()


def test_values_too_large_to_square_are_refused_even_when_skipping():
    with pytest.raises(ValueError, match=r"1e\+200 in row 1, column 0"):
        fitted(column(0, 1e200, 2, 3), missing="skip")


PADDED = np.concatenate([np.full((50, 2), -9999.0), B])


@pytest.mark.parametrize(
    "source",
    [
        dc.read(da.from_array(PADDED, (50, 2)), nodata=-9999),
        dc.read(np.where(PADDED == -9999, -9999.9, PADDED).astype("f4"), nodata=-9999.9),
        dc.read(np.where(PADDED == -9999, np.nan, PADDED), nodata=np.nan),
        np.ma.masked_equal(PADDED, -9999),
        np.ma.masked_invalid(np.where(PADDED == -9999, np.nan, PADDED)),
        da.ma.masked_equal(da.from_array(PADDED, (20, 1)), -9999),
    ],
)
def test_c13_declared_no_data(source):
    model = fitted(source)
    assert_b_result(model)
    assert model.n_skipped_ == 50
    assert_array_equal(np.asarray(model.labels_)[:50], -1)
    assert_b_labels(model.labels_[50:])


def test_c13_all_rows_masked():
    with pytest.raises(ValueError, match="Of 300 rows, 0 are"):
        fitted(np.ma.masked_all((300, 2)))


def test_no_data_is_remembered():
    assert fitted(dc.read(PADDED, nodata=-9999)).predict([[5, -9999], [5, 5]])[0] == -1


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])
def test_nearly_all_rows_are_no_data(monkeypatch, kind):
    monkeypatch.undo()
    X = np.full((1_000_000, 2), np.nan, np.float32)
    X[777_000:777_300] = B
    model = kind(3, missing="skip", random_state=0).fit(X)
    assert_allclose(in_order(model.cluster_centers_), NODES, atol=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (37, 1)},
        {"chunks": (300, 2)},
        {"chunks": (16, 2), "shards": (128, 2)},
        {"chunks": (50, 2), "zarr_format": 2},
        {"chunks": (50, 2), "zarr_format": 2, "order": "F"},
        {"chunks": (50, 2), "zarr_format": 2, "filters": [numcodecs.Delta("f8")]},
        {"chunks": (50, 2), "zarr_format": 2, "compressors": numcodecs.LZMA()},
        {"chunks": (50, 2), "zarr_format": 2, "compressors": numcodecs.Blosc(), "fill_value": None},
        {"chunks": (50, 2), "zarr_format": 2, "dtype": ">f4"},
        {"chunks": (50, 2), "serializer": zarr.codecs.BytesCodec(endian="big")},
        {"chunks": (50, 2), "filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
        {"chunks": (1, 1), "dtype": "f2"},
        {"chunks": (50, 2), "dtype": "i1", "fill_value": 1},
    ],
    ids=str,
)
def test_zarr(tmp_path, options):
    array = zarr.create_array(tmp_path / "b.zarr", shape=B.shape, **{"dtype": "f8"} | options)
    array[:] = B
    assert_allclose(rows_of(tmp_path / "b.zarr"), np.hypot(*B.T), rtol=1e-6)
    model = fitted(array)
    assert_b_result(model)
    assert isinstance(model.labels_, da.Array)


def test_zarr_in_memory_and_in_a_group(tmp_path):
    assert_b_result(fitted(zarr.array(B)))
    zarr.open_group(tmp_path / "g").create_array("b", data=B)
    assert_b_result(fitted(tmp_path / "g" / "b"))
    assert_b_result(fitted(tmp_path / "g"))
    zarr.open_group(tmp_path / "g").create_array("c", data=B)
    with pytest.raises(ValueError, match=r"variable=.*b \(300, 2\), c"):
        fitted(tmp_path / "g")


@pytest.mark.parametrize("stored", [B, np.asfortranarray(B), B.astype(">i2")])
def test_npy_by_path(tmp_path, stored):
    with open(tmp_path / "B.NPY", "wb") as file:
        np.save(file, stored)
    assert_b_result(fitted(str(tmp_path / "B.NPY")))


def test_a_file_of_one_dimension_is_one_column(tmp_path):
    np.save(tmp_path / "v.npy", [0, 1, 10, 11])
    assert dc.KMeans(2).fit(tmp_path / "v.npy").inertia_ == 1


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "view", [np.s_[:], np.s_[33:], np.s_[::-3, 1:], np.s_[5:200, ::-2]], ids=str
)
def test_views_of_a_memmap(tmp_path, order, view):
    X = np.asarray(blobs(300, 4, 3), order=order)
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")[view]
    assert not dc.read(mapped).source.private
    assert_allclose(rows_of(mapped), np.linalg.norm(X[view], axis=1))


def test_a_memmap_that_its_file_no_longer_matches(tmp_path):
    np.save(tmp_path / "b.npy", B)
    edited, replaced = (np.load(tmp_path / "b.npy", mmap_mode=mode) for mode in "cr")
    edited[100:200] = 7
    assert_allclose(rows_of(edited), np.hypot(*edited.T))
    np.save(tmp_path / "other.npy", B + 9)
    os.replace(tmp_path / "other.npy", tmp_path / "b.npy")
    assert_b_result(fitted(replaced))
    assert_b_result(fitted(replaced + 1), shift=1)


def test_named_features_are_matched_by_name():
    frame = pd.DataFrame(B, columns=["x", "y"]).astype({"y": "Int64"})
    model = fitted(frame)
    assert_b_result(model)
    assert list(model.feature_names_in_) == ["x", "y"]
    assert_array_equal(model.predict(frame[["y", "x"]].assign(z=1)), model.labels_)
    with pytest.raises(ValueError, match=r"lacks.*'y'"):
        model.predict(frame.rename(columns={"y": "w"}))


def test_input_is_never_changed():
    X, weights = B.copy(), np.ones(300)
    for copy_x in (True, False):
        assert_b_result(dc.KMeans(3, copy_x=copy_x, random_state=0).fit(X, sample_weight=weights))
    assert_array_equal(X, B)
    assert_array_equal(weights, 1)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros(9), "Reshape your data"),
        (np.zeros((4, 4, 3)), r"shape \(4, 4, 3\)"),
        (np.zeros((9, 2), complex), "Complex"),
        (np.zeros((9, 2), "datetime64[s]"), "not numbers"),
        ([["a", "b"]] * 9, "not numbers"),
    ],
)
def test_unusable_arrays(X, message):
    with pytest.raises(ValueError, match=message):
        fitted(X)


def test_unreadable_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.zarr"):
        fitted(tmp_path / "absent.zarr")
    assert not list(tmp_path.iterdir())
    np.save(tmp_path / "cut.npy", B)
    os.truncate(tmp_path / "cut.npy", 500)
    (tmp_path / "empty.npy").touch()
    (tmp_path / "words.npy").write_text("not an array")
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "objects.npy", B.astype(object))
    for path in tmp_path.iterdir():
        with pytest.raises((ValueError, OSError), match=f"Cannot read .*{path.name}"):
            fitted(path)


def test_a_damaged_or_removed_store(tmp_path):
    zarr.create_array(tmp_path / "b.zarr", data=B, chunks=(100, 2))
    data = dc.read(tmp_path / "b.zarr")
    (tmp_path / "b.zarr/c/1/0").write_bytes(b"junk")
    with pytest.raises(OSError, match=r"rows 100 to 200 of .*b\.zarr"):
        fitted(data)
    (tmp_path / "b.zarr").rename(tmp_path / "moved")
    with pytest.raises(OSError, match=r"b\.zarr"):
        fitted(data)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(299), r"shape \(299,\)"),
        (np.r_[np.ones(299), -1], "-1 in row 299"),
        (np.r_[np.nan, np.ones(299)], "nan in row 0"),
        (0, "zero for all"),
    ],
)
def test_unusable_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        dc.KMeans(3).fit(B, sample_weight=weights)


def test_wrong_width_is_refused_before_any_work():
    with pytest.raises(ValueError, match="3 features, but KMeans is expecting 2"):
        fitted(B).predict(da.zeros((10, 3)))
