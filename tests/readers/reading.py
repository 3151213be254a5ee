"""What the readers' tests share."""

import numpy as np
import pytest

from beamcli.errors import BeamcliError
from beamcli.radio.paths import Paths
from beamcli.readers.deepmimo.scenario import UserBlock
from beamcli.readers.locate import open_scenario


def read_all(path):
    """The scenario, and for each station's name all its users as one block."""
    with open_scenario(path) as scenario:
        users = {each.name: _joined(list(scenario.blocks(each))) for each in scenario.stations}
    return scenario, users


def assert_holds(path, scene):
    """The files at `path` give exactly `scene`. Returns the scenario."""
    scenario, users = read_all(path)
    assert set(users) == set(scene.paths)
    assert (scenario.users, scenario.frequency_hz) == (len(scene.users_m), scene.frequency_hz)
    for station in scenario.stations:
        block = users[station.name]
        slots = scene.paths[station.name].gain_db.shape[1]
        np.testing.assert_array_equal(station.position_m, scene.stations_m[station.name])
        np.testing.assert_array_equal(block.user, np.arange(scenario.users), strict=True)
        np.testing.assert_array_equal(block.position_m, scene.users_m, strict=True)
        np.testing.assert_array_equal(block.line_of_sight, scene.line_of_sight(station.name))
        np.testing.assert_allclose(
            _widened(block.paths, slots), scene.paths[station.name], atol=1e-4, strict=True
        )
    return scenario


def refusal(read, *arguments):
    """The message with which `read` refuses."""
    with pytest.raises(BeamcliError) as caught:
        read(*arguments)
    return str(caught.value)


def _joined(blocks):
    slots = max(block.paths.gain_db.shape[1] for block in blocks)
    paths = np.concatenate([_widened(block.paths, slots) for block in blocks], axis=1)
    columns = list(zip(*blocks, strict=True))[:-1]
    return UserBlock(*map(np.concatenate, columns), Paths(*paths))


def _widened(paths, slots):
    missing = slots - paths.gain_db.shape[1]
    return np.pad(paths, [(0, 0), (0, 0), (0, missing)], constant_values=np.nan)
