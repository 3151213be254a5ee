"""The readers on other people's files, which BEAMCLI_TEST_DATA points to."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat

from tests.readers.reading import prepared, read_all, refusal

pytestmark = pytest.mark.slow
SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.mark.parametrize(
    ("name", "links"),
    [("denver_28ghz", [1041, 1580, 1354]), ("DeepSenseScenario1_v1", [6774])],
)
def test_connected_pairs(real_data, name, links):
    _, users = read_all(real_data / "deepmimo" / name)
    assert [np.isfinite(block.paths.gain_db).any(axis=1).sum() for block in users.values()] == links


@pytest.mark.parametrize("name", ["newyork_3p5_v4_npz", "newyork_3p5_v4_mat"])
def test_new_york_is_the_same_in_v3_and_v4(real_data, name):
    _, expected = read_all(real_data / "deepmimo" / "newyork_3p5_v3")
    _, users = read_all(real_data / "deepmimo" / name)
    assert list(users) == ["BS1", "BS2", "BS3"]
    for station, block in users.items():
        for ours, theirs in zip(block, expected[station], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_o1_without_its_arrays_is_refused(real_data):
    assert "lacks power_t003" in refusal(read_all, real_data / "deepmimo" / "o1_60_params_only")


def test_deepsense_sweeps_are_refused_only_in_the_wrong_order(real_data):
    convert = runpy.run_path(SCRIPTS / "deepsense_patterns.py")["convert"]
    convert(real_data / "deepsense" / "codebook", Path("patterns.csv"))
    settings = {"unit": "linear", "patterns": "patterns.csv"}
    for path in (real_data / "deepsense").glob("*_pwr_*"):
        assert prepared(path, **settings).summary.beams == 64
    opposite = real_data / "matrices" / "real_beam_pwr.mat"
    assert "Give --reverse-beams" in refusal(prepared, opposite, **settings)
    assert prepared(opposite, reverse_beams=True, **settings).summary.links == 2411


def test_measured_pairs_agree_with_their_own_labels(real_data):
    path = real_data / "matrices" / "nnBS_TestData.mat"
    pairs = prepared(path, axes="user_beams,beams,users", unit="dbm", positions="dataTest.PosUE")
    labels = loadmat(path)["optBeamPairIdxTest"].ravel() - 1
    assert (pairs.summary.links, pairs.summary.user_beams) == (498, 7)
    np.testing.assert_array_equal(pairs.rewards_dbm.argmax(axis=1), labels[pairs.user])


def test_channels_in_two_files(real_data):
    real, imaginary = (real_data / "matrices" / f"H_{part}_O1.npy" for part in ("real", "imag"))
    links = prepared(real, imag=imaginary, axes="antennas,users")
    expected = (np.load(real) + 1j * np.load(imaginary)).T
    np.testing.assert_allclose(links.channels[:, 0], expected, rtol=1e-6)


def test_a_route_with_a_file_for_each_station(real_data):
    route = prepared(real_data / "insite_route", unit="dbm")
    assert (route.summary.stations, route.summary.beams) == (["BS1", "BS2", "BS3"], 256)
    assert route.user.tolist() == 3 * list(range(824))


def test_a_real_radio_is_prepared_from_its_own_files(real_data):
    path, (weights,) = real_data / "hardware" / "los.npy", (real_data / "hardware").glob("*.csv")
    assert "--undetected -100" in refusal(prepared, path, unit="dbm")
    radio = {"weights": weights, "weights_unit": "deg", "antennas": 36, "spacing": 0.57}
    links = prepared(path, unit="dbm", undetected=-100, data_beams=64, **radio)
    stored_dbm, read_dbm = np.load(path), np.hstack([links.rewards_dbm, links.probes_dbm])
    np.testing.assert_array_equal(read_dbm, np.where(stored_dbm == -100, -105, stored_dbm))
