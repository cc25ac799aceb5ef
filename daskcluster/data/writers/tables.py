"""Labels as tables, beside ids or row numbers: CSV, or Parquet in one file or a folder."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from dask.task_spec import Task

from ..block import Block
from ..location import Location
from ..mapping import chunks_of
from ..outputs import PART_PATTERN, Output, writing_to
from ..source import Spans
from .job import LabelJob, counts_of
from .signatures import SIGNATURE

_MARK = b'{"daskcluster_labels": {"format": 1}}\n'
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?$"
#: A span is labeled and written in batches of about this many rows, however long it is.
_BATCH_ROWS = 2**20


class _Part(NamedTuple):
    records: np.ndarray
    extra: pa.Table | None

    def build_table(self, ids: str | None) -> pa.Table:
        """Return the output's columns, without `row`."""
        extra = {}
        if self.extra is not None:
            extra = dict(zip(self.extra.column_names, self.extra.columns, strict=True))
        columns = {} if ids is None else {ids: extra.pop(ids)}
        for name in self.records.dtype.names or ():
            columns[name] = _column(np.ascontiguousarray(self.records[name]))
        return pa.table(columns | extra)


class _SpanOutput(NamedTuple):
    """A span's tables, in memory or in an Arrow stream file, and its `counts_of`."""

    tables: list[pa.Table] | Path
    counts: np.ndarray


def _column(values: np.ndarray) -> pa.Array:
    """Numbers, with NaN as null. `pa.array` would import pandas: a fifth of a small job's time."""
    present = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(present), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _add_row_numbers(table: pa.Table, start: int) -> pa.Table:
    return table.add_column(0, "row", _column(np.arange(start, start + len(table))))


def _text(text: str) -> pa.Array:
    """A column of one string, likewise without pandas."""
    data = text.encode()
    ends = np.array([0, len(data)], np.int32)
    return pa.StringArray.from_buffers(1, pa.py_buffer(ends), pa.py_buffer(data))


def write_parquet(job: LabelJob, output: Output) -> None:
    _stream(job, output, _add_signature, pq.ParquetWriter)


def _add_signature(table: pa.Table) -> pa.Table:
    return table.replace_schema_metadata(SIGNATURE)


def write_csv(job: LabelJob, output: Output) -> None:
    _stream(job, output, _spreadsheet_safe, pyarrow.csv.CSVWriter)


def write_parquet_folder(job: LabelJob, output: Output) -> None:
    ids = job.data.source.ids
    spans = _parts(job, numbered=ids is None)
    with output.folder(lambda path: (path / "_SUCCESS").write_bytes(_MARK)) as folder:  # type: ignore[arg-type]
        digits, starts = max(5, len(str(len(spans.tasks)))), [0, *accumulate(spans.sizes)]
        tasks = [
            Task(None, _store, task, starts[index], ids, folder, f"part-{index:0{digits}}.parquet")
            for index, task in enumerate(spans.tasks)
        ]
        job.run(spans._replace(tasks=tasks), lambda _, counts: counts)


def write_frame(frame: Any, output: Output) -> None:
    """A small pandas DataFrame, as CSV or Parquet."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with output.file() as path:
        if output.place.suffixes[-1] == ".csv":
            pyarrow.csv.write_csv(_spreadsheet_safe(table), path)
        else:
            pq.write_table(table, path)


def is_label_folder(location: Location) -> bool:
    path = Path(location.url)
    marker = path / "_SUCCESS"
    if not (marker.is_file() and marker.read_bytes() == _MARK):
        return False
    return all(entry == marker or entry.match(PART_PATTERN) for entry in path.iterdir())


def _parts(job: LabelJob, numbered: bool = False) -> Spans:
    source = job.data.source
    extra = list(dict.fromkeys([*filter(None, [source.ids]), *job.keep]))
    if clash := [name for name in extra if name in (*job.names, *["row"] * (source.ids is None))]:
        raise ValueError(f"The output has a column {clash[0]!r} of its own. Rename the source's.")
    job.data = replace(job.data, source=source.with_extra(extra))
    if numbered:
        job.count_rows()
    if source.grid:
        spans = chunks_of(job.records_in_order())
        return spans._replace(tasks=[Task(None, _wrap_records, task) for task in spans.tasks])
    rows = replace(job.rows, step=partial(_part_of, job.rows.step))
    return rows.spans(job.data, _join_into_batches)


def _wrap_records(records: np.ndarray) -> list[_Part]:
    return [_Part(records, None)]


def _join_into_batches(parts: Iterable[_Part]) -> Iterator[_Part]:
    batch, row_count = [], 0
    for part in parts:
        batch.append(part)
        row_count += len(part.records)
        if row_count >= _BATCH_ROWS:
            yield _joined(batch)
            batch, row_count = [], 0
    if batch:
        yield _joined(batch)


def _part_of(records_of: Callable[[Block], np.ndarray], block: Block) -> _Part:
    return _Part(records_of(block), block.extra)


def _joined(parts: Sequence[_Part]) -> _Part:
    records, extras = zip(*parts, strict=True)
    return _Part(np.concatenate(records), None if extras[0] is None else pa.concat_tables(extras))


def _add_counts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    length = max(len(first), len(second))
    return np.pad(first, (0, length - len(first))) + np.pad(second, (0, length - len(second)))


def _store(
    parts: Iterable[_Part], start: int, ids: str | None, folder: Location, name: str
) -> np.ndarray:
    file, writer, counts = folder / name, None, np.zeros(0, np.int64)
    with writing_to(folder), ExitStack() as stack:
        for part in parts:
            table = part.build_table(ids)
            table = table if ids else _add_row_numbers(table, start)
            if len(table) or start == 0:
                with file.errors("write"):
                    if writer is None:
                        opened = stack.enter_context(file.fs.open(file.path, "wb"))
                        writer = stack.enter_context(pq.ParquetWriter(opened, table.schema))
                    writer.write_table(table)
            start += len(table)
            counts = _add_counts(counts, counts_of(part.records))
        with file.errors("write"):
            stack.close()
    return counts


def _collect_span(parts: Iterable[_Part], ids: str | None, directory: Path) -> _SpanOutput:
    """Return a span's tables. Several batches go to `directory`, if this worker can write there."""
    counts = np.zeros(0, np.int64)

    def iterate_tables() -> Iterator[pa.Table]:
        nonlocal counts
        for part in parts:
            counts = _add_counts(counts, counts_of(part.records))
            yield part.build_table(ids)

    remaining = iterate_tables()
    first_tables = list(islice(remaining, 2))
    if len(first_tables) > 1 and os.access(directory, os.W_OK):
        path = _spill_tables(chain(first_tables, remaining), directory)
        return _SpanOutput(path, counts)
    tables = [*first_tables, *remaining]
    return _SpanOutput(tables, counts)


def _spill_tables(tables: Iterable[pa.Table], directory: Path) -> Path:
    path, writer = directory / f"{uuid.uuid4().hex}.arrow", None
    with ExitStack() as stack:
        for table in tables:
            writer = writer or stack.enter_context(pa.ipc.new_stream(str(path), table.schema))
            for batch in table.combine_chunks().to_batches() or [_create_empty_batch(table.schema)]:
                writer.write_batch(batch)
    return path


def _create_empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def _load_tables(tables: list[pa.Table] | Path) -> Iterator[pa.Table]:
    if isinstance(tables, list):
        yield from tables
        return
    with pa.OSFile(str(tables)) as file:
        for batch in pa.ipc.open_stream(file):
            yield pa.Table.from_batches([batch])
    tables.unlink()


def _stream(
    job: LabelJob, output: Output, prepare: Callable[[pa.Table], pa.Table], kind: Any
) -> None:
    """Write spans in order. Those that come early wait on disk."""
    spans, ids = _parts(job), job.data.source.ids
    with output.file() as path, ExitStack() as stack:
        writer, schema, next_index, start = None, None, 0, 0
        pending: dict[int, list[pa.Table] | Path] = {}

        def write_table(table: pa.Table) -> None:
            nonlocal writer, schema, start
            if len(table) or (writer is None and next_index == len(spans.tasks) - 1):
                table = prepare(table if ids else _add_row_numbers(table, start))
                if writer is None:
                    schema = table.schema
                    writer = stack.enter_context(kind(str(path), schema))
                writer.write_table(table.cast(schema))
                start += len(table)

        def receive_span(index: int, span: _SpanOutput) -> np.ndarray:
            nonlocal next_index
            pending[index] = span.tables
            if index > next_index and isinstance(span.tables, list):
                pending[index] = _spill_tables(span.tables, path.parent)
            while next_index in pending:
                for table in _load_tables(pending.pop(next_index)):
                    write_table(table)
                next_index += 1
            return span.counts

        tasks = [Task(None, _collect_span, task, ids, path.parent) for task in spans.tasks]
        job.run(spans._replace(tasks=tasks), receive_span)


def _spreadsheet_safe(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""

    def safe(column: Any) -> Any:
        if pa.types.is_nested(column.type):
            raise ValueError("CSV cannot hold a column of lists. Write Parquet instead.")
        if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
            return column
        text = column.cast(pa.string())
        risky = pc.and_not(
            pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
        )
        return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)

    names = [safe(_text(name))[0].as_py() for name in table.column_names]
    return pa.table(list(map(safe, table.columns)), names)
