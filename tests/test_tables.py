import csv
import tracemalloc

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

from .support import B, assert_b_labels, assert_b_result, assert_same_bits, normal

FRAME = pd.DataFrame({"name": [f"n{i}" for i in range(300)], "x": B[:, 0], "y": B[:, 1]})


def fitted(X, **parameters):
    return dc.KMeans(3, init=B[::100], **parameters).fit(X)


def saved(frame, form, folder):
    """The frame in one of the forms that tables come in."""
    if form in ("pandas", "dask"):
        return frame if form == "pandas" else dd.from_pandas(frame, npartitions=4)
    if form == "folder":
        (folder / "parts").mkdir()
        for number in range(12):  # part-10 sorts before part-2, unless the order is natural
            frame[number * 30 :][:30].to_parquet(
                folder / f"parts/part-{number}.parquet", index=False
            )
        (folder / "parts/_SUCCESS").touch()
        return folder / "parts"
    path = folder / f"t.{form}"
    frame.to_parquet(path, row_group_size=70) if form == "parquet" else frame.to_csv(
        path, index=False
    )
    return path


each_form = pytest.mark.parametrize(
    "form", ["pandas", "dask", "parquet", "folder", "csv", "csv.gz"]
)


@each_form
@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
def test_every_form_gives_the_same_result(small_blocks, tmp_path, form, kind):
    frame = FRAME.assign(customer_id=np.arange(300)[::-1], when=pd.Timestamp("2020-01-01"))
    data = dc.read(saved(frame, form, tmp_path))
    assert (data.feature_names, data.left_out) == (("x", "y"), ("name", "customer_id", "when"))
    model = kind(3, random_state=0).fit(data)
    assert_allclose(model.inertia_, 300, rtol=0.01)
    assert_b_labels(model.labels_.compute())


@each_form
@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out/"])
@pytest.mark.parametrize("ids", ["name", None])
def test_labels_join_back(small_blocks, tmp_path, form, output, ids):
    frame = FRAME.assign(w=2.0, note="hello", size=np.arange(300) / 2)
    frame.loc[7, "x"] = np.nan
    source = saved(frame, form, tmp_path)
    model = fitted(dc.read(source, ids=ids, weights="w", exclude="size"), missing="skip")
    assert (model.cluster_weights_.sum(), model.n_skipped_) == (598, 1)
    model.write_labels(source, f"{tmp_path}/{output}", distances=True, keep=["note", "size", "y"])
    written = (pd.read_csv if output == "out.csv" else pd.read_parquet)(tmp_path / output)
    assert list(written) == [ids or "row", "label", "distance", "note", "size", "y"]
    assert_array_equal(written.iloc[:, 0], frame.name if ids else np.arange(300))
    assert_array_equal(written.label, np.where(frame.x.isna(), -1, np.arange(300) // 100))
    assert_allclose(written.distance, np.where(frame.x.isna(), np.nan, 1), atol=0.02)
    assert_array_equal(written[["size", "y"]], frame[["size", "y"]])


@each_form
def test_columns_are_remembered_and_matched_by_name(tmp_path, form):
    fitted(dc.read(FRAME.assign(z=5), columns=["x", "y"], ids="name")).save(tmp_path / "m.npz")
    model = dc.load(tmp_path / "m.npz")
    assert_b_labels(
        np.asarray(model.predict(saved(FRAME[["y", "x"]].assign(other=1.5), form, tmp_path)))
    )
    (tmp_path / "b").mkdir()
    with pytest.raises(ValueError, match=r"lacks.*'y'"):
        model.predict(saved(FRAME[["x"]].assign(z=1), form, tmp_path / "b"))


def test_c02_a_filtered_dask_frame():
    parts = [FRAME[:120], FRAME[:50].assign(x=-999.0), FRAME[120:]]
    frame = dd.from_map(lambda part: part.reset_index(drop=True), parts)
    frame = frame[frame.x > -900]
    model = fitted(frame)
    assert_b_result(model)
    labelled = frame.assign(label=model.predict(frame)).compute()
    assert_array_equal(labelled.label, np.arange(300) // 100)
    assert model.transform(frame).compute().shape == (300, 3)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.list_(pa.float16(), 2), pa.large_list(pa.int8())], ids=str
)
def test_c04_a_column_of_lists(tmp_path, kind):
    rows = [*B.astype(kind.value_type.to_pandas_dtype()), None]
    pq.write_table(pa.table({"v": pa.array(rows[::-1], kind)}), tmp_path / "v.parquet", 64)
    for source in (tmp_path / "v.parquet", pd.DataFrame({"v": rows[::-1]})):
        model = fitted(source, missing="skip")
        assert_b_result(model)
        assert np.asarray(model.labels_)[0] == -1


def test_c04_uneven_lists(tmp_path):
    frame = pd.DataFrame({"v": [*B.tolist(), [1.0, 2, 3]]})
    frame.to_parquet(tmp_path / "v.parquet")
    for source in (frame, tmp_path / "v.parquet"):
        with pytest.raises(ValueError, match=r"column 'v' .* both 2 and 3 values"):
            fitted(source)


def test_only_the_chosen_columns_are_read(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet", compression=None, use_dictionary=False)
    text = pq.read_metadata(tmp_path / "t.parquet").row_group(0).column(0)
    with open(tmp_path / "t.parquet", "r+b") as file:
        file.seek(text.data_page_offset)
        file.write(b"\xff" * text.total_compressed_size)
    assert_b_result(fitted(tmp_path / "t.parquet"))


def test_a_large_row_group_is_read_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("daskcluster.data.readers.parquet._BATCH_VALUES", 2**15)
    pd.DataFrame(normal(1_000_000, 4), columns=[*"abcd"]).to_parquet(tmp_path / "t.parquet")
    model, seen = dc.KMeans(2).fit(normal(9, 4)), []
    monkeypatch.setattr(
        "daskcluster.data.block.scan_rows", lambda *_: (seen.append(pa.total_allocated_bytes()), 0)
    )
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    model.score(tmp_path / "t.parquet")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + max(seen) - before < 24e6  # the row group is 32 MB


def test_files_whose_types_differ(tmp_path):
    FRAME[:100].astype({"x": "int8"}).to_parquet(tmp_path / "a.parquet")
    FRAME[100:][["y", "x"]].assign(x=lambda f: f.x + 0.5).to_parquet(tmp_path / "b.parquet")
    assert_allclose(fitted(tmp_path / "*.parquet").cluster_centers_[:, 0], [0, 100.5, 0.5])
    FRAME[["x"]].to_parquet(tmp_path / "c.parquet")
    with pytest.raises(ValueError, match=r"c\.parquet lacks the columns \['y'\]"):
        fitted(tmp_path)


def test_what_counts_as_an_identifier(tmp_path):
    frame = FRAME.assign(
        store_id=7, grid=np.arange(300), userId=np.arange(300), id=np.arange(300) / 7
    )
    frame.index = np.arange(300)[::-1] * 3
    frame.to_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    for source in (frame, tmp_path / "t.csv", tmp_path / "t.parquet"):
        assert dc.read(source).feature_names == ("x", "y", "grid", "id")
    assert dc.read(frame, columns=["userId"]).feature_names == ("userId",)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_stray_word_in_a_frame(lazy):
    frame = FRAME.astype({"y": str})
    frame.loc[211, "y"] = "oops"
    with pytest.raises(ValueError, match=r"'oops' in the row with index 211.*'y'"):
        dc.read(dd.from_pandas(frame, npartitions=3) if lazy else frame)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (FRAME, {"columns": ["x", "z"]}, "no column 'z'"),
        (FRAME, {"columns": ["x", "name"]}, "'name' .* does not hold numbers"),
        (FRAME, {"columns": ["x", "y"], "weights": "x"}, "two roles"),
        (FRAME[["name"]], {}, "0 feature"),
        (FRAME, {"sep": ";"}, "sep= does not apply"),
        (B, {"columns": ["x"]}, "columns= does not apply"),
    ],
)
def test_wrong_options(source, options, message):
    with pytest.raises(ValueError, match=message):
        dc.read(source, **options)


def test_ids_stay_as_they_are(tmp_path):
    ids = ["=1+1", "007", "-5", "@sum", "+x", 'é\n,"', " pad ", "NA", "\tx"]
    frame = pd.DataFrame({"=id": ids, "x": np.arange(9.0) + 0.5})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = dc.KMeans(2).fit(dc.read(tmp_path / "t.csv", ids="=id"))
    model.write_labels(tmp_path / "t.csv", tmp_path / "l.parquet")
    assert pq.read_table(tmp_path / "l.parquet")["=id"].to_pylist() == ids
    model.write_labels(frame, tmp_path / "l.csv")
    with open(tmp_path / "l.csv", newline="", encoding="utf-8") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=id", "'=1+1", "007", "-5", "'@sum", "'+x", *ids[5:8], "'\tx"]


@each_form
def test_on_a_cluster(small_blocks, tmp_path, two_workers, form):
    data = dc.read(saved(FRAME, form, tmp_path), ids="name", cache=False)
    local = dc.KMeans(5, random_state=0).fit(data)
    with dask.config.set(scheduler=two_workers):
        assert_same_bits(local, dc.KMeans(5, random_state=0).fit(data))
        for output in ("out/", "out.parquet"):
            local.write_labels(data, f"{tmp_path}/{output}")
            written = pd.read_parquet(tmp_path / output)
            assert_array_equal(written.name, FRAME.name)
            assert_array_equal(written.label, local.predict(B))


def test_a_folder_of_labels_replaces_only_its_like(tmp_path):
    model, source = fitted(B), saved(FRAME, "folder", tmp_path)
    for _ in range(2):
        model.write_labels(B, f"{tmp_path}/out/", overwrite=True)
    with pytest.raises(FileExistsError, match="never replaced"):
        model.write_labels(B, f"{source}/", overwrite=True)
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(source / "*.parquet", source / "part-1.parquet", overwrite=True)


def test_the_command_reports_features(run, tmp_path):
    code, out, _ = run(
        f"fit {saved(FRAME, 'csv', tmp_path)} -k 3 --labels {tmp_path}/l.csv --keep name"
    )
    assert code == 0
    assert "features   x, y\n  left out   name" in out
    assert_b_labels(pd.read_csv(tmp_path / "l.csv").label)


def test_columns_chosen_by_number_are_remembered(tmp_path):
    np.savetxt(tmp_path / "t.csv", B + 0.5, delimiter=",")
    for source in (tmp_path / "t.csv", pd.DataFrame(B + 0.5)):
        model = fitted(dc.read(source, columns=[1, 0]))
        assert_array_equal(model.predict(source), model.labels_)
