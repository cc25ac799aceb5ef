"""The files that a job reads, which none of its outputs may replace."""

import io
import os
import pickle
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np

from .deferred import is_a
from .listing import is_pattern, split_pattern
from .location import Location
from .source import Source


@dataclass(frozen=True)
class InputFiles:
    #: Files, directories and patterns. No output may contain one or lie inside one.
    locations: tuple[Location, ...] = ()
    #: Paths that occur in a Dask graph. An output may lie inside one, such as a home directory.
    referenced_paths: frozenset[str] = frozenset()
    #: False if a collection may read further files.
    is_complete: bool = True

    @classmethod
    def from_source(cls, source: Source, origin: Any) -> "InputFiles":
        """Return the files behind `source`, which was opened from the user's object `origin`."""
        locations = (*source.locations, *source.indirect_locations)
        return cls(locations) + cls.from_object(origin)

    @classmethod
    def from_object(cls, value: Any) -> "InputFiles":
        """Return the files behind an array or collection, as far as it reveals them."""
        if dask.is_dask_collection(value):
            locations = tuple(_iterate_parquet_inputs(value))
            return cls(locations, _collect_graph_paths(value), is_complete=False)
        if is_a(value, "xarray", "DataArray") or is_a(value, "xarray", "Dataset"):
            return cls(is_complete=False)
        if is_a(value, "pandas", "DataFrame") and value.shape[1]:
            value = value.iloc[:, 0].values
        while isinstance(value, np.ndarray):  # np.asarray(memmap) is a plain view
            if filename := getattr(value, "filename", None):
                return cls((Location.of(filename),))
            value = value.base
        return cls()

    def __add__(self, other: "InputFiles") -> "InputFiles":
        by_url = {location.url: location for location in (*self.locations, *other.locations)}
        return InputFiles(
            tuple(by_url.values()),
            self.referenced_paths | other.referenced_paths,
            self.is_complete and other.is_complete,
        )

    def has_private_file(self) -> bool:
        """Return whether only its owner may read one of the local inputs."""
        paths = (location.local for location in self.locations)
        modes = (path.stat().st_mode for path in paths if path and path.exists())
        return any(not mode & (stat.S_IRGRP | stat.S_IROTH) for mode in modes)

    def find_overlap(self, output: Location) -> Location | None:
        """Return an input that `output` is, contains or would become a part of."""
        target = _Target(output)
        for location in self.locations:
            location = location.container
            if target.contains(location) or target.is_inside(location):
                return location
        if self.referenced_paths and output.exists():
            if output.path in self.referenced_paths:  # fsspec stores paths without the protocol
                return output
            referenced = map(Location, self.referenced_paths)
            return next(filter(target.contains, referenced), None)
        return None


class _Target:
    """An output, prepared for comparison with many inputs."""

    def __init__(self, output: Location) -> None:
        self._output = output
        self._text = _normalize_name(output)
        self._file_id = _get_file_id(output.local)
        self._is_directory = output.local is not None and output.local.is_dir()
        parents = output.local.parents if output.local else ()
        self._parent_ids = set(map(_get_file_id, parents)) - {None}

    def contains(self, location: Location) -> bool:
        """Return whether the output is `location` or a directory above it, under any name."""
        if _normalize_name(location).startswith(self._text):
            return True
        if self._file_id is None or location.local is None:
            return False
        parents = Path(os.path.realpath(location.url)).parents if self._is_directory else ()
        return self._file_id in map(_get_file_id, (location.local, *parents))

    def is_inside(self, location: Location) -> bool:
        """Return whether reading `location` again would include the output."""
        if self._text.startswith(_normalize_name(location)):
            return True
        if _get_file_id(location.local) in self._parent_ids:
            return True
        return bool(location.local) == bool(self._output.local) and self._matches(location)

    def _matches(self, location: Location) -> bool:
        if not is_pattern(location):
            return False
        from fsspec.utils import glob_translate

        base, pattern = split_pattern(location)
        prefix = _normalize_name(location.with_path(base))
        if not self._text.startswith(prefix):
            return False
        expression = re.compile(glob_translate(pattern))
        candidates = _iterate_candidates(self._text.removeprefix(prefix))
        return any(map(expression.match, candidates))


def _normalize_name(location: Location) -> str:
    """Return a name that ends in "/", and is the same for protocol aliases such as s3 and s3a."""
    if location.local:
        return location.url.rstrip("/") + "/"
    from fsspec.registry import known_implementations

    protocol, _, path = str(location).partition("://")
    implementation = known_implementations.get(protocol, {}).get("class", protocol)
    return f"{implementation}://{path.strip('/')}/"


def _iterate_candidates(relative_path: str) -> Iterator[str]:
    """Yield the paths at which a pattern would pick up the output at `relative_path`."""
    parts = relative_path.rstrip("/").split("/")
    for length in range(1, len(parts) + 1):
        yield "/".join(parts[:length])
    if Path(relative_path).suffix in ("", ".parquet"):
        yield "/".join([*parts, "part-00000.parquet"])


def _get_file_id(path: Path | None) -> tuple[int, int] | None:
    try:
        status = path.stat() if path else None
    except (OSError, ValueError):
        return None
    return status and (status.st_dev, status.st_ino)


def _list_leaf_expressions(collection: Any) -> list[Any]:
    """Return the expressions that load a Dask DataFrame or Series. Other collections have none."""
    if not any(is_a(collection, "dask.dataframe", name) for name in ("DataFrame", "Series")):
        return []
    return [node for node in collection.expr.walk() if not node.dependencies()]


def _iterate_parquet_inputs(collection: Any) -> Iterator[Location]:
    """Yield the local files, directories and patterns that were given to dd.read_parquet."""
    for node in _list_leaf_expressions(collection):
        path = node.path if type(node).__name__.startswith("ReadParquet") else None
        if isinstance(path, str) and "://" not in path:
            yield Location.of(path)


def _collect_graph_paths(collection: Any) -> frozenset[str]:
    """Return the strings that may be paths among the arguments of a Dask collection's tasks."""
    parts = [node.operands for node in _list_leaf_expressions(collection)]
    if not parts:
        graph = collection.__dask_graph__()
        parts = list(getattr(graph, "layers", {"": graph}).values())
    collector = _PathCollector()
    for part in parts:
        # A graph that cannot be pickled still counts as one that hides its files.
        with suppress(Exception):
            collector.dump(part)
    return frozenset(collector.paths)


class _PathCollector(pickle.Pickler):
    """Uses pickle's traversal to visit every object that a graph holds, except arrays and code."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.paths: set[str] = set()

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, str | Path):
            text = str(value)
            if ("/" in text or "." in text) and "\0" not in text:
                self.paths.add(text.removeprefix("file://").rstrip("/") or "/")
            return 0
        is_data = isinstance(value, bytes) or hasattr(type(value), "__array__")
        return 0 if is_data or hasattr(value, "__qualname__") else None
