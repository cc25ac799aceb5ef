"""CSV and TSV files, parsed in ranges of bytes side by side."""

import codecs
import io
import math
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from operator import attrgetter
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from dask.task_spec import Task

from ...kernels.text import last_record_end
from ..location import BadData, Location
from ..options import TEXT, Options
from ..resources import CACHE_SHARE, has_memory, temporary_folder
from ..source import ChunkedSource, Piece, Source, Spans, joined, mask_rows
from .arrow import convert_numbers
from .column_names import make_unique_names
from .column_types import SAMPLE_ROW_COUNT
from .columns import Table
from .delimited.footer import find_footer
from .delimited.layout import EmptyFile, Sample, detect_layout
from .delimited.parser import Parser
from .delimited.records import split_records
from .delimited.streams import (
    decompress_stream,
    detect_compression,
    detect_encoding,
    estimate_text_size,
)
from .number_text import NumberFormat, is_plain_number
from .totals_row import find_totals_rows, report_totals_rows, sum_columns

_RANGE_BYTES = 2**24
#: Parts that stay in cache are parsed twice as fast. Wider tables take longer ones.
_PART_BYTES, _PART_COLUMNS = 2**20, 512
_HEAD_BYTES, _TAIL_BYTES = 2**18, 2**13
_MAX_LINE_BYTES = 2**28
#: What parsing a compressed file in one task may need, for its text and two copies of its values.
_MAX_TASK_BYTES = 96 * 2**20
#: A table of more ranges is not examined for a totals row.
_MAX_TOTALS_RANGES = 64
#: The sample of a later file only has to locate its header.
_LATER_FILE_ROW_COUNT = 20


def open_files(files: Sequence[Location], options: Options) -> Source:
    options.allow(TEXT, "text")
    return TextSource(files, options)


class TextRange(NamedTuple):
    file: "TextFile"
    start: int
    #: None for a compressed file, which is parsed to its end.
    stop: int | None


class TextSource(Table, ChunkedSource):
    costly, shape = True, (math.nan,)

    def __init__(self, files: Sequence[Location], options: Options) -> None:
        self._options, self.name = options, str(files[0])
        self._first, self._later_locations = _open_first_file(files, options)
        layout, self.named = self._first.layout, self._first.layout.named
        columns = zip(*self._first.sample.rows, strict=True)
        self._samples: dict[str, Sequence[str]] = dict(
            zip(make_unique_names(layout.names), columns, strict=False)
        )
        self.has_exhaustive_samples = self._first.sample.is_complete and not self._later_locations
        self.select_columns(layout.names, options, layout.separator)
        # Rows that end in a separator give an unnamed column that nothing is ever written to.
        self.unverified_columns = tuple(
            name for name in self.unverified_columns if not name.startswith("Unnamed: ")
        )

    @cached_property
    def private(self) -> bool:  # type: ignore[override]
        return any(file.needs_unpacking for file in self._files)

    @cached_property
    def chunks(self) -> Spans:
        for file in self._files[1:]:
            self._check_columns(file)
        light = self._copy_for_tasks()
        ranges_by_file = [file.get_ranges() for file in self._files]
        all_ranges = [text_range for ranges in ranges_by_file for text_range in ranges]
        tasks = []
        for ranges in ranges_by_file:
            # Each file may have its own totals row, and so may all files together.
            scopes = [ranges, all_ranges] if len(self._files) > 1 else [ranges]
            scopes = [scope for scope in scopes if len(scope) <= _MAX_TOTALS_RANGES]
            for text_range in ranges:
                own_scopes = [scope for scope in scopes if text_range in (scope[0], scope[-1])]
                tasks.append(Task(None, partial(light._read_range, text_range, own_scopes)))
        return Spans(tasks, [math.nan] * len(tasks), {})

    def read_sample(self, name: str) -> Sequence[str]:
        return self._samples.get(name, ())

    def prefetch_samples(self, names: Sequence[str]) -> None:
        """Search the first and the last range for the columns that are empty in the first rows."""
        missing_values = self.default_format.missing_values
        empty_names = [
            name
            for name in names
            if missing_values.issuperset(self.read_sample(name)) and not name.startswith("Unnamed")
        ]
        if self.has_exhaustive_samples or not empty_names:
            return
        files = [file for file in self._files if set(empty_names) <= set(file.layout.names)]
        ranges = [*files[0].get_ranges()[:1], *files[-1].get_ranges()[-1:]] if files else []
        probe = copy(self)
        probe.column_types, probe.extra, probe.unverified_columns = {}, tuple(empty_names), ()
        tables = [
            table
            for file, start, stop in dict.fromkeys(ranges)
            for table in file.parse_text(file.read_text(start, stop), start, probe, {})
        ]
        for name in empty_names:
            cells = [cell for table in tables for cell in self._get_present_cells(table, name)]
            self._samples[name] = cells[:SAMPLE_ROW_COUNT]

    def convert_table(self, table: pa.Table, location: Location) -> Piece:
        for name in self.unverified_columns:
            self.verify_empty_column(name, self._get_present_cells(table, name), location)
        extra = table.select(self.extra) if self.extra else None
        numbers = table.select(list(self.column_types)).combine_chunks()
        return self.build_piece(
            table.num_rows, lambda name: convert_numbers(numbers.column(name).chunk(0)), extra
        )

    @cached_property
    def _files(self) -> list["TextFile"]:
        """The files that have any text. The first one settles the dialect of the others."""
        header = self._options.header
        options = replace(
            self._options,
            sep=self._first.layout.separator,
            header=self.named if header is None else header,
        )
        open_file = partial(_open_file, options=options, row_count=_LATER_FILE_ROW_COUNT)
        with ThreadPoolExecutor(8) as pool:
            files = [self._first, *filter(None, pool.map(open_file, self._later_locations))]
            list(pool.map(attrgetter("needs_unpacking"), files))  # each may take a request
        return files

    def _check_columns(self, file: "TextFile") -> None:
        names = make_unique_names(file.layout.names)
        has_columns = set(names).issuperset(self.required_columns)
        has_width = self.named or len(names) == len(self.column_names)
        if file.layout.named != self.named or not has_columns or not has_width:
            raise BadData(
                f"The columns of {file.location} differ from those of {self._first.location}. "
                "Choose files with the same columns, or the common ones with columns=."
            )

    def _copy_for_tasks(self) -> "TextSource":
        light = copy(self)
        light.number_formats = self.number_formats | self._find_numeric_extras()
        for name in ("_first", "_later_locations", "_files", "_samples", "locations"):
            light.__dict__.pop(name, None)
        return light

    def _find_numeric_extras(self) -> dict[str, NumberFormat]:
        """Return the formats of the copied columns of numbers. Codes such as 007 stay text."""
        formats = {}
        for name in set(self.extra) - {self.ids, *self.number_formats, *self.unverified_columns}:
            cells = set(self.read_sample(name)) - self.default_format.missing_values
            if not cells or any(re.fullmatch(r"0\d+|[+-]?\d{16,}|\+\d+", cell) for cell in cells):
                continue
            decimals = {each.decimal for each in self.number_formats.values()}
            decimal = "," if "," in decimals else "."
            if all(is_plain_number(cell, decimal) for cell in cells):
                formats[name] = replace(self.default_format, decimal=decimal)
        return formats

    def _get_present_cells(self, table: pa.Table, name: str) -> list[str]:
        column = table.column(name)
        missing_values = pa.array(sorted(self.default_format.missing_values))
        is_missing = pc.is_in(pc.utf8_trim_whitespace(column), missing_values)
        return column.filter(pc.invert(is_missing))[:SAMPLE_ROW_COUNT].to_pylist()

    def _read_range(self, text_range: TextRange, scopes: Sequence[Sequence[TextRange]]) -> Piece:
        """Parse a range, and mask a row at its edge that holds the totals of one of `scopes`."""
        file = text_range.file
        piece, edge_lines = file.parse(self, text_range.start, text_range.stop)
        totals_rows = set()
        for scope in scopes:
            totals_rows |= set(
                find_totals_rows(
                    piece.values,
                    [index for index in (0, -1) if scope[index] == text_range],
                    len(piece.values) if len(scope) == 1 else math.nan,
                    partial(self._sum_ranges, scope, text_range, piece),
                    lambda index: file.split_edge_record(edge_lines[index], index),
                )
            )
        report_totals_rows(totals_rows, file.location)
        return mask_rows(piece, list(totals_rows))

    def _sum_ranges(self, ranges: Sequence[TextRange], parsed: TextRange, piece: Piece) -> Any:
        others = (text_range for text_range in ranges if text_range != parsed)
        pieces = (file.parse(self, start, stop)[0] for file, start, stop in others)
        return sum((sum_columns(other.values) for other in pieces), sum_columns(piece.values))


class TextFile:
    def __init__(self, location: Location, options: Options, row_count: int) -> None:
        """Detect the layout from `row_count` rows. Raises EmptyFile if there are no records."""
        self.location, self._unpacked_path = location, ""
        self._compression: str | None = None
        #: The size of the plain text, once `_bounds` is known and unless it is compressed.
        self._size: int | None = None
        head, self._is_small = self._read_head()
        self.encoding = options.encoding or detect_encoding(head, self._is_small, location)
        #: Whether line breaks can be found among the bytes, unlike in UTF-16.
        self._is_splittable = "\n,".encode(self.encoding).endswith(b"\n,")
        errors = "surrogateescape" if self._is_splittable else "replace"
        text = head.decode(self.encoding, errors).removeprefix("\ufeff")
        if not self._is_small:
            text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
        self.layout, self.sample = detect_layout(text, self._is_small, row_count, options, location)
        encoding = self.encoding.removesuffix("-sig") if self._is_splittable else "utf-8"
        preamble = text[: self.layout.data_offset].encode(encoding, errors)
        self._start = len(preamble) + 3 * head.startswith(codecs.BOM_UTF8)
        value_count = len(self.layout.names) * max(head.count(b"\n"), head.count(b"\r"))
        #: The memory that parsing needs for each byte of text.
        self._expansion = 1 + 16 * min(value_count / len(head), 0.5)

    @cached_property
    def needs_unpacking(self) -> bool:
        """Whether it must be copied to plain UTF-8, in which a range can be read."""
        if not self._is_splittable:
            return True
        if self._compression is None or self._is_small:
            return False
        limit = int(_MAX_TASK_BYTES / self._expansion)
        with self.location.errors("read"):
            if self.location.size() > _RANGE_BYTES // 2:
                return True
            return estimate_text_size(self.location, self._compression, limit) > limit

    def get_ranges(self) -> list[TextRange]:
        return [TextRange(self, start, stop) for start, stop in pairwise(self._bounds)]

    def parse(self, table: TextSource, start: int, stop: int | None) -> tuple[Piece, list[bytes]]:
        """Return a range's rows, and the text at its two ends."""
        text = self.read_text(start, stop)
        tables = self.parse_text(text, start, table, table.number_formats)
        piece = joined([table.convert_table(parsed, self.location) for parsed in tables])
        return piece, [text[:_TAIL_BYTES], text[-_TAIL_BYTES:]]

    def read_text(self, start: int, stop: int | None) -> bytes:
        """Return the bytes of a range, without any footer."""
        with self.location.errors(f"read from byte {start} of"), ExitStack() as stack:
            text = self._read_bytes(self._open_stream(stack), start, stop)
        return text[: self._find_footer(text)] if stop in (None, self._size) else text

    def parse_text(
        self, text: bytes, start: int, table: Table, formats: dict[str, NumberFormat]
    ) -> Iterator[pa.Table]:
        count_lines = partial(self._count_lines, start)
        parser = Parser(table, formats, self.layout, self.encoding, self.location, count_lines)
        part_bytes = _PART_BYTES * math.ceil(len(table.required_columns) / _PART_COLUMNS)
        return parser.parse(text, part_bytes)

    def split_edge_record(self, text: bytes, index: int) -> list[str]:
        """Return the cells of the first (0) or last (-1) record in `text`."""
        lines = text.decode(self.encoding, "replace")
        records = list(split_records(lines, self.layout.separator))
        return records[index].cells if records else []

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"sample": Sample([], False)}
        state.pop("_bounds", None)
        return state

    @cached_property
    def _bounds(self) -> list[Any]:
        """Offsets of whole records. A small compressed file is one range, to its end at None."""
        if self._compression and not self.needs_unpacking:
            return [self._start, None]
        range_bytes = _RANGE_BYTES
        with self.location.errors("read"), ExitStack() as stack:
            if self.needs_unpacking:
                if self._compression and self.location.size() <= _RANGE_BYTES // 2:
                    range_bytes //= 8  # such text often has short numbers, which take 8 bytes each
                self._unpack(self._open_stream(stack))
            file = self._open_stream(stack)
            self._size = size = file.seek(0, os.SEEK_END)
            bounds = [min(self._start, size)]
            while size - bounds[-1] > range_bytes * 5 // 4:
                bounds.append(self._find_next_bound(file, bounds[-1], range_bytes, size))
            return bounds if bounds[-1] == size > self._start else [*bounds, size]

    def _open_stream(self, stack: ExitStack) -> IO[bytes]:
        if self._unpacked_path:
            return stack.enter_context(open(self._unpacked_path, "rb"))
        file = stack.enter_context(self.location.open())
        return decompress_stream(file, self._compression, stack, self.location)

    def _read_head(self) -> tuple[bytes, bool]:
        """Return at least twenty lines from the start of the text, and whether that is all."""
        with self.location.errors("read"), ExitStack() as stack:
            file = self._open_stream(stack)
            head = file.read(_HEAD_BYTES)
            if compression := detect_compression(head):
                self._compression = compression
                file = self._open_stream(stack)
                head = file.read(_HEAD_BYTES)
            while max(head.count(b"\n"), head.count(b"\r")) < 20 and len(head) < _MAX_LINE_BYTES:
                if not (more := file.read(len(head))):
                    break
                head += more
            return head, not file.read(1)

    def _read_bytes(self, file: IO[bytes], start: int, stop: int | None) -> bytes:
        if stop is not None:
            file.seek(start)
            return file.read(stop - start)
        file.read(start)
        parts, size = [], 0.0
        while part := file.read(_PART_BYTES):
            parts.append(part)
            size += len(part) * self._expansion
            if size > 2 * _MAX_TASK_BYTES and not has_memory(CACHE_SHARE * size):
                raise BadData(
                    f"{self.location} expands far more at its end than at its start, beyond the "
                    "memory limit. Decompress it first."
                )
        return b"".join(parts)

    def _unpack(self, stream: IO[bytes]) -> None:
        """A stream cannot be entered in the middle, so copy it to a plain temporary file."""
        handle, path = tempfile.mkstemp(".csv", "daskcluster-", temporary_folder())
        weakref.finalize(self, os.remove, path)
        with os.fdopen(handle, "wb") as plain:
            if self._is_splittable:
                shutil.copyfileobj(stream, plain)
            else:
                with io.TextIOWrapper(stream, self.encoding, newline="") as text:
                    while part := text.read(2**20):
                        plain.write(part.removeprefix("\ufeff").encode())
                self.encoding = "utf-8"
        self._unpacked_path = path

    def _find_next_bound(self, file: IO[bytes], start: int, range_bytes: int, size: int) -> int:
        """Only text can hide a line break in quotes, so a file of numbers need not be scanned."""
        has_text = len(self.layout.names) > sum(self.layout.shape.is_numeric)
        length = range_bytes
        while length <= _MAX_LINE_BYTES:
            window = length if has_text else min(length, 2**16 * (length // range_bytes) ** 2)
            file.seek(start + length - window)
            quote = '"' if has_text else "\0"
            if end := last_record_end(file.read(window), self.layout.separator[0], quote):
                return start + length - window + end
            if start + length >= size:
                return size
            length *= 2
        raise BadData(
            f"A row of {self.location} is over {_MAX_LINE_BYTES:,} bytes long. "
            "Is a quote left open?"
        )

    def _find_footer(self, text: bytes) -> int:
        """Return the offset at which the notes below the last row start, or else len(text)."""
        start = max(0, len(text) - _TAIL_BYTES)
        if start and (line_break := re.search(rb"\r\n?|\n", text[start:])):
            start += line_break.end()
        elif start:
            return len(text)
        tail = text[start:].decode(self.encoding, "surrogateescape")
        records = list(split_records(tail, self.layout.separator))
        index = find_footer(records, self.layout.shape, self.layout.separator)
        if index == len(records) or not any(self.layout.shape.is_numeric):
            return len(text)
        footer = tail[records[index].offset :]
        return len(text) - len(footer.encode(self.encoding.removesuffix("-sig"), "surrogateescape"))

    def _count_lines(self, start: int, offset: int) -> int:
        """Return the number of lines before the byte `start + offset`."""
        newline_count = return_count = 0
        with self.location.errors("read"), ExitStack() as stack:
            file = self._open_stream(stack)
            for position in range(0, start + offset, _RANGE_BYTES):
                part = file.read(min(_RANGE_BYTES, start + offset - position))
                newline_count += part.count(b"\n")
                return_count += part.count(b"\r")
        return max(newline_count, return_count)


def _open_file(location: Location, options: Options, row_count: int) -> TextFile | None:
    try:
        return TextFile(location, options, row_count)
    except EmptyFile:
        return None


def _open_first_file(
    locations: Sequence[Location], options: Options
) -> tuple[TextFile, Sequence[Location]]:
    """Return the first file that has rows, and the locations after it."""
    header_only = None
    for index, location in enumerate(locations):
        file = _open_file(location, options, SAMPLE_ROW_COUNT)
        if file and file.sample.rows:
            return file, locations[index + 1 :]
        header_only = header_only or file
    if header_only is None:
        raise BadData(f"{locations[0]} has no rows.")
    return header_only, ()
