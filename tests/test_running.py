import gc
import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info, threadpool_limits

import daskcluster as dc
from daskcluster.command.running import local_cluster
from daskcluster.data import brief, layout
from daskcluster.data.block import Block, Memo

from .support import (
    B,
    CountingArray,
    assert_b_labels,
    assert_b_result,
    assert_consistent,
    assert_same_bits,
    blobs,
    normal,
    wait_until,
)
from .test_seeding import each_estimator


@pytest.fixture(scope="module")
def one_worker():
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def assert_emptied(client):
    gc.collect()
    wait_until(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()),
        "the workers hold no data",
    )


@each_estimator
@pytest.mark.parametrize("rows", [pytest.param(5000, marks=pytest.mark.slow), 100_000])
def test_c21_same_bits_everywhere(monkeypatch, one_worker, two_workers, make, rows):
    monkeypatch.setattr(layout, "_MOST_ROWS", rows // 10)
    X = da.from_array(normal(rows, 20) if rows == 5000 else blobs(rows, 3, 20), (rows // 10, -1))

    def fit(scheduler, cache):
        with dask.config.set(scheduler=scheduler):
            model = make(8, n_init=2, max_iter=6, random_state=5).fit(dc.read(X, cache=cache))
            return model, model.labels_.compute()

    first, labels = fit("synchronous", False)
    for place in [("threads", True), ("threads", False), (one_worker, True), (two_workers, False)]:
        other, other_labels = fit(*place)
        assert_same_bits(first, other)
        assert_array_equal(labels, other_labels)


def test_an_unset_seed_is_kept():
    X = normal(2000, 4)
    first = dc.KMeans(9).fit(X)
    assert_same_bits(first, dc.KMeans(9, random_state=first.seed_).fit(X))
    assert dc.KMeans(9).fit(X).seed_ != first.seed_


def test_c25_one_load_for_each_pass(small_blocks):
    counting = CountingArray(B, 10)
    data = dc.read(counting.array, cache=False)
    model = dc.KMeans(3, init=B[[0, 1, 2]], tol=0).fit(data)
    assert model.n_iter_ > 1
    assert_array_equal(counting.loads, model.n_passes_)
    assert model.n_passes_ == model.n_iter_ + 1  # the survey
    lazy = model.predict(data), model.transform(data)
    assert_array_equal(counting.loads, model.n_passes_)
    dask.compute(lazy)
    assert_array_equal(counting.loads, model.n_passes_ + 1)


def test_blocks_are_cached_only_if_they_fit(small_blocks):
    for limit, cached in [("1GB", True), ("20kB", False)]:
        counting = CountingArray(B, 10)
        with dask.config.set({"daskcluster.memory-limit": limit}):
            model = dc.KMeans(3, algorithm="lloyd", random_state=0).fit(counting.array)
        assert_array_equal(counting.loads, 1 if cached else model.n_passes_)
    counting = CountingArray(B, 10)
    model = dc.KMeans(3, copy_x=False, random_state=0).fit(counting.array)
    assert_array_equal(counting.loads, model.n_passes_)


def test_c26_tasks_do_not_grow_and_nothing_stays(monkeypatch, client):
    monkeypatch.setattr(layout, "_MOST_ROWS", 400)
    monkeypatch.setattr(brief, "_MOST_SECONDS", 0)
    X = da.random.default_rng(0).uniform(size=(20_000, 8), chunks=(400, 8))
    start, counts = X[:20].compute(), []
    for max_iter in (3, 15):
        with get_task_stream(client) as stream:
            model = dc.KMeans(20, init=start, tol=0, max_iter=max_iter).fit(X)
        assert model.n_iter_ == max_iter
        counts.append(sum("lloyd" in str(task["key"]) for task in stream.data) / (max_iter + 1))
    assert 50 <= min(counts) <= max(counts) <= 1.1 * min(counts)
    assert_emptied(client)


def test_brief_passes_take_a_task_for_each_thread_and_change_no_bit(monkeypatch, client):
    monkeypatch.setattr(layout, "_MOST_ROWS", 400)
    monkeypatch.setattr(brief, "_MOST_SECONDS", np.inf)
    X = da.from_array(normal(20_000, 8), (400, 8))
    model = dc.KMeans(20, init=normal(20, 8), tol=0, max_iter=12, verbose=1)
    with dask.config.set(scheduler="threads"):
        expected = dc.KMeans(**model.get_params()).fit(X)
    with get_task_stream(client) as stream:
        assert_same_bits(model.fit(X), expected)
    tasks = sum(dask.utils.key_split(task["key"]) == "lloyd" for task in stream.data)
    assert 50 + 12 <= tasks <= 50 + 12 * sum(client.nthreads().values())
    assert_emptied(client)


def test_a_failed_fit_leaves_nothing_on_the_workers(small_blocks, client):
    X = da.from_array(np.concatenate([B, [[np.nan, 0]]]), 50)
    with pytest.raises(ValueError, match="row 300") as error:
        dc.KMeans(3, verbose=1).fit(X)
    assert_emptied(client)
    assert error.value is not None


def test_c35_blas_is_limited_inside_tasks_only():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen = set()
    X = da.from_array(B, 30).map_blocks(lambda b: seen.update(blas_threads()) or b, meta=B[:0])
    with threadpool_limits(4, "blas"), dask.config.set(num_workers=4):
        before = blas_threads()
        assert_b_result(dc.KMeans(3, random_state=0).fit(X))
        assert (seen, blas_threads()) == ({1}, before)


def test_c35_the_callers_client_stays_open(client):
    assert_b_result(dc.KMeans(3, random_state=0).fit(da.from_array(B, 50)))
    assert client.submit(len, [1]).result() == 1


def test_an_array_stays_on_the_cluster_that_holds_it(two_workers):
    model = dc.KMeans(3, random_state=0).fit(two_workers.persist(da.from_array(B, 50)))
    assert_b_result(model)
    assert_b_labels(two_workers.compute(model.labels_).result())


def test_many_blocks_in_memory_go_to_the_cluster(small_blocks, client):
    X, weights = blobs(3000, 2, 4), np.linspace(1, 2, 3000)
    model = dc.KMeans(4, init=X[:4], max_iter=3)
    with get_task_stream(client) as stream:
        remote = pickle.loads(pickle.dumps(model.fit(X, sample_weight=weights)))
    assert stream.data
    with dask.config.set(scheduler="threads"):
        assert_same_bits(remote, model.fit(X, sample_weight=weights))
    assert_array_equal(remote.labels_, model.labels_)


def test_c24_workers_open_files_themselves(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    X = blobs(200_000, 4, 3)
    np.save("x.npy", X)
    zarr.create_array("x.zarr", data=X, chunks=(30_000, 4))
    expected = dc.KMeans(3, init=X[:3]).fit(X)
    for source in ("x.npy", "x.zarr", np.load("x.npy", mmap_mode="r")):
        model = dc.KMeans(3, init=X[:3]).fit(source)
        assert len(pickle.dumps(dict(model.labels_.dask))) < 20_000
        assert_array_equal(model.labels_.compute(), expected.labels_)


@each_estimator
def test_memory_does_not_grow_with_rows(tmp_path, monkeypatch, prompt_collections, make):
    monkeypatch.setattr(layout, "_MOST_ROWS", 2**14)
    monkeypatch.setattr("daskcluster.algorithms.summary._MOST_BYTES", 2**21)
    peaks = []
    for rows in (100_000, 200_000, 1_200_000):  # the first run compiles
        np.save(tmp_path / "x.npy", blobs(rows, 8, 4, spread=20))
        data = dc.read(tmp_path / "x.npy", cache=False)
        tracemalloc.start()
        with dask.config.set(scheduler="synchronous"):
            model = make(4, max_iter=4, random_state=0).fit(data)
            model.write_labels(data, tmp_path / "l.npy", overwrite=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1_000_000  # under a byte for each further row


def test_our_cluster_listens_on_loopback_only(two_workers):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("place", ["memory", "threads", "cluster"])
def test_progress(small_blocks, two_workers, capsys, place):
    X = B if place == "memory" else da.from_array(B, 50)
    with dask.config.set(scheduler=two_workers if place == "cluster" else "threads"):
        dc.KMeans(3, algorithm="lloyd", random_state=0).fit(X)
        assert capsys.readouterr() == ("", "")
        dc.KMeans(3, algorithm="lloyd", random_state=0, verbose=2).fit(X)
    shown = capsys.readouterr().err
    for text in ("survey, pass 1 100%", "seed, pass 2", "lloyd, pass", "rows/s", "cost 300"):
        assert text in shown


def test_progress_on_a_cluster_with_one_chunk_of_unknown_length(client, capsys):
    X = da.from_array(B)
    assert_b_result(dc.KMeans(3, random_state=0, verbose=2).fit(X[X[:, 0] < 1e9]))
    assert "read, pass 1" in capsys.readouterr().err


def test_a_huge_source_makes_a_bounded_number_of_tasks(tmp_path, monkeypatch, small_blocks, client):
    X, weights = blobs(5000, 2, 3), np.linspace(1, 2, 5000)
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(50, 2))
    with dask.config.set(scheduler="threads"):
        expected = dc.KMeans(3, init=X[:3], max_iter=2).fit(X, sample_weight=weights)
    monkeypatch.setattr(layout, "_MOST_SPANS", 4)
    monkeypatch.setattr("daskcluster.data.readers.arrays._LARGEST_READ", 1600)
    with dask.config.set(scheduler="threads"):
        local = dc.KMeans(3, init=X[:3], max_iter=2).fit(tmp_path / "x.zarr", sample_weight=weights)
    np.testing.assert_allclose(local.cluster_centers_, expected.cluster_centers_)
    with get_task_stream(client) as stream:
        local.score(tmp_path / "x.zarr")
    assert len(stream.data) < 8


@pytest.mark.parametrize("kind", [dc.KMeans, dc.MiniBatchKMeans])
def test_many_centres_give_the_same_bits_cached_or_not_and_anywhere(kind, two_workers, tmp_path):
    np.save(tmp_path / "x.npy", blobs(20_000, 64, 150, spread=1).astype(np.float32))

    def fit(cache):
        return kind(300, random_state=0).fit(dc.read(tmp_path / "x.npy", cache=cache))

    expected = fit(False)
    assert_consistent(expected, np.load(tmp_path / "x.npy"))
    assert_same_bits(fit(True), expected)
    with dask.config.set(scheduler=two_workers):
        assert_same_bits(fit(True), expected)


def test_a_block_that_is_spilled_or_moved_forgets_its_memo():
    block = pickle.loads(pickle.dumps(Block(B, None, 0, memo=Memo(trail=B))))
    assert isinstance(block.memo, Memo)
    assert not block.memo


def test_rows_in_memory_are_not_sent_away_for_one_light_pass(client, small_blocks):
    X = blobs(5000, 3, 4)
    model = dc.KMeans(4, init=X[:4], max_iter=1).fit(X[:50])
    with get_task_stream(client) as stream:
        model.predict(X), model.transform(X)
    assert not stream.data


@pytest.mark.parametrize("scheduler", ["threads", "processes", "synchronous"])
def test_results_in_memory_are_whole_and_held_once(monkeypatch, scheduler):
    monkeypatch.setattr(layout, "_MOST_ROWS", 1000)
    X = normal(50_000, 3)
    X[::7, 1] = np.nan
    model = dc.KMeans(40, init=X[1:281:7], max_iter=1, missing="skip").fit(X)
    model.transform(X[:9])
    tracemalloc.start()
    with dask.config.set(scheduler=scheduler):
        found = model.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, cdist(X, model.cluster_centers_), rtol=1e-12)
    assert peak < 1.5 * found.nbytes
