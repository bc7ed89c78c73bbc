"""`dapsim timeline`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from dapsim.scenarios.cli.profile import Source, profile_of
from dapsim.scenarios.cli.run import Changes
from dapsim.scenarios.cli.shared import options
from dapsim.scenarios.output import Output


@options.flattened
def timeline(
    source: Source,
    *,
    jobs: Annotated[int, options.data("Stream this many such runs.", metavar="N")] = 8,
    shown_bytes: Annotated[
        int, options.data("The frame that each job sends to the display.", metavar="N")
    ] = 0,
    arrays: Annotated[int, options.machine("Arrays on the one link.", metavar="N")] = 1,
    buffers: Annotated[int, options.machine("1 is serial; 2 overlaps I/O.", metavar="N")] = 2,
    channel: Annotated[Literal["link", "fast-io"], options.machine("The data's way in.")] = "link",
    link_rate: Annotated[
        float | None, options.machine("Bytes a second.", show_default="the machine's")
    ] = None,
    host_rate: Annotated[float, options.machine("Bytes a second that the host handles.")] = 10e6,
    changes: Changes,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Stream a run's work through the host, link, array and display, and find the bottleneck."""
    from dapsim.scenarios.report import write_report
    from dapsim.timeline import Job, check_job_count, simulate

    check_job_count(jobs)
    with Output(out, "timeline", overwrite, name=f"{Path(source).stem}-timeline") as output:
        profile, settings = profile_of(source, changes)
        job, machine = Job.of(profile.ledger, bytes_shown=shown_bytes), profile.ledger.machine
        if link_rate is not None:
            machine = dataclasses.replace(machine, host_link_bytes_per_second=link_rate)
        system: dict[str, Any] = {"arrays": arrays, "buffers": buffers, "channel": channel}
        system["host_bytes_per_second"] = host_rate
        stream = [job._replace(name=f"job {k + 1}") for k in range(jobs)]
        found = simulate(stream, machine, **system)
        settings |= {"jobs": jobs, "shown_bytes": shown_bytes, **system}
        settings["link_bytes_per_second"] = machine.host_link_bytes_per_second
        output.figure("timeline.png", found.plot)
        output.text("trace.json", json.dumps(found.chrome_trace()))  # one line: it can be long
        write_report(output, f"Timeline of {source}", settings=settings, timeline=found)
        record = output.finish(settings, **found.to_dict())
    if not quiet:
        print(f"{found}\n\nreport  {output.folder / 'report.html'}")
    return record
