"""What a report says in words follows from its numbers."""

import html
import shlex
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from beamcli import inspect_link, load_results, open_cache, prepare, write_report
from beamcli.experiments.plan import RunPlan
from beamcli.policies.loading.spec import parse_policy
from beamcli.report.findings import caveats, command_for_baselines, findings, overview
from beamcli.results.comparison import compare
from beamcli.results.layouts import layout_of
from beamcli.results.tables import MEANINGS
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.tasks.catalogue import TASKS, task_class
from tests.report.helpers import sweeps


def said(runs):
    return " ".join(findings(*compare(runs)))


@pytest.mark.slow
def test_the_page_opens_with_who_leads_and_what_that_is_worth(play, village, one_figure):
    play(algo=["random", "pr-greedy"], horizon=50)
    opening = html.unescape(write_report().page.read_text().partition("<table>")[0])
    means = load_results().groupby("algo")[["n_regret", "mean_gap_db"]].mean()
    with open_cache(village) as cache:
        rewards_dbm = cache.column("rewards_dbm")
    random_db = np.mean(rewards_dbm.max(axis=1) - rewards_dbm.mean(axis=1))
    for text in (
        f"2 policies were asked to {task_class('static').summary}, on {len(rewards_dbm)} links",
        f"pr-greedy leads, with a normalised regret of {means.n_regret['pr-greedy']:.3f} (95%",
        f"Next is random, with {means.n_regret['random']:.3f}, and the lead is beyond chance.",
        f"{means.mean_gap_db['pr-greedy']:.2f} dB below the best beam",
        f"A random beam is {random_db:.2f} dB below",
    ):
        assert text in opening


@pytest.mark.slow
def test_a_lead_is_not_claimed_without_evidence(play):
    # Until it has read every beam, a restart at step 100 changes nothing.
    twins = ["ucb", "ucb:period=100"]
    assert "ucb and ucb:period=100 are tied, with" in said(play(algo=twins))
    assert "too few independent links" in said(play(limit=1))
    (paragraph,) = overview(compare(play(algo=twins, noise_db=[1, 2])))
    assert "2 experiments that differ in the setting noise_db." in paragraph
    assert paragraph.endswith("The best policies are tied in 2 experiments.")


def test_an_overview_says_who_was_absent(play, uncompiled):
    small = {"limit": 30, "repeats": 1, "horizon": 30}
    runs = play(algo=["pr-greedy", "random"], noise_db=[1, 2], **small)
    (paragraph,) = overview(compare([*runs, *play(algo="sweep", noise_db=1, **small)]))
    assert "pr-greedy leads in 2 experiments, and the lead is beyond chance in all" in paragraph
    assert "sweep had no ranked run in one or more of those" in paragraph


def test_the_report_says_what_snr_db_gives_away(play):
    (plain,), (scaled,) = (compare(play(algo="random", **each)) for each in ({}, {"snr_db": 10}))
    assert not caveats(plain)
    assert "know the best beam by its level alone" in caveats(scaled)[0]


@pytest.mark.slow
def test_a_lone_policy_gets_no_ranking_and_a_command_that_adds_baselines(play, cli):
    play(algo="random", limit=30, noise_db=2)
    command = cli("report").out.partition("To add baselines: ")[2].strip()
    assert command in html.unescape(Path("report/index.html").read_text())
    names = " ".join(path.stem for path in Path("report/figures").glob("*.png"))
    assert all(kind in names for kind in ("histogram", "over_time", "map"))
    assert "ranking" not in names
    assert shlex.split(command)[-4:] == ["--algo", "random", "--algo", "ucb"]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["static", "probe", "site"])
def test_suggested_baselines_can_run_on_the_data(play, village, task):
    pairs = prepare("synthetic", "pairs.h5", links=10, beams=12, user_antennas=2).path
    for path in (village, sweeps("sweeps.npy"), pairs):
        (comparison,) = compare(play(data=path, algo="random:period=3", task=task, limit=4))
        words = shlex.split(command_for_baselines(comparison))
        specs = [spec for flag, spec in pairwise(words) if flag == "--algo"]
        assert len(specs) > 1
        with open_cache(path) as cache:
            for spec in specs:
                RunPlan(Benchmark(cache, comparison.manifest.settings), parse_policy(spec))


@pytest.mark.parametrize("name", TASKS)
def test_every_heading_has_its_meaning(name, village):
    task = task_class(name)
    with open_cache(village) as cache:
        ranking = task.ranking(cache.summary)
    scores = {score.name for score in task.scores(RunSettings(thermal_dbm=-87.0))}
    assert ranking in scores
    assert {ranking, *layout_of(name).headline, *layout_of(name).details} <= MEANINGS.keys()


@pytest.mark.slow
def test_results_have_a_short_repr_and_show_as_tables(play, one_figure):
    runs = play(data=sweeps("<b>.npy"))
    report = write_report()
    (inspection,) = inspect_link(runs[0].manifest.data.stations[0], 0)
    for result in (runs, report, inspection):
        assert len(repr(result)) < 200
        assert "<td>ucb</td>" in result._repr_html_()
        assert "&lt;b&gt;" in result._repr_html_()
    assert "<img" in report._repr_html_()
    assert all(path.is_file() for path in report.figures.values())
