"""Every distance that we know, from a few probes to a strip of points, from their differences."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from llvmlite.ir import Value, VectorType

from .jit import aligned, inlined
from .vectors import BIT, F32, I64, LANES, REGISTERS, Builder, vectorised

#: Points in a strip, which is stored column by column, and probes measured against it at once.
STRIP, PROBES = 32, 4

SQUARED, MANHATTAN, CHEBYSHEV, MINKOWSKI, CANBERRA, CANBERRA_R, BINARY = range(7)


class Distance(NamedTuple):
    kind: int
    #: Minkowski's exponent.
    p: float = 2.0


EUCLIDEAN = Distance(SQUARED)


def strips_of(points: Any, dtype: type = np.float64, order: np.ndarray | None = None) -> np.ndarray:
    """All points, or those in `order`, with zeros to fill the last strip."""
    count, columns = len(points if order is None else order), points.shape[1]
    shape = -(-count // STRIP), columns, STRIP
    strips = aligned(math.prod(shape), dtype).reshape(shape)
    step = STRIP * (2**13 // (columns + 1) + 1)  # a part that stays in cache
    for start in range(0, count, step):
        part = points[slice(start, start + step) if order is None else order[start : start + step]]
        whole, left = divmod(len(part), STRIP)
        into = strips[start // STRIP :]
        into[:whole] = part[: whole * STRIP].reshape(whole, STRIP, columns).transpose(0, 2, 1)
        into[whole : whole + 1, :, :left] = part[whole * STRIP :].T
    return strips


def _measuring(probes: int, *, products: bool = False) -> Callable[..., None]:
    def measure(
        b: Builder,
        strip: Value,
        columns: Value,
        rows: Value,
        picks: Value,
        kind: Value,
        p: Value,
        out: Value,
    ) -> None:
        """out[q, i] = the distance from rows[picks[q]] to the strip's point i."""
        element = strip.type.pointee
        width = LANES if element == F32 else LANES // 2
        vectors = max(1, min(STRIP // width, REGISTERS // 2 // probes))
        zero = VectorType(element, width)(None)
        starts = [b.mul(b.item(picks, I64(q)), columns) for q in range(probes)]

        def run(
            add: Callable[..., Value], end: Callable[..., Value] = lambda total, _: total
        ) -> None:
            """out = end(add(x, y, add(x, y, ... 0)), out), over the columns' x and y."""
            with b.loop(0, STRIP, vectors * width) as first:
                lanes = [b.add(first, I64(v * width)) for v in range(vectors)]
                sums = [[b.variable(zero) for _ in lanes] for _ in starts]
                with b.loop(0, columns) as column:
                    if vectors * width < STRIP:  # the CPU does not foresee loads with such gaps
                        b.prefetch(strip, b.index(column, STRIP, b.add(first, I64(16 * STRIP))))
                    xs = [b.read(strip, b.index(column, STRIP, lane), width) for lane in lanes]
                    for start, totals in zip(starts, sums, strict=True):
                        y = b.splat(b.fpext(b.item(rows, b.add(start, column)), element), width)
                        for x, total in zip(xs, totals, strict=True):
                            b.store(add(x, y, b.load(total)), total)
                for q, totals in enumerate(sums):
                    for lane, total in zip(lanes, totals, strict=True):
                        at = b.index(I64(q), STRIP, lane)
                        b.write(out, at, end(b.load(total), b.read(out, at, width)))

        def apart(x: Value, y: Value) -> Value:
            return b.math("fabs", b.fsub(x, y))

        def is_set(x: Value) -> Value:
            return b.fcmp_ordered("!=", x, zero)

        def ratio(above: Value, below: Value) -> Value:
            return b.select(is_set(below), b.fdiv(above, below), zero)

        def count(flags: Value, total: Value) -> Value:
            return b.fadd(total, b.uitofp(flags, zero.type))

        def canberra(x: Value, y: Value, total: Value) -> Value:
            return b.fadd(total, ratio(apart(x, y), b.fadd(b.math("fabs", x), b.math("fabs", y))))

        def case(*kinds: int) -> AbstractContextManager[None]:
            mask = I64(sum(1 << each for each in kinds))
            return b.if_then(b.trunc(b.lshr(mask, kind), BIT))

        if products:
            run(b.multiply_add)
            return
        with case(SQUARED):
            run(lambda x, y, total: b.multiply_add(b.fsub(x, y), b.fsub(x, y), total))
        if element == F32:  # only used for Euclidean seeding
            return
        with case(MANHATTAN):
            run(lambda x, y, total: b.fadd(total, apart(x, y)))
        with case(CHEBYSHEV):
            run(lambda x, y, total: b.larger(apart(x, y), total))
        with case(CANBERRA, CANBERRA_R):
            run(canberra)
        with case(BINARY):
            run(lambda x, y, total: count(b.xor(is_set(x), is_set(y)), total))
        with case(CANBERRA_R, BINARY):  # both divide by the columns that are not zero in both
            is_binary = b.icmp_signed("==", kind, I64(BINARY))
            factor = b.splat(b.select(is_binary, element(1), b.sitofp(columns, element)), width)
            run(
                lambda x, y, total: count(b.or_(is_set(x), is_set(y)), total),
                lambda used, total: ratio(b.fmul(total, factor), used),
            )
        with case(MINKOWSKI), b.loop(0, probes * STRIP) as pair:
            _minkowski(b, strip, columns, rows, picks, p, out, pair)

    return vectorised(measure)


def _minkowski(
    b: Builder,
    strip: Value,
    columns: Value,
    rows: Value,
    picks: Value,
    p: Value,
    out: Value,
    pair: Value,
) -> None:
    """One pair at a time, as powers have no vector form. Scaled, so that no p can overflow."""
    start, lane = b.mul(b.item(picks, b.udiv(pair, I64(STRIP))), columns), b.urem(pair, I64(STRIP))

    def apart(column: Value) -> Value:
        y = b.fpext(b.item(rows, b.add(start, column)), p.type)
        return b.math("fabs", b.fsub(b.item(strip, b.index(column, STRIP, lane)), y))

    largest, total = b.variable(p.type(1e-300)), b.variable(p.type(0))
    with b.loop(0, columns) as column:
        b.store(b.math("maxnum", apart(column), b.load(largest)), largest)
    with b.loop(0, columns) as column:
        term = b.math("pow", b.fdiv(apart(column), b.load(largest)), p)
        b.store(b.fadd(b.load(total), term), total)
    root = b.math("pow", b.load(total), b.fdiv(p.type(1), p))
    b.store(b.fmul(root, b.load(largest)), b.gep(out, [pair]))


measure, measure_one = _measuring(PROBES), _measuring(1)
#: Gives dot products instead, whatever the kind.
_multiply = _measuring(PROBES, products=True)

#: Rows that are measured against a strip while it is in cache.
RUN = 12 * PROBES


@inlined
def measure_rows(
    rows: np.ndarray,
    start: int,
    strip: np.ndarray,
    kind: int,
    p: float,
    picks: np.ndarray,
    out: np.ndarray,
) -> None:
    """`measure` for the rows from `start` on, which are listed in `picks`. The last may repeat."""
    _pick(rows, start, picks)
    measure(strip, rows.shape[1], rows, picks, kind, p, out)


@inlined
def expand_rows(
    rows: np.ndarray,
    row_norms: np.ndarray,
    start: int,
    strip: np.ndarray,
    norms: np.ndarray,
    picks: np.ndarray,
    out: np.ndarray,
) -> None:
    """Euclidean `measure_rows` without the subtractions, as |x|^2 + |y|^2 - 2 x.y.

    Wherever that cancels more than four digits, the differences are measured after all.
    """
    _pick(rows, start, picks)
    _multiply(strip, rows.shape[1], rows, picks, SQUARED, 2.0, out)
    trusted = True
    for q in range(PROBES):
        squares, norm = out[q * STRIP :], row_norms[picks[q]]
        for i in range(STRIP):
            both = norm + norms[i]
            squares[i] = square = both - 2 * squares[i]
            trusted &= square > 1e-4 * both
    if not trusted:
        measure(strip, rows.shape[1], rows, picks, SQUARED, 2.0, out)


@inlined
def _pick(rows: np.ndarray, start: int, picks: np.ndarray) -> None:
    for q in range(PROBES):
        picks[q] = min(start + q, len(rows) - 1)


def scratch() -> tuple[np.ndarray, np.ndarray]:
    """The `picks` and `out` of `measure_rows`."""
    return np.empty(PROBES, np.int64), aligned(PROBES * STRIP, np.float64)
