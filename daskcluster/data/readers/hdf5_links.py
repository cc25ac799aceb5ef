"""Links and other references from an HDF5 file to further files."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from ..location import BadData, Location
from .siblings import resolve_sibling

#: As in the HDF5 library. It ends cycles of links.
_MAX_LINK_COUNT = 16


class BrokenLinkError(BadData):
    """The target of a link does not exist."""


class Target(NamedTuple):
    node: Any
    #: The files that the path leads through. The last one holds `node`.
    files: tuple[Location, ...]


@contextmanager
def open_hdf5(file: Location, verb: str = "read") -> Iterator[h5py.File]:
    with file.errors(verb), ExitStack() as stack:
        yield stack.enter_context(h5py.File(file.local or stack.enter_context(file.open()), "r"))


def resolve_path(root: h5py.File, file: Location, path: str, stack: ExitStack) -> Target:
    """Follow the links in `path`. `stack` closes the files that external links open.

    h5py does not tell which files it opens, and in a remote file it looks for an external link's
    target in that same file.
    """
    files = [file]
    node = root
    parts = path.split("/")
    link_count = 0
    while parts:
        part = parts.pop(0)
        if part in ("", "."):
            continue
        link = node.get(part, getlink=True) if isinstance(node, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            node = node[part]
            continue
        link_count += 1
        if link is None or link_count > _MAX_LINK_COUNT:
            raise BrokenLinkError(f"{path} in {file} leads to no object in {files[-1]}.")
        if isinstance(link, h5py.ExternalLink):
            files.append(_find_referenced_file(files[-1], link.filename))
            node = stack.enter_context(open_hdf5(files[-1]))
        elif link.path.startswith("/"):
            node = node.file
        parts = [*link.path.split("/"), *parts]
    return Target(node, tuple(files))


def list_storage_files(dataset: h5py.Dataset, file: Location) -> tuple[list[Location], list[str]]:
    """Return the other files that hold the values of `dataset`, and any broken references.

    HDF5 reads the fill value in place of a virtual dataset's missing source.
    """
    files: dict[str, Location] = {}
    errors: list[str] = []
    _collect_storage_files(dataset, file, files, errors, set())
    return list(files.values()), errors


def _collect_storage_files(
    dataset: h5py.Dataset,
    file: Location,
    files: dict[str, Location],
    errors: list[str],
    visited: set[tuple[str, str, str]],
) -> None:
    raw_names = [name for name, _, _ in dataset.external or ()]
    sources = dataset.virtual_sources() if dataset.is_virtual else []
    if not file.local and (raw_names or any(each.file_name != "." for each in sources)):
        raise BadData(
            f"{dataset.name} in {file} keeps its values in other files, which HDF5 reads only from "
            "a local disk. Download the files."
        )
    files.update((each.url, each) for each in map(Location.of, raw_names))
    for source in sources:
        key = (file.url, source.file_name, source.dset_name)
        if key in visited or "%b" in source.file_name + source.dset_name:  # a numbered series
            continue
        visited.add(key)
        try:
            with ExitStack() as stack:
                source_file = file
                root = dataset.file
                if source.file_name != ".":
                    source_file = _find_referenced_file(file, source.file_name)
                    root = stack.enter_context(open_hdf5(source_file))
                target = resolve_path(root, source_file, source.dset_name, stack)
                files.update((each.url, each) for each in target.files)
                _collect_storage_files(target.node, target.files[-1], files, errors, visited)
        except BrokenLinkError as error:
            errors.append(str(error))


def _find_referenced_file(file: Location, name: str) -> Location:
    """Search where HDF5 does: at an absolute path, beside `file`, then in the working directory."""
    candidates = []
    relative_name = name
    if posixpath.isabs(name):
        relative_name = posixpath.basename(name)
        if file.local:
            candidates.append(Location.of(name))
    candidates.append(resolve_sibling(file, relative_name))
    if file.local:
        candidates.append(Location.of(Path.cwd() / relative_name))
    for candidate in candidates:
        if candidate.exists():
            return candidate
    raise BrokenLinkError(f"{file} refers to the file {name}, which does not exist.")
