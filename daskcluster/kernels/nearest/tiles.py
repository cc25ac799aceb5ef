"""The SIMD steps for few centres or columns: load a tile of rows, and scan the centres.

Rows sit in the vector lanes, so the running best score, second best and label are plain
vertical operations, and no matrix of distances is ever written.
"""

from collections.abc import Callable
from functools import partial, reduce

import numba
import numpy as np
from llvmlite.ir import IntType, Value, VectorType

from ..jit import inlined
from ..vectors import F32, F64, I32, I64, LANES, REGISTERS, Builder, called, returning, vectorised

#: Vectors of rows in a tile and centres in a group: their scores fill the registers that the
#: factors leave free.
VECTORS, GROUP = (4, 6) if REGISTERS == 32 else (3, 3)
TILE = LANES * VECTORS
#: Columns are transposed four at a time.
QUAD = 4

_FLOATS, _QUADS = VectorType(F32, LANES), [*range(QUAD)] * (LANES // QUAD)
PARTS = [I64(part * LANES) for part in range(VECTORS)]
#: For each centre of a group, a vector for each part of a tile.
Scores = dict[Value, list[Value]]


@inlined
def load_picks(
    rows: np.ndarray,
    factors: np.ndarray,
    picks: np.ndarray,
    count: int,
    origin: np.ndarray,
    scale: float,
    of_tile: np.ndarray,
    tile: np.ndarray,
    norms: np.ndarray,
) -> None:
    """Load `count` picked rows. The last is repeated, also in `picks`, to fill the tile."""
    for i in range(count, TILE):
        picks[i] = picks[count - 1]
    for i in range(TILE * (len(factors) > 0)):
        of_tile[i] = factors[np.uint64(picks[i])]
    plain = (len(factors) == 0) & (scale >= 2.0**-126) & (scale <= 2.0**127)
    _load_tile(rows, rows.shape[1], picks, of_tile, plain, origin, scale, tile, norms)


@vectorised
@called
def _load_tile(
    b: Builder,
    rows: Value,
    columns: Value,
    picks: Value,
    factors: Value,
    plain: Value,
    origin: Value,
    scale: Value,
    tile: Value,
    norms: Value,
) -> None:
    """tile[j, i] = (rows[picks[i], j] * factors[i] - origin[j]) * scale; norms[i] = its square.

    Rows that are `plain` have no factors, and a scale that float32 holds.
    """

    def load(centred: Callable[..., Value]) -> None:
        with b.loop(0, TILE, LANES) as lane:
            starts = [b.mul(b.item(picks, b.add(lane, I64(i))), columns) for i in range(LANES)]
            norm, factor = b.variable(_FLOATS(None)), b.read(factors, lane, LANES)

            def transpose(column: Value, mask: Value) -> None:
                # Fetch as much of the next tile as this step takes of the current one.
                ahead = b.index(column, LANES, b.index(columns, TILE, starts[0]))
                b.prefetch(rows, ahead, LANES * QUAD)
                middle, vectors = b.read(origin, column, QUAD), []
                # A vector takes every fourth row, so that turning them moves nothing far.
                for first in range(QUAD):
                    some = [
                        b.read(rows, b.add(at, column), QUAD, mask) for at in starts[first::QUAD]
                    ]
                    own = b.pick(factor, [i - i % QUAD + first for i in range(LANES)])
                    vectors.append(centred(b, b.join(some), own, middle, scale))
                for offset, values in enumerate(_turned(b, vectors)):
                    b.write(tile, b.index(b.add(column, I64(offset)), TILE, lane), values)
                    b.store(b.multiply_add(values, values, b.load(norm)), norm)

            b.in_steps(columns, QUAD, transpose)
            b.write(norms, lane, b.load(norm))

    if rows.type.pointee != F32:
        return load(_centred_in_float64)
    with b.if_else(plain) as (as_they_are, widened):
        with as_they_are:
            load(_centred_in_float32)
        with widened:
            load(_centred_in_float64)


def _centred_in_float64(
    b: Builder, values: Value, factors: Value, middle: Value, scale: Value
) -> Value:
    values = b.fmul(b.widen(values), b.fmul(factors, b.splat(scale, LANES)))
    return b.fptrunc(b.fsub(values, b.pick(b.fmul(middle, b.splat(scale, QUAD)), _QUADS)), _FLOATS)


def _centred_in_float32(b: Builder, values: Value, _: Value, middle: Value, scale: Value) -> Value:
    """Good to four roundings, since no float32 is nearer to the middle than `near` is."""
    near = b.fptrunc(middle, VectorType(F32, QUAD))
    rest = b.fptrunc(b.fmul(b.fsub(b.widen(near), middle), b.splat(scale, QUAD)), near.type)
    apart = b.fsub(values, b.pick(near, _QUADS))
    return b.multiply_add(apart, b.splat(b.fptrunc(scale, F32), LANES), b.pick(rest, _QUADS))


def _turned(b: Builder, vectors: list[Value]) -> list[Value]:
    """Four vectors, with each square of four lanes transposed."""

    def zipped(left: Value, right: Value, run: int) -> list[Value]:
        lanes = [0, LANES, 1, LANES + 1] if run == 1 else [0, 1, LANES, LANES + 1]
        squares = range(0, LANES, QUAD)
        return [
            b.pick(left, [s + half + i for s in squares for i in lanes], right) for half in (0, 2)
        ]

    tops, bottoms = zipped(vectors[0], vectors[1], 1), zipped(vectors[2], vectors[3], 1)
    return zipped(tops[0], bottoms[0], 2) + zipped(tops[1], bottoms[1], 2)


def products(
    b: Builder,
    tile: Value,
    depth: Value,
    packed: Value,
    group: Value,
    start: Callable[[Value], Value],
    multiply_add: Callable[..., Value],
) -> Scores:
    """For each centre c of a group: start(c) + tile . packed[c], a vector of rows at a time."""
    centres = [b.index(group, GROUP, g) for g in range(GROUP)]
    sums = {c: [b.variable(b.splat(start(c), LANES)) for _ in PARTS] for c in centres}
    with b.loop(0, depth) as word:
        values = [b.read(tile, b.index(word, TILE, part), LANES) for part in PARTS]
        cell = b.index(group, depth, word)
        for g, centre in enumerate(centres):
            factor = b.splat(b.item(packed, b.index(cell, GROUP, g)), LANES)
            for value, total in zip(values, sums[centre], strict=True):
                b.store(multiply_add(factor, value, b.load(total)), total)
    return {centre: list(map(b.load, own)) for centre, own in sums.items()}


def _scores(
    b: Builder, tile: Value, columns: Value, packed: Value, offsets: Value, group: Value
) -> Scores:
    return products(b, tile, columns, packed, group, partial(b.item, offsets), b.multiply_add)


def forget_scores(b: Builder, best: Value, second: Value, winner: Value) -> None:
    for part in PARTS:
        b.write(best, part, b.splat(F32(float("inf")), LANES))
        b.write(second, part, b.splat(F32(float("inf")), LANES))
        b.write(winner, part, b.splat(I32(0), LANES))


def with_score(
    b: Builder, low: Value, next_low: Value, owner: Value, score: Value, centre: Value
) -> tuple[Value, Value, Value]:
    """The two least scores and the owner of the least, once a centre's score is among them."""
    lower, next_low = b.smaller(score, low), b.smaller(b.larger(low, score), next_low)
    return lower, next_low, b.select(b.fcmp_ordered("<", lower, low), centre, owner)


def keep_least_two(b: Builder, scores: Scores, *best_second_winner: Value) -> None:
    for v, part in enumerate(PARTS):
        low, next_low, owner = (b.read(array, part, LANES) for array in best_second_winner)
        for centre, own in scores.items():
            number = b.splat(b.trunc(centre, I32), LANES)
            low, next_low, owner = with_score(b, low, next_low, owner, own[v], number)
        for array, vector in zip(best_second_winner, (low, next_low, owner), strict=True):
            b.rewrite(array, part, vector)


@vectorised
@called
def scan(
    b: Builder,
    tile: Value,
    columns: Value,
    packed: Value,
    offsets: Value,
    first: Value,
    last: Value,
    best: Value,
    second: Value,
    winner: Value,
    anew: Value,
) -> None:
    """Find each row's two least scores in groups first to last, `anew` or beside those found."""
    with b.if_then(anew):
        forget_scores(b, best, second, winner)
    with b.loop(first, last) as group:
        keep_least_two(b, _scores(b, tile, columns, packed, offsets, group), best, second, winner)


@returning(numba.boolean)
def all_lead(
    b: Builder, best: Value, second: Value, norms: Value, rate: Value, base: Value
) -> Value:
    """Whether every row's second score exceeds its best by more than rate * norm + base."""
    # A little more of each outweighs the roundings to float32.
    rate, base = (
        b.splat(b.fptrunc(b.fmul(x, F64(1 + 2.0**-20)), F32), LANES) for x in (rate, base)
    )
    leads = []
    for part in PARTS:
        low, next_low, norm = (b.read(array, part, LANES) for array in (best, second, norms))
        leads.append(b.fcmp_ordered(">", b.fsub(next_low, low), b.multiply_add(rate, norm, base)))
    return b.icmp_signed("==", b.bitcast(reduce(b.and_, leads), IntType(LANES)), IntType(LANES)(-1))


@vectorised
def copy_tile(b: Builder, values: Value, into: Value, at: Value) -> None:
    for part in PARTS:
        b.write(into, b.add(at, part), b.read(values, part, LANES))


@vectorised
def approach(
    b: Builder,
    tile: Value,
    columns: Value,
    packed: Value,
    offsets: Value,
    groups: Value,
    norms: Value,
    shrink: Value,
    reach: Value,
    out: Value,
) -> None:
    """out[c] = the least, over the rows, of sqrt(2 score + shrink * norm) - reach."""
    with b.loop(0, groups) as group:
        for centre, own in _scores(b, tile, columns, packed, offsets, group).items():
            spaces = []
            for part, score in zip(PARTS, own, strict=True):
                norm = b.read(norms, part, LANES)
                lower = b.multiply_add(norm, b.splat(shrink, LANES), b.fadd(score, score))
                apart = b.math("sqrt", b.larger(lower, _FLOATS(None)))
                spaces.append(b.fsub(apart, b.read(reach, part, LANES)))
            b.store(b.fold(reduce(b.smaller, spaces), b.smaller), b.gep(out, [centre]))
