"""Detection of notes below the last data row, such as "Source: statistics office"."""

import re
from collections.abc import Sequence

from .records import Record, is_whitespace, strip_comment_sign
from .row_shape import RowShape

_NOTE = re.compile(r".*:(\s.*|)|[*©†`].*|END|EOF", re.DOTALL)
_UNPADDED_NOTE = re.compile(r"\(.*\)|\S+\s+\S+\s+\S.*|[-=_]{3,}.*", re.DOTALL)


def find_footer(records: Sequence[Record], shape: RowShape, separator: str) -> int:
    """Return the index of the first note among a file's last `records`, or their count."""
    start = len(records)
    while start and _may_be_note(records[start - 1], shape, separator):
        start -= 1
    is_double_spaced = start > 1 and all(r.follows_blank_line for r in records[start - 2 : start])
    for index in range(start, len(records)):
        record = records[index]
        first_cell = record.cells[0]
        is_padded = len(record.fields) == shape.width > 1 and not is_whitespace(separator)
        is_row_name = is_padded and not shape.is_numeric[0]
        text = first_cell if is_padded else record.text.strip()
        if (
            (record.follows_blank_line and not is_double_spaced)
            or strip_comment_sign(record, separator) is not None
            or _NOTE.fullmatch(text)
            or (_UNPADDED_NOTE.fullmatch(text) and not is_row_name)
        ):
            return index
    return len(records)


def _may_be_note(record: Record, shape: RowShape, separator: str) -> bool:
    cells = record.cells
    if record.text.count('"') % 2 or cells[0] in shape.missing_values:
        return False
    if strip_comment_sign(record, separator) is not None and len(cells) != shape.width:
        return True
    value_count, word_count = shape.count_cells(cells)
    if value_count:  # as in "Source: office, 2020"
        is_short = sum(map(bool, cells)) < shape.filled_count or is_whitespace(separator)
        return is_short and re.search(r":(\s|$)", cells[0]) is not None
    if is_whitespace(separator):
        return word_count > 0 or len(cells) != shape.width
    is_prose = record.follows_blank_line and word_count > 0 and " " in cells[0]
    return len(cells) != shape.width or not any(cells[1:]) or is_prose
