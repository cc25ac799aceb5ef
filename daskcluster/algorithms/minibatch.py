"""Mini-batch k-means (Sculley): each centre is the running mean of the rows that it has won."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..data.block import Block
from ..data.checkpoint import NO_SLOT, Slot
from ..data.passes import Blocks
from ..kernels.nearest import Assignment, Centres, assign, nearest_others
from .lloyd import Goal, shift_within
from .metrics import Metric
from .sampling import Draw, Sample, Stream
from .search import search
from .seeding import SMALL_CELLS, Init, from_sample, plusplus
from .spread import Spread
from .summary import most_rows, seeding_rows
from .survey import survey
from .totals import Totals, sweep

#: With this many rows for each centre, more rows lower the cost by only a few in a thousand.
_ROWS_PER_CENTRE = 512
#: Fewer epochs than this ask for speed, and take smaller samples in step.
_FULL_EFFORT = 4
#: Blocks that take their steps side by side before their centres are merged.
_WAVE = 8
#: A smaller relative fall in cost is no improvement.
_GAIN = 5e-4
#: What the search for first centres may cost: some hundredths of a second.
_SEARCH_WORK = 3e9


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    max_no_improvement: int | None
    reassignment_ratio: float


class Running(NamedTuple):
    """Running means, with the weight and cost of the rows behind each."""

    centres: np.ndarray
    counts: np.ndarray
    costs: np.ndarray

    @classmethod
    def at(cls, centres: np.ndarray) -> "Running":
        return cls(centres, np.zeros(len(centres)), np.zeros(len(centres)))

    def updated(self, totals: Totals, at: np.ndarray) -> "Running":
        """Sculley's step for a batch that was assigned to centres `at` these means."""
        counts, steps = self.counts + totals.weights, totals.sums
        if at is not self.centres:
            steps = steps + (at - self.centres) * totals.weights[:, None]
        steps = steps / np.where(counts > 0, counts, 1)[:, None]
        steps += self.centres
        return Running(steps, counts, self.costs + totals.costs)

    def light(self, ratio: float) -> np.ndarray:
        """The centres that have won little weight."""
        return np.flatnonzero(self.counts < ratio * self.counts.max())

    def reseeded(self, ratio: float, sample: Sample, metric: Metric, stream: Stream) -> "Running":
        """Move starved centres to rows that are badly served.

        A centre is starved if it has won little weight and its neighbour could take that weight
        at little cost. Weight alone would condemn the centre of every small, distant group.
        """
        if not len(light := self.light(ratio)):
            return self
        centres = Centres(metric.project(self.centres))
        losses = self.counts[light] * nearest_others(centres.values, light)[1]
        starved = light[losses <= ratio * self.costs.mean()]
        if not len(starved):
            return self
        needs = sample.weights * assign(sample.rows, centres).distances
        needy = np.flatnonzero(needs)
        starved = starved[: len(needy)]
        if not len(starved):
            return self
        # Seeding multiplies these costs by squared distances again, which could overflow.
        needs = np.ldexp(needs, -np.frexp(needs.max())[1])
        by_need = sample._replace(weights=needs).take(needy)
        picks = plusplus(by_need, len(starved), stream, 1, per_cell=SMALL_CELLS)
        moved = Running(*(column.copy() for column in self))
        moved.centres[starved] = sample.rows[needy[picks]]
        moved.counts[starved] = moved.costs[starved] = 0
        return moved


@dataclass
class Training:
    """Running centres, and the best so far as judged on rows that are kept apart."""

    state: Running
    best: np.ndarray
    judge: Sample
    #: Of all rows, with their weights.
    spread: Spread
    #: On the shift of the centres in one wave.
    tol: float
    best_cost: float = np.inf
    #: The cost of all rows, as the judge's rows estimate it after each wave.
    costs: tuple[float, ...] = ()
    n_epochs: int = 0
    n_steps: int = 0
    idle_steps: int = 0
    #: Waves of the current epoch that are done.
    n_waves: int = 0

    def forget(self, kept: float) -> None:
        centres, counts, costs = self.state
        self.state = Running(centres, counts * kept, costs * kept)

    def epoch(
        self,
        blocks: Blocks,
        metric: Metric,
        schedule: Schedule,
        stream: Stream,
        slot: Slot = NO_SLOT,
    ) -> bool:
        """Visit the blocks in random order. Returns False if that has stopped paying."""
        order, done = stream.order(blocks.n_spans), False
        for wave in np.array_split(order, math.ceil(len(order) / _WAVE))[self.n_waves :]:
            slot.keep(replace(self))
            before = self.state
            self.state, n_steps = _wave(blocks, wave, before, metric, schedule, stream / "rows")
            self._judge(metric, n_steps)
            patience = schedule.max_no_improvement
            idle = patience is not None and self.idle_steps >= max(patience, 1)
            if done := idle or shift_within(before.centres, self.state.centres, self.tol):
                break
        self.n_waves = 0
        return not done

    def reseed(self, metric: Metric, ratio: float, stream: Stream) -> bool:
        """Returns whether any centre was moved."""
        before, self.state = self.state, self.state.reseeded(ratio, self.judge, metric, stream)
        return self.state is not before

    def _judge(self, metric: Metric, n_steps: int) -> None:
        centres = metric.project(self.state.centres)
        with self.judge.blocks(len(centres)) as blocks:
            totals = blocks.reduce(*sweep("judge", centres, metric))
        cost = totals.cost * (self.spread.weight / float(totals.weights.sum()))
        self.n_steps, self.n_waves, self.costs = (
            self.n_steps + n_steps,
            self.n_waves + 1,
            (*self.costs, cost),
        )
        self.idle_steps = 0 if cost < self.best_cost * (1 - _GAIN) else self.idle_steps + n_steps
        if cost <= self.best_cost:
            self.best, self.best_cost = centres, cost


def fit_minibatch(
    blocks: Blocks,
    init: Init | np.ndarray,
    goal: Goal,
    n_init: int,
    schedule: Schedule,
    stream: Stream,
) -> Training:
    """Train on the survey's summary, then on the blocks if the summary is too small for k."""
    checkpoint = blocks.checkpoint
    on_summary = partial(_train_on_summary, blocks, init, goal, n_init, schedule, stream)
    training, suffices = checkpoint.stage("summary", on_summary)
    if suffices or training.n_epochs == goal.max_iter:
        return training

    def on_blocks() -> Training:
        slot = checkpoint.slot("waves")
        going = replace(slot.recall(training))
        going.epoch(blocks, goal.metric, schedule, stream / "blocks", slot)
        return going

    return checkpoint.stage("blocks", on_blocks)


def _train_on_summary(
    blocks: Blocks,
    init: Init | np.ndarray,
    goal: Goal,
    n_init: int,
    schedule: Schedule,
    stream: Stream,
) -> tuple[Training, bool]:
    k, effort = goal.n_clusters, min(1, goal.max_iter / _FULL_EFFORT)
    enough = max(int(_ROWS_PER_CENTRE * k * effort), 2**14)
    most = max(most_rows(blocks, k) // 2, 3 * k)  # shuffling takes a copy
    found = survey(blocks, k, min(enough, most), stream)
    summary, whole = found.draw, len(found.draw) == found.n_weighted
    blocks.progress.note("mini-batch on the summary")
    trained = np.inf if whole else len(summary) * 7 / 8
    for_seeds = min(seeding_rows(k, effort), trained)
    start = first_centres(summary.sample(for_seeds), init, goal, n_init, stream)
    rows = summary.sample(trained)
    judge = summary.sample(seeding_rows(k)) if whole else summary.beyond(trained)
    training = Training(
        Running.at(start), start, judge, found.weighted, goal.tol * found.least_variance
    )
    n_rows, share = len(rows.rows), len(rows.rows) / found.n_weighted
    del found, summary, start
    # Shuffled, every block of the summary is a sample of all the data.
    with rows.take((stream / "shuffle").order(n_rows)).blocks(k) as shuffled:
        del rows
        stalled_at = np.inf
        while training.n_epochs < goal.max_iter:
            training.n_epochs += 1
            training.forget(0.1)  # rows that were won an epoch ago were judged by worse centres
            own = stream / "summary" / training.n_epochs
            pays = training.epoch(shuffled, goal.metric, schedule, own)
            reseeded = training.reseed(goal.metric, schedule.reassignment_ratio, own / "reseed")
            if not pays:  # moved centres get their chance, unless the last ones brought nothing
                if not reseeded or training.best_cost >= stalled_at * (1 - _GAIN):
                    break
                stalled_at = training.best_cost
    # Any further steps go on from the best centres, which weigh what the summary's own rows do.
    training.forget(training.spread.weight * share / training.state.counts.sum())
    training.state, training.idle_steps = training.state._replace(centres=training.best), 0
    return training, whole or enough <= most


def step_on_chunk(
    blocks: Blocks,
    state: Running | None,
    init: Init | np.ndarray,
    goal: Goal,
    n_init: int,
    ratio: float,
    stream: Stream,
) -> tuple[Running, Spread | None]:
    """One step whose batch is a whole chunk. Without a state, survey the chunk and seed from it."""
    spread = None
    k, metric = goal.n_clusters, goal.metric
    if state is None:
        found = survey(blocks, k, 2 * seeding_rows(k), stream)
        start = first_centres(found.draw.sample(seeding_rows(k)), init, goal, n_init, stream)
        state, spread = Running.at(start), found.weighted

    # Most steps begin with no light centre, and draw no rows. One that turns light waits a step.
    reseeds = spread is not None or len(state.light(ratio)) > 0
    draw = partial(_draw_by_cost, k, stream / "draw") if reseeds else None
    at = metric.project(state.centres)
    totals = blocks.reduce(*sweep("mini-batch", at, metric, draw=draw))
    state = state.updated(totals, at)
    if reseeds:
        state = state.reseeded(ratio, totals.draw.sample(), metric, stream / "reseed")
    return state, spread


def _draw_by_cost(size: int, stream: Stream, block: Block, found: Assignment) -> Draw:
    return Draw.of(block, block.weighted(found.distances), 4 * size, 0, stream)


def first_centres(
    sample: Sample, init: Init | np.ndarray, goal: Goal, n_init: int, stream: Stream
) -> np.ndarray:
    """The best of `n_init` seedings, each improved by a short search on a small sample."""
    k, metric = goal.n_clusters, goal.metric
    if isinstance(init, np.ndarray):
        return init
    streams = [stream / run for run in range(n_init)]
    starts = [metric.project(from_sample(init, sample, k, own)) for own in streams]
    with sample.blocks(k) as blocks:
        affordable = max(10, _SEARCH_WORK / blocks.row.work(blocks.n_rows, k))
        budget = min(affordable, 3 * goal.max_iter, 200)
        jobs = [
            search(c, metric, budget, own / "search")
            for c, own in zip(starts, streams, strict=True)
        ]
        return min(blocks.run_together(jobs), key=lambda state: state.totals.cost).stepped


def _wave(
    blocks: Blocks,
    spans: np.ndarray,
    start: Running,
    metric: Metric,
    schedule: Schedule,
    stream: Stream,
) -> tuple[Running, int]:
    """Take the steps of some blocks side by side, merge them, and count them."""
    at = metric.project(start.centres)
    step = partial(_steps_in_block, start, Centres(at), metric, schedule.batch_size, stream)
    won = blocks.reduce("mini-batch", step, only=sorted(spans.tolist()))
    return start.updated(won.totals, at), won.n_steps


@dataclass(frozen=True)
class _Won:
    #: Of every batch, about the centres that the wave began with.
    totals: Totals
    n_steps: int

    def __add__(self, other: "_Won") -> "_Won":
        return _Won(self.totals + other.totals, self.n_steps + other.n_steps)


def _steps_in_block(
    start: Running, first: Centres, metric: Metric, batch_size: int, stream: Stream, block: Block
) -> _Won:
    if len(block.rows) <= batch_size:
        found = assign(block.rows, first, block.weights, totals=True, memo=block.memo)
        return _Won(Totals(found.totals), 1)
    order = (stream / block.start).order(len(block.rows))
    batches = np.array_split(order, math.ceil(len(order) / batch_size))
    state, table = start, np.zeros((len(start.centres), start.centres.shape[1] + 3))
    for batch in batches:
        rows, weights = block.rows.take(batch, axis=0), block.weights_of(batch)
        at = metric.project(state.centres)
        centres = first if state is start else Centres(at)
        totals = Totals(assign(rows, centres, weights, totals=True).totals)
        table += totals.table
        state = state.updated(totals, at)
    table[:, :-3] = (state.centres - start.centres) * state.counts[:, None]
    table[:, :-3] += (start.centres - first.values) * table[:, -2:-1]
    return _Won(Totals(table), len(batches))
