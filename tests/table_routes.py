"""One pandas frame as each kind of table, and the rows that a source yields."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskcluster as dc
from daskcluster.data.mapping import drain
from daskcluster.data.source import whole

TYPED_ROUTES = ("pandas", "dask", "polars", "pyarrow", "parquet")
ROUTES = (*TYPED_ROUTES, "csv")
each_route = pytest.mark.parametrize("route", ROUTES)
each_typed_route = pytest.mark.parametrize("route", TYPED_ROUTES)


def convert_frame(frame, route, directory):
    if route == "pandas":
        return frame
    if route == "dask":
        return dd.from_pandas(frame.reset_index(drop=True), npartitions=3)
    path = directory / f"table.{route}"
    if route == "csv":
        frame.to_csv(path, index=False)
        return path
    table = pa.Table.from_pandas(frame, preserve_index=False)
    if route == "parquet":
        pq.write_table(table, path, row_group_size=len(frame) // 3 + 1)
        return path
    return pl.from_arrow(table) if route == "polars" else table


def read_rows(source, **options):
    """Return all rows as floats. A skipped totals row is masked."""
    table = dc.read(source, **options).source
    parts = {}
    drain(
        table.result_spans(500, np.inf),
        table,
        lambda index, fetched: parts.update({index: whole(fetched).values}),
    )
    return np.ma.concatenate([parts[index] for index in sorted(parts)]).astype(float)


def assert_rows_equal(actual, expected):
    assert not np.ma.is_masked(actual)
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected, float), strict=True)
