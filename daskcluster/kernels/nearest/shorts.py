"""The scan of `few` in 16-bit integers, which VNNI multiplies twice as fast, and AVX2 a bit faster.

A row X and a centre C are each scaled to the length T and rounded, as x and c, so that their
product fits in 32 bits. Each then misses at most the share u = sqrt(columns) / 2T of its length, so

    |X.C - x.c| <= (2u + u^2) |X||C|.

That has the form of the float32 bound in `packed`, whose g merely grows by 2u + u^2.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from llvmlite.ir import Value, VectorType

from ..jit import aligned, kernel
from ..vectors import F32, HAS_INTEGER_PRODUCTS, HAS_VNNI, I32, I64, LANES, Builder, vectorised
from .packed import Packed
from .tiles import GROUP, PARTS, TILE, forget_scores, keep_least_two, products, with_score

#: T: under 2^15, with room for the rounding of a length.
_LENGTH = 32_000
#: Shorter points are scaled as if they had this squared length. `UNDERFLOW` covers the difference.
_LEAST_NORM = 2.0**-100


class Shorts(NamedTuple):
    """Centres in pairs of integers, with offsets and g as in `Packed`."""

    words: np.ndarray
    #: The value of an integer of 1, for each centre.
    steps: np.ndarray
    offsets: np.ndarray
    error: float

    @classmethod
    def of(cls, centres: Packed) -> "Shorts":
        packed, offsets, error = centres.packed, centres.offsets, centres.error
        groups, columns, _ = packed.shape
        wider = error + compute_rounding_error(columns)
        pairs = np.zeros((groups, -(-columns // 2), GROUP, 2), np.int16)
        steps = np.empty(groups * GROUP, np.float32)
        _shorten_centres(packed, pairs, steps)
        offsets = offsets * np.float32((0.5 - wider) / (0.5 - error))
        return cls(pairs.view(np.int32), steps, offsets, wider)

    def room(self) -> np.ndarray:
        """For a tile's steps, its least scores at each place of a group, and its pairs."""
        pairs = self.words.shape[1]
        return aligned((1 + GROUP + pairs) * TILE, np.float32, np.empty) if pairs else _NO_FLOATS


_NO_FLOATS = np.empty(0, np.float32)
NO_SHORTS = Shorts(np.empty((0, 0, 0, 0), np.int32), _NO_FLOATS, _NO_FLOATS, 0.0)


def compute_rounding_error(column_count: int) -> float:
    """Return 2u + u^2. The extra 1% exceeds u^2, and the float32 errors of scaling and rounding."""
    return 1.01 * math.sqrt(column_count) / _LENGTH


def shorts_pay(n_rows: int, n_centres: int, columns: int) -> bool:
    """Whether the quicker products outweigh the rounding of rows and of centres."""
    saved = max(n_centres - 20, 0) * (columns - (5 if HAS_VNNI else 16))
    return HAS_INTEGER_PRODUCTS and n_rows >= 512 and saved > (100 if HAS_VNNI else 400)


@kernel
def _shorten_centres(packed: np.ndarray, pairs: np.ndarray, steps: np.ndarray) -> None:
    for c in range(len(steps)):
        group, place, norm = c // GROUP, c % GROUP, _LEAST_NORM
        for j in range(packed.shape[1]):
            norm += np.float64(packed[group, j, place]) ** 2
        steps[c] = math.sqrt(norm) / _LENGTH
        per_unit = 1 / np.float64(steps[c])
        for j in range(packed.shape[1]):
            pairs[group, j // 2, place, j % 2] = np.rint(packed[group, j, place] * per_unit)


@vectorised
def scan_shorts(
    b: Builder,
    tile: Value,
    norms: Value,
    columns: Value,
    room: Value,
    centres: list[Value],
    groups: Value,
    best: Value,
    second: Value,
    winner: Value,
) -> None:
    """`scan` of all groups, for a loaded tile and `Shorts`."""
    words, steps, offsets, _ = centres
    floats, integers = VectorType(F32, LANES), VectorType(I32, LANES)
    pairs = b.bitcast(b.gep(room, [I32((1 + GROUP) * TILE)]), I32.as_pointer())
    depth = b.lshr(b.add(columns, columns.type(1)), columns.type(1))
    # Adding this rounds to a whole number, and leaves that in the low bits.
    shifter = b.splat(F32(1.5 * 2**23), LANES)
    with b.loop(0, TILE, LANES) as lane:
        norm = b.fadd(b.read(norms, lane, LANES), b.splat(F32(_LEAST_NORM), LANES))
        step = b.fmul(b.math("sqrt", norm), b.splat(F32(1 / _LENGTH), LANES))
        b.write(room, lane, step)
        per_unit = b.fdiv(b.splat(F32(1), LANES), step)
        with b.loop(0, depth) as pair:
            values = (b.read(tile, b.index(b.index(pair, 2, i), TILE, lane), LANES) for i in (0, 1))
            low, high = (b.bitcast(b.multiply_add(v, per_unit, shifter), integers) for v in values)
            low, high = b.and_(low, integers(0xFFFF)), b.shl(high, integers(16))
            b.write(pairs, b.index(pair, TILE, lane), b.or_(low, high))

    def scores(group: Value) -> Iterator[list[Value]]:
        sums = products(b, pairs, depth, words, group, lambda _: I32(0), b.multiply_add_shorts)
        for centre, own in sums.items():
            factor, offset = (b.splat(b.item(each, centre), LANES) for each in (steps, offsets))
            yield [
                b.multiply_add(
                    b.fmul(b.sitofp(whole, floats), b.read(room, part, LANES)), factor, offset
                )
                for whole, part in zip(own, PARTS, strict=True)
            ]

    _least_two(b, groups, scores, b.gep(room, [I32(TILE)]), best, second, winner)


def _least_two(
    b: Builder,
    groups: Value,
    scores: Callable[[Value], Iterator[list[Value]]],
    places: Value,
    best: Value,
    second: Value,
    winner: Value,
) -> None:
    """The runner-up is in another group than the winner, or at another place in its group.

    So the least score of each group and of each place tell all, in fewer steps than following every
    score. Only a tie hides the winner: `best` is then infinite, which leaves the row in doubt.
    """
    far = b.splat(F32(float("inf")), LANES)
    forget_scores(b, best, second, winner)
    with b.loop(0, GROUP * TILE, LANES) as at:
        b.write(places, at, far)
    with b.loop(0, groups) as group:
        lows: list[Value] = []
        for place, own in enumerate(scores(group)):
            for score, part in zip(own, PARTS, strict=True):
                at = b.add(part, I64(place * TILE))
                b.rewrite(places, at, b.smaller(score, b.read(places, at, LANES)))
            lows = list(map(b.smaller, lows, own)) or own
        keep_least_two(b, {b.index(group, GROUP): lows}, best, second, winner)
    with b.loop(0, TILE, LANES) as part:
        leader = b.read(winner, part, LANES)
        low, next_low, owner = far, b.read(second, part, LANES), leader
        for place in range(GROUP):
            score = b.read(places, b.add(part, I64(place * TILE)), LANES)
            centre = b.add(leader, leader.type(place))
            low, next_low, owner = with_score(b, low, next_low, owner, score, centre)
        alone = b.fcmp_ordered("<", low, next_low)
        b.write(best, part, b.select(alone, low, far))
        b.write(second, part, next_low)
        b.rewrite(winner, part, b.select(alone, owner, leader))
