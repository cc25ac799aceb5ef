"""A result for every row: computed now, lazily, or handed over chunk by chunk."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from .block import Block, Loader
from .dataset import Dataset
from .deferred import da, is_dask_array
from .faults import retried
from .grid import Grid
from .passes import Blocks
from .placement import check_for_gpu, ready_gpus
from .read_records import ExpectedRows
from .runners import check_locations_may_travel, hand_over, runner_for
from .source import ChunkedSource, Source, Spans, array_of, flat_graph
from .space import Space

#: Results keep a lazy input's chunks up to this size.
_LARGEST_RESULT = 2**28


@dataclass(frozen=True)
class RowMap:
    """A step that gives each row of a block a result, and how the rows are to be loaded."""

    stage: str
    step: Callable[[Block], Any]
    n_centres: int
    skip_missing: bool
    space: Space
    keep_sparse: bool
    device: str

    def shaped(self, data: Dataset, meta: np.ndarray, name: str) -> Any:
        """Results like the rows of `meta`, in the form of the input."""
        if data.lazy and meta.ndim == 1:
            apply = partial(self._applier(data, _joined, 1)[0], start=None)
            if (series := data.source.mapped_series(apply, meta.dtype, name)) is not None:
                return series
        return in_form_of(data.source.grid, self.flat(data, meta), name)

    def flat(self, data: Dataset, meta: np.ndarray) -> Any:
        """Results in the order of the rows: a Dask array for lazy data, else NumPy."""
        result_bytes = math.prod(meta.shape[1:]) * meta.itemsize
        if not data.lazy:
            with Blocks(
                replace(data, cache=False),
                self.n_centres,
                skip_missing=self.skip_missing,
                space=self.space,
                keep_sparse=self.keep_sparse,
                result_bytes=result_bytes,
                device=self.device,
            ) as rows:
                if rows.n_spans == 1 or not rows.shares_memory:
                    return _joined(rows.reduce(self.stage, partial(_alone, self.step)))
                results = np.empty((rows.n_rows, *meta.shape[1:]), meta.dtype)
                rows.reduce(self.stage, partial(_into, results, self.step))
                return results
        check_locations_may_travel(data.source, data.source.locations)
        lazy = array_of(self.spans(data, _joined, result_bytes), self.stage, meta, retried)
        if data.checksums is None or not isinstance(data.source, ChunkedSource):
            return lazy
        return _restore_chunks(lazy, data, _LARGEST_RESULT / result_bytes)

    def spans(self, data: Dataset, join: Callable[[Any], Any], result_bytes: int = 1) -> Spans:
        """Tasks that each `join` the results for the blocks of one span."""
        apply, target = self._applier(data, join, result_bytes)
        source = data.source
        source.check_files()
        if data.checksums is None:
            spans = source.result_spans(target, _LARGEST_RESULT / result_bytes)
            checksums = [None] * len(spans.tasks)
        else:
            spans = source.spans(data.checksums.bounds)
            checksums = data.checksums.values[:, 0].tolist()
        starts = [None if math.isnan(start) else start for start in (0, *accumulate(spans.sizes))]
        tasks = [
            Task(None, apply, task, start, ExpectedRows(size, checksum))
            for task, start, size, checksum in zip(
                spans.tasks, starts[:-1], spans.sizes, checksums, strict=True
            )
        ]
        return spans._replace(tasks=tasks)

    def _applier(
        self, data: Dataset, join: Callable[[Any], Any], result_bytes: int
    ) -> tuple[Any, int]:
        """The function from a span's rows to its result, and the rows that suit a span."""
        keep_sparse = self.keep_sparse and self.space.keeps_zeros
        if self.device != "cpu":
            check_for_gpu(data.source, data.n_features)
            ready_gpus(runner_for(data.source))
        shape = data.row_shape(self.space.widens, keep_sparse, self.device)
        target = data.block_rows(shape, data.shape[0], self.n_centres, result_bytes, self.device)
        load = data.loader(self.skip_missing, self.space, keep_sparse, target, self.device)
        load = replace(load, records_reads=data.checksums is not None)
        return partial(_load_and_apply, load, self.step, join), target


def in_form_of(grid: Grid | None, results: Any, name: str) -> Any:
    """From results in the order of the rows to the input's shape and coordinates."""
    return grid.labelled(grid.unflatten(results), name) if grid else results


def drain(spans: Spans, source: Source, consume: Callable[[int, Any], None]) -> None:
    """Run tasks on a source's rows. Each one's index and result go to `consume`, in any order."""
    hand_over(runner_for(source), spans.whole_graph(), dict(enumerate(spans.tasks)), consume)


def chunks_of(array: da.Array) -> Spans:
    """The array's chunks in C order, to drain."""
    tasks = [TaskRef((array.name, *place)) for place in np.ndindex(array.numblocks)]
    return Spans(tasks, array.chunks[0], flat_graph(array))


def _restore_chunks(results: da.Array, data: Dataset, max_rows: float) -> da.Array:
    """Return `results`, which come in a fit's spans, in the chunks of the input array."""
    sizes = tuple(data.source.chunks.sizes)  # type: ignore[attr-defined]
    if max(sizes) > max_rows:
        return results
    results = results.rechunk({0: sizes})
    if not (is_dask_array(data.origin) and math.isnan(data.origin.shape[0])):
        return results
    # Dask aligns an array of unknown chunk sizes only with another such array.
    chunks = ((math.nan,) * len(sizes), *results.chunks[1:])
    return da.Array(results.dask, results.name, chunks, dtype=results.dtype)


def _alone(step: Callable[[Block], Any], block: Block) -> tuple[Any]:
    return (step(block),)


def _into(results: np.ndarray, step: Callable[[Block], Any], block: Block) -> tuple[()]:
    """Joining the blocks' results at the end would hold them all twice."""
    results[block.start : block.start + block.size] = step(block)
    return ()


def _joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    arrays = list(parts)
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _load_and_apply(
    load: Loader,
    step: Callable[[Block], Any],
    join: Callable[[Any], Any],
    rows: Any,
    start: int | None,
    expected: ExpectedRows = ExpectedRows(),  # noqa: B008
) -> Any:
    return join(map(step, load(rows, start, expected)))
