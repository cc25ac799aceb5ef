"""Recognizing label files that daskcluster wrote, which `overwrite` may always replace."""

import io
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..location import Location

#: The metadata key in Parquet, GeoTIFF, PNG and Zarr labels. Its value is the format version.
SIGNATURE_KEY = "daskcluster_labels"
SIGNATURE = {SIGNATURE_KEY: "1"}

#: Those formats store their metadata uncompressed, within this distance of either end.
_METADATA_BYTES = 2**20
#: An .npy header allows no further keys, so its signature is this much extra padding.
_NPY_PADDING = b" " * 448 + b"\n"
_NPY_LENGTH_FIELD = slice(8, 10)
#: A CSV file has no metadata, but its quoted header has the label column in second position.
_CSV_HEADER = re.compile(rb'"([^"\n]|""){0,1000}","label(_\d+)?"[,\n]')


def make_npy_header(fields: Mapping[str, Any]) -> bytes:
    """Return the version 1.0 .npy header for `fields`, with the signature."""
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, dict(fields))
    header = bytearray(buffer.getvalue().removesuffix(b"\n") + _NPY_PADDING)
    header[_NPY_LENGTH_FIELD] = (len(header) - _NPY_LENGTH_FIELD.stop).to_bytes(2, "little")
    return bytes(header)


def is_label_file(suffix: str, file: Location) -> bool:
    """Return whether `file` has the signature of labels in the format of `suffix`."""
    with file.errors("read"), file.open() as stream:
        head = stream.read(_METADATA_BYTES)
        stream.seek(max(0, file.size() - _METADATA_BYTES))
        tail = stream.read()
    if suffix == ".npy":
        header_length = int.from_bytes(head[_NPY_LENGTH_FIELD], "little")
        return head[: _NPY_LENGTH_FIELD.stop + header_length].endswith(_NPY_PADDING)
    if suffix == ".csv":
        return _CSV_HEADER.match(head) is not None
    return SIGNATURE_KEY.encode() in head + tail
