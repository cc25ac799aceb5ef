"""The layout of a delimited text file, detected from its first lines."""

from dataclasses import dataclass
from itertools import islice

from ...location import BadData
from ...options import Options
from ..number_text import NumberFormat
from .footer import find_footer
from .header import HeaderFinder
from .records import Record, is_whitespace, split_records, strip_comment_sign
from .row_shape import RowShape
from .separator import detect_separator, validate_separator


class EmptyFile(BadData):
    """A file without any record, as Spark writes for an empty partition."""


@dataclass(frozen=True)
class Layout:
    separator: str
    #: The index of the first character of the first data row.
    data_offset: int
    #: As in the file, where they may repeat. Without a header, the columns' numbers.
    names: tuple[str, ...]
    named: bool
    shape: RowShape
    #: Whether rows omit their last fields where those are empty.
    has_short_rows: bool = False

    def fit_fields(self, record: Record) -> list[str] | None:
        """Return the fields without surplus empty ones, or None if `record` is a comment."""
        fields, width = record.fields, len(self.names)
        # "# 12" may be the text in the first field of a regular row.
        may_be_row = len(fields) == width and not self.shape.is_numeric[0]
        if strip_comment_sign(record, self.separator) is not None and (
            not may_be_row or is_whitespace(self.separator)
        ):
            return None
        if len(fields) <= width:
            return fields
        if not "".join(fields[width:]).strip():
            return fields[:width]
        filled = [field for field in fields if field.strip()]
        return filled if self.separator == "\t" and len(filled) == width else fields


@dataclass(frozen=True)
class Sample:
    #: The stripped cells of the first data rows, one for each name.
    rows: list[list[str]]
    #: Whether they are all of the file's rows.
    is_complete: bool


def detect_layout(
    text: str, is_whole_file: bool, max_row_count: int, options: Options, location: object
) -> tuple[Layout, Sample]:
    """`text` is whole lines from the start of a file. Raises EmptyFile if it has no records."""
    if options.sep is None:
        separator = detect_separator(text, location)
    else:
        separator = validate_separator(options.sep)
    records, is_complete = _read_records(text, separator, max_row_count)
    is_complete &= is_whole_file
    uncommented = [record for record in records if strip_comment_sign(record, separator) is None]
    if not records:
        raise EmptyFile(f"{location} has no rows.")
    missing_values = NumberFormat.from_options(options).missing_values
    shape = RowShape.from_records(uncommented or records, missing_values)
    if is_complete and any(shape.is_numeric):
        records = records[: find_footer(records, shape, separator)]
    header = HeaderFinder(records, shape, separator, location).find(options)
    if header.names is None:
        names = [str(index) for index in range(shape.width)]
    else:
        names = [name or f"Unnamed: {index}" for index, name in enumerate(header.names)]
    data_records = records[header.data_index :]
    short_count = sum(1 < len(record.fields) < len(names) for record in data_records)
    layout = Layout(
        separator,
        data_records[0].offset if data_records else len(text),
        tuple(names),
        header.names is not None,
        shape,
        short_count > 1 and not is_whitespace(separator),
    )
    rows = [
        [field.strip() for field in fields] + [""] * (len(names) - len(fields))
        for fields in filter(None, map(layout.fit_fields, data_records))
        if len(fields) <= len(names)
    ]
    return layout, Sample(rows[:max_row_count], is_complete and len(rows) <= max_row_count)


def _read_records(text: str, separator: str, row_count: int) -> tuple[list[Record], bool]:
    """Return enough records for a preamble and `row_count` rows, and whether they are all."""
    records, remaining = [], split_records(text, separator)
    for record in remaining:
        records.append(record)
        if strip_comment_sign(record, separator) is None:
            break
    records += islice(remaining, row_count + 100)
    return records, next(remaining, None) is None
