"""A plane: one word in each PE, and all that a program can do with it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from dapsim import dtypes
from dapsim.dtypes import DType, DTypeSpec, boolean
from dapsim.ir import COL, DEPTH, ROW, Shortcut, Type, Value
from dapsim.language import rules
from dapsim.language.trace import active, current, misuse, user_line, why_stale
from dapsim.machine import Edge

Edges = Edge | tuple[Edge, ...]  # for rows and columns, or for depth, rows and columns
Axes = int | tuple[int, ...] | None

_REARRANGING = ("shift", "stride", "transpose", "reshape")
_POWERS_OF_TWO = {2.0**power for power in range(-14, 15)}  # those that every float type holds


_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "power": "pow",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}

# A weak real takes the type of the planes that it meets. A count is made from masks and ints
# alone, and a number from ints and loop counters: both widen so as not to wrap.
Role = Literal["weak", "count", "number"] | None

ROUTINES: dict[str, Callable[..., Plane]] = {}
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


def routine(function: F) -> F:
    """Let a method of `Plane` call a function of the library, which is written with planes."""
    ROUTINES[function.__name__] = function
    return function


def _elementwise(name: str, *operands: Operand) -> Plane:
    return ROUTINES["elementwise"](name, *operands)


def _binary(name: str, swap: bool = False) -> Callable[[Plane, Operand], Plane]:
    def apply(a: Plane, b: Operand) -> Plane:
        if getattr(type(b), "__array_ufunc__", True) is None:  # as in NumPy, b takes over
            return cast(Plane, NotImplemented)
        operands = (b, a) if swap else (a, b)
        return ROUTINES[name](*operands) if name in ROUTINES else _elementwise(name, *operands)

    return apply


def _unary(name: str) -> Callable[[Plane], Plane]:
    return lambda a: _elementwise(name, a)


def _rebinding(operation: Callable[[Any, Any], Plane]) -> Callable[[Plane, Any], Plane]:
    """`x += y` gives a new plane. NumPy would change the old one, so that is not to be read."""

    def apply(plane: Plane, other: Any) -> Plane:
        result = operation(plane, other)
        if plane.shape:
            plane._replaced_at = user_line()[1]
        return result

    return apply


class Plane:
    """A scalar, a long vector, a 2-D plane or a stack of planes. Its operators follow NumPy's."""

    bounds: rules.Bounds = (-math.inf, math.inf)  # of its raw words, as far as tracing can prove
    role: Role = None
    form: Any = None  # a loaded plane knows its own, which saves time in each call
    _replaced_at: int | None = None

    def __init__(
        self,
        value: Value,
        bounds: rules.Bounds | None = None,
        role: Role = None,
        type: Type | None = None,
    ) -> None:
        self.type = type or value.type  # the value's own is folded, and raw
        self._value = value
        self._scope = current().scope
        self.bounds = bounds or (value.type.dtype.min, value.type.dtype.max)
        self.role = role

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return rules.Long(self.type.shape) if len(self.type.shape) == 1 else self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def __repr__(self) -> str:
        return f"<Plane {self.type}>"

    def ir(self) -> Value:
        """This plane in the program being traced."""
        scope = self._scope
        if self._replaced_at:
            raise misuse(
                f"an assignment such as += at line {self._replaced_at} gave another name for this "
                "plane a new value, and NumPy would have changed this one too: write x = x + ... "
                "there to keep them apart, or make x = dap.variable(...) to share the change"
            )
        if scope in current().scopes:
            return self._value
        if scope.kind == "program":
            raise misuse("this plane belongs to another program: return it, and pass it in")
        raise misuse(why_stale("this plane was made", scope))

    def read(self) -> NDArray[Any]:
        """Bring the plane to the host, at the cost of its I/O."""
        return self.peek()

    def peek(self) -> NDArray[Any]:
        """Look at the plane through the simulator, which costs the machine nothing."""
        raise misuse(
            "a plane has no host value inside a program: use dap.sqrt, dap.log and the like, "
            "or return the plane and read it outside"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)

    def __float__(self) -> float:
        return float(self.read().item())

    def __int__(self) -> int:
        return int(self.read().item())

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **options: Any) -> Any:
        name = _OPERATORS.get(function.__name__)
        if name and method == "__call__" and not options:  # as in `numpy_scalar * plane`
            ROUTINES["check_operands"](args)
            numbers = (arg.item() if isinstance(arg, np.generic) else arg for arg in args)
            return getattr(operator, name)(*numbers)
        return self.__array_function__(function, (), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        package = sys.modules["dapsim"]
        if name in package.__all__ or hasattr(Plane, name):
            remedy = f"use {'dap' if name in package.__all__ else 'x'}.{name}"
        else:
            remedy = "write it with dap's functions, or return the plane and read it outside"
        raise misuse(f"np.{name} computes on the host, and not in the PEs: {remedy}")

    def __index__(self) -> int:
        if active.get():
            raise misuse(
                "this number is known only when the program runs: count to it with dap.loop(n), "
                'or fix an argument when tracing with @dap.program(fixed=["n"])'
            )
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
    __pow__, __rpow__ = _binary("power"), _binary("power", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swap=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swap=True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    __iadd__, __isub__ = _rebinding(operator.add), _rebinding(operator.sub)
    __imul__, __itruediv__ = _rebinding(operator.mul), _rebinding(operator.truediv)
    __ifloordiv__, __imod__ = _rebinding(operator.floordiv), _rebinding(operator.mod)
    __iand__, __ior__ = _rebinding(operator.and_), _rebinding(operator.or_)
    __ixor__, __ipow__ = _rebinding(operator.xor), _rebinding(operator.pow)
    __imatmul__ = _rebinding(operator.matmul)
    __ilshift__, __irshift__ = _rebinding(operator.lshift), _rebinding(operator.rshift)

    def __divmod__(self, other: Operand) -> tuple[Plane, Plane]:
        return self // other, self % other

    def __pos__(self) -> Plane:
        return self.copy()

    def __eq__(self, other: Operand) -> Plane:  # type: ignore[override]
        return _elementwise("eq", self, other)

    def __ne__(self, other: Operand) -> Plane:  # type: ignore[override]
        return _elementwise("ne", self, other)

    def __truediv__(self, other: Operand) -> Plane:
        if isinstance(other, int | float) and other in _POWERS_OF_TWO:
            return self * (1 / other)  # exact, and cheaper
        return _binary("div")(self, other)

    def __lshift__(self, places: int) -> Plane:
        return self._bit_shift("shl", places)

    def __rshift__(self, places: int) -> Plane:
        return self._bit_shift("shr", places)

    def __rlshift__(self, other: int) -> NoReturn:
        raise misuse("all PEs shift by one fixed int: for 1 << n, write 2 ** n")

    __rrshift__ = __rlshift__

    def _bit_shift(self, name: str, places: int) -> Plane:
        if not isinstance(places, int | np.integer) or not 0 <= places < self.dtype.bits:
            raise misuse(f"shift a {self.dtype} by a fixed int from 0 to {self.dtype.bits - 1}")
        plane, places = self, int(places)
        if name == "shl" and self.role in ("count", "number"):
            exact = rules.exact_dtype("mul", [self.bounds, (2**places,) * 2], self.dtype)
            plane = self.astype(exact)
        shifted = emit(name, [plane], plane.type, places)
        shifted.role = self.role
        return shifted

    def __setitem__(self, key: Any, value: Operand) -> None:
        self.set(value)

    def set(self, value: Operand) -> None:
        raise misuse("a plane never changes: make x = dap.variable(plane), which does")

    def copy(self) -> Plane:
        """The present value, which later writes to a variable leave alone. It costs nothing."""
        return Plane(self.ir(), self.bounds, self.role, self.type)

    def astype(self, dtype: DTypeSpec) -> Plane:
        """Convert. Integers wrap; a float drops its fraction and saturates."""
        target = dtypes.dtype(dtype)
        if target == self.dtype:
            return Plane(self.ir(), self.bounds, type=self.type)
        if target.is_fixed or self.dtype.is_fixed:
            return ROUTINES["fixed_astype"](self, target)
        return emit("convert", [self], Type(target, self.shape))

    def view(self, dtype: DTypeSpec) -> Plane:
        """The same bits with the point elsewhere, or as integers. It costs nothing."""
        target = dtypes.dtype(dtype)
        if target.raw != self.dtype.raw:
            raise misuse(
                f"a view keeps a word's length and sign, so {self.dtype} cannot be seen as "
                f"{target}: use .astype()"
            )
        return Plane(self.ir(), self.bounds, type=Type(target, self.type.shape))

    def broadcast(self, shape: Sequence[int]) -> Plane:
        """Repeat along the axes of length 1, and along new leading ones, to fill `shape`."""
        shape = rules.checked_shape(shape)
        if rules.common_shape([self.shape, shape]) != shape:
            raise misuse(f"a {self.type} value cannot fill shape {shape}: reduce or resize it")
        if shape == self.shape:
            return self.copy()
        return emit("broadcast", [self], Type(self.dtype, shape))

    def resize(self, shape: Sequence[int]) -> Plane:
        """Cut, or pad with zeros, at the far end of each axis."""
        return self._call("resize", shape)

    def reshape(self, *shape: int | Sequence[int]) -> Plane:
        """The same elements in row-major order. One length may be -1; one alone is a vector."""
        return self._call("reshape", shape[0] if len(shape) == 1 else shape)

    def ravel(self) -> Plane:
        """The elements as a long vector, which fills the whole grid."""
        return self.reshape(-1)

    def repeat(self, times: int, axis: int | None = None) -> Plane:
        """Each element, several times over."""
        return self._call("repeat", times, axis)

    def transpose(self, *axes: int | Sequence[int]) -> Plane:
        """With the axes in this order, or else reversed."""
        return self._call("transpose", axes[0] if len(axes) == 1 else axes)

    def swapaxes(self, first: int, second: int) -> Plane:
        order = [*range(len(self.shape))]
        for axis in (first, second):
            rules.axis_of(self.shape, axis)
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    @property
    def T(self) -> Plane:
        return self.transpose()

    def neighbor(
        self,
        rows: Plane | int = 0,
        cols: Plane | int = 0,
        *,
        depth: Plane | int = 0,
        edges: Edges | None = None,
        fill: Operand = 0,
    ) -> Plane:
        """`out[d, r, c] = self[d + depth, r + rows, c + cols]`, and `fill` past a planar edge.

        A distance is an int or an integer scalar. A long vector takes just one.
        """
        return self._call("neighbor", (depth, rows, cols), edges, fill)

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
        return self._call("move", route)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Plane:
        """Over some axes, or all. A row or a column that is left stays one."""
        return self._call("reduce", "add", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Plane:
        return self._call("reduce", "and" if self.dtype == boolean else "min", axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Plane:
        return self._call("reduce", "or" if self.dtype == boolean else "max", axis, keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Plane:
        return self.astype(boolean).max(axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Plane:
        return self.astype(boolean).min(axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Plane:
        return ROUTINES["mean"](self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Plane:
        return ROUTINES["argmax"](self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Plane:
        return ROUTINES["argmin"](self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, *, reverse: bool = False) -> Plane:
        return ROUTINES["cumsum"](self, axis, reverse=reverse)

    def round(self, decimals: int = 0) -> Plane:
        return ROUTINES["round"](self, decimals)

    __round__ = round

    def __matmul__(self, other: Plane) -> Plane:
        return ROUTINES["matmul"](self, other)

    def __getitem__(self, key: Any) -> Plane:
        """As in NumPy, with ints, integer scalars, slices, None and `...`, or one mask."""
        return ROUTINES["select"](self, key) if is_mask(key) else self._call("part", key)

    def _call(self, name: str, *args: Any) -> Plane:
        """A method's work is done in a module of its subject, which builds on this one."""
        self.ir()
        if len(self.shape) == 1 and (name := f"vector_{name}") not in ROUTINES:
            raise misuse("a long vector has no rows or columns to do this along: use .reshape()")
        return ROUTINES[name](self, *args)


Operand = Plane | float


def is_mask(key: Any) -> TypeGuard[Plane]:
    return isinstance(key, Plane) and key.dtype == boolean


def edges_by_axis(edges: Edges) -> dict[int, Edge]:
    """Unless it is given an edge of its own, the depth wraps just when both other axes do."""
    given = (edges,) * 3 if isinstance(edges, str) else tuple(edges)
    if len(given) not in (2, 3) or not set(given) <= {"cyclic", "planar"}:
        raise misuse(f'edges are "cyclic", "planar" or one of those for each axis, not {edges!r}')
    if len(given) == 2:
        given = ("cyclic" if set(given) == {"cyclic"} else "planar", *given)
    return dict(zip((DEPTH, ROW, COL), given, strict=True))


def emit(name: str, args: Sequence[Plane], type: Type, attr: Any = None) -> Plane:
    """Record an operation with one result."""
    value = current().record(name, [arg.ir() for arg in args], [rules.folded(type)], attr).result
    if (word := value.type.dtype).is_integer and all(arg.dtype.kind != "float" for arg in args):
        bounds = rules.bounds(name, [arg.bounds for arg in args], word, attr)
        return Plane(value, bounds, args[0].role if name in _REARRANGING else None, type)
    weak = name != "convert" and type.dtype.kind == "float" and bool(args)
    return Plane(
        value, None, "weak" if weak and all(a.role == "weak" for a in args) else None, type
    )


def shortcut(
    name: str,
    host: Callable[..., Any],
    mesh: Callable[..., R],
    inputs: Sequence[Plane],
    options: tuple[Any, ...] = (),
) -> R:
    """`mesh(*inputs)`, with a note that NumPy's `host(*arrays)` gives the same more quickly.

    `mesh` gives a plane or a tuple of them. So that its cost needs no data, it uses no mask of its
    own and no loop of unknown length. A long vector reaches `host` folded, with its padding.
    """
    trace = current()
    values, ops, first = tuple(x.ir() for x in inputs), trace.scope.ops, len(trace.scope.ops)
    result: Any = mesh(*(x.copy() for x in inputs))
    outputs = tuple(plane.ir() for plane in (result if isinstance(result, tuple) else [result]))
    made = {value for op in ops[first:] if op.name != "const" for value in op.results}
    if made >= set(outputs) and len(set(outputs)) == len(outputs):
        shapes = tuple(x.shape for x in inputs)
        attr = Shortcut(name, options, host, values, outputs, len(ops) - first, shapes)
        trace.record("shortcut", [], [], attr)
        ops.insert(first, ops.pop())
    return cast(R, result)
