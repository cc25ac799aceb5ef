"""The leaves of a tree: the rows themselves where they are few, else a weighted summary."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.block import Block
from ..data.grid import Grid
from ..data.passes import Blocks
from ..kernels.nearest import Centres, assign
from .lloyd import settle
from .metrics import Metric
from .sampling import Draw, Stream
from .seeding import SMALL_CELLS, plusplus
from .spread import Spread
from .summary import most_rows, summary_draw
from .survey import Survey, survey
from .totals import DrawRule, Totals

#: A leaf that costs this many times the average hides a group that the sample missed.
_OVERLOADED = 20
_NO_ROW = np.iinfo(np.int64).max


class Leaves(NamedTuple):
    #: A row belongs to the leaf with the nearest site.
    sites: np.ndarray
    means: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    #: The weighted sum of squared distances from the mean.
    scatters: np.ndarray
    #: The mean distance of the rows from the site, under the metric.
    radii: np.ndarray
    #: The number of each leaf's first row, in the input's order.
    first_rows: np.ndarray

    @classmethod
    def of_rows(cls, rows: np.ndarray, weights: np.ndarray, numbers: np.ndarray) -> "Leaves":
        nothing = np.zeros(len(rows))
        return cls(rows, rows, np.ones(len(rows), np.int64), weights, nothing, nothing, numbers)


class Found(NamedTuple):
    leaves: Leaves
    exact: bool
    #: Each row's leaf, in the order of the blocks, if it is known without another pass.
    of_rows: np.ndarray | None
    #: Of all rows, with their weights.
    spread: Spread


def find_leaves(
    blocks: Blocks,
    metric: Metric,
    n_clusters: int,
    exact_rows: int,
    n_leaves: int,
    check_room: Callable[[int], None],
    stream: Stream,
) -> Found:
    """Up to `exact_rows` rows are their own leaves. More are summed up in `n_leaves`."""
    size = max(min(32 * n_leaves, most_rows(blocks, n_leaves)), exact_rows)
    found = survey(blocks, n_clusters, size, stream, all_up_to=exact_rows)
    if found.n_weighted <= exact_rows:
        check_room(found.n_weighted)
        return _exact(blocks, found, metric)
    check_room(n_leaves)
    blocks.progress.note("placing leaves")
    draw, keep_labels = found.draw, blocks.keeps_labels
    for last in (len(draw) == found.n_weighted, True):
        place = partial(_sites, draw, metric, n_leaves, stream / "sites")
        sites = blocks.checkpoint.stage(f"sites {last}", place)
        again = None
        if not last:
            again, _ = summary_draw(
                [draw.sample(8 * n_leaves)], sites, found, size, stream / "again", metric
            )
        step = partial(_sum_up, metric, metric.centres(sites), blocks.grid, again, keep_labels)
        summed = blocks.reduce("leaves", step, bulky=not last)
        costs = summed.totals.costs
        if summed.totals.draw is None or costs.max() <= _OVERLOADED * costs.mean():
            break
        draw = summed.totals.draw
    return summed.found(sites, found.weighted)


def _exact(blocks: Blocks, found: Survey, metric: Metric) -> Found:
    sample = found.draw.sample()
    numbers = blocks.grid.flat_numbers(sample.numbers) if blocks.grid else sample.numbers
    order = np.argsort(numbers)
    rows = np.asarray(sample.rows[order], float)
    leaves = Leaves.of_rows(rows, sample.weights[order], numbers[order])
    of_rows = np.full(blocks.n_rows, -1, np.int32)
    if found.n_usable > len(rows):  # rows without weight are no leaves, but they get labels
        step = partial(_sum_up, metric, metric.centres(rows), blocks.grid, None, True)
        of_rows = np.concatenate(blocks.reduce("leaves", step).totals.labels)
    of_rows[sample.numbers[order]] = np.arange(len(rows))
    return Found(
        leaves._replace(sizes=np.bincount(of_rows[of_rows >= 0])), True, of_rows, found.weighted
    )


def _sites(draw: Draw, metric: Metric, count: int, stream: Stream) -> np.ndarray:
    """k-means++, which favours distant groups, then a few of Lloyd's steps where means will do."""
    few = draw.sample(8 * count)
    picks = plusplus(few, count, stream, 4, metric.distance, SMALL_CELLS)
    sites = np.asarray(few.rows[picks], float)
    if metric.centre == "row":
        return sites
    with draw.blocks(count) as blocks:
        return blocks.run(settle(sites, metric, 5, 1e-3)).stepped


@dataclass(frozen=True)
class _Summed:
    totals: Totals
    distances: np.ndarray
    first_rows: np.ndarray

    def __add__(self, other: "_Summed") -> "_Summed":
        first_rows = np.minimum(self.first_rows, other.first_rows)
        return _Summed(self.totals + other.totals, self.distances + other.distances, first_rows)

    def found(self, sites: np.ndarray, spread: Spread) -> Found:
        totals, used = self.totals, self.totals.sizes > 0
        # A leaf whose rows all lack weight still needs a place in the tree.
        weights = np.where(totals.weights > 0, totals.weights, totals.weights.max() * 1e-30)
        offsets, scatters = totals.about_means()
        sizes, radii = totals.sizes.astype(np.int64), self.distances / weights
        columns = sites, sites + offsets, sizes, weights, scatters, radii, self.first_rows
        numbers = np.append(np.cumsum(used) - 1, -1).astype(np.int32)
        of_rows = numbers[np.concatenate(totals.labels)] if totals.labels else None
        return Found(Leaves(*(column[used] for column in columns)), False, of_rows, spread)


def _sum_up(
    metric: Metric,
    sites: Centres,
    grid: Grid | None,
    draw: DrawRule | None,
    labels: bool,
    block: Block,
) -> _Summed:
    found, count = assign(block.rows, sites, block.weights, totals=True), len(sites.values)
    totals = Totals(found.totals, labels=(block.spread(found.labels, -1),) * labels)
    totals.draw = draw(block, found) if draw else None
    distances = np.bincount(found.labels, block.weighted(metric.report(found.distances)), count)
    return _Summed(totals, distances, _first_rows(block, found.labels, count, grid))


def _first_rows(block: Block, labels: np.ndarray, count: int, grid: Grid | None) -> np.ndarray:
    picks = np.arange(len(labels))
    numbers = block.numbers_of(picks)
    if grid:  # a block may join tiles, and only within one are rows in the input's order
        tiles = np.split(picks, np.unique(np.searchsorted(numbers, np.cumsum(grid.tile_rows))))
        firsts = (_least_by_label(tile, labels[tile], count) for tile in tiles)
        picks = np.concatenate([first[first < _NO_ROW] for first in firsts])
        numbers, labels = grid.flat_numbers(numbers[picks]), labels[picks]
    return _least_by_label(numbers, labels, count)


def _least_by_label(numbers: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    least = np.full(count, _NO_ROW)
    np.minimum.at(least, labels, numbers)
    return least
