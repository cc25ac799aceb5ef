"""Nearest centres among many in few columns: only those in balls near a row are scanned.

The centres are gathered into balls. Rows are sorted by their nearest ball, so that a tile of them
lies close together. That ball's centres give each row a reach, and a ball wholly beyond every
row's reach is passed over. Scores and their error bound are those of `packed`, and a row that they
leave in doubt is left to `few`.
"""

import math

import numpy as np

from ..exact import prefetch_row, sort_by_label
from ..jit import NOTHING, aligned, kernel, read_only
from ..randomness import uniforms
from ..seeds import greedy_seeds
from .few import assign_few
from .frame import Frame, Standing, View, Wanted
from .packed import UP, Packed, upper_square
from .tiles import GROUP, TILE, approach, load_picks, scan

#: The search gives up once it has scanned more than this share of the centres for each row.
_MOST_SCANNED = 0.5
#: A row with a larger norm could overflow a score.
_LARGEST = 2.0**120


def ball_count(n_centres: int) -> int:
    return min(n_centres // 16, int(3 * math.sqrt(n_centres))) + 1


class Balls:
    def __init__(self, frame: Frame, dtype: type) -> None:
        """`dtype` is that of the rows, for which kernels are compiled already."""
        (origin, scale), count = frame.view, ball_count(len(frame.centres))
        seen = frame.in_view()
        rows, draws = read_only(seen.astype(dtype)), uniforms(0, 0, 4 * count).reshape(count, 4)
        middles = seen[greedy_seeds(rows, np.ones(len(rows)), draws)]
        for _ in range(3):  # Lloyd's steps make the balls small
            owners, _, _, sums = assign_few(
                rows, NOTHING, NOTHING, Packed(Frame(middles)), Wanted(True, True)
            )
            middles = middles + sums[:, :-3] / np.maximum(sums[:, -2:-1], 1)
        squares = np.square(seen - middles[owners]).sum(axis=1)
        sizes = np.bincount(owners, minlength=len(middles))
        #: Each ball's first group, and the centre in each place of the groups, or -1.
        self.starts = np.concatenate([[0], np.cumsum(-(-sizes // GROUP))])
        self.members = np.full(self.starts[-1] * GROUP, -1)
        by_ball = np.lexsort((-squares, owners))
        skipped = self.starts[:-1] * GROUP - (np.cumsum(sizes) - sizes)
        self.members[np.arange(len(owners)) + skipped[owners[by_ball]]] = by_ball
        self.centres = Packed(frame, self.members)
        self.anchors = Packed(Frame(middles), view=View(np.zeros_like(origin), 1.0))
        #: The same middles in the rows' units, to sort them by.
        self.homes = Packed(Frame(middles / scale + origin[: frame.columns]))
        #: Of each group, about its ball's middle. They fall within a ball.
        self.radii = np.sqrt(squares[self.members[::GROUP]]) * UP
        self.standing = Standing()

    def labels(self, rows: np.ndarray, factors: np.ndarray) -> np.ndarray | None:
        """Each row's nearest centre, or -1 where that is not certain. None if it gives up."""
        if not self.standing.is_due():
            return None
        centres, anchors, count = self.centres, self.anchors, len(rows)
        labels, n_balls = np.full(count, -1, np.int32), len(self.starts) - 1
        homes = read_only(assign_few(rows, factors, NOTHING, self.homes, Wanted())[0])
        order = np.empty(count + TILE, np.int64)
        sort_by_label(homes, np.ones(n_balls, bool), np.zeros(n_balls + 2, np.int64), order)
        done = _search(
            rows, factors, *centres.view, centres.error,
            centres.packed, centres.offsets, centres.margins, self.members, self.starts,
            anchors.packed, anchors.offsets, self.radii,
            _MOST_SCANNED * len(centres.packed) - 2 * len(anchors.packed),
            aligned((len(centres.view.origin) + 5) * TILE, np.float32), np.ones(TILE),
            homes, order, np.empty(len(anchors.offsets), np.float32), labels,
        )  # fmt: skip
        if not done:
            self.standing.failed()
        return labels if done else None


@kernel
def _search(
    rows: np.ndarray,
    factors: np.ndarray,
    origin: np.ndarray,
    scale: float,
    error: float,
    packed: np.ndarray,
    offsets: np.ndarray,
    margins: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    anchors: np.ndarray,
    anchor_offsets: np.ndarray,
    radii: np.ndarray,
    allowance: float,
    floats: np.ndarray,
    of_tile: np.ndarray,
    homes: np.ndarray,
    order: np.ndarray,
    spaces: np.ndarray,
    labels: np.ndarray,
) -> bool:
    (count, columns), n_balls = rows.shape, len(starts) - 1
    norms, best, second, reach = floats, floats[TILE:], floats[2 * TILE :], floats[3 * TILE :]
    winner, tile = floats[4 * TILE :].view(np.int32), floats[5 * TILE :]
    tame = True
    credit = max(32, count / TILE / 16) * len(packed)
    for start in range(0, count, TILE):
        picks, size = order[start:], min(TILE, count - start)
        for place in range(start + TILE, min(start + 2 * TILE, count)):
            prefetch_row(rows, columns, order[place])
        load_picks(rows, factors, picks, size, origin, scale, of_tile, tile, norms)
        low, high = homes[picks[0]], homes[picks[TILE - 1]] + 1
        scan(tile, columns, packed, offsets, starts[low], starts[high], best, second, winner, True)
        for i in range(TILE):
            upper = upper_square(best[i], margins[np.uint32(winner[i])], norms[i], error)
            reach[i] = math.sqrt(upper) * UP
            tame &= norms[i] < _LARGEST
        shrink = np.float32(1 - 4 * error)
        approach(tile, columns, anchors, anchor_offsets, len(anchors), norms, shrink, reach, spaces)
        credit += allowance - (starts[high] - starts[low])
        for ball in range(n_balls):
            first = last = starts[ball]
            while last < starts[ball + 1] and not spaces[ball] > radii[last]:
                last += 1
            if first < last and not low <= ball < high:
                scan(tile, columns, packed, offsets, first, last, best, second, winner, False)
                credit -= last - first
        for i in range(TILE):
            won = np.uint32(winner[i])
            certain = second[i] > best[i] + error * norms[i] + margins[won]
            labels[np.uint64(picks[i])] = members[won] if certain else -1
        if credit < 0 or not tame:
            return False
    return True
