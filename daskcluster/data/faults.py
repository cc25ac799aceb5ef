"""Faults of storage and of workers: finding lasting ones early, and riding out passing ones."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from dask.task_spec import Task, TaskRef

from .source import Source

#: Seconds to wait before each further attempt at a task whose reading or writing failed.
RETRY_PAUSES = (0.1, 0.5, 2.0)
#: Seconds to wait for workers to answer. One that is cut off must not hold up the rest.
_CHECK_PATIENCE = 15
#: Importing this imports all that a pass needs. A worker that fails at it in a task shuts down.
FOR_WORKERS = "daskcluster.models.model"


def retried(node: Any) -> Any:
    """The node of a graph, made to try again after an OSError."""
    # The scheduler looks up a peer-to-peer shuffle in its barrier task, which must stay as it is.
    if not isinstance(node, Task) or node.block_fusion:
        return node
    needs = list(node.dependencies)
    return Task(node.key, _Attempts(node, needs), *map(TaskRef, needs))


class _Attempts:
    def __init__(self, task: Task, needs: Sequence[Any]) -> None:
        self.task, self.needs = task, needs

    def __call__(self, *values: Any) -> Any:
        given = dict(zip(self.needs, values, strict=True))
        for pause in RETRY_PAUSES:
            try:
                return self.task(given)
            except OSError:
                time.sleep(pause)
        return self.task(given)


def check_workers(client: Any, source: Source) -> None:
    """Name a package or path that the scheduler or a worker lacks."""

    def lacking(modules: list[str], paths: list[str]) -> list[str]:
        # Nested, so that it travels as code: the other side may lack this very package.
        import importlib
        import os

        absent = []
        for name in modules:
            try:
                importlib.import_module(name)
            except ImportError as error:
                absent.append(f"the package {(error.name or name).split('.')[0]} ({error})")
        return absent + [f"the path {path}" for path in paths if not os.path.exists(path)]

    paths = [str(place) for place in source.locations[:20] if place.local and place.exists()]
    modules, answers = [FOR_WORKERS, *source.modules], {}

    def ask() -> None:
        answers["The scheduler"] = client.run_on_scheduler(lacking, [FOR_WORKERS], [])
        found = client.run(lacking, modules, [] if source.private else paths, on_error="ignore")
        answers.update({f"The worker {address}": absent for address, absent in found.items()})

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_CHECK_PATIENCE)
    for who, absent in list(answers.items()):
        if absent:
            raise OSError(
                f"{who} lacks {' and '.join(absent)}. Every process of a cluster needs the same "
                "packages, and every worker must see the data at the same path."
            )
