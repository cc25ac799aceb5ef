"""What a writer is given: rows to label, and a tally of what it has written."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..counting import counted
from ..dataset import Dataset
from ..deferred import da
from ..mapping import RowMap, chunks_of, drain
from ..progress import Progress
from ..source import Spans

#: Labels in a chunk, where the choice is ours.
CHUNK_ROWS = 2**20


@dataclass
class LabelJob:
    data: Dataset
    #: Gives a record for each row: one or more labels, and perhaps a distance.
    rows: RowMap
    record: np.dtype
    keep: tuple[str, ...]
    progress: Progress
    #: Rows with each value of the first label, from -1 up.
    counts: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return self.record.names or ()

    def count_rows(self) -> None:
        self.data = replace(self.data, source=counted(self.data.source, progress=self.progress))

    def records(self) -> da.Array:
        """In the input's shape."""
        self.count_rows()
        flat = self.rows.flat(replace(self.data, lazy=True), np.empty(0, self.record))
        return flat if (grid := self.data.source.grid) is None else grid.unflatten(flat)

    def records_in_order(self) -> da.Array:
        """As one column in the input's order, which tiles are not in."""
        records = self.records()
        if records.ndim == 1:
            return records
        height = max(1, CHUNK_ROWS // math.prod(records.shape[1:]))
        return records.rechunk((height, *records.shape[1:])).ravel()

    def run(self, work: Spans | da.Array, consume: Callable[[int, Any], np.ndarray]) -> None:
        """Hand each chunk to `consume`, which returns the `counts_of` what is now written."""

        def tally(index: int, chunk: Any) -> None:
            counts = consume(index, chunk)
            self.counts[: len(counts)] += counts
            self.progress.advance(int(counts.sum()))

        self.progress.begin("labels", self.data.shape[0])
        drain(work if isinstance(work, Spans) else chunks_of(work), self.data.source, tally)


def counts_of(records: np.ndarray) -> np.ndarray:
    return np.bincount(records[(records.dtype.names or ())[0]].ravel() + 1)
