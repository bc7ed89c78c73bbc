"""The IR's elementwise operations as SIMD instructions, for every word type."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numba
from llvmlite import binding, ir

from dapsim.dtypes import DType, boolean, float32, float64, uint32

Register = Any  # an LLVM vector

# The processor that kernels are compiled for: this one, unless numba's settings name another.
CPU: str = numba.config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if numba.config.CPU_FEATURES is None
    else numba.config.CPU_FEATURES
)

_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTEGER = {"and": "and_", "or": "or_", "not": "not_"}  # the rest keep their names
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_DOWN, _UP = 9, 10  # the rounding modes of AVX-512 instructions
_DIRECTED = ("add", "sub", "mul", "div", "sqrt")  # these have such modes
_INEXACT = (*_DIRECTED, "log", "exp")


def has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")


def _element(dtype: DType) -> Any:
    """The LLVM type of one lane."""
    if dtype.kind == "float":
        return ir.DoubleType() if dtype == float64 else ir.FloatType()
    return ir.IntType(1 if dtype == boolean else 8 * dtype.storage.itemsize)


# llvmlite spells each object out once, so reusing types and constants shortens a compile.
@cache
def _vector_type(dtype: DType, lanes: int) -> Any:
    return ir.VectorType(_element(dtype), lanes)


@lru_cache(maxsize=1024, typed=True)
def _constant(dtype: DType, lanes: int, number: float) -> Register:
    return ir.Constant(_vector_type(dtype, lanes), [_element(dtype)(number)] * lanes)


def suffix(vector: Any) -> str:
    """How LLVM names a vector type in its intrinsics."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


class Words:
    """Emits operations on `lanes` words of one type."""

    def __init__(self, builder: Any, dtype: DType, lanes: int) -> None:
        self.builder = builder
        self.dtype = dtype
        self.lanes = lanes
        self.vector = _vector_type(dtype, lanes)

    def of(self, dtype: DType) -> Words:
        return Words(self.builder, dtype, self.lanes)

    def constant(self, number: float) -> Register:
        return _constant(self.dtype, self.lanes, number)

    def splat(self, scalar: Any) -> Register:
        if isinstance(scalar, ir.Constant):
            return self.constant(scalar.constant)
        first = self.builder.insert_element(self.vector(None), scalar, ir.IntType(32)(0))
        picks = ir.VectorType(ir.IntType(32), self.lanes)(None)
        return self.builder.shuffle_vector(first, first, picks)

    def intrinsic(self, name: str, result: Any, *args: Any) -> Register:
        module = self.builder.module
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, args)

    def _math(self, name: str, *args: Register) -> Register:
        return self.intrinsic(f"llvm.{name}.{suffix(self.vector)}", self.vector, *args)

    def compare(self, sign: str, a: Register, b: Register | float) -> Register:
        b = self.constant(b) if isinstance(b, int | float) else b
        if self.dtype.kind == "float":
            kind = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
        else:
            kind = "icmp_signed" if self.dtype.kind == "int" else "icmp_unsigned"
        return getattr(self.builder, kind)(sign, a, b)

    def _put(self, mask: Register, number: float, others: Register) -> Register:
        return self.builder.select(mask, self.constant(number), others)

    def apply(self, name: str, *args: Register) -> Register:
        """The IR operation `name`."""
        builder, dtype = self.builder, self.dtype
        if name in _COMPARISONS:
            return self.compare(_COMPARISONS[name], *args)
        if name in ("min", "max"):
            a, b = args
            best = builder.select(self.compare("<" if name == "max" else ">", a, b), b, a)
            has_nan = dtype.kind == "float" and not isinstance(b, ir.Constant)
            return self._or_nan(best, b) if has_nan else best
        if name == "where":
            return builder.select(args[2], args[0], args[1])
        if dtype.kind != "float":
            return self._wrap(self._integer(name, *args))
        if dtype.bits == 24 and name in _DIRECTED and self.lanes == 16 and has("avx512f"):
            return self._round_24(self._rounded_to_odd(name, *args))
        if dtype.bits < 32 and name in _INEXACT:
            work = self.of(float32) if name in ("log", "exp") else self._exact()
            return self.convert(
                work.apply(name, *(work.convert(a, dtype) for a in args)), work.dtype
            )
        if name in _FLOAT:
            return getattr(builder, _FLOAT[name])(*args)
        special: dict[str, Callable[[Register], Register]] = {"log": self._log, "exp": self._exp}
        if name in special:
            return special[name](*args)
        return self._math("fabs" if name == "abs" else name, *args)

    def _or_nan(self, words: Register, others: Register) -> Register:
        """NaN where `others` is. A second select would keep LLVM from using its max instruction."""
        builder, bits = self.builder, self.of(DType("uint", 8 * self.dtype.storage.itemsize))
        a, b = (builder.bitcast(each, bits.vector) for each in (words, others))
        nans = bits._put(self.compare("==", others, others), 0, b)
        return builder.bitcast(builder.or_(a, nans), self.vector)

    def _exact(self) -> Words:
        """A type with over twice this one's digits, so that rounding twice equals rounding once."""
        return self.of(float32 if self.dtype.bits == 16 else float64)

    def _rounded_to_odd(self, name: str, *args: Register) -> Register:
        """The float32 result if it is exact, or else the neighbour whose last bit is 1.

        It is never a false tie, so rounding it to fewer digits equals rounding the exact result.
        """
        function, bits = f"llvm.x86.avx512.{name}.ps.512", self.of(uint32)
        down, up = (
            self.intrinsic(function, self.vector, *args, ir.IntType(32)(mode))
            for mode in (_DOWN, _UP)
        )
        last = self.builder.and_(self.builder.bitcast(down, bits.vector), bits.constant(1))
        return self.builder.select(bits.compare("==", last, 0), up, down)

    def _round_24(self, words: Register) -> Register:
        """Round off a float32's last byte, with ties to even. In a NaN, that byte must be zero."""
        builder, bits = self.builder, self.of(uint32)
        pattern = builder.bitcast(words, bits.vector)
        odd = builder.and_(builder.lshr(pattern, bits.constant(8)), bits.constant(1))
        raised = builder.add(builder.or_(pattern, odd), bits.constant(0x7F))  # odd tips only a tie
        return builder.bitcast(builder.and_(raised, bits.constant(0xFFFFFF00)), self.vector)

    def fold(self, name: str, total: Register, part: Register) -> Register:
        """One step of a reduction."""
        return self.apply(name, total, part)

    def _integer(self, name: str, *args: Register) -> Register:
        builder, signed = self.builder, self.dtype.kind == "int"
        if name == "abs":
            return builder.select(self.compare("<", args[0], 0), builder.neg(args[0]), args[0])
        if name == "neg":
            return builder.sub(self.constant(0), args[0])
        if name == "shr":
            return (builder.ashr if signed else builder.lshr)(*args)
        if name in ("floordiv", "mod"):
            return self._divide(*args)[name == "mod"]
        return getattr(builder, _INTEGER.get(name, name))(*args)

    def _divide(self, a: Register, b: Register) -> tuple[Register, Register]:
        """The floored quotient and its remainder, around the divisors that would trap."""
        builder = self.builder
        by_zero = self.compare("==", b, 0)
        safe = self._put(by_zero, 1, b)
        in_floats = self.dtype.bits <= 16 and not isinstance(b, ir.Constant)
        if (
            self.vector.element.width == 64
            and isinstance(b, ir.Constant)
            and b.constant[0].constant > 1
        ):
            quotient = self._by_reciprocal(a, b.constant[0].constant)
            return quotient, builder.sub(a, builder.mul(quotient, b))
        if self.dtype.kind == "uint":
            quotient, rest = self._truncated(a, safe, in_floats)
            return self._put(by_zero, 0, quotient), rest
        negates = self.compare("==", b, -1)
        safe = self._put(negates, 1, safe)
        quotient, rest = self._truncated(a, safe, in_floats)
        unlike = builder.and_(
            self.compare("!=", rest, 0), self.compare("<", builder.xor(rest, b), 0)
        )
        quotient = builder.sub(quotient, builder.zext(unlike, self.vector))
        quotient = builder.select(negates, self._integer("neg", a), quotient)
        return self._put(by_zero, 0, quotient), builder.select(unlike, builder.add(rest, b), rest)

    def _by_reciprocal(self, a: Register, divisor: int) -> Register:
        """a // divisor in 64 bits, where LLVM would multiply lane by lane.

        It is Granlund and Montgomery's division by a constant, with the product made from halves.
        """
        builder, places = self.builder, (divisor - 1).bit_length()
        reciprocal = ((1 << places) - divisor << 64) // divisor + 1

        def halves(words: Register) -> tuple[Register, Register]:
            return builder.lshr(words, self.constant(32)), builder.and_(
                words, self.constant(2**32 - 1)
            )

        sign = builder.ashr(a, self.constant(63)) if self.dtype.kind == "int" else self.constant(0)
        a = builder.xor(a, sign)  # ~a // d is ~(a // d)
        (high, low), (upper, lower) = halves(a), map(self.constant, divmod(reciprocal, 2**32))
        middle = builder.add(builder.mul(high, lower), halves(builder.mul(low, lower))[0])
        carry = halves(builder.add(builder.mul(low, upper), halves(middle)[1]))[0]
        top = builder.add(builder.add(builder.mul(high, upper), halves(middle)[0]), carry)
        mean = builder.add(top, builder.lshr(builder.sub(a, top), self.constant(1)))
        return builder.xor(builder.lshr(mean, self.constant(places - 1)), sign)

    def _truncated(self, a: Register, b: Register, in_floats: bool) -> tuple[Register, Register]:
        """Hosts divide vectors of floats, but integers one by one. Short words fit in floats."""
        builder, signed = self.builder, self.dtype.kind == "int"
        if in_floats:
            real = builder.fdiv(*(self.of(float32).convert(each, self.dtype) for each in (a, b)))
            quotient = builder.trunc(builder.fptosi(real, self.of(uint32).vector), self.vector)
        else:
            quotient = (builder.sdiv if signed else builder.udiv)(a, b)
        return quotient, builder.sub(a, builder.mul(quotient, b))

    def _wrap(self, words: Register) -> Register:
        spare = self.vector.element.width - self.dtype.bits
        if not spare:
            return words
        places = self.constant(spare)
        return self._integer("shr", self.builder.shl(words, places), places)

    def convert(self, words: Register, source: DType) -> Register:
        """Words of type `source` as words of this type."""
        builder, dtype, given = self.builder, self.dtype, self.of(source)
        if dtype == source:
            return words
        if dtype == boolean:
            return given.compare("!=", words, 0)
        if dtype.kind == "float" and dtype.bits < 32:
            if source == float32 and dtype.bits == 24:
                return self._round_24(self._plain_nan(words))
            if source == float32 and has("f16c"):
                halves = builder.fptrunc(words, ir.VectorType(ir.HalfType(), self.lanes))
                return builder.fpext(halves, self.vector)
            real = self.of(float32 if source == float32 else float64)
            return self._round(real.convert(words, source), real)
        grows = dtype.storage.itemsize > source.storage.itemsize or source == boolean
        if dtype.kind == "float":
            if source.kind == "float":
                return (builder.fpext if grows else builder.fptrunc)(words, self.vector)
            return (builder.sitofp if source.kind == "int" else builder.uitofp)(words, self.vector)
        if source.kind == "float":
            whole = (builder.fptosi if dtype.kind == "int" else builder.fptoui)(words, self.vector)
            whole = self._put(given.compare(">=", words, float(dtype.max + 1)), dtype.max, whole)
            whole = self._put(given.compare("<=", words, float(dtype.min)), dtype.min, whole)
            return self._put(given.compare("!=", words, words), 0, whole)
        extend = builder.sext if source.kind == "int" else builder.zext
        return self._wrap((extend if grows else builder.trunc)(words, self.vector))

    def _round(self, words: Register, real: Words) -> Register:
        """Round to this short format: add a number so large that the spare digits fall off."""
        builder, dtype, wide = self.builder, self.dtype, real.dtype
        bits = self.of(DType("int", wide.bits))
        exponent = bits.constant((1 << wide.exponent_bits) - 1 << wide.fraction_bits)
        binade = builder.and_(builder.bitcast(words, bits.vector), exponent)
        binade = real.apply("max", builder.bitcast(binade, real.vector), real.constant(dtype.tiny))
        binade = real.apply("min", binade, real.constant(2 / dtype.tiny))
        large = builder.fmul(binade, real.constant(1.5 * dtype.epsilon / wide.epsilon))
        rounded = builder.fsub(builder.fadd(words, large), large)
        rounded = builder.fptrunc(real._math("copysign", rounded, words), self.vector)
        if dtype.exponent_bits == float32.exponent_bits:
            return self._plain_nan(rounded)
        headroom = dtype.tiny / float32.tiny  # there and back, so that what is too large overflows
        raised = builder.fmul(rounded, self.constant(headroom))
        return builder.fmul(raised, self.constant(1 / headroom))

    def _plain_nan(self, words: Register) -> Register:
        return self._put(self.compare("!=", words, words), math.nan, words)

    def _polynomial(self, x: Register, coefficients: list[float]) -> Register:
        total = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self._math("fmuladd", total, x, self.constant(coefficient))
        return total

    def _add_logs_of_two(self, x: Register, count: Register) -> Register:
        """x + count log 2, with log 2 in two parts so that the larger product is exact."""
        for part in (355 / 512, -2.1219444005469058e-4):
            x = self._math("fmuladd", count, self.constant(part), x)
        return x

    def _log(self, x: Register) -> Register:
        """With x = (1 + f) 2^k and s = f / (2 + f), log x = k log 2 + 2 atanh s."""
        builder, dtype = self.builder, self.dtype
        bits, digits = self.of(DType("int", dtype.bits)), dtype.fraction_bits
        subnormal = self.compare("<", x, dtype.tiny)
        normal = builder.select(subnormal, builder.fmul(x, self.constant(2.0**digits)), x)
        pattern = builder.bitcast(normal, bits.vector)
        root_half = builder.bitcast(self.constant(float(dtype.cast(0.5**0.5))), bits.vector)
        k = builder.ashr(builder.sub(pattern, root_half), bits.constant(digits))
        near_one = builder.sub(pattern, builder.shl(k, bits.constant(digits)))
        k = builder.select(subnormal, builder.sub(k, bits.constant(digits)), k)
        f = builder.fsub(builder.bitcast(near_one, self.vector), self.constant(1))
        s = builder.fdiv(f, builder.fadd(f, self.constant(2)))
        square = builder.fmul(s, s)
        series = self._polynomial(square, [-2 / (2 * n + 3) for n in range(digits // 5)])
        tail = self._math("fmuladd", series, square, f)
        result = self._math("fmuladd", builder.fneg(s), tail, f)
        result = self._add_logs_of_two(result, builder.sitofp(k, self.vector))
        result = builder.select(self.compare("<", x, math.inf), result, x)
        result = self._put(self.compare("<", x, 0), math.nan, result)
        return self._put(self.compare("==", x, 0), -math.inf, result)

    def _exp(self, x: Register) -> Register:
        """With x = k log 2 + r, exp x = 2^k exp r."""
        builder, dtype = self.builder, self.dtype
        bits, digits = self.of(DType("int", dtype.bits)), dtype.fraction_bits
        x = self.apply("min", x, self.constant(math.ceil(math.log(dtype.max))))
        lowest = math.log(dtype.tiny) + math.log(dtype.epsilon)
        x = self.apply("max", x, self.constant(math.floor(lowest) - 1))
        large = self.constant(1.5 * 2**digits)  # adding it leaves an integer in the low bits
        rounded = self._math("fmuladd", x, self.constant(1 / math.log(2)), large)
        r = self._add_logs_of_two(x, builder.fsub(large, rounded))
        result = self._polynomial(r, [1 / math.factorial(n) for n in range(digits // 5 + 4)])
        k = builder.sub(*(builder.bitcast(word, bits.vector) for word in (rounded, large)))
        half = builder.ashr(k, bits.constant(1))  # 2^k alone may be out of range
        one = builder.bitcast(self.constant(1), bits.vector)
        for power in (half, builder.sub(k, half)):
            factor = builder.add(one, builder.shl(power, bits.constant(digits)))
            result = builder.fmul(result, builder.bitcast(factor, self.vector))
        return result
