"""`dapsim profile`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dapsim.errors import InputError
from dapsim.scenarios.cli.run import Changes
from dapsim.scenarios.cli.shared import options
from dapsim.scenarios.output import Output, cost_keys

if TYPE_CHECKING:
    from dapsim.profile import Profile

Source = Annotated[
    str, typer.Argument(help="Your own Python script, a scenario, or an earlier run's folder.")
]


@options.flattened
def profile(
    source: Source,
    *,
    changes: Changes,
    top: Annotated[int, options.output("The rows of each table.", metavar="N", min=1)] = 10,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Show where a run's cycles go: by section, kind, operation and line, with its memory."""
    from dapsim.scenarios.report import write_report

    with Output(out, "profile", overwrite, name=f"{Path(source).stem}-profile") as output:
        found, settings = profile_of(source, changes)
        output.figure("profile.png", lambda: found.plot(top))
        write_report(output, f"Profile of {source}", settings=settings, profile=found)
        record = output.finish(settings, **cost_keys(found.ledger))
    if not quiet:
        print(f"{found.text(top)}\n\nreport  {output.folder / 'report.html'}")
    return record


def profile_of(source: str, changes: Changes) -> tuple["Profile", dict[str, Any]]:
    """The profile in a folder of results, or that of a run made now; and the settings behind it."""
    from dapsim.profile import Profile
    from dapsim.scenarios.scenario import bundled_files

    if Path(source).is_dir() and source not in bundled_files():
        stored = Path(source, "profile.json")
        if changes.given:
            raise InputError(f"{source} holds a finished run: to change it, run it again")
        if not stored.is_file():
            raise InputError(f"{source} has no profile.json: give the folder of a run on the array")
        try:
            return Profile.from_dict(json.loads(stored.read_bytes())), {"source": source}
        except ValueError as error:
            raise InputError(f"{stored}: {error}") from None
    scenario = changes.load(source)
    ledger = scenario.run().cost
    if ledger is None:
        raise InputError(f"{source} does not run on one array, so it has no one profile")
    return Profile(ledger), {"source": source, **scenario.settings.in_force}
