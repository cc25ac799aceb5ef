"""What a scan leaves open: near ties, and candidates that only sketches have seen."""

import torch
import triton
import triton.language as tl

from .codes import SKETCH_TOLERANCE, WIDENING, Codes
from .scan import FAR, Scores, centre_of

#: Rows that one warp sees to, one after another.
_RUN = 16
#: A row with more candidates is better served by a scan of whole codes.
_MOST_CANDIDATES = tl.constexpr(24)
_INFINITY = tl.constexpr(float("inf"))


def decide(
    rows: torch.Tensor,
    factors: torch.Tensor | None,
    centres: torch.Tensor,
    scores: Scores,
    number_bits: int,
    gaps: torch.Tensor | None,
) -> None:
    """Label the doubtful rows, and correct their gaps, by float64 distances."""
    count, _, lanes = scores.of_lanes.shape
    run = _RUN if rows.shape[1] <= 128 else 2  # the slowest warp sets the time
    _decide[(triton.cdiv(count, run),)](
        rows, factors, centres, *scores[:3], gaps, count, *centres.shape, 2**number_bits - 1,
        lanes, run, num_warps=1, enable_fp_fusion=False,
    )  # fmt: skip


def confirmed(
    codes: Codes, sketches: Codes, centres: Codes, scores: Scores, number_bits: int
) -> torch.Tensor:
    """Labels from a scan of sketches, or -1 where whole codes of its candidates leave a doubt."""
    (count, width), lanes = codes.values.shape, scores.of_lanes.shape[2]
    labels = codes.values.new_empty(count, dtype=torch.int32)
    _confirm[(triton.cdiv(count, _RUN),)](
        codes.values, codes.slacks, sketches.squares, sketches.slacks, centres.values,
        centres.slacks, scores.of_lanes, labels, count, 2**number_bits - 1,
        width, lanes, _RUN, num_warps=1,
    )  # fmt: skip
    return labels


@triton.jit
def _measured(
    point: tl.tensor, factor: tl.tensor, centres: tl.tensor, columns: tl.tensor,
    candidates: tl.tensor, wanted: tl.tensor, best: tl.tensor, label: tl.tensor, second: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """The two least distances so far. They are summed column by column, as the CPU breaks ties."""
    starts, squares = (
        centres + candidates.to(tl.int64) * columns,
        tl.zeros(wanted.shape, tl.float64),
    )
    for column in tl.range(columns, loop_unroll_factor=16):
        apart = tl.load(point + column).to(tl.float64) * factor - tl.load(
            starts + column, wanted, 0
        )
        squares += apart * apart
    squares = tl.where(wanted, squares, _INFINITY)
    least = tl.min(squares)
    first = tl.min(tl.where(squares == least, candidates, 2**31 - 1))
    others = tl.min(tl.where(candidates == first, _INFINITY, squares))
    second = tl.minimum(tl.minimum(second, others), tl.maximum(best, least))
    wins = (least < best) | ((least == best) & (first < label))
    return tl.minimum(best, least), tl.where(wins, first, label), second


@triton.jit(do_not_specialize=["count", "k", "columns", "bits"])
def _decide(
    rows: tl.tensor, factors: tl.tensor, centres: tl.tensor,
    of_lanes: tl.tensor, labels: tl.tensor, limits: tl.tensor, gaps: tl.tensor,
    count: tl.tensor, k: tl.tensor, columns: tl.tensor, bits: tl.tensor,
    LANES: tl.constexpr, RUN: tl.constexpr,
) -> None:  # fmt: skip
    start, place, lane = tl.program_id(0).to(tl.int64) * RUN, tl.arange(0, RUN), tl.arange(0, LANES)
    waiting = tl.where(tl.load(labels + start + place, start + place < count, 0) < 0, place, RUN)
    while tl.min(waiting) < RUN:
        row = start + tl.min(waiting)
        waiting = tl.where(start + waiting == row, RUN, waiting)
        point, limit = rows + row * columns, tl.load(limits + row)
        factor = tl.full((), 1, tl.float64) if factors is None else tl.load(factors + row)
        least = tl.load(of_lanes + row * 2 * LANES + lane)
        # A lane with two scores within the limit may have more, so all of it is measured.
        crowded = (tl.load(of_lanes + row * 2 * LANES + LANES + lane) <= limit) & (lane + LANES < k)
        best, label = tl.full((), _INFINITY, tl.float64), tl.zeros((), tl.int32)
        winners = centre_of(least, lane, bits, LANES)
        alone = (least <= limit) & ~crowded & (winners < k)
        best, label, second = _measured(
            point, factor, centres, columns, winners, alone, best, label, best
        )
        left = tl.where(crowded, lane, LANES)
        while tl.min(left) < LANES:
            own = tl.min(left)
            left = tl.where(left == own, LANES, left)
            for first in range(own, k, LANES * LANES):
                members = first + lane * LANES
                best, label, second = _measured(
                    point, factor, centres, columns, members, members < k, best, label, second
                )
        tl.store(labels + row, label)
        if gaps is not None:
            tl.store(gaps + row, second - best)


@triton.jit(do_not_specialize=["count", "bits"])
def _confirm(
    codes: tl.tensor, slacks: tl.tensor, sketch_squares: tl.tensor, sketch_slacks: tl.tensor,
    centres: tl.tensor, centre_slacks: tl.tensor, of_lanes: tl.tensor, labels: tl.tensor,
    count: tl.tensor, bits: tl.tensor, WIDTH: tl.constexpr, LANES: tl.constexpr, RUN: tl.constexpr,
) -> None:  # fmt: skip
    start, lane = tl.program_id(0).to(tl.int64) * RUN, tl.arange(0, LANES)
    for row in range(start, tl.minimum(start + RUN, count)):
        least = tl.load(of_lanes + row * 2 * LANES + lane)
        unnamed = tl.minimum(tl.min(tl.load(of_lanes + row * 2 * LANES + LANES + lane)), FAR / 2)
        slack, offset = tl.load(slacks + row), tl.load(sketch_squares + row)
        offset -= tl.load(sketch_slacks + row)
        # The least upper bound and its centre, the two least lower bounds, and the score in reach.
        upper, label = tl.full((), _INFINITY, tl.float32), tl.zeros((), tl.int32)
        lower, next_lower, limit = upper, upper, upper
        score, rounds = tl.min(least), 0
        while (score <= limit) & (score < unnamed) & (rounds < _MOST_CANDIDATES):
            own = tl.min(tl.where(least == score, lane, LANES))
            centre = centre_of(score, own, bits, LANES)
            square = _apart(codes + row * WIDTH, centres + centre.to(tl.int64) * WIDTH, WIDTH)
            both = slack + tl.load(centre_slacks + centre)
            label = tl.where(WIDENING * (square + both) < upper, centre, label)
            upper = tl.minimum(upper, WIDENING * (square + both))
            next_lower = tl.minimum(next_lower, tl.maximum(lower, square - both))
            lower = tl.minimum(lower, square - both)
            limit = (upper / (1 - SKETCH_TOLERANCE) - offset) / 2
            least = tl.where(lane == own, _INFINITY, least)
            score, rounds = tl.min(least), rounds + 1
        sure = (tl.minimum(score, unnamed) > limit) & (next_lower > upper)
        tl.store(labels + row, tl.where(sure, label, -1))


@triton.jit
def _apart(one: tl.tensor, other: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    squares = tl.zeros((256,), tl.float32)
    for first in tl.range(0, WIDTH, 256, loop_unroll_factor=4):
        column = first + tl.arange(0, 256)
        apart = tl.load(one + column, column < WIDTH, 0).to(tl.float32)
        apart -= tl.load(other + column, column < WIDTH, 0).to(tl.float32)
        squares += apart * apart
    return tl.sum(squares)
