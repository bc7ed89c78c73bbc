"""Discrete Fourier transforms, with NumPy's signs, scaling and order.

A power of two takes a radix-4 FFT by decimation in frequency, with each radix-4 step done as two
exchanges between partners. Any other length becomes a longer convolution, by Bluestein's method.
"""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from numpy.typing import NDArray

from dapsim.dtypes import DType
from dapsim.language.functions import minimum, zeros
from dapsim.language.operands import as_plane, as_real, common_dtype, constant, where
from dapsim.language.plane import Plane
from dapsim.language.rules import axis_of, common_shape
from dapsim.language.trace import misuse
from dapsim.library.complex import Complex, packed
from dapsim.library.hypercube import Hypercube, bit_of, places, resized
from dapsim.library.native import checked_array, last_axis, natively
from dapsim.library.vectors import fold, unfold

DIGIT_BITS = 5  # choosing among 32 complex constants costs about as much as one complex product


def fft(z: Complex | Plane, *, axis: int | None = None) -> Complex:
    """The transform of each line along an axis, by default the last."""
    return _transform("fft", z, [axis], inverse=False)


def ifft(z: Complex | Plane, *, axis: int | None = None) -> Complex:
    return _transform("ifft", z, [axis], inverse=True)


def fft2(z: Complex | Plane, *, axes: Sequence[int] = (-2, -1)) -> Complex:
    """The transform of a plane, or of each plane of a stack. `axes=(0, 1, 2)` makes it 3-D."""
    return _transform("fft2", z, axes, inverse=False)


def ifft2(z: Complex | Plane, *, axes: Sequence[int] = (-2, -1)) -> Complex:
    return _transform("ifft2", z, axes, inverse=True)


def _transform(
    name: str, z: Complex | Plane, given: Sequence[int | None], inverse: bool
) -> Complex:
    parts = [as_plane(part) for part in (z if isinstance(z, Complex) else [z])]
    word, shape = common_dtype(parts), common_shape([part.shape for part in parts])
    parts = [as_real(checked_array(x.astype(word).broadcast(shape), f"dap.{name}")) for x in parts]
    axes = [last_axis(shape, f"dap.{name}") if axis is None else axis for axis in given]
    if len({axis_of(shape, axis) for axis in axes}) < len(axes):
        raise misuse(f"dap.{name} takes each axis once, not {tuple(axes)}")
    axes = [axis for axis in axes if shape[axis] > 1]
    mesh = partial(_on_mesh, axes, inverse)
    if parts[0].dtype.bits < 32 or not axes:  # scipy would hide the rounding of a short word
        return mesh(*parts)
    return natively("fft", partial(_on_host, axes, inverse), mesh, parts, (*axes, inverse))


def _on_host(axes: Sequence[int], inverse: bool, *parts: NDArray[Any]) -> tuple[Any, Any]:
    from scipy.fft import fftn, ifftn  # slow to import, and most programs never need it

    paired = len(parts) == 2
    z = (ifftn if inverse else fftn)(
        packed(*parts) if paired else parts[0], axes=axes, overwrite_x=paired
    )
    return z.real, z.imag


def _on_mesh(axes: Sequence[int], inverse: bool, real: Plane, imag: Plane | None = None) -> Complex:
    z = Complex(real, zeros(real.shape, real.dtype) if imag is None else imag)
    for axis in axes:
        length = z.shape[axis]
        method = _bluestein if length & (length - 1) else _radix_4
        # Scaling comes first, and axis by axis, so that a short word does not overflow.
        z = _swapped(method(_swapped(z * (1 / length)), axis)) if inverse else method(z, axis)
    return z


def _swapped(z: Complex) -> Complex:
    """Exchanging the two parts, before and after, reverses the direction of a transform."""
    return Complex(z.imag, z.real)


def _radix_4(z: Complex, axis: int) -> Complex:
    cube, z = Hypercube(z.real, axis), z.map(fold)
    for high in range(len(cube.bits) - 1, -1, -2):
        z = z.map(partial(_butterfly, cube, high))
        if high > 0:
            odd, second = cube.bits[high], cube.bits[high - 1]
            turned = odd & second  # these are multiplied by -i
            z = Complex(where(turned, z.imag, z.real), where(turned, -z.real, z.imag))
            z = z.map(partial(_butterfly, cube, high - 1))
        if high > 1:
            place = cube.low_bits(high - 1, DType("uint", high + 1))
            power = where(odd, place, 0) + where(second, place << 1, 0)
            z = z * _root_of_unity(2 << high, power, z.real.dtype)
    return z.map(partial(_bits_reversed, cube)).map(cube.restored)


def _butterfly(cube: Hypercube, bit: int, x: Plane) -> Plane:
    """The first of each pair takes their sum and the second their difference, in one addition."""
    ahead, behind = cube.partners(x, bit)
    second = cube.bits[bit]
    return where(second, behind, ahead) + where(second, -x, x)


def _bits_reversed(cube: Hypercube, x: Plane) -> Plane:
    """Exchange the highest bit of each place with the lowest, and so on inwards."""
    for low in range(len(cube.bits) // 2):
        high = len(cube.bits) - 1 - low
        raised, lowered = cube.across(x, high, low), cube.across(x, low, high)
        x = where(cube.bits[low] ^ cube.bits[high], where(cube.bits[low], raised, lowered), x)
    return x


def _bluestein(z: Complex, axis: int) -> Complex:
    """As 2jk = j² + k² - (k - j)², a transform is a convolution with a chirp, exp(iπk²/n)."""
    length, word = z.shape[axis], z.real.dtype
    padded = 1 << (2 * length - 3).bit_length()  # the chirp is even, so its two ends may meet
    z = z.map(lambda x: resized(x, axis, padded))
    place = places(z.real, axis, DType("uint", 2 * padded.bit_length()))
    distance = fold(minimum(place, padded - place))
    power = (distance * distance % (2 * length)).astype(f"uint{(2 * length - 1).bit_length()}")
    chirp = _root_of_unity(2 * length, power, word)
    if z.real.ndim == 1:
        chirp = chirp.map(lambda x: unfold(x, padded))
    along = axis % z.real.ndim - z.real.ndim  # from the end, as the chirp may have fewer axes
    response = _radix_4(chirp.conj() * (1 / padded), along)
    convolved = _swapped(_radix_4(_swapped(_radix_4(z * chirp, along) * response), along))
    return (convolved * chirp).map(lambda x: resized(x, axis, length))


def _root_of_unity(order: int, power: Plane, word: DType) -> Complex:
    """exp(-2πi power / order): each digit of the power picks a constant, and they multiply."""
    bits = [bit_of(power, k) for k in range(power.dtype.bits)]
    width = math.ceil(len(bits) / math.ceil(len(bits) / DIGIT_BITS))
    factors = []
    for low in range(0, len(bits), width):
        digit = bits[low : low + width]
        roots = [cmath.rect(1, -math.tau * (k << low) / order) for k in range(1 << len(digit))]
        parts = [root.real for root in roots], [root.imag for root in roots]
        factors.append(Complex(*(_chosen(part, digit, word) for part in parts)))
    return reduce(operator.mul, factors)


def _chosen(numbers: Sequence[float], bits: Sequence[Plane], word: DType) -> Plane:
    """The number whose index these bits spell, lowest first."""
    if not bits:
        return constant(numbers[0], word).astype(word)
    even, odd = (_chosen(numbers[start::2], bits[1:], word) for start in (0, 1))
    return where(bits[0], odd, even)
