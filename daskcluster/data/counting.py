"""Sources whose length is unknown until they are read. Text is kept once it is parsed."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import numpy as np
from dask.task_spec import Task, TaskRef

from .progress import Progress
from .resources import CACHE_SHARE, has_memory, temporary_folder
from .runners import Threads, runner_for
from .source import ChunkedSource, Piece, Source, Spans, mask_rows, unique_name, whole


def counted(
    source: Source, cache: bool | Literal["auto"] | None = None, progress: Progress | None = None
) -> Source:
    """The source with a known number of rows, which takes a pass if it is unknown.

    A costly source's rows are held for later passes, unless `cache` is None: in memory as far as
    `cache` allows, and the rest in the temporary folder of whoever parsed them.
    """
    if not isinstance(source, ChunkedSource) or not math.isnan(source.shape[0]):
        return source
    chunks, holding = source.chunks, source.costly and cache is not None
    graph, name = dict(chunks.whole_graph()), unique_name("read")
    held = [(name, index) for index in range(len(chunks.tasks))]
    sizes = [(f"count-{name}", index) for index in range(len(chunks.tasks))]
    inspect_chunk = source.get_chunk_inspector()
    for key, size, task in zip(held, sizes, chunks.tasks, strict=True):
        if holding:
            graph[key] = Task(key, _Held, partial(task), cache)
            graph[size] = Task(size, len, TaskRef(key))
        else:
            graph[size] = Task(size, inspect_chunk, task)
    progress = progress or Progress()
    progress.begin("read, pass 1", len(sizes), "chunks")
    watchers = {key: lambda _: progress.advance(1) for key in sizes if progress.level}
    runner = runner_for(source)
    if isinstance(runner, Threads) and source.costly and len(sizes) > 1:
        runner.task_bytes = 2**27  # what parsing one range of text may need
    lengths, kept = runner.run(graph, sizes, held if holding else [], watchers)
    known = source.with_inspections(lengths)
    if holding:
        futures = {future.key: future for future in kept if not isinstance(future, _Held)}
        given = [TaskRef(key) for key in futures] or kept
        known.chunks = Spans([Task(None, _Held.rows, chunk) for chunk in given], lengths, futures)
    return known


class _Held:
    """A parsed chunk. A copy on a machine that cannot see its file parses the text again."""

    _lock = threading.RLock()
    #: Bytes that this process holds in memory.
    _in_memory = 0

    def __init__(self, parse: Callable[[], Any], cache: bool | str) -> None:
        piece = whole(parse())
        self._parse, self._length, self._path = parse, len(piece.values), ""
        self._arrays = [array for array in piece[:2] if array is not None]
        #: A table's totals rows. np.save cannot store a mask.
        self._masked_rows = np.flatnonzero(np.ma.getmask(piece.values)) // piece.values.shape[1]
        size = sum(array.nbytes for array in self._arrays)
        with self._lock:
            fits = has_memory(CACHE_SHARE * (_Held._in_memory + size))
            if cache is True or (cache and fits):
                self._account(size)
                weakref.finalize(self, self._account, -size)
                return
        handle, self._path = tempfile.mkstemp(".npy", "daskcluster-", temporary_folder())
        weakref.finalize(self, _remove, self._path)
        with os.fdopen(handle, "wb") as file:
            for array in self._arrays:
                np.save(file, np.asarray(array))
        self._arrays = [None] * len(self._arrays)

    def __len__(self) -> int:
        return self._length

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self._arrays if array is not None)

    def rows(self) -> Any:
        if not self._path:
            return Piece(*self._arrays)
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            piece = Piece(*(np.load(file) for _ in self._arrays))
            return mask_rows(piece, self._masked_rows.tolist())
        return self._parse()

    @classmethod
    def _account(cls, size: int) -> None:
        with cls._lock:
            cls._in_memory += size


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
