"""A stored run or compiled code is used only if it would give the same numbers now."""

import ast
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli.policies.registry import built_in
from beamcli.provenance import own_code
from tests.playing import in_new_process, read_csv
from tests.scenario_files import random_scene, write_v4
from tests.user_policies import write_policy


@pytest.fixture
def edit(monkeypatch):
    """Adds a comment to a file in a copy of the package, which the digests then read."""

    def replace(file):
        ignored = shutil.ignore_patterns("__pycache__", "bundled")
        package = shutil.copytree(own_code.PACKAGE, Path("beamcli").resolve(), ignore=ignored)
        (package / file).write_bytes((package / file).read_bytes() + b"# Edited\n")
        monkeypatch.setattr(own_code, "PACKAGE", package)
        for name in ("source_digest", "module_digest", "_own_files"):
            monkeypatch.setattr(own_code, name, getattr(own_code, name).__wrapped__)

    return replace


@pytest.mark.slow
def test_compiled_code_is_cached_cannot_go_stale_and_mends_itself(village, tmp_path):
    algo = write_policy("BEAM", top="from constants import BEAM")
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def stored():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.jit")}

    def run(beam, out):
        Path("constants.py").write_text(f"BEAM = {beam}")
        flags = "--algo", algo, "--out", out, "--horizon", 5
        before = stored()
        in_new_process("run", "--data", village, *flags, env=variables)
        (table,) = Path(out).glob("*/regret.csv")
        return stored() != before, table.read_text()

    (cold, first), (warm, again) = run(10, "a"), run(10, "b")
    for path in tmp_path.rglob("*.jit"):
        path.write_bytes(path.read_bytes()[:-40])
    (damaged, mended), (stale, edited) = run(10, "c"), run(90, "d")
    assert (cold, warm, damaged, stale) == (True, False, True, True)
    assert first == again == mended != edited


@pytest.mark.slow
def test_with_the_jit_off_a_run_is_played_again_and_gives_the_same_numbers(village):
    flags = "--data", village, "--algo", "pr-greedy", "--horizon", 30, "--repeats", 1, "--limit", 3
    (compiled,) = beamcli.run(data=village, algo="pr-greedy", horizon=30, repeats=1, limit=3)
    done = in_new_process("run", *flags, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert "reusing" not in done.stderr
    (interpreted,) = set(Path("results").glob("*/regret.csv")) - {compiled.table_path}
    assert read_csv(interpreted) == read_csv(compiled.table_path)


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        ("simulator/receiver.py", True),
        ("kernels/compiler.py", True),
        ("settings/running.py", True),
        ("policies/registry.py", False),
        ("results/store.py", False),
    ],
)
def test_any_edit_of_the_simulator_changes_its_digest(file, counts, edit):
    before = own_code.simulator_digest()
    edit(file)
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


def test_a_run_is_of_one_trained_model(monkeypatch, uncompiled):
    """Training on another processor may give another model. Here a hidden change stands for it."""

    def resumed():
        (run,) = beamcli.run(data=test, algo=f"pr-greedy:prior={train}", horizon=2, repeats=1)
        run.chunk_path(1).unlink()
        return run.chunk_path(0).stat().st_mtime_ns

    monkeypatch.setattr("beamcli.simulator.benchmark._MOST_LINKS_PER_CHUNK", 2)
    readings = np.random.default_rng(0).uniform(-90, -60, (2, 4, 8))
    train, test = (beamcli.prepare(part, f"{part[0, 0]}.h5", unit="dbm").path for part in readings)
    first = resumed()
    assert resumed() == first
    build = built_in("pr-greedy").build

    def reversed_training(problem, **settings):
        prior = problem.prior._replace(rewards_dbm=problem.prior_dbm[::-1])
        return build(replace(problem, prior=prior), **settings)

    monkeypatch.setattr(
        "beamcli.policies.loading.building.constructor", lambda _: reversed_training
    )
    assert resumed() != first


def test_a_config_without_a_source_varies_the_cache_prepared_last():
    beamcli.prepare(write_v4(Path("town"), random_scene()), bs="BS2")
    Path("study.toml").write_text('antennas = [16, 32]\nalgo = "random"')
    found = [
        (run.manifest.data.scenario, run.manifest.data.stations)
        for run in beamcli.run("study.toml")
    ]
    assert found == [("town", ["BS2"])] * 2


@pytest.mark.parametrize(
    ("file", "counts"),
    [("pr_greedy.py", True), ("inference/estimator.py", True), ("pr_track/policy.py", False)],
)
def test_a_policys_digest_covers_what_it_imports(file, counts, edit):
    module = built_in("pr-greedy").__module__
    before = own_code.module_digest(module)
    edit(f"policies/{file}")
    assert (own_code.module_digest(module) != before) == counts


def test_the_simulators_digest_covers_all_that_it_computes_with():
    """The other modules that it imports only check, name or read files."""
    package = own_code.PACKAGE
    covered = [package / part for part in own_code.SIMULATOR_CODE]
    imported = {
        found.relative_to(package).as_posix()
        for file in (package / "simulator").rglob("*.py")
        for name in own_code.imported_names(ast.parse(file.read_bytes()))
        for found in own_code.module_files(name, package.parent)
        if found.name != "__init__.py" and not any(map(found.is_relative_to, covered))
    }
    plumbing = ("errors", "limits", "files", "declarations", "provenance/", "settings/")
    assert [name for name in imported if not name.startswith(plumbing)] == []
