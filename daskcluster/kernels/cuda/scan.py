"""Scores of all centres on the tensor cores, reduced while they are still in registers.

Centre c belongs to lane c % lanes. A row keeps each lane's two least scores, and the last bits of
a score say which of the lane's centres it belongs to. Twice a score, plus the row's squared length,
is the codes' squared distance less the centre's slack.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from .codes import WIDENING, Codes

#: Centres are padded to a multiple of this.
PADDING = 256
#: The score of padding. Infinity would turn into NaN when it is given a number.
FAR = tl.constexpr(1e38)


class Targets(NamedTuple):
    """The centres' codes as a scan takes them."""

    #: Negated and padded.
    values: torch.Tensor
    biases: torch.Tensor
    slacks: torch.Tensor

    @classmethod
    def of(cls, codes: Codes) -> "Targets":
        padding = -len(codes.values) % PADDING
        return cls(
            torch.nn.functional.pad(-codes.values, (0, 0, 0, padding)),
            torch.nn.functional.pad((codes.squares - codes.slacks) / 2, (0, padding), value=1e38),
            codes.slacks,
        )


class Scores(NamedTuple):
    #: [row, least or second least, lane]. After a verdict, only doubtful rows have them.
    of_lanes: torch.Tensor
    #: The verdict: each row's label or -1, and the score past which no centre can win it.
    labels: torch.Tensor = None
    limits: torch.Tensor = None
    #: How much more the runner-up scores.
    leads: torch.Tensor = None


def lanes_for(n_centres: int) -> int:
    """More lanes cost registers. With fewer, two candidates more often share one."""
    return 32 if n_centres <= 4096 else 64


def number_bits_for(n_centres: int) -> int:
    return ((n_centres + -n_centres % PADDING) // lanes_for(n_centres) - 1).bit_length()


def tiling_for(width: int) -> tuple[int, int, int, int, int]:
    """Rows, centres and columns at a time, then warps and pipeline stages."""
    return (128, 128, width, 4, 2) if width <= 128 else (128, 256, 64, 8, 3)


def scan(codes: Codes, targets: Targets, *, verdict: bool) -> Scores:
    (count, width), k = codes.values.shape, len(targets.slacks)
    lanes, blank = lanes_for(k), codes.squares.new_empty
    verdicts = (blank(count, dtype=torch.int32), blank(count), blank(count)) if verdict else ()
    scores = Scores(blank((count, 2, lanes)), *verdicts)
    if not count:
        return scores
    rows, centres, step, warps, stages = tiling_for(width)
    _scan[(triton.cdiv(count, rows),)](
        TensorDescriptor.from_tensor(codes.values, [rows, step]), codes.squares, codes.slacks,
        TensorDescriptor.from_tensor(targets.values, [centres, step]), targets.biases,
        targets.slacks, *scores, count, triton.cdiv(k, centres), 2 ** number_bits_for(k) - 1,
        width, rows, centres, step, lanes, num_warps=warps, num_stages=stages,
    )  # fmt: skip
    return scores


@triton.jit
def centre_of(score: tl.tensor, lane: tl.tensor, bits: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    return (score.to(tl.int32, bitcast=True) & bits) * LANES + lane


@triton.jit
def _keep_least(
    scores: tl.tensor, least: tl.tensor, second: tl.tensor, number: tl.tensor, bits: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Halve a tile of scores until each part has one centre for each lane."""
    if scores.shape[1] == least.shape[1]:
        marked = (scores.to(tl.int32, bitcast=True) & ~bits | number).to(tl.float32, bitcast=True)
        second = tl.minimum(second, tl.maximum(least, marked))
        least = tl.minimum(least, marked)
    else:
        halves = tl.reshape(scores, (scores.shape[0], 2, scores.shape[1] // 2))
        low, high = tl.split(tl.permute(halves, (0, 2, 1)))
        least, second = _keep_least(low, least, second, 2 * number, bits)
        least, second = _keep_least(high, least, second, 2 * number + 1, bits)
    return least, second


@triton.jit(do_not_specialize=["count", "n_tiles", "bits"])
def _scan(
    codes: tl.tensor_descriptor, squares: tl.tensor, slacks: tl.tensor,
    targets: tl.tensor_descriptor, biases: tl.tensor, target_slacks: tl.tensor,
    of_lanes: tl.tensor, labels: tl.tensor, limits: tl.tensor, leads: tl.tensor,
    count: tl.tensor, n_tiles: tl.tensor, bits: tl.tensor, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, CENTRES: tl.constexpr, STEP: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    top = tl.program_id(0) * ROWS
    least = tl.full((ROWS, LANES), FAR, tl.float32)
    second = tl.full((ROWS, LANES), FAR, tl.float32)
    if STEP == WIDTH:
        whole = codes.load([top, 0])
    for tile in range(n_tiles):
        if STEP == WIDTH:
            scores = tl.dot(whole, targets.load([tile * CENTRES, 0]).T)
        else:
            scores = tl.zeros((ROWS, CENTRES), tl.float32)
            for first in range(0, WIDTH, STEP):
                theirs = targets.load([tile * CENTRES, first])
                scores = tl.dot(codes.load([top, first]), theirs.T, scores)
        scores += tl.load(biases + tile * CENTRES + tl.arange(0, CENTRES))
        least, second = _keep_least(scores, least, second, tile, bits)
    row, lane = top.to(tl.int64) + tl.arange(0, ROWS), tl.arange(0, LANES)
    present = row < count
    if labels is not None:
        best = tl.min(least, 1)
        winner = tl.min(tl.where(least == best[:, None], lane, LANES), 1)
        runner_up = tl.min(tl.where(lane == winner[:, None], second, least), 1)
        label = centre_of(best, winner, bits, LANES)
        square, slack = tl.load(squares + row, present, 0), tl.load(slacks + row, present, 0)
        farthest = WIDENING * (2 * best + square + slack + 2 * tl.load(target_slacks + label))
        limit = (farthest - square + slack) / 2
        tl.store(labels + row, tl.where(runner_up > limit, label, -1), present)
        tl.store(limits + row, limit, present)
        tl.store(leads + row, runner_up - best, present)
        present &= runner_up <= limit
    tl.store(of_lanes + row[:, None] * 2 * LANES + lane, least, present[:, None])
    tl.store(of_lanes + row[:, None] * 2 * LANES + LANES + lane, second, present[:, None])
