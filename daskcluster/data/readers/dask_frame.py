"""Dask DataFrames."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef

from ..deferred import is_a
from ..location import BadData
from ..options import Options
from ..source import ChunkedSource, Piece, Source, Spans, futures_in, mask_rows
from .column_types import SAMPLE_ROW_COUNT
from .frames import PandasTable, choose_sample_indices, get_row_cells
from .partition_checks import PartitionChecksum, RowSample, hash_checksums, inspect_partition
from .totals_row import (
    NEIGHBOR_COUNT,
    find_totals_rows,
    report_totals_rows,
    sum_columns,
)

#: The Dask expressions whose partitions are in memory: from_pandas, persist, and their columns.
_STORED_EXPRESSIONS = {"FromPandas", "FromGraph", "Projection"}
#: Those of read_csv and its columns. Each file starts a partition, and may have a totals row.
_FILE_EXPRESSIONS = {"FromMapProjectable", "ArrowStringConversion", "Projection"}
#: Of the temporary columns that hold attached weights and labels.
_ATTACHED_PREFIX = "__daskcluster_"
#: Up to this many short partitions make up a sample.
_MAX_SAMPLED_COUNT = 4


class DaskFrameSource(PandasTable, ChunkedSource):
    shape = (math.nan,)
    #: Dask Series that are evaluated with the frame, by their field in a Piece.
    _attached_columns: Mapping[str, Any] = MappingProxyType({})
    _requires_order = False
    #: Of the rows that the counting pass saw.
    _row_sample: RowSample | None = None

    def __init__(self, frame: Any, options: Options) -> None:
        self.has_exhaustive_samples = is_one_partition = frame.npartitions == 1
        node_types = _list_node_types(frame.expr)
        self._is_stored = node_types <= _STORED_EXPRESSIONS
        self._has_totals_per_partition = is_one_partition or node_types <= _FILE_EXPRESSIONS
        super().__init__(frame, options)
        if self.number_formats:  # so that an invalid cell is reported before any pass
            self.convert_frame(self._head)

    def get_sample_rows(self) -> pd.DataFrame:
        return self._head

    @cached_property
    def _head(self) -> pd.DataFrame:
        """A sample of the first partitions. Only computed if the features are not named."""
        take_sample = partial(_take_sample_rows, missing_values=self.default_format.missing_values)
        samples, row_count = list[pd.DataFrame](), 0
        for partition in self.frame.to_delayed():
            samples += self._compute([dask.delayed(take_sample)(partition)])
            row_count += len(samples[-1])
            if row_count >= SAMPLE_ROW_COUNT or (row_count and len(samples) >= _MAX_SAMPLED_COUNT):
                break
        return _concatenate_frames(samples)

    def _compute(self, tasks: Iterable[Any]) -> Sequence[Any]:
        """Compute on the cluster that holds the frame, if one does."""
        futures = futures_in(self.frame)
        return dask.compute(*tasks, scheduler=futures[0].client if futures else None)

    @cached_property
    def chunks(self) -> Spans:
        frame = self._needed_frame()
        for role, column in self._attached_columns.items():
            # One expression, so that Dask runs a shuffle that both depend on only once.
            frame = frame.map_partitions(_append_column, column, role, align_dataframes=False)
        # The optimizer may copy a shuffle for each set of columns that is taken from it.
        keeps_graph = bool(self._attached_columns) and _has_shuffle(frame)
        partitions = frame.to_delayed(optimize_graph=not keeps_graph)
        graph = dict(partitions[0].__dask_graph__()) | {f.key: f for f in futures_in(self.frame)}
        convert = self._light().convert_partition
        tasks = [Task(None, convert, TaskRef(part.key)) for part in partitions]
        return Spans(tasks, [math.nan] * len(tasks), graph)

    def attach_column(self, values: Any, role: str) -> Source | None:
        if not is_a(values, "dask.dataframe", "Series") or not _have_same_inputs(
            values, self.frame
        ):
            return None
        source = copy(self)
        source.__dict__.pop("chunks", None)
        source._attached_columns = {**self._attached_columns, role: values}
        return source

    def require_stable_order(self) -> Source:
        source = copy(self)
        source._requires_order = True
        return source

    def get_chunk_inspector(self) -> Callable[[Any], Any]:
        if self._is_stored:  # so it is deterministic
            return super().get_chunk_inspector()
        return partial(inspect_partition, self._requires_order)

    def with_inspections(self, inspections: Sequence[Any]) -> ChunkedSource:
        if self._is_stored:
            return super().with_inspections(inspections)
        checksums: Sequence[PartitionChecksum]
        checksums, samples = zip(*inspections, strict=True)
        source: Any = super().with_inspections([checksum.row_count for checksum in checksums])
        source.content_checksum = hash_checksums(checksums)
        if _has_unstable_rounding(self.frame):
            return source
        tasks = [
            Task(None, checksum.verify, task, self.name)
            for checksum, task in zip(checksums, source.chunks.tasks, strict=True)
        ]
        source.chunks = source.chunks._replace(tasks=tasks)
        source._row_sample = RowSample.merge(samples)
        return source

    def mapped_series(
        self, function: Callable[[Any], np.ndarray], dtype: np.dtype, name: str
    ) -> Any:
        apply = partial(self._light()._map_partition, function, self._row_sample, name)
        return self._needed_frame().map_partitions(apply, meta=(name, dtype))

    def _map_partition(
        self,
        function: Callable[[Any], np.ndarray],
        row_sample: RowSample | None,
        name: str,
        partition: pd.DataFrame,
    ) -> pd.Series:
        piece = self.convert_partition(partition)
        if row_sample is not None:
            row_sample.verify(piece, self.name)
        return pd.Series(function(piece), partition.index, name=name)

    def convert_partition(self, partition: pd.DataFrame) -> Piece:
        piece = self.convert_frame(partition)
        for role in ("weights", "labels"):
            if _ATTACHED_PREFIX + role in partition.columns:
                piece = piece._replace(**{role: partition[_ATTACHED_PREFIX + role].to_numpy()})
        if self.has_vectors or not len(partition):
            return piece
        if self._has_totals_per_partition and not self._is_stored:
            compute_sums = partial(sum_columns, piece.values)
            read_cells = partial(get_row_cells, partition)
            indices = find_totals_rows(
                piece.values, [0, -1], len(partition), compute_sums, read_cells
            )
            report_totals_rows(indices, self.name)
        else:  # a task does not know its position, so totals match by value
            indices = [
                index
                for index, row in self._totals_rows.items()
                if np.array_equal(piece.values[index], row, equal_nan=True)
            ]
        return mask_rows(piece, indices)

    @cached_property
    def _totals_rows(self) -> dict[int, np.ndarray]:
        """The values of the first (0) and the last (-1) row, where they are totals."""
        if self.has_vectors or not self._is_stored:  # partitions would be computed once more
            return {}
        partitions = self._needed_frame().to_delayed()
        ends = [partitions[0], partitions[-1]][: len(partitions)]
        samples = self._compute(map(dask.delayed(_take_edge_rows), ends))
        edge_rows = _concatenate_frames([rows for rows, _ in samples])
        values = self.convert_frame(edge_rows).values
        # Only a small frame is summed even if its edge rows are no larger than their neighbors.
        row_count = max(length for _, length in samples) * len(partitions)
        if len(partitions) <= 2:
            row_count = sum(length for _, length in samples)
        else:
            row_count = max(row_count, len(values) + 1)
        indices = find_totals_rows(
            values, [0, -1], row_count, lambda: self._column_sums, self._read_cells
        )
        report_totals_rows(indices, self.name)
        return {index: values[index] for index in indices}

    @cached_property
    def _column_sums(self) -> np.ndarray:
        sum_partition = dask.delayed(partial(_sum_partition, self._copy_schema().convert_frame))
        return np.sum(self._compute(map(sum_partition, self._needed_frame().to_delayed())), axis=0)

    def _read_cells(self, index: int) -> list[Any]:
        partition = self.frame.to_delayed()[index]
        return self._compute([dask.delayed(get_row_cells)(partition, index)])[0]

    def _needed_frame(self) -> Any:
        return self.frame[[self.labels[name] for name in self.required_columns]]

    def _light(self) -> "DaskFrameSource":
        light = self._copy_schema()
        light.__dict__["_totals_rows"] = self._totals_rows
        return light

    def _copy_schema(self) -> "DaskFrameSource":
        """Return a copy without the frame, for tasks."""
        light = copy(self)
        for name in ("frame", "_head", "_first_row", "chunks", "_attached_columns", "_row_sample"):
            light.__dict__.pop(name, None)
        return light


def _have_same_inputs(first: Any, second: Any) -> bool:
    """Return whether two Dask collections derive from the same data in equally many partitions."""

    def list_inputs(collection: Any) -> set[str]:
        return {node._name for node in collection.expr.walk() if not node.dependencies()}

    return first.npartitions == second.npartitions and list_inputs(first) == list_inputs(second)


def _list_node_types(expression: Any) -> set[str]:
    return {type(node).__name__ for node in expression.walk()}


def _has_shuffle(frame: Any) -> bool:
    names = _list_node_types(frame.expr.lower_completely())
    return any("Shuffle" in name or "P2P" in name for name in names)


def _has_unstable_rounding(frame: Any) -> bool:
    """Return whether `frame` has aggregates and a disk shuffle, which varies their sums' order."""
    base_names = {base.__name__ for node in frame.expr.walk() for base in type(node).__mro__}
    if base_names.isdisjoint({"ApplyConcatApply", "GroupByBase"}):
        return False
    return "DiskShuffle" in _list_node_types(frame.expr.lower_completely())


def _append_column(partition: pd.DataFrame, column: pd.Series, role: str) -> pd.DataFrame:
    if len(column) != len(partition):
        raise BadData(
            f"A partition of X has {len(partition):,} rows but {len(column):,} {role}. Apply the "
            "same filters and partitioning to both."
        )
    values = column.to_numpy(None if role == "labels" else float)
    return partition.assign(**{_ATTACHED_PREFIX + role: values})


def _concatenate_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1])


def _take_sample_rows(partition: pd.DataFrame, missing_values: frozenset[str]) -> pd.DataFrame:
    is_sampled = np.zeros(len(partition), bool)
    is_sampled[:SAMPLE_ROW_COUNT] = True
    for _, column in partition.items():
        is_sampled[choose_sample_indices(column, missing_values)] = True
    return partition[is_sampled]


def _take_edge_rows(partition: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the first and last rows of `partition`, and its length."""
    indices = np.arange(len(partition))
    is_edge = (indices <= NEIGHBOR_COUNT) | (indices[::-1] <= NEIGHBOR_COUNT)
    return partition[is_edge], len(partition)


def _sum_partition(convert: Callable[[pd.DataFrame], Piece], partition: pd.DataFrame) -> np.ndarray:
    return sum_columns(convert(partition).values)
