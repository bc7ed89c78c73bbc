"""What commands show while they run, and when they finish."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping

from dapsim.display import readable
from dapsim.ledger import Ledger
from dapsim.scenarios.output import cost_keys


@contextlib.contextmanager
def progress(what: str, total: int | None, quiet: bool = False) -> Iterator[Callable[[], None]]:
    """A bar on standard error, and the function that advances it, from any thread."""
    from rich import progress as bars
    from rich.console import Console

    columns = [bars.TextColumn(what), bars.BarColumn(), bars.MofNCompleteColumn()]
    clock = bars.TimeRemainingColumn(elapsed_when_finished=True) if total else None
    with bars.Progress(
        *columns, clock or bars.TimeElapsedColumn(), console=Console(file=sys.stderr), disable=quiet
    ) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)
        bar.update(task, total=total or bar.tasks[0].completed)


def duration(seconds: float) -> str:
    return f"{seconds:.4g} s" if seconds < 1000 else f"{seconds:,.0f} s"


def cost_rows(ledger: Ledger | None, cycles_per_iteration: float | None = None) -> dict[str, str]:
    """The rows of a summary that say what a run cost."""
    if ledger is None:
        return {}
    machine, bits = ledger.machine, ledger.memory.bits
    rows = {
        "cycles": f"{ledger.cycles:,}",
        f"time on {machine.name}": duration(ledger.seconds),
        "memory per PE": f"{bits:,} of {machine.memory_bits:,} bits",
    }
    if not ledger.fits:
        holder = next(iter(ledger.presets_that_fit()), None)
        rows["memory per PE"] += (
            f": it does not fit\nthe run needs more memory than {machine.name} had; "
        )
        rows["memory per PE"] += f"{holder} would hold it" if holder else "no preset would hold it"
    if cycles_per_iteration:
        rows["cycles"] += f" ({cycles_per_iteration:,.0f} an iteration)"
        rows[f"time on {machine.name}"] += (
            f" ({duration(cycles_per_iteration / machine.clock_hz)} an iteration)"
        )
    if ledger.joules is not None:
        rows[f"energy on {machine.name}"] = f"{ledger.joules:.4g} J"
    if overridden := cost_keys(ledger)["overridden_costs"]:
        rows["overridden costs"] = "\n".join(overridden)
    return rows


def summarize(rows: Mapping[str, object]) -> None:
    """Print labelled text, leaving out what is empty."""
    width = max(len(label) for label, text in rows.items() if text)
    for label, text in rows.items():
        if text:
            print(readable(f"{label:{width}}  {text}").replace("\n", "\n" + " " * (width + 2)))
