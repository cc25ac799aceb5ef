"""Greedy k-means++ on rows in memory."""

import math
from typing import NamedTuple

import numpy as np
from llvmlite.ir import Value

from .forms import Rows, SparseRows
from .jit import inlined, kernel
from .sparse import squared_distances
from .strips import EUCLIDEAN, PROBES, STRIP, Distance, measure, strips_of
from .vectors import I64, Builder, vectorised


class Cells(NamedTuple):
    """Parts of the rows. A seed is only measured against its own, so a step's time is a cell's."""

    #: Each part's rows. The first steps give each a seed.
    members: list[np.ndarray]
    #: A uniform number for each step. Later steps draw their cell with it, by cost.
    draws: np.ndarray


def greedy_seeds(
    rows: Rows,
    weights: np.ndarray,
    draws: np.ndarray,
    distance: Distance = EUCLIDEAN,
    cells: Cells | None = None,
) -> np.ndarray:
    """For each row of uniform `draws`, the best of that many rows drawn by weight and distance."""
    if isinstance(rows, SparseRows):
        return _sparse_seeds(rows, weights, draws, cells)
    order, starts, cell_draws = None, np.array([0, -(-len(rows) // STRIP)]), np.zeros(len(draws))
    if cells is not None:
        starts = np.cumsum([0, *(-(-len(cell) // STRIP) for cell in cells.members)])
        order, cell_draws = np.full(starts[-1] * STRIP, -1), cells.draws
        for start, cell in zip(starts * STRIP, cells.members, strict=False):
            order[start : start + len(cell)] = cell
        weights = weights[order] * (order >= 0)
    padded = np.pad(weights, (0, -len(weights) % STRIP))
    strips = strips_of(rows, rows.dtype.type if distance == EUCLIDEAN else np.float64, order)
    # A power of two changes no digit, and keeps squares in range.
    shift = 40 - math.frexp(max(strips.max(), -strips.min()))[1]
    for half in (shift // 2, shift - shift // 2):  # whole, it might overflow; np.ldexp is slow
        strips *= 2.0**half
    trials = -(-draws.shape[1] // PROBES) * PROBES
    chosen = np.empty(len(draws), np.int64)
    _greedy_seeds(
        strips,
        padded.reshape(-1, STRIP),
        starts,
        draws,
        cell_draws,
        *distance,
        np.zeros((trials, rows.shape[1]), strips.dtype),
        np.empty((np.diff(starts).max(), trials, STRIP), strips.dtype),
        np.ones((len(strips), STRIP), strips.dtype),
        np.empty((3, len(strips) + trials)),
        np.arange(2 * trials).reshape(2, trials),
        chosen,
    )
    # Neighbours side by side make later assignments quicker: fewer groups are in a row's reach.
    return chosen if order is None else order[np.sort(chosen)]


def _sparse_seeds(
    rows: SparseRows, weights: np.ndarray, draws: np.ndarray, cells: Cells | None
) -> np.ndarray:
    members, cell_draws = cells or Cells([np.arange(len(rows))], np.zeros(len(draws)))
    parts = [(rows.take(own, 0), weights[own], np.full(len(own), np.inf)) for own in members]
    costs, chosen = np.zeros(len(parts)), np.zeros(len(draws), np.int64)
    for step, draw in enumerate(draws):
        seeded = step >= len(parts)
        cell = int(_drawn(costs, cell_draws[step])) if seeded else step
        own, shares, nearest = parts[cell]
        picks = _drawn(shares * nearest, draw) if seeded else _drawn(shares, draw[:1])
        after = np.minimum(nearest, squared_distances(own, own[picks]).T)
        tried = (after * shares).sum(axis=1)
        best = tried.argmin()
        nearest[:], costs[cell], chosen[step] = after[best], tried[best], members[cell][picks[best]]
    return chosen


def _drawn(shares: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Places drawn by their shares. If all are 0, every distinct row is a seed, and any will do."""
    running = np.cumsum(shares)
    return np.searchsorted(running, draws * running[-1], "right") % len(shares)


@vectorised
def _add_cost(b: Builder, weights: Value, near: Value, other: Value, total: Value) -> None:
    """total[0] += a strip's weights . minimum(near, other)."""
    least = b.widen(b.smaller(b.read(near, I64(0), STRIP), b.read(other, I64(0), STRIP)))
    b.store(b.fadd(b.load(total), b.total(b.fmul(least, b.read(weights, I64(0), STRIP)))), total)


@inlined
def _first_above(running: np.ndarray, low: int, high: int, target: float) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if running[middle] > target else (middle + 1, high)
    return low


@kernel
def _greedy_seeds(
    strips: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    draws: np.ndarray,
    cell_draws: np.ndarray,
    kind: int,
    p: float,
    probes: np.ndarray,
    squares: np.ndarray,
    nearest: np.ndarray,
    floats: np.ndarray,
    integers: np.ndarray,
    chosen: np.ndarray,
) -> None:
    columns, n_cells, picks, sampled = strips.shape[1], len(starts) - 1, integers[0], integers[1]
    # Costs run up over the strips of each cell, and over the cells.
    running, over_cells, costs = floats[0], floats[1], floats[2]
    for step in range(len(draws)):
        cell, seeded, total = step, step >= n_cells, 0.0
        if seeded:
            for each in range(n_cells):
                over_cells[each] = total = total + running[starts[each + 1] - 1]
            if total == 0:  # every distinct row is a centre already
                chosen[step] = chosen[0]
                continue
            cell = _first_above(over_cells, 0, n_cells - 1, cell_draws[step] * total)
        first, last = starts[cell], starts[cell + 1]
        if not seeded:
            _run_up(weights, nearest, first, last, running)
        total, trials = running[last - 1], draws.shape[1] if seeded else 1
        for trial in range(trials):
            target = draws[step, trial] * total
            strip = _first_above(running, first, last - 1, target)
            reached, lane = running[strip - 1] if strip > first else 0.0, 0
            for i in range(STRIP):
                share = weights[strip, i] * nearest[strip, i]
                if share > 0 and reached <= target:
                    lane = i
                reached += share
            sampled[trial], costs[trial] = strip * STRIP + lane, 0.0
            for j in range(columns):
                probes[trial, j] = strips[strip, j, lane]
        for s in range(first, last):
            tried = squares[s - first]
            for trial in range(0, trials, PROBES):
                measure(strips[s], columns, probes, picks[trial:], kind, p, tried[trial])
            for trial in range(trials):
                _add_cost(weights[s], nearest[s], tried[trial], costs[trial:])
        best = 0
        for trial in range(trials):
            if costs[trial] < costs[best]:
                best = trial
        for s in range(first, last):
            for i in range(STRIP):
                square = squares[s - first, best, i]
                nearest[s, i] = min(nearest[s, i], square) if seeded else square
        _run_up(weights, nearest, first, last, running)
        chosen[step] = sampled[best]


@inlined
def _run_up(
    weights: np.ndarray, nearest: np.ndarray, first: int, last: int, running: np.ndarray
) -> None:
    for s in range(first, last):
        running[s] = running[s - 1] if s > first else 0.0
        _add_cost(weights[s], nearest[s], nearest[s], running[s:])
