"""Each baseline is at a fair best: on other arrays, with more probes, and in rounds."""

import itertools

import numpy as np
import pytest

from beamcli import BeamcliError, LivePolicy, prepare
from beamcli.policies.rivals.searches.spreading import Spread
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import dft_codebook, paper_codebook
from tests.playing import play_cache


def mean_of(score, cache, algo, **settings):
    return play_cache(cache, algo, slice(None), **settings).means[score].mean()


def links(paths=3, **radio):
    return prepare("synthetic", "links.h5", links=300, paths=paths, **radio).path


@pytest.mark.parametrize("antennas", range(8, 65, 4))
def test_two_stage_seldom_misses_without_noise(antennas):
    assert mean_of("miss_rate", links(antennas=antennas), "two-stage", noise_db=0) <= 0.1


@pytest.mark.parametrize("design", [paper_codebook, dft_codebook])
@pytest.mark.parametrize(("shape", "beams"), [((8, 1), 180), ((128, 1), 256), ((8, 8), 256)])
def test_a_coarse_sweep_leaves_no_hole_and_keeps_its_budget(design, shape, beams):
    separation = design(AntennaArray(shape), beams).separation
    coarse = Spread.new(separation, 1.3, 0.8, 0.4, np.inf).coarse
    assert separation[coarse].min(axis=0).max() < 0.7 * 1.3
    assert 2 <= len(Spread.new(separation, 1.3, 0.8, 0.4, 5).coarse) <= 5


@pytest.mark.parametrize(
    "radio",
    [
        {"antennas": 128, "beams": 256, "codebook": "dft"},
        {"antennas": 64, "rotation": "90,0,0"},
        {"antennas": "8x8", "beams": 256},
    ],
    ids=str,
)
@pytest.mark.slow
def test_gp_ucb_explores_more_on_a_larger_array(radio):
    cache = links(**radio)
    as_for_16_elements = mean_of("n_regret", cache, "gp-ucb:optimism=2,length=0.7")
    assert mean_of("n_regret", cache, "gp-ucb") < 0.8 * as_for_16_elements


def test_one_end_at_a_time_finds_one_path_among_1024_pairs_in_a_few_readings():
    cache = links(paths=1, beams=64, user_antennas=4, user_beams=16)
    assert mean_of("miss_rate", cache, "one-end-at-a-time", noise_db=0, horizon=50) <= 0.05


@pytest.mark.parametrize("algo", ["gp-ucb", "pr-track"])
def test_a_dead_beam_on_the_peak_is_given_up(algo):
    live, random = LivePolicy(algo, 600, beams=32, detect_dbm=-110), np.random.default_rng(0)
    rewards_dbm = 10 * np.log10(live.problem.codebook.gains(np.array([[0.2, 0]]))[0] + 0.01) - 70
    dead, beams = rewards_dbm.argmax(), []
    rewards_dbm[dead] = -130
    for _ in range(600):
        beams.append(live.choose())
        live.report(float(rewards_dbm[beams[-1]] + 3.6 * random.normal()))
    assert np.mean(np.array(beams[200:]) == dead) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo", ["sweep", "two-stage", "lse", "ub3", "hba", "uba", "ucb", "gp-ucb", "myopic"]
)
def test_no_baseline_gets_worse_with_more_probes(algo):
    """No paired drop from any smaller number of probes exceeds three standard errors."""
    cache = links(beams=32)
    hits = [
        play_cache(cache, algo, slice(None), task="probe", horizon=probes).means["within_1db"]
        for probes in (8, 12, 16, 20, 24, 28, 32, 40, 48, 64, 100, 200)
    ]
    for fewer, more in itertools.combinations(hits, 2):
        assert np.mean(fewer - more) <= 3 * np.std(fewer - more) / len(more) ** 0.5


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(
    ("algo", "too_few", "enough"),
    [("sweep", 31, 32), ("lse", 28, 32), ("ub3", 20, 40), ("two-stage", 1, 6)],
)
def test_a_search_says_when_it_does_not_fit(algo, too_few, enough):
    cache = links(beams=32)
    for probes, unfinished in ((too_few, 1), (enough, 0)):
        assert (
            play_cache(cache, algo, task="probe", horizon=probes).means["unfinished"] == unfinished
        )


def probe_in_rounds(algo, **settings):
    cache, rounds = links(paths=1, beams=32), {"task": "probe", "noise_db": 0, **settings}
    return play_cache(cache, algo, slice(25), **rounds)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("first", [{}, {"set_b": "even"}, {"report_top": 1}], ids=str)
@pytest.mark.parametrize(
    ("algo", "rounds"),
    [("two-stage", "16,5"), ("gp-ucb", "16,8"), ("sweep", "16,16"), ("ucb", "16,16")],
)
def test_in_two_rounds_a_baseline_finds_one_clear_path(algo, rounds, first):
    assert probe_in_rounds(algo, rounds=rounds, **first).means["within_1db"].mean() >= 0.8


@pytest.mark.usefixtures("uncompiled")
def test_gp_ucb_spreads_a_round():
    beams = probe_in_rounds("gp-ucb", rounds="6").trace.read_arms
    separation = LivePolicy("random", beams=32).problem.separation[np.ix_(beams, beams)]
    assert np.sort(separation)[:, 1].min() > 1.3


@pytest.mark.parametrize("algo", ["sweep", "two-stage"])
def test_a_sweep_of_data_beams_refuses_a_wide_set_b(algo):
    with pytest.raises(BeamcliError, match="only data beams"):
        probe_in_rounds(algo, rounds="4,4", set_b="wide")
