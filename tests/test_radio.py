"""Channels, codebooks and rewards, against the formulas written out."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from beamcli.radio.array import AntennaArray
from beamcli.radio.channel import channels, matrix_rewards_dbm, rewards_dbm
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import beam_grid, dft_codebook, paper_codebook, quantised
from beamcli.radio.paths import Paths
from tests.scenario_files import random_scene

LINE = AntennaArray()
PANEL = AntennaArray((8, 4))


def link(*paths):
    """Each path is (gain_db, phase_deg, azimuth_deg, zenith_deg)."""
    return Paths(*np.float32(paths).T[:, None])


@pytest.mark.parametrize(("azimuth_deg", "zenith_deg"), [(30, 90), (90, 30)])
def test_one_path_peaks_where_the_conventions_say(azimuth_deg, zenith_deg):
    (row_dbm,) = rewards_dbm(link((-100, 0, azimuth_deg, zenith_deg)), paper_codebook(LINE))
    assert row_dbm.argmax() == 60
    assert row_dbm.max() == pytest.approx(-57.9588, abs=1e-3)
    assert row_dbm.min() == pytest.approx(row_dbm.max() - 100, abs=1e-3)


@pytest.mark.parametrize(
    "array",
    [
        LINE,
        AntennaArray((5, 3), 0.7, (10, -20, 125)),
        AntennaArray((4, 1), 0.5, (0, 5, 60), (120, 30)),
    ],
)
def test_channels_match_a_sum_over_paths_and_elements(array):
    paths = random_scene().paths["BS1"]
    turn = Rotation.from_euler("xyz", array.rotation_deg, degrees=True).as_matrix()
    expected = np.zeros((len(paths.gain_db), array.elements), complex)
    for user, slot in np.argwhere(np.isfinite(paths.gain_db)):
        phase, azimuth, zenith = np.radians([float(field[user, slot]) for field in paths[1:4]])
        x, y, z = turn.T @ [
            np.sin(zenith) * np.cos(azimuth),
            np.sin(zenith) * np.sin(azimuth),
            np.cos(zenith),
        ]
        if (
            abs(np.degrees([np.arctan2(y, x), np.arcsin(z)]))
            <= np.array(array.field_of_view_deg) / 2
        ).all():
            up, across = np.divmod(np.arange(array.elements), array.shape[0])
            turns = array.spacing_wavelengths * (across * y + up * z)
            expected[user] += 10 ** (float(paths.gain_db[user, slot]) / 20) * np.exp(
                1j * (phase + 2 * np.pi * turns)
            )
    assert expected.any()
    np.testing.assert_allclose(channels(paths, array), expected, atol=1e-14)


def test_blockage_weakens_the_strongest_path_wherever_it_is_listed():
    weak, codebook = (-110, 40, -20, 90), paper_codebook(LINE)
    blocked_dbm = rewards_dbm(link(weak, (-100, 0, 30, 90)), codebook, blockage_db=20)
    np.testing.assert_allclose(
        blocked_dbm, rewards_dbm(link(weak, (-120, 0, 30, 90)), codebook), atol=1e-3
    )


def test_a_dft_codebook_is_unitary_and_oversamples():
    for array, beams in [(LINE, 16), (PANEL, (8, 4))]:
        weights = dft_codebook(array, beams).weights
        np.testing.assert_allclose(weights @ weights.conj().T, np.eye(len(weights)), atol=1e-12)
    np.testing.assert_allclose(dft_codebook(LINE, 64).weights[::4], dft_codebook(LINE, 16).weights)


def test_quantised_phases_lie_on_the_grid_and_near_the_ideal():
    ideal = paper_codebook(LINE)
    weights = quantised(ideal, 2).weights
    np.testing.assert_allclose((4 * weights) ** 4, 1, atol=1e-12)
    assert abs(np.angle(weights / ideal.weights)).max() <= np.pi / 4 + 1e-9


def test_planar_beams_span_azimuth_and_elevation():
    codebook = paper_codebook(PANEL, 256)
    assert beam_grid(PANEL, 256) == (32, 8)
    assert not codebook.in_line
    for zenith_deg, row in [(90, 3), (112.5, 5)]:
        assert rewards_dbm(link((-100, 0, 45, zenith_deg)), codebook).argmax() == 32 * row + 8


def test_directions_and_widths_are_measured_from_bare_weights():
    designed = dft_codebook(LINE, 32)
    bare = Codebook(LINE, designed.weights)
    np.testing.assert_allclose(bare.widths[:, 0], 2 / 16, rtol=0.08)
    np.testing.assert_allclose(bare.separation, designed.separation, rtol=0.08, atol=0.05)
    assert bare.in_line
    assert not Codebook(LINE, np.random.default_rng(0).permutation(designed.weights)).in_line


def test_with_measured_patterns_paths_add_in_power():
    gains_db = np.array([[0.0, -10], [-10, 0], [-20, -20]])
    codebook = Codebook(
        LINE, pattern_angles_deg=np.array([60.0, 90, 120]), pattern_gains_db=gains_db
    )
    both_dbm = rewards_dbm(link((-100, 0, 30, 90), (-100, 180, 0, 90)), codebook)
    np.testing.assert_allclose(both_dbm, -70 + 10 * np.log10(1.1), atol=1e-4)
    np.testing.assert_allclose(rewards_dbm(link((-100, 0, 15, 90)), codebook), -75, atol=1e-4)


@pytest.mark.parametrize("bandwidth_hz", [0, 100e6])
@pytest.mark.parametrize("user_shape", [(1, 1), (4, 1), (2, 2)])
def test_pairs_over_a_band_are_the_mean_over_many_subcarriers(bandwidth_hz, user_shape):
    paths = random_scene(unreached=()).paths["BS1"]
    station, user = dft_codebook(LINE, 20), dft_codebook(AntennaArray(user_shape), user_shape)
    bearing_deg = np.linspace(0, 330, 12)
    offsets_hz = bandwidth_hz * (np.arange(1000) - 499.5) / 1000

    matrices = np.zeros((12, 1000, 16, user.array.elements), complex)
    for index in map(tuple, np.argwhere(np.isfinite(paths.gain_db))):
        path = paths.at(*index).map(float)
        azimuth, zenith, _, arrival_azimuth, arrival_zenith = np.radians(path[2:])
        at_station = np.exp(1j * np.pi * np.arange(16) * np.sin(zenith) * np.sin(azimuth))
        up, across = np.divmod(np.arange(user.array.elements), user_shape[0])
        u = np.sin(arrival_zenith) * np.sin(arrival_azimuth - np.radians(bearing_deg[index[0]]))
        at_user = np.exp(1j * np.pi * (across * u + up * np.cos(arrival_zenith)))
        turn = np.radians(path.phase_deg) - 2 * np.pi * offsets_hz * path.delay_s
        amplitude = 10 ** (path.gain_db / 20) * np.exp(1j * turn)
        matrices[index[0]] += amplitude[:, None, None] * np.outer(at_station, at_user)
    received = station.weights.conj() @ matrices @ user.weights.conj().T
    expected_dbm = 30 + 10 * np.log10(np.mean(abs(received) ** 2, axis=1)).reshape(12, -1)

    steering = {"user_codebook": user, "user_bearing_deg": bearing_deg} if user.beams > 1 else {}
    traced_dbm = rewards_dbm(paths, station, bandwidth_hz=bandwidth_hz, **steering)
    np.testing.assert_allclose(traced_dbm, expected_dbm, atol=1e-3)
    np.testing.assert_allclose(matrix_rewards_dbm(matrices, station, user), expected_dbm, atol=1e-3)


def test_4096_pairs_over_a_band_need_little_memory_besides_the_rewards():
    paths = random_scene(users=300, stations=1, slots=25).paths["BS1"]
    user = dft_codebook(AntennaArray((8, 1)), 32)
    tracemalloc.start()
    rewards = rewards_dbm(paths, dft_codebook(LINE, 128), bandwidth_hz=1e8, user_codebook=user)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rewards.shape == (300, 4096)
    assert peak_bytes < rewards.nbytes + 100e6


def test_a_grid_of_directions_has_the_gains_of_the_plain_product():
    codebook = quantised(paper_codebook(PANEL, 40), 2)
    grid = codebook.direction_grid()
    expected = PANEL.steering(grid) @ codebook.weights.conj().T
    np.testing.assert_allclose(codebook.responses(grid), expected, atol=1e-12)
    np.testing.assert_allclose(codebook.gains(grid), abs(expected) ** 2, atol=1e-5)


def test_a_panels_bare_weights_give_its_aims_and_widths():
    designed = paper_codebook(PANEL, (8, 3))
    bare = Codebook(PANEL, designed.weights[9:16])
    np.testing.assert_allclose(bare.directions, designed.aims[9:16], atol=0.06)
    np.testing.assert_allclose(bare.widths, designed.widths[9:16], rtol=0.12)


def test_no_user_of_a_codebook_can_change_it():
    bare = Codebook(LINE, np.array(paper_codebook(LINE).weights))
    for codebook in (bare, paper_codebook(LINE), pickle.loads(pickle.dumps(bare))):
        for name in ("weights", "directions", "widths", "separation"):
            with pytest.raises(ValueError, match="read-only"):
                getattr(codebook, name)[0] = 0
