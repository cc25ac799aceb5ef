"""The policy for column roles, numbers stored as text and totals rows, on every route."""

import re
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

from .support import normal
from .table_routes import (
    assert_rows_equal,
    convert_frame,
    each_route,
    each_typed_route,
    read_rows,
)

BASE = pd.DataFrame({"age": [31, 45, 28, 52, 39], "spend": [4.5, 8.5, 2.5, 3.25, 7.0]})

LEFT_OUT = {
    "customer_id": [100001, 100002, 100002, 100003, 100001],
    "customerid": [7, 3, 9, 9, 1],
    "CUSTID": [501, 502, 503, 504, 505],
    "CustomerNo": [9001, 8002, 9003, 7004, 9005],
    "order number": [17, 17, 4, 9, 9],
    "Nr": [1, 2, 3, 4, 5],
    "shipmentid": [11, 12, 13, 14, 15],
    "id": [1, 2, None, 4, 5],
    "user_id_2": [0, 1, 7, 3, 1],
    "label_2": [0, 1, 1, 0, 1],
    "product_key": [3, 3, 8, 1, 8],
    "zip": ["02139", "94110", "00601", "10001", "60614"],
    "Postal Code": [2139, 94110, 601, 10001, 60614],
    "account": ["004211", "120977", "000031", "981200", "417733"],
    "phone": [442079460001, 442079460002, 442079460003, 442079460004, 442079460005],
    "contact": ["+442079460001", "+442079460077", "+14155550100", "+33142685300", "+4930123456"],
    "landline": ["020 7946 0001", "020 7946 0002", "020 7946 0003", "020 7946 0004", "020 7946 1"],
    "host": [f"192.168.100.{number}" for number in (101, 177, 200, 143, 111)],
    "date": [20240301, 20240302, 20240303, 20240304, 20240305],
    "signup": [20231130, 20240102, 20220715, 20240229, 20210101],
    "order_date": [45001, 45007, 45003, 44990, 45100],
    "joined": [45001, 44007, 45603, 41990, 45100],
    "created_at": [1700000000, 1700000500, 1700090000, 1710000000, 1700000001],
    "month": [202401, 202402, 202402, 202312, 202403],
    "hash": [2**60 + 1, 2**61 + 7, 2**59 + 3, 2**62 + 5, 2**58],
    "label": [0, 1, 1, -1, 2],
    "ticket": ["20417", "AB 1190", "31877", "40012", "113803"],
    "drive": ["f", "4", "f", "4", "r"],
    "notes": [None] * 5,
    "blank": [np.nan] * 5,
    "network": ["4G", "5G", "4G", "3G", "5G"],
    "address": ["12 Main St", "7 Elm Rd", "301 High St", "9 Mill Lane", "44 Park Ave"],
}
MEASURED = {
    "price_index": [104, 97, 121, 110, 99],
    "uv index": [1, 3, 7, 9, 11],
    "grid": [1, 2, 3, 4, 5],
    "amount paid": [10, 11, 12, 13, 14],
    "key": [0, 5, 5, 11, 2],
    "education_num": [13, 9, 7, 13, 14],
    "NO": [12, 40, 7, 33, 19],
    "has_id": [0, 1, 1, 0, 1],
    "has_promo_code": [0, 1, 1, 0, 1],
    "store_id_7": [0, 0, 1, 0, 1],
    "unique_ids": [4, 17, 2, 9, 9],
    "id_count": [4, 17, 2, 9, 9],
    "cpu_time": [1_200_000_000, 5_400_000_000, 1_900_000_000, 3_000_000_000, 2_100_000_000],
    "phone": [0, 1, 1, 0, 1],
    "lines_of_code": [120, 4000, 33, 870, 15],
    "sales_to_date": [120000, 400000, 33000, 87000, 15000],
    "distance": [1.5, 2.25, 0.5, 9.0, 4.0],
    "year": [2001, 2015, 1999, 2020, 2021],
    "population": [20110512, 19876543, 20451200, 19001399, 20999999],
    "salary": [45001, 44007, 45603, 41990, 45100],
    "mass": [1e24, 6e24, 3e23, 2e27, 5e26],
}


@each_route
def test_identifiers_codes_and_empty_columns_are_left_out(tmp_path, route):
    data = dc.read(convert_frame(BASE.assign(**LEFT_OUT), route, tmp_path))
    assert (data.feature_names, data.left_out) == (("age", "spend"), tuple(LEFT_OUT))
    assert_rows_equal(read_rows(data), BASE)


@each_route
def test_measurements_with_names_like_identifiers_are_features(tmp_path, route):
    frame = BASE.assign(**MEASURED)
    assert_rows_equal(read_rows(convert_frame(frame, route, tmp_path)), frame)


@each_route
def test_columns_option_chooses_identifiers(tmp_path, route):
    names = ["customer_id", "zip", "contact", "date", "label"]
    frame = BASE.assign(**LEFT_OUT)
    rows = read_rows(convert_frame(frame, route, tmp_path), columns=names)
    assert_rows_equal(rows, frame[names].astype(float))


@pytest.mark.parametrize("output", ["labels.csv", "labels.parquet"])
def test_written_labels_and_distances_are_not_features(tmp_path, output):
    model = dc.KMeans(2, random_state=0).fit(BASE)
    model.write_labels(BASE, tmp_path / output, distances=True, keep=["age", "spend"])
    data = dc.read(tmp_path / output)
    assert (data.feature_names, data.left_out) == (("age", "spend"), ("row", "label", "distance"))
    model.write_labels(BASE, tmp_path / output, overwrite=True)
    assert_rows_equal(read_rows(tmp_path / output), model.labels_[:, None])


NUMBER_FORMATS = {
    "thousands commas": (["1,200", "34,000", "950"], [1200, 34000, 950]),
    "millions": (["1,234,567.5", "12.25", "1,000"], [1234567.5, 12.25, 1000]),
    "thousands points": (["1.234.567", "1.200", "950"], [1234567, 1200, 950]),
    "decimal commas": (["1.234,5", "0,25", "7"], [1234.5, 0.25, 7]),
    "spaces": (["1 234,5", "12\xa0000", "3\u202f100,25"], [1234.5, 12000, 3100.25]),
    "apostrophes": (["1'234.5", "12'000", "3"], [1234.5, 12000, 3]),
    "Indian groups": (["1,23,456", "12,34,567.5", "99"], [123456, 1234567.5, 99]),
    "dollars": (["$3,750", "$12,100", "-$1,005"], [3750, 12100, -1005]),
    "euros": (["3,50 €", "1.200,00 €", "-4,25 €"], [3.5, 1200, -4.25]),
    "currency code": (["USD 4.50", "USD 12", "USD 1,000.25"], [4.5, 12, 1000.25]),
    "percent": (["12.5%", "40%", "-7.25 %"], [12.5, 40, -7.25]),
    "accounting": (["(1,200.50)", "$(3.25)", "7.5-"], [-1200.5, -3.25, -7.5]),
    "typographic": (["\u22124.5", "\uff11\uff12.5", " 3 "], [-4.5, 12.5, 3]),
    "unit": (["61.5 kg", "80.2 kg", "74kg"], [61.5, 80.2, 74]),
    "plural unit": (["1 month", "36 months", "60 months"], [1, 36, 60]),
    "plain": (["1.5", "-2e3", "n/a"], [1.5, -2000, np.nan]),
    "booleans": (["true", "FALSE", "True"], [1, 0, 1]),
}


@each_route
@pytest.mark.parametrize(("cells", "expected"), NUMBER_FORMATS.values(), ids=NUMBER_FORMATS)
def test_formatted_numbers_are_read(tmp_path, route, cells, expected):
    source = convert_frame(pd.DataFrame({"age": [31, 45, 28], "value": cells}), route, tmp_path)
    assert_rows_equal(read_rows(source), np.c_[[31, 45, 28], expected])


@each_route
@pytest.mark.parametrize(
    ("cells", "mark", "grouped", "fractions"),
    [
        (["1,234", "5,678", "2,001"], ",", [1234, 5678, 2001], [1.234, 5.678, 2.001]),
        (["1.200", "950", "12.950"], ".", [1200, 950, 12950], [1.2, 950, 12.95]),
    ],
)
def test_ambiguous_mark_is_an_error_that_options_resolve(
    tmp_path, route, cells, mark, grouped, fractions
):
    source = convert_frame(pd.DataFrame({"age": [31, 45, 28], "pop": cells}), route, tmp_path)
    with pytest.raises(ValueError, match=f'\'pop\'.*decimal="{mark}".*thousands="{mark}"'):
        dc.read(source)
    assert read_rows(source, thousands=mark)[:, 1].tolist() == grouped
    assert read_rows(source, decimal=mark)[:, 1].tolist() == fractions


@each_route
def test_another_column_resolves_an_ambiguous_mark(tmp_path, route):
    frame = pd.DataFrame({"area": ["4,5", "8,25", "3"], "pop": ["1.234", "5.678", "2.001"]})
    rows = read_rows(convert_frame(frame, route, tmp_path), columns="pop")
    assert_rows_equal(rows, [[1234], [5678], [2001]])


@each_route
@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["1.200", "2.950", "12.950"], {"thousands": "."}),
        (["1,200", "950", "12,950"], {"decimal": ","}),
        (["1,200", "950", "12,950"], {"thousands": ""}),
        ([3, -999, 12, 14], {"na_values": -999}),
        (["3", "n.d.", "12", "14"], {"na_values": "n.d."}),
    ],
)
def test_saved_model_reads_its_source_with_the_number_options_of_the_fit(
    tmp_path, route, cells, options
):
    source = convert_frame(pd.DataFrame({"size": cells}), route, tmp_path)
    model = dc.KMeans(2, missing="skip", random_state=0).fit(dc.read(source, **options))
    model.save(tmp_path / "model.npz")
    loaded = dc.load(tmp_path / "model.npz")
    assert_array_equal(np.asarray(loaded.predict(source)), np.asarray(model.labels_))
    assert loaded.score(source) == pytest.approx(-model.inertia_)


def test_cells_and_options_override_the_remembered_decimal_mark():
    model = dc.KMeans(1).fit(dc.read(pd.DataFrame({"size": ["1.000", "3.000"]}), thousands="."))
    proven = pd.DataFrame({"size": ["2000.5"]})
    specified = dc.read(pd.DataFrame({"size": ["1.000"]}), decimal=".")
    assert model.score(proven) == pytest.approx(-(0.5**2))
    assert model.score(specified) == pytest.approx(-(1999**2))


@each_route
def test_na_values_apply_to_text_and_to_numbers(tmp_path, route):
    frame = pd.DataFrame({"a": ["1.5", "gone", "2.5"], "b": [-999, 4, 7]})
    rows = read_rows(convert_frame(frame, route, tmp_path), na_values=["gone", -999])
    assert_rows_equal(rows, [[1.5, np.nan], [np.nan, 4], [2.5, 7]])


@pytest.mark.parametrize(
    "options", [{"decimal": ";"}, {"thousands": "x"}, {"decimal": ",", "thousands": ","}]
)
def test_invalid_number_options_are_refused(options):
    with pytest.raises(ValueError, match=r"(decimal|thousands)=? must"):
        dc.read(BASE, **options)


def test_python_objects_and_sparse_columns_are_features():
    frame = pd.DataFrame(
        {
            "mixed": [1.234, "$3,750", None],
            "decimals": [Decimal("1.5"), None, Decimal("2.25")],
            "flags": [True, None, False],
            "sparse": pd.arrays.SparseArray([0, 0, 2.5], fill_value=0),
        }
    )
    expected = [[1.234, 1.5, 1, 0], [3750, np.nan, np.nan, 0], [np.nan, 2.25, 0, 2.5]]
    assert_rows_equal(read_rows(frame), expected)
    assert_rows_equal(read_rows(frame[["sparse"]]), [[0], [0], [2.5]])


@each_route
@pytest.mark.parametrize(
    "cells",
    [
        ["<0.5", "<0.5", "<0.5", "<0.5", "1.2"],
        ["ND", "ND", "ND", "0.7", "1.2"],
        ["40 k", "52 k", "31 k", "77 k", "12 k"],
        ["950", "1.2k", "3M", "12k", "40k"],
        ["5 kg", "300 g", "2 kg", "750 g", "1 kg"],
        ["$4.50", "€3.20", "$1.10", "$9.00", "€7.75"],
        ["1.5 ± 0.1", "2.5 ± 0.2", "3.5 ± 0.1", "4.5 ± 0.3", "5.5 ± 0.1"],
        ["[0.1, 0.2]", "[0.3, 0.4]", "[0.5, 0.6]", "[0.7, 0.8]", "[0.9, 1.0]"],
    ],
    ids=lambda cells: cells[0],
)
def test_unreadable_measurements_are_an_error_that_exclude_resolves(tmp_path, route, cells):
    source = convert_frame(BASE.assign(lead=cells), route, tmp_path)
    with pytest.raises(ValueError, match=r"'lead'.*exclude="):
        read_rows(source)
    assert_rows_equal(read_rows(source, exclude="lead"), BASE)


@each_route
@pytest.mark.parametrize("row", [3, 1400])
def test_invalid_cell_error_names_its_row_and_remedies_that_work(tmp_path, route, row):
    values = normal(1500, 2).round(2)
    frame = pd.DataFrame(values, columns=["x", "y"]).astype({"y": str})
    frame.loc[row, "y"], values[row, 1] = "oops", np.nan
    source = convert_frame(frame, route, tmp_path)
    position = f"line {row + 2}" if route == "csv" else f"row (with index )?{row}"
    with pytest.raises(
        ValueError, match=f"'oops' in (the )?{position},.*'y'.*na_values=.*exclude="
    ):
        read_rows(source)
    assert_rows_equal(read_rows(source, na_values="oops"), values)
    assert_rows_equal(read_rows(source, exclude="y"), values[:, :1])
    with pytest.raises(ValueError, match="remove the column from columns="):
        read_rows(source, columns=["x", "y"])


@each_route
def test_errors_about_text_columns_name_the_cause(tmp_path, route):
    frame = pd.DataFrame({"name": ["Ann", "Bob", "Cy"], "id": [1, 2, 3], "age": [31, 45, 28]})
    source = convert_frame(frame, route, tmp_path)
    with pytest.raises(ValueError, match=r"'name' .* text such as 'Ann'.*from columns="):
        dc.read(source, columns=["age", "name"])
    with pytest.raises(ValueError, match=r"'name' holds text.*'id' holds identifiers.*columns="):
        dc.read(source, exclude="age")
    source = convert_frame(frame[["name"]].assign(income=["40 k", "52 k", "31 k"]), route, tmp_path)
    with pytest.raises(ValueError, match=r"'income' .* suffixes \['k'\].*plain numbers\.$"):
        dc.read(source)


@each_route
def test_column_that_starts_with_many_missing_values_is_not_dropped(tmp_path, route):
    values = normal(3000, 2)
    values[:1500, 1] = np.nan
    source = convert_frame(pd.DataFrame(values, columns=["x", "late"]), route, tmp_path)
    if route == "dask":  # only its first partition is sampled
        with pytest.raises(ValueError, match=r"'late' .* empty in the sampled rows.*columns="):
            read_rows(source)
        source = dc.read(source, columns=["x", "late"])
    assert_rows_equal(read_rows(source), values)


def test_repeated_names_in_a_frame():
    frame = pd.DataFrame([["a", 31, "b", 4.5], ["c", 45, "d", 8.5]], columns=[*"nxny"])
    assert dc.read(frame).left_out == ("n", "n.1")
    assert list(frame) == [*"nxny"]
    frame.columns = [*"nxmx"]
    with pytest.raises(ValueError, match=r"'x' is repeated.*columns=.*'x\.1'"):
        dc.read(frame)
    assert_rows_equal(read_rows(frame, columns=["x.1", "x"]), [[4.5, 31], [8.5, 45]])


@pytest.mark.parametrize("route", ["pandas", "polars", "pyarrow", "parquet"])
def test_ragged_lists_are_left_out(tmp_path, route):
    frame = BASE.assign(items=[[1, 2], [3], [4, 5, 6], [], [7]], tag_ids=[[1, 2]] * 5)
    source = convert_frame(frame, route, tmp_path)
    assert dc.read(source).left_out == ("items", "tag_ids")
    with pytest.raises(ValueError, match=r"'items' .* both 1 and 2 values"):
        read_rows(source, columns="items")


@pytest.mark.parametrize("route", ["pandas", "polars", "pyarrow", "parquet"])
def test_records_of_floats_are_an_error(tmp_path, route):
    source = convert_frame(BASE.assign(point=[{"x": 0.5, "y": 1.5}] * 5), route, tmp_path)
    with pytest.raises(ValueError, match=r"'point' .* records.*exclude="):
        dc.read(source)


@each_route
def test_predict_reads_a_column_of_none_as_missing_values(tmp_path, route):
    model = dc.KMeans(2, missing="skip", random_state=0).fit(BASE)
    labels = model.predict(convert_frame(BASE.assign(spend=None), route, tmp_path))
    assert np.asarray(labels).tolist() == [-1] * 5


@pytest.mark.parametrize("route", ["pandas", "polars", "pyarrow", "parquet"])
def test_predict_matches_a_renamed_or_empty_vector_column(tmp_path, route):
    vectors = list(normal(20, 3))
    model = dc.KMeans(3, missing="skip", random_state=0).fit(pd.DataFrame({"old": vectors}))
    source = convert_frame(pd.DataFrame({"new": vectors}), route, tmp_path)
    assert_array_equal(model.predict(dc.read(source, columns="new")), model.labels_)
    with pytest.raises(ValueError, match=r"lacks.*'old'"):
        model.predict(source)
    source = convert_frame(pd.DataFrame({"old": [None, None]}), route, tmp_path)
    assert np.asarray(model.predict(source)).tolist() == [-1, -1]


def test_predict_matches_names_that_differ_in_case_but_not_other_names():
    model = dc.KMeans(2, random_state=0).fit(BASE)
    assert_array_equal(model.predict(BASE.iloc[:, ::-1].rename(columns=str.upper)), model.labels_)
    with pytest.raises(ValueError, match="lacks features"):
        model.predict(dc.read(BASE.set_axis(["a", "b"], axis=1), columns=["a", "b"]))


def create_frame_with_totals(row_count, position, label, summed):
    rng = np.random.default_rng(row_count)
    frame = pd.DataFrame(
        {
            "region": [f"r{index}" for index in range(row_count)],
            "pop": rng.integers(50, 900, row_count).astype(float),
            "area": rng.uniform(1, 9, row_count).round(2),
        }
    )
    totals = pd.DataFrame([{"region": label, **frame[summed].sum().round(2)}])
    return pd.concat([totals, frame] if position == 0 else [frame, totals])[list(frame)], frame


@each_route
@pytest.mark.filterwarnings("ignore:The .* row")
@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize(
    ("row_count", "label", "summed"),
    [(3, "Total", ["pop"]), (6, "World", ["pop", "area"]), (2000, "Grand total", ["area"])],
)
def test_totals_row_is_skipped_and_reported(tmp_path, route, position, row_count, label, summed):
    with_totals, frame = create_frame_with_totals(row_count, position, label, summed)
    source = convert_frame(with_totals, route, tmp_path)
    expected_labels = np.zeros(row_count + 1)
    expected_labels[position] = -1
    with pytest.warns(UserWarning, match=f"{'last' if position else 'first'} row .* totals"):
        model = dc.KMeans(1).fit(source)
    assert_array_equal(np.asarray(model.labels_), expected_labels)
    assert_array_equal(np.asarray(model.predict(source)), expected_labels)
    assert model.n_skipped_ == 1
    assert_allclose(model.cluster_centers_[0], frame[["pop", "area"]].mean())


@pytest.mark.filterwarnings("ignore:The last row")
def test_totals_label_may_be_in_the_index_or_in_a_numeric_column(tmp_path):
    frame = pd.DataFrame({"sales": [4.5, 8.5, 2.5]})
    frame.loc["Total"] = frame.sum()
    assert dc.KMeans(1).fit(frame).labels_.tolist() == [0, 0, 0, -1]
    (tmp_path / "t.csv").write_text("year,sales\n2021,4.5\n2022,8.5\n2023,2.5\nTotal,15.5\n")
    assert_allclose(dc.KMeans(1).fit(tmp_path / "t.csv").cluster_centers_, [[2022, 15.5 / 3]])


@each_route
@pytest.mark.filterwarnings("error:The .* row")
@pytest.mark.parametrize(
    "columns",
    [
        {"count": [1] * 5 + [0] * 95 + [5], "x": np.arange(101) / 7},
        {"a": [1, 2, 3], "b": [10, 20, 30]},
        {"company": ["BP", "Shell", "Eni", "Total"], "a": [4, 7, 2, 5], "b": [1.5, 2, 9, 3]},
        {"a": [*range(1, 401), 1e6], "b": [*range(1, 401), 3e6]},
    ],
    ids=["one column by chance", "two rows by chance", "label without sum", "outlier"],
)
def test_rows_that_resemble_totals_are_data(tmp_path, route, columns):
    frame = pd.DataFrame(columns)
    assert_rows_equal(
        read_rows(convert_frame(frame, route, tmp_path)), frame.select_dtypes("number")
    )


@pytest.mark.filterwarnings("ignore:The last row")
@pytest.mark.parametrize("route", ["csv", "parquet", "dask"])
def test_totals_row_is_reported_from_a_cluster(tmp_path, two_workers, route):
    with_totals, _ = create_frame_with_totals(50, -1, "Total", ["pop", "area"])
    source = convert_frame(with_totals, route, tmp_path)
    with dask.config.set(scheduler=two_workers):
        with pytest.warns(UserWarning, match="totals"):
            model = dc.KMeans(2, random_state=0).fit(source)
        counts = model.write_labels(source, tmp_path / "labels.csv")
    assert (model.n_skipped_, counts[-1]) == (1, 1)


@pytest.mark.filterwarnings("ignore:The last row")
def test_totals_row_of_a_lazy_partition_is_skipped_without_another_read():
    with_totals, _ = create_frame_with_totals(50, -1, "Total", ["pop", "area"])
    reads = []
    frame = dd.from_map(lambda _: reads.append(1) or with_totals, [0], meta=with_totals)
    model = dc.KMeans(1).fit(frame)
    reads.clear()
    labels = model.predict(frame)
    assert not reads
    assert labels.compute().tolist() == [0] * 50 + [-1]


def test_totals_row_of_each_file_in_dask_read_csv_is_skipped(tmp_path):
    with_totals, _ = create_frame_with_totals(50, -1, "Total", ["pop", "area"])
    for index in range(3):
        with_totals.to_csv(tmp_path / f"part-{index}.csv", index=False)
    with pytest.warns(UserWarning, match="holds the totals"):
        labels = np.asarray(dc.KMeans(1).fit(dd.read_csv(tmp_path / "part-*.csv")).labels_)
    assert labels.tolist() == ([0] * 50 + [-1]) * 3


def test_frame_persisted_on_a_cluster_that_is_not_the_default(two_workers):
    frame = two_workers.persist(dd.from_pandas(BASE.assign(id=range(5)), npartitions=2))
    assert_allclose(dc.KMeans(1).fit(frame).cluster_centers_[0], BASE.mean())


@each_typed_route
def test_large_integer_ids_beside_a_null_are_unchanged(tmp_path, route):
    ids = [2**60 + 1, 2**60 + 3, None]
    frame = pd.DataFrame({"id": pd.array(ids, "Int64"), "x": [0.5, 4.5, 9.5]})
    source = convert_frame(frame, route, tmp_path)
    if route == "pyarrow":
        source = source.replace_schema_metadata()
    data = dc.read(source, ids="id")
    model = dc.KMeans(3, random_state=0).fit(data)
    model.write_labels(data, tmp_path / "labels.csv")
    written = re.findall(r"^(\d*),", (tmp_path / "labels.csv").read_text(), re.MULTILINE)
    assert written == [str(ids[0]), str(ids[1]), ""]
    assert model.nearest(data, 1).sort_values("row")["id"].tolist() == ids
    assert dc.AgglomerativeClustering(2).fit(data).leaf_names_ == list(map(str, ids))
