"""What the readers' tests share."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from beamcli import prepare
from beamcli.errors import BeamcliError
from beamcli.radio.paths import Paths
from beamcli.readers.scenario import UserBlock
from beamcli.readers.source import read_source
from beamcli.settings.preparing import PrepareSettings


@contextmanager
def open_scenario(path):
    with ExitStack() as stack:
        yield read_source(path, PrepareSettings(), stack)[0]


def read_all(path, fields=Paths._fields):
    """The scenario, and for each station's name all its users as one block."""
    with open_scenario(path) as scenario:
        users = {name: _joined(list(scenario.blocks(name, fields))) for name in scenario.stations}
    return scenario, users


def assert_holds(path, scene):
    """The files at `path` give exactly `scene`. Returns the scenario."""
    scenario, users = read_all(path)
    assert set(users) == set(scene.paths)
    assert (scenario.users, scenario.frequency_hz) == (len(scene.users_m), scene.frequency_hz)
    for station, position_m in scenario.stations.items():
        block = users[station]
        slots = scene.paths[station].gain_db.shape[1]
        np.testing.assert_array_equal(position_m, scene.stations_m[station])
        np.testing.assert_array_equal(block.user, np.arange(scenario.users), strict=True)
        np.testing.assert_array_equal(block.position_m, scene.users_m, strict=True)
        np.testing.assert_array_equal(block.direct.any(axis=1), scene.line_of_sight(station))
        for name, expected in scene.paths[station].given().items():
            found = _widened(getattr(block.paths, name), slots, np.nan)
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
    return scenario


def prepared(source, **settings):
    """The summary of the source's cache, and its datasets by name."""
    result = prepare(source, "prepared.h5", **settings)
    with h5py.File(result.path) as file:
        columns = {name: node[()] for name, node in file.items() if isinstance(node, h5py.Dataset)}
    return SimpleNamespace(summary=result.summary, **columns)


def refusal(read, *arguments, **settings):
    """The message with which `read` refuses."""
    with pytest.raises(BeamcliError) as caught:
        read(*arguments, **settings)
    return str(caught.value)


def _joined(blocks):
    slots = max(block.paths.gain_db.shape[1] for block in blocks)
    users, positions_m, direct, paths = zip(*blocks, strict=True)
    fields = {
        name: np.vstack([_widened(getattr(each, name), slots, np.nan) for each in paths])
        for name in paths[0].given()
    }
    direct = np.vstack([_widened(each, slots, False) for each in direct])
    return UserBlock(np.concatenate(users), np.vstack(positions_m), direct, Paths(**fields))


def _widened(values, slots, filler):
    return np.pad(values, [(0, 0), (0, slots - values.shape[1])], constant_values=filler)
