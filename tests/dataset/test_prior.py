"""A prior is refused if it gives the answer away, or if its beams point elsewhere."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from beamcli import open_cache, prepare
from beamcli.dataset.identity import record_of
from beamcli.dataset.prior import load_prior
from beamcli.provenance.training_record import TrainingRecord, check_record
from tests.readers.reading import refusal
from tests.scenario_files import random_scene, write_deepsense

GRID_M = np.array([[x, y, 0.0] for x in range(0, 60, 3) for y in range(0, 60, 3)])
CHOSEN = np.random.default_rng(0).random(len(GRID_M)) < 0.7


def sweeps_dbm(mast_m, seed=0):
    """32 beams around the compass, with a lobe towards each user and 2 dB of noise."""
    x_m, y_m = (GRID_M[:, :2] - mast_m).T
    off_rad = np.arctan2(y_m, x_m)[:, None] - np.linspace(0, 2 * np.pi, 32, endpoint=False)
    noise_db = np.random.default_rng(seed).normal(0, 2, off_rad.shape)
    return -90 + 25 * np.exp(20 * (np.cos(off_rad) - 1)) + noise_db


def loaded(prior, scored, **options):
    with open_cache(scored.path) as cache:
        return load_prior(prior.path, cache, **options)


def measured(values_dbm, positions_m=None, **settings):
    return prepare(values_dbm, unit="dbm", positions=positions_m, **settings)


def test_one_grid_dealt_into_two_files_is_refused():
    site_dbm = sweeps_dbm((31, 31))
    parts = [measured(site_dbm[rows], GRID_M[rows]) for rows in (CHOSEN, ~CHOSEN)]
    assert "3.0 m from a scored one" in refusal(loaded, *parts)
    allowed = loaded(*parts, allow_overlap=True)
    assert allowed.overlaps
    assert (allowed.stations == 0).all()


def test_another_site_in_the_same_coordinates_is_accepted():
    prior, scored = (
        measured(sweeps_dbm((-5, 20), 1), GRID_M),
        measured(sweeps_dbm((31, 31)), GRID_M),
    )
    assert (loaded(prior, scored).stations == -1).all()


@pytest.mark.parametrize(
    "copied",
    [lambda rows_dbm: rows_dbm[::-4], lambda rows_dbm: rows_dbm[:50, ::-1]],
    ids=["some rows", "beams reversed"],
)
@pytest.mark.parametrize("decimals", [0, 5])
def test_scored_sweeps_are_known_in_another_file(copied, decimals):
    site_dbm = sweeps_dbm((31, 31)).round(decimals)
    assert "the very links" in refusal(loaded, measured(copied(site_dbm)), measured(site_dbm))


def test_a_few_readings_in_whole_db_may_be_equal_by_chance():
    tables_dbm = np.random.default_rng(0).integers(-80, -77, (2, 300, 5)).astype(float)
    assert not loaded(*(measured(table_dbm) for table_dbm in tables_dbm)).overlaps


@pytest.mark.parametrize("format_3", [False, True])
@pytest.mark.parametrize("rows", [slice(None), slice(5, 15)])
def test_channels_are_known_through_array_errors(rows, format_3):
    channels = np.random.default_rng(0).normal(size=(40, 8, 2)).view(complex)[..., 0]
    errors = {"phase_error_deg": 20, "gain_error_db": 1}
    scored = prepare(channels, "scored.h5", axes="users,antennas", **errors)
    if format_3:
        with h5py.File(scored.path, "r+") as file:
            file.pop("fingerprint", None)
    assert "the very links" in refusal(
        loaded, prepare(channels[rows], axes="users,antennas"), scored
    )
    assert not loaded(prepare(channels[:, ::-1] * 1j + 1, axes="users,antennas"), scored).overlaps


def test_paths_are_known_in_another_source():
    paths = random_scene(users=60).paths["BS1"]
    prior, scored = (prepare(paths.at(rows), beams=8) for rows in (slice(30), slice(20, 60)))
    assert "the very links" in refusal(loaded, prior, scored)


@pytest.mark.parametrize(
    ("radio", "message"),
    [
        ({"antennas": 32}, "another array: 32 x 1 antennas"),
        ({"antennas": "4x4"}, "another array: 4 x 4 antennas"),
        ({"spacing": 0.6}, "0.6 wavelengths"),
        ({"beams": 18}, "another codebook: 18 beams, and not 16"),
        ({"codebook": "dft"}, "another codebook"),
        ({"phase_bits": 2}, "another codebook"),
    ],
)
def test_another_array_or_codebook_is_refused_even_if_overlap_is_allowed(radio, message):
    scored = prepare("synthetic", links=5, beams=16)
    prior = prepare("synthetic", links=5, channel_seed=1, **{"beams": 16} | radio)
    assert message in refusal(loaded, prior, scored, allow_overlap=True)


def drive(name, first_m, seed, passes=True):
    """Ten passes of 100 m northwards along one street, with a best beam that follows the car."""
    north_m = first_m + np.tile(np.arange(0, 100, 2.0), 10)
    degrees = np.column_stack([60 + np.degrees(north_m / 6371e3), np.full(500, 10)])
    noise_db = np.random.default_rng(seed).normal(0, 0.5, (500, 32))
    powers = 10 ** ((noise_db - abs(np.arange(32) - north_m[:, None] / 5)) / 10)
    if passes:
        return prepare(write_deepsense(Path(name), powers, np.arange(500) // 50, degrees))
    header = ",".join(["lat", "lon", *(f"beam{beam}" for beam in range(32))])
    np.savetxt(
        f"{name}.csv", np.hstack([degrees, powers]), "%.12g", ",", header=header, comments=""
    )
    return prepare(f"{name}.csv", unit="linear")


def test_another_day_on_one_street_is_accepted_in_the_scored_frame():
    prior = loaded(drive("monday", 30, 0), drive("friday", 0, 1))
    np.testing.assert_allclose(prior.positions_m[:2], [[0, 30, 0], [0, 32, 0]], atol=0.01)
    assert (prior.stations == 0).all()


def test_passes_dealt_into_two_files_are_refused_and_other_passes_are_not():
    """Ten passes, each in a lane of its own, are 30 cm apart."""
    lanes, rows = np.arange(500) // 50, np.arange(500)
    degrees = np.column_stack([60 + 1e-5 * (rows % 50), 10 + 5e-6 * lanes])
    powers = np.random.default_rng(0).uniform(0.01, 0.5, (500, 6))

    def file(name, kept):
        return prepare(write_deepsense(Path(name), powers[kept], lanes[kept] % 5, degrees[kept]))

    first = lanes < 5
    even, odd = (file(f"dealt{rest}", first & (rows % 2 == rest)) for rest in (0, 1))
    assert "1.1 m from a scored one" in refusal(loaded, even, odd)
    assert not loaded(even, file("later", ~first)).overlaps


def test_without_passes_gps_positions_must_be_10_m_apart():
    scored = drive("friday", 0, 1, passes=False)
    assert "m from a scored one" in refusal(loaded, drive("near", 105, 0, passes=False), scored)
    assert not loaded(drive("far", 110, 0, passes=False), scored).overlaps


def test_a_record_is_checked_alike_after_it_was_stored():
    train, test = (prepare(part=part, beams=4, bs="BS3") for part in ("train", "test"))
    with open_cache(train) as first, open_cache(test) as second:
        stored = TrainingRecord.from_json(record_of(first).to_json(), "net.pt")
        assert not check_record(stored, record_of(second), "net.pt")
        assert "the very links" in refusal(check_record, stored, record_of(first), "net.pt")
        assert not check_record(stored, record_of(first).setup, "net.pt")
    assert "net.pt" in refusal(TrainingRecord.from_json, stored.to_json()[:-9], "net.pt")


def test_independent_channels_of_one_path_are_no_copies():
    """Their rewards depend on one angle alone, so many are nearly or exactly equal."""
    settings = {"paths": 1, "antennas": 4, "beams": 4, "links": 3000}
    prior, scored = (prepare("synthetic", channel_seed=seed, **settings) for seed in (0, 1))
    assert len(loaded(prior, scored).rewards_dbm) == 3000


def test_a_station_must_be_rotated_alike_in_its_prior():
    def part(name, **settings):
        return prepare(random_scene(users=60).paths, f"{name}.h5", part=name, beams=8, **settings)

    scored = part("test", rotation={"BS2": (0, 0, 90)})
    assert "--rotation 0,0,0 for BS2, and not 0,0,90" in refusal(loaded, part("train"), scored)
    for same in ((0, 0, -270), (180, 180, 270)):
        assert set(loaded(part("train", rotation={"BS2": same}), scored).stations) == {0, 1}
    assert set(loaded(part("train", bs="BS1"), scored).stations) == {0}
    elsewhere = prepare("synthetic", links=20, beams=8, rotation=(0, 0, 40))
    assert (loaded(elsewhere, scored).stations == -1).all()


def test_a_prior_with_its_beams_reversed_is_refused():
    channels = np.random.default_rng(0).normal(size=(40, 4, 2)).view(complex)[..., 0]
    prior = prepare(channels, "a.h5", axes="users,antennas", part="train", conjugate=True)
    scored = prepare(channels, "b.h5", axes="users,antennas", part="test")
    assert "--conjugate" in refusal(loaded, prior, scored)


def test_a_prior_brings_only_the_probing_beams_that_are_scored():
    site_dbm, other_dbm = sweeps_dbm((31, 31)), sweeps_dbm((-5, 20), 1)
    scored = measured(site_dbm, data_beams=24)
    probes_dbm = loaded(measured(other_dbm, data_beams=24), scored).probes_dbm
    np.testing.assert_allclose(probes_dbm, other_dbm[:, 24:], atol=1e-4)
    assert loaded(measured(other_dbm[:, :30], data_beams=24), scored).probes_dbm is None
