"""Cutting a tree into groups of leaves, and the figures of those groups."""

import numbers
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..kernels.linkage import WARD
from .leaves import Leaves
from .linkage import Method
from .metrics import Metric

SCIPY_CRITERIA = ("inconsistent", "distance", "maxclust", "monocrit", "maxclust_monocrit")


class Tree(NamedTuple):
    matrix: np.ndarray
    first_rows: np.ndarray
    exact: bool
    #: The least height at which a cut says something about the rows.
    resolution: float


def cut(
    tree: Tree, t: Any, criterion: str, depth: int = 2, R: Any = None, monocrit: Any = None
) -> np.ndarray:
    """Each leaf's group, numbered by first row. "below" makes only the merges under height `t`."""
    matrix, count = tree.matrix, len(tree.matrix) + 1
    _check_t(tree, t, criterion)
    if ("monocrit" in criterion) != (monocrit is not None) or (
        monocrit is not None and np.shape(monocrit) != (count - 1,)
    ):
        raise ValueError(
            f"monocrit, one value for each of the {count - 1} merges, goes with the criteria "
            '"monocrit" and "maxclust_monocrit".'
        )
    if criterion != "inconsistent" and (R is not None or depth != 2):
        raise ValueError('depth and R only apply to the criterion "inconsistent".')
    if R is not None and np.shape(R) != (count - 1, 4):
        raise ValueError(f"R must have shape {(count - 1, 4)}, as SciPy's inconsistent() gives it.")
    if criterion == "n_clusters" or count == 1:
        groups = _groups_after(matrix, max(0, count - t) if count > 1 else 0)
    elif criterion == "below":
        groups = scipy.cluster.hierarchy.fcluster(matrix, np.nextafter(t, -1), "distance")
    else:
        monocrit = None if monocrit is None else np.array(monocrit, float)
        groups = scipy.cluster.hierarchy.fcluster(matrix, t, criterion, depth, R, monocrit)
    in_order = groups[np.argsort(tree.first_rows)]
    names, firsts = np.unique(in_order, return_index=True)
    return np.argsort(np.argsort(firsts)).astype(np.int32)[np.searchsorted(names, groups)]


def resolution(leaves: Leaves, method: Method) -> float:
    """About the height up to which the rows of a typical leaf would still be merging."""
    heights = leaves.radii
    if method.update == WARD:
        heights = np.sqrt(2 * leaves.scatters) if method.squared else heights * leaves.weights / 2
    return float(np.quantile(heights, 0.5, weights=leaves.weights, method="inverted_cdf"))


def centres_and_costs(
    leaves: Leaves, groups: np.ndarray, metric: Metric
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's centre and the sum of squares of its rows about it, exactly."""
    shares = leaves.weights / np.bincount(groups, leaves.weights)[groups]
    # Averaged about one of their leaves, equal rows cost nothing.
    anchors = leaves.means[np.unique(groups, return_index=True)[1]]
    averaging = scipy.sparse.csr_array((shares, (groups, np.arange(len(groups)))))
    centres = metric.project(anchors + averaging @ (leaves.means - anchors[groups]))
    between = leaves.weights * np.square(leaves.means - centres[groups]).sum(axis=1)
    return centres, np.bincount(groups, leaves.scatters + between) * metric.cost_factor


def parts_twins(matrix: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the cut parts equal leaves, which labelling by the nearest leaf cannot do."""
    twins = _groups_after(matrix, int((np.maximum.accumulate(matrix[:, 2]) == 0).sum()))
    return len(np.unique(twins)) < len(np.unique(twins * len(groups) + groups))


def _groups_after(matrix: np.ndarray, n_merges: int) -> np.ndarray:
    """Each leaf's cluster after the first merges. Ties and falling heights cannot confuse this."""
    count = len(matrix) + 1
    owners = np.arange(count + n_merges)
    owners[matrix[:n_merges, :2].astype(int)] = owners[count:, None]
    while not np.array_equal(owners, higher := owners[owners]):
        owners = higher
    return owners[:count]


def _check_t(tree: Tree, t: Any, criterion: str) -> None:
    count = len(tree.matrix) + 1
    if criterion in ("n_clusters", "maxclust", "maxclust_monocrit"):
        if isinstance(t, bool) or not isinstance(t, numbers.Integral) or t < 1:
            raise ValueError(
                f"A number of groups must be a whole number of at least 1, not {t!r}. To cut at a "
                'height, use criterion="distance".'
            )
        if int(t) > count:
            way_out = "Ask for fewer" + ("." if tree.exact else ", or refit with more n_leaves.")
            raise ValueError(f"Cannot cut {count} leaves into n_clusters={t} groups. {way_out}")
    elif not isinstance(t, numbers.Real) or not np.isfinite(float(t)):
        raise ValueError(f"The threshold must be a finite number, not {t!r}.")
    elif criterion in ("distance", "below") and float(t) < tree.resolution:
        raise ValueError(
            f"A cut at {t:g} is finer than this tree's leaves, which hide merges up to about "
            f"{tree.resolution:.3g}. Cut higher, or refit with more n_leaves."
        )
