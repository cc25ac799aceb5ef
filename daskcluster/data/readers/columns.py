"""Which columns of a table are features, ids and weights, and how they become a matrix."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...kernels.transpose import from_columns
from ..location import BadData
from ..options import Options
from ..source import Piece, Source
from .column_names import make_unique_names, normalize_name
from .column_types import SAMPLE_ROW_COUNT, Column, infer_cell_type
from .identifiers import (
    are_code_cells,
    is_identifier,
    is_label_name,
    is_pandas_index,
    may_be_identifier,
)
from .number_text import (
    AmbiguousCell,
    InvalidCell,
    NumberFormat,
    find_proven_decimal,
    is_plain_number,
    split_number,
)

_EMPTY, _IDENTIFIER = "no values", "identifiers, labels or dates"


class Table(Source):
    """The column policy that all tables share.

    A subclass calls `select_columns`, provides samples for it, and reads `required_columns`.
    """

    #: Columns that are copied to the output.
    extra: tuple[str, ...] = ()
    #: Whether the table names its columns. If not, their names are their numbers.
    named = True
    #: Whether `read_sample` searches all rows before it returns no values.
    has_exhaustive_samples = True

    def infer_type(self, name: str, is_required: bool) -> Column:
        """Return a column's type. The default suits strings and Python objects."""
        missing_values = self.default_format.missing_values
        return infer_cell_type(self.read_sample(name), missing_values, is_required)

    def read_sample(self, name: str) -> Sequence[Any]:
        """Return about SAMPLE_ROW_COUNT of a column's first values that are not null."""
        raise NotImplementedError

    def prefetch_samples(self, names: Sequence[str]) -> None:
        """Prepare `read_sample` for `names`, where one read of them all is cheaper."""

    def get_example(self, name: str) -> float | None:
        """Return any value of a column of a numeric type, if that takes no read."""
        return None

    def select_columns(self, names: Sequence[str], options: Options, separator: str = ",") -> None:
        """Set the roles, the number formats, shape[1] and dtype from the columns' own `names`."""
        unique_names = make_unique_names(names)
        self.column_names = dict(zip(unique_names, names, strict=True))
        self.default_format = NumberFormat.from_options(options, separator)
        self._missing_numbers = _parse_missing_numbers(options.or_hint("na_values") or ())
        ids_hint = options.hints.get("ids")
        ids = options.ids or (ids_hint if ids_hint in self.column_names else None)
        self.ids = self._resolve_name(ids) if ids else None
        self.weights = self._resolve_name(options.weights) if options.weights else None
        reserved = {self.ids, self.weights, *map(self._resolve_name, options.exclude or ())}
        requested = self._resolve_requested(options, reserved)
        candidates = requested or [name for name in unique_names if name not in reserved]
        weight_names = [self.weights] if self.weights else []

        self.prefetch_samples([*candidates, *weight_names])
        types = {name: self.infer_type(name, bool(requested)) for name in candidates}
        types |= {name: self.infer_type(name, True) for name in weight_names}
        #: Columns that were left out for an empty sample, and must have no numbers in later rows.
        self.unverified_columns: tuple[str, ...] = ()
        self.features = tuple(requested or self._choose_features(candidates, types))
        self._removal_advice = _get_removal_advice(options, bool(requested), len(self.features))
        for name in (*self.features, *weight_names):
            if types[name].dtype is None:
                raise ValueError(
                    f"The column {name!r} of {self.name} does not hold numbers, but "
                    f"{types[name].content}. Convert it to numbers{self._get_advice(name)}."
                )

        types = {name: types[name] for name in (*self.features, *weight_names)}
        #: For each column that is read as numbers but stores text or Python objects.
        self.number_formats = self._infer_formats(types, options)
        self.column_types = {name: column._replace(text=None) for name, column in types.items()}
        self._describe_features(reserved)

    @property
    def required_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.column_types, *self.extra, *self.unverified_columns]))

    @property
    def has_vectors(self) -> bool:
        return any(column.width for column in self.column_types.values())

    def with_extra(self, names: Sequence[str]) -> Source:
        table = copy.copy(self)
        table.__dict__.pop("chunks", None)
        table.extra = tuple(map(self._resolve_name, names))
        return table

    def build_piece(
        self, row_count: int, get_values: Callable[[str], np.ndarray], extra: Any
    ) -> Piece:
        """Gather the columns that `get_values` returns, in which missing values are NaN."""
        parts = [get_values(name) for name in self.features]
        weights = get_values(self.weights) if self.weights else None
        dtype = np.promote_types(self.dtype, np.float32)
        if len(parts) == 1:
            values = parts[0].reshape(row_count, self.shape[1])
        elif all(part.ndim == 1 for part in parts):
            values = from_columns(parts, dtype)
        else:
            blocks = [part[:, None] if part.ndim == 1 else part for part in parts]
            values = np.hstack(blocks, dtype=dtype, casting="unsafe")
        return Piece(self.replace_missing_numbers(values), weights, extra)

    def replace_missing_numbers(self, values: np.ndarray) -> np.ndarray:
        """Apply the `na_values` that are numbers, which also match columns of a numeric type."""
        for number in self._missing_numbers:
            with np.errstate(over="ignore"):
                values = np.where(values == number, np.nan, values)
        return values

    def verify_empty_column(self, name: str, values: Sequence[Any], location: object) -> None:
        """Raise BadData if the non-null `values` of one of `unverified_columns` are features."""
        column = infer_cell_type(values, self.default_format.missing_values, False)
        is_measured = column.dtype is not None and self._find_omission(name, column) is None
        if is_measured or column.is_unreadable:
            raise BadData(
                f"The column {name!r} of {location} is empty in the sampled rows but holds numbers "
                "in others. List it in columns= to make it a feature, or in exclude=."
            )

    def create_cell_error(
        self, error: InvalidCell, name: str, location: object, row: str | None
    ) -> BadData:
        position = f" in {row}" if row else ""
        if isinstance(error, AmbiguousCell):
            mark = "." if "." in error.cell else ","
            return BadData(
                f"{location} has {error.cell!r}{position} in the column {name!r}, which may have a "
                f'decimal mark or group thousands. Give decimal="{mark}" for the first, or '
                f'thousands="{mark}" for the second.'
            )
        cell = error.cell.strip() if isinstance(error.cell, str) else error.cell
        number = split_number(cell) if isinstance(cell, str) else None
        remedy = "name it in na_values= if it marks a missing value"
        if number and not number.has_word_unit:
            remedy = "give the decimal= and thousands= that all of the column's numbers use"
        return BadData(
            f"{location} has {cell!r}{position}, in the numeric column {name!r}. Correct it, or "
            f"{remedy}{self._get_advice(name)}."
        )

    def create_length_error(self, name: str, length: int, location: object) -> BadData:
        return BadData(
            f"The lists in the column {name!r} of {location} have both "
            f"{self.column_types[name].width} and {length} values. Give them one "
            f"length{self._get_advice(name)}."
        )

    def _get_advice(self, name: str) -> str:
        return "" if name == self.weights else self._removal_advice

    def _resolve_requested(self, options: Options, reserved: set[str | None]) -> list[str]:
        """Return the features that `columns` or the model names, if either does."""
        hint = options.hints.get("columns")
        if hint and not self.named and not set(hint) <= self.column_names.keys():
            hint = None  # names cannot be matched to numbers: columns go by position
        is_hint = not options.columns
        requested = [self._resolve_name(name, is_hint) for name in options.columns or hint or ()]
        for name, count in Counter(requested).items():
            if count > 1 or name in reserved:
                raise ValueError(f"The column {name!r} is given twice, or in two roles.")
        return requested

    def _resolve_name(self, name: str, is_hint: bool = False) -> str:
        """Return the table's own spelling of `name`."""
        if name in self.column_names:
            return name
        key = normalize_name(name)
        matches = [other for other in self.column_names if normalize_name(other) == key]
        if len(matches) == 1:
            return matches[0]
        fault = "lacks a column that the model was fitted on:" if is_hint else "has no column"
        raise ValueError(f"{self.name} {fault} {name!r}. It has {list(self.column_names)[:30]}.")

    def _choose_features(self, candidates: Sequence[str], types: Mapping[str, Column]) -> list[str]:
        """Return the default features: the numeric columns that are not empty or identifiers."""
        omissions = {name: self._find_omission(name, types[name]) for name in candidates}
        for previous, name in pairwise(candidates):
            follows_labels = is_label_name(previous) and omissions[previous] == _IDENTIFIER
            if name == "distance" and follows_labels:
                omissions[name] = _IDENTIFIER
        features = [name for name in candidates if omissions[name] is None]
        empty_columns = [name for name in candidates if omissions[name] == _EMPTY]
        for name in candidates:
            if types[name].is_unreadable:
                advice = ", or leave it out with exclude=" if features else ""
                raise BadData(
                    f"The column {name!r} of {self.name} holds {types[name].content}. Convert it "
                    f"to plain numbers{advice}."
                )
        if not features:
            return self._choose_fallback_features(omissions, empty_columns)
        name_counts = Counter(self.column_names[name] for name in features)
        if repeated := [name for name in features if name_counts[self.column_names[name]] > 1]:
            raise BadData(
                f"The name {self.column_names[repeated[0]]!r} is repeated among the numeric "
                f"columns of {self.name}. Rename them, or list the features in columns=, where "
                f"these are called {repeated[:10]}."
            )
        if not self.has_exhaustive_samples:
            self.unverified_columns = tuple(empty_columns)
        return features

    def _choose_fallback_features(
        self, omissions: Mapping[str, str | None], empty_columns: list[str]
    ) -> list[str]:
        """Return the labels of a table of labels, or the empty columns of a table without rows."""
        identifiers = [name for name, omission in omissions.items() if omission == _IDENTIFIER]
        label_columns = list(filter(is_label_name, identifiers))
        if len(label_columns) == 1 and "distance" not in omissions:
            return label_columns
        if empty_columns and (self.shape[0] == 0 or len(empty_columns) == len(omissions)):
            return empty_columns
        reasons = [f"{name!r} holds {reason}" for name, reason in omissions.items()]
        advice = "Add a numeric column."
        if identifiers:
            advice = "To use a column of identifiers, labels or dates, name it in columns=."
        explanation = "; ".join(reasons[:10]) or "no column is left for features"
        raise ValueError(f"{self.name} has 0 feature(s): {explanation}. {advice}")

    def _find_omission(self, name: str, column: Column) -> str | None:
        """Return what a column holds if that leaves it out of the default features."""
        if column.dtype is None:
            return column.content
        if self.named and is_pandas_index(name):
            return _IDENTIFIER
        if column.width:
            return _IDENTIFIER if re.search(r"(\b|_)ids$", name.lower()) else None
        own_name = self.column_names[name] if self.named else ""
        if column.text is not None:
            cells, numbers = column.text.cells, column.text.numbers
            if not cells:
                return _EMPTY
            if are_code_cells(cells):
                return _IDENTIFIER
            first_values = column.text._replace(numbers=numbers[:1]).estimate_values()
            if not any(may_be_identifier(own_name, value) for value in first_values):
                return None
            values = column.text.estimate_values()
            has_integer_type = all(n.digits.isdecimal() and not n.exponent for n in numbers)
        else:
            example = self.get_example(name)
            if column.dtype.kind == "c":
                return None
            if example is not None and not may_be_identifier(own_name, example):
                return None
            values = np.asarray(self.read_sample(name), float)
            if not len(values):
                return _EMPTY if self.named else None
            if column.dtype.kind == "b":
                return None
            has_integer_type = column.dtype.kind in "iu"
        is_key = is_identifier(own_name, values[:SAMPLE_ROW_COUNT], has_integer_type)
        return _IDENTIFIER if is_key else None

    def _infer_formats(
        self, types: Mapping[str, Column], options: Options
    ) -> dict[str, NumberFormat]:
        """Decide each column's decimal mark by its cells, other columns, or the model's hints."""
        samples = {name: column.text for name, column in types.items() if column.text is not None}
        decimals = {name: find_proven_decimal(text.numbers) for name, text in samples.items()}
        table_decimals = set(decimals.values()) - {None}
        base_format = self.default_format
        if not table_decimals and options.decimal is None and options.thousands is None:
            marks = {name: options.hints.get(name) for name in ("decimal", "thousands")}
            base_format = NumberFormat.from_options(options.updated(**marks), base_format.separator)
        if not table_decimals and base_format.decimal is None:
            has_marks = (
                not n.digits.isdecimal() for text in samples.values() for n in text.numbers
            )
            if any(has_marks):
                table_decimals = self._find_decimals(self.column_names.keys() - types.keys())
        table_decimal = table_decimals.pop() if len(table_decimals) == 1 else None
        formats = {}
        for name, text in samples.items():
            number_format = replace(
                base_format,
                decimal=base_format.decimal or decimals[name] or table_decimal,
                unit=text.unit,
                is_boolean=text.is_boolean,
            )
            try:
                number_format = number_format.infer_decimal(text.numbers)
            except AmbiguousCell as error:
                raise self.create_cell_error(error, name, self.name, None) from None
            decimal = number_format.decimal or "."
            is_plain = text.is_boolean or all(is_plain_number(cell, decimal) for cell in text.cells)
            formats[name] = replace(number_format, is_plain=is_plain)
        return formats

    def _find_decimals(self, names: Iterable[str]) -> set[str | None]:
        samples = (self.infer_type(name, False).text for name in names)
        numeric = (text for text in samples if text and not are_code_cells(text.cells))
        return {find_proven_decimal(text.numbers) for text in numeric} - {None}

    def _describe_features(self, reserved: set[str | None]) -> None:
        is_every_column = self.features == tuple(self.column_names)
        self.columns = self.features if self.named or not is_every_column else None
        used = {*self.features, *reserved}
        self.left_out = tuple(name for name in self.column_names if name not in used)
        types = [self.column_types[name] for name in self.features]
        dtypes: Any = {column.dtype for column in types}
        self.dtype = np.result_type(*dtypes)
        self.shape = (self.shape[0], sum(column.width or 1 for column in types))
        if self.named:
            self.feature_names = tuple(
                name if column.width is None else f"{name}[{index}]"
                for name, column in zip(self.features, types, strict=True)
                for index in range(column.width or 1)
            )


def _parse_missing_numbers(na_values: Iterable[str]) -> list[float]:
    return [float(text) for text in na_values if re.fullmatch(r"[+-]?\d+(\.\d+)?(e\+?\d+)?", text)]


def _get_removal_advice(options: Options, is_requested: bool, feature_count: int) -> str:
    """Return the clause that says how to leave a feature out, if that would leave any."""
    if feature_count == 1 or (is_requested and not options.columns):
        return ""
    if options.columns:
        return ", or remove the column from columns="
    return ", or leave the column out with exclude="
