"""Which rows need no scan, once the centres have moved a little.

A row's leeway is how much farther than its own centre all others are, at least. A step takes from
it the own centre's move and the longest move (as in Hamerly's k-means). Mostly a few centres move
far more than the rest. So a row that only those leave without leeway is first scored against them.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import inlined
from .packed import DOWN, UP, Packed, lower_square
from .tiles import GROUP, TILE, load_picks, scan


class Leeways(NamedTuple):
    """What an assignment leaves for the next one. It saves work, and changes no bit."""

    centres: np.ndarray
    labels: np.ndarray
    distances: np.ndarray
    values: np.ndarray


class Drift(NamedTuple):
    """What a step does to each cluster. Empty if the centres' past is not known."""

    moves: np.ndarray
    #: Of leeway, and how much of that is down to the swift centres alone.
    losses: np.ndarray
    refunds: np.ndarray
    #: The swift centres, as in `Packed`.
    packed: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, centres: Packed, moves: np.ndarray) -> "Drift":
        order = np.argsort(-moves)
        count = min(GROUP * math.ceil(math.sqrt(len(moves)) / GROUP), len(moves) - 1)
        longest, swift = moves[order[0]], Packed(centres.frame, order[:count])
        refunds = np.full(len(moves), longest - moves[order[count]])
        refunds[order[:count]] = 0  # their rows' best score would be their own centre's
        return cls(moves, (moves + longest) * UP, refunds, swift.packed, swift.offsets)


_NONE = np.empty(0)
NO_DRIFT = Drift(_NONE, _NONE, _NONE, np.empty((0, 0, 0), np.float32), np.empty(0, np.float32))


def leeways_pay(n_centres: int, columns: int) -> bool:
    """Whether a scan takes longer than keeping a row's leeway does."""
    return n_centres * min(columns + 5, 64) >= 2000


@inlined
def list_due(
    rows: np.ndarray,
    factors: np.ndarray,
    origin: np.ndarray,
    scale: float,
    error: float,
    first: int,
    last: int,
    labels: np.ndarray,
    before: np.ndarray,
    leeways: np.ndarray,
    drift: Drift,
    floats: np.ndarray,
    integers: np.ndarray,
    exact: np.ndarray,
) -> int:
    """Bring some rows' leeways up to date. List and count those that have none left."""
    moves, losses, refunds, packed, offsets = drift
    norms, best, second, tile = floats, floats[TILE:], floats[2 * TILE :], floats[4 * TILE :]
    listed, probed, winner = integers[0], integers[1], floats[3 * TILE :].view(np.int32)
    spaces, squares, of_tile = exact[0], exact[1], exact[3]
    to_scan = to_probe = 0
    for row in range(first, last):  # without a branch to mispredict
        at = np.uint64(row)
        label = np.uint32(labels[at])
        leeways[at] = left = leeways[at] - losses[label]
        listed[np.uint64(to_scan)] = probed[np.uint64(to_probe)] = row
        hopeful = left + refunds[label] > 0
        to_scan, to_probe = to_scan + (not hopeful), to_probe + (hopeful & (left <= 0))
    for start in range(0, to_probe, TILE):
        picks, size = probed[start:], min(TILE, to_probe - start)
        load_picks(rows, factors, picks, size, origin, scale, of_tile, tile, norms)
        scan(tile, rows.shape[1], packed, offsets, 0, len(packed), best, second, winner, True)
        for i in range(size):
            squares[i] = before[np.uint64(picks[i])]
        for i in range(TILE):
            lower = lower_square(best[i], norms[i], error) if norms[i] < np.inf else 0.0
            spaces[i] = math.sqrt(lower) * (DOWN / scale) - math.sqrt(squares[i]) * UP - 1e-150
        for i in range(size):
            at = np.uint64(picks[i])
            label = np.uint32(labels[at])
            leeways[at] = left = min(leeways[at] + refunds[label], spaces[i] - moves[label] * UP)
            listed[np.uint64(to_scan)] = picks[i]
            to_scan += not left > 0
    return to_scan
