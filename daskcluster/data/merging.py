"""Merging totals in a tree whose shape depends only on their number, here or by tasks."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import add, iadd
from typing import Any, TypeVar

from dask.task_spec import Task, TaskRef

from .source import Graph

T = TypeVar("T")

_FAN_IN = 4


def merge(*parts: list[Any]) -> list[Any]:
    """Each part holds a total for each step of a pass. None of them is changed."""
    return _folded(iter(parts), False)


def merge_here(parts: Iterable[list[Any]], count: int) -> list[Any]:
    """What tasks would give, with each part added as soon as it comes."""
    coming = iter(parts)
    totals = _tree(coming, count, _folded)
    next(coming, None)  # lets whatever makes the parts come to its end
    return totals


def _folded(parts: Iterator[list[Any]], first_is_ours: bool) -> list[Any]:
    """A sum that we made is ours alone, so the rest may be added to it in place."""
    totals, join = next(parts), iadd if first_is_ours else add
    for part in parts:
        totals, join = [join(*pair) for pair in zip(totals, part, strict=True)], iadd
    return totals


def _tree(items: Iterator[T], count: int, join: Callable[[Iterator[T], bool], T]) -> T:
    """join(subtrees, whether the first of them is more than an item), from the leaves up."""
    if count == 1:
        return next(items)
    size = 1
    while size * _FAN_IN < count:
        size *= _FAN_IN
    sizes = [min(size, count - start) for start in range(0, count, size)]
    return join((_tree(items, own, join) for own in sizes), size > 1)


class MergeTasks:
    """Adds to a graph the tasks that merge subtrees of up to `most` totals. The rest is left."""

    def __init__(self, graph: Graph, name: str, keys: Sequence[Any], most: int) -> None:
        numbers = itertools.count()

        def plan(parts: Iterator[tuple[int, Any]], _: bool) -> tuple[int, Any]:
            sizes, nodes = map(list, zip(*parts, strict=True))
            size = sum(sizes)
            if size > most:
                return size, nodes
            key = (name, next(numbers))
            graph[key] = Task(key, merge, *map(TaskRef, nodes))
            return size, key

        _, self._top = _tree(((1, key) for key in keys), len(keys), plan)
        #: The keys of the subtrees.
        self.keys = _leaves(self._top)

    def finish(self, totals: dict[Any, list[Any]]) -> list[Any]:
        """Merge the top of the tree from the subtrees' totals, which are used up."""
        return _merged(self._top, totals)


def _leaves(node: Any) -> list[Any]:
    return [key for part in node for key in _leaves(part)] if isinstance(node, list) else [node]


def _merged(node: Any, totals: dict[Any, list[Any]]) -> list[Any]:
    return (
        merge(*(_merged(part, totals) for part in node))
        if isinstance(node, list)
        else totals.pop(node)
    )
