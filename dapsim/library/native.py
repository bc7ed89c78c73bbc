"""What the routines share: checks of their arguments, and a way to let NumPy stand in for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dapsim.ir import Type
from dapsim.language.operands import as_plane
from dapsim.language.plane import Operand, Plane, shortcut
from dapsim.language.rules import folded, unfolded
from dapsim.language.trace import misuse

R = TypeVar("R")


def checked_array(x: Operand, name: str) -> Plane:
    """A plane, a stack or a long vector, whose word type is now settled."""
    plane = as_plane(x)
    if not plane.shape or plane.dtype.kind == "route":
        raise misuse(f"{name} takes a plane, a stack or a long vector, not a {plane.type} value")
    return plane.astype(plane.dtype)


def last_axis(shape: Sequence[int], name: str) -> int:
    """The default axis. A lone column, such as `x.sum(1)`, would be a 1-D array in NumPy."""
    if len(shape) == 2 and shape[0] > 1 == shape[1]:
        raise misuse(
            f"{name} works along rows, and this is one column: give axis=0 to go down it, "
            "or axis=-1 if its rows of one element are meant"
        )
    return -1


def natively(
    name: str,
    host: Callable[..., Any],
    mesh: Callable[..., R],
    inputs: Sequence[Plane],
    options: tuple[Any, ...] = (),
) -> R:
    """A `shortcut` whose `host` sees long vectors as 1-D arrays, and need only get values right:
    its results are given the shapes and word types of the mesh's."""
    taken = [x.type for x in inputs]
    made: list[Type] = []

    def on_mesh(*planes: Plane) -> R:
        result: Any = mesh(*planes)
        made.extend(folded(x.type) for x in (result if isinstance(result, tuple) else [result]))
        return result  # type: ignore[no-any-return]

    def on_host(*arrays: NDArray[Any]) -> Any:
        result = host(*map(unfolded, arrays, taken))
        return tuple(map(_held, result, made)) if len(made) > 1 else _held(result, made[0])

    return shortcut(name, on_host, on_mesh, inputs, options)


def _held(values: Any, type: Type) -> NDArray[Any]:
    words = np.asarray(values, type.dtype.storage)
    if words.size < type.size:
        words = np.pad(words, (0, type.size - words.size))
    return words.reshape(type.shape)
