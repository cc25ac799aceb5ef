"""From a file's bytes to its text: compression and encoding."""

import bz2
import gzip
import lzma
import math
import os
import re
import zipfile
from contextlib import ExitStack
from typing import IO

import charset_normalizer
import pyarrow as pa

from ...location import BadData, Location

#: The first bytes decide, since `format="csv"` allows any suffix.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK\x03\x04",
}
#: By charset_normalizer's names, in order of precedence.
_ENCODINGS = {"utf_8": "utf-8", "utf_16": "utf-16", "cp1252": "cp1252"}
#: The compressed bytes from which a ratio is extrapolated. Decoders read up to 128 kB ahead.
_PROBE_BYTES = 2**19


def detect_compression(head: bytes) -> str | None:
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head)), None)


def decompress_stream(
    file: IO[bytes], compression: str | None, stack: ExitStack, location: Location
) -> IO[bytes]:
    if compression is None:
        return file
    if compression in ("zstd", "lz4"):
        return stack.enter_context(pa.CompressedInputStream(file, compression))
    if compression == "zip":
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        if len(members) != 1:
            raise BadData(f"{location} holds {len(members)} files. Unpack it first.")
        return stack.enter_context(archive.open(members[0]))
    module = {"gzip": gzip, "bz2": bz2, "xz": lzma}[compression]
    return stack.enter_context(module.open(file))


def estimate_text_size(location: Location, compression: str, limit: int) -> int:
    """Return the decompressed size of a small file, extrapolated from its start.

    Decompression stops once the result is known to exceed `limit`.
    """
    file_size, text_size = location.size(), 0
    with ExitStack() as stack:
        file = stack.enter_context(location.open())
        stream = decompress_stream(file, compression, stack, location)
        while text_size <= limit and file.tell() <= _PROBE_BYTES:
            if not (part := stream.read(2**18)):
                return text_size
            text_size += len(part)
        text_size = max(text_size, text_size * file_size // max(1, file.tell()))
        if compression != "gzip":
            return text_size
        file.seek(-4, os.SEEK_END)  # the size of the last member, which is usually the only one
        return max(text_size, int.from_bytes(file.read(4), "little"))


def detect_encoding(head: bytes, is_whole_file: bool, location: Location) -> str:
    whole_lines = head if is_whole_file else head[: head.rfind(b"\n") // 2 * 2]
    matches = charset_normalizer.from_bytes(
        whole_lines, cp_isolation=list(_ENCODINGS), threshold=math.inf
    )
    # The library's own ranking prefers Windows-1252 for UTF-8 with many typographic signs.
    valid_names = {name for match in matches for name in match.could_be_from_charset}
    for name, encoding in _ENCODINGS.items():
        if name in valid_names:
            return encoding
    raise BadData(f"{location} is not text in UTF-8, UTF-16 or Windows-1252. Give encoding=.")
