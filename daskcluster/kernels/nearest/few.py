"""Exact nearest centres among few: a scan of all settles most rows, and float64 the near ties."""

import math
from typing import Any

import numpy as np

from ..exact import absorb, absorb_plain, distance, plain_distance
from ..jit import NOTHING, aligned, kernel, read_only
from ..vectors import HAS_INTEGER_PRODUCTS
from .frame import Wanted
from .leeways import NO_DRIFT, Drift, Leeways, leeways_pay, list_due
from .packed import DOWN, UP, Packed, lower_square, upper_square
from .shorts import NO_SHORTS, Shorts, scan_shorts, shorts_pay
from .tiles import GROUP, TILE, all_lead, copy_tile, load_picks, scan

_MOST_TILES = 64
#: Shorts give way to float32 once their doubts have cost more than they saved, counted in rows.
_DOUBT_COST, _FIRST_CREDIT = 12, 128


def assign_few(
    rows: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    centres: Packed,
    wanted: Wanted,
    memo: dict[str, Any] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    (count, columns), frame = rows.shape, centres.frame
    k, stride = frame.centres.shape
    memo = memo if leeways_pay(k, columns) and wanted.distances and not wanted.gaps else None
    last = None if memo is None else memo.pop("trail", None)
    if isinstance(last, Leeways) and last.centres.shape == frame.centres.shape:
        labels, before, leeways = last.labels.copy(), last.distances, last.values
        drift = centres.derived(Drift.of, frame.moves_from(last.centres))
    else:
        labels, leeways = np.empty(count, np.int32), np.empty(count * (memo is not None))
        before, drift = NOTHING, NO_DRIFT
    sums = frame.blank_sums(k * wanted.totals)
    distances, gaps = np.empty(count), np.empty(count * wanted.gaps)
    shorts = centres.derived(Shorts.of) if shorts_pay(count, k, columns) else NO_SHORTS
    _assign(
        rows, factors, weights, frame.centres, *centres.view,
        centres.packed, centres.offsets, centres.margins, centres.error,
        shorts, shorts.room(), aligned((stride + 4) * TILE, np.float32),
        np.empty((2, (_MOST_TILES + 1) * TILE), np.int64),
        np.ones((4, TILE)),
        labels, distances, wanted.distances, gaps, sums, leeways, before, drift,
    )  # fmt: skip
    if memo is not None:
        labels, distances = read_only(labels), read_only(distances)
        memo["trail"] = Leeways(frame.centres, labels, distances, leeways)
    return labels, distances, gaps, frame.table_from(sums)


@kernel
def _assign(
    rows: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    origin: np.ndarray,
    scale: float,
    packed: np.ndarray,
    offsets: np.ndarray,
    margins: np.ndarray,
    float_error: float,
    shorts: Shorts,
    room: np.ndarray,
    floats: np.ndarray,
    integers: np.ndarray,
    exact: np.ndarray,
    labels: np.ndarray,
    distances: np.ndarray,
    measured: bool,
    gaps: np.ndarray,
    totals: np.ndarray,
    leeways: np.ndarray,
    before: np.ndarray,
    drift: Drift,
) -> None:
    (count, columns), stride, width = rows.shape, centres.shape[1], totals.shape[1]
    weighted, scaled, totalled = len(weights) > 0, len(factors) > 0, len(totals) > 0
    norms, best, second, tile = floats, floats[TILE:], floats[2 * TILE :], floats[4 * TILE :]
    listed, doubtful, winner = integers[0], integers[1], floats[3 * TILE :].view(np.int32)
    limits, nearest, runner_up, of_tile = exact[0], exact[1], exact[2], exact[3]
    unscale = 2 / scale / scale
    widest = 0.0
    for margin in margins:
        widest = max(widest, margin)
    credit = _FIRST_CREDIT if len(shorts.words) else -1
    # Rows between rechecks: enough to share the cost of one, few enough to stay in cache.
    stretch = TILE * min(max(2, 2048 // columns, len(centres) // 2), _MOST_TILES)
    ahead = stretch * (len(before) > 0)  # tiles only fetch ahead where no row is passed over
    for first in range(0, count, stretch):
        last = min(first + stretch, count)
        doubts, to_scan = 0, 0 if len(before) else last - first
        for i in range(to_scan):
            listed[i] = first + i
        if len(before):
            to_scan = list_due(
                rows, factors, origin, scale, float_error, first, last, labels, before, leeways,
                drift, floats, integers, exact,
            )  # fmt: skip
        for start in range(0, to_scan, TILE):
            picks, size = listed[start:], min(TILE, to_scan - start)
            load_picks(rows, factors, picks, size, origin, scale, of_tile, tile, norms)
            if HAS_INTEGER_PRODUCTS and credit >= 0:
                error, credit = shorts.error, credit + size
                scan_shorts(tile, norms, columns, room, shorts, len(packed), best, second, winner)
            else:
                error = float_error
                scan(tile, columns, packed, offsets, 0, len(packed), best, second, winner, True)
            wider = error / float_error  # margins grow with g
            if size == TILE and not len(before):  # consecutive rows
                copy_tile(winner, labels, first + start)
            else:
                for i in range(size):
                    labels[np.uint64(picks[i])] = winner[i]
            if len(leeways):
                for i in range(size):
                    limits[i] = wider * margins[np.uint32(winner[i])]
                for i in range(TILE):
                    upper = upper_square(best[i], limits[i], norms[i], error)
                    lower = lower_square(second[i], norms[i], error)
                    limits[i] = (math.sqrt(lower) * DOWN - math.sqrt(upper) * UP) * (1 / scale)
                for i in range(size):
                    leeways[np.uint64(picks[i])] = limits[i]
            if not all_lead(best, second, norms, error, wider * widest):
                for i in range(size):
                    limit = best[i] + error * norms[i] + wider * margins[np.uint32(winner[i])]
                    if not second[i] > limit:  # also true after an overflow
                        doubtful[doubts], distances[picks[i]] = picks[i], limit
                        doubts, credit = doubts + 1, credit - _DOUBT_COST
                        if len(leeways):
                            leeways[picks[i]] = 0
            if len(gaps):
                for i in range(size):
                    gaps[np.uint64(first + start + i)] = (second[i] - best[i]) * unscale

        # Scan the doubtful rows again, a group at a time, and measure every group in reach.
        for start in range(0, doubts, TILE):
            picks, size = doubtful[start:], min(TILE, doubts - start)
            load_picks(rows, factors, picks, size, origin, scale, of_tile, tile, norms)
            for i in range(size):
                limits[i], nearest[i], runner_up[i] = distances[picks[i]], np.inf, np.inf
            for group in range(len(packed)):
                scan(tile, columns, packed, offsets, group, group + 1, best, second, winner, True)
                for i in range(size):
                    if best[i] > limits[i]:
                        continue
                    low, high = group * GROUP, min((group + 1) * GROUP, len(centres))
                    if second[i] > limits[i]:
                        low, high = winner[i], winner[i] + 1
                    row = picks[i]
                    for centre in range(low, high):
                        square = plain_distance(
                            rows, columns, row, of_tile[i], centres, centre * stride
                        )
                        runner_up[i] = min(runner_up[i], max(nearest[i], square))
                        if square < nearest[i]:
                            nearest[i], labels[row] = square, centre
            for i in range(size * (len(gaps) > 0)):
                if runner_up[i] < np.inf:  # else float32 has settled what shorts left in doubt
                    gaps[picks[i]] = runner_up[i] - nearest[i]

        if totalled and not (scaled or weighted):
            absorb_plain(
                rows, columns, first, last, centres, stride, labels, totals, width, distances, ahead
            )
            continue
        for row in range(first, last * measured):
            at = np.uint64(row)
            label, factor = np.int64(labels[at]), factors[at] if scaled else 1.0
            own, weight = label * stride, weights[at] if weighted else 1.0
            if totalled:
                distances[at] = absorb(
                    rows, columns, row, factor, centres, own, stride, weight,
                    totals, label * width, row + ahead,
                )  # fmt: skip
            else:
                distances[at] = distance(rows, columns, row, factor, centres, own, row + ahead)
