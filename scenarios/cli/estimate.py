"""`dapsim estimate`: what a reconstruction would cost, with no data and no compiling."""

from typing import Annotated, Any

from dapsim.algorithms.method import (
    Method,
)
from dapsim.errors import InputError
from dapsim.scenarios.cli.shared import options, terminal
from dapsim.scenarios.cli.shared.volume_options import VolumeOptions
from dapsim.scenarios.output import Output, cost_keys

ITERATIONS, FAST_ITERATIONS = 100, 5


@options.flattened
def estimate(
    *,
    views: options.Views = None,
    bins: options.Bins = None,
    slices: Annotated[int, options.geometry("The slices of a volume.", metavar="N")] = 1,
    geometry: options.GeometryOptions,
    volume: VolumeOptions,
    attenuated: Annotated[
        bool, options.physics("Count attenuation, with no map at hand.", "--attenuated")
    ] = False,
    physics: options.PhysicsOptions,
    method: Method,
    initial: options.Initial = None,
    machine: options.MachineName = "dap510",
    mapping: options.Mapping = "crinkle",
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Count the cycles, time and memory of a reconstruction, with no data.

    With no data nothing converges, so --iterations is 100 by default, or 5 if fast.
    """
    from dataclasses import replace

    from dapsim.profile import Profile
    from dapsim.scenarios.cli.shared import inputs
    from dapsim.scenarios.cli.shared.publish import describe
    from dapsim.scenarios.files import Header
    from dapsim.scenarios.volume import estimate_volume

    size = bins if geometry.size is None else geometry.size
    if size is None:
        raise InputError("an estimate needs the image's side: add --size N")
    if method.iterations is None:
        count = FAST_ITERATIONS if method.schedule == "fast" else ITERATIONS
        method = replace(method, iterations=count)
    with Output(out, "estimate", overwrite) as output:
        views, bins = (size if n is None else n for n in (views, bins))
        scan = volume.scan(inputs.blank(views, slices, bins, Header()), geometry, physics)
        result = estimate_volume(
            inputs.stand_in(scan, attenuated),
            inputs.started(method, initial),
            machine,
            mapping,
            independent_slices=volume.independent_slices,
        )
        assert result.ledger
        profile = Profile(result.ledger)
        output.json("profile.json", profile.to_dict())
        # A weight that was chosen for blank data means nothing, and does not change the cycles.
        shown = replace(result.method, weight=method.weight, delta=method.delta)
        scan.settings["attenuation"] = physics.attenuation or attenuated
        record = output.finish(
            scan.settings | shown.settings() | {"machine": machine, "mapping": mapping},
            iterations=result.iterations,
            **cost_keys(result.ledger),
            cycles_per_iteration=result.cycles_per_iteration,
            colors=result.colors,
            proven_minimal=result.proven_minimal,
        )
    if not quiet:
        sections = profile.by(lambda account: account.section.partition("/")[0])
        shares = [f"{name} {group.share:.0%}" for name, group in sections.items()][:5]
        terminal.summarize(
            {
                "geometry": scan.describe(),
                "method": f"{describe(shown)}, {result.iterations:,} iterations",
                **terminal.cost_rows(result.ledger, result.cycles_per_iteration),
                "by section": ", ".join(shares),
                "results": output.folder,
            }
        )
    return record
