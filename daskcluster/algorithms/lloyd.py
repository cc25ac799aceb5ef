"""Lloyd's algorithm."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..data.checkpoint import Slot
from ..data.passes import Blocks, Job
from .medians import medians
from .metrics import Metric
from .totals import Totals, sweep


@dataclass(frozen=True)
class Goal:
    """What a fit on all rows is asked for."""

    n_clusters: int
    metric: Metric
    max_iter: int
    #: On the summed squared shift of the centres: the user's `tol` times the data's variance.
    tol: float
    #: The type in which centres are returned.
    dtype: np.dtype
    keep_labels: bool = False

    def labelling(self, blocks: Blocks, n_runs: int) -> "Goal":
        return replace(self, keep_labels=blocks.keeps_labels and n_runs == 1)

    def rounded(self, centres: np.ndarray) -> np.ndarray:
        return centres.astype(self.dtype, copy=False).astype(np.float64, copy=False)


class Fit(NamedTuple):
    centres: np.ndarray
    #: Of all rows, under these very centres.
    totals: Totals
    n_iter: int
    converged: bool
    #: The cost at each step of the way.
    costs: tuple[float, ...]


def shift_within(before: np.ndarray, after: np.ndarray, limit: float) -> bool:
    """Whether the summed squared shift of the centres is within a limit."""
    size = 2**15 // before.shape[1] + 1  # the first few centres mostly tell, and all threads wait
    for start in range(0, len(before), size):
        apart = after[start : start + size] - before[start : start + size]
        limit -= float(np.einsum("ij,ij->", apart, apart))
        if not limit >= 0:
            return False
    return True


def step(centres: np.ndarray, totals: Totals, metric: Metric, slack: float) -> Job[np.ndarray]:
    """The centres of the clusters that `totals` sums up. Only medians need passes or `slack`."""
    if metric.centre == "median":
        return (yield from medians(metric.centres(centres), totals, slack))
    return metric.project(totals.means(centres), centres)


def lloyd(centres: np.ndarray, goal: Goal, slot: Slot) -> Job[Fit]:
    """Take exactly Lloyd's steps, until the shift is within `tol`, and measure where they end."""
    costs: tuple[float, ...] = ()
    centres, n_iter, converged, costs = slot.recall((centres, 0, False, costs))
    while True:
        slot.keep((centres, n_iter, converged, costs))
        last = converged or n_iter == goal.max_iter
        if last:
            centres = goal.rounded(centres)
        totals = yield sweep(
            "lloyd", centres, goal.metric, labels=goal.keep_labels and last, again=True
        )
        costs += (totals.cost,)
        if last and (totals.far is None or n_iter == goal.max_iter):
            return Fit(centres, totals, n_iter, converged, costs)
        before, centres = centres, (yield from step(centres, totals, goal.metric, goal.tol / 100))
        n_iter += 1
        converged = shift_within(before, centres, goal.tol)
        if converged and np.array_equal(before, goal.rounded(centres)):
            return Fit(before, totals, n_iter, converged, costs)  # they are measured already
        del before, totals  # at large k, each is as big as a block


class Settled(NamedTuple):
    #: Of the last sweep, without the sums, which take as much room as the centres.
    totals: Totals
    #: The centres one step after it.
    stepped: np.ndarray
    n_sweeps: int


def settle(centres: np.ndarray, metric: Metric, most: int, gain: float) -> Job[Settled]:
    """Lloyd's steps on a sample, until one lowers the cost by less than the fraction `gain`.

    Unlike a shift, that means the same in a wide cluster as in a narrow one.
    """
    cost, n_sweeps = np.inf, 0
    while True:
        totals = yield sweep("refine", centres, metric, again=True)
        centres = yield from step(centres, totals, metric, np.inf if gain else 0)
        n_sweeps += 1
        if n_sweeps == most or (totals.cost >= cost * (1 - gain) and totals.far is None):
            return Settled(Totals(totals.table[:, -3:].copy()), centres, n_sweeps)
        cost = totals.cost
        del totals
