"""`LivePolicy`, which runs any policy on a real radio, one report at a time."""

import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from beamcli.dataset.links import link_keys
from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for
from beamcli.kernels.random import POLICY, Stream, combine
from beamcli.kernels.state import read_only
from beamcli.live.problem import NO_HORIZON, live_problem
from beamcli.live.stepper import PolicyStepper
from beamcli.policies.contract import Can, Needs
from beamcli.policies.loading.building import build_policy
from beamcli.policies.loading.needs import FILLS_ROUNDS, takes_bursts
from beamcli.policies.loading.plain import (
    CHANCE,
    FINISHED,
    NEXT_USER,
    RESET,
    SEE_POSITION,
    UPDATE,
)
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.policies.loading.spec import Algo, parse_policy
from beamcli.policies.loading.user_files import packed_by_value
from beamcli.policies.registry import built_in
from beamcli.provenance.own_code import module_digest, source_digest
from beamcli.simulator.rounds import RoundMask, beams_apart, report_strongest

_LARGEST_READING_DB = 1000.0
# `float` comes first, because a test against the abstract class takes a microsecond.
_NUMBERS = (float, Real)
# A time that is earlier by fewer periods than this is put down to a clock's rounding.
_SAME_TIME = 1e-6

# The power in dBm that a policy is told, and whether the beam was detected.
_Power = tuple[float, bool]


class LivePolicy:
    """Runs a policy of `beamcli run` with your radio in place of the simulated link.

    `algo` is as for --algo. `horizon` is 200 by default, or the sum of `rounds`; None means no
    end. The object can be pickled. The other keywords are:

    - the radio, as for `prepare`: antennas, beams, weights, phase_bits and so on;
    - the receiver, as for `run`: thermal_dbm, report_step_db, detect_dbm, position_error_m and
      calibration;
    - `probing=True` if only the final beam counts, or `rounds`, `set_b` and `report_top`;
    - `period_ms`, `burst` or `ahead` to predict from bursts;
    - `stations` for a handover, and `station_position_m` if it is known.

    >>> policy = LivePolicy("pr-bayes", horizon=50, antennas=16)
    >>> beam = policy.choose()
    >>> policy.report(-71.5)
    >>> best = policy.best()
    """

    def __init__(
        self,
        algo: Algo,
        horizon: int | Literal["default"] | None = "default",
        noise_db: float | None = None,
        seed: int = 0,
        stations: int | None = None,
        switch_cost_db: float = 0.0,
        **radio: Any,
    ) -> None:
        spec = parse_policy(algo)
        given = {"horizon": horizon, "seed": seed, "switch_cost_db": switch_cost_db, **radio}
        if noise_db is not None:
            given["noise_db"] = noise_db
        self.problem, self._seed = live_problem(spec, stations, given)
        self._stepper = PolicyStepper(build_policy(spec, self.problem), self.problem)
        self._period_ms = self.problem.period_ms or 1.0
        # The round's pairs (arm, beam), and the single arm, that wait for their readings.
        self._round: list[tuple[int, Any]] = []
        self._waiting: int | None = None
        # The time on the radio's clock at which `Turn.time` is 0.
        self._origin_ms: float | None = None
        self.step, self._time = 0, -1.0
        if self.problem.report_top:
            _compiled_report_strongest()  # Compiling at the first report would stall the radio.
        self.reset()

    @property
    def random(self) -> Stream:
        return self._stepper.turn.random

    @property
    def probing_beams(self) -> np.ndarray | None:
        """The policy's own probing beams (probes, antennas). Row i is beam `first_own_beam + i`."""
        return self._stepper.built.probing_beams

    def reset(self, bs: str = "BS1", user: int = 0, repeat: int = 0) -> None:
        """Start a new episode, with the random numbers that a run gives to that link and repeat."""
        self._has_position, self._users = False, 0
        self._begin(RESET, bs, user, repeat)

    def new_user(self, position_m: Any = None) -> None:
        """Start on a new user. A policy that learns across users keeps what it has learned."""
        if position_m is not None:
            self._locate(position_m)
        self._has_position = position_m is not None
        self._users += 1
        self._begin(NEXT_USER if self.step or self._users > 1 else RESET, "BS1", self._users, 0)

    def choose(self, available: Any = True, position: Any = None) -> Any:
        """Return the beam to measure next. It stays the same until its reading is reported.

        It is a number, or complex weights (antennas,) if the policy computes its probes.
        `available` marks the beams or stations that may be read. `position` is the user's x, y
        and z in metres or, in a handover, a point of the unit disc.
        """
        self._refuse_in_rounds()
        allowed, waiting = self._allowed(available), self._waiting
        if waiting is not None and waiting < len(allowed) and not allowed[waiting]:
            self._require(Can.TAKE_ANY_READING, "take back a choice that waits for its reading")
            waiting = None
        if waiting is None:
            self._prepare(allowed, position)
            waiting = self._waiting = self._stepper.choice(self.step, self._time + 1)
        return self._stepper.weights.copy() if waiting == COMPUTED_PROBE else waiting

    def candidates(
        self, count: int, available: Any = True, position: Any = None, time_ms: float | None = None
    ) -> list[int]:
        """Return `count` different beams for one burst, best first. You may report any of them.

        `time_ms` is when the burst will be sent, by default a period after the last report.
        """
        spec = self._stepper.built.spec
        self._refuse_in_rounds()
        if not takes_bursts(spec):
            raise BeamcliError(f"{spec.title} cannot choose a burst of beams.")
        allowed, time = self._allowed(available), self._next_time(time_ms)
        if not (isinstance(count, Integral) and 1 <= count <= allowed.sum()):
            raise BeamcliError(f"A burst holds 1 to {allowed.sum()} beams, not {count}.")
        self._prepare(allowed, position)
        beams = [arm for arm, _ in self._choose_together(int(count), time, masked=True)]
        if max(beams) >= len(allowed):
            raise BeamcliError("A burst takes data beams only: use choose for probing beams.")
        return beams

    def next_round(self, position: Any = None) -> list[Any]:
        """Return the beams of the next round. They stay the same until the round is reported.

        Each is a number, or complex weights (antennas,) if the policy computes its probes.
        """
        problem, stepper = self.problem, self._stepper
        if not problem.rounds:
            raise BeamcliError("To probe in rounds, make the LivePolicy with rounds or set_b.")
        if not self._round:
            self._prepare(stepper.all_arms, position)
            number = int(self._time) + 1
            if number == 0 and problem.set_b:
                self._round = [(beam, beam) for beam in problem.set_b]
            else:
                size, abilities = problem.rounds[number], stepper.built.spec.traits.abilities
                masked = size > 1 and not abilities & FILLS_ROUNDS
                self._round = self._choose_together(size, float(number), masked)
        return [beam for _, beam in self._round]

    def report(
        self,
        reading_dbm: float | Mapping[int, float | None] | Sequence[float | None] | None,
        under_dbm: float | None = None,
        time_ms: float | None = None,
    ) -> None:
        """Report the chosen beam's reading, or several as {beam: power}. Each counts as a step.

        After `next_round`, give a list of powers in the round's order, or {beam: power} for the
        beams that were reported.

        Give None for a beam that was not detected. Its power is taken to be below `under_dbm`,
        which by default is the receiver's `detect_dbm`. `time_ms` is when the powers were measured,
        on any clock. A report that is refused changes nothing.
        """
        if self.problem.rounds:
            self._update(self._readings_of_round(reading_dbm, under_dbm), self._time + 1, True)
            return
        if isinstance(reading_dbm, float) or not isinstance(reading_dbm, Mapping):
            if self._waiting is None:
                raise BeamcliError("No beam is waiting for a reading: call choose first.")
            readings = [(self._waiting, self._power(reading_dbm, under_dbm))]
        else:
            spec = self._stepper.built.spec
            if list(reading_dbm) != [self._waiting] and not takes_bursts(spec):
                self._require(Can.TAKE_ANY_READING, "learn from beams other than the one it chose")
            readings = [
                (self._beam(beam), self._power(dbm, under_dbm)) for beam, dbm in reading_dbm.items()
            ]
        time = self._next_time(time_ms)
        self._update(readings, time, at_once=time_ms is not None or self.problem.predicting)
        if time_ms is not None and self._origin_ms is None:
            self._origin_ms = time_ms - time * self._period_ms

    def skip(self) -> None:
        """In a handover, let a step pass in which no station is available."""
        self._refuse_in_rounds()
        if self._waiting is None:
            self.step, self._time = self.step + 1, self._time + 1

    def best(self, time_ms: float | None = None) -> int:
        """The beam that the policy recommends so far, or for the later time `time_ms`.

        A policy that does not predict gives the same beam for every time.
        """
        self._check_read()
        if time_ms is None:
            return self._stepper.recommendation()
        if self._origin_ms is None:
            raise BeamcliError("To ask about a time, give the reports their time_ms too.")
        return self._stepper.recommendation(self._next_time(time_ms))

    def chance_within_1db(self) -> float:
        """The policy's own probability that `best()` is within 1 dB of the best beam."""
        self._check_read()
        if math.isnan(chance := self._stepper.ask(CHANCE)):
            raise BeamcliError(
                f"{self._stepper.built.spec.title} does not estimate that probability."
            )
        return chance

    def finished(self) -> bool:
        """Whether a probing policy is sure enough to stop."""
        return self.step > 0 and bool(self._stepper.ask(FINISHED))

    def __repr__(self) -> str:
        return f"<LivePolicy {self._stepper.built.spec.label}, {self.step} readings>"

    def __reduce__(self) -> tuple[Any, ...]:
        spec = self._stepper.built.spec
        name = None if spec.is_users else spec.name
        return _restored, (name, _code_digest(name), packed_by_value(vars(self)))

    def _begin(self, action: int, bs: str, user: int, repeat: int) -> None:
        key = link_keys(self._seed, [bs], np.array([0]), np.array([user]))[0]
        with np.errstate(over="ignore"):
            self.random.restart(key, repeat, POLICY)
            self._key = combine(key, repeat)
        self.step, self._time = 0, -1.0
        self._waiting = self._origin_ms = None
        self._round, self._position_shown = [], False
        self._stepper.ask(action)

    def _update(self, readings: list[tuple[int, _Power]], time: float, at_once: bool) -> None:
        """Give the policy each (arm, power), as one burst at `time` or as steps from `time` on."""
        self._check_steps(len(readings))
        if not self._position_shown:
            self._show_position()
        slot = 0
        burst = len(readings) if at_once else 1
        for arm, (dbm, detected) in readings:
            self._stepper.ask(UPDATE, self.step, time, slot, burst, arm, dbm, detected)
            self.step, self._time = self.step + 1, time
            if at_once:
                slot += 1
            else:
                time += 1
        self._waiting, self._round = None, []

    def _refuse_in_rounds(self) -> None:
        if self.problem.rounds:
            raise BeamcliError("This LivePolicy probes in rounds: call next_round.")

    def _choose_together(self, count: int, time: float, masked: bool) -> list[tuple[int, Any]]:
        """Ask the policy for `count` arms at once, and return a pair (arm, beam) for each.

        `beam` is the weights of a probe that the policy computed, and otherwise equals `arm`.
        """
        stepper, chosen = self._stepper, []
        mask = RoundMask.new(stepper.available, self._apart if masked else None)
        stepper.masked = masked
        for slot in range(count):
            step = min(self.step + slot, self.problem.horizon - 1)
            arm = stepper.choice(step, time, slot, count)
            mask.hide(arm)
            chosen.append((arm, stepper.weights.copy() if arm == COMPUTED_PROBE else arm))
        mask.clear()
        return chosen

    @cached_property
    def _apart(self) -> np.ndarray:
        spreads = Can.CHOOSE_BURST in self._stepper.built.spec.traits.abilities
        return read_only(beams_apart(self.problem.separation, spreads))

    def _readings_of_round(self, powers: Any, under_dbm: float | None) -> list[tuple[int, _Power]]:
        """Return (arm, power) for each probe of the round, under `report_top`."""
        arms = [arm for arm, _ in self._round]
        if not arms:
            raise BeamcliError("No round is waiting for its readings: call next_round first.")
        if isinstance(powers, Mapping) and set(powers) <= set(arms) and len(set(arms)) == len(arms):
            powers = [powers.get(arm) for arm in arms]
        if np.shape(powers) != (len(arms),):
            raise BeamcliError(
                f"Report a list of {len(arms)} powers in the round's order. If the round holds no "
                "beam twice, {beam: power} with some of its beams will do too."
            )
        top = self.problem.report_top or len(arms)
        if sum(dbm is not None for dbm in powers) >= top and under_dbm is None:
            under_dbm = -_LARGEST_READING_DB  # The weakest reported power replaces this below.
        told = [self._power(dbm, under_dbm) for dbm in powers]
        if top < len(arms):
            powers_dbm, detected = map(np.array, zip(*told, strict=True))
            with np.errstate(over="ignore"):
                key = self._key + np.uint64(self._time + 1)
            arguments = powers_dbm, detected, top, key, np.zeros(len(arms), bool)
            _compiled_report_strongest()(*arguments)
            told = list(zip(powers_dbm.tolist(), detected.tolist(), strict=True))
        return list(zip(arms, told, strict=True))

    def _show_position(self) -> None:
        """Call the policy's `see_position`, unless the user's position is still unknown."""
        if self._has_position or not len(self._stepper.position_m):
            self._stepper.ask(SEE_POSITION)
            self._position_shown = True

    def _require(self, abilities: Can, doing: str) -> None:
        spec = self._stepper.built.spec
        if abilities not in spec.traits.abilities:
            raise BeamcliError(f"{spec.title} cannot {doing}.")

    def _check_steps(self, count: int) -> None:
        if self.step + count > self.problem.horizon:
            if self.problem.rounds:
                raise BeamcliError("All the rounds have been used. Call reset to start again.")
            raise BeamcliError(
                f"The {self.problem.horizon} steps are used: reset, or give a longer horizon."
            )

    def _allowed(self, available: Any) -> np.ndarray:
        if available is True:
            return self._stepper.all_arms
        mask, arms = np.asarray(available), self.problem.arms
        if mask.shape not in ((), (arms,)) or not np.isin(mask, (0, 1)).all() or not mask.any():
            raise BeamcliError(
                f"`available` must be {arms} yes-or-no values, one or more of them yes."
            )
        if not mask.all() and not self.problem.context_size:
            self._require(Can.OBEY_MASK, "keep to a mask of allowed beams")
        return np.broadcast_to(mask.astype(bool), arms)

    def _locate(self, position: Any) -> None:
        place = self._stepper.context if self.problem.context_size else self._stepper.position_m
        if not len(place):
            raise BeamcliError("To give positions, make the LivePolicy with position_error_m.")
        shapes = [place.shape, ()] if self.problem.context_size else [place.shape]
        if np.shape(position) not in shapes or not np.isfinite(position).all():
            raise BeamcliError(f"A position must be {len(place)} finite numbers, not {position}.")
        place[:], self._has_position = position, True

    def _prepare(self, allowed: np.ndarray, position: Any) -> None:
        """Check that a step is left, and give the policy the allowed arms and the position."""
        self._check_steps(1)
        self._stepper.allow(allowed)
        if position is not None:
            self._locate(position)
        if not self._position_shown:
            self._require_position()

    def _require_position(self) -> None:
        self._show_position()
        if not self._position_shown:
            raise BeamcliError("This user has no position yet: give one to new_user or to choose.")

    def _next_time(self, time_ms: float | None) -> float:
        """Convert `time_ms` to `Turn.time`, in periods. None means the next period."""
        if time_ms is None:
            return self._time + 1
        if not (isinstance(time_ms, _NUMBERS) and math.isfinite(time_ms)):
            raise BeamcliError(f"time_ms must be a finite number, not {time_ms}.")
        if self._origin_ms is None:
            return self._time + 1
        time = float(time_ms - self._origin_ms) / self._period_ms
        if time < self._time - _SAME_TIME:
            last_ms = self._origin_ms + self._time * self._period_ms
            raise BeamcliError(f"time_ms {time_ms:g} is before the last report, at {last_ms:g}.")
        if time > NO_HORIZON:
            raise BeamcliError(f"time_ms {time_ms:g} is over 2^40 periods after the first report.")
        return max(time, self._time)

    def _check_read(self) -> None:
        if self.step == 0 and self.problem.horizon > 0:
            raise BeamcliError("There is no best beam before the first reading.")
        if self.step == 0 and not self._position_shown:
            self._require_position()

    def _beam(self, beam: Any) -> int:
        """Check a reported beam. A built-in policy that does not probe knows only data beams."""
        spec, beams = self._stepper.built.spec, self._stepper.readable
        if beams > self.problem.arms and beam != self._waiting:
            knows_probing_beams = spec.is_users or Needs.PROBING in spec.traits.needs
            beams = beams if knows_probing_beams else self.problem.arms
        if not (isinstance(beam, Integral) and 0 <= int(beam) < beams):
            raise BeamcliError(f"A beam is a number from 0 to {beams - 1}, not {beam}.")
        return int(beam)

    def _power(self, dbm: Any, under_dbm: float | None) -> _Power:
        """Check a reported power, and apply the receiver's threshold of detection to it."""
        threshold_dbm = self.problem.detect_dbm
        bound_dbm = threshold_dbm if under_dbm is None else under_dbm
        if (power_dbm := bound_dbm if dbm is None else dbm) is None:
            raise BeamcliError("A beam that was not detected needs under_dbm, or detect_dbm.")
        if not (isinstance(power_dbm, _NUMBERS) and abs(float(power_dbm)) <= _LARGEST_READING_DB):
            raise BeamcliError(f"A reading must be a finite power in dBm, not {power_dbm}.")
        if threshold_dbm is not None and float(power_dbm) < threshold_dbm:
            return float(threshold_dbm), False
        return float(power_dbm), dbm is not None


@cache
def _compiled_report_strongest() -> Callable[..., None]:
    flags = np.zeros(1, bool)
    return compile_for(report_strongest, np.zeros(1), flags, 1, np.uint64(0), flags)


def _code_digest(name: str | None) -> str:
    """A digest of the code that a saved state needs. A user's code is saved with the state."""
    policy_digest = module_digest(built_in(name).__module__) if name else ""
    return source_digest("live", "kernels") + policy_digest


def _restored(name: str | None, code_digest: str, state: bytes) -> LivePolicy:
    if code_digest != _code_digest(name):
        raise BeamcliError(
            "This LivePolicy was saved by other code: load it with the beamcli and the Python "
            "that saved it, or start a new one."
        )
    live = object.__new__(LivePolicy)
    vars(live).update(pickle.loads(state))
    return live
