import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli import prepare, run
from tests.playing import in_new_process, read_csv
from tests.scenario_files import random_scene, write_v4

COLUMNS = (
    "bs,user,x_m,y_m,n_regret,simple_regret,regret_db,final_gap_db,miss_rate,"
    "recommended_gap_db,recommended_miss_rate"
)


def mean_regret(stored):
    return np.mean([float(row["n_regret"]) for row in read_csv(stored.table_path)])


def test_the_three_commands_need_no_paths(cli):
    cli("prepare")
    printed = cli("run", "--algo", "pr-greedy", "--horizon", 200)
    assert "munich_28ghz.h5" in printed.err
    assert "pr-greedy" in printed.out
    (table,) = Path("results").glob("munich_28ghz_pr-greedy_T200_*/regret.csv")
    assert table.read_text().startswith(COLUMNS)
    cli("report")
    assert "OpenStreetMap" in Path("report/index.html").read_text()


def test_run_takes_the_cache_prepared_last(cli):
    assert "beamcli prepare" in cli.refusal("run", "--algo", "random")
    first, second = (write_v4(Path(name), random_scene()) for name in ("first", "second"))
    for source, out in [(first, None), (second, "elsewhere/other.h5"), (first, None)]:
        path = prepare(source, out).path
        assert f"Using {path}" in cli("run", "--algo", "random").err


@pytest.mark.parametrize("task", [{}, {"task": "track", "speed_mps": 10, "blockage_db": 20}])
@pytest.mark.slow
def test_a_links_row_depends_on_nothing_but_the_link(munich, task):
    settings = {"algo": "pr-greedy", "repeats": 2, "horizon": 100} | task
    (one,), (two,) = (
        run(data=munich, workers=count, out=f"by{count}", **settings) for count in (1, 2)
    )
    assert one.manifest.chunks > 2
    assert one.table_path.read_bytes() == two.table_path.read_bytes()

    rows = one.table_path.read_text().splitlines()
    (sampled,) = run(data=munich, limit=50, **settings)
    (station,) = run(data=prepare(bs="BS3").path, limit=50, **settings)
    for part in (sampled, station):
        assert len(set(part.table_path.read_text().splitlines()[1:]) & set(rows)) == 50
    assert len({row["bs"] for row in read_csv(sampled.table_path)}) == 3


def test_the_same_run_is_reused_and_another_never_overwrites_it(village):
    (first,) = run(data=village, algo="pr-etc")
    written = {path: path.stat().st_mtime_ns for path in first.folder.rglob("*.[cn]??")}
    (again,) = run(
        data=village, algo="PR-ETC:explore=20", limit=10**6, assumed_noise_db=3.6, horizon=200
    )
    assert again.folder == first.folder
    changes = [
        {"seed": 1},
        {"noise_db": 1},
        {"assumed_noise_db": 5},
        {"repeats": 2},
        {"algo": "pr-etc:explore=5"},
    ]
    folders = {run(**{"data": village, "algo": "pr-etc"} | change)[0].folder for change in changes}
    assert len(folders - {first.folder}) == len(changes)
    assert written == {path: path.stat().st_mtime_ns for path in first.folder.rglob("*.[cn]??")}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--algo", "pr-gredy"], "Did you mean 'pr-greedy'"),
        (["--algo", "pr-greedy:gird=paper"], "Did you mean 'grid'"),
        (["--algo", "pr-greedy:grid=coarse"], "'fine' or 'paper'"),
        (["--algo", "pr-greedy:paper"], "key=value"),
        (["--algo", "ucb", "--algo", "pr-greedy:grid=paper,paths=2"], "one path"),
        (["--algo", "lse:pulls=1,pulls=2"], "twice"),
        (["--algo", "ucb", "--horizon", "0"], "--horizon 0 needs --task probe"),
        (["--algo", "ucb", "--horizon", "99999999999"], "1000000"),
        (["--algo", "ucb", "--noise-db", "nan"], "noise_db cannot be"),
        (["--algo", "ucb", "--checkpoint", "300"], "from 1 to 200"),
        (["--algo", "ucb", "--algo", "strongest"], "strongest cannot serve"),
        ([], "--algo"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(village, cli, flags, cause):
    assert cause in cli.refusal("run", "--data", village, *flags)
    assert not Path("results").exists()


def test_a_planar_codebook_is_refused_by_policies_that_need_a_line(cli):
    prepare(write_v4(Path("city"), random_scene()), antennas="8x4", beams=256)
    assert "lse needs beams that lie in one line" in cli.refusal("run", "--algo", "lse")
    greedy, staged, blind = run(algo=["pr-greedy", "two-stage", "random"])
    assert max(mean_regret(greedy), mean_regret(staged)) < 0.6 * mean_regret(blind)


@pytest.mark.slow
def test_without_a_codebook_physics_needs_a_prior(village, cli):
    with beamcli.open_cache(village) as cache:
        rewards_dbm = cache.column("rewards_dbm")
    for name, rows in {
        "known": slice(200),
        "copy": slice(150, 250),
        "scored": slice(200, None),
    }.items():
        np.save(f"{name}.npy", rewards_dbm[rows])
        prepare(f"{name}.npy", unit="dbm")
    assert "--patterns" in cli.refusal("run", "--algo", "pr-bayes")
    assert "pr-greedy:prior=OTHER.h5" in cli.refusal("run", "--algo", "pr-greedy")
    assert "very links" in cli.refusal("run", "--algo", "pr-bayes:prior=cache/copy.h5")
    assert "very links that are scored" in cli.refusal(
        "run", "--algo", "pr-bayes:prior=cache/scored.h5"
    )
    for stored in run(
        algo=[f"{name}:prior=cache/known.h5" for name in ("pr-bayes", "pr-greedy")], repeats=1
    ):
        assert mean_regret(stored) < 0.5


def test_a_prior_with_a_neighbour_or_another_codebook_is_refused(cli):
    scene = random_scene(users=400)
    city, renamed = write_v4(Path("city"), scene), write_v4(Path("renamed"), scene, "mat")
    priors = {
        "far": (city, {"region": "22,0,40,40"}),
        "near": (city, {"region": "20,0,40,40"}),
        "copy": (renamed, {"region": "20,0,40,40"}),
        "other_station": (city, {"bs": "BS2"}),
        "dft": (city, {"region": "22,0,40,40", "codebook": "dft"}),
    }
    for name, (source, settings) in priors.items():
        prepare(source, f"{name}.h5", **settings)
    prepare(city, region="0,0,10,40", bs="BS1")
    far, other = run(algo=["pr-greedy:prior=far.h5", "pr-greedy:prior=other_station.h5"], repeats=1)
    assert mean_regret(far) != mean_regret(other)
    for name in ("near", "copy"):
        assert "10.0 m from a scored one" in cli.refusal(
            "run", "--algo", f"pr-bayes:prior={name}.h5"
        )
    assert "another codebook" in cli.refusal("run", "--algo", "pr-bayes:prior=dft.h5")


@pytest.mark.slow
def test_it_runs_with_nowhere_to_cache_compiled_code(village, tmp_path):
    """Files where the cache folders would be stop even a user who may write anywhere."""
    package = Path(beamcli.__file__).parent
    copy = shutil.copytree(
        package, tmp_path / "beamcli", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [copy, *(path for path in copy.iterdir() if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))
    }
    variables |= {
        "PYTHONPATH": str(tmp_path),
        "HOME": str(tmp_path / "home"),
        "NUMBA_DEBUG_CACHE": "1",
    }
    done = in_new_process("run", "--data", village, "--algo", "random", env=variables)
    assert done.returncode == 0, done.stderr
    assert "[cache]" not in done.stdout
