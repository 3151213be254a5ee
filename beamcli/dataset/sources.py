"""Any source of links, as `prepare` sees it: blocks of users whose RSRP is computed on demand.

A reader returns paths, channels or sweeps. This module combines them with the codebooks, the
rotations and the array errors that the settings ask for.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import origin_of
from beamcli.dataset.calibration import draw_element_gains
from beamcli.dataset.codebooks import array_shape, make_codebook, make_user_codebook
from beamcli.dataset.identity import channel_fingerprints
from beamcli.declarations import declared
from beamcli.errors import BeamcliError, unknown
from beamcli.files import digest_of
from beamcli.limits import MAX_BEAMS, check_limit
from beamcli.radio.channel import in_view, matrix_rewards_dbm, rewards_dbm
from beamcli.radio.codebook import Codebook
from beamcli.radio.paths import ARRIVAL_FIELDS, BASIC_FIELDS, DELAY_FIELDS
from beamcli.readers.beam_files import read_patterns
from beamcli.readers.element_order import check_element_order, element_numbers
from beamcli.readers.matrices import Channels, Matrix
from beamcli.readers.scenario import Scenario, Station, UserBlock, block_rows
from beamcli.readers.source import IN_MEMORY, Arrays, read_source
from beamcli.readers.sweeps import Sweeps
from beamcli.settings.preparing import ERROR_SETTINGS, PrepareSettings, Unset
from beamcli.settings.reading import SWEEP_SETTINGS, WEIGHT_SETTINGS, ReadingSettings

Columns = dict[str, np.ndarray]

# DeepMIMO's converters keep at most this many paths, which gives an estimate of a cache's size.
_USUAL_PATHS = 25

# Outside this range of magnitudes, a channel's power does not fit single precision.
_SMALLEST, _LARGEST = 1e-18, 1e15

# Beams are taken to be reversed if this share of a sample of sweeps fits better in reverse.
_FITTED_SWEEPS, _CLEAR_SHARE = 1_000, 0.85
# Reversing must also cut the median sweep's misfit, 1 - `Codebook.fit`, by the first share, and by
# more than the second number, which rounding could explain.
_CLEAR_GAIN, _ROUNDING = 0.3, 0.003


class Block(NamedTuple):
    """Some users of one station.

    places: the cache's columns `user` and, if known, `position_m` and `pass_index`.
    faults: for each reason to drop a user, a mask of the users that it applies to.
    columns: a function that takes rows of the block, and returns their `rewards_dbm` and other
        columns of the cache. A user who receives nothing has an RSRP of -inf.
    """

    places: Columns
    faults: dict[str, np.ndarray]
    columns: Callable[[np.ndarray], Columns]


@dataclass(frozen=True, kw_only=True)
class Source:
    """A source that is open. `blocks(station)` gives a station's users, a `Block` at a time.

    settings: those given, with the sizes that the source itself fixes filled in.
    stations: every station in the source, including those that `--bs` leaves out.
    channel_bytes: roughly the bytes that one link's paths or channel take in the cache.
    beam_ids: the numbers that a file gives the station's beams.
    probing_beams: the number of measured probing beams. Their RSRP is the column `probes_dbm`.
    origin_deg: for GPS positions, the latitude and longitude of the point x = y = 0. The axes x
    and y point east and north, on a sphere of radius 6,371 km.
    understood: sentences that say which column or axis was taken for what.
    The other fields are those of `CacheSummary`.
    """

    name: str
    format: str
    digest: str
    location: str = ""
    settings: PrepareSettings
    stations: list[Station]
    users: int
    blocks: Callable[[Station], Iterator[Block]]
    station_beams: int
    user_beams: int = 1
    codebook: Codebook | None = None
    user_codebook: Codebook | None = None
    channel_bytes: int = 0
    frequency_hz: float | None = None
    beam_ids: np.ndarray | None = None
    detect_dbm: float | None = None
    probing_beams: int = 0
    probing_codebook: Codebook | None = None
    measured: bool = False
    origin_deg: tuple[float, float] | None = None
    understood: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        pairs = f"Beam pairs (--beams {self.station_beams} x --user-beams {self.user_beams})"
        check_limit(pairs, self.arms, MAX_BEAMS)

    @property
    def arms(self) -> int:
        return self.station_beams * self.user_beams

    @property
    def origin(self) -> str:
        return origin_of(self.location, vars(self.settings))

    @property
    def wanted_stations(self) -> list[Station]:
        wanted = self.settings.bs
        return [station for station in self.stations if station.name in wanted or not wanted]


@contextmanager
def open_source(given: Path | str | Arrays | None, settings: PrepareSettings) -> Iterator[Source]:
    """Open a file, a folder, a scenario's name or arrays, for use in a `with` block."""
    with ExitStack() as stack:
        contents, location = read_source(given, settings, stack)
        if not settings.weights:
            settings.refuse(("weights_unit",), "needs --weights")
            if not isinstance(contents, Channels):
                settings.refuse(("element_order",), "needs channel matrices or --weights")
        if isinstance(contents, Channels):
            source = _channel_source(contents, settings)
        elif isinstance(contents, Sweeps):
            source = _sweep_source(contents, settings)
        else:
            source = _traced_source(contents, settings)
        names = [station.name for station in source.stations]
        for name in settings.named_stations:
            if name not in names:
                raise unknown("station", name, names)
        # Arrays without a name are known only by their contents.
        location = location or f"{IN_MEMORY}/{source.digest[:8]}"
        understood = source.understood + _weights_understood(source)
        yield replace(source, location=location, understood=understood)


def _weights_understood(source: Source) -> tuple[str, ...]:
    settings, codebook = source.settings, source.codebook
    if not (settings.weights and codebook):
        return ()
    kind = {"deg": "phases in degrees", "rad": "phases in radians", None: "complex weights"}
    return (
        f"{Path(settings.weights).name} taken as {kind[settings.weights_unit]}, of "
        f"{codebook.beams + source.probing_beams:,} beams and {codebook.array.elements:,} antennas",
    )


def _traced_source(scenario: Scenario, settings: PrepareSettings) -> Source:
    for_others = tuple(name for name in declared(ReadingSettings) if name not in WEIGHT_SETTINGS)
    settings.refuse(for_others, "is for measured sweeps and matrices, and this source has paths")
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
        understood=scenario.understood,
    )


def bearings_deg(users: np.ndarray, given_deg: float | None) -> np.ndarray:
    """The rotation of each user's array about z: the given angle, or a uniform draw.

    The draw depends only on the user's number, so it is the same for every station and part.
    """
    if given_deg is not None:
        return np.full(len(users), given_deg % 360, np.float32)
    first = int(users.min())
    stream = np.random.Generator(np.random.PCG64(0).advance(first))
    return (360 * stream.random(users.max() + 1 - first)[users - first]).astype(np.float32)


def _channel_source(channels: Channels, settings: PrepareSettings) -> Source:
    name, stations, positions, understood = channels
    position_m, origin_deg = positions or (None, None)
    needing_paths = ("rotation", "fov", "patterns", "user_bearing_deg", "bandwidth_mhz")
    settings.refuse(needing_paths, "needs paths, and a channel matrix has none")
    settings.refuse(SWEEP_SETTINGS, "is for measured sweeps, and these are channels")
    matrices = {id(matrix): matrix for matrix, _ in stations.values()}.values()
    first = next(iter(matrices))
    settings = replace(
        settings,
        antennas=_fitted("antennas", settings.antennas, first),
        user_antennas=_fitted("user_antennas", settings.user_antennas, first),
    )
    codebook, user_codebook = make_codebook(settings), make_user_codebook(settings)
    shapes = codebook.array.shape, user_codebook.array.shape if user_codebook else (1, 1)
    if not settings.element_order:
        _check_numbering(first, shapes)
    elements, user_elements = (element_numbers(shape, settings.element_order) for shape in shapes)
    if any(up > 1 for _, up in shapes):
        by_rows = "along rows from the bottom (Sionna and MATLAB need --element-order columns)"
        order = "down columns from the top" if settings.element_order == "columns" else by_rows
        understood += (f"Elements are numbered {order}",)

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
        if settings.element_order:
            values = values[:, :, elements[:, None], user_elements]
        values = values if gains is None else values * gains[:, None]
        made = {"rewards_dbm": matrix_rewards_dbm(values, codebook, user_codebook)}
        made["fingerprint"] = channel_fingerprints(block[rows, 0, :, 0])
        # The channels are stored for policies' own probing beams, which beam pairs do not allow.
        return made if user_codebook else made | {"channels": _condensed(values[..., 0])}

    antennas = first.size("antennas")
    places = None if position_m is None else sha256(position_m.tobytes()).hexdigest()
    digest = digest_of([list(stations), [matrix.digest() for matrix in matrices], places])
    return Source(
        name=name,
        format="Channel matrix",
        digest=digest,
        settings=settings,
        stations=[Station(station, None) for station in stations],
        users=first.size("users"),
        blocks=blocks,
        station_beams=codebook.beams,
        user_beams=user_codebook.beams if user_codebook else 1,
        codebook=codebook,
        user_codebook=user_codebook,
        channel_bytes=0 if user_codebook else 8 * antennas * min(antennas, first.terms),
        origin_deg=origin_deg,
        understood=understood,
    )


def _check_numbering(matrix: Matrix, shapes: tuple[tuple[int, int], ...]) -> None:
    """Refuse channels if a planar array's elements seem to be numbered down its columns."""
    for _, values in matrix.blocks(0) if any(min(shape) > 1 for shape in shapes) else ():
        ends = values[:, 0, :, 0], values[:, 0, 0, :]
        with np.errstate(over="ignore", invalid="ignore"):
            largest = [abs(vectors).max(axis=1) for vectors in ends]
        sound = np.all([(end > _SMALLEST) & (end < _LARGEST) for end in largest], axis=0)
        if sound.any():
            for vectors, shape in zip(ends, shapes, strict=True):
                check_element_order(vectors[sound], shape, matrix.values)
            return


def _fitted(axis: str, given: str, matrix: Matrix) -> str:
    """Check --antennas or --user-antennas against the matrix, and return the flag's text.

    If the flag was not given, the text is that of a linear array of the matrix's size.
    """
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
    """Compress channels (links, terms, antennas) to at most `antennas` terms, keeping all RSRP.

    A term is a subcarrier or a time, over which power is averaged. A link's matrix H = QR is
    replaced by a scaled R, since |H conj(w)| = |R conj(w)| for every beam w.
    """
    _, terms, antennas = channels.shape
    if terms > antennas:
        channels = np.linalg.qr(channels, mode="r") * np.sqrt(antennas / terms)
    return channels.astype(np.complex64)


def _sweep_source(sweeps: Sweeps, settings: PrepareSettings) -> Source:
    meaningless = ("rotation", "fov", "user_bearing_deg", "bandwidth_mhz", "conjugate")
    settings.refuse(meaningless, "has no meaning for measured sweeps")
    settings.refuse(
        ERROR_SETTINGS, "is for computed channels: sweeps hold their own array's errors"
    )
    # Each column of readings in a file is a source of its own, as each variable is.
    named = (text.partition("=")[2] for text in settings.column if text.startswith("reading="))
    settings = replace(settings, variable=settings.variable or next(named, None))
    count, beams, user_beams = sweeps.rewards_dbm.shape
    order = slice(None, None, -1 if settings.reverse_beams else 1)
    rewards_dbm = sweeps.rewards_dbm[:, order]
    data_beams = settings.data_beams or beams
    if data_beams > beams or (data_beams < beams and user_beams > 1):
        raise BeamcliError(
            f"--data-beams {data_beams} does not fit {sweeps.readings.label}, which has "
            + (f"{beams} beams." if data_beams > beams else "beam pairs.")
        )
    ids = sweeps.readings.beam_ids
    rewards_dbm, probes_dbm = rewards_dbm[:, :data_beams], rewards_dbm[:, data_beams:, 0]
    codebook, user_codebook = _sweep_codebooks(sweeps, settings)
    probing_codebook = None
    if codebook and codebook.beams > data_beams:
        probing_codebook = codebook.part(slice(data_beams, None))
        codebook = codebook.part(slice(data_beams))
    if codebook and not settings.insist:
        usable = ~np.any([*sweeps.faults.values()], axis=0)
        _check_beam_order(
            rewards_dbm.max(axis=2)[usable], codebook, sweeps.readings.label, settings
        )

    def blocks(station: Station) -> Iterator[Block]:
        own = np.flatnonzero(sweeps.station == sweeps.stations.index(station.name))
        for rows in (own[part] for part in block_rows(len(own))):
            places = {name: values[rows] for name, values in sweeps.places.items()}
            faults = {cause: applies[rows] for cause, applies in sweeps.faults.items()}
            yield Block(places, faults, partial(columns, rows))

    def columns(block: np.ndarray, rows: np.ndarray) -> Columns:
        made = {"rewards_dbm": rewards_dbm[block[rows]].reshape(len(rows), -1)}
        return made | {"probes_dbm": probes_dbm[block[rows]]} if probes_dbm.size else made

    return Source(
        name=sweeps.name,
        format=sweeps.readings.format,
        digest=sweeps.digest,
        settings=settings,
        stations=[Station(name, None) for name in sweeps.stations],
        users=-(-count // len(sweeps.stations)),
        blocks=blocks,
        station_beams=data_beams,
        probing_beams=beams - data_beams,
        probing_codebook=probing_codebook,
        user_beams=user_beams,
        codebook=codebook,
        user_codebook=user_codebook,
        beam_ids=None if ids is None else ids[order][:data_beams],
        detect_dbm=sweeps.detect_dbm,
        measured=True,
        origin_deg=sweeps.origin_deg,
        understood=sweeps.understood,
    )


def _sweep_codebooks(
    sweeps: Sweeps, settings: PrepareSettings
) -> tuple[Codebook | None, Codebook | None]:
    """Return the station's and the user's codebook for sweeps. Each is None if not described."""
    if not (settings.codebook or settings.weights or settings.patterns):
        needing = ("antennas", "spacing", "beams", "phase_bits", "user_antennas", "user_beams")
        settings.refuse(needing, "describes measured sweeps only with --codebook or --weights")
        return None, None
    label, (_, beams, user_beams) = sweeps.readings.label, sweeps.rewards_dbm.shape
    if not (settings.weights or settings.patterns):
        beams = settings.data_beams or beams  # A design describes no probing beams.
    codebook, user_codebook = (
        make_codebook(settings, beams),
        make_user_codebook(settings, user_beams),
    )
    if codebook.beams != beams:
        raise BeamcliError(f"{label} has {beams} beams, but the codebook has {codebook.beams}.")
    if (described := user_codebook.beams if user_codebook else 1) != user_beams:
        raise BeamcliError(
            f"{label} has {user_beams} beams at the user, but the settings describe {described}. "
            "Give the user's array with --user-antennas, and leave out --user-beams."
        )
    if settings.patterns and sweeps.readings.beam_ids is not None:
        ids = read_patterns(Path(settings.patterns).expanduser()).beam_ids
        # One file may count from 0 and the other from 1, but their gaps must agree.
        steps = [np.diff(numbers) for numbers in (ids, sweeps.readings.beam_ids)]
        if all(len(set(gaps)) > 1 for gaps in steps) and not np.array_equal(steps[0], steps[1]):
            raise BeamcliError(f"{label} and {settings.patterns} number their beams differently.")
    return codebook, user_codebook


def _check_beam_order(
    sweeps_dbm: np.ndarray, codebook: Codebook, label: str, settings: PrepareSettings
) -> None:
    """Refuse sweeps (sweeps, beams) if most fit the codebook clearly better with beams reversed."""
    sample_dbm = sweeps_dbm[:: 1 + len(sweeps_dbm) // _FITTED_SWEEPS]
    fits = codebook.fit(sample_dbm)
    advantage = codebook.fit(sample_dbm[:, ::-1]) - fits
    share = float(np.mean(advantage > 0))
    beyond_chance = (share - 0.5) * 2 * np.sqrt(len(fits)) > 2.5
    large = np.median(advantage - np.maximum(_CLEAR_GAIN * (1 - fits), _ROUNDING)) > 0
    if beyond_chance and large and share > _CLEAR_SHARE:
        raise BeamcliError(
            f"{share:.0%} of the sweeps in {label} fit the codebook better with their beams in the "
            f"opposite order. {'Leave out' if settings.reverse_beams else 'Give'} --reverse-beams, "
            "or else --insist."
        )
