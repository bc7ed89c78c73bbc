"""Python's own state inside masks and loops: a program means what it says, or is refused."""

import contextlib
import functools
import gc
import inspect
import re
import types
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import random_source

import dapsim as dap

X = np.array([[1, 9, 4]], np.int32)
Y = np.array([[5, 5, 5]], np.int32)
GAIN, STEPS = 2, 0


def run(function, *numbers, engine="bits"):
    array = dap.Array(engine=engine)
    return dap.program(function)(array.load(X), array.load(Y), *numbers).read()


def test_random_source_agrees_with_numpy_or_is_refused():
    ran = [random_source.check(seed, ["bits"]) for seed in range(150)]
    assert sum(ran) >= len(ran) / 2
    assert any(random_source.check(seed, ["fast"]) for seed in range(150, 156))


@pytest.mark.parametrize("engine", ["fast", "bits"])
@pytest.mark.parametrize("steps", [0, 4, 11])
def test_buffers_swap_in_a_loop(engine, steps):
    def jacobi(x, y, steps):
        old, new = dap.variable(x), dap.variable(y)
        for _ in dap.loop(steps):
            new.set(old + 1)
            old, new = new, old
        return old

    np.testing.assert_array_equal(run(jacobi, steps, engine=engine), X + steps)


def test_variables_swap_under_a_mask():
    def compare_exchange(x, y):
        low, high = dap.variable(x), dap.variable(y)
        with dap.mask(low > high):
            low, high = high, low
        return high * 10 + low

    np.testing.assert_array_equal(run(compare_exchange), np.maximum(X, Y) * 10 + np.minimum(X, Y))


def test_temporaries_and_unread_counters_do_no_harm():
    def busy(x, y):
        global STEPS
        successor = functools.cache(lambda k: k + 1)
        v, k, parts = dap.variable(x), 0, [1, 2]
        for _ in dap.loop(3):
            STEPS += 1
            for k in range(2):
                with dap.mask(v > y):
                    t = successor(k)
                    v += t
        with dap.mask(x > 100):
            while parts:
                v += parts.pop()
        return v + k

    np.testing.assert_array_equal(run(busy), np.where(X > Y, X + 9, X) + 1)
    assert type(STEPS) is int


def rebinds(x, y):
    best = x
    with dap.mask(y < x):
        best = y
    return best + 0  # <- `best`


def counts(x, y):
    steps = 0
    for _ in dap.loop(11):
        steps += 1
    return x / steps  # <- `steps`


def keeps_a_value_from_a_loop_that_may_not_run(x, y):
    k = 1
    for _ in dap.loop(x.sum()):
        k = 2
    return x * k  # <- `k`


def sets_an_attribute_in_a_helper(x, y):
    state = types.SimpleNamespace(table={"k": 1})

    def helper():
        state.table["k"] = 2

    with dap.mask(x > y):
        helper()
    return x * state.table["k"]  # <- `state.table['k']`


def appends(x, y):
    parts = []
    with dap.mask(x > y):
        parts.append(1)
    return x * len(parts)  # <- `parts`


def writes_a_host_array(x, y):
    weights = np.ones(2)
    with dap.mask(x > y):
        weights[0] = 3
    return x * weights[0]  # <- `weights`


def draws_on_the_host(x, y):
    v, rng = dap.variable(x), np.random.default_rng(0)
    for _ in dap.loop(50):
        v += int(rng.random() > 0.9)  # <- `rng`
    return v


def flags_with_none(x, y):
    found = None
    with dap.mask(x > y):  # <- `found`
        found = 1
    return x if found is None else y


def reads_an_alias_of_a_swapped_variable(x, y):
    old, new = dap.variable(x), dap.variable(y)
    first = old
    for _ in dap.loop(3):
        old, new = new, old
    return first + 0  # <- swapped


def returns_under_a_mask(x, y):
    with dap.mask(x > y):  # <- return, break or continue
        return y
    return x


@contextlib.contextmanager
def above(x, y):
    with dap.mask(x > y):  # <- return, break or continue
        yield


def breaks_under_a_wrapped_mask(x, y):
    v = dap.variable(x)
    for k in range(3):
        with above(v, y):
            v -= k
            break
    return v


def zips_a_loop(x, y):
    for _, _ in zip(dap.loop(3), [1, 1, 2], strict=True):  # <- zip
        pass


def counts_in_a_comprehension(x, y):
    return x * len([1 for _ in dap.loop(3)])  # <- comprehensions


def hands_trips_on(x, y):
    def ones():
        for _ in dap.loop(3):  # <- generators
            yield 1

    return x * sum(ones())


def asks_for_a_type(x, y):
    k = 1
    with dap.mask(x > y):
        k = 1.5
    return x if isinstance(k, int) else y  # <- `k`


def adds_into_an_alias(x, y):
    total = x
    total += y
    return total - x  # <- NumPy would have changed


def packs_a_selection(x, y):
    v = dap.variable(x)
    v[x > 2] = y[x < 5]  # <- same mask


def ranges_over_a_run_time_number(x, y):
    for _ in range(x.sum()):  # <- fixed=
        pass


def calls_a_ufunc(x, y):
    return np.sqrt(x)  # <- dap.sqrt


def makes_a_route(x, y):
    return x.move(y.astype(dap.route(0, 1)))  # <- cannot make a route


def indexes_a_row(x, y):
    return x[2]  # <- x[0, 2]


REFUSED = [rebinds, counts, keeps_a_value_from_a_loop_that_may_not_run, appends, flags_with_none]
REFUSED += [sets_an_attribute_in_a_helper, writes_a_host_array, draws_on_the_host, zips_a_loop]
REFUSED += [reads_an_alias_of_a_swapped_variable, returns_under_a_mask, breaks_under_a_wrapped_mask]
REFUSED += [counts_in_a_comprehension, adds_into_an_alias, packs_a_selection, calls_a_ufunc]
REFUSED += [ranges_over_a_run_time_number, makes_a_route, indexes_a_row, hands_trips_on]
REFUSED += [asks_for_a_type]


@pytest.mark.parametrize("function", REFUSED, ids=lambda function: function.__name__)
def test_the_rest_is_refused_at_its_line(function):
    marked = above if function is breaks_under_a_wrapped_mask else function
    lines, first = inspect.getsourcelines(marked)
    [(line, words)] = [(first + n, t.split("# <- ")[1]) for n, t in enumerate(lines) if "# <-" in t]
    with pytest.raises(dap.ProgramError, match=rf"state.py:{line}: .*{re.escape(words.strip())}"):
        run(function, engine="count")


def test_a_changed_global_or_attribute_is_seen_by_the_next_call(monkeypatch):
    class Settings:
        offset = 0

    program, settings = dap.program(lambda x, s: x * GAIN + s.offset), Settings()
    array = dap.Array(engine="bits")
    x = array.load(X)
    np.testing.assert_array_equal(program(x, settings), X * 2)
    monkeypatch.setitem(globals(), "GAIN", 3)
    np.testing.assert_array_equal(program(x, settings), X * 3)
    settings.offset = 1
    np.testing.assert_array_equal(program(x, settings), X * 3 + 1)
    assert array.ledger.cycles == array.executed_cycles


def test_so_is_one_that_a_method_of_a_bundle_of_planes_reads(monkeypatch):
    @dataclass
    class Bundle:
        x: dap.Plane

        def amplified(self):
            return self.x * GAIN

    program, bundle = dap.program(lambda b: b.amplified()), Bundle(dap.Array(engine="bits").load(X))
    np.testing.assert_array_equal(program(bundle), X * 2)
    monkeypatch.setitem(globals(), "GAIN", 3)
    np.testing.assert_array_equal(program(bundle), X * 3)


def test_attributes_that_a_program_never_reads_cause_no_new_trace(capsys):
    class Simulation:
        gain, time = 2, 0

        @dap.program
        def step(self, x):
            print("traced")
            return x * self.gain

        def run(self, x):
            self.x = x
            for self.time in range(3):
                self.x = self.step(self.x)

    Simulation().run(dap.Array(engine="count").load(X))
    assert capsys.readouterr().out == "traced\n"


def test_a_dropped_program_is_freed_and_stays_in_the_ledger():
    array, program = dap.Array(engine="bits"), dap.program(lambda x: x * x)
    program(array.load(X))
    program = weakref.ref(program)
    gc.collect()
    assert program() is None and array.ledger.cycles == array.executed_cycles


def test_counting_skips_the_trips_of_a_loop_that_carries_no_count():
    def walk(n):
        place = dap.variable(0, "int32")
        for _ in dap.loop(n):
            place.set((place + 1) & 63)
        return place

    def cycles(n):
        array = dap.Array(engine="count")
        array.run(dap.program(walk), n)
        return array.ledger.cycles

    least = 2**20
    assert cycles(least + 10**9) - cycles(least) == 10**9 * (cycles(least + 1) - cycles(least)) > 0


def test_counting_follows_loops_whose_lengths_are_arguments():
    def triangle(x, y, n):
        v, left = dap.variable(x), dap.variable(n)
        for i in dap.loop(2, n):
            for _ in dap.loop(i // 2):
                v *= y
        for _ in dap.loop(10**12):
            left -= 3
            dap.until(left < 0)
        return v

    arrays = [dap.Array(engine=engine) for engine in ("count", "bits")]
    for array in arrays:
        result = dap.program(triangle)(array.load(X), array.load(Y), 6)
    assert arrays[0].ledger.cycles == arrays[1].executed_cycles
    np.testing.assert_array_equal(result, X * Y ** (1 + 1 + 2 + 2))
    with pytest.raises(dap.ProgramError, match="depends on the data"):
        run(lambda x, y: triangle(x, y, x.sum()), engine="count")
