"""Many rows against many points, where distances are only summed and need not agree to the bit."""

import numpy as np

from .pairwise import distances
from .rows import middle_of
from .strips import EUCLIDEAN, STRIP, Distance, strips_of

#: From this width on, dot products save a tenth to a quarter of a silhouette's time.
_LEAST_COLUMNS = 32


class References:
    def __init__(self, points: np.ndarray, distance: Distance, *, root: bool) -> None:
        self.points, self._distance, self._root = points, distance, root
        self._strips, self._origin = strips_of(points), None
        if distance == EUCLIDEAN and points.shape[1] >= _LEAST_COLUMNS:
            self._origin = middle_of(points).astype(float)  # so that the products cancel less
            self._strips -= self._origin[:, None]
            self._norms = np.einsum("sji,sji->si", self._strips, self._strips)

    def distances(self, rows: np.ndarray, first: int = 0) -> np.ndarray:
        """To the points from `first` on, which is a multiple of STRIP."""
        points, strips, norms = self.points[first:], self._strips[first // STRIP :], None
        if self._origin is not None:
            rows, norms = rows - self._origin, self._norms[first // STRIP :]
        return distances(rows, points, self._distance, root=self._root, strips=strips, norms=norms)
