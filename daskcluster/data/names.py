"""The names of the rows of a small table."""

from typing import Any

from dask.task_spec import Task

from .dataset import Dataset
from .mapping import drain
from .source import pieces


def row_names(data: Dataset) -> list[str] | None:
    """The ids, else a DataFrame's index if it holds text."""
    source = data.source
    if source.ids is None:
        index = getattr(data.origin, "index", None) if source.in_memory and source.columns else None
        return None if index is None or index.dtype.kind in "iu" else list(map(str, index))
    spans = source.with_extra([source.ids]).result_spans(2**20, float("inf"))
    parts: dict[int, list[str]] = {}
    tasks = [Task(None, _ids, task) for task in spans.tasks]
    drain(spans._replace(tasks=tasks), source, parts.__setitem__)
    return [name for index in sorted(parts) for name in parts[index]]


def _ids(fetched: Any) -> list[str]:
    return [str(name) for piece in pieces(fetched) for name in piece.extra.column(0).to_pylist()]
