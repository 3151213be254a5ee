"""Configs, and the studies that their lists expand to."""

import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from beamcli import BeamcliError, open_cache, run, write_report
from beamcli.dataset.locations import has_latest, remember_latest
from beamcli.declarations import declared
from beamcli.experiments.config import make_study
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.run import cache_paths
from beamcli.experiments.study import Study
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import RunSettings
from tests.scenario_files import random_scene, write_v4
from tests.user_policies import examples, write_policy

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))
STUDY = """
source = "city"
antennas = [8, 16]
noise-db = [1, 3.6]
fov = [180, 180]
repeats = 1
algo = ["random", {name = "pr-etc", explore = [5, 20]}]
"""


@pytest.fixture
def study():
    write_v4(Path("city"), random_scene())
    Path("study.toml").write_text(STUDY)
    return "study.toml"


@pytest.mark.slow
def test_lists_multiply_and_the_report_plots_each_against_regret(study):
    runs = run(study)
    assert len({stored.folder for stored in runs}) == 12
    assert len(list(Path("cache").glob("*.h5"))) == 2
    assert [len(each.summaries) for each in write_report(steps=[200]).comparisons] == [3] * 4
    drawn = {
        path.stem.partition("against_")[2] for path in Path("report/figures").glob("*against*.png")
    }
    assert drawn == {"antennas", "noise_db", "algo_explore"}


def test_a_finished_cache_serves_a_study_only_if_it_has_its_radio(village):
    assert make_study(None, {"algo": "ucb", "data": village, "antennas": 16}).runs == 1
    with pytest.raises(BeamcliError, match="antennas = 32"):
        make_study(None, {"algo": "ucb", "data": village, "antennas": 32})


PAPER = """
source = "synthetic"
links = 12
repeats = 1
horizon = 4
[caches.train]
channel_seed = 1
[caches.test]
[[experiment]]
data = "test"
beams = [16, 32]
algo = ["pr-greedy:prior=train", "mine.py:Mine"]
[[experiment]]
data = "train"
algo = "random"
"""


def test_a_config_prepares_its_named_caches_and_finds_its_files(cli, uncompiled):
    write_policy(0, "paper/mine.py", plain=True)
    Path("paper/paper.toml").write_text(PAPER)
    assert "5 runs" in cli("run", "--config", "paper/paper.toml", "--dry-run").out
    assert [path.name for path in Path().iterdir()] == ["paper"]
    runs = run("paper/paper.toml", workers=1)
    assert [(stored.label, stored.manifest.data.beams) for stored in runs] == [
        ("pr-greedy:prior=train", 16),
        ("mine.py:Mine", 16),
        ("pr-greedy:prior=train", 32),
        ("mine.py:Mine", 32),
        ("random", 180),
    ]


def test_the_guides_configs_make_the_runs_that_it_says():
    for text, runs in zip(examples("guides/studies.md", "toml"), (8, 40), strict=True):
        Path("paper.toml").write_text(text)
        assert make_study("paper.toml", {}).runs == runs


@pytest.mark.slow
def test_the_guides_paper_is_made_from_another_folder(cli, uncompiled):
    Path("paper").mkdir()
    Path("paper/paper.toml").write_text(examples("guides/studies.md", "toml")[0])
    cli("run", "--config", "paper/paper.toml", "--limit", 3)
    assert "UCB1" in cli("report", "--config", "paper/paper.toml").out
    assert [path.name for path in Path().iterdir()] == ["paper"]


@pytest.mark.slow
def test_a_dry_run_does_not_wait_for_training(village, cli):
    pytest.importorskip("torch")
    flags = "--data", village, "--task", "probe", "--limit", 2, "--repeats", 1, "--allow-overlap"
    endless = f"neural:prior={village},steps={10**9}"
    assert "training of networks" in cli("run", *flags, "--algo", endless, "--dry-run").out


def test_a_dry_run_writes_nothing_and_knows_what_is_stored(study, cli):
    out = cli("run", "--config", study, "--dry-run").out
    assert "12 runs" in out
    assert out.count("city prepare") == 2
    assert sorted(path.name for path in Path().iterdir()) == ["city", "study.toml"]
    run(study, noise_db=1)
    out = cli("run", "--config", study, "--dry-run").out
    assert (out.count("100%"), out.count(" 0%"), out.count("prepare")) == (6, 6, 0)


def test_flags_override_the_file(village, cli):
    Path("study.toml").write_text(
        'source = "absent"\nalgo = "ucb"\nhorizon = [10, 20]\nrepeats = 3'
    )
    out = cli(
        "run", "--config", "study.toml", "--data", village, "--horizon", 7, "--algo", "random"
    ).out
    assert "3 repeats, T = 7," in out
    assert "ucb" not in out


def test_a_file_saved_on_windows_reads_the_same(study):
    Path("windows.toml").write_bytes(b"\xef\xbb\xbf" + STUDY.replace("\n", "\r\n").encode())
    windows, usual = (make_study(path, {}).experiments for path in ("windows.toml", study))
    assert list(map(vars, windows)) == list(map(vars, usual))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('algo = "ucb"\nhorizn = 5', "Unknown key 'horizn'. Did you mean 'horizon'"),
        ('algo = ["ubc"]', "Did you mean 'ucb'"),
        ('algo = [{name = "lse", puls = 2}]', "Did you mean 'pulls'"),
        ("algo = [3]", "3 is no policy"),
        ('algo = "ucb"\nhorizon = true', "yes-or-no"),
        ('algo = "ucb"\nhorizon = 1.5', "horizon cannot be 1.5"),
        ('algo = "ucb"\nnoise_db = "3,6"', "noise_db cannot be '3,6'"),
        ('algo = "ucb"\nhorizon = []', "empty list"),
        ('algo = "ucb"\nnoise_db = 1\nnoise-db = 2', "twice"),
        ('algo = "ucb"\ndata = "a.h5"\nbeams = [8, 64]', "varies a key of `prepare`"),
        ('algo = "ucb"\ndata = "a.h5"\nsource = "city"', "'source' is for preparing"),
        ("algo = ucb", "line 1"),
        ('[experiment]\nalgo = "ucb"', "[[experiment]]"),
        ('[[experiment]]\nalgo = "ucb"\nworkers = 1', "at the top"),
        ('algo = "ucb"\n[caches]\nsource = "city"', "[caches.NAME]"),
        ('algo = "ucb"\n[caches."../a"]', "cannot be named"),
        ('algo = "ucb"\ndata = "tset"\n[caches.test]', "Did you mean 'test'"),
        ('algo = "ucb"\ndata = "a"\n[caches.a]\nhorizon = 5', "key of [caches.a] 'horizon'"),
        ('algo = "ucb"\ndata = "a"\n[caches.a]\nbeams = [8, 16]', "takes one value"),
        ('algo = "ucb"\ndata = "a"\nbeams = [8, 16]\n[caches.a]\nbeams = 8', "fixes beams"),
        (
            f'algo = "ucb"\nseed = {list(range(200))}\nhorizon = {list(range(1, 200))}',
            "past the limit",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_config_is_refused(cli, text, cause):
    Path("bad.toml").write_text(text)
    assert cause in cli.refusal("run", "--config", "bad.toml")


def is_on_the_bundled_city(experiment):
    caches = [experiment.data, *experiment.training_sets]
    return all(getattr(cache, "source", None) in (None, "munich_28ghz") for cache in caches)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
@pytest.mark.slow
def test_every_shipped_config_can_be_planned(config, munich, cli):
    for flags in re.findall(r"#.*beamcli prepare (.*)", config.read_text()):
        cli("prepare", *flags.split())
    study = make_study(config, {})
    assert study.runs > 1
    # Experiments on other people's data are only parsed, since that data is not shipped.
    study = Study([part for part in study.experiments if is_on_the_bundled_city(part)])
    if not has_latest():
        remember_latest(munich)
    planned = []
    for experiment, path in zip(study.experiments, cache_paths(study), strict=True):
        with open_cache(path) as cache:
            for own in experiment.settings:
                benchmark = experiment.benchmark(cache, own)
                planned += [RunPlan(benchmark, spec) for spec in experiment.policies]
    assert len({plan.manifest.digest for plan in planned}) == len(planned)


KEYS = [
    "algo",
    "data",
    "source",
    "out",
    "workers",
    *declared(RunSettings),
    *declared(PrepareSettings),
]
VALUES = st.recursive(
    st.one_of(
        st.integers(),
        st.floats(),
        st.booleans(),
        st.text(max_size=8),
        st.sampled_from(["ucb", "8x4"]),
    ),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["name", "period"]), inner)
    ),
    max_leaves=5,
)


@settings(
    derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3), st.binary(max_size=30))
@pytest.mark.slow
def test_any_config_gives_a_study_or_a_message(values, content):
    Path("fuzzed.toml").write_bytes(content)
    for config, overrides in [(None, {"algo": "ucb"} | values), ("fuzzed.toml", {"algo": "ucb"})]:
        try:
            outcome = make_study(config, overrides).runs
        except BeamcliError as error:
            outcome = str(error)
        assert outcome
