"""Recognition of numeric columns that identify rows, and so must not be features by default."""

import re
from collections.abc import Sequence

import numpy as np

_PANDAS_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[A-Z]|\d+|#")
_ENTITY = (
    "acc(oun)?t|booking|case|client|cust(omer)?|device|emp(loyee)?|invoice|item|member|order|"
    "participant|passenger|patient|person|policy|product|record|respondent|row|sample|serial|"
    "session|store|student|subject|ticket|transaction|user"
)
_NUMBER = "no|nr|num|nbr|number|#"
_WORDS_ENDING_IN_ID = (
    "acid|aid|bid|covid|fluid|grid|humid|hybrid|kid|lipid|liquid|mid|oid|rapid|solid|valid"
)
# The patterns match a name's lowercase words, joined by single spaces.
#: Integers under these names are identifiers or class labels, even if they repeat.
_IDENTIFIER_NAME = re.compile(
    rf"(.* )?(ids?|uid|uuid|guid|pk)( \d+)?|id .*|.+ key|.*(?<!\bof) code|code"
    rf"|(.* )?({_ENTITY}) ?(id|key|code|idx|index|{_NUMBER})|(cluster )?label( \d+)?|cluster"
)
#: Flags and counts such as has_promo_code, unique_ids and id_count, which are not identifiers.
_COUNT_NAME = re.compile(r"(has|is|n|num) .*|(unique|distinct) .*s|.* (count|score)")
#: These names are also used for measurements, so the integers must be distinct.
_KEY_NAME = re.compile(r"idx|index|key|row|#|level 0")
#: These are used for measurements more often, so the integers must also be in sequence.
_SEQUENCE_NAME = re.compile(
    rf"(.* )?(idx|index|{_NUMBER})|{_ENTITY}|(?!.*({_WORDS_ENDING_IN_ID})$).*id"
)
_POSTAL_NAME = re.compile(rf"(.* )?(zip|zipcode|postcode|postal|plz|fips|sku)( ({_NUMBER}|\d+))?")
_PHONE_NAME = re.compile(
    rf"(.* )?((tele|cell)?phone|tel|mobile|fax|ssn|isbn|ean|upc|gtin|imei|barcode)"
    rf"( ?({_NUMBER}|\d+))?"
)
_DATE_NAME = re.compile(r"(.* )?(?<!\bto )(date|datetime|timestamp|datum|dob)( .*)?")
_TIME_NAME = re.compile(
    r"(?!cpu |elapsed )(.* )?(time|ts|epoch|at|created|updated)( (utc|s|ms|us|ns))?"
)
_EVENT_NAME = re.compile(r"(.* )?(day|when|on|at|start|end|due|since|signup|born|[a-z]{2,}[^e ]ed)")
_MONTH_NAME = re.compile(r"(.* )?(month|period|yearmonth|yyyymm)")
_PHONE_CELL = re.compile(r"\+\d{8,15}")
_IP_ADDRESS_CELL = re.compile(r"((1?\d?\d|2[0-4]\d|25[0-5])\.){3}(1?\d?\d|2[0-4]\d|25[0-5])")
#: Integers from here on are hashes or generated keys. Floats cannot hold them exactly.
_MIN_HASH = 1e15
#: The years 2000 to 2034 as the serial day numbers of spreadsheets.
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 36_526, 49_309
_NAME_PATTERNS = (
    _IDENTIFIER_NAME,
    _KEY_NAME,
    _SEQUENCE_NAME,
    _POSTAL_NAME,
    _PHONE_NAME,
    _DATE_NAME,
    _TIME_NAME,
    _MONTH_NAME,
)


def is_pandas_index(name: str) -> bool:
    return _PANDAS_INDEX.fullmatch(name) is not None


def is_label_name(name: str) -> bool:
    """Return whether `write_labels` gives this name to a column of labels."""
    return re.fullmatch(r"label(_\d+)?", name) is not None


def may_be_identifier(name: str, value: float) -> bool:
    """Return whether a column that holds `value` must be sampled for `is_identifier`."""
    words = _split_name(name)
    if _MIN_SERIAL_DATE <= value <= _MAX_SERIAL_DATE and _EVENT_NAME.fullmatch(words):
        return True
    if not float(value).is_integer():
        return _DATE_NAME.fullmatch(words) is not None or _TIME_NAME.fullmatch(words) is not None
    if abs(value) >= _MIN_HASH or _are_compact_dates(np.array([value], float)):
        return True
    return any(pattern.fullmatch(words) for pattern in _NAME_PATTERNS)


def is_identifier(name: str, values: np.ndarray, has_integer_type: bool) -> bool:
    """Return whether the first `values` of a column are keys, codes, labels or dates."""
    words, values = _split_name(name), values[np.isfinite(values)]
    if not len(values):
        return False
    is_dummy_name = name[-1:].isdecimal() and not is_label_name(name)
    if is_dummy_name and np.isin(values, (0, 1)).all():  # store_id_7 of pandas.get_dummies
        return False
    minimum, median = values.min(), np.median(np.abs(values))
    if _DATE_NAME.fullmatch(words) and minimum >= 10_000:
        return True
    if _TIME_NAME.fullmatch(words) and minimum >= 1e9:
        return True
    are_serial_dates = minimum >= _MIN_SERIAL_DATE and values.max() <= _MAX_SERIAL_DATE
    if _EVENT_NAME.fullmatch(words) and are_serial_dates and len(values) > 2:
        return True
    if not (values == np.round(values)).all():
        return False
    is_distinct = len(np.unique(values)) == len(values)
    return bool(
        (_IDENTIFIER_NAME.fullmatch(words) and not _COUNT_NAME.fullmatch(words))
        or (_KEY_NAME.fullmatch(words) and is_distinct)
        or (_SEQUENCE_NAME.fullmatch(words) and is_distinct and _is_sequence(values))
        or (_POSTAL_NAME.fullmatch(words) and values.max() >= 500)
        or (_PHONE_NAME.fullmatch(words) and median >= 1e6)
        or (_MONTH_NAME.fullmatch(words) and _are_compact_dates(values * 100 + 1))
        or (len(values) > 2 and _are_compact_dates(values))
        or (has_integer_type and median >= _MIN_HASH and bool(name))
    )


def are_code_cells(cells: Sequence[str]) -> bool:
    """Return whether the spelling of `cells` marks them as phone numbers, addresses or codes."""
    if not cells:
        return False
    if all(map(_PHONE_CELL.fullmatch, cells)) or all(map(_IP_ADDRESS_CELL.fullmatch, cells)):
        return True
    has_leading_zero = any(len(cell) >= 4 and cell.startswith("0") for cell in cells)
    return has_leading_zero and all(map(str.isdecimal, cells))


def _split_name(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def _is_sequence(values: np.ndarray) -> bool:
    """Return whether distinct integers are consecutive, or too many to be in order by chance."""
    is_consecutive = len(values) > 2 and np.ptp(values) == len(values) - 1
    return bool(is_consecutive or (len(values) >= 20 and (np.diff(values) > 0).all()))


def _are_compact_dates(values: np.ndarray) -> bool:
    """Return whether all `values` are YYYYMMDD, or that followed by the hour, minute or second."""
    digit_count = len(str(int(values[0])))
    if digit_count not in (8, 10, 12, 14):
        return False
    dates = values // 10 ** (digit_count - 8)
    years, months, days = dates // 10_000, dates // 100 % 100, dates % 100
    is_valid = (years >= 1900) & (years <= 2100) & (months >= 1) & (months <= 12)
    return bool((is_valid & (days >= 1) & (days <= 31)).all())
