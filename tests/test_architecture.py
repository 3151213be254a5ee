"""Imports point against the flow of data, and the command line starts light."""

import re
import subprocess
import sys
from pathlib import Path

import beamcli

FLOW = [
    *(
        "errors",
        "limits",
        "files",
        "declarations",
        "settings",
        "provenance",
        "kernels",
        "radio",
        "readers",
    ),
    *("instances", "policies", "tasks", "engine", "results", "study", "report", "cli", "__main__"),
]
PACKAGE = Path(beamcli.__file__).parent


def imports_of(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    return {name for file in files for name in re.findall(r"from beamcli\.(\w+)", file.read_text())}


def test_each_layer_imports_only_earlier_ones():
    layers = {
        path.stem
        for path in PACKAGE.iterdir()
        if path.suffix == ".py" or (path / "__init__.py").exists()
    }
    assert layers - {"__init__"} == set(FLOW)
    for place, layer in enumerate(FLOW):
        assert imports_of(layer) <= set(FLOW[: place + 1]), layer


def test_policies_cannot_reach_the_true_rewards():
    assert not imports_of("policies") & {"readers", "instances", "tasks"}


def test_the_command_line_imports_nothing_heavy():
    code = "import sys, beamcli.cli.app; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "numba", "h5py", "pydantic", "matplotlib"} & set(loaded)
