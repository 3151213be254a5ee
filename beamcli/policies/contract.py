"""What a policy is told, and the methods that it must or may have.

An *arm* is one of the things that a policy chooses among: a beam, a pair of beams or a station.

A *plain* policy is an ordinary class with the methods of `Policy`. A *batched* policy is a plain
one that handles many episodes at once. A *compiled* policy is a NamedTuple of numbers and arrays
with the same methods, and a static method `build` that makes it.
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
    """A base station.

    position_m: (3,), or None if it is unknown.
    rotation_deg: the array is rotated by these angles about x, then y, then z.
    """

    name: str
    position_m: np.ndarray | None = None
    rotation_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)


class TrainingSet(NamedTuple):
    """The links of the cache that `prior=` names, at the run's transmit power.

    rewards_dbm: (links, arms), the true RSRP.
    stations: (links,), an index into `Problem.stations`, or -1 for a station of another site.
    positions_m: (links, 3).
    channels: complex (links, antennas), such that the beam w receives |w^H h|^2 mW.
    probes_dbm: (links, `Problem.measured_probes`), the true RSRP of the probing beams.
    passes: (links,), the measured pass of each link. The sweeps of a pass are in order.
    routes_dbm: if the user moves, routes through the cache, each of shape (periods, arms).
    record: which antenna array, codebook and links these are, to detect a mismatch or an overlap.

    A field is None if the cache does not hold it.
    """

    rewards_dbm: np.ndarray
    stations: np.ndarray | None = None
    positions_m: np.ndarray | None = None
    channels: np.ndarray | None = None
    probes_dbm: np.ndarray | None = None
    passes: np.ndarray | None = None
    routes_dbm: tuple[np.ndarray, ...] = ()
    record: TrainingRecord | None = None


def _of_training_set(name: str, missing: Any = None) -> Any:
    """A property of `Problem` that gives one field of its training set."""
    return property(
        lambda problem: getattr(problem.prior, name, missing),
        doc=f"`prior.{name}`, or {missing} if there is no training set.",
    )


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that a policy knows before its first reading. It holds no scored link's RSRP.

    The radio:

    arms: the number of beams, of beam pairs or of stations.
    codebook: the station's data beams on its rotated and calibrated array, or None if unknown.
    phase_bits: the phase shifters round every beam to this many bits. None means no rounding.
    user_beams: above 1 if arms are pairs, and then arm = station beam * user_beams + user beam.
    user_codebook: the user's beams in those pairs, if they are known.
    measured_probes: the number of fixed probing beams. Beam i of them is read as `arms + i`.
    probing_codebook: those probing beams, if they are known.
    no_own_beams: why the policy may not design probing beams. It is empty if the policy may.
    stations: the site's base stations. `Turn.station` is an index into them.

    The receiver:

    noise_db: the standard deviation in dB to assume if all the noise is modelled as Gaussian in dB.
    added_noise_db: the standard deviation of only the Gaussian noise that is added in dB.
    thermal_dbm, noise_floor_dbm, report_step_db, detect_dbm: the power of the thermal noise, a
        constant power added to each reading, the rounding step, and the weakest detected reading.
    snr_db: if not None, each link is scaled so that its best beam receives thermal_dbm + snr_db.
    position_error_m: the standard deviation of `Turn.position_m` on each axis, or None if the
        policy is told no position.

    The task:

    horizon: the most readings that an episode has.
    probing: whether readings cost no regret, so that only the final recommendation is scored.
    rounds: the number of probes in each round. It is empty if each reading is reported at once.
    set_b: the beams of the first round, if they are chosen for the policy. A wide beam is one of
        the fixed probing beams.
    report_top: if not None, only this many of a round's strongest readings are detected.
    lifelong: whether the policy keeps what it has learned from one user to the next.
    predicting: whether readings come in bursts of `burst`, and the policy must name the beam that
        will be best `ahead` periods later.
    period_ms: the unit of `Turn.time`, or None if the user does not move.
    context_size: the length of `Turn.context`. It is above 0 only if the arms are stations.
    switch_cost_db: what a change of station adds to the gap.

    What the policy may learn from:

    prior: the `TrainingSet`, or None. `prior_dbm`, `prior_stations` and so on are its fields.
    predictions: the links and predicted beams in the file that the policy `predictions` reads.
    """

    arms: int
    horizon: int
    noise_db: float = 3.6
    codebook: Codebook | None = None

    phase_bits: int | None = None
    user_beams: int = 1
    user_codebook: Codebook | None = None
    measured_probes: int = 0
    probing_codebook: Codebook | None = None
    no_own_beams: str = "they are not allowed here"
    stations: tuple[Station, ...] = (Station("BS1"),)

    added_noise_db: float = 3.6
    thermal_dbm: float | None = None
    noise_floor_dbm: float | None = None
    report_step_db: float = 0.0
    detect_dbm: float | None = None
    snr_db: float | None = None
    position_error_m: float | None = None

    probing: bool = False
    rounds: tuple[int, ...] = ()
    set_b: tuple[int, ...] = ()
    report_top: int | None = None
    lifelong: bool = False
    predicting: bool = False
    burst: int = 1
    ahead: int = 0
    period_ms: float | None = None
    context_size: int = 0
    switch_cost_db: float = 0.0

    prior: TrainingSet | None = None
    predictions: tuple[np.ndarray, np.ndarray] | None = None

    prior_dbm = _of_training_set("rewards_dbm")
    prior_stations = _of_training_set("stations")
    prior_positions_m = _of_training_set("positions_m")
    prior_channels = _of_training_set("channels")
    prior_probes_dbm = _of_training_set("probes_dbm")
    prior_passes = _of_training_set("passes")
    prior_routes_dbm = _of_training_set("routes_dbm", ())
    prior_record = _of_training_set("record")

    def __post_init__(self) -> None:
        _lock_arrays(self)

    @property
    def among_stations(self) -> bool:
        """Whether the arms are stations, and not beams."""
        return self.context_size > 0

    @property
    def own_beams_allowed(self) -> bool:
        """Whether the policy may have `probing_beams`, or return weights from `choose`."""
        return not self.no_own_beams

    @property
    def first_own_beam(self) -> int:
        """The number by which a policy reads the first of its own `probing_beams`."""
        return self.arms + self.measured_probes

    @cached_property
    def separation(self) -> np.ndarray:
        """The distance between each two arms in beam widths, (arms, arms).

        For pairs it is the root sum of squares over both ends. Unknown beams are assumed to be
        evenly spread over 16 beam widths at the station, and over 4 at the user.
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
    """What a policy is told with each call of `choose` and `update`. Its arrays are read-only.

    step: the number of readings before this one.
    random: the policy's own random stream.
    available: bool (arms,), the arms that may be chosen. All are true unless `masked`.
    context: if the arms are stations, the user's position, scaled into the unit disc.
    position_m: (3,), the user's reported position. It is empty if none is reported.
    station: the serving station, as an index into `Problem.stations`.
    detected: if this is False in `update`, the power was somewhere below the given reading.
    time: the number of rounds before this one. When the user moves, that is the time in periods.
    slot, burst: this is reading number `slot` in a round of `burst` readings. `choose` is called
        for the whole round before `update` is called for any of it. Meanwhile `available` hides
        the beams already chosen and their neighbours, unless the policy declares otherwise.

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
        """Return a turn with a new random stream, and read-only views of these arrays."""
        views = read_only(available), read_only(context), read_only(position_m)
        return Turn(0, Stream.new(), *views, 0, masked, True)

    def at(self, step: int, detected: bool) -> "Turn":
        """A copy with another `step` and `detected`. Compiled code cannot call `_replace`."""
        return self.in_burst(step, detected, self.time, self.slot, self.burst, self.station)

    def in_burst(
        self, step: int, detected: bool, time: float, slot: int, burst: int, station: int
    ) -> "Turn":
        """A copy with these fields replaced."""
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
    """The four methods that every policy has.

    The functions below this class are the optional methods. Each one calls the policy's method of
    the same name if there is one, and otherwise does what its own body says.
    """

    def reset(self, random: Stream) -> None:
        """Forget everything, because a new episode starts."""

    def choose(self, turn: Turn) -> int:
        """Give the arm to read. When probing, it may instead give complex weights (antennas,)."""

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        """Learn from the reading of an arm."""

    def recommend(self) -> int:
        """Give the best arm so far. Calling this must not change any later choice."""


@unless_defined
def beam_scores(policy: Policy) -> np.ndarray:
    """Return a score (arms,) for each arm, higher for better. The recommended arm ranks first."""
    return NO_SCORES


@unless_defined
def finished(policy: Policy) -> bool:
    """Whether to stop probing. The probe task asks this after each round."""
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
    """Start with the station's next user, and keep what has been learned of the site."""
    policy.reset(random)


@unless_defined
def recommend_at(policy: Policy, time: float) -> int:
    """The best arm at a later `Turn.time`. The predict task scores this answer."""
    return policy.recommend()


@unless_defined
def chance_within_1db(policy: Policy) -> float:
    """The probability that the recommended arm is within 1 dB of the best."""
    return np.nan


# The methods below are called from Python only, so they need not compile.
@unless_defined
def probing_beams(policy: Policy) -> np.ndarray | None:
    """Return the policy's own probing beams, as complex weights (probes, antennas), or None.

    To read row i, `choose` returns `problem.first_own_beam + i`.
    """
    return None


@unless_defined
def fitted_dbm(policy: Policy) -> np.ndarray | None:
    """An estimate (arms,) of every arm's true RSRP, which `beamcli inspect` draws."""
    return None


@unless_defined
def belief(policy: Policy) -> np.ndarray | None:
    """The probability (arms,) that each arm is the best, which `beamcli inspect` draws."""
    return None


class Needs(Flag):
    """What a policy cannot work without. A run that lacks one of these refuses the policy."""

    NOTHING = 0
    CODEBOOK = auto()
    """It needs each beam's gain in every direction."""
    CODEBOOK_OR_PRIOR = auto()
    """It needs those gains, or else a training set."""
    PRIOR = auto()
    """It needs a training set."""
    LINE = auto()
    """The beams must be in order along one angle, so that beam a + 1 points next to beam a."""
    CONTEXT = auto()
    """It needs the user's position: `Turn.context` in a handover, or else `Turn.position_m`."""
    MANY_USERS = auto()
    """It needs a sequence of users, because it learns from the earlier ones."""
    STATIONS = auto()
    """The arms must be stations."""
    PAIRS = auto()
    """The arms must be pairs of beams."""
    POSITION = auto()
    """It needs `Turn.position_m`."""
    PROBING = auto()
    """It serves the probe task only."""
    OWN_BEAMS = auto()
    """It designs its own probing beams."""
    HORIZON = auto()
    """It plans or allocates memory by the horizon, so `LivePolicy` must be given one."""
    BURSTS = auto()
    """It predicts from periodic bursts."""


class Can(Flag):
    """What a policy is able to do. A run that asks for more refuses the policy."""

    NOTHING = 0
    USE_PRIOR = auto()
    """It takes `prior=`, and also works without it."""
    PAIRS = auto()
    """It models the user's beams too. Otherwise, needing the codebook rules out beam pairs."""
    STATIONS = auto()
    """The arms may be stations, among which it obeys `Turn.available`."""
    OBEY_MASK = auto()
    """It obeys `Turn.available` among beams."""
    TAKE_ANY_READING = auto()
    """`update` takes readings of any data beams, chosen or not, and several in a row."""
    SET_AMPLITUDES = auto()
    """Its probing beams set amplitudes as well as phases."""
    CHOOSE_BURST = auto()
    """It spreads a burst's beams itself, so only the beams already chosen are hidden from it."""
    PLAN_ROUNDS = auto()
    """It plans all the beams of a round together, so `Turn.available` hides none from it."""
    RANK_AFTER_ONE_ROUND = auto()
    """It reads one round and then only ranks. beamcli spends later rounds on its top beams."""
    TAKE_SET_B = auto()
    """It learns from `Problem.set_b`, even if that holds wide beams."""


@dataclass(frozen=True)
class Traits:
    """The arguments of `declare`, which it stores as the class's attribute `traits`."""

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
    """A class decorator that states a policy's published source, its needs and its abilities.

    The policy serves every task that meets its needs or, if `tasks` is given, only those.

    Example: `@declare(needs=Needs.PROBING, abilities=Can.PLAN_ROUNDS | Can.TAKE_SET_B)`.
    """

    def attach(cls: PolicyClass) -> PolicyClass:
        cls.traits = Traits(source, needs, tuple(tasks), abilities)  # type: ignore[attr-defined]
        return cls

    return attach


@kernel
def best_available(scores: np.ndarray, turn: Turn) -> int:
    """The available arm with the highest of the float32 `scores`, with ties broken at random.

    The scores of unavailable arms are overwritten with -inf.
    """
    if turn.masked:
        for arm in range(len(scores)):
            scores[arm] = scores[arm] if turn.available[arm] else np.float32(-np.inf)
    return random_argmax(scores, turn.random)
