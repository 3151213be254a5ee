"""Any policy, driven a report at a time by someone with a radio."""

import math
import pickle
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from beamcli.dataset.links import link_keys
from beamcli.errors import BeamcliError
from beamcli.kernels.random import POLICY, Stream
from beamcli.kernels.state import read_only
from beamcli.live.problem import live_problem
from beamcli.live.stepper import PolicyStepper
from beamcli.policies.contract import Can
from beamcli.policies.loading.building import build_policy
from beamcli.policies.loading.needs import takes_bursts
from beamcli.policies.loading.plain import (
    CHANCE,
    CHOOSE,
    FINISHED,
    NEXT_USER,
    RECOMMEND,
    RECOMMEND_AT,
    RESET,
    UPDATE,
)
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.policies.loading.spec import Algo, parse_policy
from beamcli.policies.loading.user_files import packed_by_value
from beamcli.policies.registry import built_in
from beamcli.provenance.own_code import module_digest, source_digest
from beamcli.simulator.rounds import RoundMask, beams_apart

_LARGEST_READING_DB = 1000.0
# A float is tested first, as a test against an abstract class takes a microsecond.
_NUMBERS = (float, Real)
# In periods: a clock's rounding is no step back.
_SAME_TIME = 1e-6


class LivePolicy:
    """The policy of `beamcli run`, with you in place of the simulated link. It can be pickled.

    `algo` is as for --algo, and a `horizon` of None means no end. The other keywords describe the
    radio as they do for `prepare` (antennas, beams, weights, ...) and the receiver as they do for
    `run` (thermal_dbm, report_step_db, detect_dbm, position_error_m, calibration). Give
    `probing=True` if only the final beam counts, `station_position_m` if it is known, `stations`
    for a handover, and `period_ms`, `burst` or `ahead` to predict from bursts.

    >>> policy = LivePolicy("pr-bayes", horizon=50, antennas=16)
    >>> beam = policy.choose()
    >>> policy.report(-71.5)
    >>> best = policy.best()
    """

    def __init__(
        self,
        algo: Algo,
        horizon: int | None = 200,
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
        self.problem, no_own_beams, self._seed = live_problem(spec, stations, given)
        self._stepper = PolicyStepper(build_policy(spec, self.problem, no_own_beams), self.problem)
        self._period_ms = self.problem.period_ms or 1.0
        self._apart: np.ndarray | None = None
        self._waiting: int | None = None
        self._origin_ms: float | None = None
        self.step = 0
        self.reset()

    @property
    def random(self) -> Stream:
        return self._stepper.turn.random

    @property
    def probing_beams(self) -> np.ndarray | None:
        """The policy's own weights (probes, antennas). It asks for probe i as beam `arms + i`."""
        return self._stepper.built.probing_beams

    def reset(self, bs: str = "BS1", user: int = 0, repeat: int = 0) -> None:
        """Forget everything, and take the random stream that a run gives that link and repeat."""
        self._has_position, self._users = False, 0
        self._begin(RESET, bs, user, repeat)

    def new_user(self, position_m: Any = None) -> None:
        """Begin with another user. A policy that learns its site keeps what it has learned."""
        self._has_position = False
        self._locate(position_m)
        self._users += 1
        self._begin(NEXT_USER if self.step or self._users > 1 else RESET, "BS1", self._users, 0)

    def choose(self, available: Any = True, position: Any = None) -> Any:
        """The beam to read next; the same one until its power is reported.

        It is a number, or complex weights (antennas,) if the policy computes its probes.
        `available` marks the beams or stations that may be read. `position` is the user's: x, y
        and z in metres or, in a handover, a point of the unit disc.
        """
        allowed, waiting = self._allowed(available), self._waiting
        if waiting is not None and waiting < len(allowed) and not allowed[waiting]:
            self._require(Can.TAKE_ANY_READING, "take back a choice that waits for its reading")
            waiting = None
        if waiting is None:
            self._prepare(allowed, position)
            waiting = self._waiting = self._stepper.arm(CHOOSE, self.step, self._next_time(None))
        return self._stepper.weights.copy() if waiting == COMPUTED_PROBE else waiting

    def candidates(
        self, count: int, available: Any = True, position: Any = None, time_ms: float | None = None
    ) -> list[int]:
        """Different beams for one burst, best first. `report` takes any of their readings.

        `time_ms` is when the burst will be sent, by default a period after the last report.
        """
        spec, stepper = self._stepper.built.spec, self._stepper
        if not takes_bursts(spec):
            raise BeamcliError(f"{spec.title} cannot choose a burst of beams.")
        allowed, time = self._allowed(available), self._next_time(time_ms)
        if not (isinstance(count, Integral) and 1 <= count <= allowed.sum()):
            raise BeamcliError(f"A burst holds 1 to {allowed.sum()} beams, not {count}.")
        self._prepare(allowed, position)
        if self._apart is None:
            spreads = Can.CHOOSE_BURST in spec.traits.abilities
            self._apart = read_only(beams_apart(self.problem.separation, spreads))
        mask, beams = RoundMask.new(stepper.available, self._apart), []
        stepper.turn = stepper.turn._replace(masked=True)
        for slot in range(count):
            step = min(self.step + slot, self.problem.horizon - 1)
            beam = stepper.arm(CHOOSE, step, time, slot, int(count))
            if beam >= len(allowed):
                raise BeamcliError("A burst takes data beams only: use choose for probing beams.")
            mask.hide(beam)
            beams.append(beam)
        stepper.allow(allowed)
        return beams

    def report(
        self,
        reading_dbm: float | Mapping[int, float | None] | None,
        under_dbm: float | None = None,
        time_ms: float | None = None,
    ) -> None:
        """Give the power read on the chosen beam, or several as {beam: power}. Each is a step.

        A power of None was not detected: it is under `under_dbm`, by default the receiver's
        `detect_dbm`. `time_ms` is when the powers were measured, on any clock. A refused report
        changes nothing.
        """
        if isinstance(reading_dbm, float) or not isinstance(reading_dbm, Mapping):
            if self._waiting is None:
                raise BeamcliError("No beam is waiting for a reading: call choose first.")
            readings = [(self._waiting, *self._power(reading_dbm, under_dbm))]
        else:
            spec = self._stepper.built.spec
            if list(reading_dbm) != [self._waiting] and not takes_bursts(spec):
                self._require(Can.TAKE_ANY_READING, "learn from beams other than the one it chose")
            readings = [
                (self._beam(beam), *self._power(dbm, under_dbm))
                for beam, dbm in reading_dbm.items()
            ]
        self._check_steps(len(readings))
        time, at_once = self._next_time(time_ms), time_ms is not None or self.problem.predicting
        if time_ms is not None and self._origin_ms is None:
            self._origin_ms = time_ms - time * self._period_ms
        for slot, (beam, dbm, detected) in enumerate(readings):
            self._time = time if at_once else time + slot
            place = (slot, len(readings)) if at_once else (0, 1)
            self._stepper.ask(UPDATE, self.step, self._time, *place, beam, dbm, detected)
            self.step += 1
        self._waiting = None

    def skip(self) -> None:
        """In a handover, let a step pass in which no station is available."""
        if self._waiting is None:
            self.step, self._time = self.step + 1, self._time + 1

    def best(self, time_ms: float | None = None) -> int:
        """The beam that the policy recommends so far, or for the later time `time_ms`.

        A policy that does not predict holds its answer.
        """
        self._check_read()
        if time_ms is None:
            return self._stepper.arm(RECOMMEND)
        if self._origin_ms is None:
            raise BeamcliError("To ask about a time, give the reports their time_ms too.")
        return self._stepper.arm(RECOMMEND_AT, 0, self._next_time(time_ms))

    def chance_within_1db(self) -> float:
        """The policy's own chance that `best()` is within 1 dB of the best beam."""
        self._check_read()
        if math.isnan(chance := self._stepper.ask(CHANCE)):
            raise BeamcliError(f"{self._stepper.built.spec.title} gives no chance.")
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
        self.step, self._time = 0, -1.0
        self._waiting = self._origin_ms = None
        self._stepper.ask(action)

    def _require(self, abilities: Can, doing: str) -> None:
        spec = self._stepper.built.spec
        if abilities not in spec.traits.abilities:
            raise BeamcliError(f"{spec.title} cannot {doing}.")

    def _check_steps(self, count: int) -> None:
        if self.step + count > self.problem.horizon:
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
        if position is None:
            return
        place = self._stepper.context if self.problem.context_size else self._stepper.position_m
        if not len(place):
            raise BeamcliError("To give positions, make the LivePolicy with position_error_m.")
        shapes = [place.shape, ()] if self.problem.context_size else [place.shape]
        if np.shape(position) not in shapes or not np.isfinite(position).all():
            raise BeamcliError(f"A position must be {len(place)} finite numbers, not {position}.")
        place[:], self._has_position = position, True

    def _prepare(self, allowed: np.ndarray, position: Any) -> None:
        """Show the policy what it needs for a choice."""
        self._locate(position)
        self._check_steps(1)
        if len(self._stepper.position_m) and not self._has_position:
            raise BeamcliError("This user has no position yet: give one to new_user or to choose.")
        self._stepper.allow(allowed)

    def _next_time(self, time_ms: float | None) -> float:
        """In periods. The first time that is reported fixes how the user's clock maps to them."""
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
        return max(time, self._time)

    def _check_read(self) -> None:
        if self.step == 0:
            raise BeamcliError("There is no best beam before the first reading.")

    def _beam(self, beam: Any) -> int:
        if not (isinstance(beam, Integral) and 0 <= int(beam) < self._stepper.readable):
            raise BeamcliError(
                f"A beam is a number from 0 to {self._stepper.readable - 1}, not {beam}."
            )
        return int(beam)

    def _power(self, dbm: Any, under_dbm: float | None) -> tuple[float, bool]:
        """The power to tell the policy, and whether it was detected."""
        threshold_dbm = self.problem.detect_dbm
        bound_dbm = threshold_dbm if under_dbm is None else under_dbm
        if (power_dbm := bound_dbm if dbm is None else dbm) is None:
            raise BeamcliError("A beam that was not detected needs under_dbm, or detect_dbm.")
        if not (isinstance(power_dbm, _NUMBERS) and abs(float(power_dbm)) <= _LARGEST_READING_DB):
            raise BeamcliError(f"A reading must be a finite power in dBm, not {power_dbm}.")
        if threshold_dbm is not None and float(power_dbm) < threshold_dbm:
            return float(threshold_dbm), False
        return float(power_dbm), dbm is not None


def _code_digest(name: str | None) -> str:
    """Of the code that gives a saved state its meaning. A user's own code is saved with it."""
    return source_digest("live", "kernels") + (
        module_digest(built_in(name).__module__) if name else ""
    )


def _restored(name: str | None, code_digest: str, state: bytes) -> LivePolicy:
    if code_digest != _code_digest(name):
        raise BeamcliError(
            "This LivePolicy was saved by other code: load it with the beamcli and the Python "
            "that saved it, or start a new one."
        )
    live = object.__new__(LivePolicy)
    vars(live).update(pickle.loads(state))
    return live
