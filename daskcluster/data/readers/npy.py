"""NumPy's files: .npy, any other memory-mapped array, and SciPy's sparse .npz."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.lib import format as npy_format
from numpy.lib.array_utils import byte_bounds

from ..deferred import da
from ..location import BadData, Location
from ..options import ARRAY, Options
from ..source import Source
from .arrays import (
    StoredArray,
    only_file,
    open_array,
    open_stored,
    open_variables,
    tiled,
)
from .memory import ArraySource
from .plain import PlainArray
from .variables import select_variables

_ZIP_SIGNATURE = b"PK"


def open_files(files: Sequence[Location], options: Options) -> Source:
    if _is_npz(files[0]):
        return _open_npz(only_file(files), options)
    options.allow(ARRAY, "a .npy file")
    readers = [_open_npy(file) for file in files]
    if len(readers) == 1:
        return open_stored({"": readers[0]}, options, files[0])
    if len({reader.shape[1:] for reader in readers}) > 1:
        raise ValueError(f"The rows of {files[0]} and the other files differ in shape.")
    return open_array(da.concatenate([tiled(reader) for reader in readers]), options)


def open_memmap(array: np.memmap, options: Options) -> Source:
    """Describe the array by its place in its file, unless the file cannot stand in for it."""
    # Arithmetic gives a memmap with no file, and joblib passes arrays in files that soon vanish.
    if array.filename is None or Path(array.filename).suffix == ".pkl":
        return open_array(np.asarray(array), options)
    options.allow(ARRAY, "an array")
    whole, file = array, Location.of(array.filename)
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    # A view inherits `offset` unchanged, so its own follows from the addresses.
    offset = whole.offset + array.ctypes.data - byte_bounds(whole)[0]
    reader = MappedSource(file, array.shape, array.dtype, array.strides, offset)
    if array.mode != "c" and array.size and _matches(reader, array):
        if array.mode == "r":  # the owner of a writable map may change its file on purpose
            reader.file = file.pin_version()
        source = open_stored({"": reader}, options, file)
    else:
        source = open_array(np.asarray(array), options)
    source.name, source.locations, source.lazy = str(file), (file,), True
    return source


class MappedSource(StoredArray):
    def __init__(
        self,
        file: Location,
        shape: tuple[int, ...],
        dtype: np.dtype,
        strides: tuple[int, ...],
        offset: int,
    ) -> None:
        self.file, self.shape, self.dtype, self.strides, self.offset = (
            file,
            shape,
            dtype,
            strides,
            offset,
        )

    def fetch(self, index: tuple[slice, ...]) -> np.ndarray:
        with self.file.errors(self.reading(index)):
            if path := self.file.local:
                plain = PlainArray(path, self.shape, self.dtype, self.offset, self.strides)
                return plain.fetch(index)
            start, stop, _ = index[0].indices(self.shape[0])
            first, last = (self.offset + row * self.strides[0] for row in (start, stop))
            stored = (
                self.file.fs.cat_file(self.file.path, start=first, end=last)
                if last > first
                else b""
            )
            rows = np.frombuffer(stored, self.dtype).reshape(stop - start, *self.shape[1:])
            return rows[(slice(None), *index[1:])]


def _matches(reader: MappedSource, array: np.memmap) -> bool:
    try:
        ends = [(0, 1), (len(array) - 1, len(array))]
        return all(reader.read(a, b).tobytes() == array[a:b].tobytes() for a, b in ends)
    except OSError:  # the file was removed or replaced after it was mapped
        return False


def _is_npz(file: Location) -> bool:
    with file.errors("read"), file.open() as stream:
        return stream.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE


def _open_npy(file: Location) -> MappedSource:
    with file.errors("read"), file.open() as opened:
        first = npy_format.read_magic(opened) == (1, 0)
        header = npy_format.read_array_header_1_0 if first else npy_format.read_array_header_2_0
        shape, by_column, dtype = header(opened)
        offset, size = opened.tell(), file.size()
    if dtype.hasobject or offset + math.prod(shape) * dtype.itemsize > size:
        fault = "holds Python objects, not numbers" if dtype.hasobject else "is cut short"
        raise BadData(f"Cannot read {file}: it {fault}.")
    if by_column and not file.local:
        raise BadData(f"{file} is stored column by column. Save it with np.ascontiguousarray.")
    lengths = [shape[:axis] if by_column else shape[axis + 1 :] for axis in range(len(shape))]
    strides = tuple(math.prod(inner) * dtype.itemsize for inner in lengths)
    return MappedSource(file, shape, dtype, strides, offset)


def _open_npz(file: Location, options: Options) -> Source:
    """A zip archive has no quick way to a row, so it is read whole."""
    with file.errors("read"), file.open() as opened, np.load(opened) as archive:
        if {"format", "shape", "data"} <= set(archive):
            opened.seek(0)
            matrix = scipy.sparse.load_npz(opened).tocsr()
        else:
            matrix, arrays = None, dict(archive)
    if matrix is not None:
        options.allow((), "a sparse matrix")
        return ArraySource(matrix)
    names = select_variables({name: array.shape for name, array in arrays.items()}, options, file)
    if len(names) > 1:
        return open_variables({name: da.from_array(arrays[name]) for name in names}, file)
    return open_array(arrays[names[0]], replace(options, variable=None))
