"""First centres: k-means||, k-means++, random rows, or the user's own function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..data.block import Block
from ..data.checkpoint import NO_SLOT, Slot
from ..data.passes import Job, Pass
from ..kernels import strips
from ..kernels.forms import Rows
from ..kernels.nearest import Centres, assign
from ..kernels.seeds import Cells, greedy_seeds
from .lloyd import settle
from .metrics import EUCLIDEAN
from .sampling import Draw, Sample, Stream
from .totals import Totals

#: Seeds for a cell: where a search follows or they need only be rough, and elsewhere.
SMALL_CELLS, LARGE_CELLS = 128, 2048
_DEEPEST = 12

#: A method's name, or a function of a sample, the number of centres and a stream.
Init = str | Callable[[Sample, int, Stream], np.ndarray]


def from_sample(init: Init, sample: Sample, n_clusters: int, stream: Stream) -> np.ndarray:
    """Centres chosen among a weighted sample's rows."""
    if callable(init):
        return init(sample, n_clusters, stream)
    if init == "k-means||" and len(sample.rows) <= 10 * n_clusters:  # its rounds would take all
        return rough_seeds(sample, n_clusters, stream)
    if init == "k-means||":
        with sample.blocks(n_clusters) as blocks:
            return blocks.run(parallel(sample, n_clusters, stream))
    choose = random_rows if init == "random" else plusplus
    return sample.rows[choose(sample, n_clusters, stream)].astype(np.float64)


def random_rows(sample: Sample, count: int, stream: Stream) -> np.ndarray:
    """Rows drawn by weight without replacement, and repeated only if there are too few."""
    waits = -np.log1p(-stream.uniforms(len(sample.rows))) / sample.weights
    return np.resize(np.argsort(waits)[:count], count)


def plusplus(
    sample: Sample,
    count: int,
    stream: Stream,
    trials: int | None = None,
    distance: strips.Distance = strips.EUCLIDEAN,
    per_cell: float = math.inf,
) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii), with scikit-learn's number of trials.

    Its time grows with the square of the count, unless the rows are cut into cells that each take
    up to about `per_cell` seeds. A group that lies across two cells may then get a seed in each.
    """
    trials, cells, n_rows = trials or 2 + int(math.log(count)), None, len(sample.rows)
    if count > 2 * per_cell:
        members = _split(sample.rows, np.arange(n_rows), n_rows * per_cell / count, stream / "cut")
        if len(members) <= count / 2:
            cells = Cells(members, (stream / "cells").uniforms(count))
    draws = stream.uniforms(count * trials).reshape(count, trials)
    return greedy_seeds(sample.rows, sample.weights, draws, distance, cells)


def rough_seeds(
    sample: Sample, count: int, stream: Stream, per_cell: float = SMALL_CELLS
) -> np.ndarray:
    trials = 4 if count > 2 * per_cell else None  # within a cell, more gain nothing
    return sample.rows[plusplus(sample, count, stream, trials, per_cell=per_cell)].astype(
        np.float64
    )


def _split(
    rows: Rows, members: np.ndarray, most: float, stream: Stream, depth: int = 0
) -> list[np.ndarray]:
    """Cells of at most `most` rows each, by a rough k-means within each that is larger."""
    if len(members) <= most:
        return [members]
    if depth == _DEEPEST:  # k-means only peels a few rows off, as it does when none are alike
        return np.array_split(members, math.ceil(len(members) / most))
    count = min(32, math.ceil(1.5 * len(members) / most))
    few = rows.take(members[(stream.uniforms(128 * count) * len(members)).astype(int)], axis=0)
    centres = few[:count]
    for _ in range(4):
        centres = Totals(assign(few, Centres(centres), totals=True).totals).means(centres)
    parts, packed = np.array_split(members, len(members) // 4096 + 1), Centres(centres)
    labels = np.concatenate([assign(rows.take(part, axis=0), packed).labels for part in parts])
    if labels.min() == labels.max():  # nearly all are equal
        return [members]
    return [
        cell
        for label in np.unique(labels).tolist()
        for cell in _split(rows, members[labels == label], most, stream / label, depth + 1)
    ]


def parallel(
    sample: Sample,
    n_clusters: int,
    stream: Stream,
    oversampling: float = 2.0,
    rounds: int = 5,
    slot: Slot = NO_SLOT,
) -> Job[np.ndarray]:
    """k-means|| (Bahmani et al.). The sample only supplies the first candidate."""
    first: list[Any] = [sample.take(random_rows(sample, 1, stream / "first")).rows]
    found, done = slot.recall((first, 0))
    batches = [Centres(rows[:]) for rows in found]
    while True:
        slot.keep((list(found), done))
        # Rounds past the last make up a shortfall of distinct candidates.
        wanted = n_clusters * (oversampling if done < rounds else max(oversampling, 2))
        step = partial(_round_block, tuple(batches), wanted, stream, done)
        result: _Round = yield Pass("seed", step)
        if result.cost == 0 or (done >= rounds and np.count_nonzero(result.weights) >= n_clusters):
            break
        done += 1
        if len(rows := result.draw.sample().rows):
            found.append(rows)
            batches.append(Centres(rows[:]))
    owners = np.flatnonzero(result.weights)
    candidates = Sample(np.concatenate(found).take(owners, axis=0), result.weights[owners], owners)
    centres = rough_seeds(candidates, n_clusters, stream / "recluster", LARGE_CELLS)
    with candidates.blocks(n_clusters) as blocks:
        return blocks.run(settle(centres, EUCLIDEAN, 30, 1e-4)).stepped


@dataclass(frozen=True)
class _Round:
    #: Of the rows nearest to each candidate.
    weights: np.ndarray
    draw: Draw

    @property
    def cost(self) -> float:
        return self.draw.mass

    def __add__(self, other: "_Round") -> "_Round":
        return _Round(self.weights + other.weights, self.draw + other.draw)


def _round_block(
    batches: tuple[Centres, ...], wanted: float, stream: Stream, number: int, block: Block
) -> _Round:
    # A cached block remembers its rows' nearest candidates, and measures only the new ones.
    memo = block.notes
    owner, seen, labels, distances = memo.pop("seed", (None, 0, None, None))
    if owner != stream or seen > len(batches):
        seen = 0
    offset = sum(len(batch.values) for batch in batches[:seen])
    for batch in batches[seen:]:
        found = assign(block.rows, batch)
        if offset == 0:
            labels, distances = found.labels, found.distances
        else:
            labels = np.where(found.distances < distances, found.labels + offset, labels)
            distances = np.minimum(distances, found.distances, out=found.distances)
        offset += len(batch.values)
    memo["seed"] = stream, len(batches), labels, distances
    weights = np.bincount(labels, block.weights, offset).astype(np.float64)
    return _Round(weights, Draw.of(block, block.weighted(distances), wanted, 0, stream / number))
