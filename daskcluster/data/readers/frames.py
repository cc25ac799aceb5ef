"""pandas DataFrames, and the conversion that the partitions of Dask DataFrames share."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ...extras import require
from ..options import TABLE, Options
from ..source import Piece
from .column_names import make_unique_names
from .column_types import SAMPLE_ROW_COUNT, Column, convert_vector
from .columns import Table
from .memory_table import MemoryTable
from .number_text import InvalidCell

_SEQUENCE_TYPES = (list, tuple, np.ndarray)


class PandasTable(Table):
    def __init__(self, frame: Any, options: Options) -> None:
        options.allow(TABLE, "a DataFrame")
        names = [str(label) for label in frame.columns]
        unique_names = make_unique_names(names)
        self.named = any(isinstance(label, str) for label in frame.columns)
        if unique_names != names:
            frame = frame.copy(deep=False)
            frame.columns = unique_names
        self.frame = frame
        #: The frame's own label for each name.
        self.labels = dict(zip(unique_names, frame.columns, strict=True))
        self._dtypes = dict(zip(unique_names, frame.dtypes, strict=True))
        self.select_columns(names, options)

    def get_sample_rows(self) -> pd.DataFrame:
        """Return the rows that samples are taken from."""
        raise NotImplementedError

    def infer_type(self, name: str, is_required: bool) -> Column:
        dtype = self._dtypes[name]
        if isinstance(dtype, pd.CategoricalDtype) and not is_required:
            return Column(None, content="categories")
        if isinstance(dtype, pd.SparseDtype):
            dtype = dtype.subtype
        dtype = getattr(dtype, "numpy_dtype", dtype)
        if dtype.kind in "biufc":
            return Column(dtype)
        if dtype.kind in "mM":
            return Column(None, content=f"values of type {dtype}")
        return super().infer_type(name, is_required)

    def read_sample(self, name: str) -> Sequence[Any]:
        column = self.get_sample_rows()[self.labels[name]]
        indices = choose_sample_indices(column, self.default_format.missing_values)
        return column.iloc[indices].dropna().tolist()

    def get_example(self, name: str) -> float | None:
        value = self._first_row.get(name)
        return None if pd.isna(value) else value

    def convert_frame(self, frame: pd.DataFrame) -> Piece:
        for name in self.unverified_columns:
            column = frame[self.labels[name]].dropna()
            self.verify_empty_column(name, column.iloc[:SAMPLE_ROW_COUNT].tolist(), self.name)
        extra = None
        if self.extra:
            require("tables", "pyarrow")
            import pyarrow as pa

            extra = pa.table(
                {name: pa.Array.from_pandas(frame[self.labels[name]]) for name in self.extra}
            )
        if self.weights or self.number_formats or self.has_vectors:
            return self.build_piece(len(frame), partial(self._convert_column, frame), extra)
        labels = [self.labels[name] for name in self.features]
        features = frame if labels == list(frame.columns) else frame[labels]
        values = _convert_to_floats(features, self.dtype)
        return Piece(self.replace_missing_numbers(values), None, extra)

    @cached_property
    def _first_row(self) -> dict[str, Any]:
        rows = self.get_sample_rows().iloc[:1].to_numpy(object)
        return dict(zip(self.labels, rows[0], strict=True)) if len(rows) else {}

    def _convert_column(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        column, column_type = frame[self.labels[name]], self.column_types[name]
        if column_type.width is not None:
            return self._convert_vectors(column, name)
        if name in self.number_formats:
            return self._parse_column(column, name)
        return _convert_to_floats(column, column_type.dtype)

    def _parse_column(self, column: pd.Series, name: str) -> np.ndarray:
        try:
            codes, cells = pd.factorize(column)
        except TypeError:  # lists are not hashable; an empty one is a missing value
            codes, cells = pd.factorize(column.map(_replace_sequence))
        try:
            values = self.number_formats[name].parse_cells(cells.tolist())
        except InvalidCell as error:
            is_invalid = np.array([cell == error.cell for cell in cells] + [False])[codes]
            row = _describe_row(column, is_invalid.argmax()) if is_invalid.any() else None
            raise self.create_cell_error(error, name, self.name, row) from None
        return np.append(values, np.nan)[codes]  # the code of a null is -1

    def _convert_vectors(self, column: pd.Series, name: str) -> np.ndarray:
        dtype: Any = self.column_types[name].dtype
        width: Any = self.column_types[name].width
        vectors = np.full((len(column), width), np.nan, np.promote_types(dtype, np.float32))
        for row, cell in enumerate(column):
            is_sequence = isinstance(cell, _SEQUENCE_TYPES)
            if is_sequence and len(cell) == width:
                try:
                    vectors[row] = cell
                    continue
                except (TypeError, ValueError):
                    pass  # nested or invalid items, which the slower conversion tells apart
            if len(cell) == 0 if is_sequence else pd.isna(cell):
                continue
            try:
                vector = convert_vector(cell)
            except (TypeError, ValueError):
                error, position = InvalidCell(cell), _describe_row(column, row)
                raise self.create_cell_error(error, name, self.name, position) from None
            if len(vector) != width:
                raise self.create_length_error(name, len(vector), self.name)
            vectors[row] = vector
        return vectors


class FrameSource(PandasTable, MemoryTable):
    def __init__(self, frame: pd.DataFrame, options: Options) -> None:
        self.shape = (len(frame),)
        super().__init__(frame, options)
        if self.number_formats:  # so that an invalid cell is reported before any pass
            self.convert_rows(0, SAMPLE_ROW_COUNT)

    def get_sample_rows(self) -> pd.DataFrame:
        return self.frame

    def convert_rows(self, start: int, stop: int) -> Piece:
        return self.convert_frame(self.frame.iloc[start:stop])

    def get_cells(self, index: int) -> list[Any]:
        return get_row_cells(self.frame, index)


def _convert_to_floats(values: pd.DataFrame | pd.Series, dtype: Any) -> np.ndarray:
    return values.to_numpy(np.promote_types(dtype, np.float32), na_value=np.nan)


def choose_sample_indices(column: pd.Series, missing_values: frozenset[str]) -> np.ndarray:
    """Return the first rows, or if those are all missing, the first that are not."""
    head = column.iloc[:SAMPLE_ROW_COUNT]
    if len(head) == len(column) or _find_present(head, missing_values).any():
        return np.arange(len(head))
    return np.flatnonzero(_find_present(column, missing_values))[:SAMPLE_ROW_COUNT]


def _find_present(column: pd.Series, missing_values: frozenset[str]) -> np.ndarray:
    is_present = column.notna().to_numpy(bool)
    if is_present.any() and isinstance(column.iloc[is_present.argmax()], str):
        return is_present & ~column.isin(missing_values).to_numpy(bool)
    return is_present


def get_row_cells(frame: pd.DataFrame, index: int) -> list[Any]:
    if not len(frame):
        return []
    label = frame.index[index]
    return [*(label if isinstance(label, tuple) else [label]), *frame.iloc[index]]


def _describe_row(column: pd.Series, position: int) -> str:
    return f"the row with index {column.index[position]}"


def _replace_sequence(cell: Any) -> Any:
    if isinstance(cell, (*_SEQUENCE_TYPES, dict, set)):
        return str(cell) if len(cell) else None
    return cell
