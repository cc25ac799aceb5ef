"""The files that a path, directory or glob pattern names."""

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .location import Location


def list_files(location: Location) -> list[Location]:
    """Return the files at `location` in natural order, each with its version pinned.

    Hidden names below a directory are omitted. A directory that a pattern matches is included,
    and a matching Zarr store counts as one file.
    """
    if location.is_folder():
        files = _list_directory(location)
    elif location.exists():
        return [location.pin_version()]
    else:
        files = _expand_pattern(location)
    if location.local:
        files = _drop_aliases(files)
    return sorted(files, key=lambda file: _make_natural_key(file.url))


def is_hidden(name: str) -> bool:
    """Return whether `name` is that of a tool's metadata, and not of a partition like _day=1."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def split_pattern(location: Location) -> tuple[str, str]:
    """Return the literal directory of a pattern, and the glob relative to it.

    Local directories that exist are literal, even if their names contain glob characters.
    """
    if location.local:
        base = next(parent for parent in location.local.parents if parent.exists())
        return str(base), location.local.relative_to(base).as_posix()
    path = location.path
    base_path = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
    return base_path, path.removeprefix(base_path).lstrip("/")


def is_pattern(location: Location) -> bool:
    return not location.is_http and glob.has_magic(location.url) and not location.exists()


def _list_directory(directory: Location) -> Iterator[Location]:
    with directory.errors("list"):
        if directory.local:
            infos = dict.fromkeys(_walk_local_directory(directory.url, set()))
        else:
            infos = directory.fs.find(directory.path, detail=True)
    root = directory.path
    for path, info in infos.items():
        if not any(map(is_hidden, path.removeprefix(root).split("/"))):
            yield directory.with_path(path).pin_version(info)


def _walk_local_directory(directory: str, ancestors: set[str]) -> Iterator[str]:
    """Yield the paths of the files below `directory`, following symbolic links except cycles."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    for entry in list(os.scandir(directory)):
        if not entry.is_dir():
            yield entry.path
        elif not is_hidden(entry.name):
            yield from _walk_local_directory(entry.path, ancestors | {real_path})


def _expand_pattern(pattern: Location) -> Iterator[Location]:
    if not is_pattern(pattern):
        return
    base, relative_pattern = split_pattern(pattern)
    with pattern.errors("list"):
        if pattern.local:
            names = glob.glob(relative_pattern, root_dir=base, recursive=True)
            infos = dict.fromkeys(str(Path(base, name)) for name in names)
        else:
            infos = pattern.fs.glob(pattern.path, detail=True)
    for path, info in infos.items():
        match = pattern.with_path(path)
        is_directory = info["type"] == "directory" if info else match.is_folder()
        if not is_directory or match.suffixes[-1:] == [".zarr"]:
            yield match.pin_version(info)
        elif not is_hidden(match.name) and not relative_pattern.endswith(("**", "**/*")):
            yield from _list_directory(match)


def _drop_aliases(files: Iterable[Location]) -> Iterator[Location]:
    """Yield each file once where symbolic links give its directory several paths."""
    by_directory: dict[str, list[Location]] = {}
    for file in files:
        by_directory.setdefault(posixpath.dirname(file.url), []).append(file)
    aliases: dict[str, list[str]] = {}
    for directory in by_directory:
        aliases.setdefault(os.path.realpath(directory), []).append(directory)
    for real_path, directories in aliases.items():
        yield from by_directory[real_path if real_path in directories else min(directories)]


def _make_natural_key(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
