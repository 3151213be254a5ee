"""Each estimator of pr-site, on draws from a known law, must find that law."""

import numpy as np
import pytest

from beamcli.policies.contract import Problem, Station, Turn
from beamcli.policies.pr_bayes.posterior import Posterior
from beamcli.policies.pr_site.constants import FITTED
from beamcli.policies.pr_site.line_of_sight import LineOfSightModel
from beamcli.policies.pr_site.mixture import EXPERTS, ExpertMixture, add_outcome
from beamcli.policies.pr_site.pooling import PooledReadings
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook

ONE_HOT = np.eye(4, dtype=np.float32)


def new_mixture():
    """Over 128 hypotheses, of which each expert has 8 for each of 4 best beams."""
    gains_db = np.tile(10 * ONE_HOT - 10, (32, 1))
    posterior = Posterior.new(gains_db, np.eye(4), 32, 0.0, np.random.default_rng(0))
    return ExpertMixture.new(posterior, 4, FITTED), posterior


def forecast_of(*outcomes):
    forecast = np.zeros((3, 4), np.float32)
    for beam, weight, level_dbm in outcomes:
        add_outcome(forecast, ONE_HOT[beam], weight, level_dbm, 4.0)
    return forecast


def test_the_hypotheses_get_the_weights_and_the_moments_of_the_forecasts():
    mixture, posterior = new_mixture()
    mixture.take(0, forecast_of((1, 3.0, -70.0), (1, 1.0, -50.0), (2, 4.0, -80.0)), 1.0, 5.0, 0.0)
    mixture.take(3, forecast_of((0, 7.0, -60.0)), 3.0, 0.0, 0.4)
    mixture.give_to(posterior)
    shares = np.bincount(posterior.best_beams, posterior.priors) / 128
    np.testing.assert_allclose(shares, np.array([2.1, 0.8, 0.8, 0.3]) / 4, rtol=1e-5)
    (first, *_), levels_dbm = np.flatnonzero(posterior.best_beams == 1), [-70, -70, -70, -50]
    assert posterior.levels_dbm[first] == pytest.approx(np.mean(levels_dbm))
    assert posterior.level_variances[first] == pytest.approx(np.var(levels_dbm) + 4 + 5, abs=0.01)


def serve(mixture, beam):
    """Expert k expects beam k, and all claim the same weight."""
    for expert in range(EXPERTS):
        mixture.take(expert, forecast_of((expert, 1.0, -70.0)), 1.0, 1.0, 0.0)
    mixture.learn(beam, -70.0, 1.0)
    return mixture.end_user(1.0)


def test_the_weights_become_the_experts_shares_and_only_a_change_raises_the_alarm():
    (mixture, _), shares = new_mixture(), [0.6, 0.1, 0.3, 0]
    assert not any(
        serve(mixture, beam) for beam in np.random.default_rng(0).choice(4, 500, p=shares)
    )
    np.testing.assert_allclose(mixture.masses / mixture.masses.sum(), shares, atol=0.05)
    assert any(serve(mixture, 3) for _ in range(10))


def test_geometry_finds_the_yaw_and_the_level_at_one_metre_among_hidden_users():
    codebook, random = paper_codebook(AntennaArray(), 90), np.random.default_rng(0)
    station = Station("BS1", np.array([5.0, 0, 6]))
    problem = Problem(90, 10, codebook=codebook, stations=(station,), position_error_m=0.0)
    model = LineOfSightModel.new(problem, FITTED)
    for user in range(30):
        azimuth, distance_m = random.uniform(-0.7, 0.9), random.uniform(30, 120)
        place_m = np.array([5 + distance_m * np.cos(azimuth), distance_m * np.sin(azimuth), 6])
        assert model.locate(Turn.showing(np.ones(90, bool), np.zeros(0), place_m, False))
        in_sight = abs(codebook.directions[:, 0] - np.sin(azimuth - np.radians(12))).argmin()
        beam, level_dbm = in_sight, -30 - 20 * np.log10(distance_m) + random.normal()
        if user % 3 == 0:
            beam, level_dbm = random.integers(90), level_dbm - 20
        model.learn(beam, level_dbm, 1.0)
    assert model.state.yaw / 2 == pytest.approx(12, abs=1)
    assert abs(model.aim.argmax() - in_sight) <= 1
    assert model.level(0.0, 0.0)[0] == pytest.approx(-30 - 20 * np.log10(distance_m), abs=1.01)


@pytest.mark.parametrize(("deviation_db", "is_used"), [(0, True), (2, True), (6, False)])
def test_pooling_measures_how_much_near_users_differ(deviation_db, is_used):
    pooled, random = PooledReadings.new(Problem(4, 4), 300, FITTED), np.random.default_rng(0)
    pooled.forget()
    rewards_dbm = np.array([-70.0, -62, -65, -80])
    for user in range(300):
        pooled.begin_user(user, np.arange(max(user - 12, 0), user), np.zeros(300))
        for beam in range(3):
            pooled.add(beam, random.normal(rewards_dbm[beam], np.hypot(2, deviation_db)), 4.0)
    assert pooled.discrepancy() == pytest.approx(deviation_db**2, rel=0.2, abs=0.7)
    mean_dbm, variance = pooled.reading(1)
    assert np.isfinite(variance) == is_used
    assert mean_dbm == pytest.approx(-62 * is_used, abs=2)
    assert pooled.reading(3)[1] == np.inf
