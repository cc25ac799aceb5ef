"""Quicker imports."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


@contextmanager
def uncollected() -> Iterator[None]:
    """Imports make many objects and little garbage, so collecting takes a fifth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # what someone else froze must stay so
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, which spares the young ones' collections
        if was_enabled:
            gc.enable()


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` on a module at the end of its import, whoever starts that."""
    sys.meta_path.insert(0, _Watcher(name, action))


class _Watcher:
    """wrapt's hook does this too, but imports under the import lock, and so can hang threads."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self._action(module)

        loader.exec_module = exec_module
        return spec
