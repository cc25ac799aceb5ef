"""Learning the model's space from the rows: standard deviations or a covariance."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..data.block import Block
from ..data.passes import Blocks
from ..data.space import Space
from .metrics import Metric
from .spread import Spread

#: A covariance takes this number squared in memory for each block, and cubed in time.
MOST_COVARIANCE_COLUMNS = 4096
#: The relative deviation that a chain of float64 operations can leave in a constant.
_FLOAT64_NOISE = 8 * np.finfo(np.float64).eps
#: The largest deviation that a constant column's rounding noise keeps beside standardized columns.
_MAX_SCALED_NOISE = 1e-4


def space_for(metric: Metric, standardize: bool) -> Space | Callable[[Blocks], Space]:
    """The space, or the function that learns it in one pass."""
    if metric.name == "mahalanobis":  # which no scaling of the columns changes
        return _whitening
    if standardize:
        return partial(_standardising, metric)
    return Space(unit=metric.centre == "direction")


def moves_zeros(metric: Metric, standardize: bool) -> bool:
    """Whether sparse rows cannot stay sparse. Differences do not need the columns centred."""
    return metric.name == "mahalanobis" or (standardize and metric.centre in ("direction", "row"))


def find_varying_columns(
    deviations: np.ndarray, means: np.ndarray, stored_precision: float
) -> np.ndarray:
    """Return a mask of the columns that vary by more than the last bits of their values."""
    # A stored precision is a quarter of the type's epsilon, and 0 for integers.
    relative_noise = max(4 * stored_precision, _FLOAT64_NOISE) if stored_precision else 0.0
    return deviations > np.maximum(relative_noise * np.abs(means), 1e-300)


def _choose_scale(deviations: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """A constant column keeps a scale of 1, unless it is so large that its noise would count."""
    return np.where(varies, deviations, np.maximum(deviations / _MAX_SCALED_NOISE, 1))


def _spread_of(pairs: bool, block: Block) -> Spread:
    return Spread.of(block.rows, block.weights, pairs)


def _standardising(metric: Metric, blocks: Blocks) -> Space:
    spread = blocks.reduce("scale", partial(_spread_of, False))
    deviations = np.sqrt(spread.sample_scatter)
    varies = find_varying_columns(deviations, spread.mean, blocks.stored_precision)
    centred = moves_zeros(metric, True)
    shift = np.where(varies, spread.mean, 0) if centred else None
    scale = _choose_scale(deviations, varies)
    return Space(shift, scale, unit=metric.centre == "direction")


def _whitening(blocks: Blocks) -> Space:
    if blocks.n_columns > MOST_COVARIANCE_COLUMNS:
        raise ValueError(
            f"mahalanobis takes up to {MOST_COVARIANCE_COLUMNS:,} features, not "
            f"{blocks.n_columns:,}. Reduce them first, or use standardize=True."
        )
    spread = blocks.reduce("scale", partial(_spread_of, True))
    covariance = spread.sample_scatter
    deviations = np.sqrt(covariance.diagonal())
    varies = find_varying_columns(deviations, spread.mean, blocks.stored_precision)
    scale = _choose_scale(deviations, varies)
    covariance = covariance * np.outer(varies, varies)
    variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    # Along some axes the rows vary only by the rounding of their stored values: those are dropped.
    rounding = blocks.stored_precision**2 * (1 + (spread.mean / scale) ** 2) * varies
    real = variances > 1e-13 * len(scale) + 4 * rounding @ axes**2
    lengths = np.sqrt(np.where(real, variances, 1))
    return Space(spread.mean, scale, axes * (real / lengths), (axes * (real * lengths)).T)
