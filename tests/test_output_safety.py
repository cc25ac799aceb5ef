"""Outputs replace no input, remove nothing else, and keep private data private."""

import gc
import os
import shutil
import stat
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import daskcluster as dc
from daskcluster.data.inputs import InputFiles
from daskcluster.data.location import Location
from daskcluster.data.outputs import Output, writing_to

from .support import B, assert_same_bits, blobs

FRAME = pd.DataFrame(B, columns=["x", "y"])


@pytest.fixture
def model():
    return dc.KMeans(3, random_state=0).fit(B)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture(params=["memory", "s3"])
def remote(request, tmp_path):
    """The URL of an empty prefix in an object store, and its storage options."""
    options = request.getfixturevalue("s3") if request.param == "s3" else {}
    return f"{request.param}://bucket/{tmp_path.name}", options


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_cleanup_treats_glob_characters_as_literal(model, remote):
    url, options = remote
    filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False, **options)
    others = [f"{root}/run1/notes.txt", f"{root}/run2/part-00000.parquet"]
    filesystem.pipe(dict.fromkeys(others, b"mine"))
    invalid = da.from_array(np.concatenate([B, [[np.nan, 0]]]), 50)
    with pytest.raises(ValueError, match="NaN"):
        model.write_labels(invalid, f"{url}/run[12]/", storage_options=options)
    assert filesystem.find(root) == others


def test_chunks_of_skipped_rows_delete_nothing_in_other_stores(remote):
    url, options = remote
    model = dc.KMeans(3, random_state=0, missing="skip").fit(B)
    model.write_labels(B, f"{url}/run1.zarr", storage_options=options)
    model.write_labels(B * np.nan, f"{url}/run[12].zarr", storage_options=options)
    written = zarr.open_array(f"{url}/run1.zarr/label", mode="r", storage_options=options or None)
    assert_array_equal(written[:], model.labels_)


def test_patterns_are_relative_to_a_literal_directory(monkeypatch):
    for name, rows in (("run[1]", B), ("run1", B[:10])):
        Path(name).mkdir()
        np.save(f"{name}/x.npy", rows)
    assert dc.read("run[1]/*.npy").shape == (300, 2)
    monkeypatch.chdir("run[1]")
    assert dc.read("*.npy").shape == (300, 2)


@pytest.mark.parametrize("name", ["x.parquet", "x.csv", "x.npy"])
def test_a_file_behind_a_collection_is_not_replaced(model, name):
    FRAME.to_parquet("x.parquet")
    FRAME.to_csv("x.csv", index=False)
    np.save("x.npy", B.astype(np.int32))
    collection = {
        "x.parquet": dd.read_parquet("x.parquet"),
        "x.csv": dd.read_csv("x.csv"),
        "x.npy": da.from_array(np.load("x.npy", mmap_mode="r")),
    }[name]
    before = Path(name).read_bytes()
    with pytest.raises((ValueError, FileExistsError), match="Choose another path"):
        model.write_labels(collection, name, overwrite=True)
    with pytest.raises((ValueError, FileExistsError), match="Choose another path"):
        model.fit(collection).save(name, overwrite=True)
    with pytest.raises((ValueError, FileExistsError), match="Choose another path"):
        model.write_labels(B, name, overwrite=True)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("name", "read"),
    [("l.parquet", dd.read_parquet), ("l.csv", dd.read_csv), ("l/", dd.read_parquet)],
)
def test_earlier_labels_that_are_the_input_are_not_replaced(model, name, read):
    model.write_labels(FRAME, name, keep=["x", "y"])
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(read(name)[["x", "y"]], name, overwrite=True)


def test_earlier_labels_are_not_replaced_under_a_relative_path(model):
    model.write_labels(FRAME, "l.csv", keep=["x", "y"])
    frame = dd.from_map(pd.read_csv, ["l.csv"])[["x", "y"]]
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(frame, "l.csv", overwrite=True)


def test_remote_labels_that_are_the_input_are_not_replaced(model, remote):
    url, options = f"{remote[0]}/l.csv", remote[1]
    model.write_labels(FRAME, url, keep=["x", "y"], storage_options=options)
    frame = dd.read_csv(url, storage_options=options)[["x", "y"]]
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(frame, url, overwrite=True, storage_options=options)


def test_an_input_is_recognized_under_another_spelling_of_its_url(model, remote):
    url, options = f"{remote[0]}/x.csv", remote[1]
    FRAME.to_csv(url, index=False, storage_options=options)
    FRAME.to_csv("x.csv", index=False)
    alias = url.replace("s3://", "s3a://").replace("memory://", "memory:///")
    for source, output in ((alias, url), (f"local://{Path('x.csv').resolve()}", "x.csv")):
        with pytest.raises(ValueError, match="overlaps"):
            model.write_labels(source, output, overwrite=True, storage_options=options)


@pytest.mark.parametrize("source", ["d", "d/*.parquet"])
def test_labels_may_not_join_the_parquet_files_of_a_dask_frame(model, source):
    Path("d").mkdir()
    FRAME.to_parquet("d/0.parquet")
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(dd.read_parquet(source), "d/labels.parquet")
    assert model.write_labels(dd.read_parquet(source), "labels.parquet").sum() == 300


def test_a_collection_may_replace_an_empty_file():
    Path("model.npz").touch()
    model = dc.KMeans(3, random_state=0).fit(da.from_array(B))
    model.save("model.npz", overwrite=True)
    assert_same_bits(dc.load("model.npz"), model)


def test_a_file_open_in_xarray_is_not_replaced():
    xr.DataArray(B, dims=("row", "feature"), name="v").to_netcdf("x.nc", engine="h5netcdf")
    with xr.open_dataarray("x.nc", engine="h5netcdf") as array:
        for source in (array, array * 2):
            with pytest.raises((ValueError, FileExistsError), match="Choose another path"):
                dc.KMeans(3).fit(source).save("x.nc", overwrite=True)
    assert_array_equal(xr.load_dataarray("x.nc", engine="h5netcdf"), B)


@pytest.mark.parametrize("name", ["l.npy", "l.csv", "l.parquet", "l.tif", "l.png", "l.zarr", "l/"])
def test_a_collection_may_replace_its_earlier_outputs(name):
    data = dc.read(da.from_array(B.reshape(20, 15, 2)), feature_dim=2)
    model = dc.KMeans(3, random_state=0).fit(data)
    for _ in range(2):
        assert model.write_labels(data, name, overwrite=True).sum() == 300
        model.save("model.npz", overwrite=True)
    assert_same_bits(dc.load("model.npz"), model)


@pytest.mark.parametrize("estimator", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
@pytest.mark.parametrize("form", ["path", "memmap", "view"])
def test_weights_count_as_input(estimator, form):
    np.save("w.npy", np.ones(300))
    memmap = np.load("w.npy", mmap_mode="r")
    weights = {"path": "w.npy", "memmap": memmap, "view": np.asarray(memmap)}[form]
    model = estimator(3).fit(B, sample_weight=weights)
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(B, "w.npy", overwrite=True)
    with pytest.raises(ValueError, match="overlaps"):
        model.save("w.npy", overwrite=True)


def test_every_chunk_of_a_stream_counts_as_input():
    model = dc.MiniBatchKMeans(3)
    for name in ("a.npy", "b.npy"):
        np.save(name, B)
        model.partial_fit(name)
    for name in ("a.npy", "b.npy"):
        with pytest.raises(ValueError, match="overlaps"):
            model.save(name, overwrite=True)


@pytest.mark.parametrize(
    ("pattern", "output"),
    [("p/*.npy", "p/labels.npy"), ("p/*", "p/labels.zarr"), ("p/**/*", "p/labels/")],
)
def test_labels_may_not_match_the_input_pattern(model, pattern, output):
    Path("p").mkdir()
    np.save("p/a.npy", B)
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(pattern, output)
    assert model.write_labels("p/*.npy", "p/labels.csv").sum() == 300


@pytest.mark.parametrize("is_directory", [False, True])
def test_the_second_of_two_writers_fails_at_the_last_moment(monkeypatch, is_directory):
    marker = "_SUCCESS" if is_directory else None
    outputs = [Output(Location.of("out"), InputFiles(), False, marker=marker) for _ in range(2)]
    monkeypatch.setattr(Output, "_check_destination", lambda _: None)  # both have passed it

    def write(output, text):
        if is_directory:
            with output.folder(lambda path: (path / marker).write_text(text)):
                return
        with output.file() as path:
            path.write_text(text)

    write(outputs[0], "first")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(outputs[1], "second")
    assert Path("out", marker or "").read_text() == "first"
    assert os.listdir() == ["out"]


def test_the_second_of_two_remote_writers_fails(monkeypatch, remote):
    url, options = remote
    file, directory = (Location.of(f"{url}/{name}", options) for name in ("file", "directory"))
    monkeypatch.setattr(Output, "_check_destination", lambda _: None)  # both have passed it

    def write_file(text):
        with Output(file, InputFiles(), False).file() as path:
            path.write_text(text)

    def open_directory(text):
        output = Output(directory, InputFiles(), False, marker="_SUCCESS")
        return output.folder(lambda path: (path / "_SUCCESS").write_text(text))

    write_file("first")
    with pytest.raises(FileExistsError):
        write_file("second")
    with open_directory("first"), pytest.raises(FileExistsError), open_directory("second"):
        pass
    with pytest.raises(FileExistsError), open_directory("third"):
        pass
    assert file.fs.cat_file(file.path) == b"first"
    assert list(directory.fs.cat(directory.path, recursive=True).values()) == [b"first"]


@pytest.mark.parametrize("name", ["l.npy", "l.csv", "l.parquet", "l.zarr", "l/"])
def test_overwriting_keeps_the_mode(model, name):
    model.write_labels(B, name)
    assert get_mode(name) & 0o044 == 0o044
    private_mode = get_mode(name) & 0o700
    os.chmod(name, private_mode)
    model.write_labels(B, name, overwrite=True)
    assert get_mode(name) == private_mode


def test_files_that_hold_input_rows_are_private():
    FRAME.to_parquet("x.parquet")
    os.chmod("x.parquet", 0o600)
    tree = dc.AgglomerativeClustering(3, checkpoint="checkpoint").fit("x.parquet")
    tree.save("tree.npz")
    tree.write_labels("x.parquet", "kept.csv", keep=["x"])
    assert [get_mode(name) for name in ("checkpoint", "tree.npz", "kept.csv")] == [0o600] * 3


@pytest.mark.parametrize(
    ("estimator", "parameters"),
    [
        (dc.KMeans, {}),
        (dc.KMeans, {"algorithm": "lloyd", "init": "random", "n_init": 2}),
        (dc.MiniBatchKMeans, {}),
        (dc.AgglomerativeClustering, {}),
        (dc.AgglomerativeClustering, {"n_leaves": 50, "linkage": "average", "metric": "manhattan"}),
    ],
)
def test_a_finished_checkpoint_holds_no_rows_and_gives_the_same_model(estimator, parameters):
    X = blobs(2000, 3, 3)
    first = estimator(3, checkpoint="checkpoint", **parameters).fit(X)
    content = Path("checkpoint").read_bytes()
    assert not any(row.tobytes() in content for row in X)
    second = estimator(3, checkpoint="checkpoint", **parameters).fit(X)
    assert_same_bits(second, first)
    assert second.n_passes_ == first.n_passes_


@pytest.mark.parametrize("interrupted_call", ["pathlib.Path.mkdir", "shutil.rmtree"])
def test_an_interrupt_at_any_step_leaves_no_staging_directory(monkeypatch, model, interrupted_call):
    make_directory, remove_directory = Path.mkdir, shutil.rmtree

    def interrupt(path, *arguments, **_):
        monkeypatch.setattr(Path, "mkdir", make_directory)
        monkeypatch.setattr(shutil, "rmtree", remove_directory)
        if interrupted_call.endswith("mkdir"):
            make_directory(path, *arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(interrupted_call, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save("model.npz")
    gc.collect()
    assert not list(Path().glob(".*"))


def test_a_task_that_outlives_its_job_removes_what_it_wrote():
    output = Output(Location.of("out"), InputFiles(), False, marker="_SUCCESS")
    job = output.folder(lambda path: (path / "_SUCCESS").touch())
    directory = job.__enter__()
    with writing_to(directory):
        job.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
        (directory.local / "label" / "c").mkdir(parents=True)
    assert os.listdir() == []


def test_labels_are_zarr_3_under_any_default_format(model):
    data = xr.DataArray(B, {"row": np.arange(300)}, ("row", "feature"))
    with zarr.config.set({"default_zarr_format": 2}):
        model.write_labels(data, "l.zarr")
    assert_array_equal(xr.open_zarr("l.zarr").label, model.labels_)


def test_a_memmap_inside_a_frame_is_not_replaced(model):
    np.save("x.npy", B)
    frame = pd.DataFrame(np.load("x.npy", mmap_mode="r"), copy=False)
    with pytest.raises(ValueError, match="overlaps"):
        model.write_labels(frame, "x.npy", overwrite=True)
