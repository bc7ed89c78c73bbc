"""`dapsim costs`: the cycles of each operation."""

from dataclasses import replace
from typing import Annotated, Any

from dapsim.display import table_text
from dapsim.errors import InputError
from dapsim.ir import ELEMENTWISE
from dapsim.machine import Rounding, load_machine
from dapsim.micro.table import WORDS, operation_costs
from dapsim.scenarios.cli.shared import options, terminal
from dapsim.scenarios.output import Output


def costs(
    *,
    words: Annotated[
        str, options.machine("Word types, such as int12,fixed4.12,float24.", metavar="LIST")
    ] = ", ".join(WORDS),
    size: Annotated[
        int | None,
        options.geometry(
            "The side of the planes.", metavar="N", min=1, max=8192, show_default="the grid's"
        ),
    ] = None,
    machine: options.MachineName = "dap510",
    mapping: options.Mapping = "crinkle",
    rounding: Annotated[
        Rounding | None, options.machine("How floats round.", show_default="the machine's")
    ] = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """List the cycles of each operation: the lengths of its microcode."""
    hardware = load_machine(machine)
    hardware = replace(hardware, rounding=rounding or hardware.rounding)
    shape = (size or hardware.rows, size or hardware.cols)
    if not (names := words.replace(",", " ").split()):
        raise InputError("--words names no word type: give a list such as int8,float32")
    with Output(out, "costs", overwrite) as output:
        charges = operation_costs(hardware, mapping, names, shape)
        record = output.finish(
            {"machine": hardware, "mapping": mapping, "words": names, "shape": shape},
            operations={name: charge.cycles for name, charge in charges.items()},
            overridden_costs=[
                charge.overridden for charge in charges.values() if charge.overridden
            ],
        )
    if not quiet:
        rows: dict[str, dict[str, Any]] = {name: {} for name in ELEMENTWISE}
        for name, charge in charges.items():
            word, operation = name.rsplit(".", 1)
            rows.setdefault(operation, {})[word] = charge.cycles
        blank = dict.fromkeys(names)
        print(table_text([{"operation": op} | blank | row for op, row in rows.items() if row]))
        print()
        terminal.summarize(
            {
                "machine": f"{hardware.name}, {hardware.rows}x{hardware.cols} PEs, "
                f"rounding: {hardware.rounding}",
                "planes": f"{shape[0]}x{shape[1]}, {mapping} mapping",
                "overridden costs": "\n".join(record["overridden_costs"]),
                "results": output.folder,
            }
        )
    return record
