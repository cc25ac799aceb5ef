"""Opening rasters with GDAL, and listing the files that they consist of."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import rasterio
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader, DatasetWriter

from ..location import BadData, Location, Unreadable
from .siblings import resolve_sibling

_NETWORK_NAME = re.compile(r"/vsi(?!g?zip|tar)|https?://|ftp://")
#: Each finds the path in one form of GDAL's dataset names.
_PATH_PATTERNS = (
    r"(.+)",
    r'"(.+)"',  # NETCDF:"a.nc":variable
    r"^\w+:\d+:(.+)",  # GTIFF_DIR:2:a.tif
    r"^vrt://([^?]+)",  # vrt://a.tif?bands=1
    r"^/vsi(?:g?zip|tar)/\{?([^}]+)",  # /vsizip/a.zip/b.tif
)


class _WithoutGeoreferenceWarning:
    """A plain TIFF is valid input and output, and a warning filter would affect all threads."""

    def _has_gcps_or_rpcs(self) -> bool:
        """rasterio calls this only to decide whether to warn that there is no transform."""
        return True


class RasterReader(_WithoutGeoreferenceWarning, DatasetReader):
    """Use it inside a `rasterio.Env`."""


class RasterWriter(_WithoutGeoreferenceWarning, DatasetWriter):
    """Use it inside a `rasterio.Env`."""


@contextmanager
def open_raster(file: Location, page_number: int = 1, verb: str = "read") -> Iterator[Any]:
    """Open a raster, or one page of a TIFF."""
    if page_number > 1 and not file.local:
        raise BadData(f"{file} has several pages, which GDAL reads only locally. Download it.")
    is_vrt = False
    try:
        with file.errors(verb), ExitStack() as stack:
            if file.local:
                stack.enter_context(rasterio.Env())
                prefix = f"GTIFF_DIR:{page_number}:" if page_number > 1 else ""
                raster = stack.enter_context(RasterReader(prefix + file.path))
            else:
                raster = stack.enter_context(rasterio.open(file.path, opener=file.fs))
            is_vrt = raster.driver == "VRT"
            try:
                yield raster
            except RasterioIOError as error:
                # For a failed read, rasterio's own message is only "See previous exception".
                raise OSError(str(error.__cause__ or error)) from error
    except Unreadable as error:
        if not is_vrt:
            raise
        # An OSError would be retried. GDAL caches a member that it failed to open, and then reads
        # zeros in its place without an error.
        raise BadData(str(error)) from error.__cause__


def list_raster_files(file: Location) -> list[Location]:
    """Return the sidecar files of a raster and, for a VRT, all members and their sidecar files.

    Raises if a local member cannot be opened.
    """
    with open_raster(file) as raster:
        root_name = raster.name
        names = {root_name}
        _collect_names(raster, names, is_local=file.local is not None)
    members = (_locate_member(file, root_name, name) for name in sorted(names))
    return [member for member in members if member is not None and member != file]


def _collect_names(raster: Any, names: set[str], is_local: bool) -> None:
    # The files behind a raw band have no format that GDAL could open.
    is_vrt = raster.driver == "VRT"
    has_members = is_vrt and "VRTRawRasterBand" not in str(raster.tags(ns="xml:VRT"))
    for name in raster.files:
        if name in names:
            continue
        names.add(name)
        is_member = has_members and not name.startswith(f"{raster.name}.")
        is_on_disk = is_local and not _NETWORK_NAME.search(name)
        if is_member and (is_on_disk or name.lower().endswith(".vrt")):
            with RasterReader(name) as member:
                _collect_names(member, names, is_on_disk)


def _locate_member(file: Location, gdal_name: str, member_name: str) -> Location | None:
    """Return the file in one of GDAL's dataset names. `gdal_name` is GDAL's name for `file`."""
    if not file.local and member_name.startswith("/".join(gdal_name.split("/")[:2])):
        relative_path = posixpath.relpath(member_name, posixpath.dirname(gdal_name))
        return resolve_sibling(file, relative_path)
    for pattern in _PATH_PATTERNS:
        if match := re.search(pattern, member_name):
            path = Path(match[1])
            with suppress(OSError):  # the name may be too long for a path
                if existing := next(filter(Path.is_file, (path, *path.parents)), None):
                    return Location.of(existing)
    return None
