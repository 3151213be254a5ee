"""The bundled city is big enough for every task, and physically sound."""

import numpy as np
import pytest
from scipy.constants import speed_of_light
from scipy.ndimage import label

from beamcli.readers.locate import BUNDLED_CITY
from tests.readers.reading import read_all

GRID_STEP_M = 3


@pytest.fixture(scope="module")
def city():
    return read_all(BUNDLED_CITY)


def test_it_is_small_and_credited():
    assert sum(file.stat().st_size for file in BUNDLED_CITY.iterdir()) < 3e6
    assert "OpenStreetMap contributors" in (BUNDLED_CITY / "CREDIT.md").read_text(encoding="utf-8")


def test_users_have_room_to_move_and_to_change_station(city):
    scenario, users = city
    assert (list(users), scenario.frequency_hz) == (["BS1", "BS2", "BS3"], 28e9)
    reached = np.array([np.isfinite(block.paths.gain_db).any(axis=1) for block in users.values()])
    direct = np.array([block.direct.any(axis=1) for block in users.values()])
    assert (direct.sum(), (reached & ~direct).sum()) == (4_768, 2_391)

    ground_m = users["BS1"].position_m[:, :2]
    cells, remainder = np.divmod(ground_m - ground_m.min(axis=0), GRID_STEP_M)
    assert not remainder.any()
    for chosen in [*reached, reached.sum(axis=0) >= 2]:
        grid = np.zeros(cells.max(axis=0).astype(int) + 1, bool)
        grid[tuple(cells[chosen].astype(int).T)] = True
        assert np.bincount(label(grid)[0][grid]).max() > 1_000


def test_direct_paths_follow_geometry_and_free_space(city):
    scenario, users = city
    wavelength_m = speed_of_light / scenario.frequency_hz
    for station in scenario.stations:
        block = users[station]
        in_sight = block.direct.any(axis=1)
        gain_db, phase_deg, azimuth_deg, zenith_deg, delay_s, *arrival_deg = block.paths.at(
            in_sight, 0
        )
        x_m, y_m, z_m = (block.position_m[in_sight] - scenario.stations[station]).T.astype(float)
        range_m = np.sqrt(x_m**2 + y_m**2 + z_m**2)
        free_space_db = 20 * np.log10(wavelength_m / (4 * np.pi * range_m))
        np.testing.assert_allclose(gain_db, free_space_db, atol=0.01)
        np.testing.assert_allclose(zenith_deg, np.degrees(np.arccos(z_m / range_m)), atol=0.01)
        heading = np.exp(1j * np.radians(azimuth_deg))
        np.testing.assert_allclose(heading * np.hypot(x_m, y_m), x_m + 1j * y_m, atol=0.01)
        # Straight under the station, "vertical" polarisation has no direction and so no sign.
        aside = np.hypot(x_m, y_m) > 0
        turns = (phase_deg / 360 + range_m / wavelength_m)[aside]
        np.testing.assert_allclose(np.exp(2j * np.pi * turns), 1, atol=0.05)
        np.testing.assert_allclose(delay_s * speed_of_light, range_m, atol=0.001)
        np.testing.assert_allclose(arrival_deg[1], 180 - zenith_deg, atol=0.01)
        back = np.exp(1j * np.radians(arrival_deg[0]))
        np.testing.assert_allclose(back[aside], -heading[aside], atol=1e-3)


def test_every_delay_belongs_to_its_own_path(city):
    """Walls reflect without turning a path up or down, so its zenith and length give its drop."""
    scenario, users = city
    for station in scenario.stations:
        paths = users[station].paths
        used = np.isfinite(paths.gain_db)
        drop_m = -np.cos(np.radians(paths.zenith_deg[used])) * paths.delay_s[used] * speed_of_light
        by_ground = paths.arrival_zenith_deg[used] > 90
        assert np.mean(abs(drop_m - np.where(by_ground, 6 + 1.5, 6 - 1.5)) < 0.01) > 0.99
