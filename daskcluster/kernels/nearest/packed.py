"""Centres laid out for a scan in float32, with a proven bound on what that loses.

With row X and centre C moved to a common origin and scaled by a power of two, the nearest centre
has the least S = |C|^2/2 - X.C. In float32 that sum is off by at most

    g (|C|^2/2 + |X||C|) <= g (|C|^2 + |X|^2/2),    g = (1 + 2^-24)^(columns + 12) - 1,

conversions included. The filter scores s = S - g|C|^2, so for every centre

    s - g|X|^2/2 <= S <= s + g|X|^2/2 + 2g|C|^2,

and only a centre whose s is within g|X|^2 + 2g|W|^2 of the winner W's can be as near as W.
The margin depends on no other centre, so a distant one does not widen it. `shorts` gives the same
scores sooner, with a larger g.
"""

import math
from collections.abc import Callable
from operator import is_not
from typing import Any, TypeVar

import numpy as np

from ..jit import inlined, kernel
from .frame import UNDERFLOW, Frame, View
from .tiles import GROUP

T = TypeVar("T")

#: Factors that outweigh a few roundings to float32.
UP, DOWN = 1 + 2.0**-20, 1 - 2.0**-20


def compute_score_error(column_count: int) -> float:
    """Return g."""
    return math.expm1((column_count + 12) * 2.0**-24)


class Packed:
    """Centres, laid out for the filter: all, or the `members` in their order with gaps for -1."""

    def __init__(
        self, frame: Frame, members: np.ndarray | None = None, view: View | None = None
    ) -> None:
        self.frame, self.view = frame, view or frame.view
        members = np.arange(len(frame.centres)) if members is None else members
        self.packed = np.zeros((-(-len(members) // GROUP), frame.columns, GROUP), np.float32)
        self.offsets = np.full(len(self.packed) * GROUP, np.inf, np.float32)
        self.margins = np.zeros(len(members))
        error = compute_score_error(frame.columns)
        _pack(frame.centres, members, *self.view, error, self.packed, self.offsets, self.margins)
        #: g, for an |X|^2 that is itself summed in float32.
        self.error = error * (1 + error)
        self._derived: dict[Any, tuple[Any, ...]] = {}

    def derived(self, make: Callable[..., T], *arrays: np.ndarray) -> T:
        """make(self, *arrays), for all blocks that ask in a row about the very same arrays."""
        made = self._derived.get(make)
        if made is None or any(map(is_not, made[1:], arrays)):
            made = self._derived[make] = make(self, *arrays), *arrays
        return made[0]


@inlined
def upper_square(score: float, margin: float, norm: float, error: float) -> float:
    """At least the squared distance to the centre that has this score and margin."""
    return max(2 * (score + margin) + norm * (1 + 3 * error), 0.0)


@inlined
def lower_square(score: float, norm: float, error: float) -> float:
    """At most the squared distance to any centre that has this score or a higher one."""
    return max(2.0 * score + norm * (1 - 4 * error) - UNDERFLOW, 0.0)


@kernel
def _pack(
    centres: np.ndarray,
    members: np.ndarray,
    origin: np.ndarray,
    scale: float,
    error: float,
    packed: np.ndarray,
    offsets: np.ndarray,
    margins: np.ndarray,
) -> None:
    for c in range(len(members)):
        if members[c] < 0:
            continue
        norm = 0.0
        for j in range(packed.shape[1]):
            entry = (centres[members[c], j] - origin[j]) * scale
            packed[c // GROUP, j, c % GROUP] = -entry
            norm += entry * entry
        offsets[c] = (0.5 - error) * norm
        margins[c] = 2 * error * norm + UNDERFLOW
