import json
import pickle
import shutil
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc

from .support import B, assert_same_bits, blobs

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def model():
    return dc.KMeans(3, random_state=0, missing="skip").fit(B)


def read_labels(path):
    return np.load(path) if path.suffix == ".npy" else zarr.open_array(path / "label", mode="r")[:]


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])
def test_save_and_load(tmp_path, kind):
    frame = pd.DataFrame(B.astype("f4"), columns=["x", "é"])
    model = kind(3, init=B[::100], missing="skip").fit(dc.read(frame, nodata=-1))
    model.save(tmp_path / "model")
    loaded = dc.load(tmp_path / "model")
    assert type(loaded) is kind
    for name, value in vars(model).items():
        if name not in ("labels_", "_inputs", "read_options_"):
            assert_array_equal(getattr(loaded, name), value, strict=True)
    assert_array_equal(loaded.predict(frame[["é", "x"]]), model.labels_)
    with pytest.raises(AttributeError, match="predict"):
        _ = loaded.labels_


def test_code_and_generators_are_not_saved(tmp_path):
    model = dc.KMeans(
        3, init=lambda X, k, random_state: X[::100], random_state=np.random.RandomState(0)
    )
    model.fit(B).save(tmp_path / "m.npz")
    loaded = dc.load(tmp_path / "m.npz")
    assert (loaded.init, loaded.random_state) == ("k-means||", model.seed_)
    assert_same_bits(loaded, model)


def test_pickle_keeps_labels_only_if_they_are_in_memory(model):
    assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, model.labels_)
    lazy = model.fit(da.from_array(B))
    assert not hasattr(pickle.loads(pickle.dumps(lazy)), "labels_")
    assert hasattr(lazy, "labels_")


def test_c36_models_outlive_cluster_and_data(tmp_path, monkeypatch, two_workers):
    monkeypatch.undo()
    X = blobs(1_000_000, 2, 3)
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(100_000, 2))
    with dask.config.set(scheduler=two_workers):
        model = dc.KMeans(3, random_state=0).fit(tmp_path / "x.zarr")
    model.save(tmp_path / "m.npz")
    (tmp_path / "m.pickle").write_bytes(pickle.dumps(model))
    shutil.rmtree(tmp_path / "x.zarr")
    assert all(path.stat().st_size < 100_000 for path in tmp_path.iterdir())
    program = f"""
import pickle, daskcluster
for model in daskcluster.load("m.npz"), pickle.load(open("m.pickle", "rb")):
    print(model.predict({X[:50].tolist()}).tolist())
"""
    lines = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).splitlines()
    assert list(map(json.loads, lines)) == [model.predict(X[:50]).tolist()] * 2


def test_files_that_are_no_models(tmp_path, model):
    model.save(tmp_path / "good.npz")
    parts = dict(np.load(tmp_path / "good.npz"))
    header = json.loads(parts["header"].tobytes())
    newer = np.frombuffer(json.dumps(header | {"format": 99}).encode(), np.uint8)
    np.savez(tmp_path / "newer.npz", **parts | {"header": newer})
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        dc.load(tmp_path / "newer.npz")
    centres = header["content"]["state"]["cluster_centers_"]["name"]
    np.savez(tmp_path / "arrays.npz", X=B)
    np.savez(tmp_path / "narrow.npz", **parts | {centres: np.zeros((3, 1))})
    np.savez(tmp_path / "code.npz", **parts | {centres: np.array([print])})
    (tmp_path / "cut.npz").write_bytes((tmp_path / "good.npz").read_bytes()[:400])
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(model))
    for name in ("arrays", "narrow", "code", "cut", "pickle"):
        with pytest.raises(ValueError, match=rf"{name}\.npz"):
            dc.load(tmp_path / f"{name}.npz")


@pytest.mark.parametrize("layout", [{"chunks": 64}, {"chunks": 32, "shards": 128}], ids=str)
def test_c37_parallel_zarr_writes(tmp_path, monkeypatch, model, layout):
    monkeypatch.setattr(
        "daskcluster.data.writers.arrays.CHUNK_ROWS", 1
    )  # a task for each chunk or shard
    X, path = da.from_array(B, ((0, 1, 149, 0, 150), (1, 1))), tmp_path / "labels.zarr"
    with dask.config.set(num_workers=4):
        for _ in range(20):
            model.write_labels(X, path, overwrite=True, **layout)
            assert_array_equal(read_labels(path), model.labels_)
    assert zarr.open_array(path / "label").shards == (layout.get("shards") and (128,))
    assert_array_equal(xr.open_zarr(path).label.values, model.labels_, strict=True)
    assert [entry.name for entry in tmp_path.iterdir()] == ["labels.zarr"]


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
@pytest.mark.parametrize("form", ["memory", "unknown lengths", "cluster", "no rows"])
def test_labels_with_distances(tmp_path, model, two_workers, name, form):
    X = np.concatenate([B, [[np.nan, 0]]])[: 0 if form == "no rows" else None]
    lazy = da.from_array(X, 70)
    source = {"unknown lengths": lazy[~(lazy[:, 0] > 1e9)], "cluster": lazy}.get(form, X)
    with dask.config.set(scheduler=two_workers if form == "cluster" else "threads"):
        counts = model.write_labels(source, tmp_path / name, distances=True)
    written = np.load(tmp_path / name) if name == "out.npy" else xr.open_zarr(tmp_path / name)
    assert_array_equal(written["label"], [*model.labels_, -1][: len(X)])
    assert_allclose(written["distance"], [*[1] * 300, np.nan][: len(X)])
    assert_array_equal(counts, [len(X) // 3] * 3 + [len(X) % 3])


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
def test_a_failed_write_keeps_the_earlier_labels(tmp_path, model, name):
    model.write_labels(B, tmp_path / name)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.write_labels(B, tmp_path / name)
    broken = da.from_array(np.concatenate([B, [[1e200, 0]]]), 50)
    with pytest.raises(ValueError, match="row 300"):
        model.write_labels(broken, tmp_path / name, overwrite=True)
    assert_array_equal(read_labels(tmp_path / name), model.labels_, strict=True)
    assert [entry.name for entry in tmp_path.iterdir()] == [name]


def test_outputs_never_replace_inputs_or_strangers(tmp_path, model):
    np.save(tmp_path / "b.npy", B)
    zarr.create_array(tmp_path / "b.zarr", data=B)
    (tmp_path / "link.npy").symlink_to("b.npy")
    (tmp_path / "hard.npy").hardlink_to(tmp_path / "b.npy")
    for source, output in [
        (tmp_path / "b.npy", "b.npy"),
        (tmp_path / "b.npy", "link.npy"),
        (np.load(tmp_path / "b.npy", mmap_mode="r"), "hard.npy"),
        (tmp_path / "b.zarr", "b.zarr/inside.zarr"),
        (da.from_zarr(tmp_path / "b.zarr"), "b.zarr/inside.npy"),
    ]:
        with pytest.raises(ValueError, match="overlaps"):
            model.write_labels(source, tmp_path / output, overwrite=True)
    model.write_labels(B, tmp_path / "kept.zarr")
    (tmp_path / "kept.zarr/notes.txt").write_text("mine")
    for output in ("b.zarr", "kept.zarr"):
        with pytest.raises(FileExistsError, match="never replaced"):
            model.write_labels(B, tmp_path / output, overwrite=True)
    with pytest.raises(ValueError, match="overlaps"):
        model.fit(tmp_path / "b.npy").save(tmp_path / "b.npy", overwrite=True)
    assert_array_equal(np.load(tmp_path / "b.npy"), B)


def test_save_replaces_only_on_request(tmp_path, model):
    (tmp_path / "m.npz").write_text("earlier")
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "m.npz")
    model.save(tmp_path / "m.npz", overwrite=True)
    assert_same_bits(dc.load(tmp_path / "m.npz"), model)


def test_predict_follows_centres_that_are_changed_in_place():
    model = dc.KMeans(3, random_state=0).fit(B)
    before = model.predict(B)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert_array_equal(model.predict(B), 2 - before)


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans, dc.AgglomerativeClustering])
def test_lazy_labels_are_those_of_the_fit_whenever_they_are_asked_for(kind):
    model = kind(3, random_state=0).fit(da.from_array(B, 100))
    expected = model.predict(B)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert model.labels_ is model.labels_
    assert_array_equal(model.labels_.compute(), expected)
