"""Passes over the data. Scheduling, caching, progress and pass counting live here.

An algorithm is a generator: it yields a `Pass` and is sent the total. Several can so share
their passes, and none needs to know where the rows are.
"""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from ..kernels.devices import device_for_sample, job_on
from ..kernels.forms import DeviceRows, Rows, SparseRows
from .beside import beside
from .block import Block, Memo
from .brief import map_where_held, was_brief
from .checkpoint import Checkpoint, digest_of_block, stamps_of
from .counting import counted
from .dataset import Dataset
from .layout import span_rows
from .merging import MergeTasks, merge, merge_here
from .placement import check_for_gpu, gpu_memory_limit, ready_gpus, visible_gpus
from .progress import Progress
from .read_records import MissingCounts
from .readers.memory import PartsSource
from .resources import ROOMY, has_memory, keep_freed_memory
from .runners import Cluster, Threads, hand_over, runner_for
from .source import Graph, Source, Spans, merge_graphs, nested, pieces, unique_name
from .space import Space
from .verification import PassVerifier, list_record

T = TypeVar("T")

#: Rows in this process go to a cluster if they make this many spans, or this much work.
_CLUSTER_SPANS, _CLUSTER_WORK = 32, 3e10
#: For one pass, they must also make this much work for each byte that travels.
_WORK_PER_BYTE = 4000
#: A GPU does about this many times the work of a CPU in the time that rows travel.
_GPU_SPEED = 300
#: How often such rows are sent again in one pass, after workers that held them have died.
_MOST_RESENDS = 5
#: A bulky total reaches the caller in at least this many parts.
_BULKY_PARTS = 16
#: Bytes that a row needs beside its values: weight or length, label, distance.
_ROW_EXTRAS = 20
#: Beside rows of so many bytes in memory, what the allocator keeps hardly counts.
_LARGE = 2**27


class Pass(NamedTuple):
    stage: str
    #: Reduces a block to a small total. Totals merge with `+`, in row order.
    step: Callable[[Block], Any]
    #: Whether the total holds many rows. Workers then hand them over in parts.
    bulky: bool = False


Job = Generator[Pass, Any, T]


class Blocks:
    """A dataset cut into blocks for one task. Its cache and threads last until it is closed.

    A Dask task reads a span of rows, and folds the totals of its blocks one at a time. Most spans
    are one block. `space` may be a function that learns it from passes over these very blocks.
    """

    def __init__(
        self,
        dataset: Dataset,
        n_centres: int,
        weights: Any = None,
        *,
        labels: Any = None,
        skip_missing: bool = False,
        space: Space | Callable[["Blocks"], Space] = Space(),  # noqa: B008
        keep_sparse: bool = True,
        progress: Progress | None = None,
        checkpoint: Checkpoint | None = None,
        result_bytes: int = 0,
        device: str = "cpu",
    ) -> None:
        self._device, self._job = device, ExitStack()
        if device != "cpu":
            check_for_gpu(dataset.source, dataset.n_features)
            visible_gpus()  # samples take this process's GPU, wherever the passes run
        self.progress, self.checkpoint = progress or Progress(), checkpoint or Checkpoint()
        if weights is not None and dataset.source.weights is not None:
            raise ValueError("Weights are given twice: by a column and by sample_weight.")
        known = space if isinstance(space, Space) else Space()
        keep_sparse = keep_sparse and known.keeps_zeros
        given = {"weights": weights, "labels": labels}
        given = {role: values for role, values in given.items() if values is not None}
        #: The names of the loader's inputs, which are part of a checkpoint's identity.
        self._roles = ["fetched", *given]
        source = dataset.source
        source.check_files()
        for role in list(given):
            if attached := source.attach_column(given[role], role):
                source = attached
                del given[role]
        was_counted = math.isnan(source.shape[0])
        source = source.require_stable_order() if given else source
        source = counted(source, dataset.cache, self.progress)
        self._dataset = dataset
        self.n_rows, self.n_columns, self.grid = source.shape[0], dataset.n_features, source.grid
        #: Whether the rows are not in memory.
        self.lazy, self._lazy_results = source.lazy, dataset.lazy
        #: The relative rounding error of a stored value.
        self.stored_precision = (
            float(np.finfo(source.dtype).eps) / 4 if source.dtype.kind == "f" else 0.0
        )
        self.row = dataset.row_shape(known is not space or not known.is_plain, keep_sparse)
        held = dataset.row_shape(known is not space or known.widens, keep_sparse, device)
        target = dataset.block_rows(held, self.n_rows, n_centres, result_bytes, device)
        self._bounds = source.cut(span_rows(self.n_rows, target) if source.streams else target)
        self.n_spans = len(self._bounds) - 1
        self._load = dataset.loader(skip_missing, known, keep_sparse, target, device)
        #: The rows, and what comes beside them under the names that the loader takes.
        self._sources = {"fetched": source} | {
            name: beside(values, source, "sample_weight" if name == "weights" else name)
            for name, values in given.items()
        }
        self._load = replace(self._load, records_reads=skip_missing or self._needs_checksums())
        self._verifier = PassVerifier(source, bool(given), self._bounds, self.checkpoint)
        self._in_place = all(each.private and not each.costly for each in self._sources.values())
        self._bytes = self.n_rows * (held.bytes + _ROW_EXTRAS)
        self._cache_policy: bool | str = False
        self._cached: Sequence[Any] = ()
        self._brief_kind: Any = None
        self._loads: tuple[Graph, list[Any]] | None = None
        self._runner = self._choose_runner(n_centres, result_bytes)
        self._gpu_room = 0 if device == "cpu" else ready_gpus(self._runner)
        self._check_identity(was_counted)
        if not isinstance(space, Space):
            learned = self.checkpoint.stage("space", lambda: space(self))
            self._load, self._loads = replace(self._load, space=learned), None
        self.space, self._cache_policy = self._load.space, dataset.cache

    @classmethod
    def of(
        cls,
        parts: Sequence[Rows],
        weights: np.ndarray | None,
        n_centres: int,
        result_bytes: int = 0,
    ) -> "Blocks":
        """Blocks of a sample, so that the same algorithms run on it."""
        source = PartsSource(
            [part.matrix if isinstance(part, SparseRows) else part for part in parts]
        )
        data = Dataset(source, cache=True)
        device = device_for_sample(data.shape[0], n_centres, data.n_features)
        blocks = cls(data, n_centres, weights, result_bytes=result_bytes, device=device)
        # A sampled row carries the weight of many, so the limit on the user's does not apply.
        blocks._load = replace(blocks._load, max_weight=math.inf)
        return blocks

    @property
    def n_passes(self) -> int:
        """Passes over the data, a begun one included."""
        return math.ceil(self.checkpoint.visits / self.n_spans)

    @property
    def local(self) -> bool:
        """Whether totals reach the caller without being copied."""
        return isinstance(self._runner, Threads)

    @property
    def shares_memory(self) -> bool:
        """Whether steps run in this process, whatever Dask's scheduler is."""
        return self.local and self._in_place

    @property
    def keeps_labels(self) -> bool:
        """Whether a fit's last pass should bring the labels along, which saves a pass for them."""
        return self.local and not self._lazy_results

    @property
    def missing(self) -> MissingCounts:
        """The rows that missing="skip" left out, once a pass has read them all."""
        return self._verifier.missing

    def describe_missing(self) -> str:
        return self.missing.describe(self._dataset.feature_names)

    def get_verified_dataset(self) -> Dataset:
        """Return the dataset, such that results for each row fail unless they see these rows."""
        return self._verifier.apply_to(self._dataset)

    def verify_checkpoint_rows(self) -> None:
        """Read the rows once if a resumed fit has not yet compared them all with its checkpoint."""
        if self._verifier.is_pending:
            visits = self.checkpoint.visits
            self._cache_policy = False
            self.reduce("check", _ignore_block)
            self.checkpoint.visits = visits

    def run(self, job: Job[T]) -> T:
        return self.run_together([job])[0]

    def run_together(self, jobs: Sequence[Job[T]]) -> list[T]:
        """Run jobs to their ends, reading the data once for each round of their passes."""
        results: list[Any] = [None] * len(jobs)
        totals: dict[int, Any] = dict.fromkeys(range(len(jobs)))
        while True:
            asked: dict[int, Pass] = {}
            for index in list(totals):
                try:
                    asked[index] = jobs[index].send(totals.pop(index))
                except StopIteration as end:
                    results[index] = end.value
            if not asked:
                return results
            totals = dict(zip(asked, self._pass(list(asked.values())), strict=True))

    def reduce(
        self, stage: str, step: Callable[[Block], T], bulky: bool = False, only: Sequence[int] = ()
    ) -> T:
        """One pass, or the part of one that visits `only` some spans."""
        return self._pass([Pass(stage, step, bulky)], only)[0]

    def close(self) -> None:
        self._cached, self._loads, self._sources = (), None, {}
        self._runner.close()
        self.progress.close()

    def __enter__(self) -> Self:
        self._job.enter_context(job_on(self._device))
        return self

    def __exit__(self, *_: object) -> None:
        self._job.close()
        self.close()

    def _needs_checksums(self) -> bool:
        """Rows in memory stay the same during a call, but may change before it is resumed."""
        unverified = [each for each in self._sources.values() if each.content_checksum is None]
        return any(source.lazy or self.checkpoint.place for source in unverified)

    def _choose_runner(self, n_centres: int, result_bytes: int) -> Threads | Cluster:
        if self._in_place and self.n_spans == 1:
            return Threads()
        runner = runner_for(*self._sources.values(), may_send=True)
        if self._in_place and isinstance(runner, Cluster):
            speed = 1 if self._device == "cpu" else _GPU_SPEED
            work = self.row.work(self.n_rows, n_centres) / speed
            worthwhile = self.n_spans >= _CLUSTER_SPANS or work >= _CLUSTER_WORK
            if result_bytes:  # the rows would travel for a single pass, and their results back
                worthwhile &= work >= _WORK_PER_BYTE * (self._bytes + self.n_rows * result_bytes)
            runner = runner if worthwhile and runner.can_cache(self._bytes) else Threads()
        if isinstance(runner, Threads):
            total_bytes = 8 * n_centres * self.n_columns
            span_bytes = self._bytes // self.n_spans  # a GPU's block is a whole span
            reading = 4 * min(span_bytes, 2**27) if self._device == "cpu" else 3 * span_bytes
            runner.task_bytes = reading + total_bytes
        return runner

    def _check_identity(self, was_counted: bool) -> None:
        """Make sure that a checkpoint is of these rows."""
        checkpoint = self.checkpoint
        visits = checkpoint.visits or self.n_spans * was_counted  # counting takes a pass
        if checkpoint.place:
            places = [place for source in self._sources.values() for place in source.locations]
            checkpoint.require({"the layout of the blocks": (self._bounds, self.row, self._roles)})
            checkpoint.require({"the files' sizes or times": stamps_of(places)})
            # Where rows may come in any order, only a file that already has this key needs it.
            if self._verifier.is_ordered or checkpoint.has("the first or last rows"):
                ends = self.reduce("check", digest_of_block, only=sorted({0, self.n_spans - 1}))
                checkpoint.require({"the first or last rows": ends})
            self._verifier.load_checkpoint()
            self._loads = None
        checkpoint.visits = visits

    def _should_cache(self) -> bool:
        if self._cached or self._cache_policy != "auto":
            return not self._cached and bool(self._cache_policy)
        return self._fits(self._bytes)

    def _fits(self, size: int) -> bool:
        if (self._in_place and self.n_spans == 1) or size <= self._gpu_room:
            return True
        on_gpu = self._device != "cpu" and self._sources["fetched"].on_gpu  # and better left there
        return not on_gpu and self._runner.can_cache(size - int(self._gpu_room))

    def _pass(self, passes: Sequence[Pass], only: Sequence[int] = ()) -> list[Any]:
        checkpoint, indices = self.checkpoint, only or range(self.n_spans)
        checkpoint.flush()
        if not only or checkpoint.visits % self.n_spans == 0:
            self.progress.begin(f"{passes[0].stage}, pass {self.n_passes + 1}", self.n_rows)
        checkpoint.visits = (checkpoint.visits if only else self.n_passes * self.n_spans) + len(
            indices
        )
        is_recording = self._load.records_reads and not only and not self._verifier.has_records
        if is_recording:
            passes = [*passes, Pass("record", list_record)]
        with self._verifier.attribute_changes():
            if isinstance(self._runner, Threads) and (self._in_place or self._cached):
                totals = self._pass_in_place(self._runner, [each.step for each in passes], indices)
            else:
                totals = self._pass_by_graph(passes, indices)
        if is_recording:
            self._verifier.store_records(totals.pop())
            self._expect_checksums()
        if self.progress.level and hasattr(totals[0], "cost"):
            self.progress.show_cost(min(getattr(total, "cost", math.inf) for total in totals))
        return totals

    def _expect_checksums(self) -> None:
        """Make later passes verify their spans, without building the read tasks again."""
        if self._loads is not None:
            graph, loads = self._loads
            loads = [
                Task(None, load.func, **load.kwargs | {"expected": self._verifier.expect(index)})
                for index, load in enumerate(loads)
            ]
            self._loads = graph, loads

    def _pass_in_place(
        self, threads: Threads, steps: Sequence[Any], indices: Sequence[int]
    ) -> list[Any]:
        fresh: list[Any] = [None] * self.n_spans
        caching = len(indices) == self.n_spans and self._should_cache()
        roomy, limit = caching and self._fits(2 * self._bytes), gpu_memory_limit()
        if roomy and self._cache_policy == "auto" and self._bytes > _LARGE and has_memory(ROOMY):
            keep_freed_memory()

        def total(index: int) -> list[Any]:
            start, stop = self._bounds[index : index + 2]
            read = {name: source.read(start, stop) for name, source in self._sources.items()}
            expected = self._verifier.expect(index)
            blocks: Iterable[Block] = self._load(start=start, expected=expected, **read)
            if caching:
                blocks = fresh[index] = _kept(blocks, roomy, limit)
            return _apply(steps, blocks)

        if self._cached:
            totals = _over_cached(threads, steps, [self._cached[index] for index in indices])
        else:
            totals = threads.map(total, indices)
        result = merge_here(self._counted_off(indices, totals), len(indices))
        if caching:
            self._cached = fresh
        return result

    def _pass_by_graph(self, passes: Sequence[Pass], indices: Sequence[int]) -> list[Any]:
        # Dask rebuilds what a dead worker held, except for rows that were sent from here.
        for _ in range(_MOST_RESENDS * any(source.in_memory for source in self._sources.values())):
            try:
                return self._by_the_quicker_graph(passes, indices)
            except CancelledError:
                self._cached, self._loads = (), None
        return self._by_the_quicker_graph(passes, indices)

    def _by_the_quicker_graph(self, passes: Sequence[Pass], indices: Sequence[int]) -> list[Any]:
        """Both merge alike. A pass is expected to be brief if the last of its kind was."""
        if not (self._cached and isinstance(self._runner, Cluster)):
            return self._submit(passes, indices)
        kind, started = [(each.stage, each.bulky) for each in passes], time.perf_counter()
        if kind == self._brief_kind:
            step = partial(_apply, [each.step for each in passes])
            held = [self._cached[index] for index in indices]
            parts = map_where_held(self._runner, passes[0].stage, step, held)
            totals = merge_here(self._counted_off(indices, parts), len(indices))
        else:
            totals = self._submit(passes, indices)
        brief = was_brief(time.perf_counter() - started, totals, len(indices))
        self._brief_kind = kind if brief else None
        return totals

    def _submit(self, passes: Sequence[Pass], indices: Sequence[int]) -> list[Any]:
        graph, blocks = self._block_tasks()
        kept = []
        if len(indices) == self.n_spans and self._should_cache():
            name, room = unique_name("block"), (self._fits(2 * self._bytes), gpu_memory_limit())
            kept = [(name, index) for index in indices]
            graph |= {key: Task(key, _kept, b, *room) for key, b in zip(kept, blocks, strict=True)}
            blocks = [TaskRef(key) for key in kept]
        name, shared = unique_name(passes[0].stage), unique_name("centres")
        graph[shared] = DataNode(shared, tuple(each.step for each in passes))
        keys = [(name, index) for index in indices]
        graph |= {key: Task(key, _apply, TaskRef(shared), blocks[key[1]]) for key in keys}
        watchers = {key: partial(self._advance, key[1]) for key in keys if self.progress.level}
        in_parts = any(each.bulky for each in passes) and isinstance(self._runner, Cluster)
        merges = MergeTasks(
            graph, f"merge-{name}", keys, len(keys) // (_BULKY_PARTS if in_parts else 1)
        )
        totals: dict[Any, list[Any]] = {}
        if len(merges.keys) == 1:
            (totals[merges.keys[0]],), cached = self._runner.run(graph, merges.keys, kept, watchers)
        else:
            parts = {key: TaskRef(key) for key in merges.keys}
            cached = hand_over(self._runner, graph, parts, totals.__setitem__, kept, watchers)
        if kept:
            self._cached = cached
            if self.local:  # parsed text may hang on them
                self._sources, self._loads = {}, None
        return merges.finish(totals)

    def _block_tasks(self) -> tuple[Graph, list[Any]]:
        if self._cached:
            return {future.key: future for future in self._cached}, [
                TaskRef(f.key) for f in self._cached
            ]
        if self._loads is None:
            reads = {role: self._read_tasks(source) for role, source in self._sources.items()}
            loads = []
            for index, start in enumerate(self._bounds[:-1]):
                inputs = {role: spans.tasks[index] for role, spans in reads.items()}
                expected = self._verifier.expect(index)
                loads.append(Task(None, self._load, start=start, expected=expected, **inputs))
            self._loads = nested(merge_graphs(list(reads.values())), loads)
        return dict(self._loads[0]), self._loads[1]

    def _read_tasks(self, source: Source) -> Spans:
        if not (source.in_memory and isinstance(self._runner, Cluster)):
            return source.spans(self._bounds)
        fetched = map(source.read, self._bounds[:-1], self._bounds[1:])
        futures = self._runner.client.scatter([list(pieces(span)) for span in fetched], hash=False)
        tasks = [TaskRef(future.key) for future in futures]
        return Spans(tasks, np.diff(self._bounds).tolist(), {f.key: f for f in futures})

    def _counted_off(self, indices: Sequence[int], totals: Iterable[T]) -> Iterator[T]:
        for index, of_span in zip(indices, totals, strict=True):
            self._advance(index)
            yield of_span

    def _advance(self, index: int, *_: Any) -> None:
        self.progress.advance(self._bounds[index + 1] - self._bounds[index])


def _kept(blocks: Iterable[Block], roomy: bool, gpu_limit: float) -> list[Block]:
    """Blocks for the cache. What they remember can take about as much room as their rows."""
    kept = []
    for block in blocks:
        rows = block.rows.kept(gpu_limit) if isinstance(block.rows, DeviceRows) else block.rows
        kept.append(replace(block, rows=rows, memo=Memo() if roomy else None))
    return kept


def _over_cached(
    threads: Threads, steps: Sequence[Any], spans: Sequence[list[Block]]
) -> Iterable[list[Any]]:
    """Each span's totals. Every block may take a thread, however few spans they came in."""
    owners = [index for index, span in enumerate(spans) for _ in span]
    done = threads.map(partial(_each, steps), [block for span in spans for block in span])
    for _, of_span in groupby(zip(owners, done, strict=True), itemgetter(0)):
        yield reduce(merge, map(itemgetter(1), of_span))


def _ignore_block(_: Block) -> tuple[()]:
    return ()


def _apply(steps: Sequence[Callable[[Block], Any]], blocks: Iterable[Block]) -> list[Any]:
    return reduce(merge, map(partial(_each, steps), blocks))


def _each(steps: Sequence[Callable[[Block], Any]], block: Block) -> list[Any]:
    if (
        sum(step is not list_record for step in steps) > 1
    ):  # jobs would only overwrite each other's memos
        block = replace(block, memo=None)
    return [step(block) for step in steps]
