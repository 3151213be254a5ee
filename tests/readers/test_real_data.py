"""The readers on other people's files, which BEAMCLI_TEST_DATA points to."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from beamcli.readers.measured.beam_files import read_patterns
from beamcli.readers.measured.sweeps import read_sweeps
from tests.readers.reading import read_all, refusal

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


def test_deepsense_patterns_fit_the_sweeps_in_their_own_order(real_data, tmp_path):
    convert = runpy.run_path(SCRIPTS / "deepsense_patterns.py")["convert"]
    convert(real_data / "deepsense" / "codebook", tmp_path / "patterns.csv")
    _, gains_db = read_patterns(tmp_path / "patterns.csv")
    sweeps = read_sweeps(real_data / "deepsense" / "scenario1_unit1_pwr_60ghz_1-2422.npy", "linear")
    assert (sweeps.rewards_dbm.shape, sweeps.pass_index.max()) == ((2422, 64), 29)

    def fit(table):
        correlations = np.corrcoef(table, sweeps.rewards_dbm)[: len(table), len(table) :]
        return np.median(correlations.max(axis=0))

    assert fit(gains_db) > 0.9 > fit(gains_db[:, ::-1])
