"""The virtual array: loads planes, runs programs on an engine, and keeps the ledger."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from itertools import repeat
from pathlib import Path
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, get_args
from weakref import ref

import numpy as np
from numpy.typing import ArrayLike, NDArray

import dapsim.library  # noqa: F401 - it completes the methods of planes
from dapsim import costs, dtypes
from dapsim.analysis.events import Events
from dapsim.count import CountEngine
from dapsim.dtypes import DType, DTypeSpec, FixedType, RouteType
from dapsim.engine import Engine, Runner
from dapsim.errors import InputError, MemoryFullError
from dapsim.ir import Graph, Type, Value
from dapsim.language.plane import Plane
from dapsim.language.program import Call, Program, Traced
from dapsim.language.rules import Long, checked_shape, folded, unfolded
from dapsim.language.trace import active, current, misuse, user_line
from dapsim.language.tree import Form, form
from dapsim.ledger import Account, Bill, Demand, Entry, Ledger, Peak
from dapsim.machine import Machine, Mapping, load_machine
from dapsim.routes import control_words

P = ParamSpec("P")
R = TypeVar("R")

MAX_ELEMENTS = 2**30  # in one plane, so that a 32-bit index reaches them all

EngineName = Literal["fast", "bits", "count", "gpu"]


class Lazy(NamedTuple):
    """Host data that is made only if an engine needs it, so that counting cycles stays quick."""

    shape: tuple[int, ...]
    make: Callable[[], ArrayLike]


class _Label(NamedTuple):
    """All that planes of one origin share."""

    name: str
    form: Form
    bits: int
    held: Type  # as the engine holds it: a long vector is folded
    transfer_cycles: int
    transfer_events: Events


class _Lease(ref["Stored"]):
    """Tells the array that a plane has gone. A `__del__` would swallow any Ctrl-C that it met."""

    __slots__ = ("label",)
    label: _Label


class Stored(Plane):
    """A plane in an array's local memory. It stays there for as long as Python refers to it."""

    def __init__(self, array: Array, label: _Label, handle: Any) -> None:
        self.array = array
        self.label = label
        self.handle = handle
        self.form = label.form
        self.type = label.form.detail
        lease = _Lease(self, array._dropped.append)
        lease.label = label
        array._leases[id(lease)] = lease
        array._used += label.bits

    def __reduce__(self) -> Any:
        raise misuse("a loaded plane cannot be copied or pickled: use .read()")

    def ir(self) -> Value:
        current()
        raise misuse("a program sees only the planes that it is given: pass this one in")

    def read(self) -> NDArray[Any]:
        if active.get():
            return super().read()
        self.array._transfers["read", self.label, user_line()] += 1
        return _values(self.array._engine.read(self.label.held, self.handle), self.type)

    def peek(self) -> NDArray[Any]:
        return _values(self.peek_held(), self.type)

    def peek_held(self) -> NDArray[Any]:
        return self.array._engine.peek(self.label.held, self.handle)

    def __bool__(self) -> bool:
        return bool(self.read())

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """On the host, NumPy's functions read the plane."""
        return function(*map(_on_host, args), **{k: _on_host(v) for k, v in options.items()})


def _on_host(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_on_host, item))
    return item.read() if isinstance(item, Plane) else item


@dataclass(slots=True)
class _Book:
    """A program's part of the ledger. It outlives the program, and then holds only its entries."""

    source: tuple[Bill, Runner] | None
    calls: int = 0
    _billed: tuple[int, tuple[Entry, ...]] = (0, ())

    def entries(self) -> tuple[Entry, ...]:
        if self._billed[0] != self.calls and (source := self.source):
            self._billed = self.calls, source[0].entries(self.calls, source[1].tallies.tolist())
        return self._billed[1]


@dataclass(slots=True)
class _Prepared:
    traced: Traced
    price: costs.Price
    labels: list[_Label]
    runner: Runner
    book: _Book

    def __del__(self) -> None:
        self.book.entries()
        self.book.source = None


class Setup(NamedTuple):
    """The arguments of an `Array`."""

    machine: str | Path | Machine
    mapping: Mapping
    engine: EngineName
    threads: int | None


# Sees each array that is made in this context, and may change its set-up: how scripts are profiled.
on_new_array: ContextVar[Callable[[Array, Setup], Setup] | None] = ContextVar(
    "on_new_array", default=None
)


class Array:
    """One machine, with its local memory and its ledger. Use it from one thread at a time.

    `engine` is "fast" (compiled loops), "gpu" (through JAX), "bits" (the microcode, bit by bit) or
    "count" (cycles and memory only, with no data). `threads` limits the fast engine's cores.
    With `overcommit`, what exceeds local memory runs all the same, and `ledger.fits` tells.
    """

    def __init__(
        self,
        machine: str | Path | Machine = "dap510",
        *,
        mapping: Mapping = "crinkle",
        engine: EngineName = "fast",
        threads: int | None = None,
        overcommit: bool = False,
    ) -> None:
        setup = Setup(machine, mapping, engine, threads)
        if adjust := on_new_array.get():
            setup = adjust(self, setup)
        for word, kind in ((setup.mapping, Mapping), (setup.engine, EngineName)):
            if word not in get_args(kind):
                raise InputError(f"{word!r} is not one of {', '.join(get_args(kind))}")
        self.machine = load_machine(setup.machine)
        self.mapping = setup.mapping
        self.engine = setup.engine
        self._overcommits = overcommit or setup.engine == "count"
        self._engine = self._start_engine(setup.threads)
        self._prepared: dict[int, dict[Any, Any]] = {}  # by the id of a program, while it lives
        self._books: list[_Book] = []
        self._transfers: Counter[tuple[str, _Label, tuple[str, int]]] = Counter()
        self._leases: dict[int, _Lease] = {}
        self._dropped: list[_Lease] = []
        self._used = 0
        self._peak_bits = 0
        self._peak: Callable[[], Peak] = Peak

    def _start_engine(self, threads: int | None) -> Engine:
        # The engines load numba, which counting and the command line's help do without.
        if self.engine == "fast":
            from dapsim.fast.engine import FastEngine

            return FastEngine(threads)
        if self.engine == "bits":
            from dapsim.bits.engine import BitEngine

            return BitEngine(self.machine, self.mapping)
        if self.engine == "gpu":
            if not find_spec("jax"):
                raise InputError('the engine "gpu" needs JAX: install dapsim[gpu], or use "fast"')
            from dapsim.gpu.engine import GpuEngine

            return GpuEngine()
        return CountEngine()

    def load(
        self,
        data: ArrayLike | Lazy,
        dtype: DTypeSpec | None = None,
        name: str | None = None,
        *,
        vector: bool = False,
    ) -> Plane:
        """Put a scalar, a row, a plane or a stack in local memory.

        Reals become float32 unless `dtype` says otherwise. `name` appears in memory reports.
        With `vector`, 1-D data become a long vector that fills the whole grid, and not a row.
        """
        if not isinstance(data, Lazy):
            values = np.asarray(data)
            data = Lazy(values.shape, lambda: values)
            dtype = dtype or (None if values.dtype.kind == "f" else values.dtype)
        type = Type(dtypes.dtype(dtype or dtypes.float32), checked_shape(data.shape))
        if vector:
            if len(data.shape) != 1 or type.dtype.kind == "route":
                raise misuse(f"a long vector is 1-D data, not {type}: use .ravel() first")
            type = Type(type.dtype, Long(type.shape[1:]))
        file, line = place = user_line()
        label = self._label(name or f"the plane loaded at {Path(file).name}:{line}", type)
        self._reserve(f"{label.name} ({type})", label)
        make = data.make
        handle = self._engine.load(label.held, lambda: _shaped(_words(make(), type.dtype), type))
        self._transfers["load", label, place] += 1
        return Stored(self, label, handle)

    def run(self, program: Program[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Run a program here, even one that takes no plane."""
        return self.execute(program, program.gather(args, kwargs))

    def graph(self, program: Program[P, Any], *args: P.args, **kwargs: P.kwargs) -> Graph:
        """The IR that this call would run."""
        return program.trace(program.gather(args, kwargs), self.machine.edges).graph

    def execute(self, program: Program[..., R], call: Call) -> R:
        handles = []
        for plane in call.planes:
            if plane.array is not self:
                raise misuse("these planes are on different arrays: .load() one's .read() here")
            handles.append(plane.handle)
        prepared = self._prepared.get(id(program), {}).get(call.forms)
        if prepared is None or not prepared.traced.inputs.are_unchanged():
            prepared = self._prepare(program, call)
        if self._in_use() + prepared.price.working_bits > self._peak_bits:
            self._reserve(program.name, prepared.traced.graph)
        made = prepared.runner(handles, call.scalars)
        prepared.book.calls += 1
        if (shape := prepared.traced.results).kind is Plane:
            result: Any = Stored(self, prepared.labels[0], made[0])
        else:
            stored = map(Stored, repeat(self), prepared.labels, made)
            result = shape.kind(stored) if shape.is_flat else shape.fill(lambda _: next(stored))
        return result  # type: ignore[no-any-return]

    def _prepare(self, program: Program[..., Any], call: Call) -> _Prepared:
        traced = program.trace(call, self.machine.edges)
        graph = traced.graph
        price, bill = _priced(graph, self.machine, self.mapping)
        self._reserve(program.name, graph)
        if self.engine != "count" and graph.largest_plane > MAX_ELEMENTS:
            raise misuse(f"a plane of over {MAX_ELEMENTS:,} elements is too large to simulate")
        labels = [self._label(f"a result of {graph.name}", type) for type in traced.results.types()]
        runner = self._engine.prepare(graph)
        self._books.append(_Book((bill, runner)))
        prepared = _Prepared(traced, price, labels, runner, self._books[-1])
        if id(program) not in self._prepared:
            forget = partial(self._prepared.pop, id(program))
            self._prepared[id(program)] = {None: ref(program, forget)}
        self._prepared[id(program)][call.forms] = prepared
        return prepared

    def _label(self, name: str, type: Type) -> _Label:
        held = folded(type)
        cycles = costs.transfer_cycles(held, self.machine, self.mapping)
        events = costs.transfer_events(held, self.machine, self.mapping)
        bits = costs.footprint(held, self.machine)
        return _Label(name, form(Plane, type), bits, held, cycles, events)

    def _in_use(self) -> int:
        """The bits of each PE's memory that planes hold now."""
        while self._dropped:
            self._used -= self._leases.pop(id(self._dropped.pop())).label.bits
        return self._used

    def _reserve(self, purpose: str, newcomer: _Label | Graph) -> None:
        """Note the peak of memory use that a plane or a program brings, or refuse it."""
        if isinstance(newcomer, Graph):
            bits = self._in_use() + _priced(newcomer, self.machine, self.mapping)[0].working_bits
        else:
            bits = self._in_use() + newcomer.bits
        if bits <= self._peak_bits:
            return
        # Itemised only when asked for, since most peaks are passed by the next load.
        leases, machine = [*self._leases.values()], self.machine
        peak = partial(_itemised, leases, newcomer, machine, self.mapping)
        if bits > machine.memory_bits and not self._overcommits:
            largest = ", ".join(f"{name} ({bits:,})" for name, bits in peak().holders[:3])
            roomier = "".join(f" (this much fits {name})" for name in peak().demand.presets()[:1])
            raise MemoryFullError(
                f"{purpose} does not fit: it takes {machine.name} to {bits:,} bits per PE, of "
                f"{machine.memory_bits:,}. The largest parts are {largest}. Use a machine with "
                f"more PEs or memory{roomier}, shorter words, or smaller data"
            )
        self._peak_bits, self._peak = bits, cache(peak)

    def presets_that_fit(self) -> list[str]:
        return self.ledger.presets_that_fit()

    @property
    def executed_cycles(self) -> int | None:
        """The micro-instructions that the bit engine has run. Other engines run none."""
        return getattr(self._engine, "cycles", None)

    @property
    def ledger(self) -> Ledger:
        """All that the array has done so far."""
        entries = [entry for book in self._books for entry in book.entries()]
        moved: Counter[str] = Counter()
        for (direction, label, (file, line)), times in self._transfers.items():
            type = label.form.detail
            moved[direction] += times * -(-math.prod(type.shape) * type.dtype.bits // 8)
            account = Account(direction, "I/O", file, line, f"{type.dtype}.{direction}")
            cycles = times * label.transfer_cycles
            slots = label.bits // type.dtype.bits * self.machine.rows * self.machine.cols
            occupied = cycles * math.prod(type.shape) / slots
            events = label.transfer_events.times(times)
            entries.append(Entry(account, cycles, occupied, occupied, events))
        return Ledger(self.machine, tuple(entries), self._peak(), moved["load"], moved["read"])


def _itemised(
    leases: list[_Lease], newcomer: _Label | Graph, machine: Machine, mapping: Mapping
) -> Peak:
    labels, graph, holders = [lease.label for lease in leases], None, Counter[str]()
    if isinstance(newcomer, Graph):
        graph = newcomer
        holders.update(dict(_priced(graph, machine, mapping)[0].holders))
    else:
        labels.append(newcomer)
    for label in labels:
        holders[label.name] += label.bits
    demand = Demand(tuple(label.held for label in labels), graph, mapping)
    return Peak(holders.total(), tuple((+holders).most_common()), demand)


@lru_cache(maxsize=256)  # sweeps and scenarios run one program on many arrays
def _priced(graph: Graph, machine: Machine, mapping: Mapping) -> tuple[costs.Price, Bill]:
    price = costs.price(graph, machine, mapping)
    return price, Bill(graph, price)


def _shaped(words: NDArray[Any], type: Type) -> NDArray[Any]:
    shape, held = type.shape, folded(type)
    if words.squeeze().shape != tuple(length for length in shape if length > 1):
        raise misuse(f"this dap.Lazy promised shape {shape}, and made {words.shape}: correct it")
    if held.size > words.size:
        words = np.pad(words.ravel(), (0, held.size - words.size))
    return words.reshape(held.shape)


def _values(words: NDArray[Any], type: Type) -> NDArray[Any]:
    """An engine's words as the user sees them."""
    words = unfolded(words, type)
    return np.asarray(words * type.dtype.epsilon) if type.dtype.is_fixed else words


def _words(data: ArrayLike, dtype: DType) -> NDArray[Any]:
    """Host data as words, refusing what they would silently change beyond rounding."""
    values = np.asarray(data)
    if values.dtype.kind not in "biuf":
        raise misuse(f"a PE cannot hold {values.dtype} data: load real numbers")
    wanted = dtype.steps(values) if isinstance(dtype, FixedType) else values
    words = dtype.raw.cast(wanted)
    if dtype.kind == "float":
        exact = np.isfinite(words).all() or (np.isfinite(words) == np.isfinite(values)).all()
    else:
        exact = np.array_equal(words, wanted)
    if not exact:
        raise misuse(
            f"{dtype} cannot hold these values, which run from {np.nanmin(values)} to "
            f"{np.nanmax(values)}: load them as a wider type, or scale or round them first"
        )
    if isinstance(dtype, RouteType):
        control_words(np.atleast_2d(words), dtype)
    return words
