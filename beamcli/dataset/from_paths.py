"""Links from propagation paths: a ray-traced scenario, a user's arrays, or synthetic ones."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from beamcli.dataset.calibration import draw_element_gains
from beamcli.dataset.codebooks import make_codebook, make_user_codebook
from beamcli.dataset.sources import Block, Columns, Source
from beamcli.radio.channel import in_view, rewards_dbm
from beamcli.radio.codebook import Codebook
from beamcli.radio.paths import ARRIVAL_FIELDS, BASIC_FIELDS, DELAY_FIELDS
from beamcli.readers.deepmimo.scenario import Scenario, Station, UserBlock
from beamcli.settings.preparing import PrepareSettings

# The most that DeepMIMO's converters keep.
_USUAL_PATHS = 25


def traced_source(scenario: Scenario, location: str, settings: PrepareSettings) -> Source:
    codebook, user_codebook = make_codebook(settings), make_user_codebook(settings)
    fields = BASIC_FIELDS
    fields += DELAY_FIELDS if settings.bandwidth_mhz else ()
    fields += ARRIVAL_FIELDS if user_codebook else ()

    def blocks(station: Station) -> Iterator[Block]:
        gains = draw_element_gains(settings, station.name, codebook.array.elements)
        actual = codebook.turned(settings.rotation_of(station.name)).with_element_gains(gains)
        for users in scenario.blocks(station, fields):
            seen = in_view(users.paths, actual.array)
            places = {"user": users.user}
            if users.position_m is not None:
                places["position_m"] = users.position_m
            faults = {
                "without a path": np.isnan(users.paths.gain_db).all(axis=1),
                "outside the field of view": ~seen.any(axis=1),
            }
            yield Block(places, faults, partial(columns, users, seen, actual))

    def columns(users: UserBlock, seen: np.ndarray, actual: Codebook, rows: np.ndarray) -> Columns:
        paths, made = users.paths.at(rows), {}
        if user_codebook:
            made["user_bearing_deg"] = bearings_deg(users.user[rows], settings.user_bearing_deg)
        made["rewards_dbm"] = rewards_dbm(
            paths,
            actual,
            bandwidth_hz=1e6 * settings.bandwidth_mhz,
            user_codebook=user_codebook,
            user_bearing_deg=made.get("user_bearing_deg"),
        )
        if users.direct is not None:
            made["line_of_sight"] = (users.direct[rows] & seen[rows]).any(axis=1)
        return made | {f"paths/{name}": values for name, values in paths.given().items()}

    return Source(
        name=scenario.name,
        format=scenario.format,
        digest=scenario.digest,
        location=location,
        settings=settings,
        stations=scenario.stations,
        users=scenario.users,
        blocks=blocks,
        station_beams=codebook.beams,
        user_beams=user_codebook.beams if user_codebook else 1,
        codebook=codebook,
        user_codebook=user_codebook,
        channel_bytes=4 * len(fields) * _USUAL_PATHS,
        frequency_hz=scenario.frequency_hz,
    )


def bearings_deg(users: np.ndarray, given_deg: float | None) -> np.ndarray:
    """How each user's array is turned: as given, or uniformly at random by the user's number.

    The draw is the same for every station, and whatever else the cache holds.
    """
    if given_deg is not None:
        return np.full(len(users), given_deg % 360, np.float32)
    first = int(users.min())
    stream = np.random.Generator(np.random.PCG64(0).advance(first))
    return (360 * stream.random(users.max() + 1 - first)[users - first]).astype(np.float32)
