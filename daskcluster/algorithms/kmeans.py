"""The two ways to fit k-means: Lloyd's steps from a seeding, and the few-pass fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.passes import Blocks
from .finish import band_for, finish
from .lloyd import Fit, Goal, lloyd, settle
from .sampling import Draw, Sample, Stream
from .search import search
from .seeding import Init, from_sample, parallel, rough_seeds
from .spread import Spread
from .summary import most_rows, search_rows, seeding_rows, summarise
from .survey import Survey, survey

#: The search does the work of between this many passes, or up to about a second's if that is more.
_LEAST_PASSES, _MOST_PASSES, _MOST_WORK = 2, 6, 2e11
#: A pass with less work than this, a few milliseconds, is not worth speeding up.
_SLIGHT_WORK = 3e8
#: The summary and the boundary rows are each at most this fraction of all rows.
_SHARE = 1 / 8


class Fits(NamedTuple):
    runs: list[Fit]
    #: Of all rows, with their weights.
    spread: Spread

    @property
    def best(self) -> Fit:
        return min(self.runs, key=lambda fit: fit.totals.cost)


def fit_lloyd(
    blocks: Blocks, init: Init | np.ndarray, goal: Goal, n_init: int, stream: Stream
) -> Fits:
    k = goal.n_clusters

    def seed() -> tuple[float, Spread, list[np.ndarray]]:
        if isinstance(init, np.ndarray):
            found, starts = survey(blocks, k, 0, stream), [init]
        elif init == "k-means||":
            found, starts = parallel_seeds(blocks, k, n_init, stream)
        else:
            found, sample = sample_for(blocks, init, k, stream)
            starts = [from_sample(init, sample, k, stream / run) for run in range(n_init)]
        return found.plain.variance, found.weighted, list(map(goal.metric.project, starts))

    variance, spread, starts = blocks.checkpoint.stage("starts", seed)
    goal, slot = replace(goal, tol=goal.tol * variance), blocks.checkpoint.slot
    jobs = [lloyd(start, goal, slot(f"lloyd {run}")) for run, start in enumerate(starts)]
    return Fits(blocks.run_together(jobs), spread)


def parallel_seeds(
    blocks: Blocks, k: int, n_init: int, stream: Stream, oversampling: float = 2.0, rounds: int = 5
) -> tuple[Survey, list[np.ndarray]]:
    found = survey(blocks, k, 1024, stream)
    sample, slot = found.draw.sample(), blocks.checkpoint.slot
    jobs = [
        parallel(sample, k, stream / run, oversampling, rounds, slot(f"rounds {run}"))
        for run in range(n_init)
    ]
    return found, blocks.run_together(jobs)


def sample_for(blocks: Blocks, init: Init, k: int, stream: Stream) -> tuple[Survey, Sample]:
    """What `init` chooses among: all rows if they are in memory, else a weighted summary."""
    if init == "random":
        found = survey(blocks, k, seeding_rows(k), stream)
        return found, found.draw.sample()
    if not blocks.lazy:
        return survey(blocks, k, 0, stream), Sample.of_all(blocks)
    found = survey(blocks, k, size := search_rows(blocks, k), stream)
    return found, summarise(blocks, found, k, size, stream).sample()


class Starts(NamedTuple):
    """What the search leaves for the passes over all rows."""

    centres: list[np.ndarray]
    #: For each run: the margin within which rows are drawn, and how many. 0 draws none.
    bands: list[tuple[float, int]]
    variance: float
    spread: Spread
    #: A few rows of the summary.
    sample: Sample


def search_summary(blocks: Blocks, init: Init, goals: Sequence[Goal], stream: Stream) -> Starts:
    """Survey, summarise, and search the summary once for each goal."""
    k = max(goal.n_clusters for goal in goals)
    most, searched = most_rows(blocks, k), search_rows(blocks, k)
    small = blocks.n_rows <= min(2 * searched, most)
    found = survey(blocks, k, blocks.n_rows if small else 2 * seeding_rows(k), stream)
    n_rows, n_sizes = found.n_weighted, len({goal.n_clusters for goal in goals})
    share = min(int(n_rows * _SHARE), most)
    summary = summarise(blocks, found, k, max(searched, int(share / n_sizes**0.5)), stream)
    whole = len(summary) == n_rows
    sample = summary.sample(seeding_rows(k))
    blocks.progress.note("search")
    starts = Starts([], [], found.least_variance, found.weighted, sample)
    for run, goal in enumerate(goals):
        size = n_rows if whole else search_rows(blocks, goal.n_clusters)
        pass_work, sweep_work = (blocks.row.work(rows, goal.n_clusters) for rows in (n_rows, size))
        slight = whole and pass_work < _SLIGHT_WORK
        least_sweeps = _LEAST_PASSES * pass_work / sweep_work / n_sizes
        plan = _Plan(
            size, least_sweeps, max(_MOST_PASSES * pass_work, _MOST_WORK) / sweep_work, slight
        )
        starts.centres.append(centres := _searched(summary, init, goal, plan, stream / run))
        plain_steps = slight or goal.n_clusters == 1 or goal.metric.centre == "median"
        drawn = 0 if plain_steps else min(share, most // len(goals))
        starts.bands.append((band_for(sample, centres, drawn / n_rows) if drawn else 0.0, drawn))
    return starts


def finish_all(blocks: Blocks, starts: Starts, goals: Sequence[Goal], stream: Stream) -> Fits:
    jobs = []
    for run, goal in enumerate(goals):
        goal = replace(goal, tol=goal.tol * starts.variance)
        slot = blocks.checkpoint.slot(f"finish {run}")
        jobs.append(
            finish(starts.centres[run], goal, *starts.bands[run], stream / run / "finish", slot)
        )
    return Fits(blocks.run_together(jobs), starts.spread)


def fit_in_few_passes(blocks: Blocks, init: Init, goal: Goal, n_init: int, stream: Stream) -> Fits:
    goals = [goal] * n_init
    starts = blocks.checkpoint.stage("starts", lambda: search_summary(blocks, init, goals, stream))
    return finish_all(blocks, starts, goals, stream)


class _Plan(NamedTuple):
    n_rows: int
    least_sweeps: float
    most_sweeps: float
    #: Whether to go on until no label changes.
    to_the_end: bool


def _searched(summary: Draw, init: Init, goal: Goal, plan: _Plan, stream: Stream) -> np.ndarray:
    """Search some rows of the summary, then settle on ever more of it."""
    size, k, metric = plan.n_rows, goal.n_clusters, goal.metric
    sample = summary.sample(size)
    if init == "k-means||":  # its rounds drew the summary, and what is left is to recluster
        centres = rough_seeds(summary.sample(seeding_rows(k)), k, stream)
    else:
        centres = from_sample(init, sample, k, stream)
    job = search(
        metric.project(centres), metric, plan.most_sweeps, stream / "search", plan.least_sweeps
    )
    with sample.blocks(k) as blocks:
        state = blocks.run(job)
        if plan.to_the_end:
            state = blocks.run(settle(state.stepped, metric, 300, 0))
    while size < len(summary) and plan.n_rows < len(summary) / 2:
        size = 4 * size if 16 * size < len(summary) else len(summary)  # a part would be a copy
        with (summary.sample(size) if size < len(summary) else summary).blocks(k) as blocks:
            state = blocks.run(settle(state.stepped, metric, 20, 1e-4))
    return state.stepped
