"""Lloyd's fixed point on all rows in few passes, by iterating on the rows near a boundary.

Only those rows change cluster when the centres move a little. So a pass draws rows with a chance
that falls with their margin, and Lloyd's steps then run on the pass's exact totals plus the
changes seen among the drawn rows.
"""

import math
from functools import partial

import numpy as np

from ..data.block import Block
from ..data.checkpoint import Slot
from ..data.passes import Job
from ..kernels.nearest import Assignment, Centres, assign
from .lloyd import Fit, Goal, shift_within, step
from .sampling import Draw, Sample, Stream
from .totals import Totals, sweep

_MOST_STEPS = 100
#: Lloyd's steps keep their direction for a long time, so each adds this much of the last.
_MOMENTUM = 0.8


def finish(
    centres: np.ndarray, goal: Goal, band: float, size: int, stream: Stream, slot: Slot
) -> Job[Fit]:
    """Return the first centres that a Lloyd step on all rows moves by no more than `tol`.

    If that step provably changes no label, it is taken, and the centers are exact means.
    Each pass draws about `size` rows, and all whose margin is within `band`.
    """
    # A step within `tol` lowers no margin by more than this. Medians do not follow from totals.
    max_margin = None if goal.metric.centre == "median" else 2 * math.sqrt(goal.tol)
    # After a leap: the cost before it, and the plain step that it replaced.
    safe: tuple[float, np.ndarray] | None = None
    costs: tuple[float, ...] = ()
    centres, safe, costs = slot.recall((goal.rounded(centres), safe, costs))
    for n_iter in range(len(costs) + 1, goal.max_iter + 1):
        slot.keep((centres, safe, costs))
        draw = partial(_draw_block, band, size, stream / n_iter) if size else None
        totals = yield sweep(
            "finish",
            centres,
            goal.metric,
            labels=goal.keep_labels,
            draw=draw,
            gaps=bool(size),
            again=True,
            max_margin=max_margin,
        )
        costs += (totals.cost,)
        moved = goal.rounded((yield from step(centres, totals, goal.metric, goal.tol / 100)))
        converged = shift_within(centres, moved, goal.tol) and totals.far is None
        if converged or n_iter == goal.max_iter:
            break
        if safe and totals.cost > safe[0]:  # the drawn rows misled
            centres, safe = safe[1], None
        elif totals.draw is None or totals.far is not None:
            centres, safe = moved, None
        else:
            centres, safe = goal.rounded(_leap(centres, totals, goal)), (totals.cost, moved)
        totals.draw = None  # free it before the next is drawn
    totals.draw = None
    return _take_final_step(Fit(centres, totals, n_iter, converged, costs), moved)


def _take_final_step(fit: Fit, means: np.ndarray) -> Fit:
    """Move the centers to `means` if no label changes, in which case the totals need no pass."""
    boundary = fit.totals.boundary
    if boundary is None or fit.totals.far is not None or np.array_equal(fit.centres, means):
        return fit
    if not boundary.proves_same_labels(fit.centres, means):
        return fit
    totals = fit.totals.shift_centers(means - fit.centres)
    return Fit(means, totals, fit.n_iter, True, (*fit.costs[:-1], totals.cost))


def band_for(sample: Sample, centres: np.ndarray, share: float) -> float:
    """The margin within which rows must be sure to be drawn, for `share` of all rows to be."""
    found = assign(sample.rows, Centres(centres), gaps=True)
    low, high = 1e-9, 1.0
    for _ in range(12):
        band = (low * high) ** 0.5
        drawn = (_chances(found, band) * sample.weights).sum() / sample.weights.sum()
        low, high = (band, high) if drawn < share else (low, band)
    return low


def _chances(found: Assignment, band: float) -> np.ndarray:
    """band / margin, up to 1. The margin, gap / distance, suits wide and narrow clusters alike."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        chances = found.distances / found.gaps
    chances *= band
    return np.fmin(chances, 1, out=chances)


def _draw_block(band: float, size: int, stream: Stream, block: Block, found: Assignment) -> Draw:
    chances = _chances(found, band)
    if block.weights is not None:
        chances *= block.weights > 0
    return Draw.of(block, chances, size, size, stream)


def _leap(start: np.ndarray, exact: Totals, goal: Goal) -> np.ndarray:
    assert exact.draw is not None
    # No single row may stand for so many that it can drag a centre away.
    weights, chances = exact.draw.weights(least_chance=1 / max(2, len(exact.draw) / len(start) / 8))
    with exact.draw.blocks(len(start), weights) as blocks:
        return blocks.run(_steps_on_boundary(start, exact, weights * np.sqrt(1 - chances), goal))


def _steps_on_boundary(
    start: np.ndarray, exact: Totals, row_deviations: np.ndarray, goal: Goal
) -> Job[np.ndarray]:
    """`row_deviations` are the standard deviations that the draw gives the rows' weights."""
    metric = goal.metric
    drawn = yield sweep("boundary", start, metric, labels=True, again=True)
    frozen, first_labels = exact.table - drawn.table, np.concatenate(drawn.labels)
    # How far a unit of weight moves each center. Powers of the weights could underflow.
    cluster_weights = np.where(exact.weights > 0, exact.weights, np.inf)
    unit_shifts = np.sqrt(exact.costs / cluster_weights) / cluster_weights
    centres = metric.project(exact.means(start), start)
    motion = centres - start
    for _ in range(_MOST_STEPS):
        drawn = yield sweep("boundary", centres, metric, labels=True, again=True)
        table = drawn.table + frozen
        table[:, :-3] += (start - centres) * frozen[:, -2:-1]
        moved = metric.project(Totals(table).means(centres), centres)
        labels = np.concatenate(drawn.labels)
        changed = np.flatnonzero(labels != first_labels)
        shifts = row_deviations[changed] * unit_shifts[[labels[changed], first_labels[changed]]]
        noise = np.square(shifts).sum()
        if shift_within(centres, moved, max(goal.tol / 3, noise)):  # more steps would chase noise
            break
        plain = moved - centres
        motion = plain + _MOMENTUM * motion if (plain * motion).sum() > 0 else plain
        centres = metric.project(centres + motion, centres)
    return moved
