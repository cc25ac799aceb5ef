"""A weighted summary of all rows, by rounds of k-means|| that start from the survey's sample."""

from functools import partial

import numpy as np

from ..data.block import Block
from ..data.passes import Blocks, Pass
from ..kernels.nearest import Assignment, assign
from .lloyd import settle
from .metrics import EUCLIDEAN, Metric
from .sampling import Draw, Sample, Stream
from .seeding import rough_seeds
from .survey import Survey
from .totals import DrawRule, sweep

_MOST_ROUNDS = 5
#: The most that rows drawn in one pass may take.
_MOST_BYTES = 160 * 2**20
#: Bytes that a drawn row needs beside its values.
_ROW_EXTRAS = 48


def most_rows(blocks: Blocks, n_clusters: int) -> int:
    """How many rows may be drawn from the data and held at once."""
    row_bytes = blocks.row.bytes + _ROW_EXTRAS
    return max(_MOST_BYTES // row_bytes, 3 * n_clusters)


def search_rows(blocks: Blocks, n_clusters: int) -> int:
    """Enough rows to tell good centres from poor ones."""
    return min(max(64 * n_clusters, 2**15), most_rows(blocks, n_clusters))


def seeding_rows(n_clusters: int, effort: float = 1) -> int:
    """Enough rows for k-means++ to place its centres, whose time grows with them."""
    return max(8 * n_clusters, int(8192 * effort))


def summarise(blocks: Blocks, found: Survey, n_clusters: int, size: int, stream: Stream) -> Draw:
    """Draw about `size` rows, favouring those that rough centres serve badly or that are few."""
    if len(found.draw) == found.n_weighted:
        return found.draw
    latest, samples, centres = found.draw, [], np.empty((0, blocks.n_columns))
    for number in range(_MOST_ROUNDS):
        samples.append(sample := latest.sample(seeding_rows(n_clusters)))
        del latest
        seeds = rough_seeds(sample, n_clusters, stream / "rough" / number)
        with sample.blocks(n_clusters) as few:
            centres = np.concatenate([centres, few.run(settle(seeds, EUCLIDEAN, 3, 1e-2)).stepped])
        draw, cost = summary_draw(samples, centres, found, size, stream / "summary" / number)
        drawing = partial(_drawn, blocks, sweep("seed", centres, EUCLIDEAN, draw=draw))
        latest = blocks.checkpoint.stage(f"summary {number}", drawing)
        if latest.mass <= 4 * cost:  # the sample had missed nothing that matters
            break
    return latest


def _drawn(blocks: Blocks, drawing: Pass) -> Draw:
    return blocks.reduce(*drawing).draw


def summary_draw(
    samples: list[Sample],
    centres: np.ndarray,
    found: Survey,
    size: int,
    stream: Stream,
    metric: Metric = EUCLIDEAN,
) -> tuple[DrawRule, float]:
    """How to draw a summary around some centres, and their cost as samples estimate it."""
    packed = metric.centres(centres)
    assigned = [(assign(sample.rows, packed), sample.weights) for sample in samples]
    # Any sample may miss rows, so the largest estimate counts.
    weights = np.max([np.bincount(each.labels, w, len(centres)) for each, w in assigned], axis=0)
    cost = max(float((each.distances * w).sum()) for each, w in assigned)
    cost = cost or 1e-12 * found.weighted.scatter.sum() or 1.0
    # A row's cost, and as much again: half spread by weight, half evenly among the clusters.
    shares = 1 / found.weighted.weight + 1 / len(centres) / np.where(weights > 0, weights, np.inf)
    return partial(_draw_block, cost / 2 * shares, size, 2 * cost, stream), cost


def _draw_block(
    extra: np.ndarray, size: int, floor: float, stream: Stream, block: Block, found: Assignment
) -> Draw:
    importance = block.weighted(found.distances + extra.take(found.labels))
    return Draw.of(block, importance, size, floor, stream)
