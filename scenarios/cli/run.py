"""`dapsim run`, and the options that change a scenario, which other commands take too."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dapsim import display
from dapsim.algorithms.method import (
    ITERATIONS,
    PRECISION,
    WEIGHT,
    SolverName,
)
from dapsim.algorithms.result import AGREEMENT
from dapsim.array import EngineName
from dapsim.errors import InputError
from dapsim.machine import Mapping as Layout
from dapsim.scenarios.cli.shared import options, terminal
from dapsim.scenarios.output import Output, cost_keys, result_keys
from dapsim.settings import read_settings

if TYPE_CHECKING:
    from dapsim.scenarios.scenario import Outcome, Scenario

SOURCE_HELP = "A bundled scenario's name, a TOML file, or your own Python script."


@dataclass(frozen=True)
class Changes:
    """What is not given stays as the scenario has it."""

    set: Annotated[
        list[str] | None, options.method("Change any setting; repeat it.", metavar="KEY=VALUE")
    ] = None
    weight: Annotated[float | None, replace(WEIGHT, otherwise=None)] = None
    iterations: Annotated[int | None, replace(ITERATIONS, otherwise=None)] = None
    seed: Annotated[int | None, options.method("The noise's seed.", metavar="N")] = None
    precision: Annotated[int | str | None, PRECISION] = None
    machine: Annotated[
        str | None, options.machine("A preset, or a TOML file.", metavar="NAME|FILE")
    ] = None
    grid: Annotated[
        str | None, options.machine("That machine with other PEs: 64, or 32x64.", metavar="SIDE")
    ] = None
    mapping: Annotated[Layout | None, options.machine("Blocks of pixels, or tiles.")] = None
    engine: Annotated[
        EngineName | None,
        options.machine("Compiled loops, a GPU, the microcode, or no data at all."),
    ] = None
    solver: Annotated[SolverName | None, options.machine("The array, or float64 NumPy.")] = None
    check: options.Check = False

    @property
    def given(self) -> dict[str, Any]:
        return {k: v for k, v in asdict(self).items() if v is not None and v is not False}

    def load(self, source: str | Path) -> "Scenario":
        from dapsim.scenarios.scenario import load_scenario

        scenario = load_scenario(source)
        values = self.given
        for key, text in map(assignment, values.pop("set", [])):
            values[key] = scenario.parse(key, text)
        return scenario.changed(**values)


def assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{text!r} has no value: write KEY=VALUE, such as weight=0.1")
    return key.strip().replace("-", "_"), value.strip()


@options.flattened
def run(
    scenario: Annotated[str | None, typer.Argument(help=SOURCE_HELP)] = None,
    *,
    changes: Changes,
    copy: Annotated[
        Path | None, options.output("Only copy its file here, for you to edit.", metavar="FILE")
    ] = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any] | None:
    """Run a scenario, for its figures, arrays and report. Alone, list the bundled ones."""
    if scenario is None:
        _list()
        return None
    if copy:
        _copy(scenario, copy, changes)
        return None

    from rich.console import Console
    from rich.markup import escape

    from dapsim.profile import Profile
    from dapsim.scenarios.files.tables import csv_text
    from dapsim.scenarios.report import write_report

    chosen = changes.load(scenario)
    settings = {"experiment": chosen.experiment, **chosen.settings.in_force}
    with Output(out, "run", overwrite, name=chosen.name) as output:
        status = Console(stderr=True, quiet=quiet).status(f"Running {escape(chosen.name)}")
        with status:
            outcome = chosen.run()
            figures = output.figures(outcome.figures)
        for name, values in outcome.arrays.items():
            output.array(f"{name}.npy", values)
        title = chosen.settings.title
        output.text("table.csv", csv_text([{"title": title, **row} for row in outcome.rows]))
        summary = terminal.cost_rows(outcome.cost) | {"cross-check": _worst_verdict(outcome)}
        write_report(
            output,
            title,
            outcome.runs,
            description=chosen.settings.description,
            settings=settings,
            tables={"Table": outcome.rows},
            figures=figures,
            summary=summary,
            profile=Profile(outcome.ledger) if outcome.ledger else None,
        )
        record = output.finish(settings, **_keys(outcome))
    if not quiet:
        print(f"{title}\n\n{display.table_text(outcome.rows)}\n")
        terminal.summarize({**summary, "report": output.folder / "report.html"})
    return record


def _worst_verdict(outcome: "Outcome") -> str | None:
    results = [run.result for run in outcome.runs.values() if run.result.verdict]
    results.sort(key=lambda result: (result.check_error or 0) / AGREEMENT[result.method.precision])
    return results[-1].verdict if results else None


def _keys(outcome: "Outcome") -> dict[str, Any]:
    runs = {
        label: result_keys(run.result) | {"objective": run.result.objective}
        for label, run in outcome.runs.items()
    }
    check = None if outcome.check_error is None else {"relative_error": outcome.check_error}
    keys = {**cost_keys(outcome.cost), "check": check, "rows": outcome.rows, "runs": runs or None}
    return keys | outcome.summary


def _list() -> None:
    from dapsim.scenarios.scenario import bundled_files

    files = bundled_files()
    terminal.summarize({name: read_settings(path)["description"] for name, path in files.items()})
    print("\nRun one with `dapsim run NAME`. Add `--copy FILE` for a copy to change.")


def _copy(scenario: str, target: Path, changes: Changes) -> None:
    from dapsim.scenarios.scenario import scenario_file

    if changes.given:
        raise InputError("--copy takes the file as it is: leave out the changes, and edit the copy")
    original = scenario_file(scenario)
    text = original.read_bytes()
    target = target / original.name if target.is_dir() else target
    if target.exists():
        raise InputError(f"{target} exists already: choose another name for the copy")
    target.write_bytes(text)
    print(f"Edit {target}, then: dapsim run {target}")
