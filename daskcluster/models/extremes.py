"""Each cluster's nearest or farthest rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.block import Block
from ..data.dataset import Dataset
from ..data.grid import Grid
from ..data.mapping import RowMap, drain
from ..data.progress import Progress
from ..extras import require
from .labelling import Labeller


class _Best(NamedTuple):
    """Some rows, the best of each cluster first."""

    labels: np.ndarray
    #: Distances, negated to find the farthest.
    keys: np.ndarray
    #: While a source's rows are uncounted, numbers start again in each span.
    spans: np.ndarray
    numbers: np.ndarray
    ids: np.ndarray

    def first(self, n: int) -> "_Best":
        order = np.lexsort((self.numbers, self.spans, self.keys, self.labels))
        picks = order[_ranks(self.labels[order]) < n]
        return _Best(*(column[picks] for column in self))


def extremes(
    data: Dataset,
    rows_by: Callable[[Callable[[Block], Any]], RowMap],
    labeller: Labeller,
    n: int,
    farthest: bool,
    progress: Progress,
) -> Any:
    require("tables", "pandas")
    import pandas as pd

    source, sign = data.source, -1 if farthest else 1
    data = replace(data, source=source.with_extra([source.ids] if source.ids else []))
    grid = source.grid and replace(source.grid, coords=None)
    rows = rows_by(partial(_in_block, labeller, n, sign, grid))
    spans = rows.spans(data, partial(_joined, n))
    uncounted, sizes, best = np.isnan(data.shape[0]), np.zeros(len(spans.tasks), int), []

    def receive(index: int, part: tuple[_Best, int]) -> None:
        found, sizes[index] = part
        best.append((found._replace(spans=found.spans + index * uncounted), 0))
        best[:] = [_joined(n, best)]
        progress.advance(int(sizes[index]))

    progress.begin(rows.stage, data.shape[0])
    try:
        drain(spans, data.source, receive)
    finally:
        progress.close()
    found = best[0][0]
    numbers = found.numbers + (sizes.cumsum() - sizes)[found.spans]
    columns = {"label": found.labels, "rank": _ranks(found.labels), "row": numbers}
    ids = list(found.ids) if source.ids else numbers
    if any(value is None for value in ids):  # pandas would round integers beside a null to floats
        ids = pd.Series(ids, dtype=object)
    return pd.DataFrame(columns | {"id": ids, "distance": np.abs(found.keys)})


def _ranks(labels: np.ndarray) -> np.ndarray:
    """Each one's place among its equals, for labels in order."""
    return np.arange(len(labels)) - np.searchsorted(labels, labels)


def _in_block(
    labeller: Labeller, n: int, sign: int, grid: Grid | None, block: Block
) -> tuple[_Best, int]:
    (labels,), distances = labeller.measure(block, with_distances=True)
    assert distances is not None
    keys = sign * distances
    # A cluster's n-th best among a few rows rules out most of the others, and spares the sorting.
    some = np.lexsort((keys[::32], labels[::32])) * 32
    nth = some[_ranks(labels[some]) == n - 1]
    limits = np.full(labels.max(initial=0) + 1, np.inf)
    limits[labels[nth]] = keys[nth]
    picks = np.flatnonzero(keys <= limits[labels])
    numbers, nothing = block.numbers_of(picks), np.zeros(len(picks), int)
    in_order = grid.flat_numbers(numbers) if grid else numbers
    best = _Best(labels[picks], keys[picks], nothing, in_order, numbers - block.start).first(n)
    ids = np.full(len(best.ids), None, object)
    if block.extra is not None:
        ids[:] = block.extra.column(0).take(best.ids).to_pylist()
    return best._replace(ids=ids), block.size


def _joined(n: int, parts: Iterable[tuple[_Best, int]]) -> tuple[_Best, int]:
    found, sizes = zip(*parts, strict=True)
    return _Best(*map(np.concatenate, zip(*found, strict=True))).first(n), sum(sizes)
