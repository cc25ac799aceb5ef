"""What a cluster costs beside threads, and how it bears many chunks and many iterations."""

import multiprocessing
import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

from . import inputs
from .harness import OURS, contest
from .kmeans import dask_ml_fit
from .out_of_core import ROWS, K, one_pass, tabular

#: Clusters that last as long as their contender's process.
_STARTED = ExitStack()


def on(place, count, contender, source, seed):
    """The contender on so many threads or one-thread workers, which are started beforehand."""
    import dask
    from distributed import Client

    from daskcluster.command import running

    if place == "threads":
        dask.config.set(num_workers=count)
    elif not dask.config.get("scheduler", None):
        running.CPU_COUNT = count
        on.client = Client(_STARTED.enter_context(running.local_cluster(count)))
    return contender(source, seed)


def default_fit(source, seed):
    import daskcluster as dc

    return lambda: {"cost": dc.KMeans(K, random_state=seed).fit(source).inertia_}


def dask_ml_default(source, seed):
    import dask.array as da

    fit = dask_ml_fit(K, da.from_zarr(source), seed)
    return lambda: len(fit())


def workers(settings):
    """A pass over 8 GB of Zarr on one and two threads and workers, and a fit beside dask-ml's."""
    places = [(place, count) for place in ("threads", "workers") for count in (1, 2)]
    contenders = {
        f"{count} {place}": partial(on, place, count, one_pass) for place, count in places
    }
    title, warm_up = f"Scaling of a pass over {ROWS:,} rows", tabular(2_000_000)
    if results := contest(settings, title, tabular(ROWS), contenders, warm_up=warm_up):
        thread, threads, worker, workers = (result.seconds for result in results.values())
        settings.expect(
            "workers' speed-up against threads'", worker / workers / (thread / threads), least=0.9
        )
        settings.expect("two workers against two threads", workers / threads, most=1.25)
    fits = {OURS: default_fit, "dask-ml": dask_ml_default}
    contenders = {name: partial(on, "workers", 2, fit) for name, fit in fits.items()}
    title = "Default fit of 16,000,000 rows on two workers"
    results = contest(settings, title, tabular(16_000_000), contenders, warm_up=tabular(20_000))
    if results and "dask-ml" in results:
        settings.expect(
            "speed-up on dask-ml", results["dask-ml"].seconds / results[OURS].seconds, least=20
        )


def _write_small_chunks(path):
    import zarr

    rows = inputs.in_memory("tabular", 4_000_000)
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        zarr.create_array(path, data=rows, chunks=(40, 32))


def overheads(settings):
    """Scheduling on 100,000 chunks, and the driver's traffic and memory."""
    from distributed import Client, get_task_stream

    import daskcluster as dc
    from daskcluster.command.running import local_cluster

    source, start = (
        inputs.kept("small-chunks.zarr", _write_small_chunks),
        inputs.in_memory("tabular", 20_000)[:K],
    )
    with local_cluster(2) as cluster, Client(cluster) as client:
        run = one_pass(source, 0)
        run()
        with get_task_stream() as stream:
            started = time.perf_counter()
            run()
            seconds = time.perf_counter() - started
        spans = [
            span
            for task in stream.data
            for span in task["startstops"]
            if span["action"] == "compute"
        ]
        busy = sum(span["stop"] - span["start"] for span in spans) / sum(client.nthreads().values())
        settings.expect("share of a pass in which workers are idle", 1 - busy / seconds, most=0.2)

        sizes, gather = [], client.gather

        def measured(futures):
            results = gather(futures)
            sizes.append(len(pickle.dumps(results)))
            return results

        client.gather = measured
        for rows in (2_000_000, 16_000_000):
            dc.KMeans(K, init=start, max_iter=1).fit(dc.read(tabular(rows)(), cache=False))
            print(f"  bytes to the driver in a Lloyd pass over {rows:,} rows: {sizes[-1]:,}")
        settings.expect("growth of those bytes", sizes[-1] / sizes[2], most=1.01)

        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:
            memory = driver.submit(_memory_by_pass, cluster.scheduler_address).result()
        print(f"  the driver's MB after 20 and {len(memory)} passes: {memory[20]}, {memory[-1]}")
        settings.expect("growth of the driver's memory", memory[-1] / memory[20], most=1.02)


def _memory_by_pass(address):
    """With the command's client, apart from the scheduler. Noise keeps the centres moving."""
    import dask.array as da
    import psutil
    from distributed import Client

    import daskcluster as dc
    from daskcluster.command.running import running_on

    noise, memory = da.random.default_rng(0).random((1_000_000, 16), chunks=(125_000, 16)), []
    start = noise[:K].compute()
    with running_on(scheduler=address):
        client = Client.current()
        gather = client.gather

        def measured(futures):
            memory.append(psutil.Process().memory_info().rss // 10**6)
            return gather(futures)

        client.gather = measured
        dc.KMeans(K, init=start, tol=0, max_iter=300).fit(noise)
    return memory
