"""Exact nearest centres among many: rule out whole groups, then single centres, then measure.

Each row has a lower bound on its distance to each group of centres, its own centre aside, and a
reach within which the nearest centre must lie. Only groups within reach are scored. The bounds
outlast a move of the centres if each is lowered by its group's longest move (as in Yinyang k-means,
by Ding et al.), and after a few of Lloyd's steps they leave little to score.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..exact import beats, distance, prefetch_row, rows_ahead
from ..jit import aligned, inlined, kernel
from .codes import STRETCH, Codes, Panels, code_rows, spare_for
from .frame import Frame, View
from .grouping import Grouping
from .panels import BATCH, PANEL, WORD, fold_minima, lowest_bit, score, sift, within
from .sketches import Basis, Bench, sketch_rows

#: Factors that outweigh a few roundings to float32.
_UP, _DOWN = np.float32(1 + 2.0**-20), np.float32(1 - 2.0**-20)
_FAR, _ZERO = np.float32(np.inf), np.float32(0)
#: For updates in place, which Python's min would turn into masked stores: those are slow with AVX2.
_min = np.fmin
#: An infinite bound could never be lowered.
_LARGEST_BOUND = 2.0**100
#: A limit that takes in every centre, and none of the padding.
_LARGEST_SCORE = np.finfo(np.float32).max
#: Of the byte codes of rows that are searched together, which should stay in cache.
_CHUNK_BYTES = 2**19
#: Finds for each row of a chunk that may wait to be measured.
_FINDS = 4
#: A find or a contest holds the row's place in its chunk above this many bits.
_PLACE = 48
#: With no more in reach than this, a row goes straight to the last score.
_FEW_GROUPS = 3


class Search(NamedTuple):
    """What is known of each row, in arrays that the search brings up to date."""

    #: [chunk, group, row of the chunk], in the view's units. If not lasting, one chunk serves all.
    bounds: np.ndarray
    #: Panels in a group.
    span: int
    grouping: Grouping
    #: The nearest centre so far, or -1, and its squared distance, or infinity if not measured.
    labels: np.ndarray
    nearest: np.ndarray
    #: The second least squared distance. Empty if it is not wanted.
    seconds: np.ndarray
    #: How far each centre has moved since the bounds held. Empty if nothing is known.
    moves: np.ndarray
    #: Whether the bounds are kept for a later search.
    lasting: bool

    @classmethod
    def fresh(
        cls, count: int, frame: Frame, grouping: Grouping, seconds: bool, lasting: bool
    ) -> "Search":
        panels, columns = -(-len(frame.centres) // PANEL), frame.columns
        size = max(1, min(-(-count // WORD), _CHUNK_BYTES // columns // WORD, 16)) * WORD
        if lasting:  # small groups rule out most, but their bounds must not outweigh the codes
            span = math.ceil(panels / max(1, columns // 4))
        else:  # each group costs a little, and the nearest is scored twice
            span = math.ceil(math.sqrt(16 * panels / (columns + 16)))
        shape = max(1, -(-count // size) * lasting), -(-panels // span), size
        bounds = aligned(math.prod(shape), np.float32, np.empty).reshape(shape)
        unknown = np.full(count, -1, np.int32), np.full(count, np.inf)
        others = np.full(count * seconds, np.inf)
        return cls(bounds, span, grouping, *unknown, others, np.empty(0), lasting)

    def after(self, moves: np.ndarray) -> "Search":
        """The search that goes on from this one, and takes over its bounds."""
        return self._replace(labels=self.labels.copy(), nearest=self.nearest.copy(), moves=moves)


class Sketches(NamedTuple):
    """For a first and quicker score of each group in reach. Not used if their width is 0."""

    basis: Basis
    rows: Codes
    centres: Panels
    bench: Bench
    #: The share of a full score's time that a sketch's score saves.
    saving: float


class _Exact(NamedTuple):
    """What distances are measured from."""

    rows: np.ndarray
    factors: np.ndarray
    centres: np.ndarray


class _Work(NamedTuple):
    #: For each row of a chunk: its reach, the bound up to which a group is scored, its least score
    #: in a group, the two least upper bounds on its groups' scores, and whether its own centre has
    #: yet to be measured.
    reach: np.ndarray
    aim: np.ndarray
    least: np.ndarray
    best: np.ndarray
    second: np.ndarray
    waiting: np.ndarray
    #: Of a batch of rows against a group.
    scores: np.ndarray
    #: Of each listed row: its least score in each lane of a group's panels.
    minima: np.ndarray
    #: Lists: of rows, of panels with centres in a row's reach, and of distances to measure.
    picks: np.ndarray
    finds: np.ndarray
    contests: np.ndarray


def search_groups(
    given: tuple[np.ndarray, np.ndarray, np.ndarray],
    view: View,
    panels: Panels,
    codes: Codes,
    sketches: Sketches | None,
    coded: bool,
    search: Search,
    start: int,
) -> tuple[int, bool]:
    """Search from row `start` on. Stop early, at the row returned, if bytes rule out too little.

    `given` are the rows, their factors and the centres. The codes and sketches have room for a
    chunk of rows or for all, and may be `coded` already. Also returns whether the sketches paid.
    """
    (_, groups, size), span = search.bounds.shape, search.span
    firsts, drifts = np.arange(groups) * span * PANEL, np.zeros(groups, np.float32)
    if len(search.moves):
        longest = np.maximum.reduceat(search.moves[search.grouping.order], firsts)
        drifts[:] = np.minimum(longest, 2 * _LARGEST_BOUND / view.scale) * view.scale * _UP
    most_finds = (_FINDS + span) * size + 2
    reach, aim, least, best, second = aligned(5 * size, np.float32).reshape(5, size)
    work = _Work(
        reach,
        aim,
        least,
        best,
        second,
        waiting=np.empty(size, bool),
        scores=aligned(span * BATCH * PANEL, np.float32),
        picks=np.empty(size + WORD, np.int64),
        finds=np.zeros(most_finds, np.int64),
        contests=np.empty((PANEL + 1) * most_finds, np.int64),
        minima=aligned(size * PANEL, np.float32, np.empty),
    )
    margins = np.maximum.reduceat(panels.margins, firsts)
    return _search(
        _Exact(*given), start, view, panels, codes, sketches, coded, search, drifts, margins, work,
        spare_for(view),
    )  # fmt: skip


@kernel
def _search(
    exact: _Exact,
    start: int,
    view: View,
    panels: Panels,
    codes: Codes,
    sketches: Sketches | None,
    coded: bool,
    search: Search,
    drifts: np.ndarray,
    margins: np.ndarray,
    work: _Work,
    spare: np.ndarray,
) -> tuple[int, bool]:
    count, (chunks, groups, size), excess = len(exact.rows), search.bounds.shape, 0
    sketching, saving, saved = False, 0.0, 0.0
    if sketches is not None:
        sketching, saving = len(sketches.basis.panels.offsets) > 0, sketches.saving
    for first in range(start, count, size):
        bounds, last = search.bounds[first // size % chunks], min(first + size, count)
        base = first % len(codes.values)
        own = _from_row(codes, base)
        picks = work.picks[
            : _follow_moves(exact, first, last, view.scale, search, bounds, drifts, work)
        ]
        if not coded:
            code_rows(exact.rows, exact.factors, first, picks, view, spare, codes, base)
        short, sketched = own, panels
        if sketches is not None and sketching:
            short, sketched = _from_row(sketches.rows, base), sketches.centres
            if not coded:
                sketch_rows(own, picks, sketches.basis, sketches.bench, short)
        for i in picks[: len(picks) * coded]:
            prefetch_row(short.values, short.stride, i)
        # Sketches first. A row with no reach yet gets one from the groups that they put nearest.
        for stage in range(0 if sketching else 2, 3):
            if stage == 1 and len(search.moves):
                continue
            _aim(bounds, stage == 1, len(search.seconds) > 0, work)
            if stage == 2 and len(search.moves):
                excess -= _spare_the_nearly_settled(bounds, work) * search.span
            scored = _score_groups(
                own if stage else short, panels if stage else sketched, stage > 0, margins,
                search, bounds, work,
            )  # fmt: skip
            saved += -scored if stage else scored * saving
            # One measurement costs about what float32 codes would add to the score of one panel.
            excess -= scored if stage else 0
        sketching &= saved >= 0
        excess -= 2 * (last - first)
        for row in range(first, last):
            work.waiting[row - first] = search.nearest[row] == np.inf
        group = 0
        while group < groups:
            group = _find_centres(own, panels, search.span, bounds, group, work)
            listed = _list_contests(search.labels[first:], search.grouping.order, work)
            _decide(exact, first, listed, view.scale, search, bounds, work.contests)
            excess += listed
        if excess > 0 and codes.values.itemsize == 1:
            return last, sketching
    return count, sketching


@inlined
def _from_row(codes: Codes, base: int) -> Codes:
    values, lows, highs, steps, sums, stride = codes
    return Codes(values[base:], lows[base:], highs[base:], steps[base:], sums[base:], stride)


@inlined
def _aim(bounds: np.ndarray, nearest: bool, two: bool, work: _Work) -> None:
    """Aim at all groups in reach, or only at the nearest one or two."""
    (groups, size), (reach, aim, _, best, second) = bounds.shape, work[:5]
    for i in range(size):
        best[i] = second[i] = _FAR
    for group in range(groups * nearest):
        for i in range(size):
            bound = bounds[group, i]
            second[i], best[i] = _min(second[i], max(best[i], bound)), _min(best[i], bound)
    for i in range(size):
        wanted = second[i] if two else best[i]
        aim[i], best[i], second[i] = wanted if wanted < reach[i] else reach[i], _FAR, _FAR


@inlined
def _spare_the_nearly_settled(bounds: np.ndarray, work: _Work) -> int:
    """Aim at no group for rows with only a few in reach, and count those groups.

    A shorter reach would seldom save them the second score, in `_find_centres`.
    """
    (groups, size), (reach, aim, counts), spared = bounds.shape, work[:3], 0
    for i in range(size):
        counts[i] = 0
    for group in range(groups):
        for i in range(size):
            counts[i] += np.float32(bounds[group, i] <= reach[i])
    for i in range(size):
        few = counts[i] <= _FEW_GROUPS
        aim[i], spared = np.nan if few else reach[i], spared + few * np.int32(counts[i])
    return spared


@inlined
def _follow_moves(
    exact: _Exact,
    first: int,
    last: int,
    scale: float,
    search: Search,
    bounds: np.ndarray,
    drifts: np.ndarray,
    work: _Work,
) -> int:
    """Lengthen the reach and lower the bounds. List and count the rows with a group in reach."""
    (rows, factors, centres), (_, _, _, labels, nearest, _, moves, _) = exact, search
    (groups, size), reach, least = bounds.shape, work.reach, work.least
    columns, stride = rows.shape[1], centres.shape[1]
    for i in range(size):
        reach[i], least[i] = _FAR if i < last - first else np.nan, _FAR
    for row in range(first, last if len(moves) else 0):
        move, apart = moves[labels[row]], math.sqrt(nearest[row])
        nearest[row] = np.inf if move > 0 else nearest[row]
        if move > apart / 4:  # a tight reach is then worth its cost
            factor, upcoming = factors[row] if len(factors) else 1.0, row + rows_ahead(columns)
            at = labels[row] * stride
            nearest[row] = distance(rows, columns, row, factor, centres, at, upcoming)
            move, apart = 0.0, math.sqrt(nearest[row])
        reach[row - first] = (apart + move + 1e-150) * scale * _UP
    for group in range(groups):
        drift = drifts[group]
        for i in range(size):
            bounds[group, i] = bounds[group, i] * _DOWN - drift if len(moves) else _ZERO
            least[i] = _min(least[i], bounds[group, i])
    return within(least, 0, reach, size, work.picks)


@inlined
def _score_groups(
    codes: Codes,
    panels: Panels,
    in_full: bool,
    margins: np.ndarray,
    search: Search,
    bounds: np.ndarray,
    work: _Work,
) -> int:
    """Score the groups aimed at and count the panels. Bounds rise, and `in_full` reaches fall."""
    (groups, size), span, lows, n_scored = bounds.shape, search.span, codes.lows, 0
    (reach, aim, least, best, second), scores, picks = work[:5], work.scores, work.picks

    def take_in(group: int, i: Any, margin: float) -> None:
        scored = bounds[group, i] <= aim[i]
        lower = math.sqrt(max(least[i] + lows[i], _ZERO)) * _DOWN
        upper = least[i] + margin if scored else _FAR
        bounds[group, i] = lower if scored & (lower > bounds[group, i]) else bounds[group, i]
        second[i], best[i] = _min(second[i], max(best[i], upper)), _min(best[i], upper)

    for group in range(groups):
        listed, margin = within(bounds, group * size, aim, size, picks), margins[group]
        low, high = group * span, min((group + 1) * span, len(panels.words))
        n_scored += listed * span
        for at in range(0, listed, BATCH):
            score(codes, picks, at, panels, low, high, scores, work.minima)
        fold_minima(work.minima, picks, listed, least)
        if 8 * listed <= size:
            for place in range(listed):
                take_in(group, np.uint64(picks[place]), margin)
        else:  # a pass over all rows, in vectors, is quicker
            for i in range(size):
                take_in(group, i, margin)
    stretch = np.float32(STRETCH if codes.values.itemsize == 1 else 1) * _UP
    for i in range(size * in_full):
        upper = (second[i] if len(search.seconds) else best[i]) + codes.highs[i]
        shorter = math.sqrt(max(upper, _ZERO)) * stretch
        reach[i] = shorter if shorter < reach[i] else reach[i]
    return n_scored


@inlined
def _find_centres(
    codes: Codes, panels: Panels, span: int, bounds: np.ndarray, group: int, work: _Work
) -> int:
    """Score the groups that are still in reach once more, and list their centres that are.

    The bounds then leave those centres out. Returns the next group, once the list is long.
    """
    (groups, size), lows = bounds.shape, codes.lows
    reach, scores, picks, finds = work.reach, work.scores, work.picks, work.finds
    finds[0] = 0
    while group < groups and finds[0] < _FINDS * size:
        listed = within(bounds, group * size, reach, size, picks)
        low, high = group * span, min((group + 1) * span, len(panels.words))
        for at in range(0, listed, BATCH):
            score(codes, picks, at, panels, low, high, scores, work.minima)
            for place in range(min(BATCH, listed - at)):
                pick = picks[np.uint64(at + place)]
                i, tag = np.uint64(pick), (pick << _PLACE - PANEL) + low
                limit = min(reach[i] * reach[i] * _UP - lows[i], _LARGEST_SCORE)
                rest = sift(scores, place, high - low, limit, tag, finds)
                bounds[group, i] = math.sqrt(max(rest + lows[i], _ZERO)) * _DOWN
        group += 1
    return group


@inlined
def _list_contests(labels: np.ndarray, order: np.ndarray, work: _Work) -> int:
    """List and count what must be measured: rivals of a row's centre, and then that centre too.

    Branches could not be predicted, so entries are always written and only sometimes counted.
    """
    finds, contests, waiting, listed = work.finds, work.contests, work.waiting, 0
    for index in range(finds[0]):
        find = finds[index + 1]
        i, bits = np.uint64(find >> _PLACE), find & 2**PANEL - 1
        tag, leader = find >> _PLACE << _PLACE, (find >> PANEL & 2**32 - 1) * PANEL
        while bits:
            rival, bits = np.int64(order[np.uint64(leader + lowest_bit(bits))]), bits & bits - 1
            own = labels[i] = rival if labels[i] < 0 else labels[i]
            contests[np.uint64(listed)] = tag | own
            listed += (rival != own) & waiting[i]
            waiting[i] &= rival == own
            contests[np.uint64(listed)] = tag | rival
            listed += rival != own
    return listed


@inlined
def _decide(
    exact: _Exact,
    first: int,
    listed: int,
    scale: float,
    search: Search,
    bounds: np.ndarray,
    contests: np.ndarray,
) -> None:
    """Measure each contest's centre against the row's nearest. The loser bounds its own group."""
    rows, factors, centres = exact
    _, span, (_, places), labels, nearest, seconds, _, lasting = search
    columns, stride = rows.shape[1], centres.shape[1]
    for index in range(listed):
        i, rival = contests[index] >> _PLACE, contests[index] & 2**32 - 1
        upcoming = first + (contests[min(index + rows_ahead(columns), listed - 1)] >> _PLACE)
        row, at = first + i, np.uint64(first + i)
        own, ours, factor = np.int64(labels[at]), nearest[at], factors[at] if len(factors) else 1.0
        theirs = distance(rows, columns, row, factor, centres, rival * stride, upcoming)
        wins = beats(
            rows, columns, row, factor, centres, rival * stride, theirs, own * stride, ours
        )
        nearer, farther = theirs if wins else ours, ours if wins else theirs
        labels[at], nearest[at] = own + wins * (rival - own), nearer
        if lasting:
            loser = np.uint64(rival + wins * (own - rival))
            lost = np.uint32(places[loser]) // np.uint32(span * PANEL)
            bound = min(math.sqrt(farther) * scale * _DOWN, _LARGEST_BOUND)
            bounds[lost, i] = min(bounds[lost, i], bound)
        if len(seconds):
            seconds[at] = min(seconds[at], farther)
