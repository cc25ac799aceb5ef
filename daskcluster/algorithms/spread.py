"""Means and scatter of rows, which merge without loss of digits."""

from dataclasses import dataclass

import numpy as np

from ..kernels.forms import DeviceRows, Rows, SparseRows, UnitRows
from ..kernels.rows import moments_about


@dataclass(frozen=True)
class Spread:
    weight: float
    mean: np.ndarray
    #: Summed products of differences from the mean: for each column, or for each pair.
    scatter: np.ndarray

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray | None, pairs: bool = False) -> "Spread":
        weight, columns = float(len(rows) if weights is None else weights.sum()), rows.shape[1]
        if not weight:
            return cls(0, np.zeros(columns), np.zeros((columns,) * (1 + pairs)))
        if isinstance(rows, SparseRows):
            return cls(weight, *_sparse_moments(rows, weights, weight))
        # About one of the rows, so that a constant column gives exact zeros.
        first = rows[[0 if weights is None else int(weights.argmax())]][0].astype(float)
        mean = first + moments_about(rows, weights, first)[0] / weight
        if not pairs:
            return cls(weight, mean, moments_about(rows, weights, mean)[1])
        apart = rows[:] - mean
        if weights is not None:
            apart *= np.sqrt(weights)[:, None]
        return cls(weight, mean, apart.T @ apart)

    @classmethod
    def around(
        cls, rows: np.ndarray | UnitRows | DeviceRows, middle: np.ndarray
    ) -> tuple["Spread", np.ndarray]:
        """In one sweep about a point amid the rows, and each row's squared distance from it."""
        sums, squares, distances = moments_about(rows, None, middle)
        offset = sums / max(1, len(rows))
        scatter = np.maximum(squares - sums * offset, 0)
        return cls(float(len(rows)), middle + offset, scatter), distances

    def __add__(self, other: "Spread") -> "Spread":
        if not self.weight or not other.weight:
            return self if self.weight else other
        weight, apart = self.weight + other.weight, other.mean - self.mean
        between = np.outer(apart, apart) if self.scatter.ndim == 2 else apart**2
        share = other.weight / weight
        scatter = self.scatter + other.scatter + between * (self.weight * share)
        return Spread(weight, self.mean + apart * share, scatter)

    @property
    def variance(self) -> float:
        """The mean of the columns' variances."""
        return float(self.scatter.mean()) / self.weight

    @property
    def sample_scatter(self) -> np.ndarray:
        """Weights count as repeats. Where they sum to less than 2, they are shares."""
        return self.scatter / (self.weight - 1 if self.weight >= 2 else self.weight or 1)


def _sparse_moments(
    rows: SparseRows, weights: np.ndarray | None, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    values, columns, starts = rows.arrays()
    each = 1.0 if weights is None else np.repeat(weights, np.diff(starts))

    def by_column(terms: np.ndarray | None) -> np.ndarray:
        return np.bincount(columns, terms, rows.shape[1])

    mean = by_column(each * values) / weight
    zeros = weight - by_column(None if weights is None else np.asarray(each))
    scatter = (
        by_column(each * (values - mean[columns]) ** 2)
        + np.where(zeros > 1e-12 * weight, zeros, 0) * mean**2
    )
    return mean, np.where(scatter > 1e-24 * weight * mean**2, scatter, 0)
