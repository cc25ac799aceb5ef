"""Making sure that all passes of a fit, its checkpoint and its lazy labels see the same rows.

The first full pass records a checksum for each span, and every later read of the span verifies it.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from .block import Block
from .checkpoint import Checkpoint
from .dataset import Dataset
from .location import SourceChangedError
from .read_records import ExpectedRows, MissingCounts, ReadRecord, SpanChecksums
from .source import Source

BlockRecords = tuple[tuple[int, ReadRecord], ...]


def list_record(block: Block) -> BlockRecords:
    """The step that collects the index of each block's first row, and its record."""
    return () if block.record is None or not block.size else ((block.start, block.record),)


class PassVerifier:
    def __init__(
        self, source: Source, has_columns: bool, bounds: Sequence[int], checkpoint: Checkpoint
    ) -> None:
        """`has_columns` tells whether weights or labels are matched to the rows by position."""
        # Parsed text is held for the fit only, and its lazy labels check the files' versions.
        self._source = None if source.costly else source
        self._bounds = bounds
        self._checkpoint = checkpoint
        self._checksums: np.ndarray | None = None
        self.missing = MissingCounts()
        #: Whether a full pass has been recorded.
        self.has_records = False
        self._content_checksum = source.content_checksum
        #: Whether every read must give the rows in the same order.
        self.is_ordered = has_columns or source.content_checksum is None

    @property
    def is_pending(self) -> bool:
        """Whether some checksums of the checkpoint have not been compared with the rows yet."""
        return self._checksums is not None and not self.has_records

    def load_checkpoint(self) -> None:
        """Expect the rows that the checkpoint was written for."""
        if self._content_checksum is not None:
            self._checkpoint.require({"the rows": self._content_checksum})
        self._checksums = self._checkpoint.span_checksums

    def expect(self, index: int) -> ExpectedRows:
        """Return what is known about the span at `index`."""
        checksums = () if self._checksums is None else self._checksums[index].tolist()
        return ExpectedRows(self._bounds[index + 1] - self._bounds[index], *checksums)

    def store_records(self, block_records: BlockRecords) -> None:
        """Keep the total of `list_record` over a full pass."""
        span_records = [ReadRecord()] * (len(self._bounds) - 1)
        for start, record in block_records:
            span_records[bisect_right(self._bounds, start) - 1] += record
        self.missing = sum(span_records, ReadRecord()).missing
        self.has_records = True
        if self.is_ordered:
            pairs = [(record.row_checksum, record.column_checksum) for record in span_records]
            self._checksums = np.array(pairs, np.uint32)
            self._checkpoint.span_checksums = self._checksums

    def apply_to(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the checksums that its later reads must match."""
        if self._source is None or not self._source.lazy:
            return dataset
        if self._checksums is None:
            return replace(dataset, source=self._source)
        checksums = SpanChecksums(self._bounds, self._checksums)
        return replace(dataset, source=self._source, checksums=checksums)

    @contextmanager
    def attribute_changes(self) -> Iterator[None]:
        """Report a mismatch with checksums from the checkpoint as a refusal of the checkpoint."""
        try:
            yield
        except SourceChangedError as error:
            if self.is_pending:
                raise self._checkpoint.make_mismatch_error("the rows or their weights") from error
            raise
