"""A metric is a change of the rows on the way in, a distance, and a rule for a cluster's centre."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..kernels import strips
from ..kernels.nearest import Centres
from ..kernels.strips import Distance


@dataclass(frozen=True)
class Metric:
    name: str
    distance: Distance
    #: With "row", an average would not be a fit companion for the rows, so one of them stands in.
    centre: Literal["mean", "direction", "median", "row"] = "mean"

    @property
    def is_euclidean(self) -> bool:
        """Whether distances are Euclidean in the model's space."""
        return self.distance.kind == strips.SQUARED and self.centre != "direction"

    @property
    def cost_factor(self) -> float:
        """Between unit vectors, 1 - cos is half the squared distance."""
        return 0.5 if self.centre == "direction" else 1.0

    def centres(self, values: np.ndarray) -> Centres:
        return Centres(values, self.distance)

    def report(self, measured: np.ndarray) -> np.ndarray:
        """Turn what kernels measure into distances, in place."""
        if self.is_euclidean:
            return np.sqrt(measured, out=measured)
        return np.multiply(measured, 0.5, out=measured) if self.centre == "direction" else measured

    def project(self, means: np.ndarray, otherwise: np.ndarray | None = None) -> np.ndarray:
        """Centres from means. Rows that cancel out have no direction, and leave theirs as it is."""
        if self.centre != "direction":
            return means
        lengths = np.sqrt(np.einsum("ij,ij->i", means, means))[:, None]
        lengths[np.abs(lengths - 1) < 1e-15] = 1
        centres, stay = means / np.maximum(lengths, 1e-14), lengths[:, 0] <= 1e-14
        if otherwise is None:
            centres[stay] = np.eye(1, means.shape[1])
            return centres
        # A centre at rest keeps its bits, so that its cluster need not be summed again.
        apart = centres - otherwise
        stay |= np.einsum("ij,ij->i", apart, apart) <= 1e-28
        np.copyto(centres, otherwise, where=stay[:, None])
        return centres


EUCLIDEAN = Metric("euclidean", strips.EUCLIDEAN)

_MANHATTAN, _CHEBYSHEV = Distance(strips.MANHATTAN), Distance(strips.CHEBYSHEV)

FOR_K_MEANS = {
    "euclidean": EUCLIDEAN,
    "cosine": Metric("cosine", strips.EUCLIDEAN, "direction"),
    "mahalanobis": Metric("mahalanobis", strips.EUCLIDEAN),
    "manhattan": Metric("manhattan", _MANHATTAN, "median"),
}

FOR_TREES = {
    **FOR_K_MEANS,
    "manhattan": Metric("manhattan", _MANHATTAN),
    "cityblock": Metric("manhattan", _MANHATTAN),
    "chebyshev": Metric("chebyshev", _CHEBYSHEV),
    "maximum": Metric("chebyshev", _CHEBYSHEV),
    "canberra": Metric("canberra", Distance(strips.CANBERRA), "row"),
    "canberra.R": Metric("canberra.R", Distance(strips.CANBERRA_R), "row"),
    "binary": Metric("binary", Distance(strips.BINARY), "row"),
    "jaccard": Metric("binary", Distance(strips.BINARY), "row"),
}


def minkowski(p: float) -> Metric:
    named = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
    return FOR_TREES[named[p]] if p in named else Metric("minkowski", Distance(strips.MINKOWSKI, p))
