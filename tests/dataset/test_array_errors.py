"""Errors of the station's array change every reward, and nothing that a policy is told."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from beamcli import open_cache, prepare
from beamcli.dataset.rewards import channel_factors
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import dft_codebook, quantised_weights
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from tests.readers.reading import refusal
from tests.scenario_files import random_scene

SCENE = random_scene()
ERRORS = {"phase_error_deg": 30, "gain_error_db": 2, "dead_elements": 1}
MATRICES = np.random.default_rng(0).normal(size=(12, 3, 4, 2, 2)).view(complex)[..., 0]


def gains_of(source=SCENE.paths, **settings):
    with open_cache(prepare(source, beams=4, **settings)) as cache:
        return cache.element_gains


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (SCENE.paths, {"antennas": "4"}),
        (SCENE.paths, {"antennas": "2x2", "user_antennas": 2, "bandwidth_mhz": 100}),
        (MATRICES, {"axes": "users,subcarriers,antennas,user_antennas", "conjugate": True}),
    ],
    ids=["paths", "planar pairs over a band", "matrices"],
)
def test_errors_are_an_ideal_array_that_loads_other_weights(source, settings):
    settings = settings | {"bs": "BS1"}
    with open_cache(prepare(source, beams=6, **settings, **ERRORS)) as cache:
        actual_dbm, (gains,) = cache.column("rewards_dbm"), cache.element_gains
        np.save("loaded.npy", cache.codebook.weights * gains.conj())
    with open_cache(prepare(source, weights="loaded.npy", **settings)) as cache:
        # `prepare` scales given weights to norm 1.
        expected_dbm = cache.column("rewards_dbm") + 10 * np.log10(np.mean(abs(gains) ** 2))
    np.testing.assert_allclose(actual_dbm, expected_dbm, atol=0.01)


def test_the_errors_have_the_deviations_asked_for():
    gains = gains_of(antennas=1024, **ERRORS | {"dead_elements": 24})
    assert ((gains == 0).sum(axis=1) == 24).all()
    assert np.angle(gains[gains != 0], deg=True).std() == pytest.approx(30, rel=0.05)
    assert 20 * np.log10(abs(gains[gains != 0])).std() == pytest.approx(2, rel=0.05)


def test_the_draw_depends_on_the_seed_and_the_stations_name_alone():
    first, second = gains_of(phase_error_deg=10)
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(gains_of(phase_error_deg=10, bs="BS2", part="test")[0], second)
    np.testing.assert_allclose(gains_of("synthetic", links=3, phase_error_deg=20)[0], first**2)
    assert not np.allclose(gains_of(phase_error_deg=10, error_seed=1)[0], first)
    assert gains_of(error_seed=1) is None


@pytest.mark.parametrize("task", ["static", "probe"])
def test_a_policy_is_told_the_same_with_and_without_errors(task):
    told = []
    for errors in ({}, ERRORS):
        with open_cache(prepare(SCENE.paths, **errors)) as cache:
            told.append(pickle.dumps(Benchmark(cache, RunSettings.of({"task": task})).problem()))
    assert told[0] == told[1]


@pytest.mark.parametrize("bandwidth_mhz", [0, 100])
@pytest.mark.parametrize("antennas", ["2", "4x2"])
def test_channel_factors_give_every_stored_reward(antennas, bandwidth_mhz):
    settings = {"antennas": antennas, "bandwidth_mhz": bandwidth_mhz, "phase_error_deg": 30}
    with open_cache(prepare(SCENE.paths, rotation={"BS2": (0, 9, 70)}, **settings)) as cache:
        factors = channel_factors(cache, np.arange(cache.summary.links))
        power = (abs(factors @ cache.codebook.weights.conj().T) ** 2).sum(axis=1)
        np.testing.assert_allclose(10 * np.log10(power), cache.column("rewards_dbm"), atol=0.01)
    assert factors.dtype == np.complex64
    assert factors.shape[1] <= (factors.shape[2] if bandwidth_mhz else 1)


def test_a_calibrated_panel_responds_alike_on_a_grid_and_off_it():
    gains = np.random.default_rng(0).normal(size=(8, 2)).view(complex)[:, 0]
    nominal = dft_codebook(AntennaArray((4, 2)), (4, 2))
    grid = nominal.direction_grid()
    expected = (gains * nominal.array.steering(grid)) @ nominal.weights.conj().T
    calibrated = nominal.with_element_gains(gains)
    np.testing.assert_allclose(calibrated.responses(grid), expected, atol=1e-9)
    np.testing.assert_allclose(calibrated.responses(grid[::37]), expected[::37], atol=1e-9)


def test_rounded_weights_are_the_nearest_that_the_bits_allow():
    weights = np.random.default_rng(0).normal(size=(3, 5, 4, 2)).view(complex)[..., 0]
    allowed = abs(weights)[..., None] * np.array([1, 1j, -1, -1j])
    nearest = abs(allowed - weights[..., None]).argmin(axis=-1)
    rounded = quantised_weights(weights, 2)
    np.testing.assert_allclose(rounded, abs(weights) * 1j**nearest, atol=1e-12)
    np.testing.assert_allclose(quantised_weights(rounded, 2), rounded, atol=1e-12)


def test_errors_that_cannot_apply_are_refused():
    Path("patterns.csv").write_text("angle_deg,beam_0_db,beam_1_db\n60,0,-9\n120,-9,1")
    assert "form no beam" in refusal(prepare, SCENE.paths, dead_elements=15)
    assert "--patterns" in refusal(prepare, SCENE.paths, patterns="patterns.csv", gain_error_db=1)
    sweeps = abs(MATRICES[:, 0, :, 0])
    assert "--phase-error-deg" in refusal(prepare, sweeps, unit="linear", phase_error_deg=5)
