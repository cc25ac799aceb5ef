"""What each of the command's own workers runs as it starts."""

import atexit
import gc
import signal
from importlib import import_module
from typing import Any

from ..importing import uncollected


def dask_setup(_: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl-C here too; we close them
    atexit.register(gc.freeze)  # the collections at exit would only hold up the command
    with uncollected():
        from ..data.faults import FOR_WORKERS
        from ..kernels.randomness import uniforms

        import_module(FOR_WORKERS)
        # Numba starts up in all workers at once, and not at each one's first task.
        uniforms(0, 0, 1)
