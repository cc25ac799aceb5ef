"""Local search that gets past Lloyd's poor optima: Fritzke's breathing k-means, on a budget."""

import numpy as np

from ..data.passes import Job
from ..kernels.nearest import nearest_others
from .lloyd import Settled, settle
from .metrics import Metric
from .sampling import Stream
from .totals import sweep

#: Whatever the budget, the search ends after this many sweeps.
_MOST_SWEEPS = 1000
#: A breath that lowers the cost by less than this fraction makes the next one shallower.
_GAIN = 2e-4


def search(
    centres: np.ndarray, metric: Metric, budget: float, stream: Stream, at_least: float = 0
) -> Job[Settled]:
    """Add centres to the costliest clusters and drop the least useful, for `budget` sweeps.

    It ends sooner if that stops paying, but not before `at_least` sweeps.
    """
    k, budget = len(centres), min(budget, _MOST_SWEEPS)
    best = current = yield from settle(centres, metric, max(2, min(30, int(budget / 4))), 1e-3)
    spent = best.n_sweeps
    depth = min(max(7, k // 8), k // 2)
    while depth and spent < budget and best.totals.cost > 0:
        current = yield from _breath(current, depth, metric, stream / spent)
        spent += current.n_sweeps
        if current.totals.cost > best.totals.cost * (1 - _GAIN):
            depth = depth * 2 // 3 if depth > 7 else depth - 1
        if current.totals.cost < best.totals.cost:
            best = current
        if not depth and spent < at_least:
            depth, current = min(5, k // 2), best
    return best


def _breath(state: Settled, depth: int, metric: Metric, stream: Stream) -> Job[Settled]:
    _, centres, n_sweeps = yield from settle(_split(state, depth, metric, stream), metric, 4, 3e-3)
    utilities = (yield sweep("search", centres, metric, utilities=True)).utilities
    centres = _pruned(centres, utilities, depth)
    state = yield from settle(centres, metric, 12, 1e-3)
    return state._replace(n_sweeps=n_sweeps + 1 + state.n_sweeps)


def _split(state: Settled, count: int, metric: Metric, stream: Stream) -> np.ndarray:
    """Put a twin, a little to one side, beside each of the costliest centres."""
    totals, centres, _ = state
    # Luck keeps a failed breath from being repeated.
    luck = 1 + (stream / "luck").uniforms(len(centres)) / 2
    costliest = np.argsort(-totals.costs * luck, kind="stable")[:count]
    spread = totals.costs[costliest] / np.maximum(totals.weights[costliest], 1e-300)
    sides = stream.uniforms(count * centres.shape[1]).reshape(count, -1) - 0.5
    spread /= centres.shape[1]
    sides *= 0.03 * (spread if metric.centre == "median" else np.sqrt(spread))[:, None]
    grown = np.concatenate([centres, centres[costliest] + sides])
    grown[costliest] -= sides
    return metric.project(grown)


def _pruned(centres: np.ndarray, utilities: np.ndarray, count: int) -> np.ndarray:
    """Drop the least useful centres. Each one's nearest neighbour stays, to take its rows."""
    idle_first = np.argsort(utilities, kind="stable")
    candidates = idle_first[: 2 * count]
    dropped: list[int] = []
    spared = set()
    for centre, neighbour in zip(candidates, nearest_others(centres, candidates)[0], strict=True):
        if centre not in spared and len(dropped) < count:
            dropped.append(centre)
            spared.add(neighbour)
    return np.delete(centres, dropped, axis=0)
