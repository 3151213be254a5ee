"""A stored run or compiled code is used only if it would give the same numbers now."""

import json
import os
import shutil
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
    """Replaces text in a copy of the package, which the digests then read."""

    def replace(file, old, new):
        ignored = shutil.ignore_patterns("__pycache__", "bundled")
        package = shutil.copytree(own_code.PACKAGE, Path("beamcli").resolve(), ignore=ignored)
        text = (package / file).read_text()
        assert old in text
        (package / file).write_text(text.replace(old, new))
        monkeypatch.setattr(own_code, "PACKAGE", package)
        for name in ("simulator_digest", "module_digest"):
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
    ("file", "old", "new", "counts"),
    [
        ("simulator/receiver.py", "power_dbm / 10", "power_dbm / 20", True),
        ("simulator/benchmark.py", "np.full(len(rows), piece)", "np.full(len(rows), 0)", True),
        ("settings/running.py", "AS_GAUSSIAN_DB = 2", "AS_GAUSSIAN_DB = 3", True),
        ("simulator/scores.py", "MISS_DB = 3", "MISS_DB = 4", True),
        ("settings/running.py", "Episodes per link.", "Episodes for each link.", False),
        ("simulator/episode.py", "The one episode loop.", "The loop.", False),
        ("simulator/benchmark.py", "is not a step from 1 to {self.horizon}", "is wrong", False),
        ("simulator/benchmark.py", "has no use for them", "does not use them", False),
        ("experiments/run.py", "_MOST_PLANS_KEPT = 64", "_MOST_PLANS_KEPT = 32", False),
        ("results/store.py", "import csv", "import csv, os", False),
    ],
)
def test_only_what_can_change_a_number_counts_towards_the_simulator(file, old, new, counts, edit):
    before = own_code.simulator_digest()
    edit(file, old, new)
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


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("policies/rivals/bandits/ucb.py", "import numpy as np", "import numpy as np; K = 1", True),
        ("kernels/vector.py", "import numpy as np", "import numpy as np; K = 1", True),
        (
            "policies/rivals/bandits/exp3.py",
            "import numpy as np",
            "import numpy as np; K = 1",
            False,
        ),
    ],
)
def test_a_policys_digest_covers_what_it_imports(file, old, new, counts, edit):
    module = built_in("ucb").__module__
    before = own_code.module_digest(module)
    edit(file, old, new)
    assert (own_code.module_digest(module) != before) == counts


def test_a_digest_does_not_depend_on_pythons_version():
    """Python 3.12 gave every function one more field. The digest was taken on 3.11."""
    source = b"@d\ndef f(a, /, *b, c=1.5):\n  for x in a[1:]: yield f'{x!r:>{c}} {b}', -2j, ..."
    assert own_code.users_digest([source]).startswith("060cabc6c50f742d")
