"""A later run replaces an earlier one only if it has the same name, wherever the study lies."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli.files import file_digest, relative_path
from beamcli.results.discovery import comparability_notes, find_runs, survey
from tests.user_policies import write_policy

pytestmark = pytest.mark.usefixtures("uncompiled")
SHORT = {"horizon": 2, "repeats": 1, "workers": 1}
READS_A_FILE = """
from pathlib import Path

class Net:
    def __init__(self, problem, model=""):
        self.beam = int(Path(model).read_text()) if model else 0

    def reset(self, random): ...

    def choose(self, turn): return self.beam

    def update(self, turn, arm, reading_dbm): ...

    def recommend(self): return self.beam
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def sweeps(path, seed=0, out="data.h5"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.random.default_rng(seed).uniform(-90, -60, (12, 8)))
    return beamcli.prepare(path, out, unit="dbm").path


def states():
    return [found.state for found in survey("results")]


def names():
    return sorted(set(beamcli.load_results().algo))


@pytest.mark.parametrize("second_beam", ["1", "2"])
@pytest.mark.parametrize("together", [True, False])
def test_two_files_of_one_name_make_two_runs(second_beam, together, cli):
    write("net.py", READS_A_FILE)
    write("long/net.pt", "1")
    write("short/net.pt", second_beam)
    algos, data = [f"net.py:Net:model={name}/net.pt" for name in ("long", "short")], sweeps("s.npy")
    for algo in 2 * ([algos] if together else algos):
        beamcli.run(data=data, algo=algo, **SHORT)
    assert "Deleted 0 runs" in cli("runs", "--delete", "superseded").err
    assert names() == [f"net.py:Net:model=net.pt [{name}/net.pt]" for name in ("long", "short")]


def test_two_classes_from_one_factory_make_two_runs():
    def factory(beam):
        exec(READS_A_FILE.replace("else 0", f"else {beam}"), scope := {})
        return scope["Net"]

    beamcli.run(data=sweeps("s.npy"), algo=[factory(1), factory(2)], **SHORT)
    assert names() == ["Net", "Net #2"]


def test_a_retrained_file_replaces_its_run_and_another_setting_is_no_version(cli):
    write("net.py", READS_A_FILE)
    flags = "--data", sweeps("s.npy"), "--algo", "net.py:Net", "--algo", "net.py:Net:model=b.pt"
    for beam in "12":
        write("b.pt", beam)
        cli("run", *flags, "--horizon", 2, "--reuse")
    assert states() == ["superseded", "finished", "finished"]
    runs, _ = find_runs("results")
    assert (names(), comparability_notes(runs)) == (["net.py:Net", "net.py:Net:model=b.pt"], [])
    stored = json.loads((runs[-1].folder / "run.json").read_text())
    assert stored["files"]["algo.model"]["digest"] == file_digest(Path("b.pt"))
    assert stored["files"]["algo.model"]["relative"] == "../b.pt"
    assert stored["typed_command"].startswith("beamcli run --data data.h5 --algo net.py:Net ")


@pytest.mark.parametrize("source", ["s.npy", "../outside/s.npy"])
@pytest.mark.parametrize("prepared_again", [True, False])
def test_a_copied_study_keeps_its_names(source, prepared_again, monkeypatch):
    def run(beam):
        beamcli.run(data="data.h5", algo=write_policy(beam, plain=True), **SHORT)

    Path("study").mkdir()
    monkeypatch.chdir("study")
    source = source if source == "s.npy" else Path(source).resolve()
    sweeps(source)
    run(1)
    run(2)
    expected = beamcli.load_results()
    monkeypatch.chdir(shutil.copytree(".", "../deeper/down/copy"))
    if prepared_again:
        sweeps(source)
    run(2)
    assert beamcli.load_results().equals(expected)
    if prepared_again:
        sweeps(source, seed=1)
    run(3)
    assert states() == ["superseded", "superseded", "finished"]


def test_two_studies_with_the_same_layout_share_no_name(monkeypatch):
    top = Path.cwd()
    for seed in (1, 2):
        (top / str(seed)).mkdir()
        monkeypatch.chdir(top / str(seed))
        beamcli.run(data=sweeps("s.npy", seed), algo="random", **SHORT)
    assert len(find_runs([top / "1/results", top / "2/results"])[0]) == 2


def test_one_command_never_supersedes_its_own_runs():
    caches = [sweeps("s.npy", seed, f"{seed}.h5") for seed in (1, 2)]
    with pytest.raises(beamcli.BeamcliError, match="one source with the same settings"):
        beamcli.run(data=caches, algo="random", **SHORT)


def test_a_path_on_another_drive_stays_absolute(monkeypatch):
    def across_drives(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.setattr("os.path.relpath", across_drives)
    assert relative_path(Path("mine.py"), Path()) == Path("mine.py").absolute().as_posix()


def test_a_file_that_prepare_reads_counts_by_its_place(monkeypatch):
    random, top = np.random.default_rng(0), Path.cwd()
    np.save("h.npy", random.normal(size=(6, 8)).view(complex) / 1e5)

    def run_from(folder, weights):
        (top / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(top / folder)
        np.save(weights, np.exp(6j * random.random((5, 4))) / 2)
        radio = {"axes": "users,antennas", "antennas": 4, "weights": weights}
        cache = beamcli.prepare(top / "h.npy", "cache.h5", **radio)
        beamcli.run(data=cache, algo="random", out=top / "results", **SHORT)
        return [found.state for found in survey(top / "results")]

    run_from("a", "w.npy")
    assert run_from("b", "w.npy") == ["finished", "finished"]
    assert run_from(".", "a/w.npy") == ["superseded", "finished", "finished"]
