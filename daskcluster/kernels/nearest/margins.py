"""Lower bounds on margins: how much farther a row's second nearest center is than its nearest.

An assignment's gaps may be differences of float32 or 16-bit scores. With g as in `packed` and
`shorts`, a gap exceeds the true one by at most 4g (|X|^2 + |W|^2 + |C|^2), where X is the row, W
its center and C the runner-up, all measured from the filter's origin. None of the three is longer
than |W| + d1 + d2, for the distances d1 and d2 from X to W and C. So the excess is at most

    36 g (|W|^2 + d1^2 + d2^2) = 36 g (|W|^2 + 2 d1^2 + gap).
"""

import math
from typing import NamedTuple

import numpy as np

from ..forms import DeviceRows, Rows, SparseRows
from ..jit import NOTHING, kernel, read_only
from ..sparse import ByColumn
from . import Assignment, Centres
from .frame import UNDERFLOW, Frame
from .packed import compute_score_error
from .shorts import compute_rounding_error

#: The 36 of the bound above, with slack for second-order terms.
_ERROR_FACTOR = 48


class MarginScan(NamedTuple):
    #: For each cluster, the largest squared distance from one of its rows to its center.
    squared_radii: np.ndarray
    #: The rows whose margin may be under `threshold`, and a lower bound on each one's margin.
    indices: np.ndarray
    margins: np.ndarray
    #: A lower bound on the margin of every other row.
    threshold: float


def scan_margins(
    rows: Rows, centers: Centres, assignment: Assignment, threshold: float
) -> MarginScan:
    """Find the rows whose Euclidean margin may be under `threshold`, and each cluster's radius.

    The threshold of the result is 0 if there are no gaps, or only a GPU's, which have no bound.
    """
    if isinstance(rows, DeviceRows) or len(assignment.gaps) < len(rows):
        gaps, threshold = NOTHING, 0.0
        relative_error, center_errors = 0.0, NOTHING
    else:
        gaps = assignment.gaps
        relative_error, center_errors = _bound_gap_errors(rows, centers)
    squared_radii = np.zeros(len(centers.values))
    indices = np.empty(len(gaps), np.int64)
    margins = np.empty(len(gaps))
    count = _scan_margins(
        read_only(assignment.labels), read_only(assignment.distances), read_only(gaps),
        relative_error, read_only(center_errors), threshold, squared_radii, indices, margins,
    )  # fmt: skip
    return MarginScan(squared_radii, indices[:count], margins[:count], threshold)


def _bound_gap_errors(rows: Rows, centers: Centres) -> tuple[float, np.ndarray]:
    """Return the factor of 2 d1^2 + gap in the bound, and the rest of it for each center."""
    if isinstance(rows, SparseRows):
        layout = centers.layout(ByColumn)
        squared_norms, scale = layout.norms, layout.scale
        value_count = int(np.diff(rows.matrix.indptr).max(initial=0))
        score_error = compute_score_error(value_count) + rows.shape[1] * 2.0**-50
    else:
        squared_norms, scale = centers.layout(_compute_squared_norms, Frame)
        score_error = compute_score_error(rows.shape[1]) + compute_rounding_error(rows.shape[1])
    relative_error = _ERROR_FACTOR * score_error
    underflow_error = _ERROR_FACTOR * UNDERFLOW / scale / scale
    return relative_error, relative_error * squared_norms + underflow_error


def _compute_squared_norms(frame: Frame) -> tuple[np.ndarray, float]:
    """Return the centers' squared distances from the dense filters' origin, and their scale."""
    offsets = frame.centres[:, : frame.columns] - frame.view.origin[: frame.columns]
    return np.einsum("ij,ij->i", offsets, offsets), frame.view.scale


@kernel
def _scan_margins(
    labels: np.ndarray,
    squared_distances: np.ndarray,
    gaps: np.ndarray,
    relative_error: float,
    center_errors: np.ndarray,
    threshold: float,
    squared_radii: np.ndarray,
    indices: np.ndarray,
    margins: np.ndarray,
) -> int:
    count = 0
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        squared_distance = squared_distances[row]
        if squared_distance > squared_radii[label]:
            squared_radii[label] = squared_distance
        if not threshold:
            continue
        error = center_errors[label] + relative_error * (2 * squared_distance + abs(gaps[row]))
        gap = gaps[row] - error
        if not gap > 0:  # also NaN, after an overflow
            gap = 0.0
        # This is d2 > d1 + threshold, without square roots.
        excess = gap - threshold**2
        if excess * abs(excess) > 4 * threshold**2 * squared_distance:
            continue
        margin = math.sqrt(squared_distance + gap) - math.sqrt(squared_distance)
        if margin < threshold:
            indices[count] = row
            margins[count] = margin
            count += 1
    return count
