"""`report` and `inspect`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from beamcli import inspect_link, prepare, run, write_report
from beamcli.results.comparison import compare
from tests.playing import read_csv
from tests.scenario_files import random_scene, scene_of, write_v4

pytestmark = pytest.mark.slow

SUMMARY_COLUMNS = (
    "run,scenario,task,algo,horizon,noise_db,step,n_regret,n_regret_low,n_regret_high,"
    "simple_regret,miss_rate"
)


def figures(folder="report"):
    return {re.sub(r".*_T\d+_", "", path.stem) for path in Path(folder, "figures").glob("*.png")}


def test_a_copied_folder_without_its_cache_reports_the_same(village):
    shutil.copy(village, "cache.h5")
    greedy, _ = run(data="cache.h5", algo=["pr-greedy", "random"], checkpoint=30)
    write_report()
    shutil.move("results", "copied")
    Path("cache.h5").unlink()
    page = write_report("copied", "again").page.read_text()

    summary = Path("report/summary.csv").read_text()
    assert summary == Path("again/summary.csv").read_text()
    assert summary.startswith(SUMMARY_COLUMNS)
    rows = [row for row in read_csv(Path("again/summary.csv")) if row["algo"] == "pr-greedy"]
    assert [int(row["step"]) for row in rows] == [10, 20, 30, 50, 100, 200]
    links = read_csv(Path("copied", greedy.folder.name, "regret.csv"))
    for name in ("n_regret", "simple_regret", "miss_rate"):
        assert float(rows[-1][name]) == pytest.approx(
            np.mean([float(link[name]) for link in links]), rel=1e-5
        )
    assert (
        float(rows[-1]["n_regret_low"])
        < float(rows[-1]["n_regret"])
        < float(rows[-1]["n_regret_high"])
    )

    assert figures("again") == {
        *("ranking", "time", "regret_over_time", "cumulative_regret", "gap_over_time"),
        *("n_regret_cdf", "final_gap_db_cdf"),
        *(
            f"{score}_{kind}"
            for score in ("n_regret", "simple_regret")
            for kind in ("histogram", "map")
        ),
    }
    assert len(list(Path("again/figures").glob("*.pdf"))) == page.count("<img") == 11
    assert page.index("<table>") < page.index("<img")
    assert all(
        target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    assert r"pr-greedy & " in Path("again/summary.tex").read_text()


def test_statistics_match_the_links_table(village):
    runs = run(data=village, algo=["random", "pr-etc"], repeats=1)
    (comparison,) = compare(runs)
    best, worst = comparison.summaries
    assert best.label == "pr-etc"
    links = read_csv(best.run.table_path)
    gaps_db = [float(link["final_gap_db"]) for link in links]
    assert best.gap_quantile_db(0.95) == pytest.approx(
        np.quantile(gaps_db, 0.95, method="inverted_cdf"), abs=0.02
    )
    in_sight = [float(link["n_regret"]) for link in links if int(link["user"]) % 2 == 0]
    assert best.estimate_by_sight("n_regret", True).mean == pytest.approx(np.mean(in_sight))
    assert worst.estimate("n_regret", less=best).mean == pytest.approx(
        worst.mean("n_regret") - best.mean("n_regret")
    )
    assert best.estimate("miss_rate", less=best) == (0, 0, 0)


def test_the_tail_is_taken_before_averaging_repeats(village):
    (summary,) = compare(run(data=village, algo="random", repeats=20))[0].summaries
    assert (
        summary.gap_quantile_db(0.95)
        > np.quantile(summary.per_link(["final_gap_db"], [200]), 0.95) + 3
    )


def test_runs_on_other_data_or_settings_are_never_pooled(village):
    other = prepare(write_v4(Path("village"), random_scene(users=144, seed=1))).path
    runs = run(data=[village, other], algo=["random", "ucb"], noise_db=[1, 2], repeats=1)
    assert [len(each.summaries) for each in compare(runs)] == [2] * 4


def test_names_stay_text(cli):
    paths = random_scene().paths
    scene = scene_of(**{"=1+1": paths["BS1"], "<b>x</b> $\\bad$": paths["BS2"]})
    prepare(write_v4(Path("=<i>[red]_&"), scene))
    (stored,) = run(algo="random", horizon=5)
    assert {row["bs"] for row in read_csv(stored.table_path)} == {"'=1+1", "<b>x</b> $\\bad$"}
    assert "=<i>[red]_&" in cli("report").out
    assert read_csv(Path("report/summary.csv"))[0]["scenario"] == "'=<i>[red]_&"
    page = Path("report/index.html").read_text()
    assert "&lt;i&gt;" in page
    assert "<i>" not in page
    assert inspect_link("<b>x</b> $\\bad$", 0)[0].figure.parent == Path("report")


def test_sweeps_without_positions_get_no_map_and_rank_by_gap(cli):
    np.save("sweeps.npy", np.random.default_rng(0).normal(-70, 3, (40, 8)))
    prepare("sweeps.npy", unit="dbm")
    (stored,) = run(algo="ucb", horizon=20)
    assert "Mean gap (dB)" in cli("report").out
    assert figures() == {
        "cumulative_regret",
        "gap_over_time",
        *(
            f"{score}_{kind}"
            for score in ("mean_gap_db", "final_gap_db")
            for kind in ("histogram", "cdf")
        ),
    }
    assert "nan" not in stored.table_path.read_text() + Path("report/summary.csv").read_text()


def test_one_link_and_one_step_still_report(village, cli):
    run(data=village, algo=["random", "ucb"], horizon=1, limit=1)
    assert "no intervals" in cli("report").out
    assert read_csv(Path("report/summary.csv"))[0]["n_regret_low"] == ""


def test_a_step_that_was_not_kept_is_refused(village, cli):
    assert "no finished run" in cli.refusal("report")
    run(data=village, algo="random")
    assert "--checkpoint 33" in cli.refusal("report", "--step", 33)


@pytest.mark.parametrize(
    ("algo", "task", "columns"),
    [
        ("pr-greedy", {}, []),
        (
            "pr-greedy",
            {"task": "track", "speed_mps": 9, "blockage_db": 20},
            ["Outage", "hindsight"],
        ),
        (
            "strongest",
            {"task": "handover", "sleep_share": 0.2, "switch_cost_db": 3},
            ["Switches", "Ping-pongs"],
        ),
    ],
)
def test_inspect_reproduces_the_links_row(village, cli, one_figure, algo, task, columns):
    (stored,) = run(data=village, algo=algo, horizon=200, repeats=3, limit=40, **task)
    row = read_csv(stored.table_path)[25]
    out = cli("inspect", "--bs", row["bs"], "--user", row["user"]).out
    assert out.splitlines()[-1].split() == [algo, *list(row.values())[4:]]
    replays = [
        inspect_link(row["bs"], int(row["user"]), repeat=repeat)[0].replays[algo]
        for repeat in range(3)
    ]
    assert np.mean([each.trace.gaps_db.sum() for each in replays]) == pytest.approx(
        float(row["regret_db"])
    )
    last = replays[-1]
    played = last.trace.arms >= 0
    noise_db = (last.trace.readings_dbm - last.rewards_dbm[np.arange(200), last.trace.arms])[played]
    assert noise_db.std() == pytest.approx(3.6, rel=0.2)
    if task:
        out = cli("report").out
        assert all(column in out for column in columns)
        assert "Recovery" in Path("report/index.html").read_text()


def test_inspect_names_what_is_missing(village, cli):
    shutil.copy(village, "cache.h5")
    run(data="cache.h5", algo="random", horizon=5)
    assert "The nearest is user 1" in cli.refusal("inspect", "--bs", "BS1", "--user", 2)
    assert "Valid: BS1, BS2" in cli.refusal("inspect", "--bs", "BS9", "--user", 0)
    Path("cache.h5").unlink()
    assert "--data" in cli.refusal("inspect", "--bs", "BS1", "--user", 0)
    assert "random" in cli("inspect", "--bs", "BS1", "--user", 0, "--data", village).out


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_narrow_terminal_breaks_no_number(village, cli, monkeypatch, columns):
    (stored,) = run(data=village, algo="pr-etc:grid=paper,explore=15", limit=40)
    row = read_csv(stored.table_path)[0]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(columns))
    out = cli("inspect", "--bs", row["bs"], "--user", row["user"]).out
    plain = re.sub(r"\x1b\[[\d;]*m", "", out)
    assert max(map(len, plain.splitlines())) <= columns
    assert {*list(row)[4:], *list(row.values())[4:]} <= set(plain.split())
