"""Imports point against the flow of data, and the command line starts light."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import beamcli
from beamcli.simulator.tasks.catalogue import TASKS

FLOW = [
    *("errors", "limits", "files", "cores"),
    *("declarations", "settings", "provenance", "kernels", "radio"),
    *("readers", "dataset", "policies", "simulator", "learn", "live", "results", "experiments"),
    *("gym", "report", "cli", "__main__"),
]
PACKAGE = Path(beamcli.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@cache
def nodes_of(module):
    return list(ast.walk(ast.parse(MODULES[module].read_bytes())))


def imports_of(module):
    """Our modules that it imports, wherever in the file and however spelt."""
    names = set()
    for node in nodes_of(module):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            if node.module == "beamcli":
                names |= {beamcli._HOMES.get(alias.name) for alias in node.names}
    return names & MODULES.keys() - {"beamcli"}


def layer_of(module):
    return module.split(".")[1]


def test_each_layer_imports_only_earlier_ones():
    modules = MODULES.keys() - {"beamcli"}
    assert set(map(layer_of, modules)) == set(FLOW)
    for module in modules:
        earlier = FLOW[: FLOW.index(layer_of(module)) + 1]
        assert set(map(layer_of, imports_of(module))) <= set(earlier), module


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: imports_of(module) - {module} for module in MODULES.keys() - {"beamcli"}}
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def modules_loaded_by(code):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_policies_cannot_reach_the_true_rewards():
    """Neither through any chain of import statements, nor among the modules that really load."""
    policies = [module for module in MODULES if module.startswith("beamcli.policies")]
    reached = list(policies)
    for module in reached:
        reached += imports_of(module) - set(reached)
    loaded = modules_loaded_by(
        "from beamcli.policies.registry import POLICIES, built_in; list(map(built_in, POLICIES))"
    )
    layers = {layer_of(module) for module in {*reached, *loaded} if module.startswith("beamcli.")}
    assert {"policies", "radio"} <= layers
    assert not layers & {"readers", "dataset", "simulator", "results", "experiments"}
    assert not loaded & {"h5py", "torch"}


def names_a_task(node):
    """`site` and `probe` are also plain words, so they count only where a task is meant."""
    about_tasks = isinstance(node, ast.Compare | ast.keyword) and "task" in ast.unparse(node)[:40]
    if about_tasks and not (isinstance(node, ast.Compare) and "'task'" in ast.unparse(node)):
        return any(getattr(part, "value", None) in [*TASKS] for part in ast.walk(node))
    return isinstance(node, ast.Constant) and node.value in TASKS.keys() - {"site", "probe"}


def test_no_other_package_names_a_task():
    naming = {module for module in MODULES if any(map(names_a_task, nodes_of(module)))}
    # The settings name the default, and a report looks up each task's layout by its name.
    assert {module for module in naming if ".tasks." not in module} == {
        "beamcli.settings.running",
        "beamcli.results.layouts",
    }


def test_the_command_line_imports_nothing_heavy():
    heavy = {"numpy", "numba", "h5py", "pydantic", "matplotlib", "pandas"}
    assert not heavy & modules_loaded_by("import beamcli.cli.app")
