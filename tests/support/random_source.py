"""Random Python source that rebinds, swaps, counts and fills containers inside masks and loops.

Each program runs under dapsim, and once for each element as plain Python on NumPy's 0-d arrays,
with `range` for `dap.loop` and `if` for `dap.mask`. That second reading shares nothing with dapsim.
"""

import random
import re
import types

import numpy as np

import dapsim as dap

DATA = np.array([[-7, 0, 3, 12], [5, 3, -2, 40], [1, 9, 3, -8]], np.int32)

PRELUDE = """
import collections, itertools
calls = 0

class Box:
    shared = 1

def bump(v, by):
    v += by

def flip(pair):
    pair[0], pair[1] = pair[1], pair[0]

def tick():
    global calls
    calls += 1

def raise_to(v, floor):
    with dap.mask(v < floor):
        v.set(floor)

def pick(a, b):
    with dap.mask(a < b):
        return b
    return a

def program(x, y, z, n):
    u, v, w = dap.variable(x), dap.variable(y), dap.variable(z)
    p, q, j, k, maybe = x + 1, y - z, 1, 2, None
    pair, log, table, box = [dap.variable(x * 2), dap.variable(y * 3)], [3], {"k": 4, "p": z}, Box()
    box.k, box.v = 5, dap.variable(z - 1)
    stream, seen, queue = itertools.count(1), set(), collections.deque([1, 2])
    inner = 0
    def count():
        nonlocal inner
        inner += 1
"""
VARIABLES = ["u", "v", "w", "u", "v", "w", "pair[0]", "pair[1]", "box.v"]
PLANES = ["x", "y", "z", "p", "q", 'table["p"]']
NUMBERS = ["j", "k", 'table["k"]', "box.k", "log[-1]", "len(log)", "calls", "inner", "Box.shared"]
NUMBERS += ["len(seen)", "queue[0]", "(7 if maybe is None else 8)"]


class Writer:
    def __init__(self, seed):
        self.pick = random.Random(seed)
        self.lines, self.counters, self.temporaries = [], [], 0

    def one(self, *choices):
        return self.pick.choice(choices)

    def number(self):
        return self.one(
            str(self.pick.randint(-3, 5)), self.one(*NUMBERS), self.one("n", *self.counters)
        )

    def value(self):
        a, b = self.one(*VARIABLES, *PLANES), self.one(self.number(), self.one(*VARIABLES, *PLANES))
        return self.one(f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"dap.maximum({a}, {b})")

    def writes(self):
        """What the manual teaches."""
        v, value = self.one(*VARIABLES), self.value()
        temporary = self.one("t", "s")
        return self.one(
            f"{v} {self.one('+=', '-=', '^=')} {value}",
            f"{v} //= {self.one(2, 3)}",
            f"{v}.set({value})",
            f"{v}[{v} > {self.number()}] += {self.one(1, 2, 'n')}",
            f"{temporary} = {value}; {v}.set({temporary} + 1)",
            f"{temporary} = {self.number()}; {v} += {temporary}",
            f"bump({v}, {value})",
            f"raise_to({v}, {value})",
        )

    def swaps(self):
        a, b, c = self.pick.sample(sorted(set(VARIABLES)), 3)
        return self.one(
            f"{a}, {b} = {b}, {a}",
            f"{a}, {b}, {c} = {b}, {c}, {a}",
            f"t = {a}; {a} = {b}; {b} = t",
            "flip(pair)",
            "pair.reverse()",
        )

    def changes_python(self):
        number, plane = self.one("j", "k", 'table["k"]', "box.k", "log[0]"), self.one(*PLANES[3:])
        return self.one(
            f"{number} = {self.pick.randint(0, 3)}",
            f"{number} += 1",
            "j, k = k, j",
            f"{plane} = {self.value()}",
            f"{plane} = {self.one(*PLANES)}",
            f"p += {self.value()}",
            "p, q = q, p",
            "{} = {}".format(*self.pick.sample(VARIABLES, 2)),
            "pair = pair[::-1]",
            f"log.append({self.pick.randint(0, 3)})",
            f"seen.add({self.pick.randint(0, 3)})",
            "queue.rotate()",
            self.one("tick()", "count()", "Box.shared += 1"),
            f"maybe = {self.one('None', 1)}",
            f"{self.one(*VARIABLES)} += next(stream) // 4",
            f"{self.one(*VARIABLES)}.set(pick({self.value()}, {self.value()}))",
        )

    def block(self, depth, length, in_loop=False):
        for _ in range(length):
            draw, indent = self.pick.random(), "    " * (depth + 1)
            if draw < 0.35 - 0.1 * depth and depth < 3:
                self.compound(depth, indent, in_loop)
            elif depth and draw > 0.985:
                self.lines.append(
                    indent + self.one("return u, v, w", *["break", "continue"] * in_loop)
                )
            else:
                kind = self.pick.choices([self.writes, self.swaps, self.changes_python], [6, 2, 2])
                self.lines.append(indent + kind[0]())

    def compound(self, depth, indent, in_loop):
        counter, count = f"i{depth}", self.one(1, 2, 3, 4, 7, "n", "n + 2")
        header = self.one(
            *[f"for {counter} in dap.loop({count}):"] * 4,
            *[f"with dap.mask({self.value()} > {self.number()}):"] * 4,
            f"for {counter} in range(2):",
            f"if {self.one(*NUMBERS)} % 3 == 0:",
        )
        self.lines.append(indent + header)
        counts = header.startswith("for")
        self.counters += [counter] * counts
        self.block(depth + 1, self.pick.randint(1, 3), in_loop or counts)
        del self.counters[len(self.counters) - counts :]

    def source(self):
        self.block(0, self.pick.randint(2, 5))
        results = ", ".join(self.value() for _ in range(3))
        return "\n".join([PRELUDE, *self.lines, f"    return {results}"])


class Element(np.ndarray):
    """One element of a variable."""

    def set(self, value):
        self[...] = value

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return array


def as_numpy(source, arguments):
    plain = re.sub(r"with dap\.mask\((.*)\):", r"if \1:", source).replace("dap.loop", "range")
    names = types.SimpleNamespace(variable=lambda x: x.copy().view(Element), maximum=np.maximum)
    code, (*planes, n), results = compile(plain, "plain", "exec"), arguments, []
    for elements in zip(*(plane.ravel() for plane in planes), strict=True):
        namespace = {"dap": names, "__name__": "generated"}
        exec(code, namespace)
        own = (np.array([element]).view(Element) for element in elements)
        results.append(np.ravel(namespace["program"](*own, n)))
    return np.transpose(results).reshape(3, *DATA.shape)


def check(seed, engines):
    """Assert that the program agrees with NumPy on each engine. False if it is refused."""
    source = Writer(seed).source()
    arguments = DATA, DATA[::-1], np.roll(DATA, 1), seed % 4
    for engine in engines:
        namespace = {"dap": dap, "__name__": "generated"}
        exec(compile(source, "generated", "exec"), namespace)
        array = dap.Array(dap.Machine("test", 3, 4), engine=engine)
        try:
            results = dap.program(namespace["program"])(
                *map(array.load, arguments[:3]), arguments[3]
            )
        except dap.ProgramError as error:
            assert re.match(r"generated:\d+: ", str(error)), f"{error}\n{source}"
            return False
        found = [plane.read().astype(np.int32) for plane in results]
        np.testing.assert_array_equal(found, as_numpy(source, arguments), f"seed {seed}:\n{source}")
    return True
