"""A user's own scores."""

from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli.policies.loading.extensions import ScoreSpec
from tests.playing import play_cache, read_csv
from tests.tasks.test_predict import cache_of
from tests.user_policies import examples, line_of

pytestmark = pytest.mark.usefixtures("uncompiled")


def own_gap_db(episodes):
    return episodes.gaps_db[:, 7 if episodes.settings.task == "predict" else 0 :].mean(axis=1)


def own_recommended_gap_db(episodes):
    return episodes.best_dbm - episodes.recommended_dbm


def own_rate(episodes):
    snr = 10 ** ((episodes.rewards_dbm - episodes.settings.thermal_dbm) / 10)
    return np.log2(1 + snr).sum(axis=1) / episodes.steps


def own_final_rate(episodes):
    return np.log2(1 + 10 ** ((episodes.recommended_dbm - episodes.settings.thermal_dbm) / 10))


COPIES = {
    "mean_gap_db": own_gap_db,
    "recommended_gap_db": own_recommended_gap_db,
    "rate_bps_hz": own_rate,
}


@pytest.mark.parametrize(
    ("settings", "copies"),
    [
        ({"task": "static", "transmit_dbm": 11}, COPIES),
        ({"task": "site"}, COPIES),
        ({"task": "track", "snr_db": 9}, COPIES),
        ({"task": "handover", "sleep_share": 0.6, "sleep_ms": 40, "switch_cost_db": 2}, COPIES),
        ({"task": "predict", "burst": 2}, {"mean_gap_db": own_gap_db}),
        ({"task": "probe", "rounds": "9,3"}, COPIES | {"rate_bps_hz": own_final_rate}),
    ],
)
def test_a_copy_of_a_built_in_score_gives_its_numbers_at_every_checkpoint(
    village, settings, copies
):
    specs = [ScoreSpec.parse(function) for function in copies.values()]
    played = play_cache(
        village, "random", slice(4), scores=specs, horizon=12, thermal_dbm=-80, **settings
    )
    names = [score.name for score in played.job.scores]
    stored = dict(zip(names, played.outcome.means.transpose(2, 0, 1), strict=True))
    for name in copies.keys() & stored.keys():
        np.testing.assert_allclose(stored[copies[name].__name__], stored[name], 1e-6, 1e-6)


def test_episodes_of_different_lengths_are_not_padded():
    sweeps_dbm = np.random.default_rng(0).normal(-70, 6, (9, 12))
    path = cache_of(sweeps_dbm, "passes", np.repeat([1, 2], [3, 6]))
    specs = [ScoreSpec.parse(own_gap_db)]
    means = play_cache(path, "random", slice(None), scores=specs, task="track").means
    np.testing.assert_allclose(means["own_gap_db"], means["mean_gap_db"], 1e-6)


def late_gap_db(episodes):
    return episodes.gaps_db[:, 15]


def test_a_score_that_needs_many_steps_is_empty_at_earlier_checkpoints(village):
    played = play_cache(village, "random", scores=[ScoreSpec.parse(late_gap_db)], horizon=20)
    assert played.job.checkpoints == (10, 20)
    np.testing.assert_allclose(played.outcome.means[0, :, -1], [np.nan, played.trace.gaps_db[15]])


@pytest.mark.parametrize(
    ("name", "value", "culprit", "cause"),
    [
        ("mine", "episodes.gaps_db", "def", "returned the shape"),
        ("mine", "episodes.gaps_db.mean()", "def", "returned the shape ()"),
        ("mine", "episodes.best_dbm ** 0.5", "def", "returned nan"),
        ("mine", "episodes.steps / 0", "def", "returned inf"),
        ("mine", "None", "def", "returned None"),
        ("mine", "episodes.gap_db", "return", "AttributeError"),
        ("mine", "episodes.steps * len(episodes)", "def", "when it is scored alone"),
        ("algo", "episodes.steps", "def", "Rename it"),
        ("horizon", "episodes.steps", "def", "Rename it"),
        ("mean_gap_db", "episodes.steps", "def", "Rename it"),
    ],
)
def test_a_faulty_score_is_refused_before_the_run(village, cli, name, value, culprit, cause):
    Path("mine.py").write_text(f"def {name}(episodes):\n    return {value}\n")
    flags = "--data", village, "--algo", "random", "--horizon", 3, "--workers", 1
    message = cli.refusal("run", *flags, "--score", f"mine.py:{name}")
    assert line_of(culprit) in message
    assert cause in message
    assert not Path("results").exists()


def test_the_guides_scores_are_columns_with_a_title_and_a_direction(village):
    Path("scores.py").write_text(examples("guides/scores-and-impairments.md")[0])
    scores = ["scores.py:throughput_mbps", "scores.py:worst_gap_db"]
    settings = {"horizon": 3, "limit": 9, "repeats": 1, "thermal_dbm": -87, "workers": 1}
    (run,) = beamcli.run(data=village, algo="random", score=scores, **settings)
    assert list(read_csv(run.table_path)[0])[-2:] == ["throughput_mbps", "worst_gap_db"]
    assert [(score.title, score.higher_is_better) for score in run.manifest.user_scores] == [
        ("Throughput (Mbit/s)", True),
        ("Worst gap (dB)", False),
    ]
