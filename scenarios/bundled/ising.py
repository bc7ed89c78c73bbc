"""The 3-D Ising model in a random field, sampled by the heat-bath method.

Each site of a periodic cube has a spin s of +1 or -1, and a fixed field f of +h or -h. The energy
is the sum of -s s' over neighbouring pairs, plus the sum of -f s over sites. On the array a spin is
one bit, true for +1, and so is the sign of a field.

Spins that are updated at the same time must not be neighbours. So the cube is stored sheared: site
(z, r, c) lies in plane (z + r + c) % size of a stack, at row r and column c. All six neighbours of
a site are then in the planes before and after its own, and every PE has a spin to update at every
step. If the size is even, the planes are the two colours of a checkerboard in turn.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import dapsim as dap
from dapsim.algorithms.method import Seed
from dapsim.scenarios.bundled._ising_check import Series, estimate, numpy_heat_bath
from dapsim.scenarios.scenario import Base, Outcome, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RELIABLE = 50  # correlation times that a run must last for its error bars to be trusted


class Settings(Base):
    machine: str = "icl-dap"
    size: int = Field(64, ge=2, le=256)
    field: float = Field(1.0, ge=0, le=1000)
    temperatures: tuple[Annotated[float, Field(ge=0.01, le=1e6)], ...] = Field(
        (2.5, 3.25, 5.5, 7.0), min_length=1, max_length=256
    )
    warm_up: int = Field(50, ge=0, le=10**6)
    sweeps: int = Field(400, ge=2, le=10**6)
    seed: Seed = 0
    check: bool = True


@dap.program(edges="cyclic", fixed=["warm_up", "sweeps"])
def simulate(
    field_up: dap.Plane, table: dap.Plane, seed: int, stream: int, warm_up: int, sweeps: int
) -> tuple[dap.Plane, list[dap.Variable]]:
    """Start with all spins up. Give the last spins, and the counts of `measure` for each sweep."""
    with dap.section("seeding"):
        generator = dap.random.Lagged.seeded(field_up.shape[1:], seed, stream)
    up = dap.variable(dap.full(field_up.shape, True))
    limits = [table[0, n] for n in range(7)]
    for _ in dap.loop(warm_up):
        sweep(up, field_up, limits, generator)
    side = math.ceil(math.sqrt(sweeps))  # a square takes less of each PE's memory than a row
    records = [dap.variable(dap.zeros((side, side), "int32")) for _ in range(3)]
    for t in dap.loop(sweeps):
        sweep(up, field_up, limits, generator)
        with dap.section("measurement"):
            for record, count in zip(records, measure(up, field_up), strict=True):
                record[t // side, t % side] = count
    return up, records


def sweep(
    up: dap.Variable, field_up: dap.Plane, limits: list[dap.Plane], generator: dap.random.Lagged
) -> None:
    """Draw every spin anew. It follows its field if a random word is below a limit, which depends
    only on how many of its neighbours point the same way as that field."""
    size = up.shape[0]
    with dap.section("sweep"):
        for k in dap.loop(size):
            with dap.section("neighbors"):
                before, after, field = up[(k - 1) % size], up[(k + 1) % size], field_up[k]
                around = before, before.north, before.west, after, after.south, after.east
                along = sum(spin == field for spin in around)
            with dap.section("limit"):
                limit = dap.variable(limits[0].broadcast(field.shape))
                for n in range(1, 7):
                    with dap.mask(along == n):
                        limit.set(limits[n])
            with dap.section("random"):
                word = generator.bits()
            with dap.section("decision"):
                up[k] = (word < limit) == field


def measure(up: dap.Plane, field_up: dap.Plane) -> list[dap.Plane]:
    """Count the spins that are up, the spins along their fields, and the pairs that are alike."""
    after = up.neighbor(depth=1)
    alike = (up == after) + (up == after.south) + (up == after.east)
    return [up.sum(), (up == field_up).sum(), alike.sum()]


def heat_bath_limits(temperature: float, field: float) -> NDArray[np.uint32]:
    """The chance that a spin follows its field if 0 to 6 neighbours do, in units of 2**-32."""
    pull = 2 * np.arange(7) - 6 + field
    chance = (1 + np.tanh(pull / temperature)) / 2
    return np.asarray(np.minimum(np.rint(chance * 2**32), 2**32 - 1), np.uint32)


def sheared(cube: NDArray[Any], direction: int = 1) -> NDArray[Any]:
    """A cube as the array holds it. A direction of -1 undoes that."""
    size = len(cube)
    k, r, c = np.ogrid[:size, :size, :size]
    return np.asarray(cube[(k - direction * (r + c)) % size, r, c])


def run(settings: Settings) -> Outcome:
    host_random = np.random.default_rng(settings.seed)
    signs = 2 * host_random.integers(2, size=(settings.size,) * 3, dtype=np.int8) - 1
    array = settings.array()
    field_up = array.load(sheared(signs > 0), name="fields")
    rows: list[Row] = []
    spins, series = [], []
    for stream, temperature in enumerate(settings.temperatures):
        before = array.ledger
        last, found = _on_array(settings, array, field_up, temperature, stream)
        case = {"temperature": temperature, "solver": "array"}
        rates = _rates(settings, array.ledger - before)
        if settings.engine == "count":
            rows.append(case | rates)
            continue
        spins.append(last)
        series.append(found)
        rows.append(ours := case | _averages(found) | rates)
        if settings.check:
            fields, lengths = (
                settings.field * signs.astype(float),
                (settings.warm_up, settings.sweeps),
            )
            theirs = _averages(numpy_heat_bath(fields, temperature, *lengths, host_random))
            rows.append(case | {"solver": "numpy"} | theirs | {"sigmas": _sigmas(ours, theirs)})
    outcome = Outcome(rows, keys=("temperature", "solver"), ledger=array.ledger)
    if spins:
        outcome.arrays = {"fields": signs, "spins": np.array(spins), "series": np.array(series)}
        outcome.figures = {"ising": partial(_figure, settings, rows, spins)}
    return outcome


def _on_array(
    settings: Settings, array: dap.Array, field_up: dap.Plane, temperature: float, stream: int
) -> tuple[NDArray[np.int8], Series]:
    table = array.load(heat_bath_limits(temperature, settings.field), name="limits")
    seed, sweeps = settings.seed % 2**32, settings.sweeps
    up, records = simulate(field_up, table, seed, stream, settings.warm_up, sweeps)
    ups, along, alike = (record.read().ravel()[:sweeps] / up.size for record in records)
    energy = -(2 * alike - 3) - settings.field * (2 * along - 1)
    return 2 * sheared(up.read(), -1).astype(np.int8) - 1, Series(energy, 2 * ups - 1)


def _rates(settings: Settings, ledger: dap.Ledger) -> Row:
    """Spins updated in a second of the machine's time, without and with the measurements."""
    cycles = ledger.by(lambda account: account.section.split("/")[0])
    clock, volume = ledger.machine.clock_hz, settings.size**3
    updating = cycles["sweep"] / (settings.warm_up + settings.sweeps)
    measuring = cycles["measurement"] / settings.sweeps
    return {
        "spins_per_second": volume * clock / updating,
        "with_measurement": volume * clock / (updating + measuring),
    }


def _averages(series: Series) -> Row:
    energy, magnetization = estimate(series.energy), estimate(abs(series.magnetization))
    slowest = max(energy.correlation_time, magnetization.correlation_time)
    return {
        "energy": energy.mean,
        "energy_error": energy.error,
        "magnetization": magnetization.mean,
        "magnetization_error": magnetization.error,
        "reliable": len(series.energy) >= RELIABLE * slowest,
    }


def _sigmas(ours: Row, theirs: Row) -> float | None:
    """The larger of the differences in energy and in magnetisation, in standard errors."""
    return max(
        (
            abs(ours[name] - theirs[name]) / error
            for name in ("energy", "magnetization")
            if (error := math.hypot(ours[f"{name}_error"], theirs[f"{name}_error"]))
        ),
        default=None,
    )


def _figure(settings: Settings, rows: list[Row], spins: list[NDArray[np.int8]]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, axes = pictures.figure(2, 2, size=(8.4, 7.2))
    labels = {"energy": "energy per spin", "magnetization": "|magnetisation| per spin"}
    for panel, (name, label) in zip(axes[0], labels.items(), strict=True):
        for solver, style in (("array", {"fmt": "o"}), ("numpy", {"fmt": "x", "markersize": 10})):
            own = [row for row in rows if row["solver"] == solver]
            if own:
                x, y, error = (
                    [r[key] for r in own] for key in ("temperature", name, f"{name}_error")
                )
                panel.errorbar(x, y, error, label=solver, **style)
        if doubtful := [(row["temperature"], row[name]) for row in rows if not row["reliable"]]:
            ring = {"markersize": 16, "fillstyle": "none", "label": "needs more sweeps"}
            panel.plot(*zip(*doubtful, strict=True), "ko", **ring)
        panel.set(xlabel="temperature", ylabel=label)
    axes[0, 0].legend()
    temperatures = settings.temperatures
    for panel, chosen in zip(
        axes[1], (np.argmin(temperatures), np.argmax(temperatures)), strict=True
    ):
        panel.imshow(spins[chosen][0], cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        panel.set(title=f"a slice at temperature {temperatures[chosen]:g}", xticks=[], yticks=[])
    size, rate = settings.size, rows[0]["spins_per_second"] / 1e6
    figure.suptitle(
        f"{pictures.literal(settings.title)}\n{size}x{size}x{size} spins in fields of "
        f"±{settings.field:g}, {rate:.3g} million updates a second"
    )
    return figure
