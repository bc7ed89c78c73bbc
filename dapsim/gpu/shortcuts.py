"""JAX's own routines, for the shortcuts where they are much quicker than the mesh's way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dapsim.gpu import movement
from dapsim.ir import ROUNDINGS, Block, Shortcut, with_shortcuts

B = TypeVar("B", bound=Block)


def _fft(options: tuple[Any, ...], real: Array, imag: Array | None = None) -> tuple[Array, Array]:
    *axes, inverse = options
    z = lax.complex(real, jnp.zeros_like(real) if imag is None else imag)
    z = (jnp.fft.ifftn if inverse else jnp.fft.fftn)(z, axes=axes)
    return z.real, z.imag


def _bincount(options: tuple[int], x: Array) -> Array:
    [length], x = options, x.astype(np.int64).ravel()
    counts = jnp.zeros(length, np.int32 if x.size < 2**31 else np.int64)
    return counts.at[jnp.where((x >= 0) & (x < length), x, length)].add(1, mode="drop")


def _histogram(edges: tuple[float, ...], x: Array) -> Array:
    """The last bin keeps its upper edge. NaN sorts past that, and so is not counted."""
    exact = x.dtype.kind != "f" and all(isinstance(edge, int) for edge in edges)
    x = x.astype(np.promote_types(x.dtype, np.asarray(edges).dtype) if exact else np.float64)
    bins = jnp.searchsorted(np.array(edges, x.dtype), x, "right", method="scan_unrolled") - 1
    return _bincount((len(edges) - 1,), jnp.where(x == edges[-1], len(edges) - 2, bins))


# Each takes a shortcut's options and then its inputs.
_ROUTINES: dict[str, Callable[..., Array | tuple[Array, ...]]] = {
    "lookup": lambda _, table, index: table[0, index.astype(np.int32)],
    "rotate": lambda options, a, distance: movement.rotate(a, distance, options[0] - 2),
    "sort": lambda options, x: jnp.sort(x, *options),
    "argmax": lambda options, x: jnp.argmax(x, *options),
    "argmin": lambda options, x: jnp.argmin(x, *options),
    # By default a card may multiply float32 matrices with only 11 bits.
    "matmul": lambda _, a, b: jnp.matmul(a, b, precision=lax.Precision.HIGHEST),
    "fft": _fft,
    "bincount": _bincount,
    "histogram": _histogram,
    **{name: lambda _, x, name=name: getattr(jnp, name)(x) for name in ROUNDINGS},
}


def evaluate(cut: Shortcut, inputs: Sequence[Array]) -> list[Array]:
    """The outputs, in their shapes but perhaps not their word types."""
    unfolded = (
        x.ravel()[: math.prod(shape)].reshape(shape)
        for x, shape in zip(inputs, cut.shapes, strict=True)
    )
    made = _ROUTINES[cut.name](cut.options, *unfolded)
    outputs = zip(made if isinstance(made, tuple) else [made], cut.outputs, strict=True)
    return [movement.reshape(x, value.type.shape) for x, value in outputs]


def taken(block: B) -> B:
    """With one operation, "shortcut", in place of those that a routine stands for."""
    kept = with_shortcuts(block.ops, lambda cut, _: "shortcut" if cut.name in _ROUTINES else None)
    ops = [replace(op, body=taken(op.body)) if op.body else op for op in kept]
    return replace(block, ops=tuple(ops))
