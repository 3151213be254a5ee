"""No rival's defaults are a straw man on an array other than the one that they were tuned on."""

import numpy as np
import pytest

from beamcli import LivePolicy, prepare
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
