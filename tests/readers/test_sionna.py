"""Rewards against Sionna RT's own channels of 20 links of the bundled city.

`scripts/trace_munich.py reference` stored them. Every beam here is built from the positions of
Sionna's elements, with none of beamcli's code. The scene is map data © OpenStreetMap
contributors, under the Open Database License.
"""

from pathlib import Path

import numpy as np

from beamcli.radio.paths import Paths
from tests.readers.reading import prepared, refusal

SIONNA = dict(np.load(Path(__file__).with_name("sionna_munich.npz")))
PATHS = Paths(*SIONNA["paths"])
PANEL = {"antennas": "8x4", "codebook": "dft", "beams": "16x8"}


def dft_cosines(beams):
    return (beams // 2 - np.arange(beams)) / (beams / 2)


def dbm(amplitudes):
    return 30 + 20 * np.log10(abs(amplitudes))


def line_beams(elements, beams):
    return np.exp(1j * np.pi * np.outer(dft_cosines(beams), range(elements))) / elements**0.5


def panel_dbm():
    v, u = np.meshgrid(dft_cosines(8), dft_cosines(16), indexing="ij")
    _, y, z = SIONNA["panel_positions"].T
    beams = np.exp(2j * np.pi * (np.outer(u, y) + np.outer(v, z))) / 32**0.5
    return dbm(SIONNA["panel"] @ beams.conj().T)


def assert_near(rewards_dbm, expected_dbm):
    """Within 0.05 dB on the beams within 30 dB of each link's best."""
    strong = expected_dbm > expected_dbm.max(axis=1, keepdims=True) - 30
    np.testing.assert_allclose(rewards_dbm[strong], expected_dbm[strong], atol=0.05, rtol=0)


def test_paths_give_sionnas_channel_at_both_ends():
    pairs = prepared(PATHS, codebook="dft", beams=32, user_antennas=4, user_bearing_deg=0)
    beams = line_beams(16, 32).conj(), line_beams(4, 8).conj()
    expected_dbm = dbm(np.einsum("lmn,bn,km->lbk", SIONNA["lines"], *beams))
    assert_near(pairs.rewards_dbm, expected_dbm.reshape(20, -1))


def test_paths_give_sionnas_planar_array_once_it_is_centred():
    azimuth, zenith = np.radians(PATHS.azimuth_deg), np.radians(PATHS.zenith_deg)
    to_corner_deg = 180 * (3.5 * np.sin(zenith) * np.sin(azimuth) + 1.5 * np.cos(zenith))
    centred = prepared(PATHS._replace(phase_deg=PATHS.phase_deg - to_corner_deg), **PANEL)
    assert_near(centred.rewards_dbm, panel_dbm())


def test_sionnas_planar_array_is_read_by_columns():
    settings = {"axes": "users,antennas", **PANEL}
    assert "--element-order columns" in refusal(prepared, SIONNA["panel"], **settings)
    links = prepared(SIONNA["panel"], element_order="columns", **settings)
    assert_near(links.rewards_dbm, panel_dbm())


def test_the_bundled_city_has_sionnas_channels():
    """The city is another trace, whose phases differ by a few degrees."""
    city = prepared(None, codebook="dft", beams=32)
    rows = [
        np.flatnonzero((city.station == station) & (city.user == user)).item()
        for station, user in zip(SIONNA["station"], SIONNA["user"], strict=True)
    ]
    expected_dbm = dbm(SIONNA["lines"][:, 0] @ line_beams(16, 32).conj().T)
    assert np.median(abs(city.rewards_dbm[rows] - expected_dbm)) < 0.1
    np.testing.assert_allclose(city.rewards_dbm[rows].max(1), expected_dbm.max(1), atol=0.5, rtol=0)
