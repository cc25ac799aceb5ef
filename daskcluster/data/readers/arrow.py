"""Tables of pyarrow columns: their types, their conversion to NumPy, and tables in memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..options import TABLE, Options
from ..source import Piece, Source
from .column_names import make_unique_names
from .column_types import (
    FLOAT,
    SAMPLE_ROW_COUNT,
    Column,
    TextSample,
    infer_struct_type,
    infer_vector_type,
)
from .columns import Table
from .memory_table import MemoryTable
from .number_text import InvalidCell, NumberFormat


def open_table(table: pa.Table, options: Options) -> Source:
    options.allow(TABLE, "a table in memory")
    return ArrowSource(table, options)


class ArrowTable(Table):
    """What Parquet files and pyarrow Tables share."""

    #: With unique names.
    schema: pa.Schema

    def iterate_batches(self, name: str) -> Iterator[pa.Array]:
        """Yield a column from its first row, in batches of about SAMPLE_ROW_COUNT rows."""
        raise NotImplementedError

    def select_fields(self, schema: pa.Schema, options: Options) -> None:
        names = make_unique_names(schema.names)
        self.schema = pa.schema([f.with_name(name) for f, name in zip(schema, names, strict=True)])
        index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
        self._index_columns = {name for name in index_columns if isinstance(name, str)}
        self.select_columns(schema.names, options)

    def infer_type(self, name: str, is_required: bool) -> Column:
        field = self.schema.field(name)
        data_type = get_storage_type(field.type)
        if name in self._index_columns and not is_required:
            return Column(None, content="the pandas index")
        if pa.types.is_dictionary(field.type) and not is_required:
            return Column(None, content="categories")
        if (field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas"):
            return Column(None, content="periods or intervals")
        if (dtype := get_numeric_dtype(data_type)) is not None:
            return Column(dtype)
        if is_string(data_type) or pa.types.is_null(data_type):
            return super().infer_type(name, is_required)
        if _is_list(data_type):
            return self._infer_list_type(name, data_type, is_required)
        if pa.types.is_struct(data_type):
            return infer_struct_type([pa.types.is_floating(child.type) for child in data_type])
        return Column(None, content=f"values of type {field.type}")

    def read_sample(self, name: str) -> Sequence[Any]:
        if pa.types.is_null(self.schema.field(name).type):
            return []
        missing_values, sample, row_count = self.default_format.missing_values, [], 0
        for batch in self.iterate_batches(name):
            values = decode_array(batch).drop_null().to_pylist()
            # NaN is the only value that differs from itself.
            sample += [value for value in values if value == value and value not in missing_values]
            row_count += len(batch)
            if sample and row_count >= SAMPLE_ROW_COUNT:
                break
        return sample

    def convert_batch(self, batch: Any, location: object, first_row: int) -> Piece:
        """Convert a record batch or pyarrow Table whose first row has the index `first_row`."""
        extra = pa.table({name: batch.column(name) for name in self.extra}) if self.extra else None
        get_values = partial(self._convert_column, batch, location, first_row)
        return self.build_piece(batch.num_rows, get_values, extra)

    def get_text_columns(self) -> list[str]:
        return [field.name for field in self.schema if is_string(get_storage_type(field.type))]

    def _infer_list_type(self, name: str, data_type: pa.DataType, is_required: bool) -> Column:
        item_type, sizes = data_type, []
        while _is_list(item_type):
            sizes.append(getattr(item_type, "list_size", 0))
            item_type = item_type.value_type
        if (dtype := get_numeric_dtype(item_type)) is None:
            return Column(None, content=f"lists of {item_type}")
        if all(sizes):
            return Column(dtype, math.prod(sizes))
        for batch in self.iterate_batches(name):
            lengths = _flatten_lists(decode_array(batch))[1]
            if lengths.any():
                return infer_vector_type(dtype, lengths[lengths > 0].tolist(), is_required)
        return Column(FLOAT, text=TextSample())

    def _convert_column(
        self, batch: Any, location: object, first_row: int, name: str
    ) -> np.ndarray:
        column, width = decode_array(batch.column(name)), self.column_types[name].width
        if width is not None:
            return self._convert_vectors(column, width, name, location)
        if name not in self.number_formats:
            return convert_numbers(column)
        if not is_string(column.type):  # it has no values
            return np.full(len(column), np.nan)
        try:
            return parse_strings(column, self.number_formats[name])
        except InvalidCell as error:
            index = pc.index(column.cast(pa.large_string()), error.cell).as_py()
            row = f"row {first_row + index}" if index >= 0 else None
            raise self.create_cell_error(error, name, location, row) from None

    def _convert_vectors(
        self, column: pa.Array, width: int, name: str, location: object
    ) -> np.ndarray:
        """Return a matrix with a row of NaN for each null or empty list."""
        items, lengths = _flatten_lists(column)
        is_present = lengths > 0
        if len(wrong_lengths := lengths[is_present & (lengths != width)]):
            raise self.create_length_error(name, wrong_lengths[0], location)
        values = convert_numbers(items).reshape(-1, width)
        if is_present.all():
            return values
        padded = np.full((len(column), width), np.nan, np.promote_types(values.dtype, np.float16))
        padded[is_present] = values
        return padded


class ArrowSource(ArrowTable, MemoryTable):
    def __init__(self, table: pa.Table, options: Options) -> None:
        self.table = table.rename_columns(make_unique_names(table.column_names))
        self.shape = (table.num_rows,)
        label_types = (table.schema.pandas_metadata or {}).get("column_indexes") or [{}]
        self.named = not label_types[0].get("numpy_type", "").startswith(("int", "float"))
        self.select_fields(table.schema, options)

    def iterate_batches(self, name: str) -> Iterator[pa.Array]:
        column = self.table.column(name)
        if column.null_count < len(column):
            for start in range(0, len(column), SAMPLE_ROW_COUNT):
                yield column.slice(start, SAMPLE_ROW_COUNT)

    def get_example(self, name: str) -> float | None:
        column = self.table.column(name)
        value = column[0].as_py() if len(column) else None
        return None if value is None or value != value else float(value)

    def convert_rows(self, start: int, stop: int) -> Piece:
        rows = self.table.select(self.required_columns).slice(start, stop - start)
        return self.convert_batch(rows, self.name, start)

    def get_cells(self, index: int) -> list[Any]:
        return [self.table.column(name)[index].as_py() for name in self.get_text_columns()]


def is_string(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def get_numeric_dtype(data_type: pa.DataType) -> np.dtype | None:
    if pa.types.is_decimal(data_type):
        return FLOAT
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return (
        np.dtype(data_type.to_pandas_dtype()) if any(is_a(data_type) for is_a in checks) else None
    )


def get_storage_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type of `decode_array`'s result."""
    if _is_numeric_extension(data_type):
        return data_type.storage_type
    if pa.types.is_dictionary(data_type) or pa.types.is_run_end_encoded(data_type):
        return data_type.value_type
    return data_type


def decode_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one array without dictionary or run-end encoding, or a tensor extension type."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if _is_numeric_extension(column.type):
        return column.storage
    if pa.types.is_dictionary(column.type):
        return column.dictionary_decode()
    if pa.types.is_run_end_encoded(column.type):
        return pc.run_end_decode(column)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def convert_numbers(column: pa.Array) -> np.ndarray:
    """Return the values of a numeric array, with NaN for nulls."""
    is_floating = pa.types.is_floating(column.type)
    if pa.types.is_decimal(column.type) or (column.null_count and not is_floating):
        column = column.cast(pa.float64(), safe=False)
    if column.null_count or pa.types.is_boolean(column.type):
        return column.to_numpy(zero_copy_only=False)
    return np.from_dlpack(column)  # to_numpy would make every worker import pandas


def parse_strings(column: pa.Array, number_format: NumberFormat) -> np.ndarray:
    """Return the numbers in a string array, with NaN for missing values. Raises InvalidCell."""
    if number_format.decimal == ".":
        with suppress(pa.ArrowInvalid):
            return convert_numbers(column.cast(pa.float64()))
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    values = number_format.parse_cells(encoded.dictionary.to_pylist())
    return values[convert_numbers(encoded.indices)]


def _is_numeric_extension(data_type: pa.DataType) -> bool:
    return getattr(data_type, "extension_name", "") in ("arrow.fixed_shape_tensor", "arrow.bool8")


def _is_list(data_type: pa.DataType) -> bool:
    plain_types = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    is_list = isinstance(data_type, (*plain_types, pa.ListViewType, pa.LargeListViewType))
    return is_list and not pa.types.is_map(data_type)


def _flatten_lists(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the items of a column of lists, which may be nested, and their count in each row."""
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    items = column.flatten()
    if not _is_list(items.type):
        return items, lengths
    items, inner_lengths = _flatten_lists(items)
    row_ends = np.concatenate([[0], np.cumsum(inner_lengths)])[np.cumsum(lengths)]
    return items, np.diff(row_ends, prepend=0)
