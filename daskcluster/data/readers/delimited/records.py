"""Splitting text into records and fields, for samples and for rows that pyarrow rejects.

The csv module has no whitespace separator, and its field size limit is global to the process.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

#: Separators that stand for any run of spaces and tabs, and for a tab or at least two spaces.
WHITESPACE, WIDE_WHITESPACE = " ", "  "

_QUOTED = r'"((?:[^"]++|"")*+)"'
_PADDING = " \t\xa0\x00\x1a"


class Record(NamedTuple):
    #: The number of its first line, from 0.
    line_number: int
    #: The index of its first character.
    offset: int
    text: str
    #: Unquoted, but with any padding.
    fields: list[str]
    follows_blank_line: bool

    @property
    def cells(self) -> list[str]:
        return [field.strip() for field in self.fields]


def is_whitespace(separator: str) -> bool:
    return separator in (WHITESPACE, WIDE_WHITESPACE)


def split_records(text: str, separator: str) -> Iterator[Record]:
    """Yield the records of `text`, without blank lines and lines of bare separators."""
    line_number, follows_blank_line = 0, False
    for match in _compile_record_pattern(separator, '"' in text).finditer(text):
        line = match[0].rstrip("\r\n")
        fields = split_fields(line, separator)
        # pandas writes a missing value as "" if it is the only field.
        if "".join(fields).strip(_PADDING) or line == '""':
            yield Record(line_number, match.start(), line, fields, follows_blank_line)
            follows_blank_line = False
        else:
            follows_blank_line = True
        line_number += 1 + (count_line_breaks(line) if '"' in line else 0)


def split_fields(line: str, separator: str) -> list[str]:
    if '"' not in line and separator != WIDE_WHITESPACE:
        if separator == WHITESPACE:
            return [field for field in line.replace("\t", " ").split(" ") if field]
        return line.split(separator)
    matches = _compile_field_pattern(separator).findall(separator + line)
    return [quoted.replace('""', '"') + unquoted for quoted, unquoted in matches]


def count_line_breaks(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def strip_comment_sign(record: Record, separator: str) -> str | None:
    """Return the text of a comment line after its sign, or None if `record` is not a comment."""
    if is_whitespace(separator):
        pattern = r"\s*(#(?!N/A|\d)#*|%+ |//)"
    elif len(record.fields) == 1:
        pattern = r"#(?!N/A)(?![A-Z/0]+[!?]$)(#*(?=.*[^#])|$)"
    else:
        pattern = r"#+ (?!of )"
    match = re.match(pattern, record.text)
    return record.text[match.end() :].strip() if match else None


@cache
def _compile_record_pattern(separator: str, has_quotes: bool) -> re.Pattern[str]:
    if not has_quotes:
        return re.compile(r"(?!\Z)[^\r\n]*+(?:\r\n|\r|\n|\Z)")
    delimiters = r" \t" if is_whitespace(separator) else re.escape(separator)
    field = rf"(?: *+{_QUOTED})?+[^{delimiters}\r\n]*+"
    return re.compile(rf"(?!\Z){field}(?:[{delimiters}]{field})*+(?:\r\n|\r|\n|\Z)")


@cache
def _compile_field_pattern(separator: str) -> re.Pattern[str]:
    if separator == WHITESPACE:
        return re.compile(rf"(?=[^ \t])(?:{_QUOTED})?([^ \t]*)")
    if separator == WIDE_WHITESPACE:
        return re.compile(rf"(?=[^ \t])(?:{_QUOTED})?((?:[^ \t]+(?: [^ \t]+)*)?)")
    delimiter = re.escape(separator)
    return re.compile(rf"{delimiter}(?: *+{_QUOTED})?([^{delimiter}]*)")
