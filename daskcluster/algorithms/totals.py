"""What assigning rows to centres adds up to, and the Lloyd step that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.block import Block
from ..data.passes import Pass
from ..kernels.means import moved_to_means
from ..kernels.nearest import Assignment, Centres, assign
from .boundary import Boundary
from .metrics import Metric
from .sampling import Draw

DrawRule = Callable[[Block, Assignment], Draw]

#: A step this small beside its cluster's radius, both squared, is rounding in the sums.
_ROUNDING = 1e-24
#: A cost that falls below this fraction of its former value is cancellation error.
_CANCELLATION = 1e-13


class FarRows(NamedTuple):
    """The rows farthest from their centres, farthest first: where empty clusters go."""

    rows: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    distances: np.ndarray

    def first(self, count: int) -> "FarRows":
        order = np.argsort(-self.distances, kind="stable")[:count]
        return FarRows(*(column[order] for column in self))


@dataclass(slots=True)
class Totals:
    #: Per cluster: the weighted sum of (row - centre), then its rows, weight and cost.
    table: np.ndarray
    #: As many as there are empty clusters, where that many rows lie off their centres.
    far: FarRows | None = None
    #: On request: every block's labels; the rise in cost without each centre; a draw of rows.
    labels: tuple[np.ndarray, ...] = ()
    utilities: np.ndarray | None = None
    draw: Draw | None = None
    boundary: Boundary | None = None

    @property
    def sums(self) -> np.ndarray:
        return self.table[:, :-3]

    @property
    def sizes(self) -> np.ndarray:
        return self.table[:, -3]

    @property
    def weights(self) -> np.ndarray:
        return self.table[:, -2]

    @property
    def costs(self) -> np.ndarray:
        return self.table[:, -1]

    @property
    def cost(self) -> float:
        return float(self.costs.sum())

    @property
    def n_empty(self) -> int:
        return len(self.table) - int(np.count_nonzero(self.weights))

    def __add__(self, other: "Totals") -> "Totals":
        return self._joined(other, self.table + other.table)

    def __iadd__(self, other: "Totals") -> "Totals":
        return self._joined(other, np.add(self.table, other.table, out=self.table))

    def _joined(self, other: "Totals", table: np.ndarray) -> "Totals":
        both = Totals(table, labels=self.labels + other.labels)
        far = [rows for rows in (self.far, other.far) if rows is not None]
        if far and both.n_empty:
            both.far = FarRows(*map(np.concatenate, zip(*far, strict=True))).first(both.n_empty)
        if self.utilities is not None:
            both.utilities = self.utilities + other.utilities
        if self.draw is not None and other.draw is not None:
            both.draw = self.draw + other.draw
        if self.boundary is not None and other.boundary is not None:
            both.boundary = self.boundary + other.boundary
        return both

    def __sizeof__(self) -> int:
        return self.table.nbytes + (0 if self.draw is None else self.draw.__sizeof__())

    def means(self, centres: np.ndarray) -> np.ndarray:
        """Lloyd's step. Far rows leave their clusters for the empty ones, as in scikit-learn."""
        weights = np.where(self.weights > 0, self.weights, np.inf)
        means = moved_to_means(centres, self.table, weights, _ROUNDING * self.costs / weights)
        if self.far is not None:
            rows, moving, labels, _ = self.far
            losers, places = np.unique(labels, return_inverse=True)
            rest = Totals(self.table[losers])
            np.subtract.at(rest.sums, places, (rows - centres[labels]) * moving[:, None])
            np.subtract.at(rest.weights, places, moving)
            rest.weights[rest.weights < 1e-12 * self.weights[losers]] = 0
            means[losers] = rest.means(centres[losers])
        return self.relocated(means)

    def about_means(self) -> tuple[np.ndarray, np.ndarray]:
        """How far each cluster's mean is from its centre, and its sum of squares about the mean."""
        offsets = self.sums / np.where(self.weights > 0, self.weights, np.inf)[:, None]
        return offsets, np.maximum(self.costs - self.weights * np.square(offsets).sum(axis=1), 0)

    def shift_centers(self, shifts: np.ndarray) -> "Totals":
        """Return the totals of the same clusters about centers that have moved by `shifts`."""
        shifted = replace(self, table=np.array(self.table))
        shifted.sums[:] -= shifts * self.weights[:, None]
        # The sum of |x - s|^2 is that of |x|^2, less s . (the sum of x + the sum of (x - s)).
        costs = self.costs - np.einsum("ij,ij->i", shifts, self.sums + shifted.sums)
        shifted.costs[:] = np.where(costs > _CANCELLATION * self.costs, costs, 0)
        return shifted

    def relocated(self, centres: np.ndarray) -> np.ndarray:
        """Put the empty clusters' centres on the far rows, in place."""
        if self.far is not None:
            centres[np.flatnonzero(self.weights == 0)[: len(self.far.rows)]] = self.far.rows
        return centres


def sweep(
    stage: str,
    centres: np.ndarray,
    metric: Metric,
    *,
    labels: bool = False,
    utilities: bool = False,
    draw: DrawRule | None = None,
    gaps: bool = False,
    again: bool = False,
    max_margin: float | None = None,
) -> Pass:
    """The pass that assigns every row and gives `Totals`.

    If it will come `again` with centres that have moved a little, cached blocks prepare for that.
    With a `max_margin`, the totals include their `boundary`.
    """
    options = metric.centre == "median", labels, utilities, draw, gaps or utilities, again
    step = partial(_sweep_block, metric.centres(centres), *options, max_margin)
    return Pass(stage, step, draw is not None)


def _sweep_block(
    centres: Centres,
    plain_cost: bool,
    labels: bool,
    utilities: bool,
    draw: DrawRule | None,
    gaps: bool,
    again: bool,
    max_margin: float | None,
    block: Block,
) -> Totals:
    memo = block.memo if again else None
    found = assign(block.rows, centres, block.weights, totals=True, gaps=gaps, memo=memo)
    totals = Totals(found.totals)
    if plain_cost:
        totals.costs[:] = np.bincount(
            found.labels, block.weighted(found.distances), len(found.totals)
        )
    if (n_empty := totals.n_empty) and len(block.rows):  # no fewer than are empty overall
        totals.far = _far_rows(block, found, n_empty)
    if labels:
        totals.labels = (block.spread(found.labels, -1),)
    if utilities:
        totals.utilities = np.bincount(found.labels, block.weighted(found.gaps), len(found.totals))
    if draw is not None:
        totals.draw = draw(block, found)
    if max_margin is not None:
        totals.boundary = Boundary.from_block(block, centres, found, max_margin)
    return totals


def _far_rows(block: Block, found: Assignment, count: int) -> FarRows | None:
    among = None if block.weights is None else block.weights > 0
    picks, labels, distances = found.farthest(count, among)
    if not len(picks):
        return None
    order = np.argsort(-distances, kind="stable")[:count]
    picks = picks[order]
    return FarRows(block.rows[picks], block.weights_of(picks), labels[order], distances[order])
