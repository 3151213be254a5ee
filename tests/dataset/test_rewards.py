"""Rewards that are worked out from a cache agree with those that `prepare` stores."""

from pathlib import Path

import numpy as np
import pytest

from beamcli import open_cache, prepare
from beamcli.dataset.prior import read_prior
from beamcli.dataset.rewards import (
    blocked_rewards_dbm,
    channel_factors,
    probe_refusal,
    probe_rewards_dbm,
)
from tests.scenario_files import random_scene

SCENE = random_scene()
TURNED = {"rotation": {"BS2": (10, 20, 70)}, "fov": (200, 100)}
MATRICES = np.random.default_rng(0).normal(size=(12, 9, 4, 2)).view(complex)[..., 0]
ERRORS = {"phase_error_deg": 30, "gain_error_db": 2, "dead_elements": 1}
WIDE_AXES = {"axes": "users,subcarriers,antennas"}
SOURCES = {
    "paths": (SCENE.paths, TURNED, True),
    "paths over a band": (SCENE.paths, TURNED | {"bandwidth_mhz": 100}, False),
    "paths with errors": (SCENE.paths, TURNED | ERRORS, True),
    "channels with errors": (MATRICES[:, 0], {"axes": "users,antennas"} | ERRORS, True),
    "channels": (MATRICES[:, 0], {"axes": "users,antennas", "conjugate": True}, True),
    "few subcarriers": (MATRICES[:, :3], WIDE_AXES, False),
    "many subcarriers": (MATRICES, WIDE_AXES, False),
}


@pytest.mark.parametrize(("source", "settings", "narrowband"), SOURCES.values(), ids=SOURCES)
def test_data_beams_as_probes_have_their_stored_rewards(source, settings, narrowband):
    with open_cache(prepare(source, **settings).path) as cache:
        rows, weights = np.arange(1, cache.summary.links, 2), cache.codebook.weights[::7]
        assert probe_refusal(cache) is None
        stored_dbm = cache.column("rewards_dbm")[:, ::7]
        np.testing.assert_allclose(
            probe_rewards_dbm(cache, rows, weights), stored_dbm[rows], atol=0.01
        )
        assert np.isfinite(probe_rewards_dbm(cache, rows, 0 * weights)).all()
        power = (abs(channel_factors(cache, rows) @ weights.conj().T) ** 2).sum(axis=1)
        np.testing.assert_allclose(10 * np.log10(power), stored_dbm[rows], atol=0.01)
        channels = read_prior(cache).channels
    if narrowband:
        np.testing.assert_allclose(
            20 * np.log10(abs(channels @ weights.conj().T)), stored_dbm, atol=0.01
        )
    else:
        assert channels is None


def test_blocked_pairs_are_those_of_a_city_whose_first_path_is_weaker():
    settings = {"rotation": TURNED["rotation"], "user_antennas": 2, "bandwidth_mhz": 100} | ERRORS
    weakened = {
        name: paths._replace(gain_db=paths.gain_db - [20, 0, 0, 0])
        for name, paths in SCENE.paths.items()
    }
    with open_cache(prepare(weakened, **settings).path) as cache:
        expected_dbm = cache.column("rewards_dbm")
    with open_cache(prepare(SCENE.paths, **settings).path) as cache:
        np.testing.assert_allclose(
            blocked_rewards_dbm(cache, np.arange(22), 20), expected_dbm, atol=0.01
        )


def test_a_user_may_be_turned_to_another_bearing():
    with open_cache(prepare(SCENE.paths, user_antennas=2, user_bearing_deg=40).path) as cache:
        expected_dbm = cache.column("rewards_dbm")
    rows = np.array([0, 0, 5, 13])
    with open_cache(prepare(SCENE.paths, user_antennas=2).path) as cache:
        turned_dbm = blocked_rewards_dbm(cache, rows, 0, np.full(4, 40))
    np.testing.assert_allclose(turned_dbm, expected_dbm[rows], atol=1e-3)


def test_caches_that_serve_no_probes_say_why():
    Path("patterns.csv").write_text("angle_deg,beam_0_db,beam_1_db\n60,0,-9\n120,-9,1")
    for source, settings, cause in [
        (abs(MATRICES[:, 0]), {"unit": "linear", "codebook": "dft"}, "measured sweeps"),
        (SCENE.paths, {"user_antennas": 2}, "beam pairs"),
        (SCENE.paths, {"patterns": "patterns.csv"}, "measured patterns"),
    ]:
        with open_cache(prepare(source, **settings).path) as cache:
            assert cause in probe_refusal(cache)
