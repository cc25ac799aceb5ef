"""Units of measurement, as they appear after a number or in a row below the column names."""

import re

_SYMBOLS = """
    mg µg μg ug g kg t lb lbs oz nm µm μm um mm cm m km ft in mi ha m2 m² km2 km² m3 m³ sqft sqm
    ml mL l L ns µs μs ms s sec min h hr hrs yr yrs ° °C °F ℃ deg degC degF Pa hPa kPa MPa bar mbar
    psi mV kV mA kW MW Wh kWh MWh Hz kHz MHz GHz kB KB MB GB TB dB ppm ppb rpm bpm mph kph mpg cc
    hp bhp kcal kJ mmHg mol mmol px
"""
_WORDS = "second minute hour day week month year meter metre mile gram pound degree percent"
_UNITS = {*_SYMBOLS.split(), *_WORDS.split(), *(f"{word}s" for word in _WORDS.split())}
#: As in 40k or 1.2M. They change the value, so they cannot be dropped as a unit can.
MULTIPLIERS = {"k", "K", "M", "B", "bn", "mn", "thousand", "million", "billion"}
#: Below a column name these are units too, but after a number they are often part of a code.
_HEADER_UNITS = {"%", "$", "€", "£", "USD", "EUR", "GBP", "A", "C", "F", "K", "N", "V", "W", "UTC"}
_BRACKETED = re.compile(r"\(.*\)|\[.*\]")


def is_unit(text: str) -> bool:
    return all(part in _UNITS for part in text.split("/"))


def is_unit_cell(cell: str) -> bool:
    return is_unit(cell) or cell in _HEADER_UNITS or _BRACKETED.fullmatch(cell) is not None


def normalize_unit(unit: str) -> str:
    """Return the singular of a unit that is written as a word."""
    return unit.removesuffix("s") if unit.removesuffix("s") in _UNITS and len(unit) > 2 else unit
