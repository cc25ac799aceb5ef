"""A small vocabulary for writing SIMD code as LLVM vectors, which compile for any CPU."""

import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import numba
from llvmlite import ir
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

F32, F64 = ir.FloatType(), ir.DoubleType()
BIT, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))

# The features that Numba compiles for: LLVM aborts the process on an instruction outside them.
_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = get_host_cpu_features()

#: Float32 values per vector register, and the number of such registers.
LANES, REGISTERS = next(
    shape
    for feature, shape in [
        ("+avx512f", (16, 32)),
        ("+avx", (8, 16)),
        ("+sse", (4, 16)),
        ("", (4, 32)),
    ]
    if feature in _FEATURES
)
#: Whether one instruction multiplies four bytes in each lane and adds them up (VNNI).
HAS_VNNI = bool({"+avx512vnni", "+avxvnni"} & set(_FEATURES.split(",")))
#: Whether integers multiply faster than floats: by VNNI, or by AVX2's products of pairs.
HAS_INTEGER_PRODUCTS = HAS_VNNI or (LANES == 8 and "+avx2" in _FEATURES)


class Builder:
    """LLVM's instruction builder, with loops and with loads and stores of whole vectors."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder

    def __getattr__(self, instruction: str) -> Any:
        return getattr(self._builder, instruction)

    def index(self, major: ir.Value, stride: ir.Value | int, minor: ir.Value | int = 0) -> ir.Value:
        """major * stride + minor."""
        return self.add(self.mul(major, _integer(stride)), _integer(minor))

    def variable(self, initial: ir.Value) -> ir.Value:
        """A slot for `load` and `store`, which LLVM turns into a register."""
        with self.goto_entry_block():
            slot = self.alloca(initial.type)
        self.store(initial, slot)
        return slot

    @contextmanager
    def loop(
        self, start: ir.Value | int, stop: ir.Value | int, step: int = 1
    ) -> Iterator[ir.Value]:
        slot = self.variable(_integer(start))
        test, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        current = self.load(slot)
        self.cbranch(self.icmp_signed("<", current, _integer(stop)), body, end)
        self.position_at_end(body)
        yield current
        self.store(self.add(current, I64(step)), slot)
        self.branch(test)
        self.position_at_end(end)

    def in_steps(
        self, count: ir.Value, width: int, body: Callable[..., None], start: ir.Value | int = 0
    ) -> None:
        """Call body(position, mask) for every `width` up to `count`; only the last has a mask."""
        whole = self.and_(count, I64(-width))
        with self.loop(start, whole, width) as position:
            body(position, None)
        with self.if_then(self.icmp_signed("<", whole, count)):
            body(whole, self.mask(self.sub(count, whole), width))

    def mask(self, count: ir.Value, width: int) -> ir.Value:
        """True in the first `count` lanes."""
        limit = self.splat(self.trunc(count, I32), width)
        return self.icmp_signed("<", limit.type(list(range(width))), limit)

    def item(self, array: ir.Value, at: ir.Value) -> ir.Value:
        return self.load(self.gep(array, [at]))

    def read(self, array: ir.Value, at: ir.Value, width: int, mask: ir.Value = None) -> ir.Value:
        """Lanes outside the mask read as zero and touch no memory."""
        kind = ir.VectorType(array.type.pointee, width)
        address = self.bitcast(self.gep(array, [at]), kind.as_pointer())
        if mask is None:
            return self.load(address, align=4)
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return self._call(name, kind, address, I32(4), mask, kind(None))

    def write(self, array: ir.Value, at: ir.Value, vector: ir.Value, mask: ir.Value = None) -> None:
        address = self.bitcast(self.gep(array, [at]), vector.type.as_pointer())
        if mask is None:
            self.store(vector, address, align=4)
        else:
            name = f"llvm.masked.store.{_suffix(vector.type)}.p0"
            self._call(name, ir.VoidType(), vector, address, I32(4), mask)

    def rewrite(self, array: ir.Value, at: ir.Value, vector: ir.Value) -> None:
        """`write` a vector that keeps some of the lanes just read from there.

        LLVM would store only the others, under a mask, which is ten times as slow with AVX2.
        """
        self.fence("release", "singlethread")  # no instruction
        self.write(array, at, vector)

    def prefetch(self, array: ir.Value, at: ir.Value, count: int = 1) -> None:
        """Ask for the cache lines of some items; an address past the array is harmless."""
        for item in range(0, count, per_line(array)):
            address = self.bitcast(self.gep(array, [self.add(at, I64(item))]), I8.as_pointer())
            self._call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    def splat(self, value: ir.Value, width: int) -> ir.Value:
        single = self.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
        return self.pick(single, [0] * width)

    def pick(self, vector: ir.Value, lanes: Sequence[int], following: ir.Value = None) -> ir.Value:
        order = ir.VectorType(I32, len(lanes))(list(lanes))
        return self.shuffle_vector(vector, vector if following is None else following, order)

    def join(self, vectors: Sequence[ir.Value]) -> ir.Value:
        if len(vectors) == 1:
            return vectors[0]
        left, right = (
            self.join(vectors[: len(vectors) // 2]),
            self.join(vectors[len(vectors) // 2 :]),
        )
        return self.pick(left, range(2 * left.type.count), right)

    def total(self, vector: ir.Value) -> ir.Value:
        return self.fold(vector, self.fadd)

    def fold(self, vector: ir.Value, join: Callable[..., ir.Value]) -> ir.Value:
        """All lanes, joined in a tree."""
        return self.extract_element(self.fold_each([vector], join), I32(0))

    def fold_each(self, vectors: Sequence[ir.Value], join: Callable[..., ir.Value]) -> ir.Value:
        """A vector of the vectors' folds, in far fewer steps than one by one."""
        count, width = len(vectors), vectors[0].type.count
        while (width := width // 2) > 0:
            pairs = list(zip(vectors[::2], vectors[1::2], strict=False)) or [(vectors[0], None)]
            runs = count // len(pairs)
            low = [2 * width * run + lane for run in range(runs) for lane in range(width)]
            high = [lane + width for lane in low]
            vectors = [join(self.pick(x, low, y), self.pick(x, high, y)) for x, y in pairs]
        return vectors[0]

    def smaller(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.select(self.fcmp_ordered("<", left, right), left, right)

    def larger(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.select(self.fcmp_ordered(">", left, right), left, right)

    def widen(self, vector: ir.Value) -> ir.Value:
        return self.fpext(vector, ir.VectorType(F64, vector.type.count))

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return self.math("fmuladd", left, right, addend)

    def multiply_add_bytes(self, plain: ir.Value, signed: ir.Value, addend: ir.Value) -> ir.Value:
        """Each lane of `addend`, plus the products of that lane's four bytes in the other two.

        Without VNNI a lane holds two sums of 16 bits, each of a pair of bytes: see `join_halves`.
        """
        if HAS_VNNI:
            return self._x86(f"avx512.vpdpbusd.{32 * LANES}", I32, I32, addend, plain, signed)
        halves = self._x86("avx2.pmadd.ub.sw", I16, I8, plain, signed)
        return self.bitcast(self.add(self.bitcast(addend, halves.type), halves), addend.type)

    def join_halves(self, halves: ir.Value, addend: ir.Value) -> ir.Value:
        """Each lane of `addend`, plus both signed halves of that lane."""
        return self.multiply_add_shorts(halves, halves.type(0x10001), addend)

    def multiply_add_shorts(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        """Each lane of `addend`, plus the products of that lane's two signed 16-bit integers."""
        if HAS_VNNI:
            return self._x86(f"avx512.vpdpwssd.{32 * LANES}", I32, I32, addend, left, right)
        return self.add(addend, self._x86("avx2.pmadd.wd", I32, I16, left, right))

    def math(self, name: str, *arguments: ir.Value) -> ir.Value:
        kind = arguments[0].type
        return self._call(f"llvm.{name}.{_suffix(kind)}", kind, *arguments)

    def _x86(self, instruction: str, gives: ir.Type, takes: ir.Type, *words: ir.Value) -> ir.Value:
        """An instruction on integers, for vectors of 32-bit words that fill whole registers."""
        result, given = (ir.VectorType(each, 32 * LANES // each.width) for each in (gives, takes))
        parts = []
        for first in range(0, words[0].type.count, LANES):
            own = (self.bitcast(self.pick(v, range(first, first + LANES)), given) for v in words)
            parts.append(self._call(f"llvm.x86.{instruction}", result, *own))
        return self.join(parts)

    def _call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.call(function, arguments)


def per_line(array: ir.Value) -> int:
    """An array's items in one cache line."""
    return {I8: 64, F32: 16, F64: 8}[array.type.pointee]


def _integer(value: ir.Value | int) -> ir.Value:
    return I64(value) if isinstance(value, int) else value


def _suffix(kind: ir.Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def vectorised(emit: Callable[..., Any], result: Any = numba.void) -> Callable[..., Any]:
    """Make emit(builder, *values) callable from kernels. Arrays arrive as plain pointers."""

    def typing(typing_context: Any, *kinds: Any) -> tuple[Any, Callable[..., Any]]:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            def unwrap(kind: Any, value: ir.Value) -> Any:
                if isinstance(kind, numba.types.NamedTuple):
                    parts = enumerate(kind.types)
                    return [unwrap(part, builder.extract_value(value, i)) for i, part in parts]
                if isinstance(kind, numba.types.Array):
                    return context.make_array(kind)(context, builder, value).data
                return None if kind == numba.none else value

            unwrapped = map(unwrap, signature.args, values)
            return emit(Builder(builder), *unwrapped) or context.get_dummy_value()

        return result(*kinds), generate

    typing.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
    typing.__name__ = emit.__name__
    return intrinsic(typing)


def called(emit: Callable[..., None]) -> Callable[..., None]:
    """Emit code as a function of its own, so that a long kernel's values leave it the registers."""

    @wraps(emit)
    def call(b: Builder, *values: ir.Value) -> None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        name = f"{emit.__name__}.{zlib.crc32(str(kind).encode())}"
        if (function := b.module.globals.get(name)) is None:
            function = ir.Function(b.module, kind, name)
            function.linkage = "internal"
            function.attributes.add("noinline")
            emit(inner := Builder(ir.IRBuilder(function.append_basic_block())), *function.args)
            inner.ret_void()
        b.call(function, values)

    return call


def returning(result: Any) -> Callable[..., Any]:
    """`vectorised`, for code that gives a value of a Numba type."""
    return partial(vectorised, result=result)
