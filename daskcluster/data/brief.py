"""Passes on a cluster that are so brief that Dask's scheduling would take most of their time.

Such a pass has one task for each thread that holds cached blocks, and is merged by the caller.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dask.task_spec import Task, TaskRef

from .runners import Cluster
from .source import Graph, unique_name

#: Longer passes gain more from the scheduler's balancing.
_MOST_SECONDS = 0.25
#: Of all spans' totals together, since each comes to the caller.
_MOST_BYTES = 2**21


def was_brief(seconds: float, totals: Any, n_spans: int) -> bool:
    return seconds <= _MOST_SECONDS and n_spans * len(pickle.dumps(totals)) <= _MOST_BYTES


def map_where_held(
    cluster: Cluster, stage: str, function: Callable[[Any], Any], futures: Sequence[Any]
) -> list[Any]:
    """The function of each future's value, in their order."""
    holders, held = cluster.client.who_has(futures), defaultdict(list)
    for future in futures:
        held[min(holders.get(future.key, ()), default=None)].append(future.key)
    shares = []
    for worker, keys in held.items():
        count = min(len(keys), cluster.threads.get(worker, 1))
        shares += [keys[thread::count] for thread in range(count)]
    name, each = unique_name(stage), partial(_each, function)
    tasks = [Task((name, i), each, *map(TaskRef, keys)) for i, keys in enumerate(shares)]
    graph: Graph = {node.key: node for node in (*futures, *tasks)}
    done, _ = cluster.run(graph, [task.key for task in tasks], [], {})
    results: dict[Any, Any] = {}
    for keys, values in zip(shares, done, strict=True):
        results.update(zip(keys, values, strict=True))
    return [results[future.key] for future in futures]


def _each(function: Callable[[Any], Any], *values: Any) -> list[Any]:
    return list(map(function, values))
