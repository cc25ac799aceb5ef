"""Limiting BLAS to one thread while our own threads run, which it would otherwise multiply."""

import threading
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Set the limit, and return a context manager that restores the caller's setting.

    Libraries that already have one thread are left alone. That may be the limit of a concurrent
    fit, and restoring it after that fit has ended would make it permanent.
    """
    with _lock:
        controller = _find_blas_libraries()
        paths = [each.filepath for each in controller.lib_controllers if each.num_threads != 1]
        return controller.select(filepath=paths).limit(limits=1)


@cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")  # which takes milliseconds
