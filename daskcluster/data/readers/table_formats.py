"""Detecting Delta, Iceberg and Hudi tables, whose directories keep superseded Parquet files."""

import posixpath
from collections.abc import Iterator, Sequence

from ..listing import split_pattern
from ..location import BadData, Location


def check_plain_directory(location: Location, files: Sequence[Location]) -> None:
    """Raise BadData if the `files` listed for `location` belong to a table with a commit log."""
    for path in sorted(_find_root_candidates(location, files)):
        root = location.with_path(path)
        if table_format := _detect_table_format(root):
            raise BadData(
                f"{root} is a table in the {table_format} format, whose Parquet files may hold "
                f"deleted or superseded rows. Read it with a {table_format} library, and pass "
                "the resulting table or the list of its live files."
            )


def _find_root_candidates(location: Location, files: Sequence[Location]) -> set[str]:
    """Return the paths of the directories that could be the root of a table holding `files`."""
    base = location.path if location.is_folder() else split_pattern(location)[0]
    # A user may name one partition, or Iceberg's data directory.
    while "=" in posixpath.basename(base) or posixpath.basename(base) == "data":
        base = posixpath.dirname(base)
    one_per_directory = {posixpath.dirname(file.url): file for file in files}
    return {
        directory
        for file in one_per_directory.values()
        for directory in _iterate_parents(file.path, base)
        if directory and "=" not in posixpath.basename(directory)
    }


def _iterate_parents(path: str, base: str) -> Iterator[str]:
    while len(path) > max(1, len(base)):
        path = posixpath.dirname(path)
        yield path


def _detect_table_format(root: Location) -> str | None:
    if (root / "_delta_log").exists():
        return "Delta Lake"
    if (root / ".hoodie").exists():
        return "Hudi"
    metadata = root / "metadata"
    if not metadata.is_folder():
        return None
    with metadata.errors("list"):
        paths = metadata.fs.ls(metadata.path, detail=False)
    return "Iceberg" if any(".metadata.json" in path for path in paths) else None
