"""A stored run or compiled code is used only if it would give the same numbers now."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import beamcli
from beamcli.policies.registry import POLICIES, built_in
from beamcli.provenance import own_code
from beamcli.provenance.fingerprint import fingerprint
from tests.playing import in_new_process, read_csv
from tests.scenario_files import random_scene, write_v4
from tests.user_policies import regrets_db, regrets_of_beam_db, write_policy


def write(path, text):
    """With the same size and time as before, which is all that Python's own cache looks at."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    os.utime(path, (10**9, 10**9))


def in_module(beam):
    write("constants.py", f"BEAM = {beam}")


def in_package(beam):
    write("package/__init__.py", "from .inner import BEAM")
    write("package/inner.py", f"BEAM = {beam}")


def in_hdf5(beam):
    with h5py.File("weights.h5", "w") as file:
        file["beam"] = beam


HDF5 = "h5py.File('weights.h5')['beam'][()]"
IN_FUNCTION = "def beam():\n    from constants import BEAM\n    return BEAM"
IN_TRY = "try:\n    from constants import BEAM\nexcept ImportError:\n    BEAM = 0"
# Where the beam to play is kept, and a policy that gets it from there.
SOURCES = {
    "weights": (
        lambda beam: np.savez("weights.npz", beam=[beam]),
        {"choice": "self.state[0]", "state": "np.load('weights.npz')['beam']"},
    ),
    "an import in try": (in_module, {"choice": "BEAM", "top": IN_TRY}),
    "an import in a function": (
        in_module,
        {"choice": "BEAM", "top": f"{IN_FUNCTION}\nBEAM = beam()"},
    ),
    "a relative import": (in_package, {"choice": "package.BEAM", "top": "import package"}),
    "a file that C opens": (in_hdf5, {"choice": "BEAM", "top": f"import h5py\nBEAM = {HDF5}"}),
    "the environment": (
        lambda beam: os.environ.update(TEST_BEAM=str(beam)),
        {"choice": "BEAM", "top": "import os\nBEAM = int(os.environ['TEST_BEAM'])"},
    ),
    "an import while playing": (in_module, {"choice": "beam()", "top": IN_FUNCTION, "plain": True}),
    "C opening a file while playing": (
        in_hdf5,
        {
            "choice": "self.beam",
            "top": "import h5py",
            "reset": f"self.beam = {HDF5}",
            "plain": True,
        },
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_change_in_anything_that_a_policy_uses_makes_a_new_run(village, source, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setenv("TEST_BEAM", "")
    keep, parts = SOURCES[source]
    algo = write_policy(**parts)
    for beam in (10, 90, 10):
        keep(beam)
        expected_db = regrets_of_beam_db(village, beam)
        np.testing.assert_allclose(regrets_db(village, algo), expected_db, atol=1e-3)
    assert len(list(Path("results").iterdir())) == 2


def test_a_file_that_only_a_late_episode_opens_is_watched_too(village):
    late = "int(open('beam.txt').read()) if turn.step == 1200 else 0"
    algo, found_db = write_policy(late, plain=True), []
    for beam in (10, 90):
        write("beam.txt", str(beam))
        found_db.append(regrets_db(village, algo, horizon=1201, limit=2))
    assert found_db[0] != found_db[1]
    assert found_db[1] == regrets_db(village, algo, horizon=1201, limit=2, out="fresh")


def test_a_helper_that_python_has_imported_before_an_edit_is_imported_anew(village, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(Path.cwd())
    in_module(10)
    monkeypatch.setitem(sys.modules, "constants", stale := __import__("constants"))
    in_module(90)
    algo = write_policy("constants.BEAM", top="import constants", plain=True)
    np.testing.assert_allclose(
        regrets_db(village, algo), regrets_of_beam_db(village, 90), atol=1e-3
    )
    assert sys.modules.pop("constants") is stale
    (saved,) = Path("results").glob("*/source")
    assert {path.name: path.read_text() for path in saved.iterdir()} == {
        "mine.py": Path("mine.py").read_text(),
        "constants.py": "BEAM = 90",
    }
    monkeypatch.setitem(sys.modules, "constants", stale)


def test_namesakes_in_two_files_each_run_their_own_code(village):
    algos = [write_policy(10, "one/mine.py"), write_policy(90, "two/mine.py")]
    runs = beamcli.run(data=village, algo=algos, horizon=5, repeats=1, workers=1)
    for run, beam in zip(runs, (10, 90), strict=True):
        found_db = [float(row["regret_db"]) for row in read_csv(run.table_path)]
        np.testing.assert_allclose(found_db, regrets_of_beam_db(village, beam), atol=1e-3)


def test_compiled_code_is_cached_cannot_go_stale_and_mends_itself(village, tmp_path):
    algo = write_policy("BEAM", top=IN_TRY)
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}

    def run(beam, out):
        in_module(beam)
        flags = "--algo", algo, "--out", out, "--horizon", 5
        done = in_new_process("run", "--data", village, *flags, env=variables)
        (table,) = Path(out).glob("*/regret.csv")
        return "data saved" in done.stdout, table.read_text()

    (cold, first), (warm, again) = run(10, "a"), run(10, "b")
    for path in tmp_path.rglob("*.nb[ic]"):
        path.write_bytes(path.read_bytes()[:-40])
    (damaged, mended), (stale, edited) = run(10, "c"), run(90, "d")
    assert (cold, warm, damaged, stale) == (True, False, True, True)
    assert first == again == mended != edited


def test_report_shows_the_code_last_run_and_inspect_refuses_other_code(village, cli):
    folders = []
    for beam in (10, 90, 10):
        algo = write_policy(beam, plain=True)
        folders.append(beamcli.run(data=village, algo=algo, horizon=5, repeats=1)[0].folder.name)
    assert folders[0] == folders[2] != folders[1]
    assert folders[1] in cli("report").err
    assert {row["run"] for row in read_csv(Path("report/summary.csv"))} == {folders[0]}
    write_policy(11, plain=True)
    assert "has changed" in cli.refusal("inspect", "--bs", "BS1", "--user", 0)


def test_with_the_jit_off_a_run_is_played_again_and_gives_the_same_numbers(village):
    flags = "--data", village, "--algo", "pr-greedy", "--horizon", 30, "--repeats", 1, "--limit", 3
    (compiled,) = beamcli.run(data=village, algo="pr-greedy", horizon=30, repeats=1, limit=3)
    done = in_new_process("run", *flags, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert "reusing" not in done.stderr
    (interpreted,) = set(Path("results").glob("*/regret.csv")) - {compiled.table_path}
    assert read_csv(interpreted) == read_csv(compiled.table_path)


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("simulator/receiver.py", "power_dbm / 10", "power_dbm / 20", True),
        ("simulator/benchmark.py", "np.full(len(rows), piece)", "np.full(len(rows), 0)", True),
        ("settings/running.py", "AS_GAUSSIAN_DB = 2", "AS_GAUSSIAN_DB = 3", True),
        ("simulator/scores.py", "MISS_DB = 3", "MISS_DB = 4", True),
        ("settings/running.py", "Episodes per link.", "Episodes for each link.", False),
        ("simulator/episode.py", "The one episode loop.", "The loop.", False),
        ("cli/app.py", "Print the version.", "Show the version.", False),
    ],
)
def test_code_counts_towards_the_simulator_and_help_does_not(file, old, new, counts, monkeypatch):
    before = own_code.simulator_digest()
    ignored = shutil.ignore_patterns("__pycache__", "bundled")
    package = shutil.copytree(own_code.PACKAGE, Path("copy"), ignore=ignored)
    text = (package / file).read_text()
    assert old in text
    (package / file).write_text(text.replace(old, new))
    monkeypatch.setattr(own_code, "PACKAGE", package)
    monkeypatch.setattr(own_code, "source_digest", own_code.source_digest.__wrapped__)
    assert (own_code.simulator_digest() != before) == counts
    with pytest.raises(beamcli.BeamcliError, match="restart Python"):
        beamcli.run(algo="random")


def test_a_reused_run_keeps_its_versions_and_force_plays_it_again(village, cli, monkeypatch):
    (first,) = beamcli.run(data=village, algo="random")
    monkeypatch.setattr(np, "__version__", "9.9")

    def stored_after(*flags):
        cli("run", "--data", village, "--algo", "random", *flags)
        stored = json.loads((first.folder / "run.json").read_text())
        return stored["versions"]["numpy"], stored["played_at"] == first.manifest.played_at

    assert stored_after() == (first.manifest.versions["numpy"], True)
    assert stored_after("--force") == ("9.9", False)


def test_a_config_without_a_source_varies_the_cache_prepared_last():
    beamcli.prepare(write_v4(Path("town"), random_scene()), bs="BS2")
    Path("study.toml").write_text('antennas = [16, 32]\nalgo = "random"')
    found = [
        (run.manifest.data.scenario, run.manifest.data.stations)
        for run in beamcli.run("study.toml")
    ]
    assert found == [("town", ["BS2"])] * 2


def test_a_built_in_policys_digest_does_not_depend_on_what_the_process_has_done(village):
    beamcli.run(data=village, algo=["random", "pr-greedy"], horizon=5)
    code = (
        "from beamcli.policies.registry import POLICIES, built_in\n"
        "from beamcli.provenance.fingerprint import fingerprint\n"
        "print(*[fingerprint(built_in(name)) for name in reversed(POLICIES)])"
    )
    fresh = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert fresh[::-1] == [fingerprint(built_in(name)) for name in POLICIES]
    assert len(set(fresh)) == len(POLICIES)
