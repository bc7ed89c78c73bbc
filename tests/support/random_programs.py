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
from dapsim.language.plane import elementwise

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

    def __post_init__(self):
        pick = random.Random(self.seed)
        sides = (1, 2, 3, 4, 4, 5, 8, 8, 32, 40, 70)
        edges = tuple(pick.choices(["cyclic", "planar"], k=2))
        self.machine = dap.Machine(
            "test", *pick.choices(sides, k=2), edges=edges, rounding="nearest"
        )
        self.mapping = pick.choice(["crinkle", "sheet"])
        self.shape = tuple(pick.choice([1, 8, 16, *range(2, 24), 67]) for _ in range(2))
        self.dtypes = [
            pick.choice(FLOATS),
            dap.dtype(f"{pick.choice(['int', 'uint'])}{pick.randint(1, 64)}"),
            dap.dtype(f"{pick.choice(['int', 'uint'])}{pick.choice([8, 16, 32])}"),
            dap.boolean,
        ]

    def route(self, rng, array):
        """A table with one offset for each line, or for each element."""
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
            writer = Writer(self, self.seed, [*planes, count, weight], [stack], routes, count)
            writer.write(self.length)
            return writer.planes[len(planes) :], writer.variables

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
        statements = [self.declare, self.assign, self.assign, self.update, self.swap]
        statements += [self.loop, self.mask] if self.nesting < 2 else []
        for _ in range(length):
            if self.pick.random() < (0.5 if self.nesting else 0.7):
                self.planes.append(self.pick.choice(makers)())
            else:
                (self.pick.choice(statements) if self.variables else self.declare)()

    def any(self, dtype=None):
        pool = self.planes + [v for v in self.variables if len(v.shape) < 3]
        plane = self.pick.choice(pool[-4:] if self.pick.random() < 0.5 else pool)
        return plane.astype(dtype or plane.dtype)

    def full(self, dtype=None):
        return self.any(dtype).broadcast(self.case.shape)

    def shaped(self):
        plane = self.any()
        return plane if plane.shape else plane.broadcast(self.case.shape)

    def operand(self, dtype):
        if self.pick.random() < 0.7:
            return self.any(dtype)
        return words(np.random.default_rng(self.pick.randrange(1000)), dtype, ()).item()

    def place(self, length):
        if self.pick.random() < 0.5:
            return self.pick.randrange(length)
        scalars = [plane for plane in self.planes if plane.dtype == dap.int32 and not plane.shape]
        return self.pick.choice(scalars) % length

    def key(self, shape):
        lengths = shape[-2:]
        within = [self.place(n) if self.pick.random() < 0.5 else slice(None) for n in lengths]
        return (self.place(DEPTH), *within) if len(shape) == 3 else tuple(within)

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
        return self.shaped().neighbor(*offsets, edges=self.pick.choice([None, "cyclic", "planar"]))

    def move(self):
        return self.full().move(self.pick.choice(self.routes))

    def reshape(self):
        a = self.shaped()
        other = [self.pick.choice([n, 1, 2 * n, self.pick.randint(1, 40)]) for n in a.shape]
        b = a.resize(other)
        return (b.T.south if self.pick.random() < 0.5 else b.west).resize(a.shape)

    def index(self):
        a = self.pick.choice([self.shaped(), *self.stacks, *(v for v in self.variables if v.shape)])
        return a[self.key(a.shape)]

    def coordinates(self):
        return self.pick.choice(dap.coordinates(self.case.shape, dap.int16))

    def reduce(self):
        a, axis = self.shaped(), self.pick.choice([None, 0, 1])
        name = self.pick.choice(["sum", "sum", "min", "max"])
        if a.dtype.kind != "float":
            return getattr(a, name)(axis)
        if name == "sum":
            a = a.astype(dap.dtype("int2")).astype(max(a.dtype, dap.float24, key=lambda d: d.bits))
        return getattr(a, name)(axis) + 0.0  # which of two zeros wins is not defined

    def declare(self):
        blank = dap.zeros((DEPTH, *self.case.shape), self.any().dtype)
        initial = self.pick.choice([self.full(), self.full(), self.stacks[0], blank])
        self.variables.append(dap.variable(initial))

    def assign(self):
        variable = self.pick.choice(self.variables)
        if len(variable.shape) == 3:
            variable[self.place(DEPTH)] = self.any(variable.dtype)
        elif variable.dtype != dap.boolean and self.pick.random() < 0.5:
            variable += self.operand(variable.dtype)
        else:
            variable.set(self.operand(variable.dtype))

    def update(self):
        variable = self.pick.choice(self.variables)
        key = self.key(variable.shape)
        variable[key] = self.full(variable.dtype)[key[-2:]]

    def swap(self):
        a = self.pick.choice(self.variables)
        b = self.pick.choice([v for v in self.variables if v.type == a.type])
        if len(a.shape) == 2:
            old = a.copy()
            a.set(b)
            b.set(old)

    def inner(self, seed, masked, *planes):
        shared = self.stacks, self.routes, self.count, self.variables, self.nesting + 1
        writer = Writer(self.case, seed, [*self.planes, *planes], *shared)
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
        condition, seed = self.any(dap.boolean), self.pick.random()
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
