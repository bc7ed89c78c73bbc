"""`python tests/benchmarks/run.py [PART ...]` times every feature. Run it on a quiet machine."""

import contextlib
import io
import sys
import tempfile
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

import handwritten
import numpy as np
from clock import SPECT, best, command, per_iteration, scan, show
from manual import ROOT, run_page
from radar_scenes import speckle
from volumes import head
from volumes import scan as volume_scan

import dapsim as dap
from dapsim.algorithms import Blur, Method, color_lattice, denoise, estimate, reconstruct
from dapsim.algorithms.method import PENALTY_NAMES
from dapsim.scenarios import phantoms

SIZES = (50, 97, 128, 200, 384, 600)
VIEWS = 96
OUT = ["--out", "out", "--overwrite"]
MACHINE = "mpp"  # its memory holds the largest attenuation tables
BLUR = Blur(4, 0.04, 200)
PLATE = [(0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)]


def iteration(problem, penalty="none", solver="array", engine="fast", **settings):
    method = Method(penalty, iterations=10**6, **settings)
    array = dap.Array(MACHINE, engine=engine)
    return per_iteration(
        lambda tick: reconstruct(problem, method, array=array, solver=solver, callback=tick)
    )


def chip(size):
    return (1 + phantoms.brain(size).activity) * speckle((size, size))


def peers():
    import peer

    peer.main()


def gpu():
    import gpu_figures

    gpu_figures.main()


def features():
    cases = {name: partial(iteration, penalty=name) for name in PENALTY_NAMES}
    cases |= {
        "simulated annealing": partial(iteration, penalty="weak-membrane", anneal="simulated"),
        "divergence, per-color": partial(iteration, penalty="divergence", schedule="per-color"),
        "8 subsets": partial(iteration, subsets=8),
        **{f"{bits} bits": partial(iteration, precision=bits) for bits in (16, 24, 64)},
        "reference solver": partial(iteration, solver="reference"),
    }
    problems = {size: scan(size, VIEWS) for size in SIZES}
    rows = [{"": name} | {n: 1e3 * run(problems[n]) for n in SIZES} for name, run in cases.items()]

    def radar(size):
        return per_iteration(lambda tick: denoise(chip(size), iterations=10**6, callback=tick))

    others = {
        "no attenuation": lambda size: iteration(scan(size, VIEWS, attenuated=False)),
        "blur": lambda size: iteration(scan(size, VIEWS, blur=BLUR)),
        "radar": radar,
    }
    rows += [{"": name} | {n: 1e3 * run(n) for n in SIZES} for name, run in others.items()]
    show(f"Milliseconds an iteration, with attenuation and {VIEWS} views", rows)

    def once(size):
        return reconstruct(problems[size], Method("none", iterations=1), array=dap.Array(MACHINE))

    wholes = {
        "set-up and 1 iteration": once,
        "estimate": lambda size: estimate(problems[size].system, Method(iterations=50)),
        "colour the plate's torus": lambda size: color_lattice((size, size), PLATE, True),
    }
    rows = [{"": k} | {n: 1e3 * best(partial(f, n), 0.2) for n in SIZES} for k, f in wholes.items()]
    show("Milliseconds a call, after the first", rows)


def sizes():
    rows = []
    for size in (64, 96, 97, 127, 128, 129, 200, 256, 383, 384):
        cases = {
            "attenuated": (size, True),
            "not": (size, False),
            "not, views a multiple of 4": (4 * round(size / 4), False),
        }
        row = {"size and views": size}
        for name, (views, attenuated) in cases.items():
            row[name] = 1e12 * iteration(scan(size, views, attenuated)) / (size**2 * views)
        rows.append(row)
    show("ML-EM: picoseconds for each pixel and view", rows)


def bits():
    with contextlib.redirect_stdout(io.StringIO()):
        life = run_page(ROOT / "docs" / "tutorial.md")["life"]
    dap510 = dap.load_machine("dap510")
    pes = [("alu_bits", 4), ("alu_bits", 8), ("neighbors", 8)]
    machines = {"dap510": dap510} | {f"{k} = {n}": replace(dap510, **{k: n}) for k, n in pes}
    machines |= {"dap610": "dap610", "mpp": "mpp"}
    soup = np.random.default_rng(0).random((64, 64)) < 0.3

    def iterations(problem, count):
        return partial(reconstruct, problem, Method("divergence", 1, iterations=count))

    jobs = {f"{size}x{size}": iterations(scan(size, size), 10) for size in (16, 50, 64, 97)}
    jobs["32x32x16"] = iterations(volume_scan(head, 32, 16, 1e6)[0], 3)
    jobs["Life"] = lambda array: life(array.load(soup), 10_000).read()

    def ratio(job, machine):
        arrays = []

        def run():
            arrays[:] = [dap.Array(machine, engine="bits")]
            job(array=arrays[0])

        host = best(run, 1)
        return arrays[0].ledger.seconds / host

    rows = [
        {"": name} | {title: ratio(job, machine) for title, job in jobs.items()}
        for name, machine in machines.items()
    ]
    show("The bit engine: the simulated machine's time over the host's", rows)


@dap.program(edges="cyclic")
def heat(start, rate, steps):
    u = dap.variable(start)
    for _ in dap.loop(steps):
        in_depth = u.neighbor(depth=-1) + u.neighbor(depth=1)
        u += rate * (u.north + u.south + u.east + u.west + in_depth - 6 * u)
    return u


def examples():
    with contextlib.redirect_stdout(io.StringIO()):
        tutorial = run_page(ROOT / "docs" / "tutorial.md") | {"heat": heat}
    rng, rows = np.random.default_rng(0), []
    soup, source = rng.random((512, 512)) < 0.3, rng.random((512, 512), np.float32)
    jobs = {
        "life": (soup, (1000,), tutorial["numpy_life"]),
        "poisson": (source, (1.9, 0.0, 200), handwritten.numpy_poisson),
        "heat": (rng.random((128,) * 3, np.float32), (0.1, 100), handwritten.numpy_heat),
    }
    for threads in (1, 2):
        array = dap.Array(MACHINE, threads=threads)
        written = handwritten.programs(parallel=threads > 1)
        for (name, (data, args, plain)), by_hand in zip(jobs.items(), written, strict=True):

            def ours(data, *args, program=tutorial[name], array=array):
                return program(array.load(data), *args).read()

            sides = {"dapsim": ours, "plain numba": by_hand, "NumPy": plain}
            for side in sides.values():
                np.testing.assert_allclose(side(data, *args), ours(data, *args), 1e-3)
            times = {k: 1e6 * best(partial(f, data, *args)) / args[-1] for k, f in sides.items()}
            rows.append({"": name, "threads": threads} | times)
    show("Microseconds a step at 512x512, or for heat at 128x128x128", rows)

    array = dap.Array()

    def plane(size, dtype):
        return array.load(rng.random((size, size)) < 0.5, dtype)

    calls = {
        "life, 100 steps": lambda n: partial(tutorial["life"], plane(n, "bool"), 100),
        "poisson, 100": lambda n: partial(tutorial["poisson"], plane(n, "float32"), 1.9, 0.0, 100),
        "ising, 100": lambda n: partial(tutorial["ising"], plane(n, "int8"), 0.4, 1, 100),
        "cannon": lambda n: partial(tutorial["multiply"], array, *rng.random((2, n, n))),
        "components": lambda n: partial(tutorial["components"], plane(n, "bool")),
    }
    rows = [{"": k} | {n: 1e3 * best(call(n), 0.1) for n in SIZES} for k, call in calls.items()]
    show("The tutorial's programs: milliseconds a call", rows)

    small = dap.program(lambda x, a: a * (x.north + x.south + x.east + x.west))
    call = partial(small, plane(32, "float32"), 0.25)
    print(
        f"\nA small program on 32x32: {1e3 * best(lambda: timeit.timeit(call, number=1000)):.1f} us"
    )


def commands():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def warm(line, repeats=2):
            words = [*line.split(), *([] if line == "--help" else OUT)]
            return min(command(folder, *words)[0] for _ in range(repeats))

        scanner = f"--machine {MACHINE} --attenuation mu{{n}}.npy --pixel-size {{pixel}}"
        solve = f"reconstruct counts{{n}}.npy --size {{n}} {scanner}"
        lines = {
            "project": f"project body{{n}}.npy --views {VIEWS} {scanner}",
            "reconstruct, by default": solve,
            **{name: f"{solve} --penalty {name} --iterations 50" for name in PENALTY_NAMES},
            "weak-membrane, annealed": f"{solve} --penalty weak-membrane",
            "blur": f"{solve} --iterations 50 --blur 4,0.04 --radius 200",
            "8 subsets": f"{solve} --iterations 10 --subsets 8",
            "--check": f"{solve} --iterations 10 --check",
            "--engine bits": f"{solve} --iterations 1 --engine bits",
            "denoise, by default": "denoise chip{n}.npy",
            "color": "color --shape {n}x{n}",
            "estimate": "estimate --size {n} --attenuated",
        }
        pixels = {}
        for n in SIZES:
            body, mu, pixels[n], _ = phantoms.brain(n)
            arrays = {"body": body, "mu": mu, "counts": scan(n, VIEWS).counts, "chip": chip(n)}
            for name, values in arrays.items():
                np.save(folder / f"{name}{n}.npy", values)
        rows = [
            {"": name} | {n: warm(line.format(n=n, pixel=pixels[n])) for n in SIZES}
            for name, line in lines.items()
        ]
        show("Seconds a command, warm; 50 iterations of each penalty", rows)

        bundled = sorted(path.stem for path in (ROOT / "scenarios" / "bundled").glob("*.toml"))
        lines = ["--help", "costs", "estimate --size 2048 --machine mpp"]
        lines += [f"run {name}" for name in bundled]
        show("Seconds, warm", [{"": line, "seconds": warm(line, 3)} for line in lines])

        if SPECT.is_dir():
            line = (
                "--slice 32 --penalty divergence --weight 1 --iterations 50 --overwrite --out out"
            )
            rods = partial(command, folder, "reconstruct", SPECT / "input.hs")
            cold, again = (rods(*line.split(), DAPSIM_CACHE="cache")[0] for _ in range(2))
            print(f"\nSTIR's slice 32: {cold:.1f} s cold, {again:.1f} s warm")
            print(f"Its whole volume, by default: {min(rods()[0] for _ in range(2)):.1f} s")


PARTS = {part.__name__: part for part in (peers, features, sizes, bits, examples, commands, gpu)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown parts {sorted(unknown)}: choose from {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
