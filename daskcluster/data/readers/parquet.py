"""Parquet files. A row group is read in batches, however large it is."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.task_spec import Task

from ..location import BadData, Location
from ..options import TABLE, Options
from ..source import Piece, Source, Spans, bounds_of, mask_rows
from .arrow import ArrowTable, get_numeric_dtype, is_string
from .column_types import SAMPLE_ROW_COUNT, Column, infer_cell_type
from .totals_row import (
    MAX_VALUE_COUNT,
    find_totals_rows,
    report_totals_rows,
    sum_columns,
)

_BATCH_VALUES = 2**21
#: Per-row results split a longer row group, at the cost of decoding its start more than once.
_MIN_SPLIT_ROWS, _MAX_SPLIT_COUNT = 2**21, 16
_THREAD_COUNT = 16


def open_files(files: Sequence[Location], options: Options) -> Source:
    options.allow(TABLE, "Parquet")
    return ParquetSource(files, options)


class RowGroup(NamedTuple):
    file: Location
    number: int
    row_count: int
    #: The index of its first row in its file.
    first_row: int


class ParquetSource(ArrowTable):
    streams = True

    def __init__(self, files: Sequence[Location], options: Options) -> None:
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            footers = list(zip(files, pool.map(_read_footer, files), strict=True))
        self._groups = [group for _, (_, groups) in footers for group in groups]
        schemas = [(file, schema) for file, (schema, groups) in footers if groups]
        schemas = schemas or [(files[0], footers[0][1][0])]
        self.name, self.shape = str(files[0]), (sum(group.row_count for group in self._groups),)
        schema = _unify_schemas(schemas)
        self._repeated_names = {name for name, count in Counter(schema.names).items() if count > 1}
        self._heads: dict[str, pa.Array] = {}
        self._ranges = _read_value_ranges(self._groups[0]) if self._groups else {}
        self.select_fields(schema, options)
        self._heads, self._ranges = {}, {}  # tasks need neither
        self.__dict__.pop("_null_columns", None)
        required = set(self.required_columns)
        for file, schema in schemas:
            if absent := sorted(required.difference(schema.names)):
                raise BadData(f"{file} lacks the columns {absent}, which the other files have.")

    def infer_type(self, name: str, is_required: bool) -> Column:
        data_type = self.schema.field(name).type
        if self.column_names[name] in self._repeated_names:  # pyarrow selects columns by name
            if is_required or get_numeric_dtype(data_type) is not None:
                raise BadData(
                    f"The column name {self.column_names[name]!r} of {self.name} is repeated. "
                    "Rename the columns, or list the other features in columns=."
                )
            return Column(None, content=f"values of type {data_type}")
        if not is_required and (column := self._infer_text_type_from_range(name)):
            return column
        return super().infer_type(name, is_required)

    def get_example(self, name: str) -> float | None:
        return self._ranges[name][1] if name in self._ranges else None

    def prefetch_samples(self, names: Sequence[str]) -> None:
        def needs_sample(name: str) -> bool:
            data_type = self.schema.field(name).type
            if self.column_names[name] in self._repeated_names:
                return False
            if is_string(data_type):
                return self._infer_text_type_from_range(name) is None
            return name not in self._ranges and get_numeric_dtype(data_type) is not None

        if self._groups and (sampled := list(filter(needs_sample, names))):
            for batch in _iterate_batches(_split_runs(self._groups)[0], sampled, SAMPLE_ROW_COUNT):
                self._heads = dict(zip(batch.schema.names, batch.columns, strict=True))
                break

    def iterate_batches(self, name: str) -> Iterator[pa.Array]:
        head = self._heads.get(name)
        if head is not None:
            yield head
        for index, groups in enumerate(_split_runs(self._groups)):
            is_unsampled = index == 0 and head is None
            if is_unsampled or name not in self._null_columns[groups[0].file.url]:
                batches = _iterate_batches(groups, [name], SAMPLE_ROW_COUNT)
                for batch in islice(batches, int(index == 0 and head is not None), None):
                    yield from batch.columns

    def cut(self, target: int) -> list[int]:
        return bounds_of((group.row_count for group in self._groups), target, math.inf)

    def result_spans(self, target: int, most: float) -> Spans:
        max_row_count = max(_MIN_SPLIT_ROWS, target, most / 8)
        bounds = [0]
        for start, stop in pairwise(self.cut(target)):
            count = min(_MAX_SPLIT_COUNT, max(1, math.ceil((stop - start) / max_row_count)))
            bounds += [start + (stop - start) * part // count for part in range(1, count + 1)]
        return self.spans(bounds)

    def spans(self, bounds: Sequence[int]) -> Spans:
        edges, tasks = [0, *accumulate(group.row_count for group in self._groups)], []
        may_have_totals = not self.has_vectors and math.prod(self.shape) <= MAX_VALUE_COUNT
        for start, stop in pairwise(bounds):
            first, last = bisect_right(edges, start) - 1, bisect_left(edges, stop)
            is_edge = may_have_totals and (start == 0 or stop == self.shape[0])
            part = copy(self)  # so that only the first and last task describe all row groups
            part._groups, part.locations = self._groups if is_edge else [], ()
            groups = self._groups[first:last]
            tasks.append(Task(None, part._read_span, groups, edges[first], start, stop))
        return Spans(tasks, np.diff(bounds).tolist(), {})

    def _read_span(
        self, groups: Sequence[RowGroup], position: int, start: int, stop: int
    ) -> Iterator[Piece]:
        """Yield the rows from `start` to `stop`. The first of `groups` starts at `position`."""
        schema = pa.schema([self.schema.field(name) for name in self.required_columns])
        if not groups:
            yield self.convert_batch(schema.empty_table(), self.name, 0)
        end = position + sum(group.row_count for group in groups)
        for file, row, batch in self._iterate_rows(groups, schema):
            first, last = max(start, position), min(stop, position + batch.num_rows)
            if first < last:
                rows = batch.slice(first - position, last - first)
                piece = self.convert_batch(rows, file, row + first - position)
                yield self._mask_totals(piece, first, last) if self._groups else piece
            position += batch.num_rows
            if stop <= position and stop < end:
                return

    def _iterate_rows(
        self, groups: Sequence[RowGroup], schema: pa.Schema
    ) -> Iterator[tuple[Location, int, pa.RecordBatch]]:
        """Yield each batch with its file and the index of its first row in that file."""
        batch_size = max(1, min(2**18, _BATCH_VALUES // self.shape[1]))
        for file_groups in _split_runs(groups):
            file, row = file_groups[0].file, file_groups[0].first_row
            for batch in _iterate_batches(file_groups, schema.names, batch_size):
                with file.errors("convert the columns of"):
                    batch = batch.select(schema.names)
                    batch = batch if batch.schema == schema else batch.cast(schema)
                yield file, row, batch
                row += batch.num_rows

    def _mask_totals(self, piece: Piece, start: int, stop: int) -> Piece:
        edges = [0] * (start == 0) + [-1] * (stop == self.shape[0])
        totals_rows = find_totals_rows(
            piece.values, edges, self.shape[0], lambda: self._column_sums, self._read_cells
        )
        report_totals_rows(totals_rows, self.name)
        return mask_rows(piece, totals_rows)

    @cached_property
    def _column_sums(self) -> np.ndarray:
        schema = pa.schema([self.schema.field(name) for name in self.required_columns])
        batches = self._iterate_rows(self._groups, schema)
        pieces = (self.convert_batch(batch, file, row) for file, row, batch in batches)
        return np.sum([sum_columns(piece.values) for piece in pieces], axis=0)

    def _read_cells(self, index: int) -> list[Any]:
        """Return the text cells of the first (0) or last (-1) row."""
        cells = []
        for batch in _iterate_batches([self._groups[index]], self.get_text_columns(), 2**14):
            cells = [column[index].as_py() for column in batch.columns]
            if index == 0:
                break
        return cells

    def _infer_text_type_from_range(self, name: str) -> Column | None:
        """Return the type of a string column if its statistics prove that it has no numbers."""
        if name not in self._ranges or not is_string(self.schema.field(name).type):
            return None
        if self._groups[0].row_count < min(SAMPLE_ROW_COUNT, self.shape[0]):
            return None
        missing_values, value_range = self.default_format.missing_values, self._ranges[name]
        columns = [infer_cell_type([value], missing_values, False) for value in value_range]
        sorts_after_digits = value_range[0] >= "A"
        is_text = all(column.dtype is None and not column.is_unreadable for column in columns)
        return columns[0] if sorts_after_digits and is_text else None

    @cached_property
    def _null_columns(self) -> dict[str, set[str]]:
        """For each file's URL, the columns that its statistics show to be all null."""
        files = {group.file.url: group.file for group in self._groups}
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            return dict(zip(files, pool.map(_find_null_columns, files.values()), strict=True))


@contextmanager
def _open_file(file: Location, verb: str = "read") -> Iterator[pq.ParquetFile]:
    # Without a buffer, pyarrow reads a row group's whole column at once. Pages bypass a small one.
    with file.errors(verb), pa.OSFile(file.url) if file.local else file.open() as opened:
        yield pq.ParquetFile(
            opened, buffer_size=2**14, pre_buffer=False, page_checksum_verification=True
        )


def _split_runs(groups: Sequence[RowGroup]) -> list[list[RowGroup]]:
    """Split `groups` wherever a file starts."""
    runs: list[list[RowGroup]] = []
    for group in groups:
        if not runs or group.first_row == 0:
            runs.append([])
        runs[-1].append(group)
    return runs


def _iterate_batches(
    groups: Sequence[RowGroup], names: Sequence[str], batch_size: int
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of row groups of one file, and check their rows against its footer."""
    file, numbers = groups[0].file, [group.number for group in groups]
    expected_count, row_count = sum(group.row_count for group in groups), 0
    with _open_file(file, f"read row groups {numbers[0]} to {numbers[-1]} of") as reader:
        for batch in reader.iter_batches(batch_size, numbers, names, use_threads=False):
            row_count += batch.num_rows
            if row_count > expected_count:
                break
            yield batch
        if row_count != expected_count and set(names) & set(reader.schema_arrow.names):
            raise BadData(
                f"{file} is damaged: its footer declares {expected_count:,} rows in the row groups "
                f"{numbers[0]} to {numbers[-1]}, but their pages hold {row_count:,}. Write the "
                "file again."
            )


def _read_footer(file: Location) -> tuple[pa.Schema, list[RowGroup]]:
    """Return the schema and the row groups that have rows."""
    with _open_file(file) as reader:
        metadata = reader.metadata
        counts = [metadata.row_group(number).num_rows for number in range(reader.num_row_groups)]
        starts = [0, *accumulate(counts)]
        groups = [RowGroup(file, n, count, starts[n]) for n, count in enumerate(counts) if count]
        return reader.schema_arrow, groups


def _read_value_ranges(group: RowGroup) -> dict[str, tuple[Any, Any]]:
    """Return the minimum and maximum of the numeric and string columns that have statistics."""
    ranges = {}
    with _open_file(group.file) as reader:
        types = {field.name: field.type for field in reader.schema_arrow}
        metadata = reader.metadata.row_group(group.number)
        for chunk in map(metadata.column, range(metadata.num_columns)):
            data_type, statistics = types.get(chunk.path_in_schema), chunk.statistics
            if data_type is None or statistics is None or not statistics.has_min_max:
                continue
            bounds = statistics.min_raw, statistics.max_raw
            if is_string(data_type):
                bounds = bounds[0].decode(errors="replace"), bounds[1].decode(errors="replace")
            elif isinstance(bounds[0], bytes) or pa.types.is_decimal(data_type):
                continue
            ranges[chunk.path_in_schema] = bounds
    return ranges


def _find_null_columns(file: Location) -> set[str]:
    null_counts = Counter[str]()
    with _open_file(file) as reader:
        for group in map(reader.metadata.row_group, range(reader.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                if chunk.statistics is not None and chunk.statistics.has_null_count:
                    null_counts[chunk.path_in_schema] += chunk.statistics.null_count
        return {name for name, count in null_counts.items() if count == reader.metadata.num_rows}


def _unify_schemas(schemas: Sequence[tuple[Location, pa.Schema]]) -> pa.Schema:
    """Return types that hold every file's values: integers in one file may be floats in another."""
    common = schemas[0][1]
    for file, schema in schemas[1:]:
        if not schema.equals(common):
            try:
                common = pa.unify_schemas([common, schema], promote_options="permissive")
            except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
                raise BadData(
                    f"The columns of {file} differ from earlier files': {error}"
                ) from error
    return common
