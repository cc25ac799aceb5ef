"""What this process may use: memory, and a folder for what does not fit in it."""

import math
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import dask
import numpy as np
from dask.utils import parse_bytes

from .cgroups import read_cgroup_memory_limit

MEMORY_LIMIT_SETTING = "daskcluster.memory-limit"
CACHE_SHARE = 4
#: No process with less can run us.
LEAST_MEMORY = 2**28
#: A process with this much keeps some freed memory, and so spares every block its page faults.
ROOMY = 2 * 10**9


def may_be_distributed() -> bool:
    """False if there can be no client, future or worker. Importing their package is slow."""
    return "distributed" in sys.modules


def get_current_worker() -> Any:
    """Return the Dask worker whose task this thread is running, or None."""
    if may_be_distributed():
        from distributed import get_worker

        with suppress(ValueError):
            return get_worker()
    return None


def memory_limit(of_process: int | None = None) -> int:
    """The bytes that one process may use, within its control groups' limits and its worker's."""
    worker = None if of_process else get_current_worker()
    worker_limit = None if worker is None else worker.memory_manager.memory_limit
    process_limit = of_process or read_system_memory_limit()
    return int(min(process_limit, worker_limit or math.inf, _set_limit()))


@cache
def read_system_memory_limit() -> int:
    """Return the bytes that this process shares with the processes that it starts."""
    from distributed.system import MEMORY_LIMIT

    return int(min(MEMORY_LIMIT, read_cgroup_memory_limit()))


def has_memory(size: float) -> bool:
    """Whether `size` is within `memory_limit`, which small jobs need not ask the system for."""
    return size <= (_set_limit() if size <= LEAST_MEMORY else memory_limit())


def _set_limit() -> float:
    setting = dask.config.get(MEMORY_LIMIT_SETTING, None)
    return math.inf if setting is None else parse_bytes(setting)


@cache
def keep_freed_memory() -> None:
    """glibc keeps up to twice the size of the largest array under 32 MiB that it has seen freed."""
    np.empty(2**25 - 2**16, np.uint8)


def temporary_folder() -> str | None:
    """The worker's own, else Dask's setting, else None for the system's."""
    if (worker := get_current_worker()) is not None:
        return worker.local_directory
    return dask.config.get("temporary-directory", None)
