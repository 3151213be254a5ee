"""Picking, naming and pooling."""

from pathlib import Path

import pytest

from beamcli import load_results, prepare, write_report
from beamcli.results.comparison import compare
from beamcli.results.manifest import PolicyRecord
from beamcli.results.naming import Names, pick, read_labels
from tests.report.helpers import figure, numbers, summary, sweeps
from tests.scenario_files import random_scene, write_v4

pytestmark = pytest.mark.usefixtures("one_figure")

VARIANTS = ["pr-greedy", "pr-greedy:forget=0.9", "pr-greedy:grid=paper,forget=0.5", "random"]


@pytest.mark.slow
def test_a_spec_picks_its_run_or_else_its_variants(play):
    runs = play(algo=VARIANTS)
    for specs, places in [
        ([], [0, 1, 2, 3]),
        (["pr-greedy"], [0]),
        (["PR-greedy:forget=.90", "random"], [1, 3]),
        (["pr-greedy:forget=1"], [0]),
        (["pr-greedy:grid=paper"], [2]),
        (["pr-greedy:*"], [0, 1, 2]),
    ]:
        assert pick(runs, specs) == [runs[place] for place in places]
    assert pick(runs[1:], ["pr-greedy"]) == runs[1:3]


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        ([], "my.py:Net:k=2,prior=a.h5"),
        (["Net=Ours"], "Ours"),
        (["my.py:Net:prior=*=Ours"], "Ours"),
        (["ideas/my.py:Net:prior=a.h5,k=2.0=Ours: k=2", "my.py:Net=Other"], "Ours: k=2"),
        (["old/my.py:Net=Ours", "Net:k=3=Ours"], "my.py:Net:k=2,prior=a.h5"),
    ],
)
def test_the_fullest_label_names_a_policy(labels, name):
    values = {"k": 2, "prior": "cache/a.h5", "period": 0}
    policy = PolicyRecord("my.py:Net", "my.py:Net:k=2,prior=a.h5", values, "Net", "/ideas/my.py")
    assert Names(read_labels(labels)).of(policy) == name


@pytest.mark.slow
def test_a_name_gains_settings_only_to_tell_variants_apart(play):
    play(algo=VARIANTS[1:3])
    for picked, names in [
        (VARIANTS[1:2], {"PR"}),
        ([], {"PR (forget=0.9)", "PR (grid=paper, forget=0.5)"}),
    ]:
        write_report(algo=picked, label={"pr-greedy:*": "PR"})
        assert set(summary().label) == names


@pytest.mark.slow
def test_names_reach_every_table_and_figure_from_flags_and_from_a_config(village, cli):
    Path("study.toml").write_text(f"""
        data = '{village}'
        algo = {VARIANTS}
        horizon = 20
        out = "mine"
        [report]
        algo = ["pr-greedy:*"]
        out = "paper"
        label = {{ pr-greedy = "PR", "pr-greedy:forget=0.9" = "Slow", ucb = "UCB" }}
    """)
    cli("run", "--config", "study.toml")
    printed = cli("report", "--config", "study.toml", "--label", "pr-greedy=Ours")
    names = {"Ours", "Slow", "Ours (grid=paper, forget=0.5)"}
    assert set(summary("paper").label) == set(numbers(figure("ranking", "paper")).series) == names
    assert set(summary("paper").algo) == set(VARIANTS[:3])
    for text in (
        printed.out,
        *(Path("paper", name).read_text() for name in ("summary.tex", "index.html")),
    ):
        assert all(name in text for name in names)
    assert "label for ucb, which has no run" in printed.err
    assert set(numbers(figure("against_algo_forget", "paper")).series) == {"Ours"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--algo", "ubc"], "Did you mean 'ucb'"),
        (["--algo", "ucb:scale"], "key=value"),
        (["--label", "ubc=UCB"], "Did you mean 'ucb'"),
        (["--label", "ucb"], "SPEC=Name"),
        (["--label", "ucb= "], "some text"),
        (["--label", "ucb=A", "--label", "ucb=B"], "two labels"),
        (["--score", "mean_gap"], "Did you mean 'mean_gap_db'"),
        (["--rank-by", "mean_gap"], "Did you mean 'mean_gap_db'"),
        (["--label", r"ucb=$\bad$", "--tex-labels"], "cannot set the label"),
        (["--step", "10"], "this report has none"),
        (["results", "absent"], "no finished run in absent"),
    ],
)
@pytest.mark.slow
def test_what_would_be_dropped_is_refused(play, cli, flags, cause):
    play()
    assert cause in cli.refusal("report", *flags)
    assert not Path("report").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pool = true", "belongs in the table [report]"),
        ("report = 3", "must be a table"),
        ("[report]\nlabels = []", "Did you mean 'label'"),
        ("[report]\nlabel = {ucb = 3}", "some text"),
        ("[report]\nlabel = 3", "SPEC=Name"),
    ],
)
@pytest.mark.slow
def test_a_wrong_config_is_refused(play, cli, text, cause):
    play()
    Path("study.toml").write_text(text)
    assert cause in cli.refusal("report", "--config", "study.toml")


@pytest.mark.slow
def test_several_folders_share_a_ranking(play, cli):
    play(algo="ucb", out="one")
    play(out="two")
    assert "are superseded" in cli("report", "one", "two", "./two").err
    assert sorted(summary().algo) == ["random", "ucb"]
    assert summary().behind.max() > 0


@pytest.mark.slow
def test_a_pool_weighs_links_equally_and_pairs_its_intervals(play, village, cli):
    town = prepare(write_v4(Path("town"), random_scene(users=64, seed=1)), bs="BS2").path
    runs = play(data=[village, town], algo=["pr-greedy", "random"], horizon=50)
    play(algo="ucb", horizon=50)
    play(algo="ucb")
    printed = cli("report", "--pool")
    assert "town (BS2) + village" in printed.out
    assert "ucb is left out" in printed.err
    assert "Not pooled" in printed.err
    pooled = summary().query("horizon == 50").set_index("algo")
    links = load_results().query("algo != 'ucb'").groupby("algo").n_regret
    assert pooled.links.to_dict() == links.size().to_dict()
    assert pooled.n_regret.to_dict() == pytest.approx(links.mean().to_dict(), rel=1e-5)
    worst = pooled.loc["random"]
    assert worst.behind == pytest.approx(worst.n_regret - pooled.n_regret["pr-greedy"], rel=1e-4)
    assert 0 < worst.behind_low < worst.behind < worst.behind_high
    (together,), apart = compare(runs, pool=True), compare(runs)
    blocks = [each.summaries[0].counts.shape[1] for each in (together, *apart)]
    assert blocks[0] == sum(blocks[1:])


@pytest.mark.slow
def test_a_pool_matches_each_sites_own_prior(play):
    for name, seed in (("east", 1), ("west", 2)):
        prior = sweeps(f"{name}-prior.npy", 10 + seed)
        play(data=sweeps(f"{name}.npy", seed), algo=f"pr-greedy:prior={prior}")
    (pool,) = write_report(pool=True).comparisons
    assert [(each.name, len(each.runs)) for each in pool.summaries] == [("pr-greedy:prior=*", 2)]


@pytest.mark.slow
def test_a_pool_counts_no_link_twice(play, cli):
    play(limit=[50, 100])
    assert "count twice" in cli.refusal("report", "--pool")
