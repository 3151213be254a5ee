"""Users' positions: in metres, or as latitudes and longitudes that become metres."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.arrays import Variable
from beamcli.readers.columns import Columns, numbered_series
from beamcli.readers.files import File
from beamcli.readers.tables import read_table

_FARTHEST_M = 1e9
_EARTH_RADIUS_M = 6_371_000.0


class Positions(NamedTuple):
    """The positions of a source's users.

    position_m: float32 (users, 3), with NaN for a user without a position.
    origin_deg: for GPS positions, the latitude and longitude of the point x = y = 0.
    """

    position_m: np.ndarray
    origin_deg: tuple[float, float] | None = None

    @classmethod
    def of_metres(cls, values: np.ndarray) -> "Positions":
        """Build positions from x, y and optionally z in metres, of shape (users, 2 or 3)."""
        values = np.where(abs(values.astype(float)) < _FARTHEST_M, values, np.nan)
        return cls(np.pad(values.astype(np.float32), [(0, 0), (0, 3 - values.shape[1])]))

    @classmethod
    def of_degrees(cls, degrees: np.ndarray, file: object) -> "Positions":
        """Convert latitudes and longitudes (users, 2) to metres east and north of the first fix.

        A GPS receiver without a fix writes 0, 0, which counts as no position.
        """
        if not (fixed := np.isfinite(degrees).all(axis=1) & degrees.any(axis=1)).any():
            return cls.of_metres(np.full((len(degrees), 3), np.nan))
        if degrees.shape[1] != 2 or (abs(degrees) > (90, 360)).any():
            raise BeamcliError(f"{file} gives a position that is not a latitude and a longitude.")
        origin = degrees[fixed.argmax()]
        north_m, east_m = (_EARTH_RADIUS_M * np.radians((degrees - origin + 180) % 360 - 180)).T
        metres = np.column_stack([east_m * np.cos(np.radians(origin[0])), north_m, 0 * north_m])
        position_m = np.where(fixed[:, None], metres + 0.0, np.nan).astype(np.float32)
        return cls(position_m, (float(origin[0]), float(origin[1])))


def coordinates(columns: Columns) -> tuple[dict[str, np.ndarray], dict[str, list[int]]]:
    """Return a table's positions, and the columns that hold them by role, as two dictionaries.

    The first has one key: "metres" for x, y and optionally z, or "degrees" for latitude and
    longitude. Both dictionaries are empty if the table has no positions.
    """
    kinds = [("metres", "x", "y", "z"), ("degrees", "lat", "lon")]
    for kind, *roles in kinds[:: -1 if columns.stated["lat"] else 1]:
        used = {role: columns.only(role) for role in roles}
        if len(used[roles[0]]) != len(used[roles[1]]):
            wanted = f"both of {roles[0]} and {roles[1]}, or neither. Give --column ROLE=NAME."
            raise columns.table.lacks(wanted)
        values = columns.table.numbers(columns.having(*roles))
        if used[roles[0]] and not (empty := np.isnan(values).all(axis=0))[:2].all():
            return {kind: values[:, : 2 if empty[-1] else 3]}, used
    return {}, {}


def positions_in_array(places: Variable, users: int) -> Positions:
    """Read x, y and optionally z in metres from an array with a row or a column for each user."""
    values = places.whole()
    values = values.reshape(users, -1) if values.shape[:1] == (users,) and values.size else values
    if values.ndim == 2 and len(values) != users:
        values = values.T
    if values.shape not in ((users, 2), (users, 3)) or places.is_complex:
        raise BeamcliError(
            f"{places} has shape {places.shape}, and is not x, y and perhaps z of {users:,} users."
        )
    positions = Positions.of_metres(values)
    if (missing := np.isnan(positions.position_m).any(axis=1)).any():
        raise BeamcliError(f"{places}: user {missing.argmax()} has no position, or a wrong one.")
    # No site in metres is under 5 cm across, whereas 0.05 degrees are about 5 km.
    if (
        0 < np.ptp(values[:, :2].astype(float), axis=0).max() < 0.05
        and abs(values[0, :2]).min() > 1
    ):
        raise BeamcliError(
            f"{places} seems to hold latitudes and longitudes, and not metres. Give them as a CSV "
            "with the columns lat and lon."
        )
    return positions


def positions_in_table(path: Path, choices: tuple[str, ...], users: int) -> tuple[Positions, str]:
    """The positions in a CSV with a row for each user, and a sentence on the columns that it used.

    The columns are named for the coordinates, or else they are two or three numbered columns.
    """
    table = read_table(File.on_disk(path))
    columns = Columns(table, choices)
    known, used = coordinates(columns)
    origin_deg, values = None, known.get("metres")
    if "degrees" in known:
        values, origin_deg = Positions.of_degrees(known["degrees"], path)
    elif values is None:
        naming = "Give --column x=NAME --column y=NAME, and perhaps --column z=NAME."
        if len(every := numbered_series(table, columns.others)) != 1:
            raise table.lacks(f"columns x_m and y_m. {naming}")
        used, values = {"x, y and perhaps z": every[0].columns}, table.numbers(every[0].columns)
        is_index = values[0, 0] in (0, 1) and set(np.diff(values[:, 0])) == {1}
        if is_index and values.shape[1] > 2:
            raise table.lacks(f"names, because its first column may be an index. {naming}")
    positions = positions_in_array(Variable.of(str(path), values), users)
    return positions._replace(origin_deg=origin_deg), columns.summary(used)
