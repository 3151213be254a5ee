"""Channels and sweeps as arrays, in files and in memory."""

import struct
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from beamcli import prepare
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from beamcli.radio.paths import Paths
from tests.readers.reading import prepared, refusal
from tests.scenario_files import random_scene, write_matrices, write_v4

RANDOM = np.random.default_rng(0)
CHANNELS = RANDOM.normal(size=(10, 8, 2)).view(complex)[..., 0]
PLACES_M = RANDOM.uniform(0, 100, (10, 3)).astype(np.float32)
WEIGHTS = paper_codebook(AntennaArray((8, 1))).weights
REWARDS_DBM = 30 + 20 * np.log10(abs(CHANNELS @ WEIGHTS.conj().T))
KINDS = ["npy", "npz", "mat", "7.3.mat", "h5"]


def assert_rewards(source, expected_dbm=REWARDS_DBM, **settings):
    links = prepared(source, **settings)
    np.testing.assert_allclose(links.rewards_dbm, expected_dbm, atol=1e-4)
    return links


@pytest.mark.parametrize("kind", KINDS)
def test_channels_in_every_kind_of_file(kind):
    links = assert_rewards(write_matrices(Path(f"a.{kind}"), H=CHANNELS), axes="users,antennas")
    assert (links.summary.measured, links.summary.settings["antennas"]) == (False, "8")
    real = write_matrices(Path(f"real.{kind}"), H=CHANNELS.real.T)
    imaginary = write_matrices(Path(f"imaginary.{kind}"), H=CHANNELS.imag.T)
    again = assert_rewards(real, imag=imaginary, axes="antennas,users")
    assert again.summary.source_digest == links.summary.source_digest


@pytest.mark.parametrize("kind", KINDS[1:])
def test_parts_and_positions_may_be_variables_of_one_file(kind):
    path = write_matrices(Path(f"a.{kind}"), re=CHANNELS.real, im=CHANNELS.imag, where=PLACES_M.T)
    assert "Pick one with --variable" in refusal(prepared, path, axes="users,antennas")
    assert "Did you mean 'where'" in refusal(prepared, path, variable="were")
    links = assert_rewards(path, axes="users,antennas", imag="im", positions="where")
    np.testing.assert_array_equal(links.position_m, PLACES_M)


@pytest.mark.parametrize("kind", KINDS)
def test_sweeps_and_pairs_in_every_kind_of_file(kind):
    pairs_dbm = RANDOM.uniform(-90, -60, (2, 5, 9))
    path = write_matrices(Path(f"a.{kind}"), rssi=pairs_dbm[0].T)
    assert assert_rewards(path, pairs_dbm[0].T, unit="dbm").summary.measured
    write_matrices(path, rssi=pairs_dbm)
    assert "--axes" in refusal(prepared, path, unit="dbm")
    settings = {"unit": "dbm", "axes": "user_beams,beams,users"}
    assert assert_rewards(path, pairs_dbm.T.reshape(9, 10), **settings).summary.user_beams == 2
    assert prepared(path, codebook="dft", user_antennas=2, **settings).summary.beams == 10
    assert "--user-antennas" in refusal(prepared, path, codebook="dft", **settings)


def test_a_matlab_workspace_may_hold_text_cells_and_structs():
    notes = {"who": "me", "list": np.array([["a", 1]], object), "flag": True, "xyz": PLACES_M}
    savemat("a.mat", {"title": "roof", "notes": notes, "H": CHANNELS}, do_compression=True)
    links = assert_rewards("a.mat", axes="users,antennas", positions="notes.xyz")
    np.testing.assert_array_equal(links.position_m, PLACES_M)


def test_matlab_text_without_axes_is_refused_before_it_crashes_scipy():
    savemat(path := Path("a.mat"), {"notes": {"who": "me"}, "H": CHANNELS})
    axes, none = struct.pack("<4i", 5, 8, 1, 2), struct.pack("<4i", 5, 0, 1, 2)
    path.write_bytes(path.read_bytes().replace(axes, none, 1))
    assert "a.mat is damaged" in refusal(prepared, path, axes="users,antennas")


@pytest.mark.parametrize("header", ["", "x_m,y_m"])
def test_positions_in_a_table(header):
    np.save("a.npy", CHANNELS)
    np.savetxt("where.csv", PLACES_M[:, :2], delimiter=",", header=header, comments="")
    links = assert_rewards("a.npy", axes="users,antennas", positions="where.csv")
    np.testing.assert_array_equal(links.position_m, PLACES_M * [1, 1, 0])


def test_other_layouts_of_the_same_channels():
    assert_rewards(CHANNELS.conj(), axes="users,antennas", conjugate=True)
    assert_rewards(CHANNELS[:, None, :, None], axes=("users", "antennas"))
    assert_rewards(np.stack([CHANNELS.real, CHANNELS.imag]), axes="real_imag,users,antennas")
    two_dbm = np.vstack([REWARDS_DBM, REWARDS_DBM + 20])
    assert_rewards(np.stack([CHANNELS, 10 * CHANNELS], 1), two_dbm, axes="users,stations,antennas")
    named = assert_rewards(
        {"roof": CHANNELS, "mast": 10 * CHANNELS}, two_dbm, axes="users,antennas"
    )
    assert named.summary.stations == ["roof", "mast"]
    Path("site").mkdir()
    np.save("site/H_bs1.npy", CHANNELS)
    np.save("site/H_bs2.npy", 10 * CHANNELS)
    assert assert_rewards("site", two_dbm, axes="users,antennas").summary.stations == ["bs1", "bs2"]


def test_subcarriers_average_in_power_and_user_antennas_make_pairs():
    matrices = RANDOM.normal(size=(10, 3, 8, 20, 2)).view(complex)[..., 0]
    user_weights = paper_codebook(AntennaArray((3, 1)), 6).weights
    received = np.einsum("lmns,bn,km->lbks", matrices, WEIGHTS.conj(), user_weights.conj())
    expected_dbm = 30 + 10 * np.log10(np.mean(abs(received) ** 2, axis=-1)).reshape(10, -1)
    assert_rewards(matrices, expected_dbm, axes="users,user_antennas,antennas,subcarriers")


def test_channels_that_are_zero_or_missing_are_left_out_and_counted():
    links = prepared(CHANNELS * np.c_[[0, np.nan, *[1] * 8]], axes="users,antennas")
    assert links.user.tolist() == list(range(2, 10))
    assert list(links.summary.left_out.values()) == [1, 1]


@pytest.mark.parametrize(
    ("values", "settings", "cause"),
    [
        (CHANNELS, {"axes": None}, "Name each axis with --axes"),
        (CHANNELS, {"axes": "users,antenas"}, "Did you mean 'antennas'"),
        (CHANNELS, {"axes": "users,users"}, "names neither"),
        (CHANNELS, {"axes": "users,antennas,subcarriers"}, "names 3 axes"),
        (CHANNELS, {"axes": "users,beams"}, "is complex, and sweeps are powers"),
        (CHANNELS.real, {}, "no imaginary part"),
        (CHANNELS[:0], {}, "is empty"),
        (CHANNELS, {"antennas": 16}, "which has 8 along antennas"),
        (CHANNELS, {"user_antennas": 4}, "which has 1 along user_antennas"),
        (CHANNELS, {"rotation": (0, 0, 90)}, "needs paths"),
        (CHANNELS, {"unit": "dbm"}, "is for measured sweeps"),
        (CHANNELS, {"positions": PLACES_M[:5]}, "of 10 users"),
        (np.ones((2, 2000), complex), {}, "past the limit"),
        ([[1j], [1j, 2j]], {}, "The array"),
    ],
)
def test_an_ambiguous_or_faulty_matrix_is_refused(values, settings, cause):
    assert cause in refusal(prepared, values, **{"axes": "users,antennas"} | settings)


@pytest.mark.parametrize("shape", [(10**9, 4), (10**7, 1024, 64), (2, 1024, 10**6)])
def test_a_dataset_that_claims_a_huge_shape_is_refused_unread(shape):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("H", shape, complex, chunks=True)
    axes = ["users", "antennas", "subcarriers"][: len(shape)]
    assert "past the limit" in refusal(prepared, "a.h5", axes=axes)


def test_a_cache_is_no_source():
    assert "is a cache already" in refusal(prepare, prepare("synthetic").path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["npy", "npz", "7.3.mat", "h5"])
def test_a_large_matrix_is_read_a_slice_at_a_time(kind, monkeypatch):
    monkeypatch.setattr("beamcli.radio.codebook.VALUES_PER_BATCH", 2**16)
    channels = np.tile(CHANNELS, (2000, 8))
    path = write_matrices(Path(f"a.{kind}"), H=channels)
    tracemalloc.start()
    links = prepare(path, axes="users,antennas", beams=8).summary.links
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (links, peak_bytes < channels.nbytes / 4) == (20_000, True)


def test_paths_in_memory_are_the_paths_in_files():
    scene, settings = random_scene(), {"user_antennas": 2, "bandwidth_mhz": 50}
    from_files = prepared(write_v4(Path("city"), scene), **settings)
    links = assert_rewards(scene.paths, from_files.rewards_dbm, positions=scene.users_m, **settings)
    np.testing.assert_array_equal(links.position_m, from_files.position_m)


def test_paths_may_be_lists_and_level():
    assert prepared(Paths([[-100]], 0, [[30]], 90)).rewards_dbm.argmax() == 60
    assert "Paths.delay_s" in refusal(prepared, Paths([[-100]], 0, 30, 90), bandwidth_mhz=1)
    assert "azimuth_deg of BS1 has shape" in refusal(prepared, Paths([[-100]], 0, [30, 40], 90))
