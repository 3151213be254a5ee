"""Where sweeps were measured, from columns in metres or in degrees."""

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.formats.text import Table

FARTHEST_M = 1e9

_METRE_NAMES = (("x_m", "x"), ("y_m", "y"))
_DEGREE_NAMES = (
    ("latitude_deg", "latitude", "lat_deg", "lat"),
    ("longitude_deg", "longitude", "lon_deg", "lon", "long", "lng"),
)
_EARTH_RADIUS_M = 6_371_000.0


def table_positions_m(table: Table, first: Table | None = None) -> np.ndarray | None:
    """Each row's position (rows, 3), if the table has one.

    Degrees are measured from the first fix in the table `first`, which by default is this one.
    """
    if (metres := _column_pair(table, _METRE_NAMES)) is not None:
        height = table.column("z_m", "z")
        z_m = None if height is None else if_given(table.numbers([height]))
        return np.hstack([metres, np.zeros((len(metres), 1)) if z_m is None else z_m])
    degrees = _column_pair(table, _DEGREE_NAMES)
    earlier = _column_pair(first, _DEGREE_NAMES) if first and first is not table else None
    if degrees is None or earlier is None:
        return local_metres(degrees, table.file)
    both_m = local_metres(np.vstack([earlier, degrees]), table.file)
    return None if both_m is None else both_m[len(earlier) :]


def local_metres(degrees: np.ndarray | None, file: object) -> np.ndarray | None:
    """Latitude and longitude (rows, 2) as metres east, north and up of the first fix (rows, 3)."""
    if degrees is None or not (fixed := np.isfinite(degrees).all(axis=1)).any() or not degrees.size:
        return None
    if degrees.shape[1] != 2 or (abs(degrees) > (90, 360)).any():
        raise BeamcliError(f"{file} gives a position that is not a latitude and a longitude.")
    origin = degrees[fixed.argmax()]
    north_m, east_m = (_EARTH_RADIUS_M * np.radians((degrees - origin + 180) % 360 - 180)).T
    return np.column_stack([east_m * np.cos(np.radians(origin[0])), north_m, np.zeros(len(fixed))])


def if_given(values: np.ndarray | None) -> np.ndarray | None:
    """Columns without any value count as absent."""
    return None if values is None or np.isnan(values).all() else values


def _column_pair(table: Table, names: tuple[tuple[str, ...], ...]) -> np.ndarray | None:
    columns = [column for aliases in names if (column := table.column(*aliases)) is not None]
    if len(columns) == 1:
        raise BeamcliError(f"{table.file} has only one of {names[0][0]} and {names[1][0]}.")
    return if_given(table.numbers(columns)) if columns else None
