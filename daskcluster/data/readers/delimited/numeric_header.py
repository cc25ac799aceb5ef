"""Whether a first row of numbers, such as years or wavelengths, is a header."""

import re
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from ..number_text import convert_number, find_proven_decimal, split_number
from .row_shape import RowShape

_MAX_ROW_COUNT, _MAX_COLUMN_COUNT = 300, 40
#: From this length on, 0 to n - 1 are the default column names of pandas, even above integers.
_MIN_RANGE_INDEX_LENGTH = 8
_FRACTION = re.compile(r"[.,](\d+)")


class Verdict(Enum):
    HEADER = auto()
    DATA = auto()
    AMBIGUOUS = auto()


def is_row_name_column(cells: Sequence[str]) -> bool:
    """Return whether `cells` are distinct texts or integers, as the row names of R or pandas."""
    has_fraction = any(split_number(cell) and not cell.isdecimal() for cell in cells)
    return bool(cells) and all(cells) and len(set(cells)) == len(cells) and not has_fraction


def judge_numeric_header(
    cells: Sequence[str], rows: Sequence[Sequence[str]], shape: RowShape
) -> Verdict:
    """Compare the first row's `cells` with the `rows` below it."""
    word_count = shape.count_cells(cells)[1]
    indices = [i for i, cell in enumerate(cells) if shape.is_numeric[i] and split_number(cell)]
    indices, rows = indices[:_MAX_COLUMN_COUNT], rows[:_MAX_ROW_COUNT]
    undecided = Verdict.AMBIGUOUS if word_count else Verdict.DATA
    if not indices:
        return undecided
    texts = [[row[index] for index in indices] for row in (cells, *rows)]
    values = _convert_cells(texts)
    first, others = values[0], values[1:]
    if not rows:
        return Verdict.AMBIGUOUS if _are_years(first) and _is_axis(first) else undecided
    is_total = np.allclose(first, np.nansum(others, axis=0), rtol=1e-3) and len(rows) > 1
    if len(set(first)) < len(first) or not np.isfinite(first).all():
        return undecided
    if is_total:
        return Verdict.DATA

    is_outlier = _is_outlier(first, others, 1 if len(first) > 1 or _is_axis(first) else 10)
    is_rounder = _has_fewer_decimals(texts)
    has_empty_corner = not cells[0] and is_row_name_column([row[0] for row in rows])
    is_axis = _is_axis(first) and 2 * sum(map(_is_axis, others)) <= len(others)
    if has_empty_corner and (is_axis or is_outlier or is_rounder):
        return Verdict.HEADER
    if len(first) == 1 and not _are_years(first):
        is_series_name = is_axis and shape.width == 1 and (is_outlier or is_rounder)
        is_far_name = is_outlier and len(rows) >= 5 and not all(shape.is_numeric)
        return Verdict.AMBIGUOUS if is_series_name or is_far_name else undecided
    is_range_index = np.array_equal(first, np.arange(max(len(first), _MIN_RANGE_INDEX_LENGTH)))
    if is_axis and (is_outlier or is_rounder or word_count or is_range_index):
        return Verdict.HEADER
    if is_outlier and word_count:
        return Verdict.HEADER
    is_index_or_years = is_axis and len(first) > 1 and (first[0] == 0 or _are_years(first))
    is_long_axis = is_axis and len(first) >= (5 if all(shape.is_numeric) else 3)
    if is_outlier or is_index_or_years or is_long_axis or (is_rounder and len(rows) >= 5):
        return Verdict.AMBIGUOUS
    return undecided


def _convert_cells(texts: Sequence[Sequence[str]]) -> np.ndarray:
    numbers = [list(map(split_number, row)) for row in texts]
    decimal = find_proven_decimal(number for row in numbers for number in row if number) or "."
    values = np.full((len(texts), len(texts[0])), np.nan)
    for row, column in np.ndindex(values.shape):
        number = numbers[row][column]
        if number and number.digits.count(decimal) <= 1:
            values[row, column] = convert_number(number, decimal)
    return np.where(np.isfinite(values), values, np.nan)


def _are_years(values: np.ndarray) -> bool:
    return bool(((values >= 1800) & (values <= 2100) & (values == np.round(values))).all())


def _is_axis(values: np.ndarray) -> bool:
    """Return whether `values` are years in order, 0 to n - 1, or evenly spaced."""
    steps = np.diff(values)
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    if _are_years(values) or np.array_equal(values, np.arange(len(values))):
        return True
    if len(values) == 2:
        return bool(steps[0] == 1 and values[0] == round(values[0]))
    return len(values) > 2 and np.allclose(steps, steps[0], rtol=1e-2, atol=0)


def _is_outlier(first: np.ndarray, others: np.ndarray, margin: float) -> bool:
    """Return whether each value is `margin` times its column's range outside that range."""
    minimums, maximums = np.fmin.reduce(others), np.fmax.reduce(others)
    # The range of a few rows says little about that of the column.
    ranges = maximums - minimums
    if len(others) < 5:
        ranges = np.fmax(ranges, np.fmax(-minimums, maximums))
    if len(others) < 2:
        ranges = 10 * ranges
    is_outside = (first < minimums - margin * ranges) | (first > maximums + margin * ranges)
    return bool(is_outside.all())


def _has_fewer_decimals(texts: Sequence[Sequence[str]]) -> bool:
    """Return whether the first row has fewer decimals than most other cells of each column."""
    counts = np.array([[_count_decimals(text) for text in row] for row in texts])
    with np.errstate(invalid="ignore"):
        longer_counts = (counts[1:] > counts[0]).sum(axis=0)
    present_counts = np.isfinite(counts[1:]).sum(axis=0)
    is_coarser = (counts[0] == 0) | (np.fmax.reduce(counts[1:]) >= counts[0] + 3)
    return bool(((longer_counts >= 0.8 * present_counts) & is_coarser).all() and len(texts) > 2)


def _count_decimals(text: str) -> float:
    if split_number(text) is None:
        return np.nan
    match = _FRACTION.search(text)
    return len(match[1]) if match else 0
