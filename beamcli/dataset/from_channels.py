"""Links from channel matrices."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from hashlib import sha256

import numpy as np

from beamcli.dataset.calibration import draw_element_gains
from beamcli.dataset.codebooks import array_shape, make_codebook, make_user_codebook
from beamcli.dataset.sources import Block, Columns, Source, unnamed_location
from beamcli.errors import BeamcliError
from beamcli.files import digest_of
from beamcli.radio.channel import matrix_rewards_dbm
from beamcli.readers.deepmimo.scenario import Station
from beamcli.readers.matrices import Matrix
from beamcli.settings.preparing import PrepareSettings, Unset

# Outside this range of magnitudes, a channel's power does not fit single precision.
_SMALLEST, _LARGEST = 1e-18, 1e15


def channel_source(
    name: str,
    location: str | None,
    stations: Mapping[str, tuple[Matrix, int]],
    position_m: np.ndarray | None,
    settings: PrepareSettings,
) -> Source:
    """`stations` gives each station's matrix, and its index along that matrix's stations."""
    needing_paths = ("rotation", "fov", "patterns", "user_bearing_deg", "bandwidth_mhz")
    settings.refuse(needing_paths, "needs paths, and a channel matrix has none")
    for_sweeps = ("unit", "reverse_beams", "undetected", "detect_dbm", "data_beams")
    settings.refuse(for_sweeps, "is for measured sweeps, and these are channels")
    matrices = {id(matrix): matrix for matrix, _ in stations.values()}.values()
    first = next(iter(matrices))
    for matrix in matrices:
        if (matrix.axes, matrix.values.shape) != (first.axes, first.values.shape):
            raise BeamcliError(f"{matrix.values} and {first.values} differ in shape.")
    settings = replace(
        settings,
        antennas=_fitted("antennas", settings.antennas, first),
        user_antennas=_fitted("user_antennas", settings.user_antennas, first),
    )
    codebook, user_codebook = make_codebook(settings), make_user_codebook(settings)

    def blocks(station: Station) -> Iterator[Block]:
        matrix, index = stations[station.name]
        gains = draw_element_gains(settings, station.name, matrix.size("antennas"))
        for users, values in matrix.blocks(index):
            places = {"user": np.arange(users.start, users.stop)}
            if position_m is not None:
                places["position_m"] = position_m[users]
            with np.errstate(over="ignore", invalid="ignore"):
                largest = abs(values).max(axis=(1, 2, 3))
            faults = {
                "with a missing or impossible value": ~(largest < _LARGEST),
                "with a channel of zeros": largest < _SMALLEST,
            }
            yield Block(places, faults, partial(columns, values, gains))

    def columns(block: np.ndarray, gains: np.ndarray | None, rows: np.ndarray) -> Columns:
        values = block[rows].conj() if settings.conjugate else block[rows]
        values = values if gains is None else values * gains[:, None]
        made = {"rewards_dbm": matrix_rewards_dbm(values, codebook, user_codebook)}
        # The channels serve probing beams, which pairs do not have.
        return made if user_codebook else made | {"channels": _condensed(values[..., 0])}

    antennas = first.size("antennas")
    places = None if position_m is None else sha256(position_m.tobytes()).hexdigest()
    digest = digest_of([list(stations), [matrix.digest() for matrix in matrices], places])
    return Source(
        name=name,
        format="Channel matrix",
        digest=digest,
        location=location or unnamed_location(digest),
        settings=settings,
        stations=[Station(station, None) for station in stations],
        users=first.size("users"),
        blocks=blocks,
        station_beams=codebook.beams,
        user_beams=user_codebook.beams if user_codebook else 1,
        codebook=codebook,
        user_codebook=user_codebook,
        channel_bytes=0
        if user_codebook
        else 8 * antennas * min(antennas, first.size("subcarriers")),
    )


def _fitted(axis: str, given: str, matrix: Matrix) -> str:
    """The setting for the array along `axis`. If none was given, it is a line."""
    flag, elements = axis.replace("_", "-"), matrix.size(axis)
    if isinstance(given, Unset):
        return str(elements)
    across, up = array_shape(flag, given)
    if across * up != elements:
        raise BeamcliError(
            f"--{flag} {given} does not fit {matrix.values}, which has {elements} along {axis}."
        )
    return given


def _condensed(channels: np.ndarray) -> np.ndarray:
    """Subcarriers (links, subcarriers, antennas) as at most `antennas` rows of the same mean power.

    With H = QR, |H conj(w)| = |R conj(w)| for every beam w.
    """
    _, subcarriers, antennas = channels.shape
    if subcarriers > antennas:
        channels = np.linalg.qr(channels, mode="r") * np.sqrt(antennas / subcarriers)
    return channels.astype(np.complex64)
