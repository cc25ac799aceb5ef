"""Packages that are slow to import, and that a small job may never need."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any


class _Deferred:
    """A module that is imported when one of its names is first asked for."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect every global ask for these
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import dask.array as da
else:
    da = _Deferred("dask.array")


def is_a(value: Any, package: str, name: str) -> bool:
    """isinstance, without the time that importing the package takes."""
    return isinstance(value, getattr(sys.modules.get(package), name, ()))


def is_dask_array(value: Any) -> bool:
    return is_a(value, "dask.array", "Array")


def is_cupy_array(value: Any) -> bool:
    return is_a(value, "cupy", "ndarray")


__all__ = ["da", "is_a", "is_cupy_array", "is_dask_array"]
