"""A user's scores and impairments are recorded, rerun, replayed and tuned by as policies are."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli.results.discovery import command_of, find_runs, outdated, survey
from tests.user_policies import write_policy

SHORT = {"horizon": 4, "repeats": 1, "limit": 6, "workers": 1}
SCORE = """
from units import SCALE

def last_beam(episodes):
    return SCALE * episodes.arms[:, -1]
"""
TILT = """
from typing import NamedTuple

class Tilt(NamedTuple):
    slope_db: float

    @staticmethod
    def build(problem, slope_db=0.5):
        return Tilt(slope_db)

    def reset(self, random):
        pass

    def apply(self, arm, step, power_dbm, random):
        return power_dbm + self.slope_db * arm
"""


@pytest.fixture(autouse=True)
def _files():
    for name, text in {"score.py": SCORE, "units.py": "SCALE = 1", "tilt.py": TILT}.items():
        Path(name).write_text(text)


def test_an_edited_score_is_computed_again_and_never_mixed_with_the_old(village, uncompiled):
    def run(algo, **more):
        return beamcli.run(data=village, algo=algo, score="score.py:last_beam", **SHORT | more)

    first, _ = run(["random", "ucb"])
    assert (first.folder / "source.score.last_beam/units.py").read_text() == "SCALE = 1"
    before = beamcli.load_results(first).last_beam
    Path("units.py").write_text("SCALE = 2")
    run("random", reuse=True)
    table = beamcli.load_results().set_index("algo").last_beam
    assert table["random"].tolist() == (2 * before).tolist()
    assert table["ucb"].isna().all()
    assert "score last_beam has changed" in " ".join(find_runs("results")[1])


def test_an_impairment_is_varied_recorded_and_set_apart_after_an_edit(village, cli, uncompiled):
    impairments = ["none", {"name": "tilt.py:Tilt", "slope_db": [-1, 1]}]
    runs = beamcli.run(data=village, algo=["ucb", "random"], impairment=impairments, **SHORT)
    labels = [None, "tilt.py:Tilt:slope_db=-1", "tilt.py:Tilt:slope_db=1"]
    assert [run.manifest.settings.impairment for run in runs[::2]] == labels
    assert (runs[-1].folder / "source.impairment/tilt.py").read_text() == TILT
    assert outdated(runs) == []

    Path("tilt.py").write_text(TILT.replace("+ self", "- self"))
    cli(*shlex.split(command_of(runs[-1:]))[1:])
    assert [found.run for found in survey("results") if found.state == "superseded"] == runs[-1:]
    assert outdated(find_runs("results")[0]) == runs[-2:-1]


def test_code_from_a_notebook_serves_and_is_replayed(village, uncompiled):
    exec(TILT, cell := {"__name__": "cell"})

    def first_beam(episodes):
        return episodes.arms[:, 0]

    settings = {"score": first_beam, "impairment": cell["Tilt"]} | SHORT
    beamcli.run(data=village, algo="ucb", **settings)
    link = beamcli.load_results().iloc[0]
    (inspection,) = beamcli.inspect_link(link.bs, int(link.user))
    assert inspection.replays["ucb"].row["first_beam"] == link.first_beam
    assert not inspection.differences


@pytest.mark.parametrize("scale", [1, -1])
def test_tune_improves_a_users_score(village, cli, uncompiled, scale):
    Path("units.py").write_text(f"SCALE = {scale}")
    algo = write_policy("self.state", plain=True, state="beam")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("problem)", "problem, beam=5)"))
    flags = "--data", village, "--algo", algo, "--limit", 6, "--horizon", 2, "--horizon", 3
    printed = cli("tune", *flags, "--score", "score.py:last_beam", "--search", "beam=2,9")
    assert printed.out == f"--algo mine.py:Mine:beam={9 if scale > 0 else 2}\n"


@pytest.mark.slow
def test_worker_processes_get_the_score_and_the_impairment(village):
    follows = {"reset": "self.state[0] = 0", "update": "self.state[0] = -reading_dbm % 180"}
    algo = write_policy("self.state[0]", plain=True, **follows)
    settings = {"data": village, "algo": algo, "horizon": 60, "repeats": 1}
    settings |= {"score": "score.py:last_beam", "impairment": "tilt.py:Tilt"}
    here, apart = (beamcli.run(workers=count, out=f"{count}", **settings)[0] for count in (1, 2))
    assert apart.manifest.chunks > 1
    assert here.table_path.read_bytes() == apart.table_path.read_bytes()


PAPER = """
source = "city.npy"
out = "results"
repeats = 1
task = "probe"
set_b = "even"
score = "score.py:last_beam"

[caches.train]
unit = "dbm"
part = "train"

[caches.test]
unit = "dbm"
part = "test"

[[experiment]]
data = "test"
horizon = [2, 4]
algo = ["mine.py:Mine", "fingerprint:prior=train"]

[report]
out = "report"
label = ["mine.py:Mine=Ours"]
"""


@pytest.mark.slow
def test_two_commands_remake_a_copied_paper_to_the_byte(cli, monkeypatch):
    def remade(config):
        cli("run", "--config", config)
        cli("report", "--config", config)
        report = Path(config).with_name("report")
        files = report.rglob("[!.]*.*")
        return {path.relative_to(report).as_posix(): path.read_bytes() for path in files}

    write_policy(0, "paper/mine.py", plain=True)
    for name in ("score.py", "units.py"):
        shutil.move(name, "paper")
    np.save("paper/city.npy", np.random.default_rng(0).uniform(-90, -60, (200, 8)))
    Path("paper/paper.toml").write_text(PAPER)
    shutil.copytree("paper", "far/away/copy")
    first = remade("paper/paper.toml")
    monkeypatch.chdir("far/away/copy")
    second = remade("paper.toml")
    assert first.keys() == second.keys()
    timed = ("index.html", "_time.csv", "_time.png", "_time.pdf")
    assert [
        name for name in first if first[name] != second[name] and not name.endswith(timed)
    ] == []
    assert any("last_beam" in name for name in first)
