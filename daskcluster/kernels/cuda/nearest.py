"""Exact labels for rows on the card: tensor cores filter, and float64 decides near ties."""

import numpy as np
import torch

from ..jit import read_only
from ..rows import middle_of
from .card import card
from .codes import SKETCH_COLUMNS, Codes, View, encoded, leading_directions, sketched
from .rechecks import confirmed, decide
from .scan import Targets, number_bits_for, scan

#: The centres' largest entry comes to this power of two, which leaves float16 room for the rows'.
_LARGEST_EXPONENT = 11
#: A larger scale would show differences whose squares float64 takes for 0.
_MOST_DOUBLINGS = 450
#: Sketches that hold less of the centres' scatter rule out too few of them.
_LEAST_SHARE = 0.5


def sketches_pay(n_centres: int, columns: int) -> bool:
    """Whether the products that sketches can save outweigh making and confirming them."""
    return columns >= 3 * SKETCH_COLUMNS and n_centres >= 4096


class Layout:
    """Centres on the card, in float64 and as the filters take them."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values
        self.centres, origin = card().upload(values), card().upload(middle_of(values, 15))
        with card().interlude():
            low, high = torch.aminmax(self.centres, dim=0)
            reach = float(torch.maximum(high - origin, origin - low).max())
            doublings = min(_LARGEST_EXPONENT - np.frexp(reach)[1], _MOST_DOUBLINGS)
            scale = origin.new_full((1,), 2.0 ** int(doublings))
            self.view = View(origin, scale, number_bits_for(len(values)))
            self.codes = encoded(self.centres, None, self.view)
            self.targets = Targets.of(self.codes)
            self.sketching: tuple[torch.Tensor, Targets] | None = None
            if sketches_pay(*values.shape):
                basis, share = leading_directions(self.codes)
                if share >= _LEAST_SHARE:
                    self.sketching = basis, Targets.of(sketched(self.codes, basis, self.view))

    def is_of(self, array: np.ndarray) -> bool:
        """Whether an array is these very centres."""
        return read_only(array).__array_interface__ == self._values.__array_interface__


def labels_of(rows: torch.Tensor, factors: torch.Tensor | None, layout: Layout) -> torch.Tensor:
    view, codes = layout.view, encoded(rows, factors, layout.view)
    if layout.sketching is None:
        return _among_all(rows, factors, codes, layout, with_gaps=False)[0]
    basis, targets = layout.sketching
    sketches = sketched(codes, basis, view)
    scores = scan(sketches, targets, verdict=False)
    labels = confirmed(codes, sketches, layout.codes, scores, view.number_bits)
    card().catch_up()
    left = torch.nonzero(labels < 0)[:, 0]
    if len(left):
        codes, factors = Codes(*(part[left] for part in codes)), _taken(factors, left)
        labels[left] = _among_all(rows[left], factors, codes, layout, with_gaps=False)[0]
    return labels


def labels_and_gaps_of(
    rows: torch.Tensor, factors: torch.Tensor | None, layout: Layout
) -> tuple[torch.Tensor, torch.Tensor]:
    """Sketches cannot tell how far off the second nearest centre is."""
    return _among_all(rows, factors, encoded(rows, factors, layout.view), layout, with_gaps=True)


def _among_all(
    rows: torch.Tensor, factors: torch.Tensor | None, codes: Codes, layout: Layout, with_gaps: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    scores, gaps = scan(codes, layout.targets, verdict=True), None
    if with_gaps:
        gaps = scores.leads.double() * (
            2 / layout.view.scale**2 if len(layout.centres) > 1 else np.inf
        )
    decide(rows, factors, layout.centres, scores, layout.view.number_bits, gaps)
    return scores.labels, gaps


def _taken(factors: torch.Tensor | None, picks: torch.Tensor) -> torch.Tensor | None:
    return None if factors is None else factors[picks]
