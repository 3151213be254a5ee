"""A prior is refused if it gives the answer away, or if its beams point elsewhere."""

import numpy as np
import pytest

from beamcli import open_cache, prepare
from beamcli.dataset.prior import load_prior
from tests.readers.reading import refusal
from tests.scenario_files import random_scene

GRID_M = np.array([[x, y, 0.0] for x in range(0, 60, 3) for y in range(0, 60, 3)])
CHOSEN = np.random.default_rng(0).random(len(GRID_M)) < 0.7


def sweeps_dbm(mast_m, seed=0):
    """32 beams around the compass, with a lobe towards each user and 2 dB of noise."""
    x_m, y_m = (GRID_M[:, :2] - mast_m).T
    off_rad = np.arctan2(y_m, x_m)[:, None] - np.linspace(0, 2 * np.pi, 32, endpoint=False)
    noise_db = np.random.default_rng(seed).normal(0, 2, off_rad.shape)
    return -90 + 25 * np.exp(20 * (np.cos(off_rad) - 1)) + noise_db


def loaded(prior, scored):
    with open_cache(scored.path) as cache:
        return load_prior(prior.path, cache)


def measured(values_dbm, positions_m=None, **settings):
    return prepare(values_dbm, unit="dbm", positions=positions_m, **settings)


def test_one_grid_dealt_into_two_files_is_refused():
    site_dbm = sweeps_dbm((31, 31))
    parts = (measured(site_dbm[rows], GRID_M[rows]) for rows in (CHOSEN, ~CHOSEN))
    assert "their rewards are alike" in refusal(loaded, *parts)


def test_another_site_in_the_same_coordinates_is_accepted():
    prior, scored = (
        measured(sweeps_dbm((-5, 20), 1), GRID_M),
        measured(sweeps_dbm((31, 31)), GRID_M),
    )
    assert (loaded(prior, scored).stations == -1).all()


@pytest.mark.parametrize(
    "disguise",
    [
        lambda values_dbm: values_dbm + 1,
        lambda values_dbm: values_dbm[::-4] + np.linspace(-9, 9, 100)[:, None],
        lambda values_dbm: np.round(values_dbm + 1.03, 1),
    ],
    ids=["stronger", "a quarter at many levels", "rounded"],
)
def test_the_scored_users_at_another_level_are_refused_without_positions(disguise):
    site_dbm = sweeps_dbm((31, 31))
    assert "another level" in refusal(loaded, measured(disguise(site_dbm)), measured(site_dbm))


def test_independent_channels_of_one_path_are_no_copies():
    """Their rewards depend on one angle alone, so many are nearly or exactly equal."""
    settings = {"paths": 1, "antennas": 4, "beams": 4, "links": 3000}
    prior, scored = (prepare("synthetic", channel_seed=seed, **settings) for seed in (0, 1))
    assert len(loaded(prior, scored).rewards_dbm) == 3000


def test_a_station_must_be_turned_alike_in_its_prior():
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
