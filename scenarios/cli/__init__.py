"""The `dapsim` command. Each subcommand is one module here, and a plain Python function too.

A subcommand imports what is heavy inside its function, so that its `--help` stays quick.
"""

from __future__ import annotations

import ast
import atexit
import gc
import importlib
import io
import sys
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Annotated

import typer

from dapsim.errors import InputError

COMMANDS: list[str] = [
    # in the order that --help lists them
    "run",
    "reconstruct",
    "denoise",
    "project",
    "estimate",
    "color",
    "costs",
    "profile",
    "timeline",
    "sweep",
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from dapsim.scenarios.output import release

        print(f"dapsim {release()}")
        raise typer.Exit


def _dapsim(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and stop."
        ),
    ] = False,
) -> None:
    """A virtual DAP: run per-PE programs on a bit-serial SIMD array, and count every cycle."""


def application(loaded: Container[str] = COMMANDS) -> typer.Typer:
    """Only the `loaded` commands are imported. The others are there to be listed."""
    app = typer.Typer(
        callback=_dapsim,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in COMMANDS:
        if name in loaded:
            app.command()(getattr(importlib.import_module(f"{__name__}.{name}"), name))
        else:
            app.command(name, help=_docstring(name))(lambda: None)
    return app


def _docstring(command: str) -> str | None:
    module = ast.parse(Path(__file__).with_name(f"{command}.py").read_bytes())
    functions = (node for node in module.body if isinstance(node, ast.FunctionDef))
    return ast.get_docstring(next(node for node in functions if node.name == command))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line. The status is 0, 2 for bad input, or 130 after Ctrl-C."""
    if arguments is None:
        _own_the_process()
    named = [word for word in arguments or sys.argv[1:] if word in COMMANDS]
    try:
        application(named[:1])(arguments, prog_name="dapsim")
    except SystemExit as stop:
        return int(stop.code or 0)
    except InputError as error:
        return _refuse(str(error))
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _refuse("this computer ran out of memory: use a smaller size, or fewer slices")
    return 0


def _own_the_process() -> None:
    # Nearly all objects are the libraries', so searching them for garbage only wastes time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _refuse(message: str) -> int:
    print(f"dapsim: {message}", file=sys.stderr)
    return 2
