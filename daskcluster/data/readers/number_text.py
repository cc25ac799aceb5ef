"""Numbers stored as text: their syntax, the decimal mark of a column, and conversion to floats."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..options import Options
from .totals_row import is_totals_label
from .units import normalize_unit

BOOLEANS = {"true": 1.0, "false": 0.0}
_MISSING_WORDS = ("NA", "N/A", "#N/A", "NaN", "-NaN", "NULL", "None", "<NA>", "n.a.", "\\N")
_MISSING_SYMBOLS = ("", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..")
_OTHER_MARK = {".": ",", ",": "."}
#: Typographic and full-width characters, and their ASCII equivalents.
_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}\xa0\u202f\u2009", "--'   "
)
_PLAIN_NUMBER = re.compile(r"([+-]?)(\d+\.?\d*|\.\d+)([eE][+-]?\d+|)")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_NUMBER_WITH_AFFIXES = re.compile(
    r"([^\d.,]{,8})([.,]?\d(?:[.,' ]?\d)*+[.,]?)([eE][+-]?\d+|)(|\D.{,15})"
)
_UNIT = re.compile(r"°?[^\W\d][\w/]*|°")
_CURRENCY_CODE = re.compile(
    "AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|INR|JPY|KRW|MXN|NOK|NZD|PLN|SEK|SGD|USD|ZAR|"
    "Kč|kr|Rs|zł"
)
#: For each decimal mark: digits with that mark, which may be grouped by threes or as in India.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{,2}}(?P<group>[{other}' ])(\d{{3}}(?P=group)|\d\d(?P=group)(?<=,))*"
        rf"\d{{3}})([{mark}]\d*)?"
    )
    for mark, other in _OTHER_MARK.items()
}


class Number(NamedTuple):
    """The parts of a cell such as "-$1,200.50"."""

    sign: str
    #: With any decimal mark and thousands separators.
    digits: str
    exponent: str
    #: A currency, a percent sign or a word; empty if there is none.
    unit: str

    @property
    def has_word_unit(self) -> bool:
        return self.unit not in ("", "%") and not is_currency(self.unit)


#: Stands for the sample of a column whose decimal mark is undecided, which held only integers.
_INTEGER = Number("", "1", "", "")


class InvalidCell(ValueError):
    """`cell` is not a number in its column's format. The caller adds the row and the column."""

    def __init__(self, cell: Any) -> None:
        super().__init__(cell)
        self.cell = cell


class AmbiguousCell(InvalidCell):
    """`cell` has a mark that may be a decimal mark or a thousands separator."""


@dataclass(frozen=True)
class NumberFormat:
    missing_values: frozenset[str]
    #: None until an option or a cell determines it.
    decimal: str | None = None
    #: None accepts every separator but the decimal mark.
    thousands: str | None = None
    #: The field separator of a text file, which indicates the conventions of its writer.
    separator: str = ","
    #: The word that may follow a number, such as "kg".
    unit: str = ""
    is_boolean: bool = False
    #: Whether the sample has no unit, thousands separator or sign that pyarrow rejects.
    is_plain: bool = True

    @classmethod
    def from_options(cls, options: Options, separator: str = ",") -> "NumberFormat":
        decimal, thousands = options.decimal, options.thousands
        if decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
        thousands = thousands and thousands.translate(_TO_ASCII)
        if thousands not in (None, "", ".", ",", "'", " "):
            raise ValueError(
                f'thousands must be ",", ".", "\'", a space or empty, not {options.thousands!r}.'
            )
        if decimal is not None and decimal == thousands:
            raise ValueError(f"decimal= and thousands= must differ, but both are {decimal!r}.")
        words = (case(word) for word in _MISSING_WORDS for case in (str, str.lower, str.upper))
        na_values = options.or_hint("na_values") or ()
        missing_values = frozenset((*words, *_MISSING_SYMBOLS, *na_values))
        decimal = decimal or _OTHER_MARK.get(thousands or "")
        return cls(missing_values, decimal, thousands, separator)

    def infer_decimal(self, numbers: Sequence[Number]) -> "NumberFormat":
        """Return this format with the decimal mark that `numbers` imply, if they have any mark."""
        if self.decimal is not None:
            return self
        return replace(self, decimal=find_proven_decimal(numbers) or self._guess_decimal(numbers))

    def parse_cells(self, cells: Sequence[Any]) -> np.ndarray:
        """Return floats, with NaN for missing values. Raises InvalidCell."""
        number_format = self
        if self.decimal is None:
            numbers = {cell: split_number(cell.strip()) for cell in cells if isinstance(cell, str)}
            try:
                number_format = self.infer_decimal([_INTEGER, *filter(None, numbers.values())])
            except AmbiguousCell as error:
                cell = next(cell for cell, n in numbers.items() if n and n.digits == error.cell)
                raise AmbiguousCell(cell) from None
        return np.fromiter(map(number_format.parse_cell, cells), np.float64, len(cells))

    def parse_cell(self, cell: Any) -> float:
        if not isinstance(cell, str):
            try:
                return math.nan if cell is None else float(cell)
            except (TypeError, ValueError):
                raise InvalidCell(cell) from None
        text = cell.strip()
        if text in self.missing_values:
            return math.nan
        if self.decimal != "," and _PLAIN_NUMBER.fullmatch(text):
            return float(text)
        number = split_number(text)
        if number and self._accepts(number):
            return convert_number(number, self.decimal or ".")
        if self.is_boolean and text.lower() in BOOLEANS:
            return BOOLEANS[text.lower()]
        if is_totals_label(text):
            return math.nan
        raise InvalidCell(cell)

    def _accepts(self, number: Number) -> bool:
        if number.has_word_unit and number.unit != self.unit:
            return False
        if number.digits == "inf":
            return True
        match = _DIGITS[self.decimal or "."].fullmatch(number.digits)
        if match is None:
            return False
        return self.thousands is None or match["group"] in (None, self.thousands)

    def _guess_decimal(self, numbers: Sequence[Number]) -> str | None:
        """Decide for a column in which every mark is followed by three digits, as in 1,234."""
        marked = [number for number in numbers if not _OTHER_MARK.keys().isdisjoint(number.digits)]
        if not marked:
            return None
        mark = "." if "." in marked[0].digits else ","
        if all(mark in number.digits for number in marked):
            if self.thousands is not None:
                return mark
            integers = [n.digits for n in numbers if n.digits.isdecimal() and int(n.digits[:9])]
            has_long_integer = any(len(digits) > 3 for digits in integers)
            has_short_integers = bool(integers) and not has_long_integer
            # No writer of fractions gives both 950 and 1.200: it keeps trailing zeros or not.
            has_trailing_zero = any(number.digits.endswith("0") for number in marked)
            seems_grouped = has_short_integers and (has_trailing_zero or self.separator != ",")
            if mark == "," and all(number.unit in ("$", "£", "¥", "₹") for number in marked):
                return "."
            if mark == "." and self.separator != ";" and not seems_grouped:
                return "."
            if mark == "," and has_short_integers and self.separator == ",":
                return "."
            if mark == "," and has_short_integers and has_trailing_zero:
                return "."
        raise AmbiguousCell(marked[0].digits)


def split_number(text: str) -> Number | None:
    """Return the parts of `text` if it is a number under either decimal mark."""
    if plain := _PLAIN_NUMBER.fullmatch(text):
        return Number(*plain.groups(), "")  # type: ignore[call-arg]
    if _INFINITY.fullmatch(text):
        return Number("-" * text.startswith("-"), "inf", "", "")
    match = _NUMBER_WITH_AFFIXES.fullmatch(text if text.isascii() else text.translate(_TO_ASCII))
    if match is None:
        return None
    prefix, digits, exponent, suffix = match.groups()
    affixes = _parse_affixes(prefix.replace(" ", ""), suffix.strip())
    if affixes is None or not (_DIGITS["."].fullmatch(digits) or _DIGITS[","].fullmatch(digits)):
        return None
    return Number(affixes[0], digits, exponent, affixes[1])


def is_plain_number(text: str, decimal: str) -> bool:
    if decimal == ",":
        return "." not in text and is_plain_number(text.replace(",", "."), ".")
    return bool(_PLAIN_NUMBER.fullmatch(text) or _INFINITY.fullmatch(text))


def convert_number(number: Number, decimal: str) -> float:
    digits = number.digits.replace(_OTHER_MARK[decimal], "").replace("'", "").replace(" ", "")
    return float(number.sign + digits.replace(",", ".") + number.exponent)


def find_proven_decimal(numbers: Iterable[Number]) -> str | None:
    """Return the decimal mark of most of those `numbers` that are valid under only one."""
    counts = dict.fromkeys(_DIGITS, 0)
    for number in numbers:
        if number.digits.isdecimal():
            continue
        marks = [mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(number.digits)]
        if number.exponent:
            marks = [mark for mark in marks if mark in number.digits]
        if len(marks) == 1:
            counts[marks[0]] += 1
            if counts[marks[0]] == 20:  # the rest of a long sample would only cost time
                break
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a code such as USD, or a sign such as € or R$."""
    if unit and unicodedata.category(unit[-1]) == "Sc":
        return re.fullmatch("[A-Z]{0,2}", unit[:-1]) is not None
    return _CURRENCY_CODE.fullmatch(unit) is not None


@lru_cache(maxsize=256)
def _parse_affixes(prefix: str, suffix: str) -> tuple[str, str] | None:
    """Return the sign and the unit that the text around the digits gives, if it is valid."""
    sign = ""
    if "(" in prefix and ")" in suffix:
        sign, prefix, suffix = "-", prefix.replace("(", "", 1), suffix.replace(")", "", 1)
    elif match := re.search(r"^[+-]|[+-]$", prefix):
        sign, prefix = match[0], prefix.replace(match[0], "", 1)
    elif suffix.startswith("-") or suffix.endswith("-"):
        sign, suffix = "-", suffix.replace("-", "", 1)
        if _UNIT.fullmatch(suffix.strip()):  # as in 3-day
            return None
    suffix = suffix.strip()
    if prefix:
        if not is_currency(prefix):
            return None
        if not suffix or is_currency(suffix):
            return sign, prefix
    if suffix in ("", "%") or is_currency(suffix) or _UNIT.fullmatch(suffix):
        return sign, normalize_unit(suffix)
    return None
