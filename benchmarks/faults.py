"""Killing workers and drivers at random moments. The tests run a few of these, too."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import dask
import numpy as np

import daskcluster as dc

from . import inputs


def _fit(model, data, folder):
    return model.fit(data).cluster_centers_


def _label(model, name, data, folder):
    import zarr

    model.write_labels(data, folder / name, overwrite=True)
    return (
        np.load(folder / name)
        if name.endswith("npy")
        else zarr.open_array(folder / name / "label")[:]
    )


def jobs(source):
    """Functions of the data and a folder, whose results must never change."""
    fitted = dc.MiniBatchKMeans(20, random_state=0).fit(source)
    return [
        partial(_fit, dc.KMeans(20, random_state=0)),
        partial(_fit, dc.MiniBatchKMeans(20, standardize=True, random_state=0)),
        partial(_fit, dc.AgglomerativeClustering(20, n_leaves=300, random_state=0)),
        partial(_label, fitted, "labels.zarr"),
        partial(_fit, dc.KMeans(20, algorithm="lloyd", max_iter=4, random_state=0)),
        partial(_label, fitted, "labels.npy"),
    ]


def survives_a_death(client, job, data, folder, seed):
    """Whether the job gives what threads do, though a worker is killed while it runs."""
    rng = np.random.default_rng(seed)
    with dask.config.set(scheduler="threads"):
        expected = job(data, folder)
    client.wait_for_workers(2, timeout=60)
    with client.as_current():
        job(data, folder)  # so that a new worker's start-up is not timed
        started = time.perf_counter()
        job(data, folder)
        moment = rng.uniform(0.05, 0.7) * (time.perf_counter() - started)
        victim = int(rng.choice(sorted(client.run(os.getpid).values())))
        killer = threading.Timer(moment, os.kill, (victim, signal.SIGKILL))
        killer.start()
        found = job(data, folder)
    killer.join()
    return np.array_equal(found, expected)


def resumes_after_a_kill(source, options, folder, seed):
    """Whether a command that is killed after its first checkpoint resumes to the plain result."""
    command = [sys.executable, "-m", "daskcluster", *options.split(), source, "-k", "20", "--json"]
    checkpoint = folder / f"checkpoint-{seed}"
    resumable = [*command, "--no-cache", "--checkpoint", checkpoint]
    with subprocess.Popen(resumable, stdout=subprocess.DEVNULL) as driver:
        while not checkpoint.exists() and driver.poll() is None:
            time.sleep(0.002)
        time.sleep(np.random.default_rng(seed).uniform(0, 0.3))
        driver.kill()
    resumed = json.loads(subprocess.check_output(resumable))
    plain = json.loads(subprocess.check_output([*command, "--seed", str(resumed["seed"])]))
    return (
        driver.returncode == -signal.SIGKILL
        and resumed["cluster_centers"] == plain["cluster_centers"]
    )


def faults(settings):
    """Twenty killed workers and ten killed drivers."""
    from distributed import Client

    from daskcluster.command.running import local_cluster

    source = inputs.workload("tabular", 2_000_000, ".zarr")
    work, commands = (
        jobs(source),
        ["fit", "tree", "fit --algorithm lloyd --max-iter 5", "fit --minibatch --standardize"],
    )
    with (
        tempfile.TemporaryDirectory() as name,
        local_cluster(2) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        data = [dc.read(source, cache=cache) for cache in (False, True)]
        same = sum(
            survives_a_death(client, work[s % 6], data[s // 6 % 2], Path(name), s)
            for s in range(20)
        )
        settings.expect("same result after a worker's death, of 20", same, least=20)
        same = sum(resumes_after_a_kill(source, commands[s % 4], Path(name), s) for s in range(10))
        settings.expect("same result after the driver's death, of 10", same, least=10)
