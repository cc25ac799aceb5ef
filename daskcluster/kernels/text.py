"""Finding where the records of delimited text end, when quoted fields may hold line breaks."""

from collections.abc import Iterator

import numpy as np

from .jit import kernel


def last_record_end(text: bytes, separator: str, quote: str) -> int:
    """The length of the whole records in `text`, which starts at a record. 0 if there are none."""
    if quote.encode() not in text:
        return (text.rfind(b"\n") if b"\n" in text else text.rfind(b"\r")) + 1
    return _last_end(np.frombuffer(text, np.uint8), ord(separator), ord(quote))


def in_whole_records(text: bytes, size: int, separator: str) -> Iterator[bytes]:
    """Parts of up to `size` bytes. From a longer record on, the rest is one part."""
    start = 0
    while len(text) - start > size:
        if not (end := last_record_end(text[start : start + size], separator, '"')):
            break
        yield text[start : start + end]
        start += end
    if start < len(text):
        yield text[start:]


@kernel
def _last_end(text: np.ndarray, separator: int, quote: int) -> int:
    end, quoted, may_open = 0, False, True
    for i in range(len(text)):
        byte = text[i]
        if quoted:
            quoted = byte != quote
            may_open = not quoted  # a doubled quote stands for itself
        elif byte == quote and may_open:
            quoted = True
        else:
            if byte == 10 or byte == 13:
                end = i + 1
            may_open = byte == separator or end == i + 1
    return end
