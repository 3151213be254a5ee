"""Each form of the observation model against SciPy's noncentral chi-square law."""

import numpy as np
import pytest
from scipy import stats

from beamcli import LivePolicy
from beamcli.policies.contract import Problem
from beamcli.policies.inference.observation import (
    LOST_SHARE,
    ObservationModel,
    or_lost,
    rician_log_likelihood,
    rician_log_undetected,
    rough_log,
    under_bound,
)
from beamcli.settings.running import RunSettings
from beamcli.simulator.receiver import Receiver, told_of_receiver

THERMAL_DBM = -80.0
SNRS_DB = [-25, -10, -3, 0, 1.3, 3, 5, 7.1, 9, 11.9, 12.5, 15, 17, 25, 32]
NOISES_DB = [0, 1, 3.6]


def model(noise_db, **told):
    told = {"thermal_dbm": THERMAL_DBM} | told
    return ObservationModel.of(Problem(1, 1, added_noise_db=noise_db, **told))


def signals_db(snr_db):
    """Signal-to-noise ratios that resolve the likelihood of that reading."""
    return snr_db + np.sinh(np.linspace(-4.3, 3.8, 90))


def exact(snr_db, noise_db, detected):
    """The density per dB of a reading, or the chance of falling under it, at each signal."""
    powers = 10 ** ((snr_db + noise_db * np.linspace(-5, 5, 201 if noise_db else 1)) / 10)
    weights = stats.norm.pdf(np.linspace(-5, 5, len(powers)))
    law = stats.ncx2(2, 2 * 10 ** (signals_db(snr_db)[:, None] / 10))
    values = law.pdf(2 * powers) * powers * np.log(10) / 5 if detected else law.cdf(2 * powers)
    return values @ weights / weights.sum()


def error(ours, true):
    return abs(ours / ours.max() - true / true.max()).max()


@pytest.mark.parametrize("noise_db", NOISES_DB)
@pytest.mark.parametrize("detected", [True, False])
def test_the_rician_form_is_within_its_stated_error(detected, noise_db):
    form, relative = (
        rician_log_likelihood if detected else rician_log_undetected,
        model(noise_db).relative,
    )
    errors = []
    for snr_db in SNRS_DB:
        measured, *signals = np.float32(10 ** (np.append(snr_db, signals_db(snr_db)) / 10))
        logs = [form(measured, signal, np.float32(1), relative) for signal in signals]
        errors.append(error(np.exp(logs), exact(snr_db, noise_db, detected)))
    assert max(errors) < {0: 0.03, 1: 0.05, 3.6: 0.2}[noise_db]


def test_the_rician_form_compares_channels_that_differ_in_their_noise():
    for measured, signal, noise in np.float32(
        10 ** np.random.default_rng(0).normal(0, 0.5, (200, 3))
    ):
        law, arguments = (
            stats.ncx2(2, 2 * signal / noise, scale=noise / 2),
            (measured, signal, noise),
        )
        density = np.exp(rician_log_likelihood(*arguments, np.float32(0)))
        assert density == pytest.approx(law.pdf(measured), rel=0.1, abs=1e-20)
        chance = np.exp(rician_log_undetected(*arguments, np.float32(0)))
        assert chance == pytest.approx(law.cdf(measured), abs=0.04)


def evaluate(likelihood, signals_dbm):
    bump = stats.norm.pdf(likelihood.value_dbm, signals_dbm, np.sqrt(likelihood.variance))
    step = stats.norm.cdf(likelihood.edge_dbm, signals_dbm, np.sqrt(likelihood.edge_variance))
    return likelihood.bump * bump + likelihood.step * step + likelihood.lost


@pytest.mark.parametrize("noise_db", NOISES_DB)
@pytest.mark.parametrize("detected", [True, False])
def test_the_gaussian_form_is_within_its_stated_error(detected, noise_db):
    errors = []
    for snr_db in SNRS_DB:
        likelihood = model(noise_db).likelihood(THERMAL_DBM + snr_db, detected, 1)
        ours = evaluate(likelihood, THERMAL_DBM + signals_db(snr_db)) - likelihood.lost
        true = exact(snr_db, noise_db, detected)
        errors.append(error(ours, true))
        if snr_db > -20:
            assert ours.max() == pytest.approx(true.max(), rel=0.15)
    assert max(errors) < ({0: 0.2, 1: 0.2, 3.6: 0.13}[noise_db] if detected else 0.08)


@pytest.mark.parametrize("thermal_dbm", [None, THERMAL_DBM])
def test_the_chance_of_no_detection_is_that_of_the_simulated_receiver(thermal_dbm):
    receiver = {"noise_db": 2, "report_step_db": 2, "detect_dbm": -75, "thermal_dbm": thermal_dbm}
    settings, steps = RunSettings.of(receiver), 2000
    simulated = Receiver.new(settings, steps)
    with np.errstate(over="ignore"):
        simulated.start(np.uint64(1), 0)
    told = ObservationModel.of(Problem(1, 1, **told_of_receiver(settings)))
    for signal_dbm in (-90, -78, -75, -72):
        missed = np.mean([not simulated.read(step, signal_dbm)[1] for step in range(steps)])
        expected = LOST_SHARE + (1 - LOST_SHARE) * missed
        assert evaluate(told.likelihood(-75, False, 1), signal_dbm) == pytest.approx(
            expected, abs=0.08
        )


def test_any_report_may_be_lost():
    assert np.exp(or_lost(np.float32(-40))) == pytest.approx(LOST_SHARE)
    assert or_lost(np.float32(-0.5)) == -0.5


def test_a_bound_moves_a_belief_as_truncation_does():
    for excess_db in np.float32([-6, -2, 0, 2]):
        chance, pull, _ = under_bound(excess_db, np.float32(9))
        assert chance == pytest.approx(stats.norm.cdf(0, excess_db, 3), abs=0.01)
        truncated = stats.truncnorm(-np.inf, -excess_db / 3, excess_db, 3)
        assert excess_db - 9 * pull == pytest.approx(truncated.mean(), abs=0.2)


def test_the_rough_log_matches_numpy():
    values = np.logspace(-30, 30, 2001, dtype=np.float32)
    np.testing.assert_allclose([*map(rough_log, values)], np.log(values), rtol=0, atol=0.006)


def test_gp_ucb_trusts_a_reading_less_near_the_thermal_noise(uncompiled):
    def deviation_db(reading_dbm):
        live = LivePolicy("gp-ucb:misfit_db=0", 4, beams=24, thermal_dbm=THERMAL_DBM)
        beam = live.choose()
        live.report(reading_dbm)
        return np.sqrt(live._stepper.built.state.process.variances[beam])

    # Far over the noise, a reading's deviation is sqrt(2 / SNR) in nepers of power.
    assert deviation_db(THERMAL_DBM + 20) == pytest.approx(4.343 * np.sqrt(2 / 100), rel=0.05)
    assert deviation_db(THERMAL_DBM) > 3
