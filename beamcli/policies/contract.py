"""What a policy is told, and what it must provide.

A compiled policy is a NamedTuple of constants and arrays, which its static `build` makes in Python.
A plain policy is an ordinary class with the same methods. A batched policy is a plain one that
plays many episodes at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import Flag, auto
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.extensions import unless_defined
from beamcli.kernels.random import Stream
from beamcli.kernels.state import read_only
from beamcli.kernels.vector import random_argmax
from beamcli.provenance.training_record import TrainingRecord
from beamcli.radio.codebook import Codebook

NO_SCORES = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Station:
    """`position_m` is (3,), or None if unknown. The array is turned by Rz Ry Rx."""

    name: str
    position_m: np.ndarray | None = None
    rotation_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Problem:
    """All that a policy knows before its first reading. No true reward is in here.

    arms: the number of beams, of beam pairs or of stations.
    horizon: the most readings of an episode.
    codebook: the serving station's beams, on its array as turned and calibrated.
    phase_bits: the resolution to which the phase shifters round every beam; None if exact.
    noise_db: one deviation of a reading, for a policy that knows only Gaussian noise in dB.
    added_noise_db, thermal_dbm, report_step_db, detect_dbm: the receiver, part by part.
    snr_db: if not None, every link is scaled so that its best beam pays thermal_dbm + snr_db.
    user_beams: over 1 if the arms are pairs. Then arm = station beam * user_beams + user beam.
    user_codebook: the user's beams of those pairs, if known; `codebook` is the station's.
    context_size: the length of `Turn.context`.
    probing: whether readings cost no regret, so that only the last recommendation counts.
    own_beams_allowed: whether the policy may bring `probing_beams`, or compute its probes.
    measured_probes: measured probing beams, read as arms `arms + i`, and never recommended.
    probing_codebook: what those beams are, if known.
    rounds: the probes of each round. It is empty if each reading is reported at once.
    set_b: the beams of the first round, if the policy does not choose them. Wide ones are probing
    beams, numbered from `arms`, whose weights are `probing_codebook.weights`.
    report_top: if not None, only this many of a round's strongest readings are detected.
    noise_floor_dbm: a constant power that the receiver adds to every reading, or None.
    predictions: for the built-in `predictions` alone, the links of its file and their beams.
    lifelong: whether the policy lives on from user to user.
    predicting: whether readings come `burst` at a time, and the answer is for `ahead` periods on.
    period_ms: the unit of `Turn.time`; None if nobody moves.
    position_error_m: the deviation of `Turn.position_m` on each axis; None if there is none.
    stations: those that `Turn.station` counts through.

    With `prior=`, each of these has a row per link of that cache, at the run's transmit power:
    prior_dbm: (links, arms), the rewards.
    prior_probes_dbm: (links, measured_probes), or None.
    prior_positions_m: (links, 3), or None.
    prior_passes: (links,), the measured pass of each link, whose sweeps are in order; or None.
    prior_stations: (links,), an index into `stations`, or -1 for a station of another site.
    prior_channels: complex (links, antennas), so that beam w pays |w^H h|^2 mW; or None.

    prior_routes_dbm: if predicting, routes or passes through that cache, each (periods, arms).
    """

    arms: int
    horizon: int
    noise_db: float = 3.6
    codebook: Codebook | None = None
    prior_dbm: np.ndarray | None = None
    switch_cost_db: float = 0.0
    context_size: int = 0
    added_noise_db: float = 3.6
    thermal_dbm: float | None = None
    report_step_db: float = 0.0
    detect_dbm: float | None = None
    user_beams: int = 1
    user_codebook: Codebook | None = None
    probing: bool = False
    own_beams_allowed: bool = False
    position_error_m: float | None = None
    stations: tuple[Station, ...] = (Station("BS1"),)
    prior_positions_m: np.ndarray | None = None
    prior_stations: np.ndarray | None = None
    prior_channels: np.ndarray | None = None
    prior_probes_dbm: np.ndarray | None = None
    prior_passes: np.ndarray | None = None
    prior_routes_dbm: tuple[np.ndarray, ...] = ()
    phase_bits: int | None = None
    snr_db: float | None = None
    measured_probes: int = 0
    probing_codebook: Codebook | None = None
    lifelong: bool = False
    predicting: bool = False
    burst: int = 1
    ahead: int = 0
    period_ms: float | None = None
    prior_record: TrainingRecord | None = None
    rounds: tuple[int, ...] = ()
    set_b: tuple[int, ...] = ()
    report_top: int | None = None
    noise_floor_dbm: float | None = None
    predictions: tuple[np.ndarray, np.ndarray] | None = None

    def __post_init__(self) -> None:
        _lock_arrays(self)

    @property
    def among_stations(self) -> bool:
        """Whether the arms are stations, and not beams."""
        return self.context_size > 0

    @property
    def first_own_beam(self) -> int:
        """The number by which a policy reads the first of its own `probing_beams`."""
        return self.arms + self.measured_probes

    @cached_property
    def separation(self) -> np.ndarray:
        """Distances between arms in beam widths, (arms, arms). For pairs, over both ends.

        With no codebook the beams are taken to sweep 16 widths evenly (4 at the user's end).
        """
        widths = _separation(self.codebook, self.arms // self.user_beams, 16)
        if self.user_beams > 1:
            user_widths = _separation(self.user_codebook, self.user_beams, 4)
            widths = np.hypot(widths[:, None, :, None], user_widths[:, None])
            widths = widths.reshape(self.arms, self.arms)
        widths.flags.writeable = False
        return widths


def _separation(codebook: Codebook | None, beams: int, assumed_widths: int) -> np.ndarray:
    if codebook is not None:
        return codebook.separation
    places = np.arange(beams) * assumed_widths / beams
    return abs(places[:, None] - places)


def _lock_arrays(value: Any) -> None:
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, tuple):
        for member in value:
            _lock_arrays(member)
    elif is_dataclass(value):
        _lock_arrays(tuple(getattr(value, field.name) for field in fields(value)))


class Turn(NamedTuple):
    """One step, as the policy sees it. Its arrays are read-only.

    step: counts readings, from 0.
    random: the policy's own stream.
    available: (arms,) bool. At least one is true, and all are unless `masked`.
    context: if the arms are stations, the user's position scaled into the unit disc.
    position_m: (3,), the user's reported position; empty if none is given.
    station: the serving station, as an index into `Problem.stations`.
    detected: if False in `update`, the reading is only a bound that the power fell under.
    time: in periods, which are steps unless readings come in bursts.
    slot, burst: this is number `slot` of `burst` readings at one instant. All of them are chosen
    before the first is seen, and `available` then hides those chosen already.

    For a batched policy, each field from `random` to `detected` has a leading axis of episodes.
    """

    step: int
    random: Stream
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    station: int
    masked: bool
    detected: bool
    time: float = 0.0
    slot: int = 0
    burst: int = 1

    @staticmethod
    def showing(
        available: np.ndarray, context: np.ndarray, position_m: np.ndarray, masked: bool
    ) -> "Turn":
        """A first turn with a stream of its own, which follows these arrays as they change."""
        views = read_only(available), read_only(context), read_only(position_m)
        return Turn(0, Stream.new(), *views, 0, masked, True)

    def at(self, step: int, detected: bool) -> "Turn":
        """This turn at another step of the same instant."""
        return self.in_burst(step, detected, self.time, self.slot, self.burst, self.station)

    def in_burst(
        self, step: int, detected: bool, time: float, slot: int, burst: int, station: int
    ) -> "Turn":
        return Turn(
            step,
            self.random,
            self.available,
            self.context,
            self.position_m,
            station,
            self.masked,
            detected,
            time,
            slot,
            burst,
        )


class Policy(Protocol):
    """The four methods that every policy has. The functions below are its optional ones.

    Each of those calls the policy's method of that name, and else does what its body says.
    """

    def reset(self, random: Stream) -> None:
        """Forget everything: a new episode starts."""

    def choose(self, turn: Turn) -> int:
        """The arm to read now. A plain policy may instead compute a probe: complex weights."""

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        """Learn from the reading of the arm just chosen."""

    def recommend(self) -> int:
        """The best arm so far. Asking must not change a later choice."""


@unless_defined
def beam_scores(policy: Policy) -> np.ndarray:
    """A score per arm, higher being better, which ranks the arms after the recommended one."""
    return NO_SCORES


@unless_defined
def finished(policy: Policy) -> bool:
    """Whether to stop probing."""
    return False


@unless_defined
def search_unfinished(policy: Policy) -> bool:
    """Whether the policy is a search that has not reached its end. Reports mark such a run."""
    return False


@unless_defined
def see_position(policy: Policy, turn: Turn) -> None:
    """Learn the station and the user's reported position, before an episode's first reading.

    With a horizon of 0, this is the only `Turn` that a policy gets.
    """


@unless_defined
def identify_episode(policy: Policy, station: int, user: int, repeat: int) -> None:
    """Learn which episode has just been reset. Only a built-in policy is told this."""


@unless_defined
def next_user(policy: Policy, random: Stream) -> None:
    """Another user of the same station arrives: keep what was learned of the site."""
    policy.reset(random)


@unless_defined
def recommend_at(policy: Policy, time: float) -> int:
    """The best arm for a later `Turn.time`."""
    return policy.recommend()


@unless_defined
def chance_within_1db(policy: Policy) -> float:
    """The chance that the recommended arm is within 1 dB of the best."""
    return np.nan


# The methods below are called from Python only, so they need not compile.
@unless_defined
def check_links(policy: Policy, stations: np.ndarray, users: np.ndarray, repeats: int) -> None:
    """Refuse a run by the links (links,) that it scores. Only a built-in policy is told them."""


@unless_defined
def probing_beams(policy: Policy) -> np.ndarray | None:
    """Complex weights (probes, antennas), which the policy reads as arms `arms + probe`."""
    return None


@unless_defined
def fitted_dbm(policy: Policy) -> np.ndarray | None:
    """An estimate of every arm's reward."""
    return None


@unless_defined
def belief(policy: Policy) -> np.ndarray | None:
    """Every arm's chance of being the best."""
    return None


class Needs(Flag):
    NOTHING = 0
    CODEBOOK = auto()
    """The beams' responses to a path."""
    CODEBOOK_OR_PRIOR = auto()
    PRIOR = auto()
    LINE = auto()
    """Beam a + 1 lies next to beam a."""
    CONTEXT = auto()
    """Where the user is: `Turn.context` among stations, and else `Turn.position_m`."""
    MANY_USERS = auto()
    """It learns from one user for the next."""
    STATIONS = auto()
    """The arms are stations."""
    PAIRS = auto()
    POSITION = auto()
    PROBING = auto()
    OWN_BEAMS = auto()
    HORIZON = auto()
    """It plans or allocates by the horizon, so a live one cannot run without end."""
    BURSTS = auto()
    """It predicts from periodic bursts."""


class Can(Flag):
    NOTHING = 0
    USE_PRIOR = auto()
    """It takes `prior=`, and does without one too."""
    PAIRS = auto()
    """It models both ends. Without this, a policy that needs the codebook is refused on pairs."""
    STATIONS = auto()
    """The arms may be stations, among which it obeys `Turn.available`."""
    OBEY_MASK = auto()
    """It obeys `Turn.available` among beams."""
    TAKE_ANY_READING = auto()
    """`update` takes a reading of any arm, chosen or not, and several in a row."""
    SET_AMPLITUDES = auto()
    """Its probing beams need more than phase shifters."""
    CHOOSE_BURST = auto()
    """It spreads a burst's beams itself, so the neighbours of those chosen stay available."""
    PLAN_ROUNDS = auto()
    """It chooses each of `Problem.rounds` as a set, and no beam is hidden from it."""
    RANK_AFTER_ONE_ROUND = auto()
    """It reads one round and then only ranks. beamcli spends later rounds on its top beams."""
    TAKE_SET_B = auto()
    """It learns from `Problem.set_b`, even if that holds wide beams."""


@dataclass(frozen=True)
class Traits:
    source: str = ""
    needs: Needs = Needs.NOTHING
    tasks: tuple[str, ...] = ()
    abilities: Can = Can.NOTHING


PolicyClass = TypeVar("PolicyClass", bound=type)


def declare(
    source: str = "",
    needs: Needs = Needs.NOTHING,
    tasks: tuple[str, ...] = (),
    abilities: Can = Can.NOTHING,
) -> Callable[[PolicyClass], PolicyClass]:
    """State where a policy comes from, what it needs and what it can do.

    It serves every task that meets its needs, or else only the `tasks` named.
    """

    def attach(cls: PolicyClass) -> PolicyClass:
        cls.traits = Traits(source, needs, tuple(tasks), abilities)  # type: ignore[attr-defined]
        return cls

    return attach


@kernel
def best_available(scores: np.ndarray, turn: Turn) -> int:
    """The available arm of highest float32 score, ties at random. Overwrites the others' scores."""
    for arm in range(len(scores)):
        scores[arm] = scores[arm] if turn.available[arm] else np.float32(-np.inf)
    return random_argmax(scores, turn.random)
