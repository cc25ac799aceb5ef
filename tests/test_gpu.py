"""device="cuda" through the estimators and the command. Most tests skip without a GPU."""

import gc
import pickle
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.data import layout
from daskcluster.data.placement import GPU_MEMORY_SETTING, shared_out
from daskcluster.kernels.rows import usable

from .support import CountingArray, assert_consistent, assert_same_bits, blobs

X = blobs(6000, 16, 12).astype(np.float32)
X.setflags(write=False)
WEIGHTS = np.random.default_rng(0).integers(4, size=len(X)).astype(float)
NO_GPU = 'needs the "gpu" extra|CUDA build of PyTorch|none is visible'


@pytest.fixture
def card(gpu, monkeypatch):
    """Blocks are small, and samples go to the GPU however small they are."""
    from daskcluster.kernels.cuda.card import card

    monkeypatch.setattr(layout, "_GPU_ROWS", 1000)
    monkeypatch.setattr("daskcluster.kernels.devices._LEAST_FOR_A_GPU", 1e6)
    return card()


@pytest.fixture
def cupy(card):
    return pytest.importorskip("cupy")


def lloyd(device="cuda", **options):
    return dc.KMeans(12, init=X[:12], max_iter=5, device=device, **options)


def test_without_a_gpu_everything_fails_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X)
    lloyd("cpu").fit(X).save("model.npz")
    for line in ("fit X.npy -k 3 --model new.npz", "predict model.npz X.npy --labels new.npy"):
        command = [sys.executable, "-m", "daskcluster", *line.split(), "--device", "cuda"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 1
        assert any(cause in done.stderr for cause in NO_GPU.split("|"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["X.npy", "model.npz"]


def test_a_worker_without_a_gpu_is_named():
    model, workers = lloyd("cpu").fit(X).set_params(device="cuda"), {"CUDA_VISIBLE_DEVICES": ""}
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": workers}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **place) as cluster,
        Client(cluster),
        pytest.raises((ImportError, ValueError), match=f"On the worker tcp.*({NO_GPU})"),
    ):
        model.predict(da.from_array(X))


@pytest.mark.parametrize(
    ("model", "rows", "cause"),
    [
        (dc.KMeans(device="gpu"), X, "device must be one of 'cpu', 'cuda'"),
        (dc.KMeans(device="cuda", metric="manhattan"), X, 'not "manhattan"'),
        (dc.MiniBatchKMeans(device="cuda"), scipy.sparse.csr_array(X), "takes dense rows"),
        (dc.KMeans(2, device="cuda"), np.zeros((2, 70_000)), "up to 65,536 features"),
        (
            dc.AgglomerativeClustering(linkage="single", metric="precomputed", device="cuda"),
            1 - np.eye(3),
            'not "precomputed"',
        ),
    ],
)
def test_what_a_gpu_cannot_do_is_refused(model, rows, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(rows)


def test_workers_that_see_the_same_gpus_take_one_each():
    seen = {"a": "01", "b": "01", "c": "01", "turned": "10", "alone": "2"}
    assert shared_out(seen) == {"a": 0, "b": 1, "c": 0, "turned": 0, "alone": 0}


def test_no_float16_that_is_not_finite_is_usable():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    finite = np.isfinite(every[:, 0])
    assert usable(every[finite]) is None
    assert not any(usable(row[None])[0] for row in every[~finite])


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch to be there to import")
def test_the_cpu_never_imports_the_extra():
    fit = "import daskcluster, sys; daskcluster.KMeans(2).fit([[0], [1], [5]])"
    subprocess.run([sys.executable, "-c", f"{fit}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine"}, {"standardize": True}, {"metric": "mahalanobis"}]
)
def test_lloyds_steps_are_the_cpus(card, dtype, options):
    rows = X.astype(dtype)
    ours, theirs = (lloyd(on, **options).fit(rows, None, WEIGHTS) for on in ("cuda", "cpu"))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_array_equal(ours.predict(rows), ours.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-6, atol=1e-9)
    assert_allclose(ours.feature_std_, theirs.feature_std_)
    assert_allclose(ours.score(rows, None, WEIGHTS), -theirs.inertia_)
    assert_allclose(ours.transform(rows[:99]), theirs.transform(rows[:99]), rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (dc.KMeans, {}),
        (dc.KMeans, {"algorithm": "lloyd"}),
        (dc.KMeans, {"init": "k-means++", "n_init": 2}),
        (dc.MiniBatchKMeans, {"batch_size": 300}),
    ],
)
def test_fits_are_consistent_and_as_good_as_the_cpus(card, kind, options):
    rows = blobs(70_000, 16, 12, spread=1).astype(np.float32)
    with patch.object(layout, "_GPU_ROWS", 20_000):
        ours, theirs = (
            kind(12, device=on, random_state=0, **options).fit(rows) for on in ("cuda", "cpu")
        )
    assert_consistent(ours, rows)
    assert ours.inertia_ < 1.05 * theirs.inertia_


def test_empty_clusters_and_missing_rows(card):
    rows, init = X.astype(np.float16), np.concatenate([X[:10], 1e3 + X[:2]])
    rows[:1500:3, 2] = rows[2000:3000] = np.nan
    with pytest.raises(ValueError, match="NaN in row 0, column 2"):
        lloyd().fit(rows)
    ours, theirs = (
        dc.KMeans(12, init=init, missing="skip", device=on).fit(rows) for on in ("cuda", "cpu")
    )
    assert_array_equal(ours.labels_, theirs.labels_)


def test_trees_streams_and_choices(card):
    tree = dc.AgglomerativeClustering(12, n_leaves=200, device="cuda", random_state=0).fit(X)
    nearest = tree.nearest(X, 2)
    assert_array_equal(tree.set_params(device="cpu").predict(X), tree.labels_)
    assert_array_equal(tree.nearest(X, 2)["row"], nearest["row"])
    stream = dc.MiniBatchKMeans(12, device="cuda", random_state=0).partial_fit(X[:3000])
    assert_consistent(stream.partial_fit(X[3000:]), X[3000:])
    assert dc.choose_k(X, [4, 12, 20], device="cuda", random_state=0).best_k == 12


def test_a_model_fitted_on_one_device_predicts_on_the_other(card, tmp_path):
    fitted = lloyd(checkpoint=tmp_path / "fit.npz").fit(X)
    fitted.save(tmp_path / "model.npz")
    loaded = dc.load(tmp_path / "model.npz")
    assert loaded.device == "cpu"
    assert_array_equal(loaded.predict(X), fitted.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.labels_)
    assert_same_bits(lloyd(checkpoint=tmp_path / "fit.npz").fit(X), fitted)
    on_cpu = lloyd("cpu").fit(X)
    assert_array_equal(on_cpu.set_params(device="cuda").predict(X), on_cpu.labels_)


@pytest.mark.parametrize(("limit", "n_kept"), [("1GB", 6), (350_000, 2), (1, 0)])
def test_blocks_that_fit_stay_on_the_card_and_no_bit_depends_on_it(card, limit, n_kept):
    expected, counting = lloyd().fit(dc.read(X, cache=False)), CountingArray(X, 6)
    gc.collect()
    before = card.kept_bytes
    with (
        dask.config.set({GPU_MEMORY_SETTING: limit}),
        patch.object(card, "upload", wraps=card.upload) as upload,
    ):
        model = lloyd().fit(counting.array)
    assert_same_bits(model, expected)
    assert_array_equal(counting.loads, 1)
    n_sent = sum(call.args[0].shape == (1000, 16) for call in upload.call_args_list)
    assert n_sent == n_kept + (6 - n_kept) * model.n_passes_
    gc.collect()
    assert card.kept_bytes == before


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_cupy_rows_are_taken_where_they_are(card, cupy, metric, dtype):
    rows = cupy.asarray(X.astype(dtype))
    expected = lloyd(metric=metric).fit(X.astype(dtype), None, WEIGHTS)
    for given in (rows, da.from_array(rows, chunks=(500, 16), asarray=False)):
        with patch("daskcluster.data.block.Loader._usable_rows", side_effect=AssertionError):
            model = lloyd(metric=metric).fit(given, None, cupy.asarray(WEIGHTS))
            assert_array_equal(model.labels_, expected.labels_)
        assert_array_equal(model.set_params(device="cpu").predict(given), expected.labels_)
    assert_array_equal(rows.get(), X.astype(dtype))


def test_cupy_rows_are_checked(cupy):
    rows = cupy.asarray(X)
    rows[4321, 5], rows[7] = np.nan, 0
    with pytest.raises(ValueError, match="NaN in row 4321, column 5"):
        lloyd().fit(rows)
    labels = lloyd(metric="cosine", missing="skip").fit(rows).labels_
    assert np.flatnonzero(labels < 0).tolist() == [7, 4321]


def test_a_cluster_gives_the_bits_that_threads_do(card, two_workers):
    rows = da.from_array(X, chunks=(1000, 16))
    model = dc.KMeans(12, algorithm="lloyd", device="cuda", random_state=0)
    expected = pickle.loads(pickle.dumps(model.fit(rows)))
    with Client(two_workers.scheduler.address) as client:
        assert_same_bits(model.fit(rows), expected)
        assert_consistent(model, X)
        assert all(client.run(_has_used_its_gpu).values())


def _has_used_its_gpu():
    return sys.modules["torch"].cuda.max_memory_allocated() > 0


def test_the_command(card, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X)
    with patch.object(card, "turn", wraps=card.turn) as turn:
        assert run("fit X.npy -k 12 --device cuda --model m.npz --labels fit.npy")[0] == 0
        turn.reset_mock()
        assert run("predict m.npz X.npy --labels cpu.npy")[0] == 0
        assert not turn.called
        assert run("predict m.npz X.npy --labels gpu.npy --device cuda")[0] == 0
        assert turn.called
    assert_array_equal(np.load("cpu.npy"), np.load("fit.npy"))
    assert_array_equal(np.load("gpu.npy"), np.load("fit.npy"))
