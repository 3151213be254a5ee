"""What the loop records of a batch of episodes, and the quantities that scores are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for
from beamcli.kernels.vector import total
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.settings.running import RunSettings


class Trace(NamedTuple):
    """The record of some episodes, a row each. Columns past an episode's end hold stale values.

    steps: the number of steps that the episode lasted.
    arms, gaps_db: (episodes, steps), the scored arm and its gap. The arm is -1 in an outage.
    read_arms, readings_dbm, detected: (episodes, readings), what the policy was told. Unless the
        task predicts, `read_arms` and `arms` are one array.
    best_dbm, spreads_db, clear_best_dbm, changes: at each step, the best arm's true RSRP, a random
        arm's mean gap, the best RSRP without blockage, and whether a blockage or a sleep began or
        ended. They have one column if nobody moves.
    recommended_dbm: (episodes, checkpoints), the true RSRP of the recommended arm.
    recommended, ranks: the last recommended arm and, with --trace, the best arm's rank.
    extras: (episodes, checkpoints, extras), the numbers that `Task.extras` names.
    shifts_db: what the run adds to the cache's RSRP, for its transmit power or SNR.
    """

    steps: np.ndarray
    arms: np.ndarray
    gaps_db: np.ndarray
    read_arms: np.ndarray
    readings_dbm: np.ndarray
    detected: np.ndarray
    best_dbm: np.ndarray
    spreads_db: np.ndarray
    clear_best_dbm: np.ndarray
    changes: np.ndarray
    recommended_dbm: np.ndarray
    recommended: np.ndarray
    ranks: np.ndarray
    extras: np.ndarray
    shifts_db: np.ndarray

    @staticmethod
    def new(
        episodes: int, steps: int, checkpoints: int, extras: int, moving: bool, burst: int | None
    ) -> "Trace":
        """Return an empty trace. `burst` is the size of a burst, or None without bursts."""
        per_step, per_reading = (episodes, steps), (episodes, steps * (burst or 1))
        arms = np.zeros(per_step, np.int32)
        per_moment = per_step if moving else (episodes, 1)
        return Trace(
            steps=np.zeros(episodes, np.int64),
            arms=arms,
            gaps_db=np.zeros(per_step),
            read_arms=np.zeros(per_reading, np.int32) if burst else arms,
            readings_dbm=np.zeros(per_reading),
            detected=np.zeros(per_reading, bool),
            best_dbm=np.zeros(per_moment),
            spreads_db=np.zeros(per_moment),
            clear_best_dbm=np.zeros(per_moment),
            changes=np.zeros(per_moment, bool),
            recommended_dbm=np.zeros((episodes, checkpoints)),
            recommended=np.zeros(episodes, np.int64),
            ranks=np.zeros(episodes),
            extras=np.zeros((episodes, checkpoints, extras)),
            shifts_db=np.zeros(episodes),
        )


@dataclass(frozen=True)
class Episodes:
    """A filled trace, from which built-in scores are computed.

    `numbers` counts the episodes from the start of their chunk. `total`, `mean` and `last` reduce
    values (episodes, steps) to (episodes, checkpoints). An episode that ended before a checkpoint
    has the same value there as at its end.
    """

    trace: Trace
    numbers: np.ndarray
    checkpoints: np.ndarray
    extra_names: tuple[str, ...]
    settings: RunSettings

    @cached_property
    def ends(self) -> np.ndarray:
        """The number of steps (episodes, checkpoints) that had passed at each checkpoint."""
        return np.minimum(self.checkpoints, self.trace.steps[:, None])

    def total(self, per_step: np.ndarray) -> np.ndarray:
        if per_step.shape[1] == 1:
            return per_step * self.ends
        totals = np.empty(self.ends.shape)
        compiled_totalling()(np.ascontiguousarray(per_step, float), self.ends, totals)
        return totals

    def mean(self, per_step: np.ndarray) -> np.ndarray:
        return self.total(per_step) / self.ends

    def last(self, per_step: np.ndarray) -> np.ndarray:
        if per_step.shape[1] == 1:
            return per_step.repeat(len(self.checkpoints), axis=1)
        if self.trace.steps.min() == self.checkpoints[-1]:  # The usual case is the quickest.
            return per_step.take(self.checkpoints - 1, axis=1)
        return np.take_along_axis(per_step, self.ends - 1, axis=1)

    def extra(self, name: str) -> np.ndarray:
        return self._extras[self.extra_names.index(name)]

    @cached_property
    def _extras(self) -> np.ndarray:
        """A contiguous copy, because the many top-K scores each read the ranks."""
        return np.ascontiguousarray(self.trace.extras.transpose(2, 0, 1))

    def rates_bps_hz(self, rewards_dbm: np.ndarray) -> np.ndarray:
        """log2(1 + SNR) of these values of RSRP, or NaN if there is no thermal noise."""
        thermal_dbm = np.nan if self.settings.thermal_dbm is None else self.settings.thermal_dbm
        snr_db = rewards_dbm + (self.trace.shifts_db[:, None] - thermal_dbm)
        return np.log1p(np.exp(snr_db * (np.log(10) / 10))) / np.log(2)

    @cached_property
    def gaps_db(self) -> np.ndarray:
        """The best arm's true RSRP minus the scored arm's, plus any cost of switching."""
        cost_db = self.settings.switch_cost_db
        return self.trace.gaps_db + cost_db * self.switches if cost_db else self.trace.gaps_db

    @cached_property
    def rewards_dbm(self) -> np.ndarray:
        return self.trace.best_dbm - self.trace.gaps_db

    @cached_property
    def regrets_db(self) -> np.ndarray:
        return self.total(self.gaps_db)

    @cached_property
    def final_gaps_db(self) -> np.ndarray:
        return self.last(self.gaps_db)

    @cached_property
    def recommended_gaps_db(self) -> np.ndarray:
        return self.last(self.trace.best_dbm) - self.trace.recommended_dbm

    @cached_property
    def per_spread(self) -> np.ndarray:
        """1 / (the regret in dB of choosing at random), or 0 where that regret is 0."""
        spreads_db = self.total(self.trace.spreads_db)
        return (spreads_db > 0) / np.where(spreads_db > 0, spreads_db, 1)

    @cached_property
    def switches(self) -> np.ndarray:
        """Which steps (episodes, steps) changed the arm. Steps without an arm are skipped."""
        serving = self.trace.arms
        if serving.min() < 0:
            serving = np.take_along_axis(serving, np.maximum(latest(serving >= 0), 0), 1)
        switches = np.zeros(serving.shape, bool)
        switches[:, 1:] = (serving[:, 1:] != serving[:, :-1]) & (serving[:, :-1] >= 0)
        return switches


@cache
def compiled_totalling() -> Callable[..., None]:
    return compile_for(_fill_totals, np.zeros((1, 1)), np.zeros((1, 1), np.int64), np.zeros((1, 1)))


def _fill_totals(per_step: np.ndarray, ends: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(ends)):
        start, so_far = 0, 0.0
        for slot in range(ends.shape[1]):
            so_far += total(per_step[row, start : ends[row, slot]])
            totals[row, slot], start = so_far, ends[row, slot]


def shown_arms(arms: np.ndarray) -> np.ndarray:
    """Arms as users see them: -1 is no arm, and -2 a probe whose weights the policy computed."""
    return np.where(arms == COMPUTED_PROBE, -2, arms)


def latest(happens: np.ndarray) -> np.ndarray:
    """Return, for each step, the last step so far at which `happens` was true, or -1 if none."""
    from_one = np.arange(1, happens.shape[1] + 1, dtype=np.int32)
    return np.maximum.accumulate(happens * from_one, axis=1) - 1
