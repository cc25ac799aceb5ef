"""Between Zarr's stores and locations."""

from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from ..location import Location


def store_at(place: Location) -> dict[str, Any]:
    """The arguments that Zarr's functions take for a location."""
    if place.local:
        return {"store": place.local}
    return {"store": place.url, "storage_options": dict(place.storage_options) or None}


def location_of(node: object) -> Location | None:
    """Return where a Zarr array or group is stored: its directory, its URL or its zip file."""
    if not isinstance(node, zarr.Array | zarr.Group):
        return None
    store = node.store
    while isinstance(store, WrapperStore):
        store = store._store  # documented by WrapperStore
    if isinstance(store, ZipStore):
        return Location.of(store.path)
    if isinstance(store, LocalStore):
        return Location.of(store.root / node.path)
    if not isinstance(store, FsspecStore):
        return None
    fs = getattr(store.fs, "sync_fs", store.fs)
    if archive := getattr(fs, "of", None):  # a zip or tar file
        return _locate_path(archive.fs, archive.path) if hasattr(archive, "fs") else None
    return _locate_path(fs, f"{store.path}/{node.path}")


def get_local_directory(node: zarr.Array | zarr.Group) -> Location | None:
    """Return the directory from which any process can open `node` again, if there is one."""
    location = None if isinstance(node.store, WrapperStore) else location_of(node)
    return location if location and location.local and location.local.is_dir() else None


def list_backend_arrays(array: Any) -> list[zarr.Array]:
    """Return the Zarr arrays that xarray's backend put in the graph of a Dask array."""
    layers = (layer for layer in array.dask.layers.values() if layer.is_materialized())
    zarr_arrays = []
    for value in (value for layer in layers for value in layer.values()):
        while hasattr(value, "get_duck_array") and hasattr(value, "array"):  # lazy adapters
            value = value.array
        if hasattr(value, "get_array") and isinstance(value.get_array(), zarr.Array):
            zarr_arrays.append(value.get_array())
    return zarr_arrays


def _locate_path(fs: Any, path: str) -> Location | None:
    protocols = (fs.protocol,) if isinstance(fs.protocol, str) else fs.protocol
    if "file" in protocols:
        return Location.of(path)
    if hasattr(fs, "fs") or "reference" in protocols:  # no URL names a path in these
        return None
    options = {name: value for name, value in fs.storage_options.items() if name != "asynchronous"}
    return Location.of(fs.unstrip_protocol(path), options)
