"""The IR's elementwise operations and reductions in JAX, for every word type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dapsim.dtypes import DType, boolean, float16, float32, float64

_LONGEST_SUM = 1024  # terms in float32. XLA may add them in any order, even one by one
_EXACT: dict[str, Callable[..., Array]] = {
    "lt": jnp.less,
    "le": jnp.less_equal,
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "min": lambda a, b: jnp.where((b < a) | (b != b), b, a),
    "max": lambda a, b: jnp.where((a < b) | (b != b), b, a),
    "where": lambda a, b, mask: jnp.where(mask, a, b),
    "and": jnp.bitwise_and,
    "or": jnp.bitwise_or,
    "xor": jnp.bitwise_xor,
    "shr": jnp.right_shift,
    "broadcast": lambda a: a,
}
# These results may have to be wrapped or rounded to fit the word.
_FITTED: dict[str, Callable[..., Array]] = {
    "add": jnp.add,
    "sub": jnp.subtract,
    "mul": jnp.multiply,
    "div": jnp.divide,
    "floordiv": lambda a, b: jnp.where(b == 0, 0, a // b),
    "mod": lambda a, b: jnp.where(b == 0, 0, a % b),
    "neg": jnp.negative,
    "abs": jnp.abs,
    "sqrt": jnp.sqrt,
    "log": jnp.log,
    "exp": jnp.exp,
    "not": jnp.invert,
    "shl": jnp.left_shift,
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "min": jnp.min,
    "max": jnp.max,
    "and": jnp.all,
    "or": jnp.any,
}


class Arithmetic:
    """Words are held in their type's `storage`, as on the host.

    XLA has no option for IEEE 754 arithmetic. It fuses a multiply with an add, regroups constants,
    and multiplies by a reciprocal to divide. So the floats that it could match such a rule against
    are hidden from it: their bits are XORed with `zero`, which is known only at run time.
    """

    def __init__(self, zero: Array) -> None:
        self._zero = zero

    def constant(self, number: Any, dtype: DType) -> Array:
        return self._hidden(jnp.asarray(dtype.cast(number)))

    def apply(self, name: str, dtype: DType, *args: Any) -> Array:
        """The elementwise operation `name`, whose result has type `dtype`."""
        if name in _EXACT:
            return _EXACT[name](*args)
        if dtype.kind != "float":
            return _wrapped(_FITTED[name](*args), dtype)
        if name in ("neg", "abs"):
            return _FITTED[name](*args)
        work = _working_type(name, dtype).storage
        args = tuple(arg.astype(work) for arg in args)
        if name == "div":  # a divisor that varies with the dividend has no reciprocal to share
            a, b = jnp.broadcast_arrays(*args)
            args = a, self._hidden(b, like=a)
        result = _FITTED[name](*args)
        if name in ("add", "sub") and dtype.bits >= 32:
            return result
        return self._rounded(self._hidden(result), dtype)

    def convert(self, words: Array, dtype: DType) -> Array:
        from_float = words.dtype.kind == "f"
        if dtype == boolean:
            return words.astype(bool)
        if dtype.is_integer and from_float:
            return _saturated(words, dtype)
        if dtype.is_integer:
            return _wrapped(words.astype(dtype.storage), dtype)
        if dtype.bits < 32:
            return self._rounded(words if from_float else words.astype(np.float64), dtype)
        return self._hidden(words.astype(dtype.storage))

    def reduce(self, name: str, words: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        if name != "add":
            return _REDUCTIONS[name](words, axes)
        long = dtype.kind == "float" and math.prod(words.shape[k] for k in axes) > _LONGEST_SUM
        return self.convert(words.sum(axes, (float64 if long else dtype).storage), dtype)

    def _hidden(self, words: Array, like: Array | None = None) -> Array:
        if words.dtype.kind != "f":
            return words
        bits = _bits(words)
        zero = self._zero.astype(bits.dtype)
        return lax.bitcast_convert_type(
            bits ^ (zero if like is None else zero & _bits(like)), words.dtype
        )

    def _rounded(self, words: Array, dtype: DType) -> Array:
        """To a short float: add a number so large that the spare digits fall off."""
        if dtype.bits >= 32:
            return words.astype(dtype.storage)
        wide = float32 if dtype == float16 and words.dtype == np.float32 else float64
        size = abs(words.astype(wide.storage))
        exponent = _bits(size) >> wide.fraction_bits << wide.fraction_bits
        binade = jnp.clip(lax.bitcast_convert_type(exponent, size.dtype), dtype.tiny, 2 * dtype.max)
        large = binade * (dtype.epsilon / wide.epsilon)
        size = self._hidden(size + large) - large
        size = jnp.where(size > dtype.max, np.inf, size)
        return self._hidden(jnp.where(jnp.signbit(words), -size, size).astype(dtype.storage))


def _working_type(name: str, dtype: DType) -> DType:
    """With over twice a word's digits, rounding twice gives the same as rounding once.

    On NVIDIA cards XLA's float32 division is not correctly rounded: a / a may be less than 1.
    """
    if name in ("div", "sqrt") or dtype == float64:
        return float64
    return float64 if dtype.bits == 24 and name not in ("log", "exp") else float32


def _bits(words: Array) -> Array:
    return lax.bitcast_convert_type(words, np.dtype(f"uint{8 * words.dtype.itemsize}"))


def _wrapped(words: Array, dtype: DType) -> Array:
    spare = 8 * dtype.storage.itemsize - dtype.bits
    return words << spare >> spare if dtype.is_integer and spare else words


def _saturated(reals: Array, dtype: DType) -> Array:
    """XLA leaves it to each device what a float out of range becomes."""
    whole = reals.astype(dtype.storage)
    whole = jnp.where(reals >= float(dtype.max + 1), dtype.cast(dtype.max), whole)
    whole = jnp.where(reals <= float(dtype.min), dtype.cast(dtype.min), whole)
    return jnp.where(reals != reals, 0, whole)
