"""How good a clustering is: sums over all rows, and the scores that follow from them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.block import Block
from ..data.passes import Job, Pass
from ..kernels.forms import SparseRows
from ..kernels.nearest import Centres, assign, measure_to_own
from ..kernels.pairwise import distances, own_distances
from ..kernels.strips import strips_of
from .totals import Totals


@dataclass(frozen=True)
class Groups:
    """The clusters that have weight."""

    labels: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    #: Weighted sums of squares about the means.
    scatters: np.ndarray
    row_count: int

    @classmethod
    def about(cls, labels: np.ndarray, points: np.ndarray, totals: Totals) -> "Groups":
        used, (offsets, scatters) = totals.weights > 0, totals.about_means()
        means = points + offsets
        row_count = int(totals.sizes.sum())
        return cls(labels[used], totals.weights[used], means[used], scatters[used], row_count)

    def __add__(self, other: "Groups") -> "Groups":
        labels = np.union1d(self.labels, other.labels)
        weights, scatters = np.zeros((2, len(labels)))
        means = np.zeros((len(labels), self.means.shape[1]))
        for part in (self, other):
            at = np.searchsorted(labels, part.labels)
            apart, share = part.means - means[at], part.weights / (weights[at] + part.weights)
            scatters[at] += part.scatters + np.square(apart).sum(axis=1) * weights[at] * share
            means[at] += apart * share[:, None]
            weights[at] += part.weights
        return Groups(labels, weights, means, scatters, self.row_count + other.row_count)

    def calinski_harabasz(self) -> float:
        k, weight, within = len(self.labels), self.weights.sum(), self.scatters.sum()
        apart = self.means - np.average(self.means, axis=0, weights=self.weights)
        between = (self.weights * np.square(apart).sum(axis=1)).sum()
        # Weights count as repeats, unless their sum is so small that they can only be shares.
        sample_count = weight if weight > k else self.row_count
        return float(between / within * (sample_count - k) / (k - 1)) if within and k > 1 else 1.0

    def davies_bouldin(self, summed_distances: np.ndarray) -> float:
        radii, strips, worst = summed_distances / self.weights, strips_of(self.means), []
        for some in np.array_split(np.arange(len(radii)), len(radii) ** 2 // 2**22 + 1):
            apart = distances(self.means[some], self.means, root=True, strips=strips)
            worst.append(
                ((radii[some, None] + radii) / np.where(apart > 0, apart, np.inf)).max(axis=1)
            )
        return float(np.concatenate(worst).mean())


def encoded(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and each label's place among them. Small ones need no sorting."""
    if not len(labels) or labels.min() < 0 or labels.max() > 4 * len(labels):
        return np.unique(labels, return_inverse=True)
    present = np.bincount(labels) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[labels]


def groups_of(block: Block) -> Groups:
    """By the labels that came with the rows."""
    assert block.labels is not None
    rows, (labels, places) = block.rows[:], encoded(block.labels)
    if not len(labels):
        return Groups(labels, np.empty(0), np.empty((0, rows.shape[1])), np.empty(0), 0)
    members = np.empty(len(labels), np.intp)
    members[places] = np.arange(len(places))
    near = Centres(rows[members])  # any row of each cluster, to sum differences from
    totals = Totals(measure_to_own(rows, near, places, block.weights).totals)
    return Groups.about(labels, near.values, totals)


def summed_distances(groups: Groups, centres: Centres | None = None) -> Job[np.ndarray]:
    """Of each group's rows to their mean. Rows without labels get them from `centres`."""
    return (
        yield Pass("scores", partial(_distances_in, groups.labels, Centres(groups.means), centres))
    )


def _distances_in(
    labels: np.ndarray, means: Centres, centres: Centres | None, block: Block
) -> np.ndarray:
    own = block.labels if centres is None else assign(block.rows, centres, distances=False).labels
    assert own is not None
    present, places = encoded(own)
    # A label that is not among the groups belongs to rows without weight.
    places = np.minimum(np.searchsorted(labels, present), len(labels) - 1)[places]
    if isinstance(block.rows, SparseRows):
        squares = own_distances(block.rows, means.values, places, means.distance)
    else:
        squares = measure_to_own(block.rows[:], means, places, None).distances
    return np.bincount(places, block.weighted(np.sqrt(squares)), len(labels))
