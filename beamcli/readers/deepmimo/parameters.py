"""The `params.mat` that DeepMIMO v1, v2 and v3 share."""

from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.deepmimo.scenario import check_parameters
from beamcli.readers.formats.arrays import real
from beamcli.readers.formats.folders import File, reading
from beamcli.readers.formats.matlab import read_variables

_REQUIRED = ("carrier_freq", "num_BS", "user_grids")


class Parameters(NamedTuple):
    """A path's gain in dB is its stored power minus `transmit_dbm`."""

    frequency_hz: float
    transmit_dbm: float
    stations: int
    users: int


def read_parameters(file: File) -> Parameters:
    """A row of `user_grids` is a grid's first row, its last row and its users per row."""
    variables = read_variables(file, [*_REQUIRED, "transmit_power"])
    if missing := [name for name in _REQUIRED if name not in variables]:
        raise BeamcliError(f"{file} lacks {', '.join(missing)}.")
    values = {name: real(value, file, np.float64) for name, value in variables.items()}
    with reading(file):
        grids = values["user_grids"][:, :3].tolist()
        parameters = Parameters(
            frequency_hz=values["carrier_freq"].item(),
            transmit_dbm=values["transmit_power"].item() if "transmit_power" in values else 0.0,
            stations=int(values["num_BS"].item()),
            users=sum(int((last - first + 1) * per_row) for first, last, per_row in grids),
        )
    if not abs(parameters.transmit_dbm) < 200:
        raise BeamcliError(f"{file} gives a transmit power of {parameters.transmit_dbm} dBm.")
    check_parameters(file, parameters.frequency_hz, parameters.stations, parameters.users)
    return parameters
