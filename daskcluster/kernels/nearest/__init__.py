"""Nearest centres, for any kind of rows and any distance.

Dense rows under Euclidean distance take one of four exact paths, which give the same bits:
`direct` measures every centre, `few` scans them all, `many` rules out groups of them,
and `balls` visits only those near a row. Rows on a GPU go to `kernels/cuda/`.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import pairwise
from ..devices import device_for_sample, placed
from ..forms import DeviceRows, Rows, SparseRows, UnitRows, as_arrays
from ..jit import read_only
from ..sparse import ByColumn, assign_sparse
from ..strips import EUCLIDEAN, Distance, strips_of
from ..vectors import HAS_INTEGER_PRODUCTS, HAS_VNNI
from .balls import Balls, ball_count
from .direct import assign_directly
from .few import assign_few
from .frame import Frame, Wanted
from .many import Coded, assign_many
from .packed import Packed
from .panels import PANEL

T = TypeVar("T")


class Centres:
    """Centres and a distance. Each kernel's layout of them is made once, when it is needed."""

    def __init__(self, values: np.ndarray, distance: Distance = EUCLIDEAN) -> None:
        self.values, self.distance = read_only(np.asarray(values, np.float64)), distance
        self._layouts: dict[Any, Any] = {}
        self._lock = threading.RLock()

    def layout(self, make: Callable[..., T], base: Any = None, *options: Any) -> T:
        """What `make` makes of the values, or of their `base` layout, with some options."""
        with self._lock:
            if (key := (make, *options)) not in self._layouts:
                self._layouts[key] = make(self.layout(base) if base else self.values, *options)
            return self._layouts[key]

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, Distance]]:
        return Centres, (self.values, self.distance)  # layouts belong to this machine's CPU


class Assignment(NamedTuple):
    labels: np.ndarray
    #: Unless declined: from float64 differences. Euclidean ones are squared.
    distances: np.ndarray
    #: On request: about how much farther the second nearest centre is, in the same units.
    gaps: np.ndarray
    #: On request, per cluster: the weighted sum of (row - centre), then its rows, its weight and
    #: its weighted sum of squares.
    totals: np.ndarray

    def farthest(self, count: int, among: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """The places, labels and distances of the rows farthest off their centres, ties and all."""
        distances = self.distances if among is None else self.distances * among
        least = np.partition(distances, -count)[-count] if count <= len(distances) else 0
        picks = np.flatnonzero(distances >= least if least else distances)
        return picks, self.labels[picks], distances[picks]


def measure_to_own(
    rows: np.ndarray, centres: Centres, labels: np.ndarray, weights: np.ndarray | None
) -> Assignment:
    """Squared Euclidean distances and totals, for labels that are given."""
    k, columns = centres.values.shape
    if rows.shape != (len(labels), columns) or (
        len(labels) and not 0 <= labels.min() <= labels.max() < k
    ):
        raise ValueError("Rows, labels and centres do not match.")
    given, wanted = as_arrays(rows, weights), Wanted(distances=True, totals=True)
    return _measured(given, centres, labels.astype(np.int32), wanted)


def are_a_handful(n_centres: int, columns: int) -> bool:
    """Whether measuring every centre is quicker than preparing a row for a filter."""
    return n_centres * (columns + 300) <= 4 * columns


def are_crowded(n_rows: int, n_centres: int, columns: int) -> bool:
    """Whether most centres may be far from any one row, and the rows enough to sort."""
    return columns <= 64 and n_centres >= 1024 and n_rows >= 128 * ball_count(n_centres)


def are_many(n_centres: int, columns: int, *, again: bool) -> bool:
    """Whether ruling out groups of centres beats scanning them all, once or time and `again`."""
    once = 2.5e4 if HAS_VNNI else 8e4  # without VNNI, bytes gain little on the scan's shorts
    least = (1e4 if again else once) if HAS_INTEGER_PRODUCTS else 4e4
    return max(n_centres, PANEL) * (columns - 12) >= least


def assign(
    rows: Rows,
    centres: Centres,
    weights: np.ndarray | None = None,
    *,
    distances: bool = True,
    totals: bool = False,
    gaps: bool = False,
    memo: dict[str, Any] | None = None,
) -> Assignment:
    """Give each row the centre at the least float64 distance, the first of equals.

    A `memo` that stays with these rows and weights makes later calls quicker.
    """
    (count, columns), k = rows.shape, len(centres.values)
    if columns != centres.values.shape[1] or (weights is not None and weights.shape != (count,)):
        raise ValueError("Rows, weights and centres do not match in shape.")
    if centres.distance != EUCLIDEAN:
        rows = rows[:]
        found = pairwise.nearest_by(rows, centres.layout(strips_of), k, centres.distance)
        table = measure_to_own(rows, centres, found[0], weights).totals if totals else np.empty(0)
        return Assignment(*found, table)
    if isinstance(rows, SparseRows):
        table = np.zeros((k * totals, columns + 3))
        weights = np.ones(count) if weights is None else weights
        found = assign_sparse(rows, centres.values, centres.layout(ByColumn), weights, table)
        return Assignment(*found, table)
    wanted = Wanted(distances or totals or gaps, totals, gaps)
    if isinstance(on_device := placed(rows, device_for_sample(count, k, columns)), DeviceRows):
        return on_device.assign(centres, weights, wanted)
    assert not isinstance(rows, DeviceRows)
    return _filtered(rows, weights, centres, wanted, memo)


def _filtered(
    rows: np.ndarray | UnitRows,
    weights: np.ndarray | None,
    centres: Centres,
    wanted: Wanted,
    memo: dict[str, Any] | None,
) -> Assignment:
    """Choose a path by the shape. Balls, and bytes among `many`, give up if they prune little."""
    given, shape = as_arrays(rows, weights), centres.values.shape
    if are_a_handful(*shape):
        return Assignment(*assign_directly(*given, centres.layout(Frame), wanted))
    # A trail is only there if balls have failed these rows before.
    if not wanted.gaps and "trail" not in (memo or ()) and are_crowded(len(rows), *shape):
        labels = centres.layout(Balls, Frame, given[0].dtype.type).labels(*given[:2])
        if labels is not None:
            if len(left := np.flatnonzero(labels < 0)):
                doubtful = as_arrays(rows.take(left, axis=0), None)
                labels[left] = _among_all(doubtful, centres, Wanted(), None).labels
            return _measured(given, centres, labels, wanted)
    return _among_all(given, centres, wanted, memo)


def _among_all(
    given: tuple[np.ndarray, np.ndarray, np.ndarray],
    centres: Centres,
    wanted: Wanted,
    memo: dict[str, Any] | None,
) -> Assignment:
    if are_many(*centres.values.shape, again=memo is not None and not wanted.gaps):
        return Assignment(*assign_many(*given, centres.layout(Coded, Frame), wanted, memo))
    return Assignment(*assign_few(*given, centres.layout(Packed, Frame), wanted, memo))


def _measured(
    given: tuple[np.ndarray, np.ndarray, np.ndarray],
    centres: Centres,
    labels: np.ndarray,
    wanted: Wanted,
) -> Assignment:
    k, columns = centres.values.shape
    squares, table = np.empty(len(labels)), np.empty((k * wanted.totals, columns + 3))
    if wanted.distances:
        centres.layout(Frame).sum_up(*given, labels, np.ones(k, bool), squares, table)
    return Assignment(labels, squares, np.empty(0), table)


def nearest_others(points: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest other point to each of some points, and its squared distance."""
    if len(among) * len(points) * max(64, points.shape[1]) <= 2**28 or len(among) < 2:
        apart = pairwise.distances(points[among], points, root=False)
        apart[np.arange(len(among)), among] = np.inf
        return apart.argmin(axis=1), apart.min(axis=1)
    found = []
    for half in np.array_split(among, 2):
        rest, own = np.delete(np.arange(len(points)), half), points[half]
        outer = assign(own, Centres(points[rest]))
        inner, squares = nearest_others(own, np.arange(len(half)))
        labels = np.where(squares < outer.distances, half[inner], rest[outer.labels])
        found.append((labels, np.minimum(squares, outer.distances)))
    labels, squares = map(np.concatenate, zip(*found, strict=True))
    return labels, squares
