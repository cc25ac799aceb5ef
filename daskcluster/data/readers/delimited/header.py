"""Detection of the column names and of the first data row among titles, comments and units."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...location import BadData
from ...options import Options
from ..units import is_unit_cell
from .numeric_header import Verdict, is_row_name_column, judge_numeric_header
from .records import WIDE_WHITESPACE, Record, is_whitespace, split_fields, strip_comment_sign
from .row_shape import RowShape

_PROSE = re.compile(r":|\b(by|the|of|with|for|and|is|this|made|created|generated)\b", re.IGNORECASE)
_RULE = re.compile(r"[-=_:+\N{EN DASH}\N{EM DASH}]*")
#: A header that starts with one of these names its first column, so that is not a row name.
_FIRST_COLUMN_NAME = re.compile(r"(.*[ _])?(id|name|index|key|date|time)", re.IGNORECASE)
#: Metadata above a header is searched for in this many records.
_MAX_METADATA_COUNT = 100


class Header(NamedTuple):
    #: None if the file has no header.
    names: list[str] | None
    #: The index of the first data row among the records.
    data_index: int


class HeaderFinder:
    def __init__(
        self, records: Sequence[Record], shape: RowShape, separator: str, location: object
    ) -> None:
        self._records, self._shape = records, shape
        self._separator, self._location = separator, location
        #: The first record that is clearly data, or else a header of numbers.
        self._first_index = self._find_full_row(0)

    def find(self, options: Options) -> Header:
        """Return the header that the `header` option, or by default the sample, implies."""
        option = options.header
        if option is False:
            return Header(None, self._find_data_start(self._first_index))
        if option is not None and option is not True:
            return self._get_header_at(option)
        start = self._skip_metadata()
        self._first_index = self._find_full_row(start)
        name_indices = list(filter(self._is_name_row, range(start, self._first_index)))
        name_index = self._choose_name_row(name_indices, bool(option))
        is_settled = name_index is not None and self._is_complete_header(name_index)
        if not is_settled and (header := self._find_numeric_header(name_index, options)):
            return header
        if name_index is not None and (names := self._align_names(name_index)):
            return Header(names, self._skip_unit_rows(name_index + 1))
        return Header(None, self._find_data_start(self._first_index))

    def _find_full_row(self, start: int) -> int:
        count = len(self._records)
        return next(filter(self._is_full_row, range(start, count)), count)

    def _skip_metadata(self) -> int:
        """Return the index of a header that a blank line separates from earlier numbers, or 0."""
        records = self._records
        for index in range(self._first_index + 1, min(len(records) - 1, _MAX_METADATA_COUNT)):
            record = records[index]
            if not record.follows_blank_line or not self._is_name_row(index):
                continue
            earlier = filter(self._is_full_row, range(index))
            filled_counts = {sum(map(bool, records[row].cells)) for row in earlier}
            if self._shape.filled_count not in filled_counts:
                return index
            raise BadData(
                f"Line {record.line_number + 1} of {self._location} may start another table: "
                f"{record.cells[:8]}. Give header={record.line_number} to skip the lines above it, "
                "or keep one table in each file."
            )
        return 0

    def _get_header_at(self, line_number: int) -> Header:
        numbers = [record.line_number for record in self._records]
        index = bisect_left(numbers, line_number)
        self._first_index = self._find_full_row(index + 1)
        names = self._align_names(index, is_given=True) if index < len(numbers) else None
        if names is None:
            raise BadData(
                f"Line {line_number} of {self._location}, counted from 0, does not name its "
                f"{self._shape.width} columns. Give header= another line number, or False."
            )
        data_index = self._skip_unit_rows(index + 1)
        while data_index < self._first_index and self._is_name_row(data_index):
            data_index += 1
        return Header(names, data_index)

    def _get_comment(self, index: int) -> str | None:
        return strip_comment_sign(self._records[index], self._separator)

    def _get_names(self, index: int) -> list[str]:
        """Return a record's cells, split so that a name may hold a space where that fits."""
        comment, width = self._get_comment(index), self._shape.width
        text = self._records[index].text if comment is None else comment
        names = split_fields(text, self._separator)
        if is_whitespace(self._separator) and len(names) != width:
            with_units = re.findall(r"\S+(?: +[(\[]\S*[)\]])?", text)
            splits = (split_fields(text, WIDE_WHITESPACE), with_units)
            names = next((split for split in splits if len(split) == width), names)
        return [name.strip() for name in names]

    def _is_full_row(self, index: int) -> bool:
        cells = self._records[index].cells
        value_count, word_count = self._shape.count_cells(cells)
        is_filled = 2 * sum(map(bool, cells)) > self._shape.filled_count
        is_metadata = cells[0].endswith(":")
        is_data = value_count > word_count and is_filled and not is_metadata
        return is_data and self._get_comment(index) is None

    def _is_name_row(self, index: int) -> bool:
        names, shape = self._get_names(index), self._shape
        if (comment := self._get_comment(index)) is not None:
            if len(names) != shape.width or _PROSE.search(comment):
                return False
        elif names[0].endswith(":") or names[0].startswith(("sep=", "```")):
            return False
        is_misfit = len(names) != shape.width and is_whitespace(self._separator)
        if is_misfit and _PROSE.search(self._records[index].text):
            return False
        is_padded_title = len(names) > 1 and not any(names[1:]) and shape.filled_count > 1
        if is_padded_title or 2 * sum(map(bool, names)) < shape.filled_count:
            return False
        if len(names) < shape.used_width - 1 or all(map(_RULE.fullmatch, names)):
            return False
        value_count, word_count = shape.count_cells([""] * (shape.used_width - len(names)) + names)
        return word_count > value_count or not any(shape.is_numeric)

    def _is_complete_header(self, index: int) -> bool:
        """Return whether a row of names leaves no room for a header of numbers below it."""
        names = self._get_names(index)
        is_adjacent = not any(r.follows_blank_line for r in self._records[index + 1 :][:1])
        return is_adjacent and len(names) >= self._shape.used_width <= _count_names(names)

    def _is_unit_row(self, index: int) -> bool:
        """Return whether a record holds units, or a rule of dashes."""
        cells = self._get_names(index)
        if self._shape.count_cells(cells)[0] and not all(map(is_unit_cell, filter(None, cells))):
            return False
        if words := [cell for cell in cells if not _RULE.fullmatch(cell)]:
            return 2 * sum(map(is_unit_cell, words)) > len(words)
        # A dash in every field is a row of missing values if later rows have dashes too.
        has_empty_cell = sum(map(bool, cells)) < self._shape.filled_count
        later_cells = (cell for row in self._records[index + 1 :] for cell in row.cells)
        return has_empty_cell or set(filter(None, cells)).isdisjoint(later_cells)

    def _skip_unit_rows(self, index: int) -> int:
        while index < self._first_index and (
            self._is_unit_row(index) or self._has_only_numeric_column_words(index)
        ):
            index += 1
        return index

    def _has_only_numeric_column_words(self, index: int) -> bool:
        """Return whether a record has words in numeric columns and nothing in any text column."""
        cells, shape = self._records[index].cells, self._shape
        value_count, word_count = shape.count_cells(cells)
        has_empty_cell = sum(map(bool, cells)) < shape.filled_count
        return not value_count and word_count == sum(map(bool, cells)) and has_empty_cell

    def _choose_name_row(self, indices: Sequence[int], is_first_preferred: bool) -> int | None:
        """Return the candidate that names the most columns."""
        if not indices:
            return None
        if not any(self._shape.is_numeric):
            return indices[0]
        indices = [indices[0], *(index for index in indices[1:] if not self._is_unit_row(index))]
        scores = {}
        for index in indices:
            names = self._get_names(index)
            fits = self._shape.used_width <= len(names) <= self._shape.width
            scores[index] = (self._get_comment(index) is None, fits, _count_names(names))
        best_score = max(scores.values())
        best = [index for index in indices if scores[index] == best_score]
        if len(best) == 1 or not best_score[0]:
            return best[-1]
        upper, lower = self._records[best[-2]], self._records[best[-1]]
        is_title = self._shape.width == 1 and " " in upper.text.strip()
        if is_title or lower.follows_blank_line:
            return best[-1]
        if is_first_preferred:
            return best[-2]
        raise BadData(
            f"Line {lower.line_number + 1} of {self._location} may hold names or data: "
            f"{lower.cells[:8]}. Give header={upper.line_number} to take the names from the line "
            f"above and skip it, or header={lower.line_number} to take them from it. If it is "
            "data, correct it or name its words in na_values=."
        )

    def _find_numeric_header(self, name_index: int | None, options: Options) -> Header | None:
        """Return the first record with numbers as the header, if it is one."""
        width, start = self._shape.width, 0 if name_index is None else name_index + 1
        for index in range(start, min(self._first_index + 1, len(self._records))):
            cells = self._records[index].cells
            value_count, word_count = self._shape.count_cells(cells)
            is_candidate = index == self._first_index or (value_count and word_count)
            if is_candidate and len(cells) >= width - 1 and self._get_comment(index) is None:
                break
        else:
            return None
        rows = [record.cells for record in self._records[index + 1 :]]
        rows = [row for row in rows if len(row) == width]
        if len(cells) == width - 1 and is_row_name_column([row[0] for row in rows]):
            cells = ["", *cells]
        if (options.header and name_index is None) or _is_remembered_header(cells, options.hints):
            verdict = Verdict.HEADER
        elif len(cells) != width or options.hints.get("header") is False:
            verdict = Verdict.DATA
        else:
            verdict = judge_numeric_header(cells, rows, self._shape)
        if verdict is Verdict.HEADER:
            self._first_index = self._find_full_row(index + 1)
            return Header(cells + [""] * (width - len(cells)), self._skip_unit_rows(index + 1))
        if verdict is Verdict.AMBIGUOUS and name_index is None:
            raise BadData(
                f"Line {self._records[index].line_number + 1} of {self._location} may hold names "
                f"or data: {cells[:8]}. Give header=True for names, or header=False for data."
            )
        return None

    def _align_names(self, index: int, is_given: bool = False) -> list[str] | None:
        """Return a name for each column, or None if the record is a title."""
        names, shape = self._get_names(index), self._shape
        while len(names) > shape.width and not names[-1]:
            names.pop()
        if shape.used_width <= len(names) <= shape.width:
            return names + [""] * (shape.width - len(names))
        if len(names) > shape.width:
            # Rows may omit their last fields. An unquoted "weight, kg" splits one name instead.
            is_padded = [field.startswith(" ") for field in self._records[index].fields[1:]]
            has_split_name = any(is_padded) and not all(is_padded)
            if not has_split_name and not is_whitespace(self._separator) and shape.width > 1:
                return names
        elif len(names) == shape.used_width - 1:
            rows = self._records[self._first_index :]
            has_row_names = is_row_name_column([row.cells[0] for row in rows])
            if has_row_names and not _FIRST_COLUMN_NAME.fullmatch(names[0]):
                return ["", *names] + [""] * (shape.width - shape.used_width)
        is_apart = any(record.follows_blank_line for record in self._records[index + 1 :][:1])
        if is_given or is_apart or 1 in (len(names), shape.width):
            return None
        raise BadData(
            f"Line {self._records[index].line_number + 1} of {self._location} has {len(names)} "
            f"names, but the rows have {shape.used_width} fields: {names[:8]}. Correct the line, "
            "or give header=False to skip it and number the columns."
        )

    def _find_data_start(self, index: int) -> int:
        """Return the first of the records before `index` that are incomplete rows."""
        while index and self._get_comment(index - 1) is None:
            cells = self._records[index - 1].cells
            value_count, word_count = self._shape.count_cells(cells)
            has_width = len(cells) == self._shape.width
            is_title = word_count and not value_count and (not has_width or not any(cells[1:]))
            is_apart = index < len(self._records) and self._records[index].follows_blank_line
            if is_title or cells[0].endswith(":") or not (has_width or value_count):
                break
            if is_apart and not value_count:
                break
            index -= 1
        return index


def _is_remembered_header(cells: Sequence[str], hints: Mapping[str, Any]) -> bool:
    """Return whether `cells` name the features of a model that was fitted with `header`."""
    had_header = hints.get("header", False) is not False
    return had_header and "columns" in hints and set(cells).issuperset(hints["columns"])


def _count_names(names: Sequence[str]) -> int:
    """Return the number of distinct names. The first may be empty, as above a pandas index."""
    return len({*filter(None, names[1:]), names[0]})
