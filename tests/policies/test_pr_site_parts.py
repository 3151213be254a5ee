"""Each estimator of pr-site, on draws from a known law, must find that law."""

import numpy as np
import pytest
from scipy import stats

from beamcli.policies.contract import Problem, Station
from beamcli.policies.pr_site import experts
from beamcli.policies.pr_site.line_of_sight import LineOfSightModel
from beamcli.policies.pr_site.pooling import PooledReadings
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook

ONE_HOT = np.eye(4, dtype=np.float32)


def test_a_forecast_has_the_moments_of_its_outcomes():
    mixture, random = experts.ExpertMixture.new(4), np.random.default_rng(0)
    experts.add_wide_outcome(mixture.forecasts[experts.ANYTHING], ONE_HOT[1], -70.0, 64.0, -74.0)
    experts.add_outcome(mixture.forecasts[experts.STATION, 0], ONE_HOT[1], 1.0, -55.0, 4.0)
    mixture.prior_weights[[experts.ANYTHING, experts.STATION]] = 3, 1
    with np.errstate(invalid="ignore"):
        prior = mixture.mix(0.0)[:, :, 1]
    levels_dbm = np.append(random.normal(-70, 8, 300_000), random.normal(-55, 2, 100_000))
    for layer, side in zip(prior, (levels_dbm > -74, levels_dbm < -74), strict=True):
        drawn = side.mean(), levels_dbm[side].mean(), levels_dbm[side].var()
        np.testing.assert_allclose(layer, drawn, rtol=0.015)


def serve(mixture, beam, level_dbm):
    """Expert k expects beam k at -70 dBm, and all have the same prior weight."""
    mixture.clear()
    for expert in range(4):
        experts.add_outcome(mixture.forecasts[expert, 0], ONE_HOT[expert], 1.0, -70.0, 9.0)
        mixture.prior_weights[expert] = 1
    with np.errstate(invalid="ignore"):
        mixture.mix(0.0)
    mixture.learn(beam, level_dbm, 1.0)
    return mixture.end_user()


def test_the_weights_become_the_experts_shares_and_only_a_change_raises_the_alarm():
    mixture, random, shares = (
        experts.ExpertMixture.new(4),
        np.random.default_rng(0),
        [0.6, 0.1, 0.3],
    )
    beams, levels_dbm = random.choice(3, 500, p=shares), random.normal(-70, 3, 500)
    assert not any(serve(mixture, *user) for user in zip(beams, levels_dbm, strict=True))
    np.testing.assert_allclose(mixture.weights[:4], [*shares, 0], atol=0.05)
    entropy = stats.entropy(shares) + stats.norm(0, 3).entropy()
    assert mixture.state.usual_loss == pytest.approx(entropy, abs=0.15)
    assert any(serve(mixture, 0, -50.0) for _ in range(10))


def test_geometry_finds_the_yaw_and_the_level_at_one_metre_among_hidden_users():
    codebook, random = paper_codebook(AntennaArray(), 40), np.random.default_rng(0)
    station = Station("BS1", np.array([5.0, 0, 6]))
    problem = Problem(40, 10, codebook=codebook, stations=(station,), position_error_m=0.0)
    model = LineOfSightModel.new(problem, experts.blurs(problem.separation, np.arange(40)), 40)
    in_sight = []
    for user in range(45):
        azimuth, distance_m = random.uniform(-0.7, 0.9), random.uniform(30, 120)
        model.locate(0, [5 + distance_m * np.cos(azimuth), distance_m * np.sin(azimuth), 6])
        beam = abs(codebook.directions[:, 0] - np.sin(azimuth - np.radians(12))).argmin()
        level_dbm = -30 - 20 * np.log10(distance_m) + random.normal()
        if user % 3 == 0:
            beam, level_dbm = random.integers(40), level_dbm - 20
        in_sight.append(model.learn(beam, level_dbm, 1.0))
        model.learn_yaw(beam)
    assert model.state.yaw / 2 == pytest.approx(12, abs=1.5)
    assert model.state.metre_dbm == pytest.approx(-30, abs=1)
    assert list(np.greater(in_sight[30:], 0.5)) == [False, True, True] * 5


@pytest.mark.parametrize(("deviation_db", "trust"), [(0, 1), (2, 1), (6, 0)])
def test_pooling_measures_how_much_near_users_differ(deviation_db, trust):
    pooled, random = PooledReadings.new(Problem(4, 4), 300), np.random.default_rng(0)
    pooled.forget()
    rewards_dbm = np.array([-70.0, -62, -65, -80])
    for user in range(300):
        pooled.begin_user(user, np.arange(max(user - 12, 0), user), np.zeros(300))
        for beam in range(3):
            pooled.add(beam, random.normal(rewards_dbm[beam], np.hypot(2, deviation_db)), 4.0)
    assert pooled.discrepancy() == pytest.approx(deviation_db**2, rel=0.2, abs=0.7)
    assert pooled.trust() == trust
    mean_dbm, variance = pooled.reading(1)
    assert np.isfinite(variance) == trust
    assert mean_dbm == pytest.approx(-62 * trust, abs=2)
    assert pooled.reading(3)[1] == np.inf
