"""A block's rows as the GPU takes them: kept on the card, or sent to it at each use."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import getitem
from typing import Any

import numpy as np
import torch

from ..forms import DeviceRows, UnitRows
from ..rows import LARGEST_VALUE
from . import exact
from .card import Lease, card
from .nearest import Layout, labels_and_gaps_of, labels_of
from .results import CardAssignment, CardTable

#: Values that are widened to float64 at a time.
_WIDENED = 2**24


class CardRows(DeviceRows):
    """Stored rows, and a factor for each if they are of unit length. Both are in one place."""

    def __init__(self, stored: Any, factors: Any = None, lease: Lease | None = None) -> None:
        self._lease = lease
        self.stored, self.factors, self.shape = stored, factors, tuple(stored.shape)
        self.dtype = np.dtype(np.float32 if stored.itemsize < 8 and factors is None else np.float64)
        self.resident = isinstance(stored, torch.Tensor)
        self.nbytes = 0 if self.resident else self._size

    @classmethod
    def of(cls, rows: np.ndarray | UnitRows) -> "CardRows":
        return cls(rows.stored, rows.factors) if isinstance(rows, UnitRows) else cls(rows)

    @classmethod
    def in_place(cls, array: Any, unit: bool) -> "CardRows | None":
        """From contiguous floats in a GPU's memory, if all the rows are usable."""
        with card().turn():
            stored, factors = torch.from_dlpack(array).to(card().device), None
            if stored.data_ptr() % 16:  # kernels would then sum in another order
                stored = stored.clone()
            if len(stored) and not all(abs(float(v)) < LARGEST_VALUE for v in stored.aminmax()):
                return None
            if unit:
                factors = 1 / torch.linalg.vector_norm(stored, dim=1, dtype=torch.float64)
            return cls(stored, factors) if factors is None or factors.isfinite().all() else None

    def __getitem__(self, picks: Any) -> np.ndarray:
        stored, factors = self._each(card().gather if self.resident else getitem, picks)
        rows = stored.astype(self.dtype, copy=False)
        return rows if factors is None else rows * factors[:, None]

    def __reduce__(self) -> Any:
        return CardRows, tuple(self._each(card().download) if self.resident else self._parts)

    def take(self, picks: np.ndarray, axis: int) -> "CardRows":
        if not self.resident:
            return CardRows(*self._each(np.take, picks, axis))
        on_card = card().upload(picks)
        with card().interlude():
            return CardRows(*self._each(torch.index_select, axis, on_card))

    def kept(self, limit: float) -> "CardRows":
        if (lease := card().lease(self._size, limit)) is None:
            return CardRows(*self._each(card().download)) if self.resident else self
        stored, factors = self._parts if self.resident else self._each(card().upload)
        return CardRows(stored, factors, lease)

    def assign(self, centres: Any, weights: np.ndarray | None, wanted: Any) -> Any:
        layout, distances, gaps = centres.layout(Layout), None, None
        with self._turn(weights if wanted.totals else None) as (rows, factors, weighing):
            if wanted.gaps:
                labels, gaps = labels_and_gaps_of(rows, factors, layout)
            else:
                labels = labels_of(rows, factors, layout)
            if wanted.distances:
                distances, *totals = exact.measured(rows, factors, weighing, layout.centres, labels)
        table = CardTable(totals[0], card().download(totals[1]), layout) if wanted.totals else None
        return CardAssignment(labels, distances, gaps, table)

    def to_all_centres(self, centres: Any, dtype: type, root: bool) -> np.ndarray:
        values = centres.layout(Layout).centres
        with self._turn() as (rows, factors):
            result = rows.new_empty((len(rows), len(values)), dtype=getattr(torch, dtype.__name__))
            exact.to_all_centres(rows, factors, values, result, root)
        return card().download(result)

    def moments_about(self, weights: np.ndarray | None, point: np.ndarray) -> Any:
        step = max(1, _WIDENED // self.shape[1])
        with self._turn(weights, point.astype(np.float64)) as (rows, factors, weighing, middle):
            sums, squares = torch.zeros_like(middle), torch.zeros_like(middle)
            distances = middle.new_empty(len(rows))
            for part in (slice(start, start + step) for start in range(0, len(rows), step)):
                apart = (
                    rows[part] if factors is None else rows[part] * factors[part, None]
                ) - middle
                weighted = apart if weighing is None else apart * weighing[part, None]
                sums += weighted.sum(dim=0)
                squares += (products := weighted * apart).sum(dim=0)
                distances[part] = (products if weighing is None else apart * apart).sum(dim=1)
        return tuple(map(card().download, (sums, squares, distances)))

    @property
    def _parts(self) -> tuple[Any, Any]:
        return self.stored, self.factors

    @property
    def _size(self) -> int:
        return sum(part.nbytes for part in self._parts if part is not None)

    def _each(self, function: Any, *arguments: Any) -> list[Any]:
        return [None if part is None else function(part, *arguments) for part in self._parts]

    @contextmanager
    def _turn(self, *arrays: np.ndarray | None) -> Iterator[list[Any]]:
        """A turn at the card, with the rows, their factors and some arrays on it."""
        with card().passing:
            given = self._parts if self.resident else self._each(card().upload)
            beside = [None if array is None else card().upload(array) for array in arrays]
            with card().turn():
                yield [*given, *beside]
