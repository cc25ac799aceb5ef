"""Which centres share a group. Any grouping is exact, and one of neighbours is quick.

The few centres that compete for a row then share a score, and the other groups stay out of reach.
"""

from typing import NamedTuple

import numpy as np

from .frame import Frame

#: A tour takes time and memory in k squared. Past this it costs more than ten steps gain.
_MOST_TOURED = 2**11


class Grouping(NamedTuple):
    #: The centre in each place of the panels, and each centre's place.
    order: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, frame: Frame, toured: bool) -> "Grouping":
        given = np.arange(len(frame.centres), dtype=np.int32)
        if not toured:
            return cls(given, given)
        order = _tour(frame)
        return cls(order, given[np.argsort(order)])


def tour_pays(n_rows: int, n_centres: int) -> bool:
    """Whether a tour takes little time beside the first search of these rows."""
    return n_centres <= min(_MOST_TOURED, n_rows // 8)


def _tour(frame: Frame) -> np.ndarray:
    """From the first centre, always on to the nearest one that is left."""
    count, points = len(frame.centres), frame.in_view().astype(np.float32)
    room = np.empty((count, count | 16), np.float32)  # rows 2^n apart would share cache sets
    products = np.matmul(points, points.T, out=room[:, :count])
    halves, order = products.diagonal() / 2, np.zeros(count, np.int32)
    for place in range(1, count):
        halves[last := order[place - 1]] = np.inf
        order[place] = (halves - products[last]).argmin()
    return order
