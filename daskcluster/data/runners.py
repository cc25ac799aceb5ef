"""The two places where tasks run: this process's threads, or a cluster."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from .blas import limit_blas_threads
from .faults import check_workers, retried
from .location import Location
from .resources import (
    CACHE_SHARE,
    get_current_worker,
    has_memory,
    may_be_distributed,
    memory_limit,
    read_system_memory_limit,
)
from .source import Graph, Source, unique_name
from .transport import check_secret_transport

#: For each key, what to call once it is computed, with a function that fetches its value.
Watchers = Mapping[Any, Callable[[Callable[[], Any]], None]]

#: `catch_warnings` is not thread-safe: overlapping uses would leave our filter installed.
_warning_filter_lock = threading.Lock()


def runner_for(*sources: Source, may_send: bool = False) -> "Threads | Cluster":
    """The cluster that holds part of the sources, else whatever Dask itself would compute on.

    Private rows stay in this process, unless they are in memory and the caller `may_send` them.
    A job inside a worker's task stays in that task, unless the task has seceded.
    """
    if not may_be_distributed() and dask.config.get("scheduler", None) is None:
        return Threads()
    from distributed import Client

    rows = sources[0]
    held = [future for source in sources for future in source.futures()]
    if not held and _occupies_worker_thread():
        return Threads()
    get = get_scheduler()
    # Futures that were pickled into a task have no client.
    client = (held[0].client if held else None) or getattr(get, "__self__", None)
    if not isinstance(client, Client):
        return Threads(get)
    if not held and client.id.startswith("Client-worker-") and get_current_worker() is None:
        return Threads()  # a thread that a task has started, and which cannot secede for it
    if rows.private and not held and not (may_send and rows.in_memory):
        return Threads()
    check_secret_transport(client, (file for source in sources for file in source.locations))
    if not rows.in_memory:
        check_workers(client, rows)
    return Cluster(client, rows.name)


def check_locations_may_travel(source: Source, locations: Sequence[Location]) -> None:
    """Raise if tasks on `source` would carry secrets of `locations` to a cluster in clear text."""
    if any(location.has_secrets for location in locations):
        runner = runner_for(source)
        if isinstance(runner, Cluster):
            check_secret_transport(runner.client, locations)


def _occupies_worker_thread() -> bool:
    """Whether this is a task that has not seceded, and so would block the tasks that it submits.

    Seceding on its behalf would let the worker start all queued fits at once, without the memory.
    """
    if get_current_worker() is None:
        return False
    from distributed.threadpoolexecutor import thread_state

    return getattr(thread_state, "proceed", True)


def hand_over(
    runner: "Threads | Cluster",
    graph: Graph,
    tasks: Mapping[Any, Any],
    consume: Callable[[Any, Any], None],
    kept: Sequence[Any] = (),
    watchers: Watchers | None = None,
) -> Sequence[Any]:
    """Call consume(name, result) here for each of `tasks` as it ends, and let the result go."""
    name, waiting, drops = unique_name("hand-over"), set(tasks), []
    graph, watchers = dict(graph), dict(watchers or {})

    def receive(own: Any, fetch: Callable[[], Any]) -> None:
        consume(own, fetch())
        waiting.remove(own)

    for index, (own, task) in enumerate(tasks.items()):
        # Something must be asked for, and whatever is asked for stays in memory until the end.
        result, drop = (name, index), (f"end-{name}", index)
        graph[result] = Task(result, _same, task)
        graph[drop] = Task(drop, _nothing, TaskRef(result))
        watchers[result] = partial(receive, own)
        drops.append(drop)
    _, cached = runner.run(graph, drops, kept, watchers)
    if waiting:
        raise ValueError("The Dask scheduler ignores callbacks. Use threads or a Client.")
    return cached


def _patient(graph: Graph) -> Graph:
    return {key: retried(node) for key, node in graph.items()}


def _same(value: Any) -> Any:
    return value


def _nothing(_: Any) -> None:
    return None


class Threads:
    def __init__(self, get: Callable[..., Any] | None = None) -> None:
        default_get = dask.get if _occupies_worker_thread() else dask.threaded.get
        self._get: Callable[..., Any] = get or default_get
        self._pool: ThreadPoolExecutor | None = None
        #: What one task may need, which bounds how many run at once.
        self.task_bytes = 1

    @cached_property
    def count(self) -> int:
        if self._get is dask.get:
            return 1
        if asked := dask.config.get("num_workers", None):
            return asked
        if has_memory(2 * CPU_COUNT * self.task_bytes):
            return CPU_COUNT
        return max(1, memory_limit() // 2 // self.task_bytes)

    def can_cache(self, size: int) -> bool:
        worker = get_current_worker()
        job_count = 1 if worker is None else worker.state.nthreads  # each thread may run a fit
        return has_memory(CACHE_SHARE * size * job_count)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
        """Results in order, with no graph: a pass in memory can take under a millisecond."""
        if len(items) == 1 or self.count == 1:
            yield from map(function, items)
            return
        with self._busy() as pool:
            yield from pool.map(function, items)

    def run(
        self, graph: Graph, wanted: Sequence[Any], kept: Sequence[Any], watchers: Watchers
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        """Return the values of `wanted`, and something that stands for each of `kept`."""

        def finished(key: Any, value: Any, *_: Any) -> None:
            if key in watchers:
                watchers[key](lambda: value)

        hooks = [(None, None, None, finished, None)]
        with self._busy() as pool:
            options = {"pool": pool} if self._get is dask.threaded.get else {}
            keys = [list(wanted), list(kept)]
            return self._get(
                _patient(graph), keys, num_workers=self.count, callbacks=hooks, **options
            )

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    @contextmanager
    def _busy(self) -> Iterator[ThreadPoolExecutor]:
        self._pool = self._pool or ThreadPoolExecutor(self.count, "daskcluster")
        try:
            with limit_blas_threads():
                yield self._pool
        except BaseException:
            self.close()  # so that no task still writes when the caller cleans up
            raise


class Cluster:
    def __init__(self, client: Any, source_name: str) -> None:
        self.client = client
        self._source_name = source_name

    @cached_property
    def threads(self) -> Mapping[Any, int]:
        """Of each worker, when first asked."""
        return self.client.nthreads()

    def can_cache(self, size: int) -> bool:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        unlimited = memory_limit() // max(1, len(workers))
        total = sum(memory_limit(worker["memory_limit"] or unlimited) for worker in workers)
        if all(worker["host"] == "127.0.0.1" for worker in workers):
            # The default limits of a LocalCluster ignore a nested control group.
            total = min(total, read_system_memory_limit())
        return CACHE_SHARE * size <= total

    def run(
        self, graph: Graph, wanted: Sequence[Any], kept: Sequence[Any], watchers: Watchers
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        """Return the values of `wanted`, and futures for `kept`."""
        from distributed import KilledWorker, worker_client

        try:
            with worker_client() if _occupies_worker_thread() else nullcontext():  # which secedes
                return self._compute_graph(graph, wanted, kept, watchers)
        except KilledWorker as error:
            raise OSError(_describe_killed_worker(error, self._source_name)) from error

    def _compute_graph(
        self, graph: Graph, wanted: Sequence[Any], kept: Sequence[Any], watchers: Watchers
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        from distributed import as_completed

        with _warning_filter_lock, warnings.catch_warnings():
            # Centres travel in the graph because scattered ones would die with a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            keys = [list(wanted), list(kept), list(watchers)]
            results, blocks, watched = self.client.get(_patient(graph), keys, sync=False)
        try:
            needed = {*wanted, *kept}
            for future in as_completed(watched, loop=self.client.loop):
                if future.status != "finished":
                    future.result()
                watchers[future.key](partial(self.client.gather, future))
                if future.key not in needed:  # it is then the very future that we return
                    future.release()
            return self.client.gather(results), blocks
        except BaseException:
            for future in (*results, *blocks, *watched):  # or the traceback would keep them alive
                future.release()
            raise

    def close(self) -> None:
        """The client belongs to the caller."""


def _describe_killed_worker(error: Any, source_name: str) -> str:
    limit = error.last_worker.memory_limit
    limit_text = f"its memory limit of {limit / 1e6:,.0f} MB" if limit else "its machine's memory"
    return (
        f"A worker was killed on every attempt to process {source_name}, most likely because it "
        f"exceeded {limit_text}. Give each worker more memory (--memory-limit, or the cluster's "
        "memory_limit) or fewer threads, or store the data in smaller chunks, row groups or files. "
        "The workers' logs show any other cause."
    )
