"""Imports run one way: scenarios, then algorithms, then the machine."""

import ast
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest

ROOT = Path(__file__).parents[1]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    name = ".".join(parts if parts[0] == "dapsim" else ("dapsim", *parts))
    return name.removesuffix(".__init__")


SOURCES = {
    module_name(path): path
    for folder in ("dapsim", "algorithms", "scenarios")
    for path in (ROOT / folder).rglob("*.py")
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


GRAPH = nx.DiGraph((name, used) for name, path in SOURCES.items() for used in imported(path))


def layer(name):
    return next(
        (n for n in ("algorithms", "scenarios") if name.startswith(f"dapsim.{n}")), "machine"
    )


def test_no_layer_imports_one_above_it():
    rank = ["machine", "algorithms", "scenarios"].index
    assert [(a, b) for a, b in GRAPH.edges if rank(layer(a)) < rank(layer(b))] == []


def test_no_import_leads_back_to_itself():
    assert [c for c in nx.strongly_connected_components(GRAPH) if len(c) > 1] == []


def test_algorithms_use_only_the_public_machine():
    public = {"dapsim", "dapsim.errors", "dapsim.settings"}
    used = {b for a, b in GRAPH.edges if layer(a) == "algorithms" and layer(b) == "machine"}
    assert {name for name in used if name.startswith(("dapsim", "numba"))} <= public


@pytest.mark.parametrize(
    "name", [n for n in SOURCES if n.startswith("dapsim.algorithms.reference.")]
)
def test_the_reference_imports_nothing_of_the_machine(name):
    assert "dapsim" not in nx.descendants(GRAPH, name)


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from dapsim.scenarios.cli import main; main(['--help']); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "scipy", "matplotlib", "networkx", "pydicom", "nibabel"} & set(loaded)
