"""The filters of pr-bayes against the model solved at once: one joint Gaussian per hypothesis."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from beamcli.policies.contract import Problem
from beamcli.policies.inference.observation import Likelihood, gaussian_likelihood
from beamcli.policies.pr_bayes.acquisition import ExpectedSquaredImprovement
from beamcli.policies.pr_bayes.posterior import Posterior, Prediction, moment_match
from beamcli.policies.pr_bayes.residual import ResidualProcess, prior_covariance
from beamcli.policies.pr_bayes.sample import StratifiedSample
from beamcli.policies.pr_bayes.table import advantage
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from tests.policies.lines import decibels, responses, separation

BEAMS, LEVEL_DBM, LEVEL_VARIANCE, NOISE_VARIANCE = 20, -60.0, 100.0, 9.0
READ = np.array([3, 12, 7, 8, 7, 16, 6])
COVARIANCE = 6 * np.exp(-(separation(8, BEAMS) ** 2) / 1.3) + 0.01 * np.eye(BEAMS)


def solved(covariance, beams, noise_variance):
    """Each reading's weight in the estimate at each beam, and the estimate's variances."""
    observed = covariance[np.ix_(beams, beams)] + noise_variance * np.eye(len(beams))
    influence = np.linalg.solve(observed, covariance[beams])
    return influence, covariance.diagonal() - (influence * covariance[beams]).sum(axis=0)


@pytest.fixture(scope="module")
def filtered():
    """A posterior over 256 channels of two paths after some readings, its G, and the readings."""
    random = np.random.default_rng(3)
    amplitudes = np.array([1, 0.4])[:, None] * np.exp(2j * np.pi * random.random((256, 2, 1)))
    paths = responses(8, BEAMS, random.uniform(-1, 1, (256, 2)))
    gains_db = decibels((amplitudes * paths).sum(axis=1))
    gains_db = np.maximum(gains_db - gains_db.max(axis=1, keepdims=True), -30)
    readings_dbm = gains_db[gains_db[:, 7].argmax(), READ] - 65 + 3 * random.normal(size=len(READ))
    posterior = Posterior.new(gains_db, COVARIANCE, 128, 1e-4, random)
    posterior.reset(LEVEL_DBM, LEVEL_VARIANCE)
    for step, (beam, reading_dbm) in enumerate(zip(READ, readings_dbm, strict=True)):
        posterior.add(beam, gaussian_likelihood(reading_dbm, NOISE_VARIANCE))
        if step >= len(READ) - 2:
            posterior.summarise()
    return posterior, -posterior.sample.step_db * posterior.depths.T, readings_dbm


def expected_rewards_dbm(gains_db, readings_dbm):
    """(hypotheses, beams): the level is one more term of the Gaussian process's covariance."""
    influence, _ = solved(COVARIANCE + LEVEL_VARIANCE, READ, NOISE_VARIANCE)
    return gains_db + LEVEL_DBM + (readings_dbm - gains_db[:, READ] - LEVEL_DBM) @ influence


def test_the_deviances_are_those_of_the_marginal_likelihood(filtered):
    posterior, gains_db, readings_dbm = filtered
    joint = (COVARIANCE + LEVEL_VARIANCE)[np.ix_(READ, READ)] + NOISE_VARIANCE * np.eye(len(READ))
    errors_db = readings_dbm - gains_db[:, READ] - LEVEL_DBM
    deviances = -2 * multivariate_normal(cov=joint).logpdf(errors_db)
    ours = posterior.deviances - posterior.deviances.min()
    np.testing.assert_allclose(ours, deviances - deviances.min(), rtol=0.03, atol=0.3)


def test_the_means_and_variances_are_those_of_each_hypothesis_solved_at_once(filtered):
    posterior, gains_db, readings_dbm = filtered
    count = posterior.sample.state.count
    members, weights = posterior.sample.members[:count], posterior.sample.weights[:count]
    means_dbm = weights @ expected_rewards_dbm(gains_db, readings_dbm)[members]
    np.testing.assert_allclose(posterior.means_dbm[:BEAMS], means_dbm, atol=0.1)
    variances = solved(COVARIANCE + LEVEL_VARIANCE, READ, NOISE_VARIANCE)[1]
    np.testing.assert_allclose([*map(posterior.variance, range(BEAMS))], variances, rtol=0.03)
    shares = np.zeros_like(posterior.means_dbm)
    posterior.expect_power_shares(shares)
    power = 10 ** (expected_rewards_dbm(gains_db, readings_dbm)[members] / 10)
    best = power[np.arange(count), gains_db[members].argmax(axis=1)]
    np.testing.assert_allclose(shares[:BEAMS], weights @ (power / best[:, None]), atol=0.08)


def test_a_score_is_the_mean_plus_the_improvement_and_the_deviation(filtered):
    posterior, gains_db, readings_dbm = filtered
    count = posterior.sample.state.count
    members, weights = posterior.sample.members[:count], posterior.sample.weights[:count]
    rewards_dbm = expected_rewards_dbm(gains_db, readings_dbm)[members]
    means_dbm, variances = weights @ rewards_dbm, solved(COVARIANCE, READ, NOISE_VARIANCE)[1]
    excess_db = (rewards_dbm + np.sqrt(variances) - means_dbm.max()).clip(0)
    deviations_db = np.sqrt(weights @ (rewards_dbm - means_dbm) ** 2)
    acquisition = ExpectedSquaredImprovement.new(posterior)
    acquisition.begin_round(posterior, np.float32(means_dbm.max()))
    for chosen in ([], [7], [7, 13]):
        if chosen:
            acquisition.add_to_round(posterior, chosen[-1])
        of_set_db = np.maximum(excess_db, excess_db[:, chosen].max(axis=1, initial=0)[:, None])
        expected = means_dbm + 0.5 * weights @ of_set_db**2 + 2 * deviations_db
        scores = acquisition.score(posterior, np.float32(0.5), np.float32(2))
        np.testing.assert_allclose(scores[:BEAMS], expected, atol=0.3)


def test_a_stratum_draws_each_member_as_often_as_its_weight():
    priors, drawn = np.float32([1, 6, 3]), np.zeros(3)
    for seed in range(300):
        sample = StratifiedSample.new(np.zeros((3, 1)), 1.0, 1, 0.0, np.random.default_rng(seed))
        sample.draw(priors, np.zeros(3, np.float32), np.float32(0), np.float32(16))
        drawn[sample.members[0]] += 1
    np.testing.assert_allclose(drawn / 300, [0.1, 0.6, 0.3], atol=0.06)


@pytest.mark.parametrize(("bump", "step"), [(0, 1), (0.6, 0.05), (1, 0.001)])
@pytest.mark.parametrize("variance", [4, 40, 400])
def test_matched_moments_are_those_of_quadrature(bump, step, variance):
    likelihood = Likelihood(*np.float32([bump, -80, 6, step, -78, 9, 0]))
    for mean_dbm in (-100, -86, -79, -75):
        rewards_dbm = mean_dbm + np.sqrt(variance) * np.linspace(-9, 9, 1201)
        weights = bump * norm.pdf(-80, rewards_dbm, 6**0.5) + step * norm.cdf(-78, rewards_dbm, 3)
        weights *= norm.pdf(np.linspace(-9, 9, 1201)) * 0.015
        moved_dbm = np.average(rewards_dbm, weights=weights)
        narrowed = np.average((rewards_dbm - moved_dbm) ** 2, weights=weights)
        deviance, pull, bend = moment_match(likelihood, np.float32(mean_dbm), np.float32(variance))
        assert deviance == pytest.approx(-2 * np.log(weights.sum()), abs=0.1)
        assert mean_dbm + variance * pull == pytest.approx(moved_dbm, abs=0.1 * variance**0.5)
        assert variance - variance**2 * bend == pytest.approx(narrowed, rel=0.3)


def test_an_equivalent_reading_moves_a_belief_as_the_bound_does(filtered):
    bound = Likelihood(*np.float32([0, -80, 9, 1, -78, 9, 0]))
    _, pull, bend = moment_match(bound, np.float32(-77), np.float32(6))
    agreed = Prediction(*np.float32([-77, 0, 0, 6]))
    value_dbm, noise_variance = filtered[0].equivalent_reading(agreed, bound)
    assert (value_dbm + 77) / (6 + noise_variance) == pytest.approx(pull, rel=1e-3)
    assert 1 / (6 + noise_variance) == pytest.approx(bend, rel=1e-3)


def test_the_residual_is_the_gaussian_process_of_the_readings_since_it_was_last_full():
    residual = ResidualProcess.new(COVARIANCE)
    residual = residual._replace(beams=residual.beams[:5])
    residual.reset()
    beams = np.array([0, 1, 2, 12, 13, 3, 4, 9, 4, 5])
    readings_dbm = np.random.default_rng(5).normal(-70, 5, len(beams))
    for beam, reading_dbm in zip(beams, readings_dbm, strict=True):
        residual.add(beam, reading_dbm, 4.0)
    influence, variances = solved(COVARIANCE, beams[5:], 4.0)
    expected_dbm, depths = np.zeros(BEAMS, np.float32), np.arange(BEAMS)
    residual.expect(expected_dbm, np.float32(-60), np.float32(1), depths)
    errors_db = readings_dbm[5:] + 60 + depths[beams[5:]]
    np.testing.assert_allclose(expected_dbm, -60 - depths + errors_db @ influence, atol=1e-2)
    np.testing.assert_allclose(residual.variances, variances, atol=1e-3)
    np.testing.assert_allclose(residual.slopes, 1 - influence.sum(axis=0), atol=1e-3)


def test_a_training_set_has_an_advantage_only_if_it_predicts_its_other_stretches():
    random = np.random.default_rng(0)

    def power(cosines):
        return abs(responses(8, BEAMS, cosines)) ** 2 + 1e-6

    simulated, everywhere = power(random.uniform(-1, 1, 500)), random.uniform(-1, 1, 500)
    assert advantage(10 * np.log10(power(everywhere / 20)), simulated) > 0.8
    assert advantage(10 * np.log10(power(everywhere)), simulated) < 0.15
    # Along one street, each stretch has directions of its own.
    assert advantage(10 * np.log10(power(np.sort(everywhere) / 2)), simulated) == 0
    assert advantage(10 * np.log10(power(everywhere[:1])), simulated) == 0


@pytest.mark.parametrize("antennas", [2, 4, 16])
def test_the_residual_has_a_valid_covariance_where_directions_wrap(antennas):
    problem = Problem(60, 10, codebook=paper_codebook(AntennaArray((antennas, 1)), 60))
    assert np.linalg.eigvalsh(prior_covariance(problem, 2.5, 0.8)).min() > -1e-4
