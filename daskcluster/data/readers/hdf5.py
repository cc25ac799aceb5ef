"""Datasets in HDF5 files."""

import math
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ..location import BadData, Location, Unreadable
from ..nodata import match_nodata
from ..options import ARRAY, Options
from ..source import Source
from .arrays import StoredArray, only_file, open_stored
from .cf import CF_ATTRIBUTES
from .hdf5_links import BrokenLinkError, Target, list_storage_files, open_hdf5, resolve_path
from .plain import PlainArray
from .variables import get_requested_variables, select_variables


class _Entry(NamedTuple):
    shape: tuple[int, ...]
    #: Equal for all names of one dataset.
    identity: tuple[str, int]
    is_dimension_scale: bool


def open_files(files: Sequence[Location], options: Options) -> Source:
    file = only_file(files)
    nodata = options.or_hint("nodata")
    arrays = {}
    locations: list[Location] = []
    with open_hdf5(file) as root:
        entries = _list_entries(root, file, options)
    names_by_identity = {entry.identity: name for name, entry in reversed(entries.items())}
    aliases = entries.keys() - names_by_identity.values()
    scales = {name for name, entry in entries.items() if entry.is_dimension_scale}
    shapes = {name: entry.shape for name, entry in entries.items()}
    names = select_variables(shapes, options, file, secondary=aliases | scales)
    with open_hdf5(file) as root, ExitStack() as stack:
        for name in names:
            dataset, linked_files = resolve_path(root, file, name, stack)
            arrays[name] = HDF5Source(linked_files[-1], dataset)
            locations += [*linked_files[1:], *check_storage(dataset, linked_files[-1], nodata)]
    source = open_stored(arrays, options, file)
    source.indirect_locations = tuple(locations)
    return source


def open_dataset(dataset: h5py.Dataset, options: Options) -> Source:
    options.allow(ARRAY, "an HDF5 dataset")
    file = Location.of(dataset.file.filename)
    array = HDF5Source(file, dataset)
    if dataset.file.mode != "r" or not file.exists():  # others cannot open it, or see all of it
        array.private, array.held = True, dataset
    storage_files = check_storage(dataset, file, options.or_hint("nodata"))
    source = open_stored({"": array}, options, file)
    source.name = f"{file}:{dataset.name}"
    source.locations = (file,)
    source.indirect_locations = tuple(storage_files)
    return source


def check_storage(dataset: h5py.Dataset, file: Location, nodata: float | None) -> list[Location]:
    """Return the other files that hold the values. Raise if a missing one would read as data."""
    files, errors = list_storage_files(dataset, file)
    if not errors:
        return files
    fill = np.array([dataset.fillvalue])
    is_declared = nodata is not None and (math.isnan(nodata) or match_nodata(fill, nodata)[0])
    decoded_fill = HDF5Source(file, dataset).create_decoder(None).decode(fill)
    if is_declared or np.ma.is_masked(decoded_fill) or np.isnan(decoded_fill[0]):
        return files
    raise BadData(
        f"{errors[0]} That part of the virtual dataset {dataset.name} would read as its fill "
        f"value. Restore it, or give nodata={fill[0]!s} to skip such rows, or nodata=nan to keep "
        "them."
    )


def _list_entries(root: h5py.File, file: Location, options: Options) -> dict[str, _Entry]:
    """Return the numeric datasets by name, including those behind links."""
    entries = dict(_walk_group(Target(root, (file,)), "", set()))
    # The walk enters each group once, so it may not have taken the requested path.
    for name in get_requested_variables(options):
        try:
            with ExitStack() as stack:
                target = resolve_path(root, file, name, stack)
                if _is_numeric_array(target.node):
                    entries[name] = _create_entry(target)
        except BrokenLinkError:
            if options.variable and root.get(name, getlink=True) is not None:
                raise
    return entries


def _walk_group(
    group: Target, prefix: str, visited: set[tuple[str, int]]
) -> Iterator[tuple[str, _Entry]]:
    visited.add(_get_identity(group))
    # Hard links come first, so that a dataset is listed under its own name before any alias.
    names = [name for name in group.node if isinstance(name, str)]  # others are not UTF-8
    links = {name: group.node.get(name, getlink=True) for name in names}
    for name in sorted(links, key=lambda name: not isinstance(links[name], h5py.HardLink)):
        path = posixpath.join(prefix, name)
        # The target of an external link matters only if it is requested.
        with suppress(BrokenLinkError, Unreadable), ExitStack() as stack:
            member = resolve_path(group.node, group.files[-1], name, stack)
            if _is_numeric_array(member.node):
                yield path, _create_entry(member)
            elif isinstance(member.node, h5py.Group) and _get_identity(member) not in visited:
                yield from _walk_group(member, path, visited)


def _create_entry(target: Target) -> _Entry:
    return _Entry(target.node.shape, _get_identity(target), target.node.is_scale)


def _is_numeric_array(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim > 0 and node.dtype.kind in "biuf"


def _get_identity(target: Target) -> tuple[str, int]:
    return target.files[-1].url, h5py.h5o.get_info(target.node.id).addr


class HDF5Source(StoredArray):
    held: h5py.Dataset | None = None

    def __init__(self, file: Location, dataset: h5py.Dataset) -> None:
        self.file, self.variable = file, dataset.name
        self.shape, self.dtype, self.stored_chunks = dataset.shape, dataset.dtype, dataset.chunks
        self.cf_attrs = {
            name: dataset.attrs[name] for name in CF_ATTRIBUTES if name in dataset.attrs
        }
        if "_NCProperties" in dataset.file.attrs:
            self.convention = "netcdf"
        labels: Any = tuple(
            dim.label or (len(dim) and dim[0].name.split("/")[-1]) for dim in dataset.dims
        )
        self.dims = labels if all(labels) else None
        self._plain: PlainArray | None = None
        if file.local and dataset.file.mode == "r" and file.local.exists() and _is_plain(dataset):
            self._plain = PlainArray(file.local, self.shape, self.dtype, dataset.id.get_offset())
            self._version = _version(file.local)

    def fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        with self.file.errors(self.reading(index)):
            if self.held is not None:
                return self.held[index]
            # HDF5 lets one thread read at a time. In a rewritten file, the values may have moved.
            if self._plain and _version(self._plain.path) == self._version:
                return self._plain.fetch(index)
        with open_hdf5(self.file, self.reading(index)) as root:
            dataset = root[self.variable]
            self.check_unchanged(dataset, self.file)
            return dataset[index]


def _version(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the file holds NumPy's own bytes in one piece, as it does not for 12-bit integers."""
    stored = dataset.id
    if stored.get_offset() is None or stored.get_storage_size() != dataset.nbytes:
        return False
    return stored.get_type() == h5py.h5t.py_create(dataset.dtype)
