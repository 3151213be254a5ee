"""A user's policy gives the numbers of a fresh folder, and the caller's Python is left alone."""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import beamcli
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.loading.user_files import packed_by_value
from beamcli.provenance.own_code import is_library
from beamcli.results.discovery import survey
from tests.playing import in_new_process, read_csv
from tests.user_policies import regrets_db, regrets_of_beam_db, write_policy

SHORT = {"horizon": 5, "repeats": 1, "workers": 1}
BEAM = 10


def write(path, text):
    """With the same size and time as before, which is all that Python's own cache looks at."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.utime(path, (10**9, 10**9))


def assert_played(run, cache, beam, horizon=5):
    found_db = [float(row["regret_db"]) for row in read_csv(run.table_path)]
    np.testing.assert_allclose(
        found_db, regrets_of_beam_db(cache, beam, horizon), rtol=1e-4, atol=1e-3
    )


class Fixed:
    """Always one beam, which the environment may move without a trace in the code."""

    def __init__(self, problem, beam=0):
        self.beam = beam

    def reset(self, random):
        self.shift = int(os.environ.get("TEST_SHIFT", "0"))

    def choose(self, turn):
        return self.beam + self.shift * (turn.station == 0)

    def update(self, turn, arm, reading_dbm):
        pass

    def recommend(self):
        return self.beam


def test_a_run_of_users_code_is_simulated_again_unless_it_is_to_be_reused(
    village, monkeypatch, caplog
):
    caplog.set_level("INFO", "beamcli")
    (first,) = beamcli.run(data=village, algo=Fixed, **SHORT)
    table = first.table_path.read_bytes()
    beamcli.run(data=village, algo=Fixed, **SHORT)
    assert "--reuse" in caplog.text
    assert [each.state for each in survey("results")] == ["finished"]

    monkeypatch.setenv("TEST_SHIFT", "40")
    (kept,) = beamcli.run(data=village, algo=Fixed, reuse=True, **SHORT)
    assert kept.table_path.read_bytes() == table
    (second,) = beamcli.run(data=village, algo=Fixed, **SHORT)
    (fresh,) = beamcli.run(data=village, algo=Fixed, out="fresh", **SHORT)
    assert second.table_path.read_bytes() == fresh.table_path.read_bytes() != table
    assert [each.state for each in survey("results")] == ["finished"]


@pytest.mark.parametrize("task", [{}, {"task": "site", "repeats": 2}])
def test_an_unfinished_run_carries_on_only_if_every_chunk_replays(village, monkeypatch, task):
    def resumed():
        (run,) = beamcli.run(**settings)
        times = [run.chunk_path(number).stat().st_mtime_ns for number in range(run.manifest.chunks)]
        return run, times

    settings = {"data": village, "algo": Fixed, **SHORT, "horizon": 60} | task
    run, before = resumed()
    run.chunk_path(1).unlink()
    run, after = resumed()
    assert np.flatnonzero(np.not_equal(before, after)).tolist() == [1]

    run.chunk_path(1).unlink()
    monkeypatch.setenv("TEST_SHIFT", "40")  # Only the first station's links change.
    run, last = resumed()
    assert np.not_equal(after, last).all()
    assert (
        run.table_path.read_bytes()
        == beamcli.run(out="fresh", **settings)[0].table_path.read_bytes()
    )


def test_a_class_takes_settings_in_every_spelling(village):
    runs = beamcli.run(
        data=village, algo=[partial(Fixed, beam=7), {"name": Fixed, "beam": [8, 9]}], **SHORT
    )
    for run, beam in zip(runs, (7, 8, 9), strict=True):
        assert run.label == f"Fixed:beam={beam}"
        assert_played(run, village, beam)
    assert parse_policy(parse_policy(Fixed, {"beam": 3}).algo).values["beam"] == 3
    assert beamcli.LivePolicy({"name": Fixed, "beam": 7}).choose() == 7
    with pytest.raises(beamcli.BeamcliError, match="not an instance"):
        beamcli.run(data=village, algo=Fixed(None))


class Constant(NamedTuple):
    arms: int

    @staticmethod
    def build(problem):
        return Constant(problem.arms)

    def reset(self, random):
        pass

    def choose(self, turn):
        return self.recommend()

    def update(self, turn, arm, reading_dbm):
        pass

    def recommend(self):
        return constant_beam()


def constant_beam():
    return BEAM


@pytest.mark.slow
def test_a_compiled_class_follows_a_constant_that_changes_under_it(village, monkeypatch):
    for beam in (10, 90, 10, 50):
        monkeypatch.setitem(globals(), "BEAM", beam)
        assert_played(beamcli.run(data=village, algo=Constant, **SHORT)[0], village, beam)


SCRIPT = """
import sys
from importlib.machinery import SourceFileLoader
hooks = []
sys.addaudithook(lambda event, _: event == "sys.addaudithook" and hooks.append(event))
def machinery():
    finders = [each for each in sys.meta_path if "beamcli" in str(each)]
    methods = [each for each in vars(SourceFileLoader).values() if callable(each)]
    return finders, sys.path_hooks[:], sys.path[:], methods, hooks[:]
before = machinery()

import beamcli, constants
from pathlib import Path
from mine import Mine as Imported

class Mine(Imported):
    def choose(self, turn):
        return constants.BEAM + 1

settings = {"data": sys.argv[1], "horizon": 60, "repeats": 1, "workers": 2}
modules = {name: sys.modules[name] for name in ("constants", "mine")}
Path("constants.py").write_text("BEAM = 90")
beamcli.run(algo="mine.py:Mine", out="file", **settings)
beamcli.run(algo=Mine, out="class", **settings)
assert beamcli.LivePolicy(Mine).choose() == 11
assert (beamcli.LivePolicy("mine.py:Mine").choose(), constants.BEAM) == (90, 10)
assert machinery() == before, [pair for pair in zip(machinery(), before) if pair[0] != pair[1]]
assert all(sys.modules[name] is module for name, module in modules.items())
"""


@pytest.mark.slow
def test_a_script_keeps_its_imports_and_its_class_plays_on_all_cores(village, cli):
    write("constants.py", "BEAM = 10")
    write_policy("constants.BEAM", top="import constants", plain=True)
    Path("study.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "study.py", village], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    for out, beam in [("file", 90), ("class", 11)]:
        (found,) = survey(out)
        assert found.run.manifest.chunks > 1
        assert_played(found.run, village, beam, 60)
    (inspection,) = beamcli.inspect_link("BS1", 0, "class")
    assert set(inspection.replays["Mine"].trace.arms) == {11}


LATE = "def beam():\n    from package import LATE\n    return LATE"


def test_each_call_imports_helpers_anew_and_namesakes_keep_their_own(village, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)

    def project(folder, early, late):
        write(f"{folder}/constants.py", f"EARLY = {early}")
        write(f"{folder}/package/__init__.py", "from .inner import LATE")
        write(f"{folder}/package/inner.py", f"LATE = {late}")
        top = f"from constants import EARLY\n{LATE}"
        return write_policy("EARLY + beam()", f"{folder}/mine.py", True, top=top)

    algos = [project("one", 10, 1), project("two", 20, 2)]
    runs = beamcli.run(data=village, algo=algos, **SHORT | {"horizon": [5, 6]})
    for run, beam, horizon in zip(runs, (11, 22, 11, 22), (5, 5, 6, 6), strict=True):
        assert_played(run, village, beam, horizon)
    (edited,) = beamcli.run(data=village, algo=project("one", 30, 3), **SHORT)
    assert_played(edited, village, 33)
    saved = {path.name: path.read_text() for path in (edited.folder / "source").rglob("*.py")}
    assert saved.keys() == {"mine.py", "constants.py", "__init__.py", "inner.py"}
    assert saved["inner.py"] == "LATE = 3"
    assert not {"constants", "package", "package.inner", "mine"} & sys.modules.keys()
    assert not list(Path().rglob("*.pyc"))


def test_a_version_is_the_bytes_of_a_file_and_its_helpers_but_not_their_place():
    def version(folder, helper):
        write(f"{folder}/tools/late.py", helper)
        algo = write_policy(0, f"{folder}/mine.py", True, update="import tools.late")
        return parse_policy(algo).code_digest

    first = version("a", "SUM = 'ij, jk -> ik'")
    assert first == version("b", "SUM = 'ij, jk -> ik'")
    assert first != version("a", "SUM = 'ij, jk -> ki'")
    assert first != version("a", "SUM = 'ij, jk -> ik'  # A comment")


def test_a_late_import_needs_no_file_on_a_worker():
    write("tools/late.py", "BEAM = 7")
    write("mine.py", "class Mine:\n def choose():\n  import tools.late\n  return tools.late.BEAM")
    sent = packed_by_value(parse_policy("mine.py:Mine").code)
    shutil.rmtree("tools")
    code = pickle.loads(sent)
    with code.calling():
        assert code.value.choose() == 7


def test_a_file_named_like_a_library_leaves_that_library_alone(village):
    algo = write_policy("random.randrange(1)", "random.py", True, top="import random")
    assert_played(beamcli.run(data=village, algo=algo, **SHORT)[0], village, 0)


def test_a_file_may_use_dataclasses_and_pickles_of_its_own_classes(village):
    top = "import dataclasses, pickle\n@dataclasses.dataclass\nclass Weights:\n    beam: 'int'\n"
    state = "pickle.loads(pickle.dumps(Weights(7)))"
    algo = write_policy("self.state.beam", "a=b.py", True, top=top, state=state)
    assert_played(beamcli.run(data=village, algo=algo, **SHORT)[0], village, 7)


@pytest.mark.slow
def test_a_helper_that_numba_caches_still_serves_its_authors_own_program(village):
    top = "import numba\n@numba.njit(cache=True)\ndef double(step): return 2 * step"
    regrets_db(village, write_policy("double(turn.step)", top=top, plain=True))
    program = "import mine; assert mine.double(4) == 8 and mine.double.stats.cache_hits"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_a_moved_study_replays_the_code_that_played_it(village, monkeypatch):
    write("study/constants.py", "BEAM = 33")
    monkeypatch.chdir("study")
    beamcli.run(
        data=village,
        algo=write_policy("BEAM", top="from constants import BEAM", plain=True),
        **SHORT,
    )
    monkeypatch.chdir("..")
    monkeypatch.chdir(shutil.move("study", "moved"))
    write("constants.py", "BEAM = 44")
    (inspection,) = beamcli.inspect_link("BS1", 0)
    (replay,) = inspection.replays.values()
    assert set(replay.trace.arms) == {33}
    assert not inspection.differences


def test_libraries_are_known_wherever_they_are_installed(tmp_path):
    (tmp_path / "linked").symlink_to(sysconfig.get_path("stdlib"))
    for name, text in {
        "library-1.dist-info/RECORD": "library/__init__.py,,\nsingle.py,,\n",
        "copied/__init__.py": "",
        "copied/fast.so": "",
        "package/__init__.py": "",
    }.items():
        write(tmp_path / name, text)
    for name in ("linked/random.py", "library/inner.py", "single.py", "copied/inner.py"):
        assert is_library(str(tmp_path / name))
    for name in ("mine.py", "package/inner.py"):
        assert not is_library(str(tmp_path / name))


@pytest.mark.slow
def test_it_works_where_python_lies_behind_a_link(village, tmp_path):
    """As Homebrew installs it."""
    (tmp_path / "opt").symlink_to(sys.base_prefix)
    moved = f"import sys; sys.base_prefix = sys.base_exec_prefix = {str(tmp_path / 'opt')!r}"
    write(tmp_path / "sitecustomize.py", moved)
    paths = os.pathsep.join([str(tmp_path), str(Path(beamcli.__file__).parents[1])])
    algo = write_policy("random.randrange(9)", top="import random", plain=True)
    flags = "--data", village, "--algo", algo, "--horizon", 60, "--repeats", 1, "--workers", 2
    done = in_new_process("run", *flags, env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == 0, done.stderr
    assert [path.name for path in Path("results").glob("*/source/*")] == ["mine.py"]
