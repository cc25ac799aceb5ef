"""Finding the arrays of a Zarr group, also in a store that has no listings."""

import posixpath
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import zarr

from ..location import Location
from .zarr_source import get_dims
from .zarr_stores import location_of


class Hierarchy:
    def __init__(self, group: zarr.Group, location: Location | None) -> None:
        """Workers open the group at `location`. Without one, only this process reads it."""
        self.location = location
        #: The arrays found so far, by their path in the group.
        self.arrays: dict[str, zarr.Array] = {}
        self._error_location = location or location_of(group)
        if location and location.local:
            with self.convert_errors():  # consolidated metadata may be out of date
                group = zarr.open_group(location.local, mode="r", use_consolidated=False)
        self._group = group

    def __str__(self) -> str:
        return str(self._error_location or "X")

    def convert_errors(self) -> AbstractContextManager[None]:
        return self._error_location.errors("read") if self._error_location else nullcontext()

    def get_location(self, path: str) -> Location | None:
        return self.location and self.location / path

    def discover_arrays(self, max_depth: int | None) -> None:
        """Add the arrays that a listing or the consolidated metadata shows."""
        with self.convert_errors():
            members = sorted(self._group.members(max_depth))
        self.arrays |= {path: node for path, node in members if isinstance(node, zarr.Array)}

    def has_array(self, path: str) -> bool:
        """Return whether the array exists, and add it to `arrays` if so."""
        if path not in self.arrays:
            with self.convert_errors():
                node = self._group.get(path)
            if isinstance(node, zarr.Array):
                self.arrays[path] = node
        return path in self.arrays

    def list_coordinate_paths(self) -> set[str]:
        """Return the paths at which an array would be a coordinate in xarray."""
        paths = set(str(self._group.attrs.get("coordinates", "")).split())
        for path, array in self.arrays.items():
            names = [*(get_dims(array) or ()), *str(array.attrs.get("coordinates", "")).split()]
            paths.update(posixpath.join(posixpath.dirname(path), name) for name in names)
        return paths

    def resolve_names(self, variable_path: str, names: Iterable[str]) -> dict[str, str]:
        """Return the path of each name that exists in a variable's group or in one above it."""
        parts = variable_path.split("/")
        groups = ["/".join(parts[:length]) for length in reversed(range(len(parts)))]
        paths = {}
        for name in dict.fromkeys(names):
            candidates = (posixpath.join(group, name) for group in groups)
            path = next(filter(self.has_array, candidates), None)
            if path is not None and path != variable_path:
                paths[name] = path
        return paths
