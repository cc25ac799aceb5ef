"""A proof, without another pass, that moving the centers a little changes no row's label."""

from dataclasses import dataclass

import numpy as np

from ..data.block import Block
from ..kernels.forms import Rows, spelled_out
from ..kernels.nearest import Assignment, Centres, assign, nearest_others
from ..kernels.nearest.margins import scan_margins

#: Limits on the retained rows. If more are near a boundary, some label almost surely changes.
_MAX_ROWS = 256
_MAX_VALUES = 2**18
#: Exceeds the relative rounding error of a float64 distance.
_ROUNDING_SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Boundary:
    """The rows with the smallest margins, and bounds that hold for all other rows.

    Rows without weight are included, because they have labels too.
    """

    rows: Rows
    labels: np.ndarray
    #: Lower bounds, for `rows`.
    margins: np.ndarray
    #: A lower bound on the margin of every row that is not in `rows`.
    min_other_margin: float
    #: For each cluster, the largest squared distance from any of its rows to its center.
    squared_radii: np.ndarray

    @classmethod
    def from_block(
        cls, block: Block, centers: Centres, assignment: Assignment, max_margin: float
    ) -> "Boundary":
        """Retain only rows whose margin may be under `max_margin`."""
        scan = scan_margins(block.rows, centers, assignment, max_margin)
        selected, min_excluded = _select_smallest(scan.margins, block.rows.shape[1])
        indices = scan.indices[selected]
        return cls(
            _copy_rows(block.rows, indices),
            assignment.labels[indices],
            scan.margins[selected],
            min(scan.threshold, min_excluded),
            scan.squared_radii,
        )

    def __add__(self, other: "Boundary") -> "Boundary":
        margins = np.concatenate([self.margins, other.margins])
        selected, min_excluded = _select_smallest(margins, self.rows.shape[1])
        # An empty part is left out, since it may be dense where the other is sparse.
        parts: list = [part.rows for part in (self, other) if len(part.rows)]
        return Boundary(
            np.concatenate(parts).take(selected, axis=0) if parts else self.rows,
            np.concatenate([self.labels, other.labels])[selected],
            margins[selected],
            min(self.min_other_margin, other.min_other_margin, min_excluded),
            np.maximum(self.squared_radii, other.squared_radii),
        )

    def proves_same_labels(self, old_centers: np.ndarray, new_centers: np.ndarray) -> bool:
        """Whether every row is certain to have the same label under both sets of centers."""
        shifts = np.linalg.norm(new_centers - old_centers, axis=1) * _ROUNDING_SLACK
        # A margin falls by at most the shifts of the row's own center and of one other.
        unproven = np.flatnonzero(shifts + shifts.max() >= self.min_other_margin)
        if len(self.rows):
            new_labels = assign(self.rows, Centres(new_centers), distances=False).labels
            if not np.array_equal(new_labels, self.labels):
                return False
        # A row that is less than halfway to the nearest other center keeps its label too.
        # The first cluster is tested alone: it usually decides, at a fraction of the cost.
        radii = np.sqrt(self.squared_radii) * _ROUNDING_SLACK + shifts
        return all(
            (2 * radii[clusters] < np.sqrt(nearest_others(new_centers, clusters)[1])).all()
            for clusters in (unproven[:1], unproven[1:])
            if len(clusters)
        )


def _select_smallest(margins: np.ndarray, column_count: int) -> tuple[np.ndarray, float]:
    """Return the indices of the margins to retain, and the smallest of the other margins."""
    count = min(_MAX_ROWS, _MAX_VALUES // column_count)
    if len(margins) <= count:
        return np.arange(len(margins)), np.inf
    min_excluded = float(np.partition(margins, count)[count])
    return np.flatnonzero(margins < min_excluded), min_excluded


def _copy_rows(rows: Rows, indices: np.ndarray) -> Rows:
    if not len(indices):
        return np.empty((0, rows.shape[1]))
    return spelled_out(rows.take(indices, axis=0))
