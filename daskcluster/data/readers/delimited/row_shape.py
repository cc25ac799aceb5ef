"""The field count and the numeric columns of a file's rows, known before its header is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from ..number_text import BOOLEANS, split_number
from .records import Record

_MAX_ROW_COUNT = 50


@dataclass(frozen=True)
class RowShape:
    #: The most frequent field count.
    width: int
    #: The same without trailing fields that are always empty.
    used_width: int
    #: The number of fields that are not empty in a typical row.
    filled_count: int
    is_numeric: tuple[bool, ...]
    is_boolean: tuple[bool, ...]
    #: For each column, the words that follow its numbers.
    units: tuple[frozenset[str], ...]
    missing_values: frozenset[str]

    @classmethod
    def from_records(cls, records: Sequence[Record], missing_values: frozenset[str]) -> "RowShape":
        """Describe the later `records` that hold numbers, which are below any title or header."""
        numeric_records = [record for record in records if any(map(_is_value, record.fields))]
        records = numeric_records or records
        rows = [record.cells for record in records[len(records) // 2 :][:_MAX_ROW_COUNT]]
        widths = Counter(map(len, rows))
        all_widths = Counter(len(record.fields) for record in records)
        width = max(widths, key=lambda count: (widths[count], all_widths[count], count))
        rows = [row for row in rows if len(row) == width]
        columns = list(zip(*rows, strict=True))
        present = [[cell for cell in column if cell not in missing_values] for column in columns]
        is_numeric = [2 * sum(map(_is_value, cells)) >= len(cells) > 0 for cells in present]
        numbers = [filter(None, map(split_number, cells[:3])) for cells in present]
        return cls(
            width,
            max(index + 1 if any(column) else 1 for index, column in enumerate(columns)),
            median_low(sum(map(bool, row)) for row in rows),
            tuple(is_numeric),
            tuple(any(cell.lower() in BOOLEANS for cell in cells[:3]) for cells in present),
            tuple(frozenset(number.unit for number in column) for column in numbers),
            missing_values,
        )

    def count_cells(self, cells: Sequence[str]) -> tuple[int, int]:
        """Return how many of a record's cells in the numeric columns are values, and words."""
        value_count = word_count = 0
        columns = zip(cells, self.is_numeric, self.is_boolean, self.units, strict=False)
        for cell, is_numeric, is_boolean, units in columns:
            if not is_numeric or cell in self.missing_values:
                continue
            number = split_number(cell)
            is_number = number is not None and (not number.has_word_unit or number.unit in units)
            if is_number or (is_boolean and cell.lower() in BOOLEANS):
                value_count += 1
            else:
                word_count += 1
        return value_count, word_count


def _is_value(field: str) -> bool:
    cell = field.strip()
    return split_number(cell) is not None or cell.lower() in BOOLEANS
