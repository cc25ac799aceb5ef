"""Seeded random tables, which every route must read as pandas and pyarrow do."""

import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.data.readers import text

from .table_routes import ROUTES, assert_rows_equal, convert_frame, read_rows

FEATURE_NAMES = ["age", "net income", "größe", "x.1", "2020", "price_index", "Temp (°C)", "a,b"]


def create_feature(rng, row_count):
    """Return a column as it is stored, and its values as floats."""
    integers = rng.integers(0, 120, row_count)
    floats = (rng.normal(size=row_count) * 10 ** rng.integers(1, 6)).round(2)
    choices = [
        (floats, "float64"),
        (floats, "Float64"),
        (integers / 4, "float32"),
        (integers, "Int8"),
        (integers * 1000, "UInt32"),
        (integers - 60, "int64[pyarrow]"),
        (integers % 2 == 0, "boolean"),
        (floats, "{:.2f}"),
        (floats, "{:,.2f}"),
        (np.abs(floats), "${:,.2f}"),
        (floats, "{:.2f}%"),
    ]
    values, storage = choices[rng.integers(len(choices))]
    is_null = rng.random(row_count) < rng.choice([0, 0.1])
    is_text = "{" in storage
    column = pd.Series(map(storage.format, values)) if is_text else pd.Series(values, dtype=storage)
    return column.mask(is_null), np.where(is_null, np.nan, values)


def create_table(seed):
    """Return a frame, and the frame of floats that its features are."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([12, 90, 1300]))
    stored, expected = {}, {}
    for name in rng.choice(FEATURE_NAMES, rng.integers(2, 6), replace=False).tolist():
        stored[name], expected[name] = create_feature(rng, row_count)
    others = {
        "customer_id": rng.integers(1000, 1050, row_count),
        "zip": [f"{code:05}" for code in rng.integers(500, 99999, row_count)],
        "when": pd.date_range("2024-01-01", periods=row_count, freq="h"),
        "kind": pd.Categorical(rng.choice(["a", "b"], row_count)),
        "notes": [None] * row_count,
    }
    stored |= {name: column for name, column in others.items() if rng.random() < 0.5}
    stored["name"] = rng.choice(["Ann Lee", 'O"Neil', "Díaz, J", "two\nlines", "a;b"], row_count)
    names = rng.permutation(list(stored)).tolist()
    feature_names = [name for name in names if name in expected]
    return pd.DataFrame(stored)[names], pd.DataFrame(expected)[feature_names]


def write_text_variant(frame, seed, directory):
    rng = np.random.default_rng(seed)
    content = frame.to_csv(
        sep=str(rng.choice([*",;\t|"])),
        index=bool(rng.integers(2)),
        na_rep=str(rng.choice(["", "NA", "null"])),
        lineterminator=str(rng.choice(["\n", "\r\n"])),
        quoting=int(rng.choice([0, 1])),
    )
    title = str(rng.choice(["", "Customer report\n\n", "# exported by a tool\n"]))
    footer = str(rng.choice(["", "\nSource: survey\n"]))
    encoded = (title + content + footer).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    is_compressed = rng.random() < 0.3
    path = directory / ("variant.csv.gz" if is_compressed else "variant.csv")
    path.write_bytes(gzip.compress(encoded) if is_compressed else encoded)
    return path


@pytest.mark.parametrize("seed", range(12))
def test_every_route_reads_the_same_features_rows_and_means(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(text, "_RANGE_BYTES", 20_000)
    frame, expected = create_table(seed)
    sources = {route: convert_frame(frame, route, tmp_path) for route in ROUTES}
    sources["text variant"] = write_text_variant(frame, seed, tmp_path)
    is_valid = expected.notna().all(axis=1)
    for route, source in sources.items():
        data = dc.read(source)
        assert data.feature_names == tuple(expected), route
        assert_rows_equal(read_rows(data), expected)
        model = dc.KMeans(1, missing="skip").fit(data)
        assert_array_equal(np.asarray(model.labels_) == 0, is_valid, route)
        assert_allclose(model.cluster_centers_[0], expected[is_valid].mean(), 1e-6, err_msg=route)

    typed_names = [name for name in expected if frame[name].dtype != object]
    by_pandas = pd.read_csv(sources["csv"], float_precision="round_trip")[typed_names]
    by_pyarrow = pq.read_table(sources["parquet"], columns=typed_names).to_pandas()
    for reference in (by_pandas, by_pyarrow):
        assert_array_equal(reference.to_numpy(float, na_value=np.nan), expected[typed_names])
