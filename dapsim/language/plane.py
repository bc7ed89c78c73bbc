"""A plane: one word in each PE, and all that a program can do with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from dapsim import dtypes
from dapsim.dtypes import DType, DTypeSpec, RouteType, boolean, float32, int32
from dapsim.ir import COL, DEPTH, ROW, Type, Value
from dapsim.language import rules
from dapsim.language.trace import current, misuse
from dapsim.machine import Edge

Edges = Edge | tuple[Edge, Edge]

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_POWERS_OF_TWO = {2.0**power for power in range(-14, 15)}  # those that every float type holds


def _binary(name: str, swap: bool = False) -> Callable[[Plane, Operand], Plane]:
    return lambda a, b: elementwise(name, b, a) if swap else elementwise(name, a, b)


def _unary(name: str) -> Callable[[Plane], Plane]:
    return lambda a: elementwise(name, a)


class Plane:
    """A scalar, a 2-D plane or a stack of planes. Its operators follow NumPy's."""

    __array_ufunc__ = None  # so that `numpy_scalar * plane` reaches __rmul__
    _bounds: rules.Bounds = (-math.inf, math.inf)
    _weak = False  # a float from the host, which takes the type of the planes that it meets
    _counts = False  # made from masks and ints alone

    def __init__(self, value: Value, bounds: rules.Bounds | None = None, weak: bool = False):
        self.type = value.type
        self._value = value
        self._scope = current().scope
        self._bounds = bounds or (self.dtype.min, self.dtype.max)
        self._weak = weak

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    def __repr__(self) -> str:
        return f"<Plane {self.type}>"

    def ir(self) -> Value:
        """This plane in the program being traced."""
        scope = self._scope
        if scope in current().scopes:
            return self._value
        if scope.kind == "program":
            raise misuse("this plane belongs to another program: return it, and pass it in")
        why = "is not masked" if scope.kind == "mask" else "does not reach the next trip"
        raise misuse(
            f"this plane was made inside the {scope.kind} at line {scope.place.line}, and "
            f"rebinding a Python name {why}: make x = dap.variable(...) before the {scope.kind}, "
            "and write x.set(...) or x += ... in it"
        )

    def read(self) -> NDArray[Any]:
        """Bring the plane to the host, at the cost of its I/O."""
        return self.peek()

    def peek(self) -> NDArray[Any]:
        """Look at the plane through the simulator, which costs the machine nothing."""
        raise misuse(
            "a plane has no host value inside a program: use dap.sqrt, dap.log and the like, "
            "dap.loop(n) for range(n), or return the plane and read it outside"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)

    def __float__(self) -> float:
        return float(self.read().item())

    def __int__(self) -> int:
        return int(self.read().item())

    def __index__(self) -> int:
        return self.read().__index__()

    def __bool__(self) -> bool:
        raise misuse(
            "every PE obeys one instruction, so `if`, `while`, `and`, `or`, `not`, min and max "
            "cannot test a plane: use dap.where or `with dap.mask(...)`, dap.until, & | ~, "
            "dap.minimum and dap.maximum"
        )

    def __iter__(self) -> NoReturn:
        raise misuse("a plane cannot be iterated: use `for i in dap.loop(n)` and plane[i]")

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __rtruediv__ = _binary("div", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swap=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swap=True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")

    def __eq__(self, other: Operand) -> Plane:  # type: ignore[override]
        return elementwise("eq", self, other)

    def __ne__(self, other: Operand) -> Plane:  # type: ignore[override]
        return elementwise("ne", self, other)

    def __truediv__(self, other: Operand) -> Plane:
        if isinstance(other, int | float) and other in _POWERS_OF_TWO:
            return self * (1 / other)  # exact, and cheaper
        return elementwise("div", self, other)

    def __pow__(self, exponent: Operand) -> Plane:
        if isinstance(exponent, int | float):
            if exponent == 0.5:
                return elementwise("sqrt", self)
            if exponent == 0:
                return constant(1, self.dtype).broadcast(self.shape)
            if exponent == 1:
                return self.copy()
            if exponent == int(exponent):
                if exponent < 0:
                    return 1 / self**-exponent
                root = self ** (exponent // 2)
                return root * root * self if exponent % 2 else root * root
        return elementwise("exp", exponent * elementwise("log", self))

    def __lshift__(self, places: int) -> Plane:
        return self._bit_shift("shl", places)

    def __rshift__(self, places: int) -> Plane:
        return self._bit_shift("shr", places)

    def _bit_shift(self, name: str, places: int) -> Plane:
        if not isinstance(places, int) or not 0 <= places < self.dtype.bits:
            raise misuse(f"shift a {self.dtype} by a fixed int from 0 to {self.dtype.bits - 1}")
        return emit(name, [self], self.type, places)

    def __setitem__(self, key: Any, value: Operand) -> None:
        self.set(value)

    def set(self, value: Operand) -> None:
        raise misuse("a plane never changes: make x = dap.variable(plane), which does")

    def copy(self) -> Plane:
        """The present value, which later writes to a variable leave alone. It costs nothing."""
        plane = Plane(self.ir(), self._bounds, self._weak)
        plane._counts = self._counts
        return plane

    def astype(self, dtype: DTypeSpec) -> Plane:
        """Convert. Integers wrap; a float drops its fraction and saturates."""
        target = dtypes.dtype(dtype)
        if target == self.dtype:
            return Plane(self.ir(), self._bounds)
        return emit("convert", [self], Type(target, self.shape))

    def broadcast(self, shape: Sequence[int]) -> Plane:
        """Repeat a scalar, a row or a column to fill `shape`."""
        shape = rules.checked_shape(shape)
        if rules.common_shape([self.shape, shape]) != shape or len(shape) > max(2, len(self.shape)):
            raise misuse(f"a {self.type} value cannot fill shape {shape}: reduce or resize it")
        return self if shape == self.shape else emit("broadcast", [self], Type(self.dtype, shape))

    def resize(self, shape: Sequence[int]) -> Plane:
        """Cut, or pad with zeros, at the bottom and right."""
        shape = rules.checked_shape(shape)
        if len(shape) != 2 or not self.shape:
            raise misuse("resize takes a plane to (rows, cols): use .broadcast() on a scalar")
        return self if shape == self.shape else emit("resize", [self], Type(self.dtype, shape))

    @property
    def T(self) -> Plane:
        return emit("transpose", [self], Type(self.dtype, self.shape[::-1])) if self.shape else self

    def neighbor(
        self, rows: int, cols: int, *, edges: Edges | None = None, fill: Operand = 0
    ) -> Plane:
        """`out[r, c] = self[r + rows, c + cols]`, and `fill` past a planar edge."""
        if not (isinstance(rows, int | np.integer) and isinstance(cols, int | np.integer)):
            raise misuse("a neighbour is a fixed number of steps away: for a table, use .move()")
        if not self.shape:
            raise misuse("a scalar has no neighbours: use .broadcast(shape) first")
        geometry = edge_pair(edges) if edges else current().edges
        plane = self.copy()
        for axis, offset in enumerate((int(rows), int(cols))):
            if offset:
                attr = (axis, offset, geometry[axis] == "cyclic")
                plane = emit("shift", [plane], plane.type, attr)
        if isinstance(fill, Plane) or fill != 0:
            inside = constant(True, boolean).broadcast(self.shape).neighbor(rows, cols, edges=edges)
            return where(inside, plane, fill)
        return plane

    @property
    def north(self) -> Plane:
        """The value one row up."""
        return self.neighbor(-1, 0)

    @property
    def south(self) -> Plane:
        return self.neighbor(1, 0)

    @property
    def west(self) -> Plane:
        return self.neighbor(0, -1)

    @property
    def east(self) -> Plane:
        return self.neighbor(0, 1)

    def move(self, route: Plane) -> Plane:
        """`out[i] = self[i + route[i]]` along the axis of a table loaded as a `dap.route`."""
        if not isinstance(route, Plane) or not isinstance(route.dtype, RouteType):
            raise misuse(
                "PEs cannot address each other, so distances must be known in advance: "
                "pass in array.load(offsets, dap.route(low, high))"
            )
        axis = route.dtype.axis
        per_line = tuple(1 if i == axis else n for i, n in enumerate(self.shape))
        if not self.shape or route.shape not in (self.shape, per_line):
            raise misuse(f"this route needs shape {per_line} or {self.shape}, not {route.shape}")
        return emit("move", [self, route], self.type)

    def sum(self, axis: int | None = None) -> Plane:
        """Over all, over the rows (axis 0) to one row, or over the columns to one column."""
        if self.dtype.kind == "float":
            return self._reduce("add", axis, self.dtype)
        kind = "int" if self.dtype.kind == "bool" else self.dtype.kind
        bits = self.dtype.bits + math.prod(self.shape).bit_length()
        return self._reduce("add", axis, DType(kind, 32 if bits < 32 else 64))

    def min(self, axis: int | None = None) -> Plane:
        return self._reduce("and" if self.dtype == boolean else "min", axis, self.dtype)

    def max(self, axis: int | None = None) -> Plane:
        return self._reduce("or" if self.dtype == boolean else "max", axis, self.dtype)

    def any(self, axis: int | None = None) -> Plane:
        return self.astype(boolean).max(axis)

    def all(self, axis: int | None = None) -> Plane:
        return self.astype(boolean).min(axis)

    def _reduce(self, name: str, axis: int | None, dtype: DType) -> Plane:
        if axis not in (None, ROW, COL):
            raise misuse(f"axis is 0, 1 or None, not {axis}")
        if (mask := current().scope.activity) and mask.args[0].type.shape:
            raise misuse("a reduction ignores the mask: use dap.where(mask, x, 0).sum() outside it")
        if not self.shape:
            return self.astype(dtype)
        shape = (
            () if axis is None else tuple(1 if i == axis else n for i, n in enumerate(self.shape))
        )
        return emit("reduce", [self], Type(dtype, shape), (name, axis))

    def __getitem__(self, key: Any) -> Plane:
        """`stack[k]`, a row `x[i]`, a column `x[:, j]`, a scalar `x[i, j]`, a window `x[a:b]`."""
        indices, windows, shape = parse_key(self, key)
        part = self.copy()
        if indices:
            part = emit("index", [self, *indices.values()], Type(self.dtype, shape), (*indices,))
        for axis, window in windows.items():
            start, kept = [0, 0], list(part.shape)
            start[axis], kept[axis] = window.start, len(window)
            part = part.neighbor(*start, edges="planar").resize(kept)
        return part


Operand = Plane | float


def edge_pair(edges: Edges) -> tuple[Edge, Edge]:
    pair = (edges, edges) if isinstance(edges, str) else edges
    if len(pair) != 2 or not set(pair) <= {"cyclic", "planar"}:
        raise misuse(f'edges are "cyclic", "planar" or one of those for each axis, not {edges!r}')
    return pair


def parse_key(plane: Plane, key: Any) -> tuple[dict[int, Plane], dict[int, range], tuple[int, ...]]:
    """The indices and the windows in `plane[key]` by axis, and the shape that the indices leave."""
    parts = key if isinstance(key, tuple) else (key,)
    lengths = dict(zip((DEPTH, ROW, COL)[3 - len(plane.shape) :], plane.shape, strict=True))
    if len(parts) > len(lengths):
        raise misuse(f"too many indices for a {plane.type} value")
    indices, windows = {}, {}
    for (axis, length), part in zip(lengths.items(), parts, strict=False):
        if not isinstance(part, slice):
            indices[axis] = _index(part, length)
        elif axis == DEPTH or not (window := range(length)[part]) or window.step != 1:
            raise misuse("a window is a run of rows or columns, such as x[2:10], with no step")
        elif len(window) < length:
            windows[axis] = window
    if {ROW, COL} <= indices.keys():
        return indices, windows, ()
    return indices, windows, tuple(1 if a in indices else lengths[a] for a in (ROW, COL))


def _index(index: Any, length: int) -> Plane:
    if isinstance(index, int | np.integer):
        index = constant(int(index) + length * int(index < 0), int32)
    if not isinstance(index, Plane) or index.shape or not index.dtype.is_integer:
        raise misuse(
            "all PEs use one address, so an index is an int or an integer scalar: "
            "to choose for each PE, use dap.where"
        )
    low, high = index._bounds
    if low < 0 or high >= length:
        raise misuse(
            f"this index may be anywhere from {low} to {high}, but only 0 to {length - 1} exist: "
            f"correct it, or use index % {length} or dap.clip(index, 0, {length - 1})"
        )
    return index.astype(int32)


def emit(name: str, args: Sequence[Plane], type: Type, attr: Any = None) -> Plane:
    """Record an operation with one result."""
    value = current().record(name, [arg.ir() for arg in args], [type], attr).result
    if type.dtype.is_integer and all(arg.dtype.kind != "float" for arg in args):
        plane = Plane(value, rules.bounds(name, [arg._bounds for arg in args], type.dtype))
        plane._counts = name == "shift" and args[0]._counts
        return plane
    return Plane(value, weak=name != "convert" and bool(args) and all(a._weak for a in args))


def constant(number: float, dtype: DType) -> Plane:
    if math.isfinite(number) and not dtype.min <= number <= dtype.max:
        raise misuse(f"{number} does not fit in {dtype}: widen the plane with .astype()")
    number = dtype.cast(number).item()
    value = current().record("const", [], [Type(dtype, ())], number).result
    return Plane(value, (number, number), weak=dtype.kind == "float")


def common_dtype(operands: Sequence[Operand]) -> DType:
    firm: list[DType] = []
    weak: list[DType] = []
    for operand in operands:
        if isinstance(operand, Plane):
            (weak if operand._weak else firm).append(operand.dtype)
        elif isinstance(operand, _NUMBERS):
            weak.append(rules.number_dtype(operand))
        else:
            raise misuse(
                f"a program computes on planes and numbers, not a {type(operand).__name__}: "
                "load host data with array.load() and pass it in"
            )
    return rules.common_dtype(firm, weak)


def as_plane(operand: Operand, dtype: DType | None = None) -> Plane:
    """A plane of `dtype`, which is by default the operand's own."""
    own = common_dtype([operand])
    if not isinstance(operand, Plane):
        return constant(operand, dtype or own)
    return operand.astype(dtype) if dtype and dtype != own else operand


def elementwise(name: str, *operands: Operand) -> Plane:
    dtype, counting = common_dtype(operands), False
    if name in ("div", "sqrt", "log", "exp") and dtype.kind != "float":
        dtype = float32
    elif counting := _counts_masks(name, operands):
        ranges = [o._bounds if isinstance(o, Plane) else (o, o) for o in operands]
        dtype = rules.counting_dtype(name, ranges)
    args = [as_plane(operand, dtype) for operand in operands]
    shape = rules.common_shape([arg.shape for arg in args])
    result = emit(name, args, Type(boolean if name in ("lt", "le", "eq", "ne") else dtype, shape))
    result._counts = counting
    return result


def _counts_masks(name: str, operands: Sequence[Operand]) -> bool:
    """Whether this is arithmetic on masks and ints alone, which picks a type that cannot wrap."""
    planes = [operand for operand in operands if isinstance(operand, Plane)]
    if common_dtype(operands) == boolean:
        return name not in ("and", "or", "xor", "not", "eq", "ne")
    exact = all(plane._counts or plane.dtype == boolean for plane in planes)
    return bool(planes) and exact and common_dtype(operands).is_integer


def as_mask(condition: Operand) -> Plane:
    mask = as_plane(condition)
    if mask.dtype != boolean:
        raise misuse(f"a condition is a bool plane, not {mask.dtype}: compare it, as in x != 0")
    return mask


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Plane:
    """Choose for each PE. Every PE computes both values."""
    dtype = common_dtype([if_true, if_false])
    args = [as_plane(if_true, dtype), as_plane(if_false, dtype), as_mask(condition)]
    return emit("where", args, Type(dtype, rules.common_shape([arg.shape for arg in args])))
