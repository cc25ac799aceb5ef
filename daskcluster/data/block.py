"""A block: rows as stored, turned into the checked floats that kernels take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from ..kernels.checksums import (
    CHECKSUM_MODULUS,
    compute_mask_correction,
    compute_sparse_checksum,
    scan_rows,
)
from ..kernels.devices import placed
from ..kernels.forms import Rows, SparseRows
from ..kernels.rows import LARGEST_VALUE, any_in_row, usable
from ..kernels.transpose import by_rows
from .deferred import is_cupy_array
from .grid import Grid
from .location import BadData
from .nodata import match_nodata
from .read_records import ExpectedRows, MissingCounts, ReadRecord
from .source import Piece, gathered, pieces, whole
from .space import Space

_LARGEST_WEIGHT = 1e60
_SKIP = 'To leave such rows out, use missing="skip".'


class Memo(dict[str, Any]):
    """Results for a later pass to reuse. Never needed, only quicker."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy starts empty: one made while a pass changes the contents would be torn."""
        return Memo, ()


@dataclass(slots=True)
class Block:
    #: The usable rows, and their weights if there are any.
    rows: Rows
    weights: np.ndarray | None
    #: The source's number for the block's first row.
    start: int
    #: Which of the block's rows are usable; None if all are.
    kept: np.ndarray | None = None
    #: Other columns of a table, for all rows, in a pyarrow Table.
    extra: Any = None
    #: The usable rows' labels, if they were given. Rows labelled -1 are not usable.
    labels: np.ndarray | None = None
    #: Only in a cache with room to spare.
    memo: Memo | None = None
    #: Only if the loader was asked for it.
    record: ReadRecord | None = None

    @property
    def size(self) -> int:
        """Rows in the source, usable or not."""
        return len(self.rows if self.kept is None else self.kept)

    @property
    def notes(self) -> Memo:
        """The memo, or without one a blank that nobody keeps."""
        return Memo() if self.memo is None else self.memo

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else values * self.weights

    def weights_of(self, picks: np.ndarray) -> np.ndarray:
        return np.ones(len(picks)) if self.weights is None else self.weights[picks]

    def numbers_of(self, picks: np.ndarray) -> np.ndarray:
        """The source's numbers for some usable rows."""
        return self.start + (picks if self.kept is None else np.flatnonzero(self.kept)[picks])

    def spread(self, values: np.ndarray, fill: Any) -> np.ndarray:
        """From a value for each usable row to one for each row of the source."""
        if self.kept is None:
            return values
        spread = np.full((self.size, *values.shape[1:]), fill, values.dtype)
        spread[self.kept] = values
        return spread

    def __sizeof__(self) -> int:
        """Lets a worker count cached blocks against its memory."""
        return sum(array.nbytes for array in (self.rows, self.weights) if array is not None)


def whole_numbers(labels: np.ndarray) -> np.ndarray:
    """Labels as int64. Masked ones are -1."""
    if labels.dtype.kind == "f":
        labels = np.ma.filled(labels, -1)
        if not np.isfinite(labels).all():
            raise BadData(
                "Labels must not be NaN, missing or infinite. Label such rows -1 to ignore them."
            )
        if (labels != np.round(labels)).any() or float(np.abs(labels).max(initial=0)) >= 2**63:
            raise BadData("Labels must be whole numbers under 2**63.")
    return np.ma.filled(labels.astype(np.int64, copy=False), -1)


def _on_host(values: Any) -> Any:
    return values.get() if is_cupy_array(values) else values


@dataclass(frozen=True, slots=True)
class Loader:
    """Makes blocks from one source's rows."""

    name: str
    n_stored: int
    #: The stored columns that are the features, if not all in their order.
    pick: np.ndarray | None
    feature_names: tuple[str, ...] | None
    grid: Grid | None
    dtype: np.dtype
    nodata: tuple[float, ...]
    skip_missing: bool
    space: Space
    keep_sparse: bool
    #: Longer pieces are cut to this many rows.
    most_rows: int
    device: str
    #: Whether each block gets a ReadRecord.
    records_reads: bool = False
    max_weight: float = _LARGEST_WEIGHT

    def __call__(
        self,
        fetched: Any,
        start: int | None,
        expected: ExpectedRows = ExpectedRows(),  # noqa: B008
        weights: Any = None,
        labels: Any = None,
    ) -> Iterator[Block]:
        """The blocks of a span, one at a time. `start` is None if the rows before are uncounted.

        Raises SourceChangedError if the rows are not those `expected`.
        """
        weights, labels = (v if v is None else _on_host(whole(v).values) for v in (weights, labels))
        offset = 0
        record = ReadRecord()
        for piece in self._split_pieces(fetched):
            span = slice(offset, offset + piece.values.shape[0])
            offset = span.stop
            if offset > expected.row_count:
                break
            if weights is not None:
                piece = piece._replace(weights=weights[span])
            if labels is not None:
                piece = piece._replace(labels=labels[span])
            block = self._block(piece, (start or 0) + span.start, start is not None)
            record += block.record or ReadRecord()
            yield block
        expected.verify(self.name, offset, record)

    def _split_pieces(self, fetched: Any) -> Iterator[Piece]:
        given = pieces(fetched)
        for piece in given if self.device == "cpu" else gathered(given, self.most_rows):
            size = piece.values.shape[0]
            if size <= 2 * self.most_rows:
                yield piece
                continue
            count = math.ceil(size / self.most_rows)
            for index in range(count):
                yield piece.cut(slice(size * index // count, size * (index + 1) // count))

    def _block(self, piece: Piece, start: int, counted: bool) -> Block:
        stored = piece.values[:, None] if piece.values.ndim == 1 else piece.values
        if stored.shape[1:] != (self.n_stored,):
            raise BadData(
                f"{self.name} is declared with {self.n_stored} columns, but has a chunk of shape "
                f"{stored.shape}."
            )
        stored = stored if self.pick is None else stored[:, self.pick]
        labels = None if piece.labels is None else whole_numbers(piece.labels)
        rows, kept, record = self._left_on_gpu(stored), None, None
        if rows is None:
            rows, kept, record = self._usable_rows(_on_host(stored), labels, start, counted)
        weights = (
            None if piece.weights is None else self._weights(piece.weights, kept, start, counted)
        )
        labels = labels if labels is None or kept is None else labels[kept]
        if record is not None:
            record = record.with_columns(start, weights, labels)
        rows = placed(rows, self.device)
        return Block(rows, weights, start, kept, piece.extra, labels, record=record)

    def _left_on_gpu(self, stored: Any) -> Rows | None:
        """Rows that are on a GPU already, unless some must be left out or scaled."""
        if self.device == "cpu" or self.nodata or self.space.widens or not is_cupy_array(stored):
            return None
        from ..kernels.cuda.rows import CardRows

        return CardRows.in_place(stored.astype(self.dtype, "C", copy=False), self.space.unit)

    def _usable_rows(
        self, stored: Any, labels: np.ndarray | None, start: int, counted: bool
    ) -> tuple[Rows, np.ndarray | None, ReadRecord | None]:
        """In the model's space, which they are if not all, and the record of reading them."""
        is_sparse = scipy.sparse.issparse(stored)
        checksum = 0
        if is_sparse and self.records_reads:  # the same whether or not the rows stay sparse
            checksum = compute_sparse_checksum(scipy.sparse.csr_array(stored), start)
        if is_sparse and not (self.keep_sparse and 0 not in self.nodata):
            stored = stored.toarray()
        rows: Any
        if scipy.sparse.issparse(stored):
            rows = SparseRows.checked(stored, self.dtype)
        else:
            rows = by_rows(np.asarray(stored), self.dtype)
        scans_dense_rows = self.records_reads and not is_sparse
        if scans_dense_rows:
            kept, checksum = scan_rows(rows, start)
        else:
            kept = usable(rows)
        absent = self._declared_absent(stored, has_nan=kept is not None)
        if labels is not None:
            absent = labels == -1 if absent is None else absent | (labels == -1)
        missing = MissingCounts()
        if kept is not None:
            unusable = np.flatnonzero(~kept if absent is None else ~(kept | absent))
            missing = self._check(rows, unusable, start, counted)
        if absent is not None and absent.any():
            kept = ~absent if kept is None else kept & ~absent
        if scans_dense_rows and kept is not None:
            checksum += compute_mask_correction(rows, start, kept)
        record = ReadRecord(checksum % CHECKSUM_MODULUS, 0, missing) if self.records_reads else None
        rows, zero = self.space.enter(rows if kept is None else rows.take(np.flatnonzero(kept), 0))
        if zero is not None:
            kept = np.ones(len(rows), bool) if kept is None else kept
            directionless = np.flatnonzero(kept)[zero]
            if not self.skip_missing:
                place = self._place(start + directionless[0], counted)
                raise BadData(f"{self.name} is all zeros in {place}, which has no cosine. {_SKIP}")
            rows, kept[directionless] = rows.take(np.flatnonzero(~zero), 0), False
        return rows, kept, record

    def _declared_absent(self, stored: Any, has_nan: bool) -> np.ndarray | None:
        is_sparse = scipy.sparse.issparse(stored)
        cells = np.ma.getmaskarray(stored) if isinstance(stored, np.ma.MaskedArray) else None
        for nodata in (mark for mark in self.nodata if has_nan or not math.isnan(mark)):
            values = stored.data if is_sparse else np.asarray(stored)
            marked = match_nodata(values, nodata)
            cells = marked if cells is None else cells | marked
        if cells is None or not cells.any():
            return None
        return SparseRows(stored).any_of(cells) if is_sparse else any_in_row(cells)

    def _check(self, rows: Rows, suspects: np.ndarray, start: int, counted: bool) -> MissingCounts:
        """Count the missing values in the rows at `suspects`, or raise unless they are skipped."""
        missing = MissingCounts()
        if self.skip_missing:
            suspect_rows = rows.take(suspects, 0)
            missing = MissingCounts.from_rows(suspect_rows)
            finite = usable(suspect_rows, np.inf)
            suspects = suspects if finite is None else suspects[finite]
        if not len(suspects):
            return missing
        row = rows[suspects[:1]][0].astype(float)
        column = int(np.argmin(np.abs(row) < LARGEST_VALUE))
        name = repr(self.feature_names[column]) if self.feature_names else column
        place, value = f"{self._place(start + suspects[0], counted)}, column {name}", row[column]
        if np.isfinite(value):
            raise BadData(
                f"{self.name} has {value:g} in {place}, over the limit of {LARGEST_VALUE:g}. "
                "Rescale the data, or declare the value as nodata."
            )
        raise BadData(
            f"{self.name} has {'NaN' if np.isnan(value) else 'infinity'} in {place}. {_SKIP}"
        )

    def _weights(
        self, stored: Any, kept: np.ndarray | None, start: int, counted: bool
    ) -> np.ndarray:
        weights = np.require(np.ma.filled(stored, 0), np.float64, ["C", "A"])
        wrong = ~((weights >= 0) & (weights <= self.max_weight))
        if kept is not None:
            wrong &= kept
        if wrong.any():
            row = int(wrong.argmax())
            raise BadData(
                f"The sample_weight is {weights[row]:g} in {self._place(start + row, counted)}. "
                f"Weights must be between 0 and {_LARGEST_WEIGHT:g}."
            )
        return weights if kept is None else weights[kept]

    def _place(self, number: int, counted: bool) -> str:
        if self.grid is None:
            return f"row {number}" + ("" if counted else " of one chunk")
        position = zip(self.grid.dims, self.grid.positions(np.array([number])), strict=True)
        return "the cell at " + ", ".join(f"{dim}={index[0]}" for dim, index in position)
