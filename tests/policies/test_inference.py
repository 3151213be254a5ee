"""The shared table of gains, prior over channels and Gaussian process."""

import numpy as np
import pytest

from beamcli.policies.inference.channel_prior import (
    FITTED,
    direction_shares,
    path_directions,
    resampled_sweeps_db,
)
from beamcli.policies.inference.gain_table import GainTable, arm_power
from beamcli.policies.inference.gaussian_process import GaussianProcess
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from tests.policies.lines import responses

LINE = paper_codebook(AntennaArray(), 64)


def test_the_table_holds_data_beams_and_then_probes_on_one_scale():
    grid, one_element = LINE.direction_grid(), np.eye(16, dtype=complex)[:1]
    table = GainTable.of(LINE, grid, one_element, one_element[:0])
    gains = abs(responses(16, 64, grid[:, 0])) ** 2
    np.testing.assert_allclose(table.gains[:, :64], gains / gains.max(), atol=1e-5)
    np.testing.assert_allclose(table.gains[:, 64], 1 / 16, rtol=0.01)
    np.testing.assert_allclose(table.relative_db(-40).max(axis=1), 0, atol=0.001)
    assert table.relative_db(-40).min() == pytest.approx(-40, abs=0.01)


def test_the_power_of_pairs_is_the_product_of_both_ends_summed_over_paths():
    cosines, amplitudes = np.array([[0.3, -0.5], [0.8, 0.1]]), np.array([[1, 0.5j]])
    directions = [np.stack([end, 0 * end], axis=-1)[None] for end in cosines]
    pairs = (amplitudes.T * responses(16, 64, cosines[0])).T @ responses(4, 16, cosines[1])
    power = arm_power([LINE, paper_codebook(AntennaArray((4, 1)), 16)], amplitudes, directions)
    np.testing.assert_allclose(power[0], abs(pairs.ravel()) ** 2, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    "array",
    [
        AntennaArray(),
        AntennaArray(rotation_deg=(90, 0, 0)),
        AntennaArray(rotation_deg=(-60, 20, 40), field_of_view_deg=(120, 180)),
        AntennaArray((8, 4), rotation_deg=(0, 15, 30)),
    ],
    ids=["level", "upright", "askew", "a tilted panel"],
)
def test_the_directions_are_those_of_paths_drawn_in_the_world_and_weighted_by_their_gain(array):
    codebook, random, count = paper_codebook(array, 64), np.random.default_rng(0), 40_000
    zeniths_deg = 90 + FITTED.depression_deg * (1 + random.standard_cauchy(count))
    directions, in_view = array.view(random.uniform(0, 360, count), zeniths_deg)
    solid_angles = np.sin(np.radians(zeniths_deg.clip(0, 180)))
    weights = in_view * solid_angles * GainTable.of(codebook, directions).coverage

    table = GainTable.of(codebook, codebook.direction_grid(2))
    shares = direction_shares(codebook, table)
    drawn = path_directions(codebook, np.zeros((4000, 1), bool), random)[:, 0]
    for axis in range(1 + array.planar):
        for cosine in np.cos(np.pi * np.arange(1, 16) / 16):
            expected = np.average(directions[:, axis] < cosine, weights=weights)
            under = table.directions[:, axis] < cosine
            assert shares[under].sum() == pytest.approx(expected, abs=0.025)
            assert np.mean(drawn[:, axis] < cosine) == pytest.approx(expected, abs=0.06)


def test_resampled_sweeps_hold_every_link_and_reach_other_beams():
    prior_dbm = np.array([[-60, -70, -75, -80], [-90, -50, -95, -99]], np.float32)
    gains_db = resampled_sweeps_db(prior_dbm, 200, np.random.default_rng(0))
    for row_dbm in prior_dbm:
        assert (gains_db == row_dbm - row_dbm.max()).all(axis=1).mean() > 0.3
    assert set(gains_db.argmax(axis=1)) == {0, 1, 2, 3}


def test_a_gaussian_process_takes_more_beams_than_it_has_room_for():
    process = GaussianProcess.new(100 * np.eye(8), 3)
    process.reset(0.0)
    for beam in range(8):
        process.add(beam, float(beam), 0.1)
    np.testing.assert_allclose(process.means_db, np.arange(8), atol=0.01)
