"""The forms of `--rotation`: RX,RY,RZ for every station, and NAME=RX,RY,RZ for one."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from beamcli.declarations import shown
from beamcli.errors import BeamcliError

Rotation = tuple[float, float, float]


def rotation_texts(given: Any) -> tuple[str, ...]:
    """One spelling for three numbers, a mapping of stations to them, or texts as typed."""
    if isinstance(given, Mapping):
        texts = [f"{station}={_joined(angles_deg)}" for station, angles_deg in given.items()]
    elif isinstance(given, str) or not isinstance(given, Iterable):
        texts = [str(given)]
    else:
        texts = [_joined(item) for item in given]
        if texts and not any("," in text for text in texts):
            texts = [",".join(texts)]
    spelt = (
        shown(angles_deg) if station is None else f"{station}={shown(angles_deg)}"
        for station, angles_deg in parse_rotations(texts).items()
        if station is not None or any(angles_deg)
    )
    return tuple(sorted(spelt))


def parse_rotations(texts: Iterable[str]) -> dict[str | None, Rotation]:
    """The rotations in degrees by station, with None for the one that names no station."""
    rotations: dict[str | None, Rotation] = {}
    for text in texts:
        name, _, angles = text.rpartition("=")
        try:
            x_deg, y_deg, z_deg = map(float, angles.split(","))
        except ValueError:
            x_deg = y_deg = z_deg = math.nan
        if not math.isfinite(x_deg + y_deg + z_deg):
            raise BeamcliError(
                f"--rotation cannot be '{text}'. Give RX,RY,RZ in degrees, as in 0,0,90, "
                "or one station's, as in BS1=0,0,90."
            )
        station = name.strip() or None
        if station in rotations:
            raise BeamcliError(
                f"--rotation is given twice for {station or 'all stations'}. Name each station "
                "once, as in --rotation BS1=0,0,90. A config sweeps it as [[0, 0, 0], [0, 0, 90]]."
            )
        rotations[station] = x_deg, y_deg, z_deg
    return rotations


def _joined(angles: Any) -> str:
    several = isinstance(angles, Iterable) and not isinstance(angles, str)
    return ",".join(map(str, angles)) if several else str(angles)
