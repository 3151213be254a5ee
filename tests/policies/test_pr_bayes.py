"""pr-bayes against a twin that solves each Gaussian process afresh, and what it is for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from beamcli.engine.scores import METRICS

from beamcli.engine.episode import Rules
from beamcli.engine.job import Chunk, Job
from beamcli.policies.contract import Problem
from beamcli.policies.loading.choice import choose_policy
from beamcli.policies.pr_bayes.mixture import GROUPS
from beamcli.policies.pr_bayes.multipath import borrowed_gains_db, simulated_gains_db
from beamcli.policies.pr_bayes.residual import Residual
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import paper_codebook
from beamcli.tasks.static import StaticLinks

LINE = paper_codebook(AntennaArray(), 180)
PANEL = paper_codebook(AntennaArray((8, 4)), 256)
ANGLES_DEG = np.linspace(0, 180, 181)
PATTERNS = Codebook(
    AntennaArray(),
    pattern_angles_deg=ANGLES_DEG,
    pattern_gains_db=np.maximum(
        -(((ANGLES_DEG[:, None] - np.linspace(50, 130, 32)) / 3) ** 2), -12
    ),
)


def problem_for(codebook, horizon=200):
    return Problem(codebook.beams, horizon, 3.6, codebook)


def links_dbm(codebook, losses_db, count=100):
    """Links with a path at each loss, at random phases, within 45 degrees of broadside."""
    random, shape = np.random.default_rng(7), (count, len(losses_db))
    amplitudes = 10 ** (-np.array(losses_db) / 20) * np.exp(2j * np.pi * random.random(shape))
    directions = random.uniform(-1, 1, (*shape, 2)) * [0.6, 0.2]
    return (10 * np.log10(codebook.power(amplitudes, directions)) - 70).astype(np.float32)


class Played(NamedTuple):
    """The policy's state, its arms and its readings are those of the last link."""

    policy: object
    arms: np.ndarray
    readings_dbm: np.ndarray
    regret: float
    misses: float


def play(problem, rewards_dbm, algo="pr-bayes", noise_db=3.6, floor_dbm=-np.inf):
    rules = Rules(problem.horizon, 1, noise_db, 10 ** (floor_dbm / 10), 0.0)
    choice = choose_policy(algo)
    job = Job("test", choice, "", problem, rules, (problem.horizon,), 20.0, len(METRICS))
    chunk = Chunk(np.arange(len(rewards_dbm), dtype=np.uint64), StaticLinks.new(rewards_dbm))
    policy, stage = choice.build(problem), job.stage(chunk)
    job.perform(policy, chunk, stage)
    means = dict(zip(METRICS, stage.scores.totals[:, -1].mean(axis=0), strict=True))
    trace = stage.trace
    return Played(policy, trace.arms, trace.readings_dbm, means["n_regret"], means["miss_rate"])


def twin_posterior(policy, beams, readings_dbm, noise_variances):
    """Each group's weight and curve, and the residual's variances, from the whole history."""
    gains_db, covariance = policy.posterior.gains_db, policy.posterior.residual.covariance
    observed = covariance[np.ix_(beams, beams)] + np.diag(noise_variances)
    errors_db = np.array(readings_dbm) - gains_db[:, beams]
    solved = np.linalg.solve(observed, errors_db.T).T
    curves_dbm = gains_db + solved @ covariance[beams]
    explained = covariance[beams] * np.linalg.solve(observed, covariance[beams])
    variances = covariance.diagonal() - explained.sum(axis=0)

    weights = (12 + (errors_db * solved).sum(axis=1)) ** -8
    totals, delegates = np.zeros(GROUPS), np.zeros(GROUPS, int)
    for hypothesis, (weight, lot) in enumerate(zip(weights, policy.posterior.lots, strict=True)):
        group = hypothesis % GROUPS
        totals[group] += weight
        if weight > lot * totals[group]:
            delegates[group] = hypothesis
    totals[totals < 3e-4 * totals.sum()] = 0
    return totals / totals.sum(), curves_dbm[delegates], variances


@pytest.mark.parametrize("codebook", [LINE, PANEL, PATTERNS], ids=["line", "panel", "patterns"])
@pytest.mark.parametrize("links", [1, 2])
def test_the_twin_makes_the_same_decisions(codebook, links):
    horizon, rewards_dbm = 120, links_dbm(codebook, [0, 4, 9], links)
    played = play(problem_for(codebook, horizon), rewards_dbm, "pr-bayes:hypotheses=1024")
    beams, readings_dbm, noise_variances = [], [], []
    step, hold = 0, 1
    while step < horizon:
        assert set(played.arms[step : step + hold]) == {played.arms[step]}
        beams.append(played.arms[step])
        readings_dbm.append(played.readings_dbm[step : step + hold].mean())
        noise_variances.append(3.6**2 / hold)
        step += hold

        weights, curves_dbm, variances = twin_posterior(
            played.policy, beams, readings_dbm, noise_variances
        )
        means_dbm = weights @ curves_dbm
        upsides_db = np.maximum(curves_dbm + np.sqrt(variances) - means_dbm.max(), 0)
        scores = means_dbm - means_dbm.max() + 0.1 * (horizon - step) * weights @ upsides_db**2
        if step < horizon:
            beam = played.arms[step]
            assert scores[beam] == pytest.approx(scores.max(), rel=1e-3, abs=1e-2), step
            hold = min(int(1 + 0.25 * 3.6**2 / variances[beam]), horizon - step)

    assert 10 < len(beams) < horizon / 2
    np.testing.assert_allclose(played.policy.fitted_dbm(), means_dbm, atol=0.02)
    assert means_dbm[played.policy.recommend()] == pytest.approx(means_dbm.max(), abs=0.02)


@pytest.mark.parametrize(
    ("codebook", "losses_db", "conditions"),
    [
        (LINE, [0, 3, 6], {}),
        (LINE, [0, 10], {"floor_dbm": -70}),
        (LINE, [0, 10], {"noise_db": 5.4}),
        (PANEL, [0, 6], {}),
        (PATTERNS, [0, 6], {}),
    ],
    ids=["rich multipath", "a floor", "more noise than told", "a panel", "no phases"],
)
def test_it_beats_pr_greedy_where_one_clean_path_is_the_wrong_model(
    codebook, losses_db, conditions
):
    problem, rewards_dbm = problem_for(codebook), links_dbm(codebook, losses_db)
    bayes = play(problem, rewards_dbm, **conditions)
    greedy = play(problem, rewards_dbm, "pr-greedy", **conditions)
    assert bayes.regret < 0.8 * greedy.regret
    assert bayes.misses < greedy.misses


def test_the_residual_corrects_a_table_that_is_a_few_decibels_wrong():
    """Every beam of the radio has a gain error that the codebook does not tell."""
    errors_db = 3 * np.sin(np.arange(32) * 2 * np.pi / 6, dtype=np.float32)
    problem, rewards_dbm = problem_for(PATTERNS, 1000), links_dbm(PATTERNS, [0, 2]) + errors_db
    rigid = play(problem, rewards_dbm, "pr-bayes:residual_db=0")
    assert play(problem, rewards_dbm).regret < 0.7 * rigid.regret


def test_a_prior_of_the_site_helps_and_needs_no_codebook():
    rewards_dbm = links_dbm(LINE, [0, 8], 2000)
    street_dbm = rewards_dbm[abs(rewards_dbm.argmax(axis=1) - 70) < 8]
    scored_dbm, known_dbm = street_dbm[:100], street_dbm[100:]
    informed = play(Problem(180, 50, prior_dbm=known_dbm), scored_dbm)
    assert informed.regret < 0.7 * play(problem_for(LINE, 50), scored_dbm).regret


def test_the_level_of_a_link_is_unknown_and_makes_no_difference():
    problem, rewards_dbm = problem_for(LINE, 50), links_dbm(LINE, [0, 8])
    weak, strong = (play(problem, rewards_dbm + shift_db).regret for shift_db in (-60, 60))
    assert weak == pytest.approx(strong, rel=0.1)


@pytest.mark.parametrize("noise_db", [0.1, 3.6])
def test_a_long_episode_stays_sound_and_settles(noise_db):
    problem = replace(problem_for(LINE, 100_000), noise_db=noise_db)
    played = play(problem, links_dbm(LINE, [0, 6], 5), noise_db=noise_db)
    assert np.isfinite(played.policy.fitted_dbm()).all()
    assert played.regret < 0.005
    assert np.count_nonzero(np.diff(played.arms)) < 500


def test_the_table_depends_on_its_seed_alone():
    first, again, other = (
        simulated_gains_db(LINE, 300, np.random.default_rng(seed)) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_table_has_every_best_beam_and_both_floors_and_nulls():
    gains_db = simulated_gains_db(LINE, 8192, np.random.default_rng(0))
    depths_db = -gains_db.min(axis=1)
    assert (gains_db.max(axis=1) == 0).all()
    assert len(set(gains_db.argmax(axis=1))) > 170
    assert depths_db.min() < 6
    assert 45 < depths_db.max() <= 50.01


def test_borrowed_hypotheses_hold_every_link_and_reach_other_beams():
    prior_dbm = np.array([[-60, -70, -75, -80], [-90, -50, -95, -99]], np.float32)
    gains_db = borrowed_gains_db(prior_dbm, 200, np.random.default_rng(0))
    for row_dbm in prior_dbm:
        assert (gains_db == row_dbm - row_dbm.max()).all(axis=1).mean() > 0.3
    assert set(gains_db.argmax(axis=1)) == {0, 1, 2, 3}


@pytest.mark.parametrize("antennas", [2, 4, 16])
def test_the_residual_has_a_valid_covariance_where_directions_wrap(antennas):
    separation = paper_codebook(AntennaArray((antennas, 1)), 60).separation
    covariance = Residual.new(separation, 2.5).covariance
    assert np.linalg.eigvalsh(covariance).min() > -1e-6
