"""Where a command's work runs."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import click
import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from ..data.resources import (
    LEAST_MEMORY,
    MEMORY_LIMIT_SETTING,
    ROOMY,
    memory_limit,
    read_system_memory_limit,
)
from ..kernels.randomness import uniforms
from .certificates import ROLES

_WORKER_WAIT_SECONDS = 600
#: Dask makes workers return freed memory at once, and every block then pays for fresh pages.
#: Roomy workers keep a little instead. The others ask for huge pages, which fault far less often.
_KEEP_FREED = {"MALLOC_TRIM_THRESHOLD_": 2**26, "MALLOC_MMAP_THRESHOLD_": 2**25}
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
#: Dask would keep its last 1,000 messages for debugging, and with them the centres of each pass.
_QUIET = {"logging.distributed": "critical", "distributed.admin.low-level-log-length": 10}


@contextmanager
def running_on(
    workers: int | None = None,
    scheduler: str | None = None,
    memory_limit: str | None = None,
    **tls: str,
) -> Iterator[None]:
    if workers and scheduler:
        raise click.UsageError("Give --workers or --scheduler, not both.")
    limit = _size(memory_limit) if memory_limit else None
    address = scheduler or dask.config.get("scheduler-address", None)
    if tls and not (len(tls) == 3 and (workers or address)):
        raise click.UsageError("TLS needs --tls-ca-file, --tls-cert and --tls-key, and a cluster.")
    with ExitStack() as stack:
        if limit:
            stack.enter_context(dask.config.set({MEMORY_LIMIT_SETTING: limit}))
        if workers or address:
            from distributed import Client, Security

            stack.enter_context(dask.config.set(_QUIET))
            for library in ("distributed", "asyncio"):
                logging.getLogger(library).setLevel(logging.CRITICAL)
            security = _security(**tls) if tls else Security()
            if workers:
                address = stack.enter_context(local_cluster(workers, limit, security))
            elif security.require_encryption and "://" not in address:
                address = f"tls://{address}"
            client = stack.enter_context(_connected(Client, address, security))
            if not client.nthreads():
                click.echo("Waiting for a worker to join the cluster.", err=True)
                client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
            # Not scheduler=client: a nanny pickles the settings when it restarts a worker.
            stack.enter_context(client.as_current())
            stack.enter_context(dask.config.set(scheduler="distributed"))
        yield


@contextmanager
def local_cluster(workers: int, limit: int | None = None, security: Any = None) -> Iterator[Any]:
    """A cluster of processes on this machine that listens on loopback only."""
    from distributed import LocalCluster

    setting = "distributed.nanny.pre-spawn-environ"
    roomy = (limit or memory_limit() // workers) >= ROOMY
    # Both are always set: Dask leaves them in our environment for the next cluster to find.
    allocator = _KEEP_FREED if roomy else dict.fromkeys(_KEEP_FREED, 2**17) | _HUGE_PAGES
    settings = {
        setting: dask.config.get(setting) | allocator,
        # Dask would close for good a worker that is still starting again 15 s after any death.
        "distributed.deploy.lost-worker-timeout": "3650 days",
    }
    thread_count = max(1, CPU_COUNT // workers)
    # As Dask's "auto", which would miss the limit of a nested control group.
    default_limit = read_system_memory_limit() * thread_count // CPU_COUNT
    with (
        dask.config.set(settings),
        _starting_numba(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=thread_count,
            memory_limit=limit or default_limit,
            host="127.0.0.1",
            protocol="tls" if security and security.require_encryption else "tcp",
            security=security,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            preload=[f"{__package__}.worker"],
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _starting_numba() -> Iterator[None]:
    """Numba starts up here too, in time that would be spent waiting for the workers."""
    with ThreadPoolExecutor(1) as aside:
        aside.submit(uniforms, 0, 0, 1)
        yield


def _connected(client: Any, address: Any, security: Any) -> Any:
    try:
        return client(address, security=security, set_as_default=False)
    except (OSError, TypeError, RuntimeError) as error:  # the last two: TLS on one side only
        raise OSError(
            f"Cannot join the cluster at {address}: {error}. Check the address and, for TLS, "
            "--tls-ca-file, --tls-cert and --tls-key."
        ) from error


def _security(tls_ca_file: str, tls_cert: str, tls_key: str) -> Any:
    """One certificate for every role, as the roles of a local cluster are all ours."""
    from distributed import Security

    files: Any = {f"tls_{role}_cert": tls_cert for role in ROLES} | {
        f"tls_{role}_key": tls_key for role in ROLES
    }
    return Security(require_encryption=True, tls_ca_file=tls_ca_file, **files)


def _size(text: str) -> int:
    try:
        size = parse_bytes(text)
    except ValueError:
        size = 0
    if size < LEAST_MEMORY:
        raise click.UsageError(f"--memory-limit must be a size of 256MiB or more, not {text!r}.")
    return size
