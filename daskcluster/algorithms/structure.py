"""Whether a clustering has separate modes, and beats the same fit of rows without clusters."""

import numpy as np

from .metrics import Metric
from .multimodality import is_multimodal
from .sampling import Sample, Stream
from .search import search
from .seeding import from_sample
from .spread import Spread

_REFERENCES_EACH = 3
#: The least relative gain over the references that counts, and the least in their deviations.
_LEAST_GAIN, _LEAST_DEVIATIONS = 0.03, 4


def has_structure(rows: np.ndarray, centers: np.ndarray, metric: Metric, stream: Stream) -> bool:
    """Whether `centers` lie in separate modes of `rows`, and as many would fit noise worse."""
    rows = np.asarray(rows, float)
    is_spherical = metric.centre == "direction"
    rng = np.random.default_rng((stream / "dither").key)
    if not is_multimodal(rows, centers, is_spherical, rng):
        return False
    # A power of two changes no digit, and keeps the references under the limit on values.
    exponent = 0 if is_spherical else np.frexp(np.abs(rows).max())[1]
    return _beats_references(np.ldexp(rows, -exponent), len(centers), metric, stream)


def _beats_references(rows: np.ndarray, k: int, metric: Metric, stream: Stream) -> bool:
    """The references are a Gaussian and a box with the rows' number and covariance."""
    mean, rng = rows.mean(axis=0), np.random.default_rng(stream.key)
    _, lengths, axes = np.linalg.svd((rows - mean) / np.sqrt(len(rows)), full_matrices=False)
    if metric.centre != "direction":  # a turn changes nothing, and may save columns
        rows, mean, axes = (rows - mean) @ axes.T, 0, np.eye(len(lengths))
    own, shape = _unexplained(rows, k, metric, stream), (len(rows), len(lengths))
    for draw in (lambda: rng.standard_normal(shape), lambda: rng.uniform(-(3**0.5), 3**0.5, shape)):
        references = (
            metric.project(mean + (_whitened(draw()) * lengths) @ axes)
            for _ in range(_REFERENCES_EACH)
        )
        shares = np.array([_unexplained(each, k, metric, stream) for each in references])
        if own >= shares.mean() - max(
            _LEAST_GAIN * shares.mean(), _LEAST_DEVIATIONS * shares.std(ddof=1)
        ):
            return False
    return True


def _whitened(noise: np.ndarray) -> np.ndarray:
    """With exactly unit covariance, so that chance in it does not blur the comparison."""
    left, _, right = np.linalg.svd(noise - noise.mean(axis=0), full_matrices=False)
    return left @ right * np.sqrt(len(noise))


def _unexplained(rows: np.ndarray, k: int, metric: Metric, stream: Stream) -> float:
    """The share of the rows' scatter that k centres leave."""
    sample = Sample(rows, np.ones(len(rows)), np.arange(len(rows)))
    with sample.blocks(k) as blocks:
        start = metric.project(from_sample("k-means++", sample, k, stream))
        budget = max(10, 2e10 / blocks.row.work(len(rows), k))
        cost = blocks.run(search(start, metric, budget, stream)).totals.cost
    return cost / (float(Spread.of(rows, None).scatter.sum()) or 1)
