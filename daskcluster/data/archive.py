"""Models and checkpoints on disk: an .npz of plain arrays and one JSON header. Never pickle."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from ..kernels.forms import SparseRows
from .location import Location
from .outputs import Output
from .resources import memory_limit

FORMAT = 1
_LARGEST_HEADER = 2**28


def write_archive(output: Output, kind: str, content: Mapping[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype != object:
            arrays[name := f"array-{len(arrays)}"] = value
            return {"$": "array", "name": name}
        if isinstance(value, SparseRows):
            matrix = value.matrix
            parts = matrix.data, matrix.indices, matrix.indptr
            return {"$": "sparse", "parts": encode(parts), "shape": encode(matrix.shape)}
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
            return {"$": type(value).__name__} | {n: encode(getattr(value, n)) for n in names}
        if isinstance(value, Mapping):
            return {key: encode(inner) for key, inner in value.items()}
        if isinstance(value, tuple):
            return {"$": "tuple", "items": list(map(encode, value))}
        if isinstance(value, list | np.ndarray):
            return list(map(encode, value))
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps({"format": FORMAT, "kind": kind, "content": encode(content)}).encode()
    with output.file() as path, path.open("wb") as file:
        np.savez(file, header=np.frombuffer(header, np.uint8), **arrays)


@contextmanager
def read_archive(
    place: Location, what: str, records: Iterable[type] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield the kind and the content, in which only `records` are built.

    Whatever fails for want of the right content, here or in the caller, is reported as damage.
    """
    if not place.exists():
        raise FileNotFoundError(f"{place} does not exist.")
    with place.errors("read"):
        file = place.open()
    try:
        with file, zipfile.ZipFile(file) as archive:
            found = _content(archive, {kind.__name__: kind for kind in records})
        yield found
    except _Refused as error:
        raise ValueError(f"Cannot load {place}: {error}") from None
    except _DAMAGE as error:
        raise ValueError(f"{place} is not a daskcluster {what}, or is damaged.") from error


class _Refused(Exception):
    pass


_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    SyntaxError,
    OSError,
)


def _content(archive: zipfile.ZipFile, records: Mapping[str, type]) -> tuple[str, Any]:
    size = sum(member.file_size for member in archive.infolist())
    if size > _LARGEST_HEADER and size > (limit := memory_limit() // 2):
        raise _Refused(
            f"it unpacks to {size / 1e9:,.2f} GB, over the limit of {limit / 1e9:,.2f} GB, "
            "half of the memory."
        )
    unread = set(archive.namelist())

    def array(name: str) -> np.ndarray:
        unread.remove(member := f"{name}.npy")  # once each, or a small file could fill the memory
        with archive.open(member) as stored:
            try:
                return np.lib.format.read_array(stored)
            except MemoryError as error:
                raise ValueError("An array claims to be larger than the file.") from error

    def decode(node: dict[str, Any]) -> Any:
        match node.pop("$", None):
            case None:
                return node
            case "array":
                return array(node["name"])
            case "tuple":
                return tuple(node["items"])
            case "sparse":
                matrix = scipy.sparse.csr_array(node["parts"], node["shape"])
                matrix.check_format()
                return SparseRows(matrix)
            case name:
                return records[name](**node)

    if archive.getinfo("header.npy").file_size > _LARGEST_HEADER:
        raise ValueError("The header is too large.")
    text = array("header").tobytes()
    if (version := json.loads(text)["format"]) > FORMAT:
        raise _Refused(
            f"it has format {version}, and this version reads up to {FORMAT}. Upgrade daskcluster."
        )
    header = json.loads(text, object_hook=decode)
    return header["kind"], header["content"]


def is_archive(location: Location) -> bool:
    """Return whether the file at `location` has the members of a model or checkpoint."""
    with location.errors("read"), location.open() as file:
        if not zipfile.is_zipfile(file):
            return False
        names = zipfile.ZipFile(file).namelist()
    return "header.npy" in names and all(name.startswith(("header.", "array-")) for name in names)
