"""Parsing of whole records into a pyarrow Table.

pyarrow parses regular text. A part that it rejects is split in Python, which skips blank rows and
comments, pads short rows, and knows the line of an error.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ....kernels.text import in_whole_records, last_record_end
from ...location import BadData
from ..arrow import decode_array, parse_strings
from ..column_names import make_unique_names
from ..columns import Table
from ..number_text import InvalidCell, NumberFormat
from .layout import Layout
from .records import WHITESPACE, WIDE_WHITESPACE, Record, is_whitespace, split_records

#: A decimal mark that no number has, so that pyarrow accepts only integers.
_NO_DECIMAL = "\x01"
#: Shorter parts are concatenated, since converting a table costs time for each column.
_MIN_TABLE_ROWS = 2**15


@dataclass
class Parser:
    table: Table
    #: For each column that is read as numbers. The table's other required columns stay text.
    formats: Mapping[str, NumberFormat]
    layout: Layout
    encoding: str
    location: object
    #: Returns the number of lines in the file before an offset in the parsed text.
    count_lines: Callable[[int], int]

    def parse(self, text: bytes, part_bytes: int) -> Iterator[pa.Table]:
        """Yield one or more tables, so that a caller need not hold all rows in pyarrow's form."""
        tables, offset = [], 0
        for part in in_whole_records(text, part_bytes, self.layout.separator[0]):
            is_last = offset + len(part) == len(text)
            if is_last:
                self._check_quotes(part, offset)
            table = self._parse_with_arrow(part)
            tables.append(self._parse_in_python(part, offset) if table is None else table)
            offset += len(part)
            if tables[-1].num_rows >= _MIN_TABLE_ROWS and not is_last:
                yield pa.concat_tables(tables)
                tables = []
        yield pa.concat_tables(tables) if tables else pa.schema(self._types).empty_table()

    @cached_property
    def _names(self) -> list[str]:
        return make_unique_names(self.layout.names)

    @cached_property
    def _types(self) -> dict[str, pa.DataType]:
        types = dict.fromkeys(self.table.required_columns, pa.string())
        for name, number_format in self.formats.items():
            types[name] = pa.bool_() if number_format.is_boolean else pa.float64()
        return types

    @cached_property
    def _decimal(self) -> str:
        """The mark that pyarrow parses with. A column with another one is parsed from strings."""
        decimals = Counter(each.decimal for each in self.formats.values() if each.decimal)
        if decimals:
            return decimals.most_common(1)[0][0]
        return _NO_DECIMAL if self.layout.separator in ";\t" else "."

    @cached_property
    def _irregular_names(self) -> list[str]:
        """The numeric columns that pyarrow is known to reject."""
        return [
            name
            for name, number_format in self.formats.items()
            if number_format.decimal not in (None, self._decimal) or not number_format.is_plain
        ]

    @cached_property
    def _first_options(self) -> pyarrow.csv.ConvertOptions:
        return self._create_options(self._irregular_names)

    def _create_options(self, string_names: list[str]) -> pyarrow.csv.ConvertOptions:
        return pyarrow.csv.ConvertOptions(
            column_types=self._types | dict.fromkeys(string_names, pa.string()),
            include_columns=list(self._types),
            null_values=sorted(self.table.default_format.missing_values),
            decimal_point=self._decimal,
        )

    def _iterate_attempts(self) -> Iterator[tuple[list[str], pyarrow.csv.ConvertOptions]]:
        """Yield the numeric columns that an attempt reads as strings, and its options."""
        yield self._irregular_names, self._first_options
        names = [name for name, each in self.formats.items() if not each.is_boolean]
        if names != self._irregular_names:
            yield names, self._create_options(names)

    def _parse_with_arrow(self, part: bytes) -> pa.Table | None:
        separator = self.layout.separator
        if separator == WIDE_WHITESPACE:
            return None
        for string_names, options in self._iterate_attempts():
            table = self._read_csv(part, options)
            if separator == WHITESPACE and (table is None or _has_nulls(table)):
                if b'"' in part:
                    return None
                part = b"\n".join(b" ".join(line.split()) for line in part.splitlines())
                table = self._read_csv(part, options)
            if table is None:
                continue
            if self._may_have_blank_row(table, string_names) and self._has_blank_row(part):
                return None
            return self._convert_strings(table, string_names)
        return None

    def _read_csv(self, part: bytes, options: pyarrow.csv.ConvertOptions) -> pa.Table | None:
        read_options = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=2 * len(part) + 1,
            column_names=self._names,
            encoding=self.encoding,
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.layout.separator, newlines_in_values=True
        )
        try:
            return pyarrow.csv.read_csv(pa.BufferReader(part), read_options, parse_options, options)
        except (pa.ArrowInvalid, UnicodeDecodeError):
            return None

    def _may_have_blank_row(self, table: pa.Table, string_names: list[str]) -> bool:
        typed_names = self.formats.keys() - string_names
        return all(table.column(name).null_count for name in typed_names)

    def _has_blank_row(self, part: bytes) -> bool:
        separator = re.escape(self.layout.separator.encode())
        pattern = rb'[\r\n](?!""[\r\n])[ \t"%s]++(?![^\r\n])' % separator
        return re.search(pattern, b"\n" + part) is not None

    def _convert_strings(self, table: pa.Table, names: list[str]) -> pa.Table | None:
        if not names:
            return table
        columns = dict(zip(table.column_names, table.columns, strict=True))
        try:
            for name in names:
                values = parse_strings(decode_array(columns[name]), self.formats[name])
                columns[name] = self._create_array(values, name)
        except InvalidCell:
            return None
        return pa.table(columns)

    def _parse_in_python(self, part: bytes, offset: int) -> pa.Table:
        indices = {name: index for index, name in enumerate(self._names)}
        width, rows, records = len(indices), [], []
        min_width = width
        if self.layout.has_short_rows:
            min_width = 1
        elif not is_whitespace(self.layout.separator):
            min_width = 1 + max((indices[name] for name in self.table.column_types), default=0)
        for record in split_records(part.decode(self.encoding, "replace"), self.layout.separator):
            if (fields := self.layout.fit_fields(record)) is None:
                continue
            if not min_width <= len(fields) <= width:
                raise BadData(
                    f"{self.location} has {len(fields)} fields in "
                    f"{self._describe_line(record, offset)}, where other rows have {width}: "
                    f"{fields[:8]}. Correct or remove that line."
                )
            rows.append(fields + [""] * (width - len(fields)))
            records.append(record)
        columns = {}
        for name in self._types:
            index = indices[name]
            cells = [row[index] for row in rows]
            if "\ufffd" in "".join(cells):
                self._check_encoding(part)
            if name not in self.formats:
                columns[name] = pa.array(cells, pa.string())
                continue
            try:
                columns[name] = self._create_array(self.formats[name].parse_cells(cells), name)
            except InvalidCell as error:
                record = next(
                    r for r, cell in zip(records, cells, strict=True) if error.cell == cell
                )
                line = self._describe_line(record, offset)
                raise self.table.create_cell_error(error, name, self.location, line) from None
        return pa.table(columns)

    def _create_array(self, values: np.ndarray, name: str) -> pa.Array:
        array = pa.array(values, mask=np.isnan(values))
        return array.cast(pa.bool_()) if self.formats[name].is_boolean else array

    def _check_encoding(self, part: bytes) -> None:
        try:
            part.decode(self.encoding)
        except UnicodeDecodeError:
            raise BadData(
                f"{self.location} is not {self.encoding} throughout. Give encoding=."
            ) from None

    def _check_quotes(self, part: bytes, offset: int) -> None:
        """pyarrow takes all rows after an unclosed quote as one field, without an error."""
        if b'"' not in part or part.count(b'"') % 2 == 0:
            return
        end = last_record_end(part + b"\n", self.layout.separator[0], '"')
        if end <= len(part):
            raise BadData(
                f"{self.location} has a quote in line {self.count_lines(offset + end) + 1} that is "
                "never closed. Close or remove it."
            )

    def _describe_line(self, record: Record, offset: int) -> str:
        return f"line {self.count_lines(offset) + record.line_number + 1}"


def _has_nulls(table: pa.Table) -> bool:
    return any(column.null_count for column in table.columns)
