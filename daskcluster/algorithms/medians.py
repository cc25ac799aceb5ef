"""Each cluster's median in each column, narrowed down by a histogram in every pass."""

import uuid
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.block import Block
from ..data.passes import Job, Pass
from ..kernels.histograms import LEAST, MOST, WEIGHT, histograms, merged
from ..kernels.nearest import Centres, assign
from .totals import Totals

#: Bins in all histograms together, which should stay in cache.
_MOST_BINS = 2**17


def medians(centres: Centres, totals: Totals, slack: float) -> Job[np.ndarray]:
    """The medians of these centres' clusters, as NumPy defines them if weights are repeats.

    Their summed squared error is within `slack`.
    """
    found, filled = centres.values.copy(), totals.weights > 0
    columns = found.shape[1]
    reach = totals.costs / np.where(filled, totals.weights, 1) / columns / 2
    low, high = found - reach[:, None], found + reach[:, None]
    bins = int(max(6, min(_MOST_BINS / found.size, totals.sizes.max(), 1024)))
    unknown, token = np.repeat(filled[:, None], columns, axis=1), uuid.uuid4().int
    while unknown.any():
        table = (yield Pass("medians", partial(_count, centres, token, low, high, bins))).table
        running = table[..., WEIGHT].cumsum(axis=2)
        half = running[..., -1:] / 2
        # The bins of the lower and the upper median, which differ if exactly half lies below.
        first = (running >= half * (1 - 1e-13)).argmax(axis=2)[..., None]
        last = (running > half * (1 + 1e-13)).argmax(axis=2)[..., None]
        lower, upper = (
            np.take_along_axis(table, at[..., None], 2)[:, :, 0] for at in (first, last)
        )
        is_split = (first != last)[..., 0]
        with np.errstate(invalid="ignore", divide="ignore"):  # in empty clusters
            between = (lower[..., MOST] + upper[..., LEAST]) / 2
            low = np.where(unknown, np.where(is_split, between, lower[..., LEAST]), found)
            high = np.where(unknown, np.where(is_split, between, lower[..., MOST]), found)
            above = (np.take_along_axis(running, first, 2) - half)[..., 0] / lower[..., WEIGHT]
            found = np.where(high > low, high - above * (high - low), low)
        unknown = high > low
        if np.square(high - low).sum() <= slack:
            break
    return totals.relocated(found)


@dataclass(frozen=True)
class _Counted:
    table: np.ndarray

    def __add__(self, other: "_Counted") -> "_Counted":
        return _Counted(merged(self.table, other.table))


def _count(
    centres: Centres, token: int, low: np.ndarray, high: np.ndarray, bins: int, block: Block
) -> _Counted:
    memo = block.notes
    owner, labels = memo.get("medians", (None, None))
    if owner != token:
        labels = assign(block.rows, centres).labels
        memo["medians"] = token, labels
    weights = np.ones(len(labels)) if block.weights is None else block.weights
    return _Counted(histograms(block.rows[:], labels, weights, low, high, bins))
