"""Variables: the planes that can be written, under a mask and from one trip to the next."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dapsim import dtypes
from dapsim.dtypes import DTypeSpec
from dapsim.ir import Type, Value
from dapsim.language.indexing import Selection
from dapsim.language.operands import as_plane, common_dtype, switched, where
from dapsim.language.plane import Operand, Plane, is_mask
from dapsim.language.trace import Scope, current, misuse


@dataclass(eq=False)
class Cell:
    """A variable's place in memory."""

    value: Value
    type: Type
    scope: Scope
    writes: int = 0
    handle: Variable | None = None  # the one Python object that stands for it now

    def write(self, value: Value) -> None:
        self.value = value
        self.writes += 1


def _in_place(operation: Callable[[Any, Any], Plane]) -> Callable[[Variable, Any], Variable]:
    def update(variable: Variable, other: Any) -> Variable:
        variable.set(operation(variable, other))
        return variable

    return update


class Variable(Plane):
    """A plane that can be written: under a mask, and from one trip of a loop to the next."""

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell.value, type=cell.type)
        self.cell, self._scope, cell.handle = cell, cell.scope, self

    @property
    def is_usable(self) -> bool:
        return self.cell.handle is self and self._scope in current().scopes

    def ir(self) -> Value:
        super().ir()
        if self.cell.handle is not self:
            raise misuse(
                "this variable was swapped with another inside a loop or a mask, so this other "
                "reference to it may be either: use the names that were swapped, or take .copy()"
            )
        return self.cell.value

    @staticmethod
    def exchanged(successor: Mapping[Cell, Cell]) -> dict[Cell, Variable]:
        """Give each cell its successor's contents, and a new handle, which retires the old one."""
        fresh = {cell: Variable(cell) for cell in successor}
        contents = {cell: fresh[other].copy() for cell, other in successor.items()}
        for cell, variable in fresh.items():
            variable.set(contents[cell])
        return fresh

    def set(self, value: Operand) -> None:
        """Write every active PE."""
        self.ir()
        new, on = self._written(value), self._on()
        self.cell.write((new if on is None else where(on, new, self)).broadcast(self.shape).ir())

    def __setitem__(self, key: Any, value: Operand) -> None:
        """Write the part that `self[key]` reads."""
        if is_mask(key):
            with switched(key):
                return self.set(value.under(key) if isinstance(value, Selection) else value)
        new = self._written(value)
        self.cell.write(self._call("replaced", key, new, self._on()).ir())

    def _written(self, value: Operand) -> Plane:
        needed = common_dtype([self, value])
        if needed.kind.removeprefix("u") != self.dtype.kind.removeprefix("u"):
            raise misuse(
                f"a {self.dtype} variable would lose part of a {needed} value: "
                "use .astype(), or give dap.variable a wider dtype"
            )
        return as_plane(value, self.dtype)

    def _on(self) -> Plane | None:
        """The PEs that write, unless all do. Those that were off when it was made do not matter."""
        scope = current().scope
        on: Plane | None = None if scope.activity is self._scope.activity else scope.on
        return on

    __iadd__ = _in_place(operator.add)
    __isub__ = _in_place(operator.sub)
    __imul__ = _in_place(operator.mul)
    __itruediv__ = _in_place(operator.truediv)
    __ifloordiv__ = _in_place(operator.floordiv)
    __imod__ = _in_place(operator.mod)
    __imatmul__ = _in_place(operator.matmul)
    __ipow__ = _in_place(operator.pow)
    __iand__ = _in_place(operator.and_)
    __ior__ = _in_place(operator.or_)
    __ixor__ = _in_place(operator.xor)
    __ilshift__ = _in_place(operator.lshift)
    __irshift__ = _in_place(operator.rshift)


def variable(initial: Operand, dtype: DTypeSpec | None = None) -> Variable:
    """A writable plane, scalar or stack that starts as `initial`."""
    scope = current().scope
    plane = as_plane(initial, dtypes.dtype(dtype) if dtype else None)
    cell = Cell(plane.ir(), plane.type, scope)
    scope.cells.append(cell)
    return Variable(cell)
