"""Random per-PE programs on random machines, whose results are the same on every engine.

They leave out log and exp, and sum floats only when they are small whole numbers, so that under
`nearest` every bit is determined.
"""

import random
from dataclasses import dataclass
from functools import partial

import numpy as np
import samples
from oracle import oracle_array

import dapsim as dap
from dapsim.language.operands import elementwise

FLOATS = (dap.float16, dap.float24, dap.float32, dap.float64)
UNARY = {"bool": ["not"], "int": ["neg", "abs", "not"], "float": ["neg", "abs", "sqrt"]}
NUMERIC = ["add", "add", "sub", "mul", "min", "max", "lt", "le", "eq", "ne"]
BINARY = {
    "bool": ["and", "or", "xor", "eq", "ne"],
    "int": [*NUMERIC, "floordiv", "mod", "and", "or", "xor"],
    "float": [*NUMERIC, "div"],
}
DEPTH = 3


def family(dtype):
    return "int" if dtype.is_integer else dtype.kind


def words(rng, dtype, shape):
    count = int(np.prod(shape))
    return rng.choice(samples.pairs(rng, dtype, 4 * count + 2000)[0], count).reshape(shape)


@dataclass
class Case:
    seed: int
    length: int = 12
    stacked: bool = False  # stacks take part in everything, and shapes change

    def __post_init__(self):
        pick = random.Random(self.seed)
        sides = (1, 2, 3, 4, 4, 5, 8, 8, 32, 40, 70)
        edges = tuple(pick.choices(["cyclic", "planar"], k=2))
        hardware = random.Random(f"PE {self.seed}")
        pe = {
            "alu_bits": hardware.choice([1, 1, 1, 2, 4, 8]),
            "neighbors": hardware.choice([4, 8]),
            "shift_register": hardware.choice([0, 0, 12, 32, 64]),
        }
        self.machine = dap.Machine(
            "test", *pick.choices(sides, k=2), edges=edges, rounding="nearest", **pe
        )
        self.mapping = pick.choice(["crinkle", "sheet"])
        self.shape = tuple(pick.choice([1, 8, 16, *range(2, 24), 67]) for _ in range(2))
        self.dtypes = [
            pick.choice(FLOATS),
            dap.dtype(f"{pick.choice(['int', 'uint'])}{pick.randint(1, 64)}"),
            dap.dtype(f"{pick.choice(['int', 'uint'])}{pick.choice([8, 16, 32])}"),
            dap.boolean,
        ]

    def writer(self, *args):
        return Writer(*args)

    def returned(self, made, variables):
        return made, variables

    def route(self, rng, array):
        """One offset for all, or a table with one for each line or for each element."""
        axis, cyclic, style = (int(rng.integers(n)) for n in (2, 2, 3))
        length, lines = self.shape[axis], self.shape[1 - axis]
        if style == 0 or length == 1:
            offsets = rng.integers(-length - 2, length + 3, (lines, 1))
        else:
            slope = rng.uniform(0.3, 1, (lines, 1)) if style == 1 else rng.uniform(1, 3, (lines, 1))
            offsets = (np.arange(length) * slope).astype(int) - np.arange(length)
            cyclic = cyclic and style == 1
        low, high = int(offsets.min()), int(offsets.max())
        route = dap.route(low, high, axis=axis, cyclic=bool(cyclic), spreading=style == 1)
        if style == 0 and rng.random() < 0.5:
            return array.load(offsets[0, 0], route)
        return array.load(offsets if axis else offsets.T, route)

    def run(self, engine):
        """The results, and the array that made them. `engine` may also be "oracle"."""
        make = oracle_array if engine == "oracle" else partial(dap.Array, engine=engine)
        array = make(self.machine, mapping=self.mapping)
        rng, (rows, cols) = np.random.default_rng(self.seed), self.shape
        shapes = [self.shape] * 4 + [(1, cols), (rows, 1), ()]
        dtypes = self.dtypes + self.dtypes[:3]
        planes = [array.load(words(rng, d, s), d) for d, s in zip(dtypes, shapes, strict=True)]
        stack = array.load(words(rng, self.dtypes[0], (DEPTH, rows, cols)), self.dtypes[0])
        routes = [self.route(rng, array) for _ in range(2)]

        @dap.program
        def program(planes, stack, routes, count, weight):
            pool = [*planes, count, weight, *[stack] * self.stacked]
            writer = self.writer(self, self.seed, pool, [stack], routes, count)
            writer.write(self.length)
            return self.returned(writer.planes[len(planes) :], writer.variables)

        arguments = planes, stack, routes, int(rng.integers(-1, 4)), rng.normal()
        self.graph = array.graph(program, *arguments)
        made, variables = program(*arguments)
        return [plane.read() for plane in made + variables], array


class Writer:
    """Adds random statements to the program being traced. A seed always gives the same ones."""

    def __init__(self, case, seed, planes, stacks, routes, count, variables=(), nesting=0):
        self.case, self.pick = case, random.Random(seed)
        self.planes, self.stacks, self.routes = list(planes), stacks, routes
        self.count, self.variables, self.nesting = count, list(variables), nesting
        self.masked = False

    def write(self, length):
        makers = [self.unary, self.binary, self.binary, self.where, self.convert, self.shift]
        makers += [self.move, self.reshape, self.index, self.coordinates]
        makers += [] if self.masked else [self.reduce]
        makers += [
            self.deepen,
            self.stride,
            self.exchange,
            self.refold,
            self.slide,
        ] * self.case.stacked
        statements = [self.declare, self.assign, self.assign, self.update, self.swap]
        statements += [self.write_window, self.write_masked] * self.case.stacked
        statements += [self.loop, self.mask] if self.nesting < 2 else []
        for _ in range(length):
            if self.pick.random() < (0.5 if self.nesting else 0.7):
                self.planes.append(self.pick.choice(makers)())
            else:
                (self.pick.choice(statements) if self.variables else self.declare)()

    def any(self, dtype=None, ndim=3):
        pool = self.planes + [v for v in self.variables if v.ndim < 3 or self.case.stacked]
        plane = self.pick.choice(pool[-4:] if self.pick.random() < 0.5 else pool)
        if plane.ndim > max(ndim, 2):
            plane = plane[self.place(plane.shape[0])]
        return plane.astype(dtype or plane.dtype)

    def full(self, dtype=None, ndim=3):
        plane = self.any(dtype, ndim)
        return plane.broadcast((DEPTH, *self.case.shape)[plane.ndim < 3 :])

    def shaped(self):
        plane = self.any()
        return plane if plane.shape else plane.broadcast(self.case.shape)

    def operand(self, dtype, ndim=3):
        if self.pick.random() < 0.7:
            return self.any(dtype, ndim)
        return words(np.random.default_rng(self.pick.randrange(1000)), dtype, ()).item()

    def place(self, length):
        if self.pick.random() < 0.5:
            return self.pick.randrange(length)
        scalars = [plane for plane in self.planes if plane.dtype == dap.int32 and not plane.shape]
        return self.pick.choice(scalars) % length

    def key(self, shape):
        within = [self.place(n) if self.pick.random() < 0.5 else slice(None) for n in shape[-2:]]
        return (self.place(shape[0]), *within) if len(shape) == 3 else tuple(within)

    def unary(self):
        a = self.any()
        if a.dtype.is_integer and self.pick.random() < 0.5:
            places = self.pick.randrange(a.dtype.bits)
            return a << places if self.pick.random() < 0.5 else a >> places
        return elementwise(self.pick.choice(UNARY[family(a.dtype)]), a)

    def binary(self):
        a = self.any()
        operands = self.pick.sample([a, self.operand(a.dtype)], 2)
        return elementwise(self.pick.choice(BINARY[family(a.dtype)]), *operands)

    def where(self):
        a = self.any()
        return dap.where(self.any(dap.boolean), *self.pick.sample([a, self.operand(a.dtype)], 2))

    def convert(self):
        return self.any(self.pick.choice([*self.case.dtypes, *FLOATS]))

    def shift(self):
        reach = self.pick.choice([1, 3, 30])
        offsets = [self.pick.randint(-reach, reach) for _ in range(2)]
        a, edges = self.shaped(), self.pick.choice([None, "cyclic", "planar"])
        depth = self.pick.randint(-DEPTH, DEPTH) if a.ndim == 3 else 0
        return a.neighbor(*offsets, depth=depth, edges=edges)

    def move(self):
        return self.full().move(self.pick.choice(self.routes))

    def reshape(self):
        a = self.shaped()
        other = [self.pick.choice([n, 1, 2 * n, self.pick.randint(1, 40)]) for n in a.shape]
        b = a.resize(other)
        return (b.swapaxes(-1, -2).south if self.pick.random() < 0.5 else b.west).resize(a.shape)

    def index(self):
        a = self.pick.choice([self.shaped(), *self.stacks, *(v for v in self.variables if v.shape)])
        return a[self.key(a.shape)]

    def coordinates(self):
        return self.pick.choice(dap.coordinates(self.full().shape, dap.int16))

    def reduce(self):
        a = self.shaped()
        axis = self.pick.choice([None, *range(a.ndim), *[(1, 2), (0, 2)] * (a.ndim == 3)])
        kept = {"axis": axis, "keepdims": a.ndim == 3 and axis != 0}
        name = self.pick.choice(["sum", "sum", "min", "max"])
        if a.dtype.kind != "float":
            return getattr(a, name)(**kept)
        if name == "sum":
            a = a.astype(dap.dtype("int2")).astype(max(a.dtype, dap.float24, key=lambda d: d.bits))
        return getattr(a, name)(**kept) + 0.0  # which of two zeros wins is not defined

    def deepen(self):
        """A stack with any of its axes cut to length 1."""
        a = self.any().broadcast((DEPTH, *self.case.shape))
        lines = [slice(None) if self.pick.random() < 0.7 else self.place(n) for n in a.shape]
        shape = [n if type(line) is slice else 1 for n, line in zip(a.shape, lines, strict=True)]
        return a[tuple(lines)].reshape(shape)

    def window(self, length):
        step = self.pick.choice([1, 1, -1, 2, -2, 3, 4, 7])
        return slice(self.pick.choice([None, self.pick.randrange(length)]), None, step)

    def stride(self):
        a = self.shaped()
        part = a[tuple(map(self.window, a.shape))]
        return part.repeat(self.pick.randint(1, 4), self.pick.randrange(a.ndim)).resize(a.shape)

    def exchange(self):
        a = self.shaped()
        return a.transpose(self.pick.sample(range(a.ndim), a.ndim)).resize(a.shape)

    def refold(self):
        a = self.shaped()
        if self.pick.random() < 0.5:
            return a.reshape(self.pick.sample(a.shape, a.ndim)).resize(a.shape)
        edges = self.pick.choice(["cyclic", "planar"])
        return a.ravel().neighbor(self.pick.randint(-9, 9), edges=edges).reshape(a.shape)

    def slide(self):
        a, edges = self.shaped(), self.pick.choice(["cyclic", "planar"])
        axis = self.pick.choice(["depth", "rows", "cols"][-a.ndim :])
        return a.neighbor(**{axis: self.count - self.pick.randrange(4)}, edges=edges)

    def write_window(self):
        variable = self.pick.choice(self.variables)
        key = tuple(map(self.window, variable.shape))
        variable[key] = self.any(variable.dtype, variable.ndim).broadcast(variable.shape)[key]

    def write_masked(self):
        variable = self.pick.choice(self.variables)
        on = self.any(dap.boolean, variable.ndim)
        variable[on] = self.operand(variable.dtype, variable.ndim)

    def declare(self):
        blank = dap.zeros((DEPTH, *self.case.shape), self.any().dtype)
        initial = self.pick.choice([self.full(), self.full(), self.stacks[0], blank])
        self.variables.append(dap.variable(initial))

    def assign(self):
        variable = self.pick.choice(self.variables)
        if variable.ndim == 3 and (not self.case.stacked or self.pick.random() < 0.3):
            variable[self.place(DEPTH)] = self.any(variable.dtype, 2)
        elif variable.dtype != dap.boolean and self.pick.random() < 0.5:
            variable += self.operand(variable.dtype, variable.ndim)
        else:
            variable.set(self.operand(variable.dtype, variable.ndim))

    def update(self):
        variable = self.pick.choice(self.variables)
        key = self.key(variable.shape)
        variable[key] = self.full(variable.dtype, 2)[key[-2:]]

    def swap(self):
        a = self.pick.choice(self.variables)
        b = self.pick.choice([v for v in self.variables if v.type == a.type])
        if a.ndim == 2 or self.case.stacked:
            old = a.copy()
            a.set(b)
            b.set(old)

    def inner(self, seed, masked, *planes):
        shared = self.stacks, self.routes, self.count, self.variables, self.nesting + 1
        writer = type(self)(self.case, seed, [*self.planes, *planes], *shared)
        writer.masked = masked
        writer.write(5)
        return writer

    def loop(self):
        seed, stops = self.pick.random(), not self.masked and self.pick.random() < 0.3
        for counter in dap.loop(self.pick.choice([1, 2, 3, self.count])):
            writer = self.inner(seed, self.masked, counter)
            if stops:
                dap.until(writer.any().all())

    def mask(self):
        condition, seed = self.any(dap.boolean, 2), self.pick.random()
        with dap.mask(condition):
            self.inner(seed, True)


def check(case, engine):
    """Assert that an engine gives the oracle's values and ledger. Returns the engine's array."""
    expected, oracle = case.run("oracle")
    results, array = case.run(engine)
    for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_array_equal(got, wanted, f"result {number} of {case}", strict=True)
    assert array.ledger.entries == oracle.ledger.entries
    return array
