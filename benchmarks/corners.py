"""Every feature beside scikit-learn or SciPy, on shapes and types unlike the workloads'."""

import compileall
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import inputs, workloads
from .harness import OURS

#: Shorter jobs are not judged.
_NOTICEABLE = 0.1
_ON_A_WORKER = "peer on a worker"
#: What a worker process keeps open between cases.
_held = ExitStack()


class Case(NamedTuple):
    job: str
    rows: int
    columns: int
    k: int
    dtype: str = "float32"
    weighted: bool = False
    #: Rows in a chunk, if they come from Zarr.
    chunk: int = 0

    def __str__(self):
        extras = [self.dtype] * (self.dtype != "float32") + ["weights"] * self.weighted
        extras += [f"Zarr chunks of {self.chunk:,}"] * bool(self.chunk)
        return ", ".join(
            [f"{self.job} | {self.rows:,} x {self.columns:,}, k = {self.k:,}", *extras]
        )


_SHAPES = [(10_000_000, 1, 2), (1_000_000, 7, 30), (1_000_000, 50, 5), (20_000, 1536, 200)]
_SMALL = (5_000, 7, 10)
CASES = [
    *(Case(job, *shape) for job in ("fit", "lloyd") for shape in [_SMALL, *_SHAPES]),
    *(Case("mini-batch", *shape) for shape in [_SMALL, (2_000_000, 1, 2), *_SHAPES[2:]]),
    Case("fit", 30_000, 7, 2000, "float64"),
    Case("fit", 500_000, 50, 20, "uint8", weighted=True),
    Case("lloyd", 200_000, 1, 10_000),
    Case("lloyd", 100_000, 50, 10_000),
    *(Case("lloyd", 10**8 // columns, columns, 2) for columns in (50, 300, 1536)),
    *(Case("lloyd", 500_000, 50, 50, dtype) for dtype in ("float64", "float16", "uint8")),
    Case("lloyd", 500_000, 50, 50, weighted=True),
    *(Case("lloyd", 500_000, 50, 50, chunk=chunk) for chunk in (200, 500_000)),
    Case("mini-batch", 200_000, 7, 10_000),
    Case("partial_fit", 1_000_000, 50, 50),
    *(Case(job, *shape) for job in ("predict", "transform") for shape in _SHAPES[1:]),
    Case("predict", 1_000_000, 7, 10_000),
    *(Case("predict", 200_000, 1536, k) for k in (2, 10)),
    Case("transform", 10_000, 1536, 2000),
    Case("transform", 100_000, 50, 1000, "float64"),
    Case("predict", 2_000_000, 50, 50, "float16"),
    Case("predict one by one", 500, 1536, 1000),
    Case("score", 1_000_000, 50, 50),
    *(Case("k-means++", *shape) for shape in _SHAPES),
    *(Case("ward", rows, columns, 10) for rows, columns in [(8000, 1), (8000, 50), (2000, 1536)]),
    *(Case(f"{method} linkage", 6000, 7, 10, "float64") for method in ("average", "single")),
    *(
        Case(job, *shape)
        for job in ("Calinski-Harabasz", "Davies-Bouldin")
        for shape in _SHAPES[::3]
    ),
    Case("Davies-Bouldin", 200_000, 50, 10_000),
    *(Case("silhouette", 8000, columns, 20) for columns in (7, 1536)),
    *(
        Case(job, 5_000_000, 1, k)
        for job in ("adjusted Rand", "mutual information")
        for k in (10, 10_000)
    ),
    Case("choose_k", 100_000, 7, 12),
]


def _rows(case):
    X = workloads.array(case.rows, case.columns, min(case.k, 200), seed=1)
    return (np.clip(128 + 60 * X / X.std(), 0, 255) if case.dtype == "uint8" else X).astype(
        case.dtype
    )


def _call(library, case, X):
    """The call to time. What it needs beforehand is not timed."""
    import scipy.cluster.hierarchy
    import sklearn.cluster
    import sklearn.metrics
    import zarr

    import daskcluster as dc

    ours, k, rng = library == OURS, case.k, np.random.default_rng(0)
    cluster, metrics = (dc, dc.metrics) if ours else (sklearn.cluster, sklearn.metrics)
    linkage = (dc.hierarchy if ours else scipy.cluster.hierarchy).linkage
    weights = rng.uniform(0.5, 2, len(X)) if case.weighted else None
    labels, others = rng.integers(k, size=(2, len(X)))
    start = workloads.array(k, case.columns, min(k, 200), seed=1) if k > len(X) else X[:k]
    store = case.chunk and inputs.kept(
        "corner-{}-{}-{}.zarr".format(*X.shape, case.chunk),
        lambda path: zarr.create_array(path, data=X, chunks=(case.chunk, case.columns)),
    )
    steps = cluster.KMeans(k, init=start, n_init=1, max_iter=10, tol=0)
    if case.job.split()[0] in ("predict", "transform", "score"):
        steps.set_params(max_iter=1).fit(start)

    if store:  # a call that holds no rows, so that a worker can take it
        return lambda: steps.fit(store if ours else zarr.open_array(store)[:]).cluster_centers_

    def stream():
        model = cluster.MiniBatchKMeans(k, random_state=0)
        for part in np.array_split(X, len(X) // 1000):
            model.partial_fit(part)

    def choose():
        if ours:
            return dc.choose_k(X, range(2, k + 1), random_state=0)
        fits = [cluster.KMeans(each, random_state=0).fit(X) for each in range(2, k + 1)]
        return [metrics.calinski_harabasz_score(X, fit.labels_) for fit in fits]

    return {
        "fit": lambda: cluster.KMeans(k, random_state=0).fit(X, sample_weight=weights),
        "lloyd": lambda: steps.fit(X, sample_weight=weights),
        "mini-batch": lambda: cluster.MiniBatchKMeans(k, random_state=0).fit(X),
        "partial_fit": stream,
        "predict": lambda: steps.predict(X),
        "predict one by one": lambda: [steps.predict(row[None]) for row in X],
        "transform": lambda: steps.transform(X),
        "score": lambda: steps.score(X),
        "k-means++": lambda: cluster.kmeans_plusplus(X, k, random_state=0),
        "ward": lambda: cluster.AgglomerativeClustering(k).fit(X),
        "average linkage": lambda: linkage(X, "average"),
        "single linkage": lambda: linkage(X, "single"),
        "Calinski-Harabasz": lambda: metrics.calinski_harabasz_score(X, labels),
        "Davies-Bouldin": lambda: metrics.davies_bouldin_score(X, labels),
        "silhouette": lambda: metrics.silhouette_score(X, labels),
        "adjusted Rand": lambda: metrics.adjusted_rand_score(labels, others),
        "mutual information": lambda: metrics.normalized_mutual_info_score(labels, others),
        "choose_k": choose,
    }[case.job]


def _in_turn(calls, repeats):
    """The median seconds of calls that time themselves. A first call only counts if it is long."""
    times = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, own in zip(calls, times, strict=True):
            if sum(own) < 15:
                own.append(call())
    return [float(np.median(own[1:] or own)) for own in times]


def _seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


@lru_cache(2)
def _prepared(library, case):
    warnings.simplefilter("ignore")
    if library != _ON_A_WORKER:
        return _call(library, case, _rows(case))
    from distributed import Client

    call = _call("peer", case, _rows(case))
    return lambda: Client.current().submit(call, pure=False).result()


def _time(library, case):
    return _seconds(_prepared(library, case))


def _time_in(process, library, case):
    return process.submit(_time, library, case).result()


def _join_cluster():
    from daskcluster.command.running import running_on

    _held.enter_context(running_on(workers=2))


def _leave_cluster():
    _held.close()


def _report(settings, title, ours, on_cluster, theirs, theirs_on_cluster=None):
    """Where our job runs on the workers, it is judged against the peer's job on them."""
    also = "" if theirs_on_cluster is None else f"{theirs_on_cluster:.3f}"
    cells = f"{ours:.3f} | {theirs:.3f} | {theirs / ours:.1f} | {on_cluster:.3f} | {also}"
    print(f"| {title} | {cells} |", flush=True)
    if ours > max(theirs, _NOTICEABLE):
        settings.missed.append(title)
    if on_cluster > max(theirs_on_cluster or theirs, _NOTICEABLE):
        settings.missed.append(f"{title}, on a cluster")


def corners(settings):
    """Every function on threads and on two workers, beside scikit-learn or SciPy."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        threads, cluster, peer = (
            stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(3)
        )
        cluster.submit(_join_cluster).result()
        stack.callback(cluster.submit, _leave_cluster)
        print("\n| job | input | threads | peer | peer over threads | two workers | peer on them |")
        for case in (case for case in CASES if settings.only in str(case)):
            runs = [(threads, OURS), (cluster, OURS), (peer, "peer")]
            runs += [(cluster, _ON_A_WORKER)] * bool(case.chunk)
            calls = [partial(_time_in, *run, case) for run in runs]
            _report(settings, str(case), *_in_turn(calls, settings.repeats))


_PEERS_JOB = """
import sys
def job(table, kind, k, labels):
    import pandas, sklearn.cluster
    found = getattr(sklearn.cluster, kind)(int(k)).fit_predict(pandas.read_csv(table))
    pandas.DataFrame({"label": found}).to_csv(labels)
"""
_ON_WORKERS = """
from distributed import Client
with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
    client.submit(job, *sys.argv[1:]).result()
"""
_PEERS_SCRIPTS = _PEERS_JOB + "job(*sys.argv[1:])", _PEERS_JOB + _ON_WORKERS
_SCRIPTS = {
    "Importing KMeans": "from {} import KMeans",
    "Importing KMeans and fitting 1,000 rows": "from {} import KMeans; import numpy; "
    "KMeans(5).fit(numpy.random.default_rng(0).random((1000, 7)))",
}
_FIRST_FIT = """
import sys, time, numpy, daskcluster
model, X = getattr(daskcluster, sys.argv[1])(int(sys.argv[2])), numpy.load(sys.argv[3])
times = []
for _ in range(2):
    started = time.perf_counter()
    model.fit(X)
    times.append(time.perf_counter() - started)
print(times[0] - times[1])
"""


def _python(*arguments, **environment):
    command, variables = [sys.executable, *map(str, arguments)], os.environ | environment
    return subprocess.run(command, env=variables, check=True, capture_output=True).stdout


def _compiling(*fit):
    """In seconds, and in the imports of scikit-learn that are timed just before and after."""
    importing = partial(_seconds, partial(_python, "-c", "import sklearn.cluster"))
    before = importing(), importing()
    with tempfile.TemporaryDirectory() as cache:
        seconds = float(_python("-c", _FIRST_FIT, *fit, NUMBA_CACHE_DIR=cache))
    return seconds, seconds / np.mean([*before, importing(), importing()])


def commands(settings):
    """Start-up: imports, the command on CSV files, and the first compilation."""
    import pandas as pd

    import daskcluster

    def seconds(lines, repeats):
        return _in_turn([partial(_seconds, partial(_python, *line)) for line in lines], repeats)

    compileall.compile_dir(Path(daskcluster.__file__).parent, quiet=1)  # as installing does
    for title, script in _SCRIPTS.items():
        lines = [("-c", script.format(name)) for name in ("daskcluster", "sklearn.cluster")]
        ours, theirs = seconds(lines, 3 * settings.repeats)
        print(f"\n{title}: {ours:.2f} s, and with scikit-learn {theirs:.2f} s")
        settings.expect(f"{title}, time against scikit-learn", ours / theirs, most=1)
    with tempfile.TemporaryDirectory() as folder:
        table, labels = Path(folder, "table.csv"), Path(folder, "labels.csv")
        for verb, kind, rows, k in [
            ("fit", "KMeans", 1000, 5),
            ("fit", "KMeans", 2_000_000, 30),
            ("tree", "AgglomerativeClustering", 10_000, 5),
        ]:
            pd.DataFrame(workloads.array(rows, 7, k, seed=1), columns=[*"abcdefg"]).to_csv(
                table, index=False
            )
            command = "-m", "daskcluster", verb, table, "-k", k, "--labels", labels, "--overwrite"
            lines = [command, (*command, "--workers", 2)]
            lines += [("-c", each, table, kind, k, labels) for each in _PEERS_SCRIPTS]
            title = f"daskcluster {verb} | CSV of {rows:,} x 7, k = {k}"
            _report(settings, title, *seconds(lines, settings.repeats))
    for kind, k, name, rows in [
        ("KMeans", 8, "tabular", 20_000),
        ("KMeans", 1024, "descriptors", 100_000),
        ("AgglomerativeClustering", 50, "tabular", None),
    ]:
        given = kind, k, inputs.workload(name, rows)
        runs = np.array([_compiling(*given) for _ in range(settings.repeats)])
        print(f"\nCompiling {kind}({k}), in seconds and in imports:", *runs.round(1))
        title = f"compiling {kind}({k}), in imports of scikit-learn"
        settings.expect(title, np.median(runs[:, 1]), most=10)
