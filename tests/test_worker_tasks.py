"""Jobs that run inside a worker's task, and workers that are killed."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_client, get_task_stream, worker_client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

import daskcluster as dc
from daskcluster.command.running import local_cluster
from daskcluster.data.runners import Threads

from .support import HANG_TIMEOUT, B, blobs

X = blobs(3000, 2, 4, spread=20)
MEMORY_LIMIT = 1_500_000_000


@pytest.fixture(scope="module")
def single_thread_client():
    """One worker with one thread, where any task that waits for another is a deadlock."""
    with (
        pytest.MonkeyPatch.context() as patch,
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
    ):
        patch.setattr("daskcluster.command.running.CPU_COUNT", 1)
        with (
            local_cluster(1, MEMORY_LIMIT) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client


@pytest.fixture
def npy_path(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


def fit_centers(source, cluster_count=4):
    return dc.KMeans(cluster_count, random_state=0).fit(source).cluster_centers_


def run_every_job(source, output_path):
    model = dc.KMeans(4, random_state=0).fit(source)
    model.write_labels(source, output_path)
    labels = model.predict(source)
    return (
        model.cluster_centers_,
        np.asarray(labels),
        np.load(output_path),
        model.score(source),
        model.nearest(source, 2).row,
        dc.metrics.davies_bouldin_score(source, labels),
        dc.metrics.adjusted_rand_score(labels, output_path),
    )


def test_fits_on_every_worker_thread_finish(single_thread_client, npy_path):
    futures = single_thread_client.map(lambda k: fit_centers(npy_path, k), [2, 4])
    for future, cluster_count in zip(futures, [2, 4], strict=True):
        assert_array_equal(future.result(HANG_TIMEOUT), fit_centers(npy_path, cluster_count))


@pytest.mark.parametrize("kind", ["memory", "npy", "csv", "dask", "persisted"])
def test_every_job_finishes_inside_a_task(single_thread_client, npy_path, tmp_path, kind):
    pd.DataFrame(X, columns=["a", "b"]).to_csv(tmp_path / "x.csv", index=False)
    sources = {"memory": X, "npy": npy_path, "csv": tmp_path / "x.csv"}
    source = sources.get(kind, da.from_array(X, (1000, 2)))
    expected = run_every_job(source, tmp_path / "expected.npy")
    if kind == "persisted":
        source = single_thread_client.persist(source)
    future = single_thread_client.submit(lambda: run_every_job(source, tmp_path / "labels.npy"))
    for actual_result, expected_result in zip(future.result(HANG_TIMEOUT), expected, strict=True):
        assert_array_equal(actual_result, expected_result)


def test_a_thread_that_a_task_starts_finishes_its_fit(single_thread_client, npy_path):
    def fit_in_thread():
        get_client()  # which becomes the default client of the worker's process
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(fit_centers, npy_path).result()

    future = single_thread_client.submit(fit_in_thread)
    assert_array_equal(future.result(HANG_TIMEOUT), fit_centers(npy_path))


def test_a_seceded_task_fits_on_the_cluster(single_thread_client, npy_path):
    def fit_seceded():
        with worker_client():
            return fit_centers(npy_path)

    with get_task_stream(single_thread_client) as stream:
        centers = single_thread_client.submit(fit_seceded).result(HANG_TIMEOUT)
    assert_array_equal(centers, fit_centers(npy_path))
    assert "survey" in {dask.utils.key_split(task["key"]) for task in stream.data}


def test_a_task_stays_within_its_workers_thread_and_memory(single_thread_client):
    def describe_runner():
        runner = Threads()
        return runner.count, [runner.can_cache(MEMORY_LIMIT // part) for part in (5, 3)]

    assert single_thread_client.submit(describe_runner).result(HANG_TIMEOUT) == (1, [True, False])


def test_grid_search_finishes_on_joblibs_dask_backend(single_thread_client, npy_path):
    search = GridSearchCV(dc.KMeans(random_state=0), {"n_clusters": [2, 4]}, cv=2, refit=False)
    expected = search.fit(X).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend="dask", client=single_thread_client):
        search.fit(da.from_array(X, (1000, 2)))
    assert_allclose(search.cv_results_["mean_test_score"], expected)


def kill_worker(block):
    os.kill(os.getpid(), signal.SIGKILL)


def assert_reports_killed_worker(client, job):
    client.wait_for_workers(1, timeout=HANG_TIMEOUT)
    data = dc.read(da.from_array(B).map_blocks(kill_worker, meta=B[:0]))
    data.source.name = "events.csv.gz"
    message = r"killed .* events\.csv\.gz.* limit of 1,500 MB.* more memory \(--memory-limit"
    with client.as_current(), pytest.raises(OSError, match=message):
        job(data)


def test_a_fit_reports_a_killed_worker(single_thread_client):
    assert_reports_killed_worker(single_thread_client, dc.KMeans(3).fit)


def test_writing_labels_reports_a_killed_worker(single_thread_client, tmp_path):
    model = dc.KMeans(3, random_state=0).fit(dc.read(B))
    assert_reports_killed_worker(
        single_thread_client, lambda data: model.write_labels(data, tmp_path / "labels.npy")
    )
    assert not list(tmp_path.iterdir())
