"""What a read of some rows observed, and the check that a later read observes the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..kernels.checksums import CHECKSUM_MODULUS, scan_rows
from ..kernels.forms import Rows, SparseRows
from .location import SourceChangedError

_MAX_LISTED_COLUMNS = 5


@dataclass(frozen=True, slots=True)
class MissingCounts:
    """The rows that missing="skip" left out."""

    row_count: int = 0
    #: For each column, the number of those rows in which it is NaN or infinite.
    column_counts: np.ndarray | int = 0

    @classmethod
    def from_rows(cls, rows: Rows) -> "MissingCounts":
        if not len(rows):
            return cls()
        if isinstance(rows, SparseRows):
            columns = rows.matrix.indices[~np.isfinite(rows.matrix.data)]
        else:
            columns = np.flatnonzero(~np.isfinite(rows[:])) % rows.shape[1]
        return cls(len(rows), np.bincount(columns, minlength=rows.shape[1]))

    def __add__(self, other: "MissingCounts") -> "MissingCounts":
        return MissingCounts(
            self.row_count + other.row_count, self.column_counts + other.column_counts
        )

    def describe(self, feature_names: Sequence[str] | None) -> str:
        """Return sentences that name the columns with the most missing values, if there are any."""
        if isinstance(self.column_counts, int):
            return ""
        order = np.argsort(-self.column_counts, kind="stable")[:_MAX_LISTED_COLUMNS]
        names = feature_names or range(len(self.column_counts))
        listed = ", ".join(
            f"{names[index]!r} ({self.column_counts[index]:,} rows)"
            for index in order
            if self.column_counts[index]
        )
        return (
            f"The columns with the most missing values are {listed}. Fill them in, or leave them "
            "out, in a table with exclude=."
        )


@dataclass(frozen=True, slots=True)
class ReadRecord:
    """Records of consecutive blocks add up to that of their span."""

    row_checksum: int = 0
    #: Of the weights and labels.
    column_checksum: int = 0
    missing: MissingCounts = MissingCounts()

    def with_columns(self, start: int, *columns: np.ndarray | None) -> "ReadRecord":
        """Return this record with the checksum of `columns`, for a block at row index `start`."""
        checksums = [
            scan_rows(column.astype(np.float64, copy=False)[:, None], start)[1]
            for column in columns
            if column is not None
        ]
        return replace(self, column_checksum=sum(checksums) % CHECKSUM_MODULUS)

    def __add__(self, other: "ReadRecord") -> "ReadRecord":
        return ReadRecord(
            (self.row_checksum + other.row_checksum) % CHECKSUM_MODULUS,
            (self.column_checksum + other.column_checksum) % CHECKSUM_MODULUS,
            self.missing + other.missing,
        )


class ExpectedRows(NamedTuple):
    """What is known about a span before it is read. NaN and None mean unknown."""

    row_count: float = math.nan
    row_checksum: int | None = None
    column_checksum: int | None = None

    def verify(self, source_name: str, row_count: int, record: ReadRecord) -> None:
        if row_count != self.row_count and not math.isnan(self.row_count):
            raise SourceChangedError(
                f"A block of {source_name} has {row_count:,} rows but is declared with "
                f"{self.row_count:,}. The data is damaged, or has changed since it was opened."
            )
        if self.row_checksum not in (None, record.row_checksum):
            raise make_changed_error(source_name)
        if self.column_checksum not in (None, record.column_checksum):
            raise make_changed_error(f"The sample_weight or labels of {source_name}")


class SpanChecksums(NamedTuple):
    """The rows that a fit saw, which its lazy labels must see too."""

    bounds: Sequence[int]
    #: One row for each span: its row checksum and its column checksum.
    values: np.ndarray


def make_changed_error(source_name: str) -> SourceChangedError:
    return SourceChangedError(
        f"{source_name} has changed since it was first read, or is not deterministic. Keep files "
        "unchanged until all lazy results are computed. If a Dask collection gives other rows on "
        "each evaluation, call persist() on it or write it to a file. Then fit again."
    )
