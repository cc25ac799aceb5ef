"""The float64 arithmetic that all reported numbers come from, whichever filter chose the centre."""

from collections.abc import Callable
from functools import partial

import numba
import numpy as np
from llvmlite.ir import Value, VectorType

from .jit import kernel
from .vectors import F64, I32, I64, LANES, Builder, per_line, returning, vectorised

#: Rows of up to this many columns are taken in one step.
NARROW = 4
#: Float64 values that one step adds to a cluster's sums, if there are more than a few.
_WIDE = max(NARROW, LANES // 2)


def step_width(columns: int) -> int:
    """How many columns are taken at a time: centres and sums are padded to a multiple of this."""
    return NARROW if columns <= NARROW else _WIDE


def stride_for(columns: int) -> int:
    return columns + -columns % step_width(columns)


def _measure(
    b: Builder,
    rows: Value,
    columns: Value,
    row: Value,
    factor: Value,
    centre: Value,
    upcoming: Value,
    add: Callable[..., None],
) -> Value:
    """add(column, differences) sees each part of the distance."""
    few, some, many = (b.variable(VectorType(F64, n)(None)) for n in (NARROW, _WIDE, 4 * _WIDE))
    result = b.variable(F64(0))

    def step(squares: Value, column: Value, mask: Value) -> None:
        width = b.load(squares).type.count
        if upcoming is not None:
            b.prefetch(rows, b.index(upcoming, columns, column), width)
        values = b.widen(b.read(rows, b.index(row, columns, column), width, mask))
        apart = b.fsub(b.fmul(values, b.splat(factor, width)), b.read(centre, column, width))
        b.store(b.multiply_add(apart, apart, b.load(squares)), squares)
        add(column, apart)

    with b.if_else(b.icmp_signed("<=", columns, I64(NARROW))) as (narrow, wide):
        with narrow:
            step(few, I64(0), b.mask(columns, NARROW))
            b.store(b.total(b.load(few)), result)
        with wide:
            if upcoming is not None:  # unless a row starts on a cache line, it ends on one more
                b.prefetch(rows, b.index(upcoming, columns, b.sub(columns, I64(1))))
            bulk = b.and_(columns, I64(-4 * _WIDE))
            with b.if_then(b.icmp_signed(">", bulk, I64(0))):  # four sums, so that none waits
                with b.loop(0, bulk, 4 * _WIDE) as column:
                    step(many, column, None)
                parts = [b.pick(b.load(many), range(i * _WIDE, (i + 1) * _WIDE)) for i in range(4)]
                b.store(b.fadd(b.fadd(*parts[:2]), b.fadd(*parts[2:])), some)
            b.in_steps(columns, _WIDE, partial(step, some), bulk)
            b.store(b.total(b.load(some)), result)
    return b.load(result)


@returning(numba.float64)
def distance(
    b: Builder,
    rows: Value,
    columns: Value,
    row: Value,
    factor: Value,
    centres: Value,
    at: Value,
    upcoming: Value,
) -> Value:
    """The squared distance from rows[row] * factor to the centre that starts at centres[at].

    Meanwhile the row `upcoming` is fetched from memory, unless that is None.
    """
    return _measure(b, rows, columns, row, factor, b.gep(centres, [at]), upcoming, lambda *_: None)


def _absorb(
    b: Builder,
    rows: Value,
    columns: Value,
    row: Value,
    factor: Value,
    centres: Value,
    at: Value,
    stride: Value,
    weight: Value,
    totals: Value,
    into: Value,
    upcoming: Value,
) -> Value:
    """`distance`, which also adds the row to the sums at totals[into].

    Those are `stride` weighted differences from the centre, then (rows, weight, cost, unused).
    """
    sums = b.gep(totals, [into])

    def add(column: Value, apart: Value) -> None:
        width = apart.type.count
        before = b.read(sums, column, width)
        b.write(sums, column, b.multiply_add(b.splat(weight, width), apart, before))

    square = _measure(b, rows, columns, row, factor, b.gep(centres, [at]), upcoming, add)
    tally = b.insert_element(VectorType(F64, 4)([1.0, 0.0, 0.0, 0.0]), weight, I32(1))
    tally = b.insert_element(tally, b.fmul(weight, square), I32(2))
    b.write(sums, stride, b.fadd(b.read(sums, stride, 4), tally))
    return square


absorb = vectorised(_absorb, numba.float64)


@vectorised
def absorb_plain(
    b: Builder,
    rows: Value,
    columns: Value,
    first: Value,
    last: Value,
    centres: Value,
    stride: Value,
    labels: Value,
    totals: Value,
    width: Value,
    distances: Value,
    ahead: Value,
) -> None:
    """`absorb` for a run of rows with no weight or factor. In short rows its choices tell."""

    def run(stride: Value, width: Value, fetch: bool) -> None:
        with b.loop(first, last) as row:
            label = b.zext(b.item(labels, row), I64)
            square = _absorb(
                b, rows, columns, row, F64(1), centres, b.mul(label, stride), stride, F64(1),
                totals, b.mul(label, width), b.add(row, ahead) if fetch else None,
            )  # fmt: skip
            b.store(square, b.gep(distances, [row]))

    with b.if_else(b.icmp_signed("<=", columns, I64(NARROW))) as (narrow, wide):
        with narrow:
            run(I64(NARROW), I64(2 * NARROW), fetch=False)
        with wide:
            run(stride, width, fetch=True)


@returning(numba.float64)
def add_moments(
    b: Builder,
    rows: Value,
    columns: Value,
    row: Value,
    factor: Value,
    point: Value,
    weight: Value,
    sums: Value,
    squares: Value,
) -> Value:
    """`distance`, which also adds the weighted differences and their squares to two sums."""

    def add(column: Value, apart: Value) -> None:
        weighted = b.fmul(b.splat(weight, width := apart.type.count), apart)
        b.write(sums, column, b.fadd(b.read(sums, column, width), weighted))
        b.write(squares, column, b.multiply_add(weighted, apart, b.read(squares, column, width)))

    return _measure(b, rows, columns, row, factor, point, b.add(row, _ahead(b, columns)), add)


def _ahead(b: Builder, columns: Value) -> Value:
    """How many rows early one must be asked for, to have come from memory in time."""
    return b.add(I64(2), b.udiv(I64(2048), b.add(columns, I64(32))))


rows_ahead = vectorised(_ahead, numba.int64)


def _plain(
    b: Builder, rows: Value, columns: Value, row: Value, factor: Value, centres: Value, at: Value
) -> Value:
    """`distance`, summed column by column. This decides ties, the same way on every CPU."""
    total = b.variable(F64(0))
    with b.loop(0, columns) as column:
        value = b.fmul(b.fpext(b.item(rows, b.index(row, columns, column)), F64), factor)
        apart = b.fsub(value, b.item(centres, b.add(at, column)))
        b.store(b.fadd(b.load(total), b.fmul(apart, apart)), total)
    return b.load(total)


plain_distance = vectorised(_plain, numba.float64)


@returning(numba.boolean)
def beats(
    b: Builder,
    rows: Value,
    columns: Value,
    row: Value,
    factor: Value,
    centres: Value,
    rival: Value,
    theirs: Value,
    own: Value,
    ours: Value,
) -> Value:
    """Whether a row goes to the centre at centres[rival], given its `distance` to both."""
    wins = b.variable(b.fcmp_ordered("<", theirs, ours))
    shrink = b.fsub(F64(1), b.fmul(b.sitofp(columns, F64), F64(1e-15)))
    close = b.fcmp_ordered("<=", b.fmul(b.larger(ours, theirs), shrink), b.smaller(ours, theirs))
    with b.if_then(close, likely=False):  # rounding could decide it
        pair = [_plain(b, rows, columns, row, factor, centres, at) for at in (rival, own)]
        first = b.and_(b.fcmp_ordered("==", *pair), b.icmp_signed("<", rival, own))
        b.store(b.or_(b.fcmp_ordered("<", *pair), first), wins)
    return b.load(wins)


@vectorised
def prefetch_row(b: Builder, rows: Value, columns: Value, row: Value) -> None:
    with b.loop(0, columns, per_line(rows)) as column:
        b.prefetch(rows, b.index(row, columns, column))


@kernel
def sort_by_label(
    labels: np.ndarray, wanted: np.ndarray, starts: np.ndarray, order: np.ndarray
) -> None:
    """List the rows of the wanted labels, each label's from starts[label] on (given as 0)."""
    for label in labels:
        starts[np.uint64(label + 2)] += wanted[np.uint32(label)]
    for label in range(2, len(starts)):
        starts[label] += starts[label - 1]
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        if wanted[label]:
            order[np.uint64(starts[label + 1])] = row
            starts[label + 1] += 1


@kernel
def sum_by_cluster(
    rows: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    stale: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    sums: np.ndarray,
    distances: np.ndarray,
    table: np.ndarray,
) -> None:
    """Renew the stale clusters' totals and their rows' distances, one cluster at a time.

    Each centre and its sums then stay in the nearest cache. `sort_by_label` lists their rows.
    """
    columns, (k, stride) = rows.shape[1], centres.shape
    ahead, totalled = rows_ahead(columns), len(table) > 0
    for c in range(k):
        for place in range(starts[c], starts[c + 1]):
            row, upcoming = order[place], order[min(place + ahead, starts[k] - 1)]
            factor = factors[row] if len(factors) else 1.0
            weight, at = weights[row] if len(weights) else 1.0, c * stride
            distances[row] = (
                absorb(rows, columns, row, factor, centres, at, stride, weight, sums, 0, upcoming)
                if totalled
                else distance(rows, columns, row, factor, centres, at, upcoming)
            )
        if totalled and stale[c]:
            for j in range(columns):
                table[c, j] = sums[j]
            for j in range(3):
                table[c, np.uint64(columns + j)] = sums[np.uint64(stride + j)]
            for j in range(len(sums)):
                sums[j] = 0
