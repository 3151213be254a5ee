"""pr-greedy and pr-etc against twins that make their own tables and sum equation 3 in full."""

import numpy as np
import pytest

from beamcli import LivePolicy
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.policies.inference.hypotheses import fine_table
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from tests.policies.lines import decibels, responses

PAPER_LEVELS_DB = 30 + 20 * np.log10(np.logspace(-50, 0, 50))
LINE = {"beams": 60}
PAIRS = {"antennas": 8, "beams": 16, "user_antennas": 2, "user_beams": 4}


def middles(count):
    return np.cos(np.pi * (np.arange(count) + 0.5) / count)


def twin_table(radio, grid="fine", paths=1):
    """(hypotheses, arms), in dB."""
    if radio is PAIRS:
        single = np.kron(responses(8, 16, middles(64)), responses(2, 4, middles(16)))
    else:
        paper = np.cos(np.linspace(0, 2 * np.pi, 180))
        single = responses(16, 60, paper if grid == "paper" else middles(256))
    parts, random = [decibels(single)], np.random.default_rng(0)
    for start in range(0, 24_576 if paths > 1 else 0, 2048):
        chosen = random.integers(len(single), size=(2048, paths))
        chosen[:, 0] = np.arange(start, start + 2048) % len(single)
        sizes = 10 ** (-random.uniform(0, 15, chosen.shape) / 20)
        amplitudes = sizes * np.exp(2j * np.pi * random.random(chosen.shape))
        amplitudes[:, 0] = 1
        parts.append(decibels((amplitudes[..., None] * single[chosen]).sum(axis=1)))
    return np.concatenate(parts)


def link_dbm(radio, random):
    single = 10 ** (twin_table(radio) / 20)
    return decibels(np.array([1, 0.4j]) @ random.choice(single, 2)) - 70


def equation_3(gains_db, arms, readings_dbm, grid="fine", forget=1.0):
    """Each hypothesis's least weighted squared error, over the paper's levels or over all."""
    weights = forget ** np.arange(len(arms))[::-1]
    errors_db = np.array(readings_dbm) - gains_db[:, arms]
    if grid == "fine":
        return (errors_db - np.average(errors_db, 1, weights, keepdims=True)) ** 2 @ weights
    return np.min([(errors_db - level_db) ** 2 @ weights for level_db in PAPER_LEVELS_DB], axis=0)


def best_beams(gains_db, losses, allowed=True):
    """The best allowed beams of the hypotheses of least loss, with room for float32."""
    fitting_db = np.where(allowed, gains_db[losses <= losses.min() * (1 + 2e-5) + 5e-3], -np.inf)
    return set(np.nonzero(fitting_db >= fitting_db.max(axis=1, keepdims=True) - 1e-3)[1])


def next_random_beam(live):
    with np.errstate(over="ignore"):
        return Stream(live.random.state.copy()).below(live.problem.arms)


@pytest.mark.parametrize(
    ("radio", "settings", "steps"),
    [
        (LINE, {}, 240),
        (LINE, {"grid": "paper"}, 60),
        (LINE, {"forget": 0.9}, 240),
        (LINE, {"paths": 2}, 25),
        (PAIRS, {}, 100),
        (PAIRS, {"paths": 2}, 20),
    ],
    ids=["line", "paper", "forgetting", "two paths", "pairs", "pairs with two paths"],
)
def test_pr_greedy_plays_and_recommends_the_best_beam_of_the_best_fit(radio, settings, steps):
    given = {"grid": "fine", "paths": 1, "forget": 1.0} | settings
    live = LivePolicy("pr-greedy:" + ",".join(f"{k}={v}" for k, v in given.items()), steps, **radio)
    gains_db, random = twin_table(radio, given["grid"], given["paths"]), np.random.default_rng(1)
    for user in range(3):
        live.reset(user=user)
        rewards_dbm, arms, readings_dbm = link_dbm(radio, random), [], []
        expected = {next_random_beam(live)}
        for step in range(steps):
            arms.append(live.choose())
            assert arms[-1] in expected, step
            readings_dbm.append(rewards_dbm[arms[-1]] + 3.6 * random.normal())
            live.report(readings_dbm[-1])
            losses = equation_3(gains_db, arms, readings_dbm, given["grid"], given["forget"])
            expected = best_beams(gains_db, losses)
            assert live.best() in expected, step


@pytest.mark.parametrize(("radio", "grid"), [(LINE, "fine"), (LINE, "paper"), (PAIRS, "fine")])
def test_pr_etc_reads_at_random_and_then_commits(radio, grid):
    live, gains_db = LivePolicy(f"pr-etc:grid={grid}", **radio), twin_table(radio, grid)
    random, arms, readings_dbm = np.random.default_rng(2), [], []
    rewards_dbm = link_dbm(radio, random)
    for _ in range(20):
        arms.append(next_random_beam(live))
        assert live.choose() == arms[-1]
        readings_dbm.append(rewards_dbm[arms[-1]] + 3.6 * random.normal())
        live.report(readings_dbm[-1])
        assert live.best() in best_beams(gains_db, equation_3(gains_db, arms, readings_dbm, grid))
    answer = live.best()
    for _ in range(10):
        assert live.choose() == live.best() == answer
        live.report(-150.0)


@pytest.mark.parametrize("algo", ["pr-greedy", "pr-etc:explore=6"])
def test_a_report_of_beams_that_it_never_chose_is_fitted_and_a_mask_is_obeyed(algo):
    live, gains_db = LivePolicy(algo, **LINE), twin_table(LINE)
    arms = [3, 14, 25, 31, 44, 52]
    readings_dbm = gains_db[140, arms] - 60
    live.report(dict(zip(arms, readings_dbm, strict=True)))
    losses = equation_3(gains_db, arms, readings_dbm)
    allowed = abs(np.arange(60) - gains_db[140].argmax()) > 4
    assert live.best() == gains_db[140].argmax()
    assert live.choose(allowed) in best_beams(gains_db, losses, allowed)


@pytest.mark.parametrize("allowed", [True, np.arange(8) < 3], ids=["all", "masked"])
def test_pr_greedy_moves_on_when_its_first_beam_wins_the_tie(allowed):
    live = LivePolicy("pr-greedy", 10, beams=8)
    for user in range(30):
        live.reset(user=user)
        while live.step == 0 or (live.step < 9 and live.choose(allowed) == user % 3):
            live.report({user % 3: -70.0})
        assert live.step == 1 if allowed is True else live.step < 9


def test_the_papers_grid_is_refused_on_pairs():
    with pytest.raises(BeamcliError, match="data beams of a linear array"):
        LivePolicy("pr-greedy:grid=paper", **PAIRS)


def test_the_table_for_the_most_pairs_stays_small_and_has_every_direction():
    station, user = (
        paper_codebook(AntennaArray((64, 1)), 128),
        paper_codebook(AntennaArray((8, 1)), 32),
    )
    gains_db = fine_table(station, user)
    station_beams, user_beams = np.divmod(gains_db.argmax(axis=1), 32)
    assert gains_db.nbytes <= 2**27
    assert len(set(station_beams)) > 120
    assert len(set(user_beams)) > 26
