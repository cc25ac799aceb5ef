"""Getting GPUs ready for a job's blocks: this process's, and one for each worker."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import dask
from dask.utils import parse_bytes

from ..extras import require
from .runners import Cluster, Threads
from .source import Source

GPU_MEMORY_SETTING = "daskcluster.gpu-memory-limit"
#: Past this, what tensor cores may lose to rounding leaves hardly a centre ruled out.
_MOST_COLUMNS = 2**16


def gpu_memory_limit() -> float:
    """The bytes of a card that one process's blocks may take."""
    setting = dask.config.get(GPU_MEMORY_SETTING, None)
    return math.inf if setting is None else parse_bytes(setting)


def check_for_gpu(source: Source, n_columns: int) -> None:
    if source.stored_per_row is not None:
        raise ValueError(
            f'{source.name} is sparse, and device="cuda" takes dense rows. Use device="cpu".'
        )
    if n_columns > _MOST_COLUMNS:
        raise ValueError(
            f'device="cuda" takes up to {_MOST_COLUMNS:,} features, not {n_columns:,}. '
            'Use device="cpu".'
        )


def ready_gpus(runner: Threads | Cluster) -> float:
    """The bytes of blocks that the runner's GPUs can keep. Raises where one is missing."""
    if isinstance(runner, Threads):
        return _take_gpu(0, gpu_memory_limit())[1]
    seen = {}
    for worker, answer in runner.client.run(visible_gpus, on_error="return").items():
        if isinstance(answer, ImportError | ValueError):
            raise type(answer)(f"On the worker {worker}: {answer}")
        if not isinstance(answer, Exception):  # a worker that is cut off is Dask's to deal with
            seen[worker] = answer
    shares = shared_out(seen), gpu_memory_limit()
    rooms = runner.client.run(_take_share, *shares, workers=list(seen), on_error="ignore")
    return sum(dict(rooms.values()).values())  # workers that share a GPU share its room


def shared_out(seen: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """For each worker, an index among the GPUs that it sees. Those that see the same take turns."""
    before: Counter[tuple[str, ...]] = Counter()
    indices = {}
    for worker, gpus in sorted(seen.items()):
        indices[worker] = before[tuple(gpus)] % len(gpus)
        before[tuple(gpus)] += 1
    return indices


def visible_gpus() -> list[str]:
    require("gpu", "torch", "triton")
    from ..kernels.cuda.card import visible

    return visible()


def _take_share(indices: Mapping[str, int], limit: float, dask_worker: Any) -> tuple[str, float]:
    return _take_gpu(indices[dask_worker.address], limit)


def _take_gpu(index: int, limit: float) -> tuple[str, float]:
    identities = visible_gpus()
    from ..kernels.cuda.card import card

    return identities[card(index).device.index], card().room(limit)
