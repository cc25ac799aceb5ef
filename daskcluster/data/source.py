"""What every kind of input offers: a shape, and tasks that fetch spans of rows."""

from __future__ import annotations

import copy
import math
import uuid
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef

from .deferred import da
from .grid import Grid
from .location import Location, SourceChangedError
from .resources import may_be_distributed

Graph = dict[Any, Any]

#: Pieces smaller than this are joined, since each costs some Python in every pass.
_SMALL_PIECE = 2**20


def unique_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex}"


class Piece(NamedTuple):
    """Consecutive rows as stored. Tasks give an array, a piece, or pieces one after another."""

    values: Any
    weights: Any = None
    #: Other columns of a table, in a pyarrow Table.
    extra: Any = None
    labels: Any = None

    def cut(self, span: slice) -> Piece:
        return Piece(*(None if part is None else part[span] for part in self))


def mask_rows(piece: Piece, indices: Sequence[int]) -> Piece:
    if not indices:
        return piece
    mask = np.zeros(piece.values.shape, bool)
    mask[list(indices)] = True
    return piece._replace(values=np.ma.MaskedArray(piece.values, mask))


def pieces(fetched: Any) -> Iterable[Piece]:
    if isinstance(fetched, Piece):
        return [fetched]
    if isinstance(fetched, list | Iterator):
        return (piece for part in fetched for piece in pieces(part))
    return [Piece(fetched.tocsr() if hasattr(fetched, "tocsr") else fetched)]


def joined(parts: Sequence[Piece]) -> Piece:
    if len(parts) == 1:
        return parts[0]
    values, weights, extras, labels = zip(*parts, strict=True)
    if any(map(scipy.sparse.issparse, values)):
        stacked = scipy.sparse.vstack(list(map(scipy.sparse.csr_array, values)), "csr")
    else:
        stacked = (np.ma if any(map(np.ma.isMaskedArray, values)) else np).concatenate(values)
    extra = None
    if extras[0] is not None:
        import pyarrow as pa

        extra = pa.concat_tables(extras)
    return Piece(stacked, _concatenate_optional(weights), extra, _concatenate_optional(labels))


def _concatenate_optional(arrays: Sequence[Any]) -> np.ndarray | None:
    return None if arrays[0] is None else np.concatenate(arrays)


def gathered(parts: Iterable[Piece], most_rows: int) -> Iterator[Piece]:
    """Consecutive pieces joined, for as long as that gives no more than `most_rows`."""
    waiting, count = list[Piece](), 0
    for part in parts:
        if waiting and count + part.values.shape[0] > most_rows:
            yield joined(waiting)
            waiting, count = [], 0
        waiting.append(part)
        count += part.values.shape[0]
    if waiting:
        yield joined(waiting)


def whole(fetched: Any) -> Piece:
    return joined(list(pieces(fetched)))


class Spans(NamedTuple):
    """Tasks to nest in others, one for each span of rows, and what they refer to."""

    tasks: list[Any]
    #: NaN where unknown.
    sizes: Sequence[Any]
    graph: Graph
    #: A Dask collection whose keys the tasks use.
    base: Any = None

    def whole_graph(self) -> Graph:
        return merge_graphs([self])


def array_of(
    spans: Spans, name: str, meta: np.ndarray, wrap: Callable[[Task], Task] | None = None
) -> da.Array:
    """A Dask array with a chunk for each span, whose rows are like those of `meta`."""
    name, tasks, rest = unique_name(name), dict(spans.graph), meta.shape[1:]
    for index, task in enumerate(spans.tasks):
        key = (name, index, *(0 for _ in rest))
        tasks[key] = Task(key, np.asarray, task)
    tasks = {key: wrap(task) for key, task in tasks.items()} if wrap else tasks
    bases = [] if spans.base is None else [spans.base]
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=bases)
    return da.Array(graph, name, (tuple(spans.sizes), *((size,) for size in rest)), meta=meta)


def futures_in(collections: Any) -> list[Any]:
    if not may_be_distributed():
        return []
    from distributed import futures_of

    return futures_of(collections)


def flat_graph(*arrays: da.Array) -> Graph:
    """The optimised tasks, and the futures of anything persisted, which optimising drops.

    `dask.optimize` would fuse a copy of any common tasks into each array, and so evaluate
    them twice.
    """
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    optimized = arrays[0].__dask_optimize__(graph, [array.__dask_keys__() for array in arrays])
    return dict(optimized) | {future.key: future for future in futures_in(list(arrays))}


def merge_graphs(all_spans: Sequence[Spans]) -> Graph:
    """Return the tasks that several sources' spans refer to."""
    bases = [spans.base for spans in all_spans if spans.base is not None]
    graph = flat_graph(*bases) if bases else {}
    for spans in all_spans:
        graph |= spans.graph
    return graph


def nested(graph: Graph, tasks: Sequence[Task]) -> tuple[Graph, list[Task]]:
    """Move a chunk into the only one of `tasks` that needs it, so that its rows stay in cache.

    Several chunks for one task stay apart, to be computed side by side and retried one by one.
    """
    if any(isinstance(node, tuple | list) for node in graph.values()):
        return graph, list(tasks)  # tasks in Dask's older form do not say what they refer to
    nodes = (node for node in (*graph.values(), *tasks) if isinstance(node, Task | Alias))
    uses, graph = Counter(key for node in nodes for key in node.dependencies), dict(graph)

    def taken(key: Any) -> Any:
        node = graph.get(key)
        if uses[key] > 1 or not isinstance(node, Task | Alias):
            return key
        del graph[key]
        return taken(node.target) if isinstance(node, Alias) else node

    return graph, [
        task.substitute({key: taken(key) for key in task.dependencies})
        if len(task.dependencies) == 1
        else task
        for task in tasks
    ]


class Source:
    """Rows as they are stored. Simple sources only set some attributes and define `read`."""

    name = "X"
    #: The rows are NaN where their number is unknown.
    shape: tuple[Any, ...]
    dtype: np.dtype
    feature_names: tuple[str, ...] | None = None
    #: The files and folders that hold the rows.
    locations: tuple[Location, ...] = ()
    #: Further files that those refer to, such as the members of a VRT.
    indirect_locations: tuple[Location, ...] = ()
    #: What a worker must be able to import to read them.
    modules: tuple[str, ...] = ()
    #: Whether the rows are somewhere else than in memory.
    lazy = True
    #: Whether only this process can reach the rows.
    private = False
    #: Whether `read` only slices what this process holds.
    in_memory = False
    #: Whether the rows come in a GPU's memory.
    on_gpu = False
    #: Whether the rows take so long to decode that they must only be decoded once.
    costly = False
    #: Whether the source declares that NaN marks no-data.
    nan_is_nodata = False
    #: Whether the source has already turned the `nodata` option into NaN.
    takes_nodata = False
    #: Whether a long span comes in pieces, one after another, so that it need not fit in memory.
    streams = False
    #: Set by a source that verifies its own chunks, because their rows may come in any order.
    content_checksum: int | None = None
    #: Rows that are decoded together.
    chunk_rows = 1
    #: For sparse rows, the mean number of values in one.
    stored_per_row: float | None = None
    #: For rasters, where the rows lie.
    grid: Grid | None = None
    #: For tables: the columns in each role, and those that are in none.
    columns: tuple[str, ...] | None = None
    ids: str | None = None
    weights: str | None = None
    left_out: tuple[str, ...] = ()

    def read(self, start: int, stop: int) -> Any:
        raise NotImplementedError

    def read_all(self) -> Any:
        """Of a small source that defines `read`."""
        return whole(self.read(0, self.shape[0])).values

    def futures(self) -> list[Any]:
        """Those that hold some of the rows on a cluster."""
        return []

    def check_files(self) -> None:
        """Raise SourceChangedError if a local file that is still to be read has changed."""
        for location in () if self.in_memory else self.locations:
            if location.local:
                location.check_version()

    def attach_column(self, values: Any, role: str) -> Source | None:
        """Return these rows in pieces that carry `values` as their "weights" or "labels".

        Returns None unless `values` must come from the same evaluation as the rows.
        """
        return None

    def require_stable_order(self) -> Source:
        """Return these rows, failing if their order differs between reads."""
        return self

    def with_extra(self, names: Sequence[str]) -> Source:
        """The same rows, in pieces that carry these columns too."""
        if names:
            raise ValueError(f"{self.name} is not a table, so it has no columns {list(names)}.")
        return self

    def cut(self, target: int) -> list[int]:
        """Bounds of spans of about `target` rows that follow the stored chunks."""
        count, size = self.shape[0], self.chunk_rows
        if size == 1:
            return bounds_of([count], target, 1)
        return bounds_of((min(size, count - start) for start in range(0, count, size)), target, 2)

    def spans(self, bounds: Sequence[int]) -> Spans:
        graph: Graph = {}
        tasks = []
        name, size = unique_name("read"), self.chunk_rows
        for start, stop in pairwise(bounds):
            first, last = start // size * size, min(-(-stop // size) * size, self.shape[0])
            if (first, last) == (start, stop):
                tasks.append(self._reading(None, start, stop))
            else:  # spans that share a chunk share its decoding
                key, span = (name, first, last), slice(start - first, stop - first)
                graph[key] = self._reading(key, first, last)
                tasks.append(Task(None, _part, TaskRef(key), last - first, span))
        return Spans(tasks, np.diff(bounds).tolist(), graph)

    def result_spans(self, target: int, most: float) -> Spans:
        """The spans that results for each row come in: about `target` rows, and under `most`."""
        return self.spans(self.cut(target))

    def mapped_series(
        self, function: Callable[[Any], np.ndarray], dtype: np.dtype, name: str
    ) -> Any:
        """A lazy Series of `function`'s values for each chunk, if rows have a lazy index."""
        return None

    def _reading(self, key: Any, start: int, stop: int) -> Task:
        if self.in_memory:  # so that a task carries its own rows, not all of them
            return Task(key, Piece, *whole(self.read(start, stop)))
        return Task(key, self.read, start, stop)


class ChunkedSource(Source):
    """Rows that can only be fetched a whole chunk at a time, by tasks."""

    @cached_property
    def chunks(self) -> Spans:
        raise NotImplementedError

    def get_chunk_inspector(self) -> Callable[[Any], Any]:
        """Return the function that the counting pass applies to each chunk."""
        return _count_rows

    def with_inspections(self, inspections: Sequence[Any]) -> ChunkedSource:
        """Return this source with a known row count, given each chunk's inspection."""
        known = copy.copy(self)
        known.shape = (sum(inspections), *self.shape[1:])
        known.chunks = self.chunks._replace(sizes=list(inspections))
        return known

    def futures(self) -> list[Any]:
        return futures_in([self.chunks.graph, self.chunks.base])

    def cut(self, target: int) -> list[int]:
        return bounds_of(self.chunks.sizes, target, 2)

    def spans(self, bounds: Sequence[int]) -> Spans:
        chunks, name, tasks = self.chunks, unique_name("chunk"), []
        edges, graph = [0, *accumulate(chunks.sizes)], dict(chunks.graph)
        nothing = np.empty((0, *self.shape[1:]), self.dtype)
        for start, stop in pairwise(bounds):
            parts = []
            while start < stop:
                index = bisect_right(edges, start) - 1
                first, last, chunk = edges[index], edges[index + 1], chunks.tasks[index]
                if (start > first or stop < last) and isinstance(chunk, Task):
                    graph[name, index] = Task((name, index), whole, chunk)
                    chunk = TaskRef((name, index))
                span = slice(start - first, min(stop, last) - first)
                parts.append(Task(None, _part, chunk, last - first, span))
                start = last
            tasks.append(Task(None, _grouped, *parts) if parts else Task(None, Piece, nothing))
        return Spans(tasks, np.diff(bounds).tolist(), graph, chunks.base)

    def result_spans(self, target: int, most: float) -> Spans:
        """Results keep the input's chunks, unless those would be too large to hold."""
        too_large = max(self.chunks.sizes) > most and not math.isnan(self.shape[0])
        return self.spans(self.cut(target)) if too_large and self.grid is None else self.chunks


def bounds_of(chunks: Iterable[int], target: int, tolerance: float) -> list[int]:
    """Group small chunks up to `target` rows, and split those over `tolerance` times as long."""
    bounds, end = [0], 0
    for size in chunks:
        if end > bounds[-1] and end + size - bounds[-1] > target:
            bounds.append(end)
        if size > tolerance * target:
            count = math.ceil(size / target)
            bounds.extend(end + size * part // count for part in range(1, count + 1))
        end += size
    return bounds if end == bounds[-1] and end > 0 else [*bounds, end]


def _count_rows(chunk: Any) -> int:
    return sum(piece.values.shape[0] for piece in pieces(chunk))


def _part(chunk: Any, declared: int, span: slice) -> Piece:
    piece = whole(chunk)
    if piece.values.shape[0] != declared:
        raise SourceChangedError(
            f"A chunk has {piece.values.shape[0]} rows but is declared with {declared}. Correct "
            "the array's shape, or call persist() on a collection that is not deterministic."
        )
    return piece if span == slice(0, declared) else piece.cut(span)


def _grouped(*parts: Piece) -> Piece | list[Piece]:
    size = sum(getattr(part.values, "nbytes", 0) for part in parts)
    return list(parts) if size >= _SMALL_PIECE * len(parts) else joined(parts)
