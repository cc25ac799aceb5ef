"""The SIMD steps for many centres: code a row, and score listed rows against panels of centres.

Centres sit in the vector lanes and rows stay as they lie, so any rows can be scored together.
Codes are bytes where the CPU multiplies those several times as fast, or else float32.
"""

from functools import reduce

import numba
from llvmlite.ir import IntType, Value, VectorType

from ..vectors import (
    BIT,
    F32,
    HAS_VNNI,
    I8,
    I32,
    I64,
    LANES,
    REGISTERS,
    Builder,
    returning,
    vectorised,
)

#: Centres in a panel, and rows that are scored against it at once.
PANEL = 16
BATCH = min(8, REGISTERS * LANES // PANEL // 2)
#: Words of a row that one step takes. Two halve the loads, and need twice the registers.
STEP = 2 if REGISTERS * LANES >= 512 else 1
#: Columns that are coded at a time. Codes are padded to a multiple of this.
CODED = 32
#: The largest byte code. Without VNNI, the products of CODED columns are summed in 16 bits.
TOP = 127 if HAS_VNNI else 63
#: Rows that `within` tests, and that it lists, at once.
WORD, _AT_ONCE = 64, 4

_FLOATS = VectorType(F32, PANEL)


@vectorised
def code_row(
    b: Builder,
    rows: Value,
    columns: Value,
    row: Value,
    factor: Value,
    origin: Value,
    scale: Value,
    spare: Value,
    codes: Value,
    at: Value,
    facts: Value,
) -> None:
    """Write X = (rows[row] * factor - origin) * scale at codes[at], as nearly as codes can.

    `facts` are |X|^2, the squared length of what the codes miss, the value of a code of 1, the
    sum of byte codes, and the squared length of the codes.
    """
    in_bytes, start = codes.type.pointee == I8, b.mul(row, columns)
    floats_type = VectorType(F32, CODED)
    floats = spare if in_bytes else b.gep(codes, [at])
    norm, largest, missed, total, kept = (b.variable(floats_type(None)) for _ in range(5))

    def centre(column: Value, mask: Value) -> None:
        b.prefetch(rows, b.index(columns, 3, b.add(start, column)), CODED)
        values = b.widen(b.read(rows, b.add(start, column), CODED, mask))
        values = b.fsub(b.fmul(values, b.splat(factor, CODED)), b.read(origin, column, CODED))
        values = b.fptrunc(b.fmul(values, b.splat(scale, CODED)), floats_type)
        b.write(floats, column, values)
        b.store(b.multiply_add(values, values, b.load(norm)), norm)
        sizes = _sizes_in_halves if in_bytes and not HAS_VNNI else _sizes
        b.store(b.larger(sizes(b, values), b.load(largest)), largest)

    b.in_steps(columns, CODED, centre)
    step = F32(1)
    if in_bytes:
        top = b.larger(b.fold(b.load(largest), b.larger), F32(2.0**-60))
        step, per_unit = b.fmul(top, F32(1 / TOP)), b.splat(b.fdiv(F32(TOP), top), CODED)
        # Adding this rounds to a whole number, and leaves that in the low bits.
        shifter = b.splat(F32(1.5 * 2**23), CODED)
        with b.loop(0, columns, CODED) as column:
            exact = b.fmul(b.read(floats, column, CODED), per_unit)
            shifted = b.fadd(exact, shifter)
            code = b.trunc(b.bitcast(shifted, VectorType(I32, CODED)), VectorType(I8, CODED))
            b.write(codes, b.add(at, column), code)
            whole = b.fsub(shifted, shifter)
            rest = b.fsub(exact, whole)
            b.store(b.multiply_add(rest, rest, b.load(missed)), missed)
            b.store(b.fadd(whole, b.load(total)), total)
            b.store(b.multiply_add(whole, whole, b.load(kept)), kept)
    norm, missed, total, kept = (b.total(b.load(each)) for each in (norm, missed, total, kept))
    missed, kept = (b.fmul(b.fmul(each, step), step) for each in (missed, kept))
    for place, fact in enumerate([norm, missed, step, total, kept if in_bytes else norm]):
        b.store(fact, b.gep(facts, [I64(place)]))


def _sizes(b: Builder, values: Value) -> Value:
    return b.math("fabs", values)


def _sizes_in_halves(b: Builder, values: Value) -> Value:
    """Sizes that, once scaled to at most TOP, also keep these columns' 16-bit sums in range.

    A sum takes every other pair of codes, each times 1 to 2 TOP + 1. So neither its positive codes
    nor its negative ones may add up to more than `most`, which leaves room for their rounding.
    """
    most = (2**15 - 1) // (2 * TOP + 1) - CODED // 4 - 1
    sums = [values, _sizes(b, values)]
    for apart in (1, 4, 8, 16):
        sums = [b.fadd(each, b.pick(each, [i ^ apart for i in range(CODED)])) for each in sums]
    twice = b.fadd(_sizes(b, sums[0]), sums[1])  # the larger of the positive and negative sums
    return b.larger(_sizes(b, values), b.fmul(twice, b.splat(F32(TOP / most / 2), CODED)))


@vectorised
def score(
    b: Builder,
    codes: list[Value],
    picks: Value,
    at: Value,
    centres: list[Value],
    first: Value,
    last: Value,
    scores: Value,
    minima: Value,
) -> None:
    """Score a batch of rows, from picks[at] on, against the panels `first` to `last`.

    scores[panel - first, i, c] = offsets[c] + factors[c] * steps[row] * (values[row] . panel[c]),
    and minima[at + i, c] is the least over the panels. See `Codes` and `Panels` for their parts.
    """
    (values, _, _, steps, sums, stride), (panels, offsets, factors, _, depth) = codes, centres
    in_bytes = values.type.pointee == I8
    rows = [b.item(picks, b.add(at, I64(i))) for i in range(BATCH)]
    words = [
        b.bitcast(b.gep(values, [b.mul(row, stride)]), panels.type.pointee.as_pointer())
        for row in rows
    ]
    lows = [b.variable(b.splat(F32(float("inf")), PANEL)) for _ in rows]
    with b.loop(first, last) as panel:
        own = b.gep(panels, [b.mul(b.mul(panel, depth), I64(PANEL))])
        if in_bytes and not HAS_VNNI:
            products = _products_in_halves(b, words, own, depth)
        else:
            products = _products(b, words, own, depth)
        offset, factor = (b.read(each, b.index(panel, PANEL), PANEL) for each in (offsets, factors))
        for i, (row, product, low) in enumerate(zip(rows, products, lows, strict=True)):
            parts = [b.pick(b.load(product), range(j, STEP * PANEL, STEP)) for j in range(STEP)]
            if in_bytes:  # a panel's are TOP + 1 too high, as one side must be unsigned
                value = b.sitofp(reduce(b.add, parts, b.splat(b.item(sums, row), PANEL)), _FLOATS)
                value = b.fmul(value, b.splat(b.item(steps, row), PANEL))
            else:
                value = reduce(b.fadd, parts)
            value = b.multiply_add(value, factor, offset)
            b.write(scores, b.index(b.sub(panel, first), BATCH * PANEL, i * PANEL), value)
            b.store(b.smaller(value, b.load(low)), low)
    for i, low in enumerate(lows):
        b.write(minima, b.index(b.add(at, I64(i)), PANEL), b.load(low))


def _products(b: Builder, rows: list[Value], panel: Value, depth: Value) -> list[Value]:
    """For each row, a variable that holds its products with a panel over the first words."""
    kind = panel.type.pointee
    multiply_add = b.multiply_add if kind == F32 else b.multiply_add_bytes
    products = [b.variable(VectorType(kind, STEP * PANEL)(None)) for _ in rows]
    with b.loop(0, depth, STEP) as word:
        lanes = b.read(panel, b.mul(word, I64(PANEL)), STEP * PANEL)
        for row, product in zip(rows, products, strict=True):
            value = b.pick(b.read(row, word, STEP), [*range(STEP)] * PANEL)
            b.store(multiply_add(lanes, value, b.load(product)), product)
    return products


def _products_in_halves(b: Builder, rows: list[Value], panel: Value, depth: Value) -> list[Value]:
    """`_products` over all words, from 16-bit sums that are widened after every CODED columns."""
    products = [b.variable(VectorType(I32, PANEL)(None)) for _ in rows]

    def run(start: Value, length: Value) -> None:
        own = [b.gep(row, [start]) for row in rows], b.gep(panel, [b.index(start, PANEL)])
        for product, halves in zip(products, _products(b, *own, length), strict=True):
            b.store(b.join_halves(b.load(halves), b.load(product)), product)

    whole = b.and_(depth, I64(-CODED // 4))
    with b.loop(0, whole, CODED // 4) as start:
        run(start, I64(CODED // 4))
    with b.if_then(b.icmp_signed("<", whole, depth)):
        run(whole, b.sub(depth, whole))
    return products


@vectorised
def fold_minima(b: Builder, minima: Value, picks: Value, count: Value, least: Value) -> None:
    """least[row] = each picked row's least score. Within `score`, these steps would hold it up."""
    with b.loop(0, count, BATCH) as at:
        places = [b.add(at, I64(i)) for i in range(BATCH)]
        found = b.fold_each([b.read(minima, b.index(p, PANEL), PANEL) for p in places], b.smaller)
        for i, place in enumerate(places):
            b.store(b.extract_element(found, I32(i)), b.gep(least, [b.item(picks, place)]))


@returning(numba.int64)
def within(
    b: Builder, values: Value, at: Value, limits: Value, count: Value, picks: Value
) -> Value:
    """List the i < count with values[at + i] <= limits[i], and count them. The last is repeated.

    `picks` needs room for a word more.
    """
    found = b.variable(I64(0))
    with b.loop(0, count, WORD) as start:
        some = b.read(values, b.add(at, start), WORD)
        flags = b.bitcast(b.fcmp_ordered("<=", some, b.read(limits, start, WORD)), I64)
        first, left = b.load(found), b.variable(flags)
        b.store(b.add(first, b.ctpop(flags)), found)
        # Some too many, since a loop of just the right length would be mispredicted.
        with b.loop(first, b.add(b.load(found), I64(1)), _AT_ONCE) as place:
            for i in range(_AT_ONCE):
                rest = b.load(left)
                b.store(b.add(start, b.cttz(rest, BIT(0))), b.gep(picks, [b.add(place, I64(i))]))
                b.store(b.and_(rest, b.sub(rest, I64(1))), left)
    size = b.load(found)
    with b.if_then(b.icmp_signed(">", size, I64(0))):
        b.write(picks, size, b.splat(b.item(picks, b.sub(size, I64(1))), BATCH))
    return size


@returning(numba.float32)
def sift(
    b: Builder,
    scores: Value,
    i: Value,
    span: Value,
    limit: Value,
    tag: Value,
    finds: Value,
) -> Value:
    """Find where a batch's row i scores up to `limit`, and return its least other score.

    For each panel with any such centres, `finds` gains ((tag + panel) << PANEL) + a bit for each.
    finds[0] is the length of the list.
    """
    found, far = b.variable(b.load(finds)), b.splat(F32(float("inf")), PANEL)
    low = b.variable(far)
    with b.loop(0, span) as panel:  # without branches, which could not be predicted
        values = b.read(scores, b.mul(b.index(panel, BATCH, i), I64(PANEL)), PANEL)
        flags = b.fcmp_ordered("<=", values, b.splat(limit, PANEL))
        b.store(b.smaller(b.select(flags, far, values), b.load(low)), low)
        bits, length = b.zext(b.bitcast(flags, IntType(PANEL)), I64), b.load(found)
        b.store(b.index(b.add(tag, panel), 2**PANEL, bits), b.gep(finds, [b.add(length, I64(1))]))
        b.store(b.add(length, b.zext(b.icmp_signed("!=", bits, I64(0)), I64)), found)
    b.store(b.load(found), finds)
    return b.fold(b.load(low), b.smaller)


@returning(numba.int64)
def lowest_bit(b: Builder, bits: Value) -> Value:
    return b.cttz(bits, BIT(1))
