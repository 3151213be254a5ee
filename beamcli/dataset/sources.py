"""Any source of links, as `prepare` sees it: blocks of users whose RSRP is computed on demand.

A reader returns paths, channels or sweeps. Each has a subclass of `Source` here, which combines it
with the codebooks, the rotations and the array errors that the settings ask for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.dataset.codebooks import (
    array_shape,
    draw_element_gains,
    make_codebook,
    make_user_codebook,
)
from beamcli.dataset.identity import channel_fingerprints
from beamcli.dataset.summary import origin_of
from beamcli.declarations import declared
from beamcli.errors import BeamcliError, unknown
from beamcli.limits import MAX_BEAMS, check_limit
from beamcli.radio.channel import in_view, matrix_rewards_dbm, rewards_dbm
from beamcli.radio.codebook import Codebook
from beamcli.radio.paths import ARRIVAL_FIELDS, BASIC_FIELDS, DELAY_FIELDS
from beamcli.readers.beam_files import read_patterns
from beamcli.readers.contents import Contents, block_rows
from beamcli.readers.element_order import check_element_order, element_numbers
from beamcli.readers.matrices import Channels, Matrix
from beamcli.readers.scenario import Scenario, UserBlock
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


class Source(ABC):
    """A source that is open.

    settings: those given, with the sizes that the source itself fixes filled in.
    arms: the number of data beams, or of beam pairs.
    channel_bytes: roughly the bytes that one link's paths or channel take in the cache.
    beam_ids: the numbers that a file gives the station's beams.
    The other attributes are those of `CacheSummary`.
    """

    location: str
    arms: int
    user_beams = 1
    probing_beams = 0
    channel_bytes = 0
    codebook: Codebook | None = None
    user_codebook: Codebook | None = None
    probing_codebook: Codebook | None = None
    beam_ids: np.ndarray | None = None
    detect_dbm: float | None = None

    def __init__(self, contents: Contents, settings: PrepareSettings) -> None:
        self.contents, self.settings = contents, settings
        self.name, self.understood = contents.name, contents.understood

    @abstractmethod
    def blocks(self, station: str) -> Iterator[Block]:
        """A station's users, a block at a time."""

    @property
    def origin(self) -> str:
        return origin_of(self.location, vars(self.settings))

    @property
    def wanted_stations(self) -> list[str]:
        wanted = self.settings.bs
        return [station for station in self.contents.stations if station in wanted or not wanted]

    def _make_codebooks(self) -> None:
        self.codebook = make_codebook(self.settings)
        self.user_codebook = make_user_codebook(self.settings)
        self.user_beams = self.user_codebook.beams if self.user_codebook else 1
        self.arms = self.codebook.beams * self.user_beams
        pairs = f"Beam pairs (--beams {self.codebook.beams} x --user-beams {self.user_beams})"
        check_limit(pairs, self.arms, MAX_BEAMS)


@contextmanager
def open_source(given: Path | str | Arrays | None, settings: PrepareSettings) -> Iterator[Source]:
    """Open a file, a folder, a scenario's name or arrays, for use in a `with` block."""
    with ExitStack() as stack:
        contents, location = read_source(given, settings, stack)
        if not settings.weights:
            settings.refuse(("weights_unit",), "needs --weights")
            if not isinstance(contents, Channels):
                settings.refuse(("element_order",), "needs channel matrices or --weights")
        for name in settings.named_stations:
            if name not in contents.stations:
                raise unknown("station", name, contents.stations)
        if isinstance(contents, Scenario):
            source: Source = TracedSource(contents, settings)
        elif isinstance(contents, Channels):
            source = ChannelSource(contents, settings)
        else:
            assert isinstance(contents, Sweeps)
            source = MeasuredSource(contents, settings)
        # Arrays without a name are known only by their contents.
        source.location = location or f"{IN_MEMORY}/{contents.digest[:8]}"
        if settings.weights and (codebook := source.codebook):
            kinds = {
                "deg": "phases in degrees",
                "rad": "phases in radians",
                None: "complex weights",
            }
            source.understood += (
                f"{Path(settings.weights).name} taken as {kinds[settings.weights_unit]}, of "
                f"{codebook.beams + source.probing_beams:,} beams and "
                f"{codebook.array.elements:,} antennas",
            )
        yield source


class TracedSource(Source):
    contents: Scenario
    codebook: Codebook

    def __init__(self, scenario: Scenario, settings: PrepareSettings) -> None:
        others = tuple(name for name in declared(ReadingSettings) if name not in WEIGHT_SETTINGS)
        settings.refuse(others, "is for measured sweeps and matrices, and this source has paths")
        super().__init__(scenario, settings)
        self._make_codebooks()
        self._fields = BASIC_FIELDS
        self._fields += DELAY_FIELDS if settings.bandwidth_mhz else ()
        self._fields += ARRIVAL_FIELDS if self.user_codebook else ()
        self.channel_bytes = 4 * len(self._fields) * _USUAL_PATHS

    def blocks(self, station: str) -> Iterator[Block]:
        gains = draw_element_gains(self.settings, station, self.codebook.array.elements)
        actual = self.codebook.turned(self.settings.rotation_of(station)).with_element_gains(gains)
        for users in self.contents.blocks(station, self._fields):
            seen = in_view(users.paths, actual.array)
            places = {"user": users.user}
            if users.position_m is not None:
                places["position_m"] = users.position_m
            faults = {
                "without a path": np.isnan(users.paths.gain_db).all(axis=1),
                "outside the field of view": ~seen.any(axis=1),
            }
            yield Block(places, faults, partial(self._columns, users, seen, actual))

    def _columns(
        self, users: UserBlock, seen: np.ndarray, actual: Codebook, rows: np.ndarray
    ) -> Columns:
        paths, made = users.paths.at(rows), {}
        if self.user_codebook:
            made["user_bearing_deg"] = self._bearings_deg(users.user[rows])
        made["rewards_dbm"] = rewards_dbm(
            paths,
            actual,
            bandwidth_hz=1e6 * self.settings.bandwidth_mhz,
            user_codebook=self.user_codebook,
            user_bearing_deg=made.get("user_bearing_deg"),
        )
        if users.direct is not None:
            made["line_of_sight"] = (users.direct[rows] & seen[rows]).any(axis=1)
        return made | {f"paths/{name}": values for name, values in paths.given().items()}

    def _bearings_deg(self, users: np.ndarray) -> np.ndarray:
        """The rotation of each user's array about z: `--user-bearing-deg`, or a uniform draw.

        The draw depends only on the user's number, so it is the same for every station and part.
        """
        if self.settings.user_bearing_deg is not None:
            return np.full(len(users), self.settings.user_bearing_deg % 360, np.float32)
        first = int(users.min())
        stream = np.random.Generator(np.random.PCG64(0).advance(first))
        return (360 * stream.random(users.max() + 1 - first)[users - first]).astype(np.float32)


class ChannelSource(Source):
    contents: Channels
    codebook: Codebook

    def __init__(self, channels: Channels, settings: PrepareSettings) -> None:
        needing_paths = ("rotation", "fov", "patterns", "user_bearing_deg", "bandwidth_mhz")
        settings.refuse(needing_paths, "needs paths, and a channel matrix has none")
        settings.refuse(SWEEP_SETTINGS, "is for measured sweeps, and these are channels")
        first = channels.first
        antennas = _fitted("antennas", settings.antennas, first)
        user_antennas = _fitted("user_antennas", settings.user_antennas, first)
        super().__init__(
            channels, replace(settings, antennas=antennas, user_antennas=user_antennas)
        )
        self._make_codebooks()
        if not self.user_codebook:
            self.channel_bytes = (
                8 * first.size("antennas") * min(first.size("antennas"), first.terms)
            )
        shapes = [array_shape("antennas", antennas), array_shape("user-antennas", user_antennas)]
        self._elements = np.ix_(*(element_numbers(end, settings.element_order) for end in shapes))
        if any(up > 1 for _, up in shapes):
            if not settings.element_order:
                _check_numbering(first, shapes)
            by_rows = "along rows from the bottom (Sionna and MATLAB need --element-order columns)"
            order = "down columns from the top" if settings.element_order == "columns" else by_rows
            self.understood += (f"Elements are numbered {order}",)

    def blocks(self, station: str) -> Iterator[Block]:
        matrix, index = self.contents.matrices[station]
        gains = draw_element_gains(self.settings, station, matrix.size("antennas"))
        for users, values in matrix.blocks(index):
            places = {"user": np.arange(users.start, users.stop)}
            if self.contents.position_m is not None:
                places["position_m"] = self.contents.position_m[users]
            largest = _largest(values)
            faults = {
                "with a missing or impossible value": ~(largest < _LARGEST),
                "with a channel of zeros": largest < _SMALLEST,
            }
            yield Block(places, faults, partial(self._columns, values, gains))

    def _columns(self, block: np.ndarray, gains: np.ndarray | None, rows: np.ndarray) -> Columns:
        values = block[rows].conj() if self.settings.conjugate else block[rows]
        if self.settings.element_order:
            values = values[:, :, *self._elements]
        values = values if gains is None else values * gains[:, None]
        made = {"rewards_dbm": matrix_rewards_dbm(values, self.codebook, self.user_codebook)}
        made["fingerprint"] = channel_fingerprints(block[rows, 0, :, 0])
        # The channels are stored for policies' own probing beams, which beam pairs do not allow.
        return made if self.user_codebook else made | {"channels": _condensed(values[..., 0])}


def _largest(values: np.ndarray) -> np.ndarray:
    """The largest magnitude among each user's values, (users,)."""
    with np.errstate(over="ignore", invalid="ignore"):
        return abs(values).reshape(len(values), -1).max(axis=1)


def _check_numbering(matrix: Matrix, shapes: list[tuple[int, int]]) -> None:
    """Refuse channels if a planar array's elements seem to be numbered down its columns."""
    for _, values in matrix.blocks(0):
        ends = values[:, 0, :, 0], values[:, 0, 0, :]
        largest = np.array([_largest(vectors) for vectors in ends])
        sound = ((largest > _SMALLEST) & (largest < _LARGEST)).all(axis=0)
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


class MeasuredSource(Source):
    """A source of measured sweeps. It has codebooks only if the settings describe the beams."""

    contents: Sweeps

    def __init__(self, sweeps: Sweeps, settings: PrepareSettings) -> None:
        meaningless = ("rotation", "fov", "user_bearing_deg", "bandwidth_mhz", "conjugate")
        settings.refuse(meaningless, "has no meaning for measured sweeps")
        settings.refuse(
            ERROR_SETTINGS, "is for computed channels: sweeps hold their array's errors"
        )
        # Each column of readings in a file is a source of its own, as each variable is.
        named = (text.partition("=")[2] for text in settings.column if text.startswith("reading="))
        super().__init__(sweeps, replace(settings, variable=settings.variable or next(named, None)))
        _, beams, self.user_beams = sweeps.rewards_dbm.shape
        data_beams = settings.data_beams or beams
        if data_beams > beams or (data_beams < beams and self.user_beams > 1):
            raise BeamcliError(
                f"--data-beams {data_beams} does not fit {sweeps.label}, which has "
                + (f"{beams} beams." if data_beams > beams else "beam pairs.")
            )
        self.arms, self.probing_beams = data_beams * self.user_beams, beams - data_beams
        self.detect_dbm, order = (
            sweeps.detect_dbm,
            slice(None, None, -1 if settings.reverse_beams else 1),
        )
        self._data_dbm, self._probes_dbm = np.split(sweeps.rewards_dbm[:, order], [data_beams], 1)
        if sweeps.beam_ids is not None:
            self.beam_ids = sweeps.beam_ids[order][:data_beams]
        if not (settings.codebook or settings.weights or settings.patterns):
            needing = ("antennas", "spacing", "beams", "phase_bits", "user_antennas", "user_beams")
            settings.refuse(needing, "describes measured sweeps only with --codebook or --weights")
            return
        # A file of weights or patterns describes the probing beams too, and a design does not.
        self.codebook = self._described(
            beams if settings.weights or settings.patterns else data_beams
        )
        if self.codebook.beams > data_beams:
            self.probing_codebook = self.codebook.part(slice(data_beams, None))
            self.codebook = self.codebook.part(slice(data_beams))
        if not settings.insist:
            self._check_beam_order(self.codebook)

    def blocks(self, station: str) -> Iterator[Block]:
        own = self.contents.rows_of(station)
        for rows in (own[part] for part in block_rows(len(own))):
            places = {name: values[rows] for name, values in self.contents.places.items()}
            faults = {cause: applies[rows] for cause, applies in self.contents.faults.items()}
            yield Block(places, faults, partial(self._columns, rows))

    def _columns(self, block: np.ndarray, rows: np.ndarray) -> Columns:
        made = {"rewards_dbm": self._data_dbm[block[rows]].reshape(len(rows), -1)}
        if self.probing_beams:
            made["probes_dbm"] = self._probes_dbm[block[rows], :, 0]
        return made

    def _described(self, beams: int) -> Codebook:
        """Make both ends' codebooks, check them against the sweeps, and return the station's."""
        settings, label, beam_ids = self.settings, self.contents.label, self.contents.beam_ids
        codebook = make_codebook(settings, beams)
        self.user_codebook = make_user_codebook(settings, self.user_beams)
        if codebook.beams != beams:
            raise BeamcliError(f"{label} has {beams} beams, but the codebook has {codebook.beams}.")
        if (described := self.user_codebook.beams if self.user_codebook else 1) != self.user_beams:
            raise BeamcliError(
                f"{label} has {self.user_beams} beams at the user, but the settings describe "
                f"{described}. Give the user's array with --user-antennas, and no --user-beams."
            )
        if settings.patterns and beam_ids is not None:
            # One file may count from 0 and the other from 1, but their gaps must agree.
            ours = np.diff(beam_ids)
            theirs = np.diff(read_patterns(Path(settings.patterns).expanduser()).beam_ids)
            if len(set(ours)) > 1 and len(set(theirs)) > 1 and not np.array_equal(ours, theirs):
                raise BeamcliError(
                    f"{label} and {settings.patterns} number their beams differently."
                )
        return codebook

    def _check_beam_order(self, codebook: Codebook) -> None:
        """Refuse the sweeps if most fit the codebook clearly better with their beams reversed."""
        sweeps_dbm = self._data_dbm.max(axis=2)[self.contents.usable]
        sample_dbm = sweeps_dbm[:: 1 + len(sweeps_dbm) // _FITTED_SWEEPS]
        fits = codebook.fit(sample_dbm)
        advantage = codebook.fit(sample_dbm[:, ::-1]) - fits
        share = float(np.mean(advantage > 0))
        beyond_chance = (share - 0.5) * 2 * np.sqrt(len(fits)) > 2.5
        large = np.median(advantage - np.maximum(_CLEAR_GAIN * (1 - fits), _ROUNDING)) > 0
        if beyond_chance and large and share > _CLEAR_SHARE:
            remedy = "Leave out" if self.settings.reverse_beams else "Give"
            raise BeamcliError(
                f"{share:.0%} of the sweeps in {self.contents.label} fit the codebook better with "
                f"their beams in the opposite order. {remedy} --reverse-beams, or else --insist."
            )
