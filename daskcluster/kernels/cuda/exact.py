"""Float64 distances and totals, summed in an order that follows from the labels alone."""

import torch
import triton
import triton.language as tl

#: Values that a program holds at a time, and how many such tiles make its run of rows.
_TILE_VALUES, _RUN_TILES, _WARPS = 512, 32, 1


def measured(
    rows: torch.Tensor,
    factors: torch.Tensor | None,
    weights: torch.Tensor | None,
    centres: torch.Tensor,
    labels: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each row's squared distance; each cluster's summed differences; its rows, weight and cost.

    Rows are sorted by label and cut into runs. Run r sums its part of cluster c into slot r + c,
    and then each cluster adds up its slots.
    """
    count, (k, columns) = len(rows), centres.shape
    step = min(128, triton.next_power_of_2(columns))
    tile, n_steps = _TILE_VALUES // step, triton.cdiv(columns, step)
    n_runs, blank = triton.cdiv(count, run := tile * _RUN_TILES), centres.new_empty
    ordered, order = torch.sort(labels.short() if k < 2**15 else labels, stable=True)
    starts = torch.searchsorted(ordered, torch.arange(k + 1, device=rows.device).to(ordered.dtype))
    squares, slots = blank((n_steps, count)), blank((n_runs + k, columns))
    tally_slots, sums, tallies = blank((n_runs + k, n_steps, 2)), blank((k, columns)), blank((k, 3))
    _sum_runs[(n_runs, n_steps)](
        rows, factors, weights, centres, labels, order, starts, squares, slots, tally_slots,
        count, columns, run, tile, step, num_warps=_WARPS, enable_fp_fusion=False,
    )  # fmt: skip
    _sum_slots[(k, n_steps)](
        slots, tally_slots, starts, sums, tallies, columns, run, step, num_warps=1
    )
    return squares[0] if n_steps == 1 else squares.sum(dim=0), sums, tallies


def to_all_centres(
    rows: torch.Tensor,
    factors: torch.Tensor | None,
    centres: torch.Tensor,
    result: torch.Tensor,
    root: bool,
) -> None:
    (count, columns), k = rows.shape, len(centres)
    _to_all[(triton.cdiv(count, 32) * triton.cdiv(k, 64),)](
        rows, factors, centres.T.contiguous(), result, count, k, columns, root, 32, 64,
        enable_fp_fusion=False,
    )  # fmt: skip


@triton.jit(do_not_specialize=["count"])
def _sum_runs(
    rows: tl.tensor, factors: tl.tensor, weights: tl.tensor, centres: tl.tensor,
    labels: tl.tensor, order: tl.tensor, starts: tl.tensor,
    squares: tl.tensor, slots: tl.tensor, tally_slots: tl.tensor,
    count: tl.tensor, columns: tl.tensor, RUN: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    run, part = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    column = part * STEP + tl.arange(0, STEP)
    inside, begin, end = column < columns, run * RUN, tl.minimum(run * RUN + RUN, count)
    while begin < end:
        label = tl.load(labels + tl.load(order + begin)).to(tl.int64)
        stop = tl.minimum(tl.load(starts + label + 1), end)
        centre = tl.load(centres + label * columns + column, inside, 0)
        sums = tl.zeros((TILE, STEP), tl.float64)
        mass, cost = tl.zeros((TILE,), tl.float64), tl.zeros((TILE,), tl.float64)
        for first in range(begin, stop, TILE):
            place = first + tl.arange(0, TILE)
            present = place < stop
            row = tl.load(order + place, present, 0)
            points = tl.load(rows + row[:, None] * columns + column, inside[None, :], 0)
            points = points.to(tl.float64)
            if factors is not None:
                points *= tl.load(factors + row)[:, None]
            weight = present.to(tl.float64)
            if weights is not None:
                weight *= tl.load(weights + row)
            apart = points - centre
            square = tl.sum(apart * apart, 1)
            tl.store(squares + part * count + row, square, present)
            sums += weight[:, None] * apart
            mass += weight
            cost += weight * square
        tl.store(slots + (run + label) * columns + column, tl.sum(sums, 0), inside)
        tally = tally_slots + ((run + label) * tl.num_programs(1) + part) * 2
        tl.store(tally, tl.sum(mass))
        tl.store(tally + 1, tl.sum(cost))
        begin = stop


@triton.jit
def _sum_slots(
    slots: tl.tensor, tally_slots: tl.tensor, starts: tl.tensor, sums: tl.tensor,
    tallies: tl.tensor, columns: tl.tensor, RUN: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    label, part, n_parts = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    column = part * STEP + tl.arange(0, STEP)
    begin, stop = tl.load(starts + label), tl.load(starts + label + 1)
    first = begin // RUN + label
    last = tl.where(stop > begin, tl.cdiv(stop, RUN) + label, first)
    total = tl.zeros((STEP,), tl.float64)
    for slot in range(first, last):
        total += tl.load(slots + slot * columns + column, column < columns, 0)
    tl.store(sums + label * columns + column, total, column < columns)
    if part == 0:
        mass, cost = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
        for slot in range(first, last):
            mass += tl.load(tally_slots + slot * n_parts * 2)
            for each in range(n_parts):
                cost += tl.load(tally_slots + (slot * n_parts + each) * 2 + 1)
        tl.store(tallies + 3 * label, (stop - begin).to(tl.float64))
        tl.store(tallies + 3 * label + 1, mass)
        tl.store(tallies + 3 * label + 2, cost)


@triton.jit(do_not_specialize=["count", "k", "columns"])
def _to_all(
    rows: tl.tensor, factors: tl.tensor, by_column: tl.tensor, result: tl.tensor,
    count: tl.tensor, k: tl.tensor, columns: tl.tensor,
    ROOT: tl.constexpr, ROWS: tl.constexpr, CENTRES: tl.constexpr,
) -> None:  # fmt: skip
    program, n_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(k, CENTRES)
    row = (program // n_tiles * ROWS + tl.arange(0, ROWS))[:, None]
    centre = (program % n_tiles * CENTRES + tl.arange(0, CENTRES))[None, :]
    squares, theirs = tl.zeros((ROWS, CENTRES), tl.float64), by_column + centre
    for column in range(columns):
        points = tl.load(rows + row * columns + column, row < count, 0).to(tl.float64)
        if factors is not None:
            points *= tl.load(factors + row, row < count, 0)
        apart = points - tl.load(theirs, centre < k, 0)
        squares += apart * apart
        theirs += k
    if ROOT:
        squares = tl.sqrt(squares)
    tl.store(result + row * k + centre, squares, (row < count) & (centre < k))
