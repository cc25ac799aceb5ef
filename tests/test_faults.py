import gc
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import zipfile

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, get_task_stream
from numpy.testing import assert_array_equal

import daskcluster as dc
from benchmarks import faults
from daskcluster.command.running import local_cluster, running_on

from .support import HANG_TIMEOUT, B, assert_b_result, assert_same_bits, blobs

X = blobs(400_000, 8, 30, spread=2).astype("f4")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "x.zarr"
    zarr.create_array(path, data=X, chunks=(20_000, 8))
    return path


@pytest.fixture(scope="module")
def mortal():
    """A cluster whose workers may be killed. They are started again."""
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2)), 3])
def test_c34_a_worker_dies(mortal, store, tmp_path, seed):
    data = dc.read(store, cache=seed % 2 == 0)
    assert faults.survives_a_death(mortal, faults.jobs(store)[seed], data, tmp_path, seed)


@pytest.mark.parametrize("brief_seconds", [pytest.param(0, marks=pytest.mark.slow), np.inf])
def test_a_worker_dies_with_rows_that_were_sent_to_it(mortal, monkeypatch, tmp_path, brief_seconds):
    monkeypatch.setattr("daskcluster.data.brief._MOST_SECONDS", brief_seconds)
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 10_000)
    model = dc.KMeans(20, init=X[:20], max_iter=4)
    assert faults.survives_a_death(
        mortal, lambda data, _: model.fit(data).cluster_centers_, X, tmp_path, 0
    )


def test_a_worker_pauses_and_another_joins(mortal, store):
    model = dc.KMeans(20, init=X[:20], max_iter=25, tol=0)
    expected = dc.KMeans(**model.get_params()).fit(store)
    mortal.wait_for_workers(2, timeout=HANG_TIMEOUT)
    paused = min(mortal.run(os.getpid).values())
    events = [
        threading.Timer(0.2, os.kill, (paused, signal.SIGSTOP)),
        threading.Timer(0.3, mortal.cluster.scale, (3,)),
        threading.Timer(2, os.kill, (paused, signal.SIGCONT)),
    ]
    for event in events:
        event.start()
    with mortal.as_current():
        assert_same_bits(model.fit(dc.read(store, cache=False)), expected)
    for event in events:
        event.join()


def test_the_commands_own_workers_are_started_again_however_long_that_takes():
    impatient = dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"})
    with impatient, running_on(workers=1):
        client = Client.current()
        (before,) = client.run(os.getpid).values()
        os.kill(before, signal.SIGKILL)
        assert_b_result(dc.KMeans(3, random_state=0).fit(da.from_array(B, 50)))
        assert before not in client.run(os.getpid).values()


@pytest.mark.slow
def test_the_command_keeps_no_centres_of_past_passes():
    noise = da.random.default_rng(0).random((40_000, 32), chunks=(20_000, 32))
    model = dc.KMeans(1000, init=noise[:1000].compute(), tol=0, max_iter=10)
    with running_on(workers=1):
        model.fit(noise)
        tracemalloc.start()
        n_passes = sum(model.fit(noise).n_iter_ for _ in range(5))
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert kept < n_passes * model.cluster_centers_.nbytes


def test_the_driver_is_killed(store, tmp_path):
    assert faults.resumes_after_a_kill(
        store, "fit --algorithm lloyd --tol 0 --max-iter 60", tmp_path, 0
    )


def test_passing_read_errors_are_retried():
    failures = {0: 1, 2: 3}

    def flaky(block, block_id):
        failures[block_id[0]] = failures.get(block_id[0], 0) - 1
        if failures[block_id[0]] >= 0:
            raise ConnectionResetError
        return block

    assert_b_result(
        dc.KMeans(3, random_state=0).fit(da.from_array(B, (75, 2)).map_blocks(flaky, meta=B[:0]))
    )


def test_what_workers_lack_is_named_before_any_task(client, store, monkeypatch):
    monkeypatch.setattr("daskcluster.data.faults._CHECK_PATIENCE", HANG_TIMEOUT)
    data = dc.read(store)
    data.source.modules += ("a_package_of_ours",)
    with (
        get_task_stream(client) as stream,
        pytest.raises(OSError, match=r"worker .* lacks the package a_package_of_ours"),
    ):
        dc.KMeans(3).fit(data)
    assert not stream.data
    data = dc.read(store)
    only_here = os.open(store, os.O_RDONLY)  # a path that leads to the store in this process alone
    monkeypatch.setattr(
        data.source,
        "locations",
        (type(data.source.locations[0])(f"/dev/fd/{only_here}/zarr.json"),),
    )
    with pytest.raises(OSError, match=f"lacks the path /dev/fd/{only_here}"):
        dc.KMeans(3).fit(data)
    os.close(only_here)


def test_ctrl_c_stops_promptly_and_leaves_nothing(store, tmp_path):
    line = f"fit {store} -k 300 --init random --algorithm lloyd --tol 0 --workers 2"
    line += f" --checkpoint {tmp_path}/c"
    command = [sys.executable, "-m", "daskcluster", *line.split()]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while not (tmp_path / "c").exists():
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        errors = process.communicate(timeout=HANG_TIMEOUT)[1]
    assert (process.returncode, errors.split()) == (130, ["Error:", "Interrupted."])
    alive = psutil.wait_procs(children, timeout=60)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


@pytest.mark.parametrize("name", ["m.npz", "l.npy", "l.zarr", "l.parquet", "l.csv", "l.tif", "l/"])
def test_a_full_disk_keeps_the_earlier_output(tmp_path, monkeypatch, name):
    monkeypatch.setattr("daskcluster.data.faults.RETRY_PAUSES", ())
    data = dc.read(X.reshape(800, 500, 8), feature_dim=2)
    model = dc.MiniBatchKMeans(200, random_state=0).fit(data)

    def write():
        path = f"{tmp_path}/{name}"
        model.save(path, overwrite=True) if name == "m.npz" else model.write_labels(
            data, path, overwrite=True
        )

    def content():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    write()
    before, limits = content(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))  # writes past this fail
    try:
        with pytest.raises(OSError):  # noqa: PT011
            write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert content() == before


def test_an_oversized_or_altered_model_is_refused(tmp_path):
    dc.KMeans(3).fit(B).save(tmp_path / "m.npz")
    stored = bytearray((tmp_path / "m.npz").read_bytes())
    stored[stored.index(np.float64(100).tobytes()) + 6] ^= 1
    (tmp_path / "flipped.npz").write_bytes(stored)
    with pytest.raises(ValueError, match="damaged"):
        dc.load(tmp_path / "flipped.npz")
    with zipfile.ZipFile(tmp_path / "m.npz", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("more.npy", bytes(3 * 10**8))
    with (
        dask.config.set({"daskcluster.memory-limit": "500MB"}),
        pytest.raises(ValueError, match=r"0.30 GB, over the limit"),
    ):
        dc.load(tmp_path / "m.npz")


def test_large_summaries_use_the_cluster(client, monkeypatch):
    monkeypatch.setattr("daskcluster.data.passes._CLUSTER_WORK", 2e7)
    model = dc.MiniBatchKMeans(100, max_iter=4, random_state=0)
    with get_task_stream(client) as stream:
        remote = model.fit(da.from_array(X, 100_000)).cluster_centers_
    assert {"survey", "mini-batch"} <= {dask.utils.key_split(task["key"]) for task in stream.data}
    with dask.config.set(scheduler="threads"):
        assert_array_equal(remote, model.fit(da.from_array(X, 100_000)).cluster_centers_)


def test_boundary_rows_give_the_same_bits_on_the_cluster(client, monkeypatch):
    monkeypatch.setattr("daskcluster.data.passes._CLUSTER_WORK", 2e7)
    monkeypatch.setattr("daskcluster.algorithms.sampling._PART_BYTES", 10**5)
    monkeypatch.setattr("daskcluster.algorithms.search._MOST_SWEEPS", 8)
    monkeypatch.setattr("daskcluster.data.layout._MOST_ROWS", 20_000)  # so that merges happen here
    rows = da.from_array(X.astype(float) / 3, 20_000)
    with get_task_stream(client) as stream:
        remote = dc.KMeans(100, tol=1e-2, random_state=0).fit(rows)
    assert "boundary" in {dask.utils.key_split(task["key"]) for task in stream.data}
    with dask.config.set(scheduler="threads"):
        assert_same_bits(remote, dc.KMeans(100, tol=1e-2, random_state=0).fit(rows))
