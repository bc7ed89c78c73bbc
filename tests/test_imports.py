"""Imports run one way: between the three floors, and between the folders of each."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest

ROOT = Path(__file__).parents[1]
PLUMBING = {"dapsim.errors", "dapsim.settings"}  # beside the machine, and no part of it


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


GRAPH = nx.DiGraph(
    (name, used) for name, path in SOURCES.items() for used in imported(path) if used in SOURCES
)

# Each floor's folders and modules, from the top down. One may import only those listed after it.
FLOORS = {
    "dapsim.scenarios": (
        "cli cli.shared sweep bundled report script simulation scenario volume files output "
        "figures phantoms film host"
    ),
    "dapsim.algorithms": (
        "radar em solve result reference radar_problem speckle constraints method systems "
        "penalties coloring sums problem"
    ),
    # The tools for looking inside an array come first, as they take one.
    "dapsim": (
        "bits.custom "
        "bits.stepper micro.listing micro.table analysis timeline profile array ledger library "
        "language gpu bits fast count engine costs analysis.events micro tuning machine routes "
        "ir dtypes display cache settings errors"
    ),
}
ORDER = [
    unit
    for floor, names in FLOORS.items()
    for unit in (floor, *(f"{floor}.{name}" for name in names.split()))
]
# `import dapsim` gives the public names, which the tools are free to use.
ORDER.insert(ORDER.index("dapsim.micro.table"), ORDER.pop(ORDER.index("dapsim")))
MACHINE = {name for name in SOURCES if not name.startswith(tuple(FLOORS)[:2])}


def rank(module):
    """Its own place in the order, or else its folder's. A floor's new parts must be listed."""
    while module not in ORDER:
        module = module.rpartition(".")[0]
        assert module not in FLOORS, "add the new module or folder to FLOORS"
    return ORDER.index(module)


def upward(imports):
    return [(module, used) for module, used in imports if rank(used) < rank(module)]


def test_imports_run_downward():
    assert upward(GRAPH.edges) == []


@pytest.mark.parametrize(
    "wrong",
    [
        ("dapsim.array", "dapsim.algorithms.problem"),
        ("dapsim.micro.floats", "dapsim.fast.planner"),
        ("dapsim.algorithms.penalties.m_steps", "dapsim.algorithms.em.gem"),
        ("dapsim.scenarios.files.text", "dapsim.scenarios.cli.shared.options"),
    ],
)
def test_an_upward_import_is_caught(wrong):
    assert upward([*GRAPH.edges, wrong]) == [wrong]


def test_no_import_leads_back_to_itself():
    assert [c for c in nx.strongly_connected_components(GRAPH) if len(c) > 1] == []


def test_no_folder_has_more_than_15_modules():
    sizes = Counter(path.parent for path in SOURCES.values() if path.stem != "__init__")
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


def test_algorithms_use_only_the_public_machine():
    paths = [path for name, path in SOURCES.items() if name.startswith("dapsim.algorithms")]
    used = {name for path in paths for name in imported(path)}
    assert used & MACHINE <= {"dapsim", *PLUMBING}
    assert not [name for name in used if name.startswith("numba")]


@pytest.mark.parametrize(
    "name", [n for n in SOURCES if n.startswith("dapsim.algorithms.reference.")]
)
def test_the_reference_imports_nothing_of_the_machine(name):
    """Nor the array's own geometry and stencils. An import also runs each `__init__` above it."""
    graph = GRAPH.copy()
    packages = ((module, module.rpartition(".")[0]) for module in SOURCES)
    graph.add_edges_from(edge for edge in packages if edge[1] not in ("", "dapsim"))
    reached = nx.descendants(graph, name)
    assert reached & MACHINE <= PLUMBING
    assert not reached & {"dapsim.algorithms.systems", "dapsim.algorithms.penalties.weak_terms"}


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from dapsim.scenarios.cli import main; main(['--help']); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numba", "scipy", "matplotlib", "networkx", "pydicom", "nibabel"} & set(loaded)
