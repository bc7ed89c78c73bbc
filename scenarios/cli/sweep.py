"""`dapsim sweep`."""

import hashlib
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dapsim import display
from dapsim.errors import InputError
from dapsim.scenarios.cli.run import SOURCE_HELP, Changes, assignment
from dapsim.scenarios.cli.shared import options, terminal
from dapsim.scenarios.output import DEFAULT_PARENT, RESULT, Output, read_result

if TYPE_CHECKING:
    from dapsim.scenarios.scenario import Scenario
    from dapsim.scenarios.sweep import Sweep
    from dapsim.scenarios.sweep.table import Table

POINTS = "points"  # the folder of finished points
SHOWN_ROWS = 30
COMMANDS = ("reconstruct", "denoise", "project")  # these can be swept as a script can
_COMMANDS_OWN = ("weight", "iterations", "seed", "precision", "solver")  # of the shared options

_OUTER_COMMA = re.compile(r",(?![^\[]*\])")
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")


@options.flattened
def sweep(
    scenario: Annotated[
        str, typer.Argument(help=f"{SOURCE_HELP} Or one of the commands {', '.join(COMMANDS)}.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(help="For the script or the command. Put -- before its own options."),
    ] = None,
    *,
    vary: Annotated[
        list[str],
        options.method("Such as weight=0.1,1 or seed=0..9; repeat it.", metavar="KEY=A,B"),
    ],
    changes: Changes,
    workers: Annotated[
        int | None, options.machine("Local processes.", metavar="N", show_default="one a core")
    ] = None,
    scheduler: Annotated[
        str | None, options.machine("Use the Dask cluster here instead.", metavar="ADDRESS")
    ] = None,
    out: options.Out = None,
    overwrite: Annotated[
        bool, options.output("Start afresh, and replace an earlier result.", "--overwrite")
    ] = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Run a scenario at every combination of some settings. The same command resumes it."""
    from dapsim.scenarios.sweep import Sweep

    chosen = _source(scenario, arguments or [], changes)
    varied = _varied(chosen, vary)
    plan = Sweep(chosen, varied)
    name, unfinished = f"{chosen.name}-sweep", f"{POINTS}/unfinished-{plan.fingerprint}"
    out = out or next((mark.parents[1] for mark in DEFAULT_PARENT.glob(f"*/{unfinished}")), None)
    with Output(out, "sweep", overwrite or _extends(plan, out), name=name) as output:
        points = output.folder / POINTS
        points.mkdir(exist_ok=True)
        for point in plan.points if overwrite else ():
            (points / f"{point}.json").unlink(missing_ok=True)
        (output.folder / unfinished).touch()
        try:
            with terminal.progress("points", len(plan.points), quiet) as advance:
                table = plan.run(points, processes=workers, scheduler=scheduler, progress=advance)
        except KeyboardInterrupt:
            print("dapsim: stopped. The same command resumes this sweep", file=sys.stderr)
            raise typer.Exit(130) from None
        settings = {"experiment": chosen.experiment, **chosen.settings.in_force, **varied}
        _write(output, chosen.settings.title, settings, table)
        record = output.finish(
            settings,
            varied=list(varied),
            points=list(plan.points),
            resumed=table.resumed,
            failures=table.failures,
        )
        if not table.failures:
            (output.folder / unfinished).unlink()
    if not quiet:
        _print(table, len(plan.points), output.folder)
    if table.failures:
        print(
            f"dapsim: {len(table.failures)} of {len(plan.points)} points failed, as "
            f"{output.folder / 'failures.csv'} lists. The first: {table.failures[0]['error']}",
            file=sys.stderr,
        )
        raise typer.Exit(1)
    return record


def _source(source: str, arguments: Sequence[str], changes: Changes) -> "Scenario":
    from dapsim.scenarios.scenario import SCRIPT

    if source not in COMMANDS:
        chosen = changes.load(source)
        if arguments and chosen.experiment != SCRIPT:
            raise InputError(f"{source} takes no {arguments[0]!r}: use --set KEY=VALUE or --vary")
        return chosen.changed(arguments=shlex.join(arguments)) if arguments else chosen
    if not arguments:
        raise InputError(f"name the file too, as in: dapsim sweep {source} FILE --vary KEY=A,B")
    own = [f"--{name}={value}" for name, value in changes.given.items() if name in _COMMANDS_OWN]
    line = shlex.join([source, *arguments, *own, *["--check"] * changes.check])
    rest = replace(changes, **dict.fromkeys(_COMMANDS_OWN), check=False)
    script = rest.load(Path(__file__).with_name("swept_command.py"))
    # Saved points go by their settings, so these must tell one version of a scan from another.
    paths = [Path(word.rpartition("=")[2] if word[:1] == "-" else word) for word in arguments]
    inputs = ", ".join(f"{path} of {_checksum(path)}" for path in paths if path.is_file())
    script = script.changed(title=f"dapsim {line}", description=inputs, arguments=line)
    return replace(script, name=source)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return f"SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _varied(scenario: "Scenario", vary: Sequence[str]) -> dict[str, list[Any]]:
    from dapsim.scenarios.sweep import check_point_count

    varied: dict[str, list[Any]] = {}
    for key, texts in map(assignment, vary):
        values = varied.setdefault(key, [])
        for text in filter(None, map(str.strip, _OUTER_COMMA.split(texts))):
            if ends := _RANGE.fullmatch(text):
                numbers = range(int(ends[1]), int(ends[2]) + 1)
                check_point_count(len(numbers))
                values += [scenario.parse(key, str(number)) for number in numbers]
            else:
                values.append(scenario.parse(key, text))
    return varied


def _extends(plan: "Sweep", folder: Path | None) -> bool:
    """Whether the folder's result is a sweep whose every point is in this one."""
    if folder is None or not Path(folder, RESULT).exists():
        return False
    earlier = read_result(folder)
    return earlier.get("command") == "sweep" and set(earlier["points"]) <= plan.points.keys()


def _write(output: Output, title: str, settings: dict[str, Any], table: "Table") -> None:
    from dapsim.scenarios.files.tables import csv_text
    from dapsim.scenarios.report import write_report
    from dapsim.scenarios.sweep.plots import plots

    output.text("sweep.csv", csv_text(table.compared))
    if table.failures:
        output.text("failures.csv", csv_text(table.failures))
    figures = output.figures(plots(table, title))
    tables = {"Failed points": table.failures, "Table": table.compared}
    write_report(
        output, title, settings=settings, tables=tables, figures=figures, summary=table.findings
    )


def _print(table: "Table", points: int, folder: Path) -> None:
    from dapsim.scenarios.sweep.table import SPEEDUP

    changed = {name for setting in table.varied for name in table.changed_by(setting)}
    same = [n for n in table.figures if n not in changed and n != table.cost and points > 1]
    first = [*table.varied, *table.keys, *([table.cost, SPEEDUP] if table.cost else [])]
    names = dict.fromkeys([*first, *display.columns(table.rows)])
    rows = [
        {name: row.get(name) for name in names if name != "title" and name not in same}
        | ({SPEEDUP: f"{row[SPEEDUP]:.3f}"} if row.get(SPEEDUP) else {})
        for row in table.compared[:SHOWN_ROWS]
    ]
    if rows:
        print(display.table_text(rows), end="\n\n")
    terminal.summarize(
        {
            **table.findings,
            "unchanged": ", ".join(same),
            "points": f"{points:,}"
            + f" ({table.resumed:,} had finished before)" * bool(table.resumed),
            "table": f"{folder / 'sweep.csv'} ({len(table.rows):,} rows)",
            "report": folder / "report.html",
        }
    )
