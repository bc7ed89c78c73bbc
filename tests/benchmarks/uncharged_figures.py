"""The sizes in docs/machine.md of what the ledger does not charge: `uncharged_figures.py`."""

import time
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np

import dapsim as dap
from dapsim.algorithms import Geometry, Method, ParallelBeam, denoise, estimate, reconstruct
from dapsim.algorithms.em.background import with_smooth_background
from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.em.diagnosis import diagnose
from dapsim.algorithms.radar.default_weight import sample
from dapsim.algorithms.radar.speckle_fit import measure_speckle
from dapsim.algorithms.speckle import speckled
from dapsim.array import _priced
from dapsim.micro.isa import Call
from dapsim.micro.program import Step
from dapsim.micro.table import operation_costs
from dapsim.scenarios import phantoms

SIZE = 128
GEM = Method(iterations=163)


@cache
def calls(routine):
    inner = (item for item in routine.code if isinstance(item, Call))
    return sum(call.times * (1 + calls(call.routine)) for call in inner)


def control_unit(name, cycles):
    """How many more cycles there would be at one for each call, and for each round of a repeat."""
    charged = property(lambda step: step.depth * (step.routine.cycles + 1 + calls(step.routine)))
    plain = cycles()
    with patch.object(Step, "cycles", charged), patch("dapsim.array._priced", _priced.__wrapped__):
        print(f"calls and repeats in {name}: {cycles() / plain - 1:.1%}")


def cycles_of(function, shape, word="float32"):
    array = dap.Array(engine="count")
    dap.program(function)(array.load(np.ones(shape), word))
    return array.ledger.cycles - array.ledger.by_kind["I/O"]


def radar_start(z):
    def blur(x, sigma):
        for axis in ("rows", "cols"):
            total = 0.3 * x
            for k in range(1, int(2.5 * sigma + 0.5) + 1):
                pair = x.neighbor(**{axis: k}) + x.neighbor(**{axis: -k})
                total = total + np.exp(-((k / sigma) ** 2) / 2).item() * pair
            x = total
        return x

    clipped = dap.minimum(z, 20 * dap.exp(blur(dap.log(z), 2)))
    return blur(clipped, 1) + (z - clipped)


def cpu(function):
    def once():
        start = time.process_time()
        function()
        return time.process_time() - start

    return min(once() for _ in range(4))


def main():
    head = phantoms.brain(SIZE)
    geometry = Geometry(size=SIZE, views=SIZE, bins=SIZE, pixel_size=head.pixel_size)
    system = ParallelBeam(geometry, head.attenuation)
    problem, _ = phantoms.simulate(system, head.activity, counts=1e6)
    result = reconstruct(problem, GEM)
    total, each = result.ledger.cycles, result.cycles_per_iteration
    print(f"GEM: {result.iterations} iterations of {each:,} cycles, {total:,} in all")

    control_unit("that run", lambda: estimate(system, result.method).ledger.cycles)
    control_unit("float32 a * a + a", lambda: cycles_of(lambda a: a * a + a, (SIZE, SIZE)))
    control_unit("a shift", lambda: cycles_of(lambda a: a.east, (SIZE, SIZE)))
    stack = cycles_of(lambda s: s + s.neighbor(depth=1), (16, 32, 32), "int8")
    print(f"three addresses a plane in an int8 addition along the depth: {3 * 16 / stack:.1%}")
    flip = cycles_of(lambda x: x[:, ::-1], (SIZE // 2, SIZE))
    print(f"reversing half the views: {flip:,} cycles, {flip / each:.2%} of an iteration")
    costs = operation_costs(words=["float32"])
    flop = (costs["float32.add"].cycles + costs["float32.mul"].cycles) / 2 / 1024  # on 32x32 PEs
    fft = SIZE * 2.5 * 2 * SIZE * np.log2(2 * SIZE) * flop
    print(f"a real FFT of each padded view: {fft:,.0f} cycles, {fft / each:.1%} of an iteration")
    peak = result.ledger.memory.bits
    print(f"copying all memory in use: {2 * peak:,} cycles, {2 * peak / each:.1%} of an iteration")

    noise = np.random.default_rng(0).poisson(5.0, problem.counts.shape)
    noisy = replace(problem, counts=problem.counts + noise, background=noise[::-1] * 1.0)
    whole = cpu(lambda: reconstruct(problem, GEM, array=dap.Array(threads=1)))
    for name, part in {
        "the default weight, with the outlier survey": lambda: with_defaults(Method(), [problem]),
        "smoothing a background": lambda: with_smooth_background(noisy, Method()),
        "the fit check": lambda: diagnose(problem),
    }.items():
        print(f"{name}: {cpu(part) / whole:.1%} of that run's host time")

    scene = np.ones((SIZE, SIZE))
    scene[:, SIZE // 2 :] = 4
    image = speckled(scene, correlation=0.4)
    start, radar = cycles_of(radar_start, image.shape), denoise(image).ledger.cycles
    search = cpu(lambda: measure_speckle(sample(abs(image) ** 2)))
    print(f"measuring the speckle: {search / cpu(lambda: denoise(image)):.1%} of the host time")
    print(f"radar's start image: {start:,} cycles, {start / radar:.2%} of {radar:,}")


if __name__ == "__main__":
    main()
