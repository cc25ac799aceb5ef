"""A directory or pattern is read whole, or refused."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
import zarr
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.data.location import Location

from .support import B, assert_b_result

FRAME = pd.DataFrame(B, columns=["x", "y"])


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_parts(*paths):
    for path, indices in zip(paths, np.array_split(np.arange(300), len(paths)), strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        FRAME.iloc[indices].to_parquet(path, index=False)


def assert_all_rows(source, **options):
    assert_b_result(dc.KMeans(3, random_state=0).fit(dc.read(source, **options)))


@pytest.mark.parametrize("source", ["d", "d/*", "d/**/*.parquet"])
def test_linked_subdirectories_are_read(source):
    write_parts("d/a/0.parquet", "elsewhere/1.parquet")
    Path("d/b").symlink_to("../elsewhere")
    assert pyarrow.dataset.dataset("d").count_rows() == 300
    assert_all_rows(source)


@pytest.mark.parametrize("source", ["d", "d/*/*.parquet"])
def test_a_directory_with_several_paths_is_read_once(source):
    write_parts("d/2023/0.parquet", "d/2024/1.parquet")
    Path("d/latest").symlink_to("2024")
    Path("d/2024/parent").symlink_to("..")
    assert_all_rows(source)


@pytest.mark.parametrize("source", ["d", "d/*"])
def test_parquet_files_of_any_name_are_read(source):
    write_parts("d/a.parquet", "d/c.parquet.gzip", "d/000001_0", "d/_day=1/0.parquet")
    for name in ("README.md", "LICENSE", "_SUCCESS", ".a.parquet.crc", "dataset_info.json"):
        Path("d", name).write_text("not data")
    assert_all_rows(source)


def test_documentation_checksums_and_backups_are_omitted():
    write_parts("d/0.parquet", "d/notice_0001")
    names = ["README.txt", "LICENSE-MIT", "COPYING", "SHA256SUMS", "md5sums.txt", "slurm-1.out"]
    for name in [*names, "0.parquet~", "0.parquet.bak", "0.parquet:Zone.Identifier", "0.dvc"]:
        Path("d", name).write_text("not data\nat all\n")
    assert_all_rows("d")


@pytest.mark.parametrize("source", ["d", "d/*.log*"])
def test_log_files_are_data_if_the_format_is_given(source):
    Path("d").mkdir()
    FRAME[:100].to_csv("d/run.log", index=False)
    FRAME[100:].to_csv("d/run.log.1", index=False)
    assert_all_rows(source, format="csv")


@pytest.mark.parametrize("format_name", [None, "zarr"])
def test_a_pattern_matches_a_zarr_store(format_name):
    zarr.create_array("rows-1.zarr", data=B)
    assert_all_rows("rows-*.zarr", format=format_name)


def test_a_file_in_an_unknown_format_is_not_passed_over():
    Path("d").mkdir()
    FRAME[:100].to_csv("d/a.csv", index=False)
    FRAME[100:].to_csv("d/000001_0", index=False)
    with pytest.raises(ValueError, match=r"000001_0.*format="):
        dc.read("d")
    assert_all_rows("d", format="csv")
    with pytest.raises(ValueError, match="format must be one of"):
        dc.read("d", format="excel")
    with pytest.raises(ValueError, match="format= does not apply"):
        dc.read(B, format="csv")


@pytest.mark.parametrize("name", ["train.parquet", "train.csv", "train.npy"])
def test_a_link_has_the_format_of_its_name(name):
    Path("blobs").mkdir()
    writers = {".parquet": FRAME.to_parquet, ".csv": FRAME.to_csv, ".npy": lambda f: np.save(f, B)}
    writers[Path(name).suffix](name)
    os.rename(name, "blobs/3f9a")
    os.symlink("blobs/3f9a", name)
    assert_all_rows(name)


@pytest.mark.parametrize(
    ("table_format", "log_file"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00001-a.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_tables_with_a_commit_log_are_refused(table_format, log_file):
    files = ["lake/t/data/day=1/0.parquet", "lake/t/data/day=2/1.parquet"]
    write_parts(*files)
    Path("lake/t", log_file).parent.mkdir()
    Path("lake/t", log_file).write_text("{}")
    for source in ("lake", "lake/t", "lake/t/data/day=1", "lake/t/**/*.parquet"):
        with pytest.raises(ValueError, match=f"{table_format} format"):
            dc.read(source)
    assert_all_rows(files)


def test_opening_a_list_compares_each_path_a_few_times(monkeypatch):
    paths = [f"{index}.npy" for index in range(300)]
    for path, row in zip(paths, B, strict=True):
        np.save(path, row[None])
    comparisons = []
    is_equal = Location.__eq__
    monkeypatch.setattr(
        Location, "__eq__", lambda *pair: comparisons.append(None) or is_equal(*pair)
    )
    assert_all_rows(paths)
    assert len(comparisons) < 10 * len(paths)


@pytest.mark.parametrize("member", ["x.csv", "x.npy", "parts", "parts/*.parquet"])
def test_members_of_a_zip_archive_are_read(member):
    FRAME.to_csv("x.csv", index=False)
    np.save("x.npy", B)
    write_parts("parts/0.parquet", "parts/1.parquet")
    with zipfile.ZipFile("parts.zip", "w") as archive:
        for name in ("x.csv", "x.npy", "parts/0.parquet", "parts/1.parquet"):
            archive.write(name)
    model = dc.KMeans(3, random_state=0).fit(f"zip://{member}::parts.zip")
    assert_b_result(model)
    assert_array_equal(model.labels_.compute(), model.predict(B))
    with pytest.raises(ValueError, match="overlaps"):
        model.save("parts.zip", overwrite=True)
