"""A policy's output file is written only by a run that finishes, and replaces only its own kind."""

import zipfile
from pathlib import Path

import pytest

import beamcli

pytestmark = pytest.mark.usefixtures("uncompiled")
TRAINS = """
import zipfile
from typing import Annotated
from beamcli.declarations import InputFile, OutputFile

class Net:
    def __init__(
        self,
        problem,
        beam=1,
        weights: Annotated[str, InputFile()] = "",
        save: Annotated[str, OutputFile()] = "",
    ):
        self.beam = int(zipfile.ZipFile(weights).read("net/data.pkl")) if weights else beam
        if save:
            with zipfile.ZipFile(save, "w") as archive:
                archive.writestr("net/data.pkl", str(self.beam))
                archive.writestr("net/training_records.jsonl", "")

    def reset(self, random): ...

    def choose(self, turn): return self.beam

    def update(self, turn, arm, reading_dbm): ...

    def recommend(self): return self.beam
"""


@pytest.fixture
def flags(village):
    Path("net.py").write_text(TRAINS)
    return "--data", village, "--horizon", 2, "--repeats", 1, "--limit", 4, "--workers", 1


def saved_beam():
    with zipfile.ZipFile("net.pt") as archive:
        return int(archive.read("net/data.pkl"))


def test_only_a_run_that_finishes_saves(flags, cli):
    cli("run", *flags, "--algo", "net.py:Net:save=net.pt")
    other = *flags, "--algo", "net.py:Net:beam=5,save=net.pt"
    cli("run", *other, "--dry-run")
    cli("tune", *other, "--search", "beam=6,7")
    cli.refusal("run", *other, "--algo", "net.py:Net:beam=999")
    cli.refusal("run", *flags, "--algo", "net.py:Net:beam=999,save=net.pt")
    assert "Several runs would write save=net.pt" in cli.refusal("run", *other, "--horizon", 3)
    beamcli.inspect_link("BS1", int(beamcli.load_results().user[0]))
    assert saved_beam() == 1
    cli("run", *other)
    assert saved_beam() == 5


@pytest.mark.parametrize("victim", ["net.py", "scene.zip", "folder"])
def test_no_other_kind_of_file_is_replaced(flags, cli, victim):
    Path("folder").mkdir()
    with zipfile.ZipFile("scene.zip", "w") as archive:
        archive.writestr("params.json", "{}")
    for more in ([], ["--dry-run"]):
        message = cli.refusal("run", *flags, "--algo", f"net.py:Net:save={victim}", *more)
        assert f"{victim} already exists and is not a file of weights" in message


def test_a_study_may_use_the_weights_that_it_saves(flags, cli):
    algos = "--algo", "net.py:Net:beam=9,save=net.pt", "--algo", "net.py:Net:weights=net.pt"
    assert "2 runs" in cli("run", *flags, *algos, "--dry-run").out
    assert [path.name for path in Path().iterdir()] == ["net.py"]
    cli("run", *flags, *algos)
    first, second = (table.read_text() for table in Path("results").glob("*/regret.csv"))
    assert first == second
