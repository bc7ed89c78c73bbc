"""Looking up and counting. No PE has an address of its own, so each entry is visited in turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.dtypes import DType, boolean, float32
from dapsim.language.control import loop
from dapsim.language.functions import full, zeros
from dapsim.language.operands import as_plane, where
from dapsim.language.plane import Operand, Plane, shortcut
from dapsim.language.rules import sum_dtype
from dapsim.language.trace import misuse
from dapsim.language.variable import variable
from dapsim.library.fixed import steps
from dapsim.library.native import checked_array, natively
from dapsim.library.vectors import fold, unfold


def lookup(table: Plane, index: Operand) -> Plane:
    """`table[index]` in each PE, for a table that is one row, one column or a long vector."""
    table, index = checked_array(table, "dap.lookup"), _integers(as_plane(index), "an index")
    if max(table.shape) < table.size:
        raise misuse(
            f"a table is one row, one column or a long vector, not {table.type}: use "
            "table.ravel(), with row * columns + column as the index"
        )
    low, high = map(int, index.bounds)
    if low < 0 or high >= table.size:
        raise misuse(
            f"this index may be anywhere from {low} to {high}, but the table has entries 0 to "
            f"{table.size - 1}: use index % {table.size} or dap.clip(index, 0, {table.size - 1})"
        )
    row = table.reshape(1, -1)
    if not index.shape:
        return row[0, index]
    found = shortcut("lookup", np.take, partial(_offered, low, high), [row, fold(index, low)])
    found.bounds = table.bounds
    return unfold(found, index.size) if index.ndim == 1 else found


def _offered(low: int, high: int, table: Plane, index: Plane) -> Plane:
    """The highways offer each entry to all PEs, and those that want it keep it."""
    index = index.astype(DType("uint", max(high.bit_length(), 1)))
    found = variable(zeros(index.shape, table.dtype))
    for k in loop(low, high + 1):
        found.set(where(index == k.astype(index.dtype), table[0, k], found))
    return found.copy()


def bincount(x: Plane, length: int) -> Plane:
    """A row that says how often each of 0 to `length - 1` occurs. Other values are not counted."""
    x = _integers(checked_array(x, "dap.bincount"), "what dap.bincount counts")
    if not isinstance(length, int | np.integer) or length < 1:
        raise misuse("the number of bins is a positive int that is fixed when tracing")
    host = partial(_bincount_on_host, length, *x.bounds)
    return natively("bincount", host, partial(_count_values, int(length)), [x], (length,))


def _bincount_on_host(length: int, low: float, high: float, x: NDArray[Any]) -> NDArray[Any]:
    if (low < 0 and x.min() < 0) or (high >= length and x.max() >= length):
        x = x[(x >= 0) & (x < length)]
    return np.bincount(x.ravel().astype(np.intp, copy=False), minlength=length)


def _count_values(length: int, x: Plane) -> Plane:
    words, count = fold(x), _counter(x)
    counts = variable(zeros((1, length), sum_dtype(boolean, x.size)))
    for k in loop(min(length, int(x.bounds[1]) + 1)):
        counts[0, k] = count(words == k.astype(x.dtype))
    return counts.copy()


def histogram(
    x: Plane, bins: int | Sequence[float] = 10, range: tuple[float, float] | None = None
) -> Plane:
    """The counts of `np.histogram`, as a row: for equal bins over a range, or for given edges."""
    x = checked_array(x, "dap.histogram")
    x = x.astype("uint1") if x.dtype == boolean else x
    edges = _edges(x.dtype, bins, range)
    if x.dtype.is_fixed:
        return histogram(steps(x), (edges / x.dtype.epsilon).tolist())
    length = len(edges) - 1
    if x.dtype.is_integer and x.bounds[1] < length and np.array_equal(edges, np.arange(length + 1)):
        return bincount(x, length)
    arguments = (length, tuple(range)) if range is not None and np.ndim(bins) == 0 else (edges,)

    def host(words: NDArray[Any]) -> NDArray[Any]:
        return np.histogram(words, *arguments)[0]

    return natively("histogram", host, partial(_count_bins, edges), [x], (*edges.tolist(),))


def _edges(word: DType, bins: Any, range: Any) -> NDArray[Any]:
    given = [*(bins if np.iterable(bins) else [bins]), *(range if np.iterable(range) else [])]
    if not all(isinstance(n, int | float | np.number) for n in given) or (
        range is None and np.ndim(bins) == 0
    ):
        raise misuse(
            "a histogram's bins are fixed when tracing, so give numbers: bins=10, range=(0, 1) or "
            "a list of edges. To follow the data, scale it first by its x.min() and x.max()"
        )
    try:
        edges: NDArray[Any] = np.histogram_bin_edges(np.empty(0, word.storage), bins, range)
    except (TypeError, ValueError) as error:
        raise misuse(f"these are no bins for a histogram: {error}") from None
    if len(edges) < 2 or np.isnan(edges).any():
        raise misuse("a histogram needs two or more edges, and none may be NaN")
    return edges


def _count_bins(edges: NDArray[Any], x: Plane) -> Plane:
    """Count the elements that reach each edge, and subtract. The last bin keeps its upper edge."""
    words, count = fold(x), _counter(x)
    if x.dtype.kind == "float" and x.dtype.bits < 32:  # which could not tell the edges apart
        words = words.astype(float32)
    counts = variable(zeros((1, len(edges) - 1), sum_dtype(boolean, x.size)))
    first, *inner, last = edges.tolist()
    reached = count(_beyond(words, first, strictly=False))
    for k, edge in enumerate([*inner, last]):
        passed = count(_beyond(words, edge, strictly=k == len(inner)))
        counts[0, k], reached = reached - passed, passed
    return counts.copy()


def _beyond(x: Plane, edge: float, strictly: bool) -> Plane:
    """x >= edge, or x > edge, exactly, even where x's type cannot hold the edge."""
    if x.dtype.kind == "float":
        nearest = float(x.dtype.cast(edge))
        return x > nearest if nearest < edge or (strictly and nearest == edge) else x >= nearest
    if edge < x.dtype.min or edge > x.dtype.max:
        return full(x.shape, edge < x.dtype.min)
    return x > math.floor(edge) if strictly else x >= math.ceil(edge)


def _counter(x: Plane) -> Callable[[Plane], Plane]:
    """Counts a mask over `fold(x)`, without the padding of a long vector."""
    if fold(x).size == x.size:
        return Plane.sum
    inside = fold(full(x.shape, True), False)
    return lambda mask: (mask & inside).sum()


def _integers(x: Plane, subject: str) -> Plane:
    if x.dtype == boolean:
        return x.astype("uint1")
    if not x.dtype.is_integer:
        raise misuse(f"{subject} must be of an integer type, not {x.dtype}: use .astype()")
    return x.astype(x.dtype)
