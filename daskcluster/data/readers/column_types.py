"""Inference of a column's type from a sample of its values, for every table format."""

import numbers as number_types
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from .number_text import (
    BOOLEANS,
    Number,
    convert_number,
    find_proven_decimal,
    is_currency,
    split_number,
)
from .totals_row import is_totals_label
from .units import MULTIPLIERS, is_unit

SAMPLE_ROW_COUNT = 1000
FLOAT = np.dtype(np.float64)

_BOUND = re.compile(r"[<>≤≥~]=? ?[+-]?[\d.,]+")
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Z])[^a-z]+")
#: A fraction in a notation that is not supported: '1.5', 1.5‰, 1.5 ± 0.1 or 1.5D+03.
_UNSUPPORTED_NUMBER = re.compile(r"\W{0,2}\d+\.\d+(\W{0,2}|\s*(±|\+/-).*|[dD][+-]\d+)")
_VECTOR = re.compile(r"\[\s*[+-]?\d+\.\d*(e[+-]?\d+)?[,\s]+[+-]?\d[\d\s.,e+-]*\]")


class TextSample(NamedTuple):
    """The sampled cells of a column that stores its numbers as text or as Python objects."""

    #: Without missing values.
    cells: Sequence[str] = ()
    numbers: Sequence[Number] = ()
    unit: str = ""
    is_boolean: bool = False

    def estimate_values(self) -> np.ndarray:
        """Return the numbers before the decimal mark is decided. 1.001 counts as an integer."""
        decimal = find_proven_decimal(self.numbers)
        if decimal is None:
            decimal = "," if any("." in number.digits for number in self.numbers) else "."
        is_plain = [number.digits.count(decimal) <= 1 for number in self.numbers]
        numbers = (number for number, plain in zip(self.numbers, is_plain, strict=True) if plain)
        return np.array([convert_number(number, decimal) for number in numbers])


class Column(NamedTuple):
    #: None unless the column can be read as numbers.
    dtype: np.dtype | None
    #: For a column of vectors, their length.
    width: int | None = None
    #: For a column that is not numeric: what it holds, for messages.
    content: str = "no numbers"
    #: Whether it holds measurements that cannot be read, which must not be left out in silence.
    is_unreadable: bool = False
    #: None unless the cells must be parsed.
    text: TextSample | None = None


def infer_cell_type(
    values: Sequence[Any], missing_values: frozenset[str], is_required: bool
) -> Column:
    """Return the type of a column of strings or Python objects, from its non-null `values`.

    A column that `is_required` is numeric if it holds any number, so that parsing names the row of
    the first cell that is not one.
    """
    if len(values) and isinstance(values[0], list | tuple | np.ndarray):
        return _infer_sequence_type(values, is_required)
    if len(values) and isinstance(values[0], dict):
        return infer_struct_type([isinstance(value, float) for value in values[0].values()])
    cells = [cell for cell in map(_format_cell, values) if cell not in missing_values]
    split_cells = [(cell, split_number(cell)) for cell in cells]
    others = [cell for cell, number in split_cells if number is None]
    numbers = [number for _, number in split_cells if number and not number.has_word_unit]
    quantities = [number for _, number in split_cells if number and number.has_word_unit]
    words = [cell for cell in others if not is_totals_label(cell)]

    boolean_count = sum(word.lower() in BOOLEANS for word in words)
    if boolean_count > 0.9 * len(words) + len(quantities) and 2 * boolean_count > len(numbers):
        return Column(FLOAT, text=TextSample(cells, is_boolean=True))
    if len(quantities) >= 0.8 * len(cells) > 0:
        return _infer_quantity_type(cells, numbers, quantities)
    currencies = {unit for unit in {number.unit for number in numbers} if is_currency(unit)}
    if len(currencies) > 1 and len(numbers) > len(words):
        content = f"amounts in several currencies, {sorted(currencies)[:3]}"
        return Column(None, content=content, is_unreadable=True)
    words += [cell for cell, number in split_cells if number and number.has_word_unit]
    if not cells or (numbers and (is_required or _is_measured(numbers, words))):
        return Column(FLOAT, text=TextSample(cells, numbers))
    example = (words or cells)[0][:40]
    if all(map(_VECTOR.fullmatch, cells[:10])):
        return Column(None, content=f"vectors as text, such as {example!r}", is_unreadable=True)
    if all(map(_UNSUPPORTED_NUMBER.fullmatch, cells)):
        return Column(None, content=f"values such as {example!r}", is_unreadable=True)
    return Column(None, content=f"text such as {example!r}")


def infer_vector_type(dtype: np.dtype, lengths: Sequence[int], is_required: bool) -> Column:
    """Return the type of a column of numeric lists, from the `lengths` of those not empty."""
    counts = Counter(lengths)
    width, count = counts.most_common(1)[0]
    # A few other lengths, or two lengths of embeddings, are an error that parsing reports.
    are_embeddings = dtype.kind == "f" and len(counts) == 2 and min(counts) >= 8
    if is_required or are_embeddings or count >= 0.9 * len(lengths):
        return Column(dtype, int(width))
    return Column(None, content=f"lists of both {min(counts)} and {max(counts)} values")


def infer_struct_type(is_float_field: Sequence[bool]) -> Column:
    is_measured = bool(is_float_field) and all(is_float_field)
    return Column(None, content="records with named fields", is_unreadable=is_measured)


def _infer_sequence_type(values: Sequence[Any], is_required: bool) -> Column:
    sequences = [value for value in values if isinstance(value, list | tuple | np.ndarray)]
    sequences = [sequence for sequence in sequences if len(sequence)]
    if not sequences:
        return Column(FLOAT, text=TextSample())
    try:
        vectors = [convert_vector(sequence) for sequence in sequences[:10]]
    except (TypeError, ValueError):
        return Column(None, content="lists that are not numeric")
    is_flat = vectors[0].size == len(sequences[0])
    lengths = [
        len(sequence) if is_flat else convert_vector(sequence).size for sequence in sequences
    ]
    column = infer_vector_type(np.result_type(*vectors), lengths, is_required)
    if column.dtype is None:
        return column
    return column._replace(dtype=np.promote_types(column.dtype, np.float16))


def convert_vector(sequence: Any) -> np.ndarray:
    """Return a flat numeric array, with NaN for None. Raises TypeError or ValueError."""
    vector = np.asarray(sequence)
    if vector.dtype == object:
        vector = np.array(vector.tolist())
    if vector.dtype == object and not any(isinstance(item, str) for item in vector.flat):
        vector = vector.astype(float)
    if vector.dtype.kind not in "biuf":
        raise TypeError(f"The list holds {vector.dtype}.")
    return vector.ravel()


def _infer_quantity_type(
    cells: Sequence[str], numbers: Sequence[Number], quantities: Sequence[Number]
) -> Column:
    """Return the type of a column of cells such as "61.5 kg"."""
    units = {quantity.unit for quantity in quantities}
    if len(units) == 1 and is_unit(unit := quantities[0].unit):
        return Column(FLOAT, text=TextSample(cells, [*quantities, *numbers], unit))
    are_units_known = all(is_unit(unit) or unit in MULTIPLIERS for unit in units)
    fraction_count = sum(not quantity.digits.isdecimal() for quantity in quantities)
    if are_units_known or (len(units) <= 3 and 2 * fraction_count > len(quantities)):
        content = f"quantities with the suffixes {sorted(units)[:5]}, such as {cells[0]!r}"
        return Column(None, content=content, is_unreadable=True)
    return Column(None, content=f"text such as {cells[0]!r}")


def _is_measured(numbers: Sequence[Number], words: Sequence[str]) -> bool:
    """Return whether a column is numbers with invalid cells, and not codes or categories."""
    distinct_words, cell_count = set(words), len(numbers) + len(words)
    if all(map(_is_inexact_number, distinct_words)):
        return True
    are_integers = all(number.digits.isdecimal() and not number.sign for number in numbers)
    code_count = sum(_CODE.fullmatch(word) is not None for word in distinct_words)
    if are_integers and 2 * code_count > len(distinct_words):
        are_long = min(len(number.digits) for number in numbers) >= 4
        if code_count >= 3 or (are_long and len(words) >= 0.2 * cell_count):
            return False
    if len(words) <= 0.1 * cell_count:
        return True
    distinct_count = len(set(numbers))
    if distinct_count >= 3 and len(numbers) >= (0.5 if are_integers else 0.2) * cell_count:
        return True
    return distinct_count >= len(distinct_words) + are_integers


def _is_inexact_number(word: str) -> bool:
    """Return whether `word` is a bound such as "<0.5", or a quantity such as "1.2k"."""
    number = split_number(word)
    if number is None:
        return _BOUND.fullmatch(word) is not None
    return is_unit(number.unit) or number.unit in MULTIPLIERS


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | np.bool_ | number_types.Integral):
        return str(value)
    if isinstance(value, number_types.Real | Decimal):
        return f"{float(value):.17e}"  # with an exponent, the point is never ambiguous
    return f"<{type(value).__name__}>"
