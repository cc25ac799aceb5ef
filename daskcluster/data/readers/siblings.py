"""Locations that a file refers to by a relative path."""

import posixpath

from ..location import Location


def resolve_sibling(file: Location, relative_path: str) -> Location:
    """Return the location of `relative_path`, taken from the directory that holds `file`."""
    if file.local:
        return Location.of(file.local.parent / relative_path)
    path = posixpath.join(posixpath.dirname(file.path), relative_path)
    protocol, separator, path = path.rpartition("://")  # an HTTP file's path is its URL
    return file.with_path(protocol + separator + posixpath.normpath(path))
