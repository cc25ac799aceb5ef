"""Short codes of wide rows, along the few directions in which the centres differ most.

Let Q be a matrix that shortens every vector by at least sqrt(1 - h). A row's sketch S is Q times
its codes, so it is off from QX by at most sqrt(1 - h) (|e| + sqrt(width) g |X|), with e and g as in
`codes`. By Cauchy-Schwarz the square of that bracket is at most (1 / MISSED + width g) slack(X), so

    |X - C|^2 >= |S(X) - S(C)|^2 - (2/h) (1 / MISSED + width g) (slack(X) + slack(C)).

Any directions make this exact. Sketches only rule centres out, and never bound one from above.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import NOTHING, aligned, kernel, read_only
from .codes import MISSED, Codes, Panels, code_rows, rounding_for, spare_for
from .frame import View
from .panels import BATCH, CODED, PANEL, TOP, score

#: Narrower rows are scored in full about as quickly as by a sketch.
LEAST_COLUMNS = 256
#: Pairs of a row and a centre that repay the search for directions.
_LEAST_PAIRS = 2**23
#: h. Coarser codes miss more, and are best served by a larger one.
_H = 0.03 * 128 / (TOP + 1)
_SAMPLED_CENTRES = 1024


def width_for(n_rows: int, n_centres: int, columns: int) -> int:
    """The number of directions to sketch along, or 0 if that could not pay."""
    width = min(columns // 8 // CODED, 8) * CODED
    return width if n_centres >= 4 * width and n_rows * n_centres >= _LEAST_PAIRS else 0


def saving_for(width: int, columns: int) -> float:
    """Any score takes as long as about 128 more columns would."""
    return (columns - width) / (columns + 128)


class Basis(NamedTuple):
    """Q, laid out as centres are, so that `score` multiplies by it."""

    panels: Panels
    #: What a sketch's bound gives up for each unit of its row's slack.
    doubt: float

    @classmethod
    def of(cls, centres: Codes, columns: int, width: int) -> "Basis":
        directions = np.zeros((width, columns))
        if width:
            found = _leading_directions(centres, columns, width)
            directions[: len(found)] = found
        codes = Codes.of(directions, _plain_view(columns), centres.values.dtype.type)
        coded = codes.values[:width, :columns] * codes.steps[:width, None].astype(float)
        longest = math.sqrt(np.abs(coded @ coded.T).sum(axis=1).max(initial=1))  # by Gershgorin
        factors = codes.steps * np.float32(math.sqrt(1 - _H) / longest * (1 - 2.0**-20))
        panels = Panels.of(codes, width, columns)
        doubt = 2 / _H * (1 / MISSED + width * rounding_for(columns))
        return cls(panels._replace(offsets=np.zeros_like(factors), factors=factors), doubt)

    @property
    def width(self) -> int:
        return len(self.panels.offsets)

    def sketched(self, codes: Codes, count: int) -> Panels:
        """The sketches of the first `count` codes, which are those of centres."""
        room = len(codes.values)
        sketches = Codes.blank(room, self.width, codes.values.dtype.type)
        if self.width:
            sketch_rows(codes, np.arange(room), self, Bench.of(room, self.width), sketches)
        return Panels.of(sketches, count, self.width)


class Bench(NamedTuple):
    """Room for `sketch_rows` to work in."""

    scores: np.ndarray
    minima: np.ndarray
    #: The same array twice, as kernels take rows read-only.
    written: np.ndarray
    rows: np.ndarray
    factors: np.ndarray
    view: View
    spare: np.ndarray

    @classmethod
    def of(cls, count: int, width: int) -> "Bench":
        rows, view = np.empty((count, width)), _plain_view(width)
        scores, minima = aligned(width * BATCH, np.float32), np.empty(count * PANEL, np.float32)
        return cls(scores, minima, rows, read_only(rows), NOTHING, view, spare_for(view))


@kernel
def sketch_rows(codes: Codes, picks: np.ndarray, basis: Basis, bench: Bench, out: Codes) -> None:
    """Sketch the picked codes. `picks` can be read up to the next multiple of BATCH."""
    scores, minima, written, rows, factors, view, spare = bench
    width = written.shape[1]
    for at in range(0, len(picks), BATCH):
        score(codes, picks, at, basis.panels, 0, width // PANEL, scores, minima)
        for place in range(min(BATCH, len(picks) - at)):
            i = np.uint64(picks[at + place])
            for panel in range(width // PANEL):
                for c in range(PANEL):
                    cell = np.uint64((panel * BATCH + place) * PANEL + c)
                    written[i, np.uint64(panel * PANEL + c)] = scores[cell]
    code_rows(rows, factors, 0, picks, view, spare, out, 0)
    for i in picks:
        out.lows[i] -= basis.doubt * (codes.highs[i] - codes.lows[i]) / 2


def _plain_view(columns: int) -> View:
    return View(np.zeros(columns + -columns % CODED), 1.0)


def _leading_directions(centres: Codes, columns: int, width: int) -> np.ndarray:
    """Orthonormal rows near the centres' leading principal axes, by subspace iteration."""
    some = slice(None, None, -(-len(centres.values) // _SAMPLED_CENTRES))
    apart = centres.values[some, :columns] * centres.steps[some, None]
    apart -= apart.mean(axis=0)
    apart /= max(apart.max(), -apart.min()) or 1
    axes = apart[np.arange(width) * len(apart) // width].T
    for _ in range(2):
        axes = np.linalg.qr(apart.T @ (apart @ axes))[0]
    return axes.T
