import gc
import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

from beamcli.cli.app import main
from beamcli.dataset.prepare import ensure_cache
from beamcli.settings.preparing import PrepareSettings
from beamcli.simulator.totals import compiled_adder
from beamcli.simulator.trace import compiled_totalling
from tests.scenario_files import random_scene, write_v4

# As in a command: the compiler keeps millions of objects, which each collection walks.
gc.set_threshold(50_000, 20, 50)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left with them at the end."""
    items.sort(key=lambda item: "both_pipelines" not in item.name)


@pytest.fixture(scope="session")
def real_data():
    if "BEAMCLI_TEST_DATA" not in os.environ:
        pytest.skip("BEAMCLI_TEST_DATA does not name a folder of real data")
    return Path(os.environ["BEAMCLI_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def munich(tmp_path_factory):
    """The cache of the bundled city."""
    return ensure_cache(
        None, PrepareSettings(), tmp_path_factory.mktemp("munich") / "munich.h5"
    ).path


@pytest.fixture(scope="session")
def village(tmp_path_factory):
    """The cache of a 12 x 12 grid of users with random paths from two stations."""
    folder = tmp_path_factory.mktemp("village")
    source = write_v4(folder / "village", random_scene(users=144))
    return ensure_cache(source, PrepareSettings(), folder / "village.h5").path


@pytest.fixture(autouse=True)
def _empty_working_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))


@pytest.fixture(autouse=True)
def _draw_in_this_process(monkeypatch):
    """The tests already use every core."""
    monkeypatch.setattr("beamcli.report.drawing.rendering._MOST_CORES", 1)


@pytest.fixture
def uncompiled(monkeypatch):
    """Kernels run as plain Python, which checks every index and takes no time to compile."""
    compiled_adder(), compiled_totalling()  # Later tests get these from a cache.
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    for module in ("kernels.compiler", "simulator.runner", "experiments.plan"):
        monkeypatch.setattr(import_module(f"beamcli.{module}"), "JIT", False)
    with np.errstate(all="ignore"):
        yield


class Printed(NamedTuple):
    out: str
    err: str


class CommandLine:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        printed = Printed(*self._capsys.readouterr())
        assert ending.value.code == status, printed.err
        return printed

    def refusal(self, *arguments):
        """The one message of a command that must exit with status 2."""
        err = self(*arguments, status=2).err
        assert sum(line.startswith("Error: ") for line in err.splitlines()) == 1
        assert "Traceback" not in err
        return err.partition("Error: ")[2]


@pytest.fixture
def cli(capsys):
    return CommandLine(capsys)
