"""Detection of the field separator: the one that isolates numbers in the most rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from ...location import BadData
from ..number_text import is_currency, split_number
from ..units import is_unit_cell
from .records import (
    WHITESPACE,
    WIDE_WHITESPACE,
    Record,
    split_fields,
    split_records,
    strip_comment_sign,
)

#: In order of precedence. A comma is last, as it is the most frequent inside fields.
_DELIMITERS = ("\t", ";", "|", ",")
_ALIASES = {"\\t": "\t", "tab": "\t", "\\s+": WHITESPACE}
_MAX_RECORD_COUNT, _MAX_FIELD_COUNT = 200, 100


class _Split(NamedTuple):
    """The result of splitting the first records by one separator."""

    separator: str
    #: The records with several fields, of which at least one is a number.
    data_records: list[Record]
    #: How many of those have the most frequent field count.
    regular_count: int
    #: Of their fields.
    number_fraction: float
    #: Whether the first record with that field count has fewer numbers than most.
    has_header: bool
    #: The fraction of all records that have several fields.
    split_fraction: float


def validate_separator(option: str) -> str:
    separator = _ALIASES.get(option, option)
    if len(separator.encode()) != 1 and separator != WIDE_WHITESPACE:
        raise ValueError(f"sep must be one character, not {option!r}.")
    return separator


def detect_separator(text: str, location: object) -> str:
    lines = [
        record
        for record in islice(split_records(text, "\0"), _MAX_RECORD_COUNT)
        if strip_comment_sign(record, "\0") is None
    ]
    _check_single_column(lines, location)
    delimited = [_try_separator(text, delimiter) for delimiter in _DELIMITERS if delimiter in text]
    spaced = max(
        (_try_separator(text, separator) for separator in (WHITESPACE, WIDE_WHITESPACE)),
        key=lambda split: (split.regular_count, split.has_header),
    )
    number_lines = [line for line in lines if split_number(line.text.strip().strip('"'))]
    best_count = max(len(number_lines), *(split.regular_count for split in (*delimited, spaced)))
    candidates = [
        split
        for split in delimited
        if 2 * len(split.data_records) > best_count or split.split_fraction >= 0.9
    ]
    if not candidates:
        is_spaced = spaced.regular_count and 2 * spaced.regular_count >= best_count
        if is_spaced and not _are_quantities(number_lines, len(lines)):
            return spaced.separator
        return ","
    row_count = max(len(split.data_records) for split in candidates)
    best = max(
        (split for split in candidates if len(split.data_records) >= 0.9 * row_count),
        key=lambda split: (split.has_header, split.regular_count >= 0.9 * row_count),
    )
    return spaced.separator if _is_whitespace_better(spaced, best) else best.separator


def _try_separator(text: str, separator: str) -> _Split:
    records = [
        record
        for record in islice(split_records(text, separator), _MAX_RECORD_COUNT)
        if strip_comment_sign(record, separator) is None
    ]
    multi_field = [record for record in records if len(record.fields) > 1]
    number_counts = [_count_numbers(record.fields) for record in multi_field]
    data_records = [record for record, n in zip(multi_field, number_counts, strict=True) if n]
    widths = Counter(len(record.fields) for record in data_records)
    width, regular_count = widths.most_common(1)[0] if widths else (0, 0)
    field_count = sum(min(len(record.fields), _MAX_FIELD_COUNT) for record in data_records)
    regular_counts = [
        count
        for record, count in zip(multi_field, number_counts, strict=True)
        if len(record.fields) == width
    ]
    has_header = bool(regular_counts) and regular_counts[0] < median_high(regular_counts)
    number_fraction = sum(number_counts) / max(1, field_count)
    split_fraction = len(multi_field) / max(1, len(records))
    return _Split(
        separator, data_records, regular_count, number_fraction, has_header, split_fraction
    )


def _count_numbers(fields: Sequence[str]) -> int:
    half = _MAX_FIELD_COUNT // 2
    examined = fields if len(fields) <= _MAX_FIELD_COUNT else [*fields[:half], *fields[-half:]]
    return sum(split_number(field.strip()) is not None for field in examined)


def _is_whitespace_better(spaced: _Split, delimited: _Split) -> bool:
    """Return whether the delimiter is only a decimal comma, or a tab among other whitespace."""
    if not spaced.data_records or spaced.regular_count < 0.9 * len(delimited.data_records):
        return False
    if delimited.separator == "\t":
        if spaced.regular_count > delimited.regular_count:
            return True
        cells = (cell for record in delimited.data_records for cell in record.cells)
        return not delimited.has_header and any(map(_holds_several_numbers, cells))
    if delimited.has_header or spaced.number_fraction <= delimited.number_fraction:
        return False
    fields = (field for record in spaced.data_records for field in record.fields)
    return all(
        split_number(field) and not field.endswith(",")
        for field in fields
        if delimited.separator in field
    )


def _holds_several_numbers(cell: str) -> bool:
    """Return whether `cell` is measurements with spaces between them, unlike a phone number."""
    if " " not in cell or split_number(cell) or not re.search(r"  |\.", cell):
        return False
    return all(map(split_number, split_fields(cell, WHITESPACE)))


def _are_quantities(number_lines: Sequence[Record], line_count: int) -> bool:
    """Return whether the lines are one column such as "61.5 kg" or "$ 4", below its name."""
    numbers = filter(None, (split_number(line.text.strip()) for line in number_lines))
    units = {number.unit for number in numbers}
    has_name = len(number_lines) == line_count - 1 > 0 and number_lines[0].line_number > 0
    return has_name and all(is_unit_cell(unit) or is_currency(unit) for unit in units)


def _check_single_column(lines: Sequence[Record], location: object) -> None:
    """Raise BadData if one name stands above numbers such as 1,5 or 1 200."""
    texts = [line.text.strip() for line in lines]
    if len(texts) < 2 or split_number(texts[0]) or "," in texts[0]:
        return
    numbers = list(map(split_number, texts[1:]))
    if not all(numbers):
        return
    digits = "".join(number.digits for number in numbers if number)
    if "," in digits:
        raise BadData(
            f"{location} may be one column with decimal commas or thousands separators, or several "
            'columns. Give sep=";" for the first, or sep="," for the second.'
        )
    if " " in digits and " " not in texts[0]:
        raise BadData(
            f"{location} may be one column with spaces between thousands, or several columns. Give "
            'sep=";" for the first, or sep=" " for the second.'
        )
