"""Stores that are read again for every pass, and the memory that fits take."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from . import inputs
from .harness import OURS, contest, peak_megabytes
from .kmeans import dask_ml_fit, first_rows

ROWS, K = 64_000_000, 100


def tabular(rows):
    return partial(inputs.workload, "tabular", rows, ".zarr")


def start_for(seed):
    return first_rows(inputs.in_memory("tabular", 20_000), K, seed)


@contextlib.contextmanager
def cluster(workers, memory_limit, facts):
    """Run on local worker processes, and record their peak memory and restarts."""
    from distributed import Client

    from daskcluster.command.running import local_cluster

    with local_cluster(workers, memory_limit) as local, Client(local) as client:
        before = set(client.nthreads())
        yield
        facts["worker MB"] = max(client.run(peak_megabytes).values())
        facts["restarts"] = len(before - set(client.nthreads()))


def fit_and_label(workers, memory_limit, parameters, source, seed):
    import daskcluster as dc

    def run():
        facts = {}
        place = cluster(workers, memory_limit, facts) if workers else contextlib.nullcontext()
        with place, tempfile.TemporaryDirectory(dir=inputs.FOLDER) as folder:
            data = dc.read(source, cache="auto" if workers else False)
            model = dc.KMeans(random_state=seed, **parameters).fit(data)
            model.write_labels(data, Path(folder, "labels.zarr"))
        return facts | {"passes": model.n_passes_}

    return run


def store(settings):
    """Fit and label 8 GB of Zarr in 1 GB of memory."""
    parameters = {"n_clusters": K}
    contenders = {
        "threads": partial(fit_and_label, 0, None, parameters),
        "two workers of 1 GB": partial(fit_and_label, 2, 10**9, parameters),
    }
    for rows in (ROWS // 10, ROWS):
        title = f"Default fit and labels, {rows:,} rows"
        if results := contest(settings, title, tabular(rows), contenders, warm_up=tabular(20_000)):
            if threads := results.get("threads"):
                settings.expect(f"peak MB, {rows:,} rows", threads.megabytes, most=1000)
            if workers := results.get("two workers of 1 GB"):
                settings.expect(f"restarts, {rows:,} rows", workers.facts["restarts"], most=0)


def one_pass(source, seed, repeats=1):
    import daskcluster as dc

    model = dc.KMeans(K, init=start_for(seed), max_iter=1).fit(inputs.in_memory("tabular", 20_000))
    return lambda: sum(model.score(source) for _ in range(repeats))


def passes_in_memory(source, seed):
    import zarr

    array = zarr.open_array(source, mode="r")
    rows = array[:8_000_000]
    return one_pass(rows, seed, array.shape[0] // len(rows))


def plain_read(source, seed):
    import dask.array as da

    corners = da.from_zarr(source).map_blocks(lambda block: block[:1, :1].copy(), chunks=(1, 1))
    return lambda: len(corners.compute())


def dask_ml_iterations(count, source, seed):
    import dask.array as da

    fit = dask_ml_fit(K, da.from_zarr(source), seed, init=start_for(seed), max_iter=count, tol=0)
    return lambda: len(fit())


def store_pass(settings):
    """One pass over 8 GB of Zarr, beside its parts and a dask-ml iteration."""
    contenders = {
        OURS: one_pass,
        "plain Dask read": plain_read,
        "as many rows in memory": passes_in_memory,
        "dask-ml, 1 iteration": partial(dask_ml_iterations, 1),
        "dask-ml, 3 iterations": partial(dask_ml_iterations, 3),
    }
    title = f"A pass over {ROWS:,} rows"
    if results := contest(settings, title, tabular(ROWS), contenders, warm_up=tabular(20_000)):
        ours, read, memory, one, three = (result.seconds for result in results.values())
        settings.expect("pass against read plus compute", ours / (read + memory), most=1.15)
        settings.expect("pass against a dask-ml iteration", ours / ((three - one) / 2), most=0.4)


def uncached_fit(kind, source, seed):
    import daskcluster as dc

    def run():
        model = getattr(dc, kind)(K, random_state=seed).fit(dc.read(source, cache=False))
        np.save(inputs.FOLDER / f"centres-{kind}.npy", model.cluster_centers_)
        return {"passes": model.n_passes_, "cost": model.inertia_}

    return run


def store_default(settings):
    """Default KMeans and MiniBatchKMeans on 8 GB of Zarr, not cached."""
    import dask.array as da

    import daskcluster as dc

    contenders = {kind: partial(uncached_fit, kind) for kind in ("KMeans", "MiniBatchKMeans")}
    title = f"Default fits of {ROWS:,} rows"
    if results := contest(settings, title, tabular(ROWS), contenders, warm_up=tabular(20_000)):
        for kind, most in zip(contenders, (8, 3), strict=True):
            settings.expect(f"{kind}, reads", results[kind].facts["passes"], most=most)
            settings.expect(f"{kind}, peak MB", results[kind].megabytes, most=1000)
        centres, data = np.load(inputs.FOLDER / "centres-KMeans.npy"), tabular(ROWS)()
        moved = dc.KMeans(K, init=centres, max_iter=1).fit(data).cluster_centers_
        variance = da.from_zarr(data).var(axis=0, dtype=float).mean().compute()
        settings.expect("one more step", np.square(moved - centres).sum() / variance, most=1e-4)


def many_centres(X, seed):
    import dask.array as da

    import daskcluster as dc

    rows, parameters = da.from_array(X, chunks=-1), {"max_iter": 2, "algorithm": "lloyd"}
    return lambda: len(dc.KMeans(6000, random_state=seed, **parameters).fit(rows).labels_.compute())


def as_memmap(contender, path, seed):
    return contender(np.load(path, mmap_mode="r"), seed)


def limits(settings):
    """Thousands of centres on one chunk, and a 2 GB .npy on workers of 500 MB."""
    load = partial(inputs.normal, 250_000, 2)
    if results := contest(
        settings, "250,000 x 2 in one chunk, k=6,000", load, {OURS: many_centres}
    ):
        settings.expect("k=6,000, peak MB", results[OURS].megabytes, most=1000)
    by_path = partial(fit_and_label, 2, 5 * 10**8, {"n_clusters": 8})
    contenders = {"path": by_path, "memmap": partial(as_memmap, by_path)}
    load, warm_up = (partial(inputs.workload, "tabular", rows) for rows in (16_000_000, 20_000))
    if results := contest(
        settings, "2 GB .npy, two workers of 500 MB", load, contenders, warm_up=warm_up
    ):
        for name, result in results.items():
            settings.expect(f"{name}, restarts", result.facts["restarts"], most=0)
            settings.expect(f"{name}, client's peak MB", result.megabytes, most=1000)
