"""The untrained predictors, against the textbook forms of their lines."""

import numpy as np
import pytest
from scipy.stats import theilslopes

from beamcli import BeamcliError, LivePolicy, open_cache
from tests.playing import play_cache

pytestmark = pytest.mark.usefixtures("uncompiled")

RADIO = {"horizon": None, "antennas": 8, "beams": 60, "period_ms": 100}
PREDICTORS = ["hold", "extrapolate", "kalman"]
TIMES = np.array([0, 1, 2, 3.5, 4, 5, 7, 8, 9, 10.5])
PEAKS = np.array([20, 21, 21, 24, 23, 25, 28, 27, 30, 31])


def fed(algo):
    """Each report has one beam, so that beam is the measurement."""
    live = LivePolicy(algo, **RADIO)
    for time, peak in zip(TIMES, PEAKS, strict=True):
        live.report({int(peak): -60.0}, time_ms=100 * time)
    return live


def answers(live, times):
    return np.array([live.best(100 * time) for time in times])


def test_hold_spreads_its_bursts_and_keeps_the_strongest_beam():
    live, seen = LivePolicy("hold:local=0,margin_db=0", **RADIO), set()
    for _ in range(8):
        beams = live.candidates(6)
        cosines = np.sort(np.cos(np.pi * np.array(beams) / 60))
        assert np.diff(cosines) == pytest.approx(2 / 6, abs=0.08)
        live.report({beam: -70.0 + 9 * (beam == beams[2]) for beam in beams})
        assert live.best() == beams[2]
        seen |= set(beams)
    assert len(seen) > 35


def test_extrapolate_follows_the_theil_sen_line_of_its_window():
    slope, intercept, *_ = theilslopes(PEAKS[-6:], TIMES[-6:], method="joint")
    later = np.arange(10.5, 30, 0.25)
    beams = answers(fed("extrapolate:window=6,damping=1"), later)
    assert beams == pytest.approx(intercept + slope * later, abs=0.501)


def test_kalman_follows_the_matrix_form_of_the_filter():
    state, covariance = np.array([PEAKS[0], 0.0]), np.diag([1, 0.7**2])
    for step, peak in zip(np.diff(TIMES), PEAKS[1:], strict=True):
        motion = np.array([[1, step], [0, 1]])
        noise = 0.2**2 * np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]])
        state, covariance = motion @ state, motion @ covariance @ motion.T + noise
        gain = covariance[0] / (covariance[0, 0] + 1)
        state = state + gain * (peak - state[0])
        covariance = covariance - np.outer(gain, covariance[0])
    later = np.arange(0, 25, 0.25)
    live = fed("kalman:acceleration=0.2,first_speed=0.7,damping=0.5")
    assert answers(live, 10.5 + later) == pytest.approx(state[0] + state[1] * later / 2, abs=0.501)


@pytest.mark.parametrize("name", ["extrapolate", "kalman"])
def test_a_far_beam_starts_a_new_line_only_past_the_margin(name):
    live = fed(f"{name}:margin_db=3")
    live.report({32: -60.0, 50: -58.0}, time_ms=1150)
    assert 30 < live.best(1150) < live.best(1900) < 45
    live.report({33: -60.0, 50: -56.0}, time_ms=1250)
    assert live.best(1250) == live.best(1900) == 50


@pytest.mark.parametrize("name", PREDICTORS)
def test_a_burst_with_nothing_detected_leaves_the_line(name):
    live = fed(name)
    before = live.best(1500)
    live.report(dict.fromkeys(live.candidates(8)), under_dbm=-20, time_ms=1150)
    assert live.best(1500) == before


@pytest.mark.parametrize("name", ["extrapolate", "kalman"])
def test_the_answer_keeps_moving_while_bursts_detect_nothing(name):
    live = fed(name)
    before = live.best()
    live.report(dict.fromkeys(live.candidates(8)), under_dbm=-20, time_ms=1850)
    assert live.best() == live.best(1850 + 100) > before + 4


@pytest.mark.parametrize("name", PREDICTORS)
def test_live_it_makes_the_choices_of_a_run_from_the_readings_alone(name, village):
    settings = {"burst": 3, "ahead": 2}
    played = play_cache(village, name, [7], task="predict", horizon=9, speed_mps=15, **settings)
    with open_cache(village) as cache:
        user = cache.column("user")[7]
    live = LivePolicy(name, None, **settings)
    live.reset("BS1", user)
    read, readings_dbm = (
        played.trace.read_arms.reshape(9, 3),
        played.trace.readings_dbm.reshape(9, 3),
    )
    for beams, burst_dbm, answer in zip(read, readings_dbm, played.trace.arms, strict=True):
        assert live.candidates(3) == beams.tolist()
        live.report(dict(zip(beams, burst_dbm, strict=True)))
        assert live.best() == answer


@pytest.mark.parametrize("name", ["extrapolate", "kalman"])
def test_a_panel_has_no_line_to_extend(name):
    with pytest.raises(BeamcliError, match="line"):
        LivePolicy(name, antennas="4x4", beams=16)
