"""Polars, pyarrow and other objects as input, and Parquet files that are damaged or long."""

import io
import tracemalloc

import anndata
import dask
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import daskcluster as dc

from .support import B, assert_same_bits, normal
from .table_routes import assert_rows_equal, read_rows

FRAME = pd.DataFrame({"id": np.arange(300), "x": B[:, 0], "y": B[:, 1]})


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pa.record_batch])
def test_polars_and_pyarrow_match_pandas(convert):
    expected = dc.KMeans(3, random_state=0).fit(FRAME)
    model = dc.KMeans(3, random_state=0).fit(convert(FRAME))
    assert list(model.feature_names_in_) == ["x", "y"]
    assert_same_bits(model, expected)
    assert_array_equal(model.predict(convert(FRAME[["y", "x", "id"]])), expected.labels_)


def test_polars_text_and_categories_are_copied_to_labels(tmp_path):
    frame = pl.from_pandas(FRAME).with_columns(
        name=pl.format("n{}", "id"), kind=pl.lit("a", pl.Categorical)
    )
    data = dc.read(frame, ids="name")
    dc.KMeans(3).fit(data).write_labels(data, tmp_path / "labels.csv", keep="kind")
    written = pd.read_csv(tmp_path / "labels.csv")
    assert written[["name", "kind"]].iloc[-1].tolist() == ["n299", "a"]


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: pl.from_pandas(FRAME).lazy(), r"polars\.LazyFrame.*collect\(\)"),
        (lambda: duckdb.from_df(FRAME), r"duckdb\.DuckDBPyRelation.*df\(\)"),
        (lambda: anndata.AnnData(B.copy()), r"anndata\.AnnData.*X\.X"),
        (lambda: [anndata.AnnData(B.copy())], r"list of anndata\.AnnData"),
        (lambda: pa.table(FRAME).to_reader(), r"RecordBatchReader.*read_all\(\)"),
        (lambda: (row for row in B), r"generator.*vstack"),
        (lambda: FRAME.to_dict("list"), r"dict.*pandas\.DataFrame"),
        (lambda: FRAME.to_dict("records"), r"list of dict.*pandas\.DataFrame"),
        (lambda: pd.Series(list(B)), r"pandas\.Series of lists.*stack"),
        (lambda: io.StringIO("1,2"), r"StringIO.*path"),
        (object, r"type object.*NumPy"),
    ],
)
def test_unsupported_object_error_names_its_type_and_conversion(create, message):
    with pytest.raises(TypeError, match=message):
        dc.KMeans(3).fit(create())


VECTORS = np.arange(24.0).reshape(6, 4) ** 2
VECTOR_COLUMNS = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    "matrix tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS.reshape(6, 2, 2)),
    "list view": pa.array(VECTORS.tolist(), pa.list_view(pa.float64())),
    "large list view": pa.array(VECTORS.tolist(), pa.large_list_view(pa.float32())),
    "nested lists": pa.array(VECTORS.reshape(6, 2, 2).tolist()),
}


@pytest.mark.parametrize("column", VECTOR_COLUMNS.values(), ids=VECTOR_COLUMNS)
def test_tensor_and_list_view_columns_are_features(tmp_path, column):
    table = pa.table({"x": np.arange(6) / 4, "v": column})
    pq.write_table(table, tmp_path / "t.parquet")
    expected = np.c_[np.arange(6) / 4, VECTORS]
    assert_rows_equal(read_rows(tmp_path / "t.parquet"), expected)
    assert_rows_equal(read_rows(table.slice(2)), expected[2:])


def test_page_with_a_wrong_checksum_is_an_error(tmp_path):
    path = tmp_path / "damaged.parquet"
    table = pa.table({"x": normal(30_000, 1)[:, 0]})
    pq.write_table(table, path, compression=None, use_dictionary=False, write_page_checksum=True)
    with open(path, "r+b") as file:
        file.seek(100_000)
        file.write(bytes(4096))
    with pytest.raises(OSError, match=r"damaged\.parquet.*checksum"):
        read_rows(path)


def test_footer_with_more_rows_than_the_pages_is_an_error(tmp_path):
    path = tmp_path / "short.parquet"
    pq.write_table(pa.table({"x": [0.5, 1.5, 4.5]}), path, compression=None)
    # In the footer, the column's path and codec precede its value count, a zigzag varint.
    path.write_bytes(path.read_bytes().replace(b"x\x15\x00\x16\x06", b"x\x15\x00\x16\x00"))
    with pytest.raises(ValueError, match=r"short\.parquet is damaged.*3 rows.*hold 0"):
        dc.KMeans(1).fit(path)


@pytest.fixture
def long_row_group(tmp_path, monkeypatch):
    """A file of one row group that is many times as long as a batch."""
    monkeypatch.setattr("daskcluster.data.readers.parquet._BATCH_VALUES", 2**13)
    monkeypatch.setattr("daskcluster.data.writers.tables._BATCH_ROWS", 2**14)
    values = normal(500_000, 2)
    pq.write_table(pa.table({"x": values[:, 0], "y": values[:, 1]}), tmp_path / "long.parquet")
    return tmp_path / "long.parquet", values


@pytest.mark.parametrize("output", ["labels.parquet", "labels.csv", "labels/"])
def test_labels_of_a_long_row_group_are_written_in_bounded_memory(tmp_path, long_row_group, output):
    path, values = long_row_group
    model = dc.KMeans(3, random_state=0).fit(values[:100])
    model.write_labels(values[:100], tmp_path / "warm-up.csv", distances=True)
    tracemalloc.start()
    counts = model.write_labels(path, f"{tmp_path}/{output}", distances=True, keep="y")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4e6  # the labels and distances are 6 MB
    written = (
        pd.read_csv(tmp_path / output) if ".csv" in output else pd.read_parquet(tmp_path / output)
    )
    assert_array_equal(written["row"], np.arange(len(values)))
    assert_array_equal(written["label"], model.predict(values))
    assert_array_equal(counts[:-1], np.bincount(written["label"]))


def test_workers_write_labels_of_a_long_row_group(tmp_path, two_workers):
    values = np.arange(2**20 + 2**19) % 7 / 2
    pq.write_table(pa.table({"x": values}), tmp_path / "long.parquet", len(values))
    model = dc.KMeans(2, random_state=0).fit(values[:70, None])
    with dask.config.set(scheduler=two_workers):
        model.write_labels(tmp_path / "long.parquet", tmp_path / "labels.parquet")
    written = pd.read_parquet(tmp_path / "labels.parquet")
    assert_array_equal(written["label"], model.predict(values[:, None]))


def test_large_results_split_a_long_row_group(long_row_group, monkeypatch):
    path, values = long_row_group
    monkeypatch.setattr("daskcluster.data.readers.parquet._MIN_SPLIT_ROWS", 1000)
    monkeypatch.setattr("daskcluster.data.mapping._LARGEST_RESULT", 2**20)
    model = dc.KMeans(3, random_state=0).fit(values[:100])
    labels = model.predict(path)
    assert max(labels.chunks[0]) < len(values)
    assert_array_equal(labels, model.predict(values))
