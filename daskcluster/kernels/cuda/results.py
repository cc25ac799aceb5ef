"""Results that stay on the card until something on the host needs them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .card import card
from .nearest import Layout


class CardTable(np.lib.mixins.NDArrayOperatorsMixin):
    """A table of totals that acts as an array. At large k, moving its sums outlasts the scan."""

    def __init__(self, sums: torch.Tensor, tallies: np.ndarray, about: Layout) -> None:
        self._sums, self._tallies, self._about = sums, tallies, about
        self.nbytes = sums.nbytes + tallies.nbytes

    def __len__(self) -> int:
        return len(self._tallies)

    def __getitem__(self, index: Any) -> np.ndarray:
        match index:
            case (picks, (-3 | -2 | -1 | slice(start=-3, stop=None, step=None)) as tally):
                return self._tallies[picks, tally]
            case np.ndarray(ndim=1):
                return np.hstack([card().gather(self._sums, index), self._tallies[index]])
        return np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.hstack([card().download(self._sums, pinned=True), self._tallies], dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """A table never changes, so one that is named as the output gives way to a new one."""
        if isinstance(options.get("out", [None])[0], CardTable):
            del options["out"]
        if ufunc is np.add and not options and list(map(type, inputs)) == [CardTable] * 2:
            first, second = inputs
            with card().interlude():
                sums = first._sums + second._sums
            return CardTable(sums, first._tallies + second._tallies, first._about)
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __reduce__(self) -> Any:
        return np.asarray, (np.asarray(self),)

    def apply_to_sums(self, function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
        """function(array library, sums, *arrays), worked out on the card."""
        about = self._about
        given = [about.centres if about.is_of(each) else card().upload(each) for each in arrays]
        with card().interlude():
            result = function(torch, self._sums, *given)
        return card().download(result, pinned=True)


class CardAssignment:
    """Acts as an `Assignment`. Most passes want its totals alone."""

    def __init__(
        self,
        labels: torch.Tensor,
        distances: torch.Tensor | None,
        gaps: torch.Tensor | None,
        totals: CardTable | None,
    ) -> None:
        self._labels, self._distances, self._gaps, self.totals = labels, distances, gaps, totals

    @cached_property
    def labels(self) -> np.ndarray:
        return card().download(self._labels)

    @cached_property
    def distances(self) -> np.ndarray:
        return np.empty(0) if self._distances is None else card().download(self._distances)

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.empty(0) if self._gaps is None else card().download(self._gaps)

    def farthest(self, count: int, among: np.ndarray | None) -> tuple[np.ndarray, ...]:
        assert self._distances is not None
        counted = None if among is None else card().upload(among)
        with card().interlude():
            distances = self._distances if counted is None else self._distances * counted
            some = distances.topk(min(count, len(distances)), sorted=False).values
            picks = torch.nonzero((distances >= some.min()) & (distances > 0))[:, 0]
            found = picks, self._labels[picks], distances[picks]
        return tuple(map(card().download, found))
