"""A cache says what it holds, opens beside h5py, and notices damage."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from beamcli import open_cache, prepare
from tests.readers.reading import refusal

FORMATS = Path(__file__).parents[1] / "formats"


def small_cache():
    return prepare("synthetic", links=10, beams=8, rotation=(0, 0, 10)).path


def flip_bit(path, text):
    """Flip the lowest bit of the last character of `text` in the file."""
    stored = bytearray(path.read_bytes())
    stored[stored.index(text) + len(text) - 1] ^= 1
    path.write_bytes(stored)


@pytest.mark.parametrize(
    "text",
    [
        b'"spacing_wavelengths": 0.5',
        b'"shape": [16',
        b'"station_rotations_deg": [[0.0, 0.0, 1',
        b'"bandwidth_mhz": 0',
        b'"scenario": "s',
    ],
)
def test_a_flipped_bit_in_an_attribute_is_refused(text):
    flip_bit(path := small_cache(), text)
    assert "is damaged" in refusal(open_cache, path)


def test_a_lower_version_does_not_escape_the_checksum():
    with h5py.File(path := small_cache(), "r+") as file:
        file.attrs["format_version"] = 2
    assert "is damaged" in refusal(open_cache, path)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("text", [b'"spacing_wavelengths": 0.5', b'"spacing": 0.5'])
def test_older_formats_are_held_to_what_they_store_twice(version, text):
    flip_bit(path := Path(shutil.copy(FORMATS / version / "cache.h5", "old.h5")), text)
    assert "is damaged" in refusal(open_cache, path)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_cache_opens_before_and_after_h5py(mode):
    path = small_cache()
    with open_cache(path) as first, h5py.File(path, mode) as file, open_cache(path) as second:
        for cache in (first, second):
            np.testing.assert_array_equal(cache.column("rewards_dbm"), file["rewards_dbm"])


def test_a_users_own_note_in_a_cache_is_no_damage():
    with h5py.File(small_cache(), "r+") as file:
        file.attrs["note"], file["temperature"] = "roof", 21.5
    assert prepare("synthetic", links=10, beams=8, rotation=(0, 0, 10)).reused


@pytest.mark.parametrize("name", ["channels", "paths", "paths/delay_s"])
def test_a_missing_column_is_named(name):
    with open_cache(small_cache()) as cache:
        for message in (refusal(cache.column, name), refusal(cache.read, name, np.arange(2))):
            assert f"'{name}'" in message
            assert "paths/gain_db" in message
            assert "damaged" not in message


def test_probing_beams_are_stored_apart_from_the_data_beams():
    random = np.random.default_rng(0)
    sweeps_dbm, weights = random.uniform(-80, -60, (20, 7)), 1j ** random.integers(4, size=(7, 4))
    sweeps_dbm[:10, 0] = sweeps_dbm[:, 6] = np.nan
    np.save("weights.npy", weights)
    settings = {"unit": "dbm", "weights": "weights.npy", "antennas": 4}
    with open_cache(prepare(sweeps_dbm, data_beams=5, **settings)) as cache:
        summary = cache.summary
        assert (summary.beams, summary.probing_beams, summary.undetected_share) == (5, 2, 0.1)
        np.testing.assert_allclose(cache.column("probes_dbm")[:, 0], sweeps_dbm[:, 5], atol=1e-4)
        np.testing.assert_allclose(cache.probing_codebook.weights, weights[5:] / 2)


def test_the_digests_follow_the_contents_and_no_name():
    sweeps_dbm = np.random.default_rng(0).uniform(-80, -60, (2, 20, 6))
    first, renamed, other = (
        prepare(sweeps_dbm[index], f"{number}.h5", name=name, unit="dbm").summary
        for number, (index, name) in enumerate([(0, "a"), (0, "b"), (1, "a")])
    )
    for digest in ("digest", "source_digest"):
        assert getattr(first, digest) == getattr(renamed, digest) != getattr(other, digest)


def test_out_replaces_no_file_of_another_kind():
    Path("notes.h5").write_text("Measured on the roof.")
    with h5py.File("channels.h5", "w") as file:
        file["H"] = np.ones((3, 4), complex)
    for path in (Path("notes.h5"), Path("channels.h5")):
        before = path.read_bytes()
        assert "a cache" in refusal(prepare, "synthetic", path, links=3)
        assert path.read_bytes() == before
