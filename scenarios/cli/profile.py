"""`dapsim profile`."""

import json
import linecache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dapsim.errors import InputError
from dapsim.scenarios.cli.run import Changes
from dapsim.scenarios.cli.shared import options
from dapsim.scenarios.output import Output, cost_keys

if TYPE_CHECKING:
    from dapsim.analysis.comparison import Comparison
    from dapsim.profile import Profile

Source = Annotated[
    str, typer.Argument(help="Your own Python script, a scenario, or an earlier run's folder.")
]


@options.flattened
def profile(
    source: Source,
    other: Annotated[
        str | None, typer.Argument(help="A second such source, to compare with the first.")
    ] = None,
    *,
    changes: Changes,
    top: Annotated[int, options.output("The rows of each table.", metavar="N", min=1)] = 10,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Show where a run's cycles go: by section, kind, operation and line. Or compare two runs."""
    from dapsim.scenarios.report import write_report

    name = f"{Path(source).stem}-{'profile' if other is None else f'against-{Path(other).stem}'}"
    found: Profile | Comparison
    with Output(out, "profile", overwrite, name=name) as output:
        if other is None:
            found, settings = profile_of(source, changes)
            write_report(output, f"Profile of {source}", settings=settings, profile=found)
            keys = cost_keys(found.ledger)
        else:
            found, settings = _comparison_of(source, other, changes, output.folder)
            write_report(output, f"{source} against {other}", settings=settings, comparison=found)
            keys = {"comparison": found.to_dict()}
        output.figure("profile.png", lambda: found.plot(top))
        record = output.finish(settings, **keys)
    if not quiet:
        print(f"{found.text(top)}\n\nreport  {output.folder / 'report.html'}")
    return record


def _comparison_of(
    a: str, b: str, changes: Changes, out: Path
) -> tuple["Comparison", dict[str, Any]]:
    """The changes apply to each source that runs now."""
    from dapsim.analysis.comparison import Comparison

    folders = [source for source in (a, b) if _is_folder(source)]
    for source in (a, b):  # a mistake in B should not wait for A to run
        if source not in folders:
            changes.load(source)
        elif out.samefile(source):
            raise InputError(f"the comparison would replace the run in {source}: change --out")
    profiles: list[Profile] = []
    settings: dict[str, Any] = {}
    for letter, source in zip("ab", (a, b), strict=True):
        found, given = profile_of(source, Changes() if folders == [source] else changes)
        profiles.append(found)
        settings |= {f"{letter}.{key}": value for key, value in given.items()}
    return Comparison(profiles[0], profiles[1], (a, b)), settings


def _is_folder(source: str) -> bool:
    from dapsim.scenarios.scenario import bundled_files

    return Path(source).is_dir() and source not in bundled_files()


def profile_of(source: str, changes: Changes) -> tuple["Profile", dict[str, Any]]:
    """The profile in a folder of results, or that of a run made now; and the settings behind it."""
    from dapsim.profile import Profile

    if _is_folder(source):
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
    linecache.checkcache()  # a script may have been edited since this process last quoted it
    return Profile(ledger), {"source": source, **scenario.settings.in_force}
