"""Users' positions, in metres or as latitudes and longitudes.

Until `to_metres` converts them, positions are kept as the file gives them, in a dictionary with one
key. That is "metres" for x, y and perhaps z, or "degrees" for latitude and longitude. Its array has
a row for each user. The dictionary is empty if there are no positions.
"""

from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.provenance.training_record import EARTH_RADIUS_M
from beamcli.readers.arrays import Variable
from beamcli.readers.columns import Columns, numbered_series
from beamcli.readers.files import File
from beamcli.readers.tables import read_table

Positions = dict[str, np.ndarray]

_FARTHEST_M = 1e9


def to_metres(given: Positions, label: object) -> tuple[np.ndarray | None, list[float] | None]:
    """Return float32 positions (users, 3) or None, and for GPS positions their origin in degrees.

    Latitudes and longitudes become metres east and north of the first fix. A user without a
    position gets NaN. So does 0, 0, which a GPS receiver writes when it has no fix.
    """
    if "metres" in given:
        metres = np.where(abs(given["metres"].astype(float)) < _FARTHEST_M, given["metres"], np.nan)
        return np.pad(metres.astype(np.float32), [(0, 0), (0, 3 - metres.shape[1])]), None
    degrees = given.get("degrees", np.zeros((0, 2)))
    fixed = np.asarray(np.isfinite(degrees).all(axis=1) & degrees.any(axis=1))
    if not fixed.any():
        return None, None
    if degrees.shape[1] != 2 or (abs(degrees) > (90, 360)).any():
        raise BeamcliError(f"{label} gives a position that is not a latitude and a longitude.")
    origin = degrees[fixed.argmax()]
    north_m, east_m = (EARTH_RADIUS_M * np.radians((degrees - origin + 180) % 360 - 180)).T
    metres = np.column_stack([east_m * np.cos(np.radians(origin[0])), north_m, 0 * north_m])
    return np.where(fixed[:, None], metres + 0.0, np.nan).astype(np.float32), origin.tolist()


def positions_in_columns(columns: Columns) -> tuple[Positions, dict[str, list[int]]]:
    """Return a table's positions, and the columns that hold them by role."""
    kinds = [("metres", "x", "y", "z"), ("degrees", "lat", "lon")]
    for kind, *roles in reversed(kinds) if columns.stated["lat"] else kinds:
        used = {role: columns.only(role) for role in roles}
        if len(used[roles[0]]) != len(used[roles[1]]):
            wanted = f"both of {roles[0]} and {roles[1]}, or neither. Give --column ROLE=NAME."
            raise columns.table.lacks(wanted)
        values = columns.table.numbers(columns.having(*roles))
        empty = np.isnan(values).all(axis=0)
        if not empty[:2].all():
            return {kind: values[:, : 2 if empty[-1] else 3]}, used
    return {}, {}


def positions_in_array(places: Variable, users: int, kind: str = "metres") -> Positions:
    """Read an array with a row or a column for each user. Every user must have a position."""
    values = places.whole()
    if values.shape[:1] == (users,) and values.size:
        values = values.reshape(users, -1)
    elif values.ndim == 2:
        values = values.T
    if values.shape not in ((users, 2), (users, 3)) or places.is_complex:
        raise BeamcliError(
            f"{places} has shape {places.shape}, and is not x, y and perhaps z of {users:,} users."
        )
    position_m, _ = to_metres({kind: values}, places)
    missing = np.ones(1, bool) if position_m is None else np.isnan(position_m).any(axis=1)
    if missing.any():
        raise BeamcliError(f"{places}: user {missing.argmax()} has no position, or a wrong one.")
    # No site in metres is under 5 cm across, whereas 0.05 degrees are about 5 km.
    extent = np.ptp(values[:, :2].astype(float), axis=0).max()
    if kind == "metres" and 0 < extent < 0.05 and abs(values[0, :2]).min() > 1:
        raise BeamcliError(
            f"{places} seems to hold latitudes and longitudes, and not metres. Give them as a CSV "
            "with the columns lat and lon."
        )
    return {kind: values}


def positions_in_table(path: Path, choices: tuple[str, ...], users: int) -> tuple[Positions, str]:
    """The positions in a CSV with a row for each user, and a sentence on the columns that it used.

    The columns are named for the coordinates, or else they are two or three numbered columns.
    """
    table = read_table(File(path))
    columns = Columns(table, choices)
    positions, used = positions_in_columns(columns)
    if not positions:
        naming = "Give --column x=NAME --column y=NAME, and perhaps --column z=NAME."
        if len(every := numbered_series(table, columns.others)) != 1:
            raise table.lacks(f"columns x_m and y_m. {naming}")
        values = table.numbers(every[0].columns)
        is_index = values[0, 0] in (0, 1) and set(np.diff(values[:, 0])) == {1}
        if is_index and values.shape[1] > 2:
            raise table.lacks(f"names, because its first column may be an index. {naming}")
        positions, used = {"metres": values}, {"x, y and perhaps z": every[0].columns}
    ((kind, values),) = positions.items()
    return positions_in_array(Variable.of(str(path), values), users, kind), columns.summary(used)
