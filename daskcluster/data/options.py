"""How a source is to be read."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

NUMBERS = ("decimal", "thousands", "na_values")
TABLE = ("columns", "exclude", "ids", "weights", *NUMBERS)
TEXT = (*TABLE, "sep", "header", "encoding")
ARRAY = ("feature_dim",)
RASTER = (*ARRAY, "bands")
VARIABLES = (*ARRAY, "variable")
#: What a model remembers of its data, and applies to later sources where it fits.
REMEMBERED = ("columns", "ids", "variable", "feature_dim", "bands", "nodata", "header", *NUMBERS)
_LIST_OPTIONS = {"columns", "exclude", "variable", "feature_dim", "bands", "na_values"}


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None
    ids: str | None = None
    weights: str | None = None
    variable: tuple[str, ...] | None = None
    feature_dim: tuple[str | int, ...] | None = None
    bands: tuple[str | int, ...] | None = None
    nodata: float | None = None
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | int | None = None
    encoding: str | None = None
    na_values: tuple[str, ...] | None = None
    format: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    #: What a model remembers. Unlike an option, a hint that does not fit is passed over.
    hints: Mapping[str, Any] = field(default_factory=dict)

    def updated(self, **given: Any) -> "Options":
        """With the options that are not None, checked, and single names made tuples."""
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & _LIST_OPTIONS:
            value = given[name]
            several = [value] if isinstance(value, str | numbers.Number) else list(value)
            keep = numbers.Integral if name in ("feature_dim", "bands") else ()
            given[name] = tuple(int(v) if isinstance(v, keep) else str(v) for v in several)
        for name in given.keys() & {"ids", "weights"}:
            if not isinstance(given[name], str | numbers.Integral):
                raise ValueError(f"{name} must be the name of one column. See also sample_weight.")
            given[name] = str(given[name])
        if "nodata" in given:
            if not isinstance(given["nodata"], numbers.Real):
                raise ValueError(f"nodata must be a number, not {given['nodata']!r}.")
            given["nodata"] = float(given["nodata"])
        return replace(self, **given)

    def or_hint(self, name: str) -> Any:
        value = getattr(self, name)
        return self.hints.get(name) if value is None else value

    def allow(self, names: tuple[str, ...], kind: str) -> None:
        """Refuse the options that this kind of source has no use for."""
        for name in (each.name for each in fields(self)):
            general = name in ("nodata", "storage_options", "hints")
            if getattr(self, name) is not None and not general and name not in names:
                raise ValueError(f"{name}= does not apply to {kind}.")
