"""The rule that decides which stored values equal a no-data value."""

import math
from typing import Any, NamedTuple

import numpy as np

#: GDAL takes floats a and b as equal if |a - b| < _TOLERANCE * |a + b|, in float64 too.
_TOLERANCE = 2.0**-22
#: Larger no-data values always get GDAL's tolerance, because writers round them in decimal.
#: Every 64-bit signed count or timestamp is smaller.
_MIN_SENTINEL = 1e19


class Interval(NamedTuple):
    """A closed interval of values."""

    low: Any
    high: Any

    def may_match(self, values: np.ndarray) -> bool:
        """Return False if all `values` are below a large interval, which is quicker to test."""
        is_large = float(self.low) >= _MIN_SENTINEL
        return not (is_large and values.size and values.max() < self.low)

    def match(self, values: np.ndarray) -> np.ndarray:
        """Return which of `values` lie in the interval."""
        if self.low == self.high:
            return values == self.low
        # The bound nearer to zero excludes all values of most arrays in one comparison.
        matches = values <= self.high if self.high < 0 else values >= self.low
        if matches.any():
            matches &= values >= self.low if self.high < 0 else values <= self.high
        return matches


def match_nodata(values: np.ndarray, nodata: float, tolerant: bool = False) -> np.ndarray:
    """Return which of `values` are no-data. `tolerant` compares floats as GDAL does."""
    if math.isnan(nodata):
        return np.isnan(values)
    return get_nodata_interval(nodata, values.dtype, tolerant).match(values)


def get_nodata_interval(nodata: float, dtype: np.dtype, tolerant: bool = False) -> Interval:
    """Return the values of `dtype` that equal `nodata` once it is rounded to that type."""
    if dtype.kind != "f":
        # An int avoids converting the array to floats. Larger floats stand for several integers.
        is_exact = abs(nodata) < 2**53 and nodata == int(nodata)
        return Interval(int(nodata), int(nodata)) if is_exact else Interval(nodata, nodata)
    with np.errstate(over="ignore"):
        value = dtype.type(nodata)
    magnitude = abs(float(value))
    if not math.isfinite(magnitude) or not (tolerant or magnitude >= _MIN_SENTINEL):
        return Interval(value, value)
    low, high = _get_tolerated_magnitudes(magnitude, dtype)
    return Interval(low, high) if value > 0 else Interval(-high, -low)


def _get_tolerated_magnitudes(magnitude: float, dtype: np.dtype) -> Interval:
    limits = np.finfo(dtype if dtype.itemsize <= 8 else np.float64)
    largest = float(limits.max)
    ratio = (1 + _TOLERANCE) / (1 - _TOLERANCE)
    low = magnitude / ratio
    high = min(magnitude * ratio, largest)
    if magnitude > max(largest / 2, _MIN_SENTINEL):
        # GDAL's |a + b| overflows here, so that -3.4e38 also matches -3.4028235e38.
        half_spacing = 2.0 ** (limits.maxexp - limits.nmant - 2)
        low = min(low, largest - magnitude + half_spacing)
        high = largest
    rounded_low = dtype.type(low)
    rounded_high = dtype.type(high)
    if float(rounded_low) < low:
        rounded_low = np.nextafter(rounded_low, rounded_high)
    if float(rounded_high) > high:
        rounded_high = np.nextafter(rounded_high, rounded_low)
    return Interval(rounded_low, rounded_high)
