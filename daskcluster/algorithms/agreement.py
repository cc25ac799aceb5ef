"""How well two labellings agree, from the table of how often each pair of labels occurs."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..data.block import Block, whole_numbers
from ..data.dataset import Dataset, as_dataset, read
from ..data.passes import Blocks
from .scores import encoded

#: Pairs that may be listed before those that repeat are added up.
_MOST_LISTED = 2**23


class Contingency(NamedTuple):
    """The pairs that occur, and how often."""

    first: np.ndarray
    second: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(
        cls, first: np.ndarray, second: np.ndarray, counts: np.ndarray | None = None
    ) -> "Contingency":
        (rows, row_of), (columns, column_of) = encoded(first), encoded(second)
        width = max(1, len(columns))
        # Sorting values is several times as quick as sorting their places, and most counts are 1.
        cells, totals = np.unique(listed := row_of * width + column_of, return_counts=True)
        if counts is not None:
            repeated = np.flatnonzero(counts != 1)
            np.add.at(totals, np.searchsorted(cells, listed[repeated]), counts[repeated] - 1)
        row_of = cells // width
        return cls(rows[row_of], columns[cells - row_of * width], totals)

    def adjusted_rand(self) -> float:
        """In Python's integers, as counts of pairs outgrow 64 bits."""
        both, first, second, every = (
            _pairs_within(counts)
            for counts in (self.counts, *self._margins(), self.counts.sum(keepdims=True))
        )
        if both == first == second:
            return 1.0
        return 2 * (both * every - first * second) / ((first + second) * every - 2 * first * second)

    def normalized_mutual_info(self) -> float:
        margins, total = self._margins(), self.counts.sum()
        if all(len(margin) <= 1 for margin in margins):
            return 1.0
        first, second, joint = (
            -float((counts / total * np.log(counts / total)).sum())
            for counts in (*margins, self.counts)
        )
        return max(0.0, 2 * (first + second - joint) / (first + second))

    def _margins(self) -> list[np.ndarray]:
        return [
            np.bincount(encoded(side)[1], self.counts).astype(np.int64)
            for side in (self.first, self.second)
        ]


def _pairs_within(counts: np.ndarray) -> int:
    sizes, repeats = (each.tolist() for each in np.unique(counts, return_counts=True))
    return sum(n * (n - 1) * times for n, times in zip(sizes, repeats, strict=True))


@dataclass(frozen=True)
class _Parts:
    """Tables that are joined late, as each join sorts them all."""

    parts: tuple[Contingency, ...]

    def __add__(self, other: "_Parts") -> "_Parts":
        both = _Parts(self.parts + other.parts)
        lengths = [len(part.counts) for part in both.parts]
        due = len(lengths) > 64 or sum(lengths) > max(_MOST_LISTED, 2 * max(lengths))
        return _Parts((both.joined(),)) if due else both

    def joined(self) -> Contingency:
        return Contingency.of(*map(np.concatenate, zip(*self.parts, strict=True)))


def contingency_of(first: Any, second: Any) -> Contingency:
    """Of two NumPy or Dask arrays of one shape. Rows that either labels -1 are ignored."""
    if first.shape != second.shape and not np.isnan([*first.shape, *second.shape]).any():
        raise ValueError(f"The labellings have the shapes {first.shape} and {second.shape}.")
    first, second = (each if each.ndim == 1 else each.ravel() for each in (first, second))
    return _count_pairs(as_dataset(_convert_to_integers(first)[:, None]), second)


def contingency_of_series(first: Any, second: Any) -> Contingency:
    """Of two Dask Series, which are evaluated together if they derive from one DataFrame."""
    frame = first.map_partitions(_convert_to_frame, meta={"label": np.int64})
    return _count_pairs(read(frame, columns="label"), second)


def _convert_to_frame(labels: Any) -> Any:
    frame = labels.to_frame("label").reset_index(drop=True)
    return frame.assign(label=whole_numbers(labels.to_numpy()))


def _count_pairs(first: Dataset, second: Any) -> Contingency:
    with Blocks(replace(first, cache=False), 1, labels=second, keep_sparse=False) as blocks:
        contingency = blocks.reduce("agreement", _count).joined()
    if blocks.n_rows and not len(contingency.counts):
        raise ValueError(
            f"Each of the {blocks.n_rows:,} rows has the label -1 or no-data in one of the "
            "labelings, so none is left to compare. Give labelings that share a labeled row."
        )
    return contingency


def _convert_to_integers(labels: Any) -> Any:
    """Check float `labels` as labels. Read as rows, they would get the advice meant for rows."""
    if labels.dtype.kind != "f":
        return labels
    if hasattr(labels, "map_blocks"):
        return labels.map_blocks(whole_numbers, meta=np.empty(0, np.int64))
    return whole_numbers(labels)


def _count(block: Block) -> _Parts:
    assert block.labels is not None
    values = block.rows[:][:, 0]
    if np.abs(values).max(initial=0) >= 2**53:
        raise ValueError("Labels must be under 2**53. Number them from 0 first.")
    first = whole_numbers(values)
    return _Parts((Contingency.of(first[first != -1], block.labels[first != -1]),))
