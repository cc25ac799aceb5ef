"""Timing contenders against each other: fresh processes, interleaved, medians."""

import contextlib
import gc
import importlib
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

OURS = "daskcluster"


@dataclass
class Settings:
    only: str
    without: list
    repeats: int
    missed: list = field(default_factory=list)

    def expect(self, title, value, *, least=None, most=None):
        """Print a figure beside its target, and remember a miss."""
        met = value >= least if most is None else value <= most
        bound = f"at least {least:.4g}" if most is None else f"at most {most:.4g}"
        print(f"  {title}: {value:.4g} ({bound}: {'met' if met else 'MISSED'})", flush=True)
        if not met:
            self.missed.append(title)


@dataclass
class Result:
    seconds: float
    #: Of the process, its input included.
    megabytes: float
    cost: float | None
    facts: dict


def contest(settings, title, load, contenders, *, calls=1, warm_up=None):
    """Time each contender on `load()`, and return their median results; None if filtered out.

    A contender takes the input and a seed, and returns the call to time. That returns centres,
    labels, a dictionary of facts, or nothing. Imports and compilation are paid in a run on
    `warm_up()`, or on the input's first rows. Runs of over half a minute are not repeated.
    """
    if settings.only not in title:
        return None
    print(f"\n{title}", flush=True)
    data = load()
    if warm_up:
        warm_up()  # so that no contender's peak includes making it
    runs = {name: [] for name in contenders if name not in settings.without}
    for seed in range(settings.repeats):
        for name, done in runs.items():
            if done and done[0].seconds > 30:
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                job = process.submit(_measure, load, contenders[name], seed, calls, warm_up)
                seconds, megabytes, outcome = job.result()
            facts = outcome if isinstance(outcome, dict) else {}
            cost = cost_of(data, outcome) if isinstance(outcome, np.ndarray) else None
            done.append(Result(seconds, megabytes, cost, facts))
    results = {name: _median(done) for name, done in runs.items()}
    first = next(iter(results.values()))
    print(f"  {'':28}{'seconds':>10}{'ratio':>8}{'cost':>14}{'peak MB':>9}")
    for name, result in results.items():
        cost = "" if result.cost is None else f"{result.cost:.7g}"
        facts = ", ".join(f"{key} {value:.4g}" for key, value in result.facts.items())
        ratio = result.seconds / first.seconds
        timing = f"{result.seconds:10.4g}{ratio:8.2f}"
        print(f"  {name:28}{timing}{cost:>14}{result.megabytes:9.0f}  {facts}")
    return results


def speed_up(results):
    """How many times longer the fastest peer takes."""
    peers = [result.seconds for name, result in results.items() if name != OURS]
    return min(peers, default=np.nan) / results[OURS].seconds


def cost_of(data, outcome):
    """The float64 sum of squares under centres, or within the groups that labels give."""
    from sklearn.metrics import pairwise_distances_argmin

    if isinstance(data, Path):
        import zarr

        data = zarr.open_array(data, mode="r")
    if outcome.ndim == 1:
        labels = np.unique(outcome, return_inverse=True)[1]
        sums = np.stack([np.bincount(labels, column) for column in data.T], axis=1)
        outcome = sums / np.bincount(labels)[:, None]
    else:
        labels = None
    centres, cost = outcome.astype(float), 0.0
    origin = np.median(centres, axis=0)
    centres -= origin
    for start in range(0, data.shape[0], 250_000):
        rows = data[start : start + 250_000] - origin
        own = pairwise_distances_argmin(rows, centres) if labels is None else labels[start:]
        cost += np.square(rows - centres[own[: len(rows)]]).sum()
    return cost


def peak_megabytes():
    """This process's own peak. Linux's ru_maxrss would include what its parent had."""
    with contextlib.suppress(FileNotFoundError):
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _measure(load, contender, seed, calls, warm_up):
    data = load()
    contender(warm_up() if warm_up else data[:20_000], seed)()
    if "daskcluster" in sys.modules:
        importlib.import_module("distributed")  # which only a larger job than the warm-up needs
    call, times = contender(data, seed), []
    gc.collect()  # what the imports left would otherwise fall due in the call
    for _ in range(calls):
        started = time.perf_counter()
        outcome = call()
        times.append(time.perf_counter() - started)
    return statistics.median(times), peak_megabytes(), outcome


def _median(results):
    costs = [result.cost for result in results if result.cost is not None]
    return Result(
        statistics.median(result.seconds for result in results),
        max(result.megabytes for result in results),
        statistics.median(costs) if costs else None,
        {key: max(result.facts[key] for result in results) for key in results[0].facts},
    )
